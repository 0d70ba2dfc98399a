"""`solve_constrained`, against cvxpy with explicit pairs."""

import contextlib
import io
import pickle
import warnings

import cvxpy as cp
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from solver import ConvergenceWarning, Solution, solve, solve_constrained, solve_reference
from tests import naive, naive_dual, problems
from tests.cvxpy_models import MODELS, minimum

X, LOSSES = problems.ordinary(30, 5)


def fit(model, C=1e-3, features=X, losses=LOSSES, *, size=None, using=solve_constrained, **options):
    """Return the solution, and the model as cvxpy holds it afterwards."""
    theta = cp.Variable(size or features.shape[1])
    constraints, regularizer = model(theta)
    solution = using(
        features,
        losses,
        C,
        theta=theta,
        constraints=constraints,
        regularizer=regularizer,
        **options,
    )
    return solution, theta, constraints, regularizer


def assert_encloses(solution, least):
    slack = 1e-8 * abs(least)
    assert solution.lower_bound - slack <= least <= solution.objective + slack


@pytest.mark.parametrize("C", [0, 1e-3])
@pytest.mark.parametrize("name", MODELS)
def test_the_minimum_is_inside_the_certificate(name, C):
    solution, theta, constraints, regularizer = fit(MODELS[name], C)
    assert solution.converged
    assert solution.gap <= 1e-4 * abs(solution.objective)
    assert solution.n_iter <= 20
    assert_encloses(solution, minimum(MODELS[name], X, LOSSES, C)[0])
    assert_array_equal(theta.value, solution.theta)
    assert all(np.max(constraint.violation()) <= 1e-6 for constraint in constraints)
    value = naive.sele_loss(X @ theta.value, LOSSES)[0] + C / 2 * theta.value @ theta.value
    value += 0 if regularizer is None else regularizer.value
    assert solution.objective == pytest.approx(value, rel=1e-7)


@pytest.mark.parametrize("name", ["monotone", "simplex", "ball", "semidefinite"])
@pytest.mark.parametrize("solver", ["CLARABEL", "SCS"])
def test_constraints_get_their_multipliers(name, solver):
    solution, _, constraints, _ = fit(MODELS[name], tol=1e-7, solver=solver)
    least, expected = minimum(MODELS[name], X, LOSSES, 1e-3)
    assert_encloses(solution, least)
    for ours, theirs in zip(constraints, expected, strict=True):
        assert_allclose(ours.dual_value, theirs.dual_value, atol=1e-5)


@pytest.mark.parametrize("C", [0, 1e-3])
@pytest.mark.parametrize(
    ("solver", "options"),
    [
        ("CLARABEL", {"tol_gap_abs": 0.1, "tol_gap_rel": 0.1, "tol_feas": 0.1}),
        ("CLARABEL", {"max_iter": 5}),
        ("SCS", {"eps": 1e-3}),
        ("SCS", {"max_iters": 60}),
        ("OSQP", {"eps_abs": 1e-2, "eps_rel": 1e-2}),
        ("osqp", {"max_iter": 2000}),
    ],
)
def test_no_option_of_a_back_end_makes_the_certificate_false(solver, options, C):
    for name in ("simplex", "fused lasso"):
        try:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                run = fit(MODELS[name], C, solver=solver, solver_options=options, max_iter=12)
        except RuntimeError as error:
            assert "found no feasible point" in str(error)  # noqa: PT017
        else:
            assert_encloses(run[0], minimum(MODELS[name], X, LOSSES, C)[0])


@pytest.mark.parametrize(
    ("storage", "names"),
    [
        (np.asarray, ("sample_weight", "parts", "offset", "penalty")),
        (sparse.csr_array, ("predictions", "shared_weights", "l1", "bounds")),
        (sparse.csc_array, ("standardize", "predictions", "shared_weights", "sample_weight")),
        (lambda values: da.from_array(values, chunks=(11, 4)), ("standardize", "l1", "bounds")),
    ],
    ids=["dense", "sparse", "standardized", "dask"],
)
def test_it_takes_every_option_of_the_data(storage, names):
    features, losses, options = naive_dual.draw(1, 30, 4, names)
    features[:, 1] = 3.0
    size = len(solve(features, losses, 1.0, **options).theta)

    def model(theta):  # It holds a constant column's weight away from 0, and reaches a bias.
        return [theta[1] >= 0.05, theta[0] + theta[-1] <= 0.1], 0.01 * cp.norm(theta)

    solution, theta, *_ = fit(model, 0.01, storage(features), losses, size=size, **options)
    expected = fit(model, 0.01, features, losses, size=size, using=solve_reference, **options)[0]
    assert solution.converged
    assert_encloses(solution, expected.objective)
    assert_allclose(theta.value, solution.theta, atol=1e-8)
    if "bounds" in options:
        weights = np.array(list(solution.weights().values()))
        assert_array_equal(weights, weights.clip(*options["bounds"]))


def test_dask_chunks_can_be_the_parts():
    features, losses = problems.ordinary(60, 5)
    solution = fit(
        MODELS["simplex"], 1e-3, da.from_array(features, (30, 5)), losses, parts="chunks"
    )
    parts = {"parts": np.arange(60) // 30}
    assert_encloses(solution[0], minimum(MODELS["simplex"], features, losses, 1e-3, parts)[0])


@pytest.mark.parametrize("scales", [1e-9, 1e9, np.logspace(-6, 6, 5)], ids=str)
@pytest.mark.parametrize("name", ["simplex", "group lasso", "auxiliary"])
def test_the_scale_of_the_columns_does_not_matter(name, scales):
    solution = fit(lambda theta: MODELS[name](cp.multiply(scales, theta)), 0, X * scales)[0]
    assert solution.converged
    assert_encloses(solution, minimum(MODELS[name], X, LOSSES, 0)[0])


@pytest.mark.parametrize(
    ("C", "bounds"),
    [
        (1e-3, (-1e9, 1e19)),
        (1e-3, (0, np.inf)),
        (1e-3, (1e8, np.inf)),
        (1e9, (0, 1)),
        (1e-14, (0, 1)),
    ],
)
def test_a_box_gives_the_answer_of_solve(C, bounds):
    solution = fit(lambda theta: ([theta >= bounds[0], theta <= bounds[1]], None), C)[0]
    assert solution.converged
    assert_allclose(solution.theta, solution.theta.clip(*bounds), rtol=0, atol=1e-6)
    assert_encloses(solution, solve(X, LOSSES, C, bounds=bounds, tol=1e-9).objective)


@pytest.mark.filterwarnings("ignore::solver.ConvergenceWarning")
@pytest.mark.parametrize("difference", [1e-5, 3e-8, 1e-8])
def test_the_bound_sees_what_nearly_equal_columns_can_gain(difference):
    """The second column is the first, but for a faint copy of a useful one, as after rounding."""
    features, losses = problems.ordinary(50, 3)
    least = solve(features, losses, 1e-12, tol=1e-7).objective
    features[:, 1] = features[:, 0] + difference * features[:, 1]
    solution = fit(lambda theta: ([], None), 0, features, losses)[0]
    assert solution.lower_bound <= least * (1 + 1e-6)


@pytest.mark.parametrize("difference", [1e-10, 1e-12])
@pytest.mark.parametrize("using", [solve_constrained, solve_reference])
def test_a_difference_too_faint_for_the_bound_is_refused_unless_the_weights_are_held(
    difference, using
):
    features = X.copy()
    features[:, 1] = features[:, 0] + difference * features[:, 1]
    for model in (lambda t: ([], None), lambda t: ([t[1] >= t[0], t[3] >= 1], None)):
        with pytest.raises(ValueError, match=r"entries \[0, 1\] are dependent.*not exactly"):
            fit(model, 0, features, using=using)
    for name in ("simplex", "ball", "group lasso"):
        solution = fit(MODELS[name], 0, features, using=using)[0]
        assert solution.converged
        assert_encloses(solution, minimum(MODELS[name], features, LOSSES, 0)[0])


@pytest.mark.parametrize("using", [solve_constrained, solve_reference])
def test_columns_that_are_dependent_to_rounding_need_no_ridge(using):
    features = np.c_[X[:, :2], X[:, 0] / 3 + 0.7 * X[:, 1], np.eye(3)[np.arange(30) % 3]]
    solution = fit(lambda theta: ([], None), 0, features, using=using)[0]
    assert solution.converged
    assert_encloses(
        solution, minimum(lambda t: ([], None), features[:, [0, 1, 3, 4]], LOSSES, 0)[0]
    )


@pytest.mark.filterwarnings("ignore::solver.ConvergenceWarning")
@pytest.mark.parametrize("using", [solve_constrained, solve_reference])
@pytest.mark.parametrize("C", [0, 1e-3])
@pytest.mark.parametrize("sentinel", [-1e6, -1e9, -1e12])
def test_an_outlier_whose_pairs_are_idle_hides_no_slope(sentinel, C, using):
    def model(theta):
        return [theta[0] >= 0], 1e-3 * cp.norm1(theta)

    features, losses = X[:, :3].copy(), (X[:, 0] + X[:, 4] > 0.5) * 1.0
    features[losses.argmin(), 0] = -100
    least = minimum(model, features, losses, C)[0]
    features[losses.argmin(), 0] = sentinel
    solution = fit(model, C, features, losses, using=using)[0]
    assert_encloses(solution, least)
    assert solution.converged or sentinel < -1e6 or using is solve_reference


@pytest.mark.filterwarnings("ignore::solver.ConvergenceWarning")
def test_constraints_hold_where_the_weights_are_far_from_their_natural_size():
    theta = fit(MODELS["simplex"], 0, X * 1e-9)[0].theta
    assert theta.min() >= -1e-6
    assert theta.sum() == pytest.approx(1, abs=1e-6)
    assert fit(lambda theta: ([theta <= 1e-10], None), 1e-3, X * 1e9)[0].theta.max() <= 1.000001e-10
    with contextlib.suppress(RuntimeError):  # It cannot scale the user's variable, and may refuse.
        found = fit(lambda theta: ([theta <= 1e-10], None), 1e-3, X * 1e9, using=solve_reference)
        assert found[0].theta.max() <= 1.01e-10


@pytest.mark.filterwarnings("ignore::solver.ConvergenceWarning")
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("mean", [1e3, 1e7, 1e9])
def test_a_large_mean_that_the_labels_share_hides_no_slope(mean, standardize):
    features, options = X[:, :3] + [mean, 0, 0], {"predictions": np.arange(30) % 2}
    options["standardize"] = standardize
    reached = solve(features, LOSSES, 0.01, tol=1e-6, **options).objective
    solution = fit(lambda theta: ([theta[1] <= 100], None), 0.01, features, size=8, **options)[0]
    assert solution.lower_bound <= reached
    assert solution.converged or mean > 1e3


@pytest.mark.filterwarnings("ignore::solver.ConvergenceWarning")
@pytest.mark.parametrize("limit", [1e8, 1e9, 1e12])
def test_a_faint_reward_with_a_far_limit_counts(limit):
    other = cp.Variable()
    solution = fit(lambda theta: ([other >= 0, other <= limit], -0.1 / limit * other))[0]
    assert solution.lower_bound <= solve(X, LOSSES, 1e-3).objective - 0.1


@pytest.mark.filterwarnings("ignore::solver.ConvergenceWarning")
@pytest.mark.parametrize("limit", [1e8, 1e10, 1e12])
def test_a_far_limit_counts_through_another_variable_and_on_an_idle_weight(limit):
    first, second = cp.Variable(), cp.Variable()
    solution = fit(lambda t: ([first <= second, second <= limit], -0.1 / limit * first))[0]
    assert solution.lower_bound <= solve(X, LOSSES, 1e-3).objective - 0.1
    features = np.c_[X, np.zeros(30)]
    solution = fit(lambda t: ([t[5] >= 0, t[5] <= limit], -0.1 / limit * t[5]), 0, features)[0]
    assert solution.lower_bound <= solve(X, LOSSES, 1e-9).objective - 0.1


@pytest.mark.filterwarnings("ignore::solver.ConvergenceWarning")
@pytest.mark.parametrize(
    ("constant", "options"),
    [(1e8, {}), (1e6, {"solver": "SCS", "solver_options": {"max_iters": 200}})],
)
def test_a_large_constant_that_cancels_excuses_no_violation(constant, options):
    other = cp.Variable()
    solution = fit(lambda t: ([other >= constant, t[0] >= other - constant + 1], None), **options)[
        0
    ]
    assert solution.theta[0] >= 1 - 2e-6
    assert_encloses(solution, minimum(lambda t: ([t[0] >= 1], None), X, LOSSES, 1e-3)[0])


def test_a_curved_constraint_holds_by_its_own_measure():
    solution, _, constraints, _ = fit(lambda t: ([1e8 * cp.sum_squares(t - 1) <= 1e8], None))
    assert solution.converged
    assert constraints[0].violation() <= 1e-6
    assert_encloses(solution, minimum(MODELS["ball"], X, LOSSES, 1e-3)[0])


@pytest.mark.filterwarnings("ignore::solver.ConvergenceWarning")
def test_a_denominator_just_below_zero_gains_nothing():
    def lasso(theta):
        sizes = cp.Variable(5)
        return [], 0.02 * sum(cp.quad_over_lin(theta[k], sizes[k]) + sizes[k] for k in range(5))

    features, losses = problems.ordinary(30, 5, 2)
    options = {"solver": "SCS", "solver_options": {"max_iters": 5000}, "tol": 1e-7}
    solution = fit(lasso, 1e-3, features, losses, **options)[0]
    assert_encloses(solution, solve(features, losses, 1e-3, l1=0.04, tol=1e-10).objective)


def test_theta_can_be_a_singular_map_of_as_many_variables():
    solution = solve_constrained(X, LOSSES, 1e-3, theta=(np.eye(5) - 0.2) @ cp.Variable(5))
    assert solution.converged
    assert_encloses(solution, minimum(lambda t: ([cp.sum(t) == 0], None), X, LOSSES, 1e-3)[0])


@pytest.mark.parametrize("seed", [0, 11, 20])
def test_an_active_cone_converges_without_a_ridge(seed):
    """Asked for all the digits that the proof needs, Clarabel leaves such a cone."""
    assert fit(MODELS["ball"], 0, *problems.ordinary(30, 5, seed))[0].converged


def test_a_constraint_without_an_interior_gains_nothing_by_its_violation():
    solution = fit(lambda theta: ([cp.sum_squares(theta - 1) <= 0], None))[0]
    assert_encloses(solution, naive.sele_loss(X.sum(axis=1), LOSSES)[0] + 5e-3 / 2)


@pytest.mark.parametrize("loss", [0.0, 1.0])
def test_equal_losses_leave_nothing_to_learn(loss):
    solution = fit(MODELS["monotone"], losses=np.full(30, loss))[0]
    assert solution.converged
    assert solution.objective == pytest.approx(loss, abs=1e-8)


def test_a_wide_score_and_a_long_run_converge():
    for (n_rows, width), options in [((600, 420), {}), ((40, 4), {"method": "textbook"})]:
        features, losses = problems.ordinary(n_rows, width)
        solution = fit(lambda theta: ([theta >= 0], None), 0.03, features, losses, **options)[0]
        assert solution.converged
        assert_encloses(
            solution, solve(features, losses, 0.03, bounds=(0, None), tol=1e-9).objective
        )


def test_theta_can_have_attributes_or_be_an_expression_and_parameters_can_change():
    weights, total = cp.Variable(5, nonneg=True), cp.Parameter(value=2.0)
    model = {"theta": weights, "constraints": cp.sum(weights) == total}
    assert solve_constrained(X, LOSSES, 1e-3, **model).theta.sum() == pytest.approx(2.0)
    total.value, least = 1.0, minimum(MODELS["simplex"], X, LOSSES, 1e-3)[0]
    solution = solve_constrained(X, LOSSES, 1e-3, **model)
    assert_encloses(solution, least)
    assert solution.theta.min() >= 0
    free = cp.Variable(4, nonneg=True)
    theta, constraints = cp.hstack([free, 1 - cp.sum(free)]), [cp.sum(free) <= 1]
    assert_encloses(solve_constrained(X, LOSSES, 1e-3, theta=theta, constraints=constraints), least)


def test_an_infeasible_start_is_no_answer():
    best = solve(X, LOSSES, 1e-3)
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        solution = fit(MODELS["ball"], theta0=best, max_iter=1)[0]
    assert np.linalg.norm(solution.theta - 1) <= 1 + 1e-7
    assert_encloses(solution, minimum(MODELS["ball"], X, LOSSES, 1e-3)[0])


def test_duals_prove_the_bound_and_resume_the_run():
    def positive(theta):
        return [theta >= 0], None

    solution = fit(positive, dual=True)[0]
    box = {"bounds": (np.zeros(5), np.full(5, np.inf))}
    proven = naive_dual.proven_bound(solution.dual, X, LOSSES, 1e-3, box)
    assert proven == pytest.approx(solution.lower_bound, rel=1e-7)
    resumed = fit(positive, theta0=solution)[0]
    assert resumed.n_iter <= 2 < solution.n_iter


def test_a_stopped_run_without_a_bound_saves_and_scores():
    def stop(progress):
        assert progress.theta.shape == (5,)
        raise StopIteration

    solution = fit(lambda theta: ([], -1e-3 * theta[0]), 0, callback=stop)[0]
    assert (solution.status, solution.lower_bound, solution.C) == ("stopped", -np.inf, 0)
    solution.save(file := io.BytesIO())
    for copy in (Solution.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(solution))):
        assert copy.lower_bound == -np.inf
        assert_array_equal(copy.uncertainty(X), solution.uncertainty(X))


BAD_MODELS = [
    (ValueError, "infeasible", lambda t: ([t >= 1, cp.sum(t) <= 1], None)),
    (ValueError, "infeasible", lambda t: ([t >= 1, cp.norm(t) <= 1], None)),
    (ValueError, "unbounded", lambda t: ([t[1] >= 0], -10 * t[0])),
    (ValueError, "unbounded", lambda t: ([t[1] >= 0], cp.Variable())),
    (ValueError, r"constraints\[1\] is not DCP", lambda t: ([t >= 0, cp.norm(t) >= 1], None)),
    (ValueError, "must be convex.*concave", lambda t: ([t >= 0], -cp.norm(t))),
    (ValueError, "integer or boolean", lambda t: ([t == cp.Variable(5, integer=True)], None)),
    (ValueError, "integer or boolean", lambda t: ([t <= cp.Variable(5, boolean=True)], None)),
    (ValueError, "has no value", lambda t: ([t >= cp.Parameter()], None)),
    (ValueError, r"one real number.*\(5,\)", lambda t: ([t >= 0], cp.abs(t))),
    (TypeError, "regularizer must be a cvxpy expression", lambda t: ([t >= 0], np.linalg.norm)),
    (TypeError, r"constraints\[1\] must be a cvxpy", lambda t: ([t >= 0, True], None)),
]


@pytest.mark.parametrize("using", [solve_constrained, solve_reference])
@pytest.mark.parametrize(("error", "message", "model"), BAD_MODELS)
def test_a_bad_model_is_named_and_left_as_it_was(using, error, message, model):
    theta = cp.Variable(5, value=np.arange(5.0))
    constraints, regularizer = model(theta)
    with pytest.raises(error, match=message):
        using(X, LOSSES, 0, theta=theta, constraints=constraints, regularizer=regularizer)
    assert_array_equal(theta.value, np.arange(5.0))
    assert constraints[0].dual_value is None


@pytest.mark.parametrize(
    "model", [lambda t: ([], -cp.log(t[5])), lambda t: ([], -cp.log(cp.Variable()))]
)
def test_a_slow_fall_is_unbounded_too(model):
    with pytest.raises(ValueError, match="unbounded"):
        fit(model, 0, np.column_stack([X, np.zeros(30)]))


def test_an_interrupt_puts_back_the_earlier_answer():
    def interrupt(progress):
        raise KeyboardInterrupt

    solution, theta, constraints, _ = fit(MODELS["simplex"])
    multiplier = constraints[1].dual_value
    with pytest.raises(KeyboardInterrupt):
        solve_constrained(X, LOSSES, 1.0, theta=theta, constraints=constraints, callback=interrupt)
    assert_array_equal(theta.value, solution.theta)
    assert constraints[1].dual_value == multiplier


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"theta": cp.Variable(4)}, ValueError, r"shape \(5,\).*got \(4,\)"),
        ({"theta": cp.Variable((5, 1))}, ValueError, r"got \(5, 1\)"),
        ({"predictions": np.arange(30) % 2}, ValueError, r"shape \(12,\)"),
        ({"theta": np.zeros(5)}, TypeError, "theta must be a cvxpy Variable"),
        ({"theta": cp.abs(cp.Variable(5))}, ValueError, "affine"),
        ({"C": -1}, ValueError, "C must be at least 0"),
        ({"method": "splitting"}, ValueError, "splitting"),
        ({"solver": "HIGHS"}, ValueError, "solver must be one of CLARABEL, OSQP, SCS"),
        ({"solver_options": [1]}, TypeError, "solver_options"),
        ({"features": np.where(X[7, 1] == X, np.nan, X)}, ValueError, "features.*row 7"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    with pytest.raises(error, match=message):
        solve_constrained(
            **{"features": X, "losses": LOSSES, "C": 1, "theta": cp.Variable(5)} | change
        )
