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

from solver._base.arrays import Floats
from solver._base.jit import kernel
from solver._base.labels import Codes
from solver._optimize.oracle import dot, mix
from solver._splitting.ridge import Design

# Kernels for the ridge regressions of all labels, which `blocks.py` lays out.
#
# Block h holds the rows `order[starts[0, h]:starts[0, h + 1]]`. Its square matrix begins at
# `starts[1, h]` and is read in its lower triangle;
# if it is tall, its copy of the features begins at `starts[2, h]`.

Array = NDArray[Any]


@kernel()
def solve_blocks(
    first: int,
    stop: int,
    targets: Floats,
    importance: Floats,
    strength: float,
    order: Array,
    starts: Array,
    factors: Floats,
    copies: Array,
    weights: Floats,
    out: Floats,
) -> None:
    """For blocks `first:stop`, write `(K + diag(strength / importance))^-1 targets` to `out`.

    K is the Gram matrix of the rows. A tall block leaves its weights in its row of `weights`.
    """
    width = weights.shape[1]
    for h in range(first, stop):
        rows, vector = order[starts[0, h] : starts[0, h + 1]], weights[h]
        factor, copy = factors[starts[1, h] :], copies[starts[2, h] :]
        if len(rows) <= width:
            for i in range(len(rows)):
                vector[i] = targets[rows[i]]
            _substitute(factor, vector, len(rows))
            for i in range(len(rows)):
                out[rows[i]] = vector[i]
        else:
            for i in range(len(rows)):
                out[rows[i]] = importance[rows[i]] * targets[rows[i]]
            _sum_rows(copy, rows, out, vector)
            _substitute(factor, vector, width)
            _subtract_fits(copy, rows, importance, vector, out)
            for i in range(len(rows)):
                out[rows[i]] /= strength


@kernel()
def block_energy(
    slope: Floats, order: Array, starts: Array, grams: Floats, copies: Array, vector: Floats
) -> float:
    """Return `slope' K slope`. `vector` is scratch, as long as a block is wide."""
    energy = 0.0
    for h in range(starts.shape[1] - 1):
        rows = order[starts[0, h] : starts[0, h + 1]]
        if len(rows) <= len(vector):
            for i in range(len(rows)):
                vector[i] = slope[rows[i]]
            for i in range(len(rows)):
                row = starts[1, h] + i * len(rows)
                energy += vector[i] * (2 * _dot(grams, row, vector, i) + grams[row + i] * vector[i])
        else:
            _sum_rows(copies[starts[2, h] :], rows, slope, vector)
            for entry in vector:
                energy += entry * entry
    return energy


@kernel(inner=True, reorder_sums=True)
def _dot(matrix: Array, start: int, vector: Floats, size: int) -> float:
    total = 0.0
    for j in range(np.uint64(size)):
        total += matrix[np.uint64(start) + j] * vector[j]
    return total


@kernel(inner=True, reorder_sums=True)
def _add_multiple(matrix: Array, start: int, multiple: float, vector: Floats, size: int) -> None:
    for j in range(np.uint64(size)):
        vector[j] += multiple * matrix[np.uint64(start) + j]


@kernel(inner=True, reorder_sums=True)
def _sum_rows(copy: Array, rows: Array, multiples: Floats, vector: Floats) -> None:
    """Four rows at a time, which share the loads and stores of `vector`."""
    width, odd = len(vector), len(rows) % 4
    for j in range(width):
        vector[j] = 0.0
    for i in range(odd):
        _add_multiple(copy, i * width, multiples[rows[i]], vector, width)
    for i in range(odd, len(rows), 4):
        a, b = multiples[rows[i]], multiples[rows[i + 1]]
        c, d = multiples[rows[i + 2]], multiples[rows[i + 3]]
        p, q, r, s = _four_rows(copy, i, width)
        for j in range(width):
            vector[j] += a * p[j] + b * q[j] + c * r[j] + d * s[j]


@kernel(inner=True, reorder_sums=True)
def _subtract_fits(
    copy: Array, rows: Array, importance: Floats, vector: Floats, out: Floats
) -> None:
    """Backwards, to begin with the rows that `_sum_rows` has left in the cache."""
    width, odd = len(vector), len(rows) % 4
    for i in range(len(rows) - 4, odd - 1, -4):
        p, q, r, s = _four_rows(copy, i, width)
        a = b = c = d = 0.0
        for j in range(width):
            a, b = a + p[j] * vector[j], b + q[j] * vector[j]
            c, d = c + r[j] * vector[j], d + s[j] * vector[j]
        for k, fit in enumerate((a, b, c, d)):
            out[rows[i + k]] -= importance[rows[i + k]] * fit
    for i in range(odd):
        out[rows[i]] -= importance[rows[i]] * _dot(copy, i * width, vector, width)


@kernel(inner=True)
def _four_rows(copy: Array, first: int, width: int) -> tuple[Array, Array, Array, Array]:
    start = first * width
    return copy[start:], copy[start + width :], copy[start + 2 * width :], copy[start + 3 * width :]


@kernel(inner=True)
def _substitute(factor: Floats, vector: Floats, size: int) -> None:
    """Solve `L L' x = vector` in place."""
    for i in range(size):
        vector[i] = (vector[i] - _dot(factor, i * size, vector, i)) / factor[i * size + i]
    for i in range(size - 1, -1, -1):
        vector[i] /= factor[i * size + i]
        _add_multiple(factor, i * size, -vector[i], vector, i)


# Gram matrices and Cholesky factors, in the lower triangles of row-major squares.
#
# BLAS shares even small matrices out among threads that wait by spinning. On a busy machine that
# was measured to take thirty times as long, so only large matrices go to BLAS.

# From about here, BLAS's use of the cache makes it several times faster than these kernels.
_LARGEST_OWN = 768
# Rows are multiplied in pieces of this length, so that all pieces stay in the cache.
PIECE = 256
# A plain 0 would compile the callee once more, for that literal.
_ZERO: Any = np.int64(0)


def add_gram(matrix: Floats, gram: Floats) -> None:
    """Add `matrix @ matrix.T` to `gram`."""
    if len(gram) <= _LARGEST_OWN:
        _add_gram(matrix, gram)
        return
    from scipy.linalg.blas import dsyrk

    dsyrk(1.0, matrix.T, beta=1.0, c=gram.T, trans=1, overwrite_c=True)


def factorize(gram: Floats, diagonal: Floats, factor: Floats) -> None:
    """Write the factor of `gram + diag(diagonal)`, or raise LinAlgError."""
    if len(gram) <= _LARGEST_OWN:
        is_definite = _factorize(gram, diagonal, factor)
    else:
        from scipy.linalg.lapack import dpotrf

        factor[:] = gram
        np.fill_diagonal(factor, gram.diagonal() + diagonal)
        is_definite = not dpotrf(factor.T, overwrite_a=True, clean=False)[1]
    if not is_definite:
        raise np.linalg.LinAlgError("a system is not positive definite in float64")


def solve(factor: Floats, columns: Floats) -> Floats:
    """Return `(factor @ factor.T)^-1 @ columns`."""
    solved = np.array(columns, np.float64, order="C")
    _substitute_panel(factor, solved)
    return solved


@kernel(reorder_sums=True)
def _substitute_panel(factor: Floats, columns: Floats) -> None:
    size, count = columns.shape
    for step in range(2 * size):
        is_forward = step < size
        i = step if is_forward else 2 * size - 1 - step
        row = columns[i]
        for j in range(i) if is_forward else range(i + 1, size):
            entry, known = factor[max(i, j), min(i, j)], columns[j]
            for k in range(count):
                row[k] -= entry * known[k]
        inverse = 1 / factor[i, i]
        for k in range(count):
            row[k] *= inverse


@kernel()
def _add_gram(matrix: Floats, gram: Floats) -> None:
    size, length = matrix.shape
    n_pieces = max(1, length // PIECE)
    for piece in range(n_pieces):
        start, stop = length * piece // n_pieces, length * (piece + 1) // n_pieces
        for i in range(0, size, 4):
            for j in range(0, min(i + 4, size), 2):
                _add_tile(matrix, i, j, start, stop, 1.0, gram)


@kernel()
def _factorize(gram: Floats, diagonal: Floats, factor: Floats) -> bool:
    size = len(gram)
    for i in range(0, size, 4):
        stop = min(i + 4, size)
        for row in range(i, stop):
            for column in range(np.uint64(row + 1)):
                factor[row, column] = gram[row, column]
            factor[row, row] += diagonal[row]
        for j in range(0, stop, 2):
            _add_tile(factor, i, j, _ZERO, j, -1.0, factor)
            for column in range(j, min(j + 2, stop)):
                for row in range(max(i, column), stop):
                    entry = factor[row, column]
                    if column > j:
                        entry -= factor[row, j] * factor[column, j]
                    if row > column:
                        factor[row, column] = entry / factor[column, column]
                    elif 0 < entry < np.inf:
                        factor[row, row] = np.sqrt(entry)
                    else:
                        return False
    return True


@kernel(inner=True, reorder_sums=True)
def _add_tile(
    matrix: Floats, i: int, j: int, start: int, stop: int, sign: float, out: Floats
) -> None:
    """Add the products of four rows from i with two from j, whose eight sums fit the registers."""
    last = len(matrix) - 1
    p, q = matrix[i], matrix[min(i + 1, last)]
    r, s = matrix[min(i + 2, last)], matrix[min(i + 3, last)]
    u, v = matrix[j], matrix[min(j + 1, last)]
    pu = qu = ru = su = pv = qv = rv = sv = 0.0
    for k in range(np.uint64(start), np.uint64(stop)):
        pu, qu, ru, su = pu + p[k] * u[k], qu + q[k] * u[k], ru + r[k] * u[k], su + s[k] * u[k]
        pv, qv, rv, sv = pv + p[k] * v[k], qv + q[k] * v[k], rv + r[k] * v[k], sv + s[k] * v[k]
    for place, (with_u, with_v) in enumerate(((pu, pv), (qu, qv), (ru, rv), (su, sv))):
        if j <= i + place <= last:
            out[np.uint64(i + place), np.uint64(j)] += sign * with_u
            if j < i + place:
                out[np.uint64(i + place), np.uint64(j + 1)] += sign * with_v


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
        return dot(shared, shared) + block_energy(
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
            add_gram(self._read_rows(block.rows, block.largest), block.gram)
            return
        for start in range(0, len(block.rows), PIECE):
            rows, copy = (array[start : start + PIECE] for array in (block.rows, block.copy))
            copy[:] = self._read_rows(rows, block.largest)
            # From the rounded copy, so that a fit is exact for features that are slightly off.
            columns = np.multiply(copy.T, np.sqrt(self._importance[rows]), order="C")
            add_gram(columns, block.gram)

    def _read_rows(self, rows: Codes, largest: Floats) -> Floats:
        matrix = self._design.dense_block(rows)
        np.maximum(largest, np.abs(matrix).max(axis=0), out=largest)
        if n_shared := self._design.n_shared:
            self._border[1:, rows] = matrix[:, :n_shared].T
        return matrix

    def _factorize(self, block: _Block) -> None:
        is_wide = block.copy is None
        diagonal = self._slack[block.rows] if is_wide else np.full(len(block.gram), self._strength)
        factorize(block.gram, diagonal, block.factor)
        if self._design.n_shared:
            self._solved_border[1:, block.rows] = self._solve_shared(block)

    def _solve(self, targets: Floats) -> Floats:
        """The multipliers without the border: the fit's weights are A' times them."""
        multipliers = np.zeros(len(targets))

        def task(first: int, stop: int) -> None:
            solve_blocks(
                first, stop, targets, self._importance, self._strength, self._order, self._starts,
                self._factors, self._copies, self._vectors, multipliers,
            )  # fmt: skip

        self._share_labels(task, self._work)
        return multipliers

    def _solve_shared(self, block: _Block) -> Floats:
        """`_solve` for all shared columns at once, which are also the block's first columns."""
        if block.copy is None:
            return solve(block.factor, self._border[1:, block.rows].T).T
        solved = solve(block.factor, block.copy.T)[: self._design.n_shared]
        return solved * self._importance[block.rows]


def _products(rows: Floats, vector: Floats) -> Floats:
    products: Floats = np.einsum("ij,j", rows, vector)  # BLAS would wake its threads.
    return products
