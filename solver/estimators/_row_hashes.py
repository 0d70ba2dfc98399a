"""Hashes of rows. Pickles hold sums of them and decide ties by them, so they are frozen."""

import hashlib
import itertools
import pickle
import zlib
from collections import Counter
from collections.abc import Iterator
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from solver._base.arrays import Floats, as_array, is_missing, without_tensors
from solver._base.tables import Column
from solver.estimators._rows import Rows, as_table, count_rows

Hashes: TypeAlias = NDArray[np.uint64]


def row_hashes(X: Any) -> Hashes:
    """Return the sum of a hash of each cell and its column. Numbers count as float32 values.

    A zero adds nothing, so a sparse row has the hash of its dense form.
    """
    return np.asarray(sum(_column_hashes(X), np.zeros(count_rows(X), dtype=np.uint64)))


def labelled_hashes(rows: Rows) -> Hashes:
    return row_hashes(rows.X) + _cell_hashes(Column.of(rows.y), -1)


def request_keys(X: Any) -> Hashes:
    """Return hashes without the columns in which no value recurs: a retry may have a new id."""
    every, recurring = np.zeros((2, count_rows(X)), dtype=np.uint64)
    for hashes in _column_hashes(X):
        every += hashes
        if len(np.unique(hashes)) < 0.99 * len(hashes):
            recurring += hashes
    # A few kinds of row are not requests, but what is left of rows that are all different.
    return recurring if 20 * len(np.unique(recurring)) > len(recurring) else every


def _column_hashes(X: Any) -> Iterator[Hashes]:
    if not sparse.issparse(X):
        yield from (_cell_hashes(column, j) for j, column in enumerate(as_table(X).columns))
        return
    X = X.copy()
    X.sum_duplicates()
    yield np.diff(np.append(np.uint64(0), _mix(_bits(X.data), X.indices).cumsum())[X.indptr])


def _cell_hashes(column: Column, place: int) -> Hashes:
    numbers = column.numbers()
    if column.codes is None or not (
        any(isinstance(cell, str | bytes) for cell in column.levels)
        or not all(map(is_missing, column.cells()[np.isnan(numbers)]))
    ):
        return _mix(_bits(numbers), place)
    if length := column.list_length():
        return _mix(_mix(_bits(column.lists(length, "X")), np.arange(length)).sum(axis=1), place)
    return _mix(text_hashes(column.levels)[column.codes], place)


def text_hashes(cells: Any) -> Hashes:
    return np.array([zlib.crc32(_as_bytes(cell)) for cell in cells], dtype=np.uint64)


def _as_bytes(cell: Any) -> bytes:
    if isinstance(cell, str | int | float | dict | list | tuple) and not is_missing(cell):
        return str(cell).encode(errors="replace")
    try:
        # The text of any other object may be its address, which a later object can have too.
        return b"" if is_missing(cell) else pickle.dumps(cell)
    except (pickle.PicklingError, TypeError, AttributeError):
        return b""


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


def draw_for_rows(X: Any, seed: int, keeps_types: bool) -> Floats:
    """Return uniform numbers that depend only on the seed, a row, and how often it came before."""
    seen: Counter[bytes] = Counter()
    digests = []
    for cells in _cells(X) if keeps_types else map(_by_value, _cells(X)):
        row = hashlib.blake2b(repr(cells).encode(), digest_size=16).digest()
        seen[row] += 1
        digests.append(hashlib.blake2b(b"%d %d " % (seed, seen[row]) + row, digest_size=4).digest())
    return np.frombuffer(b"".join(digests), dtype="<u4").astype(np.float64) / 2**32


def _cells(X: Any) -> Iterator[Any]:
    """Yield each row as plain Python values, which an array would abbreviate in print."""
    if sparse.issparse(X):
        X = X.sorted_indices()
        for start, end in itertools.pairwise(X.indptr):
            yield X.indices[start:end].tolist(), X.data[start:end].tolist()
    elif hasattr(X, "iter_rows"):
        yield from X.iter_rows()
    elif hasattr(X, "itercolumns"):
        yield from map(list, zip(*(column.to_pylist() for column in X.columns), strict=True))
    else:
        for row in without_tensors(X, "X") if isinstance(X, list | tuple) else as_array(X, "X"):
            yield row.tolist() if isinstance(row, np.ndarray | np.generic) else row


def _by_value(cell: Any) -> Any:
    """Drop the types, which one missing value elsewhere in a column of integers would change."""
    if isinstance(cell, list | tuple | np.ndarray):
        return [_by_value(each) for each in cell]
    if isinstance(cell, dict):
        return sorted((str(key), _by_value(each)) for key, each in cell.items())
    if is_missing(cell):
        return None
    return float(cell) + 0.0 if isinstance(cell, Real | np.bool_) else str(cell)
