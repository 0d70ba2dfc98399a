"""Time a solve on 1 and 2 Dask workers, count the bytes it moves, and extrapolate to a cluster.

Run: python -m benchmarks.dask_scaling [--rows 4000000] [--columns 100] [--chunks 8]
"""

import argparse
import itertools
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait
from distributed.comm.tcp import TCP

from solver import SeleRisk, solve

C = 1e-4
MODES = {"default": 1, 'parts="chunks"': "chunks"}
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


def estimate(
    results: dict[tuple[str, int], Measurement], n_rows: int, n_chunks: int, task_seconds: float
) -> str:
    """Extrapolate linearly, and assume that nothing overlaps."""
    whole, chunked = results["default", 1], results['parts="chunks"', 1]
    growth, target_chunks = TARGET_ROWS / n_rows, TARGET_ROWS // TARGET_CHUNK_ROWS
    compute = chunked.call_seconds * growth / TARGET_WORKERS
    scheduling = task_seconds * target_chunks
    traffic = chunked.call_bytes / n_chunks * target_chunks
    call = compute + scheduling + traffic / LINK_BYTES_PER_SECOND
    return (
        f"ESTIMATE, not measured: {TARGET_ROWS:.0e} rows in {target_chunks:,} chunks on "
        f"{TARGET_WORKERS} one-thread workers, 10 Gbit/s links.\n"
        f'- parts="chunks": {call:.1f} s a call ({compute:.1f} s computing, {scheduling:.1f} s '
        f"scheduling, {traffic / 1e6:.1f} MB), so {call * chunked.n_calls:.0f} s for "
        f"{chunked.n_calls} calls.\n"
        f"- default: {whole.call_bytes * growth / 1e9:.0f} GB a call, of which "
        f"{16 * TARGET_ROWS / 1e9:.0f} GB pass the client's link in "
        f"{16 * TARGET_ROWS / LINK_BYTES_PER_SECOND:.0f} s; the client then sorts all scores alone."
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--columns", type=int, default=100)
    parser.add_argument("--chunks", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args(arguments)
    print(
        f"dask {dask.__version__}; {args.rows:,} x {args.columns} float32 in {args.chunks} chunks; "
        f"C = {C:g}\n\n| mode | workers | calls | objective | solve, s | MB a solve | call, ms "
        f"| kB a call |\n{'|---' * 8}|"
    )
    results = {}
    for n_workers in (1, 2):
        with loopback_cluster(n_workers) as client:
            data = dask.persist(*make_problem(args.rows, args.columns, args.chunks))
            wait(data)
            for mode, parts in MODES.items():
                found = results[mode, n_workers] = measure(client, *data, parts, args.repeats)
                print(
                    f"| {mode} | {n_workers} | {found.n_calls} | {found.objective:.7f} "
                    f"| {found.solve_seconds:.2f} | {found.solve_bytes / 1e6:,.1f} "
                    f"| {found.call_seconds * 1e3:.0f} | {found.call_bytes / 1e3:,.0f} |",
                    flush=True,
                )
            if n_workers == 2:
                task_seconds = seconds_per_task(client, args.columns, 25 * args.chunks)
    print()
    for mode in MODES:
        one, two = results[mode, 1], results[mode, 2]
        print(
            f"{mode}: 2 workers are {one.solve_seconds / two.solve_seconds:.2f}x as fast in a "
            f"solve, and {one.call_seconds / two.call_seconds:.2f}x in a call."
        )
    print(f"A task costs Dask {task_seconds * 1e3:.2f} ms.\n")
    print(estimate(results, args.rows, args.chunks, task_seconds))


if __name__ == "__main__":
    main()
