"""A feasible point with its objective."""

from solver._base.checks import Floats
from solver._optimize.oracle import Cut
from solver._optimize.regularizer import Regularizer


class Point:
    """`risk` must not understate the risk at `theta`, and `theta` must not change afterwards."""

    def __init__(self, theta: Floats, risk: float, regularizer: Regularizer) -> None:
        self.theta, self.risk = theta, risk
        self.objective = risk + regularizer.value(theta)

    @property
    def magnitude(self) -> float:
        """The size of the terms that the objective is made of."""
        return abs(self.risk) + (self.objective - self.risk)

    def under(self, regularizer: Regularizer) -> "Point":
        """The same point for another C."""
        return Point(self.theta, self.risk, regularizer)


class CutPoint(Point):
    """A point from the oracle. `gradient` is that of the risk and the quadratic term."""

    def __init__(self, cut: Cut, regularizer: Regularizer) -> None:
        super().__init__(cut.theta, cut.value, regularizer)
        self.cut = cut
        self.gradient: Floats = cut.slope + regularizer.stiffness * cut.theta

    def under(self, regularizer: Regularizer) -> "CutPoint":
        return CutPoint(self.cut, regularizer)
