"""The SELE loss and its cutting plane as functions of the scores, in O(n log n).

Pair (i, j) is active when t_i < s_j, where t_i = s_i - 1 is the threshold of row i. Only rows with
a loss have one. The thresholds are sorted as bare values, and then every score and every threshold
is ranked among them: the number of thresholds strictly below it. So t_i < s_j holds exactly when
rank(t_i) < rank(s_j). Both sides of a pair are decided by that one comparison of integers, which
is what makes the plane a true lower bound under ties and at the kink.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats, read_only
from solver._base.jit import kernel
from solver._base.labels import Codes
from solver._base.threads import Threads

_N_TYPICAL_ROWS = 33


def typical_rows(n_rows: int, weights: Floats | None) -> Codes:
    """A few evenly spread rows that count."""
    counted = None if weights is None or weights.all() else np.flatnonzero(weights)
    size = n_rows if counted is None else len(counted)
    count = min(size, _N_TYPICAL_ROWS)
    picks = np.arange(count) * size // count
    return picks if counted is None else counted[picks]


@dataclass(frozen=True)
class Rows:
    """The risk is `scale * sum(w_i w_j l_i max(0, 1 + s_j - s_i))` over pairs inside a part.

    Without weights and parts, `weights` is None for all ones, and sums of 0/1 losses are exact.
    `offset` is the fixed term of each score, less a typical value, which cancels in every pair.
    """

    losses: Floats
    weights: Floats | None
    part: Codes | None
    n_parts: int
    scale: float
    offset: Floats | None

    @classmethod
    def of(
        cls,
        losses: Floats,
        weights: Floats | None = None,
        part: Codes | None = None,
        offset: Floats | None = None,
    ) -> Self:
        if offset is not None:
            typical = np.sort(offset[typical_rows(len(offset), weights)])
            with np.errstate(over="ignore"):
                offset = offset - typical[len(typical) // 2]
        if weights is None and part is None:
            return cls(losses, None, None, 1, 1 / len(losses) ** 2, offset)
        # Scaling by a power of two is exact, and keeps the totals in range.
        weights = (
            np.ones(len(losses))
            if weights is None
            else np.ldexp(weights, -math.frexp(weights.max())[1])
        )
        if part is None:
            return cls(losses, weights, None, 1, 1 / float(weights.sum()) ** 2, offset)
        totals = np.bincount(part, weights)
        weights /= np.where(totals > 0, totals, 1.0)[part]
        return cls(losses, weights, part, len(totals), 1 / int(np.count_nonzero(totals)), offset)

    def subset(self, picked: Codes, weights: Floats | None) -> "Rows":
        """Some rows with new weights, as one part."""
        offset = None if self.offset is None else self.offset[picked]
        return Rows.of(read_only(self.losses[picked]), weights, None, offset)

    def __len__(self) -> int:
        return len(self.losses)

    @property
    def weighted_losses(self) -> Floats:
        return self.losses if self.weights is None else self.losses * self.weights

    @cached_property
    def n_lossy(self) -> int:
        return int(np.count_nonzero(self.weighted_losses > 0))

    @property
    def part_weight(self) -> float:
        """The total weight of a part, which is the same in all that have any."""
        if self.part is not None:
            return 1.0
        return float(len(self) if self.weights is None else self.weights.sum())

    @cached_property
    def mean_loss(self) -> float:
        """The risk where all scores tie."""
        with np.errstate(over="ignore"):
            total = float(self.weighted_losses.sum()) * self.part_weight
        if not math.isfinite(total):
            raise ValueError("losses are too large to sum in float64; divide them and C alike")
        return total * self.scale

    @property
    def has_equal_losses(self) -> bool:
        """Whether no part has anything to rank."""
        slope = np.empty(len(self))
        self.slope_at_ties(slope)
        return not slope.any()

    def duals_at_ties(self) -> Floats:
        """Every pair is active there, so these are also the largest that each dual can be."""
        masses = self.weighted_losses
        of_part = masses.sum() if self.part is None else np.bincount(self.part, masses)[self.part]
        duals = np.empty((2, len(self)))
        duals[0] = masses * (self.part_weight * self.scale)
        duals[1] = of_part * self.scale * (1.0 if self.weights is None else self.weights)
        return duals

    def slope_at_ties(self, out: Floats) -> None:
        """Write the subgradient in tied scores, over `scale`. Equal losses give exact zeros."""
        # Measured from each part's least loss, so that no term exceeds the mean.
        if self.weights is None:
            least = self.losses.min()
        elif self.part is None:
            least = self.losses[self.weights > 0].min()
        else:
            by_part = np.full(self.n_parts, self.losses.max())
            np.minimum.at(by_part, self.part, np.where(self.weights > 0, self.losses, np.inf))
            least = by_part[self.part]
        np.subtract(least, self.losses, out=out)
        if self.weights is None:
            total = out.sum()
            out *= len(self)
            out -= total
            return
        weighted = out * self.weights
        totals = (
            weighted.sum() if self.part is None else np.bincount(self.part, weighted)[self.part]
        )
        out *= self.part_weight
        out -= totals
        out *= self.weights


# Kernels of the SELE oracle. `pairs.py` explains the method and owns the buffers.
#
# Part p keeps its sorted thresholds from `starts[p]` on, followed by PADDING infinities. An empty
# `weights` array means weights of 1. Indices are unsigned because Numba tests signed ones for
# wrap-around on every access.

Indices = NDArray[Any]

PADDING = 4
BUCKETS_PER_SLOT = 2
_JUST_OVER_HALF_AN_ULP = 2.0**-53 * (1 + 2.0**-52)
_ONE, _TWO, _THREE = np.uint64(1), np.uint64(2), np.uint64(3)


@kernel()
def gather_thresholds(scores: Floats, lossy: Indices, out: Floats) -> None:
    """Write each lossy row's score minus 1."""
    for i in range(len(lossy)):
        score = scores[lossy[i]]
        threshold = score - 1.0
        # Beyond 2**53, equal scores must still form an active pair.
        out[i] = threshold if threshold != score else score - abs(score) * _JUST_OVER_HALF_AN_ULP


@kernel()
def index_thresholds(thresholds: Floats, starts: Indices, grids: Floats, table: Indices) -> None:
    """Lay an even grid of buckets over each part; put their first slots in the zeroed table."""
    for p in range(len(grids)):
        first, stop = starts[p], starts[p + 1]
        # The grid spans the bulk, or outliers would crowd it into a few buckets.
        trimmed = (stop - first) // 8
        low, high = thresholds[first + trimmed], thresholds[stop - PADDING - 1 - trimmed]
        top = BUCKETS_PER_SLOT * (stop - first) - 1.0
        low, density = 1.75 * low - 0.75 * high, top / (2.5 * (high - low))
        if not 0.0 < density < np.inf:
            low, density = 0.0, 1.0
        grids[p, 0], grids[p, 1], grids[p, 2] = low, density, top
        base = np.uint64(BUCKETS_PER_SLOT * first + 1)
        for slot in range(first, stop):
            table[base + _bucket(thresholds[np.uint64(slot)], low, density, top)] += 1
    running = 0
    for bucket in range(len(table)):
        table[bucket] = running = running + table[bucket]


@kernel(inner=True)
def _bucket(value: float, low: float, density: float, top: float) -> np.uint64:
    """Never decreases as `value` grows, whatever the rounding; NaN lands in bucket 0."""
    position = (value - low) * density
    position = position if position > 0.0 else 0.0
    return np.uint64(np.int64(position if position < top else top))


@kernel()
def rank_values(
    values: Floats,
    part: Indices | None,
    thresholds: Floats,
    starts: Indices,
    grids: Floats,
    table: Indices,
    ranks: Indices,
) -> None:
    """Find, for each value, the first slot of its part whose threshold is not below it."""
    low, density, top, base = grids[0, 0], grids[0, 1], grids[0, 2], np.uint64(0)
    for i in range(len(values)):
        if part is not None:
            p = part[i]
            low, density, top = grids[p, 0], grids[p, 1], grids[p, 2]
            base = np.uint64(BUCKETS_PER_SLOT * starts[p])
        ranks[i] = table[base + _bucket(values[i], low, density, top)]
    # A loop of its own, since two short ones keep more cache misses in flight than one long one.
    for i in range(len(values)):
        value, slot = values[i], np.uint64(ranks[i])
        if thresholds[slot + _THREE] < value:
            # A crowded bucket: double the stride until it overshoots, and halve it from there.
            last = np.uint64(starts[1 if part is None else part[i] + 1] - 1)
            stride, is_growing = _TWO, True
            while stride:
                below = slot + stride < last and thresholds[slot + stride] < value
                slot = slot + stride if below else slot
                is_growing = is_growing if below else False
                stride = stride << _ONE if is_growing else stride >> _ONE
            slot += _ONE
        else:
            # The usual case has no branch to mispredict: later buckets only hold larger values.
            slot += (
                np.uint64(thresholds[slot] < value)
                + np.uint64(thresholds[slot + _ONE] < value)
                + np.uint64(thresholds[slot + _TWO] < value)
            )
        ranks[i] = slot


@kernel()
def accumulate(
    ranks: Indices, weights: Floats, starts: Indices, downward: bool, sums: Floats, errors: Floats
) -> None:
    """Sum, for each slot, the weights ranked strictly below it (above it if `downward`).

    The sums are compensated, because the rounding errors of equal terms all have one sign. `sums`
    and `errors` start at zero; plain counts are exact, and leave `errors` alone.
    """
    for i in range(len(ranks)):
        rank = ranks[i]
        before = sums[rank]
        if len(weights):
            sums[rank] = total = before + weights[i]
            errors[rank] += weights[i] - (total - before)
        else:
            sums[rank] = before + 1.0
    for p in range(len(starts) - 1):
        running = lost = 0.0
        for step in range(starts[p + 1] - starts[p]):
            at = np.uint64(starts[p + 1] - 1 - step if downward else starts[p] + step)
            term = sums[at]
            sums[at] = running + lost
            total = running + term
            lost += (errors[at] if len(weights) else 0.0) + (term - (total - running))
            running = total


@kernel()
def weigh_pairs(
    scores: Floats,
    origin: float,
    first: int,
    ranks: Indices,
    weights: Floats,
    masses: Floats,
    lossy: Indices,
    lossy_ranks: Indices,
    lossy_weights: Floats,
    counts: Floats,
    slope: Floats,
) -> tuple[float, float]:
    """Fill `slope` from row `first` on; return their intercept and <slope, scores - origin>."""
    intercept = product = lost = 0.0
    for j in range(len(ranks)):
        slope[j] = masses[ranks[j]] * (weights[j] if len(weights) else 1.0)
    for i in range(len(lossy)):
        term = lossy_weights[i] * counts[lossy_ranks[i]]
        slope[np.uint64(lossy[i] - first)] -= term
        total = intercept + term
        lost += term - (total - intercept)
        intercept = total
    for j in range(len(ranks)):
        product += slope[j] * (scores[j] - origin)
    return intercept + lost, product


# Costs of one element in multiply-adds, to judge whether another thread is worth waking.
_RANK_WORK, _SORT_WORK, _SUM_WORK = 10, 4, 3


class PairSweep:
    """Evaluates one set of rows again and again, in buffers that are allocated once."""

    def __init__(self, rows: Rows, threads: Threads) -> None:
        self._threads = threads
        n_slots = len(rows) + PADDING * rows.n_parts
        index: Any = np.uint32 if BUCKETS_PER_SLOT * n_slots < 2**32 else np.int64
        weighted_losses = rows.weighted_losses
        lossy = np.flatnonzero(weighted_losses > 0)
        if rows.part is None:
            self._part = self._lossy_part = None
            self._slots: Any = slice(len(lossy))
            sizes = np.array([len(lossy)])
        else:
            self._part = rows.part.astype(index)
            lossy = lossy[np.argsort(self._part[lossy], kind="stable")]
            self._lossy_part = self._part[lossy]
            self._slots = np.arange(len(lossy)) + PADDING * rows.part[lossy]
            sizes = np.bincount(rows.part[lossy], minlength=rows.n_parts)
        self._weights = read_only(np.empty(0) if rows.weights is None else rows.weights)
        is_every_row = rows.part is None and len(lossy) == len(rows)
        self._lossy_weights = read_only(weighted_losses if is_every_row else weighted_losses[lossy])
        self._lossy = lossy.astype(index)
        del lossy, weighted_losses
        self._starts = np.zeros(len(sizes) + 1, np.int64)
        np.cumsum(sizes + PADDING, out=self._starts[1:])
        self._thresholds = np.empty(self._starts[-1])
        self._padding = (self._starts[1:, None] - 1 - np.arange(PADDING)).ravel()
        self._runs = [
            slice(start, start + size)
            for start, size in zip(self._starts.tolist(), sizes.tolist(), strict=False)
            if size > 1
        ]
        self._middle = int(self._starts[sizes.argmax()] + sizes.max() // 2)
        self._n_sorters = len(threads.shares(len(self._lossy), _SORT_WORK * len(self._lossy))) - 1
        self._grids = np.empty((rows.n_parts, 3))
        self._table = np.empty(BUCKETS_PER_SLOT * (len(self._thresholds) + 1), index)
        self._masses = np.empty(len(self._thresholds))
        self._ranks = np.empty(len(rows), index)
        self._lossy_ranks = np.empty(len(self._lossy), index)

    def __call__(self, scores: Floats, slope: Floats) -> tuple[float, float]:
        """Fill `slope`, and return the loss and the plane's intercept; all over `rows.scale`."""
        if not len(self._lossy):
            slope.fill(0.0)
            return 0.0, 0.0
        # The slopes sum to zero, so any origin will do; a typical score avoids cancellation.
        origin = self._rank_all(scores, slope)
        intercept, product = self._weigh(scores, origin, self._accumulate(), slope)
        return intercept + product, intercept

    def duals(self, scores: Floats) -> Floats:
        """The row sums and the column sums of the active pairs' weights, over `rows.scale`."""
        duals = np.zeros((2, len(scores)))
        if len(self._lossy):
            up, down = duals
            self._rank_all(scores, down)
            up[self._lossy] = self._lossy_weights * self._accumulate().take(self._lossy_ranks)
            self._masses.take(self._ranks, out=down, mode="clip")  # Checking would copy.
            if len(self._weights):
                down *= self._weights
        return duals

    def _rank_all(self, scores: Floats, scratch: Floats) -> float:
        """Rank the scores and the thresholds, and return a typical threshold."""
        thresholds, by_row = self._thresholds, scratch[: len(self._lossy)]
        gather_thresholds(scores, self._lossy, by_row)
        thresholds[self._padding], thresholds[self._slots] = np.inf, by_row
        self._sort()
        self._table.fill(0)
        index_thresholds(thresholds, self._starts, self._grids, self._table)
        self._rank(by_row, self._lossy_part, self._lossy_ranks)
        self._rank(scores, self._part, self._ranks)
        return float(thresholds[self._middle])

    def _accumulate(self) -> Floats:
        """Fill the masses and return the counts, in memory that the ranking no longer needs."""
        counts, errors = self._thresholds, self._table.view(np.float64)
        tasks = (
            (self._ranks, self._weights, True, counts),
            (self._lossy_ranks, self._lossy_weights, False, self._masses),
        )

        def add_up(start: int, stop: int) -> None:
            for ranks, weights, downward, sums in tasks[start:stop]:
                sums.fill(0.0)
                if len(weights):
                    errors.fill(0.0)
                accumulate(ranks, weights, self._starts, downward, sums, errors)

        # With sample weights both sums need `errors`, so they take turns.
        work = 0 if len(self._weights) else _SUM_WORK * len(self._ranks)
        self._threads.split(add_up, len(tasks), work)
        return counts

    def _weigh(
        self, scores: Floats, origin: float, counts: Floats, slope: Floats
    ) -> tuple[float, float]:
        def weigh(start: int, stop: int) -> tuple[float, float]:
            rows, lossy = slice(start, stop), slice(None)
            if stop - start < len(scores):
                bounds = np.array([start, stop], self._lossy.dtype)
                lossy = slice(*np.searchsorted(self._lossy, bounds))
            return weigh_pairs(
                scores[rows], origin, start, self._ranks[rows], self._weights[rows], self._masses,
                self._lossy[lossy], self._lossy_ranks[lossy], self._lossy_weights[lossy], counts,
                slope[rows],
            )  # fmt: skip

        # With parts the lossy rows are not in row order, so runs of rows cannot be shared out.
        work = _SUM_WORK * len(scores) if self._part is None else 0
        intercepts, products = zip(*self._threads.split(weigh, len(scores), work), strict=True)
        return sum(intercepts), sum(products)

    def _sort(self) -> None:
        runs = [self._thresholds[run] for run in self._runs]
        if self._n_sorters == 1:
            _sort_each(runs)
            return
        while 0 < len(runs) < self._n_sorters:
            runs = [half for run in runs for half in _halve(run)]
        work = _SORT_WORK * len(self._lossy)
        self._threads.split(lambda a, b: _sort_each(runs[a:b]), len(runs), work)

    def _rank(self, values: Floats, part: NDArray[Any] | None, ranks: NDArray[Any]) -> None:
        index = (self._thresholds, self._starts, self._grids, self._table)
        self._threads.split(
            lambda a, b: rank_values(
                values[a:b], None if part is None else part[a:b], *index, ranks[a:b]
            ),
            len(values),
            _RANK_WORK * len(values),
        )


def _sort_each(runs: list[Floats]) -> None:
    for run in runs:
        run.sort()


def _halve(run: Floats) -> tuple[Floats, Floats]:
    """Split in place at the median, so that the halves can be sorted side by side."""
    middle = len(run) // 2
    if middle:
        run.partition(middle)
    return run[:middle], run[middle:]
