import numpy as np
import pytest

from solver import selective
from solver.selective import Rule, UnmetTargetWarning, rule_for_risk
from tests.selective import naive


def as_numbers(rule):
    return rule.threshold, rule.tie_probability


SUMMARIES = [
    selective.aurc,
    selective.excess_aurc,
    selective.augrc,
    selective.order_loss,
    lambda *rows, **weights: selective.risk_at_coverage(*rows, 0.37, **weights),
    lambda *rows, **weights: selective.coverage_at_risk(*rows, 0.45, **weights),
    lambda *rows, **weights: as_numbers(rule_for_risk(*rows, 0.45, confidence=None, **weights)),
    lambda *rows, **weights: as_numbers(selective.rule_for_cost(*rows, 0.6, **weights)),
    lambda scores, _, **weights: as_numbers(selective.rule_for_coverage(scores, 0.5, **weights)),
]


@pytest.mark.filterwarnings("ignore::solver.selective.UnmetTargetWarning")
@pytest.mark.parametrize("summary", SUMMARIES)
def test_an_integer_weight_equals_repeating_the_row(summary):
    rng = np.random.default_rng(0)
    for scores, losses in naive.tiny_samples(100, max_rows=10):
        weights = np.append(1, rng.integers(0, 4, len(scores) - 1))
        expected = summary(np.repeat(scores, weights), np.repeat(losses, weights))
        assert summary(scores, losses, sample_weight=weights) == pytest.approx(expected)


def test_the_weighted_curve_is_the_repeated_one_at_each_rows_last_copy():
    scores, losses, weights = [3, 1, 2, 2, 0], [1, 0, 1, 0, 9], [1, 2, 3, 2, 0]
    curve = selective.risk_coverage_curve(scores, losses, sample_weight=weights)
    repeated = selective.risk_coverage_curve(np.repeat(scores, weights), np.repeat(losses, weights))
    assert np.stack(curve) == pytest.approx(np.stack(repeated)[:, [1, 4, 6, 7]])


@pytest.mark.parametrize("summary", SUMMARIES)
def test_small_equal_weights_change_nothing_and_row_order_changes_no_bit(summary):
    rng = np.random.default_rng(0)
    scores, weights, order = rng.integers(0, 7, 400), rng.random(400), rng.permutation(400)
    losses = rng.random(400) < scores / 6
    equal = summary(scores, losses, sample_weight=np.full(400, 1e-200))
    assert equal == pytest.approx(summary(scores, losses))
    shuffled = summary(scores[order], losses[order], sample_weight=weights[order])
    assert shuffled == summary(scores, losses, sample_weight=weights)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weight": [1, 2]}, "sample_weight cannot be used.*independent.*confidence=None"),
        ({"sample_weight": [1, -1]}, "sample_weight must not be negative"),
        ({"sample_weight": [0, 0]}, "sample_weight is zero in every row"),
        ({"sample_weight": [1e308, 1e308], "confidence": None}, "sample_weight is too large"),
        ({"groups": [1]}, "groups has 1 rows, but 2"),
        ({"groups": ["a", None]}, "groups has NaN or a missing label at row 1"),
        ({"random_state": -1}, "random_state must be at least 0"),
    ],
)
def test_bad_weights_and_groups_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        rule_for_risk([1, 2], [0, 1], 0.5, **options)


def test_copies_certify_exactly_what_their_originals_do():
    rng = np.random.default_rng(0)
    scores = rng.random(2000)
    errors = rng.random(2000) < 0.5 * scores**4
    groups = rng.permutation(np.repeat(np.arange(2000), rng.integers(1, 9, 2000)))
    names = [f"user {group}" for group in groups]
    rule = rule_for_risk(scores[groups], errors[groups], 0.02, confidence=0.95, groups=names)
    assert rule == rule_for_risk(scores, errors, 0.02, confidence=0.95)
    assert (rule.certificate.n_rows, rule.certificate.grouped) == (2000, True)


def test_many_rows_of_few_groups_are_little_evidence():
    with pytest.warns(UnmetTargetWarning, match="149 error-free groups, and there are 100 groups"):
        rule_for_risk(range(800), np.zeros(800), 0.02, confidence=0.95, groups=np.arange(800) // 8)


def test_without_confidence_groups_count_equally_too():
    scores, errors, groups = [1] * 9 + [2], [0] * 9 + [1], [0] * 9 + [1]
    assert rule_for_risk(scores, errors, 0.2, confidence=None) == Rule(np.inf)
    assert as_numbers(
        rule_for_risk(scores, errors, 0.2, confidence=None, groups=groups)
    ) == pytest.approx((2, 0.25))
