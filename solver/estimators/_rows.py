"""Rows of whatever the user passes as X, taken by position and kept in their own type."""

import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import _safe_indexing, check_array
from sklearn.utils.validation import validate_data

from solver._base.arrays import (
    Floats,
    MatrixLike,
    Shaped,
    SupportsArray,
    VectorLike,
    as_array,
    first_tensor,
    is_narrow,
    map_tensors,
    without_tensors,
)
from solver._base.errors import RowError, renumbered
from solver._base.tables import Table, check_names


class Model(Protocol):
    """A classifier or regressor in scikit-learn's conventions."""

    @property
    def predict(self) -> Callable[..., Any]: ...


class Splitter(Protocol):
    """A cross-validator, such as `KFold`."""

    @property
    def split(self) -> Callable[..., Any]: ...

    @property
    def get_n_splits(self) -> Callable[..., Any]: ...


#: One entry for each row: an array, a table, a sparse matrix, or a list of documents or records.
Inputs: TypeAlias = SupportsArray | Shaped | Sequence[object]
CrossValidation: TypeAlias = int | Splitter | Iterable[tuple[VectorLike, VectorLike]]
LossFunction: TypeAlias = Callable[[NDArray[Any], NDArray[Any]], VectorLike]
ClassificationLoss: TypeAlias = Literal["zero_one"] | MatrixLike | LossFunction


T = TypeVar("T")

# Larger blocks save calls of the model and the score; smaller ones save memory. A block of
# float64 takes 4 MB, and scoring holds about five copies of it.
_BLOCK_ENTRIES = 2**19
_CHUNK_ROWS = 8192
_LEAST_BLOCK_ROWS = 32


def as_rows(X: Any, model: Any = None) -> Any:
    """Return X in a form that can be indexed: itself, unless it is sparse or an odd array-like.

    A tensor loses its gradient, and bfloat16 becomes float32 unless `model` can read it.
    """
    if (tensor := first_tensor(X)) is not None:
        X = map_tensors(lambda each: each.detach(), X)
        if is_narrow(tensor) and not _can_read(model, X):
            X = map_tensors(lambda each: each.float(), X)
    if (table := Table.of(X, "X")) is not None:
        X = table.native
    if sparse.issparse(X):
        X = X.tocsr()
    if X is None or isinstance(X, str | bytes | dict | set) or np.isscalar(X):
        raise TypeError(
            f"X must be an array, a data frame or a list of rows, got {type(X).__name__}"
        )
    if not hasattr(X, "__getitem__") or not hasattr(X, "__len__"):
        X = as_array(X, "X")
    if getattr(X, "shape", None) == ():
        raise TypeError(f"X must hold rows, got {X!r}")
    if count_rows(X) == 0:
        raise ValueError("X has no rows")
    return X


def count_rows(X: Any) -> int:
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def take_rows(X: Any, rows: NDArray[np.intp] | slice) -> Any:
    # Older scikit-learn cannot index Arrow's tables and arrays.
    if hasattr(X, "take") and hasattr(X, "slice"):
        return X[rows] if isinstance(rows, slice) else X.take(rows)
    return _safe_indexing(X, rows)


def map_blocks(function: Callable[[Any, slice], T], X: Any, extra_width: int = 0) -> list[T]:
    """Return `function(block, rows)` for blocks of X, so that no copy of all X is ever needed.

    `extra_width` is how many more numbers a row the function holds. Errors name rows of X.
    """
    n_rows = count_rows(X)
    if n_rows <= _LEAST_BLOCK_ROWS or len(blocks := chunks(n_rows, _width(X) + extra_width)) == 1:
        return [function(X, slice(0, n_rows))]
    can_slice = hasattr(X, "shape") or isinstance(X, list | tuple)
    results = []
    for rows in blocks:
        block = take_rows(X, rows if can_slice else np.arange(rows.start, rows.stop))
        try:
            results.append(function(block, rows))
        except RowError as error:
            raise renumbered(error, rows.start) from None
    return results


def chunks(n_rows: int, width: int = 1) -> list[slice]:
    """Return slices that bound the memory of work on `width` numbers a row."""
    size = min(_CHUNK_ROWS, max(_LEAST_BLOCK_ROWS, _BLOCK_ENTRIES // max(width, 1)))
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def draw_for_rows(X: Any, seed: int) -> Floats:
    """Return uniform numbers that depend only on the seed, a row, and how often it came before."""
    seen: Counter[bytes] = Counter()
    digests = []
    for cells in _cells(X):
        row = hashlib.blake2b(repr(cells).encode(), digest_size=16).digest()
        seen[row] += 1
        digests.append(hashlib.blake2b(b"%d %d " % (seed, seen[row]) + row, digest_size=4).digest())
    return np.frombuffer(b"".join(digests), dtype="<u4").astype(np.float64) / 2**32


def check_columns(estimator: Any, X: Any, *, reset: bool) -> None:
    """Record or compare `n_features_in_` and `feature_names_in_`, which only tables have."""
    if reset:
        for name in ("n_features_in_", "feature_names_in_"):
            vars(estimator).pop(name, None)
    if len(getattr(X, "shape", ())) >= 2 or _is_list_of_number_rows(X):
        validate_data(estimator, X, reset=reset, skip_check_array=True)
    elif hasattr(estimator, "n_features_in_"):
        raise ValueError(
            f"X must be a table with {estimator.n_features_in_} columns, as it was in fit. "
            "Reshape your data: one row is X.reshape(1, -1)."
        )
    # scikit-learn checks only names that are text, and only in some libraries' tables.
    names = None if (table := Table.of(X, "X")) is None else table.names
    if reset:
        estimator._column_names = names
    else:
        check_names(getattr(estimator, "_column_names", None), names, "X")


def check_numbers(X: Any) -> None:
    """Refuse a numeric X that is no table of real numbers, where no model of the user's would."""
    if Table.of(X, "X") is not None:
        return
    X = without_tensors(X, "X")
    first = X[:1] if isinstance(X, list | tuple) else X
    if sparse.issparse(X) or np.asarray(first).dtype.kind in "biufc":
        check_array(X, accept_sparse=True, ensure_all_finite=False, allow_nd=True, input_name="X")


def _can_read(model: Any, X: Any) -> bool:
    try:
        model.predict(X[:1])
    except Exception:  # A model may refuse in any way, or not be fitted yet.
        return False
    return True


def _width(X: Any) -> int:
    """Return about how many numbers a row holds."""
    if sparse.issparse(X):
        return int(X.nnz // X.shape[0])
    if (table := Table.of(X, "X")) is not None:
        return len(table.names_of_numbers())
    row = X[0] if isinstance(X, list | tuple) else None
    if isinstance(row, list | tuple):
        return len(row)
    return int(math.prod(getattr(X, "shape", (1, *getattr(row, "shape", ())))[1:]))


def _cells(X: Any) -> Iterator[Any]:
    """Yield each row as plain Python values, which an array would abbreviate in print."""
    if sparse.issparse(X):
        X = X.sorted_indices()
        for start, end in itertools.pairwise(X.indptr):
            yield X.indices[start:end].tolist(), X.data[start:end].tolist()
    elif hasattr(X, "iter_rows"):  # As an array, a polars column's type depends on its nulls.
        yield from X.iter_rows()
    elif hasattr(X, "itercolumns"):  # And so does an Arrow column's.
        yield from map(list, zip(*(column.to_pylist() for column in X.columns), strict=True))
    else:
        for row in without_tensors(X, "X") if isinstance(X, list | tuple) else as_array(X, "X"):
            yield row.tolist() if isinstance(row, np.ndarray | np.generic) else row


def _is_list_of_number_rows(X: Any) -> bool:
    if not isinstance(X, list | tuple) or not isinstance(X[0], list | tuple | np.ndarray):
        return False
    return len({len(row) for row in X}) == 1 and not all(isinstance(cell, str) for cell in X[0])
