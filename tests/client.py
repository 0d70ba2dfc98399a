"""A user's program, for mypy to read. Each `type: ignore` marks a call that it must refuse."""

from pathlib import Path
from typing import assert_type

import numpy as np
from numpy.typing import NDArray

import solver
from solver import selective
from solver.estimators import UncertaintyRanker


def right_calls(features: NDArray[np.float32], wrong: NDArray[np.bool_], labels: list[str]) -> None:
    solution = solver.solve(features, wrong, 1e-3, predictions=labels, random_state=None)
    assert_type(solution, solver.Solution)
    assert_type(solver.solve([[0.0], [1.0]], [0, 1], C=1).gap, float)
    assert_type(solver.solve_path(features, wrong, [1.0, 0.1]), list[solver.Solution])
    assert_type(solver.solve_reference(features, wrong, 1.0).status, solver.Status)
    risk = solver.SeleRisk(features, wrong, parts=4, random_state=np.random.default_rng(0))
    assert_type(solver.minimize(risk, np.zeros(risk.dimension), 1.0), solver.Result)

    scores = solver.Solution.load(Path("score.json")).uncertainty(features, labels)
    assert_type(scores, NDArray[np.float64])
    assert_type(solver.sele_loss(scores, wrong)[0], float)
    rule = selective.rule_for_risk(scores, wrong, 0.05, confidence=0.95)
    assert_type(rule.accept(scores, random_state=0), NDArray[np.bool_])
    assert_type(solver.selective.aurc(scores, wrong), float)
    assert_type(solver.benchmark.compare(features, wrong, 1e-3, sizes=[100]).agrees, bool)
    guard = solver.guard.Guard.fit(labels=labels, logits=features, risk=0.02)
    assert_type(guard.decide(logits=features).accepted, NDArray[np.bool_])
    assert_type(UncertaintyRanker().fit(features, wrong).predict(features), NDArray[np.float64])


def wrong_calls(features: NDArray[np.float64], losses: list[float], rule: selective.Rule) -> None:
    solver.slove(features, losses, 1.0)  # type: ignore[attr-defined]
    solver.solve("features.csv", losses, 1.0)  # type: ignore[arg-type]
    solver.solve(features, None, 1.0)  # type: ignore[arg-type]
    solver.solve(features, losses, "1e-3")  # type: ignore[arg-type]
    solver.solve(features, losses, 1.0, method="fastest")  # type: ignore[arg-type]
    solver.solve(features, losses, 1.0, random_state="seed")  # type: ignore[arg-type]
    solver.solve(features, losses, 1.0, weights=losses)  # type: ignore[call-arg]
    solver.solve_path(features, losses, 1.0)  # type: ignore[arg-type]
    solver.Solution.load("score.json").uncertainty(3)  # type: ignore[arg-type]
    selective.aurc(losses, {"loss": 1.0})  # type: ignore[arg-type]
    rule.accept(None)  # type: ignore[arg-type]
    solver.benchmark.compare(features, losses, 1.0, sizes=100)  # type: ignore[arg-type]
    solver.guard.Guard.fit(losses=losses, logits=features, risk="2 %")  # type: ignore[arg-type]
    UncertaintyRanker(random_state="seed")  # type: ignore[arg-type]
