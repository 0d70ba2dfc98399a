"""The rows that a score learns from, and how they are split."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import NDArray
from sklearn.utils import check_random_state
from sklearn.utils.metadata_routing import WARN

from solver._base.arrays import (
    Floats,
    LabelsLike,
    Seed,
    VectorLike,
    as_generator,
    as_integer,
    as_number,
    as_weights,
)
from solver._base.labels import Codes, encode_labels
from solver._learning.folds import RowIndices, Split, folds
from solver.estimators._outputs import Outputs
from solver.estimators._rows import take_rows
from solver.estimators._tasks import Task

SCORE_MODELS = ("auto", "baseline", "linear", "quadratic", "mlp")


@dataclass(frozen=True)
class Sample:
    """Rows that the model was not fitted on. A black box's log has no task and no targets."""

    #: The user's X, until a `FeatureEncoder`'s numbers take its place.
    features: Any
    outputs: Outputs
    losses: Floats
    task: Task | None = None
    targets: NDArray[Any] | None = None
    groups: Codes | None = None
    #: All positive.
    weights: Floats | None = None

    def take(self, rows: RowIndices) -> "Sample":
        return replace(
            self,
            features=take_rows(self.features, rows),
            outputs=self.outputs.take(rows),
            losses=self.losses[rows],
            targets=take_if_given(self.targets, rows),
            groups=take_if_given(self.groups, rows),
            weights=take_if_given(self.weights, rows),
        )

    def at_most(self, n_rows: int, rng: np.random.Generator) -> "Sample":
        if len(self.losses) <= n_rows:
            return self
        return self.take(np.sort(rng.choice(len(self.losses), n_rows, replace=False)))


@dataclass(frozen=True)
class ScoreOptions:
    """The checked parameters that all three estimators share."""

    score_model: str
    alpha: float | None
    rng: np.random.Generator
    n_jobs: int | None
    verbose: bool

    @classmethod
    def of(cls, estimator: Any) -> "ScoreOptions":
        score_model, alpha, n_jobs = estimator.score_model, estimator.alpha, estimator.n_jobs
        if not isinstance(score_model, str) or score_model not in SCORE_MODELS:
            raise ValueError(f"score_model must be one of {SCORE_MODELS}, got {score_model!r}")
        if n_jobs is not None and as_integer(n_jobs, "n_jobs", at_least=-(2**31)) == 0:
            raise ValueError("n_jobs must not be 0; None uses one core and -1 all")
        alpha = None if alpha is None else as_number(alpha, "alpha", above=0)
        rng = estimator_generator(estimator.random_state)
        return cls(score_model, alpha, rng, n_jobs, bool(estimator.verbose))

    @property
    def n_threads(self) -> int:
        return int(effective_n_jobs(self.n_jobs))


def take_if_given(values: NDArray[Any] | None, rows: RowIndices) -> NDArray[Any] | None:
    return None if values is None else values[rows]


def estimator_generator(random_state: Seed) -> np.random.Generator:
    """Read a seed as scikit-learn does, where None stands for NumPy's global stream."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    try:
        return as_generator(check_random_state(random_state))
    except ValueError as error:
        raise ValueError(f"random_state is not a usable seed: {error}") from error


# With metadata routing, groups arrive unasked, since a guarantee would be void without them.
# Weights have to be requested, and scikit-learn warns of ones that pass us by.
FIT_REQUESTS: dict[str, bool | str] = {"groups": True, "sample_weight": WARN}


@dataclass(frozen=True)
class LabelledRows:
    X: Any
    y: NDArray[Any]
    #: Each row's place in the user's X.
    positions: RowIndices
    #: Indices into `group_labels`.
    groups: Codes | None
    group_labels: list[Any] | None
    #: All positive: a row without weight is left out, as if it were not there.
    weights: Floats | None

    @classmethod
    def of(
        cls, X: Any, y: NDArray[Any], groups: LabelsLike | None, sample_weight: VectorLike | None
    ) -> "LabelledRows":
        labels, codes = (None, None) if groups is None else encode_labels(groups, "groups", len(y))
        weights = as_weights(sample_weight, len(y))
        rows = cls(X, y, np.arange(len(y)), codes, labels, weights)
        return rows if weights is None or weights.all() else rows.take(np.flatnonzero(weights))

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: RowIndices) -> "LabelledRows":
        return LabelledRows(
            take_rows(self.X, rows),
            self.y[rows],
            self.positions[rows],
            take_if_given(self.groups, rows),
            self.group_labels,
            take_if_given(self.weights, rows),
        )


# Which rows fit the model, which validate the score, and which are kept for the rule.
#
# Every split keeps the rows of a group together.

VALIDATION_FOLDS = 4
# With this many errors in it, a single validation fold is steady enough to choose alpha on.
_ENOUGH_ERRORS = 100


def hold_out(
    n_rows: int,
    share: float,
    rng: np.random.Generator,
    classes: Codes | None = None,
    groups: Codes | None = None,
) -> Split:
    """Return (learning rows, calibration rows). `share` counts groups, if there are any.

    The split is not stratified, so that the calibration rows stay an i.i.d. sample. Given
    `classes`, the learning rows grow until they hold two of them. That is a stopping rule: it
    looks at no row that it leaves for calibration.
    """
    units = np.arange(n_rows) if groups is None else np.unique(groups, return_inverse=True)[1]
    n_units = int(units.max()) + 1
    turn = np.argsort(rng.permutation(n_units))[units]
    n_learning = max(1, n_units - math.ceil(round(share * n_units, 9)))
    if classes is not None and (differs := classes != classes[turn.argmin()]).any():
        n_learning = max(n_learning, int(turn[differs].min()) + 1)
    if n_learning >= n_units:
        raise ValueError(
            f"X has too few rows (n_samples={n_rows}) or groups, or y too few outside its largest "
            "class, to learn from some and set the rule on others"
        )
    return np.flatnonzero(turn < n_learning), np.flatnonzero(turn >= n_learning)


def training_on_every_class(
    splits: list[Split], classes: Codes, groups: Codes | None = None
) -> list[Split]:
    """Move a row or group into the training rows for each class that they lack.

    All fitted clones then know the same classes. A class's only row is never held out.
    """
    units = np.arange(len(classes)) if groups is None else groups
    present, first_rows = np.unique(classes, return_index=True)
    mended = []
    for training, held_out in splits:
        lacking = first_rows[~np.isin(present, classes[training])]
        moved = np.flatnonzero(np.isin(units, units[lacking]))
        mended.append((np.union1d(training, moved), np.setdiff1d(held_out, moved)))
    return mended


def splits_for_alpha(sample: Sample, rng: np.random.Generator, *, thorough: bool) -> list[Split]:
    """Return one fold, or if it has few errors and `thorough` is set, each fold in turn."""
    splits = folds(sample.losses, VALIDATION_FOLDS, rng, sample.groups)
    has_plenty = count_errors(sample.losses, sample.groups) >= VALIDATION_FOLDS * _ENOUGH_ERRORS
    return splits if thorough and not has_plenty else splits[:1]


def count_errors(losses: Floats, groups: Codes | None = None) -> int:
    """Count the rows above the least loss, or those below the largest if they are fewer.

    Given `groups`, count the groups that hold such rows.
    """
    if len(losses) == 0:
        return 0
    sides = (losses > losses.min(), losses < losses.max())
    return min(
        int(side.sum()) if groups is None else len(np.unique(groups[side])) for side in sides
    )
