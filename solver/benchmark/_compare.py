"""`compare`: checks the arguments, and climbs the ladder of samples."""

import copy
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

import solver
from solver._api.arguments import Bounds, PerColumn
from solver._base.arrays import LabelsLike, MatrixLike, Seed, VectorLike, as_integer, as_number
from solver._base.tables import is_dask
from solver._optimize.loop import MAX_ITER, Callback, MethodName
from solver.benchmark._comparison import Comparison, describe_time
from solver.benchmark._contestants import OURS, Attempt, require_suitable, run_cvxpy, run_solve
from solver.benchmark._instance import Instance
from solver.benchmark._judge import Record, judge
from solver.benchmark._worker import Worker

TOL, CAP, BACK_ENDS = 1e-8, 60.0, ("CLARABEL",)
# cvxpy's time grows faster than the square of the rows, so the steps are short where it runs.
_LADDER = (100, 300, 1000, 3000, *(10**power for power in range(4, 10)))
# A sample with more than this share of all rows would only repeat the last step.
_LARGEST_SHARE = 2 / 3
# Samples are solved in memory, so those of Dask features stop at this many entries.
_MOST_DOWNLOADED_ENTRIES = 10_000_000


def compare(
    features: MatrixLike,
    losses: VectorLike,
    C: float,
    *,
    back_ends: str | Iterable[str] = BACK_ENDS,
    sizes: Iterable[int] | None = None,
    tol: float = TOL,
    cap: float = CAP,
    predictions: LabelsLike | None = None,
    sample_weight: VectorLike | None = None,
    parts: int | LabelsLike = 1,
    random_state: Seed = 0,
    offset: VectorLike | None = None,
    shared_weights: bool = False,
    penalty: PerColumn | None = None,
    l1: PerColumn = 0.0,
    bounds: Bounds | None = None,
    max_iter: int = MAX_ITER,
    time_limit: float | None = None,
    theta0: VectorLike | None = None,
    method: MethodName = "auto",
    n_threads: int | None = None,
    callback: Callback | None = None,
    verbose: bool = True,
) -> Comparison:
    """Time `solve` and cvxpy on growing samples of the rows, and check every answer.

    A back end drops out when it runs into `cap`, fails, or would need more than 1,000,000 pairs,
    and `solve` goes on alone. Times leave out compilation and imports.

    Parameters
    ----------
    features, losses, C
        As in `solver.solve`. A larger C regularizes more.
    back_ends : str or sequence of str, default ("CLARABEL",)
        Any installed solvers of cvxpy that take quadratic programs.
    sizes : sequence of int, optional
        The numbers of rows to run on. The default is 100, 300, 1,000, 3,000, then powers of ten,
        and last all rows.
    tol : float, default 1e-8
        The relative accuracy to reach. It also sets the tolerances of CLARABEL, OSQP and SCS;
        other back ends keep their own.
    cap : float, default 60
        The most seconds for one run of cvxpy.
    predictions, sample_weight, parts, offset, shared_weights, penalty, l1, bounds
        As in `solver.solve`. Every contestant gets the same problem.
    random_state : int, Generator or None, default 0
        Seeds the samples, and random parts.
    max_iter, method, n_threads, callback
        Passed to every run of `solve`.
    time_limit : float, optional
        For one run of `solve`. The default is `cap`, or 60 seconds if that is more.
    theta0 : array-like, optional
        A warm start for `solve`, on all rows only.
    verbose : bool, default True
        Show on standard error which run is under way.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> comparison = compare([[0.0], [1.0]], [0, 1], C=1.0, verbose=False)
    >>> comparison.agrees
    True
    >>> [(run["contestant"], round(run["objective"], 6)) for run in comparison.records]
    [('solve', 0.46875), ('CLARABEL', 0.46875)]
    """
    C, cap = as_number(C, "C", above=0), as_number(cap, "cap", above=0)
    tol = as_number(tol, "tol", above=0, below=1)
    back_ends = _as_back_ends(back_ends)
    data = {
        "predictions": predictions,
        "sample_weight": sample_weight,
        "parts": parts,
        "offset": offset,
        "shared_weights": shared_weights,
        "penalty": penalty,
        "l1": l1,
        "bounds": bounds,
    }
    options = {
        "tol": tol,
        "max_iter": as_integer(max_iter, "max_iter", at_least=1),
        "time_limit": max(cap, CAP) if time_limit is None else time_limit,
        "theta0": theta0,
        "method": method,
        "n_threads": n_threads,
        "callback": callback,
    }
    _check_with_solve(features, losses, C, random_state, data | options)
    whole = Instance.of(features, losses, random_state, **data)
    ladder = _default_sizes(whole) if sizes is None else _as_sizes(sizes, whole.n_rows)
    with Worker() as worker:
        race = _Race(worker, back_ends, C, tol, cap, verbose)
        for sample in _samples(whole, ladder, random_state):
            # A sample may lack some labels, and then has another layout of theta.
            race.run(sample, options if sample is whole else options | {"theta0": None})
    return Comparison(
        records=race.records,
        disagreements=tuple(race.disagreements),
        C=C,
        tol=tol,
        cap=cap,
        n_features=whole.features.shape[1],
    )


@dataclass
class _Race:
    """The records so far, and the back ends that have not dropped out."""

    worker: Worker
    back_ends: list[str]
    C: float
    tol: float
    cap: float
    verbose: bool
    records: list[Record] = field(default_factory=list)
    disagreements: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.back_ends:
            self.worker.call(require_suitable, self.back_ends)

    def run(self, sample: Instance, options: dict[str, Any]) -> None:
        ours = self._attempt(OURS, sample, partial(run_solve, sample, self.C, options))
        run_back_end = partial(run_cvxpy, self.worker, sample, self.C, tol=self.tol, cap=self.cap)
        theirs = [self._attempt(end, sample, partial(run_back_end, end)) for end in self.back_ends]
        self.back_ends = [attempt.contestant for attempt in theirs if attempt.solution is not None]
        records, disagreements = judge(sample, self.C, self.tol, [ours, *theirs])
        self.records += records
        self.disagreements += disagreements

    def _attempt(self, contestant: str, sample: Instance, run: Callable[[], Attempt]) -> Attempt:
        if not self.verbose:
            return run()
        print(f"{sample.n_rows:>11,} rows, {contestant} ...", end="", file=sys.stderr, flush=True)
        try:
            attempt = run()
            print(f" {attempt.message or describe_time(attempt.seconds)}", end="", file=sys.stderr)
        finally:
            print(file=sys.stderr, flush=True)
        return attempt


def _check_with_solve(
    features: Any, losses: Any, C: float, random_state: Seed, options: dict[str, Any]
) -> None:
    """One step on all rows finds bad input before any waiting, and names the row in the whole."""
    if callable(options["callback"]):
        del options["callback"]
    # A copy, since this step must not use up the draws that decide the parts.
    options |= {"max_iter": 1, "random_state": copy.deepcopy(random_state)}
    with warnings.catch_warnings(action="ignore", category=solver.ConvergenceWarning):
        solver.solve(features, losses, C, **options)


def _as_back_ends(back_ends: Any) -> list[str]:
    is_many = isinstance(back_ends, Iterable) and not isinstance(back_ends, str)
    names = list(back_ends) if is_many else [back_ends]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"back_ends must be names of cvxpy's solvers, got {back_ends!r}")
    return list(dict.fromkeys(name.upper() for name in names))


def _as_sizes(sizes: Any, n_rows: int) -> list[int]:
    if not isinstance(sizes, Iterable):
        raise TypeError(f"sizes must be a sequence of numbers of rows, got {sizes!r}")
    ladder = sorted({as_integer(size, "each of sizes", at_least=1) for size in sizes})
    if not ladder:
        raise ValueError("sizes is empty; pass None for the default ladder")
    if ladder[-1] > n_rows:
        raise ValueError(f"sizes asks for {ladder[-1]:,} rows, but features has {n_rows:,}")
    return ladder


def _default_sizes(whole: Instance) -> list[int]:
    largest = _LARGEST_SHARE * whole.n_rows
    if is_dask(whole.features):
        downloadable = _MOST_DOWNLOADED_ENTRIES / whole.features.shape[1]
        largest = min(largest, max(downloadable, _LADDER[0]))
    return [*(size for size in _LADDER if size <= largest), whole.n_rows]


def _samples(whole: Instance, sizes: list[int], random_state: Seed) -> Iterator[Instance]:
    """Each sample holds the one before it."""
    order = whole.sampling_order(random_state)
    for size in sizes:
        yield whole if size == whole.n_rows else whole.take(np.sort(order[:size]))
