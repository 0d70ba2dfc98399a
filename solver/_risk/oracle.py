"""The SELE risk of a linear score, as the bundle method sees it."""

import math
from functools import cached_property

import numpy as np

from solver._base.checks import Floats
from solver._base.threads import Threads
from solver._optimize.bundle.planes import dot
from solver._optimize.oracle import Cut, Oracle
from solver._risk import rounding
from solver._risk.curvature import SampledCurvature
from solver._risk.features import Features, Names, typical_rows
from solver._risk.pairs import PairSweep
from solver._risk.rows import Rows


class SeleOracle(Oracle):
    """Owns buffers of the rows' length, so it serves one caller at a time."""

    floor = 0.0
    baseline: float

    def __init__(
        self, features: Features, rows: Rows, threads: Threads, names: Names = None
    ) -> None:
        self.features, self.rows, self.threads, self._names = features, rows, threads, names
        self.baseline = rows.mean_loss
        self._typical = typical_rows(len(rows), rows.weights)
        features.centre_on(self._typical)
        self._scores = _Scores(features, threads)
        self._slope = np.empty(len(rows))
        self._sweep = PairSweep(rows, threads)
        self.curvature = SampledCurvature(features, rows, self._scores.at)

    def cut(self, theta: Floats) -> Cut:
        if not theta.any():
            return self.cut_at_zero
        return rounding.with_doubt(self.plain_cut(theta), self.slope_error, self.baseline)

    def plain_cut(self, theta: Floats) -> Cut:
        """The cut as computed, with no allowance for rounding. Overflow gives an infinite value."""
        if not theta.any():
            return self.cut_at_zero
        scores = self._scores.at(theta)
        with np.errstate(all="ignore"):
            if _spans_less_than_one(scores[self._typical]) and _spans_less_than_one(scores):
                # Every pair is active, so the risk is the plane from zero: exact, and no sort.
                _, _, slope, offset = self.cut_at_zero
                value = offset + dot(slope, theta)
            else:
                value, offset = (x * self.rows.scale for x in self._sweep(scores, self._slope))
                slope = self._combine()
        if not (math.isfinite(value) and np.isfinite(slope).all()):
            return self.cut_at_zero._replace(theta=theta, value=math.inf)
        return Cut(theta, max(value, 0.0), slope, offset)

    @cached_property
    def cut_at_zero(self) -> Cut:
        """All scores tie, which needs no sort. Its pass also finds any NaN in the features."""
        with np.errstate(all="ignore"):
            self.rows.slope_at_ties(self._slope)
            slope = self._combine()
        if not np.isfinite(slope).all():
            self.features.require_finite(self._names)
            raise ValueError("features times losses overflow float64; scale them down")
        return Cut(np.zeros(len(slope)), self.baseline, slope, self.baseline)

    def typical_span(self, theta: Floats) -> float:
        """A lower bound on the range of the scores inside a part, from a few rows."""
        scores = np.empty(len(self._typical))
        self._typical_features.scores(theta, scores, self.threads)
        if self.rows.part is not None:
            parts = self.rows.part[self._typical]
            scores = scores[parts == parts[0]]
        return float(scores.max()) - float(scores.min())

    @cached_property
    def slope_error(self) -> Floats:
        slope = self.cut_at_zero.slope
        if not slope.any() and self.rows.has_equal_losses:
            return np.zeros(len(slope))
        with np.errstate(all="ignore"):
            return rounding.slope_error(self.features, self.rows, self._column_sizes, slope)

    def explain_stall(self, C: float, gap: float) -> str | None:
        sizes = self._column_sizes
        # The bound needs slopes that cancel to sqrt(2 C gap); a large column's are too noisy.
        if sizes.max() < 1e3 or 1e4 * self.slope_error.max() < math.sqrt(C) * math.sqrt(gap):
            return None
        return rounding.name_large_column(sizes, self._names)

    def _combine(self) -> Floats:
        slope = self.features.combine(self._slope, self.threads)
        slope *= self.rows.scale
        return slope

    @cached_property
    def _typical_features(self) -> Features:
        return self.features.subset(self._typical)

    @cached_property
    def _column_sizes(self) -> Floats:
        return rounding.column_sizes(self.features, self._typical_features)


def _spans_less_than_one(scores: Floats) -> bool:
    return bool(scores.max() - scores.min() < 1)


class _Scores:
    """The scores of the latest theta, which the preconditioner usually asks for again."""

    def __init__(self, features: Features, threads: Threads) -> None:
        self._features, self._threads = features, threads
        self._values = np.empty(features.n_rows)
        self._theta: Floats | None = None

    def at(self, theta: Floats) -> Floats:
        if theta is not self._theta:
            self._theta = None
            self._features.scores(theta, self._values, self._threads)
            self._theta = theta
        return self._values
