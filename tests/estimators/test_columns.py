"""Every column with a numeric meaning reaches the score, and its name is checked."""

import datetime
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context

from solver.estimators import UncertaintyRanker
from solver.estimators._encoding import FeatureEncoder
from solver.estimators._rows import draw_for_rows, take_rows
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


def encoded(X):
    return FeatureEncoder(X).transform(X)


EXPECTED = encoded(np.array(STEPS, dtype=float))


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("kind", COLUMNS)
def test_a_column_with_a_numeric_meaning_is_read_like_integers(holder, kind):
    make, arrow_type = COLUMNS[kind]
    table = pa.table({"x": pa.array(cells(make), arrow_type)})
    X = HOLDERS[holder](table)
    encoder = FeatureEncoder(X)
    for other in (X, table, table.to_pandas(), table.to_pandas()["x"]):
        assert_allclose(encoder.transform(other), EXPECTED, atol=1e-6)
    assert_allclose(encoder.transform(table.slice(2, 1)), EXPECTED[2:3], atol=1e-6)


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
def test_cells_with_a_numeric_meaning(make):
    for X in (cells(make), pd.DataFrame({"x": cells(make)})):
        assert_allclose(encoded(X), EXPECTED, atol=1e-6)


def test_a_list_column_is_as_good_as_its_columns():
    values = np.random.default_rng(0).normal(size=(9, 4))
    table = pl.DataFrame({"e": values[:, :3], "x": values[:, 3]})
    assert_array_equal(encoded(table), encoded(values))
    assert_array_equal(FeatureEncoder(values).transform(pl.Series(values)), encoded(values))
    assert encoded([[1, 2], None, [3, 6]]).tolist() == [[-1, -1, 0], [0, 0, 1], [1, 1, 0]]
    with pytest.raises(ValueError, match="row 0, in a column that held lists of 3"):
        FeatureEncoder(table).transform(pl.DataFrame({"e": values[:, :2], "x": values[:, 3]}))


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_declared_category_is_no_number(holder):
    table = pa.table({"x": pa.array(["1", "2", "3"]).dictionary_encode()})
    assert_array_equal(encoded(HOLDERS[holder](table)), np.eye(3))


def test_columns_that_are_left_out_are_named():
    others = {"id": [uuid.UUID(int=0)] * 2, "ragged": [[1], [1, 2]], "words": [["a"], ["b"]]}
    names = r"column 1 \('id'\), column 2 \('ragged'\), column 3 \('words'\) of X"
    with pytest.warns(UserWarning, match=names):
        assert encoded(pd.DataFrame({"x": [0, 2], **others})).tolist() == [[-1], [1]]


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


def test_the_draw_for_an_arrow_row_does_not_depend_on_the_others():
    table = pa.table({"count": STEPS, "day": cells(COLUMNS["dates"][0])})
    some = np.array([3, 0])
    assert_array_equal(draw_for_rows(take_rows(table, some), 0), draw_for_rows(table, 0)[some])
