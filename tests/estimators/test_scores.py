"""What the learned scores find, and when they give way to the baseline."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.datasets import load_digits, make_moons
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import LinearSVC

from solver import solve
from solver.estimators import (
    FallbackWarning,
    SelectiveClassifier,
    SelectiveRegressor,
    UncertaintyRanker,
    neg_aurc_scorer,
)
from solver.selective import aurc
from tests.estimators.problems import Echo, echo_rows, frozen_logistic, noisy_region, uneven_noise


def ratio_to_baseline(estimator, learn, test, selective=SelectiveClassifier, **parameters):
    model = selective(estimator, random_state=0, **parameters).fit(*learn)
    parameters["score_model"] = "baseline"
    baseline = selective(estimator, random_state=0, **parameters).fit(*learn)
    return model, neg_aurc_scorer(model, *test) / neg_aurc_scorer(baseline, *test)


@pytest.mark.parametrize("score_model", ["auto", "linear", "quadratic", "mlp"])
def test_every_learned_score_finds_the_noisy_region(score_model):
    if score_model == "mlp":
        pytest.importorskip("torch")
    # On this many rows, the validation AURC has a standard error of about 7 %.
    learn, test = noisy_region(6000), noisy_region(4000, seed=1)
    model, ratio = ratio_to_baseline(frozen_logistic(), learn, test, score_model=score_model)
    assert ratio < 0.5
    assert model.score_model_ == score_model
    assert model.alpha_ > 0
    assert model.validation_aurc_ == pytest.approx(-neg_aurc_scorer(model, *test), rel=0.3)
    assert model.validation_aurc_ < 0.6 * model.baseline_aurc_


@pytest.mark.parametrize(
    "estimator",
    [LinearSVC(), GaussianNB(), RandomForestClassifier(10, max_depth=2, random_state=0)],
)
def test_auto_with_cross_fitting(estimator):
    learn, test = (make_moons(n, noise=0.2, random_state=n) for n in (800, 3000))
    assert ratio_to_baseline(estimator, learn, test, cv=3)[1] < 0.7


def test_auto_with_ten_classes_and_probabilities_of_zero():
    X, y = load_digits(return_X_y=True)
    own, learn, test = np.split(np.random.default_rng(0).permutation(len(y)), [200, 900])
    frozen = FrozenEstimator(RandomForestClassifier(10, random_state=0).fit(X[own], y[own]))
    assert ratio_to_baseline(frozen, (X[learn], y[learn]), (X[test], y[test]))[1] < 0.6


def test_auto_keeps_a_baseline_that_cannot_be_beaten():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 5))
    y = rng.random(4000) < expit(4 * X[:, 0])
    frozen = FrozenEstimator(LogisticRegression().fit(X[:3000], y[:3000]))
    model = SelectiveClassifier(frozen, random_state=0).fit(X[3000:], y[3000:])
    assert (model.score_model_, model.alpha_) == ("baseline", None)
    assert model.validation_aurc_ == model.baseline_aurc_


@pytest.mark.parametrize(("score_model", "errors"), [("auto", 19), ("auto", 99), ("linear", 0)])
def test_too_few_errors_fall_back_with_a_warning_at_the_caller(score_model, errors):
    X, y = echo_rows(np.linspace(0.01, 0.4, 100), np.arange(100) < errors)
    model = SelectiveClassifier(FrozenEstimator(Echo()), score_model=score_model)
    with pytest.warns(FallbackWarning, match="Too few errors.*baseline") as caught:
        model.fit(X, y)
    assert caught[0].filename == __file__
    assert model.score_model_ == "baseline"
    np.testing.assert_allclose(model.uncertainty(X), X[:, 1])
    assert model.validation_aurc_ == model.baseline_aurc_ == aurc(X[:, 1], y)


def test_linear_is_the_per_prediction_score_on_standardized_features():
    X, y = noisy_region(400)
    frozen = frozen_logistic()
    model = SelectiveClassifier(frozen, score_model="linear", alpha=0.05).fit(X, y)
    features, labels = (X - X.mean(axis=0)) / X.std(axis=0), frozen.predict(X)
    exact = solve(features, labels != y, 0.05, predictions=labels, tol=1e-7)
    assert model.alpha_ == 0.05
    np.testing.assert_allclose(model.uncertainty(X), exact.uncertainty(features, labels), atol=0.1)


def test_quadratic_sees_a_product_that_linear_cannot():
    X = np.random.default_rng(0).normal(size=(1000, 2))
    losses = X[:, 0] * X[:, 1] > 0.5
    linear, quadratic = (UncertaintyRanker(m).fit(X, losses) for m in ("linear", "quadratic"))
    assert -quadratic.score(X, losses) < 1.05 * aurc(losses, losses) < -linear.score(X, losses) / 2


def test_quadratic_refuses_wide_data():
    with pytest.raises(ValueError, match="at most 200 columns"):
        UncertaintyRanker("quadratic").fit(np.eye(201), np.arange(201))


@pytest.mark.parametrize("score_model", ["auto", "linear"])
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_and_offsets_do_not_matter(score_model, unit):
    (X, y), (X_test, y_test) = uneven_noise(500), uneven_noise(2000, seed=1)
    frozen = FrozenEstimator(Ridge().fit(X, unit * y))
    model = SelectiveRegressor(frozen, score_model=score_model, random_state=0).fit(X, unit * y)
    losses = model.losses(X_test, unit * y_test)
    best = aurc(X_test[:, 1], losses)
    assert aurc(model.uncertainty(X_test), losses) < 1.15 * best
    ranker = UncertaintyRanker(score_model, random_state=0).fit(
        X + 1.7e9, model.losses(X, unit * y)
    )
    assert -ranker.score(X_test + 1.7e9, losses) < 1.15 * best


@pytest.mark.parametrize("target", [{}, {"risk": 0.2, "calibration_size": 0.5}])
def test_a_rows_score_does_not_depend_on_its_batch(target):
    model = SelectiveClassifier(frozen_logistic(), random_state=0, **target)
    X, _ = noisy_region(9000, seed=1)
    whole = model.fit(*noisy_region(400)).uncertainty(X)
    assert model.score_model_ == "auto"
    for rows in (slice(5, 6), slice(8900, None)):
        np.testing.assert_allclose(model.uncertainty(X[rows]), whole[rows], atol=1e-12)


def test_many_classes_in_few_rows_draw_no_warning_from_the_trees():
    y = np.where(np.arange(60) % 2, np.arange(60), 0)
    X = np.eye(60)[np.zeros(60, dtype=int)]
    model = SelectiveClassifier(FrozenEstimator(Echo(60)), random_state=0).fit(X, y)
    assert model.baseline_aurc_ == pytest.approx(0.5, abs=0.05)
