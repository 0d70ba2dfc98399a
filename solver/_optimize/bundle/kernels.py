"""The bundle method's linear algebra.

These are loops and not BLAS calls, because BLAS would wake threads that then spin against the
oracle's, and because most vectors here are too short to repay a NumPy call.
"""

import math

import numpy as np
from numpy.typing import NDArray

from solver._base.checks import Floats
from solver._base.jit import kernel


@kernel(reorder_sums=True, inner=True)
def _dot(rows: Floats, row: int, vector: Floats, size: int) -> float:
    total = 0.0
    for j in range(size):
        total += rows[np.uint64(row), j] * vector[j]
    return total


@kernel(reorder_sums=True, inner=True)
def _add(rows: Floats, row: int, factor: float, vector: Floats, size: int) -> None:
    for j in range(size):
        vector[j] += factor * rows[np.uint64(row), j]


@kernel()
def orthogonalize(basis: Floats, rank: int, size: int, coordinates: Floats) -> float:
    """Make `basis[rank]` a unit vector orthogonal to the rows above; return its length before.

    The components removed are added to `coordinates`. A vector in their span becomes zero.
    """
    vector = basis[rank]
    length = math.sqrt(_dot(basis, rank, vector, size))
    independent, passes = False, 0
    # A pass that removes most of the vector leaves too much rounding error; twice is enough.
    while not independent and passes < 2:
        for row in range(rank):
            component = _dot(basis, row, vector, size)
            coordinates[row] += component
            _add(basis, row, -component, vector, size)
        before, length = length, math.sqrt(_dot(basis, rank, vector, size))
        independent, passes = length > 0.5 * before, passes + 1
    factor = 1.0 / length if independent else 0.0
    for j in range(size):
        vector[j] *= factor
    return length if independent else 0.0


@kernel()
def step_on_simplex(
    L: Floats,
    n_active: int,
    active: NDArray[np.int64],
    intercepts: Floats,
    weights: Floats,
    work: Floats,
) -> tuple[int, float, float]:
    """Move `weights` towards the minimizer on the active points' affine hull, until one is zero.

    Returns that one's place in `active` (or -1), the share of the way gone, and the multiplier of
    the weights' sum. `work[0]` ends as the minimizer's mixture, in the coordinates of Q.
    """
    mixture, target = work[0], work[1]
    squares = cross = 0.0
    for k in range(n_active):
        pivot = L[k, k]
        mixture[k] = free = (intercepts[active[k]] - _dot(L, k, mixture, k)) / pivot
        target[k] = unit = (1.0 - _dot(L, k, target, k)) / pivot
        squares += unit * unit
        cross += unit * free
    level = (1.0 - cross) / squares
    for k in range(n_active):
        target[k] = mixture[k] = mixture[k] + level * target[k]
    step, leaving = 1.0, -1
    for back in range(n_active):
        k = n_active - 1 - back
        target[k] = aim = target[k] / L[k, k]
        _add(L, k, -aim, target, k)
        weight = weights[active[k]]
        if aim < 0.0 and weight <= step * (weight - aim):
            step, leaving = weight / (weight - aim), k
    for k in range(n_active):
        index = active[k]
        weight = weights[index] + step * (target[k] - weights[index])
        weights[index] = weight if weight > 0.0 and k != leaving else 0.0
    return leaving, step, level


@kernel()
def remove_point(
    active: NDArray[np.int64], leaving: int, n_left: int, size: int, Q: Floats, L: Floats
) -> None:
    """Delete a row of `L`, and make it triangular again with Givens rotations."""
    for k in range(leaving, n_left):
        below = k + 1
        active[k] = active[below]
        a, b = L[below, k], L[below, below]
        radius = math.sqrt(a * a + b * b)
        cosine, sine = a / radius, b / radius
        left, right = np.uint64(k), np.uint64(below)
        for row in range(below, n_left + 1):
            a, b = L[row, left], L[row, right]
            L[row, left], L[row, right] = cosine * a + sine * b, cosine * b - sine * a
        for j in range(size):
            a, b = Q[left, j], Q[right, j]
            Q[left, j], Q[right, j] = cosine * a + sine * b, cosine * b - sine * a
        for j in range(below):
            L[left, j] = L[right, j]


@kernel()
def correct_by_pairs(
    probes: Floats,
    updates: Floats,
    inverse_products: Floats,
    order: NDArray[np.int64],
    memo: Floats,
    vector: Floats,
) -> None:
    """One loop of the L-BFGS recursion. The first starts from a zero `memo` and fills it."""
    for pair in order:
        component = inverse_products[pair] * _dot(probes, pair, vector, len(vector))
        _add(updates, pair, memo[pair] - component, vector, len(vector))
        memo[pair] = component
