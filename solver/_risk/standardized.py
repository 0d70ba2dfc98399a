"""Columns with mean 0 and standard deviation 1, read from the raw ones without making them."""

import math
from collections.abc import Callable
from dataclasses import astuple, dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats
from solver._base.errors import Names, describe_column
from solver._base.labels import Codes
from solver._base.tables import Matrix, is_sparse
from solver._base.threads import Threads
from solver._risk.features import Features
from solver._risk.pairs import typical_rows

# A column that varies by less than this share of its mean holds only rounding errors, and the
# weight that it would get could not be used on raw values.
_LEAST_VARIATION = 2.0**-46
# If the mean lies this many deviations from the typical value, as weights can make it, half of the
# variance's digits have cancelled. A second pass then measures from the mean.
_MOST_DRIFT = 1e4
# Beyond these sizes, squares leave the range of float64.
_SMALLEST, _LARGEST = 1e-150, 1e150


@dataclass(frozen=True)
class Standardizer:
    """A standardized column is `(x - means) * factors`. A constant one has the scale 1, as in
    scikit-learn, and the factor 0.

    The products subtract `centre` from the stored entries. It is the mean wherever that fills in
    no sparse column. `largest` bounds the size of the standardized entries.
    """

    means: Floats
    scales: Floats
    is_constant: NDArray[np.bool_]
    centre: Floats
    largest: Floats

    @classmethod
    def of(
        cls, raw: Features, measure: Callable[[], Floats], total: float, names: Names | None
    ) -> Self:
        """`measure` gives the `moments` of all rows of `raw`, and `total` is their weight."""
        typical, moments = raw.typical_values, measure()
        (drift, scales), largest = _mean_and_deviation(moments, total), moments[2]
        if not np.isfinite(drift).all():
            raw.require_finite(names)
        is_extreme = (largest > _LARGEST) | ((largest > 0) & (largest < _SMALLEST))
        if is_extreme.any():
            column = int(is_extreme.argmax())
            raise ValueError(
                f"In features, {describe_column(column, names)} varies by {largest[column]:.0e}, "
                "whose square is beyond float64, so it cannot be standardized. Rescale it."
            )
        means = typical + drift
        if (has_cancelled := abs(drift) > _MOST_DRIFT * scales).any():
            raw.typical_values = np.where(has_cancelled, means, typical)
            rest, deviations = _mean_and_deviation(measure(), total)
            raw.typical_values = typical
            means, scales = np.where(has_cancelled, (means + rest, deviations), (means, scales))
        is_constant = scales <= _LEAST_VARIATION * abs(means)
        scales[is_constant] = 1.0
        centre = np.where(typical != 0, means, 0.0) if raw.is_sparse else means
        largest = (largest + abs(drift) + abs(means - centre)) / scales
        return cls(means, scales, is_constant, centre, np.where(is_constant, 0.0, largest))

    @property
    def factors(self) -> Floats:
        return np.where(self.is_constant, 0.0, 1 / self.scales)


def _mean_and_deviation(moments: Floats, total: float) -> tuple[Floats, Floats]:
    with np.errstate(all="ignore"):
        mean = moments[0] / total
        return mean, np.sqrt((moments[1] / total - mean**2).clip(0))


def standardized(
    raw: Features, weights: Floats | None, threads: Threads, names: Names | None
) -> "Standardized":
    """One pass over the features finds their means and deviations."""
    raw.centre_on(typical_rows(raw.n_rows, weights))
    if weights is not None:
        weights = np.ldexp(weights, -math.frexp(weights.max())[1])
    total = raw.n_rows if weights is None else float(weights.sum())
    measure = partial(raw.moments, weights, threads)
    return Standardized(raw, Standardizer.of(raw, measure, total, names))


class Standardized(Features):
    """The scales go into the weights, and the means into the raw features' centre or the biases."""

    def __init__(self, raw: Features, standardizer: Standardizer) -> None:
        layout = raw.layout
        super().__init__((raw.n_rows, raw.width), None, layout)
        self.labels, self.n_entries = raw.labels, raw.n_entries
        self.is_sparse, self.is_in_memory = raw.is_sparse, raw.is_in_memory
        self._raw, self.standardizer, raw.centre = raw, standardizer, standardizer.centre
        self._factors = standardizer.factors
        self._theta_factors = layout.spread(self._factors, 1.0)
        shift = (standardizer.means - standardizer.centre) * self._factors
        self.bias_shift = shift if layout.has_labels and shift.any() else None

    def matvec(self, theta: Floats, out: Floats, threads: Threads) -> None:
        raw = theta * self._theta_factors
        if self.bias_shift is not None:
            weights = self.layout.total_blocks(theta)[:, :-1]
            self.layout.split(raw)[1][:, -1] -= np.einsum("ij,j->i", weights, self.bias_shift)
        self._raw.matvec(raw, out, threads)

    def rmatvec(self, slope: Floats, threads: Threads) -> Floats:
        product = self._raw.rmatvec(slope, threads) * self._theta_factors
        if self.bias_shift is not None:
            of_biases = self.layout.split(product)[1][:, -1]
            product -= self.layout.slope_from_blocks(
                np.outer(of_biases, np.append(self.bias_shift, 0.0))
            )
        return product

    def take(self, rows: Codes) -> Matrix:
        taken, centre = self._raw.take(rows), self.standardizer.centre
        if is_sparse(taken):
            taken.data = (taken.data - centre[taken.indices]) * self._factors[taken.indices]
            return taken
        taken = np.subtract(taken, centre, out=taken if taken.dtype == np.float64 else None)
        taken *= self._factors
        return taken

    def largest(self, weights: Floats | None, threads: Threads) -> Floats:
        return self.standardizer.largest

    def require_finite(self, names: Names | None) -> None:
        self._raw.require_finite(names)

    def subset(self, rows: Codes) -> "Standardized":
        return Standardized(self._raw.subset(rows), self.standardizer)

    def with_columns(self, columns: Codes) -> "Standardized":
        standardizer = Standardizer(*(vector[columns] for vector in astuple(self.standardizer)))
        return Standardized(self._raw.with_columns(columns), standardizer)

    def variances(self, weights: Floats, threads: Threads) -> Floats:
        return self._raw.variances(weights, threads) * self._theta_factors**2

    def centre_on(self, rows: Codes) -> None:
        """Zero is already typical of every column."""
