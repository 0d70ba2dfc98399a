"""`compare`: climbs a ladder of samples, races the contestants on each, and judges the answers."""

import contextlib
import copy
import dataclasses
import json
import math
import os
import platform
import re
import secrets
import statistics
import sys
import warnings
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from tqdm import tqdm

import solver
from solver._api.arguments import Bounds, PerColumn, RegularizerArguments
from solver._api.coordinates import Coordinates
from solver._api.explicit import MOST_PAIRS, ExplicitProblem
from solver._base.arrays import (
    Floats,
    LabelsLike,
    MatrixLike,
    Seed,
    VectorLike,
    as_integer,
    as_number,
    as_stream,
)
from solver._base.labels import Codes
from solver._base.tables import is_dask, is_sparse, require_finite
from solver._base.threads import Threads
from solver._optimize.loop import MAX_ITER, Callback, MethodName
from solver._optimize.result import Result
from solver._risk.problem import Problem, RiskArguments
from solver.benchmark._comparison import OURS, Comparison, Record
from solver.benchmark._contestants import (
    Attempt,
    Entrant,
    require_suitable,
    time_opponent,
    time_solve,
    without_warnings,
)
from solver.benchmark._opponents import OPPONENTS, SortedScores
from solver.benchmark._worker import CappedError, Worker

TOL, CAP, BACK_ENDS = 1e-8, 60.0, ("CLARABEL",)
# With all pairs, time grows faster than the square of the rows, so the first steps are short.
_LADDER = (100, 300, 1000, 3000, *(10**power for power in range(4, 10)))
# A sample with more than this share of all rows would only repeat the last step.
_LARGEST_SHARE = 2 / 3
# Samples and opponents work in memory, so on Dask features they stop at this many entries.
_MOST_DOWNLOADED_ENTRIES = 10_000_000
# An opponent's error is measured from a bound that is this much more accurate than `tol`.
_YARDSTICK_SHARE = 0.01
# A contestant's own sums may be off by this share of the objective.
_ROUNDING = 1e-11
_PACKAGES = ("numpy", "scipy", "numba", "cvxpy", "clarabel", "osqp", "scs", "highspy")
_THREAD_LIMITS = ("OMP", "OPENBLAS", "MKL", "RAYON")


def compare(
    features: MatrixLike,
    losses: VectorLike,
    C: float,
    *,
    opponents: str | Iterable[str] = ("pairs",),
    back_ends: str | Iterable[str] = BACK_ENDS,
    solver_options: Mapping[str, object] | None = None,
    sizes: Iterable[int] | None = None,
    tol: float = TOL,
    cap: float = CAP,
    predictions: LabelsLike | None = None,
    sample_weight: VectorLike | None = None,
    parts: int | LabelsLike = 1,
    random_state: Seed = 0,
    offset: VectorLike | None = None,
    shared_weights: bool = False,
    standardize: bool = False,
    penalty: PerColumn | None = None,
    l1: PerColumn = 0.0,
    bounds: Bounds | None = None,
    max_iter: int = MAX_ITER,
    time_limit: float | None = None,
    theta0: VectorLike | Result | None = None,
    dual: bool = False,
    method: MethodName = "auto",
    n_threads: int | None = None,
    callback: Callback | None = None,
    verbose: bool = True,
) -> Comparison:
    """Time `solve` and cvxpy on growing samples of the rows, and check every answer.

    `solve` is timed until it has certified `tol`. An opponent need only be that accurate, and is
    timed at the loosest of its own tolerances that gets there. It drops out when it runs into
    `cap`, fails, or would need more than 1,000,000 pairs. Times leave out compilation and imports.

    Parameters
    ----------
    features, losses, C
        As in `solver.solve`. A larger C regularizes more.
    opponents : str or sequence of str, default ("pairs",)
        Ways to use cvxpy. "pairs" gives it a constraint for every pair of rows, and "planes" runs
        plain cutting planes. "hybrid" goes near the optimum with L-BFGS, and gives it only the
        pairs near their kink.
    back_ends : str or sequence of str, default ("CLARABEL",)
        Any installed solvers of cvxpy that take quadratic programs. Each runs every opponent.
    solver_options : dict, optional
        Options for every back end, or a dict of them for each back end's name. They override ours.
    sizes : sequence of int, optional
        The numbers of rows to run on. The default is 100, 300, 1,000, 3,000, then powers of ten,
        and last all rows.
    tol : float, default 1e-8
        The relative accuracy to reach. Back ends other than CLARABEL, OSQP and SCS keep their own
        tolerances, unless `solver_options` sets them.
    cap : float, default 60
        The most seconds for one run of an opponent.
    predictions, sample_weight, parts, offset, shared_weights, standardize, penalty, l1, bounds
        As in `solver.solve`. Every contestant gets the same problem.
    random_state : int, Generator or None, default 0
        Seeds the samples, and random parts.
    max_iter, dual, method, n_threads, callback
        Passed to every run of `solve`.
    time_limit : float, optional
        For one run of `solve`. The default is `cap`, or 60 seconds if that is more.
    theta0 : Solution or array-like, optional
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
    entrants = _as_entrants(opponents, back_ends, solver_options)
    random_state = secrets.randbits(32) if random_state is None else random_state
    seed = copy.deepcopy(random_state)  # A stream moves on with every draw.
    rows = {"predictions": predictions, "sample_weight": sample_weight, "offset": offset}
    risk = RiskArguments(
        features,
        losses,
        parts=parts,
        random_state=random_state,
        shared_weights=shared_weights,
        standardize=standardize,
        **rows,
    )
    run: dict[str, Any] = {
        "max_iter": as_integer(max_iter, "max_iter", at_least=1),
        "time_limit": max(cap, CAP) if time_limit is None else time_limit,
        "theta0": theta0,
        "dual": dual,
        "method": method,
        "n_threads": n_threads,
        "callback": callback,
    }
    data = _checked(risk)
    if isinstance(theta0, solver.Solution):  # The runs see neither names nor labels to match it by.
        coordinates = Coordinates(data.schema, data.schema.layout, None, None, None)
        run["theta0"] = coordinates.from_solution(theta0)
    given = RegularizerArguments(penalty, l1, bounds)
    options = given.checked(data.schema.layout.width, data.schema.names)
    columns = {"C": C, **vars(options)}
    columns = {name: value for name, value in columns.items() if value is not None}
    # One step on all rows finds bad input before any waiting, and names the row in the whole.
    first_step: Any = {**run, "max_iter": 1, "callback": None if callable(callback) else callback}
    with warnings.catch_warnings(action="ignore", category=solver.ConvergenceWarning):
        solver.solve(**_arguments(data) | columns | first_step)

    whole = ExplicitProblem(data, C, options)
    ladder = _default_sizes(data) if sizes is None else _as_sizes(sizes, whole.n_rows)
    order = _sampling_order(whole, random_state)
    with Worker() as worker, contextlib.ExitStack() as stack:
        if entrants:
            worker.call(require_suitable, entrants)
        bar = stack.enter_context(tqdm(ladder, disable=not verbose, leave=False, unit="sample"))
        race = _Race(worker, bar, entrants, columns, tol, cap)
        for size in bar:
            if size == whole.n_rows:
                race.run(whole, run | {"parts": parts} if isinstance(parts, str) else run)
            else:  # A sample may lack some labels, and then has another layout of theta.
                sample = _take(whole, np.sort(order[:size]))
                race.run(ExplicitProblem(sample, C, options), run | {"theta0": None})
    settings = {
        "random_state": seed,
        "sizes": ladder,
        "entrants": [vars(entrant) for entrant in entrants],
        "shared_weights": shared_weights,
        "standardize": standardize,
        "parts": parts if np.isscalar(parts) else "by row",
        **{name: None if values is None else "by row" for name, values in rows.items()},
    }
    return Comparison(
        records=_as_json(race.records),
        disagreements=tuple(race.disagreements),
        C=C,
        tol=tol,
        cap=cap,
        n_features=data.schema.layout.width,
        options=_as_json(columns | run | settings),
        environment=_environment(n_threads),
    )


@dataclasses.dataclass
class _Race:
    """The records so far, and the entrants that have not dropped out."""

    worker: Worker
    bar: Any
    entrants: list[Entrant]
    columns: dict[str, Any]
    tol: float
    cap: float
    records: list[Record] = dataclasses.field(default_factory=list)
    disagreements: list[str] = dataclasses.field(default_factory=list)

    def run(self, problem: ExplicitProblem, options: dict[str, Any]) -> None:
        arguments = _arguments(problem.data) | self.columns
        self.bar.set_description(f"{problem.n_rows:,} rows, {OURS}")
        attempts: dict[Entrant | None, Attempt] = {}
        attempts[None] = time_solve(arguments | options | {"tol": self.tol})
        least = -math.inf
        if self.entrants:
            yardstick: Any = {"tol": _YARDSTICK_SHARE * self.tol, "time_limit": max(self.cap, CAP)}
            with without_warnings():
                least = solver.solve(**arguments, **yardstick).lower_bound
        for entrant in self.entrants:
            self.bar.set_description(f"{problem.n_rows:,} rows, {entrant.name}")
            attempts[entrant] = self._attempt(entrant, problem, least)
        self.entrants = [entrant for entrant in self.entrants if attempts[entrant].answer]
        self._judge(problem, attempts, least)

    def _attempt(self, entrant: Entrant, problem: ExplicitProblem, least: float) -> Attempt:
        """Whatever stops an opponent is an outcome, not an error."""
        if entrant.opponent == "pairs" and problem.n_pairs > MOST_PAIRS:
            message = f"{problem.n_pairs:,} pairs, over the limit of {MOST_PAIRS:,}"
            return Attempt("too_many_pairs", message=message)
        data = problem.data
        if is_dask(data.matrix):
            if data.matrix.size > _MOST_DOWNLOADED_ENTRIES:
                return Attempt("failed", message="the features are too large to download")
            data = _take(problem, np.arange(problem.n_rows))
        arguments = _arguments(data) | self.columns
        try:
            return self.worker.call(time_opponent, entrant, arguments, least, self.tol, self.cap)
        except CappedError:
            return Attempt("capped", message=f"not done in {self.cap:g} s")
        except (RuntimeError, MemoryError) as error:
            return Attempt("failed", message=str(error) or type(error).__name__)

    def _judge(
        self, problem: ExplicitProblem, attempts: dict[Entrant | None, Attempt], least: float
    ) -> None:
        """Each answer must be as good as it claims, and none can be better than anyone's bound.

        Together these put every objective within its own certified gap of all the others.
        """
        names = {entrant: OURS if entrant is None else entrant.name for entrant in attempts}
        bounds = {names[key]: it.answer.lower_bound for key, it in attempts.items() if it.answer}
        bounds[OURS] = max(bounds[OURS], least)
        for entrant, attempt in attempts.items():
            name, answer, objective = names[entrant], attempt.answer, None
            if answer is not None:
                objective, rounding = _evaluate(problem, answer.theta)
                faults = [
                    f"{name}'s objective {objective!r} is below {other}'s lower bound {bound!r}"
                    for other, bound in bounds.items()
                    if not bound <= objective + 2 * rounding
                ]
                if not objective <= answer.objective + rounding:
                    claim = f"{name} claims the objective {answer.objective!r}"
                    faults.insert(0, f"{claim}, but its theta has {objective!r}")
                self.disagreements += [f"on {problem.n_rows:,} rows, {fault}" for fault in faults]
            seconds = statistics.median(attempt.times) if attempt.times else None
            share = attempt.solver_share
            parts = (
                (None, None)
                if share is None or seconds is None
                else np.r_[1 - share, share] * seconds
            )
            self.records.append(
                {
                    "n_rows": problem.n_rows,
                    "n_pairs": problem.n_pairs,
                    "contestant": name,
                    "opponent": entrant and entrant.opponent,
                    "back_end": entrant and entrant.back_end,
                    "outcome": attempt.outcome,
                    "seconds": self.cap if attempt.outcome == "capped" else seconds,
                    "modelling_seconds": parts[0],
                    "solver_seconds": parts[1],
                    "n_runs": len(attempt.times),
                    "times": attempt.times,
                    "tolerance": attempt.tolerance,
                    "solver_options": attempt.solver_options,
                    "n_iter": answer and answer.n_iter,
                    "objective": objective,
                    "lower_bound": answer and answer.lower_bound,
                    "message": attempt.message,
                }
            )


def _evaluate(problem: ExplicitProblem, theta: Floats) -> tuple[float, float]:
    """Return F at theta, moved into its bounds, and a generous estimate of the rounding in it."""
    point = np.clip(problem.point(theta), problem.lower, problem.upper)
    theta, layout, codes = (
        problem.theta(point),
        problem.data.schema.layout,
        problem.data.label_codes,
    )
    scores, sizes = problem.offset.copy(), abs(problem.offset)
    for rows, block in problem.blocks():
        labels = None if codes is None else codes[rows]
        scores[rows] += layout.scores(theta, block, labels)
        sizes[rows] += layout.scores(abs(theta), abs(block.astype(np.float64)), labels)
    objective = problem.regularizer(point) + SortedScores(problem, scores).risk()[0]
    # An error in the scores moves the risk by at most twice the mean loss times as much, and a
    # running sum drifts by one rounding for each row.
    in_scores = (8 + math.sqrt(len(theta))) * (1 + sizes[problem.counted].max())
    in_sums = problem.n_rows * (1 + scores[problem.counted].std())
    rounding = 2 * problem.masses.sum() * sys.float_info.epsilon * (in_scores + in_sums)
    return objective, float(rounding) + _ROUNDING * objective


def _checked(risk: RiskArguments) -> Problem:
    """Convert the arguments and draw random parts once, so that everyone gets the same."""
    if not is_dask(risk.features):
        data = Problem.check(risk)
        require_finite(data.matrix, data.schema.names)
        return data
    from solver._distributed.data import persist_problem

    return persist_problem(risk)


def _arguments(data: Problem) -> dict[str, Any]:
    """The keywords of `solve`, in forms that cvxpy's process can unpickle with NumPy and SciPy."""
    return {
        "features": data.matrix,
        "losses": data.losses,
        "predictions": data.label_codes,
        "sample_weight": data.weights,
        "parts": 1 if data.part_codes is None else data.part_codes,
        "offset": data.offset,
        "shared_weights": data.schema.layout.is_shared,
        "standardize": data.schema.is_standardized,
    }


def _take(problem: ExplicitProblem, rows: Codes) -> Problem:
    """The problem on these sorted rows, in memory."""
    pieces = [
        block[rows[(run.start <= rows) & (rows < run.stop)] - run.start]
        for run, block in problem.blocks()
    ]
    arguments = _arguments(problem.data)
    arguments |= {k: v[rows] for k, v in arguments.items() if k != "features" and np.ndim(v)}
    if any(map(is_sparse, pieces)):
        arguments["features"] = sparse.vstack(list(map(sparse.csr_array, pieces)), format="csr")
    else:
        arguments["features"] = np.concatenate(pieces)
    with without_warnings():
        return Problem.check(RiskArguments(**arguments))


def _sampling_order(problem: ExplicitProblem, random_state: Seed) -> Codes:
    """Return all rows in a random order, whose every beginning is a fair sample.

    Rows with a loss keep their share, and come first once: where errors are rare, a small sample
    would otherwise have nothing to rank, and time nothing.
    """
    shuffled: Codes = as_stream(random_state).permutation(problem.n_rows)
    losses, counts = problem.data.losses, problem.shares > 0
    is_lossy = losses > losses[counts].min()
    positions = np.full(problem.n_rows, np.inf)  # A row without weight is no part of the problem.
    for stratum in (counts & is_lossy, counts & ~is_lossy):
        rows = shuffled[stratum[shuffled]]
        positions[rows] = np.linspace(0, 1, len(rows), endpoint=False)
    return np.argsort(positions, kind="stable")


def _as_entrants(opponents: Any, back_ends: Any, options: Any) -> list[Entrant]:
    opponents = list(dict.fromkeys(_as_names(opponents, "opponents")))
    if unknown := [name for name in opponents if name not in OPPONENTS]:
        raise ValueError(f"opponents must be among {', '.join(OPPONENTS)}, got {unknown[0]!r}")
    back_ends = list(dict.fromkeys(name.upper() for name in _as_names(back_ends, "back_ends")))
    if not isinstance(options, Mapping | None):
        raise TypeError(f"solver_options must be a dict, got {type(options).__name__}")
    by_name = dict.fromkeys(back_ends, options or {})
    if options and all(isinstance(value, Mapping) for value in options.values()):
        named = {str(name).upper(): value for name, value in options.items()}
        if absent := named.keys() - by_name.keys():
            raise ValueError(f"solver_options names {min(absent)}, which is not in back_ends")
        by_name = {name: named.get(name, {}) for name in back_ends}
    return [Entrant(way, name, dict(by_name[name])) for way in opponents for name in back_ends]


def _as_names(given: Any, argument: str) -> list[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"{argument} must be names, got {given!r}")
    return names


def _as_sizes(sizes: Any, n_rows: int) -> list[int]:
    if not isinstance(sizes, Iterable):
        raise TypeError(f"sizes must be a sequence of numbers of rows, got {sizes!r}")
    ladder = sorted({as_integer(size, "each of sizes", at_least=1) for size in sizes})
    if not ladder:
        raise ValueError("sizes is empty; pass None for the default ladder")
    if ladder[-1] > n_rows:
        raise ValueError(f"sizes asks for {ladder[-1]:,} rows, but features has {n_rows:,}")
    return ladder


def _default_sizes(data: Problem) -> list[int]:
    n_rows, width = data.matrix.shape
    largest = _LARGEST_SHARE * n_rows
    if is_dask(data.matrix):
        largest = min(largest, max(_MOST_DOWNLOADED_ENTRIES / width, _LADDER[0]))
    return [*(size for size in _LADDER if size <= largest), n_rows]


def _as_json(content: Any) -> Any:
    """What a saved file would give back. Strict JSON has no infinities, so they become text."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.random.Generator):
            return value.bit_generator.state
        if isinstance(value, np.random.RandomState):
            return value.get_state(legacy=False)
        return value.tolist() if hasattr(value, "tolist") else type(value).__name__

    return json.loads(json.dumps(content, default=plain), parse_constant=str)


def _environment(n_threads: int | None) -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")  # On Linux, `platform` knows only the architecture.
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    versions = {
        name: found.version for name in _PACKAGES for found in metadata.distributions(name=name)
    }
    limits = [f"{library}_NUM_THREADS" for library in _THREAD_LIMITS]
    return {
        "processor": model[1] if model else platform.processor() or platform.machine(),
        "n_cores": os.cpu_count(),
        "n_threads": Threads(n_threads).count,
        "thread_limits": {name: os.environ[name] for name in limits if name in os.environ},
        "system": platform.platform(),
        "versions": {"sele-solver": solver.__version__, "python": platform.python_version()}
        | versions,
    }
