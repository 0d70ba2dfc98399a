"""What a host tool drives: refits from a solution, live weights, stops, and long sparse thetas."""

import io
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from solver import SeleRisk, Solution, minimize, solve, solve_path
from tests.naive_dual import draw, proven_bound

FEATURES, LOSSES, _ = draw(0, 600, 4, ["standardize"])
TABLE = pd.DataFrame(FEATURES, columns=list("abcd"))
LABELS = np.array(["x", "y", "z"])[np.arange(600) % 3]


def first_point(features, **options):
    """The solution after one step, which is the start itself."""

    def stop(progress):
        raise StopIteration

    return solve(features, LOSSES, 1e-3, standardize=True, callback=stop, **options)


@pytest.mark.parametrize("shared", [False, True])
def test_a_solution_is_matched_by_column_name_and_label(shared):
    options = {"shared_weights": shared}
    earlier = solve(TABLE, LOSSES, 1e-3, predictions=LABELS, standardize=True, **options)
    later = TABLE[["d", "b", "a"]].assign(new=np.arange(600.0))
    labels = np.where(LABELS == "x", "zz", LABELS)
    start = first_point(later, predictions=labels, theta0=earlier, **options)
    for label in "yz":
        expected = {name: earlier.weights(label).get(name, 0.0) for name in later}
        assert start.weights(label) == pytest.approx(expected, rel=1e-12)
        assert start.biases[label] == pytest.approx(earlier.biases[label], rel=1e-9)
    assert not any(start.weights("zz", own=True).values())


def test_plain_weights_start_every_label_and_shared_ones_a_plain_score():
    plain = solve(TABLE, LOSSES, 1e-3, standardize=True)
    for shared in (False, True):
        start = first_point(TABLE, predictions=LABELS, shared_weights=shared, theta0=plain)
        assert start.weights("y") == pytest.approx(plain.weights(), rel=1e-12)
    assert_allclose(first_point(FEATURES, theta0=start).theta, plain.theta, rtol=1e-12)


def test_an_array_is_in_the_units_given():
    earlier = solve(FEATURES, LOSSES, 1e-3, predictions=LABELS, standardize=True)
    start = first_point(FEATURES, predictions=LABELS, theta0=earlier.theta)
    assert start.objective == pytest.approx(earlier.objective, rel=1e-9)


def test_a_solution_of_other_columns_is_refused():
    earlier = solve(TABLE, LOSSES, 1.0, standardize=True)
    with pytest.raises(ValueError, match="theta0 has none of the columns"):
        solve(TABLE.add_prefix("other_"), LOSSES, 1.0, theta0=earlier)
    with pytest.raises(ValueError, match="theta0 was fitted on 4 columns, but features has 3"):
        solve(FEATURES[:, :3], LOSSES, 1.0, theta0=earlier)


def test_a_refit_on_more_rows_takes_fewer_steps():
    features, losses, _ = draw(1, 5500, 10, ())
    earlier = solve(features[:5000], losses[:5000], 1e-4)
    assert (
        solve(features, losses, 1e-4, theta0=earlier).n_iter < solve(features, losses, 1e-4).n_iter
    )


def test_minimize_goes_on_from_its_result():
    risk = SeleRisk(*draw(0, 600, 4, ())[:2])
    first = minimize(risk, np.zeros(4), 1e-2)
    assert minimize(risk, first, 1e-2).history[0].objective == first.objective


def test_the_callback_sees_the_best_weights_for_raw_columns():
    seen, options = [], {"predictions": LABELS, "standardize": True}
    path = solve_path(FEATURES, LOSSES, [1e-3, 1e-1], **options, callback=seen.append)
    assert seen == [*path[1].history, *path[0].history]
    assert [record.C for record in seen] == [1e-1] * path[1].n_iter + [1e-3] * path[0].n_iter
    assert_array_equal(seen[path[1].n_iter - 1].theta, path[1].theta)
    assert_array_equal(pickle.loads(pickle.dumps(seen[-1])).theta, path[0].theta)
    assert not seen[0].theta.any()
    start = first_point(FEATURES, predictions=LABELS, theta0=seen[-1])
    assert start.objective == pytest.approx(path[0].objective, rel=1e-9)
    with pytest.raises(ValueError, match="read-only"):
        seen[-1].theta[0] = 1.0
    assert path[0].history[-1].theta is None


@pytest.mark.parametrize("on_the_last_step", [False, True])
def test_a_stop_ends_the_whole_path_with_true_bounds(on_the_last_step):
    Cs, options = [1e-1, 1e-2, 1e-4, 1e-3], {"standardize": True, "tol": 1e-7}
    whole = solve_path(FEATURES, LOSSES, Cs, **options)
    seen = []

    def stop(progress):
        seen.append(progress.C)
        if (progress.C, progress.n_iter) == (1e-2, whole[1].n_iter if on_the_last_step else 1):
            raise StopIteration

    path = solve_path(FEATURES, LOSSES, Cs, **options, callback=stop)
    assert min(seen) == 1e-2
    second = "converged" if on_the_last_step else "stopped"
    assert [solution.status for solution in path] == ["converged", second, "stopped", "stopped"]
    for solution, optimum, C in zip(path, whole, Cs, strict=True):
        assert solution.C == C
        assert solution.lower_bound <= optimum.objective
        assert optimum.lower_bound <= solution.objective
    assert (path[2].n_iter, path[2].history) == (0, ())


@pytest.mark.parametrize("method", ["bundle", "splitting", "textbook"])
def test_the_result_names_its_method_also_when_saved(method):
    solution = solve(FEATURES, LOSSES, 1e-2, standardize=True, method=method)
    saved = io.BytesIO()
    solution.save(saved)
    saved.seek(0)
    loaded = Solution.load(saved)
    assert solution.method == loaded.method == method
    assert loaded.history == solution.history


@pytest.mark.parametrize(
    "names",
    [
        (),
        ("predictions",),
        ("predictions", "shared_weights", "penalty", "l1", "bounds"),
        ("standardize", "bounds"),
        ("standardize", "predictions", "shared_weights"),
    ],
)
def test_empty_columns_of_a_wide_sparse_table_change_nothing(names):
    features, losses, options = draw(2, 60, 5, names)
    features[options.get("predictions", np.array("")) == "a", 2] = 0.0
    width, places = 100_000, [3, 70, 5000, 5001, 99_999]
    entries = sparse.coo_array(features)
    wide = sparse.csr_array(
        (entries.data, (entries.row, np.take(places, entries.col))), (60, width)
    )

    def spread(values, default):
        full = np.full(width, default)
        full[places] = values
        return full

    theirs = dict(options)
    for name, default in {"penalty": 1.0, "l1": 0.0}.items():
        if name in options:
            theirs[name] = spread(options[name], default)
    if "bounds" in options:
        theirs["bounds"] = tuple(map(spread, options["bounds"], (-np.inf, np.inf)))
    narrow = solve(features, losses, 0.05, **options, tol=1e-8)
    solution = solve(wide, losses, 0.05, **theirs, tol=1e-8, dual=True)
    assert solution.objective == pytest.approx(narrow.objective, rel=2e-8)
    labels = options.get("predictions")
    assert_allclose(
        solution.uncertainty(wide, labels),
        narrow.uncertainty(features, labels),
        atol=0.05 if "standardize" in names else 2e-3,
    )
    bound = proven_bound(solution.dual, features, losses, 0.05, options)
    assert bound == pytest.approx(solution.lower_bound, rel=1e-9)
    assert solve(wide, losses, 0.05, **theirs, theta0=solution).n_iter == 1


def test_bounds_that_exclude_zero_move_the_weights_of_empty_columns():
    wide = sparse.csr_array(([1.0], ([1], [5])), (2, 100_000))
    lower = np.full(100_000, -np.inf)
    lower[77] = 2.0
    solution = solve(wide, [0, 1], 1.0, bounds=(lower, None))
    assert {k: solution.theta[k] for k in np.flatnonzero(solution.theta)} == {5: 0.25, 77: 2.0}
    assert solution.objective == 2.46875


@pytest.mark.parametrize("shared", [False, True])
def test_hashed_text_with_many_labels_needs_little_beyond_its_answer(shared):
    rng = np.random.default_rng(0)
    columns = rng.integers(2**18, size=5000)[rng.integers(5000, size=20_000)]
    features = sparse.csr_array(
        (np.ones(20_000), (np.arange(20_000) // 10, columns)), (2000, 2**18)
    )
    losses, labels = rng.random(2000) < 0.2, np.arange(2000) % 120
    saved = io.BytesIO()
    tracemalloc.start()
    solution = solve(features, losses, 1e-3, predictions=labels, shared_weights=shared)
    scores = solution.uncertainty(features, labels)
    solution.save(saved)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert solution.converged
    assert peak < solution.theta.nbytes + 200e6
    assert saved.tell() < 2e6
    saved.seek(0)
    assert_array_equal(Solution.load(saved).uncertainty(features, labels), scores)


def test_a_theta_past_the_limit_is_refused():
    features = sparse.csr_array((600, 2**20))
    with pytest.raises(ValueError, match=r"1,048,576 columns for each of the 300 .* 268,435,456"):
        solve(features, LOSSES, 1.0, predictions=np.arange(600) % 300)


@pytest.mark.parametrize(
    "bounds",
    [
        np.array([(-1, 1), (-1, 1)]),
        np.array([(-1, 1), (0, 2)]),
        [[-1, 1], [0, 2]],
        [np.array([-1, 1]), np.array([0, 2])],
        [(0, None), (0, None)],
        ((0, None), (0, None)),
        ((0, 1), (0, 2)),
        ([-1, 1], [-1, 1]),
        ((-2, 2), (-1, 3)),
        ([1, 2], [1, 5]),
        ([-1, 1], [0, None]),
    ],
)
def test_bounds_that_may_be_a_pair_for_each_of_two_columns_are_refused(bounds):
    with pytest.raises(ValueError, match="one pair for each column"):
        solve(FEATURES[:, :2], LOSSES, 1.0, bounds=bounds)


def test_two_columns_can_still_be_bounded_or_fixed():
    features, fixed = draw(0, 600, 2, ())[0], np.array([-1.0, 1.0])
    assert_array_equal(solve(features, LOSSES, 1.0, bounds=(fixed, fixed)).theta, fixed)
    for bounds in (([2, 3], [4, 5]), ((2, 3), (4, 5))):
        assert_array_equal(solve(features, LOSSES, 1.0, bounds=bounds).theta, [2, 3])
    assert_array_equal(
        solve(features, LOSSES, 1.0, bounds=np.array([[3, 2], [4, 5]])).theta, [3, 2]
    )


def test_an_empty_batch_has_no_scores():
    solution = solve(TABLE, LOSSES, 1.0, predictions=LABELS, standardize=True)
    for batch in (TABLE[:0], FEATURES[:0], sparse.csr_array((0, 4)), []):
        assert solution.uncertainty(batch, LABELS[:0]).shape == (0,)
    with pytest.raises(ValueError, match="predictions"):
        solution.uncertainty(TABLE[:0], LABELS)


def test_an_infinite_risk_points_to_bounds():
    def walled(theta):
        return (np.inf, theta) if theta[0] > 1 else (10 - theta[0], [-1.0])

    with pytest.raises(ValueError, match="constraints go in bounds"):
        minimize(walled, [2.0], 0.1)
    with pytest.warns(UserWarning, match="constraints go in bounds"):
        minimize(walled, [0.0], 0.1)
