"""Preconditioned L-BFGS directions."""

import math

import numpy as np

from solver._base.checks import Floats
from solver._optimize.bundle import kernels
from solver._optimize.bundle.planes import dot
from solver._optimize.bundle.search import Point
from solver._optimize.oracle import Curvature, LinearMap

# A long memory pays where the risk is nonsmooth, unless the vectors are long too.
_MOST_PAIRS, _FEWEST_PAIRS, _MOST_ENTRIES = 64, 8, 250_000
# Steps before the curvature is measured again: from zero, where it is only a guess, and elsewhere.
_LIFETIME_AT_ZERO, _SHORTEST_LIFETIME = 3, 5
_MOST_SURPRISE = 10.0


class QuasiNewton:
    """A model of the inverse Hessian. It outlives a change of C, like the planes."""

    def __init__(self, dimension: int, curvature: Curvature | None) -> None:
        capacity = min(_MOST_PAIRS, max(_FEWEST_PAIRS, _MOST_ENTRIES // dimension))
        self._steps = np.empty((capacity, dimension))
        self._changes = np.empty((capacity, dimension))
        self._inverse_products = np.empty(capacity)
        self._order: list[int] = []  # Rows of the pairs, oldest first.
        self._curvature = curvature
        self._inverse: LinearMap | None = None
        self._C = 0.0
        self._age = 0  # Directions since the curvature was measured.
        self._lifetime: float = 0 if curvature is None else curvature.delay
        self._is_measured = False
        self._scale = 1.0

    def use(self, C: float) -> None:
        """Adapt the pairs to another C."""
        for row in self._order:
            self._changes[row] += (C - self._C) * self._steps[row]
            product = dot(self._steps[row], self._changes[row])
            self._inverse_products[row] = 1 / product if product > 0 else 0.0
        self._C, self._inverse = C, None

    def learn(self, start: Point, end: Point, length: float) -> None:
        """Take in a step of `length` times the last direction."""
        step, change = end.theta - start.theta, end.gradient - start.gradient
        product = dot(step, change)
        if not product > 0:
            return
        row = self._order.pop(0) if len(self._order) == len(self._steps) else len(self._order)
        self._steps[row], self._changes[row] = step, change
        self._inverse_products[row] = 1 / product
        self._order.append(row)
        # Move the scale halfway to where the step would have met the curvature that it expected.
        expected = -length * dot(step, start.gradient)
        self._scale *= math.sqrt(min(max(expected / product, 1 / _MOST_SURPRISE), _MOST_SURPRISE))

    def direction(self, point: Point) -> Floats:
        inverse = self._preconditioner(point)
        order = np.array(self._order, np.int64)
        memo = np.zeros(len(self._steps))
        vector = -point.gradient
        pairs = self._steps, self._changes
        kernels.correct_by_pairs(*pairs, self._inverse_products, order[::-1].copy(), memo, vector)
        vector = inverse(vector)
        if not self._order:
            # With nothing else to go by, aim to remove no more than the whole objective.
            predicted, most = -dot(point.gradient, vector), abs(point.objective)
            self._scale = most / predicted if 0 < most < predicted else 1.0
        vector *= self._scale
        kernels.correct_by_pairs(*pairs[::-1], self._inverse_products, order, memo, vector)
        return vector

    def _preconditioner(self, point: Point) -> LinearMap:
        curvature = self._curvature
        if curvature is not None and self._age >= self._lifetime:
            # Measure again once the calls since have cost as much, and ever more rarely.
            curvature.measure(point.theta)
            self._lifetime = (
                max(_SHORTEST_LIFETIME, 2.5 * self._lifetime, curvature.cost)
                if point.theta.any()
                else max(_LIFETIME_AT_ZERO, curvature.cost / 2)
            )
            self._age, self._is_measured, self._inverse, self._order = 0, True, None, []
        self._age += 1
        if curvature is None or not self._is_measured:
            return lambda vector: vector / self._C
        if self._inverse is None:
            self._inverse = curvature.inverse(self._C)
        return self._inverse
