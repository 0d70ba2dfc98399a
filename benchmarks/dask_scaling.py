"""Time a solve on 1 and 2 Dask workers, count the bytes it moves, and extrapolate to a cluster."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster, wait
from distributed.comm.tcp import TCP

from benchmarks import Row, Run
from solver import SeleRisk, solve

C = 1e-4
MODES = {"default": 1, "chunks": "chunks"}
WIDTH = 100
TARGET_ROWS, TARGET_WORKERS, TARGET_CHUNK_ROWS = 10**9, 100, 10**6
LINK_BYTES_PER_SECOND = 10e9 / 8


@dataclass(frozen=True)
class Measurement:
    solve_seconds: float
    n_calls: int
    objective: float
    solve_bytes: int
    call_seconds: float
    call_bytes: float


@contextmanager
def loopback_cluster(n_workers: int, **options: Any) -> Iterator[Client]:
    """Worker processes of one thread each, with no dashboard and no port beyond loopback."""
    with (
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            # Without a dashboard the scheduler still serves HTTP, by default on a fixed port.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            **options,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def bytes_written(client: Client) -> int:
    """A running count of all that the client, the scheduler and the workers send, hop by hop."""
    return _own_bytes_written() + sum(client.run(_own_bytes_written).values())


def _own_bytes_written() -> int:
    """Starts counting at its first call in a process. The scheduler shares the client's."""
    if not hasattr(TCP, "n_written"):
        write, TCP.n_written = TCP.write, 0

        async def counting_write(comm: TCP, *arguments: Any, **options: Any) -> int:
            size = await write(comm, *arguments, **options)
            TCP.n_written += size
            return size

        TCP.write = counting_write
    return TCP.n_written


def make_problem(n_rows: int, width: int, n_chunks: int) -> tuple[da.Array, da.Array]:
    """Correlated float32 features and 0/1 losses, generated on the workers."""
    lazy, rng = da.random.default_rng(0), np.random.default_rng(0)
    size = math.ceil(n_rows / n_chunks)
    noise = lazy.standard_normal((n_rows, width), chunks=(size, width), dtype=np.float32)
    mixing = (np.eye(width) + rng.normal(size=(width, width)) / math.sqrt(width)).astype(np.float32)
    direction = (rng.normal(size=width) / math.sqrt(width)).astype(np.float32)
    signal = noise.map_blocks(lambda block: block @ direction, drop_axis=1, dtype=np.float32)
    losses = (signal + lazy.standard_normal(n_rows, chunks=size) > 1).astype(np.float64)
    return noise.map_blocks(lambda block: block @ mixing, dtype=np.float32), losses


def measure(client: Client, features: Any, losses: Any, parts: Any, repeats: int) -> Measurement:
    """Medians of whole solves, set-up included, and of bare oracle calls at the solution."""
    options = {"parts": parts, "n_threads": 1}
    solution = solve(features, losses, C, **options)  # Loads the kernels.
    risk = SeleRisk(features, losses, **options)
    solve_seconds, solve_bytes = _cost(
        client, lambda: solve(features, losses, C, **options), repeats
    )
    call_seconds, call_bytes = _cost(client, _calls_near(risk, solution.theta), 3 * repeats)
    return Measurement(
        solve_seconds,
        solution.n_iter,
        solution.objective,
        int(solve_bytes),
        call_seconds,
        call_bytes,
    )


def _calls_near(risk: SeleRisk, theta: Any) -> Callable[[], Any]:
    """Each call gets a new point, since the oracle keeps the scores of the last one."""
    factors = itertools.count(1.0, 1e-6)
    return lambda: risk(theta * next(factors))


def _cost(client: Client, action: Any, repeats: int) -> tuple[float, float]:
    before, seconds = bytes_written(client), []
    for _ in range(repeats):
        started = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - started)
    return float(np.median(seconds)), (bytes_written(client) - before) / repeats


def seconds_per_task(client: Client, width: int, n_chunks: int) -> float:
    """What Dask spends on a chunk whatever its size: a call on chunks of almost no rows."""
    features, losses = make_problem(20 * n_chunks, width, n_chunks)
    risk, theta = SeleRisk(features, losses, parts="chunks"), np.ones(width)
    return _cost(client, _calls_near(risk, theta), 3)[0] / n_chunks


def workers(run: Run) -> Iterator[Row]:
    n_rows, n_chunks, repeats = (4000, 2, 1) if run.quick else (4_000_000, 8, 3)
    for n_workers in (1, 2):
        with loopback_cluster(n_workers) as client:
            data = dask.persist(*make_problem(n_rows, WIDTH, n_chunks))
            wait(data)
            case = {"rows": n_rows, "chunks": n_chunks, "workers": n_workers}
            case["task_seconds"] = seconds_per_task(client, WIDTH, 25 * n_chunks)
            for mode, parts in MODES.items():
                yield {"mode": mode} | case | asdict(measure(client, *data, parts, repeats))


def summary(tables: dict[str, pd.DataFrame]) -> Iterator[Row]:
    """Extrapolate linearly to 1e9 rows on 100 workers, and assume that nothing overlaps."""
    if "workers" not in tables:
        return
    found = tables["workers"].set_index(["mode", "workers"])
    chunked, target_chunks = found.loc["chunks", 1], TARGET_ROWS // TARGET_CHUNK_ROWS
    traffic = chunked.call_bytes / chunked.chunks * target_chunks
    seconds = {
        "chunks: computing": chunked.call_seconds * TARGET_ROWS / chunked.rows / TARGET_WORKERS,
        "chunks: scheduling": found.loc["chunks", 2].task_seconds * target_chunks,
        "chunks: traffic": traffic / LINK_BYTES_PER_SECOND,
        "default: the client's link alone": 16 * TARGET_ROWS / LINK_BYTES_PER_SECOND,
    }
    yield from ({"ESTIMATE for a call": part, "seconds": its} for part, its in seconds.items())


TABLES = {"workers": workers}
