import warnings
from functools import partial

import numpy as np
import pytest

from solver import selective
from solver.selective import (
    Rule,
    UnmetTargetWarning,
    coverage_at_risk,
    rule_for_cost,
    rule_for_coverage,
)
from tests.selective import naive

rule_for_risk = partial(selective.rule_for_risk, confidence=None)


def quiet_rule_for_risk(*arguments):
    with warnings.catch_warnings(action="ignore", category=UnmetTargetWarning):
        return rule_for_risk(*arguments)


def test_an_early_violation_does_not_end_the_search():
    assert rule_for_risk(range(10), [1] + [0] * 9, 0.1) == Rule(np.inf)


def test_the_two_clean_rows_and_a_little_of_the_third():
    rule = rule_for_risk(range(6), [0, 0, 1, 1, 1, 1], 0.05)
    assert rule.acceptance_probability(range(6)) == pytest.approx([1, 1, 0.1 / 0.95, 0, 0, 0])


@pytest.mark.parametrize("scale", [1e-200, 0.1, 1, 3e200])
def test_a_target_met_exactly_is_met_at_any_scale(scale):
    # In floating point, 0.29 * 100 is less than 29.
    losses = scale * np.append(np.arange(100) < 29, [1, 1])
    assert rule_for_risk(range(102), losses, 0.29 * scale) == Rule(100)


def test_a_risk_of_zero_accepts_the_clean_start():
    assert rule_for_risk(range(4), [0, 0, 1e-300, 0], 0) == Rule(2)


def test_the_risk_rule_solves_the_linear_program():
    """The paper's Theorem 2: no acceptance function beats a randomized threshold on the risk."""
    rng = np.random.default_rng(0)
    for _ in range(100):
        counts, risks = rng.integers(1, 9, 7), rng.integers(0, 11, 7) / 10
        target = rng.integers(0, 15) / 20
        rows, mass = np.repeat(risks, counts), counts / counts.sum()
        accepted = quiet_rule_for_risk(rows, rows, target).acceptance_probability(risks)
        assert mass @ accepted == pytest.approx(naive.most_coverage(mass, risks, target), abs=1e-9)
        assert mass @ (accepted * (risks - target)) <= 1e-15


def test_no_wider_threshold_meets_the_risk():
    for scores, losses in naive.tiny_samples(300, max_rows=12):
        accepted = quiet_rule_for_risk(scores, losses, 0.5).acceptance_probability(scores)
        assert accepted @ (losses - 0.5) <= 1e-14
        assert accepted.mean() == pytest.approx(coverage_at_risk(scores, losses, 0.5))
        for threshold in np.unique(scores):
            for probability in (0.01, 0.5, 1):
                other = Rule(threshold, probability).acceptance_probability(scores)
                assert other.sum() <= accepted.sum() + 1e-12 or other @ (losses - 0.5) > 0


def test_an_unreachable_risk_rejects_everything_and_names_the_lowest():
    with pytest.warns(UnmetTargetWarning, match=r"lowest selective risk .* is 0\.334\.") as caught:
        assert rule_for_risk(range(4), [1, 0, 0, 1], 0.1) == Rule(-np.inf)
    assert caught[0].filename == __file__


def test_55_percent_of_100_rows_is_55_rows():
    for rows in range(101):
        rule = rule_for_coverage(range(100), rows / 100)
        assert rule.tie_probability == 0
        assert rule.accept(range(100)).tolist() == [True] * rows + [False] * (100 - rows)


def test_coverage_is_met_exactly_under_ties():
    for scores, _ in naive.tiny_samples(100, max_rows=12):
        for coverage in (0.01, 0.37, 0.5, 0.99):
            accepted = rule_for_coverage(scores, coverage).acceptance_probability(scores)
            assert accepted.mean() == pytest.approx(coverage)


def test_the_extreme_coverages_hold_for_new_scores_too():
    assert rule_for_coverage([1, 2], 0) == Rule(-np.inf)
    assert rule_for_coverage([1, 2], 1) == Rule(np.inf)


def test_the_cost_rule_is_the_cheapest_threshold():
    for scores, losses in naive.tiny_samples(300, max_rows=12):
        masks = [scores < threshold for threshold in [*scores, np.inf]]
        cheapest = min(np.where(mask, losses, 0.6).sum() for mask in masks)
        accepted = rule_for_cost(scores, losses, 0.6).accept(scores)
        assert np.where(accepted, losses, 0.6).sum() == pytest.approx(cheapest)


def test_of_equally_cheap_rules_the_widest_wins():
    assert rule_for_cost(range(101), np.append(np.arange(100) < 29, 1), 0.29) == Rule(100)
    assert rule_for_cost(range(3), [0, 0, 1], 0) == Rule(2)
    assert rule_for_cost(range(2), [1, 1], 0.5) == Rule(-np.inf)
    assert rule_for_cost(range(2), [1, 1], 1e308) == Rule(np.inf)


def test_no_rule_with_a_target_accepts_an_infinite_score():
    scores, losses = [0, 1, np.inf, np.inf], [0, 0, 0, 0]
    assert rule_for_risk(scores, losses, 0.5) == Rule(np.inf, 0)
    assert rule_for_cost(scores, losses, 0.5) == Rule(np.inf, 0)
    assert rule_for_coverage(scores, 0.5) == Rule(np.inf, 0)
    with pytest.warns(UnmetTargetWarning, match=r"2 of the 4 rows is \+inf.*coverage of 0\.5"):
        assert rule_for_coverage(scores, 0.75) == Rule(np.inf, 0)


def test_clean_rows_at_infinity_do_not_dilute_the_risk():
    assert rule_for_risk([0, 1, np.inf, np.inf], [0, 1, 0, 0], 0.25) == Rule(1, (4 / 3) - 1)


@pytest.mark.parametrize("confidence", [None, 0.9])
def test_only_infinite_scores_leave_nothing_to_accept(confidence):
    with pytest.warns(UnmetTargetWarning, match=r"Every uncertainty is \+inf"):
        assert rule_for_risk([np.inf], [0], 0.5, confidence=confidence) == Rule(-np.inf)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rule_for_risk([1], [0], -0.1), "risk must be at least 0"),
        (lambda: rule_for_risk([np.nan], [0], 0.1), "uncertainty has NaN"),
        (lambda: rule_for_coverage([1], 55), "coverage must be at most 1"),
        (lambda: rule_for_coverage([np.nan], 0.5), "uncertainty has NaN"),
        (lambda: rule_for_cost([1], [0], np.inf), "cost must be finite"),
        (lambda: rule_for_cost([np.nan], [0], 0.1), "uncertainty has NaN"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
