"""Threads and the compile cache are optional: without them the answers are the same."""

import threading

import numpy as np
import pytest

from solver._base.jit import kernel
from solver._base.threads import Threads
from tests.test_guest import job, run_host


def test_a_thread_can_import_and_solve_after_the_main_thread_has_ended(tmp_path):
    theta = run_host(
        tmp_path,
        """
        import threading

        def late():
            threading.main_thread().join()
            print(json.dumps(job()))

        threading.Thread(target=late).start()
        """,
    )
    np.testing.assert_allclose(theta, job(), rtol=1e-6)


@pytest.mark.parametrize("n_available", [0, 1])
def test_each_share_runs_once_when_threads_run_out(n_available, monkeypatch):
    start, started, ran, refused = threading.Thread.start, [], [], threading.Event()

    def start_few(thread):
        if len(started) == n_available:
            refused.set()
            raise RuntimeError("can't start new thread")
        started.append(start(thread))

    def task(first, stop):
        refused.wait(60)
        ran.append(first)
        return first

    monkeypatch.setattr(threading.Thread, "start", start_few)
    with Threads(4) as threads:
        assert threads.split(task, 4, 10**9) == [0, 1, 2, 3]
    assert sorted(ran) == [0, 1, 2, 3]


@pytest.mark.parametrize("part", ["_reduce", "_rebuild"])
def test_kernels_compile_when_numbas_private_parts_move(part, monkeypatch, tmp_path):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.delattr(f"numba.core.compiler.CompileResult.{part}")
    assert [kernel()(lambda value: value + 1)(1) for _ in range(2)] == [2, 2]
