"""What the user's model says about each row, in one form for every kind of model."""

import contextlib
import inspect
import itertools
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax, logsumexp
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline

from solver._base.checks import Floats, as_vector
from solver._base.labels import Codes
from solver.estimators._rows import count_rows, take_rows

# Below this, the other classes' probability may have been rounded off in float32.
_SATURATED = 1e-3
_ROUNDING = 1e-6
# exp of less than this is close to underflow.
_LEAST_LOG = -690.0
_MAX_CLASS_COLUMNS = 32


@dataclass(frozen=True)
class Outputs:
    """A model's answers, one row each. Higher means less trustworthy in all but `details`."""

    #: Label codes, real numbers, or zeros for a log without predictions.
    predictions: NDArray[Any]
    baseline: Floats
    #: The model's own doubt, in forms that suit a linear score. Values may be infinite.
    doubt: Floats
    #: What else the model said, for trees to read. Values may be infinite.
    details: Floats

    @classmethod
    def without_confidence(cls, predictions: NDArray[Any]) -> "Outputs":
        n_rows = len(predictions)
        return cls(predictions, np.zeros(n_rows), np.empty((n_rows, 0)), np.empty((n_rows, 0)))

    @classmethod
    def concatenate(cls, pieces: list["Outputs"]) -> "Outputs":
        return cls(*(np.concatenate([getattr(p, f.name) for p in pieces]) for f in fields(cls)))

    def take(self, rows: NDArray[np.intp] | slice) -> "Outputs":
        return Outputs(*(getattr(self, field.name)[rows] for field in fields(self)))

    def numbered_within(self, classes: Codes | None) -> "Outputs":
        """Return the outputs with each prediction as its place among these rising codes."""
        if classes is None:
            return self
        return replace(self, predictions=np.searchsorted(classes, self.predictions))


def read_classifier(
    model: Any, X: Any, predictions: Codes, columns: Codes, costs: Floats | None
) -> Outputs:
    """Return a classifier's outputs.

    `columns` holds the label code of each of its classes, and `costs[true, predicted]` its
    losses, or None for the 0/1 loss.
    """
    position = np.zeros(columns.max() + 1, dtype=np.intp)
    position[columns] = np.arange(len(columns))
    chosen = position[predictions]
    if len(columns) < 2:
        return Outputs.without_confidence(predictions)
    if hasattr(model, "predict_proba"):
        scores = _log_probabilities(model, X, len(columns))
        own_costs = None if costs is None else costs[np.ix_(columns, columns)]
        baseline, doubt = _doubt_from_probabilities(scores, chosen, own_costs)
    elif hasattr(model, "decision_function"):
        scores = _decision_values(model, X, len(columns))
        baseline = doubt = -scores[np.arange(len(chosen)), chosen]
    else:
        return Outputs.without_confidence(predictions)
    own, others = _own_and_others(scores, chosen)
    margin = others.max(axis=1) - own
    details = scores if len(columns) <= _MAX_CLASS_COLUMNS else scores[:, :0]
    if len(columns) == 2:
        details = scores[:, 1:] - scores[:, :1]
    return Outputs(predictions, baseline, np.column_stack([doubt, margin]), details)


def read_regressor(model: Any, X: Any) -> Outputs:
    """Return a regressor's outputs. Its predictive standard deviation, if any, is the baseline."""
    name, n_rows = "the estimator's prediction", count_rows(X)
    model, X = last_step(model, X)
    if "return_std" not in inspect.signature(model.predict).parameters:
        return Outputs.without_confidence(as_vector(model.predict(X), name, length=n_rows))
    mean, std = model.predict(X, return_std=True)
    spread = as_vector(std, "the estimator's standard deviation", length=n_rows)
    predictions = as_vector(mean, name, length=n_rows)
    return Outputs(predictions, spread, spread[:, None], np.empty((n_rows, 0)))


def last_step(model: Any, X: Any) -> tuple[Any, Any]:
    """Return the estimator inside any wrappers, and its input. Wrappers hide some methods."""
    if isinstance(model, FrozenEstimator):
        return last_step(model.estimator, X)
    if type(model) is Pipeline:  # A subclass may predict in its own way.
        for _, step in model.steps[:-1]:
            X = X if step is None or isinstance(step, str) else step.transform(X)
        return last_step(model[-1], X)
    if isinstance(model, GridSearchCV | RandomizedSearchCV) and hasattr(model, "best_estimator_"):
        return last_step(model.best_estimator_, X)
    return model, X


def _doubt_from_probabilities(
    log_p: Floats, chosen: Codes, costs: Floats | None
) -> tuple[Floats, Floats]:
    """Return the expected loss, and its log-odds against the prediction.

    Summing the other classes' mass tells rows apart long after 1 - p has rounded to zero.
    """
    own, others = _own_and_others(log_p, chosen)
    with np.errstate(divide="ignore"):
        log_risk = logsumexp(others if costs is None else log_p + np.log(costs.T[chosen]), axis=1)
    # Past the range of exp, a slower decay keeps the order.
    underflow = _LEAST_LOG / np.minimum(log_risk, _LEAST_LOG)
    risk = np.exp(np.maximum(log_risk, _LEAST_LOG)) * underflow
    return risk, log_risk - np.maximum(own, _LEAST_LOG)


def _own_and_others(scores: Floats, chosen: Codes) -> tuple[Floats, Floats]:
    rows = np.arange(len(chosen))
    others = scores.copy()
    others[rows, chosen] = -np.inf
    return scores[rows, chosen], others


def _log_probabilities(model: Any, X: Any, n_classes: int) -> Floats:
    """Return log p, from the logits in rows where rounding has taken the small probabilities."""
    p = _checked(model.predict_proba(X), "predict_proba", n_classes)
    if p.min() < -_ROUNDING or not p.any(axis=1).all():
        raise ValueError("the estimator's predict_proba returned rows that are not probabilities")
    with np.errstate(divide="ignore"):
        log_p: Floats = np.log(np.maximum(p, 0.0))
    rows = np.flatnonzero(p.max(axis=1) > 1 - _SATURATED)
    logits = _logits(model, take_rows(X, rows), n_classes) if len(rows) else None
    if logits is not None:
        exact = log_softmax(logits, axis=1)
        # Decision values are not always logits, so they count only where they reproduce p.
        same = np.abs(np.exp(exact) - p[rows]).max(axis=1) <= _ROUNDING
        # Elsewhere they still order the zeros, which belong above the rows that they reproduce.
        floor = np.log(_ROUNDING * (1 + np.exp(exact)))
        log_p[rows] = np.where(same[:, None], exact, np.where(p[rows] > 0, log_p[rows], floor))
    return log_p


def _logits(model: Any, X: Any, n_classes: int) -> Floats | None:
    if hasattr(model, "decision_function"):
        with contextlib.suppress(ValueError):  # The probabilities stand without them.
            return _decision_values(model, X, n_classes, binary=(0.0, 1.0))
    if hasattr(model, "predict_joint_log_proba"):
        # Naive Bayes, which underflows on long documents. A class may have no prior mass.
        return np.maximum(np.asarray(model.predict_joint_log_proba(X), dtype=np.float64), -1e300)
    return None


def _decision_values(
    model: Any, X: Any, n_classes: int, binary: tuple[float, float] = (-1.0, 1.0)
) -> Floats:
    """Return one value for each class. `binary` spreads a single value over two classes."""
    values = np.asarray(model.decision_function(X), dtype=np.float64)
    if n_classes == 2 and values.shape[1:] in ((), (1,)):
        values = np.outer(values, binary)
    elif getattr(model, "decision_function_shape", None) == "ovo":
        values = _closest_contests(values, n_classes)
    return _checked(values, "decision_function", n_classes)


def _closest_contests(pairwise: Floats, n_classes: int) -> Floats:
    """Return each class's least margin in its one-against-one contests."""
    least = np.full((len(pairwise), n_classes), np.inf)
    pairs = itertools.combinations(range(n_classes), 2)
    for margin, (first, second) in zip(pairwise.T, pairs, strict=True):
        least[:, first] = np.minimum(least[:, first], margin)
        least[:, second] = np.minimum(least[:, second], -margin)
    return least


def _checked(values: Any, method: str, n_classes: int) -> Floats:
    matrix = np.asarray(values, dtype=np.float64)
    if matrix.shape[1:] != (n_classes,):
        raise ValueError(
            f"the estimator's {method} returned shape {matrix.shape} for {n_classes} classes"
        )
    finite = np.isfinite(matrix).all(axis=1)
    if not finite.all():
        raise ValueError(
            f"the estimator's {method} returned NaN or infinity at row {int(finite.argmin())}"
        )
    return matrix
