"""`standardize=True` solves the problem on standardized columns, and its answer takes raw ones."""

import io
import itertools
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from solver import ConvergenceWarning, SeleRisk, Solution, solve
from tests.naive_dual import by_hand, draw

OPTIONS = ["sample_weight", "predictions", "shared_weights", "parts", "offset", "l1", "bounds"]
SETS = [
    names
    for size in (0, 1, 2, len(OPTIONS))
    for names in itertools.combinations(OPTIONS, size)
    if "shared_weights" not in names or "predictions" in names
]


def scores(solution, features, options):
    values = solution.uncertainty(
        features, options.get("predictions"), offset=options.get("offset")
    )
    return values - values.mean()


@pytest.mark.parametrize("method", ["bundle", "splitting"])
@pytest.mark.parametrize("store", [np.array, np.asfortranarray, sparse.csr_array])
def test_it_equals_a_solve_on_columns_standardized_by_hand(method, store):
    for seed, names in enumerate(SETS):
        features, losses, options = draw(seed, 80, 5, [*names, "standardize"])
        features[:, 1], features[:, 2] = 0.1, 0.0
        columns, their_options = by_hand(features, options)
        run = {"C": 0.05, "tol": 1e-8, "method": method}
        ours = solve(store(features), losses, **options, **run)
        theirs = solve(columns, losses, **their_options, **run)
        assert ours.objective == pytest.approx(theirs.objective, rel=2e-8), names
        saved = io.BytesIO()
        ours.save(saved)
        loaded = Solution.load(io.BytesIO(saved.getvalue()))
        assert loaded.standardize
        assert_allclose(
            scores(loaded, features, options), scores(theirs, columns, options), atol=5e-3
        )
        lower, upper = options.get("bounds", (np.full(5, -np.inf), np.full(5, np.inf)))
        for label in ours.labels or [None]:
            weights = np.array(list(ours.weights(label, own=True).values()))
            assert_array_equal(weights, weights.clip(lower, upper))
            assert_array_equal(weights[1:3], np.clip(0, lower, upper)[1:3])


def test_bounds_are_in_the_units_given_and_are_met_exactly():
    features, losses, _ = draw(0, 300, 3, ())
    for scale in np.linspace(0.3, 3, 20):
        solution = solve(features * scale, losses, 1e-3, standardize=True, bounds=(None, 0.013))
        assert solution.theta[0] == 0.013


@pytest.mark.parametrize("predictions", [None, np.arange(400) % 3])
@pytest.mark.parametrize("store", [np.array, sparse.csr_array])
def test_units_and_origins_do_not_matter(predictions, store):
    features, losses, _ = draw(1, 400, 4, ())
    raw = features * [1e-40, 1e40, 1, 1e3] + [0, 0, 1e9, 1.7e12]
    options = {"C": 1e-3, "standardize": True, "predictions": predictions, "tol": 1e-6}
    first, second = solve(features, losses, **options), solve(store(raw), losses, **options)
    assert first.objective == pytest.approx(second.objective, rel=2e-6)


def test_a_column_of_rounding_errors_is_constant():
    features, losses, _ = draw(2, 100, 2, ())
    features[:, 1] = np.where(losses > 0, 0.1 + 0.2, 0.3)
    assert solve(features, losses, 1e-2, standardize=True).theta[1] == 0


@pytest.mark.parametrize(("store", "faint"), [(sparse.csr_array, 0.0), (np.array, 1e-30)])
@pytest.mark.parametrize("spread", [0.0, 1.0])
def test_rows_of_no_weight_do_not_hide_a_columns_variation(store, faint, spread):
    features, losses, _ = draw(6, 200, 3, ())
    weights = np.where(np.arange(200) < 120, faint, 1.0)
    features[:, 0] *= spread
    raw = features.copy()
    raw[:, 0] = np.where(weights < 1, 0.0, features[:, 0] + 1e8 + 0.1)
    options = {"C": 1e-2, "standardize": True, "tol": 1e-6}
    expected = solve(features[120:], losses[120:], **options)
    solution = solve(store(raw), losses, sample_weight=weights, **options)
    assert solution.objective == pytest.approx(expected.objective, rel=2e-6)
    assert bool(solution.theta[0]) == bool(spread)


def test_a_start_pays_nothing_for_the_weight_of_a_constant_column():
    features, losses, _ = draw(7, 100, 2, ())
    features[:, 1] = 5.0
    options = {"C": 1e-2, "standardize": True}
    best = solve(features, losses, **options)
    solution = solve(features, losses, **options, theta0=best.theta + np.array([0, 1]))
    assert solution.history[0].objective == pytest.approx(best.objective, rel=1e-12)


def test_repeated_sparse_entries_are_summed():
    features, losses, _ = draw(3, 50, 3, ())
    one = sparse.csr_array(features)
    halves = sparse.csr_array((one.data.repeat(2) / 2, one.indices.repeat(2), 2 * one.indptr))
    first, second = (solve(X, losses, 0.1, standardize=True, tol=1e-9) for X in (features, halves))
    assert first.objective == pytest.approx(second.objective, rel=1e-8)


@pytest.mark.parametrize(
    ("value", "message"),
    [(np.nan, "NaN.*row 7"), (np.inf, "infinity.*row 7"), (1e200, "column 1 varies by 1e\\+200")],
)
def test_a_column_that_cannot_be_standardized_is_named(value, message):
    features, losses, _ = draw(4, 50, 3, ())
    features[7, 1] = value
    with pytest.raises(ValueError, match=message):
        solve(features, losses, 0.1, standardize=True)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_columns_are_never_made(is_sparse):
    rng = np.random.default_rng(0)
    features = (
        sparse.random_array((20_000, 2000), density=0.003, format="csr", rng=rng)
        if is_sparse
        else rng.normal(5, 2, (20_000, 200))
    )
    losses, predictions = rng.random(20_000) < 0.2, rng.integers(2, size=20_000)
    for _ in range(2):  # The first may compile.
        tracemalloc.start()
        solve(features, losses, 0.1, predictions=predictions, standardize=True, method="bundle")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 20_000 * 200 * 8 / 3


def test_the_risk_object_takes_the_theta_of_a_solution():
    features, losses, options = draw(5, 100, 3, ["standardize"])
    solution = solve(features, losses, 0.01, **options)
    risk, _ = SeleRisk(features, losses, **options)(solution.theta)
    weights = solution.theta * features.std(axis=0)
    assert risk + 0.01 / 2 * weights @ weights == pytest.approx(solution.objective, rel=1e-10)


@pytest.mark.parametrize("decay", [0.9, 0.8])
def test_a_sparse_zero_counts_however_little_its_row_weighs(decay):
    rng = np.random.default_rng(0)
    signal, weights = rng.normal(size=200), decay ** np.arange(200)[::-1]
    losses, times = signal + rng.normal(size=200) > 1, 1.7e9 + 1e3 * signal[:, None]
    times[[0, 60]] = 0.0
    mean = np.average(times, axis=0, weights=weights)
    columns = (times - mean) / np.sqrt(np.average((times - mean) ** 2, axis=0, weights=weights))
    ours = solve(sparse.csr_array(times), losses, 1e-2, sample_weight=weights, standardize=True)
    theirs = solve(columns, losses, 1e-2, sample_weight=weights)
    assert ours.lower_bound <= theirs.objective
    assert theirs.lower_bound <= ours.objective


def test_a_sparse_column_that_differs_only_in_a_light_row_is_not_constant():
    features, options = sparse.csr_array([[1.0], [1.0], [0.0]]), {"sample_weight": [1, 1, 1e-9]}
    solution = solve(features, [0, 0, 1e9], 1e-2, standardize=True, **options)
    assert solution.theta == pytest.approx([-1], rel=1e-3)
    assert solution.lower_bound <= 2.525e-10


def test_a_stall_on_a_sparse_column_that_cannot_be_centred_says_so():
    signal = np.random.default_rng(0).normal(size=40)
    features, weights = 1e12 + signal[:, None], np.ones(40)
    features[5] = weights[5] = 0.0
    with pytest.warns(ConvergenceWarning, match=r"column 0 .* Subtract its mean"):
        solve(
            sparse.csr_array(features), signal > 0.3, 0.01, sample_weight=weights, standardize=True
        )
