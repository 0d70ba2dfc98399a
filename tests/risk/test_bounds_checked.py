"""The kernels do not check their indices, so their tests run once more with Numba checking."""

import os
import subprocess
import sys
from pathlib import Path

KERNEL_TESTS = [
    "tests/risk/test_loss.py",
    "tests/risk/test_risk.py",
    "tests/optimize/test_planes.py",
    "tests/splitting/test_prox.py",
    "tests/splitting/test_ridge.py",
    "tests/test_solve.py::test_brackets_the_optimum_of_cvxpy",
    "tests/test_solve_awkward.py::test_wide_features_are_certified",
    "tests/test_solve_threads.py::test_threads_give_the_serial_risk",
]


def test_no_kernel_leaves_its_arrays(tmp_path):
    # A fresh cache, because Numba would load kernels that were compiled without the checks.
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_OPT": "0"}
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", *KERNEL_TESTS],
        cwd=Path(__file__).parents[2],
        env={**os.environ, **checked, "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert list(tmp_path.rglob("*.nbc")), "no kernel was compiled with the checks"
