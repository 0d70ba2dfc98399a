"""The widest threshold whose true selective risk is at most a target, with high probability.

Thresholds are tested from the lowest up. The error level, such as 1 - confidence, is split into
shares that join at fixed rows; a test that passes hands its level on, and one that fails loses it.
Each condition of that walk carries a step of the proof in docs/guarantees.md: change them together.
The proof covers all the cuts that pass at once, so any further condition may strike some out.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache, partial
from statistics import NormalDist
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats
from solver._base.labels import Codes
from solver.selective._draws import first_of_each, stable_order
from solver.selective._p_values import LossRange, binomial_cdf
from solver.selective._ranking import Counts, Ranking, allows_underflow

Mask: TypeAlias = NDArray[np.bool_]

# How far a float32 model's score of one row may move, relatively. Too wide only costs coverage.
_FLOAT32_NOISE = 1e-5
# The same for float64. Scores this close are merged, so too wide would blur real differences.
_FLOAT64_NOISE = 1e-12
# How many other values a score may take within one batch.
_ROUNDED_FORMS = 4

# The parts of its level that a share may give up to recognize a long tie. It takes the least that
# recognizes one above this part of the rows before its start.
_RESERVES = (1e-3, 1e-2, 0.03, 0.06, 0.1, 0.15, 0.2, 0.25, 0.3)
_BELOW_TIE = 1 / 3
# The part of a reserve that pays for a tie that ends too soon. Long ties need little of it.
_SHORT_TIE = 0.1
# The weight of the share at the last row, beside 1/2 for the middle one. It serves scores that
# say little, where only nearly all the rows together are evidence enough.
_LAST_WEIGHT = 0.1


@dataclass(frozen=True)
class Evidence:
    """The traffic on which one rule is certified. Every array has an entry for each row."""

    scores: Floats
    #: NaN where nobody labelled the row.
    losses: Floats
    #: The rows that are independent draws: one of each group, or all.
    drawn: Mask
    #: If some drawn rows may be retries of others, the labelled ones that are not.
    distinct: Mask | None
    #: If some groups have several rows: each row's group, and its part of that group.
    groups: Codes | None
    shares: Floats | None

    def take(self, rows: Codes | slice) -> Self:
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: c[rows] for name, c in columns.items() if c is not None})

    @cached_property
    def tested(self) -> Mask:
        return self.drawn & ~np.isnan(self.losses)

    @cached_property
    def ranking(self) -> Ranking:
        """The tested rows that a rule can accept."""
        rows = slice(None) if self.tested.all() else self.tested
        return Ranking.sort(self.scores[rows], self.losses[rows]).acceptable()

    @cached_property
    def distinct_ranking(self) -> Ranking:
        if self.distinct is None:
            return self.ranking
        return Ranking.sort(self.scores[self.distinct], self.losses[self.distinct]).acceptable()

    def threshold(self, possible: LossRange, risk: float, level: float) -> float:
        """Return the widest certified threshold, or -inf."""
        cuts = passing_cuts(self.ranking, possible, risk, level)
        thresholds = _thresholds_above(self.ranking.scores, cuts)
        holds = np.ones(len(cuts), dtype=bool)
        if self.distinct is not None and len(cuts):
            # Equal rows may be popular queries or retries, so both readings must pass.
            below = np.searchsorted(self.distinct_ranking.scores, thresholds)
            holds &= np.isin(below, passing_cuts(self.distinct_ranking, possible, risk, level))
        if self.groups is not None and len(cuts) and risk < possible.high:
            holds &= self._whole_groups_agree(thresholds, possible, risk, level)
        for cut, threshold in zip(cuts[holds][::-1], thresholds[holds][::-1], strict=True):
            if not _splits_rounded_tie(self.ranking, cut):
                return float(threshold)
        return -math.inf

    def figures(self, threshold: float) -> dict[str, Any]:
        """Return the fields of a certificate that describe this evidence."""
        counted = self.tested if self.distinct is None else self.distinct
        ranking = self.distinct_ranking
        cut = int(np.searchsorted(ranking.scores, threshold))
        figures = {
            "n_rows": int(counted.sum()),
            "n_accepted": cut,
            "observed_risk": float(ranking.expected_total(cut) / cut) if cut else None,
            "n_copies": int(self.tested.sum() - counted.sum()),
        }
        if (counted == self.drawn).all():
            return figures
        traffic = self.scores[self.drawn] < threshold
        return figures | {"n_traffic": len(traffic), "n_traffic_accepted": int(traffic.sum())}

    def _whole_groups_agree(
        self, thresholds: Floats, possible: LossRange, risk: float, level: float
    ) -> Mask:
        """Test each threshold on all the rows of the groups, by the normal law.

        A heavily tied log recurs from sample to sample, and so would its draw, however lucky. This
        test draws nothing, and it has more power than the exact one, so it seldom costs coverage.
        """
        assert self.groups is not None and self.shares is not None  # noqa: PT018
        rows = np.flatnonzero(~np.isnan(self.losses))
        rows = rows[np.argsort(self.scores[rows])]
        excess = self.shares[rows] * (possible.to_unit(self.losses[rows]) - possible.to_unit(risk))
        # Each group's total so far gives the running sum of the squares of the groups' totals.
        members = stable_order(self.groups[rows])
        starts = first_of_each(self.groups[rows[members]])
        earlier, before = np.cumsum(excess[members]) - excess[members], np.empty(len(rows))
        before[members] = earlier - np.repeat(earlier[starts], np.diff(starts, append=len(rows)))
        last = np.searchsorted(self.scores[rows], thresholds) - 1
        totals, squares = np.cumsum([excess, excess * (2 * before + excess)], axis=1)[:, last]
        spread = np.sqrt(np.maximum(squares - totals**2 / len(starts), 0.0))
        return np.asarray(totals <= NormalDist().inv_cdf(min(level, 0.5)) * spread)


def passing_cuts(ranking: Ranking, possible: LossRange, risk: float, level: float) -> Counts:
    """Return the cuts that pass, in rising order. The guarantee holds for all of them at once."""
    cuts, n_rows = ranking.cuts, len(ranking)
    if level == 0 or n_rows < possible.rows_needed(risk, level):
        return cuts[:0]
    if risk >= possible.high:
        return cuts[-1:]
    shares = plan_shares(n_rows, possible, risk, level)
    if not shares:
        return cuts[-1:][possible.p_values(ranking.losses, cuts[-1:], risk) <= level]
    starts = np.array([share.start for share in shares])
    entries = np.searchsorted(cuts, starts, side="right")
    # Rows with the lowest loss only add evidence, so a sequence never fails first after them.
    after_loss = cuts[1:][ranking.losses[cuts[:-1]] > possible.low]
    tested = np.concatenate([starts, cuts[entries], after_loss])
    p_values = np.zeros(n_rows + 1)
    p_values[tested] = possible.p_values(ranking.losses, tested, risk)

    passed, carried = np.zeros(len(cuts), dtype=bool), 0.0
    for share, entry, end in zip(shares, entries, [*entries[1:], len(cuts)], strict=True):
        if (
            passed[entry - 1]
            or p_values[share.start] <= share.level
            or share.is_deep_in_tie(int(cuts[entry - 1]), int(cuts[entry]), n_rows)
        ):
            carried += share.level
        if carried > 0:
            passed[entry:end] = np.logical_and.accumulate(p_values[cuts[entry:end]] <= carried)
            if not passed[entry:end].all():
                carried = 0.0
    return cuts[passed]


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
        from scipy.special import betainc, betaincinv

        short, late = self.reserve * _SHORT_TIE, self.reserve * (1 - _SHORT_TIE) / 2
        quantile = min(
            betaincinv(self.start + 1, n_rows - self.start, late / self.level),
            (short / 2) ** (1 / n_rows),
        )
        return bool(
            binomial_cdf(below, n_rows, quantile) <= late
            and betainc(through, n_rows - through + 1, quantile) <= short
        )


@lru_cache(maxsize=128)
def plan_shares(n_rows: int, possible: LossRange, risk: float, level: float) -> tuple[Share, ...]:
    """Split the level, or return nothing if the rows only suffice for testing all of them.

    The first share starts at about the fewest rows that can pass, and takes all of a small
    sample's level. The others start at n, n/2, n/4 and so on, so that a few early errors, which
    end the first sequence, cost little coverage. Any plan is valid that does not look at the data
    and spends at most its level, so what is tuned here can only cost coverage.
    """
    first_part = min(1.0, math.sqrt(2 * possible.rows_needed(risk, level) / n_rows))
    first = _share(n_rows, level * first_part, partial(possible.rows_needed, risk))
    later = (first._replace(start=start) for start in range(first.start, n_rows))
    earliest = next((share for share in later if share.is_deep_in_tie(0, n_rows, n_rows)), None)
    if earliest is None:
        return ()
    shares = [earliest]
    if first_part < 1:
        halves = range(1, n_rows.bit_length())
        weights = {n_rows >> j: 0.5**j for j in halves if n_rows >> j > earliest.start}
        weights[n_rows - 1] = _LAST_WEIGHT
        for rows, weight in weights.items():
            budget = level * (1 - first_part) * weight / sum(weights.values())
            shares.append(_share(n_rows, budget, partial(possible.earliest_start, rows, risk)))
    return tuple(sorted(shares))


def _share(n_rows: int, budget: float, start_at: Callable[[float], float]) -> Share:
    """Split `budget` into a level and the least reserve that is enough, or the largest."""
    share = Share(n_rows, budget, 0.0)
    for part in _RESERVES:
        start = start_at(budget * (1 - part))
        if start >= n_rows:
            break
        share = Share(int(start), budget * (1 - part), budget * part)
        if share.is_deep_in_tie(int(start * _BELOW_TIE), n_rows, n_rows):
            break
    return share


@allows_underflow
def snap_to_threshold(scores: Floats, threshold: float) -> Floats:
    """Put the scores that only rounding keeps from the threshold on it, for a rule with coins.

    This is not for a certified rule, which must be applied exactly as it was tested.
    """
    return np.where(np.isclose(scores, threshold, rtol=_FLOAT64_NOISE, atol=0), threshold, scores)


def _thresholds_above(ascending: Floats, cuts: Counts) -> Floats:
    """Return thresholds with so many scores below them, halfway to the next if they can be.

    A threshold on a score would let the last bit of its next computation decide a whole tie.
    """
    below, above = ascending[cuts - 1], np.append(ascending, np.inf)[cuts]
    with np.errstate(invalid="ignore"):
        middle = below / 2 + above / 2
    return np.where(middle > below, middle, above)


def _splits_rounded_tie(ranking: Ranking, cut: int) -> bool:
    """Whether the last rows before `cut` look like strays that rounding split from a later tie.

    The last bits of a score can depend on the row's place in a matrix product. In another batch
    the whole tie could get the strays' score, and be accepted untested.
    """
    edges = ranking.cuts[np.searchsorted(ranking.cuts, cut) :][: _ROUNDED_FORMS + 1]
    ties = ranking.scores[edges[:-1]]
    with np.errstate(over="ignore"):
        lowest_forms = ties * (1 - _FLOAT32_NOISE * np.sign(ties))
    first_strays = np.searchsorted(ranking.scores, lowest_forms)
    return bool(((first_strays < cut) & (edges[:-1] - first_strays < np.diff(edges))).any())
