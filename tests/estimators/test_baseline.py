"""The model's own confidence."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.datasets import load_iris, make_blobs
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import BayesianRidge, LogisticRegression, Ridge, SGDClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

from solver.estimators import SelectiveClassifier, SelectiveRegressor
from tests.estimators.problems import Echo, noisy_region, uneven_noise

LOGITS = np.array([[20, 0], [25, 0], [30, 0], [35, 0]], dtype=np.float32)


def baseline(model, X, y, selective=SelectiveClassifier, **parameters):
    return selective(FrozenEstimator(model), score_model="baseline", **parameters).fit(X, y)


class Softmax(Echo):
    def predict_proba(self, X):
        return softmax(X, axis=1)


def test_one_minus_the_probability():
    X, y = load_iris(return_X_y=True)
    model = LogisticRegression(max_iter=500).fit(X, y)
    expected = 1 - model.predict_proba(X).max(axis=1)
    np.testing.assert_allclose(baseline(model, X, y).uncertainty(X), expected, atol=1e-12)


def test_the_probability_is_that_of_the_prediction_not_the_largest():
    X, y = noisy_region(200)
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.8).fit(X, y)
    expected = 1 - model.predict_proba(X)[np.arange(200), model.predict(X)]
    assert expected.max() > 0.5
    np.testing.assert_allclose(baseline(model, X, y).uncertainty(X), expected, atol=1e-12)


def test_decision_values_that_are_not_logits_only_break_ties():
    X, y = noisy_region(200)
    model = SGDClassifier("modified_huber", random_state=0).fit(X, y)
    expected = 1 - model.predict_proba(X).max(axis=1)
    uncertainty, certain = baseline(model, X, y).uncertainty(X), expected == 0
    np.testing.assert_allclose(uncertainty[~certain], expected[~certain], atol=1e-12)
    assert 0 < uncertainty[certain].max() < 2e-6
    assert (np.diff(uncertainty[np.argsort(abs(model.decision_function(X)))]) < 0).all()


@pytest.mark.parametrize("n_classes", [2, 3])
def test_minus_the_top_decision_value(n_classes):
    X, y = make_blobs(90, centers=n_classes, random_state=0)
    model = LinearSVC().fit(X, y)
    values = model.decision_function(X)
    expected = -abs(values) if n_classes == 2 else -values.max(axis=1)
    np.testing.assert_array_equal(baseline(model, X, y).uncertainty(X), expected)


def test_one_against_one_decision_values():
    X, y = load_iris(return_X_y=True)
    model = SVC(decision_function_shape="ovo").fit(X, y)
    first = model.predict(X) == 0
    expected = -model.decision_function(X)[first, :2].min(axis=1)
    np.testing.assert_array_equal(baseline(model, X, y).uncertainty(X)[first], expected)


def test_float32_probabilities_that_round_to_one():
    assert (Softmax().predict_proba(LOGITS)[:, 0] == 1).all()
    uncertainty = baseline(Softmax(), LOGITS, [0, 0, 0, 1]).uncertainty(LOGITS)
    np.testing.assert_allclose(uncertainty, np.exp(-LOGITS[:, 0]), rtol=1e-5)


@pytest.mark.parametrize("scale", [1, -1, 100])
def test_logits_tell_rows_apart_where_both_probabilities_are_rounded(scale):
    model = LogisticRegression().fit(np.float32([[1, 0], [0, 1]]), [1, 0])
    model.coef_, model.intercept_ = np.float32([[scale, -scale]]), np.float32([0])
    assert (model.predict_proba(LOGITS).max(axis=1) == 1).all()
    assert (np.diff(baseline(model, LOGITS, [0, 0, 0, 1]).uncertainty(LOGITS)) < 0).all()


def test_naive_bayes_past_underflow():
    model = GaussianNB().fit([[-1.1], [-0.9], [0.9], [1.1]], [0, 0, 1, 1])
    X = np.array([[10.0], [20.0], [30.0]])
    assert (model.predict_proba(X)[:, 0] == 0).all()
    assert (np.diff(baseline(model, X, [1, 1, 0]).uncertainty(X)) < 0).all()


def test_a_cost_matrix_makes_it_the_expected_cost():
    X = np.array([[0.7, 0.2, 0.1], [0.1, 0.6, 0.3]])
    model = baseline(Echo(3), X, [0, 2], loss=[[0, 1, 2], [3, 0, 4], [5, 6, 0]])
    np.testing.assert_allclose(model.uncertainty(X), [0.2 * 3 + 0.1 * 5, 0.1 * 1 + 0.3 * 6])


def test_models_without_confidence_have_a_constant():
    class Sign(ClassifierMixin, BaseEstimator):
        def predict(self, X):
            return (X[:, 0] > 0).astype(int)

    X, y = noisy_region(50)
    assert not baseline(Sign(), X, y).uncertainty(X).any()
    assert not baseline(Ridge().fit(X, y), X, y, SelectiveRegressor).uncertainty(X).any()


def test_a_regressors_predictive_spread():
    X, y = uneven_noise(100)
    model = make_pipeline(StandardScaler(), "passthrough", BayesianRidge()).fit(X, y)
    uncertainty = baseline(model, X, y, SelectiveRegressor).uncertainty(X)
    np.testing.assert_array_equal(uncertainty, model.predict(X, return_std=True)[1])
