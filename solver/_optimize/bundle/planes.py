"""The cutting planes in memory, and the mixture of them that proves the highest bound."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats
from solver._base.linalg import dot, mix
from solver._optimize.bundle.qp import SimplexQp, orthogonalize
from solver._optimize.oracle import LazyDuals, Plane, mixed_duals
from solver._optimize.regularizer import ActiveSet, NonsmoothRegularizer, Regularizer

# No plane is dropped before there are this many. Room for long ones starts at this many entries,
# since fresh pages can take a short solve a tenth of its time.
_USUAL_CAPACITY, _FIRST_ENTRIES = 48, 2**19
MOST_PLANES = 768
# Long planes are kept in smaller numbers: their slopes and basis stay within this many bytes.
_MOST_BYTES = 512 * 2**20
_FEWEST_PLANES = 12


class View(NamedTuple):
    """How the QP sees a plane, so that the regularizer looks like `C/2 |x|^2` to it.

    The slope is `(slope[free] + linear_term) * stretch`. The other weights have the values
    `fixed`, so their terms join the intercept.
    """

    free: NDArray[np.intp] | slice
    stretch: Floats | float
    linear_term: Floats | float = 0.0
    fixed: Floats | None = None


class Planes:
    """A bounded set of planes, each below the risk. They do not depend on C.

    Any mixture of them, with `weights` on the simplex, is a plane below the risk too. A QP finds
    the mixture with the highest bound, `intercept - |slope|^2 / (2 C)`. It works in an orthonormal
    basis of the slopes, so its cost does not depend on the length of theta. The mixture is then
    formed from the slopes themselves, and is a valid plane however inexact the weights are.
    """

    def __init__(self, dimension: int) -> None:
        self._dimension = self._size = dimension
        self._most = min(MOST_PLANES, max(_FEWEST_PLANES, _MOST_BYTES // (16 * dimension)))
        self._view: View | None = None
        self._unit = 0.0  # Of the QP's coordinates; keeps their squares in range.
        self._clock = 0
        self._allocate(
            min(_USUAL_CAPACITY, self._most, max(_FEWEST_PLANES, _FIRST_ENTRIES // dimension))
        )

    def __len__(self) -> int:
        return self._count

    @property
    def weights(self) -> Floats:
        return self._qp.weights[: self._count]

    def add(self, plane: Plane) -> None:
        if self._count == len(self._intercepts):
            self._make_room()
        index = self._count
        self._slopes[index], self._intercepts[index] = plane.slope, plane.intercept
        error = plane.slope_error
        self._errors[index] = error.max() if isinstance(error, np.ndarray) else error
        self._duals.append(plane.duals)
        self._last_used[index] = self._clock
        self._count += 1
        self._place(index)

    def set_view(self, view: View) -> None:
        self._view, self._size = view, len(np.empty(self._dimension, bool)[view.free])
        self._rank = 0
        self._qp.points[: self._count] = 0.0
        self._qp.forget_factors()
        self._place(0)

    def optimize(self, C: float, magnitude: float, tolerance: float) -> bool:
        """Set the weights, to within `tolerance` of the highest bound; False if float64 overflowed.

        `magnitude` is the objective's rough size.
        """
        unit = self._unit or 1.0
        scale = C / unit
        anchor = math.sqrt(scale) * math.sqrt(magnitude / unit) or 1.0
        heights = self._heights[: self._count] / unit * scale
        if not self._qp.solve(heights, self._rank + 1, anchor, tolerance / unit * scale):
            return False
        self._clock += 1
        self._last_used[: self._count][self.weights > 0] = self._clock
        return True

    def set_weights(self, weights: Floats) -> None:
        self.weights[:] = weights
        self._qp.forget_factors()

    def mixture(self, weights: Floats | None = None) -> Plane:
        weights = self.weights if weights is None else weights
        count = len(weights)
        intercept, error = weights.dot(self._intercepts[:count]), weights.dot(self._errors[:count])
        duals = mixed_duals(weights, self._duals)
        return Plane(mix(weights, self._slopes), float(intercept), float(error), duals)

    def steepest(self, entries: NDArray[np.intp] | slice) -> Floats:
        """The largest size of some entries of the slope, among the planes."""
        return np.asarray(np.abs(self._slopes[: self._count, entries]).max(axis=0, initial=0.0))

    def highest_at(self, theta: Floats) -> float:
        heights = np.einsum("ij,j->i", self._slopes[: self._count], theta)
        return float((heights + self._intercepts[: self._count]).max())

    def minimizer(self, C: float) -> Floats:
        """The minimizer of the model that `optimize` last solved, free of cancellation."""
        mixture = self._qp.mixture[1 : self._rank + 1]
        theta = mix(mixture * (-self._unit / C), self._basis[:, : self._size])
        if (view := self._view) is None:
            return theta
        whole = np.zeros(self._dimension) if view.fixed is None else view.fixed.copy()
        whole[view.free] = theta * view.stretch
        return whole

    def _place(self, first: int) -> None:
        """Give the QP the planes from `first` on, in the basis, which grows if it must."""
        planes = slice(first, self._count)
        slopes, self._heights[planes] = self._slopes[planes], self._intercepts[planes]
        if not self._unit and len(slopes):
            self._unit = float(np.abs(slopes).max())
        if (view := self._view) is not None:
            if view.fixed is not None:
                self._heights[planes] += np.einsum("ij,j", slopes, view.fixed)
            slopes = (slopes[:, view.free] + view.linear_term) * view.stretch
        for index in range(first, self._count):
            rank, size, point = self._rank, self._size, self._qp.points[index]
            np.divide(slopes[index - first], self._unit or 1.0, out=self._basis[rank, :size])
            length = orthogonalize(self._basis, rank, size, point[1:])
            if length > 0 and rank < size:
                point[rank + 1] = length
                self._rank += 1

    def _allocate(self, capacity: int) -> None:
        self._count = self._rank = 0
        self._duals: list[LazyDuals | None] = []
        self._slopes = np.empty((capacity, self._dimension))
        self._basis = np.empty((min(capacity, self._dimension + 1), self._dimension))
        self._intercepts, self._errors, self._heights = np.empty((3, capacity))
        self._last_used = np.zeros(capacity, np.int64)
        self._qp = SimplexQp(capacity, min(capacity, self._dimension) + 1)

    def _make_room(self) -> None:
        """Drop idle planes. If most are in use, grow; at the limit, merge the lightest into one."""
        capacity, weights = len(self._intercepts), self._qp.weights
        if 2 * np.count_nonzero(weights) > capacity or capacity < _USUAL_CAPACITY:
            capacity = min(2 * capacity, self._most)
        kept, dropped = np.split(np.lexsort((-self._last_used, -weights)), [2 * capacity // 3])
        planes = [
            Plane(self._slopes[k], self._intercepts[k], self._errors[k], self._duals[k])
            for k in kept
        ]
        if (lightest := weights[dropped].sum()) > 0:
            # With the sum of their weights, their mixture keeps the present bound.
            shares = np.zeros(self._count)
            shares[dropped] = weights[dropped] / lightest
            merged = self.mixture(shares)
            # Computed now, or merges of merges would keep the point of every plane ever cut.
            planes.append(merged._replace(duals=merged.duals and merged.duals().view))
            kept, weights[dropped[0]] = np.append(kept, dropped[0]), lightest
        last_used = self._last_used
        del self._basis
        self._allocate(capacity)
        for plane in planes:
            self.add(plane)
        self.weights[:], self._last_used[: len(kept)] = weights[kept], last_used[kept]


# Each change of active set rebuilds the QP. What these rounds leave undone, the next call takes up.
_MOST_ROUNDS = 10
# A wrong active set is kept while the model's own gap is at most this many of the QP's tolerances.
_STALE_SET = 200
_SEARCH_STEPS = 30
# Fading weights are set to zero once that moves the objective by at most this share of what the
# step may gain.
_NEGLIGIBLE = 0.1
# Beside the model's largest weight, one of this share is what rounding left of a zero.
_RESIDUE = 1e-11


class Model:
    """The regularizer plus the highest of the planes. For a smooth regularizer it is one QP."""

    def __init__(self, regularizer: Regularizer) -> None:
        self.planes = Planes(regularizer.dimension)
        if isinstance(regularizer.penalty, np.ndarray):
            self.planes.set_view(View(slice(None), regularizer.penalty**-0.5))
        self.regularizer = regularizer

    def best_plane(self, magnitude: float, tolerance: float) -> Plane | None:
        """The best mixture, to within `tolerance`; None if float64 overflowed."""
        is_solved = self.planes.optimize(self.regularizer.C, magnitude, tolerance)
        return self.planes.mixture() if is_solved else None

    def minimizer(self) -> Floats:
        """The minimizer of the model that `best_plane` last solved."""
        return self.planes.minimizer(self.regularizer.C)

    def tidy(self, theta: Floats, gain: float) -> Floats:
        """A trial point with the weights switched off that are as good as off."""
        return theta


class NonsmoothModel(Model):
    """With l1 or bounds, the bound is concave and piecewise quadratic in the mixture's weights.

    Each piece belongs to one active set of the regularizer: that of the mixture's minimizer. On it
    the problem is the smooth QP, on the free weights. So solve that, search the line towards its
    answer for the highest true bound, and repeat on the active set found there.
    """

    regularizer: NonsmoothRegularizer

    def __init__(self, regularizer: NonsmoothRegularizer) -> None:
        super().__init__(regularizer)
        self._active_set: ActiveSet | None = None
        self._minimizer = regularizer.origin

    def best_plane(self, magnitude: float, tolerance: float) -> Plane | None:
        planes, regularizer = self.planes, self.regularizer
        if not planes.weights.any():
            planes.weights[-1] = 1.0
        plane = planes.mixture()
        for attempt in range(_MOST_ROUNDS):
            # The last call's active set is usually still right, and its QP is warm.
            if attempt or self._active_set is None:
                self._active_set = self._enter(
                    regularizer.active_set(regularizer.minimizer(plane.slope))
                )
            before = planes.weights.copy()
            if (aim := super().best_plane(magnitude, tolerance)) is None:
                return None
            self._minimizer = self._active_set.clip(super().minimizer())
            if self._is_solved(self._active_set, aim, tolerance):
                return aim
            share = self._best_share(plane, aim)
            planes.set_weights(before + share * (planes.weights - before))
            plane = planes.mixture()
            if attempt and share == 0:
                break
        return plane

    def minimizer(self) -> Floats:
        return self._minimizer

    def tidy(self, theta: Floats, gain: float) -> Floats:
        """Steps that go part of the way to the model's zeros would never reach them."""
        l1, sizes = self.regularizer.l1, np.abs(self._minimizer)
        fading = np.flatnonzero((sizes <= _RESIDUE * sizes.max()) & (theta != 0) & (l1 > 0))
        effects = (l1[fading] + self.planes.steepest(fading)) * np.abs(theta[fading])
        tidied = theta.copy()
        tidied[fading[effects * len(fading) <= _NEGLIGIBLE * gain]] = 0.0
        return tidied

    def _is_solved(self, active_set: ActiveSet, mixture: Plane, tolerance: float) -> bool:
        """Whether the active set was right, or the model at its minimizer is close to the bound."""
        regularizer = self.regularizer
        if active_set.equals(regularizer.active_set(regularizer.minimizer(mixture.slope))):
            return True
        value = regularizer.value(self._minimizer) + self.planes.highest_at(self._minimizer)
        bound = mixture.intercept + regularizer.minimum(mixture.slope)
        return value - bound <= _STALE_SET * tolerance

    def _enter(self, active_set: ActiveSet) -> ActiveSet:
        free = np.flatnonzero(active_set.is_free)
        stretch = np.broadcast_to(self.regularizer.penalty, active_set.low.shape)[free] ** -0.5
        fixed = np.where(active_set.is_free, 0.0, active_set.low)
        self.planes.set_view(
            View(free, stretch, active_set.linear_term[free], fixed if fixed.any() else None)
        )
        return active_set

    def _best_share(self, start: Plane, aim: Plane) -> float:
        """How far to go from one mixture to another. The bound's derivative on the way is the
        difference of the two planes at the minimizer; it falls, and is piecewise linear."""
        turn, lift = aim.slope - start.slope, aim.intercept - start.intercept

        def rise(share: float) -> float:
            return lift + dot(turn, self.regularizer.minimizer(start.slope + share * turn))

        low, high, at_low, at_high = 0.0, 1.0, rise(0.0), rise(1.0)
        if not at_low > 0 or at_high >= 0:
            return float(at_low > 0)
        enough, share = 1e-3 * min(at_low, -at_high), 0.0
        for step in range(_SEARCH_STEPS):
            # The secant ends the search on a linear piece, and halving is sure to reach one.
            share = low + (high - low) * (0.5 if step % 2 else at_low / (at_low - at_high))
            if abs(value := rise(share)) <= enough:
                break
            low, at_low, high, at_high = (
                (share, value, high, at_high) if value > 0 else (low, at_low, share, value)
            )
        return share
