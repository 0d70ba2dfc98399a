"""Bad Dask input gets the error that it gets in memory."""

import dask
import dask.array as da
import numpy as np
import pytest

from solver import SeleRisk, solve, solve_reference
from tests.distributed.helpers import (
    FAULTS,
    N_ROWS,
    UNEVEN,
    all_chunked,
    assert_same_error,
    chunked,
    from_blocks,
    problem,
    unknown_sizes,
)

both_modes = pytest.mark.parametrize("parts", [1, "chunks"])


@both_modes
@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_value_is_named_by_its_row_in_the_whole(fault, parts):
    assert_same_error(FAULTS[fault](), parts)


@both_modes
@pytest.mark.parametrize(
    "change",
    [
        {"features": np.zeros(N_ROWS)},
        {"features": np.zeros((N_ROWS, 2, 2))},
        {"features": np.zeros((N_ROWS, 0))},
        {"losses": np.zeros((N_ROWS, 2))},
        {"losses": np.zeros((N_ROWS, 1, 1))},
        {"losses": np.full(N_ROWS, 1e308)},
        {"sample_weight": np.zeros(N_ROWS)},
        {"predictions": np.full(N_ROWS, 1j)},
    ],
    ids=lambda change: " ".join(f"{name}{array.shape}" for name, array in change.items()),
)
def test_a_bad_array(change, parts):
    assert_same_error(problem() | change, parts)


@both_modes
@pytest.mark.parametrize("name", ["losses", "predictions", "sample_weight"])
@pytest.mark.parametrize("wrap", [np.asarray, lambda v: unknown_sizes(da.from_array(v, 100))])
def test_a_vector_of_another_length(name, wrap, parts):
    arguments = all_chunked(problem()) | {name: wrap(np.ones(N_ROWS - 1))}
    with pytest.raises(ValueError, match=f"^{name} has 599 rows, but 600 are expected$"):
        solve(**arguments, C=1.0, parts=parts)


@both_modes
def test_no_rows_are_left_after_a_filter(parts):
    features = chunked(problem()["features"])
    with pytest.raises(ValueError, match=r"^features has no rows$"):
        solve(features[features[:, 0] > 99], [], 1.0, parts=parts)


@both_modes
def test_labels_that_only_clash_across_chunks(parts):
    labels = from_blocks([np.zeros(300, object), np.full(300, "a", object)])
    with pytest.raises(TypeError, match="predictions must hold labels that can be sorted"):
        solve(**all_chunked(problem()), C=1.0, predictions=labels, parts=parts)


@both_modes
def test_missing_losses(parts):
    with pytest.raises(TypeError, match="losses must be an array, got NoneType"):
        solve(chunked(problem()["features"]), None, 1.0, parts=parts)


def test_chunks_of_different_widths():
    with pytest.raises(ValueError, match="features has chunks of different widths"):
        solve(from_blocks([np.ones((2, 2)), np.ones((2, 3))]), [0, 1, 0, 1], 1.0)


def test_other_dask_collections_are_refused():
    with pytest.raises(TypeError, match="features must be a Dask array or table, got Delayed"):
        solve(dask.delayed(np.ones)((2, 2)), [0, 1], 1.0)


def test_chunks_need_dask_features():
    eager = problem()
    with pytest.raises(ValueError, match="'chunks' needs Dask arrays as features"):
        solve(eager["features"], chunked(eager["losses"]), 1.0, parts="chunks")


def test_a_misspelt_mode():
    with pytest.raises(ValueError, match="parts must be a number, one label per row or 'chunks'"):
        solve(**all_chunked(problem(), UNEVEN), C=1.0, parts="chunk")


@pytest.mark.parametrize("name", ["features", "losses", "sample_weight"])
def test_a_chunk_whose_rows_change_places_is_noticed(name):
    arguments = problem("sample_weight")
    lazy = {key: from_blocks(np.split(array, 2)) for key, array in arguments.items()}
    risk = SeleRisk(**lazy, parts="chunks")
    np.random.default_rng(0).shuffle(arguments[name][300:])
    with pytest.raises(RuntimeError, match=f"{name}.* changed during the solve"):
        risk(np.ones(5))


def fail(block):
    raise OSError("the disk is gone")


def test_an_error_in_the_callers_graph_arrives_unchanged():
    features = chunked(problem()["features"]).map_blocks(fail, meta=np.empty((0, 0)))
    with pytest.raises(OSError, match="the disk is gone"):
        solve(features, problem()["losses"], 1.0)


def test_the_reference_refuses_a_huge_array_without_computing_it():
    features = da.ones((10**9, 100), chunks=(10**8, 100)).map_blocks(fail, meta=np.empty((0, 0)))
    with pytest.raises(ValueError, match="downloads at most 10,000,000 entries"):
        solve_reference(features, features[:, 0], 1.0)


def test_the_reference_refuses_a_large_array_of_unknown_size():
    features = unknown_sizes(da.ones((1001, 10_000), chunks=(500, -1), dtype=np.int8))
    with pytest.raises(ValueError, match=r"shape \(1001, 10000\), but solve_reference downloads"):
        solve_reference(features, np.ones(1001), 1.0)


@pytest.mark.parametrize("parts", [1, "chunks"])
def test_splitting_is_refused(parts):
    features = da.from_array(np.arange(40.0).reshape(20, 2) % 7, chunks=(10, 2))
    with pytest.raises(ValueError, match=r"splitting.*needs features in memory"):
        solve(features, np.arange(20) % 2, 1e-3, parts=parts, method="splitting")
