"""A log of decisions as an audit reads it: partly labelled, and perhaps in groups."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from solver._base.checks import Floats, as_column, as_losses, as_real, is_missing
from solver._base.labels import Codes, encode_labels
from solver._base.types import LabelsLike, VectorLike
from solver.selective._groups import shares_of_group
from solver.selective._looks import Look, looks_at
from solver.selective._sequential import Stream, first_alarm


@dataclass(frozen=True)
class Log:
    """Some rows of a log, in its order. Every array has one entry for each of them."""

    rows: Codes
    #: The probability that the row is accepted.
    accepted: Floats
    #: NaN where nobody labelled the row.
    losses: Floats
    #: The first row of its group, which names the group and gives it its place in the order.
    groups: Codes
    #: Its part of its whole group.
    shares: Floats
    #: With groups, the past states of the whole log that alarms are tested on.
    looks: list[Look] | None = None

    @classmethod
    def of(cls, accepted: Floats, losses: VectorLike | None, groups: LabelsLike | None) -> Self:
        rows = np.arange(len(accepted))
        known = np.full(len(rows), np.nan) if losses is None else _as_partial(losses, len(rows))
        if groups is None:
            return cls(rows, accepted, known, rows, np.ones(len(rows)))
        _, codes = encode_labels(groups, "groups", len(rows))
        _, first_rows = np.unique(codes, return_index=True)
        named = first_rows[codes]
        return cls(rows, accepted, known, named, shares_of_group(codes), looks_at(named))

    def take(self, rows: Codes | slice) -> Self:
        return replace(self, **{k: v[rows] for k, v in vars(self).items() if k != "looks"})

    @property
    def judged(self) -> Floats:
        """How far each row counts towards the selective risk."""
        return np.where(np.isnan(self.losses), 0.0, self.accepted)

    def stream(self, values: Floats, counted: Floats) -> Stream:
        """Sum the values over each group. `counted` is how far each row counts, from 0 to 1."""
        weights = self.shares * counted
        kept = np.flatnonzero(weights)
        kept = kept[np.argsort(self.groups[kept], kind="stable")]
        starts = np.flatnonzero(np.diff(self.groups[kept], prepend=-1))
        return Stream(
            np.maximum.accumulate(np.maximum.reduceat(self.rows[kept], starts)),
            np.add.reduceat(weights[kept], starts),
            np.add.reduceat(weights[kept] * values[kept], starts),
        )

    def alarm_row(self, ratios: Floats, counted: Floats, bound: float, level: float) -> int | None:
        """Return the row at which "the mean ratio is at most 1" was refuted, as `first_alarm`."""
        if self.looks is None:
            return first_alarm(self.stream(ratios, counted), bound, level)
        for look in self.looks:
            seen = slice(np.searchsorted(self.rows, look.rows[-1]))
            if not counted[seen].any():
                continue
            past = replace(self.take(seen), shares=1 / look.sizes[self.groups[seen]])
            row = first_alarm(past.stream(ratios[seen], counted[seen]), bound, level * look.part)
            if row is not None:
                return int(look.rows[np.searchsorted(look.rows, row, side="right")])
        return None


def _as_partial(losses: VectorLike, n_rows: int) -> Floats:
    """Return checked losses, with NaN for every kind of missing value."""
    if isinstance(losses, np.ma.MaskedArray):
        losses = np.where(np.ma.getmaskarray(losses), np.nan, losses.data)
    column = as_column(losses, "losses", n_rows)
    if column.dtype.kind == "O":
        missing = np.array([is_missing(value) for value in column])
    else:
        missing = np.isnan(as_real(column, "losses"))
    return np.where(missing, np.nan, as_losses(np.where(missing, 0, column)))
