"""The solver is safe inside another program: its threads, its children and its global state."""

import gc
import json
import os
import runpy
import shutil
import subprocess
import sys
import textwrap
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

import solver
from solver import SeleRisk, solve
from solver._base.jit import kernel
from tests.problems import options, ordinary

ROOT = Path(solver.__file__).parents[1]

# Large enough that a solve starts threads of its own.
JOB = """
import numpy as np

def job(seed=0):
    import solver

    rng = np.random.default_rng(seed)
    features = rng.normal(size=(20_000, 110))
    losses = features[:, 0] + rng.normal(size=20_000) > 1
    solution = solver.solve(features, losses, 0.01, n_threads=2)
    assert solution.converged
    return solution.theta.tolist()
"""


def job(seed=0):
    namespace = {}
    exec(JOB, namespace)
    return namespace["job"](seed)


def run_host(folder, code, package_root=ROOT, **environment):
    """Run a program that defines `job`, and return the JSON that is all that it may print."""
    script = folder / "host.py"
    script.write_text(f"import json\n{JOB}\n{textwrap.dedent(code)}")
    settings = {name: str(value) for name, value in environment.items()}
    finished = subprocess.run(
        [sys.executable, script],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(package_root), **settings},
        capture_output=True,
        text=True,
        timeout=900,  # A deadlock must fail the test, not hang it.
    )
    assert (finished.returncode, finished.stderr) == (0, "")
    return json.loads(finished.stdout)


def test_four_threads_at_once_get_the_serial_answers():
    n_rows = 20_000
    problems = [
        (ordinary(n_rows, 110, seed), options(names, n_rows))
        for seed, names in enumerate([(), ("predictions",), ("sample_weight",), ("parts",)])
    ]
    barrier = threading.Barrier(4)

    def answer(problem, start=lambda: None):
        start()
        solution = solve(*problem[0], 1e-3, **problem[1], n_threads=2)
        return solution.theta.tolist(), solution.objective, solution.lower_bound, solution.n_iter

    serial = [answer(problem) for problem in problems]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(answer, problems, [barrier.wait] * 4)) == serial
        assert list(pool.map(answer, problems[:1] * 4, [barrier.wait] * 4)) == serial[:1] * 4


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_can_solve_after_its_parent(method, tmp_path):
    if method == "fork" and sys.platform != "linux":
        pytest.skip("only Linux forks safely")
    parent, child = run_host(
        tmp_path,
        f"""
        import multiprocessing

        if __name__ == "__main__":
            parent = job()
            with multiprocessing.get_context({method!r}).Pool(1) as pool:
                print(json.dumps([parent, pool.apply(job)]))
        """,
    )
    assert child == parent
    np.testing.assert_allclose(child, job(), rtol=1e-6)


def test_joblib_workers_can_race_to_fill_an_empty_compile_cache(tmp_path):
    pytest.importorskip("joblib")
    cache = tmp_path / "cache"
    found = run_host(
        tmp_path,
        """
        import os, pathlib, time
        import joblib

        def together(seed):
            pathlib.Path(f"ready-{seed}").touch()
            while not pathlib.Path(f"ready-{1 - seed}").exists():
                time.sleep(0.01)
            return os.getpid(), job(seed)

        answers = joblib.Parallel(2)(joblib.delayed(together)(seed) for seed in (0, 1))
        from numba.core import event

        with event.install_recorder("numba:compile") as compilations:
            job()
        print(json.dumps({"answers": answers, "compiled_again": len(compilations.buffer)}))
        """,
        NUMBA_CACHE_DIR=cache,
        NUMBA_OPT=0,
    )
    pids, thetas = zip(*found["answers"], strict=True)
    assert len(set(pids)) == 2
    np.testing.assert_allclose(thetas, [job(0), job(1)], rtol=1e-6)
    assert any(cache.rglob("*.nbc"))
    assert found["compiled_again"] == 0, "the workers left a cache that cannot be read"


def test_a_cache_entry_crossed_by_a_race_is_not_run(tmp_path):
    """Two processes that compile for different types at once can both claim one file name."""
    source = tmp_path / "kernels.py"
    source.write_text("def first(values):\n    return values[0] + 0.0\n")
    function = runpy.run_path(str(source), run_name=__name__)["first"]
    first = kernel()(function)
    assert first(np.ones(1)) == first(np.ones(1, np.int64)) == 1
    for_floats, for_integers = sorted(Path(first.stats.cache_path).glob("*.nbc"))
    shutil.copy(for_integers, for_floats)
    assert kernel()(function)(np.ones(1)) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="its cache folder ignores the environment")
def test_import_and_solve_work_when_no_cache_directory_is_writable(tmp_path):
    """Permissions do not bind root, but nobody can make a directory where a file is."""
    package = tmp_path / "site" / "solver"
    shutil.copytree(ROOT / "solver", package, ignore=shutil.ignore_patterns("__pycache__"))
    for module in list(package.rglob("__init__.py")):
        (module.parent / "__pycache__").touch()
    blocked = tmp_path / "a file"
    blocked.touch()
    found = run_host(
        tmp_path,
        """
        import numba
        import solver
        from solver._risk.features import matvec_by_rows

        try:
            numba.njit(cache=True)(matvec_by_rows.py_func)
            refusal = ""
        except RuntimeError as error:
            refusal = str(error)
        print(json.dumps({"theta": job(), "refusal": refusal, "file": solver.__file__}))
        """,
        package.parent,
        HOME=blocked,
        NUMBA_OPT=0,
        XDG_CACHE_HOME=blocked,
        NUMBA_CACHE_DIR=blocked / "numba",
    )
    assert Path(found["file"]).parent == package
    assert "no locator available" in found["refusal"], "Numba found somewhere to write after all"
    np.testing.assert_allclose(found["theta"], job(), rtol=1e-6)
    assert not any(tmp_path.rglob("*.nb[ic]"))


def test_nothing_is_printed_and_no_global_state_changes(tmp_path):
    """In a new process, so that importing and loading the kernels are watched too."""
    pytest.importorskip("threadpoolctl")
    before, *afterwards = run_host(
        tmp_path,
        """
        import gc, logging, os, pickle, random, signal, sys, threading, warnings
        import numba, scipy.linalg, scipy.sparse, threadpoolctl

        # Numba and SciPy add warning filters of their own when first used. Those are not ours.
        numba.njit(lambda: 0)()

        def state():
            return {
                "NumPy's random state": pickle.dumps(np.random.get_state()).hex(),
                "Python's random state": hash(random.getstate()[1]),
                "floating-point errors": np.geterr(),
                "print options": repr(np.get_printoptions()),
                "subnormals": float(np.float64(5e-324) * 2),
                "thread limits": sorted(map(repr, threadpoolctl.threadpool_info())),
                "Numba's settings": repr([s for s in vars(numba.config).items() if s[0].isupper()]),
                "warning filters": repr(warnings.filters),
                "threads": [thread.name for thread in threading.enumerate()],
                "environment": dict(os.environ),
                "logging": repr((logging.root.level, logging.root.handlers)),
                "interpreter": repr((gc.isenabled(), sys.getrecursionlimit(), sys.excepthook)),
                "Ctrl-C": repr(signal.getsignal(signal.SIGINT)),
                "files": os.listdir(),
            }

        states = [state()]
        import solver
        states.append(state())
        job()
        features, losses = np.arange(40.0).reshape(20, 2) % 7, np.arange(20) % 3
        solver.solve_path(features, losses, [1, 0.1], parts=2, random_state=None)
        solver.solve(features, losses, 1.0, predictions=losses % 2).uncertainty(features, losses)
        solver.minimize(solver.SeleRisk(features, losses), np.zeros(2), 1.0)
        solver.sele_loss(features[:, 0], losses)
        print(json.dumps([*states, state()]))
        """,
        OMP_NUM_THREADS=2,
        OPENBLAS_NUM_THREADS=2,
    )
    assert afterwards == [before, before]


@pytest.mark.parametrize("ending", [None, StopIteration, KeyboardInterrupt])
def test_no_thread_outlives_a_solve_however_it_ends(ending):
    threadpoolctl = pytest.importorskip("threadpoolctl")
    features, losses = ordinary(20_000, 110)
    solve(features, losses, 0.01)
    threads, limits, during = set(threading.enumerate()), threadpoolctl.threadpool_info(), []

    def watch(progress):
        during.append(set(threading.enumerate()) - threads)
        assert threadpoolctl.threadpool_info() == limits
        if ending is not None:
            raise ending

    try:
        solve(features, losses, 0.01, n_threads=2, callback=watch)
    except KeyboardInterrupt:
        assert ending is KeyboardInterrupt
    assert {len(started) for started in during} == {1}
    assert set(threading.enumerate()) <= threads


def test_a_risk_keeps_no_thread_between_calls():
    threads = set(threading.enumerate())
    risk = SeleRisk(*ordinary(20_000, 110), n_threads=2)
    risk(np.ones(110))
    assert set(threading.enumerate()) <= threads


def test_a_thousand_solves_do_not_grow_in_memory():
    def repeat(count):
        for seed in range(count):  # New arrays each time, so that holding on to one would show.
            solve(*ordinary(500, 4, seed % 10), 0.1)

    repeat(20)
    process = psutil.Process()
    gc.collect()
    gc.disable()  # A host may have switched the cycle collector off.
    try:
        resident = process.memory_info().rss
        repeat(900)
        assert process.memory_info().rss - resident < 2 * 2**20
        # The resident size covers compiled code too, but tracing sees a far smaller leak.
        tracemalloc.start()
        repeat(100)
        traced = tracemalloc.get_traced_memory()[0]
        repeat(900)
        assert tracemalloc.get_traced_memory()[0] - traced < 900 * 50
    finally:
        tracemalloc.stop()
        gc.enable()
