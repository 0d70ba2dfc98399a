"""Which rows fit the model, which validate the score, and which are kept for the rule."""

import math

import numpy as np

from solver._base.checks import Floats
from solver._base.labels import Codes
from solver._learning.folds import Split, folds

_VALIDATION_FOLDS = 4
# With this many errors in it, a single validation fold is steady enough.
_ENOUGH_ERRORS = 100


def hold_out(
    n_rows: int, share: float, rng: np.random.Generator, classes: Codes | None = None
) -> Split:
    """Return (learning rows, calibration rows).

    The split is not stratified, so that the calibration rows stay an i.i.d. sample. Given
    `classes`, the learning rows grow until they hold two of them. That is a stopping rule: it
    looks at no row that it leaves for calibration.
    """
    order = rng.permutation(n_rows)
    n_learning = max(1, n_rows - math.ceil(round(share * n_rows, 9)))
    if classes is not None:
        n_learning = max(n_learning, int((classes[order] != classes[order[0]]).argmax()) + 1)
    if n_learning >= n_rows:
        raise ValueError(
            f"X has too few rows (n_samples={n_rows}), or y too few outside its largest class, "
            "to learn from some and set the rule on others"
        )
    return np.sort(order[:n_learning]), np.sort(order[n_learning:])


def class_folds(classes: Codes, n_folds: int, rng: np.random.Generator) -> list[Split]:
    """Return folds that train on every class. A class's only row is therefore never tested."""
    alone = np.bincount(classes)[classes] == 1
    splits = [
        (np.union1d(train, test[alone[test]]), test[~alone[test]])
        for train, test in folds(classes, n_folds, rng)
    ]
    return [(train, test) for train, test in splits if len(test)]


def validation_splits(losses: Floats, rng: np.random.Generator, *, cheap: bool) -> list[Split]:
    """Return each quarter of the rows in turn, or one if it is enough and fitting is not cheap."""
    splits = folds(losses, _VALIDATION_FOLDS, rng)
    plenty = count_errors(losses) >= _VALIDATION_FOLDS * _ENOUGH_ERRORS
    return splits[:1] if plenty and not cheap else splits


def count_errors(losses: Floats) -> int:
    """Return the rows above the least loss, or those below the largest if they are fewer."""
    if len(losses) == 0:
        return 0
    return int(min((losses > losses.min()).sum(), (losses < losses.max()).sum()))
