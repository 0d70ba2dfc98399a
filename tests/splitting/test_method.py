"""`method="splitting"` through `solve`: answers, certificates, limits and memory."""

import itertools
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from solver import ConvergenceWarning, solve, solve_path
from tests import naive, problems
from tests.test_solve_certificate import DISTORTIONS, ROWS

RICHER = ("offset", "penalty", "shared_weights")


def split(features, losses, C=1e-3, **options):
    return solve(features, losses, C, method="splitting", **options)


def assert_agree(solution, other):
    assert solution.converged
    assert max(solution.lower_bound, other.lower_bound) <= min(solution.objective, other.objective)


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("width", [5, 40])
def test_every_combination_of_options_agrees_with_the_bundle(storage, width):
    choices = [(), RICHER[:1], RICHER[1:2], RICHER[2:], RICHER]
    for seed, (plain, richer) in enumerate(itertools.product(problems.OPTION_SETS, choices)):
        if "shared_weights" in richer and "predictions" not in plain:
            richer = richer[:-1]
        features, losses = problems.ordinary(30, width, seed)
        features[features < 0] = 0
        losses *= 1 + seed % 2 * np.arange(30) / 10
        options = problems.options(plain, 30, seed) | problems.richer_options(richer, 30, width)
        stored = sparse.csr_array(features) if storage == "sparse" else features
        solution = split(stored, losses, 0.03, **options)
        assert_agree(solution, solve(features, losses, 0.03, method="bundle", **options))
        if seed % 6 == 0 and width == 5:
            exact = naive.exact_objective(solution.theta, features, losses, 0.03, **options)
            assert solution.objective == pytest.approx(exact, rel=1e-13)


@pytest.mark.filterwarnings("ignore::solver.ConvergenceWarning")
@pytest.mark.parametrize("name", DISTORTIONS)
def test_no_exit_gives_a_false_certificate(name):
    n_converged = 0
    for seed in range(16):
        rng = np.random.default_rng(seed)
        plain, losses = rng.normal(size=(ROWS, 2)), rng.choice([0, 1, 0.3], ROWS)
        features, options = DISTORTIONS[name](plain, 10 ** (seed * rng.random()))
        if seed % 3 == 0:
            options["sample_weight"] = 10 ** rng.uniform(-12 * (seed % 2) - 1, 0, ROWS)
        if seed % 4 == 0:
            options["offset"] = rng.normal(size=ROWS) * 10 ** rng.uniform(-1, 6)
        C, stored = 10 ** rng.uniform(-4, 1), sparse.csr_array(features) if seed % 2 else features
        solution = split(stored, losses, C, tol=1e-10, max_iter=8, **options)
        rival = solve(features, losses, C, tol=1e-12, max_iter=60, method="bundle", **options)
        ours, theirs = (
            naive.exact_objective(point.theta, features, losses, C, **options)
            for point in (solution, rival)
        )
        assert solution.lower_bound <= min(ours, theirs) * (1 + 1e-13), seed
        assert solution.objective >= ours * (1 - 1e-13), seed
        n_converged += solution.converged
    assert n_converged >= 2  # The mildest distortions.


@pytest.mark.parametrize(
    "convert",
    [lambda X: X.astype(np.float32), np.asfortranarray, lambda X: X.astype(np.float16)[:, ::-1]],
)
def test_the_certificate_is_for_the_features_as_stored(convert):
    features, losses = problems.ordinary(80, 12)
    stored = convert(features)
    exact = solve(np.array(stored, np.float64, order="C"), losses, 1e-2, tol=1e-10, method="bundle")
    assert_agree(split(stored, losses, 1e-2, tol=1e-9), exact)


def test_features_beyond_float32_get_a_float64_copy():
    features, losses = problems.ordinary(40, 20)
    assert_agree(
        split(features * 1e40, losses, 1e79), solve(features, losses, 0.1, method="bundle")
    )


def test_repeated_sparse_entries_are_summed_and_left_in_place():
    features, losses = problems.ordinary(20, 30)
    plain = sparse.csr_array(features)
    entries = (np.repeat(plain.data / 2, 2), np.repeat(plain.indices, 2), 2 * plain.indptr)
    doubled = sparse.csr_array(entries, shape=plain.shape)
    assert_agree(split(doubled, losses), split(features, losses))
    assert doubled.nnz == 2 * plain.nnz


@pytest.mark.parametrize("losses", [[0, 0, 0], [2, 2, 2]])
def test_nothing_to_learn_gives_zero(losses):
    solution = split(np.eye(3), losses)
    assert solution.converged
    assert not solution.theta.any()


@pytest.mark.parametrize("factor", [1e-150, 1e150])
def test_losses_and_C_may_have_any_common_scale(factor):
    features, losses = problems.ordinary(30, 40)
    scaled = split(features, losses * factor, 1e-3 * factor)
    assert scaled.objective / factor == pytest.approx(split(features, losses).objective, rel=1e-4)


def test_features_beyond_float64_stall_with_a_valid_bound():
    features, losses = problems.ordinary(30, 40)
    with pytest.warns(ConvergenceWarning, match="stalled"):
        solution = split(features * 1e200, losses)
    assert solution.lower_bound <= split(features, losses, 1e-6).objective


def test_limits_and_callbacks_end_a_run_with_a_valid_certificate():
    features, losses = problems.ordinary(200, 100)
    whole = split(features, losses, 1e-4)
    assert whole.n_iter > 3

    def stop(progress):
        if progress.n_iter == 2:
            raise StopIteration

    with pytest.warns(ConvergenceWarning):
        early = [
            split(features, losses, 1e-4, **limit) for limit in ({"max_iter": 2}, {"time_limit": 0})
        ]
    early.append(split(features, losses, 1e-4, callback=stop))
    assert [solution.status for solution in early] == ["max_iter", "time_limit", "stopped"]
    assert early[0].objective == early[2].objective == whole.history[1].objective < losses.mean()
    for solution in early:
        assert_agree(whole, solution)


def test_a_warm_start_is_kept():
    features, losses = problems.ordinary(100, 200)
    cold = split(features, losses, 1e-4)
    warm = split(features, losses, 1e-4, theta0=cold.theta)
    assert_agree(warm, cold)
    assert warm.objective <= warm.history[0].objective == pytest.approx(cold.objective)


def test_a_path_agrees_with_single_solves():
    features, losses = problems.ordinary(90, 50)
    options = {"predictions": np.arange(90) % 3, "method": "splitting"}
    for solution in solve_path(features, losses, [1e-1, 1e-2, 1e-2, 1e-4], **options):
        assert_agree(solution, solve(features, losses, solution.C, **options))


def test_threads_share_the_blocks_without_changing_the_answer():
    features, losses = problems.ordinary(3000, 200)
    one, two = (
        split(features, losses, predictions=np.arange(3000) % 40, n_threads=n) for n in (1, 2)
    )
    assert one.converged
    np.testing.assert_array_equal(one.theta, two.theta)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("names", [("l1",), ("bounds",), ("l1", "bounds", *RICHER)])
def test_bounds_and_the_zeros_of_l1_are_exact(storage, names):
    features, losses = problems.ordinary(40, 24)
    options = problems.richer_options(names, 40, 24)
    path = solve_path(
        storage(features), losses, [1, 0.1, 0.01], method="splitting", tol=1e-7, **options
    )
    for solution in path:
        rival = solve(features, losses, solution.C, method="bundle", tol=1e-5, **options)
        assert_agree(solution, rival)
        lower, upper = options.get("bounds", (-np.inf, np.inf))
        weights = np.array(list(solution.weights().values()))
        assert ((lower <= weights) & (weights <= upper)).all()
        assert ((weights == 0) | (weights == lower)).sum() > 3


def working_set_problem(name, seed):
    """Most of its 700 columns end fixed: at zero, at a bound, or at a bound that excludes zero."""
    rng = np.random.default_rng(seed)
    features, losses = problems.ordinary(50, 700, seed)
    features = features * 10 ** rng.uniform(-0.5, 0.5, 700) + rng.normal(size=700)
    lower = rng.choice([-np.inf, 0, 0.002], 700, p=[0.2, 0.6, 0.2])
    options = {
        "l1": {"l1": 0.01},
        "bounds": {"l1": 0.02, "bounds": (lower, np.where(rng.random(700) < 0.3, 0.01, np.inf))},
        "everything": {
            "l1": rng.choice([0, 0.02], 700, p=[0.01, 0.99]),
            "bounds": (lower, None),
            "predictions": np.arange(50) % 2,
            "shared_weights": True,
            **problems.options(["sample_weight", "parts"], 50, seed),
            **problems.richer_options(["offset", "penalty"], 50, 700, seed),
        },
    }
    return features, losses, options[name]


@pytest.mark.parametrize("storage", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("name", ["l1", "bounds", "everything"])
def test_a_working_set_gives_the_full_problems_certificate_at_every_step(name, storage):
    features, losses, options = working_set_problem(name, seed=len(name))
    for solution in solve_path(
        storage(features), losses, [0.1, 0.01], method="splitting", **options
    ):
        rival = solve(features, losses, solution.C, method="bundle", tol=1e-2, **options)
        assert_agree(solution, rival)
        assert max(step.lower_bound for step in solution.history) <= rival.objective
        assert np.mean(np.isin(solution.theta, [0, 0.002])) > 0.8
    exact = naive.exact_objective(solution.theta, features, losses, solution.C, **options)
    assert solution.objective == pytest.approx(exact, rel=1e-12)


def test_a_working_set_finds_a_column_that_only_helps_beside_another():
    """The last column is unrelated to the losses, but cancels the noise in the first."""
    rng = np.random.default_rng(0)
    features, signal = rng.normal(size=(300, 1000)), rng.normal(size=300)
    noise = features[:, -1]
    noise -= (signal > 0.5) * (noise[signal > 0.5].mean() - noise[signal <= 0.5].mean())
    features[:, 0] = 3 * signal + 3 * noise
    solution = split(features, signal > 0.5, l1=0.02)
    assert_agree(solution, solve(features, signal > 0.5, 1e-3, l1=0.02, method="bundle"))
    assert solution.theta[-1] < -solution.theta[0] < 0


def peak_bytes(features, losses, **options):
    split(features[:50], losses[:50], **options)  # Compiles.
    tracemalloc.start()
    try:
        assert split(features, losses, **options).converged
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_sparse_features_are_never_made_dense():
    rng = np.random.default_rng(0)
    features = sparse.random_array((4000, 20_000), density=1e-3, format="csr", rng=rng)
    assert peak_bytes(features, rng.random(4000) < 0.2) < 60 * features.nnz + 200 * 24_000


def test_beyond_its_memory_it_holds_no_gram_matrix_and_no_copy(monkeypatch):
    features, losses = problems.ordinary(1000, 1000)
    monkeypatch.setattr("solver._splitting.method._MOST_BYTES", features.nbytes)
    assert peak_bytes(features, losses, C=1.0) < features.nbytes / 2
