"""Checks of the arguments that several public functions share."""

import dataclasses
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from solver._base.arrays import Floats, Number, VectorLike, as_array, as_real, as_vector, short_type
from solver._base.errors import Names, describe_column
from solver._base.labels import Codes
from solver._optimize.regularizer import NonsmoothRegularizer, Regularizer
from solver._risk.layout import Layout

if TYPE_CHECKING:
    #: One number for all columns, or one for each.
    PerColumn: TypeAlias = Number | VectorLike
    Bounds: TypeAlias = tuple[PerColumn | None, PerColumn | None]
else:
    PerColumn, Bounds = short_type("PerColumn"), short_type("Bounds")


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
            if C and not 0 < C * float(penalty.min()) <= C * float(penalty.max()) < math.inf:
                raise ValueError(f"penalty times C={C:g} is beyond the range of float64")
        if self.l1 is None and self.bounds is None:
            return Regularizer(C, layout.dimension, penalty)
        l1 = np.zeros(layout.width) if self.l1 is None else self.l1
        lower, upper = self.bounds or _as_bounds(None, layout.width, None)
        return NonsmoothRegularizer(
            C,
            layout.dimension,
            penalty,
            l1=layout.spread(l1, 0.0),
            lower=layout.spread(lower, -math.inf),
            upper=layout.spread(upper, math.inf),
        )

    def of_columns(self, columns: Codes) -> Self:
        """Checked arguments for a choice of columns. One past the last stands for a bias."""

        def pick(values: Floats | None, bias: float) -> Any:
            return None if values is None else np.append(values, bias)[columns]

        bounds = self.bounds and (pick(self.bounds[0], -math.inf), pick(self.bounds[1], math.inf))
        return type(self)(pick(self.penalty, 1.0), pick(self.l1, 0.0), bounds)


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
    if width == 2 and _may_be_pairs(bounds, lower, upper):
        raise ValueError(
            "bounds looks like one pair for each column. Pass one tuple (lower, upper); "
            "if that is what you meant, make each side of the tuple a NumPy array."
        )
    is_empty = (lower > upper) | (lower == math.inf) | (upper == -math.inf)
    if is_empty.any():
        column = int(is_empty.argmax())
        raise ValueError(
            f"bounds leave no finite weight for {describe_column(column, names)}: "
            f"the lower is {lower[column]:g} and the upper {upper[column]:g}"
        )
    return lower, upper


def _may_be_pairs(bounds: Any, lower: Floats, upper: Floats) -> bool:
    """SciPy's optimizers take one pair for each column, which for two columns has our shape."""
    if not all(np.shape(side) == (2,) for side in bounds):
        return False
    is_tuple = isinstance(bounds, tuple)
    if is_tuple and isinstance(bounds[0], np.ndarray):
        return False
    (first_low, first_high), (second_low, second_high) = (
        (-math.inf if low is None else low, math.inf if high is None else high)
        for low, high in bounds
    )
    if not (first_low <= first_high and second_low <= second_high):
        return False
    # A tuple is the documented form, so it is doubted only where that makes the odder problem: one
    # that fixes a weight, or keeps it from a zero that the pairs allow.
    is_fixed = (lower == upper) & (first_low < first_high)
    pairs_allow_zero = max(first_low, second_low) <= 0 <= min(first_high, second_high)
    excludes_zero = lower.max() > 0 or upper.min() < 0
    return bool(not is_tuple or is_fixed.any() or (pairs_allow_zero and excludes_zero))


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


def as_theta(values: Any, name: str, dimension: int) -> Floats:
    theta = as_vector(values, name)
    if len(theta) != dimension:
        raise ValueError(f"{name} has {len(theta)} entries, but this score has {dimension}")
    return theta
