"""Preconditioned L-BFGS directions."""

import math

import numpy as np

from solver._base.checks import Floats
from solver._optimize.bundle import kernels
from solver._optimize.oracle import Curvature, Hessian, LinearMap
from solver._optimize.point import CutPoint
from solver._optimize.regularizer import Regularizer
from solver._optimize.serial import dot

# A long memory pays where the risk is nonsmooth, unless the vectors are long too.
_MOST_PAIRS, _FEWEST_PAIRS, _MOST_ENTRIES = 64, 8, 250_000
# Steps before the Hessian is measured again, if it was only a guess and otherwise. Each later one
# lives this many times longer, since measuring also clears the pairs.
_LIFETIME_OF_GUESS, _SHORTEST_LIFETIME, _LIFETIME_GROWTH = 3, 5, 2.5
# One step that crosses an unusual kink must not throw the scale far off.
_MOST_SURPRISE = 10.0


class Line:
    """The points `start.theta + length * direction`. `slope` is the objective's, at the start."""

    def __init__(self, start: CutPoint, direction: Floats) -> None:
        self.start, self.direction = start, direction
        self.slope = dot(start.gradient, direction)

    def at(self, length: float) -> Floats:
        return self.start.theta + length * self.direction

    def slope_at(self, point: CutPoint) -> float:
        return dot(point.gradient, self.direction)


class QuasiNewton:
    """A model of the inverse Hessian. It outlives a change of C, like the planes."""

    def __init__(self, regularizer: Regularizer, curvature: Curvature | None) -> None:
        dimension = regularizer.dimension
        capacity = min(_MOST_PAIRS, max(_FEWEST_PAIRS, _MOST_ENTRIES // dimension))
        self._steps = np.empty((capacity, dimension))
        self._changes = np.empty((capacity, dimension))
        self._inverse_products = np.empty(capacity)
        self._order: list[int] = []  # Rows of the pairs, oldest first.
        self._regularizer, self._curvature = regularizer, curvature
        self._hessian: Hessian | None = None
        self._inverse: LinearMap | None = None
        self._age = 0  # Directions since the Hessian was measured.
        self._lifetime: float = 0 if curvature is None else curvature.delay
        self._is_kept = False
        self._scale = 1.0

    def set_regularizer(self, regularizer: Regularizer) -> None:
        """Adapt the pairs to another C."""
        change = regularizer.stiffness - self._regularizer.stiffness
        for row in self._order:
            self._changes[row] += change * self._steps[row]
            product = dot(self._steps[row], self._changes[row])
            self._inverse_products[row] = 1 / product if product > 0 else 0.0
        self._regularizer, self._inverse = regularizer, None

    def line(self, point: CutPoint) -> Line:
        """Where to search next."""
        self._renew_hessian(point.theta)
        if self._inverse is None:
            self._inverse = self._invert(self._regularizer.stiffness)
        inverse = self._inverse

        def scaled_inverse(vector: Floats) -> Floats:
            vector = inverse(vector)
            if not self._order:
                self._guess_scale(point, -dot(point.gradient, vector))
            return vector * self._scale

        pairs = self._steps, self._changes, self._inverse_products
        return Line(point, self._correct(scaled_inverse, -point.gradient, *pairs))

    def learn(self, start: CutPoint, end: CutPoint, length: float) -> None:
        """Take in a step of `length` along the last line."""
        step, change = end.theta - start.theta, end.gradient - start.gradient
        product = dot(step, change)
        if not product > 0:
            return
        row = self._order.pop(0) if len(self._order) == len(self._steps) else len(self._order)
        self._steps[row], self._changes[row] = step, change
        self._inverse_products[row] = 1 / product
        self._order.append(row)
        # Move the scale halfway to where the step would have met the curvature that it expected.
        surprise = self._expected_product(start, step, length) / product
        self._scale *= math.sqrt(min(max(surprise, 1 / _MOST_SURPRISE), _MOST_SURPRISE))

    def keep_hessian(self) -> None:
        """Do not measure it anew for the next line, even if that is due."""
        self._is_kept = True

    def _expected_product(self, start: CutPoint, step: Floats, length: float) -> float:
        return -length * dot(step, start.gradient)

    def _guess_scale(self, point: CutPoint, predicted_fall: float) -> None:
        """With nothing else to go by, aim to remove no more than the whole objective."""
        most = abs(point.objective)
        self._scale = most / predicted_fall if 0 < most < predicted_fall else 1.0

    def _correct(
        self, inverse: LinearMap, vector: Floats, steps: Floats, changes: Floats, factors: Floats
    ) -> Floats:
        """Apply `inverse` as the pairs have updated it. Overwrites `vector`."""
        order, memo = np.array(self._order, np.int64), np.zeros(len(steps))
        kernels.correct_by_pairs(steps, changes, factors, order[::-1].copy(), memo, vector)
        vector = inverse(vector)
        kernels.correct_by_pairs(changes, steps, factors, order, memo, vector)
        return vector

    def _invert(self, stiffness: Floats | float) -> LinearMap:
        if self._hessian is None:
            return lambda vector: vector / stiffness
        return self._hessian.inverse(stiffness)

    def _renew_hessian(self, theta: Floats) -> None:
        """Measure again once the calls since have cost as much, and ever more rarely."""
        curvature = self._curvature
        if curvature is not None and self._age >= self._lifetime and not self._is_kept:
            self._hessian = self._inverse = None  # Frees their memory first.
            self._hessian = curvature.measure(theta)
            self._lifetime = (
                max(_LIFETIME_OF_GUESS, curvature.cost / 2)
                if self._hessian.is_guess
                else max(_SHORTEST_LIFETIME, _LIFETIME_GROWTH * self._lifetime, curvature.cost)
            )
            self._age, self._order = 0, []
        self._age, self._is_kept = self._age + 1, False
