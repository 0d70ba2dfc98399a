"""Replay the planes of real solves through our simplex QP and through QP libraries."""

import argparse
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from benchmarks.speed.contestants import solve
from benchmarks.speed.problems import Floats, Problem, gaussian
from benchmarks.speed.report import duration, table
from benchmarks.speed.results import environment
from benchmarks.speed.targets import number
from benchmarks.speed.timing import measure
from solver._optimize.bundle import method
from solver._optimize.bundle.planes import Model
from solver._optimize.oracle import Plane
from solver._optimize.regularizer import Regularizer

_C, _TOL = 1e-4, 1e-6
_CAP_SECONDS = 2.0
# A library is spared the planes that have had no weight for this many steps.
_IDLE_STEPS, _IDLE_WEIGHT = 20, 1e-7
_ACCURACY = 1e-9
_DAQP_EQUALITY = 5

# The weights, the multipliers of w >= 0 and then of the sum, and seconds by the library's clock.
Answer = tuple[Floats, Floats, float]
# From the Hessian, the linear term, and the previous weights and multipliers.
Library = Callable[[Floats, Floats, Floats, Floats], Answer]


class Step(NamedTuple):
    """A new plane, and the arguments of the QP that followed it."""

    slope: Floats
    intercept: float
    magnitude: float
    tolerance: float


class Replay(NamedTuple):
    """The lower bound after each step, and the time that a library reports for itself."""

    bounds: list[float]
    library_seconds: float = 0.0


def record_steps(problem: Problem, C: float, **options: Any) -> list[Step]:
    """Return the steps of one solve."""
    steps = []

    class Recorder(Model):
        def best_plane(self, magnitude: float, tolerance: float) -> Plane | None:
            newest = self.planes.mixture(np.eye(len(self.planes))[-1])
            steps.append(Step(newest.slope, newest.intercept, magnitude, tolerance))
            return super().best_plane(magnitude, tolerance)

    with mock.patch.object(method, "Model", Recorder):
        solve(problem, C, **{"method": "bundle", **options})
    return steps


def replay_ours(steps: Sequence[Step], C: float) -> Replay:
    """Feed the steps to the bundle's model, as the solver does."""
    model, bounds = Model(Regularizer(C, len(steps[0].slope))), []
    for step in steps:
        model.planes.add(Plane(step.slope, step.intercept))
        plane = model.best_plane(step.magnitude, step.tolerance)
        bounds.append(plane.intercept + model.regularizer.minimum(plane.slope))
    return Replay(bounds)


def replay_library(library: Library, steps: Sequence[Step], C: float, cap: float) -> Replay:
    """Feed them to a library for up to `cap` seconds, with a Gram matrix that grows by a row."""
    deadline = time.perf_counter() + cap
    slopes, intercepts = np.array([s.slope for s in steps]), np.array([s.intercept for s in steps])
    gram = np.empty((len(steps), len(steps)))
    weights, multipliers = np.zeros(len(steps)), np.zeros(len(steps) + 1)
    last_used, bounds, library_seconds = np.arange(len(steps)), [], 0.0
    for index, step in enumerate(steps):
        kept = np.flatnonzero(last_used[: index + 1] >= index - _IDLE_STEPS)
        planes, rows = slopes[kept], np.append(kept, -1)
        gram[index, kept] = gram[kept, index] = planes @ step.slope
        # Libraries have absolute tolerances, so the objective is scaled to about 1.
        hessian = gram[np.ix_(kept, kept)] / (C * step.magnitude)
        linear = -intercepts[kept] / step.magnitude
        found, duals, seconds = library(hessian, linear, weights[kept], multipliers[rows])
        multipliers[rows] = duals
        library_seconds += seconds
        found = np.maximum(np.nan_to_num(found), 0.0)
        weights[kept] = found / found.sum() if found.any() else kept == index
        last_used[kept[weights[kept] > _IDLE_WEIGHT]] = index
        mixture = weights[kept] @ planes
        bounds.append(float(weights[kept] @ intercepts[kept] - mixture @ mixture / (2 * C)))
        if time.perf_counter() > deadline:
            break
    return Replay(bounds, library_seconds)


def _daqp(hessian: Floats, linear: Floats, start: Floats, duals: Floats) -> Answer:
    import daqp

    size = len(linear)
    upper, lower = np.append(np.full(size, 1e30), 1.0), np.append(np.zeros(size), 1.0)
    sense = np.append(np.zeros(size), _DAQP_EQUALITY).astype(np.intc)
    weights, _, _, info = daqp.solve(
        *(hessian, linear, np.ones((1, size)), upper, lower, sense),
        primal_start=start,
        dual_start=duals,
        primal_tol=_ACCURACY,
    )
    return weights, info["lam"], info["setup_time"] + info["solve_time"]


def _osqp(hessian: Floats, linear: Floats, start: Floats, duals: Floats) -> Answer:
    import osqp

    size = len(linear)
    upper, lower = np.append(np.full(size, np.inf), 1.0), np.append(np.zeros(size), 1.0)
    program = osqp.OSQP()
    program.setup(
        *(sparse.csc_matrix(np.triu(hessian)), linear, _constraints(size), lower, upper),
        eps_abs=_TOL / 10,
        eps_rel=_TOL / 10,
        verbose=False,
    )
    program.warm_start(x=start, y=duals)
    answer = program.solve(raise_error=False)
    return answer.x, answer.y, answer.info.run_time


def _clarabel(hessian: Floats, linear: Floats, _: Floats, duals: Floats) -> Answer:
    """An interior-point method, which has no warm start."""
    import clarabel

    size, settings = len(linear), clarabel.DefaultSettings()
    settings.verbose = False
    cones = [clarabel.NonnegativeConeT(size), clarabel.ZeroConeT(1)]
    matrices = sparse.csc_matrix(np.triu(hessian)), linear, -_constraints(size)
    program = clarabel.DefaultSolver(*matrices, np.append(np.zeros(size), -1.0), cones, settings)
    answer = program.solve()
    return np.array(answer.x), duals, answer.solve_time


def _constraints(size: int) -> sparse.csc_matrix:
    return sparse.csc_matrix(np.vstack([np.eye(size), np.ones(size)]))


LIBRARIES: dict[str, Library] = {"DAQP": _daqp, "OSQP": _osqp, "Clarabel": _clarabel}


def _rows(title: str, steps: Sequence[Step], libraries: Sequence[str]) -> list[list[str]]:
    timings = {"ours": measure(partial(replay_ours, steps, _C))}
    for name in libraries:
        replay_library(LIBRARIES[name], steps[:2], _C, _CAP_SECONDS)  # Imports it.
        timings[name] = measure(partial(replay_library, LIBRARIES[name], steps, _C, _CAP_SECONDS))
    best = max(max(timing.value.bounds) for timing in timings.values())
    rows = []
    for name, (seconds, _, (bounds, inside)) in timings.items():
        is_whole = len(bounds) == len(steps)
        sign = "" if is_whole else "≥ "
        shortfall = f"{1 - max(bounds) / best:.1g}" if is_whole else f"capped at QP {len(bounds)}"
        times = [sign + duration(seconds), sign + number(seconds / timings["ours"].seconds)]
        times.append(sign + duration(inside) if inside else "")
        rows.append([title, str(len(steps)), name, *times, shortfall])
    return rows


def main(argv: Sequence[str] | None = None) -> None:
    """Print each solver's time, and how far its final bound falls short of the best one."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.inner_qp", description=__doc__)
    parser.parse_args(argv)
    libraries = [name for name in LIBRARIES if find_spec(name.lower())]
    for name in LIBRARIES.keys() - libraries:
        print(f"{name} is not installed, so it is left out.", file=sys.stderr)
    cases = {
        "20,000 x 50": (gaussian("", 20_000), {}),
        "1,000 x 50": (gaussian("", 1000), {}),
        "300 x 500": (gaussian("", 300, 500), {}),
        "1,000 x 50, textbook": (gaussian("", 1000), {"method": "textbook", "max_iter": 500}),
    }
    rows = []
    for title, (problem, options) in cases.items():
        print(f"Replaying {title}", file=sys.stderr)
        steps = record_steps(problem, _C, tol=_TOL, **options)
        with threadpool_limits(1, user_api="blas"):  # Threads only slow such small products.
            rows += _rows(title, steps, libraries)
    print(environment(), end="\n\n")
    header = ["solve", "QPs", "QP solver", "time", "over ours", "inside the library"]
    print(table([*header, "bound's shortfall"], rows))


if __name__ == "__main__":
    main()
