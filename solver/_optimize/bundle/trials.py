"""Where to call the oracle next. Any point gives a valid plane, so this only decides the speed.

Each generator yields a point and, when resumed, finds its evaluation in `search.last`.
"""

import math
from collections.abc import Generator, Iterator

from solver._base.checks import Floats
from solver._optimize.bundle.planes import dot
from solver._optimize.bundle.quasi_newton import QuasiNewton
from solver._optimize.bundle.search import Point, Search

# Quasi-Newton steps go on while they halve the gap within this many calls: more, the longer
# they have been doing so.
_LEAST_PATIENCE, _MOST_PATIENCE = 14, 30
_MOST_TRIES = 8
_SUFFICIENT_DECREASE, _FLATTER_SLOPE = 1e-4, 0.9
_FIRST_DAMPING, _LEAST_DAMPING = 0.1, 0.02


def textbook_points(search: Search) -> Iterator[Floats]:
    """The minimizer of the cutting-plane model."""
    while True:
        yield search.planes.minimizer(search.C)


def auto_points(search: Search, model: QuasiNewton) -> Iterator[Floats]:
    """Quasi-Newton points while the risk looks smooth, then damped bundle points."""
    for theta in _quasi_newton_points(search, model):
        yield theta
        gaps = search.model_gaps
        patience = min(max(_LEAST_PATIENCE, len(gaps) // 3), _MOST_PATIENCE)
        if len(gaps) > patience + 2 and not gaps[-1] <= gaps[-1 - patience] / 2:
            break
    yield from _damped_points(search)


def _quasi_newton_points(search: Search, model: QuasiNewton) -> Iterator[Floats]:
    point = search.best
    while True:
        direction = model.direction(point)
        length = yield from _line_search(search, point, direction)
        if not length:
            return
        model.learn(point, search.last, length)
        point = search.last


def _line_search(search: Search, start: Point, direction: Floats) -> Generator[Floats, None, float]:
    """Seek a weak Wolfe point, which exists across kinks too; return its step length, or 0."""
    slope = dot(start.gradient, direction)
    if not -math.inf < slope < 0:
        return 0.0
    low, high, step = 0.0, math.inf, 1.0
    for _ in range(_MOST_TRIES):
        yield start.theta + step * direction
        rise = search.last.objective - start.objective
        if not rise <= _SUFFICIENT_DECREASE * step * slope:
            high = step
            vertex = -slope * step / (2 * (rise - step * slope))  # Of the fitted parabola.
            step = low + (high - low) * min(0.5, max(0.1, vertex))
        elif dot(search.last.gradient, direction) < _FLATTER_SLOPE * slope:
            low = step
            step = (low + high) / 2 if high < math.inf else 4 * step
        else:
            return step
    return 0.0


def _damped_points(search: Search) -> Iterator[Floats]:
    """Go part of the way from the best point to the model's minimizer.

    By convexity such a point either improves on the best, or its plane cuts the minimizer off as
    deeply as the textbook's would. So the textbook's proof of convergence carries over.
    """
    damping = _FIRST_DAMPING
    while True:
        best = search.best
        direction = search.planes.minimizer(search.C) - best.theta
        yield best.theta + damping * direction
        if search.best is best:
            damping = max(_LEAST_DAMPING, 0.8 * damping)
        elif dot(search.last.gradient, direction) < 0:
            damping = min(1.0, 2 * damping)
