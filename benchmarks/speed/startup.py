"""The first solve of a new process, with and without compiled kernels on disk."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import solver

_IMPORTS = "import numba, scipy.linalg"
_FIRST_SOLVE = """
import numpy as np, solver
rng = np.random.default_rng(0)
X = rng.standard_normal((1000, 10))
assert solver.solve(X, X[:, 0] + rng.standard_normal(1000) > 1, 1e-3).converged
"""


def startup_seconds(n_rounds: int) -> dict[str, float]:
    """Return the median times of the bare imports, and of a cold and a warm first solve."""
    times: dict[str, list[float]] = {"imports": [], "cold cache": [], "warm cache": []}
    with tempfile.TemporaryDirectory() as folder:
        # Python's own bytecode is written first. Without it the imports, our unit, take far longer.
        bytecode = Path(folder, "bytecode")
        time_in_new_process(_FIRST_SOLVE, Path(folder, "untimed"), bytecode)
        for index in range(n_rounds):
            kernels = Path(folder, str(index))
            times["cold cache"].append(time_in_new_process(_FIRST_SOLVE, kernels, bytecode))
            times["imports"].append(time_in_new_process(_IMPORTS, kernels, bytecode))
            times["warm cache"].append(time_in_new_process(_FIRST_SOLVE, kernels, bytecode))
    return {name: statistics.median(values) for name, values in times.items()}


def time_in_new_process(code: str, kernels: Path, bytecode: Path) -> float:
    """The interpreter's own start is left out, since it would pull the ratios towards 1."""
    script = f"from time import perf_counter as now\nstart = now()\n{code}\nprint(now() - start)"
    output = subprocess.check_output(
        [sys.executable, "-c", script],
        cwd=Path(solver.__file__).parents[1],
        env={
            **os.environ,
            "NUMBA_CACHE_DIR": str(kernels),
            "PYTHONPYCACHEPREFIX": str(bytecode),
            "PYTHONDONTWRITEBYTECODE": "",
        },
    )
    return float(output)
