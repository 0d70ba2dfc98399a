"""Quasi-Newton directions that respect the l1 term and the bounds."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats
from solver._base.linalg import LinearMap, conjugate_gradients, dot
from solver._optimize.bundle.trials import Line, QuasiNewton
from solver._optimize.certificate import CutPoint
from solver._optimize.oracle import Hessian
from solver._optimize.regularizer import ActiveSet, NonsmoothRegularizer

# A weight with this many times the curvature of all others drops out of the inverse Hessian.
_RIGID = 1e40
# Conjugate gradients, for a Hessian without an exact inverse, cut the residual by this factor.
_MOST_REFINEMENTS, _REDUCTION = 8, 100
# The work of a direction grows with the square of this, and older steps add little.
_MOST_SECANTS = 32
# ADMM's coupling, as a share of the one that balances the gradient against the weights, and the
# usual over-relaxation (Boyd et al., Distributed Optimization and Statistical Learning, 3.4.3).
_COUPLING, _RELAXATION = 0.3, 1.6
# With fewer steps, the oracle is called at poor points; `benchmarks speed.options` shows it.
_ADMM_STEPS = 30
# Fixed weights come free if they hold this share of what the gradient promises. A step may lose
# the second share of its gain to clipping.
_WORTH_FREEING, _MOST_CLIPPED = 0.1, 0.25


class ProjectedLine(Line):
    """Runs straight to the feasible `end`. Beyond it, weights stop at the active set's edge."""

    def __init__(
        self, start: CutPoint, end: Floats, active_set: ActiveSet, regularizer: NonsmoothRegularizer
    ) -> None:
        super().__init__(start, end - start.theta)
        self.slope += dot(regularizer.l1, np.abs(end) - np.abs(start.theta))
        self.end, self.active_set, self._regularizer = end, active_set, regularizer

    def at(self, length: float) -> Floats:
        if length < 1:
            return self._regularizer.project(super().at(length))
        # Measured from the end, so that its zeros and bounds stay exact.
        return self.active_set.clip(self.end + (length - 1) * self.direction)

    def slope_at(self, point: CutPoint) -> float:
        active_set = self._regularizer.active_set(point.theta)
        return dot(point.gradient + active_set.linear_term, self.direction * active_set.is_free)


class ProjectedQuasiNewton(QuasiNewton):
    """L-BFGS on the free weights, for as long as the active set stays nearly right.

    Otherwise it searches for the active set of a quadratic model, which has the l1 term, the bounds
    and the curvature `(regularizer.curvature + hessian) / scale`. Where no Hessian can be measured,
    the pairs make one.
    """

    _regularizer: NonsmoothRegularizer
    _is_free: NDArray[np.bool_]
    """The weights that `_inverse` is for."""

    def line(self, point: CutPoint, calls_left: float) -> Line:
        self._renew_hessian(point.theta, calls_left)
        if self._curvature is None and (secants := self._secants()):
            self._hessian, self._inverse, self._scale = SecantHessian(secants), None, 1.0
        theta, regularizer = point.theta, self._regularizer
        gradient = regularizer.shortest_subgradient(theta, point.gradient)
        diagonal = regularizer.curvature
        if (hessian := self._hessian) is not None:
            diagonal = diagonal + hessian.diagonal
            if (line := self._newton_line(point, gradient, diagonal, hessian)).slope < 0:
                return line
        # With a diagonal, each weight is a problem of its own. This step always descends.
        if not self._order:
            self._guess_scale(point, dot(gradient, gradient / diagonal))
        length = self._scale / diagonal
        end = regularizer.shrink(theta - length * point.gradient, length)
        return self._line_to(point, end, regularizer.active_set(end), None)

    def _newton_line(
        self, point: CutPoint, gradient: Floats, diagonal: Floats, hessian: Hessian
    ) -> ProjectedLine:
        theta, regularizer = point.theta, self._regularizer
        # Another active set costs a factorization, so weights come free only if that gains enough.
        active_set = regularizer.active_set(theta)
        gains = gradient**2 / diagonal
        if gains[~active_set.is_free].sum() > _WORTH_FREEING * gains.sum():
            active_set = regularizer.active_set(theta, -gradient)
        # Secants are already in their Hessian. Pairs mislead if their step moved a fixed weight,
        # and they magnify the errors of an iterative inverse.
        pairs = self._order if self._curvature and hessian.has_exact_inverse else []
        moved_fixed = np.count_nonzero(self._steps[: len(pairs), ~active_set.is_free], axis=1)
        pairs = [row for row in pairs if not moved_fixed[row]]
        step = self._direction(point, gradient, self._inverse_on(active_set, hessian), pairs)
        end, fall = active_set.clip(theta + step), -dot(gradient, step)
        # Clipping spoils a step in which correlated weights make up for one another.
        clipped = theta + step - end
        if not clipped.any() or dot(clipped, self._matvec(clipped)) <= _MOST_CLIPPED * fall:
            line = self._line_to(point, end, active_set, None if clipped.any() else fall)
            if line.slope < 0:
                return line
        return self._line_to(point, *self._search(point, end, hessian), None)

    def _line_to(
        self, point: CutPoint, end: Floats, active_set: ActiveSet, fall: float | None
    ) -> ProjectedLine:
        self._fall = fall
        return ProjectedLine(point, end, active_set, self._regularizer)

    def _expected_product(self, start: CutPoint, step: Floats, length: float) -> float:
        return dot(step, self._matvec(step)) if self._fall is None else length**2 * self._fall

    def _search(self, point: CutPoint, end: Floats, hessian: Hessian) -> tuple[Floats, ActiveSet]:
        """A point near the model's minimizer, and an active set that holds it.

        Guessing active sets can cycle, above all with collinear columns, so ADMM finds a good one,
        and the model is then solved on that.
        """
        theta, regularizer = point.theta, self._regularizer

        def gradient_at(end: Floats) -> Floats:
            return point.gradient + self._matvec(end - theta)

        def change(end: Floats) -> float:
            smooth = dot(point.gradient + gradient_at(end), end - theta) / 2
            return smooth + dot(regularizer.l1, abs(end) - abs(theta))

        end = end if change(end) < 0 else theta
        end = self._admm(end, gradient_at(end), hessian)
        active_set = regularizer.active_set(end)
        descent = -(gradient_at(end) + active_set.linear_term)
        solved = active_set.clip(end + self._scale * self._inverse_on(active_set, hessian)(descent))
        return min(solved, end, key=change), active_set

    def _admm(self, start: Floats, gradient: Floats, hessian: Hessian) -> Floats:
        """A smooth copy of the weights and a nonsmooth one take turns, coupled by `dual`."""
        regularizer, smooth, nonsmooth = self._regularizer, start.copy(), start
        diagonal = (regularizer.curvature + hessian.diagonal) / self._scale
        size = dot(start, diagonal * start) or math.ulp(0.0)
        balance = math.sqrt(dot(gradient, gradient / diagonal) / size)
        coupling = min(max(_COUPLING * balance, 1e-4), 1.0) * diagonal
        inverse = hessian.inverse(regularizer.curvature + self._scale * coupling)
        dual = regularizer.shortest_subgradient(start, gradient) - gradient
        for _ in range(_ADMM_STEPS):
            residual = coupling * (nonsmooth - smooth) - gradient - dual
            move = inverse(residual) * self._scale
            if hessian.has_exact_inverse:  # The solve has then given the product too.
                image = residual - coupling * move
            else:  # The best length along the move makes up for the inverse's error.
                image = self._matvec(move)
                length = dot(residual, move) / (dot(move, image + coupling * move) or 1.0)
                move, image = length * move, length * image
            smooth += move
            gradient += image
            aim = nonsmooth + _RELAXATION * (smooth - nonsmooth) + dual / coupling
            nonsmooth = regularizer.shrink(aim, 1 / coupling)
            dual = coupling * (aim - nonsmooth)
        return nonsmooth

    def _inverse_on(self, active_set: ActiveSet, hessian: Hessian) -> LinearMap:
        """Of the model's curvature in the free weights, without its scale."""
        is_free, ridge = active_set.is_free, self._regularizer.curvature
        if self._inverse is not None and (is_free == self._is_free).all():
            return self._inverse
        inverse = hessian.inverse(np.where(is_free, ridge, _RIGID * np.max(ridge)))

        def masked(vector: Floats) -> Floats:
            return inverse(vector * is_free) * is_free

        def refined(vector: Floats) -> Floats:
            steps = conjugate_gradients(
                lambda v: ridge * v + hessian.matvec(v),
                masked,
                vector.copy(),
                _REDUCTION,
                _MOST_REFINEMENTS,
            )
            return sum((length * direction for length, direction in steps), np.zeros(len(vector)))

        self._inverse, self._is_free = masked if hessian.has_exact_inverse else refined, is_free
        return self._inverse

    def _matvec(self, vector: Floats) -> Floats:
        product = self._regularizer.curvature * vector
        if self._hessian is not None:
            product += self._hessian.matvec(vector)
        return product / self._scale

    def _secants(self) -> list[tuple[Floats, Floats]]:
        """Recent steps, each with the change in the risk's own slope, unless that is noise."""
        secants = []
        for row in self._order[-_MOST_SECANTS:]:
            step = self._steps[row]
            change = self._changes[row] - self._regularizer.curvature * step
            if dot(step, change) * self._inverse_products[row] > 1e-6:
                secants.append((step, change))
        return secants


class SecantHessian:
    """A multiple of the identity, updated by BFGS with each step and the change of slope over it.

    Each update adds one outer product and subtracts another, so the inverse has Woodbury's form.
    """

    is_guess = False
    has_exact_inverse = True

    def __init__(self, pairs: Sequence[tuple[Floats, Floats]]) -> None:
        step, change = pairs[-1]
        self._level = float(change @ change / (step @ change))
        self._rows, self._signs = np.empty((0, len(step))), np.empty(0)
        for step, change in pairs:
            expected = self.matvec(step)
            if (product := step @ expected) > 0:
                added, removed = change / math.sqrt(step @ change), expected / math.sqrt(product)
                self._rows = np.vstack([self._rows, added, removed])
                self._signs = np.append(self._signs, [1.0, -1.0])

    @property
    def diagonal(self) -> Floats:
        return np.maximum(self._level + self._signs @ self._rows**2, 0.0)

    def matvec(self, vector: Floats) -> Floats:
        return self._level * vector + (self._signs * (self._rows @ vector)) @ self._rows

    def inverse(self, ridge: Floats | float) -> LinearMap:
        diagonal = ridge + self._level
        scaled = self._rows / diagonal
        try:
            core = np.linalg.inv(np.diag(self._signs) + scaled @ self._rows.T)
        except np.linalg.LinAlgError:
            return lambda vector: vector / diagonal
        return lambda vector: vector / diagonal - (core @ (scaled @ vector)) @ scaled
