"""A classifier's number for each class: a log-probability, or a decision value."""

import contextlib
import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax
from sklearn.multiclass import OneVsRestClassifier

from solver._base.arrays import Floats, without_tensors
from solver._base.errors import RowValueError
from solver._base.labels import Codes
from solver.estimators._rows import take_rows

# Below this, the other classes' probability may have been rounded off in float32.
_SATURATED = 1e-3
_ROUNDING = 1e-6


@dataclass(frozen=True)
class ClassScores:
    """Asks one model about some rows."""

    model: Any
    X: Any
    #: The column of each row's prediction.
    chosen: Codes
    n_classes: int
    #: Whether its decision values may be those of pairs of classes. Only three classes need it.
    is_pairwise: bool

    def log_probabilities(self) -> tuple[Floats, NDArray[np.bool_]]:
        """Return log p, and the rows without an opinion, for which log p is flat.

        Where rounding has taken the small probabilities, they come from the logits.
        """
        p = self._call("predict_proba")
        if isinstance(self.model, OneVsRestClassifier):  # Before 1.7, it divides 0 by 0.
            p = np.where(np.isnan(p).all(axis=-1, keepdims=True), 0.0, p)
        self._check(p, "predict_proba")
        if p.min() < -_ROUNDING:
            raise ValueError("the estimator's predict_proba returned negative probabilities")
        undecided = p.max(axis=1) <= 0
        with np.errstate(divide="ignore"):
            log_p: Floats = np.log(np.maximum(p, 0.0))
        log_p[undecided] = -np.log(self.n_classes)
        rows = np.flatnonzero(p.max(axis=1) > 1 - _SATURATED)
        if len(rows) and (logits := self._logits(rows)) is not None:
            log_p[rows] = _refined(p[rows], log_p[rows], log_softmax(logits, axis=1))
        return log_p, undecided

    def decision_values(self, binary: tuple[float, float] = (-1.0, 1.0)) -> Floats:
        """Return one value for each class. `binary` spreads a single value over two classes."""
        values = self._call("decision_function")
        if self.n_classes == 2 and values.shape[1:] in ((), (1,)):
            values = np.outer(values, binary)
        elif self._are_contests(values):
            values = _closest_contests(values, self.n_classes)
        self._check(values, "decision_function")
        return values

    def _logits(self, rows: NDArray[np.intp]) -> Floats | None:
        some = replace(self, X=take_rows(self.X, rows), chosen=self.chosen[rows])
        if hasattr(self.model, "decision_function"):
            with contextlib.suppress(ValueError):  # The probabilities stand without them.
                return some.decision_values(binary=(0.0, 1.0))
        if hasattr(self.model, "predict_joint_log_proba"):
            # Naive Bayes, which underflows on long documents. A class may have no prior mass.
            return np.maximum(some._call("predict_joint_log_proba"), -1e300)
        return None

    def _are_contests(self, values: Floats) -> bool:
        """Whether `values` has a column for each pair of classes, and not for each class."""
        if values.shape[1:] != (self.n_classes * (self.n_classes - 1) // 2,):
            return False
        if self.n_classes > 3 or not self.is_pairwise:
            return self.n_classes > 3
        # Three classes make three pairs, so the shape cannot tell whether a wrapper has passed
        # the contests on. If it has, no prediction lost both of its own.
        first, second, third = values.T
        best = np.column_stack(
            [np.maximum(first, second), np.maximum(-first, third), np.maximum(-second, -third)]
        )
        is_bare = hasattr(self.model, "decision_function_shape")
        return is_bare or not (best[np.arange(len(best)), self.chosen] < 0).any()

    def _call(self, method: str) -> Floats:
        values = without_tensors(getattr(self.model, method)(self.X), f"the estimator's {method}")
        return np.asarray(values, dtype=np.float64)

    def _check(self, matrix: Floats, method: str) -> None:
        text = f"the estimator's {method} returned"
        if matrix.shape[1:] != (self.n_classes,):
            raise ValueError(f"{text} shape {matrix.shape} for {self.n_classes} classes")
        finite = np.isfinite(matrix).all(axis=1)
        if not finite.all():
            raise RowValueError.at(f"{text} NaN or infinity", [finite.argmin()])


def _refined(p: Floats, log_p: Floats, exact: Floats) -> Floats:
    # Decision values are not always logits, so they count only where they reproduce p.
    same = np.abs(np.exp(exact) - p).max(axis=1) <= _ROUNDING
    # Elsewhere they still order the zeros, which belong above the rows that they reproduce.
    floor = np.log(_ROUNDING * (1 + np.exp(exact)))
    return np.where(same[:, None], exact, np.where(p > 0, log_p, floor))


def _closest_contests(pairwise: Floats, n_classes: int) -> Floats:
    """Return each class's least margin in its one-against-one contests."""
    least = np.full((len(pairwise), n_classes), np.inf)
    pairs = itertools.combinations(range(n_classes), 2)
    for margin, (first, second) in zip(pairwise.T, pairs, strict=True):
        least[:, first] = np.minimum(least[:, first], margin)
        least[:, second] = np.minimum(least[:, second], -margin)
    return least
