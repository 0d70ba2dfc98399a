"""Clones of an estimator that is not frozen: fitting them, and reading them on rows left out."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import PredefinedSplit
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import has_fit_parameter
from tqdm import tqdm

from solver._base.arrays import as_integer
from solver._base.labels import Codes
from solver.estimators._choosing import (
    VALIDATION_FOLDS,
)
from solver.estimators._rows import (
    Options,
    Outputs,
    Rows,
    Split,
    folds,
    take_rows,
)
from solver.estimators._tasks import PROBABILITIES_FOR_LABELS, Classification, Task

# More folds would bring a validation's clones closer to the real ones, at one more fit each.
_INNER_FOLDS = 3
_ENSEMBLES = (StackingClassifier, StackingRegressor, VotingClassifier, VotingRegressor)
# These hand the arguments of `fit` on to the model that they hold under this name.
_WRAPPERS = {"TransformedTargetRegressor": "regressor", "RFE": "estimator"}


def is_frozen(estimator: Any) -> bool:
    return isinstance(estimator, FrozenEstimator)


@dataclass(frozen=True)
class Trainer:
    """Fits clones of an estimator that is not frozen, and reads them on rows that they left."""

    estimator: Any
    task: Task
    options: Options
    #: The keywords under which the estimator's `fit` takes these fields of the rows.
    keywords: dict[str, str]

    @classmethod
    def of(cls, estimator: Any, task: Task, options: Options, rows: Rows) -> "Trainer":
        name, keywords = type(estimator).__name__, {}
        if name == "Booster" and isinstance(task, Classification):
            raise TypeError(PROBABILITIES_FOR_LABELS)
        if not hasattr(estimator, "fit"):
            raise TypeError(
                f"estimator has no fit method: wrap a fitted {name} in "
                "sklearn.frozen.FrozenEstimator"
            )
        if isinstance(task, Classification) and len(task.classes) > len(set(rows.y)) == 1:
            raise ValueError("y has only one class in the rows with a positive sample_weight")
        if rows.groups is not None and (keyword := _keyword(estimator, "groups")):
            keywords[keyword] = "groups"
        if rows.weights is not None:
            if keyword := _keyword(estimator, "sample_weight"):
                keywords[keyword] = "weights"
            elif keyword is None and np.ptp(rows.weights) > 0:
                raise ValueError(
                    f"sample_weight would not reach the model, since {name} or a model inside "
                    "it does not take or request it. To weigh only the score and the rule, fit the "
                    "model on other rows, and wrap it in FrozenEstimator."
                )
        return cls(estimator, task, options, keywords)

    def fit(self, rows: Rows) -> Any:
        if isinstance(self.task, Classification) and _holds_xgboost(self.estimator):
            # It refuses a gap in its labels, so a copy of the first row stands in for each class
            # that a split has taken. The labels that stay show the gap, so it learns nothing new.
            classes = self.task.classes
            if np.array_equal(classes, np.arange(len(classes))):
                absent = np.setdiff1d(classes[classes < rows.y.max()], rows.y)
                longer = rows.take(np.append(np.arange(len(rows)), np.zeros(len(absent), np.intp)))
                rows = replace(longer, y=np.append(rows.y, absent))
        model = clone(self.estimator)
        model.fit(rows.X, rows.y, **{key: getattr(rows, v) for key, v in self.keywords.items()})
        return model

    def classes(self, rows: Rows) -> Codes | None:
        return self.task.encode(rows.y) if isinstance(self.task, Classification) else None

    def splits(self, rows: Rows, cv: Any) -> list[Split]:
        """Return the usable splits of a `cv` that `checked_cv` has passed. There may be none.

        A row or group is moved into the training rows for each class that they lack, so that all
        clones know the same classes.
        """
        if (classes := self.classes(rows)) is None:
            classes = np.zeros(len(rows), dtype=np.intp)
        units = np.arange(len(rows)) if rows.groups is None else rows.groups
        if isinstance(cv, int):
            splits = folds(classes, cv, self.options.rng, rows.groups)
        elif isinstance(cv, list):
            splits = [[np.flatnonzero(np.isin(rows.positions, s)) for s in split] for split in cv]  # type: ignore[misc]
        else:
            splits = list(cv.split(rows.X, rows.y, rows.groups if _splits_groups(cv) else None))
        (present, first_rows), usable = np.unique(classes, return_index=True), []
        for training, held_out in splits:
            if np.isin(units[held_out], units[training]).any():
                raise ValueError(
                    "cv puts a row, or the rows of one group, on both sides of a split. With "
                    "groups, pass a number of folds, or a splitter such as GroupKFold."
                )
            lacking = first_rows[~np.isin(present, classes[training])]
            moved = np.flatnonzero(np.isin(units, units[lacking]))
            if len(held_out := np.setdiff1d(held_out, moved)):
                usable.append((np.union1d(training, moved), held_out))
        return usable

    def cross_fit(self, rows: Rows, splits: list[Split]) -> Rows:
        """Return each held-out row once, with the outputs of a clone that has not seen it."""
        pieces = Parallel(n_jobs=self.options.n_jobs, return_as="generator")(
            delayed(Trainer._held_out_outputs)(self, rows, split) for split in splits
        )
        pieces = list(tqdm(pieces, "cross-fitting", len(splits), disable=not self.options.verbose))
        held_out, first = np.unique(np.concatenate([s[1] for s in splits]), return_index=True)
        rows, outputs = rows.take(held_out), Outputs.concatenate(pieces)[first]
        return replace(rows, outputs=outputs, losses=self.task.losses(rows.y, outputs))

    def validation_splits(self, rows: Rows) -> Iterator[tuple[Rows, Rows]]:
        """Cross-fit afresh without each validation fold: a clone's outputs betray its labels."""
        for split in self.splits(rows, VALIDATION_FOLDS):
            if inner := self.splits(training := rows.take(split[0]), _INNER_FOLDS):
                try:
                    yield self.cross_fit(training, inner), self.cross_fit(rows, [split])
                except ValueError:  # A model that took the real folds may refuse smaller ones.
                    continue

    def _held_out_outputs(self, rows: Rows, split: Split) -> Outputs:
        return self.task.read(self.fit(rows.take(split[0])), take_rows(rows.X, split[1]))


def checked_cv(cv: Any, n_rows: int) -> Any:
    """Return a number of folds, a splitter, or a list of splits of all the rows."""
    if isinstance(cv, PredefinedSplit):
        cv = cv.split()
    elif hasattr(cv, "get_n_splits"):
        return cv
    elif isinstance(cv, str) or not np.iterable(cv):
        return as_integer(cv, "cv", at_least=2)
    every = np.arange(n_rows)
    try:
        return [(every[np.asarray(train)], every[np.asarray(test)]) for train, test in cv]
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(
            f"cv must be a number, a splitter, or (train, test) indices into the {n_rows} rows of "
            f"X: {error}"
        ) from error


def _splits_groups(cv: Any) -> bool:
    """Whether a splitter wants groups. scikit-learn's others warn if they are given any."""
    if not hasattr(cv, "get_metadata_routing"):
        return hasattr(cv, "split")
    return bool(get_routing_for_object(cv).consumes("split", ["groups"]))


def _keyword(estimator: Any, name: str) -> str | None:
    """Return the keyword by which `estimator.fit` takes this argument, or "" if it declines it."""
    held = estimator.estimator if isinstance(estimator, CalibratedClassifierCV) else None
    is_refitted = name == "sample_weight" and held is not None and not is_frozen(held)
    if is_refitted and _keyword(held, name) not in (name, ""):
        return None  # It would weigh its calibration alone.
    if get_config()["enable_metadata_routing"]:
        routing = get_routing_for_object(estimator)
        if routing.consumes("fit", [name]):
            return name
        if getattr(getattr(routing, "fit", None), "requests", {}).get(name) is False:
            return ""
    elif isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        return None if (inner := _keyword(last, name)) is None else f"{step}__{inner}"
    elif (
        hasattr(estimator, "refit") and hasattr(estimator, "cv") and hasattr(estimator, "estimator")
    ):
        if name == "groups":  # A search takes them for its own splitter.
            return name if _splits_groups(estimator.cv) else None
        return _keyword(estimator.estimator, name)
    elif isinstance(estimator, _ENSEMBLES):
        members = (_keyword(each, name) for _, each in estimator.estimators if each != "drop")
        return name if name != "groups" and set(members) == {name} else None
    elif inner := _WRAPPERS.get(type(estimator).__name__):
        return _keyword(getattr(estimator, inner), name)
    return name if hasattr(estimator, "fit") and has_fit_parameter(estimator, name) else None


def _holds_xgboost(estimator: Any) -> bool:
    # Nothing is XGBoost's until its module is loaded.
    kind = getattr(sys.modules.get("xgboost"), "XGBClassifier", ())
    parts: Any = getattr(estimator, "get_params", dict)().values()
    return any(isinstance(part, kind) for part in (estimator, *parts))
