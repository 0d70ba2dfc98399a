"""The bundle method's inner problem: a small QP on the simplex, solved again after each change."""

import math
import sys

import numpy as np

from solver._base.checks import Floats
from solver._optimize.bundle import kernels


class SimplexQp:
    """Minimizes `|weights @ points|^2 / 2 - weights @ intercepts` by warm-started active sets.

    The active points are kept as `L @ Q`, and these factors are updated. So the Gram matrix, whose
    squared condition number would ruin badly scaled problems, is never formed. Column 0 of `points`
    holds a constant, the anchor, which turns affine independence into linear independence.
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
            leaving, step, level = kernels.step_on_simplex(
                self._L, self._n_active, self._active, intercepts, self.weights, self._work
            )
            if leaving >= 0:
                if step == 0 and self._active[leaving] == entered:
                    tolerance = math.inf  # It only entered by rounding error; do not cycle.
                self._n_active -= 1
                kernels.remove_point(self._active, leaving, self._n_active, size, self._Q, self._L)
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
        length = kernels.orthogonalize(self._Q, row, size, self._L[row])
        # A dependent point sends the step far along the null direction, until another leaves.
        self._L[row, row] = max(length, sys.float_info.epsilon * math.sqrt(point.dot(point)))
        self._active[row] = index
        self._n_active += 1
