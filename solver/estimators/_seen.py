"""What voids a guarantee: rows that were seen before, and a model that has changed."""

import copy
import math
import pickle
import zlib
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.stats import binom, rankdata

from solver._base.arrays import Floats, is_missing
from solver._base.labels import encode_labels
from solver._learning.folds import RowIndices
from solver.estimators._encoding import (
    as_floats,
    columns_of,
    holds_numbers,
    list_length,
    lists_as_floats,
)
from solver.estimators._rows import map_blocks, take_rows
from solver.estimators._sample import LabelledRows, Sample
from solver.estimators._tasks import Task

Hashes = NDArray[np.uint64]


def row_hashes(X: Any, y: NDArray[Any]) -> Hashes:
    """Return the sum of a hash of each cell and its column. Numbers count as float32 values.

    A zero adds nothing, so a sparse row has the hash of its dense form.
    """
    of_X = np.concatenate(map_blocks(lambda block, _: _block_hashes(block), X))
    return of_X + _column_hashes(y, -1)


def text_hashes(cells: Any) -> Hashes:
    """Return a 32-bit hash of each cell."""
    return np.array([zlib.crc32(_as_bytes(cell)) for cell in cells], dtype=np.uint64)


def _block_hashes(X: Any) -> Hashes:
    if sparse.issparse(X):
        X = X.copy()
        X.sum_duplicates()
        totals = np.append(np.uint64(0), _mix(_bits(X.data), X.indices).cumsum())
        sums: Hashes = np.diff(totals[X.indptr])
        return sums
    if type(X) is np.ndarray and X.dtype.kind in "biuf":
        return _matrix_hashes(X.reshape(len(X), -1))
    if not hasattr(X, "shape") and not hasattr(X, "to_numpy"):
        X = [X[row] for row in range(len(X))]  # A data set of the user's own may be no array.
    columns = columns_of(X, is_ragged=False)
    hashes: Hashes = np.sum([_column_hashes(c.values, j) for j, c in enumerate(columns)], axis=0)
    return hashes


def _column_hashes(values: NDArray[Any], column: int) -> Hashes:
    if holds_numbers(values):
        return _mix(_bits(as_floats(values)), column)
    if length := list_length(values):
        return _mix(_matrix_hashes(lists_as_floats(values, length)), column)
    return _mix(text_hashes(values.tolist()), column)


def _matrix_hashes(matrix: NDArray[Any]) -> Hashes:
    hashes: Hashes = _mix(_bits(matrix), np.arange(matrix.shape[1])).sum(axis=1)
    return hashes


def _bits(numbers: Any) -> Hashes:
    with np.errstate(over="ignore", under="ignore"):
        values = np.asarray(numbers, dtype=np.float32) + np.float32(0)  # -0.0 becomes 0.0.
    values[np.isnan(values)] = np.nan  # NaN has many bit patterns.
    return values.view(np.uint32).astype(np.uint64)


def _mix(bits: Hashes, columns: Any) -> Hashes:
    """Scramble each value with its column, by SplitMix64's steps. Zero stays zero."""
    mixed = bits ^ (np.asarray(columns).astype(np.uint64) << np.uint64(32))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return np.where(bits == 0, np.uint64(0), mixed)


def _as_bytes(cell: Any) -> bytes:
    if isinstance(cell, str | int | float | dict | list | tuple) and not is_missing(cell):
        return str(cell).encode(errors="replace")
    try:
        # The text of any other object may be its address, which a later object can have too.
        return b"" if is_missing(cell) else pickle.dumps(cell)
    except (pickle.PicklingError, TypeError, AttributeError):
        return b""


# Noticing calibration rows that `fit` has seen, among new rows that may repeat old ones by chance.
#
# If old and new rows are independent draws from one distribution, the copies of any row fall on the
# two sides like coin tosses. Rows that are used again are on both sides far more often than that.

# The chance that independent rows are taken for old ones. A higher one needs fewer rows to notice.
_FALSE_ALARM = 1e-6
# Fewer repeats than this share of the new rows hardly move the risk that the rule is tested on.
_HARMLESS_SHARE = 0.025
# Only the lowest hashes are kept. They are a random sample, and of the same rows on both sides.
_MAX_HASHES = 100_000
# The standard errors of correlation from which groups with the same numbers are the same groups.
_SAME_GROUPS = 3.0


@dataclass(frozen=True)
class _Tally:
    """The lowest distinct hashes in rising order, and a number for each."""

    hashes: Hashes
    values: NDArray[Any]

    @classmethod
    def of(cls, hashes: Hashes, values: NDArray[Any] | None = None) -> "_Tally":
        """The number is the mean of `values`, or without them the count."""
        distinct, index, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        numbers = counts if values is None else np.bincount(index, values) / counts
        return cls(distinct[:_MAX_HASHES].copy(), numbers[:_MAX_HASHES].copy())

    def beside(self, other: "_Tally", absent: float) -> tuple[Floats, Floats]:
        """Return both numbers for each hash, as far as both tallies reach."""
        both = np.union1d(self.hashes, other.hashes)[:_MAX_HASHES]
        return self._at(both, absent), other._at(both, absent)

    def _at(self, hashes: Hashes, absent: float) -> Floats:
        places = np.minimum(np.searchsorted(self.hashes, hashes), len(self.hashes) - 1)
        return np.where(self.hashes[places] == hashes, self.values[places], float(absent))


@dataclass(frozen=True)
class SeenRows:
    """Hashes of the rows and the groups that a fit has seen."""

    counts: _Tally
    #: Each group's mean label.
    groups: _Tally | None
    are_groups_numbered: bool

    @classmethod
    def of(cls, rows: LabelledRows) -> "SeenRows":
        hashes = row_hashes(rows.X, rows.y)
        if rows.groups is None or rows.group_labels is None:
            return cls(_Tally.of(hashes), None, False)
        # Copies inside one group are no independent draws, so they count once.
        pairs = np.column_stack([hashes, rows.groups.astype(np.uint64)])
        counts = _Tally.of(np.unique(pairs, axis=0)[:, 0])
        labels = [int(v) if isinstance(v, float) and v % 1 == 0 else v for v in rows.group_labels]
        y = rows.y if rows.y.dtype.kind == "f" else encode_labels(rows.y, "y")[1]
        is_numbered = any(labels == list(range(first, first + len(labels))) for first in (0, 1))
        return cls(counts, _Tally.of(text_hashes(labels)[rows.groups], y), is_numbered)

    def overlap_with(self, rows: LabelledRows) -> str | None:
        """Say how `rows` overlap with these, or return None if they look new."""
        new = SeenRows.of(rows)
        old_counts, new_counts = self.counts.beside(new.counts, absent=0)
        if _repeat_beyond_chance(old_counts, new_counts):
            share = new_counts[old_counts > 0].sum() / new_counts.sum()
            return f"{share:.0%} of the rows in X and y are rows that fit has seen"
        if self.groups is None or new.groups is None:
            return None
        old_means, new_means = self.groups.beside(new.groups, absent=np.nan)
        is_shared = ~np.isnan(old_means + new_means)
        share = is_shared.sum() / max(np.isfinite(new_means).sum(), 1)
        # Groups that are just numbered 0, 1, 2, ... in both calls may still be other groups.
        may_be_others = self.are_groups_numbered and new.are_groups_numbered
        if share < _HARMLESS_SHARE or (
            may_be_others and not _correlate(old_means[is_shared], new_means[is_shared])
        ):
            return None
        return f"{share:.0%} of the labels in groups are those of groups that fit has seen"


def fingerprint(X: Any, y: NDArray[Any]) -> int | None:
    """Return a hash of the very objects, or None if they cannot be pickled."""
    try:
        return int(joblib.hash((X, y), coerce_mmap=True), 16)
    except (pickle.PicklingError, TypeError, AttributeError):
        return None


def _repeat_beyond_chance(old: Floats, new: Floats) -> bool:
    """Whether too many distinct rows are on both sides, or are there equally often."""
    copies, is_old = old + new, old.sum() / (old + new).sum()
    repeats = copies > 1
    on_both_sides = (old * new > 0, 1 - is_old**copies - (1 - is_old) ** copies)
    equally_often = (old == new, binom.pmf(copies / 2, copies, is_old))
    for happened, chances in (on_both_sides, equally_often):
        found, expected, trials = happened[repeats].sum(), chances[repeats].sum(), repeats.sum()
        # Equal chances give a count the widest spread, so this tail is on the safe side.
        if found - expected > _HARMLESS_SHARE * np.count_nonzero(new) and (
            binom.sf(found - 1, trials, np.clip(expected / trials, 0, 1)) < _FALSE_ALARM
        ):
            return True
    return False


def _correlate(first: Floats, second: Floats) -> bool:
    a, b = (rankdata(values) - (len(values) + 1) / 2 for values in (first, second))
    return bool(a @ b * math.sqrt(len(a)) > _SAME_GROUPS * math.sqrt((a @ a) * (b @ b)))


# More rows notice a smaller change. The first number is paid once, and the second in each `accept`.
_ROWS_ASKED_TWICE = 256
_ROWS_KEPT = 16
# A share of the answers' spread, and one of their size. A float32 model's rounding, which differs
# between batches and machines, stays below their sum.
_SPREAD_TOLERANCE = 1e-3
_SIZE_TOLERANCE = 1e-5


@dataclass(frozen=True)
class ModelProbe:
    """A few calibration rows, and the model's answers to them."""

    X: Any
    predictions: NDArray[Any]
    #: None for a confidence that is drawn at random, which harms no guarantee.
    baseline: Floats | None

    @classmethod
    def of(cls, model: Any, task: Task, sample: Sample) -> "ModelProbe":
        X = take_rows(sample.features, _shakiest(sample, _ROWS_KEPT))
        if isinstance(X, list):  # It still holds the user's own rows, which may be edited later.
            X = copy.deepcopy(X)
        first, second = task.read(model, X), task.read(model, X)
        is_steady = _agree(first.baseline, second.baseline)
        return cls(X, first.predictions, first.baseline if is_steady else None)

    def recognizes(self, model: Any, task: Task) -> bool:
        outputs = task.read(model, self.X)
        return _agree(self.predictions, outputs.predictions) and (
            self.baseline is None or _agree(self.baseline, outputs.baseline)
        )


def repeats_its_predictions(model: Any, task: Task, sample: Sample) -> bool:
    """Whether the model predicts the same for rows that come again, in another order."""
    rows = _shakiest(sample, _ROWS_ASKED_TWICE)
    again = task.read(model, take_rows(sample.features, rows))
    return _agree(sample.outputs.predictions[rows], again.predictions)


def _shakiest(sample: Sample, count: int) -> RowIndices:
    """Return the rows whose answers change most readily: errors, and then doubtful ones."""
    return np.lexsort((sample.outputs.baseline, sample.losses))[::-1][:count].copy()


def _agree(before: NDArray[Any], after: NDArray[Any]) -> bool:
    finite = before[np.isfinite(before)]
    if before.dtype.kind != "f" or len(finite) == 0:
        return np.array_equal(before, after)
    tolerance = _SPREAD_TOLERANCE * np.ptp(finite)
    return np.allclose(after, before, _SIZE_TOLERANCE, tolerance, equal_nan=True)
