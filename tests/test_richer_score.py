"""`offset`, `shared_weights`, `penalty`, `l1` and `bounds`, alone and in every combination."""

import dataclasses
import itertools
import json

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from solver import SeleRisk, Solution, minimize, solve, solve_path, solve_reference
from tests import naive, problems
from tests.test_solve import assert_same_optimum

NAMES = ("offset", "shared_weights", "penalty", "l1", "bounds")
COMBINATIONS = [names for k in range(1, 6) for names in itertools.combinations(NAMES, k)]
FEATURES, LOSSES = problems.ordinary(30, 4)
PREDICTIONS = problems.options(["predictions"], 30)["predictions"]
EVERYTHING = problems.richer_options(NAMES, 30, 4)


def assert_feasible(solution):
    lower, upper = solution.bounds or (-np.inf, np.inf)
    labels = [*(solution.labels or [None]), *[None] * solution.shared_weights]
    for label in labels:
        weights = np.array(list(solution.weights(label, own=True).values()))
        assert_array_equal(np.clip(weights, lower, upper), weights)


@pytest.mark.parametrize("names", COMBINATIONS, ids="+".join)
def test_every_combination_agrees_with_cvxpy(names):
    seed = COMBINATIONS.index(names)
    features, losses = problems.ordinary(24, 4, seed)
    losses *= np.linspace(0.5, 3, 24)
    options = problems.options(problems.OPTION_SETS[seed % 5], 24, seed)
    options |= problems.richer_options(names, 24, 4, seed)
    C = [0.1, 1e-3][seed % 2]
    reference = solve_reference(features, losses, C, **options)
    assert_feasible(reference)
    for method, storage in [
        ("auto", np.array),
        ("bundle", sparse.csr_array),
        ("textbook", np.array),
    ]:
        solution = solve(storage(features), losses, C, tol=1e-7, method=method, **options)
        assert solution.converged
        assert solution.lower_bound <= reference.objective * (1 + 1e-13)
        assert reference.lower_bound <= solution.objective * (1 + 1e-13)
        assert solution.objective == pytest.approx(reference.objective, rel=1e-6)
        assert_feasible(solution)
    exact = naive.exact_objective(solution.theta, features, losses, C, **options)
    assert solution.objective == pytest.approx(exact, rel=1e-12)


@pytest.mark.filterwarnings("ignore::solver.ConvergenceWarning")
@pytest.mark.parametrize("max_iter", [1, 2, 3, 6])
@pytest.mark.parametrize("theta0", [None, np.full(19, -7.0)])
def test_every_exit_is_feasible_and_certified(theta0, max_iter):
    optimum = solve(FEATURES, LOSSES, 0.01, tol=1e-10, **EVERYTHING)
    solution = solve(FEATURES, LOSSES, 0.01, max_iter=max_iter, theta0=theta0, **EVERYTHING)
    assert_feasible(solution)
    assert solution.lower_bound <= optimum.lower_bound
    exact = naive.exact_objective(solution.theta, FEATURES, LOSSES, 0.01, **EVERYTHING)
    assert solution.objective == pytest.approx(exact, rel=1e-12)


def test_a_path_keeps_l1_and_the_bounds_as_c_falls():
    for solution in solve_path(FEATURES, LOSSES, [1e-3, 10, 0.1], tol=1e-8, **EVERYTHING):
        alone = solve(FEATURES, LOSSES, solution.C, tol=1e-8, **EVERYTHING)
        assert solution.objective == pytest.approx(alone.objective, rel=2e-8)
        assert_feasible(solution)


@pytest.mark.parametrize("parts", [1, "chunks"])
@pytest.mark.parametrize("is_lazy", [False, True])
def test_dask_takes_every_option(parts, is_lazy):
    lazy = da.from_array(FEATURES, chunks=(15, 4))
    offset = da.from_array(EVERYTHING["offset"], chunks=7) if is_lazy else EVERYTHING["offset"]
    options = {**EVERYTHING, "offset": offset, "parts": parts}
    solution = solve(lazy, LOSSES, 0.01, tol=1e-8, **options)
    reference = solve_reference(lazy, LOSSES, 0.01, **options)
    here = solve(FEATURES, LOSSES, 0.01, **EVERYTHING, parts=np.arange(30) // 15 * (parts != 1))
    assert solution.objective == pytest.approx(reference.objective, rel=1e-6)
    assert here.lower_bound <= solution.objective <= here.objective * (1 + 1e-8)
    assert_array_equal(
        solution.uncertainty(lazy, PREDICTIONS, offset=offset).compute(),
        solution.uncertainty(FEATURES, PREDICTIONS, offset=EVERYTHING["offset"]),
    )


def test_a_bad_offset_on_dask_names_its_row():
    offset = da.from_array(np.where(np.arange(30) == 22, np.nan, 0), chunks=7)
    with pytest.raises(ValueError, match=r"offset has NaN .* at row 22"):
        solve(da.from_array(FEATURES, chunks=(15, 4)), LOSSES, 1.0, offset=offset, parts="chunks")


def test_the_risk_and_the_regularizer_can_be_passed_apart():
    of_risk = {name: EVERYTHING[name] for name in ("offset", "shared_weights", "predictions")}
    risk = SeleRisk(FEATURES, LOSSES, **of_risk)
    theta = np.linspace(-1, 1, risk.dimension)
    value, slope = naive.risk(theta, FEATURES, LOSSES, **of_risk)
    assert risk(theta)[0] == pytest.approx(value, rel=1e-13)
    assert_allclose(risk(theta)[1], slope, atol=1e-15)
    of_regularizer = problems.richer_options(("penalty", "l1", "bounds"), 30, 4)
    result = minimize(SeleRisk(FEATURES, LOSSES), np.zeros(4), 0.01, tol=1e-8, **of_regularizer)
    solution = solve(FEATURES, LOSSES, 0.01, tol=1e-8, **of_regularizer)
    assert result.objective == pytest.approx(solution.objective, rel=2e-8)


@pytest.mark.parametrize("method", ["bundle", "textbook"])
def test_the_best_mixture_for_the_free_quadratic_is_not_enough(method):
    def absolute(theta):
        assert theta[0] >= 1
        return abs(theta[0]), np.sign(theta)

    result = minimize(absolute, [-3.0], 1.0, bounds=(1, np.inf), method=method)
    assert result.converged
    assert (result.theta[0], result.objective) == (1.0, 1.5)


@pytest.mark.parametrize("name", ["offset", "bounds"])
def test_equal_losses_are_not_trivial_where_scores_cannot_tie(name):
    options = {"offset": 3 * FEATURES[:, 0], "bounds": ([2, -9, -9, -9], 9)}
    features = FEATURES + FEATURES[:, :1]
    problem = {"features": features, "losses": np.ones(30), "C": 0.01, name: options[name]}
    solution = solve(**problem, tol=1e-8)
    assert np.abs(solution.theta[1:]).max() > 0.1
    assert_same_optimum(solution, solve_reference(**problem))


@pytest.mark.parametrize("function", [solve, solve_reference])
@pytest.mark.parametrize(
    ("losses", "options", "theta"),
    [
        (LOSSES, {"l1": 10.0}, 0.0),
        (LOSSES, {"l1": 10.0, "offset": FEATURES[:, 1].round()}, 0.0),
        (LOSSES, {"bounds": (-3.0, -3.0)}, -3.0),
        (LOSSES, {"bounds": (50.0, None)}, 50.0),
        (0 * LOSSES, {"bounds": (0.1, 1), "offset": FEATURES[:, 1]}, 0.1),
    ],
)
def test_an_optimum_at_the_starting_point_is_exact(function, losses, options, theta):
    solution = function(FEATURES, losses, 1.0, **options)
    assert solution.converged
    assert_array_equal(solution.theta, np.full(4, theta))


@pytest.mark.parametrize(("n_rows", "width", "seed"), [(40, 12, 0), (40, 12, 1), (30, 100, 0)])
def test_l1_switches_off_exactly_the_weights_that_cvxpy_does(n_rows, width, seed):
    features, losses = problems.ordinary(n_rows, width, seed)
    expected = solve_reference(features, losses, 1e-2, l1=0.02).theta == 0
    assert 0 < expected.sum() < width
    assert_array_equal(solve(features, losses, 1e-2, l1=0.02, tol=1e-7).theta == 0, expected)


@pytest.mark.parametrize("seed", range(4))
def test_damped_steps_leave_no_weight_that_is_all_but_zero(seed):
    features, losses = problems.ordinary(60, 200, seed)
    theta = solve(features, losses, 1e-3, l1=0.004, method="bundle").theta
    assert (theta == 0).sum() > 100
    assert np.abs(theta[theta != 0]).min() > 1e-8


@pytest.mark.parametrize("seed", [1, 28, 34, 39])
def test_rounding_in_the_model_leaves_no_weight_that_is_all_but_zero(seed):
    # Columns with one entry are copies once standardized, which makes the model degenerate.
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(40, 300)) * (rng.random((40, 300)) < 0.03)
    options = {"standardize": True, "l1": 0.015, "tol": 1e-6, "method": "bundle"}
    theta = solve(features, rng.random(40) < 0.4, 0.04, **options).theta
    assert np.abs(theta[theta != 0]).min() > 1e-12


def test_a_penalty_is_a_rescaled_column():
    penalty = np.array([1e-4, 1, 9, 1e4])
    solution = solve(FEATURES, LOSSES, 0.01, penalty=penalty, tol=1e-9)
    rescaled = dataclasses.replace(solution, theta=solution.theta * penalty**0.5)
    assert_same_optimum(rescaled, solve(FEATURES / penalty**0.5, LOSSES, 0.01, tol=1e-9))


def test_a_constant_in_the_offset_changes_nothing():
    offset = (FEATURES[:, 0] * 64).round() / 64
    shifted = solve(FEATURES, LOSSES, 0.01, offset=offset + 2.0**40, tol=1e-9)
    assert_same_optimum(shifted, solve(FEATURES, LOSSES, 0.01, offset=offset, tol=1e-9))


@pytest.mark.parametrize("storage", [np.array, sparse.csr_array])
def test_scores_add_the_offset_and_the_shared_weights(storage):
    solution, offset = solve(FEATURES, LOSSES, 0.01, **EVERYTHING), EVERYTHING["offset"]
    expected = naive.design_matrix(FEATURES, PREDICTIONS, True) @ solution.theta + offset
    assert_allclose(solution.uncertainty(storage(FEATURES), PREDICTIONS, offset=offset), expected)
    unseen = solution.uncertainty(storage(FEATURES[:2]), ["zebra", "ant"], offset=[5, 5])
    assert unseen[0] == pytest.approx(5 + FEATURES[0] @ solution.theta[:4])


def test_weights_are_shown_by_name_and_by_label():
    frame = pd.DataFrame(FEATURES, columns=list("abcd"))
    solution = solve(frame, LOSSES, 0.01, predictions=PREDICTIONS, shared_weights=True)
    shared, bee = solution.theta[:4], solution.theta[9:14]
    assert solution.weights() == dict(zip("abcd", shared, strict=True))
    assert solution.weights("bee", own=True) == dict(zip("abcd", bee[:4], strict=True))
    assert solution.weights("bee") == dict(zip("abcd", shared + bee[:4], strict=True))
    assert solution.biases["bee"] == bee[4]
    with pytest.raises(ValueError, match=r"label must be one of .*'ant'.* got 'zebra'"):
        solution.weights("zebra")
    plain = solve(FEATURES, LOSSES, 0.01)
    assert (plain.weights(), plain.biases) == (dict(enumerate(plain.theta)), {})


def test_saving_keeps_the_options(tmp_path):
    solution = solve(FEATURES, LOSSES, 0.01, **EVERYTHING)
    solution.save(tmp_path / "score.json")
    assert json.loads((tmp_path / "score.json").read_text())["version"] == 3
    loaded = Solution.load(tmp_path / "score.json")
    assert_array_equal(loaded.theta, solution.theta)
    assert vars(loaded) | {"theta": None} == vars(solution) | {"theta": None}
    assert loaded.bounds == tuple(map(tuple, EVERYTHING["bounds"]))


@pytest.mark.parametrize("function", [solve, solve_reference])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"offset": np.zeros(29)}, "offset has 29 rows, but 30"),
        ({"offset": np.r_[np.zeros(29), np.inf]}, "offset has infinity at row 29"),
        ({"penalty": [1, 1, 1]}, "penalty must be .* each of the 4 columns"),
        ({"penalty": [1, 0, 1, 1]}, r"penalty must be finite and positive.* column 1 \('b'\)"),
        ({"penalty": pd.Series(1.0, list("dcba"))}, "penalty names the columns in another order"),
        ({"l1": -1}, "l1 must be finite and at least 0"),
        ({"l1": [0, 0, np.nan, 0]}, "l1 has NaN for column 2"),
        ({"l1": True}, "l1 must be a number"),
        ({"l1": "0.1"}, "l1 must be"),
        ({"bounds": 0}, "bounds must be a pair"),
        ({"bounds": [(0, 1)] * 4}, r"bounds must be one tuple \(lower, upper\)"),
        ({"bounds": (np.nan, 1)}, r"bounds\[0\] has NaN"),
        ({"bounds": (0, [1, 1, 1, -1])}, "bounds leave no finite weight for column 3"),
        ({"bounds": (np.inf, np.inf)}, "bounds leave no finite weight"),
        ({"shared_weights": True}, "shared_weights needs predictions"),
        ({"shared_weights": "yes"}, "shared_weights must be True or False"),
    ],
)
def test_bad_values_are_named(function, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        function(pd.DataFrame(FEATURES, columns=list("abcd")), LOSSES, 1.0, **options)


def test_scoring_needs_an_offset_exactly_if_fitting_had_one():
    with pytest.raises(ValueError, match="offset must be None"):
        solve(FEATURES, LOSSES, 1.0).uncertainty(FEATURES, offset=LOSSES)
    solution = solve(FEATURES, LOSSES, 1.0, offset=LOSSES)
    with pytest.raises(ValueError, match="offset is required"):
        solution.uncertainty(FEATURES)
    with pytest.raises(ValueError, match="offset has 2 rows, but 30"):
        solution.uncertainty(FEATURES, offset=[0, 1])


def test_none_leaves_one_column_unbounded():
    lowers = [[0, None, None, None], [0, -np.inf, -np.inf, -np.inf]]
    first, second = (solve(FEATURES, LOSSES, 0.01, bounds=(lower, None)) for lower in lowers)
    assert first.bounds == second.bounds


@pytest.mark.parametrize("bounds", [[(0, 1), (0, 1)], [[0, 1], [0, 1]], ((0, 1), (0, 1))])
def test_a_pair_for_each_of_two_columns_is_not_misread(bounds):
    with pytest.raises(ValueError, match=r"bounds .*\(lower, upper\)"):
        solve(FEATURES[:, :2], LOSSES, 1.0, bounds=bounds)
