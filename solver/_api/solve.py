"""`solve` and `solve_path`: checked inputs in, certified solutions out."""

import time
from collections.abc import Generator, Iterator, Sequence
from typing import Any, Literal

import numpy as np

from solver._api.arguments import Bounds, PerColumn, RegularizerArguments
from solver._api.solution import Solution, as_solution
from solver._base.arrays import (
    Floats,
    LabelsLike,
    MatrixLike,
    Seed,
    VectorLike,
    as_number,
    as_vector,
)
from solver._base.tables import is_dask
from solver._base.threads import Threads
from solver._optimize.bundle.method import Bundle
from solver._optimize.certificate import Certificate, Point
from solver._optimize.loop import (
    MAX_ITER,
    TOL,
    Callback,
    Method,
    MethodName,
    Settings,
    Start,
    run,
    warn_if_unfinished,
)
from solver._optimize.oracle import Cut
from solver._optimize.regularizer import Regularizer
from solver._risk.features import DenseFeatures, SparseFeatures
from solver._risk.oracle import RankingOracle, SeleOracle
from solver._risk.problem import CheckedData, Problem, RiskArguments
from solver._splitting.auto import LEAST_FREEDOM, Auto
from solver._splitting.method import Splitting
from solver._splitting.shape import Shape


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


def lazy_path(
    risk: RiskArguments,
    Cs: Sequence[float],
    settings: Settings,
    *,
    regularizer: RegularizerArguments | None = None,
    theta0: Any = None,
    n_threads: int | None = None,
    warn: bool = True,
) -> Generator[Solution, None, None]:
    """Yield a solution for each of the positive, falling `Cs`, each started from the one before.

    Planes and factorizations carry over. To stop early, close the generator: that ends its threads.
    """
    started = time.perf_counter()
    with Threads(n_threads) as threads:
        data = check_data(risk, n_threads)
        layout = data.schema.layout
        options = (regularizer or RegularizerArguments()).checked(layout.width, data.schema.names)
        regularizers = [options.regularizer(C, layout) for C in Cs]
        start = None if theta0 is None else as_theta(theta0, "theta0", layout.dimension)
        oracle = data.build_oracle(threads)
        may_sample = settings.method != "textbook"
        openings = Openings(oracle, regularizers[0].origin, start, may_sample=may_sample)
        method, best = choose_method(oracle, regularizers[0], settings), None
        while regularizers:
            certificate = Certificate(oracle, regularizers.pop(0), best)
            result = run(
                method, certificate, openings.start(certificate.regularizer), settings, started
            )
            if warn:
                warn_if_unfinished(result, settings, oracle)
            yield as_solution(result, data.schema, options)
            started, best = time.perf_counter(), certificate.best


def check_data(arguments: RiskArguments, n_threads: int | None) -> CheckedData:
    if not is_dask(arguments.features):
        return Problem.check(arguments)
    from solver._distributed.data import hold_problem

    return hold_problem(arguments, n_threads)


def as_theta(values: Any, name: str, dimension: int) -> Floats:
    theta = as_vector(values, name)
    if len(theta) != dimension:
        raise ValueError(f"{name} has {len(theta)} entries, but this score has {dimension}")
    return theta.copy()


def choose_method(oracle: RankingOracle, regularizer: Regularizer, settings: Settings) -> Method:
    """One method serves all of a path. `regularizer` is that of its largest C."""
    if not (
        isinstance(oracle, SeleOracle)
        and isinstance(oracle.features, DenseFeatures | SparseFeatures)
    ):
        if settings.method == "splitting":
            raise ValueError("method='splitting' needs features in memory; on Dask, use 'bundle'")
    elif settings.method == "splitting":
        return Splitting(oracle, Shape(oracle, regularizer), settings.tol)
    elif settings.method == "auto" and regularizer.dimension >= LEAST_FREEDOM * len(oracle.rows):
        return Auto(oracle, regularizer, Shape(oracle, regularizer), settings.tol)
    return Bundle(oracle, regularizer, textbook=settings.method == "textbook")


# The sample's optimum is itself only about this near to that of all rows.
_SAMPLE_SETTINGS = Settings(tol=1e-3, max_iter=12)


class Openings:
    """The first points for each C of a path.

    The *reference point* is the regularizer's origin: zero, or the nearest point within the bounds.
    It is the answer at an infinite C, and has learned nothing from the losses.
    """

    def __init__(
        self, oracle: RankingOracle, origin: Floats, theta0: Floats | None, *, may_sample: bool
    ) -> None:
        self._oracle, self._theta0, self._may_sample = oracle, theta0, may_sample
        self._reference: Cut = oracle.cut(origin)
        self._is_first = True

    def start(self, regularizer: Regularizer) -> Start:
        """Call once for each C. Later ones begin from the answer before."""
        with np.errstate(all="ignore"):
            baseline = Point(self._reference.theta, self._reference.value, regularizer).objective
        if not np.isfinite(baseline):
            raise ValueError("bounds are so far from zero that the objective overflows float64")
        is_first, self._is_first = self._is_first, False
        return Start(self._points(regularizer, is_first), baseline)

    def _points(self, regularizer: Regularizer, is_first: bool) -> Iterator[Floats]:
        origin = self._reference.theta
        with np.errstate(all="ignore"):
            linear_optimum = regularizer.minimizer(self._reference.slope)
            step = linear_optimum - origin
        if not step.any():
            yield origin  # Its own plane proves it optimal, as with equal losses or a large l1.
            return
        if is_first:
            if self._theta0 is not None:
                yield regularizer.project(self._theta0)
            yield origin
        if self._oracle.typical_span(step) <= 1:
            # Scores that start tied reach no kink before they span 1, so this point is optimal.
            # Others reach few, and it is close.
            yield linear_optimum
        elif is_first and self._may_sample and self._theta0 is None:
            yield from self._optimum_of_sample(regularizer)

    def _optimum_of_sample(self, regularizer: Regularizer) -> Iterator[Floats]:
        if (sample := self._oracle.sample_to_start_from()) is not None:
            start = Openings(sample, regularizer.origin, None, may_sample=True).start(regularizer)
            method, certificate = (
                Bundle(sample, regularizer),
                Certificate(sample, regularizer, None),
            )
            yield run(method, certificate, start, _SAMPLE_SETTINGS, time.perf_counter()).theta
