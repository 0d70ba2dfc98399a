"""`SeleRisk` against the double loop on the explicit design matrix."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from solver import SeleRisk
from solver._base.threads import Threads
from solver._risk.problem import Problem, RiskArguments
from tests import naive, problems


def assert_same(answer, expected, atol=1e-14):
    assert_allclose(answer[0], expected[0], rtol=1e-12)
    assert_allclose(answer[1], expected[1], rtol=0, atol=atol)


def select(problem, rows):
    return {name: values[rows] for name, values in problem.items()}


@problems.examples(150)
@given(problems.tied_problems(), st.data())
def test_equals_the_double_loop_under_ties(problem, data):
    risk = SeleRisk(**problem)
    for theta in (np.zeros(risk.dimension), data.draw(problems.grid_vectors(risk.dimension))):
        assert_same(risk(theta), naive.risk(theta, **problem))


@problems.examples(100)
@given(problems.tied_problems(), st.sampled_from([1.0, 0.1, 1 / 3]), st.data())
def test_every_plane_is_a_lower_bound(problem, step, data):
    risk = SeleRisk(**problem)
    theta, other = (step * data.draw(problems.grid_vectors(risk.dimension)) for _ in range(2))
    value, slope = risk(theta)
    assert value + slope @ (other - theta) <= naive.risk(other, **problem)[0] + 1e-13


@problems.examples(60)
@given(problems.tied_problems(), st.data())
def test_row_order_changes_nothing(problem, data):
    order = data.draw(st.permutations(range(len(problem["losses"]))))
    risk = SeleRisk(**problem)
    theta = data.draw(problems.grid_vectors(risk.dimension))
    assert_same(SeleRisk(**select(problem, list(order)))(theta), risk(theta))


@problems.examples(60)
@given(problems.tied_problems(), st.data())
def test_integer_weights_equal_repeated_rows(problem, data):
    n_rows = len(problem["losses"])
    problem.pop("sample_weight", None)
    fewest = int("predictions" in problem)  # A label that vanished would shorten theta.
    counts = [2, *(data.draw(st.integers(fewest, 3)) for _ in range(n_rows - 1))]
    risk = SeleRisk(**problem, sample_weight=counts)
    theta = data.draw(problems.grid_vectors(risk.dimension))
    repeated = select(problem, np.repeat(np.arange(n_rows), counts))
    assert_same(SeleRisk(**repeated)(theta), risk(theta))


STORAGES = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "sparse": sparse.csr_array,
}


@pytest.mark.parametrize("names", problems.OPTION_SETS, ids=str)
@pytest.mark.parametrize("storage", STORAGES)
def test_every_storage_with_every_option(storage, names):
    features, losses = problems.ordinary(203, 7)
    features[features < -0.5] = 0
    features[:, 2] += 10
    features[5] = [0, 0, 9, 0, 0, 0, 0]
    options = problems.options(names, 203)
    risk = SeleRisk(STORAGES[storage](features), losses, **options)
    theta = np.random.default_rng(0).normal(size=risk.dimension)
    assert_same(risk(theta), naive.risk(theta, features, losses, **options))


@pytest.mark.parametrize("names", [(), ("predictions",)], ids=str)
@pytest.mark.parametrize("storage", ["columns", "strided", "sparse"])
def test_storages_agree_across_tiles_and_blocks(storage, names):
    features, losses = problems.ordinary(5003, 61)
    options = problems.options(names, 5003)
    expected = SeleRisk(features, losses, **options)
    theta = np.random.default_rng(0).normal(size=expected.dimension) / 8
    assert_same(SeleRisk(STORAGES[storage](features), losses, **options)(theta), expected(theta))


@pytest.mark.parametrize("storage", ["rows", "columns", "sparse"])
def test_float32_is_accumulated_in_float64(storage):
    features, losses = problems.ordinary(300, 5)
    features = (features + 100).astype(np.float32)
    theta = np.linspace(-1, 1, 5)
    expected = naive.risk(theta, features.astype(float) - 100, losses)
    assert_same(SeleRisk(STORAGES[storage](features), losses)(theta), expected)


@pytest.mark.parametrize("storage", STORAGES)
def test_a_huge_offset_costs_no_digits(storage):
    features, losses = problems.ordinary(200, 3)
    features = np.round(features * 8) / 8
    theta = np.array([0.3141, -0.7071, 0.5772])
    risk = SeleRisk(STORAGES[storage](features + 2.0**45), losses)
    assert_same(risk(theta), naive.risk(theta, features, losses))


def test_parts_without_weight_are_dropped_and_parts_without_loss_count():
    features, losses = problems.ordinary(30, 2)
    parts, theta = np.repeat([0, 1, 2], 10), np.array([0.5, -1.0])
    losses[parts == 1] = 0
    value, slope = SeleRisk(features[:10], losses[:10])(theta)
    answer = SeleRisk(features, losses, parts=parts, sample_weight=parts != 2)(theta)
    assert value > 0
    assert_same(answer, (value / 2, slope / 2))


def test_many_tiny_parts():
    features, losses = problems.ordinary(120, 3)
    parts, theta = np.random.default_rng(0).integers(0, 70, 120), np.ones(3)
    expected = naive.risk(theta, features, losses, parts=parts)
    assert_same(SeleRisk(features, losses, parts=parts)(theta), expected)


@pytest.mark.parametrize("parts", [None, [0, 0, 0, 1]])
def test_a_large_loss_with_a_tiny_weight_costs_no_digits(parts):
    problem = {
        "features": np.array([[1.0], [0.0], [2.0], [5.0]]),
        "losses": np.array([0.0, 1e-3, 1e9, 0.0]),
        "sample_weight": np.array([0.7, 0.3, 1e-12, 1.0]),
    }
    answer = SeleRisk(**problem, parts=parts or 1)([0.0])
    assert_same(answer, naive.risk(np.zeros(1), **problem, parts=parts), atol=1e-17)


def test_each_answer_is_the_callers_own():
    risk = SeleRisk(*problems.ordinary())
    for theta in (np.zeros(4), np.ones(4)):
        expected = risk(theta)[1].copy()
        risk(theta)[1][:] = 7
        assert_array_equal(risk(theta)[1], expected)


def test_a_theta_changed_in_place_is_a_new_point():
    features, losses = problems.ordinary()
    risk, theta = SeleRisk(features, losses), np.ones(4)
    risk(theta)
    theta[0] = -2
    assert_same(risk(theta), naive.risk(theta, features, losses))


@pytest.mark.parametrize("names", [(), problems.EVERY_OPTION], ids=str)
def test_overflowing_scores_are_an_error_and_leave_the_risk_usable(names):
    features, losses = problems.ordinary()
    options = problems.options(names, 60)
    risk = SeleRisk(features * 10, losses, **options)
    with pytest.raises(ValueError, match="theta is so large"):
        risk(np.full(risk.dimension, 1e308))
    theta = np.ones(risk.dimension)
    assert_same(risk(theta), naive.risk(theta, features * 10, losses, **options))


def test_the_oracle_is_not_fooled_by_a_theta_that_changes_in_place():
    features, losses = problems.ordinary()
    oracle = Problem.check(RiskArguments(features, losses)).build_oracle(Threads(1))
    theta = np.array([1.0, -2.0, 0.5, 3.0])
    first = oracle.cut(theta)
    theta *= -1
    assert oracle.cut(theta).value == pytest.approx(naive.risk(theta, features, losses)[0])
    assert (first.theta == -theta).all()
    theta *= 2
    assert oracle.value(theta) == pytest.approx(naive.risk(theta, features, losses)[0])
