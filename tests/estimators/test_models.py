"""Ordinary models with odd habits, and the memory that reading a model takes."""

import tracemalloc

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.ensemble import StackingClassifier
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import RadiusNeighborsClassifier, RadiusNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

from solver.estimators import SelectiveClassifier, SelectiveRegressor, UncertaintyRanker
from tests.estimators.problems import Echo, echo_rows, noisy_region
from tests.estimators.test_baseline import baseline


def blobs(n_classes=3, n_rows=300):
    return make_blobs(n_rows, centers=n_classes, cluster_std=4, random_state=0)


def one_against_one():
    return SVC(kernel="linear", decision_function_shape="ovo")


class Wrapper:
    """A user's own, which can pass the decision values on or make them one for each class."""

    def __init__(self, model, convert=lambda values: values):
        self.inner, self.convert, self.classes_ = model, convert, model.classes_

    def predict(self, X):
        return self.inner.predict(X)

    def decision_function(self, X):
        return self.convert(self.inner.decision_function(X))


@pytest.mark.parametrize("n_classes", [3, 4])
def test_one_against_one_inside_wrappers(n_classes):
    X, y = blobs(n_classes)
    bare = one_against_one().fit(X, y)
    expected = baseline(bare, X, y).uncertainty(X)
    selector = RFE(one_against_one(), n_features_to_select=2).fit(X, y)
    for model in (selector, Wrapper(bare), Wrapper(make_pipeline(selector))):
        fitted = baseline(model, X, y)
        assert_allclose(fitted.uncertainty(X), expected)
        assert_allclose([fitted.uncertainty(row[None])[0] for row in X[:9]], expected[:9])


def test_wrappers_that_answer_for_each_class_themselves():
    X, y = blobs()
    signs = np.array([[1, -1, 0], [1, 0, -1], [0, 1, -1]])
    for model in (
        OneVsRestClassifier(one_against_one()).fit(X, y),
        StackingClassifier([("svc", one_against_one())], LinearSVC(), cv=2).fit(X, y),
        Wrapper(one_against_one().fit(X, y), lambda values: values @ signs),
    ):
        expected = -model.decision_function(X)[np.arange(len(X)), model.predict(X)]
        assert_allclose(baseline(model, X, y).uncertainty(X), expected)


@pytest.mark.filterwarnings("ignore:Outlier label", "ignore:invalid value encountered")
@pytest.mark.parametrize(
    "model",
    [
        OneVsRestClassifier(DecisionTreeClassifier(random_state=0)),
        RadiusNeighborsClassifier(outlier_label=-1),
    ],
)
@pytest.mark.parametrize("score_model", ["baseline", "linear"])
def test_a_row_without_an_opinion_is_trusted_least(model, score_model):
    X, y = blobs(n_rows=600)
    model.fit(X[:300], y[:300])
    undecided = ~(model.predict_proba(X) > 0).any(axis=1)
    assert 5 < undecided.sum() < 120
    fitted = SelectiveClassifier(FrozenEstimator(model), score_model=score_model, alpha=0.1)
    fitted.set_params(coverage=0.5, random_state=0).fit(X[300:], y[300:])
    assert_array_equal(fitted.uncertainty(X) == np.inf, undecided)
    assert not fitted.accept(X)[undecided].any()
    assert_array_equal(fitted.losses(X, y), model.predict(X) != y)


@pytest.mark.filterwarnings("ignore:Outlier label")
@pytest.mark.parametrize(
    "loss", [[[0, 1], [5, 0]], lambda truth, said: (truth != said) * (1 + 4 * truth)]
)
def test_an_answer_that_is_no_class_costs_the_most(loss):
    model = RadiusNeighborsClassifier(outlier_label=-1).fit([[0], [5]], [0, 1])
    X, y = np.array([[0], [99], [99]]), [0, 0, 1]
    assert baseline(model, X, y, loss=loss).losses(X, y).tolist() == [0, 1, 5]


@pytest.mark.filterwarnings("ignore:One or more samples have no neighbors")
def test_a_regressor_without_an_opinion():
    model = RadiusNeighborsRegressor().fit([[0], [5]], [1.0, 2.0])
    X, y = np.array([[0], [5], [99]]), [1.0, 4.0, 7.0]
    fitted = baseline(model, X, y, SelectiveRegressor)
    assert fitted.uncertainty(X).tolist() == [0, 0, np.inf]
    assert fitted.losses(X, y).tolist() == [0, 2, 2]


@pytest.mark.parametrize("wrap", [lambda model: model, make_pipeline])
def test_xgboost_and_a_class_with_one_row(wrap):
    X, y = noisy_region(120)
    y = np.append(1, 2 * y[1:])
    for seed in range(4):
        booster = wrap(xgboost.XGBClassifier(n_estimators=3, n_jobs=1))
        model = SelectiveClassifier(booster, score_model="linear", alpha=0.1, cv=2, coverage=0.5)
        model.set_params(calibration_size=0.5, random_state=seed).fit(
            X, y, sample_weight=1 + np.arange(120) / 1000
        )
        assert_array_equal(model.predict_proba(X).argmax(axis=1), model.predict(X))
        assert (model.predict(X) == y).mean() > 0.7


@pytest.mark.parametrize(
    "objective", [{"objective": "binary"}, {"objective": "softmax", "num_class": 3}]
)
def test_a_native_booster_returns_probabilities(objective):
    X, y = blobs(objective.get("num_class", 2))
    settings = objective | {"verbose": -1, "num_threads": 1}
    booster = lightgbm.train(settings, lightgbm.Dataset(X, y), num_boost_round=2)
    for model in (booster, FrozenEstimator(booster)):
        with pytest.raises((TypeError, ValueError), match="predict returns probabilities"):
            SelectiveClassifier(model).fit(X, y)


@pytest.mark.parametrize("needs_bfloat16", [False, True])
def test_bfloat16_reaches_only_a_model_that_reads_it(needs_bfloat16):
    torch = pytest.importorskip("torch")

    class Network(Echo):
        def predict_proba(self, X):
            return X @ torch.eye(2, dtype=torch.bfloat16, requires_grad=True)

    X = torch.tensor([[0.75, 0.25], [0.375, 0.625]], dtype=torch.bfloat16, requires_grad=True)
    fitted = baseline(Network() if needs_bfloat16 else Echo(), X, torch.tensor([0, 0]))
    assert_allclose(fitted.uncertainty(X), [0.25, 0.375])
    if not needs_bfloat16:
        assert_allclose(baseline(Echo(), list(X), [0, 0]).uncertainty(list(X)), [0.25, 0.375])
    assert fitted.losses(X, [0, 0]).tolist() == [0, 1]


def peak_bytes(function, *arguments):
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("score_model", ["baseline", "linear"])
def test_accept_needs_less_memory_than_its_input(score_model):
    X = np.random.default_rng(0).standard_normal((30_000, 300), dtype=np.float32)
    y = X[:, 0] > 0
    model = FrozenEstimator(LogisticRegression().fit(X[:200].astype(float), y[:200]))
    fitted = SelectiveClassifier(model, score_model=score_model, alpha=1, coverage=0.5)
    fitted.fit(X[200:600], y[200:600]).accept(X[:9])
    assert peak_bytes(fitted.accept, X) < X.nbytes
    assert_allclose(fitted.uncertainty(X)[-9:], fitted.uncertainty(X[-9:]))


def distance(truth, predicted):
    return np.abs(truth - predicted)


def test_a_callable_loss_on_many_classes_is_not_tabulated():
    X = np.random.default_rng(0).dirichlet(np.ones(4000), size=20)
    model = SelectiveClassifier(FrozenEstimator(Echo(4000)), score_model="baseline", loss=distance)
    assert peak_bytes(model.fit, X, np.arange(20)) < 4000**2
    expected = (X * distance(np.arange(4000), X.argmax(axis=1)[:, None])).sum(axis=1)
    assert_allclose(model.uncertainty(X), expected)


def test_auto_learns_under_a_callable_loss_on_many_classes():
    X, y = noisy_region(600)

    class Many(Echo):
        def predict_proba(self, X):
            return np.eye(300)[299 * (X[:, 0] > 0)]

    model = SelectiveClassifier(FrozenEstimator(Many(300)), loss=distance, extra_columns="all")
    model.set_params(random_state=0).fit(X, 299 * y)
    assert model.validation_aurc_ < 0.5 * model.baseline_aurc_


def test_a_stack_with_its_default_final_estimator():
    X, y = blobs()
    stack = StackingClassifier([("logistic", LogisticRegression())], cv=2)
    model = SelectiveClassifier(stack, score_model="baseline", cv=2).fit(X, y)
    assert_allclose(model.uncertainty(X), 1 - stack.fit(X, y).predict_proba(X).max(axis=1))


class Margin:
    classes_ = np.arange(2)

    def predict(self, X):
        return (X[:, 1] > 0.5).astype(int)

    def decision_function(self, X):
        return X[:, 1] - 0.5


class Blank(Margin):
    def predict(self, X):
        return np.where(np.isnan(X[:, 1]), None, super().predict(X))


class Value:
    def predict(self, X):
        return X[:, 1]


@pytest.mark.parametrize("model", [Echo(), Margin(), Blank(), Value()], ids=type)
@pytest.mark.parametrize(
    "options", [{}, {"risk": 0.5, "max_loss": 1}, {"cost": 2, "score_model": "linear"}], ids=str
)
def test_a_row_that_the_model_answers_with_nan_is_rejected_alone(model, options):
    X, y = echo_rows(np.linspace(0, 0.4, 200), np.arange(200) % 10 == 0)
    X[[7, 150], 1] = np.nan
    kind = SelectiveRegressor if isinstance(model, Value) else SelectiveClassifier
    fitted = kind(FrozenEstimator(model), **{"score_model": "baseline", "alpha": 1} | options)
    assert np.flatnonzero(~fitted.fit(X, y).accept(X)).tolist() == [7, 150]
    with pytest.raises(ValueError, match="for every row"):
        fitted.fit(X * np.nan, y)


def test_one_long_label_pads_no_other_row():
    X, y = noisy_region(5000)
    labels = ["a" * 20_000, *np.array(["no", "yes"])[y[1:]].tolist()]
    model = SelectiveClassifier(LogisticRegression(), score_model="baseline", coverage=0.5)
    assert peak_bytes(lambda: model.fit(X, labels).predict(X)) < 2e7


def test_many_categories_stay_sparse():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(30, size=(4000, 100))).astype("category")
    ranker = UncertaintyRanker("linear", alpha=10).fit(X[:300], X[0][:300] == 1)
    assert peak_bytes(ranker.fit, X, X[0] == 1) < 4000 * 3000 * 8 / 2


def test_hashed_text_with_many_labels_takes_memory_for_its_entries():
    rng = np.random.default_rng(0)
    X = sparse.random_array((2000, 2**18), density=10 / 2**18, format="csr", rng=rng)
    log = X, rng.random(2000) < 0.2, np.arange(2000) % 300
    ranker = UncertaintyRanker("linear", alpha=0.1)
    assert peak_bytes(lambda: ranker.fit(*log).predict(X, log[2])) < 1e8
