"""A table of further numbers and categories, as columns for a linear score."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats, as_array, as_real, is_missing
from solver._base.errors import Names, describe_column, non_finite_error, warn
from solver._base.tables import Column, Table, holds_lists, is_sparse, stack_lists
from solver._learning.folds import RowIndices

# A rarer category, or a longer list of them, adds more noise to a score than it explains.
_LEAST_CATEGORY_ROWS, _MOST_CATEGORIES = 5, 64


@dataclass(frozen=True)
class Features:
    """The caller's columns: floats with NaN where a value is missing, or objects to be matched."""

    columns: list[NDArray[Any]]
    names: Names | None

    @classmethod
    def of(cls, values: Any, name: str) -> Features:
        if is_sparse(values):
            raise TypeError(f"{name} must be dense, but is sparse; convert it with toarray()")
        if (table := Table.of(values, name)) is not None:
            given, names = list(table.columns()), table.names_of_numbers()
        else:
            given, names = _columns_of_array(values, name), None
        flat: list[Column] = []
        for column in given:
            is_wide = holds_lists(column.values)
            flat += map(Column, stack_lists(column.values, name).T) if is_wide else [column]
        if not flat:
            raise ValueError(f"{name} has no columns")
        if len(flat[0].values) == 0:
            raise ValueError(f"{name} has no rows")
        return cls([_read(column, index, names) for index, column in enumerate(flat)], names)

    def __len__(self) -> int:
        return len(self.columns[0])

    def take(self, rows: RowIndices | slice) -> Features:
        return Features([column[rows] for column in self.columns], self.names)


@dataclass(frozen=True)
class Encoding:
    """How one column becomes numbers: by its common categories, or else as it is."""

    categories: tuple[Any, ...] | None

    @classmethod
    def learn(cls, features: Features, index: int) -> Encoding:
        column = features.columns[index]
        if column.dtype.kind == "f":
            return cls(None)
        counts = Counter(value for value in column if not is_missing(value))
        common = counts.most_common(_MOST_CATEGORIES)
        categories = tuple(value for value, count in common if count >= _LEAST_CATEGORY_ROWS)
        if not categories:
            warn(
                f"{_where(index, features.names)} has no value that recurs often enough to learn "
                "from, so it is left out. Free text goes in as embeddings."
            )
        return cls(categories)

    def encode(self, features: Features, index: int) -> Floats:
        """Return the number (NaN if missing) and whether it is missing, or one-hot columns."""
        column, where = features.columns[index], _where(index, features.names)
        if self.categories is None:
            numbers = _as_numbers(column, where)
            return np.column_stack([numbers, np.isnan(numbers)])
        values = column.tolist()
        present = [value for value in values if not is_missing(value)]
        found, known = ({isinstance(v, str) for v in each} for each in (present, self.categories))
        if found and known and found.isdisjoint(known):
            warn(
                f"{where} holds values such as {present[0]!r}, but fitting saw ones such as "
                f"{self.categories[0]!r}. They count as an unknown category."
            )
        code_of = {category: code for code, category in enumerate(self.categories)}
        codes = np.array([code_of.get(value, -1) for value in values])
        return np.asarray(codes[:, None] == np.arange(len(code_of)), dtype=np.float64)


def _columns_of_array(values: Any, name: str) -> list[Column]:
    # NumPy would turn the numbers in rows such as [0.5, "web"] into text.
    is_rows = isinstance(values, list | tuple) and np.ndim(values[:1]) == 2
    array = as_array(values, name)
    if is_rows and array.dtype.kind == "U":
        array = np.array(values, dtype=object)
    if array.ndim == 1:
        return [Column.of(values) if hasattr(values, "to_numpy") else Column(array)]
    if array.ndim != 2:
        raise ValueError(f"{name} must have shape (rows, columns), got {array.shape}")
    return list(map(Column, array.T))


def _read(column: Column, index: int, names: Names | None) -> NDArray[Any]:
    values = column.values
    has_text = values.dtype.kind == "O" and any(isinstance(v, str | bytes) for v in values)
    if column.is_categorical or has_text or values.dtype.kind in "UST":
        return np.fromiter(map(_savable, values.astype(object)), dtype=object, count=len(values))
    return _as_numbers(values, _where(index, names))


def _savable(category: Any) -> Any:
    """Keep numbers and text. Any other category, such as an interval, goes by its text."""
    is_plain = isinstance(category, str | bytes | int | float | np.number | np.bool_)
    return category if is_plain or is_missing(category) else str(category)


def _as_numbers(values: NDArray[Any], where: str) -> Floats:
    if values.dtype.kind == "M":
        raise TypeError(
            f"{where} holds dates. New rows would lie beyond those that were certified, so leave "
            "it out, or turn it into a number that recurs, such as an age or the hour."
        )
    if values.dtype.kind == "m":
        numbers: Floats = values / np.timedelta64(1, "s")
    elif values.dtype.kind != "O":
        numbers = as_real(values, where).astype(np.float64)
    else:
        missing = np.fromiter(map(is_missing, values), dtype=bool, count=len(values))
        numbers = np.where(missing, np.nan, as_real(np.where(missing, 0, values), where))
    if np.isinf(numbers).any():
        raise non_finite_error(where, np.inf, [np.isinf(numbers).argmax()])
    return numbers


def _where(index: int, names: Names | None) -> str:
    return f"features {describe_column(index, names)}"
