"""Anderson acceleration of a fixed-point iteration `point += move(point)`."""

import math

import numpy as np

from solver._base.checks import Floats
from solver._optimize.serial import dot, mix

# Near the optimum the iterates spiral, and each turn that is removed takes two past moves.
_MEMORY = 12
# Keeps the least-squares problem solvable when past moves are alike.
_RIDGE = 1e-10
# While the iterates drift, moves hardly change, and cancelling them would take a wild leap.
_CAUTION = 1e-3
# An extrapolation is undone if it lengthens the next move by more than this factor.
_MOST_GROWTH = 2.0


class Anderson:
    """Mixes recent iterates so that their moves cancel, in the norm with the weights `metric`."""

    def __init__(self, metric: Floats) -> None:
        self._roots = np.sqrt(metric)
        self._move_changes, self._end_changes = np.zeros((2, _MEMORY, len(metric)))
        self._gram = np.empty((_MEMORY, _MEMORY))
        self._forget()

    def _forget(self) -> None:
        self._n_changes = 0
        self._last: tuple[Floats, Floats, float] | None = None

    def next_point(self, point: Floats, move: Floats) -> Floats:
        end, move = point + move, move * self._roots
        length = math.sqrt(dot(move, move))
        last, self._last = self._last, (end, move, length)
        if last is None:
            return end
        last_end, last_move, last_length = last
        if self._n_changes and not length <= _MOST_GROWTH * last_length:
            self._forget()
            return last_end
        row, self._n_changes = self._n_changes % _MEMORY, self._n_changes + 1
        np.subtract(move, last_move, out=self._move_changes[row])
        np.subtract(end, last_end, out=self._end_changes[row])
        size = min(self._n_changes, _MEMORY)
        gram = self._gram[:size, :size]
        gram[row] = gram[:, row] = self._overlaps(self._move_changes[row], size)
        gram[row, row] += _RIDGE * gram[row, row] + _CAUTION * length**2
        shares = np.asarray(np.linalg.solve(gram, self._overlaps(move, size)), np.float64)
        return np.subtract(end, mix(shares, self._end_changes))

    def _overlaps(self, vector: Floats, size: int) -> Floats:
        """Of at least two rows, since BLAS would share out a single long one among threads."""
        return mix(vector, self._move_changes[: max(size, 2)].T)[:size]
