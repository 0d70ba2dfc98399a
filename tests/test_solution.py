"""Scoring new rows, saving and loading."""

import dataclasses
import datetime
import json
import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from solver import ConvergenceWarning, Solution, solve, solve_reference
from tests import naive, problems

FEATURES, LOSSES = problems.ordinary(60, 3)
PREDICTIONS = problems.options(["predictions"], 60)["predictions"]
FRAME = pd.DataFrame(FEATURES, columns=["a", "b", "c"])
VERSION_1 = Path(__file__).parent / "data" / "solution_version_1.json"


@pytest.fixture(scope="module")
def plain():
    return solve(FRAME, LOSSES, 0.01)


@pytest.fixture(scope="module")
def labelled():
    return solve(FRAME, LOSSES, 0.01, predictions=PREDICTIONS)


@pytest.mark.parametrize("storage", [np.array, np.asfortranarray, sparse.coo_array, pd.DataFrame])
def test_uncertainty_is_the_linear_score(plain, labelled, storage):
    assert_allclose(plain.uncertainty(storage(FEATURES)), FEATURES @ plain.theta)
    expected = naive.design_matrix(FEATURES, PREDICTIONS) @ labelled.theta
    assert_allclose(labelled.uncertainty(storage(FEATURES), PREDICTIONS), expected)
    assert labelled.labels == ("ant", "bee", "cat")


def test_higher_means_less_trustworthy(plain):
    scores = plain.uncertainty(FEATURES)
    assert scores[LOSSES == 1].mean() > scores[LOSSES == 0].mean() + 0.5


def test_an_unseen_label_scores_infinity(labelled):
    scores = labelled.uncertainty(np.zeros((3, 3)), ["cat", "aardvark", "zebra"])
    assert_array_equal(scores, [labelled.theta[-1], np.inf, np.inf])


def test_predictions_are_needed_exactly_if_fitting_had_them(plain, labelled):
    with pytest.raises(ValueError, match="predictions must be None"):
        plain.uncertainty(FEATURES, PREDICTIONS)
    with pytest.raises(ValueError, match="predictions are required"):
        labelled.uncertainty(FEATURES)
    with pytest.raises(TypeError, match="predictions holds labels such as 0"):
        labelled.uncertainty(FEATURES, np.zeros(60, int))


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (FRAME[["b", "a", "c"]], "order differs"),
        (FRAME.rename(columns={"b": "x"}), r"missing \['b'\], unexpected \['x'\]"),
        (pl.DataFrame(FEATURES, schema=["a", "c", "b"]), "order differs"),
        (FEATURES[:, :2], "features has 2 columns, but fitting saw 3"),
        ([[0, 0, 0], [0, np.nan, 0]], "features has NaN .* at row 1, column 1"),
    ],
)
def test_scoring_checks_the_features(plain, features, message):
    with pytest.raises(ValueError, match=message):
        plain.uncertainty(features)


def assert_round_trip(solution, path):
    solution.save(path)
    loaded = Solution.load(path)
    for field in dataclasses.fields(Solution):
        before, after = getattr(solution, field.name), getattr(loaded, field.name)
        assert np.array_equal(before, after) if field.name == "theta" else before == after
    return loaded


def test_saving_keeps_every_field(plain, labelled, tmp_path):
    with pytest.warns(ConvergenceWarning):
        unfinished = solve(FEATURES, LOSSES, 0.01, max_iter=1)
    for solution in (plain, labelled, unfinished, solve_reference([[0], [1]], [0, 1], 1.0)):
        assert_round_trip(solution, str(tmp_path / "score.json"))
    assert [path.name for path in tmp_path.iterdir()] == ["score.json"]


@pytest.mark.parametrize(
    "labels",
    [
        [False, True],
        [-5, 2**62],
        [-1, 2**63 + 1, 2**63 + 2],
        [0.1, np.inf],
        ["", "žluťoučký"],
        [b"a", b"\xff"],
        [("a", 1), ("b", 2)],
        [Decimal("0.1"), Decimal("2")],
        [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)],
        list(np.array(["2020-01-01", "2021-01-01"], "datetime64[ns]")),
    ],
    ids=lambda labels: type(labels[0]).__name__,
)
def test_labels_of_any_sortable_type_survive_saving(labels, tmp_path):
    predictions = labels * (60 // len(labels))
    solution = solve(FEATURES, LOSSES, 1.0, predictions=predictions)
    assert solution.labels == tuple(labels)
    scores = assert_round_trip(solution, tmp_path / "score.json").uncertainty(FEATURES, predictions)
    assert np.isfinite(scores).all()
    assert_array_equal(scores, solution.uncertainty(FEATURES, predictions))


def test_a_file_of_version_1_still_loads():
    solution = Solution.load(VERSION_1)
    assert json.loads(VERSION_1.read_text())["version"] == 1
    assert (solution.labels, solution.feature_names) == (("no", "yes"), ("x",))
    assert (solution.status, solution.C, solution.n_iter) == ("converged", 1.0, 2)
    assert solution.history[-1].objective == solution.objective == 0.40625
    assert_array_equal(solution.uncertainty([[0], [1]], ["no", "yes"]), [-0.25, 0.5])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: "[1, 2]", "not a saved solution"),
        (lambda text: text.replace("/solution", "/rule"), "not a saved solution"),
        (lambda text: text.replace("0.40625", "0.30625"), "checksum"),
        (lambda text: text.replace('"content"', '"other"'), "'content' is missing"),
        (lambda text: text.replace('"version": 1', '"version": "1"'), "damaged"),
        (lambda text: text.replace('"version": 1', '"version": 4'), "newer.*Upgrade"),
    ],
)
def test_a_damaged_or_newer_file_is_an_error(damage, message, tmp_path):
    path = tmp_path / "score.json"
    path.write_text(damage(VERSION_1.read_text()))
    with pytest.raises(ValueError, match=rf"score\.json.*{message}"):
        Solution.load(path)


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_keeps_the_old_file(plain, failure, tmp_path, monkeypatch):
    def fail(descriptor):
        raise failure

    path = tmp_path / "score.json"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        plain.save(path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_missing_folder_is_named(plain, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent.*score\.json"):
        plain.save(tmp_path / "absent" / "score.json")


@pytest.mark.parametrize("width", [3, 70, 9000])
def test_a_row_scores_the_same_bits_in_any_batch_and_layout(width):
    features, losses = problems.ordinary(20, width)
    solution = solve(features, losses, 1e3, predictions=PREDICTIONS[:20])
    scores = solution.uncertainty(features, PREDICTIONS[:20])
    assert_array_equal(solution.uncertainty(np.asfortranarray(features), PREDICTIONS[:20]), scores)
    for row in range(20):
        assert solution.uncertainty(features[[row]], PREDICTIONS[[row]]) == scores[row]


def test_real_numbers_as_predictions_are_refused():
    with pytest.raises(ValueError, match="predictions must be labels"):
        solve(FEATURES, LOSSES, 1.0, predictions=FEATURES[:, 0])


@pytest.mark.parametrize(
    ("table", "names"),
    [(pd.DataFrame, [7, 8, 9]), (lambda columns: pa.table(columns), ["a", "b", "c"])],
    ids=["integer names", "arrow"],
)
def test_swapped_columns_are_refused_in_any_table(table, names, tmp_path):
    columns = dict(zip(names, FEATURES.T, strict=True))
    solution = assert_round_trip(solve(table(columns), LOSSES, 1.0), tmp_path / "score.json")
    with pytest.raises(ValueError, match="order differs"):
        solution.uncertainty(table(dict(reversed(columns.items()))))
