"""The cutting planes, their model's minimizer, and the lower bound that they prove."""

import math

import numpy as np

from solver._base.checks import Floats
from solver._optimize.bundle import kernels
from solver._optimize.bundle.simplex_qp import SimplexQp

_FIRST_CAPACITY = 48
MOST_PLANES = 768
# Long planes are kept in smaller numbers: their slopes and basis stay within this many bytes.
_MOST_BYTES = 512 * 2**20
_FEWEST_PLANES = 12
# OpenBLAS wakes its threads for a longer vector or a larger matrix. A single row is a vector.
_SERIAL_LENGTH, _SERIAL_SIZE = 10_000, 200_000


class Planes:
    """A bounded set of planes `<slope, theta> + offset`, each below the risk.

    For weights w on the simplex, `w @ offsets - |w @ slopes|^2 / (2 C)` is a lower bound on
    min F. A QP finds the best weights in the coordinates of an orthonormal basis of the slopes, so
    its cost does not depend on the length of theta. The bound is then computed from the slopes
    themselves, and holds however inexact the weights are. Planes do not depend on C.
    """

    def __init__(self, dimension: int) -> None:
        self._dimension = dimension
        self._most = min(MOST_PLANES, max(_FEWEST_PLANES, _MOST_BYTES // (16 * dimension)))
        self._unit = 0.0  # Of the QP's coordinates; keeps their squares in range.
        self._clock = 0
        self._allocate(min(_FIRST_CAPACITY, self._most))

    def __len__(self) -> int:
        return self._count

    def add(self, slope: Floats, offset: float) -> None:
        if self._count == len(self._offsets):
            self._make_room()
        if not self._unit:
            self._unit = float(np.abs(slope).max())
        index, rank = self._count, self._rank
        self._slopes[index], self._offsets[index] = slope, offset
        self._last_used[index] = self._clock
        np.divide(slope, self._unit or 1.0, out=self._basis[rank])
        point = self._qp.points[index]
        length = kernels.orthogonalize(self._basis, rank, self._dimension, point[1:])
        if length > 0 and rank < self._dimension:
            point[rank + 1] = length
            self._rank += 1
        self._count += 1

    def lower_bound(
        self, C: float, magnitude: float, tolerance: float, slope_error: Floats | float = 0.0
    ) -> float:
        """Minimize the model to within `tolerance`; `magnitude` is the objective's rough size."""
        count, unit = self._count, self._unit or 1.0
        anchor = math.sqrt(C / unit) * math.sqrt(magnitude / unit) or 1.0
        weights, offsets = self._qp.weights[:count], self._offsets[:count]
        scale = C / unit
        if not self._qp.solve(
            offsets / unit * scale, self._rank + 1, anchor, tolerance / unit * scale
        ):
            return -math.inf
        self._clock += 1
        self._last_used[:count][weights > 0] = self._clock
        slope = _mix(weights, self._slopes)
        longest = np.abs(slope, out=slope)
        longest += slope_error
        longest /= math.sqrt(C)
        return float(weights @ offsets) - dot(longest, longest) / 2

    def minimizer(self, C: float) -> Floats:
        """The minimizer of the model that `lower_bound` last solved."""
        mixture = self._qp.mixture[1 : self._rank + 1]
        return _mix(mixture * (-self._unit / C), self._basis)

    def _allocate(self, capacity: int) -> None:
        self._count = self._rank = 0
        self._slopes = np.empty((capacity, self._dimension))
        self._basis = np.empty((min(capacity, self._dimension + 1), self._dimension))
        self._offsets = np.empty(capacity)
        self._last_used = np.zeros(capacity, np.int64)
        self._qp = SimplexQp(capacity, min(capacity, self._dimension) + 1)

    def _make_room(self) -> None:
        """Drop idle planes. If most are in use, grow; at the limit, aggregate the lightest."""
        capacity = len(self._offsets)
        if 2 * np.count_nonzero(self._qp.weights) > capacity:
            capacity = min(2 * capacity, self._most)
        order = np.lexsort((-self._last_used, -self._qp.weights))
        kept, dropped = np.split(order, [2 * capacity // 3])
        lightest = self._qp.weights[dropped]
        if lightest.any():
            # A mixture of planes is a plane, and this one keeps the present bound.
            mixture = np.zeros(self._count)
            mixture[dropped] = lightest / lightest.sum()
            slope = _mix(mixture, self._slopes)
            self._slopes[dropped[0]], self._offsets[dropped[0]] = slope, mixture @ self._offsets
            self._qp.weights[dropped[0]] = lightest.sum()
            kept = np.append(kept, dropped[0])
        slopes, offsets = self._slopes, self._offsets
        weights, last_used = self._qp.weights[kept], self._last_used[kept]
        del self._basis
        self._allocate(capacity)
        for index in kept:
            self.add(slopes[index], offsets[index])
        self._qp.weights[: len(kept)], self._last_used[: len(kept)] = weights, last_used


def _mix(weights: Floats, rows: Floats) -> Floats:
    """A weighted sum of the first rows, without waking BLAS threads."""
    rows = rows[: len(weights)]
    is_small = rows.shape[1] <= _SERIAL_LENGTH and rows.size <= _SERIAL_SIZE
    mixed: Floats = weights.dot(rows) if is_small else np.einsum("i,ij", weights, rows)
    return mixed


def dot(u: Floats, v: Floats) -> float:
    """A dot product that wakes no BLAS threads, as `u @ v` does on long vectors."""
    return float(u.dot(v) if len(u) <= _SERIAL_LENGTH else np.einsum("i,i", u, v))
