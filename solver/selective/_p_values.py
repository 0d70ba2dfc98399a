"""Tests of "the mean loss is at least the target", and how they share the error level."""

import math
from bisect import bisect_left
from collections.abc import Callable, Set
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from solver._base.arrays import Floats, MatrixLike, VectorLike, as_array, as_losses, as_number
from solver._base.errors import RowValueError
from solver.selective import _special
from solver.selective._ranking import Counts

# Tests of "the mean loss is at least the target", for the losses that a caller declares.
#
# A p-value here is valid for independent rows that each have a mean of at least the target, and
# never falls when a loss grows. docs/proofs.md has the proofs.

LossValues: TypeAlias = VectorLike | MatrixLike | Set[float]

# Neighbouring stakes differ by this much in log odds, which costs under 2 % of the log wealth.
_STAKE_STEP = 0.25
_LARGEST_LOG_ODDS = 7.0


@dataclass(frozen=True)
class LossRange:
    """The losses that can occur: anything from `low` to `high`, or only those two."""

    low: float
    high: float
    two_valued: bool

    def p_values(self, losses: Floats, counts: Counts, risk: float) -> Floats:
        """Return the p-value of ``losses[:k]`` for each k >= 1 in `counts`, if low < risk."""
        test = binomial_p_values if self.two_valued else betting_p_values
        return test(self.to_unit(losses), counts, self._unit_risk(risk))

    def rows_needed(self, risk: float, level: float) -> float:
        """Return the fewest rows, all with the lowest loss, that pass at `level`."""
        evidence = -self.log_p_floor(1, risk)
        return max(float(np.ceil(-math.log(level) / evidence)), 1.0) if evidence > 0 else math.inf

    def log_p_floor(self, n_rows: int, risk: float) -> float:
        """Return the logarithm of the lowest p-value that so many rows can have."""
        if n_rows == 0 or risk >= self.high:
            return -math.inf if n_rows else 0.0
        return n_rows * math.log1p(-max(self._unit_risk(risk), 0.0))

    def earliest_start(self, rows: int, risk: float, level: float) -> int:
        """Return the fewest rows that pass at `level` with as many errors as `rows` rows may have.

        A sequence of tests that starts there passes whenever one that starts at `rows` does.
        """
        if not self.two_valued:
            return rows
        rate = self._unit_risk(risk)
        errors = bisect_left(range(rows), True, key=lambda e: binomial_cdf(e, rows, rate) > level)
        if errors == 0:
            return rows
        return bisect_left(
            range(rows), True, lo=errors, key=lambda k: binomial_cdf(errors - 1, k, rate) <= level
        )

    def to_unit(self, losses: Any) -> Any:
        """Map `low` to 0 and `high` to 1."""
        return (losses - self.low) / (self.high - self.low or 1.0)

    def from_unit(self, values: Floats) -> Floats:
        return self.low + values * (self.high - self.low)

    def _unit_risk(self, risk: float) -> float:
        return min(float(self.to_unit(risk)), math.nextafter(1.0, 0.0))


ERRORS = LossRange(0.0, 1.0, two_valued=True)


def declared_range(
    losses: Floats, max_loss: float | None, loss_values: LossValues | None
) -> LossRange:
    """Return what the caller declared, after checking the losses against it.

    The sample never chooses the test, because it may hide a rare large loss.
    """
    if max_loss is not None and loss_values is not None:
        raise ValueError("give max_loss or loss_values, not both")
    if max_loss is not None:
        high = as_number(max_loss, "max_loss", above=0)
        refuse_losses(losses, losses > high, f"at most max_loss={high!r}")
        return LossRange(0.0, high, two_valued=False)
    if loss_values is None:
        advice = "0 or 1 for a guarantee, unless max_loss or loss_values declares others"
        refuse_losses(losses, (losses != 0) & (losses != 1), advice)
        return ERRORS
    if isinstance(loss_values, Set):
        loss_values = list(loss_values)
    values = np.unique(as_losses(as_array(loss_values, "loss_values").ravel(), "loss_values"))
    refuse_losses(losses, ~np.isin(losses, values), "among loss_values")
    return LossRange(float(values[0]), float(values[-1]), two_valued=len(values) <= 2)


def binomial_p_values(losses: Floats, counts: Counts, risk: float) -> Floats:
    """Return P(Binomial(k, risk) <= errors among the first k rows), for losses of 0 or 1."""
    errors = np.cumsum(losses)[counts - 1]
    p_values = np.ones(len(counts))
    some_right = errors < counts
    p_values[some_right] = binomial_cdf(errors[some_right], counts[some_right], risk)
    return p_values


def binomial_cdf(successes: Any, trials: Any, probability: float) -> Any:
    """Return P(Binomial(trials, probability) <= successes), for successes < trials."""
    return _special.betainc(trials - successes, successes + 1, 1 - probability)


def betting_p_values(losses: Floats, counts: Counts, risk: float) -> Floats:
    """Return 1 / max over stakes of prod(1 + stake (risk - loss) / (1 - risk)), for [0, 1].

    Choosing the stake in hindsight costs nothing. This is the empirical likelihood ratio: it
    matches Hoeffding's relative-entropy bound on losses of 0 or 1, and gains from a low variance.
    """
    gains = (risk - losses) / (1 - risk)
    log_wealth = np.zeros(len(counts))
    # Staking everything on a row with the largest loss leaves a log wealth of -inf.
    with np.errstate(divide="ignore"):
        for stake in _stakes(len(losses), risk):
            growth = np.cumsum(np.log1p(stake * gains))
            np.maximum(log_wealth, growth[counts - 1], out=log_wealth)
    return np.exp(-log_wealth)


def _stakes(n_rows: int, risk: float) -> Floats:
    """Stakes in (0, 1], down to the best one for the noisiest losses at one standard error."""
    smallest = min(0.5 * math.log((1 - risk) / (risk * n_rows)), 0.0) - 1
    return np.append(_special.expit(np.arange(_LARGEST_LOG_ODDS, smallest, -_STAKE_STEP)), 1.0)


def refuse_losses(losses: Floats, bad: Any, requirement: str) -> None:
    if bad.any():
        row = int(bad.argmax())
        raise RowValueError(
            f"losses must be {requirement}, but", row, f" is {float(losses[row])!r}"
        )


# How the error level is split among the rows at which a sequence of tests may start.
#
# Any plan is valid that does not look at the data, and whose shares and reserves add up to at most
# its level. So what is tuned here can only cost coverage. `python -m benchmarks.guarantee` shows
# it.

# The parts of its budget that a share may give up to recognize a long tie. The plain plan gives
# the first, and the plan for ties gives the least that is enough.
_RESERVES = (1e-3, 1e-2, 0.03, 0.06, 0.1, 0.15, 0.2, 0.25, 0.3)
# The part of the level, out of the least reserve, that no plan spends. It pays for choosing one.
_SPARE = 2e-4
# In the plan for ties, a share recognizes a tie above this part of the rows before its start.
# More would take a larger reserve, and so cost the ties with no rows below them.
_BELOW_TIE = 1 / 3
# The part of a reserve that pays for a tie that ends too soon. Long ties need little of it.
_SHORT_TIE = 0.1
# The weight of the share at the last row, beside 1/2 for the middle one. It serves scores that
# say little, where only nearly all the rows together are evidence enough.
_LAST_WEIGHT = 0.1
# The most of its level that the plan for ties gives up so that untied rows keep the plain plan.
# With more, smaller ties would get that plan on samples of under about 45 rows.
_MOST_FOR_CHOOSING = 0.05
_MASS_STEPS = 1024


class Share(NamedTuple):
    """A part of the error level, which joins at the row that has `start` rows before it.

    `reserve` is the further probability that its trust in deep ties may cost.
    """

    start: int
    level: float
    reserve: float

    def is_deep_in_tie(self, below: int, through: int, n_rows: int) -> bool:
        """Whether the tie between the cuts `below` and `through` must hold a fixed quantile.

        Such a tie is a threshold chosen before the sample, up to the probability in the reserve.
        """
        short, late = self.reserve * _SHORT_TIE, self.reserve * (1 - _SHORT_TIE) / 2
        quantile = min(
            _special.betaincinv(self.start + 1, n_rows - self.start, late / self.level),
            (short / 2) ** (1 / n_rows),
        )
        return bool(
            binomial_cdf(below, n_rows, quantile) <= late
            and _at_least(through, n_rows, quantile) <= short
        )


class TieSizes(NamedTuple):
    """Sizes of a sample's largest tie, so far apart that no distribution often gives both."""

    small: int
    large: int
    #: The chance of a small one, at most, where a large one is possible.
    cost: float


def plans_for(
    n_rows: int, largest_tie: int, losses: LossRange, risk: float, level: float
) -> list[tuple[Share, ...]]:
    """Return the plans under all of which a cut must pass.

    Choosing by the sample is valid only because the sizes between small and large need both.
    """
    plain = plan_shares(n_rows, losses, risk, level)
    sizes = tie_sizes(n_rows, level) if plain and largest_tie > 1 else None
    if sizes is None or largest_tie <= sizes.small:
        return [plain]
    # The spare part of that plan's level pays for some of the cost.
    rest = min(level, (level - sizes.cost) / (1 - _SPARE))
    for_ties = plan_shares(n_rows, losses, risk, rest, for_ties=True)
    if not for_ties:
        return [plain]
    return [for_ties] if largest_tie >= sizes.large else [plain, for_ties]


@lru_cache(maxsize=128)
def plan_shares(
    n_rows: int, losses: LossRange, risk: float, level: float, *, for_ties: bool = False
) -> tuple[Share, ...]:
    """Split the level, or return nothing if the rows only suffice for testing all of them.

    The first share starts at about the fewest rows that can pass, and takes all of a small
    sample's level. The others start at n, n/2, n/4 and so on, so that a few early errors, which
    end the first sequence, cost little coverage.
    """
    planner = _Planner(n_rows, losses, risk, level, _RESERVES if for_ties else _RESERVES[:1])
    first_part = min(1.0, math.sqrt(2 * losses.rows_needed(risk, level) / n_rows))
    first = planner.first_share(first_part)
    if first is None:
        return ()
    shares = [first]
    if first_part < 1:
        halves = range(1, n_rows.bit_length())
        weights = {n_rows >> j: 0.5**j for j in halves if n_rows >> j > first.start}
        weights[n_rows - 1] = _LAST_WEIGHT
        for rows, weight in weights.items():
            part = (1 - first_part) * weight / sum(weights.values())
            shares.append(planner.share(part, partial(losses.earliest_start, rows, risk)))
    return tuple(sorted(shares))


class _Planner(NamedTuple):
    n_rows: int
    losses: LossRange
    risk: float
    level: float
    reserves: tuple[float, ...]

    def first_share(self, part: float) -> Share | None:
        """Return the earliest share that can pass and, given a choice, recognize a lowest tie."""
        fewest = partial(self.losses.rows_needed, self.risk)
        share = self.share(part, fewest)
        if share.start >= self.n_rows:
            return None
        if len(self.reserves) == 1:
            return share
        later = (share._replace(start=start) for start in range(share.start, self.n_rows))
        return next((share for share in later if self.recognizes(share, 0)), None)

    def share(self, part: float, start_at: Callable[[float], float]) -> Share:
        """Return this part of the level, with the least reserve that is enough, or the largest."""
        share = None
        for reserve in self.reserves:
            level = self.level * (1 - reserve) * part
            start = int(min(start_at(level), self.n_rows))
            if share is None or start < self.n_rows:
                share = Share(start, level, self.level * (reserve - _SPARE) * part)
            if start == self.n_rows or self.recognizes(share, int(start * _BELOW_TIE)):
                break
        return cast(Share, share)

    def recognizes(self, share: Share, below: int) -> bool:
        return share.is_deep_in_tie(below, self.n_rows, self.n_rows)


@lru_cache(maxsize=128)
def tie_sizes(n_rows: int, level: float) -> TieSizes | None:
    """Return the sizes that choose the plan, or None if the rows are too few to tell them apart.

    A large tie holds most rows, or as many more as it takes for untied rows to count as small.
    """
    spare = level * _SPARE
    for large in range(n_rows // 2 + 1, n_rows + 1):
        mass = _heaviest_harmless_score(n_rows, large, spare)
        rare = bisect_left(range(n_rows), True, key=lambda k: binomial_cdf(k, n_rows, mass) > spare)
        small = max(rare - 1, 1)
        cost = float(binomial_cdf(small, n_rows, mass)) if small < large else 1.0
        if cost <= level * _MOST_FOR_CHOOSING:
            return TieSizes(small, large, cost)
    return None


def _heaviest_harmless_score(n_rows: int, large: int, chance: float) -> float:
    """Return a mass such that scores no heavier give a `large` tie with at most this chance."""
    masses = [step / _MASS_STEPS for step in range(1, _MASS_STEPS)]
    steps = bisect_left(masses, True, key=lambda m: _at_least(large, n_rows, m) > chance * m)
    return steps / _MASS_STEPS


def _at_least(successes: int, trials: int, probability: float) -> float:
    return float(_special.betainc(successes, trials - successes + 1, probability))
