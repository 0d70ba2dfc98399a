"""What the user's model says about each row, in one form for every kind of model."""

import contextlib
import inspect
import itertools
import sys
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax, logsumexp
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import RadiusNeighborsRegressor
from sklearn.pipeline import Pipeline

from solver._base.arrays import Floats, as_column, as_vector, without_tensors
from solver._base.errors import RowValueError
from solver._base.labels import Codes
from solver.estimators._rows import count_rows, take_rows

PerRow = dict[str, NDArray[Any]]
"""Further arguments of a model's `fit`, such as `sample_weight`, with one value a row."""

PROBABILITIES_FOR_LABELS = (
    "the estimator's predict returns probabilities or scores, not labels, as a native LightGBM or "
    "XGBoost booster's does. Use LGBMClassifier or XGBClassifier, or wrap the model in a class "
    "with classes_, predict and predict_proba. solver.guard.Guard takes probabilities themselves."
)
# Where wrappers keep the model that answers for them. An ensemble's `estimator_` is a template.
_INNER_MODELS = ("best_estimator_", "final_estimator_", "steps", "estimators_", "estimator_")
# Only a model that holds itself is wrapped deeper than this.
_MAX_WRAPPERS = 16


def fit_clone(estimator: Any, X: Any, y: NDArray[Any], per_row: PerRow) -> Any:
    if not hasattr(estimator, "fit"):
        raise TypeError(
            f"estimator has no fit method: wrap a fitted {type(estimator).__name__} in "
            "sklearn.frozen.FrozenEstimator"
        )
    model = clone(estimator)
    model.fit(X, y, **per_row)
    return model


def is_native_booster(model: Any) -> bool:
    return isinstance(model, (*_loaded("lightgbm", "Booster"), *_loaded("xgboost", "Booster")))


def without_gaps(
    estimator: Any, X: Any, y: NDArray[Any], per_row: PerRow, classes: NDArray[Any]
) -> tuple[Any, NDArray[Any], PerRow]:
    """Return rows that XGBoost accepts, which wants its labels to be 0, 1, 2, ... without a gap.

    Where a split has taken the only rows of a class, a copy of the first row stands in for them.
    The labels that stay show the gap, so the model learns nothing about the rows that left.
    """
    if not _holds_xgboost(estimator) or not np.array_equal(classes, np.arange(len(classes))):
        return X, y, per_row
    absent = np.setdiff1d(classes[classes < y.max()], y)
    if len(absent) == 0:
        return X, y, per_row
    rows = np.concatenate([np.arange(len(y)), np.zeros(len(absent), dtype=np.intp)])
    longer = {name: values[rows] for name, values in per_row.items()}
    return take_rows(X, rows), np.concatenate([y, absent]), longer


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


def _holds_xgboost(estimator: Any) -> bool:
    if not (kinds := _loaded("xgboost", "XGBClassifier")) or not hasattr(estimator, "get_params"):
        return False
    return any(isinstance(part, kinds) for part in (estimator, *estimator.get_params().values()))


def _loaded(module: str, name: str) -> tuple[type, ...]:
    """The class, for `isinstance`. Nothing is an instance of it until its module is loaded."""
    kind = getattr(sys.modules.get(module), name, None)
    return () if kind is None else (kind,)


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
