"""The score's own numeric view of X. The user's model always gets X itself.

The encoding is unsupervised and separate from the user's pipeline, whose steps have seen the
targets of the rows that the score learns from.
"""

import datetime
import itertools
import math
import numbers
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import config_context
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

from solver._base.arrays import REAL_TYPES, Floats, as_array, is_missing
from solver._base.errors import RowTypeError, RowValueError, describe_column, warn
from solver._base.tables import Column, Table, holds_lists, is_list
from solver.estimators._rows import count_rows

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


Method = TypeVar("Method", bound=Callable[..., Any])

# Sparse input up to this width costs little as a dense matrix, and can then be centred.
_NARROW = 64
_MAX_CATEGORIES = 32
_MAX_WORDS = 2000
# Squares of the first must fit float64, and products of the second float32.
_LARGEST_VALUE = 1e150
_LARGEST_Z_SCORE = 1e6


def with_array_output(method: Method) -> Method:
    """Have our own transformers return arrays, whatever the user's are set to return."""
    wrapped: Method = config_context(transform_output="default")(method)
    return wrapped


class FeatureEncoder:
    """Turns arrays, sparse matrices, tables and documents into finite, scaled numbers.

    Columns that hold no numbers, times, strings or equally long lists of numbers are left out,
    with a warning.
    """

    #: The length of the lists in those numeric columns that hold lists.
    _lengths: Mapping[int, int] = {}

    @with_array_output
    def __init__(self, X: Any) -> None:
        self._sparse_scaler = None
        if sparse.issparse(X) and X.shape[1] > _NARROW:
            self._sparse_scaler = MaxAbsScaler().fit(_finite_csr(X))
            return
        self._is_ragged = isinstance(X, list | tuple) and not is_rectangular(X)
        columns = columns_of(X, self._is_ragged)
        self._n_columns = len(columns)
        self._numeric: list[int] = []
        self._strings = {}
        lengths, left_out = {}, []
        for j, column in enumerate(columns):
            if not column.is_categorical and holds_numbers(column.values):
                self._numeric.append(j)
            elif column.is_categorical or holds_strings(column.values):
                self._strings[j] = _string_encoder(_as_strings(column))
            elif length := list_length(column.values):
                self._numeric.append(j)
                lengths[j] = length
            else:
                left_out.append(j)
        self._lengths = lengths
        self._numbers = None
        if self._numeric:
            self._numbers = _Numbers(self._numeric_matrix(columns), self._bounds()[:-1])
        if left_out:
            _warn_of_left_out(X, left_out)

    @with_array_output
    def transform(self, X: Any) -> Any:
        """Return a dense array, or a CSR matrix for wide sparse input and for text."""
        if self._sparse_scaler is not None:
            scaled = self._sparse_scaler.transform(_finite_csr(X))
            np.clip(scaled.data, -_LARGEST_Z_SCORE, _LARGEST_Z_SCORE, out=scaled.data)
            return scaled
        columns = columns_of(X, self._is_ragged)
        if len(columns) != self._n_columns:
            raise ValueError(f"X has {len(columns)} columns, but fitting saw {self._n_columns}")
        blocks = [encode(_as_strings(columns[j])) for j, encode in self._strings.items()]
        if self._numbers is not None:
            blocks.insert(0, self._numbers(self._numeric_matrix(columns)))
        return side_by_side(blocks) if blocks else np.empty((count_rows(X), 0))

    def _bounds(self) -> list[int]:
        """Where each numeric column starts in their matrix, and where the last one ends."""
        return [0, *itertools.accumulate(self._lengths.get(j, 1) for j in self._numeric)]

    def _numeric_matrix(self, columns: list[Column]) -> Floats:
        """Return the numeric columns as floats, with NaN for whatever is not a finite number."""
        bounds = self._bounds()
        values = np.empty((len(columns[0].values), bounds[-1]))
        for j, (start, stop) in zip(self._numeric, itertools.pairwise(bounds), strict=True):
            if j in self._lengths:
                values[:, start:stop] = lists_as_floats(columns[j].values, self._lengths[j])
            else:
                values[:, start] = as_floats(columns[j].values)
        values[np.isinf(values)] = np.nan
        return np.clip(values, -_LARGEST_VALUE, _LARGEST_VALUE, out=values)


def side_by_side(blocks: list[Any]) -> Any:
    """Join blocks of columns. The result is sparse if any block is."""
    if any(map(sparse.issparse, blocks)):
        return sparse.hstack([sparse.csr_matrix(block) for block in blocks], format="csr")
    return np.hstack(blocks)


class _Numbers:
    """Standardizes columns. A missing value becomes the mean, and sets a flag of its own."""

    def __init__(self, values: Floats, starts: list[int]) -> None:
        missing = np.isnan(values)
        # A missing list needs one flag, not one for each of its entries.
        self._flagged = missing.any(axis=0) & np.isin(np.arange(values.shape[1]), starts)
        values[:, missing.all(axis=0)] = 0.0
        self._scaler = StandardScaler(copy=False).fit(values)

    def __call__(self, values: Floats) -> Floats:
        values = self._scaler.transform(values)
        missing = np.isnan(values)
        values[missing] = 0.0
        np.clip(values, -_LARGEST_Z_SCORE, _LARGEST_Z_SCORE, out=values)
        return np.hstack([values, missing[:, self._flagged]])


class _Categories:
    """One flag for each of the commonest values."""

    def __init__(self, counts: Counter[str]) -> None:
        common = counts.most_common(_MAX_CATEGORIES)
        self._index = {value: j for j, (value, _) in enumerate(common)}

    def __call__(self, strings: list[str]) -> Floats:
        codes = np.array([self._index.get(value, -1) for value in strings])
        flags: Floats = np.equal.outer(codes, np.arange(len(self._index))).astype(np.float64)
        return flags


def _string_encoder(strings: list[str]) -> Callable[[list[str]], Any]:
    counts = Counter(strings)
    several_words = sum(len(value.split()) > 1 for value in counts)
    if len(counts) <= _MAX_CATEGORIES or 2 * several_words < len(counts):
        return _Categories(counts)
    words = TfidfVectorizer(token_pattern=r"\w+|[^\w\s]", max_features=_MAX_WORDS).fit(strings)
    encode: Callable[[list[str]], Any] = words.transform
    return encode


def _warn_of_left_out(X: Any, columns: list[int]) -> None:
    names = None if (table := Table.of(X, "X")) is None else table.names
    warn(
        f"The uncertainty score leaves out {', '.join(describe_column(j, names) for j in columns)} "
        "of X. It reads numbers, dates, times, strings, categories and equally long lists of "
        "numbers. Convert other columns to those, if they say where the model errs."
    )


def _as_strings(column: Column) -> list[str]:
    return [_as_string(value) for value in column.values.tolist()]


def _as_string(value: Any) -> str:
    if is_missing(value):
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    # A missing value turns a column of integers into floats, which must not rename a category.
    return str(float(value) if isinstance(value, numbers.Real) else value)


def _finite_csr(X: Any) -> Any:
    matrix = sparse.csr_matrix(X, dtype=np.float64, copy=True)
    np.nan_to_num(matrix.data, copy=False, posinf=0.0, neginf=0.0)
    # Rebuilding picks 32-bit indices where they fit, the only ones that trees accept.
    return sparse.csr_matrix((matrix.data, matrix.indices, matrix.indptr), shape=matrix.shape)
