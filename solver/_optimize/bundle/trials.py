"""Where to call the oracle next. Any point gives a valid plane, so this only decides the speed.

Each generator yields a feasible theta, and is sent its evaluation.
"""

import math
from collections.abc import Generator

from solver._base.checks import Floats
from solver._optimize.bundle.model import Model
from solver._optimize.bundle.quasi_newton import Line, QuasiNewton
from solver._optimize.certificate import Certificate
from solver._optimize.point import CutPoint
from solver._optimize.serial import dot

Trials = Generator[Floats, CutPoint, None]

# Quasi-Newton steps go on while they halve the gap within this many calls: more, the longer
# they have been doing so.
_LEAST_PATIENCE, _MOST_PATIENCE = 14, 30
# A new Hessian costs more than it saves if a call has just divided the gap by this much, and left
# less than this share of the objective.
_BRISK, _NEARLY_CLOSED = 8.0, 0.01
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


def quasi_newton_points(quasi_newton: QuasiNewton, point: CutPoint, gaps: list[float]) -> Trials:
    """Go on while the risk looks smooth. The caller adds each call's gap to `gaps`."""
    while found := (yield from _line_search(quasi_newton.line(point), gaps)):
        quasi_newton.learn(point, *found)
        point = found[0]
        if len(gaps) > 1 and gaps[-1] < min(gaps[-2] / _BRISK, _NEARLY_CLOSED * point.magnitude):
            quasi_newton.keep_hessian()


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
    line: Line, gaps: list[float]
) -> Generator[Floats, CutPoint, tuple[CutPoint, float] | None]:
    """Seek a weak Wolfe point, which exists across kinks too; return it with its step length."""
    slope = line.slope
    if not -math.inf < slope < 0:
        return None
    low, high, step = 0.0, math.inf, 1.0
    for _ in range(_MOST_TRIES):
        point = yield line.at(step)
        if _has_slowed(gaps):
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


def _has_slowed(gaps: list[float]) -> bool:
    patience = min(max(_LEAST_PATIENCE, len(gaps) // 3), _MOST_PATIENCE)
    return len(gaps) > patience + 2 and not gaps[-1] <= gaps[-1 - patience] / 2
