"""Turns the attempts at one problem into records, and finds where they contradict each other."""

from collections.abc import Iterator
from typing import Any

from solver.benchmark._contestants import OURS, Attempt
from solver.benchmark._instance import Instance
from solver.benchmark._objective import Evaluation, evaluate

Record = dict[str, Any]

# A contestant's own sums may be off by this share of the objective.
_ROUNDING = 1e-11


def judge(
    instance: Instance, C: float, tol: float, attempts: list[Attempt]
) -> tuple[list[Record], list[str]]:
    """Return a record for each attempt, and a sentence for each disagreement."""
    solutions = {a.contestant: a.solution for a in attempts if a.solution is not None}
    values = {name: _evaluate(instance, found.theta, C) for name, found in solutions.items()}
    bounds = {name: found.lower_bound for name, found in solutions.items()}
    records = []
    for attempt in attempts:
        name, value = attempt.contestant, values.get(attempt.contestant)
        outcome = attempt.outcome
        if value is not None and name != OURS:
            # A back end need not prove its accuracy: the best bound does, which may be tol short.
            gap = value.objective - max(bounds.values())
            outcome = (
                "converged" if gap <= 2 * tol * value.objective + value.rounding else "stalled"
            )
        records.append(
            {
                "n_rows": instance.n_rows,
                "n_pairs": instance.n_pairs,
                "contestant": name,
                "outcome": outcome,
                "seconds": attempt.seconds,
                "modelling_seconds": attempt.modelling_seconds,
                "solver_seconds": attempt.solver_seconds,
                "n_runs": attempt.n_runs,
                "n_iter": None if attempt.solution is None else attempt.solution.n_iter,
                "objective": None if value is None else value.objective,
                "lower_bound": bounds.get(name),
                "message": attempt.message,
            }
        )
    claims = {name: found.objective for name, found in solutions.items()}
    where = f"on {instance.n_rows:,} rows"
    return records, [f"{where}, {fault}" for fault in _contradictions(values, claims, bounds)]


def _evaluate(instance: Instance, theta: Any, C: float) -> Evaluation:
    objective, rounding = evaluate(instance, theta, C)
    return Evaluation(objective, rounding + _ROUNDING * objective)


def _contradictions(
    values: dict[str, Evaluation], claims: dict[str, float], bounds: dict[str, float]
) -> Iterator[str]:
    """Each answer must be as good as it claims, and none can be better than anyone's bound.

    Together these put every objective within its own certified gap of all the others.
    """
    for name, (objective, rounding) in values.items():
        if not objective <= claims[name] + rounding:
            yield f"{name} claims the objective {claims[name]!r}, but its theta has {objective!r}"
        for other, bound in bounds.items():
            if not bound <= objective + rounding + values[other].rounding:
                yield f"{name}'s objective {objective!r} is below {other}'s lower bound {bound!r}"
