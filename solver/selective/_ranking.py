"""Rows sorted by uncertainty, and the places where a threshold can cut them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ParamSpec, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats, VectorLike, as_losses, as_vector, as_weights
from solver._base.lazy import computed_together

P = ParamSpec("P")
T = TypeVar("T")


def allows_underflow(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate an entry point. With NumPy's own decorator, warnings would point into NumPy."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        with np.errstate(under="ignore"):
            return function(*args, **kwargs)

    return wrapper


Counts = NDArray[np.intp]

# The relative error of a compensated sum, or of a decimal target times a row count.
ROUNDING = 4 * float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Ranking:
    """Rows by rising score. Tied rows have their largest losses first.

    That order does not depend on the caller's, and it is the least favourable one, which the
    guarantee relies on. The *mass* of some rows is their total weight, or their number.
    """

    scores: Floats
    losses: Floats
    weights: Floats | None = None

    @classmethod
    def of(
        cls, uncertainty: VectorLike, losses: VectorLike, sample_weight: VectorLike | None = None
    ) -> Self:
        """Check and sort a caller's rows."""
        uncertainty, losses, sample_weight = computed_together(
            uncertainty=uncertainty, losses=losses, sample_weight=sample_weight
        ).values()
        scores = as_scores(uncertainty)
        checked = as_losses(losses, length=len(scores))
        return cls.sort(scores, checked, as_row_weights(sample_weight, len(scores)))

    @classmethod
    def sort(cls, scores: Floats, losses: Floats, weights: Floats | None = None) -> Self:
        """Sort checked rows, and drop those without weight."""
        if weights is not None:
            scores, losses, weights = (column[weights > 0] for column in (scores, losses, weights))
        order = np.argsort(scores)
        ranked = scores[order]
        if (ranked[1:] == ranked[:-1]).any():
            order = np.lexsort((-losses, scores) if weights is None else (weights, -losses, scores))
        return cls(ranked, losses[order], None if weights is None else weights[order])

    def __len__(self) -> int:
        return len(self.scores)

    @cached_property
    def cuts(self) -> Counts:
        """Every number of rows that a threshold can accept, from none to all."""
        edges = np.ones(len(self) + 1, dtype=bool)
        edges[1:-1] = self.scores[1:] != self.scores[:-1]
        return np.flatnonzero(edges)

    @cached_property
    def row_masses(self) -> Floats:
        """The mass of the first 0, 1, ..., n rows."""
        return np.arange(len(self) + 1.0) if self.weights is None else _prefix_sums(self.weights)

    @cached_property
    def masses(self) -> Floats:
        """The mass of the rows before each cut."""
        return self.row_masses[self.cuts]

    @property
    def mass(self) -> float:
        return float(self.row_masses[-1])

    @cached_property
    def totals(self) -> Floats:
        """The weighted sum of the losses before each cut."""
        with np.errstate(over="ignore"):
            terms = self.losses if self.weights is None else self.weights * self.losses
        return _prefix_sums(terms)[self.cuts]

    def acceptable(self) -> Self:
        """Drop the rows whose score is +inf, which no rule with a target accepts."""
        kept = slice(np.searchsorted(self.scores, np.inf))
        weights = None if self.weights is None else self.weights[kept]
        return type(self)(self.scores[kept], self.losses[kept], weights)

    def expected_total(self, mass: Floats | float) -> Floats:
        """The summed loss of the first `mass` rows, when tied rows come in random order."""
        return np.asarray(np.interp(mass, self.masses, self.totals))

    def mass_at_coverage(self, coverage: float) -> float:
        """Coverage times mass, which is 55, not 55.00000000000001, for 0.55 of 100 rows."""
        mass = coverage * self.mass
        above = int(np.searchsorted(self.row_masses, mass * (1 - ROUNDING)))
        whole_rows = float(self.row_masses[above])
        return whole_rows if whole_rows - mass <= ROUNDING * mass else mass

    def mass_at_risk(self, risk: float) -> float:
        """The largest expected mass of accepted rows whose mean loss is at most `risk`."""
        if risk >= self.losses.max(initial=0.0):
            return self.mass
        allowance = risk * self.masses
        excess = self.totals - allowance
        noise = ROUNDING * allowance
        # The risk may fall again after a violation, so look from the far end.
        last = int(np.flatnonzero(excess <= noise)[-1])
        if last == len(excess) - 1 or excess[last] >= -noise[last]:
            return float(self.masses[last])
        return float(np.interp(0.0, excess[last : last + 2], self.masses[last : last + 2]))

    def cheapest(self, cost: float) -> float:
        """The largest mass to accept for the least total loss, if a rejection costs `cost`."""
        if cost >= self.losses.max(initial=0.0):
            return self.mass
        prices = self.totals + cost * (self.mass - self.masses)
        return float(self.masses[prices <= prices.min() * (1 + ROUNDING)][-1])


def as_scores(
    uncertainty: VectorLike, name: str = "uncertainty", length: int | None = None
) -> Floats:
    """Return checked scores. Infinities have a place in the order; NaN has none."""
    return as_vector(uncertainty, name, length=length, allow_infinite=True)


def as_row_weights(sample_weight: VectorLike | None, n_rows: int) -> Floats | None:
    """Return checked weights, scaled up if need be so that the positive ones average at least 1.

    The AURC steps through whole rows, so weights that add up to 1 would count as a single row.
    """
    weights = as_weights(sample_weight, n_rows)
    if weights is None:
        return None
    with np.errstate(over="ignore"):
        # Sorting makes the last bit of the mean independent of the order of the rows.
        mean = float(np.sort(weights[weights > 0]).mean())
    if np.isinf(mean):
        raise ValueError("sample_weight is too large: its sum overflows float64")
    return weights / min(mean, 1.0)


def _prefix_sums(terms: Floats) -> Floats:
    """Return 0, t0, t0 + t1, ..., each to rounding level however long the vector is."""
    sums = np.zeros(len(terms) + 1)
    with np.errstate(over="ignore"):
        np.cumsum(terms, out=sums[1:])
    if np.isinf(sums[-1]):
        raise ValueError("losses are too large: their sum overflows float64")
    # Knuth's two-sum recovers exactly what each addition rounded away.
    added = np.diff(sums)
    sums[1:] += np.cumsum((sums[:-1] - (sums[1:] - added)) + (terms - added))
    return sums
