"""Splitting with l1 or bounds. A second copy of theta takes their kinks, by a soft threshold.

The ridge regression is pulled towards that copy, with `coupling` times the regularizer's stiffness.
The copy is the answer, so its zeros and its bounds are exact.
"""

import numpy as np

from solver._base.arrays import Floats
from solver._optimize.regularizer import Regularizer
from solver._splitting.iteration import RELAXATION, Anderson, Estimate, Iteration

# A weak coupling suits few held weights, and a strong one many. It grows, at most this often and
# this far, while the copy's distance from the regression is most of the gap.
_FIRST_COUPLING, _GROWTH, _ITERATIONS_PER_COUPLING, _MOST_COUPLING = 2.0, 3.0, 10, 1e4
# Acceleration keeps two dozen vectors, which for a longer theta cost more than it saves.
_LONGEST_ACCELERATED = 20_000


class KinkedIteration(Iteration):
    """`_anchor` is to the copy what `_point` is to the image of the risk's proximal map."""

    def theta(self) -> Floats:
        return self._copy

    def start(self, theta: Floats, regularizer: Regularizer, rho: float) -> None:
        self._anchor = self._copy = theta
        self._anchor_excess, self._coupling = np.zeros(len(theta)), _FIRST_COUPLING
        self._coupling_is_due = _ITERATIONS_PER_COUPLING
        super().start(theta, regularizer, rho)

    def set_regularizer(self, regularizer: Regularizer) -> None:
        self._scale_pull(regularizer.C / self._regularizer.C)
        self._coupling_is_due = _ITERATIONS_PER_COUPLING
        super().set_regularizer(regularizer)

    def _regress(self, targets: Floats, reduction: float) -> Floats:
        self._copy = self._pulled.minimizer(-self._pulled.stiffness * self._anchor)
        self._anchor_excess = self._anchor - self._copy
        centre = (self._copy - self._anchor_excess) * (self._coupling / (1 + self._coupling))
        scores = self._matvec(centre)
        scores += self.ridge.fit(targets - scores, reduction)
        self._anchor_move = RELAXATION * (centre + super().theta() - self._copy)
        return scores

    def _move(self, move: Floats, is_plain: bool) -> None:
        if is_plain or len(self._anchor) > _LONGEST_ACCELERATED:
            self._point, self._anchor = self._point + move, self._anchor + self._anchor_move
            return
        both = np.append(self._point, self._anchor), np.append(move, self._anchor_move)
        self._point, self._anchor = np.split(self._anderson.next_point(*both), [len(move)])

    def _estimate(self) -> Estimate:
        oracle, regularizer = self._oracle, self._regularizer
        plane = self._plane()
        scores = self._with_offset(self._matvec(self._copy))
        risk = self._risk(scores)
        objective = risk + regularizer.value(self._copy) / oracle.scale
        slope = oracle.features.rmatvec(plane.slope * oracle.scale, oracle.threads)
        bound = self._note_bound(plane, regularizer.minimum(slope) / oracle.scale)
        at_copy = risk - plane.at(scores)
        at_regression = self._risk(self._scores) - plane.at(self._scores)
        rest = objective - bound - at_copy
        if at_copy > max(_GROWTH * at_regression, rest):
            self._couple_more()
        return Estimate(objective, self._bound, at_regression, rest)

    def _couple_more(self) -> None:
        if self._count >= self._coupling_is_due and self._coupling < _MOST_COUPLING:
            self._coupling_is_due = self._count + _ITERATIONS_PER_COUPLING
            self._coupling *= _GROWTH
            self._scale_pull(_GROWTH)
            self._prepare()

    def _scale_pull(self, factor: float) -> None:
        """Keep the copy and its subgradient, while the pull's stiffness changes by `factor`."""
        self._anchor = self._anchor + (1 / factor - 1) * self._anchor_excess
        self._anchor_excess = self._anchor_excess / factor

    def _prepare(self) -> None:
        self._pulled = self._regularizer.with_C(self._coupling * self._regularizer.C)
        self.ridge.set_strength((1 + self._coupling) * self._C / self._rho)
        if len(self._anchor) <= _LONGEST_ACCELERATED:
            stiffness = np.broadcast_to(self._pulled.stiffness, len(self._anchor))
            metric = np.append(self.pairs.metric, stiffness / (self._oracle.scale * self._rho))
            self._anderson = Anderson(metric)
