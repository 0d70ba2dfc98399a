"""Choosing the regularization of a SELE score on validation rows."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from solver._api.arguments import RegularizerArguments
from solver._api.solution import Solution
from solver._api.solve import lazy_path, solve
from solver._base.arrays import Floats
from solver._base.labels import Codes
from solver._learning.folds import RowIndices, Split
from solver._learning.progress import track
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


@dataclass(frozen=True)
class RankingRows:
    """The arguments of `solve` that have one entry for each row. Features are standardized."""

    features: Any
    losses: Floats
    predictions: Codes | None = None
    sample_weight: Floats | None = None
    offset: Floats | None = None

    def take(self, rows: RowIndices) -> "RankingRows":
        return RankingRows(**{name: values[rows] for name, values in self.arguments().items()})

    def arguments(self) -> dict[str, Any]:
        named = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: values for name, values in named.items() if values is not None}

    def aurc_of(self, solution: Solution) -> float:
        uncertainty = solution.uncertainty(self.features, self.predictions, offset=self.offset)
        return aurc(uncertainty, self.losses, sample_weight=self.sample_weight)


class Choice(NamedTuple):
    """The best C, and the score that it gives on all rows."""

    C: float
    solution: Solution
    #: The mean over the splits. It is optimistic, as the least of several.
    validation_aurc: float


def choose_C(
    rows: RankingRows,
    splits: Sequence[Split],
    grid: Sequence[float] = WIDE_GRID,
    *,
    verbose: bool = False,
    **options: Any,
) -> Choice:
    """Walk from strong to weak regularization, and fit the C that validates best on all rows.

    `grid` descends, in units of the mean loss. `options` are those of `solve` that shape the
    score (`shared_weights`, `penalty`, `l1` and `bounds`), and `n_threads`.
    """
    unit = float(np.average(rows.losses, weights=rows.sample_weight)) or 1.0
    Cs = [unit * value for value in grid]
    validation = [rows.take(held_out) for _, held_out in splits]
    best_area, best_C, warm_start, worse_steps = np.inf, Cs[0], None, 0
    with ExitStack() as stack:
        paths = [
            stack.enter_context(closing(_trials(rows.take(training), Cs, **options)))
            for training, _ in splits
        ]
        for C in track(Cs, "choosing the regularization", verbose, len(Cs)):
            trials = [next(path) for path in paths]
            area = float(np.mean(list(map(RankingRows.aurc_of, validation, trials))))
            if area < best_area:
                best_area, best_C, warm_start, worse_steps = area, C, trials[0].theta, 0
            elif area > best_area:
                worse_steps += 1
                if worse_steps == _PATIENCE:
                    break
    if not _has_every_label(rows.predictions, splits[0][0]):
        warm_start = None
    return Choice(best_C, fit_at_C(rows, best_C, theta0=warm_start, **options), best_area)


def fit_at_C(rows: RankingRows, C: float, **options: Any) -> Solution:
    """Return the score for this C, solved as accurately as a ranking needs."""
    return solve(C=C, tol=_TOL, **rows.arguments(), **options)


def _trials(
    rows: RankingRows,
    Cs: Sequence[float],
    *,
    shared_weights: bool = False,
    n_threads: int | None = None,
    **regularizer: Any,
) -> Generator[Solution, None, None]:
    return lazy_path(
        RiskArguments(**rows.arguments(), shared_weights=shared_weights),
        Cs,
        Settings(tol=_TOL, max_iter=_TRIAL_ITERATIONS),
        regularizer=RegularizerArguments(**regularizer),
        n_threads=n_threads,
        # Validation judges a trial, so one that is cut short deserves no warning.
        warn=False,
    )


def _has_every_label(predictions: Codes | None, rows: RowIndices) -> bool:
    """Whether weights that were fitted on `rows` have a block for each label."""
    return predictions is None or bool(np.isin(predictions, predictions[rows]).all())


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
        for _ in track(Cs, "choosing the regularization", verbose, len(Cs)):
            trials = [next(path) for path in paths]
            if (mean := np.mean(list(map(area, trials, validation)))) < least:
                best, least, worse_steps = trials[0], float(mean), 0
            elif mean > least and (worse_steps := worse_steps + 1) == _PATIENCE:
                break
    assert best is not None
    return solve(**data, C=best.C, theta0=best, tol=_TOL, n_threads=n_threads)
