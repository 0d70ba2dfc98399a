"""The bundle method's inner problem: a small QP on the simplex, solved again after each change."""

import math
import sys

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats
from solver._base.jit import kernel

# The bundle method's linear algebra.
#
# These are loops and not BLAS calls, because BLAS would wake threads that then spin against the
# oracle's, and because most vectors here are too short to repay a NumPy call.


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


class SimplexQp:
    """Minimizes `|weights @ points|^2 / 2 - weights @ intercepts` by warm-started active sets.

    The active points are kept as `L @ Q`, and these factors are updated. So the Gram matrix, whose
    squared condition number would ruin badly scaled problems, is never formed. Column 0 of `points`
    holds a constant, the anchor, which turns affine independence into linear independence.

    In its place, OSQP and Clarabel took 3 to 33 times as long, and DAQP 1.5 to 2.5 times, except on
    wide problems, where its bound fell short.
    """

    def __init__(self, capacity: int, size: int) -> None:
        self.points = np.zeros((capacity, size))
        self.weights = np.zeros(capacity)
        self.mixture = np.zeros(size)
        """`weights @ points`, computed from the factors without cancellation."""
        self._active = np.zeros(capacity, np.int64)
        self._n_active = 0
        self._Q, self._L = np.zeros((capacity, size)), np.zeros((capacity, capacity))
        self._work = np.zeros((2, capacity))
        self._anchor = 0.0

    def solve(self, intercepts: Floats, size: int, anchor: float, tolerance: float) -> bool:
        """Use the first `len(intercepts)` points and `size` columns; False if float64 overflowed.

        `anchor` is the rough length of the optimal mixture. A point enters only if its plane lies
        more than `tolerance` above the model.
        """
        if not self._anchor / 30 < anchor < self._anchor * 30 or not self._n_active:
            self._restart(anchor, len(intercepts), size)
        entered = -1
        for _ in range(20 + 4 * len(intercepts)):
            leaving, step, level = step_on_simplex(
                self._L, self._n_active, self._active, intercepts, self.weights, self._work
            )
            if leaving >= 0:
                if step == 0 and self._active[leaving] == entered:
                    tolerance = math.inf  # It only entered by rounding error; do not cycle.
                self._n_active -= 1
                remove_point(self._active, leaving, self._n_active, size, self._Q, self._L)
                continue
            self.mixture = self._work[0, : self._n_active].dot(self._Q[: self._n_active])
            heights = intercepts - self.points[: len(intercepts)].dot(self.mixture)
            heights[self._active[: self._n_active]] = -np.inf
            entered = int(heights.argmax())
            if not heights[entered] + level > tolerance:
                break
            self._enter(entered, size)
        total = self.weights.sum()
        if not 0 < total < math.inf:
            self.weights.fill(0.0)
            self._n_active = 0
            return False
        self.weights /= total
        return True

    def forget_factors(self) -> None:
        """Call after changing `points`. The next `solve` starts from `weights`."""
        self._n_active = 0

    def _restart(self, anchor: float, count: int, size: int) -> None:
        self.points[:, 0] = self._anchor = anchor
        if not self.weights.any():
            self.weights[count - 1] = 1.0
        self._n_active = 0
        for index in np.flatnonzero(self.weights):
            self._enter(int(index), size)

    def _enter(self, index: int, size: int) -> None:
        row, point = self._n_active, self.points[index]
        self._Q[row], self._L[row] = point, 0.0
        length = orthogonalize(self._Q, row, size, self._L[row])
        # A dependent point sends the step far along the null direction, until another leaves.
        self._L[row, row] = max(length, sys.float_info.epsilon * math.sqrt(point.dot(point)))
        self._active[row] = index
        self._n_active += 1
