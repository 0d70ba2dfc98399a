"""The same problem solved by cvxpy, as an independent check. Shares no numerics with `solve`."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from solver._api.arguments import Bounds, PerColumn, RegularizerArguments
from solver._api.solution import Solution, as_solution
from solver._base.arrays import Floats, LabelsLike, MatrixLike, Seed, VectorLike, as_number
from solver._base.errors import warn
from solver._base.labels import Codes
from solver._base.tables import is_dask, is_sparse, require_finite
from solver._optimize.result import ConvergenceWarning, Result, Status
from solver._risk.problem import Problem, RiskArguments

MOST_PAIRS = 1_000_000


class ExplicitModel:
    """`sum(ridge theta^2 / 2 + l1 |theta|) + constant + costs @ max(0, margins + differences)`,
    for `lower <= theta <= upper`. A pair's difference is `s[other] - s[lossy]`, without offsets."""

    def __init__(self, problem: Problem, C: float, options: RegularizerArguments) -> None:
        self.pairs = pairs = _Pairs(problem)
        require_finite(problem.matrix, problem.schema.names)
        self.design = _design_matrix(problem)
        self.margins = np.ones(len(pairs.costs))
        if problem.offset is not None:
            self.margins += problem.offset[pairs.other] - problem.offset[pairs.lossy]
        lower, upper = options.bounds or (None, None)
        self.ridge = C * _per_weight(problem, options.penalty, 1.0)
        self.l1 = _per_weight(problem, options.l1, 0.0)
        self.lower = _per_weight(problem, lower, -np.inf)
        self.upper = _per_weight(problem, upper, np.inf)
        self.nearest_to_zero: Floats = np.clip(0.0, self.lower, self.upper)

    @property
    def has_nothing_to_learn(self) -> bool:
        """Whether the risk is least where the regularizer is."""
        pairs = self.pairs
        if not len(pairs.costs) or not self.design[pairs.counted].count_nonzero():
            return True
        are_tied = (self.margins == 1).all() and not self.nearest_to_zero.any()
        return bool(pairs.losses_are_equal and are_tied)

    def objective(self, theta: Floats) -> float:
        pairs, scores = self.pairs, self.design @ theta
        hinges = np.maximum(0.0, self.margins + (scores[pairs.other] - scores[pairs.lossy]))
        return float(self._regularizer(theta) + pairs.costs @ hinges + pairs.constant)

    def dual(self, duals: Floats) -> tuple[float, Floats]:
        """Return a lower bound, and the theta that minimizes the Lagrangian.

        Weak duality holds for any multipliers in the box, so they are clipped into it.
        """
        pairs, n_rows = self.pairs, self.design.shape[0]
        duals = np.clip(duals, 0.0, pairs.costs)
        pull = self.design.T @ (
            np.bincount(pairs.lossy, duals, n_rows) - np.bincount(pairs.other, duals, n_rows)
        )
        unbounded = np.sign(pull) * np.maximum(abs(pull) - self.l1, 0.0) / self.ridge
        theta = np.clip(unbounded, self.lower, self.upper)
        value = float(duals @ self.margins + self._regularizer(theta) - pull @ theta)
        return max(self._regularizer(self.nearest_to_zero), value) + pairs.constant, theta

    def _regularizer(self, theta: Floats) -> float:
        return float((self.ridge * theta) @ theta / 2 + self.l1 @ abs(theta))


class _Pairs:
    """Every row with a loss, paired with every other row of its part."""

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


def _per_weight(problem: Problem, per_column: Floats | None, default: float) -> Floats:
    """One value for each column of the design matrix. Biases get the default."""
    layout = problem.schema.layout
    values = np.full(layout.width, default) if per_column is None else per_column
    if layout.n_labels is None:
        return values
    blocks = np.tile(np.append(values, default), layout.n_labels)
    return np.concatenate([values, blocks]) if layout.is_shared else blocks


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
    shape = (n_rows, len(problem.schema.labels or ()) * (width + 1))
    blocks = sparse.csr_array((entries.data, (entries.row, columns)), shape=shape)
    if not problem.schema.layout.is_shared:
        return blocks
    return sparse.hstack([_centred(matrix, problem.weights), blocks], format="csr")


def _centred(matrix: Any, weights: Floats | None) -> Any:
    """A common shift cancels in every pair, and a large one would cost the back end digits."""
    from scipy import sparse

    counted = matrix if weights is None else matrix[np.flatnonzero(weights)]
    # A column that contains a zero has no large shift.
    full = np.flatnonzero((counted != 0).sum(axis=0) == counted.shape[0])
    shift = np.zeros((1, matrix.shape[1]))
    shift[0, full] = np.sort(counted[:, full].toarray(), axis=0)[counted.shape[0] // 2]
    return matrix - sparse.csr_array(np.ones((matrix.shape[0], 1))) @ sparse.csr_array(shift)


# `converged` needs the certificate to confirm this relative gap, whatever the back end claims.
TOL = 1e-6
_TIGHT_OPTIONS: dict[str, dict[str, Any]] = {
    "CLARABEL": {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10},
    "OSQP": {"eps_abs": 1e-9, "eps_rel": 1e-9, "max_iter": 200_000},
    "SCS": {"eps_abs": 1e-9, "eps_rel": 1e-9},
}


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
    penalty: PerColumn | None = None,
    l1: PerColumn = 0.0,
    bounds: Bounds | None = None,
    solver: str = "CLARABEL",
    solver_options: Mapping[str, object] | None = None,
) -> Solution:
    """Solve a small problem with cvxpy, as an independent check of `solve`.

    Each row with a loss forms a pair with every other row of its part. More than 1,000,000 pairs
    are refused at once. Dask features are downloaded, if they have at most 10,000,000 entries.

    Parameters
    ----------
    features, losses, C, predictions, sample_weight, parts, random_state
        As in `solve`. A larger C regularizes more.
    offset, shared_weights, penalty, l1, bounds
        As in `solve`.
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

    Examples
    --------
    >>> round(solve_reference([[0.0], [1.0]], [0, 1], C=1.0).objective, 6)
    0.46875
    """
    risk = RiskArguments(
        features, losses, predictions, sample_weight, parts, random_state, offset, shared_weights
    )
    C, problem = as_number(C, "C", above=0), _in_memory(risk)
    schema = problem.schema
    regularizer = RegularizerArguments(penalty, l1, bounds).checked(
        schema.layout.width, schema.names
    )
    model = ExplicitModel(problem, C, regularizer)
    result = _solve(model, C, solver, _backend_options(solver, solver_options))
    if not result.converged:
        warn(
            f"cvxpy's {solver} reached a relative gap of {result.relative_gap:.2e}, above {TOL:g}. "
            "The lower bound is valid. Standardize the features, or try another solver.",
            ConvergenceWarning,
        )
    return as_solution(result, schema, regularizer)


def _solve(model: ExplicitModel, C: float, solver: str, options: dict[str, Any]) -> Result:
    if model.has_nothing_to_learn:
        theta, n_iter = model.nearest_to_zero, 0
        objective = bound = model.objective(theta)
    else:
        theta, duals, n_iter = _run_cvxpy(model, solver.upper(), options)
        bound, dual_theta = model.dual(duals)
        theta = _made_exact(model, theta, dual_theta)
        objective = model.objective(theta)
    if bound > objective + TOL * (objective + model.pairs.costs.sum()):
        raise RuntimeError(
            f"The bound from cvxpy's {solver}, {bound!r}, exceeds its objective, {objective!r}, so "
            "float64 is exhausted. Standardize the features, or use solve."
        )
    return Result(
        theta=theta,
        objective=objective,
        lower_bound=min(bound, objective),
        C=C,
        status=Status.converged if objective - bound <= TOL * objective else Status.stalled,
        n_iter=n_iter,
        history=(),
    )


def _in_memory(risk: RiskArguments) -> Problem:
    if not is_dask(risk.features):
        return Problem.check(risk)
    from solver._distributed.data import download_problem

    return download_problem(risk)


def _made_exact(model: ExplicitModel, theta: Floats, dual_theta: Floats) -> Floats:
    """Back ends only come near to zeros and bounds. Where the duals say that a weight is at one,
    put it there, unless that costs a noticeable share of the accuracy."""
    theta = np.clip(theta, model.lower, model.upper)
    at_kink = (dual_theta == 0) & (model.l1 > 0)
    is_held = at_kink | (dual_theta == model.lower) | (dual_theta == model.upper)
    most = model.objective(theta) * (1 + TOL / 1000)
    for reach in np.abs(theta).max() * 10.0 ** -np.arange(-1, 10, 2):
        exact = np.where(is_held & (abs(theta - dual_theta) <= reach), dual_theta, theta)
        if model.objective(exact) <= most:
            return exact
    return theta


def _backend_options(solver: str, options: Mapping[str, Any] | None) -> dict[str, Any]:
    import cvxpy as cp

    if not isinstance(solver, str) or solver.upper() not in cp.installed_solvers():
        raise ValueError(f"solver must be one of {cp.installed_solvers()}, got {solver!r}")
    if not isinstance(options, Mapping | None):
        raise TypeError(f"solver_options must be a dict, got {type(options).__name__}")
    return {**_TIGHT_OPTIONS.get(solver.upper(), {}), **(options or {})}


def _run_cvxpy(
    model: ExplicitModel, solver: str, options: dict[str, Any]
) -> tuple[Floats, Floats, int]:
    """Return theta, the pairs' multipliers and the number of iterations."""
    import cvxpy as cp

    pairs, design = model.pairs, model.design
    # The scores are variables, so that a pair has three entries however wide the features are.
    theta, scores = cp.Variable(design.shape[1]), cp.Variable(design.shape[0])
    slacks = cp.Variable(len(pairs.costs), nonneg=True)
    hinges = slacks >= model.margins + scores[pairs.other] - scores[pairs.lossy]
    unit = pairs.costs.mean()  # Back ends have absolute tolerances, so make the costs about 1.
    objective = (model.ridge / (2 * unit)) @ cp.square(theta) + (pairs.costs / unit) @ slacks
    constraints = [hinges, scores == design @ theta]
    if len(kinked := np.flatnonzero(model.l1)):
        objective += (model.l1[kinked] / unit) @ cp.abs(theta[kinked])
    for sign, limits in ((1, model.lower), (-1, model.upper)):
        if len(limited := np.flatnonzero(np.isfinite(limits))):
            constraints.append(sign * theta[limited] >= sign * limits[limited])
    n_iter = _solve_program(cp.Problem(cp.Minimize(objective), constraints), solver, options)
    return theta.value, hinges.dual_value * unit, n_iter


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
