"""The choice of `method="auto"`, and its hand-overs. A step of splitting keeps no planes."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

from solver import solve, solve_path
from solver._splitting import auto, iteration
from tests import problems


def methods_used(solution):
    names = ["bundle" if step.n_planes else "splitting" for step in solution.history]
    return [name for name, before in zip(names, [None, *names], strict=False) if name != before]


def text(n_rows):
    rng = np.random.default_rng(0)
    features = sparse.random_array((n_rows, 5 * n_rows), density=4 / n_rows, format="csr", rng=rng)
    return features, rng.random(n_rows) < 0.1


@pytest.mark.parametrize(
    ("problem", "C", "options", "expected"),
    [
        (problems.ordinary(5000, 20), 1e-5, {}, "bundle"),
        (problems.ordinary(2000, 120), 1e-3, {}, "bundle"),
        (problems.ordinary(100, 300), 1e-3, {}, "splitting"),
        (problems.ordinary(600, 100), 1e-3, {"predictions": np.arange(600) % 20}, "splitting"),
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


def test_a_slow_bundle_hands_over(monkeypatch):
    monkeypatch.setattr(auto.Auto, "_prefers_splitting", lambda *_: False)
    solution = solve(*problems.ordinary(200, 300), 1e-3)
    assert solution.converged
    assert methods_used(solution) == ["bundle", "splitting"]
    assert solution.n_iter < 60


@pytest.mark.parametrize("fault", ["stands still", "gives no numbers"])
def test_splitting_that_fails_hands_over(fault, monkeypatch):
    monkeypatch.setattr(iteration, "RELAXATION", 0.0 if fault == "stands still" else np.nan)
    solution = solve(*problems.ordinary(40, 100), 1e-2)
    assert solution.converged
    assert methods_used(solution)[0] == "splitting"
    assert methods_used(solution)[-1] == "bundle"


def test_the_bundle_finishes_what_uneven_columns_slow_down():
    features, losses = problems.ordinary(120, 40)
    solution = solve(features * np.logspace(-2, 4, 40), losses, 1e-2, tol=1e-8)
    assert solution.converged
    assert methods_used(solution)[0] == "splitting"
    assert sum(not step.n_planes for step in solution.history) < 15


def test_a_tight_tolerance_is_certified():
    features, losses = problems.ordinary(60, 100)
    solution, bundle = (
        solve(features, losses, 1e-2, tol=1e-8, method=m) for m in ("auto", "bundle")
    )
    assert solution.converged
    assert max(solution.lower_bound, bundle.lower_bound) <= min(
        solution.objective, bundle.objective
    )


def test_a_solve_by_the_bundle_compiles_none_of_splitting():
    program = """
import numpy as np, solver
from solver._splitting import block_kernels, cholesky, prox_kernels
kernels = [k for m in (block_kernels, cholesky, prox_kernels) for k in vars(m).values()]
rng = np.random.default_rng(0)
solver.solve(rng.normal(size=(300, 30)), rng.random(300) < 0.3, 1e-2)
print(*(len(kernel.signatures) for kernel in kernels if hasattr(kernel, "signatures")))
"""
    counts = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert len(counts) > 10
    assert set(counts) == {"0"}
