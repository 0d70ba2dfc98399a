"""Ridge regression on dense features, by one Cholesky factor for each label.

A label's block B is *wide* if it has no more rows than columns. Its system is then in the Gram
matrix B B' of the rows, and fits never touch the features. A *tall* block's system is in B' B.
What joins the labels, the shift and any shared weights, is a *border* of extra columns.

An eigendecomposition would serve every strength, but costs more than the few factors of a solve.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from solver._base.checks import Floats
from solver._base.labels import Codes
from solver._optimize.serial import dot, mix
from solver._splitting import block_kernels as kernels
from solver._splitting import cholesky
from solver._splitting.design import Design

# Reading or factoring an entry takes about as long as this many products, for `Threads`.
_WORK_PER_ENTRY = 8


class _Block(NamedTuple):
    """Views of one label's share of the arrays. `copy` is None for a wide block."""

    rows: Codes
    gram: Floats
    factor: Floats
    copy: NDArray[Any] | None
    largest: Floats


class BlockRidge:
    """A `Ridge`. Tall blocks are copied as `dtype`, where float32 halves the time of a fit."""

    def __init__(self, design: Design, importance: Floats, dtype: DTypeLike) -> None:
        self._design, self._importance = design, importance
        self._order, bounds = design.rows_by_label(np.flatnonzero(importance))
        sizes, width = np.diff(bounds), design.block_width
        self._is_tall = sizes > width
        entries = [sizes, np.minimum(sizes, width) ** 2, sizes * width * self._is_tall]
        self._starts = np.zeros((3, len(bounds)), np.int64)
        np.cumsum(entries, axis=1, out=self._starts[:, 1:])
        self._grams, self._factors = np.zeros((2, self._starts[1, -1]))
        # Each dtype compiles the kernels anew, so an empty array takes the usual one.
        self._copies = np.empty(self._starts[2, -1], dtype if self._is_tall.any() else np.float32)
        self._work = self._grams.size + self._copies.size
        # Labels are often very uneven, so threads get equal numbers of entries and not of labels.
        ends = self._starts[1] + self._starts[2]
        self._middles = (ends[:-1] + ends[1:]) // 2
        self._vectors = np.empty((design.n_labels, width))
        self._border = np.zeros((1 + design.n_shared, design.n_rows))
        self._border[0] = 1.0
        self.largest = np.zeros(design.dimension)
        self._blocks = dict(self._lay_out())
        self._for_each_block(self._read, design.n_rows * width)
        by_label = design.by_label(self.largest)
        self.largest[: design.n_shared] = by_label[:, : design.n_shared].max(axis=0)

    def set_strength(self, strength: float) -> None:
        self._strength = strength
        self._slack = strength / np.where(self._importance > 0, self._importance, np.inf)
        self._solved_border = np.zeros(self._border.shape)
        self._for_each_block(self._factorize, self._grams.size)
        self._solved_border[0] = self._solve(self._border[0])
        # The border's system is the blocks' Schur complement, plus the shared weights' ridge.
        schur = np.einsum(
            "ik,jk", self._solved_border, self._border, optimize=len(self._border) > 1
        )
        schur[1:, 1:] += np.eye(self._design.n_shared)
        self._inverse_schur = np.linalg.inv(schur)

    def fit(self, targets: Floats, reduction: float) -> Floats:
        self._targets = targets
        self._border_weights = self._inverse_schur @ _products(self._solved_border, targets)
        self._multipliers = self._solve(targets) - mix(self._border_weights, self._solved_border)
        self._fitted = targets - self._slack * self._multipliers
        return self._fitted

    def weights(self) -> Floats:
        design, is_tall = self._design, self._is_tall
        weights = np.empty(design.dimension) if is_tall.all() else design.rmatvec(self._multipliers)
        if is_tall.any():
            # A tall block's multipliers nearly cancel, so its weights come from its own system.
            self._solve(self._targets - mix(self._border_weights, self._border))
            design.by_label(weights)[is_tall] = self._vectors[is_tall]
        weights[: design.n_shared] = self._border_weights[1:]
        return weights

    def squared_norm(self) -> float:
        return dot(self._multipliers, self._fitted)

    def energy(self, slope: Floats) -> float:
        shared = _products(self._border[1:], slope)
        return dot(shared, shared) + kernels.block_energy(
            slope, self._order, self._starts, self._grams, self._copies, self._vectors[0]
        )

    def _lay_out(self) -> Iterator[tuple[int, _Block]]:
        width, largest = self._design.block_width, self._design.by_label(self.largest)
        for label, (first, last) in enumerate(pairwise(self._starts.T.tolist())):
            rows, square, copy = map(slice, first, last)
            if size := rows.stop - rows.start:
                shape = (min(size, width),) * 2
                block = _Block(
                    self._order[rows],
                    self._grams[square].reshape(shape),
                    self._factors[square].reshape(shape),
                    self._copies[copy].reshape(size, width) if size > width else None,
                    largest[label],
                )
                yield label, block

    def _for_each_block(self, task: Callable[[_Block], None], n_entries: int) -> None:
        def run(start: int, stop: int) -> None:
            with np.errstate(all="ignore"):  # Each thread has its own setting.
                for label in range(start, stop):
                    if label in self._blocks:
                        task(self._blocks[label])

        self._share_labels(run, _WORK_PER_ENTRY * n_entries)

    def _share_labels(self, task: Callable[[int, int], None], work: int) -> None:
        """Call `task(first, stop)` on runs of labels. A block goes to the share with its middle."""

        def run(start: int, stop: int) -> None:
            task(*self._middles.searchsorted([start, stop]).tolist())

        self._design.threads.split(run, self._work + 1, work if len(self._blocks) > 1 else 0)

    def _read(self, block: _Block) -> None:
        if block.copy is None:
            cholesky.add_gram(self._read_rows(block.rows, block.largest), block.gram)
            return
        for start in range(0, len(block.rows), cholesky.PIECE):
            rows, copy = (
                array[start : start + cholesky.PIECE] for array in (block.rows, block.copy)
            )
            copy[:] = self._read_rows(rows, block.largest)
            # From the rounded copy, so that a fit is exact for features that are slightly off.
            columns = np.multiply(copy.T, np.sqrt(self._importance[rows]), order="C")
            cholesky.add_gram(columns, block.gram)

    def _read_rows(self, rows: Codes, largest: Floats) -> Floats:
        matrix = self._design.dense_block(rows)
        np.maximum(largest, np.abs(matrix).max(axis=0), out=largest)
        if n_shared := self._design.n_shared:
            self._border[1:, rows] = matrix[:, :n_shared].T
        return matrix

    def _factorize(self, block: _Block) -> None:
        is_wide = block.copy is None
        diagonal = self._slack[block.rows] if is_wide else np.full(len(block.gram), self._strength)
        cholesky.factorize(block.gram, diagonal, block.factor)
        if self._design.n_shared:
            self._solved_border[1:, block.rows] = self._solve_shared(block)

    def _solve(self, targets: Floats) -> Floats:
        """The multipliers without the border: the fit's weights are A' times them."""
        multipliers = np.zeros(len(targets))

        def task(first: int, stop: int) -> None:
            kernels.solve_blocks(
                first, stop, targets, self._importance, self._strength, self._order, self._starts,
                self._factors, self._copies, self._vectors, multipliers,
            )  # fmt: skip

        self._share_labels(task, self._work)
        return multipliers

    def _solve_shared(self, block: _Block) -> Floats:
        """`_solve` for all shared columns at once, which are also the block's first columns."""
        if block.copy is None:
            return cholesky.solve(block.factor, self._border[1:, block.rows].T).T
        solved = cholesky.solve(block.factor, block.copy.T)[: self._design.n_shared]
        return solved * self._importance[block.rows]


def _products(rows: Floats, vector: Floats) -> Floats:
    products: Floats = np.einsum("ij,j", rows, vector)  # BLAS would wake its threads.
    return products
