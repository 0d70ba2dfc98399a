"""Products with a dense matrix: read in its stored dtype, centred on the fly, summed in float64.

`weights` and `sums` have one row per label, whose last entry is the bias if they are wider than
the matrix. Without `labels`, every row uses their first row.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.checks import Floats
from solver._base.jit import kernel

Array = NDArray[Any]

# Column-major kernels work on this many rows at a time, so that their vector stays in cache.
_TILE = 2048


@kernel(reorder_sums=True)
def matvec_by_rows(
    X: Array, start: int, centre: Floats, labels: Array | None, weights: Floats, out: Floats
) -> None:
    width = X.shape[1]
    for i in range(len(out)):
        row, label = np.uint64(start + i), np.uint64(labels[i] if labels is not None else 0)
        score = 0.0
        for j in range(width):
            score += (X[row, j] - centre[j]) * weights[label, j]
        out[i] = score + weights[label, width] if labels is not None else score


@kernel(reorder_sums=True)
def rmatvec_by_rows(
    X: Array, start: int, centre: Floats, labels: Array | None, slope: Floats, sums: Floats
) -> None:
    width = X.shape[1]
    for i in range(len(slope)):
        row, label = np.uint64(start + i), np.uint64(labels[i] if labels is not None else 0)
        factor = slope[i]
        for j in range(width):
            sums[label, j] += factor * (X[row, j] - centre[j])
        if labels is not None:
            sums[label, width] += factor


@kernel(reorder_sums=True)
def matvec_by_columns(
    X: Array, start: int, centre: Floats, labels: Array | None, weights: Floats, out: Floats
) -> None:
    width, first = X.shape[1], np.uint64(start)
    for tile in range(0, len(out), _TILE):
        low, high = np.uint64(tile), np.uint64(min(tile + _TILE, len(out)))
        for i in range(low, high):
            out[i] = weights[labels[i], width] if labels is not None else 0.0
        for j in range(width):
            shift, weight = centre[j], weights[0, j]
            if labels is not None:
                for i in range(low, high):
                    out[i] += (X[first + i, j] - shift) * weights[labels[i], j]
            else:
                for i in range(low, high):
                    out[i] += (X[first + i, j] - shift) * weight


@kernel(reorder_sums=True)
def rmatvec_by_columns(
    X: Array, start: int, centre: Floats, labels: Array | None, slope: Floats, sums: Floats
) -> None:
    width, first = X.shape[1], np.uint64(start)
    for tile in range(0, len(slope), _TILE):
        low, high = np.uint64(tile), np.uint64(min(tile + _TILE, len(slope)))
        for j in range(width):
            shift = centre[j]
            if labels is not None:
                for i in range(low, high):
                    sums[labels[i], j] += slope[i] * (X[first + i, j] - shift)
            else:
                total = 0.0
                for i in range(low, high):
                    total += slope[i] * (X[first + i, j] - shift)
                sums[0, j] += total
    if labels is not None:
        for row in range(len(labels)):
            sums[labels[row], width] += slope[row]
