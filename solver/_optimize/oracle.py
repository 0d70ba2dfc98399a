"""What the bundle method asks of a risk."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from solver._base.checks import Floats

LinearMap = Callable[[Floats], Floats]


class Cut(NamedTuple):
    """The risk at `theta`, and the plane `<slope, x> + offset` that touches it there."""

    theta: Floats
    value: float
    slope: Floats
    offset: float


class Curvature(Protocol):
    """An estimate H of the risk's smoothed Hessian. It affects speed, never the certificate."""

    @property
    def cost(self) -> float:
        """The time of one `measure` and `inverse`, in oracle calls."""

    @property
    def delay(self) -> int:
        """Steps to try without it first, where it often gains less than it costs."""

    def measure(self, theta: Floats) -> None:
        """Estimate H at `theta`."""

    def inverse(self, C: float) -> LinearMap:
        """Return the product with the inverse of C I + H."""


class Oracle:
    """A convex risk. Only `cut` is required; the rest is what else may be known about it."""

    curvature: Curvature | None = None
    floor = -float("inf")
    """A lower bound on the risk."""
    baseline: float | None = None
    """The objective of a useless answer. The gap must be small beside the gain over it too."""

    def cut(self, theta: Floats) -> Cut:
        raise NotImplementedError

    @property
    def slope_error(self) -> Floats | float:
        """How far rounding may have moved each entry of a slope."""
        return 0.0

    def rounding_error(self, theta: Floats) -> float:
        """How far rounding may have lifted the planes near `theta`."""
        return 0.0

    def explain_stall(self, C: float, gap: float) -> str | None:
        """Say what to change, if the cause is known."""
        return None
