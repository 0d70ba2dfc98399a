"""Other solvers of the same objective. All must reach one accuracy, and none judges itself."""

import contextlib
import math
import time
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy import optimize
from threadpoolctl import threadpool_limits

import solver
from benchmarks import Row
from benchmarks.speed.problems import Floats, Problem
from benchmarks.timing import measure

TOL = 1e-4
NO_LIMIT = 10**9
_ROUNDING = 1e-11
# An optimum that is not polished to the end only makes the peers' goal easier.
_POLISHING_SECONDS = 2.0


class Task(NamedTuple):
    """Come within `TOL` of `optimum`, the least objective known, in at most `cap` seconds."""

    problem: Problem
    C: float
    optimum: float
    cap: float

    @property
    def goal(self) -> float:
        return self.optimum / (1 - TOL)


#: Returns its seconds, and its theta unless it has none at the cap.
Peer = Callable[[Task], tuple[float, Floats | None]]


def race(problem: Problem, C: float, peer: Peer, cap: float) -> Row:
    """The peer gets at least 1.5 times our time. If it falls short, the speed-up is a bound."""
    seconds, ours = measure(partial(problem.solve, C, tol=TOL))
    task = Task(problem, C, _optimum(problem, C, ours), max(cap, 1.5 * seconds))
    peer_seconds, theta = peer(task)
    reached = math.inf if theta is None else problem.objective(theta, C)
    require_proof(problem, ours, min(reached, task.optimum))
    row = {"seconds": seconds, "steps": ours.n_iter, "peer_seconds": peer_seconds}
    is_bound = reached > task.goal * (1 + _ROUNDING)
    return row | {"speed_up": peer_seconds / seconds, "is_bound": is_bound}


def require_proof(problem: Problem, solution: solver.Solution, rival: float = math.inf) -> None:
    """Raise unless the bound is within `TOL` of the solution's objective, and below any other."""
    objective, bound = problem.objective(solution.theta, solution.C), solution.lower_bound
    if not (1 - TOL - _ROUNDING) * objective <= bound <= min(objective, rival) * (1 + _ROUNDING):
        raise RuntimeError(f"the bound {bound!r} does not prove {objective!r}, or is over {rival}")


def _optimum(problem: Problem, C: float, ours: solver.Solution) -> float:
    return min(_polished(problem, C), problem.objective(ours.theta, C))


@cache
def _polished(problem: Problem, C: float) -> float:
    solution = problem.solve(C, tol=TOL / 100, time_limit=_POLISHING_SECONDS)
    return problem.objective(solution.theta, C)


def textbook(task: Task) -> tuple[float, Floats]:
    """Plain BMRM, as in the paper, but on our oracle."""
    options = {"method": "textbook", "tol": TOL, "time_limit": task.cap, "max_iter": NO_LIMIT}
    seconds, solution = measure(partial(task.problem.solve, task.C, **options))
    return seconds, solution.theta


def lbfgsb(task: Task) -> tuple[float, Floats]:
    """SciPy's L-BFGS-B on `SeleRisk`, which is told the optimum so that it can stop at once."""
    # With more, the threads of SciPy's BLAS spin against the oracle's and slow this peer down.
    with threadpool_limits(1, user_api="blas"):
        return measure(partial(_descend, task))


class _Finished(Exception):
    """Leaves SciPy in the middle of a line search."""


def _descend(task: Task) -> Floats:
    """Restart from the best point whenever a line search fails."""
    deadline, risk = time.perf_counter() + task.cap, solver.SeleRisk(**task.problem.arguments)
    best, least, before = np.zeros(risk.dimension), math.inf, None

    def objective(theta: Floats) -> tuple[float, Floats]:
        nonlocal best, least
        value, slope = risk(theta)
        value += task.C / 2 * float(theta @ theta)
        if value < least:
            best, least = theta.copy(), value
        if value <= task.goal or time.perf_counter() >= deadline:
            raise _Finished
        return value, slope + task.C * theta

    options = {"ftol": 0, "gtol": 0, "maxiter": NO_LIMIT, "maxfun": NO_LIMIT}
    with contextlib.suppress(_Finished):
        while before != least:
            before = least
            optimize.minimize(objective, best, jac=True, method="L-BFGS-B", options=options)
    return best
