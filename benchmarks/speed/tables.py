"""The tables that are measured in this process. docs/performance.md gives their method."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise, product
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import StandardScaler

import solver
from benchmarks import Row, Run
from benchmarks.speed import peers
from benchmarks.speed.dlib_peer import dlib_ranker
from benchmarks.speed.problems import (
    AWKWARD,
    GENERATED,
    LINEAR,
    QUADRATIC,
    TALL,
    WIDE,
    Problem,
    build,
    gaussian,
)
from benchmarks.timing import in_turns, measure, once, peak_bytes

# Tables that solve each problem many times leave out these, whose solves take the longest.
_SLOW = ("covtype-quadratic", "gaussian-1000000x50", "sparse-100000")
_BRISK = [name for name in TALL if name not in _SLOW]
_SLICE_STEPS, _MOST_SLICES = 30, 100


def cases(run: Run, listed: Iterable[tuple[str, float]]) -> Iterator[tuple[Row, Problem, float]]:
    """Yield the first cells of a row, with its problem and its C."""
    for name, C in [("gaussian-300x5", 1e-3)] if run.quick else listed:
        yield {"problem": name, "C": C}, build(name, run.data), C


def dlib(run: Run) -> Iterator[Row]:
    binary = [name for name in TALL if not name.startswith("real")]
    for shape, listed, cap in (("tall", product(binary, (1e-3, 1e-4)), 15), ("wide", WIDE, 4)):
        for row, problem, C in cases(run, listed):
            yield row | {"shape": shape} | peers.race(problem, C, dlib_ranker, cap)


def lbfgsb(run: Run) -> Iterator[Row]:
    for row, problem, C in cases(run, [*product(TALL, (1e-2, 1e-3, 1e-4, 1e-5)), *WIDE]):
        yield row | peers.race(problem, C, peers.lbfgsb, cap=1)


def textbook(run: Run) -> Iterator[Row]:
    for row, problem, C in cases(run, product(_BRISK, [1e-4])):
        yield row | peers.race(problem, C, peers.textbook, cap=1)


def methods(run: Run) -> Iterator[Row]:
    """A method that takes 1.5 times as long as "auto" is not the faster one, and is stopped."""
    listed = [*product(TALL, (1e-3, 1e-5)), *WIDE, *product(AWKWARD, (1e-1, 1e-3))]
    listed += [("sparse-100000", 1e-4), *product(AWKWARD[:-2], [1e-5])]
    for row, problem, C in cases(run, listed):
        first = {"auto": once(partial(problem.solve, C))}
        limit = max(1.5 * first["auto"].seconds, 0.05)
        for method in ("bundle", "splitting"):
            first[method] = once(partial(problem.solve, C, method=method, time_limit=limit))
        peers.require_proof(problem, first["auto"].value)
        finished = [method for method, timing in first.items() if timing.value.converged]
        calls = {method: partial(problem.solve, C, method=method) for method in finished}
        timings = in_turns(calls) if first["auto"].seconds < 1 else first
        seconds = {method: timings[method].seconds for method in finished}
        # If neither method finished, "auto" beat both, and the ratio is an upper bound.
        faster = min([seconds[method] for method in finished[1:]], default=limit)
        yield row | seconds | {"auto_over_faster": seconds["auto"] / faster}


def settings(problem: Problem, C: float) -> dict[str, dict[str, Any]]:
    """Options that matter: each is scaled to the plain solution, so none leaves it as it is."""
    rng, plain = np.random.default_rng(0), problem.solve(C)
    scores, typical = problem.design @ plain.theta, np.median(abs(plain.theta))
    steepest = abs(solver.SeleRisk(**problem.arguments)(0 * plain.theta)[1]).max()
    return {
        "plain": {},
        "offset": {"offset": scores + scores.std() * rng.standard_normal(len(scores))},
        "penalty": {"penalty": 10 ** rng.uniform(-1, 1, plain.n_features)},
        **({} if problem.predictions is None else {"shared_weights": {"shared_weights": True}}),
        "signs": {"bounds": (0, None)},
        "box": {"bounds": (-typical, typical)},
        "weak_l1": {"l1": steepest / 100},
        "strong_l1": {"l1": steepest / 10},
    }


def options(run: Run) -> Iterator[Row]:
    for row, problem, C in cases(run, product([*LINEAR, *GENERATED], (1e-3, 1e-5))):
        chosen = settings(problem, C)
        timings = in_turns({name: partial(problem.solve, C, **its) for name, its in chosen.items()})
        assert all(timing.value.converged for timing in timings.values())
        plain = timings.pop("plain").seconds
        yield row | {"seconds": plain} | {name: t.seconds / plain for name, t in timings.items()}


def path(run: Run) -> Iterator[Row]:
    for row, problem, least in cases(run, product([*_BRISK, "labels-3000"], [1e-5])):
        Cs = np.geomspace(1e-2, least, 10)
        # The slowest C is found first and then timed afresh: a maximum of noisy times is biased.
        singles = in_turns({C: partial(problem.solve, C) for C in Cs})
        slowest = max(Cs, key=lambda C, singles=singles: singles[C].seconds)
        whole = partial(solver.solve_path, **problem.arguments, Cs=Cs)
        timings = in_turns({"single": partial(problem.solve, slowest), "path": whole})
        for solution in timings["path"].value:
            peers.require_proof(problem, solution)
        seconds = {name: timing.seconds for name, timing in timings.items()}
        yield row | {"C": slowest} | seconds | {"ratio": seconds["path"] / seconds["single"]}


def scaling(run: Run) -> Iterator[Row]:
    for n_rows in [1000] if run.quick else [10**5, 10**6, 10**7]:
        problem = gaussian(n_rows, 50)
        # In turns with the solve, the threads of this product would spin against ours.
        seconds, solution = measure(partial(problem.solve, 1e-4))
        one_pass = measure(partial(np.matmul, problem.features, solution.theta)).seconds
        yield {"problem": f"{n_rows} x 50", "seconds": seconds, "passes": seconds / one_pass}


def dual(run: Run) -> Iterator[Row]:
    for row, problem, C in cases(run, [*product(TALL, [1e-4]), *WIDE]):
        yield row | _cost(partial(problem.solve, C, dual=True), partial(problem.solve, C))


def standardize(run: Run) -> Iterator[Row]:
    """Against a solve on columns that were standardized beforehand, off the clock."""
    names = [*LINEAR, "gaussian-100000x50", "labels-3000", "embeddings-1000", "text-9083"]
    for row, problem, C in cases(run, product(names, [1e-3])):
        X, is_dense = problem.features, not sparse.issparse(problem.features)
        raw = replace(problem, features=(X + 1) * np.logspace(-1, 1, X.shape[1]) if is_dense else X)
        scaled = StandardScaler(with_mean=is_dense).fit_transform(raw.features)
        by_hand = partial(replace(problem, features=scaled).solve, C)
        yield row | _cost(partial(raw.solve, C, standardize=True), by_hand)


def _cost(call: partial, plain: partial) -> Row:
    timing, base = in_turns({"call": call, "plain": plain}).values()
    assert abs(timing.value.objective / base.value.objective - 1) <= 2 * peers.TOL
    ratios = {"time": timing.seconds / base.seconds, "memory": peak_bytes(call) / peak_bytes(plain)}
    return {"plain_seconds": base.seconds} | ratios


def resume(run: Run) -> Iterator[Row]:
    """The bundle takes many steps on these, and "auto" few."""
    listed = [("embeddings-1000", 1e-3), ("text-1000", 1e-5), ("ijcnn1-quadratic", 1e-5)]
    for (row, problem, C), method in product(cases(run, listed), ("auto", "bundle")):
        solve = partial(problem.solve, C, method=method, dual=True)
        cold, slices = solve(), [solve(max_iter=_SLICE_STEPS)]
        while not slices[-1].converged and len(slices) < _MOST_SLICES:
            slices.append(solve(max_iter=_SLICE_STEPS, theta0=slices[-1]))
        falls = [1 - after.lower_bound / before.lower_bound for before, after in pairwise(slices)]
        yield row | {
            "method": method,
            "cold_steps": cold.n_iter,
            "from_converged": solve(theta0=cold).n_iter,
            "steps_in_slices": sum(each.n_iter for each in slices),
            "slices_converged": slices[-1].converged,
            "largest_fall_of_bound": max([0.0, *falls]),
        }


def refit(run: Run) -> Iterator[Row]:
    """On 10 % more rows, from the solution without them."""
    real = [*LINEAR, *(name for name in QUADRATIC if name not in _SLOW)]
    logs = [("labels-3000", 1e-4), ("embeddings-1500", 1e-3), ("text-9083", 1e-5)]
    for row, problem, C in cases(run, [*product(real, (1e-3, 1e-5)), *logs]):
        earlier = problem.first(round(len(problem.losses) / 1.1)).solve(C)
        solve = partial(problem.solve, C)
        cold, warm = in_turns({"cold": solve, "warm": partial(solve, theta0=earlier)}).values()
        peers.require_proof(problem, warm.value)
        steps = {"cold_steps": cold.value.n_iter, "steps": warm.value.n_iter / cold.value.n_iter}
        yield row | steps | {"time": warm.seconds / cold.seconds}
