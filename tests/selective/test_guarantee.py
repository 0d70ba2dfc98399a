import itertools
import re
import warnings

import numpy as np
import pytest
from scipy import special, stats

from solver.selective import Rule, UnmetTargetWarning, rule_for_risk
from solver.selective._certifying import passing_cuts, plan_shares
from solver.selective._p_values import ERRORS, LossRange
from solver.selective._ranking import Ranking
from tests.selective import naive


def certify(scores, losses, risk=0.02, **options):
    return rule_for_risk(scores, losses, risk, **options)


def widest_cut(ranking, risk, level):
    return passing_cuts(ranking, ERRORS, risk, level).max(initial=0)


def sample(rows, seed=0):
    rng = np.random.default_rng(seed)
    scores = rng.random(rows)
    return scores, 1.0 * (rng.random(rows) < 0.5 * scores**4)


@pytest.mark.parametrize("clean_first", [True, False])
def test_1000_equal_scores_with_200_errors_certify_nothing(clean_first):
    errors = np.arange(1000) >= 800 if clean_first else np.arange(1000) < 200
    with pytest.warns(UnmetTargetWarning, match="rejects everything") as caught:
        assert certify(np.zeros(1000), errors) == Rule(-np.inf)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("options", [{}, {"max_loss": 1}])
@pytest.mark.parametrize("tie_length", [1, 7, 5000])
def test_error_free_rows_are_all_accepted_from_149_on(tie_length, options):
    for rows in [*range(149, 160), *range(295, 305), 700, 5000]:
        assert certify(np.arange(rows) // tie_length, np.zeros(rows), **options) == Rule(np.inf)
    with pytest.warns(UnmetTargetWarning, match="at least 149 error-free rows, and there are 148"):
        assert certify(np.arange(148) // tie_length, np.zeros(148), **options) == Rule(-np.inf)


@pytest.mark.parametrize("rows", [400, 5000, 100_000])
def test_a_constant_score_gets_the_whole_level_of_one_exact_test(rows):
    tolerated = stats.binom.ppf(0.05, rows, 0.02) - 1
    assert certify(np.zeros(rows), np.arange(rows) < tolerated) == Rule(np.inf)
    with pytest.warns(UnmetTargetWarning):
        assert certify(np.zeros(rows), np.arange(rows) <= tolerated) == Rule(-np.inf)


@pytest.mark.parametrize(("below", "above"), [(0, 0), (2, 0), (5, 0), (0, 10), (5, 5)])
def test_50_equal_scores_with_4_errors_are_certified_among_a_few_others(below, above):
    scores = np.concatenate([np.arange(below), np.full(50, 10), 20 + np.arange(above)])
    errors = np.concatenate([np.zeros(below), np.arange(50) < 4, np.ones(above)])
    assert certify(scores, errors, 0.2).accept([10]).all()


@pytest.mark.parametrize(
    ("rows", "risk", "below"), [(20, 0.3, 2), (30, 0.3, 2), (50, 0.2, 5), (100, 0.1, 10)]
)
def test_a_tie_above_a_few_rows_gets_two_thirds_of_the_level(rows, risk, below):
    errors = np.arange(rows)[::-1] < stats.binom.ppf(0.05 * 2 / 3, rows, risk) - 1
    assert certify(np.minimum(np.arange(rows), below), errors, risk) == Rule(np.inf)


@pytest.mark.parametrize(("risk", "part"), [(0.05, 0.99), (0.1, 0.9), (0.2, 0.65), (0.5, 0.5)])
def test_a_small_tie_of_all_rows_gets_most_of_the_level_of_one_exact_test(risk, part):
    for rows in range(round(4 / risk), round(40 / risk), round(0.7 / risk)):
        errors = np.arange(rows) < stats.binom.ppf(0.05 * part, rows, risk) - 1
        assert certify(np.zeros(rows), errors, risk) == Rule(np.inf)


def test_a_long_tie_is_certified_whatever_lies_around_it():
    scores = np.concatenate([np.arange(10), np.full(1200, 50), 100 + np.arange(790)])
    errors = (scores > 50) | (np.arange(2000) % 100 == 99)
    assert certify(scores, errors).accept([50, 109]).tolist() == [True, False]


def test_errors_among_the_lowest_scores_do_not_block_the_rest():
    assert certify(range(5000), np.arange(5000) < 60) == Rule(np.inf)


def test_infinite_scores_neither_count_nor_are_accepted():
    scores, losses = sample(2000)
    padded = np.append(scores, np.full(5000, np.inf)), np.append(losses, np.zeros(5000))
    assert certify(*padded) == certify(scores, losses)
    assert certify(np.full(200, -np.inf), np.zeros(200)) == Rule(np.inf)


@pytest.mark.parametrize("options", [{}, {"max_loss": 1}])
def test_the_rule_cuts_between_ties_in_any_row_order(options):
    scores, losses = sample(3000)
    scores = scores.round(2)
    rule = certify(scores, losses, **options)
    assert 0.4 < rule.threshold < 0.7
    assert rule.tie_probability == 0
    for order in (np.argsort(losses), np.argsort(-losses), np.arange(3000)[::-1]):
        assert certify(scores[order], losses[order], **options) == rule


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("strays", [(0, 0), (0, 3), (2, 1)])
def test_rounding_cannot_carry_an_untested_tie_over_the_threshold(dtype, strays):
    """A matrix product gives the same row other last bits in another place of a batch."""
    good, bad = dtype(0.01), dtype(0.3)
    rounded = bad - 2 * np.spacing(bad)
    scores = np.repeat([good, rounded, bad - np.spacing(bad), bad], [1000, *strays, 1000])
    rule = certify(scores, np.arange(len(scores)) >= 1700)
    assert rule.accept([np.nextafter(good, dtype(1)), rounded]).tolist() == [True, False]


def test_scores_that_are_close_but_no_tie_are_all_used():
    scores, losses = sample(3000)
    scores = scores.round(2)
    close = 1e9 + scores
    np.testing.assert_array_equal(
        certify(close, losses).accept(close), certify(scores, losses).accept(scores)
    )


@pytest.mark.parametrize(("good", "bad"), [(-np.inf, 0), (1, 1 + 2**-52), (1e308, 1.7e308)])
def test_the_threshold_parts_scores_that_have_no_middle(good, bad):
    rule = certify(np.repeat([good, bad], 500), np.arange(1000) >= 500)
    assert rule.acceptance_probability([good, bad]).tolist() == [1, 0]


def test_the_procedure_is_the_documented_one():
    rng, found = np.random.default_rng(0), set()
    for _ in range(120):
        rows, risk = rng.integers(40, 400), rng.uniform(0.1, 0.5)
        scores = np.floor(rng.random(rows) ** rng.uniform(0.3, 3) * rng.choice([2, 5, 20, 1e6]))
        errors = 1.0 * (rng.random(rows) < risk * rng.uniform(0.1, 1.2, 5)[scores.astype(int) % 5])
        expected = naive.passing_cuts(
            scores, errors, risk, plan_shares(int(rows), ERRORS, risk, 0.1)
        )
        assert passing_cuts(Ranking.of(scores, errors), ERRORS, risk, 0.1).tolist() == expected
        found.add("none" if not expected else "all" if expected[-1] == rows else "some")
    assert found == {"none", "some", "all"}


@pytest.mark.parametrize("two_valued", [True, False])
def test_the_shares_and_their_reserves_never_exceed_the_level(two_valued):
    for rows, risk, level in itertools.product([300, 1001, 10**8], [0.02, 0.9], [0.05, 0.99]):
        shares = plan_shares(rows, LossRange(0, 1, two_valued), risk, level)
        assert sum(share.level + share.reserve for share in shares) == pytest.approx(level)
        assert all(1 <= share.start < rows for share in shares)


def test_the_exact_error_probability_stays_below_the_level():
    """Weigh every possible sample of 10 rows on 3 scores, under many distributions."""
    rows, risk, confidence = 10, 0.5, 0.7
    samples = np.array(list(itertools.combinations_with_replacement(range(6), rows)))
    rankings = [Ranking.of(cells // 2, cells % 2) for cells in samples]
    # How many of the three scores each sample's rule accepts.
    accepted = np.array(
        [
            np.append(ranking.scores, 3)[kept] if kept else 0
            for ranking in rankings
            for kept in [widest_cut(ranking, risk, 1 - confidence)]
        ],
        dtype=int,
    )
    counts = (samples[:, :, None] == np.arange(6)).sum(axis=1)
    log_ways = special.gammaln(rows + 1) - special.gammaln(counts + 1).sum(axis=1)
    rng, worst = np.random.default_rng(0), 0.0
    for _ in range(3000):
        mass, rates = (
            rng.dirichlet([0.7] * 3),
            np.clip(risk + rng.normal(0, 0.3, 3), 1e-9, 1 - 1e-9),
        )
        # The hard distributions have a threshold that is only just over the target.
        over = np.cumsum(mass * (rates - risk))
        j = rng.integers(3)
        rates[j] = np.clip(rates[j] + (1e-9 - over[j]) / mass[j], 1e-9, 1 - 1e-9)
        broken = np.append(False, np.cumsum(mass * (rates - risk)) > 0)
        chances = np.column_stack([mass * (1 - rates), mass * rates]).ravel()
        worst = max(worst, np.exp(log_ways + counts @ np.log(chances)) @ broken[accepted])
    assert 0.5 * (1 - confidence) < worst <= 1 - confidence


@pytest.mark.parametrize(("rows", "risk"), [(50, 0.2), (30, 0.5), (80, 0.1)])
def test_bad_rows_that_may_hide_below_a_long_tie_do_not_break_the_level(rows, risk):
    """Sum exactly over the samples from two scores, whose risk together is just over the target."""
    cells, accepted = [], []
    for low, low_errors, errors in itertools.product(range(9), range(9), range(rows // 2)):
        if low_errors <= low:
            ranking = Ranking.of(
                np.arange(rows) >= low,
                np.append(np.arange(low) < low_errors, np.arange(rows - low) < errors),
            )
            cells.append([low_errors, low - low_errors, errors, rows - low - errors])
            accepted.append(widest_cut(ranking, risk, 0.05) > 0)
    chances = []
    for mass, rate in itertools.product([0.001, 0.01, 0.03, 0.06, 0.09], [risk, 0.7, 0.99]):
        bad = mass * rate
        truth = [bad, mass - bad, risk - bad, 1 - mass - risk + bad]
        chances.append(stats.multinomial.pmf(cells, rows, truth) @ accepted)
    assert 0.01 < max(chances) <= 0.05


def test_two_loss_values_get_the_exact_test_in_any_unit():
    scores, errors = sample(5000)
    exact = certify(scores, errors)
    assert certify(scores, 50 * errors, 1, loss_values=[[0, 50], [50, 0]]) == exact
    assert certify(scores, 2 + 50 * errors, 3, loss_values={2, 52}) == exact


def test_the_declaration_chooses_the_test_and_the_sample_does_not():
    scores, errors = sample(5000)
    bounded = certify(scores, errors, max_loss=1)
    assert 0.5 < bounded.threshold < certify(scores, errors).threshold
    assert certify(scores, errors, loss_values=[0, 0.5, 1]) == bounded
    assert certify(scores, 8 * errors, 0.16, max_loss=8) == bounded


def test_a_rare_large_loss_that_the_sample_may_hide_is_paid_for():
    with pytest.warns(UnmetTargetWarning, match="at least 14,978 error-free rows"):
        assert certify(range(5000), np.zeros(5000), max_loss=100) == Rule(-np.inf)


def test_a_target_that_no_loss_can_exceed_needs_no_evidence():
    assert certify([0], [3], 3, max_loss=3) == Rule(np.inf)
    assert certify([0], [0], 0, loss_values=[0]) == Rule(np.inf)


def test_a_risk_of_zero_is_never_certified():
    with pytest.warns(UnmetTargetWarning, match="No number of rows"):
        assert certify(range(1000), np.zeros(1000), 0) == Rule(-np.inf)


@pytest.mark.parametrize("risk", [5e-324, 1e-18, 1 - 1e-16])
@pytest.mark.parametrize("confidence", [1e-300, 0.5, 1 - 1e-16])
@pytest.mark.parametrize("max_loss", [None, 1])
def test_extreme_targets_give_a_sound_rule(risk, confidence, max_loss):
    with warnings.catch_warnings(action="ignore", category=UnmetTargetWarning):
        rule = rule_for_risk(*sample(300), risk, confidence=confidence, max_loss=max_loss)
    if confidence >= 0.5:
        assert rule == Rule(np.inf if risk > 0.5 else -np.inf)


@pytest.mark.parametrize(("scale", "options"), [(1, {}), (700, {"max_loss": 1000})])
@pytest.mark.parametrize("rows", [20, 300, 3000])
def test_the_risk_in_the_warning_can_be_certified_and_much_less_cannot(rows, scale, options):
    rng = np.random.default_rng(0)
    scores, losses = rng.random(rows), scale * (rng.random(rows) < 0.1)
    with pytest.warns(UnmetTargetWarning) as caught:
        certify(scores, losses, 0.02 * scale, **options)
    best = float(re.search(r"could certify is about (.+)\.$", str(caught[0].message))[1])
    assert certify(scores, losses, best, **options).accept(scores).any()
    with pytest.warns(UnmetTargetWarning):
        certify(scores, losses, 0.9 * best, **options)


@pytest.mark.parametrize(
    ("losses", "options", "message"),
    [
        ([0, 0.5], {}, "losses must be 0 or 1.*max_loss.*row 1 is 0.5"),
        ([0, 3], {"max_loss": 2}, "losses must be at most max_loss=2.0, but row 1 is 3.0"),
        ([0, 1], {"loss_values": [0, 2]}, "losses must be among loss_values, but row 1"),
        ([0, 1], {"loss_values": [0, 1, -1]}, "loss_values must not be negative"),
        ([0, 1], {"loss_values": [0, 1], "max_loss": 1}, "not both"),
        ([0, 0], {"max_loss": 0}, "max_loss must be greater than 0"),
        ([0, 0], {"max_loss": np.inf}, "max_loss must be finite"),
        ([0, 0], {"confidence": 95}, "confidence must be less than 1"),
        ([0, 0], {"confidence": 0}, "confidence must be greater than 0"),
    ],
)
def test_bad_declarations_are_refused(losses, options, message):
    # The second row is never accepted, but its loss still shows the declaration to be wrong.
    with pytest.raises(ValueError, match=message):
        rule_for_risk([0, np.inf], losses, 0.1, **{"confidence": 0.9, **options})
