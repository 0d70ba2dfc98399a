import numpy as np
import pytest

from solver._learning import spending
from solver.selective import UnmetTargetWarning, rule_for_risk


def contest(baseline, losses, challenger, certifying, **options):
    rng = np.random.default_rng(0)
    options = {"risk": 0.05, "confidence": 0.9, "rng": rng, **options}
    return spending.certify_wider(baseline, losses, challenger[certifying], certifying, **options)


@pytest.fixture
def scores():
    rng = np.random.default_rng(0)
    sharp = rng.random(3000)
    return sharp, sharp + rng.normal(0, 0.3, 3000), 1.0 * (rng.random(3000) < 0.6 * sharp**4)


def test_a_split_keeps_groups_whole_and_loses_no_row():
    groups = np.random.default_rng(0).integers(0, 100, 1000) * 3
    learning, certifying = spending.split_rows(1000, 0.3, np.random.default_rng(1), groups)
    assert sorted([*learning, *certifying]) == list(range(1000))
    assert len(set(groups[learning])) == 30
    assert set(groups[learning]).isdisjoint(groups[certifying])


@pytest.mark.parametrize("share", [0.5, 0.8])
def test_each_rule_is_tested_on_its_own_rows_at_its_part_of_the_level(scores, share):
    sharp, blunt, losses = scores
    rows = np.arange(1000, 3000)
    won = contest(blunt, losses, sharp, rows, baseline_share=share)
    lost = contest(sharp, losses, blunt, rows, baseline_share=share)
    assert (won.challenger_won, lost.challenger_won) == (True, False)
    assert won.rule == rule_for_risk(sharp[rows], losses[rows], 0.05, confidence=0.9 + share / 10)
    assert lost.rule == rule_for_risk(sharp, losses, 0.05, confidence=1 - share / 10)
    assert won.rule.certificate.level + lost.rule.certificate.level == pytest.approx(0.1)
    assert won.rule.certificate.confidence == 0.9
    assert won.coverage == won.rule.accept(sharp[rows]).mean() > won.baseline_coverage


def test_only_a_double_failure_warns(scores):
    sharp, _, losses = scores
    rows = np.arange(3000)
    assert contest(-sharp, losses, sharp, rows).challenger_won
    with pytest.warns(UnmetTargetWarning) as caught:
        assert contest(-sharp, losses, -sharp, rows).coverage == 0
    assert len(caught) == 1


@pytest.mark.parametrize("decimals", [1, 2, 9])
def test_revealing_depends_on_nothing_that_it_leaves_unread(scores, decimals):
    uncertainty, losses = scores[0].round(decimals), scores[2]
    cap = spending.revealed_from(uncertainty, losses, 0.08)
    unread = uncertainty < cap
    assert 0.7 < unread.mean() < 0.99
    rng = np.random.default_rng(1)
    for rate in (0, 0.5, 1):
        other_scores = np.where(unread, cap - 1e-9 - rng.random(3000), uncertainty)
        other_losses = np.where(unread, rng.random(3000) < rate, losses)
        assert spending.revealed_from(other_scores, other_losses, 0.08) == cap


def test_revealing_takes_few_rows_from_a_good_model_and_a_quarter_at_most():
    uncertainty = np.arange(1000.0)
    assert spending.revealed_from(uncertainty, np.zeros(1000), 0.025) == 990
    assert spending.revealed_from(uncertainty, 1.0 * (uncertainty >= 950), 0.025) == 940
    assert spending.revealed_from(uncertainty, np.ones(1000), 0.025) == 750
