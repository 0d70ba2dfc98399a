"""No column that the model drops reaches the score, and no row reaches a pickle."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from solver.estimators import SelectiveClassifier, SelectiveRegressor
from tests.estimators.problems import Echo, echo_rows, frozen_logistic, noisy_region, uneven_noise

LINEAR = {"score_model": "linear", "alpha": 0.01, "cv": 2, "random_state": 0}


def first_three(X):
    if sparse.issparse(X):
        return X[:, :3]
    return np.array(pd.DataFrame(X.to_pydict()) if isinstance(X, pa.Table) else X, float)[:, :3]


def dropping(*steps):
    return make_pipeline(*steps, FunctionTransformer(first_three), LogisticRegression())


class Own:
    """A fitted model of the user's own."""

    classes_, inner = np.arange(2), frozen_logistic()

    def predict(self, X):
        return self.inner.predict(first_three(X))

    def predict_proba(self, X):
        return self.inner.predict_proba(first_three(X))


def named(X):
    return dict(zip("abcd", X.T, strict=True))


@pytest.mark.parametrize(
    ("inner", "container"),
    [
        (
            make_pipeline(
                make_column_transformer(("drop", ["d"]), remainder="passthrough"),
                LogisticRegression(),
            ),
            lambda X: pd.DataFrame(named(X)),
        ),
        (dropping(), lambda X: pl.DataFrame(named(X))),
        (dropping(), lambda X: pa.table(named(X))),
        (dropping(), sparse.csr_array),
        (dropping(), lambda X: sparse.hstack([X, sparse.eye_array(len(X), 90)], format="csr")),
        (dropping(StandardScaler()), np.asarray),
        (VotingClassifier([("only", dropping())], voting="soft"), np.ndarray.tolist),
        (FrozenEstimator(Own()), np.asarray),
    ],
    ids=["pandas", "polars", "arrow", "sparse", "wide", "scaled first", "nested", "own"],
)
def test_the_score_reads_just_the_models_columns_unless_others_are_named(inner, container):
    X, y = noisy_region(300)
    whole, model = np.c_[X, y], SelectiveClassifier(inner, **LINEAR)

    def is_read(column):
        blanked = container(np.where(np.arange(4) == column, 0, whole))
        return (model.uncertainty(blanked) != model.uncertainty(container(whole))).any()

    model.fit(container(whole), y)
    assert (is_read(1), is_read(3)) == (True, False)
    for extra in ([3], "all"):
        model.set_params(extra_columns=extra).fit(container(whole), y)
        assert is_read(3)


def test_a_label_in_x_breaks_no_guarantee_when_it_is_gone_in_production():
    (X, y), (X_new, y_new) = noisy_region(2000), noisy_region(5000, seed=1)
    model = SelectiveClassifier(FrozenEstimator(Own()), risk=0.05, random_state=0)
    accepted = model.fit(np.c_[X, y], y).accept(served := np.c_[X_new, 0 * y_new])
    assert accepted.mean() > 0.6
    assert model.losses(served, y_new)[accepted].mean() < 0.05


@pytest.mark.parametrize("score_model", ["baseline", "linear", "auto"])
def test_a_pickle_holds_no_cell_no_target_and_no_dropped_word(score_model):
    X, y = uneven_noise(900)
    table = pd.DataFrame(X, columns=list("abc")).assign(
        note=[f"has gout since {row % 50}" for row in range(900)],
        patient=[f"patient-{row // 9}" for row in range(900)],
    )
    inner = make_pipeline(make_column_transformer(("passthrough", list("abc"))), Ridge())
    model = SelectiveRegressor(inner, score_model=score_model, risk=3, max_loss=9, cv=2)
    saved = pickle.dumps(model.set_params(random_state=0).fit(table, y, groups=table.patient))
    assert model.score_model_ == score_model
    assert b"gout" not in saved
    assert b"patient-" not in saved
    private = np.concatenate([X.ravel(), y, y.reshape(-1, 9).mean(axis=1)])
    for order in "<>":
        found = [np.frombuffer(saved, order + "u8", (len(saved) - k) // 8, k) for k in range(8)]
        assert not np.isin(private.view("u8") >> 4, np.concatenate(found) >> 4).any()


def test_a_pickle_does_not_say_which_groups_had_which_labels():
    """The rows tie, so the rule depends only on the number of errors."""
    X, _ = echo_rows(np.full(2000, 0.1), [])
    X, rng = np.c_[X, np.arange(2000)], np.random.default_rng(0)
    model = SelectiveClassifier(FrozenEstimator(Echo()), score_model="baseline", risk=0.2)
    model.set_params(random_state=0)
    first, second = (
        pickle.dumps(clone(model).fit(X, rng.permutation(2000) < 200, groups=X[:, 2]))
        for _ in range(2)
    )
    # All that differs is one sum over all rows, of 8 bytes.
    pieces = [{saved[k : k + 8] for k in range(len(saved))} for saved in (first, second)]
    assert len(pieces[0] - pieces[1]) < 40


def test_a_pickle_does_not_depend_on_a_column_that_the_model_drops():
    X, y = noisy_region(500)
    model = SelectiveClassifier(FrozenEstimator(Own()), score_model="baseline", random_state=0)
    saved = [pickle.dumps(clone(model).fit(np.c_[X, secret], y)) for secret in (y, 1 - y)]
    pieces = [{each[k : k + 8] for k in range(len(each))} for each in saved]
    assert len(pieces[0] - pieces[1]) < 40


def test_a_step_that_aligns_on_the_index_still_drops_its_columns():
    def aligned(table):
        return table[["a"]].join(table[["b"]], validate="1:1")

    X, y = noisy_region(300)
    table = pd.DataFrame(named(np.c_[X, y]))
    model = SelectiveClassifier(
        make_pipeline(FunctionTransformer(aligned), LogisticRegression()), **LINEAR
    )
    scores = model.fit(table, y).uncertainty(table)
    np.testing.assert_array_equal(model.uncertainty(table.assign(d=0)), scores)
