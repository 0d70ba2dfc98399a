"""Time solve against cvxpy on growing samples of a problem, and check that their answers agree."""

import argparse
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from solver._optimize.loop import MethodName
from solver.benchmark._compare import BACK_ENDS, CAP, TOL, compare
from solver.benchmark._generated import correlated_gaussians
from solver.benchmark._npz import OPTIONAL, read_problem

__all__: list[str] = []

_C = 1e-3
_GENERATED_ROWS, _GENERATED_COLUMNS = 100_000, 10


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
        problem = read_problem(file)
    if json is not None:
        _check_destination(json, file)
    comparison = compare(**problem, **options)
    print("A generated problem: " if file is None else "", comparison, sep="", flush=True)
    if json is not None:
        comparison.save(json)
    if not comparison.agrees:
        sys.exit(f"error: the answers disagree: {comparison.disagreements[0]}")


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
        help=f"an .npz with features and losses, and optionally {', '.join(OPTIONAL)} "
        "(default: a generated problem)",
    )
    add("-C", type=float, default=_C, help=f"a larger C regularizes more (default: {_C:g})")
    add("--back-ends", nargs="+", metavar="NAME", help=f"cvxpy's (default: {BACK_ENDS[0]})")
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
