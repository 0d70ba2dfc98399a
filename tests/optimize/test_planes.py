"""The cutting-plane model: its QP against cvxpy, and its bounded memory."""

import cvxpy as cp
import numpy as np
import pytest

from solver import minimize
from solver._optimize.bundle import planes
from tests.optimize import risks


def model_minimum(slopes, offsets, C):
    theta = cp.Variable(slopes.shape[1])
    objective = C / 2 * cp.sum_squares(theta) + cp.max(slopes @ theta + offsets)
    cp.Problem(cp.Minimize(objective)).solve("CLARABEL")
    return objective.value


SLOPES = {
    "few dimensions": lambda rng: rng.normal(size=(40, 3)),
    "many dimensions": lambda rng: rng.normal(size=(30, 80)),
    "one dimension": lambda rng: rng.normal(size=(20, 1)),
    "repeated": lambda rng: rng.integers(-1, 2, (40, 2)) * 1.0,
    "low rank": lambda rng: rng.normal(size=(40, 2)) @ rng.normal(size=(2, 30)),
    "nearly parallel": lambda rng: 1 + 1e-9 * rng.normal(size=(30, 5)),
    "zero first": lambda rng: np.vstack([np.zeros((3, 4)), rng.normal(size=(20, 4))]),
}


@pytest.mark.parametrize("C", [10.0, 1e-3])
@pytest.mark.parametrize("kind", SLOPES)
def test_the_bound_is_the_minimum_of_the_model(kind, C):
    rng = np.random.default_rng(0)
    slopes = SLOPES[kind](rng)
    offsets = rng.integers(0, 4, len(slopes)) / 4
    model = planes.Planes(slopes.shape[1])
    for slope, offset in zip(slopes, offsets, strict=True):
        model.add(slope, offset)
        bound = model.lower_bound(C, 1.0, 0.0)
    theta = model.minimizer(C)
    assert bound == pytest.approx(model_minimum(slopes, offsets, C), rel=1e-6, abs=1e-7)
    assert bound == pytest.approx(C / 2 * theta @ theta + max(slopes @ theta + offsets), rel=1e-9)


def test_an_inexact_solution_still_gives_a_bound():
    rng = np.random.default_rng(0)
    slopes, offsets = rng.normal(size=(40, 10)), rng.uniform(size=40)
    model = planes.Planes(10)
    for slope, offset in zip(slopes, offsets, strict=True):
        model.add(slope, offset)
    rough, exact = model.lower_bound(0.1, 1.0, 20.0), model.lower_bound(0.1, 1.0, 0.0)
    assert -np.inf < rough < exact <= model_minimum(slopes, offsets, 0.1) + 1e-12


def test_aggregation_keeps_the_bound(monkeypatch):
    monkeypatch.setattr(planes, "MOST_PLANES", 12)
    # Orthogonal planes are all active, so none can be dropped as idle.
    model = planes.Planes(60)
    for count, slope in enumerate(np.eye(60), start=1):
        model.add(slope, 1.0)
        assert len(model) <= 12
        assert model.lower_bound(1.0, 1.0, 0.0) == pytest.approx(1 - 1 / (2 * count), rel=1e-12)


@pytest.mark.parametrize("method", ["auto", "textbook"])
def test_converges_with_fewer_planes_than_dimensions(monkeypatch, method):
    monkeypatch.setattr(planes, "MOST_PLANES", 12)
    data = risks.svm_data(60, 30)
    result = minimize(risks.hinge(data), np.zeros(30), 0.3, tol=1e-3, method=method)
    assert result.converged
    assert result.n_iter > 12
    assert max(progress.n_planes for progress in result.history) == 12
    assert result.lower_bound <= risks.svm_by_cvxpy(data, 0.3)[1] <= result.objective


def test_idle_planes_are_dropped():
    scales = np.linspace(1, 3, 8)

    def bowl(theta):
        return 1 + scales @ (theta - 1) ** 2, 2 * scales * (theta - 1)

    result = minimize(bowl, np.zeros(8), 1e-3, tol=1e-9, method="textbook")
    assert result.converged
    assert max(progress.n_planes for progress in result.history) < result.n_iter / 2
