"""Long vectors wake no BLAS thread, which would then spin and take a core from the oracle."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import solver

# A thread that was woken has been switched out once more by the time it sleeps again.
COUNT_WAKINGS = """
import os, pathlib, re, sys, time
import numpy as np
from scipy import sparse
import solver

def switches_once_asleep():
    tasks = [t for t in pathlib.Path("/proc/self/task").iterdir() if int(t.name) != os.getpid()]
    while True:
        time.sleep(0.1)
        text = "".join((task / "status").read_text() for task in tasks)
        if text.count("(sleeping)") == len(tasks):
            return sum(map(int, re.findall(r"ctxt_switches:\\s*(\\d+)", text)))

rng = np.random.default_rng(0)
features = sparse.random_array((2000, 50_000), density=1e-3, format="csr", rng=rng)
losses = rng.random(2000) < 0.3
options = {"n_threads": 1, "method": sys.argv[1]}
solver.solve(features, losses, 1e-3, **options)  # Loads the kernels and every library.
before = switches_once_asleep()
n_calls = solver.solve(features, losses, 1e-4, **options).n_iter
print(n_calls, switches_once_asleep() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the threads' states from /proc")
@pytest.mark.parametrize("method", ["bundle", "splitting"])
def test_a_wide_sparse_solve_leaves_them_asleep(method):
    printed = subprocess.check_output(
        [sys.executable, "-c", COUNT_WAKINGS, method],
        cwd=Path(solver.__file__).parents[1],
        env={**os.environ, "OPENBLAS_NUM_THREADS": "2"},
        timeout=300,
    )
    n_calls, n_wakings = map(int, printed.split())
    assert n_calls > (3 if method == "bundle" else 2)  # A step of splitting is ten iterations.
    assert n_wakings == 0
