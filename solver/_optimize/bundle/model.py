"""The bundle method's inner problem: which mixture of the planes proves the highest bound."""

import numpy as np

from solver._base.checks import Floats
from solver._optimize.bundle.planes import Planes, View
from solver._optimize.oracle import Plane
from solver._optimize.regularizer import Face, KinkedRegularizer, Regularizer
from solver._optimize.serial import dot

# Each change of face rebuilds the QP. What these rounds leave undone, the next call takes up.
_MOST_ROUNDS = 10
# A wrong face is kept while the model's own gap is at most this many of the QP's tolerances.
_STALE_FACE = 200
_SEARCH_STEPS = 30
# Fading weights are set to zero once that moves the objective by at most this share of what the
# step may gain.
_NEGLIGIBLE = 0.1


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


class KinkedModel(Model):
    """With l1 or bounds, the bound is concave and piecewise quadratic in the mixture's weights.

    Each piece belongs to one face of the regularizer: that of the mixture's minimizer. On it the
    problem is the smooth QP, on the free weights. So solve that, search the line towards its
    answer for the highest true bound, and repeat on the face found there.
    """

    regularizer: KinkedRegularizer

    def __init__(self, regularizer: KinkedRegularizer) -> None:
        super().__init__(regularizer)
        self._face: Face | None = None
        self._minimizer = regularizer.origin

    def best_plane(self, magnitude: float, tolerance: float) -> Plane | None:
        planes, regularizer = self.planes, self.regularizer
        if not planes.weights.any():
            planes.weights[-1] = 1.0
        plane = planes.mixture()
        for attempt in range(_MOST_ROUNDS):
            # The last call's face is usually still right, and its QP is warm.
            if attempt or self._face is None:
                self._face = self._enter(regularizer.face(regularizer.minimizer(plane.slope)))
            before = planes.weights.copy()
            if (aim := super().best_plane(magnitude, tolerance)) is None:
                return None
            self._minimizer = self._face.clip(super().minimizer())
            if self._is_solved(self._face, aim, tolerance):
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
        l1 = self.regularizer.l1
        fading = np.flatnonzero((self._minimizer == 0) & (theta != 0) & (l1 > 0))
        effects = (l1[fading] + self.planes.steepest(fading)) * np.abs(theta[fading])
        tidied = theta.copy()
        tidied[fading[effects * len(fading) <= _NEGLIGIBLE * gain]] = 0.0
        return tidied

    def _is_solved(self, face: Face, mixture: Plane, tolerance: float) -> bool:
        """Whether the face was right, or the model at its minimizer is close to the bound."""
        regularizer = self.regularizer
        if face.equals(regularizer.face(regularizer.minimizer(mixture.slope))):
            return True
        value = regularizer.value(self._minimizer) + self.planes.highest_at(self._minimizer)
        bound = mixture.intercept + regularizer.minimum(mixture.slope)
        return value - bound <= _STALE_FACE * tolerance

    def _enter(self, face: Face) -> Face:
        free = np.flatnonzero(face.is_free)
        stretch = np.broadcast_to(self.regularizer.penalty, face.low.shape)[free] ** -0.5
        held = np.where(face.is_free, 0.0, face.low)
        self.planes.set_view(View(free, stretch, face.tilt[free], held if held.any() else None))
        return face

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
