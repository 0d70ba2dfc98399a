"""Checks of the arguments that several public functions share."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from solver._base.arrays import Floats, Number, VectorLike, as_array, as_real
from solver._base.errors import Names, describe_column
from solver._optimize.regularizer import KinkedRegularizer, Regularizer
from solver._risk.layout import Layout

PerColumn: TypeAlias = Number | VectorLike
"""One number for all columns, or one for each."""
Bounds: TypeAlias = tuple[PerColumn | None, PerColumn | None]


@dataclass(frozen=True)
class RegularizerArguments:
    """The arguments besides C that define the regularizer. None stands for the default."""

    penalty: Any = None
    l1: Any = 0.0
    bounds: Any = None

    def checked(self, width: int, names: Names | None = None) -> Self:
        """Return them as one float for each column, or None where they change nothing."""
        if self.penalty is None and self.bounds is None and type(self.l1) is float and not self.l1:
            return dataclasses.replace(self, l1=None)  # The usual case, where microseconds count.
        penalty = _per_column(self.penalty, "penalty", width, 1.0, names)
        _require(penalty, (penalty > 0) & (penalty < math.inf), "penalty", "positive", names)
        l1 = _per_column(self.l1, "l1", width, 0.0, names)
        _require(l1, (l1 >= 0) & (l1 < math.inf), "l1", "at least 0", names)
        lower, upper = _as_bounds(self.bounds, width, names)
        is_bounded = np.isfinite(lower).any() or np.isfinite(upper).any()
        return dataclasses.replace(
            self,
            penalty=None if (penalty == 1).all() else penalty,
            l1=l1 if l1.any() else None,
            bounds=(lower, upper) if is_bounded else None,
        )

    def regularizer(self, C: float, layout: Layout) -> Regularizer:
        """Spread checked arguments over theta. Biases get the plain quadratic term."""
        penalty: Floats | float = 1.0
        if self.penalty is not None:
            penalty = layout.spread(self.penalty, 1.0)
            if not 0 < C * float(penalty.min()) <= C * float(penalty.max()) < math.inf:
                raise ValueError(f"penalty times C={C:g} is beyond the range of float64")
        if self.l1 is None and self.bounds is None:
            return Regularizer(C, layout.dimension, penalty)
        l1 = np.zeros(layout.width) if self.l1 is None else self.l1
        lower, upper = self.bounds or _as_bounds(None, layout.width, None)
        return KinkedRegularizer(
            C,
            layout.dimension,
            penalty,
            l1=layout.spread(l1, 0.0),
            lower=layout.spread(lower, -math.inf),
            upper=layout.spread(upper, math.inf),
        )


def _as_bounds(bounds: Any, width: int, names: Names | None) -> tuple[Floats, Floats]:
    bounds = (None, None) if bounds is None else bounds
    if not isinstance(bounds, tuple | list | np.ndarray) or getattr(bounds, "ndim", 1) == 0:
        raise TypeError(f"bounds must be a pair (lower, upper), got {type(bounds).__name__}")
    if len(bounds) != 2:
        raise ValueError(
            "bounds must be one tuple (lower, upper), each a number or one number for each "
            f"column, got a {type(bounds).__name__} of {len(bounds)} items"
        )
    lower = _per_column(bounds[0], "bounds[0]", width, -math.inf, names)
    upper = _per_column(bounds[1], "bounds[1]", width, math.inf, names)
    # SciPy's optimizers take one pair for each column, which for two columns has the same shape.
    is_pairs = isinstance(bounds, list) and all(isinstance(pair, tuple) for pair in bounds)
    is_repeated = (lower == upper).all() and not isinstance(bounds[0], np.ndarray)
    if width == 2 and (is_pairs or (is_repeated and lower[0] < lower[1])):
        raise ValueError(
            "bounds looks like one pair for each column. Pass one tuple (lower, upper); "
            "to fix both weights, make each side a NumPy array."
        )
    is_empty = (lower > upper) | (lower == math.inf) | (upper == -math.inf)
    if is_empty.any():
        column = int(is_empty.argmax())
        raise ValueError(
            f"bounds leave no finite weight for {describe_column(column, names)}: "
            f"the lower is {lower[column]:g} and the upper {upper[column]:g}"
        )
    return lower, upper


def _per_column(values: Any, name: str, width: int, default: float, names: Names | None) -> Floats:
    if values is None:
        return np.full(width, default)
    array = as_array(values, name)
    if array.dtype == bool and array.ndim == 0:
        raise TypeError(f"{name} must be a number or one number for each column, got {values!r}")
    if array.shape not in ((), (width,)):
        raise ValueError(
            f"{name} must be a number or one number for each of the {width} columns, "
            f"got shape {array.shape}"
        )
    _require_same_order(values, name, names)
    if array.dtype == object:  # None stands for the default, also for one column.
        array = np.where(np.equal(array, np.array(None)), default, array)
    numbers = np.array(np.broadcast_to(as_real(array, name), width), np.float64)
    if np.isnan(numbers).any():
        column = int(np.isnan(numbers).argmax())
        raise ValueError(f"{name} has NaN for {describe_column(column, names)}")
    return numbers


def _require_same_order(values: Any, name: str, names: Names | None) -> None:
    """A pandas Series is read by position, which must not contradict its index."""
    index = getattr(values, "index", None)
    if names is None or index is None or callable(index):
        return
    if set(index) == set(names) and tuple(index) != names:
        raise ValueError(f"{name} names the columns in another order than features; reindex it")


def _require(values: Floats, is_valid: Any, name: str, rule: str, names: Names | None) -> None:
    if not is_valid.all():
        column = int(is_valid.argmin())
        where = describe_column(column, names)
        raise ValueError(f"{name} must be finite and {rule}, but is {values[column]:g} for {where}")
