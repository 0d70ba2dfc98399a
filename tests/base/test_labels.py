"""Labels that will not match are explained, and honest new ones are not."""

import datetime
from decimal import Decimal

import numpy as np
import pytest

from solver import solve
from solver._base.labels import encode_labels, lookup_labels, warn_if_real_valued
from tests import problems

DAYS = [datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)]


def look_up(fitted, given):
    known = encode_labels(fitted, "predictions")[0]
    return lookup_labels(given, known, "predictions", explain=True).tolist()


@pytest.mark.parametrize(
    ("fitted", "given", "cause"),
    [
        ([0.1, 0.5], np.float32([0.1, 0.5]), "looks like 0.1 in another type or precision"),
        (np.float16([0.1, 0.7]), [0.7], "another type or precision"),
        ([Decimal("0.1"), Decimal(1)], [0.1], "another type or precision"),
        ([2**24 + 1, 5], np.float32([2**24 + 1]), "looks like 16777217"),
        (DAYS, np.array(DAYS, "datetime64[ns]"), "another type"),
        (DAYS, [datetime.datetime(2020, 1, 1)], "another type"),
        ([1, 2], [b"1"], "another type"),
        ([0.31, 0.72], [0.55], "Real numbers rarely recur"),
        (["a", "b"], ["A", "B"] * 5, r"in 10 of 10 rows.*such as \['A', 'B'\]"),
    ],
)
def test_labels_that_look_like_a_mistake(fitted, given, cause):
    with pytest.warns(UserWarning, match=f"^predictions has a label .*{cause}") as caught:
        assert look_up(fitted, given)[0] == -1
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("fitted", "given", "codes"),
    [
        (["a", "b"], ["c"], [-1]),
        ([1000, 1002], [1001.0, 1002.0], [-1, 1]),
        ([2**40, 2**41], [2**40 + 1], [-1]),
        ([0.5, 1.5], [1.5, 2.5], [1, -1]),
        ([0, 1], [True, False], [1, 0]),
    ],
)
def test_new_classes_pass_in_silence(fitted, given, codes):
    assert look_up(fitted, given) == codes


def test_real_valued_predictions():
    with pytest.warns(UserWarning, match="3 different real numbers in 4 rows"):
        warn_if_real_valued([0.1, 0.2, 0.3], 4)
    warn_if_real_valued([0.5, 1.5], 40)
    warn_if_real_valued([1.0, 2.0, 3.0], 3)


def test_solve_says_why_new_rows_score_infinity():
    features, losses = problems.ordinary(20, 2)
    with pytest.warns(UserWarning, match="20 different real numbers in 20 rows"):
        solution = solve(features, losses, 1.0, predictions=features[:, 0])
    with pytest.warns(UserWarning, match="score inf.*another type or precision"):
        assert (solution.uncertainty(features, np.float32(features[:, 0])) == np.inf).all()


@pytest.mark.parametrize("dtype", ["i1", "i8", "u8", "?", "U3", "S3", "f4", "O"])
def test_one_row_gets_the_label_that_it_gets_in_a_batch(dtype):
    column = np.array([100, 100]).astype(dtype)
    (alone, codes), (together, _) = encode_labels(column[:1], "y"), encode_labels(column, "y")
    assert (alone, type(alone[0]), codes.tolist()) == (together, type(together[0]), [0])
