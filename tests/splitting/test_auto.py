"""The choice of `method="auto"`, and its hand-overs. A step of splitting keeps no planes."""

import subprocess
import sys
import time

import numpy as np
import pytest
from scipy import sparse

from solver import ConvergenceWarning, solve, solve_path
from tests import problems


def methods_used(solution):
    names = ["bundle" if step.n_planes else "splitting" for step in solution.history]
    return [name for name, before in zip(names, [None, *names], strict=False) if name != before]


def text(n_rows):
    rng = np.random.default_rng(0)
    features = sparse.random_array((n_rows, 5 * n_rows), density=4 / n_rows, format="csr", rng=rng)
    return features, rng.random(n_rows) < 0.1


def low_rank(n_rows, width, rank):
    features, losses = problems.ordinary(n_rows, rank)
    return features @ np.random.default_rng(1).normal(size=(rank, width)), losses


@pytest.mark.parametrize(
    ("problem", "C", "options", "expected"),
    [
        (problems.ordinary(5000, 20), 1e-5, {}, "bundle"),
        (problems.ordinary(2000, 120), 1e-3, {}, "bundle"),
        (problems.ordinary(100, 300), 1e-3, {}, "splitting"),
        (problems.ordinary(600, 100), 1e-3, {"predictions": np.arange(600) % 20}, "splitting"),
        (low_rank(600, 600, 8), 1e-5, {}, "bundle"),
        (text(1000), 1e-1, {}, "bundle"),
        (text(1000), 1e-5, {}, "splitting"),
        (problems.ordinary(40, 100), 1e-1, {"bounds": (0, 1)}, "splitting"),
    ],
)
def test_it_chooses_by_shape_and_C(problem, C, options, expected):
    solution = solve(*problem, C, **options)
    assert solution.converged
    assert methods_used(solution) == [expected]


def test_a_path_changes_method_as_C_falls():
    path = solve_path(*text(1000), [1e-1, 1e-3, 1e-5])
    assert all(solution.converged for solution in path)
    assert [methods_used(solution) for solution in path[::2]] == [["bundle"], ["splitting"]]


def test_a_slow_bundle_hands_over():
    """The threshold samples evenly spaced rows. Those are blank here, so the problem looks easy."""
    features, losses = problems.ordinary(576, 512)
    features[::6] = 0
    solution = solve(features, losses, 1e-3)
    assert solution.converged
    assert methods_used(solution) == ["bundle", "splitting"]
    assert solution.n_iter < 60


def test_columns_too_small_to_matter_do_not_count_as_freedom():
    features, losses = problems.ordinary(1000, 300)
    assert methods_used(solve(features, losses, 1e-6))[0] == "splitting"
    assert methods_used(solve(features * np.logspace(-6, 1, 300), losses, 1e-6)) == ["bundle"]


def test_the_bundle_finishes_what_uneven_columns_slow_down():
    features, losses = problems.ordinary(120, 40)
    solution = solve(features * np.logspace(-2, 4, 40), losses, 1e-2, tol=1e-8)
    assert solution.converged
    assert sum(not step.n_planes for step in solution.history) < 15


@pytest.mark.parametrize("shape", [(400, 5), (30, 40)])
def test_it_stalls_only_after_both_methods_have(shape):
    features, losses = problems.ordinary(*shape)
    features[:, 0] *= 1e13
    with pytest.warns(ConvergenceWarning, match="stalled"):
        solution, bundle, splitting = (
            solve(features, losses, 1e-4, tol=1e-9, method=name)
            for name in ("auto", "bundle", "splitting")
        )
    assert solution.status == "stalled"
    assert solution.gap <= 2 * min(bundle.gap, splitting.gap)


def test_the_same_input_gives_the_same_bits_however_long_its_steps_take():
    features, losses = problems.ordinary(576, 512)
    features[::6] = 0
    quick = solve(features, losses, 1e-3)
    slow = solve(features, losses, 1e-3, callback=lambda step: step.n_planes and time.sleep(0.01))
    assert len(methods_used(quick)) > 1
    np.testing.assert_array_equal(quick.theta, slow.theta)
    assert quick.lower_bound == slow.lower_bound


@pytest.mark.filterwarnings("ignore::solver.ConvergenceWarning")
@pytest.mark.parametrize(
    ("shape", "C", "tol", "length"), [((2500, 40), 1e-5, 1e-9, 30), ((200, 100), 1e-5, 1e-5, 2)]
)
def test_a_run_in_short_slices_converges(shape, C, tol, length):
    problem, solution = problems.ordinary(*shape), None
    for n_slices in range(1, 40):  # noqa: B007
        solution = solve(*problem, C, tol=tol, max_iter=length, theta0=solution, dual=True)
        if solution.converged:
            break
    assert solution.converged
    assert n_slices > 1


def test_a_tight_tolerance_is_certified():
    features, losses = problems.ordinary(60, 100)
    solution, bundle = (
        solve(features, losses, 1e-2, tol=1e-8, method=m) for m in ("auto", "bundle")
    )
    assert solution.converged
    assert max(solution.lower_bound, bundle.lower_bound) <= min(
        solution.objective, bundle.objective
    )


def test_a_solve_by_the_bundle_loads_none_of_splitting():
    program = """
import sys, numpy as np, solver
rng = np.random.default_rng(0)
solver.solve(rng.normal(size=(300, 30)), rng.random(300) < 0.3, 1e-2)
print(sum("splitting." in name for name in sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "1"
