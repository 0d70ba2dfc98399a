"""The one owner of `lower_bound <= min F <= objective`."""

import math
import sys

import numpy as np

from solver._base.arrays import Floats
from solver._optimize.oracle import Cut, Oracle, Plane
from solver._optimize.regularizer import Regularizer


class Point:
    """`risk` must not understate the risk at `theta`, and `theta` must not change afterwards."""

    def __init__(self, theta: Floats, risk: float, regularizer: Regularizer) -> None:
        self.theta, self.risk = theta, risk
        self.objective = risk + regularizer.value(theta)

    @property
    def magnitude(self) -> float:
        """The size of the terms that the objective is made of."""
        return abs(self.risk) + abs(self.objective - self.risk)

    def under(self, regularizer: Regularizer) -> "Point":
        """The same point for another C."""
        return Point(self.theta, self.risk, regularizer)


class CutPoint(Point):
    """A point from the oracle. `gradient` is that of the risk and the quadratic term."""

    def __init__(self, cut: Cut, regularizer: Regularizer) -> None:
        super().__init__(cut.theta, cut.value, regularizer)
        self.cut = cut
        self.gradient: Floats = cut.slope + regularizer.curvature * cut.theta

    def under(self, regularizer: Regularizer) -> "CutPoint":
        return CutPoint(self.cut, regularizer)


ROUNDING = 64 * sys.float_info.epsilon
# Rounding errors are estimated, and not bounded. A bound is only called false once it exceeds the
# objective by this many times the estimate.
_BEYOND_ROUNDING = 256


class Certificate:
    """Keeps the best point that it was offered, and the best bound that any plane proves.

    If a plane lies below the risk, the least value of the regularizer plus that plane lies below
    min F. A method supplies only points and planes, so its choices can cost time and nothing else.
    """

    def __init__(self, oracle: Oracle, regularizer: Regularizer, start: Point | None) -> None:
        self.oracle, self.regularizer = oracle, regularizer
        with np.errstate(all="ignore"):
            self._best = None if start is None else start.under(regularizer)
            self._proven = oracle.floor + regularizer.least
        self.plane: Plane | None = None
        """The plane with the highest bound so far."""
        self.plane_bound = -math.inf
        """Its bound, which shows progress even while the risk's floor proves more."""

    @property
    def best(self) -> Point:
        if self._best is None:
            raise ValueError("theta0 is so large that the objective overflows float64")
        return self._best

    @property
    def objective(self) -> float:
        return math.inf if self._best is None else self._best.objective

    @property
    def lower_bound(self) -> float:
        """Never above the objective: `offer` has refused any excess that is not rounding."""
        return min(self._proven, self.objective)

    @property
    def gap(self) -> float:
        return self.objective - self.lower_bound

    @property
    def noise(self) -> float:
        """The gap that is left when only the last digits of the objective are in doubt."""
        return ROUNDING * max(self.oracle.scale, self.best.magnitude)

    def offer(self, point: Point | None, plane: Plane | None) -> None:
        """Take in a feasible point and a plane below the risk, and raise if they cannot be such."""
        if point is not None and math.isfinite(point.objective):
            self._best = point if self._best is None else self._better_of(self._best, point)
        if plane is not None:
            error = self.oracle.slope_error + plane.slope_error
            bound = plane.intercept + self.regularizer.minimum(plane.slope, error)
            if bound > self.plane_bound:
                self.plane, self.plane_bound = plane, bound
            overshoot = 0.0 if self._best is None else self.oracle.overshoot(self._best.theta)
            self._proven = max(self._proven, bound - overshoot)
        if self._best is not None:
            self._require_consistency()

    def _better_of(self, old: Point, new: Point) -> Point:
        excess = new.objective - old.objective
        is_tie = abs(excess) <= ROUNDING / 2 * abs(old.objective)
        if not (is_tie and isinstance(old, CutPoint) and isinstance(new, CutPoint)):
            return new if excess < 0 else old
        # F cannot tell them apart, as at a huge C, but the subgradient still can.
        if self._steepness(new) >= self._steepness(old):
            return old
        new.objective = min(new.objective, old.objective)
        return new

    def _steepness(self, point: CutPoint) -> float:
        return float(abs(self.regularizer.shortest_subgradient(point.theta, point.gradient)).max())

    def _require_consistency(self) -> None:
        best = self.best
        excess = self._proven - best.objective
        if excess <= 0:
            return
        rounding = self.noise + self.oracle.value_error(best.theta)
        if excess > _BEYOND_ROUNDING * rounding + self.regularizer.value_error:
            raise self.oracle.contradiction(
                f"the lower bound {self._proven!r} exceeds the objective {best.objective!r}"
            )
