"""`solve` and `solve_path`: checked inputs in, certified solutions out."""

from typing import Literal

from solver._api.arguments import Bounds, PerColumn, RegularizerArguments
from solver._api.path import lazy_path
from solver._api.solution import Solution
from solver._base.checks import as_number, as_vector
from solver._base.types import LabelsLike, MatrixLike, Seed, VectorLike
from solver._optimize.settings import MAX_ITER, TOL, Callback, MethodName, Settings
from solver._risk.problem import RiskArguments


def solve(
    features: MatrixLike,
    losses: VectorLike,
    C: float,
    *,
    predictions: LabelsLike | None = None,
    sample_weight: VectorLike | None = None,
    parts: int | LabelsLike | Literal["chunks"] = 1,
    random_state: Seed = 0,
    offset: VectorLike | None = None,
    shared_weights: bool = False,
    penalty: PerColumn | None = None,
    l1: PerColumn = 0.0,
    bounds: Bounds | None = None,
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    time_limit: float | None = None,
    theta0: VectorLike | None = None,
    method: MethodName = "auto",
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
    offset : array-like of shape (n,), optional
        A fixed term of each score, such as the model's own doubt. Theta then learns a correction.
    shared_weights : bool, default False
        With `predictions`, add weights that all labels share. They come first in theta.
    penalty : float or array-like of shape (d,), optional
        A positive factor on C for each column's weights.
    l1 : float or array-like of shape (d,), default 0
        Adds `l1 * |weight|` for every weight. Those that it switches off are exactly 0.
    bounds : tuple (lower, upper), optional
        Each a number, one for each column, or None. They hold exactly for the shared weights and
        for each label's own. Biases have no penalty, l1 or bounds.
    tol : float, default 1e-4
        Stop once `gap <= tol * objective`, and the gap is within 1 % of the gain over theta = 0,
        or over the nearest point within the bounds.
    max_iter : int, default 10,000
        The most steps.
    time_limit : float, optional
        Seconds, checked after each step.
    theta0 : array-like, optional
        A warm start, laid out like `Solution.theta`. It is moved into the bounds.
    method : {"auto", "bundle", "splitting", "textbook"}, default "auto"
        "bundle" suits many rows for each weight, and "splitting" few; "auto" chooses. "textbook"
        is plain BMRM, which needs many more steps.
    n_threads : int, optional
        The most threads of our own. The default is the usable cores, up to 16 and up to
        OMP_NUM_THREADS. BLAS settings are left alone.
    callback : callable, optional
        Gets a `Progress` after each step, and may raise `StopIteration` to stop.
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
    >>> solve([[0.0], [1.0]], [0, 1], C=1.0, bounds=(0.5, None)).theta
    array([0.5])
    """
    return solve_path(
        features,
        losses,
        [as_number(C, "C", above=0)],
        predictions=predictions,
        sample_weight=sample_weight,
        parts=parts,
        random_state=random_state,
        offset=offset,
        shared_weights=shared_weights,
        penalty=penalty,
        l1=l1,
        bounds=bounds,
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
    features: MatrixLike,
    losses: VectorLike,
    Cs: VectorLike,
    *,
    predictions: LabelsLike | None = None,
    sample_weight: VectorLike | None = None,
    parts: int | LabelsLike | Literal["chunks"] = 1,
    random_state: Seed = 0,
    offset: VectorLike | None = None,
    shared_weights: bool = False,
    penalty: PerColumn | None = None,
    l1: PerColumn = 0.0,
    bounds: Bounds | None = None,
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    time_limit: float | None = None,
    theta0: VectorLike | None = None,
    method: MethodName = "auto",
    n_threads: int | None = None,
    callback: Callback | None = None,
    verbose: bool = False,
) -> list[Solution]:
    """Solve for each C in `Cs`, and return the solutions in that order.

    Works from the largest C, which regularizes most, to the smallest, and carries planes and
    factorizations along.

    Parameters
    ----------
    Cs : array-like
        Positive numbers, in any order.
    features, losses, predictions, sample_weight, parts, random_state, offset, shared_weights
        As in `solve`.
    penalty, l1, bounds, tol, method, n_threads, verbose
        As in `solve`. `l1` does not scale with C.
    max_iter, time_limit, callback
        As in `solve`. The limits, and a `StopIteration`, apply to each C on its own.
    theta0 : array-like, optional
        Starts the largest C.

    Returns
    -------
    list of Solution

    Examples
    --------
    >>> [solution.theta for solution in solve_path([[0.0], [1.0]], [0, 1], Cs=[0.5, 1.0])]
    [array([0.5]), array([0.25])]
    """
    settings = Settings(tol, max_iter, time_limit, method, callback, verbose)
    values = [as_number(C, "Cs", above=0) for C in as_vector(Cs, "Cs")]
    order = sorted(range(len(values)), key=lambda index: -values[index])
    path = lazy_path(
        RiskArguments(
            features,
            losses,
            predictions,
            sample_weight,
            parts,
            random_state,
            offset,
            shared_weights,
        ),
        [values[index] for index in order],
        settings,
        regularizer=RegularizerArguments(penalty, l1, bounds),
        theta0=theta0,
        n_threads=n_threads,
    )
    solutions = dict(zip(order, path, strict=True))
    return [solutions[index] for index in range(len(values))]
