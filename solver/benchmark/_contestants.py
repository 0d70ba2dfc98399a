"""Each contestant's timed attempt at one problem. None of them judges its own answer."""

import contextlib
import math
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import solver
from solver._api.explicit import ExplicitProblem
from solver._optimize.user_model import BackEnd
from solver.benchmark._opponents import OPPONENTS, Answer
from solver.benchmark._worker import capped_at, measure

# A timing is taken again if it loaded code. The limit is for hosts whose other threads keep on.
_MOST_TIMINGS = 5
# The search for an opponent's tolerance tightens it at least this much each time, and gives up at
# this share of `tol`. Smaller steps would save the opponent little, and take longer to try.
_STEP, _TIGHTEST_SHARE = 0.3, 1e-4


@dataclass(frozen=True, eq=False)
class Entrant:
    """One way to use cvxpy, with one back end and the user's options for it."""

    opponent: str
    back_end: str
    options: dict[str, Any]

    @property
    def name(self) -> str:
        return self.back_end if self.opponent == "pairs" else f"{self.back_end} {self.opponent}"

    @property
    def has_fixed_tolerance(self) -> bool:
        return self.at(0.1).options == self.at(0.01).options

    def at(self, tolerance: float) -> BackEnd:
        return BackEnd.check(self.back_end, self.options, [self.back_end], tolerance)


@dataclass(frozen=True)
class Attempt:
    """What a contestant hands in. Without an answer, `outcome` and `message` say why."""

    outcome: str
    answer: Answer | None = None
    times: list[float] = field(default_factory=list)
    tolerance: float | None = None
    solver_options: dict[str, Any] | None = None
    solver_share: float | None = None
    message: str | None = None


def time_solve(arguments: dict[str, Any]) -> Attempt:
    """Time `solve` in this process, leaving out runs that compile or import anything."""
    from numba.core.event import install_recorder

    for _ in range(_MOST_TIMINGS):
        n_modules = len(sys.modules)
        # Numba takes this lock both to compile a kernel and to read one from its cache.
        with install_recorder("numba:compiler_lock") as compiling, without_warnings():
            times, found = measure(lambda: solver.solve(**arguments))
        if not compiling.buffer and len(sys.modules) == n_modules:
            break
    answer = Answer(found.theta, found.objective, found.lower_bound, found.n_iter)
    return Attempt(found.status.value, answer, times, arguments["tol"])


def time_opponent(
    entrant: Entrant, arguments: dict[str, Any], least: float, tol: float, cap: float
) -> Attempt:
    """In the worker: time the loosest tolerance whose answer is within `tol` of the bound `least`.

    A back end's tolerance says little of its error, so a fixed one would make it work too long.
    """
    _fault_of(entrant)  # So that its imports are neither timed nor capped.

    def is_accurate(answer: Answer) -> bool:
        return answer.objective - max(least, answer.lower_bound) <= tol * answer.objective

    tolerance = max(tol, min(0.1, 10 * math.sqrt(tol)))
    while True:
        step = _STEP / 10
        try:
            with _back_end_runs() as runs, without_warnings():
                times, answer = measure(
                    partial(_run, entrant, arguments, tolerance, cap), is_accurate
                )
        except Exception as error:  # The parent has not imported the back end's own kinds of error.
            if tolerance <= tol:
                raise RuntimeError(str(error) or type(error).__name__) from None
        else:
            is_fixed = entrant.opponent == "pairs" and entrant.has_fixed_tolerance
            if is_accurate(answer) or is_fixed or tolerance <= _TIGHTEST_SHARE * tol:
                options, share = runs[-1][1] if runs else {}, sum(r[0] for r in runs) / sum(times)
                outcome = "converged" if is_accurate(answer) else "stalled"
                return Attempt(outcome, answer, times, tolerance, options, share)
            step = min(_STEP, math.sqrt(tol / (1 - max(least, 0.0) / answer.objective)))
        tolerance = max(tolerance * step, _TIGHTEST_SHARE * tol)


def _run(entrant: Entrant, arguments: dict[str, Any], tolerance: float, cap: float) -> Answer:
    with capped_at(cap):
        problem = ExplicitProblem.check(**arguments)
        return OPPONENTS[entrant.opponent](problem, entrant.at, tolerance)


def require_suitable(entrants: Sequence[Entrant]) -> None:
    """In the worker: raise unless each back end is installed, and solves quadratic programs."""
    import cvxpy

    installed = cvxpy.installed_solvers()
    for entrant in entrants:
        name, bare = entrant.back_end, Entrant("pairs", entrant.back_end, {})
        if fault := _fault_of(bare) if name in installed else "is not installed":
            suitable = [each for each in installed if not _fault_of(Entrant("pairs", each, {}))]
            raise ValueError(f"back_ends must be among {', '.join(suitable)}, but {name} {fault}")
        if entrant.options and (fault := _fault_of(entrant)):
            raise ValueError(f"with these solver_options, {name} {fault}")


def _fault_of(entrant: Entrant) -> str | None:
    """Solve a problem of two rows, which also loads all that the entrant needs."""
    try:
        with without_warnings():
            _run(entrant, {"features": [[0.0], [1.0]], "losses": [0, 1], "C": 1.0}, 1e-4, 60.0)
    except Exception as error:
        return f"fails on a small quadratic program ({error})"
    return None


@contextlib.contextmanager
def _back_end_runs() -> Iterator[list[tuple[float, dict[str, Any]]]]:
    """Collect the time and the options of each call of a back end, by wrapping that method.

    The back ends' own figures differ in what they count, and some report none. The worker runs
    nothing else, so the wrapper disturbs no one.
    """
    solve, runs = BackEnd.solve, []

    def timed(back_end: BackEnd, *arguments: Any) -> Any:
        started = time.perf_counter()
        answer = solve(back_end, *arguments)
        runs.append((time.perf_counter() - started, back_end.options))
        return answer

    BackEnd.solve = timed  # type: ignore[assignment, method-assign]
    try:
        yield runs
    finally:
        BackEnd.solve = solve  # type: ignore[method-assign]


def without_warnings() -> contextlib.AbstractContextManager[None]:
    """The outcome tells of a run that fell short, and the first check has warned of the input."""
    return warnings.catch_warnings(action="ignore")
