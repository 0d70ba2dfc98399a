"""Each of the bundle's heuristics saves oracle calls on the kind of problem that it is for."""

import numpy as np
import pytest
from scipy import sparse

from solver import SeleRisk, minimize, solve
from solver._optimize.bundle import projected, trials
from solver._optimize.bundle import projected as quadratic
from solver._optimize.bundle import trials as quasi_newton
from solver._risk import curvature
from solver._risk import curvature as operator
from solver._risk import curvature as plan
from solver._risk import oracle as sampled_start
from solver._risk.oracle import SeleOracle
from tests import problems

pytestmark = pytest.mark.filterwarnings("ignore::solver.ConvergenceWarning")


def correlated(n_rows, width, rank):
    """Columns that mostly repeat a few strong directions."""
    features, losses = problems.ordinary(n_rows, width)
    rng = np.random.default_rng(1)
    strong = rng.normal(size=(rank, width)) * np.logspace(0, 1.5, rank)[:, None]
    return {"features": features + rng.normal(size=(n_rows, rank)) @ strong, "losses": losses}


def uneven_sparse():
    rng = np.random.default_rng(0)
    features = sparse.random_array((6000, 500), density=0.02, format="csr", rng=rng)
    losses = problems.errors(features @ rng.normal(size=500), rng)
    return {"features": features * np.logspace(-1, 2, 500), "losses": losses}


def labelled(**options):
    """Labels whose rows lie far apart."""
    problem, rng = correlated(4000, 8, 2), np.random.default_rng(2)
    predictions = rng.integers(0, 12, 4000)
    problem["features"] += 10 * rng.normal(size=(12, 8))[predictions]
    return {**problem, "predictions": predictions, **options}


def plain(n_rows, width):
    return dict(zip(("features", "losses"), problems.ordinary(n_rows, width), strict=True))


def nearly_separable():
    features, _ = problems.ordinary(5000, 20)
    return {"features": features, "losses": features[:, :4].sum(axis=1) > 2, "C": 1e-6}


def uneven_labels():
    """Half of the labels are separable, so their curvature ends far from the first guess."""
    features, losses = problems.ordinary(6000, 10)
    predictions = np.arange(6000) % 10
    losses = np.where(predictions < 5, features[:, 0] > 1, losses)
    return {"features": features, "losses": losses, "predictions": predictions, "C": 1e-6}


def repeated_columns():
    problem = correlated(3000, 10, 3)
    return {
        **problem,
        "features": np.tile(problem["features"], 3) * np.linspace(1, 2, 30),
        "l1": 1e-3,
    }


NO_CURVATURE = (SeleOracle, "curvature", None)
# The problem, how to switch the heuristic off, and the least factor in calls that it must save.
HEURISTICS = {
    "full covariance": (lambda: correlated(3000, 30, 10), (plan, "choose_rank", lambda _: 0), 3),
    "sketch": (lambda: correlated(4000, 400, 30), (plan, "choose_rank", lambda _: 0), 3),
    "diagonal": (uneven_sparse, NO_CURVATURE, 3),
    "sampled start": (lambda: plain(100_000, 5), (sampled_start, "draw", lambda *_: None), 1.2),
    "weights at the kink": (
        nearly_separable,
        (curvature, "weights_at_kink", lambda scores, shares, masses: masses + shares / 6),
        1.2,
    ),
    "renewing the Hessian": (uneven_labels, (quasi_newton, "_LIFETIME_OF_GUESS", 10**6), 1.2),
    "means of labels": (
        labelled,
        (operator.SampledHessian, "_mean_rows", np.zeros((12, 9)) + np.eye(9)[-1]),
        2,
    ),
    "shared weights": (
        lambda: labelled(shared_weights=True),
        (operator.SampledHessian, "_shared_inverse", lambda _, shared, own: lambda v: v / shared),
        1.2,
    ),
    "quasi-Newton points": (lambda: plain(3000, 20), (trials, "_MOST_TRIES", 0), 3),
    "damped points": (lambda: plain(40, 30), (trials, "_has_slowed", lambda gaps: False), 1.2),
    "ADMM for the face": (repeated_columns, (quadratic, "_ADMM_STEPS", 0), 1.5),
}


@pytest.mark.parametrize("name", HEURISTICS)
def test_saves_oracle_calls(name, monkeypatch):
    make, switch_off, factor = HEURISTICS[name]
    problem = {"C": 1e-4, "tol": 1e-5, "method": "bundle", **make()}
    solution = solve(**problem)
    assert solution.converged
    monkeypatch.setattr(*switch_off)
    assert not solve(**problem, max_iter=int(factor * solution.n_iter)).converged


def test_secants_save_calls_with_l1_where_no_hessian_can_be_measured(monkeypatch):
    problem = {"risk": SeleRisk(**correlated(2000, 20, 3)), "theta0": np.zeros(20), "C": 1e-4}
    result = minimize(**problem, l1=1e-3)
    assert result.converged
    monkeypatch.setattr(projected.ProjectedQuasiNewton, "_secants", lambda _: [])
    assert not minimize(**problem, l1=1e-3, max_iter=int(1.5 * result.n_iter)).converged
