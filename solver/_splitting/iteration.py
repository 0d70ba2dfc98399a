"""Douglas-Rachford iterations between the risk's proximal map and a ridge regression.

Objectives here are in units of the mean loss, and none reaches the certificate unchecked.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from solver._base.arrays import Floats
from solver._optimize.oracle import dot, mix
from solver._optimize.regularizer import Regularizer
from solver._risk.oracle import SeleOracle
from solver._splitting.prox import Pairs
from solver._splitting.ridge import Design, Ridge

# Near the optimum the iterates spiral, and each turn that is removed takes two past moves.
_MEMORY = 12
# Keeps the least-squares problem solvable when past moves are alike.
_RIDGE = 1e-10
# While the iterates drift, moves hardly change, and cancelling them would take a wild leap.
_CAUTION = 1e-3
# An extrapolation is undone if it lengthens the next move by more than this factor.
_MOST_GROWTH = 2.0


class Anderson:
    """Mixes recent iterates so that their moves cancel, in the norm with the weights `metric`."""

    def __init__(self, metric: Floats) -> None:
        self._roots = np.sqrt(metric)
        self._move_changes, self._end_changes = np.zeros((2, _MEMORY, len(metric)))
        self._gram = np.empty((_MEMORY, _MEMORY))
        self._forget()

    def _forget(self) -> None:
        self._n_changes = 0
        self._last: tuple[Floats, Floats, float] | None = None

    def next_point(self, point: Floats, move: Floats) -> Floats:
        end, move = point + move, move * self._roots
        length = math.sqrt(dot(move, move))
        last, self._last = self._last, (end, move, length)
        if last is None:
            return end
        last_end, last_move, last_length = last
        if self._n_changes and not length <= _MOST_GROWTH * last_length:
            self._forget()
            return last_end
        row, self._n_changes = self._n_changes % _MEMORY, self._n_changes + 1
        np.subtract(move, last_move, out=self._move_changes[row])
        np.subtract(end, last_end, out=self._end_changes[row])
        size = min(self._n_changes, _MEMORY)
        gram = self._gram[:size, :size]
        gram[row] = gram[:, row] = self._overlaps(self._move_changes[row], size)
        gram[row, row] += _RIDGE * gram[row, row] + _CAUTION * length**2
        shares = np.asarray(np.linalg.solve(gram, self._overlaps(move, size)), np.float64)
        return np.subtract(end, mix(shares, self._end_changes))

    def _overlaps(self, vector: Floats, size: int) -> Floats:
        """Of at least two rows, since BLAS would share out a single long one among threads."""
        return mix(vector, self._move_changes[: max(size, 2)].T)[:size]


# The first rho is this over the root of the hardness, within these limits. Steering mends the rest.
_RHO_AT_UNIT_HARDNESS, _HARDNESS_RANGE = 2.45, (20.0, 6e6)
# A large rho favours the objective and a small one the bound. It is steered, by this power of the
# mismatch, towards a gap whose loss part is this many times its regularizer part.
_GENTLENESS, _BALANCE = 0.25, 6.0
# The regularizer part has spikes, so the least of this many recent ones counts.
_CALM = 2
# A smaller change of rho does not pay for its factorization, and a larger one overshoots.
_LEAST_CHANGE, _MOST_CHANGE = 1.7, 10.0
# Each change makes rho last this much longer, or a restless rho would keep the gap from closing.
_FIRST_LIFETIME, _LIFETIME_GROWTH = 10, 1.2
# An estimate costs about an iteration. The easiest problems are solved after the first run.
_FIRST_RUN, _LONGEST_RUN = 4, 10


class Estimate(NamedTuple):
    """The objective and the bound that the real features should confirm."""

    objective: float
    bound: float
    """The best so far at this C, since a few huge rows or columns can make it jump about."""
    loss_part: float
    """How far the last plane lies below the risk at the scores."""
    regularizer_part: float
    """How far the weights are from minimizing the regularizer plus that plane."""

    @property
    def gap(self) -> float:
        return self.objective - self.bound


def first_rho(hardness: float) -> float:
    least, most = _HARDNESS_RANGE
    return _RHO_AT_UNIT_HARDNESS / math.sqrt(min(max(least, hardness), most))


class Schedule:
    """For one C: the length of the next run of iterations, and the factor for rho before it."""

    def __init__(self) -> None:
        self.next_run, self.rho_factor = _FIRST_RUN, 1.0
        self._last_count, self._last_gap = 0, 1.0
        self._regularizer_parts: list[float] = []
        self._lifetime = self._rho_is_due = float(_FIRST_LIFETIME)

    def review(self, n_iterations: int, estimate: Estimate, wanted_gap: float) -> None:
        """Take in an estimate, made after `n_iterations` in all."""
        is_due = n_iterations >= self._rho_is_due
        self._regularizer_parts.append(estimate.regularizer_part)
        calmest = min(self._regularizer_parts[-_CALM:])
        self.rho_factor = _balancing_factor(estimate.loss_part, calmest) if is_due else 1.0
        if self.rho_factor != 1:
            self._rho_is_due = n_iterations + int(self._lifetime)
            self._lifetime *= _LIFETIME_GROWTH
        run = self._rho_is_due - n_iterations if self._rho_is_due > n_iterations else _LONGEST_RUN
        if 0 < wanted_gap < estimate.gap < self._last_gap:
            rate = math.log1p((self._last_gap - estimate.gap) / estimate.gap)
            left = (n_iterations - self._last_count) * math.log(estimate.gap / wanted_gap) / rate
            run = min(run, left)
        self.next_run = max(1, math.ceil(min(run, _LONGEST_RUN)))
        self._last_count, self._last_gap = n_iterations, estimate.gap


def _balancing_factor(loss_part: float, regularizer_part: float) -> float:
    if not (regularizer_part > 0 and loss_part > 0):
        return 1.0
    factor: float = (loss_part / (_BALANCE * regularizer_part)) ** _GENTLENESS
    is_small = 1 / _LEAST_CHANGE < factor < _LEAST_CHANGE
    return 1.0 if is_small else min(max(factor, 1 / _MOST_CHANGE), _MOST_CHANGE)


# Any value below 2 converges. From 1.5 to 1.85 the iterations differ by a tenth at most.
RELAXATION = 1.7
# Acceleration pays only once the ties have begun to settle, after about this many iterations.
_PLAIN_ITERATIONS = 10
# An iterative ridge lowers its residual by this factor: at 2 the iterations are several times as
# many. The long tail of a tight tolerance needs better fits, so the factor doubles now and then.
_FIRST_REDUCTION, _ITERATIONS_PER_DOUBLING, _MOST_DOUBLINGS = 4.0, 25, 10
# A path's trend is followed this far. It saves a fifth of the iterations, and more saves no more.
_TREND = 0.7
# A warm start gives scores but no subgradient. This many proximal maps find one, which saves
# about a fifth of the iterations.
_SETTLING_MAPS = 10


class _Solved(NamedTuple):
    C: float
    image: Floats
    pulls: Floats


class _RoughPlane(NamedTuple):
    """The plane of some pulls, with no allowance for rounding."""

    pulls: Floats
    slope: Floats
    intercept: float

    def at(self, scores: Floats) -> float:
        return self.intercept + dot(self.slope, scores)


class Iteration:
    """For a smooth regularizer."""

    pulls: Floats
    """Those of the proximal map whose plane gave the best bound at this C."""

    def __init__(self, oracle: SeleOracle, design: Design, pairs: Pairs, ridge: Ridge) -> None:
        self._oracle, self._design, self.pairs, self.ridge = oracle, design, pairs, ridge
        self._offset = oracle.rows.offset
        self._solved: _Solved | None = None
        # How much of a lossy row's importance is its threshold's.
        self._threshold_shares = pairs.metric[pairs.n_rows :] / pairs.importance[pairs.lossy]

    def theta(self) -> Floats:
        """The point of the last iteration."""
        return self._design.theta(self.ridge.weights())

    def start(self, theta: Floats, regularizer: Regularizer, rho: float) -> None:
        is_warm = theta.any()
        scores = self._matvec(theta) if is_warm else np.zeros(self.pairs.n_rows)
        self._point = image = self.pairs.point(self._with_offset(scores))
        for _ in range(_SETTLING_MAPS if is_warm else 0):
            self._point = image + self._point - self.pairs.prox(self._point, rho)
        self._excess, self._rho, self._n_plain = self._point - image, rho, _PLAIN_ITERATIONS
        self._begin(regularizer, 1.0)

    def set_regularizer(self, regularizer: Regularizer) -> None:
        """Go on along a path, as the last two solutions point."""
        C, last_C, before = regularizer.C, self._regularizer.C, self._solved
        image, pulls = self._point - self._excess, self._rho * self._excess
        self._solved, self._n_plain = _Solved(last_C, image, pulls), 0
        if before is not None and C < last_C < before.C:
            ahead = _TREND * min(1.0, math.log(last_C / C) / math.log(before.C / last_C))
            self._excess = (pulls + ahead * (pulls - before.pulls)) / self._rho
            self._point = image + ahead * (image - before.image) + self._excess
        self._begin(regularizer, math.sqrt(C / last_C))  # The best rho falls about like this.

    def run(self, wanted_gap: Callable[[float], float], most_iterations: int) -> Estimate:
        """Iterate until the estimated gap is small enough for its objective, or is no number."""
        schedule, stop = self._schedule, self._count + most_iterations
        while True:
            # Not right after the review, since a new rho spoils the fit that the caller reads.
            if schedule.rho_factor != 1:
                self._scale_rho(schedule.rho_factor)
            for _ in range(min(schedule.next_run, stop - self._count)):
                self._advance()
            estimate = self._estimate()
            wanted = wanted_gap(estimate.objective)
            schedule.review(self._count, estimate, wanted)
            if self._count == stop or not wanted < estimate.gap < math.inf:
                return estimate

    def _begin(self, regularizer: Regularizer, rho_factor: float) -> None:
        self._regularizer, self._C = regularizer, regularizer.C / self._oracle.scale
        self._schedule, self._count, self._bound = Schedule(), 0, -math.inf
        self._scale_rho(rho_factor)

    def _advance(self) -> None:
        image = self.pairs.prox(self._point, self._rho)
        self._excess = self._point - image
        doublings = min(self._count / _ITERATIONS_PER_DOUBLING, _MOST_DOUBLINGS)
        fitted = self._regress(self._targets(image - self._excess), _FIRST_REDUCTION * 2**doublings)
        self._scores = self._with_offset(fitted)
        move = self.pairs.point(self._scores)
        move -= image
        move *= RELAXATION
        self._count += 1
        self._move(move, is_plain=self._count <= self._n_plain)

    def _targets(self, point: Floats) -> Floats:
        """What the features should score to come nearest to `point`, which is overwritten."""
        n_rows, lossy = self.pairs.n_rows, self.pairs.lossy
        targets = point[:n_rows]
        targets[lossy] += self._threshold_shares * (point[n_rows:] + 1 - targets[lossy])
        return targets if self._offset is None else targets - self._offset

    def _regress(self, targets: Floats, reduction: float) -> Floats:
        return self.ridge.fit(targets, reduction)

    def _move(self, move: Floats, is_plain: bool) -> None:
        point = self._point
        self._point = point + move if is_plain else self._anderson.next_point(point, move)

    def _estimate(self) -> Estimate:
        plane, risk = self._plane(), self._risk(self._scores)
        objective = risk + self._C / 2 * self.ridge.squared_norm()
        bound = self._note_bound(plane, -self.ridge.energy(plane.slope) / (2 * self._C))
        loss_part = risk - plane.at(self._scores)
        return Estimate(objective, self._bound, loss_part, objective - bound - loss_part)

    def _plane(self) -> _RoughPlane:
        pulls = self._rho * self._excess
        subgradient = self.pairs.metric * pulls
        intercept = float(subgradient[: self.pairs.n_rows].sum())
        return _RoughPlane(pulls, self.pairs.by_row(subgradient), intercept)

    def _note_bound(self, plane: _RoughPlane, least: float) -> float:
        """Return the plane's bound; `least` is that of the regularizer plus its slope's term."""
        bound = least + (plane.intercept if self._offset is None else plane.at(self._offset))
        if bound > self._bound:
            self._bound, self.pulls = bound, plane.pulls
        return bound

    def _scale_rho(self, factor: float) -> None:
        """Keep the image and the subgradient."""
        self._point = self._point + (1 / factor - 1) * self._excess
        self._excess /= factor
        self._rho *= factor
        self._prepare()

    def _prepare(self) -> None:
        self._anderson = Anderson(self.pairs.metric)
        self.ridge.set_strength(self._C / self._rho)

    def _matvec(self, theta: Floats) -> Floats:
        scores = np.empty(self.pairs.n_rows)
        self._oracle.features.matvec(theta, scores, self._oracle.threads)
        return scores

    def _with_offset(self, scores: Floats) -> Floats:
        return scores if self._offset is None else scores + self._offset

    def _risk(self, scores: Floats) -> float:
        rows = self._oracle.rows
        return self._oracle.sweep(scores, np.empty(len(rows)))[0] * rows.scale / rows.mean_loss
