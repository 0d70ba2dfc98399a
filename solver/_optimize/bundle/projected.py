"""Quasi-Newton directions that respect the l1 term and the bounds."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from solver._base.arrays import Floats
from solver._optimize.bundle.trials import Line, QuasiNewton
from solver._optimize.certificate import CutPoint
from solver._optimize.oracle import Hessian, LinearMap, dot
from solver._optimize.regularizer import ActiveSet, NonsmoothRegularizer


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


# A weight that is this much stiffer than all others drops out of the inverse Hessian.
_RIGID = 1e40
# The effort for one direction: steps of ADMM, and then active sets, each of which costs a factorization.
# With less, the oracle is called at poor points; `benchmarks.options` shows the balance.
_ADMM_STEPS, _MOST_SETS = 30, 2
# ADMM's coupling, as a share of the one that balances the gradient against the weights, and the
# usual over-relaxation (Boyd et al., Distributed Optimization and Statistical Learning, 3.4.3).
_COUPLING, _RELAXATION = 0.3, 1.6
# Conjugate gradients, for a Hessian without an exact inverse, cut the residual to a hundredth.
_MOST_REFINEMENTS, _RESIDUAL_SHARE = 8, 1e-2


class NonsmoothQuadratic:
    """The objective near `point`, with the curvature `(ridge + hessian) / scale`.

    On one active set its minimizer is a linear solve. Merely clipping that to the active set would spoil it,
    since correlated weights have to make up for one another, so the active set is searched for.
    """

    def __init__(
        self,
        point: CutPoint,
        regularizer: NonsmoothRegularizer,
        hessian: Hessian | None,
        scale: float,
    ) -> None:
        self._point, self._regularizer = point, regularizer
        self._hessian, self._scale = hessian, scale

    def minimize(self) -> tuple[Floats, ActiveSet]:
        """Return a point near the minimizer, and an active set that holds it."""
        theta, regularizer = self._point.theta, self._regularizer
        if self._hessian is None:  # Each weight is then a problem of its own.
            aim = theta - self._point.gradient * (self._scale / regularizer.curvature)
            end = regularizer.shrink(aim, self._scale / regularizer.curvature)
            return end, regularizer.active_set(end)
        # Near the optimum the point's own active set is right. Elsewhere guessing active sets can cycle, above
        # all with collinear columns, so ADMM finds a good one first.
        pull = -regularizer.shortest_subgradient(theta, self._point.gradient)
        found, is_minimum = self._try_active_sets(
            regularizer.active_set(theta, pull), 1, self._hessian
        )
        if not is_minimum:
            end = self._admm(min(theta, found[0][0], key=self._change), self._hessian)
            found.append((end, regularizer.active_set(end)))
            found += self._try_active_sets(found[-1][1], _MOST_SETS, self._hessian)[0]
        return min(found, key=lambda candidate: self._change(candidate[0]))

    def matvec(self, vector: Floats) -> Floats:
        product = self._regularizer.curvature * vector
        if self._hessian is not None:
            product += self._hessian.matvec(vector)
        return product / self._scale

    def _solve_on(self, active_set: ActiveSet, hessian: Hessian) -> Floats:
        """The minimizer with the fixed weights in place, and no limit on the free ones."""
        ridge, is_free = self._regularizer.curvature, active_set.is_free
        base = np.where(is_free, self._point.theta, active_set.low)
        pull = -(self._gradient(base) + active_set.linear_term)
        inverse = hessian.inverse(np.where(is_free, ridge, _RIGID * np.max(ridge)))

        def inverse_on_set(vector: Floats) -> Floats:
            return inverse(vector * is_free) * is_free * self._scale

        if hessian.has_exact_inverse:
            return base + inverse_on_set(pull)
        steps = conjugate_gradients(self.matvec, inverse_on_set, pull, 100, _MOST_REFINEMENTS)
        return sum((length * direction for length, direction in steps), base)

    def _try_active_sets(
        self, active_set: ActiveSet, count: int, hessian: Hessian
    ) -> tuple[list[tuple[Floats, ActiveSet]], bool]:
        """Solve on an active set, hold the weights that pass an edge, free those that are pulled away from
        one, and repeat. Returns what each active_set gave, and whether the last was the right one."""
        found = []
        for _ in range(count):
            aim = self._solve_on(active_set, hessian)
            found.append((end := active_set.clip(aim), active_set))
            pull = (
                -self._regularizer.shortest_subgradient(end, self._gradient(aim))
                * ~active_set.is_free
            )
            if active_set.equals(active_set := self._regularizer.active_set(end, pull)):
                return found, True
        return found, False

    def _admm(self, start: Floats, hessian: Hessian) -> Floats:
        """A smooth copy of the weights and a nonsmooth one take turns; `dual` draws them together."""
        regularizer = self._regularizer
        smooth, nonsmooth, gradient = start.copy(), start, self._gradient(start)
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
                bend = residual - coupling * move
            else:  # The best length along the move makes up for the inverse's error.
                bend = self.matvec(move)
                length = dot(residual, move) / (dot(move, bend + coupling * move) or 1.0)
                move, bend = length * move, length * bend
            smooth += move
            gradient += bend
            aim = nonsmooth + _RELAXATION * (smooth - nonsmooth) + dual / coupling
            nonsmooth = regularizer.shrink(aim, 1 / coupling)
            dual = coupling * (aim - nonsmooth)
        return nonsmooth

    def _gradient(self, theta: Floats) -> Floats:
        move = theta - self._point.theta
        return self._point.gradient + (self.matvec(move) if move.any() else 0.0)

    def _change(self, end: Floats) -> float:
        """Of the model, from the point to a feasible `end`."""
        start = self._point.theta
        mean_gradient = (self._point.gradient + self._gradient(end)) / 2
        return dot(mean_gradient, end - start) + dot(self._regularizer.l1, abs(end) - abs(start))


def conjugate_gradients(
    matvec: LinearMap, precondition: LinearMap, residual: Floats, reduction: float, most_steps: int
) -> Iterator[tuple[float, Floats]]:
    """Yield the length and the direction of each step, until `residual`, which is overwritten, has
    shrunk by `reduction`. The last call of `matvec` was on that direction."""
    direction = precondition(residual)
    size = first_size = dot(residual, direction)
    for _ in range(most_steps):
        if not size * reduction**2 > first_size:
            return
        image = matvec(direction)
        length = size / (dot(direction, image) or math.inf)
        yield length, direction
        residual -= length * image
        scaled = precondition(residual)
        size, before = dot(residual, scaled), size
        direction *= size / before
        direction += scaled


# The work of a direction grows with the square of this, and older steps add little.
_MOST_SECANTS = 32


class ProjectedLine(Line):
    """Runs straight to the feasible point `end`. Beyond it, weights stop at the edge of `active_set`."""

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
    """Aims at the minimizer of a quadratic model, with the l1 term and within the bounds.

    The pairs only set the scale of a measured Hessian, since correcting it by them saved no calls.
    Where none can be measured, they are the Hessian.
    """

    _regularizer: NonsmoothRegularizer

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

    def _line_to_minimizer(self, point: CutPoint) -> ProjectedLine:
        return ProjectedLine(point, *self._quadratic(point).minimize(), self._regularizer)

    def _secants(self) -> list[tuple[Floats, Floats]]:
        """Recent steps, each with the change in the risk's own slope, unless that is noise."""
        secants = []
        for row in self._order[-_MOST_SECANTS:]:
            step = self._steps[row]
            change = self._changes[row] - self._regularizer.curvature * step
            if dot(step, change) * self._inverse_products[row] > 1e-6:
                secants.append((step, change))
        return secants

    def _quadratic(self, point: CutPoint) -> NonsmoothQuadratic:
        return NonsmoothQuadratic(point, self._regularizer, self._hessian, self._scale)

    def _expected_product(self, start: CutPoint, step: Floats, length: float) -> float:
        return dot(step, self._quadratic(start).matvec(step))
