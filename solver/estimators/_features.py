"""The score's own numeric view of X. The user's model always gets X itself.

The encoding is unsupervised and separate from the user's pipeline, whose steps have seen the
targets of the rows that the score learns from.
"""

import numbers
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import MaxAbsScaler, StandardScaler
from sklearn.utils import _safe_indexing

from solver._base.checks import Floats, is_missing
from solver.estimators._rows import count_rows

Column = NDArray[Any]

# Sparse input up to this width costs little as a dense matrix, and can then be centred.
_NARROW = 64
_MAX_CATEGORIES = 32
_MAX_WORDS = 2000
# Squares of the first must fit float64, and products of the second float32.
_LARGEST_VALUE = 1e150
_LARGEST_Z_SCORE = 1e6


class FeatureEncoder:
    """Turns arrays, sparse matrices, data frames and documents into finite, scaled numbers.

    Columns that hold neither numbers, dates nor strings are left out.
    """

    def __init__(self, X: Any) -> None:
        self._sparse_scaler = None
        if sparse.issparse(X) and X.shape[1] > _NARROW:
            self._sparse_scaler = MaxAbsScaler().fit(_finite_csr(X))
            return
        self._is_ragged = isinstance(X, list | tuple) and not _is_rectangular(X)
        columns = _columns(X, self._is_ragged)
        self._n_columns = len(columns)
        kinds = [_kind(column) for column in columns]
        self._numeric = [j for j, kind in enumerate(kinds) if kind == "numbers"]
        self._numbers = _Numbers([columns[j] for j in self._numeric]) if self._numeric else None
        self._strings = {
            j: _string_encoder(columns[j]) for j, kind in enumerate(kinds) if kind == "strings"
        }

    def transform(self, X: Any) -> Any:
        """Return a dense array, or a CSR matrix for wide sparse input and for text."""
        if self._sparse_scaler is not None:
            scaled = self._sparse_scaler.transform(_finite_csr(X))
            np.clip(scaled.data, -_LARGEST_Z_SCORE, _LARGEST_Z_SCORE, out=scaled.data)
            return scaled
        columns = _columns(X, self._is_ragged)
        if len(columns) != self._n_columns:
            raise ValueError(f"X has {len(columns)} columns, but fitting saw {self._n_columns}")
        blocks = [encode(_as_strings(columns[j])) for j, encode in self._strings.items()]
        if self._numbers is not None:
            blocks.insert(0, self._numbers([columns[j] for j in self._numeric]))
        return side_by_side(blocks) if blocks else np.empty((count_rows(X), 0))


def side_by_side(blocks: list[Any]) -> Any:
    """Join blocks of columns. The result is sparse if any block is."""
    if any(map(sparse.issparse, blocks)):
        return sparse.hstack([sparse.csr_matrix(block) for block in blocks], format="csr")
    return np.hstack(blocks)


class _Numbers:
    """Standardizes columns. A missing value becomes the mean, and sets a flag of its own."""

    def __init__(self, columns: list[Column]) -> None:
        values = _as_matrix(columns)
        missing = np.isnan(values)
        self._flagged = missing.any(axis=0)
        values[:, missing.all(axis=0)] = 0.0
        self._scaler = StandardScaler(copy=False).fit(values)

    def __call__(self, columns: list[Column]) -> Floats:
        values = self._scaler.transform(_as_matrix(columns))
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


def _string_encoder(column: Column) -> Callable[[list[str]], Any]:
    strings = _as_strings(column)
    counts = Counter(strings)
    several_words = sum(len(value.split()) > 1 for value in counts)
    if len(counts) <= _MAX_CATEGORIES or 2 * several_words < len(counts):
        return _Categories(counts)
    words = TfidfVectorizer(token_pattern=r"\w+|[^\w\s]", max_features=_MAX_WORDS).fit(strings)
    encode: Callable[[list[str]], Any] = words.transform
    return encode


class _Categorical(np.ndarray[Any, Any]):
    """Marks a column whose data frame declares it categorical, even if it holds numbers."""


def _columns(X: Any, is_ragged: bool) -> list[Column]:
    if sparse.issparse(X):
        X = X.toarray()
    if hasattr(X, "columns"):
        return [_from_series(_safe_indexing(X, j, axis=1)) for j in range(X.shape[1])]
    if isinstance(X, list | tuple):
        X = _from_list(X, is_ragged)
    table = _from_series(X)
    return list(table.reshape(len(table), -1).T)


def _from_series(series: Any) -> Column:
    if str(getattr(series, "dtype", "")) == "category":
        return np.asarray(series, dtype=object).view(_Categorical)
    return np.asarray(series)


def _is_rectangular(rows: Any) -> bool:
    if not all(isinstance(row, list | tuple | np.ndarray) for row in rows):
        return False
    return len({row.shape if isinstance(row, np.ndarray) else (len(row),) for row in rows}) == 1


def _from_list(rows: Any, is_ragged: bool) -> Column:
    """Keep each cell's own type, where NumPy would turn numbers beside strings into strings."""
    if is_ragged or not _is_rectangular(rows):
        return np.fromiter(rows, dtype=object, count=len(rows))
    return np.array(rows, dtype=None if isinstance(rows[0], np.ndarray) else object)


def _kind(column: Column) -> str | None:
    if column.ndim > 1:  # A polars struct or array.
        return None
    if isinstance(column, _Categorical) or column.dtype.kind in "UST":
        return "strings"
    if column.dtype.kind in "biufmM":
        return "numbers"
    types = {type(value) for value in column if not is_missing(value)}
    if all(issubclass(kind, numbers.Real | np.bool_) for kind in types):
        return "numbers"
    if all(issubclass(kind, str | bytes | numbers.Real) for kind in types):
        return "strings"
    return None


def _as_matrix(columns: list[Column]) -> Floats:
    """Return the columns as floats, with NaN for whatever is not a finite number."""
    values = np.empty((len(columns[0]), len(columns)))
    for j, column in enumerate(columns):
        values[:, j] = _as_floats(column)
    values[np.isinf(values)] = np.nan
    return np.clip(values, -_LARGEST_VALUE, _LARGEST_VALUE, out=values)


def _as_floats(column: Column) -> Any:
    if column.dtype.kind in "mM":
        since_epoch = column - np.datetime64(0, "s") if column.dtype.kind == "M" else column
        return since_epoch / np.timedelta64(1, "s")
    if column.dtype.kind in "biuf":
        return column
    values = column.tolist()
    for row, value in enumerate(values):
        if not isinstance(value, numbers.Real | np.bool_) and not is_missing(value):
            raise TypeError(f"X has {value!r} at row {row}, in a column that held numbers in fit")
    return [np.nan if is_missing(value) else value for value in values]


def _as_strings(column: Column) -> list[str]:
    return [_as_string(value) for value in column.tolist()]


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
