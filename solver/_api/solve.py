"""`solve` and `solve_path`: checked inputs in, certified solutions out."""

import dataclasses
from collections.abc import Generator, Iterator, Sequence
from typing import Any, Literal

import numpy as np

from solver._api.arguments import Bounds, PerColumn, RegularizerArguments, as_theta
from solver._api.coordinates import Coordinates, compacted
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
from solver._base.jit import clock
from solver._base.tables import is_dask
from solver._base.threads import Threads
from solver._optimize.bundle.method import Bundle
from solver._optimize.certificate import Certificate, Point
from solver._optimize.loop import (
    MAX_ITER,
    TOL,
    Callback,
    MethodName,
    Settings,
    Start,
    run,
    warn_if_unfinished,
)
from solver._optimize.oracle import Plane
from solver._optimize.regularizer import Regularizer
from solver._optimize.result import Progress, Result
from solver._risk.oracle import RankingOracle
from solver._risk.problem import CheckedData, Problem, RiskArguments, require_flag
from solver._splitting.choice import choose_method

# A sample's optimum is itself only about this near to that of all rows.
_SAMPLE_TOL, _SAMPLE_STEPS = 1e-3, 12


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
    standardize: bool = False,
    penalty: PerColumn | None = None,
    l1: PerColumn = 0.0,
    bounds: Bounds | None = None,
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    time_limit: float | None = None,
    theta0: VectorLike | Result | Progress | None = None,
    dual: bool = False,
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
    standardize : bool, default False
        Solve the problem on columns with mean 0 and standard deviation 1, without making them.
        The solution takes raw columns. Its theta, `bounds` and `theta0` are in their units, while
        C, `penalty`, `l1` and the certificate concern the standardized weights.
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
        Seconds, checked after each step. Compiling does not count.
    theta0 : Solution or array-like, optional
        A warm start, which is moved into the bounds. An array is laid out like `Solution.theta`.
        An earlier solution is matched by column name and by label. If it has duals that are
        feasible for these losses, they also start the lower bound, so that a run can be resumed.
    dual : bool, default False
        Also return `solution.dual`, with which anyone can check `lower_bound`.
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
    (solution,) = lazy_path(
        RiskArguments(
            features,
            losses,
            predictions,
            sample_weight,
            parts,
            random_state,
            offset,
            shared_weights,
            standardize,
        ),
        [as_number(C, "C", above=0)],
        Settings(tol, max_iter, time_limit, method, callback, verbose),
        regularizer=RegularizerArguments(penalty, l1, bounds),
        theta0=theta0,
        dual=dual,
        n_threads=n_threads,
    )
    return solution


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
    standardize: bool = False,
    penalty: PerColumn | None = None,
    l1: PerColumn = 0.0,
    bounds: Bounds | None = None,
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    time_limit: float | None = None,
    theta0: VectorLike | Result | Progress | None = None,
    dual: bool = False,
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
    standardize, penalty, l1, bounds, tol, dual, method, n_threads, verbose
        As in `solve`. `l1` does not scale with C.
    max_iter, time_limit, callback
        As in `solve`. The limits apply to each C on its own. A `StopIteration` ends the whole path:
        the values of C that are left get the best point so far, true bounds and the status
        `stopped`.
    theta0 : Solution or array-like, optional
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
            standardize,
        ),
        [values[index] for index in order],
        settings,
        regularizer=RegularizerArguments(penalty, l1, bounds),
        theta0=theta0,
        dual=dual,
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
    dual: bool = False,
    n_threads: int | None = None,
    warn: bool = True,
) -> Generator[Solution, None, None]:
    """Yield a solution for each of the positive, falling `Cs`, each started from the one before.

    Planes and factorizations carry over. To stop early, close the generator: that ends its threads.
    """
    started = clock()
    with Threads(n_threads) as threads:
        options = regularizer or RegularizerArguments()
        setup = Setup(check_data(risk, n_threads), options, threads, theta0=theta0, dual=dual)
        oracle, regularizers = setup.oracle, [setup.regularizer(C) for C in Cs]
        starts = StartingPoints(oracle, regularizers[0], may_sample=settings.method != "textbook")
        method = choose_method(oracle, regularizers[0], settings)
        certificate = Certificate(oracle, regularizers.pop(0), None)
        start = starts.first(certificate, setup.theta0, setup.plane0)
        while True:
            result = run(method, certificate, start, settings, started, setup.coordinates.to_theta)
            if warn:
                warn_if_unfinished(result, settings, oracle)
            yield setup.solution(result, certificate)
            if not regularizers:
                return
            started, plane = clock(), certificate.plane if settings.is_stopped else None
            certificate = Certificate(oracle, regularizers.pop(0), certificate.best)
            start = starts.later(certificate.regularizer, plane)


def check_data(arguments: RiskArguments, n_threads: int | None) -> CheckedData:
    if not is_dask(arguments.features):
        return Problem.check(arguments)
    from solver._distributed.data import hold_problem

    return hold_problem(arguments, n_threads)


class Setup:
    """From checked data to an oracle and regularizers, and from their result to a `Solution`.

    All of its members are in the solver's `coordinates`. `theta0` and `plane0` are what the user's
    start gives. Without `may_compact`, those coordinates keep every entry of theta.
    """

    def __init__(
        self,
        data: CheckedData,
        options: RegularizerArguments,
        threads: Threads,
        *,
        theta0: Any,
        dual: bool,
        may_compact: bool = True,
    ) -> None:
        require_flag(dual, "dual")
        schema, used, self._wants_duals = data.schema, None, dual
        self._given = options = options.checked(schema.layout.width, schema.names)
        if may_compact:
            data, options, used = compacted(data, options)
        oracle = self.oracle = data.build_oracle(threads)
        oracle.keeps_duals = bool(dual)
        standardizer, bounds = oracle.standardizer, options.bounds
        self.coordinates = Coordinates(schema, data.schema.layout, used, standardizer, bounds)
        if standardizer is not None and bounds is not None:
            bounds = bounds[0] * standardizer.scales, bounds[1] * standardizer.scales
            options = dataclasses.replace(options, bounds=bounds)
        self._options = options
        self.theta0: Floats | None = None
        self.plane0: Plane | None = None
        if isinstance(theta0, Solution):
            self.theta0 = self.coordinates.from_solution(theta0)
            if theta0.dual is not None:
                self.plane0 = oracle.plane_of(theta0.dual._stacked())
        elif theta0 is not None:
            values = theta0.theta if isinstance(theta0, Result | Progress) else theta0
            theta = as_theta(values, "theta0", schema.layout.dimension)
            self.theta0 = self.coordinates.from_theta(theta)

    def regularizer(self, C: float) -> Regularizer:
        return self._options.regularizer(C, self.coordinates.layout)

    def solution(self, result: Result, certificate: Certificate) -> Solution:
        duals = self._duals(certificate) if self._wants_duals else None
        return as_solution(result, self.coordinates.schema, self._given, duals)

    def _duals(self, certificate: Certificate) -> Floats:
        """Those of the best plane, unless the risk's floor proves more."""
        oracle, plane = self.oracle, certificate.plane
        if plane is None or certificate.plane_bound < oracle.floor + certificate.regularizer.least:
            return oracle.duals_at_ties() * (oracle.floor > 0)
        assert plane.duals is not None, "Every method gives its planes their duals."
        return plane.duals()


class StartingPoints:
    """The points to try for each C of a path, before the method takes over.

    The regularizer's *origin* is zero, or the nearest point within the bounds. It is the answer at
    an infinite C, and has learned nothing from the losses.
    """

    def __init__(
        self, oracle: RankingOracle, regularizer: Regularizer, *, may_sample: bool
    ) -> None:
        self._oracle, self._may_sample = oracle, may_sample
        self._at_origin = oracle.cut(regularizer.origin)

    def first(self, certificate: Certificate, theta0: Floats | None, plane: Plane | None) -> Start:
        regularizer, origin = certificate.regularizer, self._at_origin.theta
        baseline = self._baseline(regularizer)

        def points() -> Iterator[Floats]:
            exact = self._closed_form(regularizer)
            is_cold = True
            if exact is not origin:
                if theta0 is not None:
                    yield regularizer.project(theta0)
                # Beside a better start, the origin's plane is of no use, and would cost a step.
                if is_cold := not certificate.objective < baseline:
                    yield origin
            if exact is not None:
                yield exact
            elif is_cold and self._may_sample:
                yield from self._optimum_of_sample(regularizer)

        return Start(points(), baseline, plane)

    def later(self, regularizer: Regularizer, plane: Plane | None) -> Start:
        """For a smaller C. The certificate already has the answer for the one before."""
        exact = self._closed_form(regularizer)
        return Start(iter([] if exact is None else [exact]), self._baseline(regularizer), plane)

    def _baseline(self, regularizer: Regularizer) -> float:
        with np.errstate(all="ignore"):
            baseline = Point(self._at_origin.theta, self._at_origin.value, regularizer).objective
        if not np.isfinite(baseline):
            raise ValueError("bounds are so far from zero that the objective overflows float64")
        return baseline

    def _closed_form(self, regularizer: Regularizer) -> Floats | None:
        """The minimizer under the origin's plane, if that is the answer or is close to it."""
        origin = self._at_origin.theta
        with np.errstate(all="ignore"):
            minimizer = regularizer.minimizer(self._at_origin.slope)
            step = minimizer - origin
        if not step.any():
            return origin  # Its own plane proves it optimal, as with equal losses or a large l1.
        # Scores that start tied reach no kink before they span 1. Others reach few.
        return minimizer if self._oracle.typical_span(step) <= 1 else None

    def _optimum_of_sample(self, regularizer: Regularizer) -> Iterator[Floats]:
        if (sample := self._oracle.sample_to_start_from()) is not None:
            certificate = Certificate(sample, regularizer, None)
            start = StartingPoints(sample, regularizer, may_sample=True).first(
                certificate, None, None
            )
            settings = Settings(_SAMPLE_TOL, _SAMPLE_STEPS)
            yield run(Bundle(sample, regularizer), certificate, start, settings, clock()).theta
