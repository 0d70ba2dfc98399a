"""What the user's model says about each row, in one form for every kind of model."""

import contextlib
import inspect
import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax, logsumexp
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline

from solver._base.arrays import Floats, as_column, without_tensors
from solver._base.labels import Codes
from solver.estimators._rows import Outputs, count_rows, take_rows

# exp of less than this is close to underflow.
_LEAST_LOG = -690.0
# Trees read each class's score up to this many classes. More would drown the columns of X.
_MAX_CLASS_COLUMNS = 32
# Below this, the other classes' probability may have been rounded off in float32.
_SATURATED = 1e-3
_ROUNDING = 1e-6
# Where wrappers keep the model that answers for them. An ensemble's `estimator_` is a template.
_INNER_MODELS = ("best_estimator_", "final_estimator_", "steps", "estimators_", "estimator_")
# Only a model that holds itself is wrapped deeper than this.
_MAX_WRAPPERS = 16


def last_step(model: Any, X: Any) -> tuple[Any, Any]:
    """Return the estimator inside any wrappers, and its input. Wrappers hide some methods."""
    steps = pipeline_steps(model)
    for step in steps[:-1]:
        X = step.transform(X)
    return steps[-1], X


def pipeline_steps(model: Any) -> list[Any]:
    """Return the fitted transformers that a row passes through, and then the final estimator."""
    if isinstance(model, FrozenEstimator):
        return pipeline_steps(model.estimator)
    if type(model) is Pipeline:  # A subclass may predict in its own way.
        steps = [step for _, step in model.steps[:-1] if not isinstance(step, str | None)]
        return steps + pipeline_steps(model[-1])
    if isinstance(model, GridSearchCV | RandomizedSearchCV) and hasattr(model, "best_estimator_"):
        return pipeline_steps(model.best_estimator_)
    return [model]


def read_regressor(model: Any, X: Any) -> Outputs:
    """Return a regressor's outputs. Its predictive standard deviation, if any, is the baseline."""
    n_rows = count_rows(X)
    model, X = last_step(model, X)
    has_spread = "return_std" in inspect.signature(model.predict).parameters
    answers = model.predict(X, return_std=True) if has_spread else [model.predict(X)]
    matrix = np.array([as_column(a, "the estimator's prediction", n_rows) for a in answers], float)
    undecided = ~np.isfinite(matrix).all(axis=0)
    mean = np.where(np.isfinite(matrix[0]), matrix[0], 0.0)
    outputs = Outputs.without_confidence(mean)
    if has_spread:
        outputs = replace(outputs, baseline=matrix[1], doubt=matrix[1][:, None])
    outputs.baseline[undecided] = np.inf
    return outputs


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
    answers = _ClassScores(model, X, chosen, len(columns), is_pairwise)
    outputs = Outputs.without_confidence(predictions)
    undecided: Any = False
    if hasattr(model, "predict_proba") and (len(columns) > 1 or not is_class.all()):
        scores, undecided = answers.log_probabilities()
        if len(columns) > 1:
            distinct, index = np.unique(columns[chosen], return_inverse=True)
            row_costs = None if costs is None else costs(columns, distinct).T[index]
            outputs = _outputs(predictions, scores, chosen, *_doubt(scores, chosen, row_costs))
    elif hasattr(model, "decision_function") and len(columns) > 1:
        scores = answers.decision_values()
        undecided = ~np.isfinite(scores).all(axis=1)
        scores = np.where(undecided[:, None], 0.0, scores)
        doubt = -scores[np.arange(len(chosen)), chosen]
        outputs = _outputs(predictions, scores, chosen, doubt, doubt)
    outputs.baseline[undecided] = outputs.doubt[undecided] = np.inf
    return outputs


@dataclass(frozen=True)
class _ClassScores:
    """Asks a classifier for each class's log-probability or decision value."""

    model: Any
    X: Any
    #: The column of each row's prediction.
    chosen: Codes
    n_classes: int
    is_pairwise: bool

    def log_probabilities(self) -> tuple[Floats, NDArray[np.bool_]]:
        """Return log p, and the rows with NaN or only zeros, for which log p is flat.

        Where rounding has taken the small probabilities, they come from the logits.
        """
        p = self._for_each_class(self._call("predict_proba"), "predict_proba")
        p = np.where(np.isfinite(p).all(axis=1, keepdims=True), p, 0.0)
        if p.min() < -_ROUNDING:
            raise ValueError("the estimator's predict_proba returned negative probabilities")
        undecided = p.max(axis=1) <= 0
        with np.errstate(divide="ignore"):
            log_p: Floats = np.log(np.maximum(p, 0.0))
        log_p[undecided] = -np.log(self.n_classes)
        rows = np.flatnonzero(p.max(axis=1) > 1 - _SATURATED)
        if len(rows) and (logits := self._logits(rows)) is not None:
            is_finite = np.isfinite(logits).all(axis=1)
            rows, exact = rows[is_finite], log_softmax(logits[is_finite], axis=1)
            # Decision values are not always logits, so they count only where they reproduce p.
            same = np.abs(np.exp(exact) - p[rows]).max(axis=1, keepdims=True) <= _ROUNDING
            # Elsewhere they still order the zeros, which belong above the rows they reproduce.
            floor = np.log(_ROUNDING * (1 + np.exp(exact)))
            log_p[rows] = np.where(same, exact, np.where(p[rows] > 0, log_p[rows], floor))
        return log_p, undecided

    def decision_values(self, binary: tuple[float, float] = (-1.0, 1.0)) -> Floats:
        """Return one value for each class. `binary` spreads a single value over two classes."""
        values = self._call("decision_function")
        if self.n_classes == 2 and values.shape[1:] in ((), (1,)):
            with np.errstate(invalid="ignore"):
                values = np.outer(values, binary)
        elif self._are_contests(values):
            values = _closest_contests(values, self.n_classes)
        return self._for_each_class(values, "decision_function")

    def _logits(self, rows: Codes) -> Floats | None:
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

    def _for_each_class(self, matrix: Floats, method: str) -> Floats:
        if matrix.shape[1:] != (self.n_classes,):
            raise ValueError(
                f"the estimator's {method} returned shape {matrix.shape} for {self.n_classes} "
                "classes"
            )
        return matrix


def _closest_contests(pairwise: Floats, n_classes: int) -> Floats:
    """Return each class's least margin in its one-against-one contests."""
    least = np.full((len(pairwise), n_classes), np.inf)
    pairs = itertools.combinations(range(n_classes), 2)
    for margin, (first, second) in zip(pairwise.T, pairs, strict=True):
        least[:, first] = np.minimum(least[:, first], margin)
        least[:, second] = np.minimum(least[:, second], -margin)
    return least


def wraps_one_against_one(model: Any) -> bool:
    """Whether the decision values come from a model that gives one for each pair of 3+ classes."""
    for _ in range(_MAX_WRAPPERS):
        if getattr(model, "decision_function_shape", None) == "ovo":
            return len(getattr(model, "classes_", ())) > 2
        model = _inner_model(model)
    return False


def _inner_model(model: Any) -> Any:
    for name in _INNER_MODELS:
        if (inner := getattr(model, name, None)) is not None:
            if not isinstance(inner, list):
                return inner
            return inner[-1][1] if name == "steps" else next(iter(inner), None)
    # A wrapper of the user's own may call it anything.
    held = getattr(model, "__dict__", {}).values()
    fitted = (v for v in held if hasattr(v, "decision_function") and hasattr(v, "classes_"))
    return next(fitted, None)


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
