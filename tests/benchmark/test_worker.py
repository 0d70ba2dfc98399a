"""The cap holds without fork, and no process outlives a comparison."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import solver
from solver.benchmark._worker import CappedError, Worker, capped_at

ROOT = str(Path(solver.__file__).parents[1])
NO_GUARD = """
import json, multiprocessing, os, sys
sys.path.insert(0, sys.argv[1])
del os.fork
import psutil, solver

print("the script ran", file=sys.stderr)
comparison = solver.benchmark.compare([[0.0], [1.0], [3.0]], [0, 1, 0], 1.0, sizes=[2, 3], cap=1e-5)
print(json.dumps([comparison.records, len(psutil.Process().children())]))
"""
WAITS = """
import sys
sys.path.insert(0, sys.argv[1])
from solver.benchmark._worker import Worker

with Worker() as worker:
    worker.call(exec, "import os, time; open('pid', 'w').write(f'{os.getpid()} '); time.sleep(600)")
"""


def hold_the_gil_under_a_cap():
    with capped_at(0.05):
        re.match("(a+)+b", "a" * 100)


def test_a_worker_returns_its_value_or_its_error_and_restarts_after_any_end():
    with Worker() as worker:
        first = worker.call(os.getpid)
        assert worker.call(os.write, 1, b"a solver's chatter") == 18
        with pytest.raises(ZeroDivisionError):
            worker.call(divmod, 1, 0)
        assert worker.call(os.getpid) == first
        with pytest.raises(CappedError):
            worker.call(hold_the_gil_under_a_cap)
        with pytest.raises(RuntimeError, match="died with status 7"):
            worker.call(os._exit, 7)
        last = worker.call(os.getpid)
    assert not any(map(psutil.pid_exists, (first, last)))


def test_a_script_without_a_main_guard_or_fork_is_capped(tmp_path):
    (tmp_path / "script.py").write_text(NO_GUARD)
    command = [sys.executable, "script.py", ROOT]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    records, n_children = json.loads(run.stdout)
    assert [record["outcome"] for record in records] == ["converged", "capped", "converged"]
    assert (records[1]["seconds"], records[1]["objective"]) == (1e-5, None)
    assert (run.stderr.count("the script ran"), n_children) == (1, 0)


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize("ending", ["SIGINT", "SIGKILL"])
def test_the_worker_ends_with_its_parent(ending, tmp_path):
    """Only the parent gets the signal, as when a notebook's kernel is interrupted."""
    script = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n{WAITS}"
    command, note = [sys.executable, "-c", script, ROOT], tmp_path / "pid"
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as parent:
        while not (note.exists() and note.read_text().endswith(" ")):
            assert parent.poll() is None
            time.sleep(0.02)
        child = psutil.Process(int(note.read_text()))
        parent.send_signal(getattr(signal, ending))
    deadline = time.monotonic() + 60
    while is_alive(child):
        if time.monotonic() > deadline:
            child.kill()
            pytest.fail("the worker outlived its parent")
        time.sleep(0.02)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE  # A container may never reap an orphan.
    except psutil.NoSuchProcess:
        return False
