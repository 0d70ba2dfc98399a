"""Hashes of rows that depend on their values, and not on the container or type that holds them."""

import pickle
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from solver._base.arrays import is_missing
from solver.estimators._columns import (
    as_floats,
    columns_of,
    holds_numbers,
    list_length,
    lists_as_floats,
)
from solver.estimators._rows import map_blocks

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
