"""Every column with a numeric meaning reaches the score, and its name is checked."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context

from solver.estimators import UncertaintyRanker
from tests.base.test_tables import HOLDERS

STEPS = [0, 3, None, 1, 7]
START = datetime.datetime(2020, 3, 25)
HOUR = datetime.timedelta(hours=1)
COLUMNS = {
    "integers": (int, pa.int8()),
    "float16": (np.float16, pa.float16()),
    "decimals": (lambda k: Decimal(k) / 4, pa.decimal128(9, 2)),
    "dates": (lambda k: (START + 24 * k * HOUR).date(), pa.date32()),
    "timestamps": (lambda k: START + k * HOUR, pa.timestamp("us")),
    # The clocks change on one of these days.
    "zoned": (lambda k: START + 24 * k * HOUR, pa.timestamp("ms", "Europe/Prague")),
    "times": (datetime.time, pa.time64("us")),
    "durations": (lambda k: k * HOUR, pa.duration("ms")),
    "lists": (lambda k: [k], pa.list_(pa.float32())),
    "fixed lists": (lambda k: [k], pa.list_(pa.int64(), 1)),
}


def cells(make):
    return [None if step is None else make(step) for step in STEPS]


def fitted(X):
    return UncertaintyRanker("linear", alpha=0.1, random_state=0).fit(X, np.arange(len(X)) % 5)


def scores(X):
    return fitted(X).predict(X)


@pytest.fixture(scope="module")
def expected():
    return scores(np.array(STEPS, dtype=float)[:, None])


@pytest.mark.parametrize("kind", COLUMNS)
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
def test_a_column_with_a_numeric_meaning_is_read_like_integers(kind, expected):
    make, arrow_type = COLUMNS[kind]
    ranker = fitted(table := pa.table({"x": pa.array(cells(make), arrow_type)}))
    for hold in HOLDERS.values():
        assert_allclose(ranker.predict(hold(table)), expected, atol=1e-5)
    assert_allclose(ranker.predict(table.slice(2, 1)), expected[2:3], atol=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda k: pd.Period("2020-01-01") + k,
        lambda k: pd.Interval(k, k + 1),
        lambda k: np.datetime64(k, "D"),
        lambda k: np.timedelta64(k, "m"),
        lambda k: START.replace(tzinfo=datetime.timezone(-k * HOUR)),
        lambda k: [Decimal(k)],
    ],
)
def test_cells_with_a_numeric_meaning(make, expected):
    for X in (cells(make), pd.DataFrame({"x": cells(make)})):
        assert_allclose(scores(X), expected, atol=1e-5)


def test_a_list_column_is_as_good_as_its_columns():
    values = np.random.default_rng(0).normal(size=(9, 4))
    ranker = fitted(table := pl.DataFrame({"e": values[:, :3], "x": values[:, 3]}))
    assert_array_equal(ranker.predict(table), scores(values))
    with pytest.raises(ValueError, match="held lists of 3"):
        ranker.predict(pl.DataFrame({"e": values[:, :2], "x": values[:, 3]}))


@pytest.mark.parametrize("kind", [np.float32, np.float64, str])
def test_a_declared_category_is_no_number_and_is_known_in_any_type(kind):
    codes = np.resize([0.1, 0.2, 0.3], 60)
    ranker = UncertaintyRanker("linear", alpha=0.01)
    ranker.fit(pd.DataFrame({"x": pd.Categorical(codes)}), codes == 0.2)
    first, second, third = ranker.predict(pd.DataFrame({"x": codes[:3].astype(kind)}))
    assert second > first + 0.5
    assert third == pytest.approx(first, abs=0.01)


@pytest.mark.parametrize("gap", ["?", -9999, 3.4e38, np.inf])
def test_a_mark_for_a_missing_number_is_a_missing_number(log, gap):
    X, losses = log[0].astype(object), log[1]
    ranker = UncertaintyRanker("linear", alpha=0.1, random_state=0)
    X[5, 0] = None
    expected = ranker.fit(X, losses).predict(X)
    X[5, 0] = gap
    assert_array_equal(ranker.fit(X, losses).predict(X), expected)


def test_columns_that_are_left_out_are_named():
    X = pd.DataFrame({"x": range(6), "ragged": [[1], [1, 2]] * 3, "words": [["a"], ["b"]] * 3})
    with pytest.warns(UserWarning, match=r"column 1 \('ragged'\), column 2 \('words'\) of X"):
        assert_array_equal(scores(X), scores(X[["x"]]))


@pytest.fixture(scope="module")
def log():
    X = np.random.default_rng(0).normal(size=(200, 2))
    return X, X[:, 0] > 0.5


@pytest.mark.parametrize(
    ("table", "swapped"),
    [
        (pd.DataFrame, lambda frame: frame[[1, 0]]),
        (lambda X: pa.table({"a": X[:, 0], "b": X[:, 1]}), lambda table: table.select([1, 0])),
    ],
)
def test_swapped_columns_are_refused(log, table, swapped):
    X, losses = table(log[0]), log[1]
    ranker = UncertaintyRanker("linear", alpha=0.1).fit(X, losses)
    assert ranker.predict(X)[losses].min() > np.median(ranker.predict(X))
    with pytest.raises(ValueError, match="order"):
        ranker.predict(swapped(X))


@pytest.mark.parametrize("score_model", ["linear", "quadratic", "auto"])
def test_the_users_transform_output_changes_nothing(log, score_model):
    ranker = UncertaintyRanker(score_model, alpha=0.1, random_state=0)
    with config_context(transform_output="pandas"):
        ranker.fit(*log)
    with config_context(transform_output="polars"):
        scores = ranker.predict(log[0])
    assert ranker.score_model_ == score_model
    assert_array_equal(scores, ranker.predict(log[0]))


def test_tensors_as_rows(log):
    torch = pytest.importorskip("torch")
    X = torch.tensor(log[0], dtype=torch.bfloat16, requires_grad=True)
    plain, ranker = (
        X.detach().float().numpy(),
        UncertaintyRanker("linear", alpha=0.1, random_state=0),
    )
    expected = ranker.fit(plain, log[1]).predict(plain)
    for rows in (X, list(X)):
        assert_array_equal(ranker.fit(rows, torch.tensor(log[1])).predict(rows), expected)


@pytest.mark.parametrize("hold", [pa.table, pa.record_batch])
def test_arrow_string_views_are_text(hold):
    words = list("abcde" * 8)
    viewed = hold({"x": pa.array(words, pa.string_view())})
    assert_array_equal(scores(viewed), scores(pd.DataFrame({"x": words})))
