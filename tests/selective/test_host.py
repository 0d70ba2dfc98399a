"""What the calling program has set up, or has got wrong, is met with a clear answer."""

import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

from solver import selective
from solver.selective import UnmetTargetWarning, rule_for_cost, rule_for_risk, rules_for_risk
from solver.selective._target import snap_to_threshold

RNG = np.random.default_rng(0)
DOUBT = RNG.random(3000)
ERRORS = 1.0 * (RNG.random(3000) < 0.5 * DOUBT**4)
BY = np.arange(3000) % 2
CERTIFIED = rule_for_risk(DOUBT, ERRORS, 0.02, confidence=0.95)
TINY = {"uncertainty": DOUBT * 1e-310, "losses": ERRORS * 1e-310}


@pytest.mark.parametrize(
    "call",
    [
        lambda: rule_for_risk(DOUBT, ERRORS, 0.5, confidence=0.95, max_loss=1),
        lambda: rule_for_risk(**TINY, risk=2e-312, confidence=0.95, max_loss=1e-310),
        lambda: rule_for_risk(DOUBT, ERRORS, 1e-4, confidence=0.95, max_loss=1),
        lambda: rules_for_risk(DOUBT, ERRORS, 0.6, by=BY, confidence=0.95, max_loss=1),
        lambda: selective.audit(CERTIFIED, np.zeros(50_000), np.arange(50_000) > 40_000),
        lambda: selective.rows_needed(0.3, 0.1),
        lambda: selective.compare_scores({"a": DOUBT[:99], "b": BY[:99]}, TINY["losses"][:99]),
        lambda: selective.bayes_decision([[1e-200, 1]], [[1e-200], [0]])[1].tolist(),
        lambda: selective.rule_for_coverage(DOUBT, 1e-320, sample_weight=DOUBT),
        lambda: selective.risk_coverage_curve(**TINY).risk.tolist(),
        lambda: rule_for_cost(**TINY, cost=1e-311, sample_weight=DOUBT),
        lambda: selective.risk_at_coverage(**TINY, coverage=0.7),
        lambda: selective.coverage_at_risk(**TINY, risk=1e-312, sample_weight=DOUBT),
        lambda: [area(**TINY) for area in (selective.aurc, selective.excess_aurc)],
        lambda: [area(**TINY) for area in (selective.augrc, selective.order_loss)],
        lambda: snap_to_threshold(TINY["uncertainty"], 1e-311).tolist(),
    ],
)
def test_raising_on_every_floating_point_error_changes_nothing(call):
    with warnings.catch_warnings(action="ignore", category=UnmetTargetWarning):
        expected = call()
        with np.errstate(all="raise"):
            assert call() == expected
            assert set(np.geterr().values()) == {"raise"}


@pytest.mark.parametrize(
    "call",
    [
        lambda scores: rule_for_risk(scores, ERRORS, 0.02, confidence=None),
        lambda scores: rule_for_risk(scores, ERRORS, 0.02, confidence=0.95),
        lambda scores: rule_for_risk(scores, 9 * ERRORS, 0.2, confidence=0.95, max_loss=10),
        lambda scores: rules_for_risk(scores, ERRORS, 0.02, by=BY, confidence=0.95),
        lambda scores: rule_for_cost(scores, ERRORS, 0.05),
    ],
)
def test_a_certainty_is_said_to_look_reversed(call):
    with pytest.warns(UnmetTargetWarning, match="sign of uncertainty looks reversed") as caught:
        call(1 - DOUBT.round(1))
    assert caught[0].filename == __file__


@pytest.mark.parametrize("scores", [DOUBT, np.zeros(3000), RNG.random(3000)])
def test_a_score_that_is_merely_too_weak_is_not(scores):
    with pytest.warns(UnmetTargetWarning) as caught:
        rule_for_risk(scores, ERRORS, 1e-4, confidence=0.95)
    assert "reversed" not in str(caught[0].message)


def test_only_scores_within_rounding_of_the_threshold_are_moved_onto_it():
    scores = np.array([0.3 - 1e-16, 0.1 + 0.2, 0.3 + 1e-9, np.inf])
    assert snap_to_threshold(scores, 0.3).tolist() == [0.3, 0.3, 0.3 + 1e-9, np.inf]


SERVER = """
import sys
sys.modules.update(scipy=None, numba=None, cvxpy=None)
from solver.selective import Rule, RuleSet
rule, rules = Rule.load(sys.argv[1]), RuleSet.load(sys.argv[2])
print(rule.certificate, rules, rule.accept([0, 900]), rules.accept([0, 0], ["a", "b"]))
"""


def test_certified_rules_load_print_and_decide_with_numpy_alone():
    here = Path(__file__).parent
    saved = [here / "rule_version_2.json", here / "rule_set_version_1.json"]
    output = subprocess.check_output([sys.executable, "-c", SERVER, *saved], cwd=here.parents[1])
    assert output.startswith(b"Certified: a selective risk of at most 2%")
    assert output.strip().endswith(b"[ True False] [ True False]")
