"""Splitting as a `Method`: each step is a run of iterations, checked on the real features."""

import contextlib
import math
from collections.abc import Iterator

import numpy as np

from solver._base.arrays import Floats
from solver._optimize.certificate import Certificate, CutPoint, Point
from solver._optimize.loop import Step, Termination
from solver._optimize.oracle import Plane, dot
from solver._risk.oracle import SeleOracle
from solver._splitting.blocks import BlockRidge
from solver._splitting.conjugate import ConjugateRidge
from solver._splitting.iteration import Iteration, first_rho
from solver._splitting.kinked import KinkedIteration
from solver._splitting.prox import Pairs
from solver._splitting.ridge import Design
from solver._splitting.shape import Shape

# Features rounded to float32 move the objective by about a tenth of this.
_TIGHTEST_TOL_IN_FLOAT32 = 1e-6
# Iterations are pointless once the real gap is this many times what they estimate.
_MOST_UNCONFIRMED = 4.0
# A step aims this far below the tolerance, since one that just misses costs a second check.
_MARGIN = 0.98


class Splitting:
    """It carries its Gram matrices and its last iterate from one C to the next."""

    def __init__(self, oracle: SeleOracle, shape: Shape, tol: float) -> None:
        self._oracle, self._shape = oracle, shape
        self._is_rounded = shape.has_tall_blocks and tol >= _TIGHTEST_TOL_IN_FLOAT32
        self._iteration: Iteration | None = None

    def step_at(self, theta: Floats, certificate: Certificate) -> Step:
        cut = self._oracle.cut(theta)
        plane = Plane(cut.slope, cut.intercept) if math.isfinite(cut.value) else None
        return Step(CutPoint(cut, certificate.regularizer), plane, 0)

    def steps(self, certificate: Certificate, termination: Termination) -> Iterator[Step]:
        """End where rounding keeps the real features from confirming the iterations."""
        while True:
            with contextlib.suppress(np.linalg.LinAlgError, ArithmeticError):
                yield from self._confirmed_steps(certificate, termination)
            self._iteration = None
            if not self._is_rounded:
                return
            self._is_rounded = False

    def _confirmed_steps(
        self, certificate: Certificate, termination: Termination
    ) -> Iterator[Step]:
        iteration, unit = self._start(certificate), self._oracle.scale
        margin = _MARGIN

        def wanted_gap(objective: float) -> float:
            best = min(objective * unit, certificate.objective)
            return margin * termination.wanted_gap(best) / unit

        while True:
            estimate = iteration.run(wanted_gap, self._shape.iterations_per_step)
            if not math.isfinite(estimate.gap):
                return
            yield Step(self._point(iteration, certificate), self._plane(iteration), 0)
            if not certificate.gap <= _MOST_UNCONFIRMED * estimate.gap * unit:
                return
            if estimate.gap <= wanted_gap(estimate.objective):
                margin /= 2

    def _start(self, certificate: Certificate) -> Iteration:
        oracle, regularizer = self._oracle, certificate.regularizer
        if self._iteration is not None:
            self._iteration.set_regularizer(regularizer)
            return self._iteration
        design = Design(oracle.features, oracle.threads, self._shape.scales)
        pairs = Pairs(oracle.rows)
        ridge = (
            BlockRidge(design, pairs.importance, np.float32 if self._is_rounded else np.float64)
            if self._shape.has_blocks
            else ConjugateRidge(design, pairs.importance)
        )
        kind = KinkedIteration if self._shape.is_kinked else Iteration
        self._iteration = kind(oracle, design, pairs, ridge)
        rho = first_rho(self._shape.hardness(regularizer.C))
        self._iteration.start(certificate.best.theta, regularizer, rho)
        return self._iteration

    def _point(self, iteration: Iteration, certificate: Certificate) -> Point:
        theta = iteration.theta()
        return Point(theta, self._oracle.value(theta), certificate.regularizer)

    def _plane(self, iteration: Iteration) -> Plane:
        """A score is at most `|offset| + <largest, |weights|>`, which turns the defect in the
        scores into a lower intercept and an error in each entry of the slope."""
        oracle, offset, scales = self._oracle, self._oracle.rows.offset, self._shape.scales
        in_scores = iteration.pairs.plane(iteration.pulls)
        slope = in_scores.slope * oracle.scale
        intercept, defect = in_scores.intercept * oracle.scale, in_scores.defect * oracle.scale
        intercept -= defect
        if offset is not None:
            farthest = np.abs(offset[iteration.pairs.importance > 0]).max()
            intercept += dot(slope, offset) - defect * float(farthest) - oracle.offset_error
        errors = defect * iteration.ridge.largest
        return Plane(
            oracle.features.rmatvec(slope, oracle.threads),
            intercept,
            errors if scales is None else errors / scales,
        )
