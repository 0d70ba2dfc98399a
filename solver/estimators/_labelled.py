"""The rows that `fit` and `calibrate` are given, with their groups and weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.metadata_routing import WARN

from solver._base.arrays import Floats, LabelsLike, VectorLike, as_weights
from solver._base.labels import Codes, encode_labels
from solver._learning.folds import RowIndices
from solver.estimators._rows import take_rows
from solver.estimators._sample import take_if_given

# With metadata routing, groups arrive unasked, since a guarantee would be void without them.
# Weights have to be requested, and scikit-learn warns of ones that pass us by.
FIT_REQUESTS: dict[str, bool | str] = {"groups": True, "sample_weight": WARN}


@dataclass(frozen=True)
class LabelledRows:
    X: Any
    y: NDArray[Any]
    #: Each row's place in the user's X.
    positions: RowIndices
    #: Indices into `group_labels`.
    groups: Codes | None
    group_labels: list[Any] | None
    #: All positive: a row without weight is left out, as if it were not there.
    weights: Floats | None

    @classmethod
    def of(
        cls, X: Any, y: NDArray[Any], groups: LabelsLike | None, sample_weight: VectorLike | None
    ) -> "LabelledRows":
        labels, codes = (None, None) if groups is None else encode_labels(groups, "groups", len(y))
        weights = as_weights(sample_weight, len(y))
        rows = cls(X, y, np.arange(len(y)), codes, labels, weights)
        return rows if weights is None or weights.all() else rows.take(np.flatnonzero(weights))

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: RowIndices) -> "LabelledRows":
        return LabelledRows(
            take_rows(self.X, rows),
            self.y[rows],
            self.positions[rows],
            take_if_given(self.groups, rows),
            self.group_labels,
            take_if_given(self.weights, rows),
        )
