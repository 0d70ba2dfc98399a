"""What the user's model says about each row, in one form for every kind of model."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.neighbors import RadiusNeighborsRegressor
from sklearn.pipeline import Pipeline

from solver._base.arrays import Floats, as_column, as_vector
from solver._base.labels import Codes
from solver.estimators._class_scores import ClassScores
from solver.estimators._rows import count_rows

# exp of less than this is close to underflow.
_LEAST_LOG = -690.0
_MAX_CLASS_COLUMNS = 32


@dataclass(frozen=True)
class Outputs:
    """A model's answers, one row each. Higher means less trustworthy in all but `details`."""

    #: Label codes (-1 for an answer that is no class), real numbers, or zeros for a log without
    #: predictions.
    predictions: NDArray[Any]
    #: Infinite where the model has no opinion.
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

    @property
    def is_undecided(self) -> NDArray[np.bool_]:
        """Where the model has no opinion. Every score must rank these rows last."""
        undecided: NDArray[np.bool_] = np.isposinf(self.baseline)
        return undecided

    def take(self, rows: NDArray[np.intp] | slice) -> "Outputs":
        return Outputs(*(getattr(self, field.name)[rows] for field in fields(self)))

    def numbered_within(self, classes: Codes | None) -> "Outputs":
        """Return the outputs with each prediction as its place among these rising codes."""
        if classes is None:
            return self
        # Only an undecided row can have another code, and any place will do for it.
        places = np.searchsorted(classes, self.predictions)
        return replace(self, predictions=np.minimum(places, len(classes) - 1))


def read_classifier(
    model: Any,
    X: Any,
    predictions: Codes,
    columns: Codes,
    costs: Callable[[Codes, Codes], Floats] | None,
    is_pairwise: bool,
) -> Outputs:
    """Return a classifier's outputs.

    `columns` holds the label code of each of its classes. `costs(true, predicted)` tabulates the
    losses between codes, and is None for the 0/1 loss. `is_pairwise` says that its decision
    values may be those of pairs of classes.
    """
    is_class = np.isin(predictions, columns)
    position = np.zeros(columns.max() + 1, dtype=np.intp)
    position[columns] = np.arange(len(columns))
    chosen = position[np.where(is_class, predictions, 0)]
    answers = ClassScores(model, X, chosen, len(columns), is_pairwise)
    has_probabilities = hasattr(model, "predict_proba")
    undecided = np.zeros(len(chosen), dtype=bool)
    if has_probabilities and (len(columns) > 1 or not is_class.all()):
        scores, undecided = answers.log_probabilities()
    if not (is_class | undecided).all():
        raise ValueError("the estimator predicted a label that is not in its classes_ or in y")
    if len(columns) < 2 or not (has_probabilities or hasattr(model, "decision_function")):
        outputs = Outputs.without_confidence(predictions)
    elif has_probabilities:
        distinct, index = np.unique(columns[chosen], return_inverse=True)
        row_costs = None if costs is None else costs(columns, distinct).T[index]
        outputs = _outputs(predictions, scores, chosen, *_doubt(scores, chosen, row_costs))
    else:
        scores = answers.decision_values()
        doubt = -scores[np.arange(len(chosen)), chosen]
        outputs = _outputs(predictions, scores, chosen, doubt, doubt)
    outputs.baseline[undecided] = outputs.doubt[undecided] = np.inf
    return outputs


def read_regressor(model: Any, X: Any) -> Outputs:
    """Return a regressor's outputs. Its predictive standard deviation, if any, is the baseline."""
    name, n_rows = "the estimator's prediction", count_rows(X)
    model, X = last_step(model, X)
    if isinstance(model, RadiusNeighborsRegressor):  # It answers NaN for a row without neighbours.
        answers = as_column(model.predict(X), name, n_rows)
        outputs = Outputs.without_confidence(as_vector(np.nan_to_num(answers), name))
        outputs.baseline[np.isnan(answers)] = np.inf
        return outputs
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


def _outputs(
    predictions: Codes, scores: Floats, chosen: Codes, baseline: Floats, doubt: Floats
) -> Outputs:
    own, others = _own_and_others(scores, chosen)
    margin = others.max(axis=1) - own
    details = scores if scores.shape[1] <= _MAX_CLASS_COLUMNS else np.empty((len(scores), 0))
    if scores.shape[1] == 2:
        details = scores[:, 1:] - scores[:, :1]
    return Outputs(predictions, baseline, np.column_stack([doubt, margin]), details)


def _doubt(log_p: Floats, chosen: Codes, costs: Floats | None) -> tuple[Floats, Floats]:
    """Return the expected loss, and its log-odds against the prediction.

    Summing the other classes' mass tells rows apart long after 1 - p has rounded to zero.
    """
    own, others = _own_and_others(log_p, chosen)
    with np.errstate(divide="ignore"):
        log_risk = logsumexp(others if costs is None else log_p + np.log(costs), axis=1)
    # Past the range of exp, a slower decay keeps the order.
    underflow = _LEAST_LOG / np.minimum(log_risk, _LEAST_LOG)
    risk = np.exp(np.maximum(log_risk, _LEAST_LOG)) * underflow
    return risk, log_risk - np.maximum(own, _LEAST_LOG)


def _own_and_others(scores: Floats, chosen: Codes) -> tuple[Floats, Floats]:
    rows = np.arange(len(chosen))
    others = scores.copy()
    others[rows, chosen] = -np.inf
    return scores[rows, chosen], others
