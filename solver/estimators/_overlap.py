"""Noticing calibration rows that `fit` has seen, among new rows that may repeat old ones by chance.

If old and new rows are independent draws from one distribution, the copies of any row fall on the
two sides like coin tosses. Rows that are used again are on both sides far more often than that.
"""

import math
import pickle
from dataclasses import dataclass
from typing import Any

import joblib
import numpy as np
from numpy.typing import NDArray
from scipy.stats import binom, rankdata

from solver._base.arrays import Floats
from solver._base.labels import encode_labels
from solver.estimators._hashing import Hashes, row_hashes, text_hashes
from solver.estimators._labelled import LabelledRows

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
