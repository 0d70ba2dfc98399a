"""Minimizing a quadratic model of the objective, with the l1 term and within the bounds."""

import math

import numpy as np

from solver._base.checks import Floats
from solver._optimize.oracle import Hessian, LinearMap
from solver._optimize.point import CutPoint
from solver._optimize.regularizer import Face, KinkedRegularizer
from solver._optimize.serial import dot

# A weight that is this much stiffer than all others drops out of the inverse Hessian.
_RIGID = 1e40
# The effort for one direction: steps of ADMM, and then faces, each of which costs a factorization.
# With less, the oracle is called at poor points; `benchmarks.options` shows the balance.
_ADMM_STEPS, _MOST_FACES = 30, 2
# ADMM's coupling, as a share of the one that balances the gradient against the weights, and the
# usual over-relaxation (Boyd et al., Distributed Optimization and Statistical Learning, 3.4.3).
_COUPLING, _RELAXATION = 0.3, 1.6
# Conjugate gradients, for a Hessian without an exact inverse, cut the residual to a hundredth.
_MOST_REFINEMENTS, _RESIDUAL_SHARE = 8, 1e-2


class KinkedQuadratic:
    """The objective near `point`, with the curvature `(stiffness + hessian) / scale`.

    On one face its minimizer is a linear solve. Merely clipping that to the face would spoil it,
    since correlated weights have to make up for one another, so the face is searched for.
    """

    def __init__(
        self, point: CutPoint, regularizer: KinkedRegularizer, hessian: Hessian | None, scale: float
    ) -> None:
        self._point, self._regularizer = point, regularizer
        self._hessian, self._scale = hessian, scale

    def minimize(self) -> tuple[Floats, Face]:
        """Return a point near the minimizer, and a face that holds it."""
        theta, regularizer = self._point.theta, self._regularizer
        if self._hessian is None:  # Each weight is then a problem of its own.
            aim = theta - self._point.gradient * (self._scale / regularizer.stiffness)
            end = regularizer.shrink(aim, self._scale / regularizer.stiffness)
            return end, regularizer.face(end)
        # Near the optimum the point's own face is right. Elsewhere guessing faces can cycle, above
        # all with collinear columns, so ADMM finds a good one first.
        pull = -regularizer.shortest_subgradient(theta, self._point.gradient)
        found, is_minimum = self._try_faces(regularizer.face(theta, pull), 1, self._hessian)
        if not is_minimum:
            end = self._admm(min(theta, found[0][0], key=self._change), self._hessian)
            found.append((end, regularizer.face(end)))
            found += self._try_faces(found[-1][1], _MOST_FACES, self._hessian)[0]
        return min(found, key=lambda candidate: self._change(candidate[0]))

    def matvec(self, vector: Floats) -> Floats:
        product = self._regularizer.stiffness * vector
        if self._hessian is not None:
            product += self._hessian.matvec(vector)
        return product / self._scale

    def _solve_on(self, face: Face, hessian: Hessian) -> Floats:
        """The minimizer with the held weights in place, and no limit on the free ones."""
        stiffness, is_free = self._regularizer.stiffness, face.is_free
        base = np.where(is_free, self._point.theta, face.low)
        pull = -(self._gradient(base) + face.tilt)
        inverse = hessian.inverse(np.where(is_free, stiffness, _RIGID * np.max(stiffness)))

        def inverse_on_face(vector: Floats) -> Floats:
            return inverse(vector * is_free) * is_free * self._scale

        if hessian.has_exact_inverse:
            return base + inverse_on_face(pull)
        return base + _conjugate_gradients(self.matvec, inverse_on_face, pull)

    def _try_faces(
        self, face: Face, count: int, hessian: Hessian
    ) -> tuple[list[tuple[Floats, Face]], bool]:
        """Solve on a face, hold the weights that pass an edge, free those that are pulled away from
        one, and repeat. Returns what each face gave, and whether the last was the right one."""
        found = []
        for _ in range(count):
            aim = self._solve_on(face, hessian)
            found.append((end := face.clip(aim), face))
            pull = -self._regularizer.shortest_subgradient(end, self._gradient(aim)) * ~face.is_free
            if face.equals(face := self._regularizer.face(end, pull)):
                return found, True
        return found, False

    def _admm(self, start: Floats, hessian: Hessian) -> Floats:
        """A smooth copy of the weights and a kinked one take turns; `dual` draws them together."""
        regularizer = self._regularizer
        smooth, kinked, gradient = start.copy(), start, self._gradient(start)
        diagonal = (regularizer.stiffness + hessian.diagonal) / self._scale
        size = dot(start, diagonal * start) or math.ulp(0.0)
        balance = math.sqrt(dot(gradient, gradient / diagonal) / size)
        coupling = min(max(_COUPLING * balance, 1e-4), 1.0) * diagonal
        inverse = hessian.inverse(regularizer.stiffness + self._scale * coupling)
        dual = regularizer.shortest_subgradient(start, gradient) - gradient
        for _ in range(_ADMM_STEPS):
            residual = coupling * (kinked - smooth) - gradient - dual
            move = inverse(residual) * self._scale
            if hessian.has_exact_inverse:  # The solve has then given the product too.
                bend = residual - coupling * move
            else:  # The best length along the move makes up for the inverse's error.
                bend = self.matvec(move)
                length = dot(residual, move) / (dot(move, bend + coupling * move) or 1.0)
                move, bend = length * move, length * bend
            smooth += move
            gradient += bend
            aim = kinked + _RELAXATION * (smooth - kinked) + dual / coupling
            kinked = regularizer.shrink(aim, 1 / coupling)
            dual = coupling * (aim - kinked)
        return kinked

    def _gradient(self, theta: Floats) -> Floats:
        move = theta - self._point.theta
        return self._point.gradient + (self.matvec(move) if move.any() else 0.0)

    def _change(self, end: Floats) -> float:
        """Of the model, from the point to a feasible `end`."""
        start = self._point.theta
        mean_gradient = (self._point.gradient + self._gradient(end)) / 2
        return dot(mean_gradient, end - start) + dot(self._regularizer.l1, abs(end) - abs(start))


def _conjugate_gradients(matvec: LinearMap, precondition: LinearMap, residual: Floats) -> Floats:
    solution, direction = np.zeros(len(residual)), precondition(residual)
    size = first_size = dot(residual, direction)
    for _ in range(_MOST_REFINEMENTS):
        if not size > _RESIDUAL_SHARE**2 * first_size:
            break
        bend = matvec(direction)
        length = size / (dot(direction, bend) or math.inf)
        solution, residual = solution + length * direction, residual - length * bend
        move = precondition(residual)
        size, before = dot(residual, move), size
        direction = move + size / before * direction
    return solution
