"""The same problem with explicit pairs, solved by cvxpy. Shares no numerics with `solve`."""

import warnings
from typing import Any

import numpy as np

from solver._api.solution import Solution, as_solution
from solver._base.checks import Floats, as_number, caller_level
from solver._base.labels import Codes
from solver._base.matrix import is_dask, is_sparse, require_finite
from solver._optimize.result import ConvergenceWarning, Result, Status
from solver._risk.problem import Problem

MOST_PAIRS = 1_000_000
# `converged` needs the certificate to confirm this relative gap, whatever the back end claims.
TOL = 1e-6
_TIGHT_OPTIONS: dict[str, dict[str, Any]] = {
    "CLARABEL": {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10},
    "OSQP": {"eps_abs": 1e-9, "eps_rel": 1e-9, "max_iter": 200_000},
    "SCS": {"eps_abs": 1e-9, "eps_rel": 1e-9},
}


def solve_reference(
    features: Any,
    losses: Any,
    C: float,
    *,
    predictions: Any = None,
    sample_weight: Any = None,
    parts: Any = 1,
    random_state: Any = 0,
    solver: str = "CLARABEL",
    solver_options: dict[str, Any] | None = None,
) -> Solution:
    """Solve a small problem with cvxpy, as an independent check of `solve`.

    Each row with a loss forms a pair with every other row of its part. More than 1,000,000 pairs
    are refused at once. Dask features are downloaded, if they have at most 10,000,000 entries.

    Parameters
    ----------
    features, losses, C, predictions, sample_weight, parts, random_state
        As in `solve`. A larger C regularizes more.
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
    RuntimeError
        If cvxpy fails.
    """
    C = as_number(C, "C", above=0)
    problem = _check_problem(features, losses, predictions, sample_weight, parts, random_state)
    pairs = _Pairs(problem)
    require_finite(problem.matrix, problem.names)
    design = _design_matrix(problem)
    options = _backend_options(solver, solver_options)
    if pairs.losses_are_equal or not design[pairs.counted].count_nonzero():
        theta, n_iter = np.zeros(design.shape[1]), 0
        objective = bound = pairs.objective(design, theta, C)
    else:
        theta, duals, n_iter = _run_cvxpy(design, pairs, C, solver.upper(), options)
        objective = pairs.objective(design, theta, C)
        bound = min(objective, pairs.dual_value(design, duals, C))
    result = Result(
        theta=theta,
        objective=objective,
        lower_bound=bound,
        C=C,
        status=Status.converged if objective - bound <= TOL * objective else Status.stalled,
        n_iter=n_iter,
        history=(),
    )
    if not result.converged:
        warnings.warn(
            f"cvxpy's {solver} reached a relative gap of {result.relative_gap:.2e}, above {TOL:g}. "
            "The lower bound is valid. Standardize the features, or try another solver.",
            ConvergenceWarning,
            stacklevel=caller_level(),
        )
    return as_solution(result, problem.matrix.shape[1], problem.names, problem.labels)


def _check_problem(features: Any, *others: Any) -> Problem:
    if not is_dask(features):
        return Problem.check(features, *others)
    from solver._distributed.problem import download_problem

    return download_problem(features, *others)


class _Pairs:
    """The risk is `constant + sum(costs * max(0, 1 + s[other] - s[lossy]))`."""

    def __init__(self, problem: Problem) -> None:
        losses, n_rows = problem.losses, len(problem.losses)
        weights = np.ones(n_rows) if problem.weights is None else problem.weights
        part = np.zeros(n_rows, np.intp) if problem.part_codes is None else problem.part_codes
        counted = np.flatnonzero(weights)
        sizes = np.bincount(part[counted])
        n_pairs = int((sizes[part[counted[losses[counted] > 0]]] - 1).sum())
        if n_pairs > MOST_PAIRS:
            raise ValueError(
                f"losses and parts give {n_pairs:,} pairs, but solve_reference takes at most "
                f"{MOST_PAIRS:,}. Use solve, which forms no pairs, or pass fewer rows."
            )
        groups = np.split(counted[np.argsort(part[counted])], np.cumsum(sizes[sizes > 0])[:-1])
        shares = np.zeros(n_rows)
        lossy, other = [], []
        for rows in groups:
            shares[rows] = weights[rows] / weights[rows].sum()
            first, second = np.meshgrid(rows[losses[rows] > 0], rows, indexing="ij")
            lossy.append(first[first != second])
            other.append(second[first != second])
        self.lossy: Codes = np.concatenate(lossy)
        self.other: Codes = np.concatenate(other)
        self.costs: Floats = (losses * shares)[self.lossy] * shares[self.other] / len(groups)
        self.constant = float(losses @ shares**2 / len(groups))  # Each row paired with itself.
        self.counted = counted
        self.losses_are_equal = not any(np.ptp(losses[rows]) for rows in groups)

    def objective(self, design: Any, theta: Floats, C: float) -> float:
        scores = design @ theta
        hinges = np.maximum(0.0, 1 + (scores[self.other] - scores[self.lossy]))
        return float(C / 2 * theta @ theta + self.costs @ hinges + self.constant)

    def dual_value(self, design: Any, duals: Floats, C: float) -> float:
        """Weak duality holds for any multipliers in the box, so clip them into it."""
        duals, n_rows = np.clip(duals, 0.0, self.costs), design.shape[0]
        pull = design.T @ (
            np.bincount(self.lossy, duals, n_rows) - np.bincount(self.other, duals, n_rows)
        )
        return max(0.0, float(duals.sum() - (pull / C) @ pull / 2)) + self.constant


def _design_matrix(problem: Problem) -> Any:
    """The sparse matrix that maps theta to the scores."""
    from scipy import sparse

    # SciPy's `astype` sorts and merges entries in place, and these may be the caller's.
    given = problem.matrix.copy() if is_sparse(problem.matrix) else problem.matrix
    matrix = sparse.csr_array(given.astype(np.float64))
    if problem.label_codes is None:
        return _centred(matrix, problem.weights)
    n_rows, width = matrix.shape
    entries = sparse.hstack([matrix, np.ones((n_rows, 1))], format="coo")
    columns = entries.col + problem.label_codes[entries.row] * (width + 1)
    shape = (n_rows, problem.n_labels * (width + 1))
    return sparse.csr_array((entries.data, (entries.row, columns)), shape=shape)


def _centred(matrix: Any, weights: Floats | None) -> Any:
    """A common shift cancels in every pair, and a large one would cost the back end digits."""
    from scipy import sparse

    counted = matrix if weights is None else matrix[np.flatnonzero(weights)]
    # A column that contains a zero has no large shift.
    full = np.flatnonzero((counted != 0).sum(axis=0) == counted.shape[0])
    shift = np.zeros((1, matrix.shape[1]))
    shift[0, full] = np.sort(counted[:, full].toarray(), axis=0)[counted.shape[0] // 2]
    return matrix - sparse.csr_array(np.ones((matrix.shape[0], 1))) @ sparse.csr_array(shift)


def _backend_options(solver: str, options: dict[str, Any] | None) -> dict[str, Any]:
    import cvxpy as cp

    if not isinstance(solver, str) or solver.upper() not in cp.installed_solvers():
        raise ValueError(f"solver must be one of {cp.installed_solvers()}, got {solver!r}")
    if not isinstance(options, dict | None):
        raise TypeError(f"solver_options must be a dict, got {type(options).__name__}")
    return {**_TIGHT_OPTIONS.get(solver.upper(), {}), **(options or {})}


def _run_cvxpy(
    design: Any, pairs: _Pairs, C: float, solver: str, options: dict[str, Any]
) -> tuple[Floats, Floats, int]:
    """Return theta, the pairs' multipliers and the number of iterations."""
    import cvxpy as cp

    # The scores are variables, so that a pair has three entries however wide the features are.
    theta, scores = cp.Variable(design.shape[1]), cp.Variable(design.shape[0])
    slacks = cp.Variable(len(pairs.costs), nonneg=True)
    margins = slacks >= 1 + scores[pairs.other] - scores[pairs.lossy]
    unit = pairs.costs.mean()  # Back ends have absolute tolerances, so make the costs about 1.
    objective = C / (2 * unit) * cp.sum_squares(theta) + (pairs.costs / unit) @ slacks
    program = cp.Problem(cp.Minimize(objective), [margins, scores == design @ theta])
    n_iter = _solve_program(program, solver, options)
    return theta.value, margins.dual_value * unit, n_iter


def _solve_program(program: Any, solver: str, options: dict[str, Any]) -> int:
    """Like `program.solve`, but leaves it to the certificate to judge and warn of inaccuracy."""
    import cvxpy as cp

    verbose = options.pop("verbose", False)
    try:
        data, chain, inverse = program.get_problem_data(solver, solver_opts=options)
        raw = chain.solve_via_data(program, data, verbose=verbose, solver_opts=options)
    except cp.SolverError as error:
        raise RuntimeError(f"cvxpy's {solver} failed: {error}") from error
    answer = chain.invert(raw, inverse)
    values = [*answer.primal_vars.values(), *answer.dual_vars.values()]
    if not (answer.primal_vars and answer.dual_vars and all(np.isfinite(v).all() for v in values)):
        raise RuntimeError(
            f"cvxpy's {solver} failed with the status {answer.status!r}. "
            "Standardize the features, try another solver, or use solve."
        )
    program.unpack(answer)
    return int(answer.attr.get("num_iters") or 0)
