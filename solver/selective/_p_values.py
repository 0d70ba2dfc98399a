"""Tests of "the mean loss is at least the target", for the losses that a caller declares.

A p-value here is valid for independent rows that each have a mean of at least the target, and
never falls when a loss grows. docs/guarantees.md has the proofs.
"""

import math
from bisect import bisect_left
from collections.abc import Set
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from solver._base.arrays import Floats, MatrixLike, VectorLike
from solver._base.errors import RowValueError
from solver.selective._ranking import Counts

# Tests of "the mean loss is at least the target", for the losses that a caller declares.
#
# A p-value here is valid for independent rows that each have a mean of at least the target, and
# never falls when a loss grows. docs/guarantees.md has the proofs.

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

    def from_unit(self, values: Any) -> Any:
        return self.low + values * (self.high - self.low)

    def _unit_risk(self, risk: float) -> float:
        return min(float(self.to_unit(risk)), math.nextafter(1.0, 0.0))


ERRORS = LossRange(0.0, 1.0, two_valued=True)


def binomial_p_values(losses: Floats, counts: Counts, risk: float) -> Floats:
    """Return P(Binomial(k, risk) <= errors among the first k rows), for losses of 0 or 1."""
    errors = np.cumsum(losses)[counts - 1]
    p_values = np.ones(len(counts))
    some_right = errors < counts
    p_values[some_right] = binomial_cdf(errors[some_right], counts[some_right], risk)
    return p_values


def binomial_cdf(successes: Any, trials: Any, probability: float) -> Any:
    """Return P(Binomial(trials, probability) <= successes), for successes < trials."""
    from scipy.special import betainc

    return betainc(trials - successes, successes + 1, 1 - probability)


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
    return np.append(1 / (1 + np.exp(-np.arange(_LARGEST_LOG_ODDS, smallest, -_STAKE_STEP))), 1.0)


def refuse_losses(losses: Floats, bad: Any, requirement: str, advice: str = "") -> None:
    if bad.any():
        row = int(bad.argmax())
        raise RowValueError(
            f"losses must be {requirement}, but", row, f" is {float(losses[row])!r}{advice}"
        )


# How the error level is split among the rows at which a sequence of tests may start.
#
# Any plan is valid that does not look at the data, and whose shares and reserves add up to at most
# its level. So what is tuned here can only cost coverage. `python -m benchmarks.guarantee` shows
# it.
