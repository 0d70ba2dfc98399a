"""Compiling happens once, when the user wants it, and no limit of time counts it."""

import os
import tempfile
from pathlib import Path

from tests.test_guest import run_host

BUILD = """
import solver
from tests.problems import ordinary

cold = solver.solve(*ordinary(1000, 10), 1e-3, time_limit=0.5)
solver.precompile()
print(json.dumps(cold.status))
"""

SERVE = """
import itertools, os
import solver
from numba.core import event
from scipy import sparse
from tests import problems

solve, path, risk, loss = solver.solve, solver.solve_path, solver.SeleRisk, solver.sele_loss
if hasattr(os, "seteuid") and os.geteuid() == 0:
    import solver._splitting.nonsmooth, scipy.linalg, concurrent.futures.thread
    os.seteuid(65534)  # Permissions do not bind root.
storages = np.asarray, np.asfortranarray, sparse.csr_array, sparse.csr_matrix
extras = [(), ("l1", "bounds"), ("offset", "penalty")]
with event.install_recorder("numba:compile") as compilations:
    solver.precompile()
    for index, (store, dtype, method, width) in enumerate(
        itertools.product(storages, (np.float32, np.float64), ("bundle", "splitting"), (3, 150))
    ):
        features, losses = problems.ordinary(60, width)
        names = problems.OPTION_SETS[index % 7 % len(problems.OPTION_SETS)]
        options = problems.options(names, 60, 0)
        options |= problems.richer_options(extras[index % 3], 60, width)
        path(store(features.astype(dtype)), losses, [1, 0.1], method=method, tol=1e-2, **options)
    solver.minimize(risk(features, losses), np.zeros(width), 1.0)
    loss(features[:, 0], losses)
    job()
print(json.dumps([str(step.data) for _, step in compilations.buffer]))
"""


def test_after_precompile_a_read_only_cache_serves_every_ordinary_call(tmp_path):
    with tempfile.TemporaryDirectory() as cache:
        settings = {"NUMBA_CACHE_DIR": cache, "NUMBA_OPT": 0}
        assert run_host(tmp_path, BUILD, **settings) == "converged"
        for path in [Path(cache), *Path(cache).rglob("*")]:
            path.chmod(0o555)
            os.utime(path, (0, 0))
        assert run_host(tmp_path, SERVE, **settings) == []
