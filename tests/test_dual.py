"""The duals prove `lower_bound`, by a check that shares nothing with the solver."""

import dataclasses
import itertools
import pickle
import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse

from solver import Solution, solve, solve_path
from tests.naive_dual import draw, proven_bound

pytestmark = pytest.mark.filterwarnings("ignore::solver.ConvergenceWarning")

OPTIONS = "sample_weight parts predictions shared_weights offset penalty l1 bounds standardize"
COMBINATIONS = [
    names for size in range(10) for names in itertools.combinations(OPTIONS.split(), size)
    if "shared_weights" not in names or "predictions" in names
]  # fmt: skip


def stop_at_third(progress):
    if progress.n_iter == 3:
        raise StopIteration


EXITS = [
    {},
    {"max_iter": 1},
    {"max_iter": 4, "tol": 1e-12},
    {"time_limit": 0},
    {"callback": stop_at_third, "tol": 1e-12},
]


def assert_proves(solution, features, losses, options, number=float):
    bound = proven_bound(solution.dual, features, losses, solution.C, options, number)
    assert bound == pytest.approx(solution.lower_bound, rel=1e-9, abs=1e-11)


@pytest.mark.parametrize("method", ["auto", "bundle", "splitting", "textbook"])
def test_every_combination_of_options_on_every_exit(method):
    for seed, names in enumerate(COMBINATIONS):
        features, losses, options = draw(seed, 40, 3, names)
        given = sparse.csr_array(features) if seed % 3 == 0 else features
        run = {"max_iter": 40, **EXITS[seed % len(EXITS)]}
        C = (10.0, 1e-1, 1e-2, 1e-3)[seed // 5 % 4]
        solution = solve(given, losses, C, **options, **run, method=method, dual=True)
        assert_proves(solution, features, losses, options)


@pytest.mark.parametrize("method", ["bundle", "splitting"])
def test_small_problems_in_exact_rationals(method):
    exact = [names for names in COMBINATIONS if "standardize" not in names]
    for seed, names in list(enumerate(exact))[::7]:
        features, losses, options = draw(seed, 9, 2, names)
        solution = solve(features, losses, 1e-2, **options, method=method, dual=True)
        assert_proves(solution, features, losses, options, Fraction)


@pytest.mark.parametrize("method", ["bundle", "splitting"])
def test_each_solution_of_a_path(method):
    features, losses, options = draw(0, 200, 30, ["l1"])
    for run in ({}, {"callback": stop_at_third, "tol": 1e-12}):
        path = solve_path(
            features, losses, [1e-3, 1, 1e-2], **options, **run, method=method, dual=True
        )
        for solution in path:
            assert_proves(solution, features, losses, options)


@pytest.mark.parametrize("losses", [np.zeros(30), np.full(30, 0.3)])
@pytest.mark.parametrize("names", [(), ("offset",), ("parts", "bounds")])
def test_nothing_to_learn(losses, names):
    features, _, options = draw(1, 30, 3, names)
    assert_proves(solve(features, losses, 0.1, **options, dual=True), features, losses, options)


def test_a_stall():
    features, losses, _ = draw(2, 60, 4, ())
    features[:, 0] *= 1e12
    solution = solve(features, losses, 1e-6, tol=0, method="bundle", dual=True)
    assert solution.status == "stalled"
    bound = proven_bound(solution.dual, features, losses, 1e-6, {})
    assert bound >= solution.lower_bound  # Which allows for the large column's rounding.


def test_a_start_from_a_sample_of_the_rows():
    features, losses, _ = draw(3, 60_000, 3, ())
    assert_proves(solve(features, losses, 1e-4, dual=True), features, losses, {})


def test_merged_planes_in_memory_that_does_not_grow_with_them(monkeypatch):
    monkeypatch.setattr("solver._optimize.bundle.planes.MOST_PLANES", 12)
    features, losses, _ = draw(4, 100, 60, ())
    solution = solve(features, losses, 1e-4, method="bundle", max_iter=300, dual=True)
    assert solution.n_iter > 100
    assert_proves(solution, features, losses, {})


def test_memory_grows_with_the_rows_and_not_with_the_planes():
    features, losses, _ = draw(5, 20_000, 20, ())
    peaks = []
    for dual in (True, False, True):  # The first may compile.
        tracemalloc.start()
        solution = solve(features, losses, 1e-3, method="textbook", max_iter=60, dual=dual)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert solution.history[-1].n_planes > 30
    assert peaks[2] - peaks[1] < 80 * len(losses)


def test_asking_for_them_changes_nothing_else(tmp_path):
    features, losses, _ = draw(6, 300, 5, ())
    plain, solution = (solve(features, losses, 1e-3, dual=dual) for dual in (False, True))
    assert plain.dual is None
    assert (plain.theta == solution.theta).all()
    assert plain.lower_bound == solution.lower_bound
    assert solution.dual.up.dtype == solution.dual.down.dtype == np.float64
    copy = pickle.loads(pickle.dumps(solution))
    assert (copy.dual.up == solution.dual.up).all()
    assert (copy.dual.down == solution.dual.down).all()
    solution.save(tmp_path / "score")
    assert Solution.load(tmp_path / "score").dual is None
    with pytest.raises(TypeError, match="dual must be True or False"):
        solve(features, losses, 1e-3, dual="auto")


def tampered(dual, losses):
    up, down = dual.up, dual.down
    moved = np.zeros(len(up))
    moved[np.argmax(up / np.where(losses > 0, losses, np.inf))] = up.sum()
    yield dataclasses.replace(dual, up=1.5 * up, down=1.5 * down)
    yield dataclasses.replace(dual, down=down * (1 + 1e-6))
    yield dataclasses.replace(dual, up=moved)
    yield dataclasses.replace(dual, down=moved)
    yield dataclasses.replace(dual, up=down)
    yield dataclasses.replace(dual, up=-up, down=-down)


def test_the_check_refuses_duals_that_were_tampered_with():
    features, losses, _ = draw(7, 200, 4, ())
    for dual in tampered(solve(features, losses, 1e-2, dual=True).dual, losses):
        with pytest.raises(AssertionError):
            proven_bound(dual, features, losses, 1e-2, {})


@pytest.mark.parametrize("method", ["bundle", "splitting"])
@pytest.mark.parametrize("names", COMBINATIONS[::29])
def test_a_converged_run_resumes_at_once(method, names):
    features, losses, options = draw(8, 150, 8, names)
    first = solve(features, losses, 1e-3, **options, method=method, dual=True)
    again = solve(features, losses, 1e-3, **options, method=method, theta0=first, dual=True)
    assert again.converged
    assert again.n_iter <= 2
    assert_proves(again, features, losses, options)


def test_a_run_in_slices_keeps_its_bound_and_converges():
    features, losses, _ = draw(9, 150, 80, ())
    whole = solve(features, losses, 1e-4, method="bundle")
    assert whole.n_iter > 90
    slices = [None]
    while len(slices) < 30 and not (slices[-1] and slices[-1].converged):
        options = {"method": "bundle", "max_iter": 30, "dual": True, "theta0": slices[-1]}
        slices.append(solve(features, losses, 1e-4, **options))
    for before, after in itertools.pairwise(slices[1:]):
        # Checking the duals costs an allowance for rounding, which the next steps more than repay.
        assert after.history[0].lower_bound == pytest.approx(before.lower_bound, rel=1e-10)
        assert after.lower_bound >= before.lower_bound or after.converged
    assert slices[-1].converged


@pytest.mark.parametrize("names", [(), ("parts", "sample_weight"), ("offset", "predictions")])
def test_foreign_duals_never_give_a_false_bound(names):
    features, losses, options = draw(10, 80, 4, names)
    other_features, other_losses, other_options = draw(11, 80, 4, names)
    minimum = solve(features, losses, 1e-2, **options, tol=1e-10).objective
    honest = solve(features, losses, 1e-2, **options, dual=True)
    starts = [
        solve(features, 3 * losses, 1e-2, **options, dual=True),
        solve(features, losses / 3, 1e-2, **options, dual=True),
        solve(features, other_losses, 1e-2, **options, dual=True),
        solve(other_features / 100, losses, 1e-2, **options, dual=True),
        solve(features, losses, 10.0, **other_options, dual=True),
        solve(features[:50], losses[:50], 1e-2, dual=True),
        *(dataclasses.replace(honest, dual=dual) for dual in tampered(honest.dual, losses)),
        dataclasses.replace(honest, dual=dataclasses.replace(honest.dual, up=np.full(80, np.nan))),
        dataclasses.replace(honest, lower_bound=10.0),
    ]
    for start, steps in itertools.product(starts, (1, 1000)):
        solution = solve(features, losses, 1e-2, **options, theta0=start, max_iter=steps, dual=True)
        assert solution.lower_bound <= minimum
        assert_proves(solution, features, losses, options)
