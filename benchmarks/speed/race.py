"""The judge: sets a task, and checks every answer with the harness's own evaluation."""

from typing import Any

import numpy as np

from benchmarks.speed.contestants import Attempt, Task, solve
from benchmarks.speed.plan import METHODS
from benchmarks.speed.problems import Problem
from solver.benchmark import Comparison

Record = dict[str, Any]

OURS = "solve"
# The optimum is found this much more accurately than the contestants have to find it.
_REFERENCE_SHARE = 0.01
_ROUNDING = 1e-11
_TRACE_POINTS = 60
_OUTCOMES = {"converged": "reached", "capped": "capped", "time_limit": "capped"}


class FalseCertificateError(Exception):
    """An objective lies below a claimed lower bound."""


class Race:
    """One task. Its untimed reference solve also compiles the kernels that the problem needs."""

    def __init__(
        self,
        problem: Problem,
        C: float,
        tol: float,
        cap: float,
        reference_share: float = _REFERENCE_SHARE,
    ) -> None:
        reference = self.reference = solve(problem, C, tol=tol * reference_share, time_limit=cap)
        self.task = Task(problem, C, tol, problem.objective(reference.theta, C))
        self._reference_gap = reference.relative_gap
        self._least_objective, self._greatest_bound = self.task.optimum, reference.lower_bound

    def judge(self, contestant: str, attempt: Attempt) -> Record:
        """Return the attempt's record, with the outcome "reached", "capped" or "missed".

        Unless it is "reached", `seconds` and `n_calls` are lower bounds on what the task takes.
        """
        task, objective = self.task, None
        if attempt.theta is not None:
            objective = task.problem.objective(attempt.theta, task.C)
            self._check_bounds(contestant, objective, attempt.lower_bound)
        is_accurate = objective is not None and objective <= task.goal * (1 + _ROUNDING)
        if contestant in (OURS, *METHODS):
            # Ours must also prove it, so it gains nothing from an inexact reference.
            is_accurate &= (1 - task.tol - _ROUNDING) * objective <= attempt.lower_bound
        return {
            "problem": task.problem.name,
            "C": task.C,
            "contestant": contestant,
            "n_rows": task.problem.n_rows,
            "dimension": task.problem.dimension,
            "tol": task.tol,
            "outcome": "capped" if attempt.is_capped else "reached" if is_accurate else "missed",
            "seconds": attempt.seconds,
            "n_runs": attempt.n_runs,
            "n_calls": attempt.n_calls,
            "objective": objective,
            "lower_bound": attempt.lower_bound,
            "optimum": task.optimum,
            "optimum_relative_gap": self._reference_gap,
            "note": attempt.note,
            "trace": _thin(attempt.trace),
        }

    def _check_bounds(self, contestant: str, objective: float, bound: float | None) -> None:
        self._least_objective = min(self._least_objective, objective)
        self._greatest_bound = max(self._greatest_bound, bound or 0.0)
        if self._greatest_bound > self._least_objective * (1 + _ROUNDING):
            raise FalseCertificateError(
                f"{self.task.problem.name}, C = {self.task.C:g}, after {contestant}: the objective "
                f"{self._least_objective!r} is below the lower bound {self._greatest_bound!r}"
            )


def race_records(comparison: Comparison, problem: str, n_labels: int | None = None) -> list[Record]:
    """Return the runs of `solver.benchmark`, which has judged them, as `Race.judge` words them."""
    if not comparison.agrees:
        raise FalseCertificateError(f"{problem}: {comparison.disagreements[0]}")
    width, records = comparison.n_features, []
    for run in comparison.records:
        if run["seconds"] is None:
            kind = RuntimeError if run["outcome"] == "failed" else ValueError
            raise kind(f"{run['contestant']} gave no answer: {run['message']}")
        rivals = [r for r in comparison.records if r["n_rows"] == run["n_rows"] and r["n_runs"]]
        optimum = min(rival["objective"] for rival in rivals)
        gap = optimum - max(rival["lower_bound"] for rival in rivals)
        records.append(
            run
            | {
                "problem": problem,
                "C": comparison.C,
                "dimension": width if n_labels is None else n_labels * (width + 1),
                "tol": comparison.tol,
                "outcome": _OUTCOMES.get(run["outcome"], "missed"),
                "n_calls": run["n_iter"] if run["contestant"] == OURS else None,
                "optimum": optimum,
                "optimum_relative_gap": max(gap, 0.0) / (optimum or 1.0),
                "note": "",
                "trace": [],
            }
        )
    return records


def _thin(trace: Any) -> list[Any]:
    if len(trace) <= _TRACE_POINTS:
        return list(trace)
    steps = np.unique(np.geomspace(1, len(trace), _TRACE_POINTS).round().astype(int))
    return [trace[step - 1] for step in steps]
