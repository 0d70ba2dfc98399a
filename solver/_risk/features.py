"""The score's linear map and its transpose, behind one interface for every kind of storage."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats, read_only
from solver._base.errors import Names
from solver._base.jit import kernel
from solver._base.labels import Codes
from solver._base.tables import Matrix, is_sparse, require_finite
from solver._base.threads import Threads
from solver._risk.layout import Layout

# Products with a dense matrix: read in its stored dtype, centred on the fly, summed in float64.
#
# `weights` and `sums` have one row per label, whose last entry is the bias if they are wider than
# the matrix. Without `labels`, every row uses their first row.

Array = NDArray[Any]

# Column-major kernels work on this many rows at a time, so that their vector stays in cache.
_TILE = 2048


@kernel(reorder_sums=True)
def matvec_by_rows(
    X: Array, start: int, centre: Floats, labels: Array | None, weights: Floats, out: Floats
) -> None:
    """Four quarters of the rows at once, since memory serves four streams faster than one."""
    width, first = X.shape[1], np.uint64(start)
    quarter, last = np.uint64((len(out) + 3) // 4), np.uint64(len(out) - 1)
    for p in range(quarter):
        q, r = min(p + quarter, last), min(p + quarter + quarter, last)
        s, a, b, c, d = min(r + quarter, last), 0.0, 0.0, 0.0, 0.0
        k = m = u = v = np.uint32(0)
        if labels is not None:
            k, m, u, v = labels[p], labels[q], labels[r], labels[s]
        for j in range(width):
            a += (X[first + p, j] - centre[j]) * weights[k, j]
            b += (X[first + q, j] - centre[j]) * weights[m, j]
            c += (X[first + r, j] - centre[j]) * weights[u, j]
            d += (X[first + s, j] - centre[j]) * weights[v, j]
        out[p], out[q], out[r], out[s] = a, b, c, d
    if labels is not None:
        for i in range(len(out)):
            out[i] += weights[labels[i], width]


@kernel(reorder_sums=True)
def rmatvec_by_rows(
    X: Array, start: int, centre: Floats, labels: Array | None, slope: Floats, sums: Floats
) -> None:
    """Without labels, four quarters of the rows share the loads and stores of the sums."""
    width, first, done = X.shape[1], np.uint64(start), np.uint64(0)
    if labels is None:
        quarter = np.uint64(len(slope) // 4)
        for p in range(quarter):
            q, r, s = p + quarter, p + quarter + quarter, p + quarter + quarter + quarter
            a, b, c, d = slope[p], slope[q], slope[r], slope[s]
            for j in range(width):
                z = centre[j]
                some = a * (X[first + p, j] - z) + b * (X[first + q, j] - z)
                sums[0, j] += some + c * (X[first + r, j] - z) + d * (X[first + s, j] - z)
        done = np.uint64(len(slope) // 4 * 4)
    for i in range(done, np.uint64(len(slope))):
        label, factor = np.uint64(labels[i] if labels is not None else 0), slope[i]
        for j in range(width):
            sums[label, j] += factor * (X[first + i, j] - centre[j])
        if labels is not None:
            sums[label, width] += factor


@kernel(reorder_sums=True)
def matvec_by_columns(
    X: Array, start: int, centre: Floats, labels: Array | None, weights: Floats, out: Floats
) -> None:
    width, first = X.shape[1], np.uint64(start)
    for tile in range(0, len(out), _TILE):
        low, high = np.uint64(tile), np.uint64(min(tile + _TILE, len(out)))
        for i in range(low, high):
            out[i] = weights[labels[i], width] if labels is not None else 0.0
        for j in range(width):
            shift, weight = centre[j], weights[0, j]
            if labels is not None:
                for i in range(low, high):
                    out[i] += (X[first + i, j] - shift) * weights[labels[i], j]
            else:
                for i in range(low, high):
                    out[i] += (X[first + i, j] - shift) * weight


@kernel(reorder_sums=True)
def rmatvec_by_columns(
    X: Array, start: int, centre: Floats, labels: Array | None, slope: Floats, sums: Floats
) -> None:
    width, first = X.shape[1], np.uint64(start)
    for tile in range(0, len(slope), _TILE):
        low, high = np.uint64(tile), np.uint64(min(tile + _TILE, len(slope)))
        for j in range(width):
            shift = centre[j]
            if labels is not None:
                for i in range(low, high):
                    sums[labels[i], j] += slope[i] * (X[first + i, j] - shift)
            else:
                total = 0.0
                for i in range(low, high):
                    total += slope[i] * (X[first + i, j] - shift)
                sums[0, j] += total
    if labels is not None:
        for row in range(len(labels)):
            sums[labels[row], width] += slope[row]


@kernel(reorder_sums=True)
def moments_by_rows(X: Array, start: int, centre: Floats, weights: Floats, moments: Floats) -> None:
    """See `Features.moments`."""
    for i in range(len(weights)):
        row, weight = np.uint64(start + i), weights[i]
        for j in range(X.shape[1] if weight else 0):
            value, most = X[row, j] - centre[j], moments[2, j]
            moments[0, j] += weight * value
            moments[1, j] += weight * value * value
            moments[2, j] = abs(value) if abs(value) > most else most


@kernel(reorder_sums=True)
def moments_by_columns(
    X: Array, start: int, centre: Floats, weights: Floats, moments: Floats
) -> None:
    for j in range(X.shape[1]):
        total = square = most = 0.0
        for i in range(len(weights)):
            value = X[np.uint64(start + i), j] - centre[j] if weights[i] else 0.0
            total += weights[i] * value
            square += weights[i] * value * value
            most = abs(value) if abs(value) > most else most
        moments[0, j], moments[1, j], moments[2, j] = total, square, most


# Products with a CSR matrix, with the same conventions.
#
# An empty `centre` means that no column is centred. Only columns stored in every row can be.


@kernel()
def sparse_matvec(
    data: Array,
    columns: Array,
    bounds: Array,
    centre: Floats,
    labels: Array | None,
    weights: Floats,
    out: Floats,
) -> None:
    bias = np.uint64(weights.shape[1] - 1)
    for i in range(len(out)):
        label = np.uint64(labels[i] if labels is not None else 0)
        score = 0.0
        for entry in range(np.uint64(bounds[i]), np.uint64(bounds[i + 1])):
            j = np.uint64(columns[entry])
            value = data[entry] - centre[j] if len(centre) else np.float64(data[entry])
            score += value * weights[label, j]
        out[i] = score + weights[label, bias] if labels is not None else score


@kernel()
def sparse_rmatvec(
    data: Array,
    columns: Array,
    bounds: Array,
    centre: Floats,
    labels: Array | None,
    slope: Floats,
    sums: Floats,
) -> None:
    bias = np.uint64(sums.shape[1] - 1)
    for i in range(len(slope)):
        label = np.uint64(labels[i] if labels is not None else 0)
        factor = slope[i]
        for entry in range(np.uint64(bounds[i]), np.uint64(bounds[i + 1])):
            j = np.uint64(columns[entry])
            value = data[entry] - centre[j] if len(centre) else np.float64(data[entry])
            sums[label, j] += factor * value
        if labels is not None:
            sums[label, bias] += factor


@kernel()
def sparse_moments(
    data: Array, columns: Array, bounds: Array, centre: Floats, weights: Floats, moments: Floats
) -> None:
    for i in range(len(weights)):
        for entry in range(np.uint64(bounds[i]), np.uint64(bounds[i + 1] if weights[i] else 0)):
            j = np.uint64(columns[entry])
            value = data[entry] - centre[j]
            moments[0, j] += weights[i] * value
            moments[1, j] += weights[i] * value * value
            moments[2, j] = abs(value) if abs(value) > moments[2, j] else moments[2, j]


_ENTRIES_PER_BLOCK = 2**17
_SPARSE_WORK = 4  # An indexed entry costs about this many dense ones.


class Features(ABC):
    """Rows of features, each with a predicted label if the score is per prediction.

    The plain score's columns are centred: that changes no pair, and avoids cancellation.
    """

    is_sparse = False
    is_in_memory = False
    bias_shift: Floats | None = None
    """Subtracted from every row, although `take` leaves it in so that sparse rows stay sparse.
    Only a score with labels has it. It moves each label's bias by `-<bias_shift, weights>`."""

    def __init__(self, shape: tuple[int, int], labels: Codes | None, layout: Layout) -> None:
        self.n_rows, self.width = shape
        self.labels = np.empty(0, np.uint32) if labels is None else labels.astype(np.uint32)
        self.layout = layout
        self.n_entries = self.n_rows * self.width
        self.centre: Floats = np.zeros(self.width)
        self.typical_values: Floats = self.centre

    @abstractmethod
    def matvec(self, theta: Floats, out: Floats, threads: Threads) -> None:
        """Write each row's score, without any offset, to `out`."""

    @abstractmethod
    def rmatvec(self, slope: Floats, threads: Threads) -> Floats:
        """The transposed product: turn a slope in the scores into one in theta."""

    @abstractmethod
    def take(self, rows: Codes) -> Matrix:
        """A copy of some rows in memory, not centred."""

    @abstractmethod
    def require_finite(self, names: Names | None) -> None:
        """Raise for the first NaN or infinity."""

    def moments(self, weights: Floats | None, threads: Threads) -> Floats:
        """Three rows of figures about the entries less `typical_values`, for each column: their
        weighted sum, that of their squares, and their largest size among the rows with weight."""
        raise NotImplementedError

    def largest(self, weights: Floats | None, threads: Threads) -> Floats:
        """A bound on the size of each centred column, among the rows with weight."""
        sizes: Floats = self.moments(weights, threads)[2]
        return sizes + abs(self.typical_values - self.centre)

    def variances(self, weights: Floats, threads: Threads) -> Floats:
        """For each entry of theta, about the weighted sum of the squares of what it multiplies,
        once that is centred. The labels are taken to share each column's spread."""
        sums, squares, _ = self.moments(weights, threads) / weights.sum()
        n_labels, spreads = self.layout.block_shape[0], (squares - sums**2).clip(0)
        if not self.layout.has_labels:
            return np.asarray(spreads * weights.sum())
        totals = np.bincount(self.labels, weights, n_labels)
        return self.layout.slope_from_blocks(np.outer(totals, np.append(spreads, 1.0)))

    def subset(self, rows: Codes) -> "Features":
        """A copy of some rows in memory, with the same centre."""
        subset = in_memory(_packed(self.take(rows)), self._labels_of(rows), self.layout)
        subset.centre = self.centre
        return subset

    def with_columns(self, columns: Codes) -> "Features":
        """A copy of some columns, for a score that has only their weights and the biases."""
        raise NotImplementedError

    def _labels_of(self, rows: Codes | slice) -> NDArray[Any] | None:
        return self.labels[rows] if self.layout.has_labels else None

    def centre_on(self, rows: Codes) -> None:
        """Find a typical value of each column among `rows`; the plain score is centred on it."""
        self.typical_values = self._medians(rows)
        if not self.layout.has_labels:
            self.centre = self.typical_values

    def _medians(self, rows: Codes) -> Floats:
        """Stored values, never averages, so that a constant column becomes exactly zero."""
        return np.asarray(np.sort(self.take(rows), axis=0)[len(rows) // 2], np.float64)


def in_memory(matrix: Matrix, labels: Codes | None, layout: Layout) -> Features:
    return (SparseFeatures if is_sparse(matrix) else DenseFeatures)(matrix, labels, layout)


def _packed(matrix: Matrix) -> Matrix:
    """In the order of the rows, and in a type that Numba can read."""
    if is_sparse(matrix):
        return matrix
    return np.ascontiguousarray(matrix, np.float32 if matrix.dtype == np.float16 else None)


def joint_moments(pieces: Sequence[Floats]) -> Floats:
    """The `moments` of all rows, from those of runs of rows."""
    moments: Floats = np.sum(pieces, axis=0)
    moments[2] = np.max([piece[2] for piece in pieces], axis=0)
    return moments


class _Kernels(NamedTuple):
    matvec: Callable[..., None]
    rmatvec: Callable[..., None]
    moments: Callable[..., None]


_BY_ROWS = _Kernels(matvec_by_rows, rmatvec_by_rows, moments_by_rows)
_BY_COLUMNS = _Kernels(matvec_by_columns, rmatvec_by_columns, moments_by_columns)
_SPARSE = _Kernels(sparse_matvec, sparse_rmatvec, sparse_moments)


class _Stored(Features):
    is_in_memory = True
    _kernels: _Kernels
    _is_packed = False  # Whether the rows lie in one array, one after the other.
    _matrix: Matrix

    @abstractmethod
    def _runs(self, start: int, stop: int) -> Iterator[tuple[slice, tuple[Any, ...]]]:
        """Cover the rows with runs, each with the storage arguments of its kernel call."""

    def matvec(self, theta: Floats, out: Floats, threads: Threads) -> None:
        weights = read_only(self.layout.total_blocks(theta))

        def task(start: int, stop: int) -> None:
            for rows, storage in self._runs(start, stop):
                self._kernels.matvec(*storage, self._labels_of(rows), weights, out[rows])

        threads.split(task, self.n_rows, self.n_entries)

    def rmatvec(self, slope: Floats, threads: Threads) -> Floats:
        def task(start: int, stop: int) -> Floats:
            sums = np.zeros(self.layout.block_shape)
            for rows, storage in self._runs(start, stop):
                self._kernels.rmatvec(*storage, self._labels_of(rows), slope[rows], sums)
            return sums

        total, *others = threads.split(task, self.n_rows, self.n_entries)
        for other in others:
            total += other
        return self.layout.slope_from_blocks(total)

    def moments(self, weights: Floats | None, threads: Threads) -> Floats:
        each = read_only(np.ones(self.n_rows) if weights is None else weights)

        def task(start: int, stop: int) -> Floats:
            moments = np.zeros((3, self.width))
            for rows, (*storage, _) in self._runs(start, stop):
                self._kernels.moments(*storage, self.typical_values, each[rows], moments)
            return moments

        return joint_moments(threads.split(task, self.n_rows, self.n_entries))

    def with_columns(self, columns: Codes) -> Features:
        matrix = self._matrix.take(columns, axis=1) if self._is_packed else self._matrix[:, columns]
        layout = replace(self.layout, width=len(columns))
        subset = in_memory(_packed(matrix), self._labels_of(slice(None)), layout)
        subset.centre, subset.typical_values = self.centre[columns], self.typical_values[columns]
        return subset

    def take(self, rows: Codes) -> Matrix:
        return self._matrix[rows]

    def require_finite(self, names: Names | None) -> None:
        require_finite(self._matrix, names)


class DenseFeatures(_Stored):
    """Contiguous arrays are read in place; all others through small converted blocks."""

    def __init__(self, matrix: NDArray[Any], labels: Codes | None, layout: Layout) -> None:
        super().__init__(matrix.shape, labels, layout)
        self._matrix, flags = read_only(matrix), matrix.flags
        dtype = matrix.dtype
        is_compilable = dtype.isnative and flags.aligned and dtype.char not in "eg"
        self._in_place = is_compilable and (flags.c_contiguous or flags.f_contiguous)
        self._is_packed = self._in_place and flags.c_contiguous
        self._kernels = _BY_COLUMNS if self._in_place and not self._is_packed else _BY_ROWS

    def take(self, rows: Codes) -> Matrix:
        # np.take is faster, but would first copy an array of any other layout whole.
        return self._matrix.take(rows, axis=0) if self._is_packed else self._matrix[rows]

    def _runs(self, start: int, stop: int) -> Iterator[tuple[slice, tuple[Any, ...]]]:
        if self._in_place:
            yield slice(start, stop), (self._matrix, start, self.centre)
            return
        step = max(1, _ENTRIES_PER_BLOCK // self.width)
        for first in range(start, stop, step):
            rows = slice(first, min(first + step, stop))
            block = np.array(self._matrix[rows], np.float64, order="C")
            yield rows, (read_only(block), 0, self.centre)


class SparseFeatures(_Stored):
    is_sparse = True

    def __init__(self, matrix: Matrix, labels: Codes | None, layout: Layout) -> None:
        super().__init__(matrix.shape, labels, layout)
        self._matrix = matrix
        self._arrays = [
            read_only(np.ascontiguousarray(array))
            for array in (matrix.data, matrix.indices, matrix.indptr)
        ]
        self.n_entries = _SPARSE_WORK * matrix.nnz + self.n_rows
        self._kernels, self._centres = _SPARSE, (self.centre, self.centre[:0])

    def _medians(self, rows: Codes) -> Floats:
        """Only of columns that every row stores once; shifting others would fill them in."""
        medians = np.zeros(self.width)
        sample = self.take(rows)
        full = np.flatnonzero(np.bincount(sample.indices, minlength=self.width) >= len(rows))
        if not len(full):
            return medians
        full = full[self._is_full[full]]
        medians[full] = np.sort(sample[:, full].toarray(), axis=0)[len(rows) // 2]
        return medians

    @cached_property
    def _is_full(self) -> NDArray[np.bool_]:
        self._sum_duplicates()
        counts, columns = np.zeros(self.width, np.intp), self._matrix.indices
        step = max(_ENTRIES_PER_BLOCK, self.width)
        for start in range(0, len(columns), step):
            counts += np.bincount(columns[start : start + step], minlength=self.width)
        return np.asarray(counts == self.n_rows)

    def moments(self, weights: Floats | None, threads: Threads) -> Floats:
        self._sum_duplicates()
        moments, shifted = super().moments(weights, threads), np.flatnonzero(self.typical_values)
        if not len(shifted) or not len(shifted := shifted[~self._is_full[shifted]]):
            return moments
        # The kernel sees no zero that is left out. Their weight may be far too small to be found
        # by subtracting that of the stored entries from the total.
        stored = self._matrix[:, shifted].tocsc()
        each = np.ones(self.n_rows) if weights is None else weights
        for column, rows in zip(
            shifted, np.split(stored.indices, stored.indptr[1:-1]), strict=True
        ):
            if weight := np.delete(each, rows).sum():
                value = -self.typical_values[column]
                moments[:2, column] += weight * value, weight * value * value
                moments[2, column] = max(moments[2, column], abs(value))
        return moments

    def _sum_duplicates(self) -> None:
        if not self._matrix.has_canonical_format:
            self._matrix = self._matrix.copy()
            self._matrix.sum_duplicates()
            self._arrays = [
                read_only(getattr(self._matrix, name)) for name in ("data", "indices", "indptr")
            ]

    def _runs(self, start: int, stop: int) -> Iterator[tuple[slice, tuple[Any, ...]]]:
        data, columns, bounds = self._arrays
        if self._centres[0] is not self.centre:  # The test is as slow as a short product.
            self._centres = self.centre, self.centre if self.centre.any() else self.centre[:0]
        centre = self._centres[1]
        yield slice(start, stop), (data, columns, bounds[start : stop + 1], centre)
