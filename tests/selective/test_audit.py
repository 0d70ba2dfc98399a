import itertools
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from solver.selective import (
    Rule,
    UnmetTargetWarning,
    _sequential,
    audit,
    rule_for_risk,
    rules_for_risk,
)

GRID = np.linspace(0, 1, 5000)
RULE = rule_for_risk(GRID, GRID > 0.7, 0.05, confidence=0.95)


def log(n_rows, rate, seed=0):
    rng = np.random.default_rng(seed)
    return rng.random(n_rows), 1.0 * (rng.random(n_rows) < rate)


def test_the_wealth_is_the_average_of_all_bets():
    excess = log(350, 0.08)[1] / 0.05 - 1
    expected = [
        np.mean(
            [
                sum(np.prod(1 + stake * excess[100 * j : t]) / (j + 1) / (j + 2) for j in range(9))
                + 1 / 10
                for stake in _sequential._stakes(0.05)
            ]
        )
        for t in range(1, 351, 11)
    ]
    assert _sequential.wealth(excess, 0.05)[::11] == pytest.approx(expected)


def test_at_the_target_the_expected_wealth_is_exactly_one(monkeypatch):
    monkeypatch.setattr(_sequential, "_RESTART_EVERY", 3)
    outcomes = np.array(list(itertools.product([0, 1], repeat=8)))
    chances = np.where(outcomes, 0.3, 0.7).prod(axis=1)
    assert chances @ [_sequential.wealth(o / 0.3 - 1, 0.3) for o in outcomes] == pytest.approx(1)


def test_the_interval_ends_where_the_mixture_is_twenty_times_as_likely():
    low, high = audit(RULE, np.zeros(1000), np.arange(1000) < 30).risk_interval
    assert low < 0.03 < high
    mixture = stats.betabinom.pmf(30, 1000, 0.5, 0.5)
    assert mixture / stats.binom.pmf(30, 1000, [low, high]) == pytest.approx(20)
    clean = audit(RULE, np.zeros(100), np.zeros(100)).risk_interval
    assert clean == pytest.approx((0, 1 - (special.beta(0.5, 100.5) / np.pi / 20) ** 0.01))


def test_the_figures_are_those_of_the_accepted_labelled_rows():
    found = audit(RULE, [0.1, 0.2, 0.3, 0.4, 0.9], [0, 1, np.nan, 0, 1])
    assert (found.n_rows, found.n_labelled, found.coverage, found.risk) == (5, 3, 0.8, 1 / 3)
    assert (found.alarm, found.alarm_row, found.coverage_alarm) == (False, None, False)


@pytest.mark.parametrize(
    "losses",
    [
        [0, None, 1],
        pd.Series([False, pd.NA, True], dtype="boolean"),
        pd.Series([0, pd.NA, 1], dtype="int64[pyarrow]"),
        np.ma.array([0, 7, 1], mask=[0, 1, 0]),
    ],
)
def test_every_kind_of_missing_label_is_skipped(losses):
    assert audit(RULE, [0, 0, 0], losses) == audit(RULE, [0, 0, 0], [0, np.nan, 1])


def test_an_alarm_names_its_row_and_stays():
    scores, losses = log(30_000, np.where(np.arange(30_000) < 500, 0.2, 0))
    found = audit(RULE, scores, losses)
    assert found.risk < 0.01
    assert found.alarm is True
    assert f"ALARM at row {found.alarm_row}: the risk exceeds the certified 5%" in str(found)
    before, at = (audit(RULE, scores[:n], losses[:n]) for n in found.alarm_row + np.arange(2))
    assert (before.alarm, at.alarm_row) == (False, found.alarm_row)


@pytest.mark.parametrize("shift", [-0.15, 0.15])
def test_changed_inputs_are_noticed_without_labels_even_after_a_long_calm(shift):
    scores = log(22_000, 0)[0] + shift * (np.arange(22_000) >= 20_000)
    found = audit(RULE, scores)
    assert 20_000 < found.coverage_alarm_row < 21_000
    assert (found.risk, found.risk_interval, found.alarm) == (None, None, False)
    assert "COVERAGE ALARM" in str(found)


def test_a_rule_without_a_certificate_gets_figures_and_no_alarms():
    found = audit(Rule(1, 0.5), [0, 1, 2, 3], [0, 1, 1, 1])
    assert (found.coverage, found.risk) == (0.375, pytest.approx(1 / 3))
    assert (found.alarm, found.coverage_alarm) == (None, None)
    assert found.risk_interval[0] < 1 / 3 < found.risk_interval[1]
    unbounded = audit(Rule(9), [0, 1], [0.5, 20])
    assert (unbounded.risk, unbounded.risk_interval) == (10.25, None)
    assert "no certificate" in str(unbounded)


def test_a_rule_that_accepts_nothing_raises_no_alarm():
    with pytest.warns(UnmetTargetWarning):
        rule = rule_for_risk([0], [1], 0, confidence=0.9)
    found = audit(rule, *log(100, 1))
    assert (found.coverage, found.risk, found.alarm, found.coverage_alarm) == (0, None, 0, 0)


def test_the_unit_of_the_losses_changes_no_verdict():
    rule = rule_for_risk(GRID, 2 + 50 * (GRID > 0.7), 4.5, confidence=0.95, loss_values=[2, 52])
    scores, errors = log(2000, 0.1)
    found, plain = audit(rule, scores, 2 + 50 * errors), audit(RULE, scores, errors)
    assert found.alarm_row == plain.alarm_row > 0
    assert found.risk_interval == pytest.approx(2 + 50 * np.array(plain.risk_interval))


def test_copies_in_a_group_are_the_evidence_of_one_row():
    scores, losses = log(1000, 0.12)
    groups = np.repeat(np.arange(1000), np.where(losses, 8, 2))
    found = audit(RULE, scores[groups], losses[groups], groups=-groups)
    plain = audit(RULE, scores, losses)
    assert (found.coverage, found.risk) == pytest.approx((plain.coverage, plain.risk))
    assert found.risk_interval == pytest.approx(plain.risk_interval)
    # A group is judged when the next one starts.
    assert found.alarm_row == np.searchsorted(groups, plain.alarm_row + 1)


@pytest.mark.parametrize("returning", [False, True])
def test_alarms_stay_while_groups_grow(returning):
    """Each group's first row is an accepted error, and its later rows thin that out."""
    if returning:
        groups, wrong = np.arange(3000) % 60, np.arange(3000) < 70
    else:
        groups, wrong = np.arange(3000) // 5, (np.arange(3000) % 5 == 0) & (np.arange(3000) < 999)
    scores = np.where(wrong, 0, log(3000, 0)[0])
    looks = [audit(RULE, scores[:n], wrong[:n], groups=groups[:n]) for n in range(1, 3001, 37)]
    for name in ("alarm_row", "coverage_alarm_row"):
        last = getattr(looks[-1], name)
        expected = [None if last is None or look.n_rows <= last else last for look in looks]
        assert [getattr(look, name) for look in looks] == expected
    assert looks[-1].alarm


def test_a_group_that_is_still_arriving_raises_no_alarm_that_it_takes_back():
    groups, wrong = np.arange(50).clip(max=1), np.arange(50) < 2
    assert audit(RULE, np.zeros(2), wrong[:2]).alarm
    looks = [audit(RULE, np.zeros(n), wrong[:n], groups=groups[:n]) for n in (2, 50)]
    assert [look.alarm for look in looks] == [False, False]


def test_a_rise_among_groups_that_all_came_before_is_caught():
    scores, losses = log(20_000, np.where(np.arange(20_000) < 5000, 0.02, 0.4))
    users = np.random.default_rng(1).integers(300, size=20_000)
    assert 5000 < audit(RULE, scores, losses, groups=users).alarm_row < 12_000
    rules = rules_for_risk(GRID, GRID > 0.7, 0.05, by=np.arange(5000) % 2, confidence=0.95)
    assert audit(rules, scores, losses, groups=users, by=np.arange(20_000) % 2).alarm_row > 5000


def test_groups_that_calibration_had_are_missed():
    rule = rule_for_risk(GRID, GRID > 0.7, 0.05, confidence=0.95, groups=np.arange(5000) // 2)
    with pytest.raises(ValueError, match=r"groups is needed.*groups=range\(n\)"):
        audit(rule, [0.5])
    assert audit(rule, [0.5, 0.9], [1, 0], groups=range(2)).risk == 1


def test_one_bad_segment_is_named_though_the_whole_is_within_its_target():
    rules = rules_for_risk(GRID, GRID > 0.7, 0.05, by=np.arange(5000) % 5, confidence=0.95)
    by = np.arange(12_000) % 6
    found = audit(rules, *log(12_000, np.where(by == 3, 0.12, 0.01)), by=by)
    assert found.risk < 0.05
    assert found.alarm_row == found.segments[3].alarm_row
    assert [its.alarm for its in found.segments.values()] == [0, 0, 0, 1, 0, None]
    assert found.segments[5].coverage == 0
    first_line = str(found).splitlines()[4].split()
    assert (first_line[0], first_line[-1]) == ("3", "RISK")
    content = json.loads(json.dumps(found.to_dict(), allow_nan=False))
    assert content == found.to_dict()
    assert content["segments"][3]["certificate"]["risk"] == 0.05
    assert pickle.loads(pickle.dumps(found)) == found


def test_a_rise_in_all_segments_is_caught_before_any_one_shows_it():
    by = np.arange(5000) % 25
    rules = rules_for_risk(GRID, np.zeros(5000), 0.05, by=by, confidence=0.95)
    found = audit(rules, *log(600, 0.12), by=by[:600])
    assert found.alarm
    assert not any(its.alarm for its in found.segments.values())


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"losses": [0, 2]}, ValueError, "losses must be from 0 to 1.*row 1 is 2.0"),
        ({"losses": [np.nan, -1]}, ValueError, "losses must not be negative, but row 1"),
        ({"losses": [None, "1"]}, TypeError, "losses must hold real numbers.*row 1"),
        ({"losses": [0]}, ValueError, "losses has 1 rows"),
        ({"groups": [0]}, ValueError, "groups has 1 rows"),
        ({"by": [0, 1]}, ValueError, "by needs a RuleSet"),
        (
            {"rule": rules_for_risk([0], [0], 0.1, by=[0], confidence=None)},
            ValueError,
            "by is needed",
        ),
        ({"rule": 0.5}, TypeError, "rule must be a Rule or a RuleSet"),
    ],
)
def test_bad_input_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        audit(**{"rule": RULE, "uncertainty": [0, 1], **arguments})
