"""The score that is one column of X, such as a logged confidence. It takes few errors to find."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.stats import rankdata

from solver._base.arrays import Floats
from solver._base.labels import Codes
from solver.estimators._opinions import fullest_columns
from solver.estimators._sample import Sample

# Each costs a sort. A confidence is seldom zero, so it is among the fullest of a sparse matrix.
_MAX_SPARSE_COLUMNS = 64


@dataclass(frozen=True)
class SingleColumn:
    index: int
    #: 1 if losses rise with the column, and -1 if they fall.
    sign: float

    def uncertainty(self, features: Any, predictions: Codes | None = None) -> Floats:
        return self.sign * _column(features, self.index)


def best_column(sample: Sample) -> SingleColumn:
    """Return the column whose ranks have the largest covariance with the losses, in size."""
    features = sample.features
    if sparse.issparse(features):
        candidates = fullest_columns(features, _MAX_SPARSE_COLUMNS)
    else:
        candidates = np.arange(features.shape[1])
    excess = sample.losses - np.average(sample.losses, weights=sample.weights)
    covariances = [
        np.average(rankdata(_column(features, index)) * excess, weights=sample.weights)
        for index in candidates
    ]
    best = int(np.abs(covariances).argmax())
    return SingleColumn(int(candidates[best]), 1.0 if covariances[best] > 0 else -1.0)


def _column(features: Any, index: int) -> Floats:
    column = features[:, [index]]
    return np.asarray(column.toarray() if sparse.issparse(column) else column, np.float64)[:, 0]
