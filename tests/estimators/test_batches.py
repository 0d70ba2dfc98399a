"""A row gets the same decision in whatever batch it comes."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.dummy import DummyRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.utils import _safe_indexing

from solver.estimators import SelectiveClassifier, SelectiveRegressor
from tests.estimators.problems import Echo, echo_rows


def baseline(model, kind=SelectiveClassifier, **target):
    return kind(FrozenEstimator(model), score_model="baseline", random_state=0, **target)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_certified_rule_rejects_a_bad_kind_of_row_that_comes_alone(dtype):
    """Four kinds of row, two of them hopeless. One row takes another path through the BLAS."""
    positive = np.array([0.002, 0.995, 0.3, 0.55])
    for seed in range(20):
        rng = np.random.default_rng(seed)
        rows, kinds = rng.normal(size=(4, 23)).astype(dtype), rng.integers(4, size=3503)
        X, y = rows[kinds], rng.random(len(kinds)) < positive[kinds]
        model = baseline(LogisticRegression().fit(X[:500], y[:500]), risk=0.02, confidence=0.95)
        model.fit(X[500:], y[500:])
        assert [model.accept(row[None])[0] for row in rows] == [True, True, False, False]


@pytest.mark.parametrize(
    ("target", "share"),
    [({"coverage": 0.65}, 0.3), ({"risk": 0.1, "confidence": None}, 0.25), ({"cost": 0.2}, 0)],
)
@pytest.mark.parametrize("rounding", [-1e-15, 1e-15])
def test_rounding_does_not_decide_a_tie_at_the_threshold(target, share, rounding):
    errors = np.append(np.zeros(1000), np.arange(1000) % 2)
    doubt = np.repeat([0.01, 0.3 + rounding, 0.3], [1000, 2, 998])
    model = baseline(Echo(), **target).fit(*echo_rows(doubt, errors))
    assert model.rule_.tie_probability == pytest.approx(share)
    for moved in (0.3 - 1e-15, 0.3, 0.3 + 1e-15):
        X, _ = echo_rows(np.full(2000, moved), [])
        assert model.accept(X).mean() == pytest.approx(share, abs=0.04)


@pytest.mark.parametrize(
    "container",
    [
        np.asarray,
        np.ndarray.tolist,
        sparse.csr_array,
        pl.DataFrame,
        lambda X: pd.DataFrame(X).assign(text="a").rename(columns=str),
        lambda X: [f"document {row[0]}" for row in X],
    ],
)
def test_the_draw_for_a_tied_row_does_not_depend_on_the_others(container):
    rng = np.random.default_rng(0)
    X, y = container(rng.normal(size=(400, 2))), rng.normal(size=400)
    model = baseline(DummyRegressor().fit(X, y), SelectiveRegressor, coverage=0.3).fit(X, y)
    accepted, some = model.accept(X), rng.permutation(400)[:100]
    assert accepted.mean() == pytest.approx(0.3, abs=0.07)
    np.testing.assert_array_equal(model.accept(_safe_indexing(X, some)), accepted[some])


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
        lambda columns: pd.DataFrame(columns).assign(text="a"),
        lambda columns: pd.DataFrame(columns).to_numpy(),
        lambda columns: pd.DataFrame(columns).to_dict("records"),
        pl.DataFrame,
        pa.table,
    ],
)
@pytest.mark.filterwarnings("ignore:X has feature names")
def test_one_missing_integer_leaves_the_other_tied_rows_alone(table):
    clean = {"a": list(range(200)), "b": [7] * 200}
    X, y = table(clean), np.zeros(200)
    model = baseline(DummyRegressor().fit(y[:, None], y), SelectiveRegressor, coverage=0.5)
    accepted = model.fit(X, y).accept(X)
    assert 70 < accepted.sum() < 130
    gapped = table(clean | {"b": [None] + [7] * 199})
    np.testing.assert_array_equal(model.accept(gapped)[1:], accepted[1:])
