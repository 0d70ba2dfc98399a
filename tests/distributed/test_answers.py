"""Dask input gives the in-memory answer, on the local scheduler."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from solver import SeleRisk, solve, solve_path, solve_reference
from tests.distributed.helpers import (
    EVEN,
    N_ROWS,
    UNEVEN,
    all_chunked,
    assert_same_answer,
    chunk_labels,
    chunked,
    from_blocks,
    problem,
    unknown_sizes,
)
from tests.problems import AWKWARD, OPTION_SETS

TIGHT = {"C": 1e-2, "tol": 1e-7}
PER_ROW = ("predictions", "sample_weight")


@pytest.fixture(params=["all pairs", "chunks"])
def check(request):
    """Compare a solve on Dask arguments with the same problem in memory, in either mode."""

    def compare(lazy, eager, sizes=EVEN, **settings):
        by_chunks = request.param == "chunks"
        settings = TIGHT | settings
        found = solve(**lazy, parts="chunks" if by_chunks else 1, **settings)
        expected = solve(**eager, parts=chunk_labels(sizes) if by_chunks else 1, **settings)
        assert_same_answer(found, expected)
        return found, expected

    return compare


@pytest.mark.parametrize("names", OPTION_SETS)
@pytest.mark.parametrize("sizes", [(N_ROWS,), UNEVEN, (1, 598, 1), (12,) * 50])
def test_the_risk_is_the_in_memory_one_however_rows_are_chunked(names, sizes):
    eager = problem(*names)
    found, expected = SeleRisk(**all_chunked(eager, sizes)), SeleRisk(**eager)
    for scale in (0, 0.01, 1):
        theta = scale * np.random.default_rng(0).normal(size=expected.dimension)
        np.testing.assert_allclose(np.hstack(found(theta)), np.hstack(expected(theta)), atol=1e-14)


@pytest.mark.parametrize("names", [(), *zip(PER_ROW), PER_ROW])
@pytest.mark.parametrize("sizes", [(N_ROWS,), UNEVEN, (12,) * 50])
def test_chunks_give_the_risk_with_one_part_a_chunk(names, sizes):
    eager = problem(*names)
    found = SeleRisk(**all_chunked(eager, sizes), parts="chunks")
    expected = SeleRisk(**eager, parts=chunk_labels(sizes))
    for scale in (0, 0.01, 1):
        theta = scale * np.random.default_rng(0).normal(size=expected.dimension)
        np.testing.assert_allclose(np.hstack(found(theta)), np.hstack(expected(theta)), atol=1e-14)


@pytest.mark.parametrize("names", [(), PER_ROW])
def test_uneven_and_empty_chunks(check, names):
    check(all_chunked(problem(*names), UNEVEN), problem(*names), UNEVEN)


@pytest.mark.parametrize("parts", [1, "chunks"])
def test_the_certificate_encloses_the_reference(parts):
    lazy = all_chunked(problem(*PER_ROW, n_rows=90), (30, 0, 20, 40))
    assert_same_answer(
        solve(**lazy, parts=parts, **TIGHT), solve_reference(**lazy, C=1e-2, parts=parts)
    )


def test_random_parts_are_the_in_memory_ones():
    settings = {"parts": 4, "random_state": 3, **TIGHT}
    assert_same_answer(solve(**all_chunked(problem()), **settings), solve(**problem(), **settings))


def test_column_chunks(check):
    eager = problem()
    check({**eager, "features": da.from_array(eager["features"], (EVEN, (2, 0, 3)))}, eager)


def test_unknown_chunk_sizes(check):
    eager = problem(*PER_ROW)
    lazy = {name: unknown_sizes(array) for name, array in all_chunked(eager, UNEVEN).items()}
    check(lazy, eager, UNEVEN)
    assert np.isnan(lazy["features"].shape[0]), "the caller's array was changed"


def test_unknown_column_sizes(check):
    eager = problem()
    features = da.from_array(eager["features"], (EVEN, (2, 3)))
    check({**eager, "features": features[:, da.ones(5, dtype=bool, chunks=((2, 3),))]}, eager)


def test_vectors_chunked_unlike_the_features(check):
    eager = problem(*PER_ROW)
    lazy = {
        "features": chunked(eager["features"]),
        "losses": chunked(eager["losses"][:, None], UNEVEN),
        "predictions": unknown_sizes(chunked(eager["predictions"], (N_ROWS,))),
        "sample_weight": chunked(eager["sample_weight"], (25,) * 24),
    }
    check(lazy, eager)


@pytest.mark.parametrize("container", [np.asarray, np.ndarray.tolist, pd.Series])
def test_vectors_in_memory_beside_dask_features(check, container):
    eager = problem(*PER_ROW)
    lazy = {name: container(eager[name]) for name in ("losses", *PER_ROW)}
    check({**lazy, "features": chunked(eager["features"])}, eager)


def test_dask_vectors_beside_features_in_memory():
    eager = problem(*PER_ROW, "parts")
    lazy = {name: unknown_sizes(array) for name, array in all_chunked(eager).items()}
    found = solve(**{**lazy, "features": eager["features"]}, **TIGHT)
    np.testing.assert_array_equal(found.theta, solve(**eager, **TIGHT).theta)


def test_a_table_keeps_its_names(check):
    eager = problem("predictions")
    table = pd.DataFrame(eager["features"], columns=list("abcde")).assign(e=lambda t: t.e > 0)
    frame = dd.from_pandas(table.assign(loss=eager["losses"], label=eager["predictions"]), 3)
    lazy = {
        "features": frame[list("abcde")],
        "losses": frame.loss.values,
        "predictions": frame.label,
    }
    found, _ = check(lazy, {**eager, "features": table})
    assert found.feature_names == tuple("abcde")


@pytest.mark.parametrize("columns", ["embedding", ["embedding"], ["embedding", "number"]])
def test_a_column_of_lists_counts_as_its_entries(check, columns):
    eager = problem()
    table = pd.DataFrame({"embedding": list(eager["features"]), "number": np.arange(N_ROWS) % 2})
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = dd.from_pandas(table, 3)[columns]
    found, expected = check({**eager, "features": lazy}, {**eager, "features": table[columns]})
    assert found.feature_names == expected.feature_names
    np.testing.assert_array_equal(found.uncertainty(lazy), found.uncertainty(table[columns]))


@pytest.mark.parametrize("names", [(), PER_ROW])
def test_sparse_and_dense_chunks_with_an_offset_column(check, names):
    eager = problem(*names)
    features = eager["features"]
    features[np.abs(features) < 0.7] = 0
    features[:, 0] += 0 if names else 1.7e9
    blocks = [
        sparse.csr_matrix(features[:200]),
        features[200:400],
        sparse.coo_array(features[400:]),
    ]
    check({**eager, "features": from_blocks(blocks)}, eager)


def test_a_label_that_only_one_chunk_has(check):
    eager = problem("predictions")
    eager["predictions"][[250, 251]] = "aaa"
    found, _ = check(all_chunked(eager), eager)
    assert found.labels == ("aaa", "ant", "bee", "cat")


def test_a_chunk_without_weight_is_no_part(check):
    eager = problem("sample_weight")
    eager["sample_weight"][:200] = 0
    check(all_chunked(eager), eager)


def test_a_chunk_without_losses_is_still_a_part():
    eager = problem()
    eager["losses"][:200] = 0
    with pytest.warns(UserWarning, match="losses differ"):
        found = solve(**all_chunked(eager), parts="chunks", **TIGHT)
    assert_same_answer(found, solve(**eager, parts=chunk_labels(EVEN), **TIGHT))


@pytest.mark.filterwarnings("ignore:With parts='chunks'")
@pytest.mark.parametrize("name", ["huge offset", "three errors", "more columns than rows"])
def test_awkward_problems(check, name):
    eager = dict(zip(("features", "losses"), AWKWARD[name](), strict=True))
    sizes = (len(eager["losses"]) // 4,) * 4
    check(all_chunked(eager, sizes), eager, sizes)


def test_a_large_C_still_ranks(check):
    found, expected = check(all_chunked(problem()), problem(), C=1e3)
    np.testing.assert_allclose(found.theta, expected.theta, rtol=1e-12)


@pytest.mark.parametrize("parts", [1, "chunks"])
@pytest.mark.parametrize("loss", [0.0, 0.3])
def test_equal_losses_give_zero(parts, loss):
    solution = solve(chunked(problem()["features"]), np.full(N_ROWS, loss), 1.0, parts=parts)
    assert solution.converged
    assert not solution.theta.any()


def test_many_rows_need_about_as_few_calls_as_in_memory(check):
    eager, sizes = problem(n_rows=80_000), (10_000,) * 8
    eager["features"] = eager["features"] @ np.triu(np.full((5, 5), 10.0))
    found, expected = check(all_chunked(eager, sizes), eager, sizes, C=1e-3)
    assert found.n_iter <= expected.n_iter + 5


def test_options_reach_the_loop(check):
    check(all_chunked(problem()), problem(), method="textbook", theta0=np.ones(5), n_threads=2)


@pytest.mark.parametrize("parts", [1, "chunks"])
@pytest.mark.parametrize("scheduler", ["threads", "synchronous"])
def test_a_path_computes_each_chunk_once(parts, scheduler):
    eager, computed, Cs = problem(), [], [1e-2, 1.0, 0.1]

    def load(block):
        computed.append(len(block))
        return block

    table = chunked(np.column_stack(list(eager.values()))).map_blocks(load, meta=np.empty((0, 0)))
    with dask.config.set(scheduler=scheduler):
        path = solve_path(table[:, :-1], table[:, -1], Cs, parts=parts, tol=1e-7)
    assert computed == list(EVEN)
    labels = chunk_labels(EVEN) if parts == "chunks" else 1
    for found, C in zip(path, Cs, strict=True):
        assert_same_answer(found, solve(**eager, C=C, parts=labels, tol=1e-7))


@pytest.mark.parametrize("parts", [1, "chunks"])
def test_a_risk_serves_several_threads_and_pickles(parts):
    risk = SeleRisk(**all_chunked(problem(*PER_ROW)), parts=parts)
    thetas = np.random.default_rng(0).normal(size=(16, risk.dimension))
    expected = [np.hstack(risk(theta)) for theta in thetas]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(map(np.hstack, pool.map(risk, thetas))), expected)
    np.testing.assert_array_equal(
        np.hstack(pickle.loads(pickle.dumps(risk))(thetas[0])), expected[0]
    )


def test_a_solve_in_memory_loads_nothing_of_dask():
    code = (
        "import sys, solver; solver.solve([[0.], [1.]], [0, 1], 1.).uncertainty([[2.]]);"
        "print([m for m in sys.modules if m.startswith(('dask', 'solver._distributed'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
