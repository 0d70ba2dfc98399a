"""On a real cluster: two worker processes on loopback."""

import gc
import os
import pickle
import time
import uuid

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import wait

from benchmarks.dask_scaling import bytes_written, loopback_cluster, make_problem
from solver import SeleRisk, solve, solve_path
from tests.distributed.helpers import (
    EVEN,
    FAULTS,
    UNEVEN,
    all_chunked,
    assert_same_answer,
    assert_same_error,
    chunk_labels,
    chunked,
    problem,
    unknown_sizes,
)
from tests.distributed.row_order import (
    COLUMNS,
    STEPS,
    TABLE,
    assert_right_risk,
    write_files,
)

SETTINGS = {"C": 0.1, "tol": 1e-5}
both_modes = pytest.mark.parametrize("parts", [1, "chunks"])


@pytest.fixture(scope="module", autouse=True)
def client(tmp_path_factory):
    with loopback_cluster(2, local_directory=str(tmp_path_factory.mktemp("dask"))) as client:
        yield client


def in_memory(eager, parts, sizes=EVEN):
    return solve(**eager, parts=chunk_labels(sizes) if parts == "chunks" else 1, **SETTINGS)


def assert_same_risk(lazy, eager, parts, sizes=EVEN):
    expected = SeleRisk(**eager, parts=chunk_labels(sizes) if parts == "chunks" else 1)
    theta = np.random.default_rng(0).normal(size=expected.dimension)
    found = SeleRisk(**lazy, parts=parts)(theta)
    np.testing.assert_allclose(np.hstack(found), np.hstack(expected(theta)), atol=1e-14)


def test_the_cluster_listens_on_loopback_only(client):
    processes = [psutil.Process(pid) for pid in (os.getpid(), *client.run(os.getpid).values())]
    sockets = [socket for process in processes for socket in process.net_connections()]
    assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}


def test_a_second_cluster_finds_a_free_port(client, tmp_path):
    with loopback_cluster(0, local_directory=str(tmp_path)) as other:
        ports = {each.cluster.scheduler.http_server.port for each in (client, other)}
    assert len(ports) == 2


@both_modes
def test_the_answer_and_the_scores_are_the_in_memory_ones(parts):
    eager = problem("predictions", "sample_weight")
    lazy = all_chunked(eager, UNEVEN)
    solution = solve(**lazy, parts=parts, **SETTINGS)
    assert_same_answer(solution, in_memory(eager, parts, UNEVEN))
    np.testing.assert_allclose(
        solution.uncertainty(lazy["features"], lazy["predictions"]).compute(),
        solution.uncertainty(eager["features"], eager["predictions"]),
        atol=1e-14,
    )


@both_modes
def test_every_way_of_chunking(parts):
    eager = problem("predictions", "sample_weight")
    lazy = {
        "features": unknown_sizes(da.from_array(eager["features"], (EVEN, (2, 3)))),
        "losses": chunked(eager["losses"], UNEVEN),
        "predictions": dd.from_pandas(pd.Series(eager["predictions"]), 4),
        "sample_weight": eager["sample_weight"],
    }
    assert_same_risk(lazy, eager, parts)
    table = dd.from_pandas(pd.DataFrame(eager["features"]), 3)
    assert_same_risk({**eager, "features": table}, eager, parts)


@pytest.mark.parametrize("step", ["nothing", "merge"])
def test_rows_from_files_stay_together(step, tmp_path):
    table = STEPS[step](dd.read_parquet(write_files(tmp_path)))
    assert_right_risk(table[COLUMNS], table.loss)


def test_arrays_of_a_merge_stay_together():
    table = STEPS["merge"](dd.from_pandas(TABLE, 4))
    assert_right_risk(table[COLUMNS].values, table.loss.values)


def test_more_chunks_than_one_sum_takes():
    eager, sizes = problem(n_rows=495), (15,) * 33
    assert_same_risk(all_chunked(eager, sizes), eager, "chunks", sizes)


@both_modes
def test_vectors_larger_than_a_message_raise_no_warning(parts):
    eager, sizes = problem("predictions", "sample_weight", n_rows=20_000), (15_000, 5000)
    features = chunked(eager["features"], sizes).persist()
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "50 kB"}):
        assert_same_risk({**eager, "features": features}, eager, parts, sizes)


@both_modes
@pytest.mark.parametrize(
    "fault",
    ["NaN features in two chunks", "text among features", "a negative loss", "a missing label"],
)
def test_a_bad_value_on_a_worker(fault, parts, client):
    logs = client.get_worker_logs()
    assert_same_error(FAULTS[fault](), parts)
    assert client.get_worker_logs() == logs


@both_modes
def test_features_are_computed_once_on_the_workers_and_then_released(parts, client, tmp_path):
    def load(block):
        (tmp_path / f"{os.getpid()}-{uuid.uuid4()}").touch()
        return block

    table = chunked(np.column_stack(list(problem().values())))
    table = table.map_blocks(load, meta=np.empty((0, 0)))
    gc.collect()
    gc.disable()  # Freeing a cluster's memory must not wait for the cycle collector.
    try:
        solve_path(table[:, :-1], table[:, -1], [1.0, 0.5], parts=parts)
        wait_until(lambda: not client.cluster.scheduler.tasks)
    finally:
        gc.enable()
    pids = [int(path.name.split("-")[0]) for path in tmp_path.iterdir()]
    assert len(pids) == len(EVEN)
    assert set(pids) <= set(client.run(os.getpid).values())


def holders(client, array):
    """For each chunk in order, the workers that have it."""
    futures = sorted(client.futures_of(array), key=lambda future: future.key)
    where = client.who_has(futures)
    return [set(where[future.key]) for future in futures]


@pytest.fixture
def no_work_stealing(client):
    """Dask's balancer may copy a chunk to an idle worker, which is not the solver's traffic."""
    balancer = client.cluster.scheduler.extensions["stealing"]
    client.sync(balancer.stop)
    yield
    client.sync(balancer.start)


@pytest.mark.usefixtures("no_work_stealing")
def test_what_travels(client):
    n_rows, width, n_chunks = 400_000, 30, 4
    features, losses = dask.persist(*make_problem(n_rows, width, n_chunks))
    wait([features, losses])
    # Dask may put a chunk of losses on another worker than its features. It then moves once.
    n_apart = sum(map(set.isdisjoint, holders(client, features), holders(client, losses)))
    misplaced_bytes = n_apart * losses.nbytes // n_chunks
    sample_bytes = 100 * (width + 1) * (4 * width + 16)

    def traffic(parts):
        before = bytes_written(client)
        n_calls = solve(features, losses, 0.1, parts=parts, tol=1e-2).n_iter
        return bytes_written(client) - before, n_calls

    # Each byte counts twice, since it passes the scheduler.
    moved, _ = traffic("chunks")
    assert moved - misplaced_bytes < 2 * sample_bytes + 600_000 < 8 * n_rows / 2
    moved, n_calls = traffic(1)
    assert 2 * 8 * n_rows < moved < 2 * 16 * n_rows * (n_calls + 2)


def test_a_risk_on_a_cluster_refuses_to_be_pickled():
    with pytest.raises(TypeError, match="held by a Dask cluster cannot be pickled"):
        pickle.dumps(SeleRisk(**all_chunked(problem())))


def test_a_local_scheduler_can_be_chosen_beside_a_client(client):
    with dask.config.set(scheduler="synchronous"):
        risk = SeleRisk(**all_chunked(problem()))
    assert pickle.loads(pickle.dumps(risk))(np.zeros(5))[0] == pytest.approx(
        problem()["losses"].mean()
    )


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("the cluster never got there")


def killer(client, features):
    """Return a callback that kills a worker with a chunk in the third call, and its victims."""
    client.wait_for_workers(2)
    killed = []

    def kill(progress):
        if progress.n_iter == 3:
            address = next(iter(client.who_has(client.futures_of(features)).values()))[0]
            killed.append(client.run(os.getpid, workers=[address])[address])
            psutil.Process(killed[0]).kill()

    return kill, killed


@both_modes
def test_a_worker_killed_in_mid_solve(parts, client):
    eager = problem("predictions", "sample_weight")
    lazy = {
        **eager,
        "features": chunked(eager["features"]).persist(),
        "losses": chunked(eager["losses"]),
    }
    kill, killed = killer(client, lazy["features"])
    solution = solve(**lazy, parts=parts, callback=kill, **SETTINGS)
    assert solution.n_iter > 3
    assert killed[0] not in client.run(os.getpid).values()
    assert_same_answer(solution, in_memory(eager, parts))


def test_a_chunk_that_comes_back_different_gives_no_certificate(client):
    eager = problem()
    features = (
        chunked(eager["features"])
        .map_blocks(lambda block: np.random.default_rng().permutation(block), meta=np.empty((0, 0)))
        .persist()
    )
    kill, _ = killer(client, features)
    with pytest.raises(RuntimeError, match="features changed during the solve"):
        solve(features, eager["losses"], 1e-4, tol=1e-9, callback=kill)
