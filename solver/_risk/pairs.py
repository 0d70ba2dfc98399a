"""The SELE loss and its cutting plane as functions of the scores, in O(n log n).

Pair (i, j) is active when t_i < s_j, where t_i = s_i - 1 is the threshold of row i. Only rows with
a loss have one. The thresholds are sorted as bare values, and then every score and every threshold
is ranked among them: the number of thresholds strictly below it. So t_i < s_j holds exactly when
rank(t_i) < rank(s_j). Both sides of a pair are decided by that one comparison of integers, which
is what makes the plane a true lower bound under ties and at the kink.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.checks import Floats, read_only
from solver._base.threads import Threads
from solver._risk import pair_kernels as kernels
from solver._risk.rows import Rows

# Costs of one element in multiply-adds, to judge whether another thread is worth waking.
_RANK_WORK, _SORT_WORK, _SUM_WORK = 10, 4, 3


class PairSweep:
    """Evaluates one set of rows again and again, in buffers that are allocated once."""

    def __init__(self, rows: Rows, threads: Threads) -> None:
        self._threads = threads
        n_slots = len(rows) + kernels.PADDING * rows.n_parts
        index: Any = np.uint32 if kernels.BUCKETS_PER_SLOT * n_slots < 2**32 else np.int64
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
            self._slots = np.arange(len(lossy)) + kernels.PADDING * rows.part[lossy]
            sizes = np.bincount(rows.part[lossy], minlength=rows.n_parts)
        self._weights = read_only(np.empty(0) if rows.weights is None else rows.weights)
        is_every_row = rows.part is None and len(lossy) == len(rows)
        self._lossy_weights = read_only(weighted_losses if is_every_row else weighted_losses[lossy])
        self._lossy = lossy.astype(index)
        del lossy, weighted_losses
        self._starts = np.zeros(len(sizes) + 1, np.int64)
        np.cumsum(sizes + kernels.PADDING, out=self._starts[1:])
        self._thresholds = np.empty(self._starts[-1])
        self._padding = (self._starts[1:, None] - 1 - np.arange(kernels.PADDING)).ravel()
        self._runs = [
            slice(start, start + size)
            for start, size in zip(self._starts.tolist(), sizes.tolist(), strict=False)
            if size > 1
        ]
        self._middle = int(self._starts[sizes.argmax()] + sizes.max() // 2)
        self._grids = np.empty((rows.n_parts, 3))
        self._table = np.empty(kernels.BUCKETS_PER_SLOT * (len(self._thresholds) + 1), index)
        self._masses = np.empty(len(self._thresholds))
        self._ranks = np.empty(len(rows), index)
        self._lossy_ranks = np.empty(len(self._lossy), index)

    def __call__(self, scores: Floats, slope: Floats) -> tuple[float, float]:
        """Fill `slope`, and return the loss and the plane's intercept; all over `rows.scale`."""
        if not len(self._lossy):
            slope.fill(0.0)
            return 0.0, 0.0
        thresholds, by_row = self._thresholds, slope[: len(self._lossy)]
        kernels.gather_thresholds(scores, self._lossy, by_row)
        thresholds[self._padding], thresholds[self._slots] = np.inf, by_row
        self._sort()
        self._table.fill(0)
        kernels.index_thresholds(thresholds, self._starts, self._grids, self._table)
        self._rank(by_row, self._lossy_part, self._lossy_ranks)
        self._rank(scores, self._part, self._ranks)
        # The slopes sum to zero, so any origin will do; a typical score avoids cancellation.
        origin = thresholds[self._middle]
        counts = self._accumulate()
        intercept, product = self._weigh(scores, origin, counts, slope)
        return intercept + product, intercept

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
                kernels.accumulate(ranks, weights, self._starts, downward, sums, errors)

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
            return kernels.weigh_pairs(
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
        work = _SORT_WORK * len(self._lossy)
        while 0 < len(runs) < len(self._threads.shares(len(self._lossy), work)) - 1:
            runs = [half for run in runs for half in _halve(run)]
        self._threads.split(lambda a, b: _sort_each(runs[a:b]), len(runs), work)

    def _rank(self, values: Floats, part: NDArray[Any] | None, ranks: NDArray[Any]) -> None:
        index = (self._thresholds, self._starts, self._grids, self._table)
        self._threads.split(
            lambda a, b: kernels.rank_values(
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
