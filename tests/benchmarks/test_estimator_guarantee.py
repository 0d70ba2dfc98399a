"""The simulation of the estimators' guarantee can tell a broken target from a kept one."""

import pytest

from benchmarks.estimator_guarantee import World, simulate
from solver.estimators import SelectiveClassifier

WORLD = World("rising risk", "confident", 3, "baseline", n_rows=1500)


@pytest.mark.filterwarnings("ignore::solver.selective.UnmetTargetWarning")
def test_a_certified_rule_keeps_the_target_and_accepting_all_does_not(monkeypatch):
    figures = simulate(WORLD, 3)
    assert (figures["broken"], figures["refused"]) == (0, 0)
    assert figures["coverage"] > 0.1
    monkeypatch.setattr(SelectiveClassifier, "accept", lambda self, X: X[:, 0] < 2)
    assert simulate(WORLD, 3)["broken"] == 1
