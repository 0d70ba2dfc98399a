"""Noticing a model that does not answer as it did when its rule was set."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats
from solver._learning.folds import RowIndices
from solver.estimators._rows import take_rows
from solver.estimators._sample import Sample
from solver.estimators._tasks import Task

# More rows notice a smaller change. The first number is paid once, and the second in each `accept`.
_ROWS_ASKED_TWICE = 256
_ROWS_KEPT = 16
# A share of the answers' spread, and one of their size. A float32 model's rounding, which differs
# between batches and machines, stays below their sum.
_SPREAD_TOLERANCE = 1e-3
_SIZE_TOLERANCE = 1e-5


@dataclass(frozen=True)
class ModelProbe:
    """A few calibration rows, and the model's answers to them."""

    X: Any
    predictions: NDArray[Any]
    #: None for a confidence that is drawn at random, which harms no guarantee.
    baseline: Floats | None

    @classmethod
    def of(cls, model: Any, task: Task, sample: Sample) -> "ModelProbe":
        X = take_rows(sample.features, _shakiest(sample, _ROWS_KEPT))
        if isinstance(X, list):  # It still holds the user's own rows, which may be edited later.
            X = copy.deepcopy(X)
        first, second = task.read(model, X), task.read(model, X)
        is_steady = _agree(first.baseline, second.baseline)
        return cls(X, first.predictions, first.baseline if is_steady else None)

    def recognizes(self, model: Any, task: Task) -> bool:
        outputs = task.read(model, self.X)
        return _agree(self.predictions, outputs.predictions) and (
            self.baseline is None or _agree(self.baseline, outputs.baseline)
        )


def repeats_its_predictions(model: Any, task: Task, sample: Sample) -> bool:
    """Whether the model predicts the same for rows that come again, in another order."""
    rows = _shakiest(sample, _ROWS_ASKED_TWICE)
    again = task.read(model, take_rows(sample.features, rows))
    return _agree(sample.outputs.predictions[rows], again.predictions)


def _shakiest(sample: Sample, count: int) -> RowIndices:
    """Return the rows whose answers change most readily: errors, and then doubtful ones."""
    return np.lexsort((sample.outputs.baseline, sample.losses))[::-1][:count].copy()


def _agree(before: NDArray[Any], after: NDArray[Any]) -> bool:
    finite = before[np.isfinite(before)]
    if before.dtype.kind != "f" or len(finite) == 0:
        return np.array_equal(before, after)
    tolerance = _SPREAD_TOLERANCE * np.ptp(finite)
    return np.allclose(after, before, _SIZE_TOLERANCE, tolerance, equal_nan=True)
