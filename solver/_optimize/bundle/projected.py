"""Quasi-Newton directions that respect the l1 term and the bounds."""

import math

import numpy as np

from solver._base.checks import Floats
from solver._optimize.bundle.quasi_newton import Line, QuasiNewton
from solver._optimize.oracle import LinearMap
from solver._optimize.point import CutPoint
from solver._optimize.regularizer import Face, KinkedRegularizer
from solver._optimize.serial import dot

# Faces to try for one direction. Each costs a factorization, and a wrong face an oracle call.
_MOST_FACES = 4
# A weight that is this much stiffer than all others drops out of the inverse Hessian.
_RIGID = 1e40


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
    """Minimizes the quadratic model with the l1 term and the bounds, by guessing faces.

    On a face the minimizer is one linear solve. Weights that it takes past an edge are then held
    there, and held ones that the model pulls away are freed. Merely clipping would spoil the step,
    since correlated weights have to make up for one another.
    """

    _regularizer: KinkedRegularizer
    _free = np.empty(0, bool)  # The weights that `_inverse` was made for.

    def line(self, point: CutPoint) -> Line:
        self._renew_hessian(point.theta)
        line = self._search_faces(point)
        if not self._order:
            return line
        end = line.face.clip(self._solve_on(line.face, point, use_pairs=True))
        corrected = BentLine(point, end, line.face, self._regularizer)
        return corrected if corrected.slope < line.slope / 100 else line

    def _search_faces(self, point: CutPoint) -> BentLine:
        """The best end that a few faces give, for the model without the pairs."""
        regularizer = self._regularizer
        pull = -regularizer.shortest_subgradient(point.theta, point.gradient)
        face = regularizer.face(point.theta, pull)
        if not self._order:
            self._guess_scale(point, dot(pull, self._inverse_on(face)(pull)))
        best, lowest = self._steepest_line(point, face, pull)
        for _ in range(_MOST_FACES):
            aim = self._solve_on(face, point)
            line = BentLine(point, face.clip(aim), face, regularizer)
            change = line.slope + dot(line.direction, self._matvec(line.direction)) / 2
            if change < lowest:
                best, lowest = line, change
            gradient = point.gradient + self._matvec(aim - point.theta)
            pull = -regularizer.shortest_subgradient(line.end, gradient) * ~face.is_free
            face = regularizer.face(line.end, pull)
            if face.equals(line.face):
                break
        return best

    def _steepest_line(self, point: CutPoint, face: Face, pull: Floats) -> tuple[BentLine, float]:
        """A line that is sure to descend, in case no face gives one, and the model's change."""
        curvature = dot(pull, self._matvec(pull))
        length = dot(pull, pull) / curvature if 0 < curvature < math.inf else 0.0
        line = BentLine(point, face.clip(point.theta + length * pull), face, self._regularizer)
        return line, line.slope + dot(line.direction, self._matvec(line.direction)) / 2

    def _solve_on(self, face: Face, point: CutPoint, *, use_pairs: bool = False) -> Floats:
        """The model's minimizer with the held weights in place, and no limit on the free ones."""
        is_free, inverse = face.is_free, self._inverse_on(face)
        base = np.where(is_free, point.theta, face.low)
        gradient = point.gradient + face.tilt
        if (move := base - point.theta).any():
            gradient += self._matvec(move)
        pull = -gradient * is_free
        if not use_pairs:
            return base + self._scale * inverse(pull)
        count = len(self._order)
        steps, changes = self._steps[:count] * is_free, self._changes[:count] * is_free
        products = np.einsum("ij,ij->i", steps, changes)
        # A step that was mostly in weights that are now held says little about the free ones.
        factors = np.where(products * self._inverse_products[:count] > 0.5, 1 / products, 0.0)
        return base + self._correct(
            lambda v: self._scale * inverse(v), pull, steps, changes, factors
        )

    def _inverse_on(self, face: Face) -> LinearMap:
        is_free, stiffness = face.is_free, self._regularizer.stiffness
        if self._inverse is None or (is_free != self._free).any():
            inverse = self._invert(np.where(is_free, stiffness, _RIGID * np.max(stiffness)))
            self._inverse, self._free = lambda vector: inverse(vector) * is_free, is_free
        return self._inverse

    def _matvec(self, vector: Floats) -> Floats:
        product = self._regularizer.stiffness * vector
        if self._hessian is not None:
            product += self._hessian.matvec(vector)
        return product / self._scale

    def _expected_product(self, start: CutPoint, step: Floats, length: float) -> float:
        return dot(step, self._matvec(step))
