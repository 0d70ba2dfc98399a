"""Rows of whatever the user passes as X, taken by position and kept in their own type."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import _safe_indexing, check_array
from sklearn.utils.validation import validate_data

from solver._base.checks import Floats, as_array

_CHUNK_ROWS = 8192


def as_rows(X: Any) -> Any:
    """Return X in a form that can be indexed: itself, unless it is sparse or an odd array-like."""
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


def take_rows(X: Any, rows: NDArray[np.intp]) -> Any:
    return _safe_indexing(X, rows)


def chunks(n_rows: int) -> list[slice]:
    """Return slices that bound the memory of work done row by row."""
    return [slice(start, start + _CHUNK_ROWS) for start in range(0, n_rows, _CHUNK_ROWS)]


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


def check_numbers(X: Any) -> None:
    """Refuse a numeric X that is no table of real numbers, where no model of the user's would."""
    first = X[:1] if isinstance(X, list | tuple) else X
    if not hasattr(X, "columns") and (
        sparse.issparse(X) or np.asarray(first).dtype.kind in "biufc"
    ):
        check_array(X, accept_sparse=True, ensure_all_finite=False, allow_nd=True, input_name="X")


def _cells(X: Any) -> Iterator[Any]:
    """Yield each row as plain Python values, which an array would abbreviate in print."""
    if sparse.issparse(X):
        X = X.sorted_indices()
        for start, end in itertools.pairwise(X.indptr):
            yield X.indices[start:end].tolist(), X.data[start:end].tolist()
    elif hasattr(X, "iter_rows"):  # As an array, a polars column's type depends on its nulls.
        yield from X.iter_rows()
    else:
        for row in X if isinstance(X, list | tuple) else np.asarray(X):
            yield row.tolist() if isinstance(row, np.ndarray | np.generic) else row


def _is_list_of_number_rows(X: Any) -> bool:
    if not isinstance(X, list | tuple) or not isinstance(X[0], list | tuple | np.ndarray):
        return False
    return len({len(row) for row in X}) == 1 and not all(isinstance(cell, str) for cell in X[0])
