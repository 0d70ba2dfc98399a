"""Time solve against cvxpy on growing samples of a problem, and check that their answers agree."""

import argparse
import signal
import sys
import zipfile
import zlib
from collections.abc import Sequence
from json import loads
from pathlib import Path
from typing import Any, get_args

import numpy as np
from scipy import sparse

from solver._base.arrays import Floats
from solver._optimize.loop import MethodName
from solver.benchmark._compare import BACK_ENDS, CAP, TOL, compare
from solver.benchmark._opponents import OPPONENTS

__all__: list[str] = []

_C = 1e-3
_GENERATED_ROWS, _GENERATED_COLUMNS, _CORRELATION, _CHUNK_ROWS = 100_000, 10, 0.9, 50_000
_OPTIONAL = (
    *("predictions", "sample_weight", "parts", "offset", "shared_weights", "standardize"),
    *("penalty", "l1", "bounds", "theta0"),
)
# What `scipy.sparse.save_npz` writes, in one format or another.
_SPARSE = ("format", "shape", "data", "indices", "indptr", "row", "col", "offsets", "_is_array")
_HOW_TO_SAVE = (
    "Use np.savez(path, features=X, losses=losses) with arrays of numbers, or of str for labels, "
    "and no None. For a sparse X, call scipy.sparse.save_npz('X.npz', X) and then "
    "np.savez(path, **np.load('X.npz'), losses=losses)."
)
_DAMAGE = (EOFError, KeyError, ValueError, NotImplementedError, zipfile.BadZipFile, zlib.error)


def _main(argv: Sequence[str] | None = None) -> None:
    options = vars(_parser().parse_args(argv))
    try:
        _run(options.pop("file"), options.pop("json"), options)
    except OSError as error:
        sys.exit(
            f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}"
        )
    except (MemoryError, RuntimeError, TypeError, ValueError) as error:
        sys.exit(" ".join(["error:", *(str(error) or type(error).__name__).split()]))
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)


def _run(file: Path | None, json: Path | None, options: dict[str, Any]) -> None:
    if file is None:
        # Samples cannot be larger than the problem, so the largest one asked for sets its size.
        n_rows = max([*options.get("sizes", [_GENERATED_ROWS]), 2])
        features, losses = correlated_gaussians(n_rows, _GENERATED_COLUMNS)
        problem: dict[str, Any] = {"features": features, "losses": losses}
    else:
        problem = _read_problem(file)
    if json is not None:
        _check_destination(json, file)
    comparison = compare(**problem, **options)
    print("A generated problem: " if file is None else "", comparison, sep="", flush=True)
    if json is not None:
        comparison.save(json)
    if not comparison.agrees:
        sys.exit(f"error: the answers disagree: {comparison.disagreements[0]}")


def _read_problem(path: Path) -> dict[str, Any]:
    """The arrays of an .npz file, which are named like the arguments of `solve`."""
    problem, name = {}, "it"
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError(f"{path} is no .npz file, or is damaged. {_HOW_TO_SAVE}")
    try:
        with np.load(path) as archive:  # It refuses pickled objects, which could run code.
            is_sparse = "format" in archive and "features" not in archive
            for name in archive:
                if not (is_sparse and name in _SPARSE):
                    array = np.asarray(archive[name])
                    problem[name] = array.item() if array.ndim == 0 else array
        if is_sparse:
            name = "the sparse features"
            problem["features"] = sparse.load_npz(path)
    except _DAMAGE as error:
        raise ValueError(f"cannot read {name} in {path}: {error}. {_HOW_TO_SAVE}") from error
    if not {"features", "losses"} <= problem.keys():
        raise ValueError(f"{path} needs features and losses, not {list(problem)}. {_HOW_TO_SAVE}")
    if unknown := problem.keys() - {"features", "losses", *_OPTIONAL}:
        raise ValueError(f"{path} holds {min(unknown)!r}, but may add only {', '.join(_OPTIONAL)}")
    if np.shape(problem.get("bounds", ()))[:1] == (2,):
        problem["bounds"] = tuple(problem["bounds"])  # It was saved from (lower, upper).
    return problem


def correlated_gaussians(
    n_rows: int, width: int, *, real_losses: bool = False
) -> tuple[Floats, Floats]:
    """Return standard normal features and losses. Columns i and j correlate by 0.9^|i - j|."""
    rng = np.random.default_rng(0)
    direction = rng.standard_normal(width)
    lags = np.abs(np.subtract.outer(np.arange(width), np.arange(width)))
    mixing = np.linalg.cholesky(_CORRELATION**lags).T
    features = np.empty((n_rows, width))
    for start in range(0, n_rows, _CHUNK_ROWS):
        chunk = features[start : start + _CHUNK_ROWS]
        np.matmul(rng.standard_normal(chunk.shape), mixing, out=chunk)
    return features, draw_losses(features @ direction, rng, real=real_losses)


def draw_losses(signal: Floats, rng: np.random.Generator, *, real: bool) -> Floats:
    """Squared errors, or 0/1 losses with a mean near 1/4, that grow with the signal."""
    signal = signal / signal.std()
    if real:
        losses = np.exp(signal) * rng.standard_normal(len(signal)) ** 2
    else:
        losses = rng.random(len(signal)) < 1 / (1 + np.exp(1.5 - 1.5 * signal))
    return np.asarray(losses, np.float64)


def _check_destination(json: Path, file: Path | None) -> None:
    """Refuse before the runs, which can take minutes."""
    if json.is_dir() or not json.parent.is_dir():
        raise ValueError(f"--json must name a file in a folder that exists, got {json}")
    if file is not None and json.exists() and json.samefile(file):
        raise ValueError(f"--json would overwrite the problem in {file}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m solver.benchmark", description=__doc__, argument_default=argparse.SUPPRESS
    )
    add = parser.add_argument
    add(
        "file",
        nargs="?",
        type=Path,
        default=None,
        help=f"an .npz with features and losses, and optionally {', '.join(_OPTIONAL)} "
        "(default: a generated problem)",
    )
    add("-C", type=float, default=_C, help=f"a larger C regularizes more (default: {_C:g})")
    add("--opponents", nargs="+", choices=OPPONENTS, help="ways to use cvxpy (default: pairs)")
    add("--back-ends", nargs="+", metavar="NAME", help=f"cvxpy's (default: {BACK_ENDS[0]})")
    add("--solver-options", type=loads, metavar="JSON", help="passed to the back ends")
    add("--sizes", nargs="+", type=int, metavar="ROWS", help="default: a ladder up to all rows")
    add("--tol", type=float, help=f"the relative accuracy to reach (default: {TOL:g})")
    add("--cap", type=float, metavar="SECONDS", help=f"for one run of cvxpy (default: {CAP:g})")
    add("--json", type=Path, default=None, metavar="PATH", help="also write the records there")
    add("--quiet", dest="verbose", action="store_false", help="show no progress")
    add("--random-state", type=int, metavar="SEED", help="of samples and parts (default: 0)")
    add = parser.add_argument_group("options of solve").add_argument
    add("--method", choices=get_args(MethodName))
    add("--n-threads", type=int, metavar="N")
    add("--max-iter", type=int, metavar="N")
    add("--time-limit", type=float, metavar="SECONDS", help=f"default: the cap, at least {CAP:g}")
    return parser


if __name__ == "__main__":
    _main()
