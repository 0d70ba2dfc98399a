"""Ordinary models with odd habits, and the memory that reading a model takes."""

import tracemalloc

import lightgbm
import numpy as np
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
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

from solver.estimators import SelectiveClassifier, SelectiveRegressor, _tasks
from solver.estimators._tasks import Classification
from tests.estimators.problems import Echo, noisy_region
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
        model.set_params(calibration_size=0.5, random_state=seed).fit(X, y)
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


def test_weights_follow_the_row_that_stands_in_for_a_class():
    X, y = noisy_region(60)
    task = Classification("zero_one", np.arange(3), None)
    model = task.fit(xgboost.XGBClassifier(n_jobs=1), X, 2 * y, sample_weight=1.0 + 99 * y)
    assert model.classes_.tolist() == [0, 1, 2]
    assert (model.predict(X)[y == 1] == 2).all()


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


def test_an_error_in_a_later_block_names_its_row():
    X = np.tile([0.9, 0.1], (9000, 1))
    fitted = baseline(Echo(), X[:9], np.arange(9) % 2)
    X[8765, 1] = np.nan
    with pytest.raises(ValueError, match="at row 8765"):
        fitted.accept(X)


def distance(truth, predicted):
    return np.abs(truth - predicted)


def test_a_callable_loss_on_many_classes_is_not_tabulated():
    X = np.random.default_rng(0).dirichlet(np.ones(4000), size=20)
    model = SelectiveClassifier(FrozenEstimator(Echo(4000)), score_model="baseline", loss=distance)
    assert peak_bytes(model.fit, X, np.arange(20)) < 4000**2
    expected = (X * distance(np.arange(4000), X.argmax(axis=1)[:, None])).sum(axis=1)
    assert_allclose(model.uncertainty(X), expected)


def test_without_a_table_the_losses_and_the_opinions_are_still_known(monkeypatch):
    monkeypatch.setattr(_tasks, "_MAX_TABULATED_CLASSES", 0)
    task = Classification(distance, np.arange(1000), None)
    assert_array_equal(task.possible_losses(task.classes), np.arange(1000))
    opinion = task.judge(np.array([[0, 0, 3, np.nan], [5, 5, 5, 5]]), np.array([9, 5]))
    assert_allclose(opinion, [[np.sqrt(8), np.sqrt(8) - 1], [0, 0]])
