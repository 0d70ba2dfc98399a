"""Where a solve starts, and what an answer that has learned nothing costs."""

import time
from collections.abc import Iterator

import numpy as np

from solver._base.checks import Floats
from solver._optimize.bundle.method import Bundle
from solver._optimize.certificate import Certificate
from solver._optimize.loop import Start, run
from solver._optimize.oracle import Cut
from solver._optimize.point import Point
from solver._optimize.regularizer import Regularizer
from solver._optimize.settings import Settings
from solver._risk.oracle import RankingOracle

# The sample's optimum is itself only about this near to that of all rows.
_SAMPLE_SETTINGS = Settings(tol=1e-3, max_iter=12)


class Openings:
    """The first points for each C of a path.

    The *reference point* is the regularizer's origin: zero, or the nearest point within the bounds.
    It is the answer at an infinite C, and has learned nothing from the losses.
    """

    def __init__(
        self, oracle: RankingOracle, origin: Floats, theta0: Floats | None, *, may_sample: bool
    ) -> None:
        self._oracle, self._theta0, self._may_sample = oracle, theta0, may_sample
        self._reference: Cut = oracle.cut(origin)
        self._is_first = True

    def start(self, regularizer: Regularizer) -> Start:
        """Call once for each C. Later ones begin from the answer before."""
        with np.errstate(all="ignore"):
            baseline = Point(self._reference.theta, self._reference.value, regularizer).objective
        if not np.isfinite(baseline):
            raise ValueError("bounds are so far from zero that the objective overflows float64")
        is_first, self._is_first = self._is_first, False
        return Start(self._points(regularizer, is_first), baseline)

    def _points(self, regularizer: Regularizer, is_first: bool) -> Iterator[Floats]:
        origin = self._reference.theta
        with np.errstate(all="ignore"):
            linear_optimum = regularizer.minimizer(self._reference.slope)
            step = linear_optimum - origin
        if not step.any():
            yield origin  # Its own plane proves it optimal, as with equal losses or a large l1.
            return
        if is_first:
            if self._theta0 is not None:
                yield regularizer.project(self._theta0)
            yield origin
        if self._oracle.typical_span(step) <= 1:
            # Scores that start tied reach no kink before they span 1, so this point is optimal.
            # Others reach few, and it is close.
            yield linear_optimum
        elif is_first and self._may_sample and self._theta0 is None:
            yield from self._optimum_of_sample(regularizer)

    def _optimum_of_sample(self, regularizer: Regularizer) -> Iterator[Floats]:
        if (sample := self._oracle.sample_to_start_from()) is not None:
            start = Openings(sample, regularizer.origin, None, may_sample=True).start(regularizer)
            method, certificate = (
                Bundle(sample, regularizer),
                Certificate(sample, regularizer, None),
            )
            yield run(method, certificate, start, _SAMPLE_SETTINGS, time.perf_counter()).theta
