"""`solve_reference`, checked against exact arithmetic and not against `solve`."""

import os
import signal
import subprocess
import sys

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from solver import ConvergenceWarning, Solution, solve_reference
from tests import cvxpy_models, naive, naive_dual, problems

FEATURES, LOSSES = problems.ordinary(24, 3)


@pytest.mark.parametrize("C", [1e-3, 1.0, 1e12])
def test_by_hand(C):
    solution = solve_reference([[0], [1]], [0, 1], C)
    theta = min(1, 1 / (4 * C))
    assert isinstance(solution, Solution)
    assert_allclose(solution.uncertainty([[1]]), [theta], rtol=1e-6)
    assert solution.objective == pytest.approx(C / 2 * theta**2 + (2 - theta) / 4, rel=1e-9)


@pytest.mark.parametrize("names", problems.OPTION_SETS, ids=str)
def test_the_objective_is_f_at_theta_and_the_bound_confirms_it(names):
    options = problems.options(names, 24)
    solution = solve_reference(FEATURES, LOSSES, 0.01, **options)
    exact = naive.exact_objective(solution.theta, FEATURES, LOSSES, 0.01, **options)
    assert solution.converged
    assert solution.objective == pytest.approx(exact, rel=1e-13)
    assert exact * (1 - 1e-8) <= solution.lower_bound <= solution.objective


@pytest.mark.parametrize("storage", [np.array, sparse.csc_array])
def test_neither_scale_nor_offset_matters(storage):
    features = np.round(FEATURES * 64) / 64
    expected = solve_reference(features, LOSSES, 0.01)
    solution = solve_reference(storage(features + 2.0**40), LOSSES * 1e-20, 1e-22)
    assert_allclose(solution.theta, expected.theta, atol=1e-6)


@pytest.mark.parametrize("solver", ["OSQP", "scs"])
def test_other_back_ends(solver):
    solution = solve_reference(FEATURES, LOSSES, 0.1, solver=solver)
    assert solution.objective == pytest.approx(solve_reference(FEATURES, LOSSES, 0.1).objective)


def test_an_unfinished_back_end_warns_once_and_its_bound_holds():
    with pytest.warns(
        ConvergenceWarning, match="CLARABEL reached .* limit of iterations"
    ) as caught:
        rough = solve_reference(FEATURES, LOSSES, 0.01, solver_options={"max_iter": 3})
    assert [warning.filename for warning in caught] == [__file__]
    assert (rough.status, rough.n_iter) == ("stalled", 3)
    assert rough.lower_bound < solve_reference(FEATURES, LOSSES, 0.01).objective < rough.objective


def test_a_failure_of_cvxpy_is_reported():
    with pytest.raises(RuntimeError, match="CLARABEL failed with the status"):
        solve_reference(FEATURES * 1e200, LOSSES, 0.01)
    with pytest.raises(RuntimeError, match="SCIPY failed"):  # It solves no quadratic programs.
        solve_reference(FEATURES, LOSSES, 0.01, solver="SCIPY")


def test_bad_back_end_arguments_are_named():
    with pytest.raises(ValueError, match=r"solver must be one of .*CLARABEL"):
        solve_reference(FEATURES, LOSSES, 1.0, solver="guess")
    with pytest.raises(TypeError, match="solver_options"):
        solve_reference(FEATURES, LOSSES, 1.0, solver_options=[1])


def test_too_many_pairs_are_refused_before_any_is_built():
    n_rows = 300_000  # Their pairs would not fit in any memory.
    with pytest.raises(ValueError, match=r"44,999,850,000 pairs.*1,000,000\. Use solve"):
        solve_reference(np.ones((n_rows, 1)), np.arange(n_rows) % 2, 1.0)
    assert "1,000,000" in solve_reference.__doc__


def test_pairs_without_a_loss_are_skipped():
    features = np.random.default_rng(0).normal(size=(1100, 2))  # All pairs would pass the limit.
    assert solve_reference(features, np.arange(1100) == 7, 1e-3).converged


@pytest.mark.parametrize("solver", ["CLARABEL", "OSQP", "SCS"])
@pytest.mark.parametrize("far", [1e9, 1e14, 1e19, 1e20, 1e300])
def test_a_far_bound_changes_nothing(solver, far):
    bounds = [-far, 0.1, -far], far
    expected = solve_reference(FEATURES, LOSSES, 0.1, bounds=([None, 0.1, None], None))
    solution = solve_reference(FEATURES, LOSSES, 0.1, bounds=bounds, solver=solver)
    assert_allclose(solution.theta, expected.theta, atol=1e-6)


@pytest.mark.parametrize("C", [1e-9, 1e-3])
@pytest.mark.parametrize("far", [1e9, 1e19])
def test_a_far_bound_can_also_bind(C, far):
    solution = solve_reference([[0, 0], [-1, 1]], [0, 1], C, bounds=([far, -1e3 * far], 1e3 * far))
    second = 1 / (4 * C)
    expected = C / 2 * (far**2 + second**2) + (2 + far - second) / 4
    assert solution.objective == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("solver", "limit"), [("OSQP", "max_iter"), ("SCS", "max_iters"), ("CLARABEL", "max_iter")]
)
@pytest.mark.parametrize("n_iter", [1, 2, 6])
def test_a_limit_of_iterations_is_named_as_the_cause(solver, limit, n_iter):
    with pytest.raises((ConvergenceWarning, RuntimeError), match="limit of iterations"):
        solve_reference(FEATURES, LOSSES, 0.01, solver=solver, solver_options={limit: n_iter})


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
@pytest.mark.parametrize(("solver", "limit"), [("OSQP", "max_iter"), ("SCS", "max_iters")])
def test_ctrl_c_inside_a_back_end_is_a_keyboard_interrupt(solver, limit, monkeypatch):
    """The signal comes from another process, since a back end may hold the GIL."""
    solve_via_data, senders = cp.reductions.solvers.solving_chain.SolvingChain.solve_via_data, []

    def interrupted(*arguments):
        senders.append(subprocess.Popen(["sh", "-c", f"sleep 0.3; kill -INT {os.getpid()}"]))
        return solve_via_data(*arguments)

    monkeypatch.setattr(
        "cvxpy.reductions.solvers.solving_chain.SolvingChain.solve_via_data", interrupted
    )
    endless = {"eps_abs": 1e-300, "eps_rel": 1e-300, limit: 10**7}
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            solve_reference(FEATURES, LOSSES, 0.01, solver=solver, solver_options=endless)
    finally:
        senders[0].kill()
        senders[0].wait()
        signal.signal(signal.SIGINT, handler)


NAMES = [
    (),
    ("sample_weight", "parts", "offset"),
    ("standardize", "l1", "bounds", "sample_weight"),
    ("standardize", "predictions", "penalty"),
    ("standardize", "predictions", "shared_weights", "l1", "bounds", "sample_weight", "parts"),
]


@pytest.mark.parametrize("storage", [np.array, sparse.csr_array])
@pytest.mark.parametrize("names", NAMES, ids=str)
def test_its_duals_prove_its_bound_also_on_standardized_columns(names, storage):
    features, losses, options = naive_dual.draw(3, 24, 4, names)
    features[:, 1] = 7.0
    solution = solve_reference(storage(features), losses, 0.01, dual=True, **options)
    proven = naive_dual.proven_bound(solution.dual, features, losses, 0.01, options)
    assert solution.lower_bound == pytest.approx(proven, rel=1e-9)
    if "standardize" in names:
        columns, rest = naive_dual.by_hand(features, options)
        expected, labels = solve_reference(columns, losses, 0.01, **rest), rest.get("predictions")
        assert solution.objective == pytest.approx(expected.objective, rel=1e-8)
        shifts = solution.uncertainty(features, labels) - expected.uncertainty(columns, labels)
        assert np.ptp(shifts) < 1e-5


@pytest.mark.parametrize(
    "losses", [np.zeros(24), np.ones(24), LOSSES], ids=["none", "equal", "flat"]
)
def test_duals_come_also_where_there_is_nothing_to_learn(losses):
    features = FEATURES * (losses is not LOSSES)
    solution = solve_reference(features, losses, 0.01, dual=True)
    proven = naive_dual.proven_bound(solution.dual, features, losses, 0.01, {})
    assert proven == pytest.approx(losses.mean()) == solution.objective
    assert solve_reference(features, losses, 0.01).dual is None


@pytest.mark.parametrize("C", [0, 1e-3])
@pytest.mark.parametrize("name", ["monotone", "simplex", "entropy", "semidefinite"])
def test_it_takes_a_model(name, C):
    features, losses = problems.ordinary(16, 4)
    least, expected = cvxpy_models.minimum(cvxpy_models.MODELS[name], features, losses, C)
    constraints, regularizer = cvxpy_models.MODELS[name](theta := cp.Variable(4))
    solution = solve_reference(
        features, losses, C, theta=theta, constraints=constraints, regularizer=regularizer
    )
    assert solution.converged
    assert solution.objective == pytest.approx(least, rel=1e-7)
    assert solution.lower_bound <= least + 1e-9
    assert_allclose(theta.value, solution.theta, rtol=0)
    assert_allclose(constraints[-1].dual_value, expected[-1].dual_value, atol=1e-5)


def test_a_weight_may_lie_on_the_edge_of_the_regularizers_domain():
    model = {"theta": (theta := cp.Variable(2)), "regularizer": -1e-6 * cp.sum(cp.entr(theta))}
    solution = solve_reference([[0, 1], [1, 0]], [0, 1], 1.0, **model)
    assert solution.objective == pytest.approx(0.46875 + 0.25e-6 * np.log(0.25), rel=1e-8)


def test_a_model_needs_theta():
    with pytest.raises(ValueError, match="need theta"):
        solve_reference(FEATURES, LOSSES, 1.0, constraints=[cp.Variable(3) >= 0])
    with pytest.raises(ValueError, match="C must be greater than 0"):
        solve_reference(FEATURES, LOSSES, 0)


def test_it_runs_none_of_the_solvers_code():
    called = set()
    sys.setprofile(lambda frame, *_: called.add(frame.f_globals.get("__name__", "")))
    try:
        solve_reference(FEATURES, LOSSES, 0.1, standardize=True, l1=0.01, dual=True)
    finally:
        sys.setprofile(None)
    numerics = {name for name in called if name.startswith(("solver._risk", "solver._splitting"))}
    assert numerics == {"solver._risk.problem", "solver._risk.layout"}  # They check the arguments.
    assert not any(name.startswith(("numba", "solver._optimize.bundle")) for name in called)
