"""The time to fit, to start and to decide, each beside the least that the job could take."""

import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.guard.logs import Log
from solver.guard import Guard

_LABELS = 6000


class Timing(NamedTuple):
    job: str
    seconds: float
    yardstick: str
    yardstick_seconds: float
    #: The target is `factor` times the yardstick, plus `allowance` seconds.
    factor: float
    allowance: float


def measure(log: Log) -> list[Timing]:
    """Time a guard of this log, in a process that has already fitted one."""
    labelled = log.rows(np.random.default_rng(0).permutation(len(log))[:_LABELS])
    guard = Guard.fit(**labelled.arguments())
    rows, examples = (
        x.astype(np.float32) for x in (labelled.inputs["embeddings"], log.examples[0])
    )
    stored = np.vstack([examples, rows[: guard.to_dict()["n_taught"]]])
    one_row = {name: values[:1] for name, values in labelled.inputs.items()}
    fit, product = _best([lambda: Guard.fit(**labelled.arguments()), lambda: rows @ examples.T], 1)
    decide, row_product = _best([lambda: guard.decide(**one_row), lambda: stored @ rows[0]], 200)
    with tempfile.TemporaryDirectory() as folder:
        guard.save(path := Path(folder) / "model.guard")
        loading = f"from solver.guard import Guard; Guard.load({str(path)!r})"
        start, numpy = _best([lambda: _run(loading), lambda: _run("import numpy")], 1)
        size = f"{path.stat().st_size / 1e6:.1f} MB"
    shape = f"{len(rows):,} labels and {len(examples):,} examples of {rows.shape[1]} columns"
    return [
        Timing(f"fit on {shape}", fit, "their float32 product", product, 3, 0.5),
        Timing(f"start Python, import and load {size}", start, "`import numpy`", numpy, 3, 0),
        Timing(
            "decide one row", decide, f"its product with {len(stored):,} rows", row_product, 5, 2e-4
        ),
    ]


def _best(jobs: list[Callable[[], Any]], calls: int) -> list[float]:
    """Return each job's best time in five rounds. The jobs take turns, to share any slow spell."""
    rounds = [[timeit.timeit(job, number=calls) / calls for job in jobs] for _ in range(5)]
    return np.min(rounds, axis=0).tolist()


def _run(code: str) -> None:
    subprocess.run([sys.executable, "-c", code], check=True)
