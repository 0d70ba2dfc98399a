"""Any table gives the numbers and categories that it holds, by name, and in any batch."""

import datetime
import json
import pickle
from collections import namedtuple
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from solver._base.tables import read_table
from solver._learning.table import Encoding, Scaling, one_hot
from tests.base.test_tables import HOLDERS

NAN = np.nan
CELLS = {"x": [0.5, None, 2.0, 3.0], "kind": ["b", "a", None, "b"], "e": [[1, 2], None] * 2}
NUMBERS, CODES = [[0.5, 1, 2], [NAN] * 3, [2, 1, 2], [3, NAN, NAN]], [[0], [1], [-2], [0]]
RECORDS = [dict(zip(CELLS, row, strict=True)) for row in zip(*CELLS.values(), strict=True)]
ARROW = pa.table(CELLS)
TABLES = {name: holder(ARROW) for name, holder in HOLDERS.items()} | {
    "columns": CELLS,
    "records": RECORDS,
    "short records": [{k: v for k, v in row.items() if v is not None} for row in RECORDS],
    "named tuples": [namedtuple("Row", CELLS)(**row) for row in RECORDS],
    "rows": [list(row.values()) for row in RECORDS],
    "NumPy's scalars": CELLS | {"kind": [each and np.str_(each) for each in CELLS["kind"]]},
    "views": ARROW.set_column(1, "kind", pa.array(CELLS["kind"], pa.string_view())),
    "dictionary": ARROW.set_column(1, "kind", ARROW["kind"].dictionary_encode()),
    "text": CELLS | {"x": ["0.5", "?", " 2", "3e0"], "e": ["[1, 2]", "", "[1. 2.]", "NaN"]},
}


def learn(table):
    return Encoding.learn(read_table(table, "X"), least_rows=1)


def read(encoding, table):
    return encoding.read(read_table(table, "X"))


@pytest.mark.parametrize("name", TABLES)
def test_any_container_gives_the_same_numbers(name):
    table = read_table(TABLES[name], "X")
    for encoding in (learn(table), learn(CELLS)):
        for rows in (slice(None), [0], [1], [2], [3, 1]):
            numbers, codes = encoding.read(table.take(rows))
            assert_array_equal(numbers, np.array(NUMBERS)[rows])
            assert_array_equal(codes, np.array(CODES)[rows])


def test_columns_go_by_name():
    encoding = learn(CELLS)
    assert_array_equal(read(encoding, {"id": range(4)} | dict(reversed(CELLS.items())))[0], NUMBERS)
    assert_array_equal(read(encoding, {"kind": "a"})[1], [[1]])
    assert_array_equal(read(encoding, [None, {"kind": "a"}])[1], [[-2], [1]])
    for other in (ARROW.drop_columns("x"), [{"X": 1.0, "kind": "a", "e": None}]):
        with pytest.raises(ValueError, match=r"missing \['x'\]"):
            read(encoding, other)
    assert_array_equal(read(encoding, [{}])[0], [[NAN] * 3])
    with pytest.raises(ValueError, match="has 3 columns, but fitting saw 2"):
        read(learn(pd.DataFrame(np.eye(2))), pd.DataFrame(np.eye(3)))
    with pytest.raises(ValueError, match="has 2 columns, but fitting saw 3"):
        read(encoding, np.zeros((4, 2)))


START, HOUR = datetime.datetime(2020, 3, 25), datetime.timedelta(hours=1)
KINDS = {
    "integers": (int, pa.int8()),
    "float16": (np.float16, pa.float16()),
    "decimals": (lambda k: Decimal(k) / 4, pa.decimal128(9, 2)),
    "dates": (lambda k: (START + 24 * k * HOUR).date(), pa.date32()),
    # The clocks change on one of these days.
    "zoned": (lambda k: START + 24 * k * HOUR, pa.timestamp("ms", "Europe/Prague")),
    "times": (datetime.time, pa.time64("us")),
    "durations": (lambda k: k * HOUR, pa.duration("ms")),
    "lists": (lambda k: [k], pa.list_(pa.float32())),
    "fixed lists": (lambda k: [k], pa.list_(pa.int64(), 1)),
    "periods": (lambda k: pd.Period("2020-01-01") + k, None),
    "intervals": (lambda k: pd.Interval(k, k + 1), None),
    "numpy dates": (lambda k: np.datetime64(k, "D"), None),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_cell_with_a_numeric_meaning_is_a_number(kind):
    make, arrow_type = KINDS[kind]
    cells = [None if step is None else make(step) for step in (0, 3, None, 1, 7)]
    tables = [cells, pd.DataFrame({"x": cells})]
    if arrow_type:
        tables = [hold(pa.table({"x": pa.array(cells, arrow_type)})) for hold in HOLDERS.values()]
    (first, *others) = (read(learn(table), table)[0][:, 0] for table in tables)
    assert_allclose((first - first[0]) / (first[3] - first[0]), [0, 3, NAN, 1, 7])
    assert_array_equal(others, [first] * len(others))


def test_categories_match_in_any_type():
    encoding = learn(pd.Series([0.1, 0.1, 2.0], dtype="category"))
    for given in (np.float32([2, 0.1, 7]), ["2", "0.1", "7"], pl.Series([2, 0.1, 7], strict=False)):
        assert read(encoding, given)[1].tolist() == [[1], [0], [-1]]
    with pytest.raises(TypeError, match="X column 0 holds labels such as 'web'"):
        read(encoding, ["web"])
    with pytest.raises(TypeError, match=r"held numbers in fitting.* 'web' at row 1"):
        read(learn([1.0, 2.0]), ["?", "web", "phone"])


def test_an_encoding_keeps_no_trace_of_rare_values_or_of_other_rows():
    cells = ["common"] * 5 + [f"patient {row}" for row in range(20)] + ["unread"] * 9
    table = read_table({"id": cells, "odd": [{"a": 1}] * 34}, "X")
    encoding = Encoding.learn(table.take(np.arange(25)))
    assert encoding == Encoding(("id", "odd"), (0, 0), (("common",), None))
    assert encoding == Encoding.learn(table.take(np.arange(25)[::-1]))
    assert encoding == pickle.loads(pickle.dumps(encoding))
    assert encoding == Encoding.from_dict(json.loads(json.dumps(encoding.to_dict())))


def test_one_hot_is_sparse():
    matrix = one_hot(np.array([[1, -1], [-2, 2], [0, 0]]), [2, 3])
    assert matrix.toarray().tolist() == [[0, 1, 0, 0, 0], [0, 0, 0, 0, 1], [1, 0, 1, 0, 0]]


@pytest.mark.parametrize("sentinel", [-9999, 9999, 3.4e38, -1e308, np.inf, 2**31 - 1])
@pytest.mark.parametrize("share", [0, 0.005, 0.6])
def test_a_sentinel_is_a_missing_value(sentinel, share):
    rng = np.random.default_rng(0)
    numbers = np.c_[rng.normal(size=999), rng.integers(2, size=999), 5000 * rng.random(999)]
    is_lost = rng.random((999, 1)) < share
    scaling, expected = (Scaling.learn(np.where(is_lost, v, numbers)) for v in (sentinel, NAN))
    assert scaling.to_dict() == expected.to_dict()
    saved = Scaling.from_dict(json.loads(json.dumps(scaling.to_dict(), allow_nan=False)))
    scores, missing = saved(np.vstack([np.full(3, float(sentinel)), numbers[~is_lost[:, 0]]]))
    assert missing.sum() == missing[0].sum() == 3
    assert scores[0].tolist() == [0, 0, 0]
    assert_allclose(
        [scores[1:].mean(axis=0), scores[1:].var(axis=0)], [[0] * 3, [1] * 3], atol=1e-9
    )


def test_honest_extremes_are_no_sentinels():
    rng = np.random.default_rng(0)
    columns = [np.arange(1000.0), rng.lognormal(0, 2, 1000), np.eye(1000)[0], np.full(1000, 999.0)]
    numbers = np.column_stack(columns)
    assert not Scaling.learn(numbers)(numbers)[1].any()
