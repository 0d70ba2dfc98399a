"""Quasi-Newton directions that respect the l1 term and the bounds."""

import numpy as np

from solver._base.checks import Floats
from solver._optimize.bundle.quadratic import KinkedQuadratic
from solver._optimize.bundle.quasi_newton import Line, QuasiNewton
from solver._optimize.bundle.secant import SecantHessian
from solver._optimize.point import CutPoint
from solver._optimize.regularizer import Face, KinkedRegularizer
from solver._optimize.serial import dot

# The work of a direction grows with the square of this, and older steps add little.
_MOST_SECANTS = 32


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
    """Aims at the minimizer of a quadratic model, with the l1 term and within the bounds.

    The pairs only set the scale of a measured Hessian, since correcting it by them saved no calls.
    Where none can be measured, they are the Hessian.
    """

    _regularizer: KinkedRegularizer

    def line(self, point: CutPoint) -> Line:
        self._renew_hessian(point.theta)
        if self._curvature is None and (secants := self._secants()):
            self._hessian, self._scale = SecantHessian(secants), 1.0
        if self._order:
            return self._line_to_minimizer(point)
        self._scale = 1.0
        line = self._line_to_minimizer(point)
        self._guess_scale(point, -line.slope)
        return line if self._scale == 1 else self._line_to_minimizer(point)

    def _line_to_minimizer(self, point: CutPoint) -> BentLine:
        return BentLine(point, *self._quadratic(point).minimize(), self._regularizer)

    def _secants(self) -> list[tuple[Floats, Floats]]:
        """Recent steps, each with the change in the risk's own slope, unless that is noise."""
        secants = []
        for row in self._order[-_MOST_SECANTS:]:
            step = self._steps[row]
            change = self._changes[row] - self._regularizer.stiffness * step
            if dot(step, change) * self._inverse_products[row] > 1e-6:
                secants.append((step, change))
        return secants

    def _quadratic(self, point: CutPoint) -> KinkedQuadratic:
        return KinkedQuadratic(point, self._regularizer, self._hessian, self._scale)

    def _expected_product(self, start: CutPoint, step: Floats, length: float) -> float:
        return dot(step, self._quadratic(start).matvec(step))
