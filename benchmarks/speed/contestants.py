"""Each contestant's timed attempt at one task. None of them judges its own answer."""

import math
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from scipy import optimize
from threadpoolctl import threadpool_limits

import solver
from benchmarks.speed.problems import Floats, Problem
from benchmarks.speed.timing import Timing, measure

NO_ITERATION_LIMIT = 10**9


@dataclass(frozen=True)
class Task:
    """Reach an objective within a relative `tol` of `optimum`, the least value known."""

    problem: Problem
    C: float
    tol: float
    optimum: float

    @property
    def goal(self) -> float:
        """The largest objective F with `F - optimum <= tol * F`."""
        return self.optimum / (1 - self.tol)


@dataclass(frozen=True)
class Attempt:
    """What a contestant hands in. `trace` holds (seconds, best objective, lower bound)."""

    seconds: float
    n_runs: int = 1
    theta: Floats | None = None
    is_capped: bool = False
    lower_bound: float | None = None
    n_calls: int | None = None
    trace: Sequence[tuple[float, float, float | None]] = ()
    note: str = ""


def solve(problem: Problem, C: float, **options: Any) -> solver.Solution:
    """Call `solver.solve`, whose status then tells what its warning would."""
    with warnings.catch_warnings(action="ignore", category=solver.ConvergenceWarning):
        return solver.solve(
            problem.features, problem.losses, C, predictions=problem.predictions, **options
        )


def ours(task: Task, cap: float, fewest_runs: int = 1) -> Attempt:
    """`solve` with its defaults."""
    timing = measure(lambda: solve(task.problem, task.C, tol=task.tol, time_limit=cap), fewest_runs)
    return from_result(timing)


def textbook(task: Task, cap: float) -> Attempt:
    """Plain BMRM on our oracle."""
    options = _textbook_options(task, cap)
    return from_result(measure(lambda: solve(task.problem, task.C, **options)))


def textbook_on_pairs(task: Task, cap: float) -> Attempt:
    """Plain BMRM on an O(n^2) oracle."""
    design, losses = task.problem.design(), task.problem.losses
    transposed, zero = design.T, np.zeros(design.shape[1])
    options = _textbook_options(task, cap)

    def risk(theta: Floats) -> tuple[float, Floats]:
        value, slope = double_loop(design @ theta, losses)
        return value, transposed @ slope

    double_loop(np.zeros(1), losses[:1])  # Compiles.
    with warnings.catch_warnings(action="ignore", category=solver.ConvergenceWarning):
        return from_result(measure(lambda: solver.minimize(risk, zero, task.C, **options)))


@numba.njit(fastmath={"reassoc"})
def double_loop(scores: Floats, losses: Floats) -> tuple[float, Floats]:
    """The SELE loss and a subgradient, pair by pair; vectorized, and skipping lossless rows."""
    n = len(scores)
    value, slope = 0.0, np.zeros(n)
    for i in range(n):
        if losses[i] > 0:
            cost, threshold = losses[i] / n**2, scores[i] - 1
            hinges = pull = 0.0
            for j in range(n):
                margin = scores[j] - threshold
                share = cost if margin > 0 else 0.0
                hinges += share * margin
                pull += share
                slope[j] += share
            value += hinges
            slope[i] -= pull
    return value, slope


def lbfgsb(task: Task, cap: float) -> Attempt:
    """SciPy's L-BFGS-B on `SeleRisk`, which is told the optimum so that it can stop at once."""
    # With more, the threads of SciPy's BLAS spin against the oracle's and slow this peer down.
    with threadpool_limits(1, user_api="blas"):
        seconds, n_runs, descent = measure(lambda: _Descent(task, cap).run())
    return Attempt(
        seconds,
        n_runs,
        descent.theta,
        is_capped=descent.is_capped,
        n_calls=len(descent.trace),
        trace=descent.trace,
    )


class _Descent:
    """One run of L-BFGS-B, restarted from its best point whenever a line search fails."""

    def __init__(self, task: Task, cap: float) -> None:
        self._task, self._cap, self._started = task, cap, time.perf_counter()
        problem = task.problem
        self._risk = solver.SeleRisk(
            problem.features, problem.losses, predictions=problem.predictions
        )
        self.theta, self._best = np.zeros(self._risk.dimension), math.inf
        self.trace: list[tuple[float, float, None]] = []
        self.is_capped = False

    def run(self) -> "_Descent":
        limit = NO_ITERATION_LIMIT
        options = {"ftol": 0, "gtol": 0, "maxiter": limit, "maxfun": limit}
        before = None
        try:
            while before != self._best:
                before = self._best
                optimize.minimize(
                    self._objective, self.theta, jac=True, method="L-BFGS-B", options=options
                )
        except _Finished:
            pass
        del self._risk  # Freeing its buffers is part of the run, as it is of `solve`.
        return self

    def _objective(self, theta: Floats) -> tuple[float, Floats]:
        value, slope = self._risk(theta)
        value += self._task.C / 2 * float(theta @ theta)
        if value < self._best:
            self.theta, self._best = theta.copy(), value
        seconds = time.perf_counter() - self._started
        self.trace.append((seconds, self._best, None))
        if value <= self._task.goal:
            raise _Finished
        if seconds >= self._cap:
            self.is_capped = True
            raise _Finished
        return value, slope + self._task.C * theta


class _Finished(Exception):
    """Leaves SciPy in the middle of a line search."""


def _textbook_options(task: Task, cap: float) -> dict[str, Any]:
    limits = {"time_limit": cap, "max_iter": NO_ITERATION_LIMIT}
    return {"method": "textbook", "tol": task.tol, **limits}


def from_result(timing: Timing) -> Attempt:
    result = timing.value
    return Attempt(
        timing.seconds,
        timing.n_runs,
        result.theta,
        is_capped=result.status == "time_limit",
        lower_bound=result.lower_bound,
        n_calls=result.n_iter,
        trace=[(step.seconds, step.objective, step.lower_bound) for step in result.history],
    )
