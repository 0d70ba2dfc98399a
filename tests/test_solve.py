"""`solve` and `solve_path` give the right answer, with every option."""

import dataclasses
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from solver import SeleRisk, Status, solve, solve_path, solve_reference
from tests import naive, problems


def assert_same_optimum(first, second):
    """Two certificates of one problem overlap, and strong convexity bounds their distance."""
    slack = 1e-13 * first.objective
    assert first.converged
    assert second.converged
    assert max(first.lower_bound, second.lower_bound) <= first.objective + slack
    assert max(first.lower_bound, second.lower_bound) <= second.objective + slack
    radii = [np.sqrt(2 * (result.gap + slack) / result.C) for result in (first, second)]
    assert np.linalg.norm(first.theta - second.theta) <= sum(radii)


@pytest.mark.parametrize("method", ["auto", "textbook"])
@pytest.mark.parametrize("C", [1e-3, 0.25, 1.0, 40.0])
def test_by_hand(C, method):
    solution = solve([[0], [1]], [0, 1], C, tol=1e-12, method=method)
    theta = min(1, 1 / (4 * C))
    assert_allclose(solution.theta, [theta], rtol=1e-9)
    assert solution.objective == pytest.approx(C / 2 * theta**2 + (2 - theta) / 4, rel=1e-12)


@pytest.mark.parametrize("names", problems.OPTION_SETS, ids=str)
@pytest.mark.parametrize(("seed", "C"), [(0, 0.1), (1, 1e-3)])
def test_brackets_the_optimum_of_cvxpy(seed, C, names):
    features, losses = problems.ordinary(40, 3, seed)
    losses *= np.linspace(0.5, 3, 40)
    options = problems.options(names, 40, seed)
    reference = solve_reference(features, losses, C, **options)
    assert np.linalg.norm(reference.theta) > 0.1
    for method in ("auto", "textbook"):
        solution = solve(features, losses, C, tol=1e-7, method=method, **options)
        assert_same_optimum(solution, reference)
        assert solution.objective == pytest.approx(reference.objective, rel=1e-6)
        assert solution.gap <= 1e-7 * solution.objective
        value, _ = naive.risk(solution.theta, features, losses, **options)
        objective = C / 2 * solution.theta @ solution.theta + value
        assert solution.objective == pytest.approx(objective, rel=1e-13)


@problems.examples(40)
@given(problems.tied_problems(), st.sampled_from([1.0, 1e-2, 1e-4]))
def test_brackets_the_optimum_under_ties(problem, C):
    assert_same_optimum(solve(**problem, C=C, tol=1e-8), solve_reference(**problem, C=C))


def test_a_number_of_parts_is_a_seeded_split_into_near_equal_parts():
    features, losses = problems.ordinary(41, 3)
    solution = solve(features, losses, 0.01, parts=3, random_state=5, tol=1e-8)
    assert_same_optimum(solution, solve_reference(features, losses, 0.01, parts=3, random_state=5))
    other = solve(features, losses, 0.01, parts=3, random_state=6, tol=1e-8)
    assert abs(other.objective - solution.objective) > 1e-4
    # With one-hot features and one loss, the slope at zero marks the rows in the lossy row's part.
    sizes = {
        np.count_nonzero(SeleRisk(np.eye(41), loss, parts=3)(np.zeros(41))[1] > 1e-9) + 1
        for loss in np.eye(41)
    }
    assert sizes == {13, 14}


def test_row_order_and_repeated_rows():
    features, losses = problems.ordinary()
    options = problems.options(("predictions", "parts"), 60)
    counts = np.random.default_rng(0).integers(0, 4, 60)
    rows = np.random.default_rng(1).permutation(np.repeat(np.arange(60), counts))
    repeated = {name: values[rows] for name, values in options.items()}
    assert_same_optimum(
        solve(features, losses, 0.01, sample_weight=counts, tol=1e-9, **options),
        solve(features[rows], losses[rows], 0.01, tol=1e-9, **repeated),
    )


@pytest.mark.parametrize("factor", [1e-300, 1e-12, 1e12, 1e300])
def test_scaling_losses_and_c_alike_changes_nothing(factor):
    features, losses = problems.ordinary()
    scaled = solve(features, losses * factor, 0.01 * factor, tol=1e-8)
    back = {name: getattr(scaled, name) / factor for name in ("objective", "lower_bound", "C")}
    assert scaled.gap <= 1e-8 * scaled.objective
    assert_same_optimum(dataclasses.replace(scaled, **back), solve(features, losses, 0.01))


@pytest.mark.parametrize("factor", [1e-300, 1e300])
def test_the_scale_of_the_weights_changes_nothing(factor):
    features, losses = problems.ordinary()
    weights = np.linspace(0, 1, 60)
    assert_same_optimum(
        solve(features, losses, 0.01, sample_weight=weights * factor, tol=1e-9),
        solve(features, losses, 0.01, sample_weight=weights, tol=1e-9),
    )


@pytest.mark.parametrize("storage", [np.array, np.asfortranarray, sparse.csr_array])
def test_adding_a_constant_to_a_column_changes_nothing(storage):
    features, losses = problems.ordinary()
    features = np.round(features * 64) / 64
    shifted = storage(features + np.array([2.0**40, 0, -(2.0**30), 0]))
    assert_same_optimum(solve(shifted, losses, 1e-4, tol=1e-9), solve(features, losses, 1e-4))


FEATURES, LOSSES = problems.ordinary(49, 3)
NOTHING_TO_LEARN = {
    "no losses": (FEATURES, np.zeros(49), {}),
    "equal losses": (FEATURES, np.full(49, 0.1), {}),
    "with every option": (FEATURES, np.full(49, 0.1), problems.options(problems.EVERY_OPTION, 49)),
    "one row": (FEATURES[:1], [3.0], {}),
    "one row in each part": (FEATURES, LOSSES, {"parts": 1000}),
    "equal inside parts": (FEATURES, 0.1 + LOSSES, {"parts": LOSSES}),
    "equal where weighted": (FEATURES, 0.1 + LOSSES, {"sample_weight": LOSSES * 0.3}),
    "constant features": (np.full((49, 3), 0.1), LOSSES * 0.3, {}),
    "constant sparse features": (sparse.csr_array(np.tile([0.1, 0], (49, 1))), LOSSES * 0.3, {}),
    "no stored entries": (sparse.csr_array((49, 3)), LOSSES, {}),
}


@pytest.mark.parametrize("function", [solve, solve_reference])
@pytest.mark.parametrize("name", NOTHING_TO_LEARN)
def test_nothing_to_learn_gives_exactly_zero(name, function):
    features, losses, options = NOTHING_TO_LEARN[name]
    solution = function(features, losses, 1e-30, **options)
    assert solution.converged
    assert not solution.theta.any()
    assert solution.gap <= 1e-15 * solution.objective


def test_nothing_to_learn_overrides_a_warm_start():
    assert not solve(FEATURES, np.ones(49), 1.0, theta0=[1, 2, 3]).theta.any()


def test_constant_features_still_rank_the_predictions():
    solution = solve(np.ones((49, 1)), LOSSES, 0.01, predictions=LOSSES)
    right, wrong = solution.uncertainty([[1], [1]], [0, 1])
    assert wrong - right == pytest.approx(1, abs=1e-2)


def test_a_warm_start_is_tried_and_left_unchanged():
    features, losses = problems.ordinary(300, 6)
    cold = solve(features, losses, 1e-3, tol=1e-8)
    theta0 = cold.theta.copy()
    warm = solve(features, losses, 1e-3, tol=1e-8, theta0=theta0)
    assert warm.history[0].objective == pytest.approx(cold.objective, rel=1e-13)
    assert_same_optimum(warm, cold)
    assert_array_equal(theta0, cold.theta)
    assert theta0.flags.writeable


@pytest.mark.parametrize("size", [1e3, 1e30, 1e100])
def test_a_bad_warm_start_does_no_harm(size):
    warm = solve(FEATURES, LOSSES, 0.01, tol=1e-8, theta0=[size, -size, size])
    assert_same_optimum(warm, solve(FEATURES, LOSSES, 0.01, tol=1e-8))


@pytest.mark.parametrize("method", ["auto", "textbook"])
@pytest.mark.parametrize("names", [(), problems.EVERY_OPTION], ids=str)
def test_a_path_gives_each_solution_in_the_order_asked(names, method):
    options = {**problems.options(names, 49), "tol": 1e-7, "method": method}
    Cs = [1e-2, 1e6, 1e-4, 1.0, 1e-2]
    path = solve_path(FEATURES, LOSSES, Cs, **options)
    assert [solution.C for solution in path] == Cs
    for solution in path:
        assert solution.theta.any()
        assert_same_optimum(solution, solve(FEATURES, LOSSES, solution.C, **options))


def test_a_path_needs_fewer_calls_than_separate_solves():
    features, losses = problems.ordinary(1000, 10)
    Cs = np.logspace(-1, -6, 11)
    separate = sum(solve(features, losses, C).n_iter for C in Cs)
    assert sum(solution.n_iter for solution in solve_path(features, losses, Cs)) < separate


def test_a_solution_is_immutable_even_after_pickling():
    solution = solve(FEATURES, LOSSES, 0.01)
    for copy in (solution, pickle.loads(pickle.dumps(solution))):
        assert copy.status is Status.converged
        assert copy.gap == solution.objective - solution.lower_bound
        with pytest.raises(dataclasses.FrozenInstanceError):
            copy.objective = 0.0
        with pytest.raises(ValueError, match="read-only"):
            copy.theta[0] = 0.0
