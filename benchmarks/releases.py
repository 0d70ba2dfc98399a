"""Runs `solve` of a release, or of this checkout, in a process of its own.

Such a process imports this module first, so `solver` is imported only once the path is set.
"""

import io
import multiprocessing
import subprocess
import sys
import zipfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.timing import measure, peak_bytes, settle

ROOT = Path(__file__).parents[1]
# Each release adds its commit here, and what it lets users save to tests/released/.
RELEASES = {"0.1.0": "0b6a682", "0.2.0": "fbf73b5"}
TODAY = "today"
_held: dict[str, Any] = {}


def source_of(version: str) -> Path:
    """Return the folder that holds this version's package. It stays, with its compiled kernels."""
    if version == TODAY:
        return ROOT
    folder = ROOT / "results" / version
    if not folder.exists():
        unpack(version, folder)
    return folder


def unpack(release: str, folder: Path) -> None:
    command = ["git", "-C", ROOT, "archive", "--format=zip", RELEASES[release], "solver"]
    zipfile.ZipFile(io.BytesIO(subprocess.check_output(command))).extractall(folder)


def start(version: str) -> ProcessPoolExecutor:
    """Return a process for `hold`, `time_solve` and `trace_solve`."""
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, context, initializer=_import, initargs=[source_of(version)])


def _import(folder: Path) -> None:
    sys.path.insert(0, str(folder))
    import solver

    assert Path(solver.__file__).is_relative_to(folder / "solver")


def hold(arguments: dict[str, Any]) -> None:
    _held.clear()
    _held.update(arguments)


def time_solve() -> tuple[float, float]:
    """Return the seconds, and the share of the weights that are not zero."""
    seconds, solution = measure(_solve)
    settle()  # The next process needs the cores.
    assert solution.converged
    return seconds, float((solution.theta != 0).mean())


def trace_solve() -> int:
    return peak_bytes(_solve)


def _solve() -> Any:
    return sys.modules["solver"].solve(**_held)
