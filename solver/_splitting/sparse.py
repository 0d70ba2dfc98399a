"""The ridge regression of splitting, by a few conjugate-gradient steps from the last fit.

It serves sparse features, and dense ones whose Gram matrices would be too large.
"""

import numpy as np

from solver._base.arrays import Floats
from solver._base.linalg import conjugate_gradients, dot
from solver._base.tables import Matrix
from solver._base.threads import Threads
from solver._risk.features import Features, SparseFeatures
from solver._risk.layout import Layout

# Bounds the time of one fit, and so the wait for the limits.
_MOST_STEPS = 50
# A step's work beyond its two products: Python's overhead, and that for each row and weight.
_STEP_WORK, _VECTOR_WORK = 100_000, 12


class IterativeRegression:
    """A `Regression`. In text, and under many labels, most columns are empty or *private*: only one
    row has an entry there. Those are solved exactly, as they just lower that row's importance."""

    def __init__(self, features: Features, importance: Floats, threads: Threads) -> None:
        self._importance, self._threads = importance, threads
        self._dimension, self._features = features.layout.dimension, features
        self._common, self._private = np.arange(self._dimension), np.arange(0)
        self.work = 10.0 * features.n_entries
        if features.is_sparse and features.bias_shift is None:
            matrix = _design_matrix(features)
            if not importance.all():
                matrix.data[np.repeat(importance == 0, np.diff(matrix.indptr))] = 0.0
            counts = np.bincount(matrix.indices, minlength=self._dimension)
            self._common, self._private = np.flatnonzero(counts > 1), np.flatnonzero(counts == 1)
            self._private_matrix = matrix[:, self._private]
            self._features = SparseFeatures(
                matrix[:, self._common], None, Layout(len(self._common))
            )
        self._weights, self._scores = np.zeros(len(self._common)), np.zeros(features.n_rows)
        self._private_norms = np.zeros(features.n_rows)
        self._step_work = 2 * self._features.n_entries + _STEP_WORK
        self._step_work += _VECTOR_WORK * (len(self._common) + features.n_rows)

    def prepare(self, strength: float, penalty: Floats | float) -> None:
        self.work += 2 * self._step_work
        penalties = np.broadcast_to(penalty, self._dimension)
        self._penalty, self._private_penalty = penalties[self._common], penalties[self._private]
        if len(self._private):
            self._private_norms = self._private_matrix.power(2) @ (1 / self._private_penalty)
        self._gains = self._importance / (strength + self._importance * self._private_norms)
        self._shares = self._gains / self._gains.sum()
        variances = self._features.variances(self._gains, self._threads)
        self._preconditioner = 1 / (self._penalty + variances)

    def fit(self, targets: Floats, reduction: float) -> Floats:
        scores = np.empty(len(targets))

        def matvec(direction: Floats) -> Floats:
            self.work += self._step_work
            self._features.matvec(direction, scores, self._threads)
            image = self._gradient(scores)
            image += self._penalty * direction
            return image

        self.work += self._step_work / 2
        residual = self._gradient(targets - self._scores) - self._penalty * self._weights
        precondition = self._preconditioner.__mul__
        for length, direction in conjugate_gradients(
            matvec, precondition, residual, reduction, _MOST_STEPS
        ):
            self._weights += length * direction
            self._scores += length * scores
        errors = targets - self._scores
        shift = dot(self._shares, errors)
        self._multipliers = self._gains * (errors - shift)
        return self._scores + self._private_norms * self._multipliers + shift

    def weights(self) -> Floats:
        weights = np.zeros(self._dimension)
        weights[self._common] = self._weights
        if len(self._private):
            weights[self._private] = (
                self._multipliers @ self._private_matrix / self._private_penalty
            )
        return weights

    def squared_norm(self) -> float:
        private = dot(self._private_norms * self._multipliers, self._multipliers)
        return dot(self._penalty * self._weights, self._weights) + private

    def squared_dual_norm(self, slope: Floats) -> float:
        self.work += self._step_work / 2
        sums = self._features.rmatvec(slope, self._threads)
        return dot(sums, sums / self._penalty) + dot(self._private_norms * slope, slope)

    def _gradient(self, errors: Floats) -> Floats:
        """Of the squared errors in the common weights, with the shift at its best."""
        slope = self._gains * (errors - dot(self._shares, errors))
        return self._features.rmatvec(slope, self._threads)


def _design_matrix(features: Features) -> Matrix:
    """The map from theta to the scores: a CSR copy with one entry for each weight of a row."""
    from scipy import sparse  # Dense problems need not import it.

    n_rows, layout = features.n_rows, features.layout
    matrix = sparse.csr_array(features.take(np.arange(n_rows)), dtype=np.float64)
    if features.centre.any():
        matrix.data -= features.centre[matrix.indices]
    if not layout.has_labels:
        return matrix
    n_labels, length = layout.block_shape
    own = sparse.hstack([matrix, sparse.csr_array(np.ones((n_rows, 1)))], format="csr")
    shifts = np.repeat(features.labels.astype(np.int64) * length, np.diff(own.indptr))
    own = sparse.csr_array(
        (own.data, own.indices + shifts, own.indptr), (n_rows, n_labels * length)
    )
    return sparse.hstack([matrix, own], format="csr") if layout.is_shared else own
