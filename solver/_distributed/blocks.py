"""Cutting and joining blocks of rows, and their checksums."""

import zlib
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from solver._base.tables import is_sparse


def overlaps(sources: Sequence[int], targets: Sequence[int]) -> list[list[tuple[int, int, int]]]:
    """Given two lists of chunk sizes, make each target of (source, start, stop) pieces."""
    source_bounds, target_bounds = np.cumsum([0, *sources]), np.cumsum([0, *targets])
    cuts = np.union1d(source_bounds, target_bounds)
    owners = np.searchsorted(source_bounds, cuts[:-1], side="right") - 1
    starts, stops = cuts[:-1] - source_bounds[owners], cuts[1:] - source_bounds[owners]
    pieces = list(zip(owners.tolist(), starts.tolist(), stops.tolist(), strict=True))
    return [pieces[first:last] for first, last in pairwise(np.searchsorted(cuts, target_bounds))]


def cut_rows(vector: Any, start: int, stop: int) -> Any:
    return np.asanyarray(vector)[start:stop]


def join_rows(*pieces: Any) -> Any:
    return _join(pieces, axis=0)


def join_columns(*pieces: Any) -> Any:
    return _join(pieces, axis=1)


def checksum(*arrays: Any) -> int:
    """Of the values in float32, since their last bits may depend on the machine that made them."""
    total = 0
    for array in arrays:
        if array is not None:
            total = zlib.crc32(np.ascontiguousarray(array, np.float32).data, total)
    return total


def _join(pieces: tuple[Any, ...], axis: int) -> Any:
    if any(map(is_sparse, pieces)):
        from scipy import sparse

        stack = sparse.hstack if axis else sparse.vstack
        return stack([sparse.csr_array(piece) for piece in pieces], format="csr")
    # Masks are kept, so that a masked value is still refused.
    is_masked = any(isinstance(piece, np.ma.MaskedArray) for piece in pieces)
    return (np.ma.concatenate if is_masked else np.concatenate)(pieces, axis=axis)
