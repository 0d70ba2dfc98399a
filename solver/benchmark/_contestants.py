"""Each contestant's timed attempt at one problem. None of them judges its own answer."""

import contextlib
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import solver
from solver._api.reference import MOST_PAIRS
from solver.benchmark._instance import Instance
from solver.benchmark._timing import measure
from solver.benchmark._worker import CappedError, Worker, capped_at

OURS = "solve"
# The options that `tol` sets. Any other back end keeps its own tolerances.
_TOLERANCE_OPTIONS = {
    "CLARABEL": ("tol_gap_abs", "tol_gap_rel", "tol_feas"),
    "OSQP": ("eps_abs", "eps_rel"),
    "SCS": ("eps_abs", "eps_rel"),
}
# A timing is taken again if it loaded code. The limit is for hosts whose other threads keep on.
_MOST_TIMINGS = 5


@dataclass(frozen=True)
class Attempt:
    """What a contestant hands in. Without a solution, `outcome` and `message` say why."""

    contestant: str
    outcome: str
    solution: "solver.Solution | None" = None
    seconds: float | None = None
    n_runs: int = 0
    modelling_seconds: float | None = None
    solver_seconds: float | None = None
    message: str | None = None


def run_solve(instance: Instance, C: float, options: dict[str, Any]) -> Attempt:
    """Time `solve` in this process, leaving out runs that compile or import anything."""
    from numba.core.event import install_recorder

    arguments = instance.arguments() | options
    for _ in range(_MOST_TIMINGS):
        n_modules = len(sys.modules)
        # Numba takes this lock both to compile a kernel and to read one from its cache.
        with install_recorder("numba:compiler_lock") as compiling, _without_warnings():
            seconds, n_runs, solution = measure(lambda: solver.solve(C=C, **arguments))
        if not compiling.buffer and len(sys.modules) == n_modules:
            break
    return Attempt(OURS, solution.status.value, solution, seconds, n_runs)


def run_cvxpy(
    worker: Worker, instance: Instance, C: float, back_end: str, tol: float, cap: float
) -> Attempt:
    """Time `solve_reference` in the worker. Whatever stops it is an outcome, not an error."""
    if (n_pairs := instance.n_pairs) > MOST_PAIRS:
        message = f"{n_pairs:,} pairs, over the limit of {MOST_PAIRS:,}"
        return Attempt(back_end, "too_many_pairs", message=message)
    arguments = instance.in_memory().arguments()
    try:
        return worker.call(_time_cvxpy, arguments, C, back_end, tol, cap)
    except CappedError:
        return Attempt(back_end, "capped", seconds=cap, message=f"not done in {cap:g} s")
    except (RuntimeError, MemoryError) as error:
        return Attempt(back_end, "failed", message=str(error) or type(error).__name__)


def require_suitable(back_ends: Sequence[str]) -> None:
    """In the worker: raise unless each back end is installed, and solves quadratic programs."""
    import cvxpy

    installed = cvxpy.installed_solvers()
    for back_end in back_ends:
        if fault := _fault_of(back_end) if back_end in installed else "is not installed":
            suitable = ", ".join(name for name in installed if not _fault_of(name))
            raise ValueError(f"back_ends must be among {suitable}, but {back_end} {fault}")


def _fault_of(back_end: str) -> str | None:
    """Solve a problem of two rows, which also loads all that the back end needs."""
    try:
        with _without_warnings():
            solver.solve_reference([[0.0], [1.0]], [0, 1], 1.0, solver=back_end)
    except RuntimeError as error:
        return f"fails on a small quadratic program ({error})"
    return None


def _time_cvxpy(
    arguments: dict[str, Any], C: float, back_end: str, tol: float, cap: float
) -> Attempt:
    """In the worker."""
    _fault_of(back_end)  # So that its imports are neither timed nor capped.
    options: dict[str, Any] = dict.fromkeys(_TOLERANCE_OPTIONS.get(back_end, ()), tol)

    def call() -> tuple["solver.Solution", float]:
        with capped_at(cap), _solver_times() as inside, _without_warnings():
            started = time.perf_counter()
            solution = solver.solve_reference(
                C=C, solver=back_end, solver_options=options, **arguments
            )
            return solution, sum(inside) / (time.perf_counter() - started)

    try:
        seconds, n_runs, (solution, share) = measure(call)
    except Exception as error:  # The parent has not imported the back end's own kinds of error.
        raise RuntimeError(str(error) or type(error).__name__) from None
    return Attempt(
        back_end,
        solution.status.value,
        solution,
        seconds,
        n_runs,
        modelling_seconds=(1 - share) * seconds,
        solver_seconds=share * seconds,
    )


@contextlib.contextmanager
def _solver_times() -> Iterator[list[float]]:
    """Collect the times of cvxpy's hand-over to its back end, by wrapping that method.

    The back ends' own figures differ in what they count, and some report none. The worker runs
    nothing else, so the wrapper disturbs no one.
    """
    from cvxpy.reductions.solvers.solving_chain import SolvingChain

    hand_over, times = SolvingChain.solve_via_data, []

    def timed(*arguments: Any, **options: Any) -> Any:
        started = time.perf_counter()
        answer = hand_over(*arguments, **options)
        times.append(time.perf_counter() - started)
        return answer

    SolvingChain.solve_via_data = timed
    try:
        yield times
    finally:
        SolvingChain.solve_via_data = hand_over


def _without_warnings() -> contextlib.AbstractContextManager[None]:
    """The outcome tells of a run that fell short, and the first check has warned of the input."""
    return warnings.catch_warnings(action="ignore")
