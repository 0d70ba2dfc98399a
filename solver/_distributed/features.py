"""Features as chunks of whole rows that stay on the workers, and their two products."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice, pairwise, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats
from solver._base.errors import Names, renumbered
from solver._base.labels import Codes
from solver._base.tables import Matrix, as_matrix, column_names, is_sparse, require_finite
from solver._base.threads import Threads
from solver._distributed.workers import (
    Call,
    Handle,
    Workers,
    beside,
    checksum,
    cut_rows,
    join_columns,
    join_rows,
    overlaps,
)
from solver._risk.features import Features, in_memory, joint_moments
from solver._risk.layout import Layout
from solver._risk.pairs import typical_rows


@dataclass(frozen=True)
class Summary:
    """What the client knows of a chunk."""

    width: int
    n_stored: int
    n_entries: int
    is_sparse: bool
    fingerprint: int


class ChunkedMatrix:
    """Chunk k holds rows `bounds[k]` to `bounds[k + 1]`. Empty chunks are left out."""

    def __init__(self, workers: Workers, blocks: Any) -> None:
        self.workers = workers
        handles, shapes, are_ready = _row_chunks(workers, blocks, "features")
        self.bounds: Codes = np.cumsum([0, *(shape[0] for shape in shapes)])
        if all(are_ready):  # A converted chunk is a second one in Dask's accounts.
            shape = (self.bounds[-1], *(shapes[0][1:] if shapes else ()))
            as_matrix(np.broadcast_to(0.0, shape))  # The usual errors for a wrong shape.
            self.handles, self.names = handles, None
        else:
            self.handles = workers.map(_convert, zip(handles))
            (self.names,) = self.gather(workers.map(column_names, [(handles[0],)]))
        self.summaries: list[Summary] = self.gather(workers.map(_summarize, zip(self.handles)))
        # Measured after the conversion, which widens a column of lists.
        widths = sorted({summary.width for summary in self.summaries})
        if len(widths) > 1:
            raise ValueError(f"features has chunks of different widths: {widths}")
        self.shape = int(self.bounds[-1]), widths[0]
        self.n_entries = sum(summary.n_entries for summary in self.summaries)

    @property
    def runs(self) -> list[slice]:
        return [slice(*run) for run in pairwise(self.bounds.tolist())]

    def map(
        self, function: Callable[..., Any], calls: Iterable[Call], only: Iterable[int] | None = None
    ) -> list[Handle]:
        """Start `function(chunk, *call)` on every chunk, or `only` on some."""
        indices = range(len(self.handles)) if only is None else only
        return self.workers.map(
            _OnSameChunk(function),
            (
                (self.handles[k], self.summaries[k].fingerprint, *call)
                for k, call in zip(indices, calls, strict=False)
            ),
        )

    def gather(self, handles: list[Handle]) -> list[Any]:
        """Bring back one value for each chunk, or raise the first chunk's fault."""
        values = self.workers.gather(handles)
        for value, first_row in zip(values, self.bounds.tolist(), strict=False):
            if isinstance(value, Exception):
                raise renumbered(value, first_row)
        return values

    def add_up(self, handles: list[Handle]) -> NDArray[Any]:
        total: NDArray[Any] | Exception = self.workers.add_up(handles)
        if isinstance(total, Exception):
            raise total
        return total

    def take(self, rows: Codes) -> Matrix:
        """Download some rows, in the order given."""
        order = np.argsort(rows, kind="stable")
        groups = np.split(rows[order], np.searchsorted(rows[order], self.bounds[1:-1]))
        wanted = [k for k, group in enumerate(groups) if len(group)] or [0]
        calls = [(groups[k] - self.bounds[k],) for k in wanted]
        return join_rows(*self.gather(self.map(_take, calls, wanted)))[np.argsort(order)]

    def require_finite(self, names: Names | None) -> None:
        self.gather(self.map(require_finite, [(names,)] * len(self.handles)))

    def send(self, vector: NDArray[Any]) -> list[Handle]:
        """Put each chunk's rows of a checked vector beside it."""
        return self.map(beside, [(vector[run],) for run in self.runs])

    def align(self, blocks: Any, name: str) -> list[Handle]:
        """Cut a held vector at this matrix's chunk bounds, without bringing it here."""
        handles, sizes = self._vector_chunks(blocks, name)
        own_sizes = np.diff(self.bounds).tolist()
        if sizes == own_sizes:
            return handles
        groups = overlaps(sizes, own_sizes)
        calls = [(handles[k], start, stop) for group in groups for k, start, stop in group]
        pieces = iter(self.workers.map(cut_rows, calls))
        return self.map(beside, [tuple(islice(pieces, len(group))) for group in groups])

    def fetch(self, blocks: Any, name: str) -> Any:
        """Bring a held vector here."""
        return join_rows(*self.workers.gather(self._vector_chunks(blocks, name)[0]))

    def download(self) -> Matrix:
        return join_rows(*self.gather(self.handles))

    def _vector_chunks(self, blocks: Any, name: str) -> tuple[list[Handle], list[int]]:
        handles, shapes, _ = _row_chunks(self.workers, blocks, name)
        sizes = [shape[0] for shape in shapes]
        if shapes and shapes[0][1:] not in ((), (1,)):
            shape = (sum(sizes), *shapes[0][1:])
            raise ValueError(f"{name} must hold one value per row, got shape {shape}")
        if sum(sizes) != self.shape[0]:
            raise ValueError(f"{name} has {sum(sizes)} rows, but {self.shape[0]} are expected")
        return handles, sizes


def changed_error(what: str) -> RuntimeError:
    return RuntimeError(
        f"{what} changed during the solve: Dask recomputed a lost chunk, and got other values or "
        "another row order. Seed whatever is random in it, or store it first."
    )


def _row_chunks(
    workers: Workers, blocks: Any, name: str
) -> tuple[list[Handle], list[tuple[int, ...]], list[bool]]:
    """Join column chunks, and drop empty ones. Sizes are measured, as Dask's may be unknown."""
    rows = [tuple(row) if isinstance(row, list | tuple) else (row,) for row in blocks]
    handles = [row[0] for row in rows] if len(rows[0]) == 1 else workers.map(join_columns, rows)
    found = workers.gather(workers.map(_inspect, zip(handles)))
    for fault in found:
        if isinstance(fault, Exception):
            raise ValueError(f"{name} has chunks that do not fit together: {fault}")
    kept = [k for k, (shape, _) in enumerate(found) if shape[0]]
    return [handles[k] for k in kept], [found[k][0] for k in kept], [found[k][1] for k in kept]


class _OnSameChunk:
    """Planes from two versions of a chunk would give a false bound, so look at it every time."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self.__name__ = function, function.__name__

    def __call__(self, chunk: Matrix, fingerprint: int, *arguments: Any) -> Any:
        if _fingerprint(chunk) != fingerprint:
            return changed_error("features")
        return self._function(chunk, *arguments)


def _fingerprint(chunk: Matrix) -> int:
    """The checksum of a few rows, which costs nothing beside a pass over all of them."""
    rows = chunk[typical_rows(chunk.shape[0], None)]
    return checksum(rows.data, rows.indices) if is_sparse(rows) else checksum(rows.ravel())


def _inspect(chunk: Any) -> tuple[tuple[int, ...], bool]:
    return tuple(chunk.shape), type(chunk) is np.ndarray and chunk.dtype.kind in "biuf"


def _convert(chunk: Any) -> Matrix:
    matrix = as_matrix(chunk)
    if is_sparse(matrix) and not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _summarize(chunk: Matrix) -> Summary:
    n_entries = in_memory(chunk, None, Layout(chunk.shape[1])).n_entries
    return Summary(chunk.shape[1], chunk.size, n_entries, is_sparse(chunk), _fingerprint(chunk))


def _take(chunk: Matrix, rows: Codes) -> Matrix:
    return chunk[rows]


class ChunkedFeatures(Features):
    """Each row's score comes to the client and its slope goes back: 16 bytes an oracle call."""

    def __init__(self, matrix: ChunkedMatrix, labels: Codes | None, layout: Layout) -> None:
        super().__init__(matrix.shape, labels, layout)
        self._matrix = matrix
        self.n_entries = matrix.n_entries
        self.is_sparse = any(summary.is_sparse for summary in matrix.summaries)
        self._held_labels: list[Handle] = (
            [None] * len(matrix.handles)
            if labels is None
            else matrix.send(labels.astype(np.min_scalar_type(layout.block_shape[0])))
        )

    def matvec(self, theta: Floats, out: Floats, threads: Threads) -> None:
        shared = (self.layout, self.centre, theta)
        handles = self._matrix.map(_matvec, [(held, *shared) for held in self._held_labels])
        np.concatenate(self._matrix.gather(handles), out=out)

    def rmatvec(self, slope: Floats, threads: Threads) -> Floats:
        calls = [
            (held, self.layout, self.centre, slope[run])
            for held, run in zip(self._held_labels, self._matrix.runs, strict=True)
        ]
        return self._matrix.add_up(self._matrix.map(_rmatvec, calls))

    def moments(self, weights: Floats | None, threads: Threads) -> Floats:
        runs = self._matrix.runs
        return self.moments_beside([None if weights is None else weights[run] for run in runs], 1.0)

    def moments_beside(self, weights: list[Handle], unit: float) -> Floats:
        """The `moments`, given each chunk's weights, which are divided by `unit`."""
        calls = [(held, unit, self.typical_values) for held in weights]
        return joint_moments(self._matrix.gather(self._matrix.map(_moments, calls)))

    def take(self, rows: Codes) -> Matrix:
        taken = self._matrix.take(rows)
        if self.is_sparse and not is_sparse(taken):
            from scipy import sparse

            return sparse.csr_array(taken)
        return taken

    def require_finite(self, names: Names | None) -> None:
        self._matrix.require_finite(names)

    def _medians(self, rows: Codes) -> Floats:
        if not self.is_sparse:
            return super()._medians(rows)
        n_full = self._matrix.add_up(self._matrix.map(_full_columns, repeat(())))
        full = np.flatnonzero(n_full == len(self._matrix.handles))
        medians = np.zeros(self.width)
        medians[full] = np.sort(self.take(rows)[:, full].toarray(), axis=0)[len(rows) // 2]
        return medians


def _centred(chunk: Matrix, labels: Codes | None, layout: Layout, centre: Floats) -> Features:
    features = in_memory(chunk, labels, layout)
    features.centre = off_the_wire(centre)
    return features


def _matvec(
    chunk: Matrix, labels: Codes | None, layout: Layout, centre: Floats, theta: Floats
) -> Floats:
    out = np.empty(chunk.shape[0])
    _centred(chunk, labels, layout, centre).matvec(theta, out, Threads(1))
    return out


def _rmatvec(
    chunk: Matrix, labels: Codes | None, layout: Layout, centre: Floats, slope: Floats
) -> Floats:
    return _centred(chunk, labels, layout, centre).rmatvec(off_the_wire(slope), Threads(1))


def _moments(chunk: Matrix, weights: Floats | None, unit: float, typical_values: Floats) -> Floats:
    features = in_memory(chunk, None, Layout(chunk.shape[1]))
    features.typical_values = off_the_wire(typical_values)
    return features.moments(None if weights is None else weights / unit, Threads(1))


def off_the_wire(vector: Floats) -> Floats:
    """An array off the wire may be read-only or unaligned, which would cost a compilation."""
    return np.require(vector, requirements=["C", "A", "W"])


def _full_columns(chunk: Matrix) -> Codes:
    """1 for a column that every row stores. Centring any other would fill it in."""
    n_rows, width = chunk.shape
    if not is_sparse(chunk):
        return np.ones(width, np.intp)
    counts = np.bincount(chunk.indices, minlength=width)
    return np.asarray(counts == n_rows, np.intp)
