"""`minimize` on risks that the user supplies."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from solver import ConvergenceWarning, Result, SeleRisk, Solution, minimize, solve
from solver._optimize.bundle.method import Bundle
from solver._optimize.certificate import Certificate
from solver._optimize.loop import Settings, Termination
from solver._optimize.oracle import Plane
from solver._optimize.regularizer import Regularizer
from solver._optimize.user_risk import UserRisk
from tests import problems
from tests.optimize import risks

METHODS = ["auto", "textbook"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("C", [1.0, 1e-2, 1e-5])
def test_trains_a_linear_svm_as_cvxpy_does(C, method):
    data = risks.svm_data()
    theta, optimum = risks.svm_by_cvxpy(data, C)
    result = minimize(risks.hinge(data), np.zeros(8), C, tol=1e-7, method=method)
    assert isinstance(result, Result)
    assert not isinstance(result, Solution)
    assert result.converged
    assert result.gap <= 1e-7 * result.objective
    assert result.lower_bound - 1e-14 <= optimum <= result.objective + 1e-10
    assert np.linalg.norm(theta) > 0.1
    assert np.linalg.norm(result.theta - theta) <= np.sqrt(2 * (result.gap + 1e-10) / C)


def test_the_textbook_method_tries_the_minimizer_of_its_model():
    tried = []

    def risk(theta):
        tried.append(theta[0])
        return risks.distance_to(0.3)(theta)

    minimize(risk, [0.0], 0.25, method="textbook")
    assert tried == pytest.approx([0.0, 4.0, 0.3])


@pytest.mark.parametrize("method", METHODS)
def test_a_risk_may_be_negative(method):
    slope = np.array([3.0, -4.0])
    result = minimize(lambda theta: (slope @ theta - 7, slope), [1, 1], 2.0, method=method)
    assert result.converged
    assert result.lower_bound - 1e-13 <= -7 - 25 / 4 <= result.objective + 1e-13
    assert result.gap <= 1e-4 * abs(result.objective)


def test_a_flat_risk_gives_zero():
    result = minimize(lambda theta: (2.0, [0, 0]), [1, -1], 1.0)
    assert result.converged
    assert_array_equal(result.theta, [0, 0])


def test_takes_a_sele_risk():
    features, losses = problems.ordinary()
    result = minimize(SeleRisk(features, losses), np.zeros(4), 0.01, tol=1e-8)
    assert result.objective == pytest.approx(solve(features, losses, 0.01, tol=1e-8).objective)


def test_the_risk_may_overwrite_its_argument_and_reuse_its_output():
    hinge, buffer, theta0 = risks.hinge(risks.svm_data()), np.empty(8), np.ones(8)

    def untidy(theta):
        value, buffer[:] = hinge(theta)
        theta[:] = np.nan
        return value, buffer

    assert_array_equal(minimize(untidy, theta0, 0.1).theta, minimize(hinge, theta0, 0.1).theta)
    assert_array_equal(theta0, 1)


@pytest.mark.filterwarnings("ignore::solver.ConvergenceWarning")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("start", [-1e6, -1e9, -1e12, 1e15, -1e15, 1e100])
def test_a_far_start_does_not_lift_the_bound(start, method):
    result = minimize(risks.distance_to(0.3), [start], 1.0, tol=1e-9, method=method)
    assert result.lower_bound <= 0.3**2 / 2 + 1e-15
    assert result.converged or abs(start) > 1e15


def test_an_overflowing_start_is_an_error():
    with pytest.raises(ValueError, match="theta0"):
        minimize(risks.distance_to(0.3), [1e200], 1.0)


@pytest.mark.filterwarnings("ignore::solver.ConvergenceWarning")
@pytest.mark.parametrize("tol", [1e-4, 1e-10])
def test_a_float32_risk_is_certified_only_to_its_own_precision(tol):
    data = risks.svm_data().astype(np.float32)
    hinge = risks.hinge(data)
    result = minimize(lambda theta: hinge(theta.astype(np.float32)), np.zeros(8), 0.01, tol=tol)
    assert result.converged == (tol == 1e-4)
    assert result.lower_bound <= risks.svm_by_cvxpy(data.astype(float), 0.01)[1]


def test_cancellation_inside_a_convex_risk_is_not_taken_for_concavity():
    rng = np.random.default_rng(0)
    data = rng.normal(size=(30, 5))
    targets = data @ rng.normal(size=5)
    gram, moments = data.T @ data, data.T @ targets

    def squared_error(theta):
        value = theta @ gram @ theta - 2 * moments @ theta + targets @ targets
        return value, 2 * (gram @ theta - moments)

    result = minimize(squared_error, np.zeros(5), 1e-8)
    assert np.abs(data @ result.theta - targets).max() < 1e-5


def test_a_minimum_of_zero_is_found_and_the_warning_explains_the_relative_gap():
    with pytest.warns(ConvergenceWarning, match="If the minimum is 0"):
        result = minimize(risks.distance_to(0.0), [1.0, 0.3, 2.0], 1.0)
    assert result.lower_bound <= 0 <= result.objective < 1e-12


@pytest.mark.parametrize(
    ("answer", "error", "message"),
    [
        ((1.0, [1.0]), ValueError, r"subgradient .* shape \(1,\)"),
        ((1.0, [[1.0], [1.0]]), ValueError, r"subgradient .* shape \(2, 1\)"),
        (([1.0, 2.0], [1.0, 1.0]), ValueError, "must be one number"),
        ((1j, [1.0, 1.0]), TypeError, "complex"),
        ((None, [1.0, 1.0]), TypeError, "value that risk returned"),
        (1.0, TypeError, r"must return \(value, subgradient\)"),
    ],
)
def test_a_bad_answer_is_an_error(answer, error, message):
    answers = iter([(1.0, [1.0, 1.0]), answer])
    with pytest.raises(error, match=message):
        minimize(lambda theta: next(answers), [0.0, 0.0], 1.0)


HINGE = risks.hinge(risks.svm_data())
WRONG_RISKS = {
    "concave": lambda theta: (-theta @ theta, -2 * theta),
    "wrong sign": lambda theta: (HINGE(theta)[0], -HINGE(theta)[1]),
    "too steep": lambda theta: (HINGE(theta)[0], 3 * HINGE(theta)[1]),
    "too flat": lambda theta: (HINGE(theta)[0], HINGE(theta)[1] / 3),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", WRONG_RISKS)
def test_a_plane_above_a_value_is_an_error(name, method):
    with pytest.raises(ValueError, match=r"not convex, or its subgradient is wrong.* call \d+"):
        minimize(WRONG_RISKS[name], np.full(8, 0.1), 0.01, method=method)


def test_one_huge_value_does_not_hide_later_contradictions():
    def slope_too_steep(theta):
        return ((theta - 1) ** 2).sum() + 1, 3 * (theta - 1)

    with pytest.raises(ValueError, match="not convex"):
        minimize(slope_too_steep, np.zeros(2), 1e-10, method="textbook")


@pytest.mark.parametrize("error", [ZeroDivisionError, StopIteration, RuntimeError])
def test_an_exception_in_the_risk_reaches_the_caller(error):
    def risk(theta):
        if theta.any():
            raise error
        return 1.0, [1.0]

    with pytest.raises(error):
        minimize(risk, [0.0], 1.0)


NON_FINITE = {
    "value that risk returned in call 1 has NaN": (np.nan, [1.0, 1.0]),
    "value that risk returned in call 1 has infinity": (np.inf, [1.0, 1.0]),
    "subgradient that risk returned in call 1 has NaN": (1.0, [1.0, np.nan]),
}


@pytest.mark.parametrize("message", NON_FINITE)
def test_a_non_finite_answer_is_an_error_only_at_theta0(message):
    with pytest.raises(ValueError, match=message):
        minimize(lambda theta: NON_FINITE[message], [0.0, 0.0], 1.0)
    with pytest.warns(ConvergenceWarning, match="NaN or infinity even after stepping back"):
        result = minimize(lambda t: NON_FINITE[message] if t.any() else (1.0, [1, 1]), [0, 0], 1.0)
    assert (result.status, result.objective) == ("stalled", 1.0)
    assert result.lower_bound == pytest.approx(0.0, abs=1e-14)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("exp", [np.exp, np.vectorize(math.exp)], ids=["numpy", "raising"])
@pytest.mark.parametrize(("level", "C"), [(3e3, 1e-3), (3e3, 1.0), (1e6, 1e-2)])
def test_steps_back_from_an_overflow_at_a_point_of_its_own(level, C, exp, method):
    rng = np.random.default_rng(0)
    data = np.column_stack([np.ones(50), rng.normal(size=(50, 2))])
    counts = rng.poisson(level * np.exp(data @ [0, 0.2, -0.1]))

    def poisson(theta):
        rates = exp(data @ theta)
        return np.mean(rates - counts * (data @ theta)), (rates - counts) @ data / 50

    theta = np.array([np.log(level), 0, 0])
    for _ in range(20):  # Newton's method.
        hessian = data.T * np.exp(data @ theta) @ data / 50 + C * np.eye(3)
        theta -= np.linalg.solve(hessian, poisson(theta)[1] + C * theta)
    optimum = poisson(theta)[0] + C / 2 * theta @ theta
    result = minimize(poisson, np.zeros(3), C, tol=1e-7, method=method)
    assert result.converged
    assert result.lower_bound <= optimum <= result.objective + 1e-12 * abs(optimum)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ((None, [0.0], 1.0), "risk"),
        ((HINGE, [], 1.0), "theta0"),
        ((HINGE, [np.nan], 1.0), "theta0"),
        ((HINGE, np.zeros((2, 4)), 1.0), "theta0"),
        ((HINGE, np.zeros(8), 0), "C"),
    ],
)
def test_bad_arguments_are_named(arguments, name):
    with pytest.raises((TypeError, ValueError), match=f"^{name} "):
        minimize(*arguments)


def test_a_tiny_first_slope_does_not_make_ordinary_points_look_steep():
    result = minimize(lambda theta: (np.exp(-theta[0]), -np.exp(-theta)), [250.0], 0.1, max_iter=30)
    assert result.converged
    assert result.objective == pytest.approx(0.32691, rel=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_a_steep_risk_is_certified_where_bounds_keep_it_finite(seed):
    rng = np.random.default_rng(seed)
    data = 30 * rng.normal(size=(200, 5))
    counts = rng.poisson(np.exp(data @ rng.normal(size=5) / 90))

    def poisson(theta):
        rates = np.exp(data @ theta)
        return np.mean(rates - counts * (data @ theta)), (rates - counts) @ data / 200

    boxed, free = (minimize(poisson, np.zeros(5), 1e-3, bounds=b) for b in [(-1, 1), None])
    assert boxed.converged
    assert boxed.objective == pytest.approx(free.objective, rel=2e-4)


def test_the_bundle_takes_up_a_plane_that_came_without_a_better_point():
    regularizer, oracle = Regularizer(1.0, 1), UserRisk(risks.distance_to(0.3), 1)
    bundle, certificate = Bundle(oracle, regularizer), Certificate(oracle, regularizer, None)
    certificate.offer(*bundle.step_at(np.array([0.4]), certificate)[:2])
    certificate.offer(None, Plane(np.array([-0.3]), 0.09))
    termination = Termination(certificate, Settings(), None)
    assert next(bundle.steps(certificate, termination)).n_planes == 3
