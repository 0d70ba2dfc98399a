"""Choosing the regularization of a SELE score on validation rows."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from tqdm import tqdm

from solver._api.solution import Solution
from solver._api.solve import lazy_path, solve
from solver._base.labels import Codes
from solver._optimize.loop import Settings
from solver._risk.problem import RiskArguments
from solver.selective import aurc

# In units of the mean loss, since scaling the losses and C together changes nothing.
WIDE_GRID = tuple(10.0 ** np.arange(1.0, -5.1, -0.5))
# A small C costs the most, so the path ends after this many steps that are worse than the best.
# More patience buys a chance at a second dip with the slowest solves of the path.
_PATIENCE = 3
# A ranking settles long before the objective does, so more accuracy would only cost time.
_TOL = 1e-3
_TRIAL_ITERATIONS = 300


def solve_at_best_C(
    data: dict[str, Any],
    splits: Sequence[tuple[Codes, Codes]],
    grid: Sequence[float],
    *,
    C: float | None = None,
    n_threads: int | None = None,
    verbose: bool = False,
) -> Solution:
    """Walk from strong to weak regularization, and solve all rows at the C that validates best.

    `data` has `solve`'s features, losses, predictions and sample_weight. `grid` descends, in
    units of the mean loss. A given `C` skips the search.
    """
    if C is not None:
        return solve(**data, C=C, tol=_TOL, n_threads=n_threads)

    def take(rows: Codes) -> dict[str, Any]:
        return {name: None if values is None else values[rows] for name, values in data.items()}

    def area(trial: Solution, rows: dict[str, Any]) -> float:
        uncertainty = trial.uncertainty(rows["features"], rows["predictions"])
        return aurc(uncertainty, rows["losses"], sample_weight=rows["sample_weight"])

    unit = float(np.average(data["losses"], weights=data["sample_weight"])) or 1.0
    Cs, validation = [unit * value for value in grid], [take(rows) for _, rows in splits]
    settings = Settings(tol=_TOL, max_iter=_TRIAL_ITERATIONS)
    best, least, worse_steps = None, np.inf, 0
    with ExitStack() as stack:
        # Validation judges a trial, so one that is cut short deserves no warning.
        paths = [
            lazy_path(RiskArguments(**take(rows)), Cs, settings, n_threads=n_threads, warn=False)
            for rows, _ in splits
        ]
        for path in paths:
            stack.callback(path.close)
        for _ in tqdm(Cs, "choosing the regularization", disable=not verbose):
            trials = [next(path) for path in paths]
            if (mean := np.mean(list(map(area, trials, validation)))) < least:
                best, least, worse_steps = trials[0], float(mean), 0
            elif mean > least and (worse_steps := worse_steps + 1) == _PATIENCE:
                break
    assert best is not None
    return solve(**data, C=best.C, theta0=best, tol=_TOL, n_threads=n_threads)
