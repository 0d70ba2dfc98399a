"""Certificates against exact rational arithmetic, where float64 runs out of digits."""

import numpy as np
import pytest

from solver import solve
from solver._risk.oracle import SeleOracle
from tests import naive, problems

ROWS = 8
PARTS = np.arange(ROWS) % 2
FIRST_ROW = (np.arange(ROWS) == 0)[:, None]
# Each makes a problem hard by a factor `big`, and may fix some options.
DISTORTIONS = {
    "scale": lambda X, big: (X * [big, 1], {}),
    "offset": lambda X, big: (X + np.array([big, 0]), {}),
    "offset with predictions": lambda X, big: (X + big, {"predictions": np.zeros(ROWS, int)}),
    "offset by part": lambda X, big: (X + big * PARTS[:, None], {"parts": PARTS}),
    "collinear": lambda X, big: (X + big * np.sin(np.arange(ROWS))[:, None], {}),
    "outlier": lambda X, big: (np.where(FIRST_ROW, X * big, X), {}),
}
RUNS = [
    {"tol": 1e-9, "max_iter": 80},
    {"tol": 1e-3, "max_iter": 20, "method": "textbook"},
    {"tol": 1e-9, "max_iter": 2},
]


@pytest.mark.filterwarnings("ignore::solver.ConvergenceWarning")
@pytest.mark.parametrize("name", DISTORTIONS)
def test_no_exit_gives_a_false_certificate(name):
    for seed in range(30):
        rng = np.random.default_rng(seed)
        plain, losses = rng.normal(size=(ROWS, 2)), rng.choice([0, 1, 0.3], ROWS)
        features, options = DISTORTIONS[name](plain, 10 ** rng.uniform(3, 15))
        if seed % 3 == 0:
            options["sample_weight"] = 10 ** rng.uniform(-12 * (seed % 2) - 1, 0, ROWS)
        C = 10 ** rng.uniform(-6, 1)
        solutions = [solve(features, losses, C, **options, **run) for run in RUNS]
        # The exact F of any point is at least the minimum, and the plain optimum is often close.
        points = [*solutions, solve(plain, losses, C, **options, tol=1e-10)]
        exact = [naive.exact_objective(p.theta, features, losses, C, **options) for p in points]
        rounding = 1e-13 * naive.exact_objective(0 * points[0].theta, plain, losses, C, **options)
        for solution, objective, run in zip(solutions, exact, RUNS, strict=False):
            assert solution.lower_bound <= min(exact) + rounding, (seed, run)
            if solution.converged:
                assert objective - min(exact) <= run["tol"] * objective + rounding, (seed, run)


@pytest.mark.filterwarnings("ignore::solver.ConvergenceWarning")
@pytest.mark.parametrize("name", DISTORTIONS)
def test_nor_does_any_option(name):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        plain, losses = rng.normal(size=(ROWS, 2)), rng.choice([0, 1, 0.3], ROWS)
        features, options = DISTORTIONS[name](plain, 10 ** rng.uniform(0, 12))
        names = rng.choice(["offset", "shared_weights", "penalty", "l1", "bounds"], 3)
        options |= problems.richer_options(names, ROWS, 2, seed)
        if "offset" in options:
            options["offset"] *= 10 ** rng.uniform(0, 12 * (seed % 2))
        C = 10 ** rng.uniform(-6, 1)
        solutions = [solve(features, losses, C, **options, **run) for run in RUNS]
        exact = [naive.exact_objective(s.theta, features, losses, C, **options) for s in solutions]
        for solution, objective in zip(solutions, exact, strict=True):
            rounding = 1e-13 * max(objective, 1)
            assert solution.lower_bound <= min(exact) + rounding, seed
            assert solution.objective >= objective - rounding, seed


@pytest.mark.parametrize("options", [{}, {"method": "textbook"}, {"l1": 0.01}], ids=str)
@pytest.mark.parametrize("lift", [0.05, 1e-8])
def test_planes_above_the_risk_raise_and_certify_nothing(monkeypatch, lift, options):
    honest = SeleOracle.plain_cut

    def lifted(oracle, theta):
        cut = honest(oracle, theta)
        return cut._replace(intercept=cut.intercept + lift)

    monkeypatch.setattr(SeleOracle, "plain_cut", lifted)
    with pytest.raises(RuntimeError, match=r"Internal error.*lower bound .* exceeds the objective"):
        solve(*problems.ordinary(300), 1e-3, tol=0, **options)
