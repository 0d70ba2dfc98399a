"""What a method may ask of a convex risk."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from solver._base.arrays import Floats
from solver._base.linalg import LinearMap

LazyDuals = Callable[[], Floats]
"""Computes a plane's dual variables. They are as long as the data, so few planes store theirs."""


class Plane(NamedTuple):
    """`<slope, theta> + intercept`, which lies below the risk for every theta.

    Rounding may have moved each entry of the slope by the oracle's `slope_error` plus this one.
    It has `duals` if the oracle `keeps_duals`.
    """

    slope: Floats
    intercept: float
    slope_error: Floats | float = 0.0
    duals: LazyDuals | None = None


def mixed_duals(weights: Floats, duals: Sequence[LazyDuals | None]) -> LazyDuals | None:
    """The dual variables of a mixture of planes, which are the same mixture of theirs."""
    if duals[0] is None:
        return None
    terms: list[Any] = [(weights[k], duals[k]) for k in np.flatnonzero(weights).tolist()]
    return lambda: np.asarray(sum(weight * compute() for weight, compute in terms))


class Cut(NamedTuple):
    """The risk at `theta`, and the plane that touches it there. Overflow makes `value` infinite."""

    theta: Floats
    value: float
    slope: Floats
    intercept: float


class Hessian(Protocol):
    """An estimate H of the risk's Hessian with its kinks smoothed. It affects only the speed."""

    @property
    def is_guess(self) -> bool:
        """Whether the point said nothing about the kinks, so that H is soon out of date."""

    @property
    def has_exact_inverse(self) -> bool:
        """If not, `inverse` is only a preconditioner."""

    @property
    def diagonal(self) -> Floats: ...

    def matvec(self, vector: Floats) -> Floats:
        """The product with H."""

    def inverse(self, ridge: Floats | float) -> LinearMap:
        """Return the product with the inverse of `diag(ridge) + H`."""


class Curvature(Protocol):
    """A source of Hessians, and what they cost."""

    n_measured: int
    """How often `measure` was called."""

    @property
    def cost(self) -> float:
        """The time of one `measure` and `inverse`, in oracle calls."""

    @property
    def delay(self) -> int:
        """Steps to try without it first, where it often gains less than it costs."""

    def measure(self, theta: Floats) -> Hessian:
        """Estimate the Hessian at `theta`."""


class Oracle:
    """A convex risk. Only `cut` is required; the rest is what else may be known about it."""

    scale = 0.0
    """The size of the terms that a value is summed from, even where the value itself is small."""
    keeps_duals = False
    """Whether planes remember where they were cut, so that `duals_at` can be asked later."""

    def cut(self, theta: Floats) -> Cut:
        raise NotImplementedError

    def plane(self, cut: Cut) -> Plane:
        duals = partial(self.duals_at, cut.theta) if self.keeps_duals else None
        return Plane(cut.slope, cut.intercept, 0.0, duals)

    def duals_at(self, theta: Floats) -> Floats:
        """The dual variables of the plane that `cut` gives there."""
        raise NotImplementedError

    @property
    def curvature(self) -> Curvature | None:
        return None

    @property
    def floor(self) -> float:
        """A lower bound on the risk."""
        return -math.inf

    @property
    def slope_error(self) -> Floats | float:
        """How far rounding may have moved each entry of a slope."""
        return 0.0

    def value_error(self, theta: Floats) -> float:
        """How far rounding may have moved the value at `theta`."""
        return 0.0

    def overshoot(self, theta: Floats) -> float:
        """How far above the risk a plane was seen to lie at `theta`."""
        return 0.0

    def contradiction(self, finding: str) -> Exception:
        """The error for a bound that cannot be true."""
        return RuntimeError(f"Internal error in sele-solver: {finding}. Please report it.")

    def explain_stall(self, C: float, gap: float) -> str | None:
        """Say what to change, if the cause is known."""
        return None
