"""The columns of whatever the user passes as X, and the numbers that their cells stand for."""

import datetime
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from solver._base.arrays import REAL_TYPES, Floats, as_array, is_missing
from solver._base.errors import RowTypeError, RowValueError
from solver._base.tables import Column, Table, holds_lists, is_list

_EPOCH = datetime.datetime(1970, 1, 1)
_TIME_TYPES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)


def columns_of(X: Any, is_ragged: bool) -> list[Column]:
    """Return the columns of X. A ragged list is one column, even where its rows line up."""
    if (table := Table.of(X, "X")) is not None:
        return list(table.columns())
    if isinstance(X, list | tuple):
        array = _from_list(X, is_ragged)
    else:
        array = X.toarray() if sparse.issparse(X) else as_array(X, "X")
    if array.ndim == 1 and hasattr(X, "to_numpy"):  # A series knows more of its type than NumPy.
        return [Column.of(X)]
    return [Column(values) for values in array.reshape(len(array), -1).T]


def is_rectangular(rows: Any) -> bool:
    if not all(isinstance(row, list | tuple | np.ndarray) for row in rows):
        return False
    return len({row.shape if isinstance(row, np.ndarray) else (len(row),) for row in rows}) == 1


def holds_numbers(values: NDArray[Any]) -> bool:
    """Whether every cell is missing, or is a number, a date, a time or a duration."""
    if values.dtype.kind != "O":
        return values.dtype.kind in "biufmM"
    return all(map(_is_number, {type(v): v for v in values if not is_missing(v)}.values()))


def holds_strings(values: NDArray[Any]) -> bool:
    """Whether every cell is missing, or is text or a number."""
    if values.dtype.kind != "O":
        return values.dtype.kind in "UST"
    return all(isinstance(v, (str, bytes, *REAL_TYPES)) or is_missing(v) for v in values)


def list_length(values: NDArray[Any]) -> int | None:
    """Return the length of a column's lists, if all have the same one and hold numbers."""
    if not holds_lists(values):
        return None
    shapes = set()
    for cell in values:
        if not is_missing(cell):
            if not is_list(cell) or not holds_numbers(entries := _entries(cell)):
                return None
            shapes.add(entries.shape)
    return (math.prod(shapes.pop()) or None) if len(shapes) == 1 else None


def as_floats(values: NDArray[Any]) -> Any:
    """Return numbers, with NaN for a missing one. Times count in seconds, and dates from 1970."""
    if values.dtype.kind in "mM":
        return _seconds(values)
    if values.dtype.kind in "biuf":
        return values
    return [_as_float(cell, row) for row, cell in enumerate(values.tolist())]


def lists_as_floats(values: NDArray[Any], length: int) -> Floats:
    """Return one row for each list, of NaN where the list is missing."""
    matrix = np.full((len(values), length), np.nan)
    for row, cell in enumerate(values):
        if is_missing(cell):
            continue
        if not is_list(cell) or len(entries := _entries(cell)) != length:
            raise RowValueError(
                "X has something else at", row, f", in a column that held lists of {length} in fit"
            )
        is_plain = entries.dtype.kind != "O"
        matrix[row] = as_floats(entries) if is_plain else [_as_float(v, row) for v in entries]
    return matrix


def _from_list(rows: Any, is_ragged: bool) -> NDArray[Any]:
    """Keep each cell's own type, where NumPy would turn numbers beside strings into strings."""
    if is_ragged or not is_rectangular(rows):
        return np.fromiter(rows, dtype=object, count=len(rows))
    return np.array(rows, dtype=None if isinstance(rows[0], np.ndarray) else object)


def _entries(cell: Any) -> NDArray[Any]:
    try:
        entries = as_array(cell, "X").ravel()
    except ValueError:  # Its own lists differ in length.
        return np.fromiter(cell, dtype=object)
    return entries if entries.dtype.kind in "biufmM" else entries.astype(object)


def _is_number(cell: Any) -> bool:
    return isinstance(_point(cell), REAL_TYPES + _TIME_TYPES)


def _point(cell: Any) -> Any:
    """Return the start of a pandas period, the middle of an interval, or else the cell itself."""
    kind = type(cell).__name__
    return cell.start_time if kind == "Period" else cell.mid if kind == "Interval" else cell


def _as_float(cell: Any, row: int) -> float:
    if is_missing(cell):
        return math.nan
    cell = _point(cell)
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return float(_seconds(cell))
    if isinstance(cell, REAL_TYPES):
        return float(cell)
    if isinstance(cell, _TIME_TYPES):
        return _as_duration(cell).total_seconds()
    raise RowTypeError(f"X has {cell!r} at", row, ", in a column that held numbers in fit")


def _as_duration(cell: Any) -> datetime.timedelta:
    """Return a moment's distance from 1970 in UTC, and a time of day's from midnight."""
    if isinstance(cell, datetime.timedelta):
        return cell
    if isinstance(cell, datetime.time):
        cell = datetime.datetime.combine(_EPOCH, cell)
    elif not isinstance(cell, datetime.datetime):
        cell = datetime.datetime.combine(cell, datetime.time())
    duration: datetime.timedelta = cell - _EPOCH.replace(tzinfo=cell.tzinfo and datetime.UTC)
    return duration


def _seconds(times: Any) -> Any:
    since_epoch = times - np.datetime64(0, "s") if times.dtype.kind == "M" else times
    return since_epoch / np.timedelta64(1, "s")
