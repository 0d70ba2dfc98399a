"""What would void a guarantee is refused, and honest inputs that look alike are not."""

import datetime
import pickle
import uuid
from fractions import Fraction

import lightgbm
import numpy as np
import pytest
import xgboost
from scipy import sparse
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_digits
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.semi_supervised import LabelSpreading
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from solver.estimators import SelectiveClassifier, SelectiveRegressor
from tests.estimators.problems import Echo, echo_rows, noisy_region, uneven_noise

CERTIFIED = {"risk": 0.4, "confidence": 0.95, "score_model": "baseline", "random_state": 0}


def tree():
    return SelectiveClassifier(DecisionTreeClassifier(random_state=0), score_model="baseline", cv=2)


def discrete(n_rows, n_values, seed):
    rng = np.random.default_rng(seed)
    return np.minimum(rng.zipf(1.3, (n_rows, 2)), n_values), rng.integers(2, size=n_rows)


def test_without_a_guarantee_any_rows_may_set_the_rule():
    X, y = noisy_region(100)
    assert tree().fit(X, y).set_params(coverage=1).calibrate(X, y).accept(X).all()


@pytest.mark.parametrize(
    ("first", "change"),
    [
        ({}, {"risk": 0.4, "confidence": 0.95}),
        (CERTIFIED, {"risk": 0.39}),
        (CERTIFIED, {"confidence": 0.99}),
        (CERTIFIED, {"loss": [[0, 1], [1.1, 0]]}),
        ({"coverage": 0.5}, {"coverage": Fraction(3, 5)}),
    ],
)
def test_accept_refuses_a_target_that_the_rule_does_not_meet(first, change):
    X, y = echo_rows(np.linspace(0, 0.4, 200), np.arange(200) > 180)
    model = SelectiveClassifier(FrozenEstimator(Echo()), **{"score_model": "baseline", **first})
    with pytest.raises(ValueError, match=f"before {next(iter(change))} .*changed"):
        model.fit(X, y).set_params(**change).accept(X)
    assert model.calibrate(X, y).accept(X).any()


def test_a_loss_matrix_is_compared_by_value():
    X, y = echo_rows(np.linspace(0, 0.4, 200), np.arange(200) > 180)
    costs = np.array([[0.0, 1], [1, 0]])
    model = SelectiveClassifier(FrozenEstimator(Echo()), loss=costs, **CERTIFIED).fit(X, y)
    assert pickle.loads(pickle.dumps(model)).accept(X).all()
    costs[1, 0] = 9
    with pytest.raises(ValueError, match="loss changed"):
        model.accept(X)


def test_accept_refuses_its_own_regressor_once_refitted():
    X, y = uneven_noise(600)
    model = SelectiveRegressor(Ridge(), risk=1, confidence=None, score_model="baseline")
    assert model.fit(X, y).accept(X).all()
    model.estimator_.fit(X, y)
    with pytest.raises(ValueError, match="refitted"):
        model.accept(X)


@pytest.mark.parametrize("seed", [np.random.RandomState(0), 0])
def test_a_model_that_predicts_at_random_is_refused(seed):
    X, y = np.zeros((2000, 1)), np.arange(2000) % 5 == 0
    dummy = DummyClassifier(strategy="stratified", random_state=seed)
    with pytest.raises(ValueError, match="predicts differently"):
        SelectiveClassifier(FrozenEstimator(dummy.fit(X, y)), **CERTIFIED).fit(X, y)


def test_a_random_confidence_in_fixed_predictions_keeps_its_guarantee():
    rng = np.random.default_rng(0)

    class Dropout(Echo):
        def predict_proba(self, X):
            return X + rng.uniform(0, 0.1, (len(X), 1)) * [-1, 1]

    X, y = echo_rows(np.linspace(0, 0.3, 200), np.arange(200) > 180)
    model = SelectiveClassifier(FrozenEstimator(Dropout()), **CERTIFIED).fit(X, y)
    assert model.accept(X).all()
    assert model.rule_.certificate is not None


def reloaded(model):
    return pickle.loads(pickle.dumps(model))


def test_a_rule_still_meets_a_looser_target():
    X, y = echo_rows(np.linspace(0, 0.4, 200), np.arange(200) > 100)
    model = SelectiveClassifier(FrozenEstimator(Echo()), **CERTIFIED).fit(X, y)
    before = model.accept(X)
    np.testing.assert_array_equal(model.set_params(risk=0.45, confidence=0.9).accept(X), before)


@pytest.mark.parametrize(
    "again",
    [
        lambda X, y: (X[::-1], y[::-1].astype("i4")),
        lambda X, y: (sparse.csr_array(X), y.tolist()),
        lambda X, y: (X[:60].astype("f4"), y[:60]),
        lambda X, y: (X.round(3), y),
        lambda X, y: map(np.concatenate, zip((X[:80], y[:80]), noisy_region(400, 1), strict=True)),
    ],
    ids=["another order", "sparse", "a part", "rounded", "a sixth of the new rows"],
)
def test_calibrate_refuses_rows_that_fit_saw(again):
    X, y = noisy_region(400)
    model = reloaded(tree().fit(X, y).set_params(**CERTIFIED))
    with pytest.raises(ValueError, match="rows that fit has seen"):
        model.calibrate(*again(X, y))
    assert model.rule_.certificate is None
    assert model.calibrate(*noisy_region(400, seed=2)).rule_.certificate.risk == 0.4


def test_a_new_id_column_hides_no_old_row():
    X, y = noisy_region(400)
    model = tree().fit(np.c_[X, np.arange(400)], y).set_params(**CERTIFIED)
    with pytest.raises(ValueError, match="rows that fit has seen"):
        model.calibrate(np.c_[X, np.arange(400, 800)], y)


@pytest.mark.parametrize("n_values", [2, 40, 10**6])
@pytest.mark.parametrize(("n_old", "n_new"), [(2000, 2000), (5000, 50), (50, 5000)])
def test_rows_that_recur_by_chance_pass_and_the_same_rows_do_not(n_values, n_old, n_new):
    X, y = discrete(n_old, n_values, 0)
    model = tree().fit(X, y).set_params(**CERTIFIED | {"risk": 0.95})
    for seed in (1, 2, 3):
        assert model.calibrate(*discrete(n_new, n_values, seed)).rule_.certificate is not None
    with pytest.raises(ValueError, match="rows that fit has seen"):
        model.calibrate(X[::-1], y[::-1])


def test_old_groups_are_refused_but_not_new_groups_with_old_numbers():
    groups = np.arange(400) // 4

    def visit(seed, patients):
        return noisy_region(400, seed)[0], noisy_region(100, patients)[1][groups]

    model = tree().fit(*visit(0, 7), groups=groups).set_params(**CERTIFIED | {"risk": 0.9})
    for patients, ids in ((7, groups), (8, groups + 50.0)):
        for each in (model, reloaded(model)):
            with pytest.raises(ValueError, match="groups that fit has seen"):
                each.calibrate(*visit(1, patients), groups=ids)
    with pytest.raises(ValueError, match="fit had groups"):
        model.calibrate(*visit(1, 8))
    for ids in (groups, groups + 100):
        assert model.calibrate(*visit(1, 8), groups=ids).rule_.certificate.n_rows == 100


@pytest.mark.parametrize(
    ("kind", "as_text"),
    [
        (lambda k: uuid.UUID(int=k**5), str),
        (lambda k: datetime.date.fromordinal(730_000 + k), str),
        (int, lambda k: str(float(k))),
        (lambda k: b"user %d" % k, bytes.decode),
    ],
)
def test_old_groups_are_refused_in_another_type(kind, as_text):
    old, new = ([kind(first + row // 4) for row in range(400)] for first in (500, 900))
    model = tree().fit(*noisy_region(400), groups=old).set_params(**CERTIFIED | {"risk": 0.9})
    later = noisy_region(400, seed=1)
    with pytest.raises(ValueError, match="groups that fit has seen"):
        model.calibrate(*later, groups=list(map(as_text, old)))
    assert model.calibrate(*later, groups=list(map(as_text, new))).rule_.certificate.n_rows == 100


@pytest.mark.parametrize("when", ["in memory", "before saving", "after loading", "after serving"])
@pytest.mark.parametrize(
    ("inner", "method"),
    [
        (DecisionTreeClassifier(random_state=0), "fit"),
        (SGDClassifier(random_state=0), "partial_fit"),
        (xgboost.XGBClassifier(n_estimators=3, n_jobs=1), "fit"),
    ],
)
def test_accept_refuses_a_frozen_model_that_was_refitted(inner, method, when):
    X, y = noisy_region(500, seed=1)
    model = SelectiveClassifier(FrozenEstimator(inner.fit(*noisy_region(300))), **CERTIFIED)
    accepted = model.fit(X, y).accept(X)
    if when.startswith("after"):
        model = reloaded(model)
    if when == "after serving":
        np.testing.assert_array_equal(model.accept(X), accepted)
    getattr(model.estimator_.estimator, method)(*noisy_region(300, seed=2))
    model = reloaded(model) if when == "before saving" else model
    with pytest.raises(ValueError, match="refitted"):
        model.accept(X[:1])
    with pytest.raises(ValueError, match="rows that fit has seen"):
        model.calibrate(X, y)
    assert model.calibrate(*noisy_region(500, seed=3)).accept(X).any()


def forest(kind=ensemble.RandomForestClassifier, **options):
    return kind(n_estimators=20, random_state=0, **options)


@pytest.mark.parametrize(
    "inner",
    [
        forest(),
        forest(min_samples_leaf=5),
        forest(ensemble.ExtraTreesClassifier),
        forest(ensemble.BaggingClassifier, max_features=2),
        forest(ensemble.GradientBoostingClassifier),
        ensemble.HistGradientBoostingClassifier(max_iter=5),
        forest(lightgbm.LGBMClassifier, verbose=-1, n_jobs=1),
        forest(xgboost.XGBClassifier, n_jobs=1),
        CalibratedClassifierCV(forest(), cv=2),
        make_pipeline(StandardScaler(), KNeighborsClassifier()),
        SVC(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_frozen_model_that_shows_its_training_rows_is_refused_them(inner):
    X, y = noisy_region(1600)
    model = SelectiveClassifier(FrozenEstimator(inner.fit(X[:800], y[:800])), **CERTIFIED)
    for rows in (slice(800), slice(700, 100, -1), slice(1100)):
        with pytest.raises(ValueError, match="rows that the model was fitted on"):
            model.fit(X[rows], y[rows])
    for rows in (slice(800, None), slice(800, 900)):
        assert model.fit(X[rows], y[rows]).rule_.certificate is not None
    with pytest.raises(ValueError, match="rows that the model was fitted on"):
        model.calibrate(X[:800], y[:800])


def test_training_rows_show_in_whole_numbers_in_regression_and_in_a_scaler():
    X, y = load_digits(return_X_y=True)
    bounded = CERTIFIED | {"risk": 5, "max_loss": 9}
    for kind, inner in [
        (SelectiveClassifier, forest()),
        (SelectiveRegressor, forest(ensemble.RandomForestRegressor, max_features=8)),
        (SelectiveClassifier, make_pipeline(StandardScaler(), LogisticRegression())),
    ]:
        model = kind(FrozenEstimator(inner.fit(X[::2], y[::2])), **bounded)
        with pytest.raises(ValueError, match="rows that the model was fitted on"):
            model.fit(X[::2], y[::2])
        assert model.fit(X[1::2], y[1::2]).accept(X).any()


@pytest.mark.parametrize("split", ["every other", "at random"])
def test_new_rows_between_the_training_rows_on_a_grid_pass(split):
    rng = np.random.default_rng(0)
    X, y = np.arange(2000.0)[:, None], rng.random(2000) < 0.3
    is_old = np.arange(2000) % 2 == 0 if split == "every other" else rng.random(2000) < 0.8
    for inner in (forest(), DecisionTreeClassifier(), forest(xgboost.XGBClassifier, n_jobs=1)):
        frozen = FrozenEstimator(inner.fit(X[is_old], y[is_old]))
        model = SelectiveClassifier(frozen, **CERTIFIED | {"risk": 0.6})
        assert model.fit(X[~is_old], y[~is_old]).accept(X).any()


@pytest.mark.parametrize(
    ("inner", "form"),
    [
        (forest(ensemble.ExtraTreesClassifier, min_samples_leaf=3), np.asarray),
        (forest(min_samples_leaf=2), lambda X: (4 * X).round()),
        (LabelSpreading(), np.asarray),
        (
            make_pipeline(TfidfVectorizer(), LogisticRegression()),
            lambda X: np.array([f"a{a > 0} b{abs(b):.1f}".replace(".", "") for a, b, _ in X]),
        ),
    ],
    ids=["larger leaves", "whole numbers", "label spreading", "text"],
)
def test_the_whole_training_set_shows_in_counts(inner, form):
    X, y = noisy_region(1600)
    X = form(X)
    model = SelectiveClassifier(FrozenEstimator(inner.fit(X[:800], y[:800])), **CERTIFIED)
    with pytest.raises(ValueError, match="rows that the model was fitted on"):
        model.fit(X[:800], y[:800])
    assert model.fit(X[800:], y[800:]).accept(X).any()


@pytest.mark.parametrize("kind", [ensemble.ExtraTreesRegressor, ensemble.RandomForestRegressor])
def test_a_regression_forest_shows_its_rows_but_not_new_runs_of_the_same_design(kind):
    rng, X = np.random.default_rng(0), np.indices((12, 12, 6)).reshape(3, -1).T
    y, again = X[:, 0] + rng.normal(size=(2, len(X)))
    frozen = FrozenEstimator(forest(kind, min_samples_leaf=2).fit(X, y))
    model = SelectiveRegressor(frozen, **CERTIFIED | {"risk": 5, "max_loss": 9})
    with pytest.raises(ValueError, match="rows that the model was fitted on"):
        model.fit(X, y)
    assert model.fit(X, again).accept(X).any()


@pytest.mark.parametrize(
    ("steps", "rows"),
    [
        ([TfidfVectorizer()], slice(300)),
        ([TfidfVectorizer()], slice(810)),
        ([CountVectorizer(), TfidfTransformer()], slice(800)),
    ],
)
def test_training_texts_show_in_their_words(steps, rows):
    rng, y = np.random.default_rng(0), np.arange(1600) % 2
    words = rng.zipf(1.3, (1600, 6))
    X = np.array([f"is{y[row]} " + " ".join(f"w{k}" for k in words[row]) for row in range(1600)])
    inner = make_pipeline(*steps, LogisticRegression()).fit(X[:800], y[:800])
    model = SelectiveClassifier(FrozenEstimator(inner), **CERTIFIED)
    with pytest.raises(ValueError, match="rows that the model was fitted on"):
        model.fit(X[rows], y[rows])
    assert model.fit(X[800:], y[800:]).accept(X).any()


def test_numbered_groups_with_equal_mean_labels_may_be_the_old_ones():
    rng, y, groups = np.random.default_rng(0), np.arange(600) % 2, np.arange(600) // 2
    first, later = y[:, None] + rng.normal(0, 0.1, (2, 600, 2))
    model = SelectiveClassifier(LogisticRegression(), **CERTIFIED).fit(first, y, groups=groups)
    with pytest.raises(ValueError, match="groups that fit has seen"):
        model.calibrate(later, y, groups=groups)
    assert model.calibrate(later, y, groups=groups + 300).accept(later).any()
