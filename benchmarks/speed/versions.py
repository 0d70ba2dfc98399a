"""This checkout beside the releases, which take turns in processes of their own."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import solver
from benchmarks import Row, Run
from benchmarks.releases import RELEASES, TODAY, hold, source_of, start, time_solve, trace_solve
from benchmarks.speed.problems import LINEAR, Floats, build, gaussian

_LATEST = max(RELEASES)
# Shares of the l1 that switches every weight off, which leave about these shares of the weights.
_L1_C, _L1_SHARES = 1e-2, {"a tenth": 0.1, "a quarter": 0.025}
_IMPORTS = (
    "import numpy",
    "import solver",
    "from solver.selective import Rule",
    "from solver import Solution",
    "from solver.guard import Guard",
    "from solver import solve",
)
_SOLVE = "X = rng.standard_normal({}); assert solver.solve(X, X[:, 0] > 0.7, 1e-3).converged"
_FIRST_SOLVES = {
    "first tall solve": "import numpy, solver; rng = numpy.random.default_rng(0); "
    + _SOLVE.format((1000, 10)),
    "first tall and wide solves": _SOLVE.format((200, 400)),
}


def releases(run: Run) -> Iterator[Row]:
    """Seconds of each version, with our time over each release's."""
    with ExitStack() as stack:
        workers = {name: stack.enter_context(start(name)) for name in (TODAY, *RELEASES)}
        for row, arguments in _cases(run):
            versions = [TODAY, _LATEST] if "l1" in arguments else list(workers)
            n_turns = 1 if run.quick else 11 if row["kind"] in ("small", "tall", "tol=1e-8") else 3
            figures = _in_turns({name: workers[name] for name in versions}, arguments, n_turns)
            if row["kind"] == "million":
                for name in (TODAY, _LATEST):
                    peak = workers[name].submit(trace_solve).result()
                    figures[f"bytes_a_row_{name}"] = peak / len(arguments["losses"])
            yield row | {"C": arguments["C"]} | figures


def _cases(run: Run) -> Iterator[tuple[Row, dict[str, Any]]]:
    kinds = {
        "small": ["gaussian-200x10", "gaussian-1000x10", "gaussian-1000x50"],
        "tall": [*LINEAR, "gaussian-10000x50", "gaussian-100000x50"],
    }
    for kind, names in ({"million": ["gaussian-30x2"]} if run.quick else kinds).items():
        for name, C in product(names, [1e-2, 1e-4]):
            yield {"kind": kind, "problem": name}, build(name, run.data).arguments | {"C": C}
    if run.quick:
        return
    for name in ("gaussian-1000000x50", "real-1000000x50"):
        yield {"kind": "million", "problem": name}, build(name, run.data).arguments | {"C": 1e-4}
    exact = gaussian(1900, 10).first(100).arguments | {"C": 1e-3, "tol": 1e-8}
    yield {"kind": "tol=1e-8", "problem": "gaussian-100x10"}, exact
    hidden = build(name := "hidden-2000x4096", run.data).arguments
    steepest = abs(solver.SeleRisk(**hidden)(np.zeros(4096))[1]).max()
    for left, share in _L1_SHARES.items():
        yield (
            {"kind": f"l1, {left}", "problem": name},
            hidden | {"C": _L1_C, "l1": share * steepest},
        )


def _in_turns(workers: dict[str, Executor], arguments: dict[str, Any], n_turns: int) -> Row:
    for worker in workers.values():
        worker.submit(hold, arguments).result()
    turns = [[its.submit(time_solve).result() for its in workers.values()] for _ in range(n_turns)]
    times, non_zero = np.transpose(turns)
    return _beside(dict(zip(workers, times, strict=True))) | {"non_zero": non_zero[0, 0]}


def _beside(turns: dict[str, Floats]) -> Row:
    """A ratio is the median over the turns, in which the machine's drift cancels."""
    ratios = {f"over_{name}": turns[TODAY] / its for name, its in turns.items() if name != TODAY}
    return {name: np.median(values) for name, values in (turns | ratios).items()}


def startup(run: Run) -> Iterator[Row]:
    """Medians over new processes. The interpreter's own start is left out."""
    with tempfile.TemporaryDirectory() as folder:

        def timed(steps: dict[str, str], caches: list[int]) -> Iterator[Row]:
            rounds = [
                [_seconds(steps, name, Path(folder, name, str(cache))) for name in (TODAY, _LATEST)]
                for cache in caches[: 1 if run.quick else None]
            ]
            for step, (today, latest) in zip(steps, np.transpose(rounds), strict=True):
                yield {"step": step} | _beside({TODAY: today, _LATEST: latest})

        for code in _IMPORTS[:2] if run.quick else _IMPORTS:
            yield from timed({code: code}, [0] * 15)
        for state, caches in (("cold", [1, 2, 3, 4, 5]), ("warm", [1] * 7)):
            for row in timed(_FIRST_SOLVES, caches):
                yield row | {"step": f"{row['step']}, {state} cache"}


def _seconds(steps: dict[str, str], version: str, kernels: Path) -> list[float]:
    """Return the time from the start of the first step to the end of each."""
    lines = ["from time import perf_counter as now; started = now()"]
    lines += [f"{code}; print(now() - started)" for code in steps.values()]
    folder = source_of(version)
    # An installed package has its bytecode, so the first round may write it.
    changes = {"NUMBA_CACHE_DIR": str(kernels), "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-c", "\n".join(lines)]
    output = subprocess.check_output(command, cwd=folder, env=os.environ | changes)
    return [float(seconds) for seconds in output.split()]
