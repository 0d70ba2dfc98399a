"""Opens what a release saved in the working directory, each file in a process of its own.

A pickle may name a module that exists only once another was imported. So each is opened by a fork
of this process, which has imported the slow libraries and nothing of ours.
"""

import gc
import importlib
import importlib.util
import multiprocessing
import pickle
import pkgutil
import sys
import warnings
from pathlib import Path

import numba
import numpy as np
from numpy import testing

LOADERS = {
    "solution": "solver:Solution",
    "rule": "solver.selective:Rule",
    "rule_set": "solver.selective:RuleSet",
    "guard": "solver.guard:Guard",
}
LIBRARIES = {
    "risk": ["dask.array", "dask.distributed"],
    "audit": ["matplotlib.pyplot"],
    "estimator": ["sklearn.ensemble", "sklearn.frozen", "sklearn.compose", "torch"],
}


def assert_alike(answer, expected, where):
    """Today's answer may have more keys than the release's, but none fewer."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in answer, f"{where} lacks {key!r}"
            assert_alike(answer[key], value, f"{where}, {key}")
    elif isinstance(expected, list | tuple):
        assert len(answer) == len(expected), where
        for pair in zip(answer, expected, strict=True):
            assert_alike(*pair, where)
    elif np.asarray(expected).dtype.kind == "f":  # Sums may be taken in another order.
        testing.assert_allclose(answer, expected, 1e-11, 1e-13, err_msg=where)
    else:
        testing.assert_array_equal(answer, expected, err_msg=where)


def check(path):
    assert "solver" not in sys.modules
    warnings.simplefilter("error")
    kind, name = path.stem.split("-")
    if path.suffix == ".pickle":
        opened = pickle.loads(path.read_bytes())
    else:
        opened = pkgutil.resolve_name(LOADERS[kind]).load(path)
    pickled = pickle.dumps(opened)
    assert b"_released" not in pickled, f"{path} still holds a retired class"
    copies = {"opened": opened, "pickled again": pickle.loads(pickled)}
    if kind in LOADERS:
        opened.save("again")
        copies["saved again"] = type(opened).load("again")

    from tests.released.objects import ask

    expected = pickle.loads(path.with_suffix(".answers").read_bytes())
    for how, copy in copies.items():
        assert_alike(ask(kind, name, copy), expected, f"{path} {how}")


def passes_in_a_fresh_process(path):
    process = multiprocessing.get_context("fork").Process(target=check, args=[path], name=str(path))
    process.start()
    process.join()
    return process.exitcode == 0


def main(kinds):
    for kind in kinds:
        for library in ["pandas", "scipy.sparse", "scipy.special", *LIBRARIES.get(kind, [])]:
            if importlib.util.find_spec(library):
                importlib.import_module(library)
    numba.njit(lambda: 0)()  # Numba sets itself up on first use, which each fork would repeat.
    gc.freeze()  # Or each fork would scan, and so copy, all objects of the libraries.
    failed = []
    for kind in kinds:
        paths = [*Path().glob(f"{kind}-*.pickle"), *Path().glob(f"{kind}-*.saved")]
        assert paths, f"the release saved no {kind}"
        failed += [str(path) for path in sorted(paths) if not passes_in_a_fresh_process(path)]
    assert not failed, f"These do not open, or answer differently: {', '.join(failed)}"


if __name__ == "__main__":
    main(sys.argv[1:])
