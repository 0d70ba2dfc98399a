"""A user's risk, watched for answers that would make the certificate false."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import (
    Floats,
    Number,
    SupportsArray,
    VectorLike,
    as_array,
    as_real,
    as_vector,
)
from solver._base.linalg import dot
from solver._optimize.bundle.planes import MOST_PLANES
from solver._optimize.oracle import Cut, Oracle

Risk = Callable[[Floats], tuple[Number | SupportsArray, VectorLike]]

# The answers kept for comparison: as many as there are planes, unless theta is long.
_FEWEST_CUTS, _MOST_ENTRIES = 16, 2_000_000
_USE_BOUNDS = "An infinite risk cannot stand for a constraint: constraints go in bounds."


class UserRisk(Oracle):
    """Checks each answer, and compares it with recent ones and with the lowest value seen."""

    def __init__(self, risk: Risk, dimension: int) -> None:
        if not callable(risk):
            raise TypeError(f"risk must be callable, got {type(risk).__name__}")
        self._risk = risk
        capacity = min(MOST_PLANES, max(_FEWEST_CUTS, _MOST_ENTRIES // dimension))
        self._thetas, self._slopes = np.empty((2, capacity, dimension))
        self._values, self._intercepts, self._sizes = np.empty((3, capacity))
        self._calls = np.empty(capacity, np.int64)
        self._n_calls = self._n_cuts = self._last_overflow = 0
        self._first_value = 0.0
        self._users_errstate: Any = np.geterr()
        self._epsilon = float(np.finfo(np.float64).eps)

    def cut(self, theta: Floats) -> Cut:
        self._n_calls += 1
        try:
            value, slope = self._ask(theta)
        except (OverflowError, FloatingPointError):
            if not self._n_cuts:
                raise
            value, slope = math.inf, theta
        # A plane from far away is the difference of large numbers. Lower it by their rounding
        # error, or it could cut off the minimum unseen.
        size = abs(value) + dot(np.abs(slope), np.abs(theta))
        if not math.isfinite(size):
            return self._overflow(theta)
        if not self._n_cuts:
            self._first_value = value
        cut = Cut(theta, value, slope, value - dot(slope, theta) - 2 * self._epsilon * size)
        self._compare(cut, self._remember(cut, size))
        return cut

    def value_error(self, theta: Floats) -> float:
        return float(self._allowed(self._sizes[self._known][self._is_at(theta)].max(initial=0.0)))

    def overshoot(self, theta: Floats) -> float:
        known = self._known
        heights = self._slopes[known] @ theta + self._intercepts[known]
        value = self._values[known][self._is_at(theta)].min(initial=np.inf)
        return max(0.0, float(heights.max() - value))

    def contradiction(self, finding: str) -> Exception:
        return ValueError(
            f"risk is not convex, or its subgradient is wrong: {finding}. "
            "A risk that computes in float32 must also return float32."
        )

    def explain_stall(self, C: float, gap: float) -> str | None:
        if self._last_overflow == self._n_calls:
            return f"risk returned NaN or infinity even after stepping back. {_USE_BOUNDS}"
        if self._last_overflow:
            return f"risk returned NaN or infinity in call {self._last_overflow}. {_USE_BOUNDS}"
        if self._epsilon > np.finfo(np.float64).eps:
            return "Compute the risk in float64, or raise tol."
        return "Raise tol or C, or continue with theta0=result."

    def _overflow(self, theta: Floats) -> Cut:
        """The first point is the user's. Any other is ours, and the method steps back from it."""
        if not self._n_cuts:
            raise ValueError(
                "risk's plane at theta0 overflows float64; "
                "scale the risk and C down, or start from a smaller theta0"
            )
        self._last_overflow = self._n_calls
        return Cut(theta, math.inf, np.zeros(len(theta)), -math.inf)

    def _is_at(self, theta: Floats) -> NDArray[np.bool_]:
        matches: NDArray[np.bool_] = (self._thetas[self._known] == theta).all(axis=1)
        return matches

    def _allowed(self, sizes: Floats) -> Floats:
        """The risk's own rounding is unknown: allow it a third of the digits. A value near zero may
        itself be a difference of terms as large as the first value."""
        allowed: Floats = self._epsilon ** (2 / 3) * sizes
        return allowed + 16 * self._epsilon * abs(self._first_value)

    @property
    def _known(self) -> slice:
        return slice(min(self._n_cuts, len(self._values)))

    def _ask(self, theta: Floats) -> tuple[float, Floats]:
        # At the user's own point, their settings for overflow apply. Ours may well overflow.
        with np.errstate(**({} if self._n_cuts else self._users_errstate)):
            answer, dimension = self._risk(theta.copy()), len(theta)
        if not isinstance(answer, tuple | list) or len(answer) != 2:
            raise TypeError(f"risk must return (value, subgradient), got {type(answer).__name__}")
        value_name = f"the value that risk returned in call {self._n_calls}"
        slope_name = f"the subgradient that risk returned in call {self._n_calls}"
        value, slope = as_array(answer[0], value_name), as_array(answer[1], slope_name)
        if value.size != 1:
            raise ValueError(f"{value_name} has shape {value.shape}, but must be one number")
        if slope.shape != (dimension,):
            raise ValueError(f"{slope_name} has shape {slope.shape}, but theta has ({dimension},)")
        for array in (value, slope):
            if array.dtype.kind == "f":
                self._epsilon = max(self._epsilon, float(np.finfo(array.dtype).eps))
        value, slope = as_real(value.ravel(), value_name), as_real(slope, slope_name)
        if not self._n_cuts:
            if value[0] == math.inf:
                raise ValueError(f"{value_name} has infinity. {_USE_BOUNDS}")
            value, slope = as_vector(value, value_name), as_vector(slope, slope_name)
        return float(value[0]), slope.astype(np.float64)

    def _remember(self, cut: Cut, size: float) -> int:
        """Store the cut in place of the oldest, sparing the lowest; return its row."""
        row, self._n_cuts = self._n_cuts, self._n_cuts + 1
        if row >= len(self._values):
            oldest = np.argsort(self._calls)[:2]
            row = int(oldest[int(oldest[0] == self._values.argmin())])
        self._thetas[row], self._values[row], self._slopes[row], self._intercepts[row] = cut
        self._sizes[row], self._calls[row] = size, self._n_calls
        return row

    def _compare(self, cut: Cut, row: int) -> None:
        known = self._known
        new_plane_excess = self._thetas[known] @ cut.slope + cut.intercept - self._values[known]
        old_plane_excess = self._slopes[known] @ cut.theta + self._intercepts[known] - cut.value
        allowed = self._allowed(self._sizes[known] + self._sizes[row])
        for excess, order in ((new_plane_excess, 1), (old_plane_excess, -1)):
            worst = int((excess - allowed).argmax())
            if excess[worst] > allowed[worst]:
                plane, value = (self._n_calls, self._calls[worst])[::order]
                raise self.contradiction(
                    f"the plane from call {plane} lies {excess[worst]:.3g} above the value from "
                    f"call {value}"
                )
