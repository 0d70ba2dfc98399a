"""`compare`: checks the arguments, and climbs the ladder of samples."""

import copy
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

import solver
from solver._base.checks import as_integer, as_number
from solver._base.matrix import is_dask
from solver._base.types import LabelsLike, MatrixLike, Number, Seed, VectorLike
from solver._optimize.settings import MAX_ITER, Callback, MethodName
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
    penalty: VectorLike | None = None,
    l1: Number | VectorLike = 0.0,
    bounds: tuple[Number | VectorLike, Number | VectorLike] | None = None,
    shared_weights: bool = False,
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
    predictions, sample_weight, parts, offset, penalty, l1, bounds, shared_weights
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
    remaining = _as_back_ends(back_ends)
    data = {"parts": parts} | _given(
        predictions=predictions,
        sample_weight=sample_weight,
        offset=offset,
        penalty=penalty,
        l1=None if isinstance(l1, float) and l1 == 0 else l1,
        bounds=bounds,
        shared_weights=None if shared_weights is False else shared_weights,
    )
    options = _given(tol=tol, method=method, n_threads=n_threads, callback=callback)
    options["max_iter"] = as_integer(max_iter, "max_iter", at_least=1)
    options["time_limit"] = max(cap, CAP) if time_limit is None else time_limit
    _check_with_solve(features, losses, C, random_state, data | options | {"theta0": theta0})
    whole = Instance.of(features, losses, random_state, **data)
    ladder = _default_sizes(whole) if sizes is None else _as_sizes(sizes, whole.n_rows)
    records: list[Record] = []
    disagreements: list[str] = []
    with Worker() as worker:
        if remaining:
            worker.call(require_suitable, remaining)
        for sample in _samples(whole, ladder, random_state):
            start = {"theta0": theta0} if sample is whole else {}
            runs = {OURS: partial(run_solve, sample, C, options | start)}
            runs |= {end: partial(run_cvxpy, worker, sample, C, end, tol, cap) for end in remaining}
            attempts = [_attempt(run, name, sample, verbose) for name, run in runs.items()]
            remaining = [a.contestant for a in attempts[1:] if a.solution is not None]
            new_records, faults = judge(sample, C, tol, attempts)
            records += new_records
            disagreements += faults
    return Comparison(
        records=records,
        disagreements=tuple(disagreements),
        C=C,
        tol=tol,
        cap=cap,
        n_features=whole.features.shape[1],
    )


def _given(**options: object) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _check_with_solve(
    features: Any, losses: Any, C: float, random_state: Seed, options: dict[str, Any]
) -> None:
    """One step on all rows finds bad input before any waiting, and names the row in the whole."""
    if callable(options.get("callback")):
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


def _attempt(
    run: Callable[[], Attempt], contestant: str, sample: Instance, verbose: bool
) -> Attempt:
    if not verbose:
        return run()
    print(f"{sample.n_rows:>11,} rows, {contestant} ...", end="", file=sys.stderr, flush=True)
    try:
        attempt = run()
        print(f" {attempt.message or describe_time(attempt.seconds)}", end="", file=sys.stderr)
    finally:
        print(file=sys.stderr, flush=True)
    return attempt
