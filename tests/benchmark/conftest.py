import contextlib

import pytest

from solver.benchmark import _compare, _worker
from solver.benchmark._worker import Worker


@pytest.fixture(scope="package")
def worker():
    with Worker() as started:
        yield started


@pytest.fixture
def quick(worker, monkeypatch):
    """Spares a test the import of cvxpy in a new process, and the repeats that steady a time."""
    monkeypatch.setattr(_compare, "Worker", lambda: contextlib.nullcontext(worker))
    monkeypatch.setattr(_worker, "_MOST_RUNS", 1)
    worker.call(time_once)


def time_once():
    _worker._MOST_RUNS = 1
