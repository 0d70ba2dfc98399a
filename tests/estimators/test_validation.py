"""Validation says what a score does on new rows, and "auto" falls back to the best simple score."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from solver.estimators import (
    FallbackWarning,
    SelectiveClassifier,
    UncertaintyRanker,
)
from solver.selective import aurc, rule_for_risk
from tests.estimators.problems import Echo, echo_rows, noisy_region


def confident_log(n_rows, seed, power=12):
    """Return a confidence that is the chance of being right, and the errors."""
    rng = np.random.default_rng(seed)
    confidence = 1 - 0.9 * rng.random(n_rows) ** power
    return confidence, rng.random(n_rows) > confidence


@pytest.mark.parametrize("n_values", [20, 300])
def test_pure_noise_is_not_reported_as_a_gain(n_values):
    rng = np.random.default_rng(0)
    X, losses = rng.integers(n_values, size=(1000, 1)), rng.random(1000) < 0.2
    ranker = UncertaintyRanker(random_state=0).fit(X, losses)
    assert ranker.score_model_ == "baseline"
    assert ranker.validation_aurc_ == ranker.baseline_aurc_ == pytest.approx(0.2, abs=0.03)


def test_cross_fitted_outputs_do_not_betray_the_labels():
    """With five rows to a value, a clone's output and the value give away a row's label."""
    X, y = np.arange(600)[:, None] // 5, np.random.default_rng(0).integers(2, size=600)
    selective = SelectiveClassifier(DecisionTreeClassifier(), random_state=0).fit(X, y)
    assert selective.validation_aurc_ > 0.42


def test_real_differences_between_few_values_are_found_and_reported_truly():
    rng = np.random.default_rng(0)
    risks, values = rng.permutation(np.linspace(0, 0.5, 20)), rng.integers(20, size=2000)
    ranker = UncertaintyRanker(random_state=0)
    ranker.fit(values[:, None], rng.random(2000) < risks[values])
    true_area = -ranker.score(values[:, None], risks[values])
    assert true_area < 1.1 * aurc(risks[values], risks[values])
    assert ranker.validation_aurc_ == pytest.approx(true_area, rel=0.3)


@pytest.mark.parametrize(
    "as_X",
    [
        lambda confidence, noise: confidence[:, None],
        lambda confidence, noise: np.c_[noise[:, :9], -100 * confidence],
        lambda confidence, noise: pd.DataFrame({"kind": "a", "p": confidence, "x": noise[:, 0]}),
        lambda confidence, noise: sparse.csr_array(np.c_[noise > 2, confidence]),
    ],
)
def test_few_errors_fall_back_to_the_column_that_ranks_them(as_X):
    def log(n_rows, seed):
        confidence, wrong = confident_log(n_rows, seed)
        noise = np.random.default_rng(seed + 9).normal(size=(n_rows, 80))
        return as_X(confidence, noise), wrong, confidence

    X, wrong, _ = log(200, seed=2)
    with pytest.warns(FallbackWarning, match="the column of X that ranks best"):
        ranker = UncertaintyRanker(random_state=0).fit(X, wrong)
    assert (ranker.score_model_, ranker.alpha_) == ("auto", None)
    X, wrong, confidence = log(2000, seed=1)
    assert -ranker.score(X, wrong) == pytest.approx(aurc(-confidence, wrong), rel=0.02)


def test_a_confidence_that_cannot_be_beaten_is_kept():
    confidence, wrong = confident_log(1000, seed=0)
    noise = np.random.default_rng(1).normal(size=(1000, 3))
    ranker = UncertaintyRanker(random_state=0).fit(noise, wrong, certainty=confidence)
    assert ranker.score_model_ == "baseline"
    np.testing.assert_array_equal(ranker.predict(noise, certainty=confidence), -confidence)
    ranker.fit(np.c_[noise, confidence], wrong)
    assert -ranker.score(np.c_[noise, confidence], wrong) == aurc(-confidence, wrong)


@pytest.mark.parametrize("scale", [1, 100])
def test_auto_builds_on_a_logged_confidence(scale):
    def log(n_rows, seed):
        confidence, wrong = confident_log(n_rows, seed, power=6)
        X = np.random.default_rng(seed + 9).uniform(size=(n_rows, 2))
        return X, wrong | ((X[:, 0] > 0.8) & (X[:, 1] > 0.5)), scale * confidence

    X, wrong, certainty = log(1200, seed=0)
    ranker = UncertaintyRanker(random_state=0).fit(X, wrong, certainty=certainty)
    X, wrong, certainty = log(3000, seed=1)
    alone = min(aurc(-certainty, wrong), aurc((X[:, 0] > 0.8) & (X[:, 1] > 0.5), wrong))
    assert -ranker.score(X, wrong, certainty=certainty) < 0.6 * alone


def test_certainty_is_checked():
    confidence, wrong = confident_log(500, seed=0)
    X, ranker = np.zeros((500, 1)), UncertaintyRanker("baseline")
    with pytest.raises(ValueError, match="certainty looks reversed"):
        ranker.fit(X, wrong, certainty=1 - confidence)
    with pytest.raises(ValueError, match="certainty is needed"):
        ranker.fit(X, wrong, certainty=confidence).predict(X)
    with pytest.raises(ValueError, match="certainty must be None"):
        ranker.fit(X, wrong).predict(X, certainty=confidence)


def test_few_labels_all_go_to_the_baseline():
    confidence, wrong = confident_log(300, seed=0)
    X, y = echo_rows((1 - confidence) / 2, wrong)
    model = SelectiveClassifier(FrozenEstimator(Echo()), risk=0.02, confidence=0.95).fit(X, y)
    assert model.rule_ == rule_for_risk(model.uncertainty(X), wrong, 0.02, confidence=0.95)
    assert model.rule_.certificate.level == pytest.approx(0.05)


def test_a_model_that_refuses_the_validations_fewer_rows_is_still_fitted():
    X, y = noisy_region(100)
    model = SelectiveClassifier(KNeighborsClassifier(70), score_model="linear", random_state=0)
    assert model.fit(X, y).score_model_ == "linear"
    assert np.isnan(model.validation_aurc_)
    with pytest.warns(FallbackWarning, match="Too few rows to validate"):
        assert model.set_params(score_model="auto").fit(X, y).score_model_ == "baseline"


@pytest.mark.parametrize("score_model", ["linear", "quadratic"])
def test_a_score_that_overfits_is_not_reported_as_a_gain(score_model):
    rng = np.random.default_rng(0)
    X, losses = rng.normal(size=(200, 60 if score_model == "linear" else 10)), np.arange(200) % 2
    ranker = UncertaintyRanker(score_model, alpha=1e-3, random_state=0).fit(X, losses)
    assert -ranker.score(X, losses) < 0.3
    assert ranker.validation_aurc_ == pytest.approx(0.5, abs=0.1)


def test_trees_that_add_nothing_cost_little_coverage():
    confidence, wrong = confident_log(2000, seed=0)
    X, y = echo_rows((1 - confidence) / 2, wrong)
    model = SelectiveClassifier(FrozenEstimator(Echo()), risk=0.02, random_state=0).fit(X, y)
    assert model.rule_.certificate.level == pytest.approx(0.05)
    alone = rule_for_risk(X[:, 1], wrong, 0.02).accept(X[:, 1])
    assert model.accept(X).mean() > alone.mean() - 0.03
