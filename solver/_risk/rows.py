"""The rows' losses, weights, parts and offsets, in the form that the oracle reads."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from solver._base.checks import Floats, read_only
from solver._base.labels import Codes

_N_TYPICAL_ROWS = 33


def typical_rows(n_rows: int, weights: Floats | None) -> Codes:
    """A few evenly spread rows that count."""
    counted = None if weights is None or weights.all() else np.flatnonzero(weights)
    size = n_rows if counted is None else len(counted)
    count = min(size, _N_TYPICAL_ROWS)
    picks = np.arange(count) * size // count
    return picks if counted is None else counted[picks]


@dataclass(frozen=True)
class Rows:
    """The risk is `scale * sum(w_i w_j l_i max(0, 1 + s_j - s_i))` over pairs inside a part.

    Without weights and parts, `weights` is None for all ones, and sums of 0/1 losses are exact.
    `offset` is the fixed term of each score, less a typical value, which cancels in every pair.
    """

    losses: Floats
    weights: Floats | None
    part: Codes | None
    n_parts: int
    scale: float
    offset: Floats | None

    @classmethod
    def of(
        cls,
        losses: Floats,
        weights: Floats | None = None,
        part: Codes | None = None,
        offset: Floats | None = None,
    ) -> Self:
        if offset is not None:
            typical = np.sort(offset[typical_rows(len(offset), weights)])
            with np.errstate(over="ignore"):
                offset = offset - typical[len(typical) // 2]
        if weights is None and part is None:
            return cls(losses, None, None, 1, 1 / len(losses) ** 2, offset)
        # Scaling by a power of two is exact, and keeps the totals in range.
        weights = (
            np.ones(len(losses))
            if weights is None
            else np.ldexp(weights, -math.frexp(weights.max())[1])
        )
        if part is None:
            return cls(losses, weights, None, 1, 1 / float(weights.sum()) ** 2, offset)
        totals = np.bincount(part, weights)
        weights /= np.where(totals > 0, totals, 1.0)[part]
        return cls(losses, weights, part, len(totals), 1 / int(np.count_nonzero(totals)), offset)

    def subset(self, picked: Codes, weights: Floats | None) -> "Rows":
        """Some rows with new weights, as one part."""
        offset = None if self.offset is None else self.offset[picked]
        return Rows.of(read_only(self.losses[picked]), weights, None, offset)

    def __len__(self) -> int:
        return len(self.losses)

    @property
    def weighted_losses(self) -> Floats:
        return self.losses if self.weights is None else self.losses * self.weights

    @cached_property
    def n_lossy(self) -> int:
        return int(np.count_nonzero(self.weighted_losses > 0))

    @property
    def part_weight(self) -> float:
        """The total weight of a part, which is the same in all that have any."""
        if self.part is not None:
            return 1.0
        return float(len(self) if self.weights is None else self.weights.sum())

    @cached_property
    def mean_loss(self) -> float:
        """The risk where all scores tie."""
        with np.errstate(over="ignore"):
            total = float(self.weighted_losses.sum()) * self.part_weight
        if not math.isfinite(total):
            raise ValueError("losses are too large to sum in float64; divide them and C alike")
        return total * self.scale

    @property
    def has_equal_losses(self) -> bool:
        """Whether no part has anything to rank."""
        slope = np.empty(len(self))
        self.slope_at_ties(slope)
        return not slope.any()

    def slope_at_ties(self, out: Floats) -> None:
        """Write the subgradient in tied scores, over `scale`. Equal losses give exact zeros."""
        # Measured from each part's least loss, so that no term exceeds the mean.
        if self.weights is None:
            least = self.losses.min()
        elif self.part is None:
            least = self.losses[self.weights > 0].min()
        else:
            by_part = np.full(self.n_parts, self.losses.max())
            np.minimum.at(by_part, self.part, np.where(self.weights > 0, self.losses, np.inf))
            least = by_part[self.part]
        np.subtract(least, self.losses, out=out)
        if self.weights is None:
            total = out.sum()
            out *= len(self)
            out -= total
            return
        weighted = out * self.weights
        totals = (
            weighted.sum() if self.part is None else np.bincount(self.part, weighted)[self.part]
        )
        out *= self.part_weight
        out -= totals
        out *= self.weights
