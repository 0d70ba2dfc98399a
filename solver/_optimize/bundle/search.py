"""The state of one minimization: the best point, the bound, and when they are good enough."""

import math
import sys

from solver._base.checks import Floats
from solver._optimize.bundle.planes import Planes, dot
from solver._optimize.oracle import Cut, Oracle

ROUNDING = 64 * sys.float_info.epsilon
# Once the gap is this small beside the gain over the baseline, theta points the optimum's way.
_SHARE_OF_GAIN = 0.01
# The QP is solved to this share of the gap; more accuracy would only cost pivots.
_INNER_TOLERANCE = 1e-3
_STALL_CALLS = 60


class Point:
    """A cut, with the objective and its subgradient for one C."""

    def __init__(self, cut: Cut, C: float) -> None:
        pull = C * cut.theta
        self.cut = cut
        self.theta: Floats = cut.theta
        self.objective = cut.value + dot(pull, cut.theta) / 2
        self.gradient: Floats = cut.slope + pull


class Search:
    """Takes in cuts, and keeps `lower_bound <= min F <= best.objective`."""

    best: Point
    last: Point

    def __init__(self, oracle: Oracle, planes: Planes, C: float, start: Cut | None) -> None:
        self.oracle, self.planes, self.C = oracle, planes, C
        self.lower_bound = oracle.floor
        self.model_gaps: list[float] = []
        self._model_bound = -math.inf
        self._idle_calls = 0
        self.has_point = start is not None
        if start is not None:
            self.best = self.last = Point(start, C)

    def add(self, cut: Cut) -> bool:
        """Return False, and change nothing, if the objective there is beyond float64's range."""
        point = Point(cut, self.C)
        if not math.isfinite(point.objective):
            return False
        self.last = point
        if not self.has_point:
            self.best, self.has_point = point, True
        before = self.best.objective
        self._offer(point)
        objective = self.best.objective

        self.planes.add(cut.slope, cut.offset)
        tolerance = _INNER_TOLERANCE * min(self._magnitude, objective - self._model_bound)
        bound = self.planes.lower_bound(
            self.C, self._magnitude, max(tolerance, 0.0), self.oracle.slope_error
        )
        moved = max(before - objective, bound - self._model_bound) > self._noise / 16
        self._idle_calls = 0 if moved else self._idle_calls + 1
        self._model_bound = max(self._model_bound, bound)
        self.model_gaps.append(objective - self._model_bound)

        proven = bound - self.oracle.rounding_error(self.best.theta)
        self.lower_bound = min(objective, max(self.lower_bound, proven))
        return True

    def is_converged(self, tol: float) -> bool:
        objective, baseline = self.best.objective, self.oracle.baseline
        gap = objective - self.lower_bound
        if gap <= self._noise:
            return True
        if baseline is not None and gap > _SHARE_OF_GAIN * (baseline - objective):
            return False
        return gap <= tol * abs(objective)

    @property
    def is_stalled(self) -> bool:
        return self._idle_calls >= _STALL_CALLS

    def _offer(self, point: Point) -> None:
        excess = point.objective - self.best.objective
        if abs(excess) > ROUNDING / 2 * abs(self.best.objective):
            self.best = point if excess < 0 else self.best
        elif abs(point.gradient).max() < abs(self.best.gradient).max():
            # F cannot tell them apart, as at a huge C, but the subgradient still can.
            point.objective = min(point.objective, self.best.objective)
            self.best = point

    @property
    def _magnitude(self) -> float:
        """The size of the terms that the objective and the bound are made of."""
        cut = self.best.cut
        return abs(cut.value) + (self.best.objective - cut.value)

    @property
    def _noise(self) -> float:
        return ROUNDING * (self.oracle.baseline or self._magnitude)
