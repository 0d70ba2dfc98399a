"""Douglas-Rachford iterations between the risk's proximal map and a ridge regression.

All values here are in units of the mean loss, and none of them reaches the certificate unchecked.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from solver._base.checks import Floats
from solver._optimize.serial import dot
from solver._splitting.anderson import Anderson
from solver._splitting.prox import Pairs
from solver._splitting.ridge import Ridge
from solver._splitting.schedule import Estimate, Schedule

# Any value below 2 converges. From 1.5 to 1.85 the iterations differ by a tenth at most.
_RELAXATION = 1.7
# Acceleration pays only once the ties have begun to settle, after about this many iterations.
_PLAIN_ITERATIONS = 10
# An iterative ridge lowers its residual by this factor: at 2 the iterations are several times as
# many. The long tail of a tight tolerance needs better fits, so the factor doubles now and then.
_FIRST_REDUCTION, _ITERATIONS_PER_DOUBLING, _MOST_DOUBLINGS = 4.0, 25, 10
# A path's trend is followed this far. It saves a fifth of the iterations, and more saves no more.
_TREND = 0.7


class _Solved(NamedTuple):
    C: float
    image: Floats
    pulls: Floats


class Iteration:
    """Minimizes `C/2 |w|^2 + risk(offset + A w)`; `risk` takes scores."""

    pulls: Floats
    """Those of the proximal map whose plane gave the best bound at this C."""

    def __init__(
        self, pairs: Pairs, ridge: Ridge, risk: Callable[[Floats], float], offset: Floats | None
    ) -> None:
        self.pairs, self.ridge, self._risk, self._offset = pairs, ridge, risk, offset
        self._anderson = Anderson(np.sqrt(pairs.metric))
        self._solved: _Solved | None = None
        # How much of a lossy row's importance is its threshold's.
        importance = pairs.by_row(pairs.metric)
        self._threshold_shares = pairs.metric[pairs.n_rows :] / importance[pairs.lossy]

    def start(self, scores: Floats, C: float, rho: float) -> None:
        """`scores` leave out the offset."""
        self._point = self.pairs.point(scores if self._offset is None else scores + self._offset)
        self._excess, self._C, self._rho = np.zeros(len(self._point)), C, rho
        self._n_plain = _PLAIN_ITERATIONS
        self._begin(C)

    def set_C(self, C: float) -> None:
        """Go on along a path, as the last two solutions point."""
        image, pulls, before = self._point - self._excess, self._rho * self._excess, self._solved
        self._solved, self._n_plain = _Solved(self._C, image, pulls), 0
        if before is not None and C < self._C < before.C:
            ahead = _TREND * min(1.0, math.log(self._C / C) / math.log(before.C / self._C))
            self._excess = (pulls + ahead * (pulls - before.pulls)) / self._rho
            self._point = image + ahead * (image - before.image) + self._excess
        self._begin(C)

    def _begin(self, C: float) -> None:
        """The best rho falls about like the root of C."""
        factor, self._C = math.sqrt(C / self._C), C
        self._schedule, self._count, self._bound = Schedule(), 0, -math.inf
        self._scale_rho(factor)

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

    def _advance(self) -> None:
        image = self.pairs.prox(self._point, self._rho)
        self._excess = self._point - image
        self._scores = self._fit(image - self._excess)
        move = self.pairs.point(self._scores)
        move -= image
        move *= _RELAXATION
        self._count += 1
        is_plain = self._count <= self._n_plain
        self._point = (
            self._point + move if is_plain else self._anderson.next_point(self._point, move)
        )

    def _fit(self, point: Floats) -> Floats:
        """Return the scores that, with their thresholds, come nearest to `point`; overwrite it."""
        n_rows, lossy = self.pairs.n_rows, self.pairs.lossy
        targets = point[:n_rows]
        targets[lossy] += self._threshold_shares * (point[n_rows:] + 1 - targets[lossy])
        doublings = min(self._count / _ITERATIONS_PER_DOUBLING, _MOST_DOUBLINGS)
        reduction = _FIRST_REDUCTION * 2**doublings
        if self._offset is None:
            return self.ridge.fit(targets, reduction)
        return self.ridge.fit(targets - self._offset, reduction) + self._offset

    def _estimate(self) -> Estimate:
        pulls = self._rho * self._excess
        subgradient = self.pairs.metric * pulls
        slope = self.pairs.by_row(subgradient)
        intercept = float(subgradient[: self.pairs.n_rows].sum())
        risk = self._risk(self._scores)
        objective = risk + self._C / 2 * self.ridge.squared_norm()
        bound = intercept - self.ridge.energy(slope) / (2 * self._C)
        bound += 0.0 if self._offset is None else dot(slope, self._offset)
        if bound > self._bound:
            self._bound, self.pulls = bound, pulls
        loss_part = risk - intercept - dot(slope, self._scores)
        return Estimate(objective, self._bound, loss_part, objective - bound - loss_part)

    def _scale_rho(self, factor: float) -> None:
        """Keep the image and the subgradient."""
        self._point = self._point + (1 / factor - 1) * self._excess
        self._excess /= factor
        self._rho *= factor
        self._anderson.forget()
        self.ridge.set_strength(self._C / self._rho)
