"""What a step of splitting asks of the features: a weighted ridge regression."""

from typing import Any, Protocol

import numpy as np

from solver._base.arrays import Floats
from solver._base.labels import Codes
from solver._base.threads import Threads
from solver._risk.features import Features

# The score's linear map A, with its columns scaled so that every penalty is 1.
#
# Splitting works on these scaled *weights*, `theta * sqrt(penalty)`.


class Design:
    """`scales` is `penalty ** -0.5`, laid out like theta, or None for all ones."""

    def __init__(self, features: Features, threads: Threads, scales: Floats | None = None) -> None:
        self.features, self.threads, self.scales = features, threads, scales
        layout = self._layout = features.layout
        self.n_rows, self.width, self.dimension = features.n_rows, layout.width, layout.dimension
        self.n_labels, self.block_width = layout.block_shape
        self.has_bias, self.n_shared = layout.has_labels, layout.is_shared * layout.width
        self.labels = features.labels if self.has_bias else np.zeros(self.n_rows, np.uint8)

    def matvec(self, weights: Floats) -> Floats:
        scores = np.empty(self.n_rows)
        self.features.matvec(self.theta(weights), scores, self.threads)
        return scores

    def rmatvec(self, slope: Floats) -> Floats:
        return self.theta(self.features.rmatvec(slope, self.threads))

    def theta(self, weights: Floats) -> Floats:
        return weights if self.scales is None else weights * self.scales

    def by_label(self, weights: Floats) -> Floats:
        """A view with one row for each label's own weights and bias."""
        return self._layout.split(weights)[1]

    def rows_by_label(self, rows: Codes) -> tuple[Codes, Codes]:
        """Return `rows` in the order of their labels, and where each label begins and ends."""
        labels = self.labels[rows].astype(np.min_scalar_type(self.n_labels))
        bounds = np.cumsum(np.bincount(labels, minlength=self.n_labels))
        return rows[labels.argsort(kind="stable")], np.concatenate([[0], bounds])

    def dense_block(self, rows: Codes) -> Floats:
        """Some rows of dense features, as their own label's weights see them."""
        block = np.empty((len(rows), self.block_width))
        columns = block[:, : self.width]
        if self.has_bias:
            columns[:], block[:, -1] = self.features.take(rows), 1.0
        else:
            np.subtract(self.features.take(rows), self.features.centre, out=columns)
        if self.scales is not None:
            columns *= self.scales[: self.width]
        return block

    def sparse_matrix(self) -> Any:
        """All of A, for sparse features: a CSR copy with one entry for each weight of a row."""
        from scipy import sparse  # Dense problems need not import it.

        matrix = sparse.csr_array(self.features.take(np.arange(self.n_rows)), dtype=np.float64)
        matrix.sum_duplicates()
        if self.features.centre.any():
            matrix.data -= self.features.centre[matrix.indices]
        if self.scales is not None:
            matrix.data *= self.scales[matrix.indices]
        if not self.has_bias:
            return matrix
        own = sparse.hstack([matrix, sparse.csr_array(np.ones((self.n_rows, 1)))], format="csr")
        shifts = np.repeat(self.labels.astype(np.int64) * self.block_width, np.diff(own.indptr))
        shape = (self.n_rows, self.dimension - self.n_shared)
        own = sparse.csr_array((own.data, own.indices + shifts, own.indptr), shape=shape)
        return sparse.hstack([matrix, own], format="csr") if self.n_shared else own


class Ridge(Protocol):
    """Minimizes `strength |w|^2 + sum(importance (A w + shift - targets)^2)` over w and a shift.

    The shift is free because the risk ignores it. Without it, the mean score would only creep.
    Nothing here need be exact, since only `largest` reaches the certificate.
    """

    largest: Floats
    """For each weight, the largest magnitude in its column of A among the rows that count."""

    def set_strength(self, strength: float) -> None:
        """Prepare for fits. Raises LinAlgError if the system is beyond float64."""

    def fit(self, targets: Floats, reduction: float) -> Floats:
        """Return `A w + shift`. An iterative fit divides its residual by `reduction`."""

    def weights(self) -> Floats:
        """The w of the last fit."""

    def squared_norm(self) -> float:
        """`|w|^2` of the last fit, as cheaply as possible."""

    def energy(self, slope: Floats) -> float:
        """`|A' slope|^2`, as cheaply as possible."""
