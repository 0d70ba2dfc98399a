"""Problems that break naive solvers: they are certified, or fail honestly."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from solver import ConvergenceWarning, SeleRisk, solve, solve_path, solve_reference
from tests import naive, problems


@pytest.mark.parametrize("C", [1e-2, 1e-6])
@pytest.mark.parametrize("name", problems.AWKWARD)
def test_awkward_problems_are_certified(name, C):
    features, losses = problems.AWKWARD[name]()
    solution = solve(features, losses, C, tol=1e-6, max_iter=500)
    assert solution.converged
    assert 0 <= solution.gap <= 1e-6 * solution.objective
    assert solution.theta.any()
    if len(losses) <= 1000:
        value, _ = naive.risk(solution.theta, features - features[0], losses)
        objective = C / 2 * solution.theta @ solution.theta + value
        assert solution.objective == pytest.approx(objective, rel=1e-10)


@pytest.mark.parametrize("name", problems.AWKWARD)
def test_a_slice_of_each_agrees_with_cvxpy(name):
    features, losses = (values[:40] for values in problems.AWKWARD[name]())
    solution = solve(features, losses, 1e-2, tol=1e-7)
    reference = solve_reference(features, losses, 1e-2)
    assert solution.lower_bound <= reference.objective * (1 + 1e-12)
    assert solution.objective == pytest.approx(reference.objective, rel=1e-6)


@pytest.mark.parametrize("names", [(), ("predictions",)], ids=str)
@pytest.mark.parametrize("storage", [np.array, sparse.csr_array])
def test_wide_features_are_certified(storage, names):
    features, losses = problems.ordinary(60, 1500)
    features[np.abs(features) < 1.5] = 0
    solution = solve(storage(features), losses, 1.0, tol=1e-6, **problems.options(names, 60))
    assert solution.converged
    assert solution.theta.any()


def test_many_predictions_with_correlated_features_need_few_calls():
    # The shape of the letter recognition task: 26 labels, 16 features, a quarter wrong.
    rng = np.random.default_rng(0)
    predictions = rng.integers(0, 26, 6000)
    features = rng.normal(size=(6000, 16)) @ (np.eye(16) + 0.3 * rng.normal(size=(16, 16)))
    losses = problems.errors((features * rng.normal(size=(26, 16))[predictions]).sum(axis=1), rng)
    features = 0.5 * features + rng.normal(size=(26, 16))[predictions]
    solution = solve(features, losses, 1e-4, predictions=predictions, tol=1e-6)
    assert solution.converged
    assert solution.n_iter <= 60


def test_the_default_needs_far_fewer_calls_than_the_textbook():
    features, losses = problems.ordinary(2000, 20)
    default, textbook = (
        solve(features, losses, 1e-4, tol=1e-6, method=method) for method in ("auto", "textbook")
    )
    assert 5 * default.n_iter < textbook.n_iter


@pytest.mark.parametrize("names", problems.OPTION_SETS, ids=str)
@pytest.mark.parametrize("n_rows", [60, 20_000])
def test_a_huge_c_gives_the_scaled_subgradient_at_zero(n_rows, names):
    features, losses = problems.ordinary(n_rows)
    losses *= 0.3
    options = problems.options(names, n_rows)
    risk = SeleRisk(features, losses, **options)
    _, slope = risk(np.zeros(risk.dimension))
    Cs = [1e3, 1e6, 1e9, 1e12, 1e15, 1e18, 1e100]
    path = solve_path(features, losses, Cs, **options)
    for solution in [*path, *(solve(features, losses, C, **options) for C in Cs)]:
        assert solution.converged
        assert_allclose(solution.theta * solution.C, -slope, rtol=0, atol=1e-12)


@pytest.mark.parametrize("method", ["auto", "textbook"])
def test_a_gap_within_tol_is_not_enough_while_it_is_most_of_the_gain(method):
    features, losses = problems.ordinary(300)
    losses += 1000  # The optimum gains only a tiny share of F(0).
    features[0] *= 1e4  # The scores of -g / C span more than 1.
    solution = solve(features, losses, 1e3, tol=0.1, method=method)
    assert solution.converged
    assert 0 <= solution.gap <= 0.01 * (losses.mean() - solution.objective)
    assert solution.theta.any()


def test_the_largest_c_does_not_overflow_the_bound():
    with pytest.warns(ConvergenceWarning):
        solution = solve([[0.0], [1.0]], [0, 1e307], 1e308, max_iter=1)
    assert solution.lower_bound <= 4.96875e306 * (1 + 1e-14)


def test_a_column_that_exhausts_float64_stalls_and_is_named():
    features, losses = problems.ordinary(500)
    frame = pd.DataFrame(features * [1, 1, 3e14, 1], columns=["a", "b", "time", "d"])
    with pytest.warns(ConvergenceWarning, match=r"stalled.*column 2 \('time'\).*standardize=True"):
        solution = solve(frame, losses, 1e-8, tol=1e-8)
    assert solution.status == "stalled"
    # Stretching a column only makes its weight cheaper.
    assert solution.lower_bound <= solve(features, losses, 1e-8).objective


@pytest.mark.filterwarnings("ignore::solver.ConvergenceWarning")
@pytest.mark.parametrize("C", [1e-20, 1e-40, 1e-300, 5e-324])
def test_a_vanishing_c_ends_soon_with_a_valid_bound(C):
    features, losses = problems.ordinary()
    solution = solve(features, losses, C)
    assert solution.status in ("converged", "stalled")
    assert solution.lower_bound <= solve(features, losses, 1e-8, tol=1e-9).objective
