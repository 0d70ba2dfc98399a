"""`solve` against the three ways to use cvxpy, on the problem of `python -m solver.benchmark`."""

from collections.abc import Iterator

import pandas as pd

from benchmarks import Row, Run
from solver.benchmark import compare
from solver.benchmark.__main__ import correlated_gaussians


def _races(run: Run, opponents: list[str], sizes: list[int]) -> Iterator[Row]:
    """Medians of five races, since the machine's speed drifts between a race's contestants."""
    sizes, n_races = ([30], 1) if run.quick else (sizes, 5)
    rows = pd.DataFrame([row for _ in range(n_races) for row in _race(opponents, sizes)])
    medians = rows.groupby(["n_rows", "contestant", "outcome"], sort=False).median()
    yield from medians.reset_index().to_dict("records")


def _race(opponents: list[str], sizes: list[int]) -> Iterator[Row]:
    features, losses = correlated_gaussians(sizes[-1], 10)
    comparison = compare(features, losses, 1e-3, opponents=opponents, sizes=sizes, verbose=False)
    if not comparison.agrees:
        raise RuntimeError(comparison.disagreements[0])
    ours = {r["n_rows"]: r["seconds"] for r in comparison.records if r["contestant"] == "solve"}
    for record in comparison.records:
        shown = {key: record[key] for key in ("n_rows", "contestant", "outcome", "tolerance")}
        seconds = record["seconds"]
        yield shown | {"ms": 1e3 * seconds, "over_solve": seconds / ours[record["n_rows"]]}


TABLES = {
    "pairs": lambda run: _races(run, ["pairs"], [100, 300, 1000]),
    "others": lambda run: _races(run, ["planes", "hybrid"], [100, 300, 1000]),
    "tall": lambda run: _races(run, ["planes", "hybrid"], [10_000, 100_000]),
}
