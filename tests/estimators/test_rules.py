"""Targets, the rows that set the rule, and the guarantee."""

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier

from solver.estimators import SelectiveClassifier, SelectiveRegressor
from solver.selective import Rule, UnmetTargetWarning, rule_for_cost, rule_for_risk
from tests.estimators.problems import Echo, Spy, echo_rows, frozen_logistic, noisy_region


def echo(**parameters):
    return SelectiveClassifier(FrozenEstimator(Echo()), score_model="baseline", **parameters)


def test_the_five_line_job():
    X, y = noisy_region(10_000, seed=100)
    n_broken = 0
    for seed in range(5):
        model = SelectiveClassifier(frozen_logistic(), risk=0.05, random_state=seed)
        accepted = model.fit(*noisy_region(4000, seed)).accept(X)
        assert accepted.dtype == bool
        assert accepted.mean() > 0.65
        n_broken += (model.predict(X) != y)[accepted].mean() >= 0.05
    assert n_broken <= 1  # One fit in 20 may break the target; two of five, once in 44 times.


def test_no_target_accepts_everything():
    X, y = noisy_region(100)
    assert echo().fit(abs(X), y).accept(abs(X)).all()


def test_guarantee_holds_for_a_score_that_overfits():
    """Errors are independent of X at 11 %, so any certificate at 10 % is false."""
    rng, certified = np.random.default_rng(0), 0
    model = SelectiveClassifier(
        FrozenEstimator(Echo()), score_model="linear", alpha=0.01, risk=0.1, extra_columns="all"
    )
    with pytest.warns(UnmetTargetWarning):  # noqa: PT031
        for seed in range(40):
            X, y = echo_rows(np.full(300, 0.1), rng.random(300) < 0.11)
            model.set_params(random_state=seed).fit(np.c_[X, rng.normal(size=(300, 60))], y)
            certified += model.rule_ != Rule(-np.inf)
    assert certified <= 5  # Exceeded once in 70 times at a rate of 5 %.


def test_equal_scores_with_many_errors_certify_nothing():
    X, y = echo_rows(np.full(1000, 0.2), np.arange(1000) >= 800)
    with pytest.warns(UnmetTargetWarning) as caught:
        model = echo(risk=0.02, confidence=0.95).fit(X, y)
    assert caught[0].filename == __file__
    assert not model.accept(X).any()


def test_an_early_error_does_not_end_the_search():
    X, y = echo_rows(np.arange(10) / 100, [1] + [0] * 9)
    assert echo(risk=0.1, confidence=None).fit(X, y).accept(X).all()


def test_the_rule_takes_a_little_of_the_first_error():
    X, y = echo_rows(np.arange(6) / 100, [0, 0, 1, 1, 1, 1])
    model = echo(risk=0.05, confidence=None).fit(X, y)
    probabilities = model.rule_.acceptance_probability(model.uncertainty(X))
    np.testing.assert_allclose(probabilities, [1, 1, 0.1 / 0.95, 0, 0, 0])


def test_55_percent_of_100_rows():
    X, y = echo_rows(np.arange(100) / 300, np.zeros(100))
    assert echo(coverage=0.55).fit(X, y).accept(X).sum() == 55


def test_no_errors_at_all_are_all_accepted():
    X, y = echo_rows(np.linspace(0, 0.4, 5000), np.zeros(5000))
    model = echo(risk=0.02, confidence=0.95).set_params(score_model="auto").fit(X, y)
    assert model.score_model_ == "baseline"
    assert model.accept(X).all()


def test_reject_cost():
    doubt = np.linspace(0, 0.49, 500)
    X, y = echo_rows(doubt, np.random.default_rng(0).random(500) < doubt)
    model = echo(cost=0.2).fit(X, y)
    assert model.rule_ == rule_for_cost(model.uncertainty(X), y, 0.2)
    assert 0 < model.accept(X).mean() < 1


def test_random_acceptance_repeats_and_has_its_rate_one_row_at_a_time():
    X = np.random.default_rng(0).normal(size=(300, 2))
    frozen = FrozenEstimator(Ridge().fit(X, X[:, 0]))
    model = SelectiveRegressor(frozen, score_model="baseline", coverage=0.3, random_state=0)
    model.fit(X, X[:, 0])
    np.testing.assert_array_equal(model.accept(X), model.accept(X))
    assert (model.accept(X, random_state=1) != model.accept(X, random_state=2)).any()
    assert np.mean([model.accept(row[None]) for row in X]) == pytest.approx(0.3, abs=0.08)
    assert model.accept(np.zeros((2000, 2))).mean() == pytest.approx(0.3, abs=0.04)


@pytest.fixture
def fitted():
    model = SelectiveClassifier(frozen_logistic(), score_model="linear", alpha=0.01)
    return model.fit(*noisy_region(500))


def test_calibrate_changes_only_the_rule(fitted):
    X, y = noisy_region(1000, seed=1)
    before = fitted.uncertainty(X)
    assert fitted.set_params(risk=0.1, confidence=0.9).calibrate(X, y) is fitted
    assert fitted.rule_ == rule_for_risk(before, fitted.predict(X) != y, 0.1, confidence=0.9)
    np.testing.assert_array_equal(fitted.uncertainty(X), before)
    assert fitted.set_params(risk=None, confidence=None).calibrate(X, y).accept(X).all()


def test_calibrate_refuses_to_certify_on_the_rows_of_fit(fitted):
    with pytest.raises(ValueError, match="rows that fit has seen"):
        fitted.set_params(risk=0.1, confidence=0.9).calibrate(*noisy_region(500))


def test_calibrate_needs_a_fit():
    with pytest.raises(NotFittedError):
        echo(risk=0.1).calibrate(*noisy_region(10))


def test_a_failed_fit_keeps_the_last_one(fitted):
    X, y = noisy_region(50)
    before = fitted.uncertainty(X)
    with pytest.raises(ValueError, match="features"):
        fitted.fit(X[:, :2], y + 5)
    np.testing.assert_array_equal(fitted.uncertainty(X), before)
    assert fitted.classes_.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("parameters", "error", "words"),
    [
        ({"risk": 0.1, "coverage": 0.5}, ValueError, "one of.*risk and coverage"),
        ({"risk": 2}, ValueError, "risk=2 sets no limit"),
        ({"extra_columns": ["age"]}, ValueError, "extra_columns has 'age'"),
        ({"extra_columns": "age"}, TypeError, "extra_columns must be"),
        ({"risk": 0.1, "confidence": 95}, ValueError, "confidence must be less than 1"),
        ({"risk": "2%"}, TypeError, "risk"),
        ({"coverage": 1.5}, ValueError, "coverage"),
        ({"cost": -1}, ValueError, "cost"),
        ({"score_model": "cubic"}, ValueError, "score_model"),
        ({"alpha": 0}, ValueError, "alpha"),
        ({"cv": 1}, ValueError, "cv"),
        ({"calibration_size": 1}, ValueError, "calibration_size"),
        ({"n_jobs": 0}, ValueError, "n_jobs"),
        ({"random_state": "seed"}, ValueError, "random_state"),
        ({"loss": "hinge"}, ValueError, "loss"),
        ({"estimator": LogisticRegression}, TypeError, "estimator must be an object"),
        ({"estimator": Ridge()}, TypeError, "must be a classifier"),
    ],
)
def test_bad_parameters_fail_before_fitting(parameters, error, words, monkeypatch):
    monkeypatch.setattr(Spy, "fit", None)
    with pytest.raises(error, match=words):
        SelectiveClassifier(**{"estimator": Spy(), **parameters}).fit(*noisy_region(50))


@pytest.mark.parametrize("score_model", ["baseline", "linear", "auto"])
def test_the_order_of_the_rows_changes_nothing(score_model):
    X, y = noisy_region(800)
    model = SelectiveClassifier(frozen_logistic(), score_model=score_model, risk=0.2, alpha=0.1)
    rule, scores = model.set_params(random_state=0).fit(X, y).rule_, model.uncertainty(X)
    assert rule.certificate.confidence == 0.95
    order = np.argsort(model.losses(X, y))
    assert model.fit(X[order], y[order]).rule_ == rule
    np.testing.assert_array_equal(model.uncertainty(X), scores)


@pytest.mark.parametrize("has_ids", [False, True])
def test_rows_that_were_logged_five_times_count_once(has_ids):
    rng = np.random.default_rng(0)
    X, y = echo_rows(np.round(rng.uniform(0, 0.2, 600), 1), rng.random(600) < 0.1)
    X, y = np.c_[X, rng.normal(size=600)].repeat(5, axis=0), y.repeat(5)
    model = echo(risk=0.15).fit(np.c_[X, np.arange(3000)] if has_ids else X, y)
    assert model.rule_.certificate.n_rows == 600


@pytest.mark.parametrize("most_copies", [2, 8])
def test_a_model_that_memorizes_retries_certifies_nothing(most_copies):
    rng = np.random.default_rng(0)
    rows = np.arange(400).repeat(rng.integers(2, most_copies + 1, 400))
    X, y = rng.normal(size=(400, 3))[rows], rng.integers(2, size=400)[rows]
    model = SelectiveClassifier(KNeighborsClassifier(1), score_model="baseline", risk=0.3)
    with pytest.warns(UnmetTargetWarning):
        assert not model.set_params(random_state=0).fit(X, y).accept(X).any()


def test_a_few_rows_that_were_logged_twice_are_no_evidence_once_learned():
    X, y = noisy_region(600)
    X, y = np.r_[X, X[:90]], np.r_[y, y[:90]]
    model = SelectiveClassifier(KNeighborsClassifier(1), score_model="baseline", risk=0.5)
    assert model.set_params(random_state=0).fit(X, y).rule_.certificate.n_copies > 25


def test_rows_of_a_discrete_table_recur_honestly():
    rng = np.random.default_rng(0)
    X = rng.integers(8, size=(3000, 3))
    y = (X.sum(axis=1) > 10) ^ (rng.random(3000) < 0.05)
    model = SelectiveClassifier(LogisticRegression(), score_model="baseline", risk=0.1)
    assert model.set_params(random_state=0).fit(X, y).accept(X).all()
