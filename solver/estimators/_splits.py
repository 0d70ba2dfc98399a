"""Which rows fit the model, which validate the score, and which are kept for the rule.

Every split keeps the rows of a group together.
"""

import math

import numpy as np

from solver._base.arrays import Floats
from solver._base.labels import Codes
from solver._learning.folds import Split, folds
from solver.estimators._sample import Sample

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
