"""The three ways to solve the problem with cvxpy, each written as well as we can.

They use NumPy, SciPy and cvxpy, and none of the solver's kernels. Each stops at its `tolerance`,
and proves its lower bound with the back end's multipliers.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from solver._api.explicit import MOST_PAIRS, ExplicitProblem, Pairs
from solver._base.arrays import Floats
from solver._base.labels import Codes
from solver._optimize.user_model import BackEnd

# An inner problem is solved this much more accurately than the whole, but no further than float64.
_INNER_SHARE, _LEAST_TOLERANCE = 0.01, 1e-12
_FIRST_PLANES = 64
# L-BFGS is cheap beside one call of cvxpy, so it goes on until the kinks stop it. Up to this many
# weights, whitening the columns saves it more calls than it costs.
_LBFGS_OPTIONS = {"ftol": 1e-9, "gtol": 0.0, "maxcor": 30, "maxls": 8, "maxiter": 500}
_WIDEST_WHITENED = 500
# About one pair for each weight ends at its kink. More make cvxpy slower, and a second round rarer.
_PAIRS_PER_WEIGHT, _FEWEST_PAIRS, _PAIRS_GROWTH = 10, 100, 4


class Answer(NamedTuple):
    theta: Floats
    objective: float
    lower_bound: float
    n_iter: int


Opponent = Callable[[ExplicitProblem, Callable[[float], BackEnd], float], Answer]


class SortedScores:
    """The rows that count, sorted by part and score. The partners that a row's hinge reaches are
    then the end of its part, so running sums replace the pairs."""

    def __init__(self, problem: ExplicitProblem, scores: Floats) -> None:
        self._problem, self._scores = problem, scores
        keys: Any = scores[problem.counted]
        if problem.n_parts > 1:  # NumPy orders complex numbers by their real part first.
            keys = problem.parts + 1j * keys
        order = np.argsort(keys)
        self._rows, self._keys = problem.counted[order], keys[order]
        self._ends = problem.part_ends[problem.parts[order]]

    def first_above(self, hinge: float) -> Codes:
        """For each row, the position of the first partner whose hinge exceeds this."""
        unit = 1j if self._problem.n_parts > 1 else 1
        first: Codes = self._keys.searchsorted(self._keys + unit * (hinge - 1), side="right")
        return first

    def sums(self, first: Codes) -> tuple[Floats, Floats]:
        """How hard the pairs from the positions `first` on push each row's score up, and down."""
        shares, masses = self._problem.shares[self._rows], self._problem.masses[self._rows]
        size, running = len(shares) + 1, np.concatenate([[0.0], shares.cumsum()])
        reaching = np.bincount(first, masses, size) - np.bincount(self._ends, masses, size)
        up, down = np.zeros((2, len(self._scores)))
        up[self._rows] = masses * (running[self._ends] - running[first])
        down[self._rows] = shares * reaching.cumsum()[:-1]
        return up, down

    def risk(self) -> tuple[float, Floats, Floats]:
        """The risk, and the sums of the plane that touches it."""
        up, down = self.sums(self.first_above(0.0))
        typical = self._scores[self._rows[len(self._rows) // 2]]  # A common shift cancels.
        return float(up.sum() + (down - up) @ (self._scores - typical)), up, down

    def near_kink(self, n_pairs: int) -> tuple[Pairs, Floats, Floats]:
        """About that many pairs nearest to their kink, and the sums of those beyond it."""
        is_lossy, width = self._problem.masses[self._rows] > 0, 0.1
        for _ in range(4):
            first, last = self.first_above(-width), self.first_above(width)
            counts = (last - first) * is_lossy
            if n_pairs / 1.5 <= counts.sum() <= 1.5 * n_pairs:
                break
            width *= n_pairs / max(counts.sum(), n_pairs / 30)
        if counts.sum() > MOST_PAIRS:
            raise RuntimeError(f"more than {MOST_PAIRS:,} pairs lie near their kink")
        return self._problem.pairs_among(self._rows, first, counts), *self.sums(last)


def all_pairs(
    problem: ExplicitProblem, back_end: Callable[[float], BackEnd], tolerance: float
) -> Answer:
    """One constraint for each pair, as in `solve_reference`."""
    found = problem.solve(back_end(tolerance))
    theta, n_iter = problem.theta(found.point), found.outcome.n_iter
    return Answer(theta, found.objective, found.lower_bound, n_iter)


def cutting_planes(
    problem: ExplicitProblem, back_end: Callable[[float], BackEnd], tolerance: float
) -> Answer:
    """Minimize the regularizer plus the highest plane, and add the risk's plane at that point.

    The planes are parameters, so cvxpy translates the problem only when they outgrow their room.
    """
    import cvxpy as cp

    inner = back_end(max(_INNER_SHARE * tolerance, _LEAST_TOLERANCE))
    point = best = problem.origin
    objective, bound, height = np.inf, problem.regularizer(point), 0.0
    planes, n_iter = np.zeros((0, len(point) + 1)), 0  # Unused rows say that the risk is >= 0.
    while True:
        value, slope, intercept = _tangent(problem, point)
        n_iter += 1
        if (trial := value + problem.regularizer(point)) < objective:
            best, objective = point, trial
        # A plane that cuts nothing off means that the back end's accuracy is used up.
        if min(objective - bound, 10 * (value - height)) <= tolerance * objective:
            return Answer(problem.theta(best), objective, bound, n_iter)
        if n_iter >= len(planes):
            planes = np.pad(planes, [(0, max(len(planes), _FIRST_PLANES)), (0, 0)])
            parameter, risk = cp.Parameter(planes.shape), cp.Variable()
            variable, cost, constraints = problem.in_cvxpy(problem.magnitude)
            cuts = parameter[:, :-1] @ variable + parameter[:, -1] <= risk
            master = cp.Problem(cp.Minimize(cost + risk), [cuts, *constraints])
        planes[n_iter] = np.append(slope, intercept)
        parameter.value = planes * np.append(problem.units, 1.0) / problem.magnitude
        inner.run(master, is_repeated=True)
        point = np.clip(variable.value * problem.units, problem.lower, problem.upper)
        height = float((planes @ np.append(point, 1.0)).max())
        weights = np.maximum(cuts.dual_value, 0.0)
        mixture = weights @ planes / max(weights.sum(), 1.0)
        bound = max(bound, mixture[-1] + problem.minimum(mixture[:-1])[0])


def hybrid(
    problem: ExplicitProblem, back_end: Callable[[float], BackEnd], tolerance: float
) -> Answer:
    """Go near the optimum with L-BFGS, and give cvxpy only the pairs that are near their kink.

    The other hinges are taken as linear or as zero, which can only lower them. If the answer has
    moved so far that this shows, the next round takes more pairs.
    """
    inner = back_end(max(_INNER_SHARE * tolerance, _LEAST_TOLERANCE))
    best, objective, n_iter = _near_optimum(problem)
    bound, n_pairs = problem.regularizer(problem.origin), _PAIRS_PER_WEIGHT * len(best)
    n_pairs = max(n_pairs, _FEWEST_PAIRS)
    while True:
        pairs, up, down = SortedScores(problem, problem.scores(best)).near_kink(n_pairs)
        point, duals, _ = problem.solve_pairs(pairs, inner, problem.plane(up, down)[0])
        near_up, near_down = pairs.sums(duals, problem.n_rows)
        slope, intercept = problem.plane(up + near_up, down + near_down)
        bound = max(bound, intercept + problem.minimum(slope)[0])
        n_iter += 1
        if (trial := _tangent(problem, point)[0] + problem.regularizer(point)) < objective:
            best, objective = point, trial
        if objective - bound <= tolerance * objective or n_pairs >= problem.n_pairs:
            return Answer(problem.theta(best), objective, bound, n_iter)
        n_pairs *= _PAIRS_GROWTH


def _near_optimum(problem: ExplicitProblem) -> tuple[Floats, float, int]:
    """Run L-BFGS-B. With an l1 term, each weight is a positive part less a negative one."""
    from scipy import linalg, optimize, sparse

    lower, upper, l1, width = problem.lower, problem.upper, problem.l1, len(problem.origin)
    basis: Any = sparse.diags_array(problem.units).tocsr()
    bounds, tilt = optimize.Bounds(lower / problem.units, upper / problem.units), np.zeros(width)
    if l1.any():
        sides = np.maximum([np.r_[lower, -upper], np.r_[upper, -lower]], 0.0)
        basis, tilt = sparse.hstack([basis, -basis], format="csr"), np.tile(l1 * problem.units, 2)
        bounds = optimize.Bounds(*sides / np.tile(problem.units, 2))
    elif np.isinf([lower, upper]).all() and width <= _WIDEST_WHITENED:
        design, means = problem.design, problem.shares @ problem.design / problem.n_parts
        moments = design.T @ (design * (problem.shares[:, None] / problem.n_parts))
        covariance = moments - np.outer(means, means) + 1e-12 * np.diag(moments.diagonal())
        hessian = covariance + np.diag(problem.ridge / problem.magnitude)
        basis, bounds = linalg.inv(linalg.cholesky(hessian)), None
    transposed = basis.T

    def evaluate(x: Floats) -> tuple[float, Floats]:
        point = basis @ x
        value, slope, _ = _tangent(problem, point)
        value += (problem.ridge * point) @ point / 2 + tilt @ x
        gradient = transposed @ (slope + problem.ridge * point) + tilt
        return value / problem.magnitude, gradient / problem.magnitude

    settings = {"jac": True, "method": "L-BFGS-B", "bounds": bounds, "options": _LBFGS_OPTIONS}
    found = optimize.minimize(evaluate, np.zeros(len(tilt)), **settings)
    point = np.clip(basis @ found.x, lower, upper)
    return point, _tangent(problem, point)[0] + problem.regularizer(point), int(found.nfev)


def _tangent(problem: ExplicitProblem, point: Floats) -> tuple[float, Floats, float]:
    value, up, down = SortedScores(problem, problem.scores(point)).risk()
    return value, *problem.plane(up, down)


OPPONENTS: dict[str, Opponent] = {"pairs": all_pairs, "planes": cutting_planes, "hybrid": hybrid}
