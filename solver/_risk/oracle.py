"""The SELE risk of a linear score, as the methods see it."""

import math
from functools import cached_property

import numpy as np

from solver._base.checks import Floats, read_only
from solver._base.errors import Names
from solver._base.threads import Threads
from solver._optimize.certificate import ROUNDING
from solver._optimize.oracle import Curvature, Cut, Oracle
from solver._optimize.serial import dot
from solver._risk import rounding, sampled_start
from solver._risk.features import Features
from solver._risk.hessian.curvature import SampledCurvature
from solver._risk.pairs import PairSweep
from solver._risk.rows import Rows, typical_rows


class RankingOracle(Oracle):
    """What every oracle of the SELE risk offers, in memory or on Dask. `scale` is the mean loss."""

    threads: Threads

    def cut(self, theta: Floats) -> Cut:
        """The cut keeps a copy of `theta`, so the caller may go on changing its own."""
        if not theta.any():
            return self.cut_at_zero
        return self._with_allowances(self.plain_cut(read_only(theta.copy())))

    @cached_property
    def cut_at_zero(self) -> Cut:
        """Every C of a path asks for it. Its pass also finds any NaN in the features."""
        cut = self._with_allowances(self.plain_cut(read_only(np.zeros(len(self.slope_error)))))
        if not math.isfinite(cut.value):
            raise ValueError("offset times losses overflows float64; scale them down")
        return cut

    def value_error(self, theta: Floats) -> float:
        with np.errstate(all="ignore"):
            return dot(self.slope_error, np.abs(theta)) + self.offset_error

    def plain_cut(self, theta: Floats) -> Cut:
        """The cut as computed, with no allowance for rounding."""
        raise NotImplementedError

    @property
    def slope_error(self) -> Floats:
        raise NotImplementedError

    @property
    def offset_error(self) -> float:
        """How far rounding in the offset's terms may have moved a value or an intercept."""
        raise NotImplementedError

    def typical_span(self, step: Floats) -> float:
        """A lower bound on how far `step` moves two scores of a part apart, from a few rows."""
        raise NotImplementedError

    def sample_to_start_from(self) -> "SeleOracle | None":
        """The risk on a random sample of rows, if a small one can be like the whole."""
        raise NotImplementedError

    def _with_allowances(self, cut: Cut) -> Cut:
        value = self._raised(cut.value, cut.theta)
        return cut._replace(value=value, intercept=cut.intercept - self.offset_error)

    def _raised(self, value: float, theta: Floats) -> float:
        """Where large terms cancel in the scores, a value that is too low by luck must not win."""
        error = self.value_error(theta)
        return value + error if error > ROUNDING * self.scale else value


class SeleOracle(RankingOracle):
    """Owns buffers of the rows' length, so it serves one caller at a time.

    `curvature` replaces the one that would read rows of `features` again and again.
    """

    def __init__(
        self,
        features: Features,
        rows: Rows,
        threads: Threads,
        names: Names | None = None,
        curvature: Curvature | None = None,
    ) -> None:
        self.features, self.rows, self.threads, self._names = features, rows, threads, names
        self.scale = rows.mean_loss
        self._typical = typical_rows(len(rows), rows.weights)
        features.centre_on(self._typical)
        self._scores = _LatestScores(features, rows.offset, threads)
        self._slope = np.empty(len(rows))
        self.sweep = PairSweep(rows, threads)
        self._curvature = curvature or SampledCurvature(features, rows, self._scores.at)

    @property
    def curvature(self) -> Curvature:
        return self._curvature

    @cached_property
    def floor(self) -> float:
        """If no part has anything to rank, tied scores are the best that there are."""
        return self.scale if not self._slope_at_ties.any() and self.rows.has_equal_losses else 0.0

    def plain_cut(self, theta: Floats) -> Cut:
        offset = self.rows.offset
        with np.errstate(all="ignore"):
            if offset is None and self._has_every_pair_active(theta):
                # The risk is then the plane through tied scores: exact, and no sort.
                slope, intercept = self._slope_at_ties, self.scale
                value = intercept + dot(slope, theta)
            else:
                value, intercept = self.sweep(self._scores.at(theta), self._slope)
                intercept += 0.0 if offset is None else dot(self._slope, offset)
                value, intercept = value * self.rows.scale, intercept * self.rows.scale
                slope = self._slope_in_theta()
        if not (math.isfinite(value + intercept) and np.isfinite(slope).all()):
            return Cut(theta, math.inf, self._slope_at_ties, -math.inf)
        return Cut(theta, max(value, 0.0), slope, intercept)

    def value(self, theta: Floats) -> float:
        """The value of `cut`, without the pass over the features that its slope takes."""
        with np.errstate(all="ignore"):
            value = self.sweep(self._scores.at(theta), self._slope)[0] * self.rows.scale
        return self._raised(max(value, 0.0), theta) if math.isfinite(value) else math.inf

    def typical_span(self, step: Floats) -> float:
        scores = np.empty(len(self._typical))
        self._typical_features.matvec(step, scores, self.threads)
        if self.rows.part is not None:
            parts = self.rows.part[self._typical]
            scores = scores[parts == parts[0]]
        return float(scores.max()) - float(scores.min())

    def sample_to_start_from(self) -> "SeleOracle | None":
        sample = sampled_start.draw(self.features, self.rows)
        return None if sample is None else SeleOracle(*sample, self.threads)

    @cached_property
    def slope_error(self) -> Floats:
        at_ties = self._slope_at_ties
        with np.errstate(all="ignore"):
            return rounding.slope_error(self.features, self.rows, self._column_sizes, at_ties)

    @cached_property
    def offset_error(self) -> float:
        return rounding.offset_error(self.rows)

    def explain_stall(self, C: float, gap: float) -> str | None:
        if self.offset_error > gap / 10:
            return "offset has values so large that their rounding errors fill the gap. Clip it."
        return rounding.blame_column(self._column_sizes, self.slope_error, C, gap, self._names)

    def _has_every_pair_active(self, theta: Floats) -> bool:
        if not theta.any():
            return True
        scores = self._scores.at(theta)
        return bool(np.ptp(scores[self._typical]) < 1 and np.ptp(scores) < 1)

    @cached_property
    def _slope_at_ties(self) -> Floats:
        """It needs no sort. Its pass is the first, and so checks the features' values."""
        with np.errstate(all="ignore"):
            self.rows.slope_at_ties(self._slope)
            slope = self._slope_in_theta()
        if not np.isfinite(slope).all():
            self.features.require_finite(self._names)
            raise ValueError("features times losses overflow float64; scale them down")
        return slope

    def _slope_in_theta(self) -> Floats:
        slope = self.features.rmatvec(self._slope, self.threads)
        slope *= self.rows.scale
        return slope

    @cached_property
    def _typical_features(self) -> Features:
        return self.features.subset(self._typical)

    @cached_property
    def _column_sizes(self) -> Floats:
        return rounding.column_sizes(self.features, self._typical_features)


class _LatestScores:
    """The scores of the latest theta, which the preconditioner usually asks for again."""

    def __init__(self, features: Features, offset: Floats | None, threads: Threads) -> None:
        self._features, self._offset, self._threads = features, offset, threads
        self._values = np.empty(features.n_rows)
        self._theta: Floats | None = None

    def at(self, theta: Floats) -> Floats:
        if self._theta is None or (theta != self._theta).any():
            self._theta = None  # In case the product is interrupted.
            if theta.any():
                self._features.matvec(theta, self._values, self._threads)
            else:
                self._values.fill(0.0)
            if self._offset is not None:
                self._values += self._offset
            self._theta = theta.copy()
        return self._values
