"""Rows sorted by uncertainty, and the places where a threshold can cut them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from solver._base.checks import Floats, as_losses, as_vector

Counts = NDArray[np.intp]

# The relative error of a compensated sum, or of a decimal target times a row count.
ROUNDING = 4 * float(np.finfo(np.float64).eps)


@dataclass(frozen=True)
class Ranking:
    """Rows by rising score. Tied rows have their largest losses first.

    That order does not depend on the caller's, and it is the least favourable one, which the
    guarantee relies on.
    """

    scores: Floats
    losses: Floats

    @classmethod
    def of(cls, uncertainty: Any, losses: Any) -> Self:
        """Check and sort a caller's rows."""
        scores = as_scores(uncertainty)
        losses = as_losses(losses, length=len(scores))
        order = np.argsort(scores)
        ranked = scores[order]
        if (ranked[1:] == ranked[:-1]).any():
            order = np.lexsort((-losses, scores))
        return cls(ranked, losses[order])

    def __len__(self) -> int:
        return len(self.scores)

    @cached_property
    def cuts(self) -> Counts:
        """Every number of rows that a threshold can accept, from none to all."""
        edges = np.ones(len(self) + 1, dtype=bool)
        edges[1:-1] = self.scores[1:] != self.scores[:-1]
        return np.flatnonzero(edges)

    @cached_property
    def totals(self) -> Floats:
        """The summed loss of the rows before each cut."""
        return _prefix_sums(self.losses)[self.cuts]

    def acceptable(self) -> Self:
        """Drop the rows whose score is +inf, which no rule with a target accepts."""
        end = np.searchsorted(self.scores, np.inf)
        return type(self)(self.scores[:end], self.losses[:end])

    def expected_total(self, rows: Floats | float) -> Floats:
        """The summed loss of the first `rows` rows, when tied rows come in random order."""
        return np.asarray(np.interp(rows, self.cuts, self.totals))

    def rows_at_risk(self, risk: float) -> float:
        """The largest expected number of accepted rows whose mean loss is at most `risk`."""
        if risk >= self.losses.max(initial=0.0):
            return float(len(self))
        allowance = risk * self.cuts
        excess = self.totals - allowance
        noise = ROUNDING * allowance
        # The risk may fall again after a violation, so look from the far end.
        last = int(np.flatnonzero(excess <= noise)[-1])
        if last == len(excess) - 1 or excess[last] >= -noise[last]:
            return float(self.cuts[last])
        return float(np.interp(0.0, excess[last : last + 2], self.cuts[last : last + 2]))


def as_scores(uncertainty: Any) -> Floats:
    """Return checked scores. Infinities have a place in the order; NaN has none."""
    return as_vector(uncertainty, "uncertainty", allow_infinite=True)


def rows_at_coverage(coverage: float, n_rows: int) -> float:
    """Return coverage times rows, which is 55, not 55.00000000000001, for 0.55 of 100."""
    rows = coverage * n_rows
    return float(round(rows)) if abs(rows - round(rows)) <= ROUNDING * rows else rows


def _prefix_sums(losses: Floats) -> Floats:
    """Return 0, l0, l0 + l1, ..., each to rounding level however long the vector is."""
    sums = np.zeros(len(losses) + 1)
    with np.errstate(over="ignore"):
        np.cumsum(losses, out=sums[1:])
    if np.isinf(sums[-1]):
        raise ValueError("losses are too large: their sum overflows float64")
    # Knuth's two-sum recovers exactly what each addition rounded away.
    added = np.diff(sums)
    sums[1:] += np.cumsum((sums[:-1] - (sums[1:] - added)) + (losses - added))
    return sums
