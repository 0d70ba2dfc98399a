"""The SELE risk of a linear score, as the methods see it."""

import math
import sys
from functools import cached_property

import numpy as np

from solver._base.arrays import Floats, read_only
from solver._base.errors import Names, describe_column
from solver._base.labels import Codes
from solver._base.linalg import dot
from solver._base.threads import Threads
from solver._optimize.certificate import ROUNDING
from solver._optimize.oracle import Curvature, Cut, Oracle, Plane
from solver._risk.curvature import SampledCurvature
from solver._risk.duals import nearly_feasible
from solver._risk.features import Features
from solver._risk.pairs import PairSweep, Rows, typical_rows
from solver._risk.standardized import Standardized, Standardizer

_UNITS_OF_ROUNDING = 4 * sys.float_info.epsilon


def column_sizes(features: Features, typical: Features) -> Floats:
    """The mean distance of each column from its centre, over a few typical rows."""
    sample = typical.take(np.arange(typical.n_rows)).astype(np.float64)
    with np.errstate(all="ignore"):
        if features.is_sparse:
            sample.data -= features.centre[sample.indices]
        else:
            sample -= features.centre
        return np.asarray(abs(sample).sum(axis=0) / typical.n_rows)


def slope_error(features: Features, rows: Rows, sizes: Floats, slope_at_ties: Floats) -> Floats:
    """Rounding in each entry of a slope, from the size of the terms that cancel in its sum.

    The slope at tied scores stands in for outliers that the typical rows miss.
    """
    layout = features.layout
    terms = np.full(layout.block_shape, rows.mean_loss)
    terms[:, : layout.width] *= sizes
    n_labels = len(terms)
    if n_labels > 1 and rows.mean_loss:
        weights = np.bincount(features.labels, rows.weights, n_labels)
        masses = np.bincount(features.labels, rows.weighted_losses, n_labels)
        terms *= ((weights / weights.sum() + masses / masses.sum()) / 2)[:, None]
    errors: Floats = _relative_error(rows) * (layout.slope_from_blocks(terms) + abs(slope_at_ties))
    return errors


def offset_error(rows: Rows) -> float:
    """Rounding in the sum of each row's offset times its slope.

    That slope is a difference of two terms, which are at most the row's weighted loss, and its
    weight times its part's mean loss.
    """
    if rows.offset is None:
        return 0.0
    with np.errstate(all="ignore"):
        sizes = np.abs(rows.offset) * (1.0 if rows.weights is None else rows.weights)
        masses = rows.weighted_losses
        of_part = masses.sum() if rows.part is None else np.bincount(rows.part, masses)[rows.part]
        terms = dot(sizes, (rows.losses * rows.part_weight + of_part) * rows.scale)
    return _relative_error(rows) * terms


def _relative_error(rows: Rows) -> float:
    """Errors of long sums grow like the root of their length."""
    return _UNITS_OF_ROUNDING * max(1.0, math.sqrt(len(rows)) / 50)


# The sample's solve takes about a dozen calls, so it must be this many times smaller than the
# whole. To point the way it needs this many rows for each weight, and this many with a loss.
_LEAST_SHRINKAGE, _FEWEST_ROWS_PER_WEIGHT, _FEWEST_LOSSY_PER_WEIGHT = 16, 20, 2
# With fewer rows in memory, Python's overhead on the sample costs more than the calls it saves.
_FEWEST_ROWS = 50_000
# The sample is a copy, and counts towards the memory that a solve takes for each row.
_BYTES_PER_ROW, _SPARE_BYTES = 10, 2**20


def is_useful(size: int, n_rows: int, dimension: int) -> bool:
    return _FEWEST_ROWS_PER_WEIGHT * dimension <= size <= n_rows / _LEAST_SHRINKAGE


def draw(features: Features, rows: Rows) -> tuple[Features, Rows] | None:
    """The largest useful sample that fits in the memory allowed, if there is one."""
    n_rows, dimension = len(rows), features.layout.dimension
    affordable = (_SPARE_BYTES + _BYTES_PER_ROW * n_rows) / (8 * features.n_entries / n_rows)
    size = int(min(n_rows / _LEAST_SHRINKAGE, affordable))
    if n_rows < _FEWEST_ROWS or not is_useful(size, n_rows, dimension):
        return None
    picked = np.sort(np.random.default_rng(0).integers(n_rows, size=size))
    weights = None if rows.weights is None else rows.weights[picked]
    if weights is not None and not weights.any():
        return None
    sample = rows.subset(picked, weights)
    if sample.n_lossy < _FEWEST_LOSSY_PER_WEIGHT * dimension:
        return None
    return features.subset(picked), sample


class RankingOracle(Oracle):
    """What every oracle of the SELE risk offers, in memory or on Dask. `scale` is the mean loss."""

    threads: Threads
    standardizer: Standardizer | None = None
    """If there is one, theta weighs the standardized columns."""

    def cut(self, theta: Floats) -> Cut:
        """The cut keeps a copy of `theta`, so the caller may go on changing its own."""
        if not np.count_nonzero(theta):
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

    def duals_at_ties(self) -> Floats:
        """The dual variables when every pair is active: `up` in row 0, and `down` in row 1."""
        raise NotImplementedError

    def plane_of(self, duals: Floats) -> Plane | None:
        """The plane of any dual variables, or None unless they are feasible to rounding."""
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
        return Cut(cut.theta, value, cut.slope, cut.intercept - self.offset_error)

    def _raised(self, value: float, theta: Floats) -> float:
        """Where large terms cancel in the scores, a value that is too low by luck must not win."""
        error = self.value_error(theta)
        return value + error if error > ROUNDING * self.scale else value


class SeleOracle(RankingOracle):
    """Owns buffers of the rows' length, so it serves one caller at a time.

    `curvature` replaces the one that would read rows of `features` again and again.
    """

    columns: Codes | None = None
    """For messages: the user's column behind each of the features', if they differ."""
    latest_duals: Floats | None = None
    """The last that `plane_of` accepted. Splitting starts from them."""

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
        self.standardizer = features.standardizer if isinstance(features, Standardized) else None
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
            if (scores := self._scores_with_kinks(theta)) is None:
                # The risk is then the plane through tied scores: exact, and no sort.
                slope, intercept = self._slope_at_ties, self.scale
                value = intercept + dot(slope, theta)
            else:
                value, intercept = self.sweep(scores, self._slope)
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

    def duals_at(self, theta: Floats) -> Floats:
        with np.errstate(all="ignore"):
            if (scores := self._scores_with_kinks(theta)) is None:
                return self.duals_at_ties()
            duals = self.sweep.duals(scores)
            duals *= self.rows.scale
        return duals

    def duals_at_ties(self) -> Floats:
        return self.rows.duals_at_ties()

    def plane_of(self, duals: Floats) -> Plane | None:
        """A score is at most `|offset| + <largest entries, |theta|>`, which turns the duals' defect
        into a lower intercept and an error in each entry of the slope."""
        with np.errstate(all="ignore"):
            if (checked := nearly_feasible(duals, self.rows)) is None:
                return None
            duals, defect = checked
            self.latest_duals = duals
            slope, intercept = duals[1] - duals[0], float(duals[1].sum()) - defect
            if (offset := self.rows.offset) is not None:
                counted = offset if self.rows.weights is None else offset[self.rows.weights > 0]
                intercept += dot(slope, offset) - defect * np.abs(counted).max() - self.offset_error
            slope, error = self.features.rmatvec(slope, self.threads), defect * self._largest
        return Plane(slope, float(intercept), error, duals.view if self.keeps_duals else None)

    def typical_span(self, step: Floats) -> float:
        scores = np.empty(len(self._typical))
        self._typical_features.matvec(step, scores, self.threads)
        if self.rows.part is not None:
            parts = self.rows.part[self._typical]
            scores = scores[parts == parts[0]]
        return float(scores.max()) - float(scores.min())

    def sample_to_start_from(self) -> "SeleOracle | None":
        sample = draw(self.features, self.rows)
        return None if sample is None else SeleOracle(*sample, self.threads)

    @cached_property
    def slope_error(self) -> Floats:
        at_ties = self._slope_at_ties
        with np.errstate(all="ignore"):
            return slope_error(self.features, self.rows, self._column_sizes, at_ties)

    @cached_property
    def offset_error(self) -> float:
        return offset_error(self.rows)

    def explain_stall(self, C: float, gap: float) -> str | None:
        if self.offset_error > gap / 10:
            return "offset has values so large that their rounding errors fill the gap. Clip it."
        # The bound needs slopes that cancel to sqrt(2 C gap); a large column's are too noisy.
        sizes = self._column_sizes
        if sizes.max() < 1e3 or 1e4 * self.slope_error.max() < math.sqrt(C) * math.sqrt(gap):
            return None
        column = int(sizes.argmax() if self.columns is None else self.columns[sizes.argmax()])
        start = f"In features, {describe_column(column, self._names)} has values of about"
        if self.standardizer is None:
            return f"{start} {sizes.max():.0e}, too large for this C. Pass standardize=True."
        if not self.features.is_sparse:  # It is centred, so the cause lies elsewhere.
            return None
        return (
            f"{start} {sizes.max():.0e} of its standard deviations, and centring would fill in its "
            "zeros. Subtract its mean, or pass dense features."
        )

    def _scores_with_kinks(self, theta: Floats) -> Floats | None:
        """The scores, or None if they have no offset and are so close that every pair is active."""
        if self.rows.offset is not None:
            return self._scores.at(theta)
        if not np.count_nonzero(theta):
            return None
        scores = self._scores.at(theta)
        few = scores[self._typical].tolist()
        return None if max(few) - min(few) < 1 and np.ptp(scores) < 1 else scores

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
    def _largest(self) -> Floats:
        """The largest size of what each entry of theta multiplies."""
        largest = self.features.largest(self.rows.weights, self.threads)
        return self.features.layout.spread(largest, 1.0)

    @cached_property
    def _typical_features(self) -> Features:
        return self.features.subset(self._typical)

    @cached_property
    def _column_sizes(self) -> Floats:
        return column_sizes(self.features, self._typical_features)


class _LatestScores:
    """The scores of the latest theta, which the preconditioner usually asks for again."""

    def __init__(self, features: Features, offset: Floats | None, threads: Threads) -> None:
        self._features, self._offset, self._threads = features, offset, threads
        self._values = np.empty(features.n_rows)
        self._theta: Floats | None = None

    def at(self, theta: Floats) -> Floats:
        if self._theta is None or np.count_nonzero(theta != self._theta):
            self._theta = None  # In case the product is interrupted.
            if np.count_nonzero(theta):
                self._features.matvec(theta, self._values, self._threads)
            else:
                self._values.fill(0.0)
            if self._offset is not None:
                self._values += self._offset
            self._theta = theta.copy()
        return self._values
