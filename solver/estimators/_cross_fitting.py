"""Fitting clones of the user's model, and reading them on rows that they have not seen."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.model_selection import GridSearchCV, PredefinedSplit, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import has_fit_parameter

from solver._base.arrays import as_integer
from solver._base.errors import warn
from solver._base.labels import Codes
from solver._learning.folds import Split, folds
from solver._learning.progress import track
from solver.estimators._labelled import LabelledRows
from solver.estimators._outputs import Outputs
from solver.estimators._rows import take_rows
from solver.estimators._sample import ScoreOptions
from solver.estimators._splits import training_on_every_class
from solver.estimators._tasks import Classification, Task


@dataclass(frozen=True)
class Trainer:
    """Fits clones of an estimator that is not frozen."""

    estimator: Any
    task: Task
    options: ScoreOptions
    #: The names under which the estimator's `fit` takes groups and weights, if it does.
    groups_keyword: str | None
    weights_keyword: str | None

    @classmethod
    def of(cls, estimator: Any, task: Task, options: ScoreOptions, rows: LabelledRows) -> "Trainer":
        groups = None if rows.groups is None else _keyword(estimator, "groups")
        weights = None if rows.weights is None else _keyword(estimator, "sample_weight")
        if rows.weights is not None and isinstance(task, Classification) and len(set(rows.y)) == 1:
            raise ValueError("y has only one class in the rows with a positive sample_weight")
        if rows.weights is not None and weights is None:
            warn(
                f"{type(estimator).__name__}.fit does not take or request sample_weight, so only "
                "the score and the rule are weighted."
            )
        return cls(estimator, task, options, groups, weights)

    def fit(self, rows: LabelledRows) -> Any:
        per_row: dict[str | None, Any] = {
            self.groups_keyword: rows.groups,
            self.weights_keyword: rows.weights,
        }
        keywords = {name: values for name, values in per_row.items() if name is not None}
        return self.task.fit(self.estimator, rows.X, rows.y, **keywords)

    def classes(self, rows: LabelledRows) -> Codes | None:
        return self.task.encode(rows.y) if isinstance(self.task, Classification) else None

    def splits(self, rows: LabelledRows, cv: Any) -> list[Split]:
        """Return the usable splits of a `cv` that `checked_cv` has passed. There may be none."""
        classes = self.classes(rows)
        if classes is None:
            classes = np.zeros(len(rows), dtype=np.intp)
        if isinstance(cv, int):
            splits = folds(classes, cv, self.options.rng, rows.groups)
        else:
            splits = _users_splits(cv, rows)
        mended = training_on_every_class(splits, classes, rows.groups)
        return [(training, held_out) for training, held_out in mended if len(held_out)]

    def held_out_outputs(self, rows: LabelledRows, split: Split) -> Outputs:
        training, held_out = split
        return self.task.read(self.fit(rows.take(training)), take_rows(rows.X, held_out))

    def cross_fit(self, rows: LabelledRows, splits: list[Split]) -> tuple[LabelledRows, Outputs]:
        """Return each held-out row once, with the outputs of a clone that has not seen it."""
        pieces = Parallel(n_jobs=self.options.n_jobs, return_as="generator")(
            delayed(Trainer.held_out_outputs)(self, rows, split) for split in splits
        )
        outputs = list(track(pieces, "cross-fitting", self.options.verbose, len(splits)))
        held_out, first = np.unique(np.concatenate([s[1] for s in splits]), return_index=True)
        return rows.take(held_out), Outputs.concatenate(outputs).take(first)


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


def _users_splits(cv: Any, rows: LabelledRows) -> list[Split]:
    if isinstance(cv, list):
        splits = [
            (
                np.flatnonzero(np.isin(rows.positions, train)),
                np.flatnonzero(np.isin(rows.positions, test)),
            )
            for train, test in cv
        ]
    else:
        splits = list(cv.split(rows.X, rows.y, rows.groups if _splits_groups(cv) else None))
    units = np.arange(len(rows)) if rows.groups is None else rows.groups
    if any(np.isin(units[test], units[train]).any() for train, test in splits):
        raise ValueError(
            "cv puts a row, or the rows of one group, on both sides of a split. With groups, pass "
            "a number of folds, or a splitter such as GroupKFold."
        )
    return splits


def _splits_groups(cv: Any) -> bool:
    """Whether a splitter wants groups. scikit-learn's others warn if they are given any."""
    if not hasattr(cv, "get_metadata_routing"):
        return hasattr(cv, "split")
    return bool(get_routing_for_object(cv).consumes("split", ["groups"]))


def _keyword(estimator: Any, name: str) -> str | None:
    """Return the keyword by which `estimator.fit` takes this per-row argument, if it does."""
    if get_config()["enable_metadata_routing"]:
        routing = get_routing_for_object(estimator)
        if routing.consumes("fit", [name]):
            return name
        if getattr(getattr(routing, "fit", None), "requests", {}).get(name) is False:
            return None
    elif isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        return None if (inner := _keyword(last, name)) is None else f"{step}__{inner}"
    elif isinstance(estimator, GridSearchCV | RandomizedSearchCV):
        if name == "groups":
            return name if _splits_groups(estimator.cv) else None
        return _keyword(estimator.estimator, name)
    return name if has_fit_parameter(estimator, name) else None
