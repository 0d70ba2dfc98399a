"""The ridge regression of splitting on dense features, by one Cholesky factor for each label.

A label's block B is *wide* if it has no more rows than weights. Its system is then in the Gram
matrix B B' of the rows, and fits never touch the features. A *tall* block's system is in B' B.
What joins the labels, the shift and any shared weights, is a *border* of extra columns.

An eigendecomposition would serve every strength, but costs more than the few factors of a solve.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from solver._base.arrays import Floats
from solver._base.labels import Codes
from solver._base.linalg import PIECE, add_gram, dot, factorize, mix, substitute
from solver._base.threads import Threads
from solver._risk.features import Features, in_memory

# Work is counted in the entries of a pass over dense features. Gathering an entry takes as long as
# the first number of those, and each of them as long as the second of a Gram matrix's products.
_GATHER_WORK, _PRODUCTS_PER_ENTRY = 8, 5
_BLOCK_WORK = 40_000  # Python's overhead, for each block and task.


class _Block(NamedTuple):
    """One label's rows, and its views of the arrays of all labels. A wide block has no copy."""

    label: int
    rows: Codes
    gram: Floats
    factor: Floats
    copy: NDArray[Any]


class DenseRegression:
    """A `Regression`. Its unknowns are a multiplier for each row of a wide block, and then the
    weights of the tall blocks. Those blocks are copied as `dtype`, in the order of their labels."""

    def __init__(
        self,
        features: Features,
        importance: Floats,
        threads: Threads,
        dtype: DTypeLike = np.float64,
    ) -> None:
        self._features, self._importance, self._threads = features, importance, threads
        layout = self._layout = features.layout
        n_labels, width = layout.block_shape
        order = np.flatnonzero(importance)
        labels = features.labels[order] if layout.has_labels else np.zeros(len(order), np.uint8)
        order = order[labels.astype(np.min_scalar_type(n_labels)).argsort(kind="stable")]
        counts = np.bincount(labels, minlength=n_labels)
        self._is_tall = counts > width
        is_in_tall = np.repeat(self._is_tall, counts)
        self._wide_rows, self._tall_rows = order[~is_in_tall], order[is_in_tall]
        self._tall_importance = importance[self._tall_rows]
        copy = np.empty((len(self._tall_rows), layout.width), dtype)
        own_labels = features.labels[self._tall_rows].astype(np.intp) if layout.has_labels else None
        self._tall = in_memory(copy, own_labels, layout)
        firsts = layout.is_shared * layout.width + width * np.flatnonzero(self._is_tall)
        self._tall_weights = (firsts[:, None] + np.arange(width)).ravel()  # Their places in theta.
        self._border = np.zeros((1 + layout.is_shared * layout.width, features.n_rows))
        self._border[0] = 1.0
        if layout.is_shared:
            self._border[1:, order] = self._read(order)[:, :-1].T
        self._penalty: Floats | float = math.nan  # None yet.
        self.work = 0.0
        self._lay_out(counts, copy)

    def _lay_out(self, counts: Codes, copy: NDArray[Any]) -> None:
        """Give each label with rows a block, the wide ones first, and count the work of each."""
        labels, width = np.flatnonzero(counts), self._layout.block_shape[1]
        labels = labels[self._is_tall[labels].argsort(kind="stable")]
        counts, self._n_wide = counts[labels], len(labels) - int(self._is_tall.sum())
        sides = np.minimum(counts, width)
        starts = np.zeros((3, len(labels) + 1), np.int64)  # Of the unknowns, squares and rows.
        np.cumsum([sides, sides**2, counts], axis=1, out=starts[:, 1:])
        self._starts, (self._grams, self._factors) = starts, np.zeros((2, starts[1, -1]))
        owners = np.repeat(np.arange(len(labels)), sides)
        places = np.arange(starts[0, -1]) - starts[0, owners]
        self._diagonals = starts[1, owners] + places * (sides[owners] + 1)
        order, n_wide_rows = np.append(self._wide_rows, self._tall_rows), len(self._wide_rows)
        self._blocks = []
        for label, (first, last) in zip(labels.tolist(), pairwise(starts.T.tolist()), strict=True):
            side, square, rows = (
                last[0] - first[0],
                slice(first[1], last[1]),
                order[first[2] : last[2]],
            )
            gram, factor = (
                each[square].reshape(side, side) for each in (self._grams, self._factors)
            )
            own = copy[first[2] - n_wide_rows :][: len(rows) * (len(rows) > side)]
            self._blocks.append(_Block(label, rows, gram, factor, own))

        self._gram_work = counts * width * (_GATHER_WORK + sides / 2 / _PRODUCTS_PER_ENTRY)
        self._gram_work += 3 * _BLOCK_WORK
        self._factor_work = sides**2 * (2 + sides / 5 / _PRODUCTS_PER_ENTRY) + _BLOCK_WORK
        self._factor_work += (len(self._border) - 1) * counts * sides / 2
        self._fit_work = self._grams.size + copy.nbytes // 4 + self._border.size

    def prepare(self, strength: float, penalty: Floats | float) -> None:
        if penalty is not self._penalty:
            n_stale = len(self._blocks) if self._penalty is math.nan else self._n_wide
            self._penalty = penalty
            penalties = np.broadcast_to(penalty, self._layout.dimension)
            self._shared_penalty, self._own_penalty = self._layout.split(penalties)
            self._for_each_block(self._form_gram, self._gram_work[:n_stale])
        self._strength = strength
        self._slack = strength / np.where(self._importance > 0, self._importance, np.inf)
        self._factors[:] = self._grams
        self._factors[self._diagonals] += np.append(
            self._slack[self._wide_rows], strength * self._own_penalty[self._is_tall]
        )
        self._solved_border = np.zeros(self._border.shape)
        self._for_each_block(self._factorize, self._factor_work)
        pivots = self._factors[self._diagonals]
        if not ((pivots > 0) & (pivots < np.inf)).all():
            raise np.linalg.LinAlgError("a system is not positive definite in float64")
        self._solved_border[0] = self._solve(self._border[0])
        # The border's system is the blocks' Schur complement, plus the shared weights' penalty.
        schur = np.einsum(
            "ik,jk", self._solved_border, self._border, optimize=self._layout.is_shared
        )
        self._inverse_schur = np.linalg.inv(schur + np.diag(np.append(0.0, self._shared_penalty)))

    def fit(self, targets: Floats, reduction: float) -> Floats:
        self._border_weights = self._inverse_schur @ mix(targets, self._solved_border.T)
        self._multipliers = self._solve(targets - mix(self._border_weights, self._border))
        self._fitted = targets - self._slack * self._multipliers
        return self._fitted

    def weights(self) -> Floats:
        weights = self._weights
        if self._n_wide:
            self.work += self._features.n_entries
            weights = self._features.rmatvec(self._multipliers, self._threads) / self._penalty
            # A tall block's multipliers nearly cancel, so its weights come from its own system.
            weights[self._tall_weights] = self._weights[self._tall_weights]
        weights[: len(self._border) - 1] = self._border_weights[1:]
        return weights

    def squared_norm(self) -> float:
        return dot(self._multipliers, self._fitted)

    def squared_dual_norm(self, slope: Floats) -> float:
        self.work += self._fit_work / 2
        shared = np.einsum("ij,j", self._border[1:], slope)
        total = dot(shared, shared / self._shared_penalty)
        own = slope[self._wide_rows]
        for block, start in zip(
            self._blocks[: self._n_wide], self._starts[0].tolist(), strict=False
        ):
            part = own[start : start + len(block.rows)]
            total += 2 * float(part.dot(mix(part, block.gram)))
        total -= dot(own * own, self._grams[self._diagonals[: len(own)]])
        if self._n_wide < len(self._blocks):
            sums = self._tall_sums(slope[self._tall_rows])
            total += dot(sums, sums / self._own_penalty[self._is_tall].ravel())
        return total

    def _solve(self, targets: Floats) -> Floats:
        """Fit without the border, and return the multipliers: each row's error over its slack."""
        self.work += self._fit_work
        n_wide_rows, has_tall = len(self._wide_rows), self._n_wide < len(self._blocks)
        unknowns = np.empty(len(self._diagonals))
        unknowns[:n_wide_rows] = targets[self._wide_rows]
        if has_tall:
            own = targets[self._tall_rows]
            unknowns[n_wide_rows:] = self._tall_sums(self._tall_importance * own)
        self._share(
            lambda first, stop: substitute(self._factors, self._starts, first, stop, unknowns),
            self._starts[1],
        )
        multipliers = np.zeros(len(targets))
        multipliers[self._wide_rows] = unknowns[:n_wide_rows]
        self._weights = weights = np.zeros(self._layout.dimension if has_tall else 0)
        if has_tall:
            weights[self._tall_weights] = unknowns[n_wide_rows:]
            scores = np.empty(self._tall.n_rows)
            self._tall.matvec(weights, scores, self._threads)
            multipliers[self._tall_rows] = (own - scores) * (self._tall_importance / self._strength)
        return multipliers

    def _tall_sums(self, slope: Floats) -> Floats:
        return self._tall.rmatvec(slope, self._threads).take(self._tall_weights)

    def _read(self, rows: Codes) -> Floats:
        """Some rows, as their own label's weights see them."""
        block, width = np.empty((len(rows), self._layout.block_shape[1])), self._layout.width
        np.subtract(self._features.take(rows), self._features.centre, out=block[:, :width])
        block[:, width:] = 1.0
        return block

    def _form_gram(self, block: _Block) -> None:
        block.gram.fill(0.0)
        if not self._is_tall[block.label]:
            matrix = self._read(block.rows)
            if np.ndim(self._penalty) or self._penalty != 1:
                matrix *= 1 / np.sqrt(self._own_penalty[block.label])
            add_gram(matrix, block.gram)
            return
        features, width = self._features, self._layout.width
        for start in range(0, len(block.rows), PIECE):
            rows, copy = block.rows[start : start + PIECE], block.copy[start : start + PIECE]
            np.subtract(features.take(rows), features.centre, out=copy, casting="same_kind")
            roots = np.sqrt(self._importance[rows])
            # From the rounded copy, so that a fit is exact for features that are slightly off.
            columns = np.empty((len(block.gram), len(rows)))
            np.multiply(copy.T, roots, out=columns[:width])
            columns[width:] = roots
            add_gram(columns, block.gram)

    def _factorize(self, block: _Block) -> None:
        factorize(block.factor)
        if self._layout.is_shared:  # `_solve` for all shared columns, which are also the block's.
            from scipy.linalg.lapack import dpotrs

            matrix, is_tall = self._read(block.rows), self._is_tall[block.label]
            solved = dpotrs(block.factor.T, matrix.T if is_tall else matrix)[0]
            if is_tall:
                solved = solved.T * np.outer(
                    self._importance[block.rows], self._own_penalty[block.label]
                )
            self._solved_border[1:, block.rows] = solved.T[:-1]

    def _for_each_block(self, task: Callable[[_Block], None], work: Floats) -> None:
        """For as many of the blocks as `work` has entries."""

        def run(first: int, stop: int) -> None:
            with np.errstate(all="ignore"):  # Each thread has its own setting.
                for block in self._blocks[first:stop]:
                    task(block)

        self.work += work.sum()
        self._share(run, np.append(0, work.cumsum()))

    def _share(self, task: Callable[[int, int], None], work_before: NDArray[Any]) -> None:
        """Call `task(first, stop)` on runs of blocks with equal work, since labels are uneven."""
        total = int(work_before[-1])
        if len(work_before) <= 2 or len(self._threads.shares(total, total)) <= 2:
            task(0, len(work_before) - 1)
            return
        middles = (work_before[:-1] + work_before[1:]) // 2
        self._threads.split(
            lambda *share: task(*middles.searchsorted(share).tolist()), total, total
        )


def memory_needed(features: Features) -> float:
    """The bytes of the Gram matrices, their factors, the border, and the block being read."""
    layout = features.layout
    width, n_shared = layout.block_shape[1], layout.is_shared * layout.width
    counts = np.bincount(features.labels) if layout.has_labels else np.array([features.n_rows])
    sides = np.minimum(counts, width).astype(np.float64)
    copy = width * counts[counts > width].sum()
    border = 2 * n_shared * (features.n_rows + n_shared)
    reading = 2 * width * (counts if n_shared else sides).max()
    return 8 * float(2 * dot(sides, sides) + copy + border + reading)
