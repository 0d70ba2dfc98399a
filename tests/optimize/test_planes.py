"""The cutting-plane model: its QP against cvxpy, and its bounded memory."""

import cvxpy as cp
import numpy as np
import pytest

from solver import minimize
from solver._optimize.bundle import planes
from solver._optimize.bundle.planes import Model, NonsmoothModel
from solver._optimize.oracle import Plane
from solver._optimize.regularizer import NonsmoothRegularizer, Regularizer
from tests.optimize import risks


def model_minimum(slopes, intercepts, C):
    theta = cp.Variable(slopes.shape[1])
    objective = C / 2 * cp.sum_squares(theta) + cp.max(slopes @ theta + intercepts)
    cp.Problem(cp.Minimize(objective)).solve("CLARABEL")
    return objective.value


def lower_bound(model, tolerance=0.0):
    plane = model.best_plane(1.0, tolerance)
    return plane.intercept + model.regularizer.minimum(plane.slope, plane.slope_error)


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
    intercepts = rng.integers(0, 4, len(slopes)) / 4
    model = Model(Regularizer(C, slopes.shape[1]))
    for plane in zip(slopes, intercepts, strict=True):
        model.planes.add(Plane(*plane))
        bound = lower_bound(model)
    theta = model.minimizer()
    assert bound == pytest.approx(model_minimum(slopes, intercepts, C), rel=1e-6, abs=1e-7)
    assert bound == pytest.approx(
        C / 2 * theta @ theta + max(slopes @ theta + intercepts), rel=1e-9
    )


@pytest.mark.parametrize("C", [10.0, 1e-2])
@pytest.mark.parametrize("kind", SLOPES)
def test_with_l1_and_bounds_the_bound_reaches_the_minimum_of_the_model(kind, C):
    rng = np.random.default_rng(0)
    slopes = SLOPES[kind](rng)
    intercepts, width = rng.integers(0, 4, len(slopes)) / 4, slopes.shape[1]
    penalty, l1 = rng.uniform(0.5, 2, width), rng.choice([0, 0.3], width)
    lower, upper = rng.choice([-9, -0.1, 0, 0.1], width), rng.choice([0.1, 0.5, 9], width)
    model = NonsmoothModel(NonsmoothRegularizer(C, width, penalty, l1=l1, lower=lower, upper=upper))
    for plane in zip(slopes, intercepts, strict=True):
        model.planes.add(Plane(*plane))
        lower_bound(model)
    bounds = [lower_bound(model) for _ in range(10)]  # Each call makes a limited number of rounds.
    theta = cp.Variable(width)
    regularizer = C / 2 * penalty @ cp.square(theta) + l1 @ cp.abs(theta)
    objective = regularizer + cp.max(slopes @ theta + intercepts)
    cp.Problem(cp.Minimize(objective), [lower <= theta, theta <= upper]).solve("CLARABEL")
    assert bounds[-1] == pytest.approx(objective.value, rel=1e-6, abs=1e-7)


def test_a_planes_own_slope_error_survives_mixing():
    model = Model(Regularizer(1.0, 1))
    model.planes.add(Plane(np.array([1.0]), 1.0, 0.5))
    model.planes.add(Plane(np.array([-1.0]), 1.0))
    assert lower_bound(model) == pytest.approx(1 - 0.25**2 / 2)


def test_an_inexact_solution_still_gives_a_bound():
    rng = np.random.default_rng(0)
    slopes, intercepts = rng.normal(size=(40, 10)), rng.uniform(size=40)
    model = Model(Regularizer(0.1, 10))
    for plane in zip(slopes, intercepts, strict=True):
        model.planes.add(Plane(*plane))
    rough, exact = lower_bound(model, 20.0), lower_bound(model)
    assert -np.inf < rough < exact <= model_minimum(slopes, intercepts, 0.1) + 1e-12


def test_aggregation_keeps_the_bound(monkeypatch):
    monkeypatch.setattr(planes, "MOST_PLANES", 12)
    # Orthogonal planes are all active, so none can be dropped as idle.
    model = Model(Regularizer(1.0, 60))
    for count, slope in enumerate(np.eye(60), start=1):
        model.planes.add(Plane(slope, 1.0))
        assert len(model.planes) <= 12
        assert lower_bound(model) == pytest.approx(1 - 1 / (2 * count), rel=1e-12)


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
