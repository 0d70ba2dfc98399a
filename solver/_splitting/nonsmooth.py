"""Splitting with l1 or bounds, on a working set of columns.

A second copy of theta takes the nonsmooth term, by a clipped soft threshold. That copy is the
answer, so its zeros and bounds are exact. The regression is drawn towards it, each weight with a
*coupling* of its own: weakly where the weight is free, and strongly where the term fixes it.

Columns whose weights are all fixed leave the regression, and return if their slope would free one.
Estimates, points and planes always cover every column, so a poor working set can only cost time.
"""

import numpy as np

from solver._base.arrays import Floats
from solver._base.labels import Codes
from solver._base.linalg import dot
from solver._optimize.regularizer import NonsmoothRegularizer
from solver._splitting.method import RELAXATION, Anderson, Estimate, Splitting

# A weight at the edge between free and fixed is coupled with this share of its curvature in the
# regression. The others get at most this many times more, or less.
_COUPLING, _COUPLING_RANGE = 0.15, 1e3
# The share of the gap that counts as doubt about the weights. The gap itself is taken to be the
# second share of the mean loss when a path moves on.
_DOUBT, _FIRST_GAP = 0.3, 0.01
# Couplings last at least this many iterations, and ever longer, so that the iterations converge.
_FIRST_LIFETIME, _LIFETIME_GROWTH = 10, 1.2
# The work of copying an entry into the working set, and of each weight in an iteration.
_COLUMNS_WORK, _WEIGHT_WORK = 15, 100
# The working set starts with this many columns for each label. Later it has a multiple of those
# that are free: at least the first, and up to the second if that many would come free.
_FIRST_COLUMNS, _LEAST_SPARE, _MOST_SPARE = 128, 1.25, 3.0
# A working set is not worth its copy above this share of the columns, nor renewed to save less.
_MOST_SHARE = 0.7
# It is renewed at once if the columns outside add this share to its own gap.
_MISSED_SHARE = 0.1
# Acceleration reads two dozen vectors. Unless they are this short, or together shorter than the
# features, that costs more than it saves.
_ALWAYS_ACCELERATED, _N_VECTORS = 20_000, 24


class NonsmoothSplitting(Splitting):
    """`_whole` is the latest estimate's theta, and `_slope` and `_gap` are that estimate's too.

    The working set holds the weights `_inside`. There, `_anchor` is to `_copy` what `_point` is to
    the image of the risk's proximal map.
    """

    _regularizer: NonsmoothRegularizer

    def _set_up(self, theta: Floats) -> None:
        oracle = self._oracle
        self._whole, self._slope, self._gap = theta, oracle.cut(theta).slope, oracle.scale
        self._n_columns, self._misses_columns = 0, True
        self._renew()

    def _follow_path(self, last_C: float) -> None:
        self._gap = _FIRST_GAP * self._oracle.scale
        super()._follow_path(last_C)

    def _adapt(self, rho_factor: float) -> None:
        is_due = self.work >= self._due_work and self._count >= self._due_count
        if not (is_due or self._misses_columns):
            super()._adapt(rho_factor)
            return
        self._scale_rho(rho_factor)
        self._renew()

    def _renew(self) -> None:
        """Choose the columns and the couplings, and again once the iterations have cost as much."""
        work = self.work
        self._choose_columns()
        self._choose_couplings()
        self._prepare()
        self._due_work = self.work + (self.work - work)
        self._due_count = _FIRST_LIFETIME + _LIFETIME_GROWTH * self._count

    def _choose_columns(self) -> None:
        """Those with a free weight, and then those with the least room before one comes free."""
        regularizer, theta, features = self._regularizer, self._whole, self._features
        layout, (low, high) = features.layout, _subdifferential(regularizer, theta)
        wanted = -self._slope - regularizer.curvature * theta
        rooms = np.where(low < high, np.minimum(wanted - low, high - wanted), -np.inf)
        shared, own = layout.split(rooms)
        rooms = np.vstack([own[:, : layout.width], shared.reshape(-1, layout.width)]).min(axis=0)
        n_free, n_wanted = np.count_nonzero(rooms == -np.inf), np.count_nonzero(rooms < 0)
        size = int(np.clip(n_wanted, _LEAST_SPARE * n_free, _MOST_SPARE * n_free))
        # A set that missed columns always grows, so the choice cannot cycle.
        size = max(size, self._misses_columns * (self._n_columns + 1), _FIRST_COLUMNS * len(own))
        size = layout.width if size > _MOST_SHARE * layout.width else size
        if not (self._misses_columns or size < _MOST_SHARE * self._n_columns):
            return
        self._drop_regression()
        columns, is_chosen = (
            np.sort(np.argpartition(rooms, size - 1)[:size]),
            np.zeros(layout.width),
        )
        is_chosen[columns] = 1.0
        self._inside, self._n_columns = np.flatnonzero(layout.spread(is_chosen, 1.0)), size
        self._working = features if size == layout.width else features.with_columns(columns)
        self._regression = self._new_regression(self._working)
        outside = theta.copy()
        outside[self._inside] = 0.0
        self._fixed_scores = self._product(features, outside)
        self._variances = self._working.variances(self._pairs.importance, self._oracle.threads)
        self._own_work += _COLUMNS_WORK * self._working.n_entries
        longest = max(_ALWAYS_ACCELERATED, self._working.n_entries / _N_VECTORS)
        self._is_accelerated = len(self._inside) <= longest

    def _choose_couplings(self) -> None:
        """As in an interior-point method: the subgradient's distance from the ends of its range,
        over the weight's from the nearest kink, each padded by what the gap leaves in doubt."""
        local = self._local = _restricted(self._regularizer, self._inside)
        theta = self._whole[self._inside]
        low, high = _subdifferential(local, theta)
        subgradient = np.clip(-self._slope[self._inside] - local.curvature * theta, low, high)
        edge = _COUPLING * self._oracle.scale * self._rho * self._variances + local.curvature
        doubt = np.sqrt(_DOUBT * self._gap / len(theta) / edge)
        dual_room = np.minimum(subgradient - low, high - subgradient)
        primal_room = np.minimum(theta - local.lower, local.upper - theta)
        primal_room = np.where(local.l1 > 0, np.minimum(primal_room, abs(theta)), primal_room)
        factors = np.nan_to_num((doubt + dual_room / edge) / (doubt + primal_room), nan=1.0)
        self._coupling = edge * factors.clip(1 / _COUPLING_RANGE, _COUPLING_RANGE)
        self._penalty = local.curvature + self._coupling
        self._anchor = theta + subgradient / self._coupling

    def _prepare(self) -> None:
        rho = self._oracle.scale * self._rho
        self._regression.prepare(1 / rho, self._penalty)
        if self._is_accelerated:
            self._anderson = Anderson(np.append(self._pairs.metric, self._coupling / rho))

    def _fit(self, targets: Floats, reduction: float) -> Floats:
        self._copy = self._local.shrink(self._anchor, 1 / self._coupling)
        centre = (2 * self._copy - self._anchor) * (self._coupling / self._penalty)
        scores = self._product(self._working, centre) + self._fixed_scores
        scores += self._regression.fit(targets - scores, reduction)
        self._anchor_move = RELAXATION * (centre + self._regression.weights() - self._copy)
        self._own_work += _WEIGHT_WORK * len(centre)
        return scores

    def _move(self, move: Floats) -> None:
        if self._count <= self._n_plain or not self._is_accelerated:
            self._point, self._anchor = self._point + move, self._anchor + self._anchor_move
            return
        both = np.append(self._point, self._anchor), np.append(move, self._anchor_move)
        mixed = self._anderson.next_point(*both)
        self._point, self._anchor = mixed[: len(move)], mixed[len(move) :]

    def _theta(self) -> Floats:
        return self._whole

    def _estimate(self) -> Estimate:
        oracle, regularizer, unit = self._oracle, self._regularizer, self._oracle.scale
        self._whole = self._whole.copy()
        self._whole[self._inside] = self._copy
        slope, intercept = self._pairs.plane(self._rho * self._excess)
        self._slope = self._features.rmatvec(slope * unit, oracle.threads)
        self._own_work += self._features.n_entries + _WEIGHT_WORK * len(self._whole)
        scores = self._with_offset(self._product(self._working, self._copy) + self._fixed_scores)
        risk, penalty = self._risk(scores), regularizer.value(self._whole)
        # How far theta is from minimizing the regularizer plus the plane: in all, and inside.
        excess = penalty + dot(self._slope, self._whole) - regularizer.minimum(self._slope)
        inside = excess
        if self._working is not self._features:
            local, own = self._local, self._slope[self._inside]
            inside = local.value(self._copy) + dot(own, self._copy) - local.minimum(own)
        self._gap = abs(unit * (risk - intercept - dot(slope, scores)) + inside)
        self._misses_columns = excess - inside > _MISSED_SHARE * self._gap
        loss_part = self._risk(self._scores) - intercept - dot(slope, self._scores)
        bound = intercept + dot(slope, scores) + (penalty - excess) / unit
        return Estimate(risk + penalty / unit, bound, loss_part, inside / unit)


def _subdifferential(regularizer: NonsmoothRegularizer, theta: Floats) -> tuple[Floats, Floats]:
    """The least and the greatest slope of the nonsmooth term, in each weight."""
    l1 = regularizer.l1
    return (
        np.where(theta > regularizer.lower, np.where(theta > 0, l1, -l1), -np.inf),
        np.where(theta < regularizer.upper, np.where(theta < 0, -l1, l1), np.inf),
    )


def _restricted(regularizer: NonsmoothRegularizer, weights: Codes) -> NonsmoothRegularizer:
    vectors = {
        name: np.broadcast_to(getattr(regularizer, name), regularizer.dimension)[weights]
        for name in ("penalty", "l1", "lower", "upper")
    }
    return NonsmoothRegularizer(regularizer.C, len(weights), **vectors)
