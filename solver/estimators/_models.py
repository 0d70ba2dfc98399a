"""What some models need before they can be fitted or read, and what wrappers hide of them."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from solver.estimators._rows import take_rows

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
