"""`solve_reference`: the same problem solved by cvxpy with explicit pairs, as a check."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Literal

import numpy as np
from scipy import sparse

from solver._api.arguments import Bounds, PerColumn
from solver._api.explicit import Certified, ExplicitProblem
from solver._api.solution import Solution, as_solution
from solver._base.arrays import LabelsLike, MatrixLike, Seed, VectorLike, as_number
from solver._base.errors import warn
from solver._optimize.certificate import ROUNDING
from solver._optimize.cone_program import ConeProgram
from solver._optimize.result import ConvergenceWarning, Result, Status
from solver._optimize.user_model import BackEnd, UserModel
from solver._risk.problem import require_flag

if TYPE_CHECKING:
    from cvxpy import Constraint, Expression

# `converged` needs the certificate to confirm this relative gap, whatever the back end claims.
TOL = 1e-6
# What Clarabel is asked for, and the other back ends, which reach less.
_CLARABEL_TOLERANCE, _OTHER_TOLERANCE = 1e-10, 1e-9
# With a user's model: the tolerance of the proof, and the distance from a point to the constraints
# that is too far. A strong pull towards the point finds that distance. All are in scaled units.
_PROOF_TOLERANCE, _FAR, _STRONG_PULL, _FAINT_PULL = 1e-11, 1e-3, 1e6, 1e-10


def solve_reference(
    features: MatrixLike,
    losses: VectorLike,
    C: float,
    *,
    predictions: LabelsLike | None = None,
    sample_weight: VectorLike | None = None,
    parts: int | LabelsLike | Literal["chunks"] = 1,
    random_state: Seed = 0,
    offset: VectorLike | None = None,
    shared_weights: bool = False,
    standardize: bool = False,
    penalty: PerColumn | None = None,
    l1: PerColumn = 0.0,
    bounds: Bounds | None = None,
    theta: "Expression | None" = None,
    constraints: "Iterable[Constraint] | None" = None,
    regularizer: "Expression | None" = None,
    dual: bool = False,
    solver: str = "CLARABEL",
    solver_options: Mapping[str, object] | None = None,
) -> Solution:
    """Solve a small problem with cvxpy, as an independent check of our own methods.

    Each row with a loss forms a pair with every other row of its part. More than 1,000,000 pairs
    are refused at once. Dask features are downloaded, if they have at most 10,000,000 entries.

    Parameters
    ----------
    features, losses, C, predictions, sample_weight, parts, random_state
        As in `solve`. A larger C regularizes more.
    offset, shared_weights, standardize, penalty, l1, bounds
        As in `solve`.
    theta, constraints, regularizer
        As in `solve_constrained`. With `theta`, C may be 0.
    dual : bool, default False
        As in `solve`. They are the sums of cvxpy's multipliers of the pairs.
    solver : str, default "CLARABEL"
        A back end of cvxpy that solves quadratic programs.
    solver_options : dict, optional
        Passed to that back end, over our own tight tolerances.

    Returns
    -------
    Solution
        `objective` is F at `theta`, and `lower_bound` comes from cvxpy's duals made feasible.
        The status is "converged" if they agree to 1e-6, and otherwise "stalled", with a warning.
        `n_iter` counts the back end's iterations, and `history` is empty.

    Raises
    ------
    ValueError
        If the model is infeasible, unbounded or not convex.
    RuntimeError
        If cvxpy fails, or its back end reaches a limit without an answer.

    Examples
    --------
    >>> round(solve_reference([[0.0], [1.0]], [0, 1], C=1.0).objective, 6)
    0.46875
    """
    import cvxpy as cp

    require_flag(dual, "dual")
    if theta is None and (constraints is not None or regularizer is not None):
        raise ValueError("constraints and regularizer need theta, the cvxpy Variable that they use")
    C = as_number(C, "C", above=0) if theta is None else as_number(C, "C", at_least=0)
    tolerance = _CLARABEL_TOLERANCE if str(solver).upper() == "CLARABEL" else _OTHER_TOLERANCE
    back_end = BackEnd.check(solver, solver_options, cp.installed_solvers(), tolerance)
    problem = ExplicitProblem.check(
        C,
        penalty,
        l1,
        bounds,
        features=features,
        losses=losses,
        predictions=predictions,
        sample_weight=sample_weight,
        parts=parts,
        random_state=random_state,
        offset=offset,
        shared_weights=shared_weights,
        standardize=standardize,
    )
    if theta is None:
        return _as_solution(problem.solve(back_end), problem, C, back_end, dual)
    model = UserModel.check(theta, constraints, regularizer, len(problem.origin))
    with model.restored_on_error(), np.errstate(all="ignore"):
        return _as_solution(_solve_with(model, problem, back_end), problem, C, back_end, dual)


def _solve_with(model: UserModel, problem: ExplicitProblem, back_end: BackEnd) -> Certified:
    """The point comes from cvxpy's own translation, and owes nothing to `solve_constrained`.

    That translation cannot scale the user's variables, so a scaled program checks its answer.
    """
    pairs, inner = problem.all_pairs(), dataclasses.replace(model, theta=problem.point(model.theta))
    inner = inner.including(problem.l1, problem.lower, problem.upper)
    clarabel = BackEnd.check("CLARABEL", None, ["CLARABEL"], _PROOF_TOLERANCE)
    scale, flat = float(problem.masses.sum()) or 1.0, np.zeros((1, len(problem.origin)))
    program = ConeProgram(inner, clarabel, problem.ridge, scale * problem.variances, scale)
    pull = sparse.diags_array(scale / program.units**2)
    start = program.solve(flat, np.zeros(1), pull, flat[0])
    if start.outcome.status == "infeasible":
        raise clarabel.failure(start.outcome, "failed", blames=("infeasible",))
    point, duals, outcome = problem.solve_pairs(pairs, back_end, model=model)
    nearest = program.solve(flat, np.zeros(1), _STRONG_PULL * pull, point)
    violation = max((np.max(each.violation()) for each in model.constraints), default=0.0)
    moves = abs(program.theta(nearest) - point) / program.units
    is_far = nearest.exists and moves.max() > _FAR * (1 + abs(point / program.units).max())
    if is_far or not violation <= TOL * max(1.0, abs(point).max()):
        raise back_end.failure(outcome, "found no feasible point, and ended")
    objective = problem.objective(point, pairs) + model.value
    if not np.isfinite(objective):  # The point is a rounding error outside a logarithm's domain.
        objective = outcome.value + float(pairs.costs @ (pairs.lossy == pairs.other))

    # The pairs' multipliers give a plane below the risk, and the model's minimum under it a bound.
    # At C = 0 that minimum is a whole face, so a faint pull towards the point picks one.
    up, down = pairs.sums(duals, problem.n_rows)
    slope, intercept = problem.plane(up, down)
    answer = program.solve(slope[None], np.array([intercept]), _FAINT_PULL * pull, point)
    answer = dataclasses.replace(answer, slope_sizes=((up + down) @ abs(problem.design))[None])
    bound = intercept + program.bound(answer, slope, 0.0)
    if not problem.ridge.all() and np.isfinite(bound):
        rows = scale * sparse.csr_array(problem.design)[problem.counted].toarray()
        proof = slope[None], np.array([intercept]), point, bound
        program.require_distinct_columns(rows - rows[0], ROUNDING * abs(rows).mean(axis=0), *proof)
    return Certified(point, objective, bound, up, down, outcome)


def _as_solution(
    found: Certified, problem: ExplicitProblem, C: float, back_end: BackEnd, dual: bool
) -> Solution:
    objective, bound = found.objective, found.lower_bound
    if not bound <= objective + TOL * (abs(objective) + problem.masses.sum()) < np.inf:
        what = f"gave the objective {objective!r} and the bound {bound!r},"
        raise back_end.failure(found.outcome, what)
    result = Result(
        theta=problem.theta(found.point),
        objective=objective,
        lower_bound=min(bound, objective),
        C=C,
        status=Status.converged if objective - bound <= TOL * abs(objective) else Status.stalled,
        n_iter=found.outcome.n_iter,
        history=(),
    )
    if not result.converged:
        warn(
            f"cvxpy's {back_end.name} reached a relative gap of {result.relative_gap:.2e}, above "
            f"{TOL:g}. The lower bound is valid. {found.outcome.advice}",
            ConvergenceWarning,
        )
    duals = (found.up, found.down) if dual else None
    return as_solution(result, problem.data.schema, problem.options, duals)
