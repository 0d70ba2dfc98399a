"""`parts="chunks"` refuses sorted rows, warns of chunks that are plainly not alike, and no more."""

import warnings

import numpy as np
import pytest

from solver import SeleRisk, solve
from tests.distributed.helpers import all_chunked

N_ROWS = 8000
QUARTERS = (N_ROWS // 4,) * 4

LOSSES = {
    "errors": lambda rng: 1.0 * (rng.random(N_ROWS) < 0.3),
    "rare errors": lambda rng: 1.0 * (rng.random(N_ROWS) < 0.005),
    "far from zero": lambda rng: 1000 + rng.random(N_ROWS),
    "long tail": lambda rng: rng.lognormal(0, 1.5, N_ROWS),
    "huge": lambda rng: 1e200 * rng.random(N_ROWS),
}
LABELS = {
    "two": lambda rng: rng.integers(2, size=N_ROWS),
    "a rare one": lambda rng: rng.random(N_ROWS) < 0.01,
    "many": lambda rng: rng.integers(100, size=N_ROWS),
}


def complaints(sizes=QUARTERS, **vectors):
    arguments = {"features": np.ones((N_ROWS, 1)), "losses": np.full(N_ROWS, 0.1)} | vectors
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        SeleRisk(**all_chunked(arguments, sizes), parts="chunks")
    return " ".join(str(warning.message) for warning in caught)


@pytest.mark.parametrize("kind", LOSSES)
@pytest.mark.parametrize("sizes", [QUARTERS, (4000, 4000), (200,) * 40])
def test_rows_sorted_by_loss_are_refused(kind, sizes):
    losses = np.sort(LOSSES[kind](np.random.default_rng(0)))
    for ordered in (losses, losses[::-1], np.roll(losses, sizes[0])):
        with pytest.raises(ValueError, match=r"sorted or partitioned by loss .* leave parts at 1"):
            complaints(sizes, losses=ordered)


def test_rows_nearly_sorted_by_loss_are_refused():
    errors = (np.arange(N_ROWS) >= 6000) ^ (np.random.default_rng(0).random(N_ROWS) < 0.02)
    with pytest.raises(ValueError, match="sorted or partitioned by loss"):
        complaints(losses=errors)


def test_a_few_rows_with_nothing_to_rank_in_any_chunk_are_refused():
    arguments = {"features": np.eye(4), "losses": np.array([0, 0, 1, 1])}
    with pytest.raises(ValueError, match="sorted or partitioned by loss"):
        solve(**all_chunked(arguments, (2, 2)), C=1.0, parts="chunks")


@pytest.mark.parametrize("kind", ["two", "many"])
def test_rows_partitioned_by_prediction_are_refused(kind):
    labels = LABELS[kind](np.random.default_rng(0))
    for ordered in (np.sort(labels), labels[np.argsort(labels % 4)]):
        with pytest.raises(ValueError, match="sorted or partitioned by prediction"):
            complaints(predictions=ordered)


def test_chunks_that_differ_but_overlap_get_a_warning():
    rng = np.random.default_rng(0)
    errors = rng.random(N_ROWS) < np.repeat([0.05, 0.1, 0.3, 0.5], QUARTERS)
    assert "their losses differ" in complaints(losses=errors)
    message = complaints(predictions=np.sort(LABELS["a rare one"](rng)))
    assert "shares of the predictions differ" in message
    assert "losses differ" not in message


def test_very_uneven_rows_or_weights():
    assert "very uneven (10 to 3,995 rows)" in complaints((3995, 0, 3995, 10))
    weights = np.repeat([1.0, 1.0, 50.0, 1.0], QUARTERS)
    assert "sample_weight sums to 2000 to 100000" in complaints(sample_weight=weights)


@pytest.mark.parametrize("sizes", [(4000, 4000), (3500, 0, 3500, 1000), (200,) * 40])
def test_shuffled_rows_get_no_warning(sizes):
    rng = np.random.default_rng(0)
    for losses in LOSSES.values():
        for labels in LABELS.values():
            assert complaints(sizes, losses=losses(rng), predictions=labels(rng)) == ""


def test_a_slight_drift_gets_no_warning():
    rates = np.linspace(0.2, 0.4, N_ROWS)
    assert complaints(losses=1.0 * (np.random.default_rng(0).random(N_ROWS) < rates)) == ""


def test_the_warning_points_at_the_caller_and_spares_the_default_mode():
    losses = np.random.default_rng(0).random(N_ROWS)
    arguments = all_chunked({"features": losses[:, None], "losses": losses}, (7900, 100))
    assert solve(**arguments, C=1.0).converged
    with pytest.warns(UserWarning, match="chunks count equally") as caught:
        solve(**arguments, C=1.0, parts="chunks")
    assert [warning.filename for warning in caught] == [__file__]
