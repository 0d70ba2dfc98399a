"""From a table to numbers, for the guard and the estimators. Applying it needs NumPy alone.

An `Encoding` says which columns hold numbers and which categories, and a `Scaling` standardizes
the numbers. Each is learned from the rows that it is given, in any order, and keeps none of them.
Each works on one cell at a time, so a row's numbers never depend on its batch.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats
from solver._base.cells import NINES, as_category, as_float, meaning_of, stands_for_missing
from solver._base.errors import Names, RowTypeError
from solver._base.files import encode_float
from solver._base.labels import label_from_json, label_to_json
from solver._base.tables import Column, Table

# A column holds numbers if this share of its cells do. The others then count as missing.
_NUMERIC_SHARE = 0.8
# Whole numbers that are written as text, such as "01" and "02", name categories up to this many.
_MOST_TEXT_CODES = 32
# A value is a sentinel if it lies this many times the range of all others beyond them. A smaller
# figure finds more sentinels, and takes more of a heavy tail for them.
_SENTINEL_GAP = 10.0
# New values may pass the range of the old ones by this share of it, and are clipped there.
_MARGIN = 0.25
# The squares of larger values could overflow.
_LARGEST = 1e150


@dataclass(frozen=True)
class Encoding:
    """What each column of a table holds. One that gives no numbers or categories is not read."""

    names: Names | None
    #: How many numbers each column gives: 1, the length of its lists, or 0.
    widths: tuple[int, ...]
    #: Each column's categories, or None if it holds none.
    categories: tuple[tuple[Any, ...] | None, ...]

    @classmethod
    def learn(cls, table: Table, least_rows: int = 5, most_categories: int | None = 64) -> Encoding:
        """Keep only categories of `least_rows` rows: rarer ones are noise, and may be ids."""
        widths = tuple(map(_width, table.columns))
        categories = tuple(
            None if width else _common_categories(column, least_rows, most_categories)
            for column, width in zip(table.columns, widths, strict=True)
        )
        return cls(table.names, widths, categories)

    def read(self, table: Table) -> tuple[Floats, NDArray[np.int32]]:
        """Return the numbers, NaN where missing, and each categorical column's `codes_in`."""
        table = table.select(self.names, len(self.widths))
        numbers = np.empty((len(table), sum(self.widths)))
        codes = np.empty((len(table), len(self.widths) - self.categories.count(None)), np.int32)
        n_numbers = n_codes = 0
        for place, column in enumerate(table.columns):
            if (categories := self.categories[place]) is not None:
                codes[:, n_codes] = column.codes_in(categories, table.describe(place))
                n_codes += 1
            elif (width := self.widths[place]) == 1 and column.codes is None:
                numbers[:, n_numbers] = column.numbers()
            elif width:
                block = _numbers(column, width, table.describe(place))
                numbers[:, n_numbers : n_numbers + width] = block
            n_numbers += self.widths[place]
        return numbers, codes

    def to_dict(self) -> dict[str, Any]:
        categories = [
            None if each is None else [c if c is None else label_to_json(c) for c in each]
            for each in self.categories
        ]
        names = None if self.names is None else list(self.names)
        return {"names": names, "widths": list(self.widths), "categories": categories}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Encoding:
        categories = tuple(
            None if each is None else tuple(map(label_from_json, each))
            for each in saved["categories"]
        )
        names = None if saved["names"] is None else tuple(saved["names"])
        return cls(names, tuple(saved["widths"]), categories)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_dict, (self.to_dict(),)


def _width(column: Column) -> int:
    if column.is_categorical:
        return 0
    if column.codes is None:
        return 1
    if length := column.list_length():
        return length
    is_present = np.array([not stands_for_missing(cell) for cell in column.levels])
    numbers = np.array(
        [np.nan if _is_date_text(cell) else as_float(cell) for cell in column.levels]
    )
    counts = np.bincount(column.codes, minlength=len(numbers))
    are_codes = (
        len(numbers) <= _MOST_TEXT_CODES
        and all(isinstance(cell, str) and cell.isdigit() for cell in column.levels[is_present])
        and not any(isinstance(cell, str) for cell in column.levels[~is_present])
    )
    is_numeric = counts[~np.isnan(numbers)].sum() >= _NUMERIC_SHARE * counts[is_present].sum()
    return int(is_numeric and not (are_codes and is_present.any()))


def _is_date_text(cell: Any) -> bool:
    return isinstance(cell, str) and isinstance(meaning_of(cell), np.datetime64)


def _common_categories(column: Column, least_rows: int, most: int | None) -> tuple[Any, ...] | None:
    levels, codes = column.distinct()
    if not all(getattr(cell, "__hash__", None) or stands_for_missing(cell) for cell in levels):
        return None  # Dicts, or lists that make no matrix.
    counts: Counter[Any] = Counter()
    for cell, count in zip(levels, np.bincount(codes).tolist(), strict=True):
        counts[as_category(cell)] += count
    common = [cell for cell, count in counts.items() if count >= least_rows and cell is not None]
    return tuple(sorted(common, key=lambda cell: (-counts[cell], repr(cell)))[:most])


def _numbers(column: Column, width: int, name: str) -> Floats:
    if width > 1 or column.list_length():
        return column.lists(width, name)
    numbers = column.numbers()
    # Some odd cells are missing values. Many kinds of them, and nothing else, are another column.
    odd = [cell for cell in column.levels if not stands_for_missing(cell)]
    if len(odd) > 1 and np.isnan(numbers).all():
        raise RowTypeError.at(
            f"{name} held numbers in fitting, but has none now. It has {odd[0]!r}",
            [[cell is odd[0] for cell in column.cells()].index(True)],
        )
    return numbers[:, None]


def one_hot(codes: NDArray[Any], sizes: Sequence[int]) -> Any:
    """Return a SciPy CSR matrix with `sizes[j]` columns for column j. Negative codes set none."""
    from scipy import sparse

    is_known, starts = codes >= 0, np.cumsum([0, *sizes], dtype=np.int32)
    indices = (codes + starts[:-1])[is_known]
    ends = np.concatenate([[0], is_known.sum(axis=1).cumsum()])
    return sparse.csr_matrix((np.ones(len(indices)), indices, ends), (len(codes), int(starts[-1])))


@dataclass(frozen=True, eq=False)
class Scaling:
    """Standardizes columns. A sentinel such as -9999 counts as missing, and so becomes the mean."""

    #: Values beyond these are sentinels.
    floor: Floats
    ceiling: Floats
    #: Other values are clipped to these.
    low: Floats
    high: Floats
    mean: Floats
    scale: Floats
    #: Whether a value was missing in the rows that it was learned from.
    has_gaps: NDArray[np.bool_]

    @classmethod
    def learn(cls, numbers: Floats) -> Scaling:
        *limits, gaps = np.reshape([_column_scaling(column) for column in numbers.T], (-1, 7)).T
        return cls(*map(np.ascontiguousarray, limits), gaps > 0)  # type: ignore[call-arg]

    def __call__(self, numbers: Floats) -> tuple[Floats, NDArray[np.bool_]]:
        """Return finite standard scores, which are 0 where missing, and where that is."""
        missing = ~((numbers > self.floor) & (numbers < self.ceiling))
        scores = np.minimum(np.maximum(numbers, self.low), self.high)
        if (is_clipped := scores != numbers).any():
            missing[is_clipped] |= _is_nines(np.broadcast_to(numbers, scores.shape)[is_clipped])
        scores -= self.mean
        scores /= self.scale
        scores[missing] = 0.0
        return scores, missing

    def to_dict(self) -> dict[str, Any]:
        return {name: list(map(encode_float, array)) for name, array in vars(self).items()}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Scaling:
        arrays: Any = {
            field.name: np.array(list(map(float, saved[field.name]))) for field in fields(cls)
        }
        return cls(**arrays | {"has_gaps": arrays["has_gaps"] > 0})

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_dict, (self.to_dict(),)


def _is_nines(numbers: Floats) -> NDArray[np.bool_]:
    """These are sentinels by convention, so they need only lie outside the other values."""
    # For one row, this is many times quicker than np.isin.
    return np.asarray(NINES.take(NINES.searchsorted(numbers), mode="clip") == numbers)


def _column_scaling(column: Floats) -> tuple[float, ...]:
    values = np.sort(column[abs(column) < _LARGEST])  # Sorted, so that no sum depends on the order.
    distinct = np.unique(values)
    if len(plain := distinct[~_is_nines(distinct)]) > 1:
        distinct = plain
    if len(distinct) < 2:
        only = float(distinct[0]) if len(distinct) else 0.0
        return -_LARGEST, _LARGEST, only, only, only, 1.0, len(values) < len(column)
    first, last = _range_without_sentinels(distinct)
    # The extremes are some rows' own values, which a saved scaling must not give away.
    step = 2.0 ** max(math.frexp(last - first)[1] - 6, -1000)
    first, last = math.floor(first / step) * step, math.ceil(last / step) * step
    gap, margin = _SENTINEL_GAP * (last - first), _MARGIN * (last - first)
    low, high = first - margin, last + margin
    values = values[(values >= low) & (values <= high)]
    scale = float(values.std()) or 1.0
    return first - gap, last + gap, low, high, values.mean(), scale, len(values) < len(column)


def _range_without_sentinels(distinct: Floats) -> tuple[float, float]:
    """Grow the range of the middle values for as long as the next ones are near it.

    Each value counts once, so a sentinel is found however many rows hold it.
    """
    start, stop = len(distinct) // 4, len(distinct) - len(distinct) // 4
    if len(distinct) == 3:
        start = int(np.diff(distinct).argmin())
        stop = start + 2
    while True:
        first, last = float(distinct[start]), float(distinct[stop - 1])
        gap = _SENTINEL_GAP * (last - first)
        wider = (
            int(distinct.searchsorted(first - gap, "right")),
            int(distinct.searchsorted(last + gap)),
        )
        if wider[1] - wider[0] <= stop - start:
            return first, last
        start, stop = wider
