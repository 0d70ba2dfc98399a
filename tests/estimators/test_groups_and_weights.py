"""Groups, weights, splitters, and the routing of metadata."""

import numpy as np
import pytest
import sklearn
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    cross_validate,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from solver.estimators import SelectiveClassifier, UncertaintyRanker, neg_aurc_scorer
from solver.selective import UnmetTargetWarning, aurc, rule_for_risk
from tests.estimators.problems import Echo, Spy, echo_rows, frozen_logistic, noisy_region

QUICK = {"score_model": "linear", "alpha": 0.1, "random_state": 0}


def near_copies(n_groups=200, seed=0):
    """Groups of about 8 rows that share their place and their label, which is a coin toss."""
    rng = np.random.default_rng(seed)
    groups = rng.integers(n_groups, size=8 * n_groups)
    X = rng.normal(size=(n_groups, 4))[groups] + 1e-3 * rng.normal(size=(len(groups), 4))
    return X, rng.integers(2, size=n_groups)[groups], groups


def test_near_copies_certify_nothing_once_their_groups_are_known():
    X, y, groups = near_copies()
    model = SelectiveClassifier(KNeighborsClassifier(1), risk=0.05, confidence=0.95, **QUICK)
    model.set_params(score_model="baseline")
    with pytest.warns(UnmetTargetWarning):
        model.fit(X, y, groups=[f"patient {group}" for group in groups])
    assert not model.accept(X).any()
    assert (model.rule_.certificate.grouped, model.rule_.certificate.n_rows) == (True, 67)


def test_calibrate_counts_groups():
    X, y = noisy_region(900)
    model = SelectiveClassifier(frozen_logistic(), **QUICK).fit(X[:300], y[:300])
    model.set_params(risk=0.3, confidence=0.9).calibrate(
        X[300:], y[300:], groups=np.arange(600) // 3
    )
    assert model.rule_.certificate.n_rows == 200


@pytest.mark.parametrize("cv", [3, GroupKFold(3)])
def test_no_clone_is_asked_about_a_group_that_it_has_seen(cv, monkeypatch):
    X, y, groups = near_copies(60)
    monkeypatch.setattr(Spy, "log", [])
    model = SelectiveClassifier(Spy(), coverage=0.5, cv=cv, extra_columns="all", **QUICK)
    model.fit(np.c_[X, groups], y, groups=groups)
    assert len(Spy.log) > 4
    assert all(not seen & asked for seen, asked in Spy.log)


@pytest.mark.parametrize("score_model", ["auto", "quadratic", "mlp"])
def test_memorizing_groups_is_not_reported_as_a_gain(score_model, monkeypatch):
    if score_model == "mlp":
        pytest.importorskip("torch")
        monkeypatch.setattr("solver.estimators._network._MAX_STEPS", 30)
    X, losses, groups = near_copies(100)
    ranker = UncertaintyRanker(score_model, alpha=0.01, random_state=0).fit(
        X, losses, groups=groups
    )
    assert ranker.validation_aurc_ > 0.8 * ranker.baseline_aurc_


def test_bad_groups_weights_and_splits_are_refused():
    X, y, groups = near_copies(20)
    model = SelectiveClassifier(LogisticRegression(), **QUICK)
    with pytest.raises(ValueError, match="groups has 159 rows"):
        model.fit(X, y, groups=groups[1:])
    with pytest.raises(ValueError, match=r"too few rows .* or groups"):
        model.fit(X, y, groups=0 * groups)
    with pytest.raises(ValueError, match="sample_weight must not be negative"):
        model.fit(X, y, sample_weight=-np.ones(160))
    with pytest.raises(ValueError, match="one group, on both sides"):
        model.set_params(cv=KFold(3)).fit(X, y, groups=groups)
    with pytest.raises(ValueError, match="indices into the 160 rows"):
        model.set_params(cv=[([0, 1], [160])]).fit(X, y)
    with pytest.raises(ValueError, match="sample_weight cannot be used for a guarantee"):
        model.set_params(cv=2, risk=0.1, confidence=0.9).fit(X, y, sample_weight=1 + y)


def test_an_integer_weight_counts_as_repeats_in_the_rule():
    rng = np.random.default_rng(0)
    doubt, weights = rng.uniform(0, 0.5, 200), rng.integers(4, size=200)
    X, y = echo_rows(doubt, rng.random(200) < doubt)
    model = SelectiveClassifier(FrozenEstimator(Echo()), score_model="baseline", risk=0.1)
    model.set_params(confidence=None)
    uncertainty = model.fit(X, y, sample_weight=weights).uncertainty(X).repeat(weights)
    expected = rule_for_risk(uncertainty, y.repeat(weights), 0.1, confidence=None)
    for fitted in (model.rule_, model.calibrate(X, y, sample_weight=weights).rule_):
        assert fitted.threshold == expected.threshold
        assert fitted.tie_probability == pytest.approx(expected.tie_probability)
    assert model.baseline_aurc_ == pytest.approx(aurc(uncertainty, y.repeat(weights)))


@pytest.mark.parametrize("score_model", ["auto", "linear", "mlp"])
def test_the_score_follows_the_heavy_rows(score_model, monkeypatch):
    if score_model == "mlp":
        pytest.importorskip("torch")
        monkeypatch.setattr("solver.estimators._network._MAX_STEPS", 30)
    X, is_heavy = np.random.default_rng(0).uniform(size=(600, 1)), np.arange(600) % 3 == 0
    losses = (X[:, 0] > 0.5) == is_heavy
    ranker = UncertaintyRanker(score_model, alpha=0.01, random_state=0)
    ranker.fit(X, losses, sample_weight=np.where(is_heavy, 50, 1))
    assert -ranker.score(X, losses, sample_weight=is_heavy) < 0.2


@pytest.mark.parametrize("wrap", [lambda m: m, make_pipeline, lambda m: GridSearchCV(m, {}, cv=2)])
@pytest.mark.parametrize("routing", [False, True])
def test_weights_reach_the_model(wrap, routing):
    X, y = noisy_region(200)
    weights, inner = 1 + 9.0 * y, LogisticRegression()
    expected = LogisticRegression().fit(X, y, weights).predict_proba(X)
    with sklearn.config_context(enable_metadata_routing=routing):
        if routing:
            inner.set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        model = SelectiveClassifier(wrap(inner), score_model="baseline", cv=2)
        np.testing.assert_allclose(
            model.fit(X, y, sample_weight=weights).predict_proba(X), expected
        )


def test_groups_reach_a_search_inside():
    X, y, groups = near_copies(40)
    search = GridSearchCV(KNeighborsClassifier(1), {}, cv=GroupKFold(2))
    model = SelectiveClassifier(search, score_model="baseline", cv=2).fit(X, y, groups=groups)
    assert model.estimator_.best_score_ < 0.7


def test_routing_hands_on_groups_unasked_and_weights_on_request():
    X, y = noisy_region(600)
    groups, weights = np.arange(600) // 3, 1.0 + (X[:, 1] > 0)
    model = SelectiveClassifier(
        frozen_logistic(), score_model="baseline", risk=0.4, confidence=0.9, random_state=0
    )
    options = {"cv": GroupKFold(2), "return_estimator": True, "return_indices": True}
    with sklearn.config_context(enable_metadata_routing=True):
        result = cross_validate(model, X, y, params={"groups": groups}, **options)
        assert result["estimator"][0].rule_.certificate.n_rows == 100
        model.set_params(confidence=None).set_fit_request(sample_weight=True)
        params = {"groups": groups, "sample_weight": weights}
        result = cross_validate(model, X, y, params=params, scoring=neg_aurc_scorer, **options)
    areas = result["estimator"][0].baseline_aurc_, -result["test_score"][0]
    for area, rows in zip(
        areas, (result["indices"][side][0] for side in ("train", "test")), strict=True
    ):
        uncertainty, losses = model.fit(X, y).uncertainty(X[rows]), model.losses(X[rows], y[rows])
        assert area == pytest.approx(aurc(uncertainty, losses, sample_weight=weights[rows]))


@pytest.mark.parametrize("scoring", [None, neg_aurc_scorer])
def test_routing_through_a_pipeline_that_ends_in_the_ranker(scoring):
    X = np.random.default_rng(0).uniform(size=(200, 2))
    pipeline = make_pipeline(StandardScaler(), UncertaintyRanker("baseline"))
    search = GridSearchCV(pipeline, {}, cv=2, scoring=scoring)
    with sklearn.config_context(enable_metadata_routing=True):
        assert -search.fit(X, X[:, 0]).best_score_ == pytest.approx(X[:, 0].mean())
        search.fit(X, X[:, 0], certainty=-X[:, 0])
    assert -search.best_score_ == pytest.approx(aurc(X[:, 0], X[:, 0]), rel=0.02)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: VotingClassifier([("only", model), ("none", "drop")], voting="soft"),
        lambda model: StackingClassifier([("only", model)], cv=2),
        lambda model: RFE(model, n_features_to_select=2),
    ],
)
def test_weights_reach_the_members_of_an_ensemble(wrap):
    X, y = noisy_region(200)
    expected = wrap(LogisticRegression()).fit(X, y, sample_weight=1 + 9 * y).predict_proba(X)
    model = SelectiveClassifier(wrap(LogisticRegression()), score_model="baseline", cv=2)
    np.testing.assert_allclose(model.fit(X, y, sample_weight=1 + 9 * y).predict_proba(X), expected)


@pytest.mark.parametrize(
    "wrap",
    [lambda m: m, make_pipeline, lambda m: VotingClassifier([("m", m)]), CalibratedClassifierCV],
)
def test_weights_that_would_not_reach_the_model_are_refused_unless_equal(wrap):
    X, y = noisy_region(300)
    model = SelectiveClassifier(
        wrap(KNeighborsClassifier()), score_model="baseline", random_state=0
    )
    with pytest.raises(ValueError, match="sample_weight would not reach the model"):
        model.fit(X, y, sample_weight=1 + y)
    rule = model.set_params(risk=0.4).fit(X, y).rule_
    assert model.fit(X, y, sample_weight=np.full(300, 2)).rule_ == rule


def test_a_weighted_search_with_two_metrics():
    X, y = noisy_region(200)
    weights, (training, test) = 1.0 + 9 * y, np.split(np.arange(200), 2)
    model = SelectiveClassifier(frozen_logistic(), score_model="baseline")
    scoring = {"area": neg_aurc_scorer, "accuracy": "accuracy"}
    search = GridSearchCV(model, {}, scoring=scoring, refit="area", cv=[(training, test)])
    best = search.fit(X, y, sample_weight=weights).best_estimator_
    assert search.best_score_ == neg_aurc_scorer(
        best, X[test], y[test], sample_weight=weights[test]
    )


def test_equal_weights_still_weaken_the_models_penalty():
    X, y = noisy_region(100)
    model = SelectiveClassifier(LogisticRegression(), score_model="baseline", cv=2)
    expected = LogisticRegression().fit(X, y, sample_weight=np.full(100, 9)).coef_
    np.testing.assert_allclose(
        model.fit(X, y, sample_weight=np.full(100, 9)).estimator_.coef_, expected
    )
