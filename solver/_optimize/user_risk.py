"""A user's risk, watched for answers that would make the certificate false."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from solver._base.checks import Floats, as_array, as_vector
from solver._optimize.bundle.planes import MOST_PLANES, dot
from solver._optimize.oracle import Cut, Oracle

Risk = Callable[[Floats], tuple[Any, Any]]

_FEWEST_CUTS, _MOST_ENTRIES = 16, 2_000_000


class UserRisk(Oracle):
    """Checks each answer, and compares it with recent ones and with the lowest value seen."""

    def __init__(self, risk: Risk, dimension: int) -> None:
        if not callable(risk):
            raise TypeError(f"risk must be callable, got {type(risk).__name__}")
        self._risk = risk
        capacity = min(MOST_PLANES, max(_FEWEST_CUTS, _MOST_ENTRIES // dimension))
        self._thetas, self._slopes = np.empty((2, capacity, dimension))
        self._values, self._offsets, self._sizes = np.empty((3, capacity))
        self._calls = np.empty(capacity, np.int64)
        self._n_calls = 0
        self._first_value = 0.0
        self._epsilon = float(np.finfo(np.float64).eps)

    def cut(self, theta: Floats) -> Cut:
        self._n_calls += 1
        value, slope = self._check_answer(self._risk(theta.copy()), len(theta))
        if self._n_calls == 1:
            self._first_value = value
        with np.errstate(all="ignore"):
            # A plane from far away is the difference of large numbers. Lower it by their rounding
            # error, or it could cut off the minimum unseen.
            size = abs(value) + dot(np.abs(slope), np.abs(theta))
            if not math.isfinite(size):
                raise ValueError(
                    f"risk's plane from call {self._n_calls} overflows float64; "
                    "scale the risk and C down, or start from a smaller theta0"
                )
            cut = Cut(theta, value, slope, value - dot(slope, theta) - 2 * self._epsilon * size)
            self._compare(cut, self._remember(cut, size))
        return cut

    def rounding_error(self, theta: Floats) -> float:
        """The most that a plane was seen to lie too high at `theta`."""
        known = self._known
        rows = np.flatnonzero((self._thetas[known] == theta).all(axis=1))
        heights = self._slopes[known] @ theta + self._offsets[known]
        return max(0.0, float(heights.max() - self._values[rows].min(initial=np.inf)))

    def explain_stall(self, C: float, gap: float) -> str | None:
        if self._epsilon > np.finfo(np.float64).eps:
            return "Compute the risk in float64, or raise tol."
        return "Raise tol or C, or continue with theta0=result.theta."

    @property
    def _known(self) -> slice:
        return slice(min(self._n_calls, len(self._values)))

    def _check_answer(self, answer: Any, dimension: int) -> tuple[float, Floats]:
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
        return float(as_vector(value.ravel(), value_name)[0]), as_vector(slope, slope_name).copy()

    def _remember(self, cut: Cut, size: float) -> int:
        """Store the cut in place of the oldest, sparing the lowest; return its row."""
        row = self._n_calls - 1
        if row >= len(self._values):
            oldest = np.argsort(self._calls)[:2]
            row = int(oldest[int(oldest[0] == self._values.argmin())])
        self._thetas[row], self._values[row], self._slopes[row], self._offsets[row] = cut
        self._sizes[row], self._calls[row] = size, self._n_calls
        return row

    def _compare(self, cut: Cut, row: int) -> None:
        known = self._known
        new_plane_excess = self._thetas[known] @ cut.slope + cut.offset - self._values[known]
        old_plane_excess = self._slopes[known] @ cut.theta + self._offsets[known] - cut.value
        # The risk's own rounding is unknown: allow it a third of the digits.
        allowed = self._epsilon ** (2 / 3) * (self._sizes[known] + self._sizes[row])
        # A value near zero may itself be a difference of terms as large as the first value.
        allowed += 16 * self._epsilon * abs(self._first_value)
        for excess, order in ((new_plane_excess, 1), (old_plane_excess, -1)):
            worst = int((excess - allowed).argmax())
            if excess[worst] > allowed[worst]:
                plane, value = (self._n_calls, self._calls[worst])[::order]
                raise ValueError(
                    f"risk is not convex, or its subgradient is wrong: the plane from call {plane} "
                    f"lies {excess[worst]:.3g} above the value from call {value}. "
                    "A risk that computes in float32 must also return float32."
                )
