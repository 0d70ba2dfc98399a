"""No order of a log matters, and a request that was logged again is no new evidence."""

import numpy as np
import pytest
from scipy import stats

from benchmarks import guarantee
from solver.selective import (
    Rule,
    UnmetTargetWarning,
    audit,
    rule_for_risk,
    rules_for_risk,
)
from solver.selective._target import Target, find_copies, first_of_each, shuffled

RNG = np.random.default_rng(0)
DOUBT = RNG.random(3000)
ERRORS = 1.0 * (RNG.random(3000) < 0.5 * DOUBT**4)


def allowed(samples):
    return stats.binom.ppf(0.999, samples, 0.05) / samples


@pytest.mark.parametrize("digits", [1, 17])
def test_neither_the_order_of_the_rows_nor_the_names_of_the_groups_change_a_rule(digits):
    scores, groups, by = (
        DOUBT.round(digits),
        RNG.integers(900, size=3000),
        RNG.integers(2, size=3000),
    )
    expected = rules_for_risk(scores, ERRORS, 0.05, by=by, groups=groups)
    for order in (np.argsort(ERRORS), np.lexsort((-ERRORS, groups)), RNG.permutation(3000)):
        names = [f"user {7 * group}" for group in groups[order]]
        found = rules_for_risk(scores[order], ERRORS[order], 0.05, by=by[order], groups=names)
        assert found.to_dict() == expected.to_dict()
    assert expected != rules_for_risk(scores, ERRORS, 0.05, by=by, groups=groups, random_state=1)


@pytest.mark.parametrize("place", [0, 4])
def test_groups_that_all_hide_one_error_are_never_certified_under_their_risk(place):
    """Every sample is the same log, so a draw that was lucky once would be lucky every time."""
    for n_groups in range(300, 360):
        groups, rows = np.divmod(np.arange(5 * n_groups), 5)
        assert guarantee.coverage_of(0.0 * rows, rows == place, 0.199, groups=groups) == 0
    assert rule_for_risk(0 * rows, rows == place, 0.3, groups=groups) == Rule(np.inf)


def test_sorted_logs_keep_the_guarantee_at_the_default_seed():
    rng, passed = np.random.default_rng(0), []
    for _ in range(80):
        for errors, risk in guarantee.sorted_logs(rng).values():
            groups = np.arange(errors.size) // errors.shape[1]
            passed.append(guarantee.coverage_of(0.0 * groups, errors.ravel(), risk, groups=groups))
    assert 0 < np.reshape(passed, (80, -1)).mean(axis=0).max() <= allowed(80)


@pytest.mark.parametrize("inputs", [np.zeros(6), np.arange(6.0), np.eye(6) * np.nan])
def test_every_row_and_every_group_comes_first_equally_often(inputs):
    groups, losses = np.array([0, 0, 0, 1, 1, 2]), np.arange(6.0)
    orders = np.array([shuffled([inputs], losses, groups, seed) for seed in range(300)])
    assert all(len(first_of_each(groups[order])) == 3 for order in orders)
    expected = 100 / np.array([3, 3, 3, 2, 2, 1])
    assert stats.chisquare(np.bincount(orders[:, 0]), expected).pvalue > 1e-3


@pytest.mark.parametrize("groups", [None, np.arange(3000) // 3])
def test_the_draw_ignores_the_labels_and_the_precision_but_no_input(groups):
    order = shuffled([DOUBT], ERRORS, groups, 0)
    assert (shuffled([DOUBT.astype(np.float32)], 1 - ERRORS, groups, 0) == order).all()
    assert (shuffled([np.append(DOUBT[:-1], 2.0)], ERRORS, groups, 0) == order).mean() < 0.05


@pytest.mark.parametrize(
    "counts",
    [
        2,
        5,
        40,
        RNG.geometric(0.4, 600).clip(max=20),
        1 + (RNG.random(600) < 0.3),
        1 + 4 * ERRORS[:600],
    ],
    ids=["twice", "five", "forty", "geometric", "some", "errors"],
)
@pytest.mark.parametrize("max_loss", [None, 1])
def test_retries_certify_no_more_than_their_requests(counts, max_loss):
    rows = RNG.permutation(np.repeat(np.arange(600), np.asarray(counts, dtype=int)))
    once = rule_for_risk(DOUBT[:600], ERRORS[:600], 0.05, max_loss=max_loss)
    rule = rule_for_risk(DOUBT[rows], ERRORS[rows], 0.05, max_loss=max_loss)
    assert rule == once if np.ndim(counts) == 0 else 0.3 < rule.threshold <= once.threshold
    assert rule.certificate.n_rows == 600
    assert rule.certificate.coverage == rule.accept(DOUBT[rows]).mean()
    assert f"{len(rows) - rule.certificate.n_rows:,} repeats" in str(rule.certificate)


def test_retries_of_rounded_scores_and_of_error_free_rows_count_once_too():
    scores, errors = DOUBT[:900].round(1), ERRORS[:900]
    assert rule_for_risk(scores.repeat(3), errors.repeat(3), 0.05) == rule_for_risk(
        scores, errors, 0.05
    )
    with pytest.warns(UnmetTargetWarning, match="149 error-free distinct rows, and there are 60"):
        assert rule_for_risk(np.tile(DOUBT[:60], 5), np.zeros(300), 0.02) == Rule(-np.inf)


@pytest.mark.parametrize("name", ["five times", "geometric, mean 3"])
def test_retries_keep_the_target_that_every_row_would_break(name):
    ours, every_row = guarantee.simulate_retries(name, guarantee.flat(0.0201), 400, 100)
    assert np.mean(ours > 0) <= allowed(100) < np.mean(every_row > 0)


@pytest.mark.parametrize("rows", [200, 1000, 3000])
@pytest.mark.parametrize("levels", [1, 3, 20, 100, 1000])
def test_honest_ties_all_count(rows, levels):
    certificate = rule_for_risk(np.floor(DOUBT * levels)[:rows], ERRORS[:rows], 0.2).certificate
    assert (certificate.n_rows, certificate.n_copies) == (rows, 0)


def test_honest_ties_in_segments_of_unlike_risk_all_count():
    by = np.arange(3000) % 2
    rules = rules_for_risk(DOUBT.round(2), np.where(by, DOUBT > 0.1, ERRORS), 0.9, by=by)
    assert [rule.certificate.n_rows for rule in rules.rules.values()] == [1500, 1500]


def test_irregular_retries_of_a_rounded_score_are_thinned():
    """Requests logged 1 to 11 times inflate the variance 7.7 times. One log shows that roughly."""
    rng, thinned = np.random.default_rng(0), []
    for _ in range(15):
        rows = np.repeat(rng.choice(3000, 1000, replace=False), rng.integers(1, 12, 1000))
        thinned.append(
            len(rows) / rule_for_risk(DOUBT.round(2)[rows], ERRORS[rows], 0.1).certificate.n_rows
        )
    assert 7.7 <= np.median(thinned) <= 1.5 * 7.7


def test_a_popular_query_that_is_wrong_keeps_its_weight():
    rows = np.append(np.repeat(np.arange(1000), RNG.geometric(0.6, 1000)), np.full(300, 1000))
    scores, errors = np.append(DOUBT[:1000], 0.4)[rows], np.append(ERRORS[:1000], 1)[rows]
    rule = rule_for_risk(scores, errors, 0.05)
    assert rule.certificate.n_copies > 0
    assert 0.39 < rule.threshold < 0.4


def test_copies_that_their_groups_explain_cost_nothing():
    groups = RNG.permutation(np.arange(3000) // 5)
    scores, errors = DOUBT.round(1)[groups], ERRORS[groups]
    copies = find_copies([scores], errors)
    rule = Target.of(risk=0.05).rule(scores, errors, groups=groups, copies=copies)
    assert (copies.max() + 1, rule.certificate.n_rows) == (600, 600)


@pytest.mark.parametrize("noise", [1e-12, 1e-7])
def test_retries_that_differ_by_float_noise_count_once(noise):
    scores = DOUBT[:600].repeat(5) + np.random.default_rng(0).normal(0, noise, 3000)
    rule = rule_for_risk(scores, ERRORS[:600].repeat(5), 0.05)
    assert rule.certificate.n_rows == pytest.approx(600, rel=0.03)


def test_many_retries_and_those_of_five_levels_count_once():
    levels, errors = np.floor(5 * DOUBT[:600]), ERRORS[:600]
    assert rule_for_risk(levels.repeat(5), errors.repeat(5), 0.1).certificate.n_rows == 600
    rows = np.repeat(np.arange(600), RNG.integers(8, 17, 600))
    assert rule_for_risk(DOUBT[rows], ERRORS[rows], 0.1).certificate.n_rows == 600


@pytest.mark.parametrize("groups", [None, np.arange(300)])
def test_a_row_whose_copy_taught_is_no_distinct_evidence(groups):
    copies = np.where(np.arange(300) < 200, -1, np.arange(300))
    options = {"copies": copies, "groups": groups, "quiet": True}
    rule = Target.of(risk=0.02).rule(DOUBT[:300], np.zeros(300), **options)
    assert (rule, rule.certificate.n_rows) == (Rule(-np.inf), 100)


@pytest.mark.parametrize(
    "rows", [np.tile(np.arange(900), 4), np.repeat(np.arange(900), RNG.integers(1, 6, 900))]
)
def test_an_audit_counts_a_retried_request_once(rows):
    rule = rule_for_risk(DOUBT, ERRORS, 0.05)
    found, once = audit(rule, DOUBT[rows], ERRORS[rows]), audit(rule, DOUBT[:900], ERRORS[:900])
    assert (found.n_labelled, found.risk_interval) == (once.n_labelled, once.risk_interval)
