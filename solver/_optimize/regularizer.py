"""All of the objective but the risk: C, the penalties, the l1 term and the bounds."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats
from solver._base.linalg import dot

_BOTH_SIGNS = np.array([[-1.0], [1.0]])


@dataclass(frozen=True, eq=False)
class Regularizer:
    """The smooth regularizer `sum(C/2 penalty theta^2)`."""

    C: float
    dimension: int
    penalty: Floats | float = 1.0

    value_error = 0.0
    """How far `value` may lie below the truth, at points that are only nearly feasible."""

    @cached_property
    def curvature(self) -> Floats | float:
        """The second derivative in each weight."""
        return self.C * self.penalty

    @cached_property
    def origin(self) -> Floats:
        """The regularizer's own minimizer: the feasible point nearest to zero."""
        return self.project(np.zeros(self.dimension))

    @cached_property
    def least(self) -> float:
        """A lower bound on its own values."""
        return self.value(self.origin)

    def value(self, theta: Floats) -> float:
        """The value at a feasible point."""
        return dot(self.curvature * theta, theta) / 2

    def project(self, theta: Floats) -> Floats:
        """The nearest feasible point."""
        return theta

    def minimizer(self, slope: Floats) -> Floats:
        """The point at which the regularizer plus `<slope, theta>` is least."""
        return slope / -self.curvature

    def minimum(self, slope: Floats, error: Floats | float = 0.0) -> float:
        """That least value, for the worst slope within `error` of this one."""
        longest = np.abs(slope)
        longest += error
        longest /= np.sqrt(self.curvature)  # Before squaring, which might overflow.
        return -dot(longest, longest) / 2

    def shortest_subgradient(self, theta: Floats, gradient: Floats) -> Floats:
        """Of the whole objective, given the `gradient` of the risk and the quadratic term."""
        return gradient


class ActiveSet(NamedTuple):
    """A box inside which the l1 term is the linear function `<linear_term, theta>`.

    A weight with `low == high` is *fixed*, at zero or at a bound. The others are *free*.
    """

    low: Floats
    high: Floats
    linear_term: Floats

    @property
    def is_free(self) -> NDArray[np.bool_]:
        return self.low < self.high

    def clip(self, theta: Floats) -> Floats:
        return np.minimum(np.maximum(theta, self.low), self.high)

    def equals(self, other: "ActiveSet") -> bool:
        return bool((self.low == other.low).all() and (self.high == other.high).all())


@dataclass(frozen=True, eq=False, kw_only=True)
class NonsmoothRegularizer(Regularizer):
    """Adds `sum(l1 |theta|)`, and is infinite outside `lower <= theta <= upper`."""

    l1: Floats
    lower: Floats
    upper: Floats

    def value(self, theta: Floats) -> float:
        return super().value(theta) + dot(self.l1, np.abs(theta))

    def project(self, theta: Floats) -> Floats:
        return np.minimum(np.maximum(theta, self.lower), self.upper)

    def minimizer(self, slope: Floats) -> Floats:
        return self.project(_soft_threshold(-slope, self.l1) / self.curvature)

    def shrink(self, theta: Floats, step: Floats | float) -> Floats:
        """The proximal map of the l1 term and the bounds."""
        return self.project(_soft_threshold(theta, step * self.l1))

    def minimum(self, slope: Floats, error: Floats | float = 0.0) -> float:
        # Each weight's term is concave in its slope, so the worst slope is one of the two ends.
        ends = (
            slope + _BOTH_SIGNS * error if isinstance(error, np.ndarray) or error else slope[None]
        )
        theta = self.minimizer(ends)
        minima = theta * (ends + np.copysign(self.l1, theta) + self.curvature / 2 * theta)
        return float(minima.min(axis=0).sum())

    def shortest_subgradient(self, theta: Floats, gradient: Floats) -> Floats:
        rising = np.where(theta < self.upper, gradient + self._linear_term(theta >= 0), np.inf)
        falling = np.where(theta > self.lower, gradient + self._linear_term(theta > 0), -np.inf)
        return np.minimum(rising, 0.0) + np.maximum(falling, 0.0)

    def active_set(self, theta: Floats, descent: Floats | None = None) -> ActiveSet:
        """That of a feasible point. A `descent` that is not zero frees a fixed weight that way."""
        sits_at_kink = (theta == 0) & self._has_kink
        is_fixed = sits_at_kink | (theta == self.lower) | (theta == self.upper)
        is_positive = theta > 0
        if descent is not None:
            is_fixed &= descent == 0
            is_positive |= sits_at_kink & (descent > 0)
        lows, highs = self._sides
        return ActiveSet(
            np.where(is_fixed, theta, np.where(is_positive, lows, self.lower)),
            np.where(is_fixed, theta, np.where(is_positive, self.upper, highs)),
            self._linear_term(is_positive),
        )

    def _linear_term(self, is_positive: NDArray[np.bool_]) -> Floats:
        return np.where(is_positive, self.l1, -self.l1)

    @cached_property
    def _has_kink(self) -> NDArray[np.bool_]:
        return self.l1 > 0

    @cached_property
    def _sides(self) -> tuple[Floats, Floats]:
        """How far a positive weight can fall, and a negative one rise, before a kink or a bound."""
        return (
            np.where(self._has_kink, np.maximum(self.lower, 0.0), self.lower),
            np.where(self._has_kink, np.minimum(self.upper, 0.0), self.upper),
        )


def _soft_threshold(values: Floats, thresholds: Floats) -> Floats:
    return values - np.minimum(np.maximum(values, -thresholds), thresholds)
