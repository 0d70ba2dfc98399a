"""The default mode: the workers do the two products, and the client sorts all the scores."""

from itertools import repeat

import numpy as np

from solver._base.arrays import Floats
from solver._base.errors import Names
from solver._base.labels import Codes
from solver._base.tables import Matrix, is_sparse
from solver._base.threads import Threads
from solver._distributed.chunks import ChunkedMatrix
from solver._distributed.workers import Handle
from solver._risk.features import Features, in_memory
from solver._risk.layout import Layout


class ChunkedFeatures(Features):
    """Each row's score comes to the client and its slope goes back: 16 bytes an oracle call."""

    def __init__(self, matrix: ChunkedMatrix, labels: Codes | None, layout: Layout) -> None:
        super().__init__((matrix.shape[0], matrix.shape[1]), labels, layout)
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
    features.centre = _usual(centre)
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
    return _centred(chunk, labels, layout, centre).rmatvec(_usual(slope), Threads(1))


def _usual(vector: Floats) -> Floats:
    """An array off the wire may be read-only or unaligned, which would cost a compilation."""
    return np.require(vector, requirements=["C", "A", "W"])


def _full_columns(chunk: Matrix) -> Codes:
    """1 for a column that every row stores. Centring any other would fill it in."""
    n_rows, width = chunk.shape
    if not is_sparse(chunk):
        return np.ones(width, np.intp)
    counts = np.bincount(chunk.indices, minlength=width)
    return np.asarray(counts == n_rows, np.intp)
