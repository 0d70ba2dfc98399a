"""The sections of the benchmark. Each yields a record after every measurement."""

import dataclasses
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import solver
from benchmarks.speed import contestants
from benchmarks.speed.contestants import Attempt, Task, solve
from benchmarks.speed.dlib_peer import DlibPeer
from benchmarks.speed.methods import against_each_method
from benchmarks.speed.peak_memory import allocated_bytes, resident_bytes
from benchmarks.speed.plan import (
    CVXPY_C,
    CVXPY_TOL,
    CVXPY_WIDTH,
    NO_PATH,
    PEERS,
    SCALING_C,
    TARGET_CS,
    TOL,
    WIDE_PEERS,
    Plan,
)
from benchmarks.speed.problems import Floats, Problem, build, gaussian
from benchmarks.speed.race import OURS, Race, Record, race_records
from benchmarks.speed.startup import startup_seconds
from benchmarks.speed.timing import measure, measure_in_turns
from benchmarks.speed.wide import build_wide

Contestant = Callable[[Task, float], Attempt]

BACK_ENDS = ("CLARABEL", "SCS")
_PATH_CS, _WIDE_PATH_CS = np.geomspace(1e-2, 1e-5, 10), np.geomspace(1e-2, 1e-5, 9)


def against_peers(plan: Plan) -> Iterator[Record]:
    for name in plan.problems:
        problem = build(name, plan.data)
        peers = _peers_for(problem, plan)
        for C in plan.Cs:
            race = Race(problem, C, TOL, plan.our_cap)
            ours = contestants.ours(race.task, plan.our_cap)
            yield race.judge(OURS, ours)
            to_beat = ours.seconds if C in TARGET_CS and not ours.is_capped else 0.0
            for peer, attempt in peers.items():
                if C in PEERS[peer].Cs:
                    yield race.judge(peer, attempt(race.task, plan.peer_cap(PEERS[peer], to_beat)))


def wide(plan: Plan) -> Iterator[Record]:
    for name, C in plan.wide_cases:
        problem = build_wide(name, plan.data)
        race = Race(problem, C, TOL, plan.our_cap)
        ours = contestants.ours(race.task, plan.our_cap, fewest_runs=plan.n_rounds)
        yield race.judge(OURS, ours)
        for peer, attempt in _peers_for(problem, plan).items():
            if peer in WIDE_PEERS:
                cap = plan.peer_cap(WIDE_PEERS[peer], ours.seconds)
                yield race.judge(peer, attempt(race.task, cap))


def against_cvxpy(plan: Plan) -> Iterator[Record]:
    """Each back end goes up in n until it is capped."""
    problem = gaussian("", max(plan.cvxpy_rows), CVXPY_WIDTH)
    comparison = solver.benchmark.compare(
        problem.features,
        problem.losses,
        CVXPY_C,
        back_ends=BACK_ENDS,
        sizes=plan.cvxpy_rows,
        tol=CVXPY_TOL,
        cap=plan.cvxpy_cap,
        time_limit=plan.our_cap,
    )
    for record in race_records(comparison, "against cvxpy"):
        yield record | {"problem": f"{record['n_rows']:,} x {CVXPY_WIDTH}"}


def scaling(plan: Plan) -> Iterator[Record]:
    cap = 5 * plan.our_cap
    for name in plan.scaling:
        problem = build(name)
        race = Race(problem, SCALING_C, TOL, cap)
        ours = contestants.ours(race.task, cap, fewest_runs=plan.n_rounds)
        product = measure(partial(np.matmul, problem.features, ours.theta), fewest_runs=3).seconds
        yield {**race.judge(OURS, ours), "product_seconds": product}
        if "L-BFGS-B" in plan.peers:
            peer_cap = plan.peer_cap(PEERS["L-BFGS-B"], ours.seconds)
            yield race.judge("L-BFGS-B", contestants.lbfgsb(race.task, peer_cap))


def memory(plan: Plan) -> Iterator[Record]:
    for losses in ("0/1", "real"):
        doubles = gaussian("", plan.memory_rows, real_losses=losses == "real")
        for dtype in ("float64", "float32"):
            features = doubles.features.astype(dtype, copy=False)
            call = partial(solve, dataclasses.replace(doubles, features=features), SCALING_C)
            call()  # Compiles.
            resident = resident_bytes(call)
            yield {
                "problem": f"{dtype}, {losses} losses",
                "n_rows": plan.memory_rows,
                "bytes_per_row": allocated_bytes(call) / plan.memory_rows,
                "resident_bytes_per_row": resident and resident / plan.memory_rows,
            }


def path(plan: Plan) -> Iterator[Record]:
    for name in plan.problems:
        if name not in NO_PATH:
            yield _time_path(build(name, plan.data), _PATH_CS, plan.n_rounds)


def wide_path(plan: Plan) -> Iterator[Record]:
    for name in plan.wide_paths:
        yield _time_path(build_wide(name, plan.data), _WIDE_PATH_CS, plan.n_rounds)


def startup(plan: Plan) -> Iterator[Record]:
    yield {"problem": "1,000 x 10", **startup_seconds(plan.n_rounds)}


SECTIONS = {
    "peers": against_peers,
    "wide": wide,
    "methods": against_each_method,
    "cvxpy": against_cvxpy,
    "scaling": scaling,
    "memory": memory,
    "path": path,
    "wide-path": wide_path,
    "startup": startup,
}


def _peers_for(problem: Problem, plan: Plan) -> dict[str, Contestant]:
    peers: dict[str, Contestant] = {
        "L-BFGS-B": contestants.lbfgsb,
        "textbook": contestants.textbook,
        "textbook-n2": contestants.textbook_on_pairs,
    }
    if "dlib" in plan.peers and problem.has_binary_losses:
        peers["dlib"] = DlibPeer(problem)
    return {
        name: peer
        for name, peer in peers.items()
        if name in plan.peers and problem.n_rows <= PEERS[name].most_rows
    }


def _time_path(problem: Problem, Cs: Floats, n_rounds: int) -> Record:
    def solve_all() -> list[solver.Solution]:
        with warnings.catch_warnings(action="ignore", category=solver.ConvergenceWarning):
            return solver.solve_path(
                problem.features, problem.losses, Cs, predictions=problem.predictions
            )

    solve_all()  # Compiles.
    # The slowest C is found first and then timed afresh: a maximum of noisy times is biased.
    singles = measure_in_turns([partial(solve, problem, C) for C in Cs], n_rounds)
    slowest = max(singles, key=lambda timing: timing.seconds).value
    single, whole = measure_in_turns([partial(solve, problem, slowest.C), solve_all], n_rounds)
    is_accurate = all(
        (1 - TOL) * problem.objective(solution.theta, solution.C) <= solution.lower_bound
        for solution in whole.value
    )
    return {
        "problem": problem.name,
        "outcome": "reached" if is_accurate else "missed",
        "seconds": whole.seconds,
        "n_calls": sum(solution.n_iter for solution in whole.value),
        "slowest_C": slowest.C,
        "slowest_seconds": single.seconds,
    }
