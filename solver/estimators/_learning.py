"""Fitting the user's model, and a score from its losses on rows that it has not seen."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.frozen import FrozenEstimator
from sklearn.utils.parallel import Parallel, delayed

from solver._learning.folds import RowIndices, Split, folds
from solver._learning.progress import track
from solver.estimators._outputs import Outputs
from solver.estimators._rows import take_rows
from solver.estimators._sample import ScoreOptions
from solver.estimators._scores import Score, fit_score
from solver.estimators._splits import class_folds
from solver.estimators._target import Target
from solver.estimators._tasks import Classification, Task


@dataclass(frozen=True)
class Plan:
    """All checked parameters of one fit."""

    task: Task
    target: Target
    options: ScoreOptions
    n_folds: int
    calibration_share: float


def is_frozen(estimator: Any) -> bool:
    return isinstance(estimator, FrozenEstimator)


def fit_model(estimator: Any, X: Any, y: NDArray[Any], task: Task) -> Any:
    """Return a frozen estimator as it is, and a fitted clone of any other."""
    return estimator if is_frozen(estimator) else task.fit(estimator, X, y)


def learn_score(estimator: Any, model: Any, X: Any, y: NDArray[Any], plan: Plan) -> Score:
    """Learn from a frozen model's losses on all rows, or else from cross-fitted ones."""
    task = plan.task
    # Not even a label that only the calibration rows have may shape the score.
    known, classes = task.known_from(model, y)
    if is_frozen(estimator):
        outputs = task.read(estimator, X)
    else:
        rows, outputs = _cross_fit(estimator, X, y, plan)
        X, y = take_rows(X, rows), y[rows]
    losses = task.losses(y, outputs)
    plan.target.check_bound(losses)
    score = fit_score(
        X,
        outputs.numbered_within(classes),
        losses,
        plan.options,
        per_prediction=isinstance(task, Classification),
        task=known,
        targets=known.encode(y),
    )
    return replace(score, classes=classes)


def _cross_fit(estimator: Any, X: Any, y: NDArray[Any], plan: Plan) -> tuple[RowIndices, Outputs]:
    """Return rows, and for each the outputs of a clone that was fitted without it."""
    task, options, n_folds = plan.task, plan.options, plan.n_folds
    if isinstance(task, Classification):
        splits = class_folds(task.encode(y), n_folds, options.rng)
    else:
        splits = folds(np.zeros(len(y)), n_folds, options.rng) if len(y) > 1 else []
    if not splits:
        raise ValueError(
            f"X has too few rows (n_samples={len(y)}), or y too few of each class, to measure "
            "the estimator's losses on rows that it was not fitted on"
        )
    pieces = Parallel(n_jobs=options.n_jobs, return_as="generator")(
        delayed(_held_out_outputs)(estimator, X, y, task, split) for split in splits
    )
    outputs = Outputs.concatenate(
        list(track(pieces, "cross-fitting", options.verbose, len(splits)))
    )
    return np.concatenate([test for _, test in splits]), outputs


def _held_out_outputs(estimator: Any, X: Any, y: NDArray[Any], task: Task, split: Split) -> Outputs:
    train, test = split
    return task.read(fit_model(estimator, take_rows(X, train), y[train], task), take_rows(X, test))
