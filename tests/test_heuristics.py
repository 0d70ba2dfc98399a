"""The bundle needs few oracle calls on each kind of problem that one of its heuristics is for."""

import numpy as np
import pytest
from scipy import sparse

from solver import SeleRisk, minimize, solve
from tests import problems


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


# Each problem and the most calls. Without the heuristic named, it takes more than that.
HEURISTICS = {
    "full covariance": (lambda: correlated(3000, 30, 10), 14),
    "sketch": (lambda: correlated(4000, 400, 30), 100),
    "diagonal": (uneven_sparse, 40),
    "sampled start": (lambda: plain(100_000, 5), 4),
    "weights at the kink": (nearly_separable, 14),
    "renewing the Hessian": (uneven_labels, 16),
    "means of labels": (labelled, 15),
    "shared weights": (lambda: labelled(shared_weights=True), 15),
    "quasi-Newton points": (lambda: plain(3000, 20), 10),
    "damped points": (lambda: {**plain(40, 30), "tol": 1e-9}, 150),
    "ADMM for the active set": (repeated_columns, 20),
    "shared weights with l1": (lambda: labelled(shared_weights=True, l1=1e-3), 160),
    "pairs on the free weights": (lambda: labelled(bounds=(0, None), C=1e-5), 25),
}


@pytest.mark.parametrize("name", HEURISTICS)
def test_few_oracle_calls(name):
    make, most = HEURISTICS[name]
    assert solve(**{"C": 1e-4, "tol": 1e-5, "method": "bundle", **make()}).n_iter <= most


def test_a_risk_without_curvature_takes_few_calls_with_l1():
    risk = SeleRisk(**correlated(2000, 20, 3))
    assert minimize(risk, np.zeros(20), 1e-4, l1=1e-3).n_iter <= 130
