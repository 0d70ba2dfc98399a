"""Douglas-Rachford splitting between the risk's proximal map and a ridge regression.

Each step of the method is a run of iterations. They estimate their own gap, in units of the mean
loss, but what they offer the certificate is computed from the features as stored.
"""

import contextlib
import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from solver._base.arrays import Floats
from solver._base.linalg import dot, factorize, mix, substitute
from solver._optimize.certificate import Certificate, CutPoint, Point
from solver._optimize.loop import Step, Termination
from solver._optimize.regularizer import Regularizer
from solver._risk.features import Features
from solver._risk.oracle import SeleOracle
from solver._splitting.dense import DenseRegression, memory_needed
from solver._splitting.prox import Pairs
from solver._splitting.sparse import IterativeRegression

# Dense features get conjugate gradients if their factors would take more memory than this.
_MOST_BYTES = 2**30
# Tall blocks are copied as float32, since their passes are bound by memory: in float64, 1,000 x 384
# took 1.15 times as long. That rounding moves the objective by about a tenth of this.
_TIGHTEST_TOL_IN_FLOAT32 = 1e-6
# Any value below 2 converges. From 1.5 to 1.85 the iterations differ by a tenth at most.
RELAXATION = 1.7
# Acceleration pays only once the ties have begun to settle, after about this many iterations.
_PLAIN_ITERATIONS = 10
# An iterative fit lowers its residual by this factor: at 2 the iterations are several times as
# many. The long tail of a tight tolerance needs better fits, so the factor doubles now and then.
_FIRST_REDUCTION, _ITERATIONS_PER_DOUBLING, _MOST_DOUBLINGS = 4.0, 25, 10
# A path's trend is followed this far. It saves a fifth of the iterations, and more saves no more.
_TREND = 0.7
# A warm start gives scores but no subgradient. This many proximal maps find one, which saves
# about a fifth of the iterations.
_SETTLING_MAPS = 10
# A step ends once its iterations took this many times the work of its check. Only then are the
# limits and the callback heard.
_WORK_PER_CHECK = 16
# A resumed run must find its rho again. So that even one step gains, the first is this many long.
_RESUMED_STEPS = 6
# An iteration's work beyond its fit: Python's overhead, and that for each score and threshold.
_ITERATION_WORK, _ENTRY_WORK = 300_000, 200
# Iterations are pointless once the real gap is this many times what they estimate.
_MOST_UNCONFIRMED = 4.0
# A step aims this far below the tolerance, since one that just misses costs a second check.
_MARGIN = 0.98


class Regression(Protocol):
    """Minimizes `strength sum(penalty w^2) + sum(importance (A w + shift - targets)^2)`.

    A maps the weights w to the scores. The shift is free because the risk ignores it; without it,
    the mean score would only creep. Nothing here need be exact.
    """

    work: float
    """All that it has done so far, in entries of a pass over dense features."""

    def prepare(self, strength: float, penalty: Floats | float) -> None:
        """Call before any fit. Raises LinAlgError if the system is beyond float64."""

    def fit(self, targets: Floats, reduction: float) -> Floats:
        """Return `A w + shift`. An iterative fit divides its residual by `reduction`."""

    def weights(self) -> Floats:
        """The w of the last fit."""

    def squared_norm(self) -> float:
        """`sum(penalty w^2)` of the last fit, as cheaply as possible."""

    def squared_dual_norm(self, slope: Floats) -> float:
        """`sum((A' slope)^2 / penalty)`, as cheaply as possible."""


class Estimate(NamedTuple):
    """The objective at an iterate, and the bound that its plane should prove."""

    objective: float
    bound: float
    loss_part: float
    """How far the plane lies below the risk at the fitted scores."""
    regularizer_part: float
    """How far the weights are from minimizing the regularizer plus that plane."""


class Splitting:
    """A `Method` for a smooth regularizer. Its Gram matrices and its iterate serve a whole path.

    The iterate `_point` is the proximal map's image plus `_excess`, which is the duals over rho.
    """

    _regression: Regression
    _regularizer: Regularizer

    def __init__(self, oracle: SeleOracle, hardness: float, tol: float) -> None:
        """`hardness` is that at C = 1, as `choice.py` defines it."""
        self._oracle, self._features, self._hardness = oracle, oracle.features, hardness
        self._offset, self._is_running, self._own_work = oracle.rows.offset, False, 0.0
        self._dtype: DTypeLike = np.float32 if tol >= _TIGHTEST_TOL_IN_FLOAT32 else np.float64
        self.renewal_work = 0.0
        """The part of `work` that went into new factors and working sets between iterations."""
        self._solved: tuple[float, Floats, Floats] | None = None  # A C, its image and its duals.

    @property
    def work(self) -> float:
        """All that it has done so far, in entries of a pass over dense features."""
        return self._own_work + (self._regression.work if hasattr(self, "_regression") else 0.0)

    def step_at(self, theta: Floats, certificate: Certificate) -> Step:
        cut = self._oracle.cut(theta)
        plane = self._oracle.plane(cut) if math.isfinite(cut.value) else None
        return Step(CutPoint(cut, certificate.regularizer), plane, 0, "splitting")

    def steps(self, certificate: Certificate, termination: Termination) -> Iterator[Step]:
        """End where rounding keeps the real features from confirming the iterations."""
        while True:
            with contextlib.suppress(np.linalg.LinAlgError, ArithmeticError):
                yield from self._confirmed_steps(certificate, termination)
            self._is_running, self._solved = False, None
            self._drop_regression()
            if self._dtype is np.float64:
                return
            self._dtype = np.float64

    def _confirmed_steps(
        self, certificate: Certificate, termination: Termination
    ) -> Iterator[Step]:
        oracle, regularizer, margin = self._oracle, certificate.regularizer, _MARGIN
        check_work = 2 * self._features.n_entries + 2 * self._iteration_work
        self._C, self._count = regularizer.C / oracle.scale, 0
        is_resumed = oracle.latest_duals is not None and not self._is_running
        if self._is_running:
            last_C, self._regularizer = self._regularizer.C, regularizer
            self._follow_path(last_C)
        else:
            self._regularizer, self._is_running = regularizer, True
            self._start(certificate.best.theta)
        schedule, bound, duals = _Schedule(), -math.inf, self._excess
        stop = self.work + _WORK_PER_CHECK * check_work * (_RESUMED_STEPS if is_resumed else 1)
        while True:
            for _ in range(schedule.next_run):
                self._advance()
            # A few huge rows or columns can make the bound jump about, so the best one counts.
            if (estimate := self._estimate()).bound > bound:
                bound, duals = estimate.bound, self._rho * self._excess
            if not math.isfinite(gap := estimate.objective - bound):
                return
            best = min(estimate.objective * oracle.scale, certificate.objective)
            wanted = margin * termination.wanted_gap(best) / oracle.scale
            if gap <= wanted or self.work >= stop:
                theta = self._theta()
                point = Point(theta, oracle.value(theta), regularizer)
                plane = oracle.plane_of(self._pairs.row_sums(duals * oracle.scale))
                yield Step(point, plane, 0, "splitting")
                if not certificate.gap <= _MOST_UNCONFIRMED * gap * oracle.scale:
                    return
                margin /= 2 if gap <= wanted else 1
                self._own_work += check_work
                stop = self.work + _WORK_PER_CHECK * check_work
            work = self.work
            self._adapt(schedule.review(self._count, estimate, gap, wanted))
            self.renewal_work += self.work - work

    def _start(self, theta: Floats) -> None:
        self._rho = _first_rho(self._hardness / self._regularizer.C)
        self._n_plain = _PLAIN_ITERATIONS
        pairs, known = self._pairs, self._oracle.latest_duals
        self._point = image = pairs.point(self._with_offset(self._product(self._features, theta)))
        if known is not None:  # As in a resumed run.
            self._point = image + pairs.from_row_sums(known) / (self._oracle.scale * self._rho)
        elif theta.any():
            for _ in range(_SETTLING_MAPS):
                self._point = image + self._point - pairs.prox(self._point, self._rho)
        self._excess = self._point - image
        self._set_up(theta)

    def _set_up(self, theta: Floats) -> None:
        self._regression = self._new_regression(self._features)
        self._prepare()

    def _drop_regression(self) -> None:
        self._own_work = self.work
        vars(self).pop("_regression", None)

    def _new_regression(self, features: Features) -> Regression:
        arguments = features, self._pairs.importance, self._oracle.threads
        if features.is_sparse or memory_needed(features) > _MOST_BYTES:
            return IterativeRegression(*arguments)
        return DenseRegression(*arguments, self._dtype)

    def _follow_path(self, last_C: float) -> None:
        """Go on as the last two solutions point."""
        image, duals = self._point - self._excess, self._rho * self._excess
        C, before, self._solved = self._regularizer.C, self._solved, (last_C, image, duals)
        if before is not None and C < last_C < before[0]:
            ahead = _TREND * min(1.0, math.log(last_C / C) / math.log(before[0] / last_C))
            self._excess = (duals + ahead * (duals - before[2])) / self._rho
            self._point = image + ahead * (image - before[1]) + self._excess
        self._n_plain = 0
        self._scale_rho(math.sqrt(C / last_C))  # The best rho falls about like this.
        self._renew()

    def _renew(self) -> None:
        self._prepare()

    def _adapt(self, rho_factor: float) -> None:
        if rho_factor != 1:
            self._scale_rho(rho_factor)
            self._prepare()

    def _scale_rho(self, factor: float) -> None:
        """Keep the image and the duals."""
        self._point = self._point + (1 / factor - 1) * self._excess
        self._excess /= factor
        self._rho *= factor

    def _prepare(self) -> None:
        self._anderson = Anderson(self._pairs.metric)
        self._regression.prepare(self._C / self._rho, self._regularizer.penalty)

    def _advance(self) -> None:
        image = self._pairs.prox(self._point, self._rho)
        self._excess = self._point - image
        targets = self._pairs.nearest_scores(image - self._excess)
        if self._offset is not None:
            targets -= self._offset
        doublings = min(self._count / _ITERATIONS_PER_DOUBLING, _MOST_DOUBLINGS)
        self._scores = self._with_offset(self._fit(targets, _FIRST_REDUCTION * 2**doublings))
        move = self._pairs.point(self._scores)
        move -= image
        move *= RELAXATION
        self._count += 1
        self._own_work += self._iteration_work
        self._move(move)

    def _fit(self, targets: Floats, reduction: float) -> Floats:
        return self._regression.fit(targets, reduction)

    def _move(self, move: Floats) -> None:
        point, is_plain = self._point, self._count <= self._n_plain
        self._point = point + move if is_plain else self._anderson.next_point(point, move)

    def _theta(self) -> Floats:
        return self._regression.weights()

    def _estimate(self) -> Estimate:
        slope, intercept = self._pairs.plane(self._rho * self._excess)
        risk, at_scores = self._risk(self._scores), intercept + dot(slope, self._scores)
        objective = risk + self._C / 2 * self._regression.squared_norm()
        intercept += 0.0 if self._offset is None else dot(slope, self._offset)
        bound = intercept - self._regression.squared_dual_norm(slope) / (2 * self._C)
        return Estimate(objective, bound, risk - at_scores, objective - bound - risk + at_scores)

    @cached_property
    def _pairs(self) -> Pairs:
        return Pairs(self._oracle.rows)

    @cached_property
    def _iteration_work(self) -> float:
        return _ITERATION_WORK + _ENTRY_WORK * len(self._pairs.metric)

    def _product(self, features: Features, theta: Floats) -> Floats:
        scores = np.zeros(features.n_rows)
        if theta.any():
            self._own_work += features.n_entries
            features.matvec(theta, scores, self._oracle.threads)
        return scores

    def _with_offset(self, scores: Floats) -> Floats:
        return scores if self._offset is None else scores + self._offset

    def _risk(self, scores: Floats) -> float:
        rows = self._oracle.rows
        self._own_work += self._iteration_work / 2
        return self._oracle.sweep(scores, np.empty(len(rows)))[0] * rows.scale / rows.mean_loss


# The first rho is this over the root of the hardness, within these limits. Steering mends the rest.
_RHO_AT_UNIT_HARDNESS, _HARDNESS_RANGE = 3.0, (20.0, 6e6)
# A large rho favours the objective and a small one the bound. It is steered, by this power of the
# mismatch, towards a gap whose loss part is this many times its regularizer part.
_GENTLENESS, _BALANCE = 0.25, 3.0
# A smaller change of rho does not pay for its factorization, and a larger one overshoots.
_LEAST_CHANGE, _MOST_CHANGE = 1.7, 10.0
# Each change makes rho last this much longer, or a restless rho would keep the gap from closing.
_FIRST_LIFETIME, _LIFETIME_GROWTH = 10, 1.2
# An estimate costs about an iteration. The easiest problems are solved after the first run.
_FIRST_RUN, _LONGEST_RUN = 4, 10


def _first_rho(hardness: float) -> float:
    least, most = _HARDNESS_RANGE
    return _RHO_AT_UNIT_HARDNESS / math.sqrt(min(max(least, hardness), most))


class _Schedule:
    """For one C: how many iterations to run before the next estimate, and when to change rho."""

    def __init__(self) -> None:
        self.next_run = _FIRST_RUN
        self._last_count, self._last_gap, self._last_part = 0, 1.0, math.inf
        self._lifetime = self._rho_is_due = float(_FIRST_LIFETIME)

    def review(self, count: int, estimate: Estimate, gap: float, wanted_gap: float) -> float:
        """Take in an estimate made after `count` iterations in all; return the factor for rho."""
        # The regularizer part has spikes, so the lesser of the last two counts.
        calm_part, factor = min(self._last_part, estimate.regularizer_part), 1.0
        if count >= self._rho_is_due and calm_part > 0 and estimate.loss_part > 0:
            factor = (estimate.loss_part / (_BALANCE * calm_part)) ** _GENTLENESS
        if 1 / _LEAST_CHANGE < factor < _LEAST_CHANGE:
            factor = 1.0
        else:
            self._rho_is_due = count + int(self._lifetime)
            self._lifetime *= _LIFETIME_GROWTH
        run = self._rho_is_due - count if self._rho_is_due > count else _LONGEST_RUN
        if 0 < wanted_gap < gap < self._last_gap:
            rate = math.log1p((self._last_gap - gap) / gap) / (count - self._last_count)
            run = min(run, math.log(gap / wanted_gap) / rate)
        self.next_run = max(1, math.ceil(min(run, _LONGEST_RUN)))
        self._last_count, self._last_gap, self._last_part = count, gap, estimate.regularizer_part
        return min(max(factor, 1 / _MOST_CHANGE), _MOST_CHANGE)


# Near the optimum the iterates spiral, and each turn that is removed takes two past moves.
_MEMORY = 12
# Keeps the least-squares problem solvable when past moves are alike.
_RIDGE = 1e-10
# While the iterates drift, moves hardly change, and cancelling them would take a wild leap.
_CAUTION = 1e-3
# An extrapolation is undone if it lengthens the next move by more than this factor.
_MOST_GROWTH = 2.0


class Anderson:
    """Accelerates `point += move(point)`: mixes recent iterates so that their moves cancel, in the
    norm with the weights `metric`."""

    def __init__(self, metric: Floats) -> None:
        self._roots = np.sqrt(metric)
        self._move_changes, self._end_changes = np.zeros((2, _MEMORY, len(metric)))
        self._gram, self._overlaps = np.empty((_MEMORY, _MEMORY)), np.zeros(_MEMORY)
        self._n_changes = 0
        self._last: tuple[Floats, Floats, float] | None = None

    def next_point(self, point: Floats, move: Floats) -> Floats:
        end, move = point + move, move * self._roots
        squared_length = dot(move, move)
        last, self._last = self._last, (end, move, squared_length)
        if last is None:
            return end
        last_end, last_move, last_squared_length = last
        if self._n_changes and not squared_length <= _MOST_GROWTH**2 * last_squared_length:
            self._n_changes, self._last = 0, None
            return last_end
        row, self._n_changes = self._n_changes % _MEMORY, self._n_changes + 1
        change = np.subtract(move, last_move, out=self._move_changes[row])
        np.subtract(end, last_end, out=self._end_changes[row])
        size = min(self._n_changes, _MEMORY)
        gram, overlaps = self._gram[:size, :size], self._overlaps[:size]
        # Of at least two rows, since BLAS would share out a single long one among threads.
        gram[row] = gram[:, row] = mix(change, self._move_changes[: max(size, 2)].T)[:size]
        overlaps += gram[row]
        overlaps[row] = dot(change, move)
        gram[row, row] += _RIDGE * gram[row, row] + _CAUTION * squared_length
        factor, shares = gram.copy(), overlaps.copy()
        factorize(factor)
        substitute(factor.ravel(), np.array([[0, size], [0, size**2]]), 0, 1, shares)
        if not math.isfinite(dot(shares, shares)):
            return end
        return np.subtract(end, mix(shares, self._end_changes))
