"""Every kind of loss, and the test that certifies it."""

import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.metrics import zero_one_loss

from solver.estimators import SelectiveClassifier, SelectiveRegressor
from solver.selective import aurc, rule_for_risk
from tests.estimators.problems import Echo, echo_rows, frozen_logistic, noisy_region, uneven_noise

COSTS = np.array([[0, 1], [5, 0]])


def by_table(truth, predicted):
    return COSTS[truth, predicted]


def classifier(loss, **parameters):
    return SelectiveClassifier(
        FrozenEstimator(Echo()), score_model="baseline", loss=loss, **parameters
    )


def regressor(**parameters):
    frozen = FrozenEstimator(Ridge().fit(*uneven_noise(300, seed=9)))
    return SelectiveRegressor(frozen, random_state=0, **parameters)


@pytest.mark.parametrize(
    "loss", [COSTS, COSTS.tolist(), by_table, pd.DataFrame(COSTS).iloc[::-1, ::-1]]
)
def test_costs_are_indexed_true_then_predicted(loss):
    X, y = np.array([[0.9, 0.1], [0.9, 0.1], [0.1, 0.9]]), [0, 1, 0]
    assert classifier(loss).fit(X, y).losses(X, y).tolist() == [0, 5, 1]


def test_auto_ranks_by_cost():
    X, y = noisy_region(3000, seed=1)
    plain, costly = (
        SelectiveClassifier(frozen_logistic(), loss=loss, random_state=0).fit(*noisy_region(1500))
        for loss in ("zero_one", [[0, 1], [30, 0]])
    )
    losses = costly.losses(X, y)
    assert aurc(costly.uncertainty(X), losses) < 0.8 * aurc(plain.uncertainty(X), losses)


@pytest.mark.parametrize(
    ("loss", "max_loss", "declared"),
    [
        ("zero_one", None, {}),
        ([[0, 3], [3, 0]], None, {"loss_values": [0, 3]}),
        # The sample shows only the small cost, but the large one can occur.
        ([[0, 4], [1, 0]], None, {"max_loss": 4}),
        (np.not_equal, None, {}),
        (
            lambda truth, predicted: (truth != predicted) * (1 + 3 * predicted),
            4,
            {"max_loss": 4},
        ),
        (np.not_equal, 2, {"max_loss": 2}),
    ],
)
def test_the_test_fits_the_losses_that_can_occur(loss, max_loss, declared):
    doubt = np.linspace(0, 0.49, 3000)
    X, y = echo_rows(doubt, np.random.default_rng(0).random(3000) < doubt)
    model = classifier(loss, risk=0.15, confidence=0.95, max_loss=max_loss).fit(X, y)
    uncertainty, losses = model.uncertainty(X), model.losses(X, y)
    assert model.rule_ == rule_for_risk(uncertainty, losses, 0.15, confidence=0.95, **declared)
    assert 0 < model.accept(X).mean() < 1


def test_a_new_label_is_an_error_of_the_model_or_has_no_cost():
    X, y = echo_rows([0.1, 0.2], [0, 1])
    assert classifier("zero_one").fit(X, y).losses(X, [0, 7]).tolist() == [0, 1]
    with pytest.raises(ValueError, match="label 7, for which the loss matrix has no row"):
        classifier(COSTS).fit(X, y).losses(X, [0, 7])


@pytest.mark.parametrize(
    ("loss", "words"),
    [
        (np.ones((3, 3)), "2 x 2 matrix"),
        (-COSTS, "not negative"),
        ([[0, np.nan], [1, 0]], "finite"),
        (zero_one_loss, "one loss per row"),
        (np.subtract, "must not be negative"),
    ],
)
def test_bad_losses(loss, words):
    with pytest.raises(ValueError, match=words):
        classifier(loss).fit(*echo_rows([0.1, 0.2], [0, 1]))


@pytest.mark.parametrize(
    ("loss", "formula"),
    [
        ("absolute_error", np.abs),
        ("squared_error", np.square),
        (lambda truth, predicted: np.maximum(truth - predicted, 0), lambda e: np.maximum(e, 0)),
    ],
)
def test_regression_losses_are_learned(loss, formula):
    model = regressor(loss=loss).fit(*uneven_noise(800))
    X, y = uneven_noise(3000, seed=1)
    losses = formula(y - model.predict(X))
    np.testing.assert_array_equal(model.losses(X, y), losses)
    assert aurc(model.uncertainty(X), losses) < 1.2 * aurc(X[:, 1], losses)


@pytest.mark.parametrize(
    "parameters",
    [
        {"loss": lambda truth, predicted: abs(truth - predicted) > 0.3},
        {"loss": lambda truth, predicted: np.minimum(abs(truth - predicted), 1), "max_loss": 1},
    ],
)
def test_certified_regression(parameters):
    model = regressor(score_model="linear", risk=0.1, confidence=0.95, **parameters)
    model.fit(*uneven_noise(3000))
    X, y = uneven_noise(10_000, seed=1)
    accepted = model.accept(X)
    assert accepted.mean() > 0.3
    assert model.losses(X, y)[accepted].mean() < 0.1


def test_a_regressor_certifies_only_with_a_true_bound():
    X, y = uneven_noise(200)
    with pytest.raises(ValueError, match=r"needs max_loss.*confidence=None"):
        regressor(risk=0.1).fit(X, y)
    with pytest.raises(ValueError, match="max_loss"):
        regressor(score_model="baseline", risk=0.1, confidence=0.9, max_loss=0.2).fit(X, y)


def test_calibrate_certifies_the_current_loss():
    doubt = np.linspace(0, 0.49, 2000)
    X, y = echo_rows(doubt, np.random.default_rng(0).random(2000) < doubt)
    target = {"risk": 0.5, "confidence": 0.9}
    model = classifier("zero_one").fit(X, y).set_params(loss=COSTS, **target).calibrate(X, y)
    assert model.rule_ == rule_for_risk(model.uncertainty(X), 5 * y, max_loss=5, **target)


@pytest.mark.parametrize("seed", range(6))
def test_one_loss_above_the_bound_is_refused_wherever_its_row_falls(seed):
    X, y = uneven_noise(100)
    y[0] += 100
    model = regressor(score_model="linear", alpha=1, risk=5, confidence=0.9, max_loss=10)
    with pytest.raises(ValueError, match="max_loss"):
        model.set_params(random_state=seed).fit(X, y)


def test_a_callable_loss_is_not_bounded_by_the_classes_that_were_seen():
    X, y = echo_rows(np.linspace(0, 0.4, 200), np.arange(200) > 180)
    model = classifier(lambda truth, predicted: abs(truth - predicted), risk=0.2)
    with pytest.raises(ValueError, match=r"needs max_loss.*confidence=None"):
        model.fit(X, y)
    assert model.set_params(max_loss=2).fit(X, y).rule_.certificate.max_loss == 2
    assert model.set_params(max_loss=None, confidence=None).fit(X, y).accept(X).all()
