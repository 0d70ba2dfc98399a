"""`solve` and `solve_path`: checked inputs in, certified solutions out."""

import time
from typing import Any

from solver._api.loss import as_theta, build_oracle, check_problem
from solver._api.solution import Solution, as_solution
from solver._base.checks import as_number, as_vector
from solver._base.threads import Threads
from solver._optimize.bundle.driver import Bundle
from solver._optimize.report import warn_if_unfinished
from solver._optimize.settings import MAX_ITER, TOL, Callback, Method, Settings
from solver._risk.openings import openings


def solve(
    features: Any,
    losses: Any,
    C: float,
    *,
    predictions: Any = None,
    sample_weight: Any = None,
    parts: Any = 1,
    random_state: Any = 0,
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    time_limit: float | None = None,
    theta0: Any = None,
    method: Method = "auto",
    n_threads: int | None = None,
    callback: Callback | None = None,
    verbose: bool = False,
) -> Solution:
    """Learn an uncertainty score that ranks rows by their expected loss, with a certificate.

    Minimizes `C/2 |theta|^2 + mean_ij(losses[i] * max(0, 1 + s[j] - s[i]))`, where the score `s`
    is linear in the features, and higher means less trustworthy.

    Parameters
    ----------
    features : array-like, table, sparse matrix or Dask array of shape (n, d)
        Finite real numbers. Never changed. A Dask array or table is computed once, and stays on
        the workers; the other per-row arguments may then be Dask's too.
    losses : array-like of shape (n,)
        The non-negative losses that the predictor suffered, on rows it was not fitted on.
    C : float
        Positive. **A larger C regularizes more**, the opposite of scikit-learn's C.
    predictions : array-like of shape (n,), optional
        The predicted labels, of any sortable type. Each label gets its own weights and bias.
    sample_weight : array-like of shape (n,), optional
        Non-negative. An integer weight equals repeating the row.
    parts : int, array-like of shape (n,) or "chunks", default 1
        Form pairs only inside parts, which count equally: a number of random parts, one part
        label per row, or the chunks of Dask features.
    random_state : int, Generator or None, default 0
        Seeds the random parts, and nothing else.
    tol : float, default 1e-4
        Stop once `gap <= tol * objective`, and the gap is within 1 % of the gain over theta = 0.
    max_iter : int, default 10,000
        The most oracle calls.
    time_limit : float, optional
        Seconds, checked after each oracle call.
    theta0 : array-like, optional
        A warm start, laid out like `Solution.theta`.
    method : {"auto", "textbook"}, default "auto"
        "textbook" is plain BMRM, which needs many more calls.
    n_threads : int, optional
        The most threads of our own. The default is the usable cores, up to 16 and up to
        OMP_NUM_THREADS. BLAS settings are left alone.
    callback : callable, optional
        Gets a `Progress` after each oracle call, and may raise `StopIteration` to stop.
    verbose : bool, default False
        Print an iteration log.

    Returns
    -------
    Solution

    Warns
    -----
    ConvergenceWarning
        If a limit or a stall ends the run. The best point and a valid bound are still returned.

    Examples
    --------
    >>> solution = solve([[0.0], [1.0]], [0, 1], C=1.0)
    >>> solution.theta, solution.objective
    (array([0.25]), 0.46875)
    """
    return solve_path(
        features,
        losses,
        [as_number(C, "C", above=0)],
        predictions=predictions,
        sample_weight=sample_weight,
        parts=parts,
        random_state=random_state,
        tol=tol,
        max_iter=max_iter,
        time_limit=time_limit,
        theta0=theta0,
        method=method,
        n_threads=n_threads,
        callback=callback,
        verbose=verbose,
    )[0]


def solve_path(
    features: Any,
    losses: Any,
    Cs: Any,
    *,
    predictions: Any = None,
    sample_weight: Any = None,
    parts: Any = 1,
    random_state: Any = 0,
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    time_limit: float | None = None,
    theta0: Any = None,
    method: Method = "auto",
    n_threads: int | None = None,
    callback: Callback | None = None,
    verbose: bool = False,
) -> list[Solution]:
    """Solve for each C in `Cs`, and return the solutions in that order.

    Works from the largest C, which regularizes most, to the smallest, and carries the planes and
    the curvature along. The options are those of `solve`. `theta0` starts the largest C; the
    limits, and a callback's `StopIteration`, apply to each C on its own.
    """
    started = time.perf_counter()
    settings = Settings(tol, max_iter, time_limit, method, callback, verbose)
    values = [as_number(C, "Cs", above=0) for C in as_vector(Cs, "Cs")]
    solutions: dict[int, Solution] = {}
    with Threads(n_threads) as threads:
        problem = check_problem(
            features, losses, predictions, sample_weight, parts, random_state, n_threads
        )
        oracle = build_oracle(problem, threads)
        dimension = oracle.features.dimension
        start = None if theta0 is None else as_theta(theta0, "theta0", dimension)
        bundle = Bundle(oracle, dimension, settings)
        for index in sorted(range(len(values)), key=lambda index: -values[index]):
            C = values[index]
            first_points = openings(
                oracle, C, start, is_first=not solutions, may_sample=method == "auto"
            )
            result = bundle.minimize(C, first_points, started)
            warn_if_unfinished(result, settings, oracle)
            solutions[index] = as_solution(
                result, oracle.features.width, problem.names, problem.labels
            )
            started = time.perf_counter()
    return [solutions[index] for index in range(len(values))]
