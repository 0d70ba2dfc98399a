"""`solve_reference`, checked against exact arithmetic and not against `solve`."""

import ast
import inspect
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from solver import ConvergenceWarning, Solution, solve_reference
from solver._api import reference
from solver._api import reference as reference_model
from tests import naive, problems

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
    with pytest.warns(ConvergenceWarning, match="CLARABEL reached a relative gap") as caught:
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


@pytest.mark.parametrize("module", [reference, reference_model])
def test_it_imports_no_numerics_of_the_fast_path(module):
    tree = ast.parse(inspect.getsource(module))
    modules = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    inputs = {"_api.arguments", "_risk.problem", "_distributed.data"}
    outputs = {"_optimize.result", "_api.solution"}
    allowed = {f"solver.{name}" for name in inputs | outputs | {"_api.reference_model"}}
    assert {name for name in modules if re.match(r"solver(?!\._base)", name)} <= allowed
