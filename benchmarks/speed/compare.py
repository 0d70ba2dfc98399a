"""Compare solve with cvxpy on all rows of your own arrays. python -m solver.benchmark does more."""

import argparse
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.speed.plan import CVXPY_TOL
from benchmarks.speed.race import Record, race_records
from benchmarks.speed.report import table, time_taken
from benchmarks.speed.targets import ratio
from solver import benchmark
from solver.benchmark._compare import CAP
from solver.benchmark._npz import read_problem

_ARRAYS = ("features", "losses", "predictions")


def compare(
    features: Any,
    losses: Any,
    C: float,
    *,
    predictions: Any = None,
    tol: float = CVXPY_TOL,
    back_ends: Sequence[str] = ("CLARABEL",),
    cap: float = CAP,
) -> list[Record]:
    """Time `solve` and cvxpy to the same accuracy, and check both answers independently.

    Parameters
    ----------
    features, losses, C, predictions, tol
        As in `solve`. cvxpy takes at most 1,000,000 pairs: rows with a loss, times all rows.
    back_ends : sequence of str
        As in `solver.benchmark.compare`.
    cap : float
        The most seconds for one run.

    Returns
    -------
    list of dict
        One for `solve`, then one for each back end, with `contestant`, `seconds`, `objective`,
        `lower_bound` and `outcome`: "reached", "capped" or "missed".
    """
    sizes = np.shape(features)[:1]
    options = {"tol": tol, "back_ends": back_ends, "cap": cap, "time_limit": cap, "verbose": False}
    comparison = benchmark.compare(
        features, losses, C, predictions=predictions, sizes=sizes, **options
    )
    n_labels = None if predictions is None else len(np.unique(predictions))
    return race_records(comparison, "your arrays", n_labels)


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command with these arguments, or with the process's own."""
    options = vars(_parser().parse_args(argv))
    try:
        records = compare(**read_problem(options.pop("file"), only=_ARRAYS), **options)
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        sys.exit(f"error: {error}")
    rows = [
        [
            record["contestant"],
            record["outcome"],
            time_taken(record),
            str(ratio(record, records[0])),
        ]
        + ["" if record[f] is None else f"{record[f]:.12g}" for f in ("objective", "lower_bound")]
        for record in records
    ]
    print(table(["solver", "accuracy", "time", "over solve's", "objective", "lower bound"], rows))


def positive_number(text: str) -> float:
    """An argparse type."""
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be positive and finite, got {text}")
    return float(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed.compare", description=__doc__)
    add = parser.add_argument
    add("file", type=Path, help=".npz with arrays features, losses and, optionally, predictions")
    add("-C", type=positive_number, required=True, help="a larger C regularizes more")
    add("--tol", type=positive_number, default=CVXPY_TOL, help="relative gap (default: 1e-8)")
    add("--back-ends", nargs="+", metavar="NAME", default=["CLARABEL"])
    add("--cap", type=positive_number, default=CAP, metavar="SECONDS", help="default: 60")
    return parser


if __name__ == "__main__":
    main()
