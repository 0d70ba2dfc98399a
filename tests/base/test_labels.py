"""A label is the same label in any type, and one that cannot be is refused."""

import datetime
import enum
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from solver import solve
from tests import problems

DAYS = [datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)]
Colour = enum.Enum("Colour", {"RED": "red"})
FEATURES, LOSSES = problems.ordinary(50, 2)


def look_up(fitted, given):
    """Return the place in `fitted` of the label whose weights score each of `given`, or -1."""
    repeated = [fitted[row % len(fitted)] for row in range(50)]
    solution = solve(FEATURES, LOSSES, 1.0, predictions=repeated)
    scores = solution.uncertainty(np.ones((len(fitted), 2)), fitted).tolist()
    assert len(set(scores)) == len(fitted)
    found = solution.uncertainty(np.ones((len(given), 2)), given)
    return [-1 if score == np.inf else scores.index(score) for score in found]


@pytest.mark.parametrize(
    ("fitted", "given", "places"),
    [
        ([0.1, 1 / 3], np.float32([1 / 3, 0.1]), [1, 0]),
        (np.float16([0.1, 0.7]), [0.7], [1]),
        ([0.1, 0.7], [0.10009765625], [0]),
        ([Decimal("0.1"), Decimal(1)], [0.1, 1], [0, 1]),
        ([2**24 + 1, 5], np.float32([2**24 + 1]), [0]),
        (DAYS, np.array(DAYS, "datetime64[ns]"), [0, 1]),
        (DAYS, [pd.Timestamp(2020, 1, 2, 1, tz="Europe/Prague")], [1]),
        (DAYS, ["2020-01-02"], [1]),
        ([1, 2], [b"1"], [0]),
        ([1, 2], ["2", "1.0", "3"], [1, 0, -1]),
        (["1", "2"], [2.0, 3.0], [1, -1]),
        ([False, True], ["True", "false"], [1, 0]),
        (["blue", "red"], [Colour.RED], [1]),
        (["a", "b"], pa.array(["b", "a"], pa.string_view()), [1, 0]),
        (["a", "b"], pa.array(["b", "a"]).dictionary_encode(), [1, 0]),
        ([0, 1], [True, False], [1, 0]),
        # These are new labels.
        (["a", "b"], ["c"], [-1]),
        (["01", "02"], ["1"], [-1]),
        ([1000, 2049], [1001.0, 2048.0], [-1, -1]),
        ([2**40, 2**41], [2**40 + 1], [-1]),
        ([0.5004, 1.5], [1.5, 0.5], [1, -1]),
    ],
)
def test_labels_match_by_what_they_stand_for(fitted, given, places):
    assert look_up(fitted, given) == places


@pytest.mark.parametrize(
    ("fitted", "given", "message"),
    [
        (["a", "b"], [1], "such as 1, but fitting saw ones such as 'a'"),
        ([1, 2], ["a"], "such as 'a', but fitting saw ones such as 1"),
        (DAYS, [18262], "such as 18262"),
        (["a", "b"], ["A", "B "], "has 'A', where fitting saw 'a'"),
        (["01", "1"], [1], "may stand for '01' or for '1'"),
        ([0.1, 0.1 + 1e-12], np.float32([0.1]), "may stand for 0.1 or"),
    ],
)
def test_labels_that_cannot_be_matched_are_refused(fitted, given, message):
    with pytest.raises((TypeError, ValueError), match=f"^predictions .*{message}"):
        look_up(fitted, given)


NULLS = pa.array(["a", "b", None, "a"] + ["b"] * 46).dictionary_encode()


@pytest.mark.parametrize(
    "labels",
    [
        NULLS,
        pa.chunked_array([NULLS[:9], NULLS[9:]]),
        pa.table({"label": NULLS}),
        pa.chunked_array([pa.array([1, 2, None] + [1] * 47).dictionary_encode()]),
        pd.Series(NULLS, dtype=pd.ArrowDtype(NULLS.type)),
        NULLS.to_pandas(),
        pl.from_arrow(NULLS),
        NULLS.to_pylist(),
        [Decimal(1), Decimal(2), Decimal("NaN")] + [Decimal(1)] * 47,
    ],
)
def test_a_null_is_no_label(labels):
    with pytest.raises(ValueError, match="missing label at row 2"):
        solve(FEATURES, LOSSES, 1.0, predictions=labels)


def test_real_numbers_are_no_labels_but_decimal_codes_are():
    for numbers in (FEATURES[:, 0], np.float32(FEATURES[:, 0])):
        with pytest.raises(ValueError, match="50 different real numbers in 50 rows"):
            solve(FEATURES, LOSSES, 1.0, predictions=numbers)
    codes = 250 + np.arange(50) / 100
    for given in (codes, np.float32(codes)):
        assert len(solve(FEATURES, LOSSES, 1.0, predictions=given).labels) == 50


@pytest.mark.parametrize("holder", [list, pl.Series, pa.array, pd.Series])
def test_one_long_label_does_not_pad_the_others(holder):
    features, losses = problems.ordinary(2000, 2)
    labels = holder(["x" * 20_000] + ["a", "b"] * 999 + ["a"])
    solution = solve(features, losses, 1.0, predictions=labels)
    tracemalloc.start()
    solution.uncertainty(features, labels)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**22  # Padded, they take 160 MB.


@pytest.mark.parametrize("dtype", ["i1", "u8", "?", "U3", "S3", "f4", "O"])
def test_one_row_gets_the_label_that_it_gets_in_a_batch(dtype):
    labels = np.array([100, 0]).astype(dtype)
    assert look_up(labels, labels[:1]) == [0]
