"""`solve_constrained`: the objective of `solve`, with a user's own cvxpy model added."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from scipy import sparse

from solver._api.arguments import Bounds, PerColumn, RegularizerArguments
from solver._api.coordinates import Coordinates
from solver._api.solution import Solution
from solver._api.solve import Setup, check_data
from solver._base.arrays import Floats, LabelsLike, MatrixLike, Seed, VectorLike, as_number
from solver._base.jit import clock
from solver._base.threads import Threads
from solver._optimize.cone_program import BACK_ENDS, ConeProgram
from solver._optimize.loop import MAX_ITER, TOL, Callback, Settings, Start, run, warn_if_unfinished
from solver._optimize.oracle import Plane
from solver._optimize.proximal_bundle import ModelCertificate, ModelRegularizer, ProximalBundle
from solver._optimize.regularizer import NonsmoothRegularizer
from solver._optimize.result import Result
from solver._optimize.user_model import BackEnd, UserModel
from solver._risk.problem import RiskArguments

if TYPE_CHECKING:
    from cvxpy import Constraint, Expression

# The back end's tolerance is this share of `tol`, within the range where its points are feasible
# enough and it still gets there.
_INNER_SHARE, _TIGHTEST, _LOOSEST = 1e-3, 1e-11, 1e-9


def solve_constrained(
    features: MatrixLike,
    losses: VectorLike,
    C: float,
    *,
    theta: "Expression",
    constraints: "Iterable[Constraint] | None" = None,
    regularizer: "Expression | None" = None,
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
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    time_limit: float | None = None,
    theta0: VectorLike | Result | None = None,
    dual: bool = False,
    method: Literal["auto", "bundle", "textbook"] = "auto",
    n_threads: int | None = None,
    callback: Callback | None = None,
    verbose: bool = False,
    solver: str = "CLARABEL",
    solver_options: Mapping[str, object] | None = None,
) -> Solution:
    """Minimize `C/2 |theta|^2 + regularizer + risk(theta)` under any convex constraints.

    The risk is that of `solve`. cvxpy sees your model and a few cutting planes, and never a row.
    Afterwards your variables have their values, and your constraints their `dual_value`. After an
    error, both are as they were.

    Parameters
    ----------
    features, losses
        As in `solve`.
    C : float
        At least 0. A larger C regularizes more.
    theta : cvxpy.Variable
        A vector laid out like `Solution.theta`, or an affine expression of variables. It is in the
        units of the columns given, also with `standardize`.
    constraints : list of cvxpy constraints, optional
        Any that are DCP. They may use other variables, and parameters that have values.
    regularizer : cvxpy expression, optional
        Convex, and one number.
    predictions, sample_weight, parts, random_state, offset, shared_weights, standardize
        As in `solve`.
    penalty, l1, bounds
        As in `solve`, but weights that `l1` switches off are only close to 0.
    tol : float, default 1e-4
        Stop once `gap <= tol * abs(objective)`. The back end's accuracy ends at about 1e-8.
    max_iter, time_limit, n_threads, callback, verbose
        As in `solve`.
    theta0 : Solution or array-like, optional
        As in `solve`. It need not be feasible.
    dual : bool, default False
        As in `solve`. `lower_bound` is the minimum of your model under the duals' plane.
    method : {"auto", "bundle", "textbook"}, default "auto"
        "auto" is "bundle" here. "textbook" is plain cutting planes, which need many more steps.
    solver : {"CLARABEL", "OSQP", "SCS"}, default "CLARABEL"
        The back end. OSQP takes only linear constraints.
    solver_options : dict, optional
        Passed to the back end, over our own tolerances. None of them can make the bound false.

    Returns
    -------
    Solution
        Its `objective` includes the regularizer. At C = 0, `lower_bound` can be `-inf` in a run
        that did not converge.

    Raises
    ------
    ValueError
        If the model is infeasible, unbounded, not DCP or has integer variables. At C = 0, also if
        it leaves free the weights of columns that are nearly dependent, but not exactly.
    RuntimeError
        If the back end finds no feasible point.

    Examples
    --------
    >>> import cvxpy as cp
    >>> theta = cp.Variable(2)
    >>> model = {"theta": theta, "constraints": [theta >= 0, cp.sum(theta) == 1]}
    >>> solve_constrained([[0, 0], [1, 0]], [0, 1], C=1.0, **model, tol=1e-8).theta.round(3)
    array([0.625, 0.375])
    """
    started, C = clock(), as_number(C, "C", at_least=0)
    settings = Settings(tol, max_iter, time_limit, method, callback, verbose)
    if settings.method == "splitting":
        raise ValueError("method='splitting' takes no cvxpy model; use 'bundle' here")
    # At C = 0 nothing keeps the weights of nearly equal columns small, so a faint slope matters.
    back_end = BackEnd.check(
        solver, solver_options, BACK_ENDS, _tolerance(settings.tol if C else 0.0)
    )
    rows = predictions, sample_weight, parts, random_state, offset, shared_weights, standardize
    with Threads(n_threads) as threads:
        data = check_data(RiskArguments(features, losses, *rows), n_threads)
        model = UserModel.check(theta, constraints, regularizer, data.schema.layout.dimension)
        options = RegularizerArguments(penalty, l1, bounds)
        setup = Setup(data, options, threads, theta0=theta0, dual=dual, may_compact=False)
        coordinates = _with_free_constants(setup.coordinates)
        with model.restored_on_error():
            bundle = _bundle(setup, _in_weights(model, coordinates), C, back_end, settings)
            certificate = ModelCertificate(setup.oracle, bundle.regularizer, None)
            start = Start(iter([]))
            result = run(bundle, certificate, start, settings, started, coordinates.to_theta)
            bundle.finish(certificate)
            warn_if_unfinished(result, settings, setup.oracle)
            return setup.solution(result, certificate)


def _tolerance(tol: float) -> float:
    return min(max(_INNER_SHARE * tol, _TIGHTEST), _LOOSEST)


def _with_free_constants(coordinates: Coordinates) -> Coordinates:
    """`solve` puts the weight of a constant column at 0, but a model may need it elsewhere."""
    if (standardizer := coordinates.standardizer) is None:
        return coordinates
    free = dataclasses.replace(standardizer, is_constant=np.zeros_like(standardizer.is_constant))
    return dataclasses.replace(coordinates, standardizer=free)


def _in_weights(model: UserModel, coordinates: Coordinates) -> UserModel:
    """The same model, whose theta is the weights of the standardized columns, if there are any."""
    if coordinates.standardizer is None:
        return model
    size, entries = model.theta.size, list[tuple[Any, int, int]]()
    for column in range(size):
        image = coordinates.from_theta(np.eye(1, size, column)[0])
        entries += [(image[row], row, column) for row in np.flatnonzero(image).tolist()]
    values, rows, columns = zip(*entries, strict=True)
    return dataclasses.replace(
        model, theta=sparse.csr_array((values, (rows, columns))) @ model.theta
    )


def _bundle(
    setup: Setup, model: UserModel, C: float, back_end: BackEnd, settings: Settings
) -> ProximalBundle:
    """Theta = 0 and `theta0` may be infeasible, so they give planes, and no objective."""
    oracle, box = setup.oracle, setup.regularizer(C)
    if isinstance(box, NonsmoothRegularizer):
        model = model.including(box.l1, box.lower, box.upper)
    cuts = [oracle.cut(np.zeros(box.dimension))]
    assert oracle.curvature is not None
    with np.errstate(all="ignore"):
        hessian, scale = oracle.curvature.measure(cuts[0].theta), oracle.scale or 1.0
        # The slope stands in for a rare column that the Hessian's sample of rows has missed.
        slope = cuts[0].slope * (abs(cuts[0].slope) > oracle.slope_error)
        curvatures = np.fmax(hessian.diagonal, slope**2 / scale)
    if not np.isfinite(curvatures).all():
        raise ValueError("features are too large for cvxpy; scale them, or pass standardize=True")
    if setup.theta0 is not None:
        cuts.append(oracle.cut(setup.theta0))
        if not np.isfinite(cuts[1].value):
            raise ValueError("theta0 is so large that the objective overflows float64")

    def floor_duals() -> Floats:
        return oracle.duals_at_ties() * (oracle.floor > 0)

    floor = Plane(cuts[0].theta, oracle.floor, 0.0, floor_duals if oracle.keeps_duals else None)
    planes = [floor, *map(oracle.plane, cuts), *filter(None, [setup.plane0])]
    ridge = np.broadcast_to(box.curvature, box.dimension)
    regularizer = ModelRegularizer(C, ConeProgram(model, back_end, ridge, curvatures, scale))
    return ProximalBundle(
        regularizer,
        box,
        planes,
        cuts[-1],
        hessian,
        tolerance=_tolerance(settings.tol),
        textbook=settings.method == "textbook",
    )
