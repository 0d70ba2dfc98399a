"""The risk as a function of scores and thresholds: its proximal map, and planes from that map.

A *point* holds every row's score, and then a threshold for each row with a loss. docs/method.md
derives the map and the allowance for rounding.
"""

import sys
from typing import NamedTuple

import numpy as np

from solver._base.checks import Floats
from solver._base.labels import Codes
from solver._risk.rows import Rows
from solver._splitting import prox_kernels as kernels

# Covers the roundings in `Pairs.plane`, for each unit of mass. docs/method.md counts them.
_ROUNDING = 32 * sys.float_info.epsilon


class ScorePlane(NamedTuple):
    """`risk(s) >= intercept + <slope, s> - defect * (1 + max |s|)` for all scores s."""

    slope: Floats
    intercept: float
    defect: float


class Pairs:
    """The risk over its value at tied scores, with thresholds set free from their rows' scores.

    Inside a part, the `shares` of the scores sum to 1, and so do those of the thresholds. A pair
    weighs the product of its two shares and the part's mass, and the parts' masses sum to 1.
    """

    def __init__(self, rows: Rows) -> None:
        n_rows, weighted_losses = len(rows), rows.weighted_losses
        self.n_rows = n_rows
        self.lossy: Codes = np.flatnonzero(weighted_losses > 0)
        part = np.zeros(n_rows, np.uint8) if rows.part is None else rows.part
        part = np.concatenate([part, part[self.lossy]]).astype(np.min_scalar_type(rows.n_parts))
        self._sides = (slice(0, n_rows), slice(n_rows, len(part)))
        self._part = None if rows.part is None else part
        self._starts = np.zeros((2, rows.n_parts + 1), np.int64)
        for starts, side in zip(self._starts, self._sides, strict=True):
            np.cumsum(np.bincount(part[side], minlength=rows.n_parts), out=starts[1:])
            starts += side.start

        losses = weighted_losses[self.lossy]
        totals = np.bincount(part[n_rows:], losses, rows.n_parts)
        weights = np.ones(n_rows) if rows.weights is None else rows.weights
        self._shares = np.concatenate([weights / rows.part_weight, losses / totals[part[n_rows:]]])
        self._masses = totals * (rows.scale * rows.part_weight) / rows.mean_loss
        self.metric: Floats = self._shares * self._masses[part]
        self.importance = self.by_row(self.metric)
        self._order = np.empty(len(part), np.int64)
        self._table = np.empty((kernels.N_TABLE_ROWS, len(part) + 2))
        # Ranges on the stack are disjoint, and all but the newest hold an entry of the point.
        self._stack = np.empty((len(part) + 1, 5), np.int64)

    def point(self, scores: Floats) -> Floats:
        """Put each threshold where it belongs, 1 below its row's score."""
        return np.concatenate([scores, scores[self.lossy] - 1])

    def by_row(self, values: Floats) -> Floats:
        """Add the entry of each threshold to that of its row's score."""
        sums = values[: self.n_rows].copy()
        sums[self.lossy] += values[self.n_rows :]
        return sums

    def prox(self, point: Floats, rho: float) -> Floats:
        """The z that minimizes `risk(z) + rho / 2 * sum(metric * (z - point)^2)`.

        `rho * (point - z)`, which we call the *pulls*, times `metric` is a subgradient there.
        """
        image = np.empty(len(point))
        kernels.proximal_map(
            point, self._shares, self._sort(point), self._starts, 1 / rho, self._table,
            self._stack, image,
        )  # fmt: skip
        return image

    def plane(self, pulls: Floats) -> ScorePlane:
        """A plane that is valid for any finite `pulls`, and tight for those of `prox`."""
        scores, thresholds = self._sides
        pulls = np.concatenate([pulls[scores].clip(0, 1), pulls[thresholds].clip(-1, 0)])
        flows = np.empty((3, len(self._masses)))
        kernels.measure_flows(
            pulls, self._shares, self._sort(pulls), self._starts, self._table, flows
        )
        supply, demand, left_over = flows
        defects = 2 * left_over + (demand - supply) + _ROUNDING
        return ScorePlane(
            self.by_row(self.metric * pulls),
            float((self._masses * supply).sum()),
            float((self._masses * defects).sum()),
        )

    def _sort(self, point: Floats) -> Codes:
        for side in self._sides:
            order = point[side].argsort()
            if self._part is not None:
                order = order[self._part[side][order].argsort(kind="stable")]
            np.add(order, side.start, out=self._order[side])
        return self._order
