"""Quasi-Newton directions that respect the l1 term and the bounds."""

import numpy as np

from solver._base.checks import Floats
from solver._optimize.bundle.quadratic import KinkedQuadratic
from solver._optimize.bundle.quasi_newton import Line, QuasiNewton
from solver._optimize.point import CutPoint
from solver._optimize.regularizer import Face, KinkedRegularizer
from solver._optimize.serial import dot

# The pairs may lengthen the step this many times. Beyond that, the edges have probably bent it.
_MOST_STRETCH = 4
# A step that was mostly in weights that are now held says little about the free ones.
_LEAST_FREE_SHARE = 0.5


class BentLine(Line):
    """Runs straight to the feasible point `end`. Beyond it, weights stop at the edge of `face`."""

    def __init__(
        self, start: CutPoint, end: Floats, face: Face, regularizer: KinkedRegularizer
    ) -> None:
        super().__init__(start, end - start.theta)
        self.slope += dot(regularizer.l1, np.abs(end) - np.abs(start.theta))
        self.end, self.face, self._regularizer = end, face, regularizer

    def at(self, length: float) -> Floats:
        if length < 1:
            return self._regularizer.project(super().at(length))
        # Measured from the end, so that its zeros and bounds stay exact.
        return self.face.clip(self.end + (length - 1) * self.direction)

    def slope_at(self, point: CutPoint) -> float:
        face = self._regularizer.face(point.theta)
        return dot(point.gradient + face.tilt, self.direction * face.is_free)


class ProjectedQuasiNewton(QuasiNewton):
    """Minimizes the Hessian's quadratic with the l1 term and the bounds, which gives a face. The
    pairs then correct the step of the weights that are free on it."""

    _regularizer: KinkedRegularizer

    def line(self, point: CutPoint) -> Line:
        self._renew_hessian(point.theta)
        if not self._order:
            self._scale = 1.0
        quadratic = self._quadratic(point)
        line = BentLine(point, *quadratic.minimize(), self._regularizer)
        if self._order:
            return self._corrected(line, quadratic)
        self._guess_scale(point, -line.slope)
        if self._scale == 1:
            return line
        return BentLine(point, *self._quadratic(point).minimize(), self._regularizer)

    def _corrected(self, line: BentLine, quadratic: KinkedQuadratic) -> BentLine:
        face, count = line.face, len(self._order)
        steps, changes = self._steps[:count] * face.is_free, self._changes[:count] * face.is_free
        products = np.einsum("ij,ij->i", steps, changes)
        is_telling = products * self._inverse_products[:count] > _LEAST_FREE_SHARE
        factors = np.where(is_telling, 1 / products, 0.0)
        base, pull = quadratic.pull_on(face)
        move = self._correct(quadratic.inverse_on(face), pull, steps, changes, factors)
        corrected = BentLine(line.start, face.clip(base + move), face, self._regularizer)
        curvature = dot(corrected.direction, quadratic.matvec(corrected.direction))
        return corrected if curvature < -_MOST_STRETCH * corrected.slope else line

    def _quadratic(self, point: CutPoint) -> KinkedQuadratic:
        return KinkedQuadratic(point, self._regularizer, self._hessian, self._scale)

    def _expected_product(self, start: CutPoint, step: Floats, length: float) -> float:
        return dot(step, self._quadratic(start).matvec(step))
