"""No guarantee goes void in silence, and no sound one is called void."""

import pickle
from collections import UserList
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.tree import DecisionTreeClassifier

from solver.estimators import SelectiveClassifier, SelectiveRegressor, VoidGuaranteeWarning
from solver.estimators._sample import LabelledRows
from solver.estimators._seen import SeenRows, row_hashes
from tests.estimators.problems import Echo, echo_rows, noisy_region, uneven_noise

CERTIFIED = {"risk": 0.4, "confidence": 0.95, "score_model": "baseline", "random_state": 0}


def tree():
    return SelectiveClassifier(DecisionTreeClassifier(random_state=0), score_model="baseline", cv=2)


def overlap(old, new, old_groups=None, new_groups=None):
    seen = SeenRows.of(LabelledRows.of(*old, old_groups, None))
    return seen.overlap_with(LabelledRows.of(*new, new_groups, None))


def discrete(n_rows, n_values, seed):
    rng = np.random.default_rng(seed)
    return np.minimum(rng.zipf(1.3, (n_rows, 2)), n_values), rng.integers(2, size=n_rows)


@pytest.mark.parametrize(
    "again",
    [
        lambda X, y: (X, y.astype("i4")),
        lambda X, y: (X[::-1], y[::-1]),
        lambda X, y: (sparse.csr_array(X), y.tolist()),
        lambda X, y: (X[:60].astype("f4"), y[:60]),
        lambda X, y: map(np.concatenate, zip((X[:80], y[:80]), noisy_region(400, 1), strict=True)),
    ],
    ids=["another type", "another order", "sparse", "a part", "a sixth of the new rows"],
)
def test_calibrating_on_rows_that_fit_saw_voids_the_guarantee(again):
    X, y = noisy_region(400)
    model = tree().fit(X, y).set_params(**CERTIFIED)
    with pytest.warns(VoidGuaranteeWarning, match="rows that fit has seen") as caught:
        model.calibrate(*again(X, y))
    assert caught[0].filename == __file__
    assert model.rule_.certificate is None
    assert model.calibrate(*noisy_region(400, seed=2)).rule_.certificate.risk == 0.4


def test_rows_of_groups_of_copies_are_noticed_without_their_groups():
    X, y = (np.repeat(values, 4, axis=0) for values in noisy_region(300))
    model = tree().fit(X, y, groups=np.arange(1200) // 4).set_params(**CERTIFIED)
    rows = np.random.default_rng(0).permutation(1200)[:400]
    with (
        pytest.warns(VoidGuaranteeWarning, match="rows that fit has seen"),
        pytest.warns(VoidGuaranteeWarning, match="calibrate has none"),
    ):
        assert model.calibrate(X[rows], y[rows]).rule_.certificate is None


def test_without_a_guarantee_any_rows_may_set_the_rule():
    X, y = noisy_region(100)
    assert tree().fit(X, y).set_params(coverage=1).calibrate(X, y).accept(X).all()


def test_a_rows_hash_is_that_of_its_values():
    X, y = np.array([[0, 2, 3], [3, 2, 0], [-0.0, 2, np.nan], [0, 0, 0]]), np.array([1, 1, 1, 0])
    hashes = row_hashes(X, y)
    assert len({*hashes, *row_hashes(X, 1 - y)}) == 8
    unsummed = sparse.csr_array(([1.0, 2, 2], [2, 1, 2], [0, 3]), shape=(1, 3))
    assert row_hashes(unsummed, y[:1]) == hashes[0]
    for form in (sparse.csr_array, pd.DataFrame, pl.DataFrame, np.ndarray.tolist, np.float32):
        np.testing.assert_array_equal(row_hashes(form(X), y.astype(float)), hashes)

    columns = {"text": ["a", "b", None, "a"], "lists": [[1, 2], [1, 2], [2, 1], [1, 3]]}
    hashes = row_hashes(pd.DataFrame(columns), np.zeros(4))
    assert len(set(hashes)) == 4
    for form in (pl.DataFrame, pa.table):
        np.testing.assert_array_equal(row_hashes(form(columns), np.zeros(4)), hashes)

    records = [[1, 2], [3], {"a": 1}, {"a": 2}, b"x", object(), len]
    hashes = row_hashes(UserList(records), np.zeros(7))
    assert len(set(hashes)) == 7
    np.testing.assert_array_equal(row_hashes(records[::-1], np.zeros(7)), hashes[::-1])


@pytest.mark.parametrize("n_values", [2, 6, 40, 10**6])
@pytest.mark.parametrize(("n_old", "n_new"), [(2000, 2000), (5000, 30), (30, 5000)])
def test_new_rows_that_repeat_old_ones_by_chance_pass(n_values, n_old, n_new):
    for seed in range(5):
        assert overlap(discrete(n_old, n_values, seed), discrete(n_new, n_values, seed + 9)) is None


@pytest.mark.parametrize(("n_values", "copies"), [(6, 1), (40, 1), (10**6, 8)])
def test_old_rows_are_noticed_among_many_repeats(n_values, copies):
    X, y = (np.repeat(values, copies, axis=0) for values in discrete(1000, n_values, 0))
    assert overlap((X, y), (X[::-1], y[::-1])).startswith("100% of the rows")


def test_new_rows_of_old_groups_are_noticed_but_not_new_groups_with_old_numbers():
    groups = np.arange(400) // 4

    def visit(seed, patients):
        return noisy_region(400, seed)[0], noisy_region(100, patients)[1][groups]

    assert "100% of the labels in groups" in overlap(visit(0, 7), visit(1, 7), groups, groups)
    assert overlap(visit(0, 7), visit(1, 8), groups, groups) is None
    assert "50% of the labels" in overlap(visit(0, 7), visit(1, 8), groups, groups + 50.0)
    assert overlap(visit(0, 7), visit(1, 8), groups, groups + 100) is None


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
def test_accept_says_that_the_target_has_changed(first, change):
    X, y = echo_rows(np.linspace(0, 0.4, 200), np.arange(200) > 180)
    model = SelectiveClassifier(FrozenEstimator(Echo()), **{"score_model": "baseline", **first})
    before = model.fit(X, y).accept(X)
    with pytest.warns(VoidGuaranteeWarning, match=f"before {' and '.join(change)} changed"):
        np.testing.assert_array_equal(model.set_params(**change).accept(X), before)
    assert model.calibrate(X, y).accept(X).any()


def test_a_loss_matrix_is_compared_by_value():
    X, y = echo_rows(np.linspace(0, 0.4, 200), np.arange(200) > 180)
    costs = np.array([[0.0, 1], [1, 0]])
    model = SelectiveClassifier(FrozenEstimator(Echo()), loss=costs, **CERTIFIED).fit(X, y)
    assert pickle.loads(pickle.dumps(model)).accept(X).all()
    costs[1, 0] = 9
    with pytest.warns(VoidGuaranteeWarning, match="loss changed"):
        model.accept(X)


@pytest.mark.parametrize(
    ("inner", "method"),
    [
        (LogisticRegression(), "fit"),
        (DecisionTreeClassifier(random_state=0), "fit"),
        (SGDClassifier(random_state=0), "partial_fit"),
    ],
)
def test_accept_says_that_a_frozen_model_was_refitted(inner, method):
    X, y = noisy_region(500, seed=1)
    model = SelectiveClassifier(FrozenEstimator(inner.fit(*noisy_region(300))), **CERTIFIED)
    assert pickle.loads(pickle.dumps(model.fit(X, y))).accept(X[:1]).shape == (1,)
    getattr(inner, method)(*noisy_region(300, seed=2))
    with pytest.warns(VoidGuaranteeWarning, match="refitted") as caught:
        model.accept(X[:1])
    assert caught[0].filename == __file__
    with pytest.warns(VoidGuaranteeWarning, match="rows that fit has seen"):
        pickle.loads(pickle.dumps(model)).calibrate(X, y)
    assert model.calibrate(*noisy_region(500, seed=3)).accept(X).any()


def test_accept_says_that_its_own_regressor_was_refitted():
    X, y = uneven_noise(600)
    model = SelectiveRegressor(Ridge(), risk=1, score_model="baseline")
    assert model.fit(X, y).accept(X).all()
    model.estimator_.fit(X, y)
    with pytest.warns(VoidGuaranteeWarning, match="refitted"):
        model.accept(X)


@pytest.mark.parametrize("seed", [np.random.RandomState(0), 0])
def test_a_model_that_predicts_at_random_gets_no_certificate(seed):
    X, y = np.zeros((2000, 1)), np.arange(2000) % 5 == 0
    dummy = DummyClassifier(strategy="stratified", random_state=seed)
    with pytest.warns(VoidGuaranteeWarning, match="predicts differently"):
        model = SelectiveClassifier(FrozenEstimator(dummy.fit(X, y)), **CERTIFIED).fit(X, y)
    assert model.rule_.certificate is None


def test_a_random_confidence_in_fixed_predictions_keeps_its_guarantee():
    rng = np.random.default_rng(0)

    class Dropout(Echo):
        def predict_proba(self, X):
            return X + rng.uniform(0, 0.1, (len(X), 1)) * [-1, 1]

    X, y = echo_rows(np.linspace(0, 0.3, 200), np.arange(200) > 180)
    model = SelectiveClassifier(FrozenEstimator(Dropout()), **CERTIFIED).fit(X, y)
    assert model.accept(X).all()
    assert model.rule_.certificate is not None
