"""Kernels for the ridge regressions of all labels, which `blocks.py` lays out.

Block h holds the rows `order[starts[0, h]:starts[0, h + 1]]`. Its square matrix begins at
`starts[1, h]` and is read in its lower triangle;
if it is tall, its copy of the features begins at `starts[2, h]`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.checks import Floats
from solver._base.jit import kernel

Array = NDArray[Any]


@kernel()
def solve_blocks(
    first: int,
    stop: int,
    targets: Floats,
    importance: Floats,
    strength: float,
    order: Array,
    starts: Array,
    factors: Floats,
    copies: Array,
    weights: Floats,
    out: Floats,
) -> None:
    """For blocks `first:stop`, write `(K + diag(strength / importance))^-1 targets` to `out`.

    K is the Gram matrix of the rows. A tall block leaves its weights in its row of `weights`.
    """
    width = weights.shape[1]
    for h in range(first, stop):
        rows, vector = order[starts[0, h] : starts[0, h + 1]], weights[h]
        factor, copy = factors[starts[1, h] :], copies[starts[2, h] :]
        if len(rows) <= width:
            for i in range(len(rows)):
                vector[i] = targets[rows[i]]
            _substitute(factor, vector, len(rows))
            for i in range(len(rows)):
                out[rows[i]] = vector[i]
        else:
            for i in range(len(rows)):
                out[rows[i]] = importance[rows[i]] * targets[rows[i]]
            _sum_rows(copy, rows, out, vector)
            _substitute(factor, vector, width)
            _subtract_fits(copy, rows, importance, vector, out)
            for i in range(len(rows)):
                out[rows[i]] /= strength


@kernel()
def block_energy(
    slope: Floats, order: Array, starts: Array, grams: Floats, copies: Array, vector: Floats
) -> float:
    """Return `slope' K slope`. `vector` is scratch, as long as a block is wide."""
    energy = 0.0
    for h in range(starts.shape[1] - 1):
        rows = order[starts[0, h] : starts[0, h + 1]]
        if len(rows) <= len(vector):
            for i in range(len(rows)):
                vector[i] = slope[rows[i]]
            for i in range(len(rows)):
                row = starts[1, h] + i * len(rows)
                energy += vector[i] * (2 * _dot(grams, row, vector, i) + grams[row + i] * vector[i])
        else:
            _sum_rows(copies[starts[2, h] :], rows, slope, vector)
            for entry in vector:
                energy += entry * entry
    return energy


@kernel(inner=True, reorder_sums=True)
def _dot(matrix: Array, start: int, vector: Floats, size: int) -> float:
    total = 0.0
    for j in range(np.uint64(size)):
        total += matrix[np.uint64(start) + j] * vector[j]
    return total


@kernel(inner=True, reorder_sums=True)
def _add_multiple(matrix: Array, start: int, multiple: float, vector: Floats, size: int) -> None:
    for j in range(np.uint64(size)):
        vector[j] += multiple * matrix[np.uint64(start) + j]


@kernel(inner=True, reorder_sums=True)
def _sum_rows(copy: Array, rows: Array, multiples: Floats, vector: Floats) -> None:
    """Four rows at a time, which share the loads and stores of `vector`."""
    width, odd = len(vector), len(rows) % 4
    for j in range(width):
        vector[j] = 0.0
    for i in range(odd):
        _add_multiple(copy, i * width, multiples[rows[i]], vector, width)
    for i in range(odd, len(rows), 4):
        a, b = multiples[rows[i]], multiples[rows[i + 1]]
        c, d = multiples[rows[i + 2]], multiples[rows[i + 3]]
        p, q, r, s = _four_rows(copy, i, width)
        for j in range(width):
            vector[j] += a * p[j] + b * q[j] + c * r[j] + d * s[j]


@kernel(inner=True, reorder_sums=True)
def _subtract_fits(
    copy: Array, rows: Array, importance: Floats, vector: Floats, out: Floats
) -> None:
    """Backwards, to begin with the rows that `_sum_rows` has left in the cache."""
    width, odd = len(vector), len(rows) % 4
    for i in range(len(rows) - 4, odd - 1, -4):
        p, q, r, s = _four_rows(copy, i, width)
        a = b = c = d = 0.0
        for j in range(width):
            a, b = a + p[j] * vector[j], b + q[j] * vector[j]
            c, d = c + r[j] * vector[j], d + s[j] * vector[j]
        for k, fit in enumerate((a, b, c, d)):
            out[rows[i + k]] -= importance[rows[i + k]] * fit
    for i in range(odd):
        out[rows[i]] -= importance[rows[i]] * _dot(copy, i * width, vector, width)


@kernel(inner=True)
def _four_rows(copy: Array, first: int, width: int) -> tuple[Array, Array, Array, Array]:
    start = first * width
    return copy[start:], copy[start + width :], copy[start + 2 * width :], copy[start + 3 * width :]


@kernel(inner=True)
def _substitute(factor: Floats, vector: Floats, size: int) -> None:
    """Solve `L L' x = vector` in place."""
    for i in range(size):
        vector[i] = (vector[i] - _dot(factor, i * size, vector, i)) / factor[i * size + i]
    for i in range(size - 1, -1, -1):
        vector[i] /= factor[i * size + i]
        _add_multiple(factor, i * size, -vector[i], vector, i)
