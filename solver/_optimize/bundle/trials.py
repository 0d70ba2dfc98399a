"""Where to call the oracle next. Any point gives a valid plane, so this only decides the speed.

Each generator yields a feasible theta, and is sent its evaluation.
"""

import math
from collections.abc import Generator

import numpy as np

from solver._base.arrays import Floats
from solver._base.linalg import LinearMap, dot
from solver._optimize.bundle.planes import Model
from solver._optimize.bundle.qp import correct_by_pairs
from solver._optimize.certificate import Certificate, CutPoint
from solver._optimize.loop import Termination
from solver._optimize.oracle import Curvature, Hessian
from solver._optimize.regularizer import Regularizer

# A long memory pays where the risk is nonsmooth, unless the vectors are long too.
_MOST_PAIRS, _FEWEST_PAIRS, _MOST_ENTRIES = 64, 8, 250_000
# Steps before the Hessian is measured again, if it was only a guess and otherwise. Each later one
# lives this many times longer, since measuring also clears the pairs.
_LIFETIME_OF_GUESS, _SHORTEST_LIFETIME, _LIFETIME_GROWTH = 3, 5, 2.5
# It is not measured again unless the calls left would take this many more than measuring does.
_FEWEST_CALLS_LEFT = 2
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
        self._scale = 1.0

    @property
    def is_preconditioned(self) -> bool:
        return self._curvature is not None and not self._curvature.delay

    def set_regularizer(self, regularizer: Regularizer) -> None:
        """Adapt the pairs to another C."""
        change = regularizer.curvature - self._regularizer.curvature
        for row in self._order:
            self._changes[row] += change * self._steps[row]
            product = dot(self._steps[row], self._changes[row])
            self._inverse_products[row] = 1 / product if product > 0 else 0.0
        self._regularizer, self._inverse = regularizer, None

    def line(self, point: CutPoint, calls_left: float) -> Line:
        """Where to search next. `calls_left` is how many the run needs at its present rate."""
        self._renew_hessian(point.theta, calls_left)
        if self._inverse is None:
            self._inverse = self._invert(self._regularizer.curvature)
        return Line(point, self._direction(point, point.gradient, self._inverse, self._order))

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

    def _expected_product(self, start: CutPoint, step: Floats, length: float) -> float:
        return -length * dot(step, start.gradient)

    def _guess_scale(self, point: CutPoint, predicted_fall: float) -> None:
        """With nothing else to go by, aim to remove no more than the whole objective."""
        most = abs(point.objective)
        self._scale = most / predicted_fall if 0 < most < predicted_fall else 1.0

    def _direction(
        self, point: CutPoint, gradient: Floats, inverse: LinearMap, pairs: list[int]
    ) -> Floats:
        """Apply `inverse`, as some of the pairs have updated it, to the negative gradient."""
        steps, changes, factors = self._steps, self._changes, self._inverse_products
        order, memo, vector = np.array(pairs, np.int64), np.zeros(len(steps)), -gradient
        correct_by_pairs(steps, changes, factors, order[::-1].copy(), memo, vector)
        vector = inverse(vector)
        if not self._order:
            self._guess_scale(point, -dot(gradient, vector))
        vector *= self._scale
        correct_by_pairs(changes, steps, factors, order, memo, vector)
        return vector

    def _invert(self, ridge: Floats | float) -> LinearMap:
        if self._hessian is None:
            return lambda vector: vector / ridge
        return self._hessian.inverse(ridge)

    def _renew_hessian(self, theta: Floats, calls_left: float) -> None:
        """Measure again once the calls since have cost as much, unless those left would not."""
        curvature = self._curvature
        if (
            curvature is not None
            and self._age >= self._lifetime
            and (self._hessian is None or calls_left > curvature.cost + _FEWEST_CALLS_LEFT)
        ):
            self._hessian = self._inverse = None  # Frees their memory first.
            self._hessian = curvature.measure(theta)
            self._lifetime = (
                max(_LIFETIME_OF_GUESS, curvature.cost / 2)
                if self._hessian.is_guess
                else max(_SHORTEST_LIFETIME, _LIFETIME_GROWTH * self._lifetime, curvature.cost)
            )
            self._age, self._order = 0, []
        self._age += 1


Trials = Generator[Floats, CutPoint, None]

# Quasi-Newton steps go on while they halve the gap within this many calls: more, the longer they
# have been doing so. The first number holds where only kinks can be left: after a hand-over, or
# with a measured Hessian and a gap below this share of the objective.
_LEAST_PATIENCE, _USUAL_PATIENCE, _MOST_PATIENCE, _NEARLY_CLOSED = 4, 14, 30, 1e-4
# The usual constants of Wolfe's conditions (Nocedal and Wright, Numerical Optimization, 3.1).
_SUFFICIENT_DECREASE, _FLATTER_SLOPE = 1e-4, 0.9
_MOST_TRIES = 8
# Short steps find better points sooner, but their planes raise the bound more slowly.
_FIRST_DAMPING, _LEAST_DAMPING = 0.1, 0.02
# After an overflow, go only this share of the way from the best point.
_RETREAT = 1 / 16


def textbook_points(model: Model, certificate: Certificate) -> Trials:
    """The minimizer of the cutting-plane model."""
    while True:
        yield from _within_range(model.minimizer(), certificate)


def quasi_newton_points(
    quasi_newton: QuasiNewton,
    point: CutPoint,
    gaps: list[float],
    termination: Termination,
    is_handed_over: bool,
) -> Trials:
    """Go on while the risk looks smooth. The caller adds each call's gap to `gaps`."""
    while True:
        line = quasi_newton.line(point, _calls_left(gaps, termination.wanted_gap(point.objective)))
        is_close = bool(gaps) and gaps[-1] < _NEARLY_CLOSED * point.magnitude
        is_at_kinks = is_handed_over or (is_close and quasi_newton.is_preconditioned)
        patience = _LEAST_PATIENCE if is_at_kinks else _USUAL_PATIENCE
        if not (found := (yield from _line_search(line, gaps, patience))):
            return
        quasi_newton.learn(point, *found)
        point = found[0]


def _calls_left(gaps: list[float], wanted: float) -> float:
    """At the rate of the last two calls."""
    if len(gaps) < 3 or not 0 < wanted < gaps[-1] < gaps[-3] < math.inf:
        return math.inf
    return 2 * math.log(gaps[-1] / wanted) / math.log1p((gaps[-3] - gaps[-1]) / gaps[-1])


def damped_points(model: Model, certificate: Certificate) -> Trials:
    """Go part of the way from the best point to the model's minimizer.

    By convexity such a point either improves on the best, or its plane cuts the minimizer off as
    deeply as the textbook's would. So the textbook's proof of convergence carries over.
    """
    damping = _FIRST_DAMPING
    while True:
        best = certificate.best
        direction = model.minimizer() - best.theta
        gain = damping * min(certificate.gap, best.magnitude)
        theta = model.tidy(best.theta + damping * direction, gain)
        point = yield from _within_range(theta, certificate)
        if certificate.best is best:
            damping = max(_LEAST_DAMPING, 0.8 * damping)
        elif _descends(point, direction, certificate):
            damping = min(1.0, 2 * damping)


def _descends(point: CutPoint, direction: Floats, certificate: Certificate) -> bool:
    gradient = certificate.regularizer.shortest_subgradient(point.theta, point.gradient)
    return dot(gradient, direction) < 0


def _within_range(theta: Floats, certificate: Certificate) -> Generator[Floats, CutPoint, CutPoint]:
    """Try `theta`, and step back towards the best point for as long as the objective overflows."""
    while (point := (yield certificate.regularizer.project(theta))).objective == math.inf:
        theta = certificate.best.theta + _RETREAT * (theta - certificate.best.theta)
    return point


def _line_search(
    line: Line, gaps: list[float], patience: int
) -> Generator[Floats, CutPoint, tuple[CutPoint, float] | None]:
    """Seek a weak Wolfe point, which exists across kinks too; return it with its step length."""
    slope = line.slope
    if not -math.inf < slope < 0:
        return None
    low, high, step = 0.0, math.inf, 1.0
    for _ in range(_MOST_TRIES):
        point = yield line.at(step)
        if _has_slowed(gaps, patience):
            break
        rise = point.objective - line.start.objective
        if not rise <= _SUFFICIENT_DECREASE * step * slope:
            high = step
            vertex = -slope * step / (2 * (rise - step * slope))  # Of the fitted parabola.
            step = low + (high - low) * min(0.5, max(0.1, vertex))
        elif line.slope_at(point) < _FLATTER_SLOPE * slope:
            low = step
            step = (low + high) / 2 if high < math.inf else 4 * step
        else:
            return point, step
    return None


def _has_slowed(gaps: list[float], least_patience: int) -> bool:
    patience = min(max(least_patience, len(gaps) // 3), _MOST_PATIENCE)
    return len(gaps) > patience + 2 and not gaps[-1] <= gaps[-1 - patience] / 2
