"""What would void a guarantee later: rows that `fit` has seen, and a model that has changed.

A fitted estimator keeps `Seen` and `ModelWatch`. Neither puts a row or a label into its pickle.
"""

import contextlib
import copy
import io
import math
import pickle
import zlib
from dataclasses import dataclass, replace
from typing import Any

import joblib
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.stats import binom, rankdata

from solver._base.arrays import Floats
from solver._base.copies import FALSE_HITS, SeenRows, group_hashes
from solver._base.labels import Codes, encode_labels
from solver.estimators._row_hashes import labelled_hashes, text_hashes
from solver.estimators._rows import Outputs, Rows, as_table, count_rows, is_ragged, take_rows
from solver.estimators._tasks import Task
from solver.estimators._training_rows import FALSE_ALARM, tree_thresholds

# The standard errors of correlation from which groups with the same numbers are the same groups.
_SAME_GROUPS = 3.0
# More rows notice a smaller change. The first number is paid once, and the second in each `accept`.
_ROWS_ASKED_TWICE, _ROWS_WATCHED = 256, 16
# A share of the answers' spread, and one of their size. A float32 model's rounding, which differs
# between batches and machines, stays below their sum.
_SPREAD_TOLERANCE, _SIZE_TOLERANCE = 1e-3, 1e-5


# The rows that `fit` has seen.


@dataclass(frozen=True)
class Seen:
    """Sketches of the rows and the groups of a fit."""

    #: The sum of all rows' hashes. It knows the same rows again even if each is a common one.
    total: int
    #: None for an estimator of 0.1.0, whose `total` is joblib's hash of X and y.
    rows: SeenRows | None
    groups: SeenRows | None
    is_one_column: bool = False
    columns: Codes | None = None
    #: Whether `rows` is a sketch of their hashes, which is all that 0.2.0 kept. Its hashes of
    #: groups depend on their type.
    is_of_hashes: bool = False
    #: Each group's mean label, if the groups are just numbered 0, 1, 2, ... It is never pickled.
    means: Floats | None = None

    @classmethod
    def of(cls, rows: Rows, groups: Any, columns: Codes | None) -> "Seen":
        """Sketch only these `columns`: one could try out each value of another, such as a label."""
        labels, means = _labels_and_means(rows, groups)
        total = int(labelled_hashes(rows).sum())
        of_groups = None if labels is None else SeenRows.of(group_hashes(labels))
        seen = cls(total, None, of_groups, is_ragged(rows.X), columns, means=means)
        return replace(seen, rows=SeenRows.of(seen._cells(rows.X)))

    def _cells(self, X: Any) -> Any:
        if self.columns is None or len(self.columns) == 0:
            return X if sparse.issparse(X) else as_table(X, self.is_one_column)
        return as_table(X).pick(self.columns.tolist())

    def __getstate__(self) -> dict[str, Any]:
        return vars(replace(self, means=None))

    def refuse(self, rows: Rows, groups: Any) -> None:
        """Refuse rows or groups that are among these more often than chance explains."""
        hashes, (labels, means) = labelled_hashes(rows), _labels_and_means(rows, groups)
        if self.rows is None:
            share = float(int(joblib.hash((rows.X, rows.y), coerce_mmap=True), 16) == self.total)
        elif self.is_of_hashes:
            share = self.rows.share_of(hashes >> np.uint64(12))  # A float holds no more bits.
        else:
            share = self.rows.share_of(self._cells(rows.X))
        if share := share or float(int(hashes.sum()) == self.total):
            raise ValueError(
                f"About {share:.0%} of X are rows that fit has seen, and a guarantee from them "
                "would be false. Calibrate on other rows."
            )
        if self.groups is None or labels is None or _are_other_groups(self.means, means):
            return
        ids = text_hashes(labels) if self.is_of_hashes else group_hashes(labels)
        n_hits = int(self.groups.contains(ids).sum())
        if binom.sf(n_hits - 1, len(ids), FALSE_HITS) < FALSE_ALARM:
            share = (n_hits / len(ids) - FALSE_HITS) / (1 - FALSE_HITS)
            raise ValueError(
                f"About {share:.0%} of the labels in groups are those of groups that fit has seen, "
                "and a guarantee from them would be false. Calibrate on other groups, or if these "
                "are others, give them new labels."
            )


def _labels_and_means(rows: Rows, groups: Any) -> tuple[list[Any] | None, Floats | None]:
    if groups is None or rows.groups is None:
        return None, None
    labels = encode_labels(groups, "groups")[0]
    labels = [int(v) if isinstance(v, float) and v % 1 == 0 else v for v in labels]
    y = rows.y if rows.y.dtype.kind == "f" else encode_labels(rows.y, "y")[1]
    means = np.bincount(rows.groups, y) / np.maximum(np.bincount(rows.groups), 1)
    is_numbered = any(labels == list(range(first, first + len(labels))) for first in (0, 1))
    return labels, means if is_numbered else None


def _are_other_groups(old: Floats | None, new: Floats | None) -> bool:
    """Whether groups that are just numbered in both calls have unrelated labels."""
    if old is None or new is None:
        return False
    count = min(len(old), len(new))
    a, b = (rankdata(means[:count]) - (count + 1) / 2 for means in (old, new))
    # Groups with equal means, as in a balanced design, show nothing either way.
    return bool(a @ b * math.sqrt(count) < _SAME_GROUPS * math.sqrt((a @ a) * (b @ b)))


# A model that changes.


class ModelWatch:
    """Notices a model that no longer answers as it did when its rule was set.

    It asks about a few rows again. A pickle leaves those out, so after loading it watches the
    model's arrays until the first rows come, and from then on those rows.
    """

    def __init__(self, model: Any, task: Task) -> None:
        self._model, self._task, self._was_changed = model, task, False
        self._arrays: set[int] = set()
        #: Rows, and the answers to them. A confidence that is drawn at random harms no guarantee.
        self._probe: tuple[Any, NDArray[Any], Floats | None] | None = None

    @classmethod
    def of(cls, model: Any, task: Task, rows: Rows) -> "ModelWatch":
        """Watch the rows whose answers change most readily: errors, and then doubtful ones."""
        shakiest = np.lexsort((rows.outputs.baseline, rows.losses))[::-1][:_ROWS_ASKED_TWICE].copy()
        X = take_rows(rows.X, shakiest)
        if not _agree(rows.outputs.predictions[shakiest], task.read(model, X).predictions):
            raise ValueError(
                "the estimator predicts differently when it is asked about the same rows again, "
                "so predict would not return the predictions that accept judges. Turn off its "
                "randomness, and any dependence on the batch."
            )
        (watch := cls(model, task)).start(X)
        return watch

    def start(self, X: Any) -> None:
        """Take rows of X to watch, unless there are as many already."""
        count = min(count_rows(X), _ROWS_WATCHED)
        if self._probe is not None and count <= len(self._probe[1]):
            return
        self._was_changed = self.has_changed(self._model)
        X = take_rows(X, np.arange(count))
        X = copy.deepcopy(X) if isinstance(X, list) else X  # The user may edit those rows later.
        first: Outputs = self._task.read(self._model, X)
        is_steady = _agree(first.baseline, self._task.read(self._model, X).baseline)
        self._probe = X, first.predictions, first.baseline if is_steady else None

    def has_changed(self, model: Any) -> bool:
        if self._was_changed or self._probe is None:
            return self._was_changed or bool(self._arrays and self._arrays - _checksums(model))
        X, predictions, baseline = self._probe
        outputs = self._task.read(model, X)
        is_same = baseline is None or _agree(baseline, outputs.baseline)
        return not (is_same and _agree(predictions, outputs.predictions))

    def __getstate__(self) -> tuple[Any, Task, bool]:
        return self._model, self._task, self.has_changed(self._model)

    def __setstate__(self, state: tuple[Any, Task, bool]) -> None:
        self._model, self._task, self._was_changed = state
        self._arrays, self._probe = _checksums(self._model), None


def _agree(before: NDArray[Any], after: NDArray[Any]) -> bool:
    finite = before[np.isfinite(before)]
    if before.dtype.kind != "f" or len(finite) == 0:
        return np.array_equal(before, after)
    tolerance = _SPREAD_TOLERANCE * np.ptp(finite)
    return np.allclose(after, before, _SIZE_TOLERANCE, tolerance, equal_nan=True)


def _checksums(model: Any) -> set[int]:
    """Return a checksum of the start of each array of real numbers, and of a booster's splits."""
    found = set()

    class Walker(pickle.Pickler):
        def persistent_id(self, held: Any) -> int | None:
            if type(held).__name__ == "Booster":
                held = np.array(tree_thresholds(held))
            elif type(held).__name__ in ("Tensor", "Parameter"):
                held = held.detach().flatten()[:4096].float().cpu().numpy()
            if not isinstance(held, np.ndarray) or held.dtype.kind != "f":
                return None
            found.add(zlib.crc32(np.asarray(held).flat[:4096].tobytes()))
            return 0

    with contextlib.suppress(Exception):  # Another pickler may have saved what this one cannot.
        Walker(io.BytesIO()).dump(model)
    return found
