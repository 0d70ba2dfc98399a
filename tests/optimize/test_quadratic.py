"""The quadratic model that gives directions under l1 and bounds, against cvxpy."""

import cvxpy as cp
import numpy as np
import pytest

from solver._optimize.bundle import projected as quadratic
from solver._optimize.bundle.projected import SecantHessian
from solver._optimize.certificate import CutPoint
from solver._optimize.oracle import Cut
from solver._optimize.regularizer import NonsmoothRegularizer


@pytest.mark.parametrize("scale", [0.2, 1.0, 5.0])
@pytest.mark.parametrize("has_exact_inverse", [True, False])
def test_admm_reaches_the_minimizer(has_exact_inverse, scale, monkeypatch):
    rng, ones, C, l1 = np.random.default_rng(0), np.ones(8), 0.1, 0.3
    root = rng.normal(size=(8, 8))
    hessian = SecantHessian([(step, root @ root.T @ step) for step in rng.normal(size=(6, 8))])
    hessian.has_exact_inverse = has_exact_inverse
    regularizer = NonsmoothRegularizer(C, 8, l1=l1 * ones, lower=-0.2 * ones, upper=ones)
    point = CutPoint(Cut(0.1 * ones, 1.0, rng.normal(size=8), 0.0), regularizer)
    monkeypatch.setattr(quadratic, "_ADMM_STEPS", 2000)
    model = quadratic.NonsmoothQuadratic(point, regularizer, hessian, scale)

    theta = cp.Variable(8)
    matrix = (C * np.eye(8) + [hessian.matvec(unit) for unit in np.eye(8)]) / scale
    curved = cp.quad_form(theta - point.theta, cp.psd_wrap(matrix)) / 2
    objective = cp.Minimize(curved + point.gradient @ theta + l1 * cp.norm1(theta))
    cp.Problem(objective, [theta >= -0.2, theta <= 1]).solve("CLARABEL")
    np.testing.assert_allclose(model._admm(point.theta, hessian), theta.value, atol=1e-5)
