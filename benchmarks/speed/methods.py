"""The section that times `method="auto"` beside each of the two methods that it chooses from."""

from collections.abc import Iterator
from functools import partial

from benchmarks.speed.contestants import from_result, solve
from benchmarks.speed.plan import HARD_SPARSE, METHODS, TOL, Plan
from benchmarks.speed.problems import Problem, build
from benchmarks.speed.race import OURS, Race, Record
from benchmarks.speed.timing import Timing, measure_in_turns
from benchmarks.speed.wide import HEADLINE, MANY_LABELS, Case, build_wide
from solver import Solution

# A method that takes this many times auto's time cannot be the faster one, and runs only once.
_OUT_OF_REACH = 2.0
# Runs this long vary little, and are not repeated.
_LONG_SECONDS = 1.0
# Cases in which the bundle's own time is wanted, and the share of dlib's cap that it gets.
_BUNDLE_CAPS = {**dict.fromkeys((*HEADLINE, HARD_SPARSE), 4.0), MANY_LABELS: 1.0}


def against_each_method(plan: Plan) -> Iterator[Record]:
    for name in plan.problems:
        problem = build(name, plan.data)
        for C in plan.Cs:
            yield from _race(problem, C, plan)
    for name, C in plan.wide_cases:
        yield from _race(build_wide(name, plan.data), C, plan)


def _race(problem: Problem, C: float, plan: Plan) -> Iterator[Record]:
    for method in METHODS:
        _warm_up(problem, method)
    race = Race(problem, C, TOL, plan.our_cap, reference_share=1)
    timings = {OURS: _as_timing(race.reference)}
    reach = _OUT_OF_REACH * timings[OURS].seconds
    calls = {OURS: partial(solve, problem, C, tol=TOL, time_limit=plan.our_cap)}
    for method in METHODS:
        share = _BUNDLE_CAPS.get(Case(problem.name, C), 0) if method == "bundle" else 0
        call = partial(calls[OURS], method=method)
        timings[method] = _as_timing(call(time_limit=max(reach, share * plan.cap, plan.cap / 100)))
        if timings[method].seconds < reach:
            calls[method] = call
    if timings[OURS].seconds < _LONG_SECONDS:
        timings |= zip(calls, measure_in_turns(list(calls.values()), plan.n_rounds), strict=True)
    for contestant in (OURS, *METHODS):
        yield race.judge(contestant, from_result(timings[contestant]))


def _as_timing(solution: Solution) -> Timing:
    return Timing(solution.history[-1].seconds, 1, solution)


def _warm_up(problem: Problem, method: str) -> None:
    """Load the method's kernels for this kind of storage."""
    rows = slice(0, 200)
    predictions = None if problem.predictions is None else problem.predictions[rows]
    few = Problem("", problem.features[rows], problem.losses[rows], predictions)
    solve(few, 1e-4, method=method, max_iter=3)
