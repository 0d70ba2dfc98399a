import datetime
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from solver.selective import Rule, RuleSet, UnmetTargetWarning, rule_for_risk, rules_for_risk


def traffic(sizes, seed=0):
    rng = np.random.default_rng(seed)
    by = rng.permutation(np.repeat(list(sizes), list(sizes.values())))
    scores = rng.random(len(by))
    return scores, rng.random(len(by)) < 0.5 * scores**4, by


def certificates(rules):
    return [rule.certificate for rule in rules.rules.values()]


def test_segments_that_can_pass_split_the_level_and_the_others_are_told_their_need():
    scores, errors, by = traffic({"a": 3000, "b": 2000, "c": 190, "d": 3})
    with pytest.warns(UnmetTargetWarning, match="2 of 4.*'c' has 190 rows and needs.* 203") as got:
        rules = rules_for_risk(scores, errors, 0.02, by=by, confidence=0.95)
    assert got[0].filename == __file__
    for name in "ab":
        alone = rule_for_risk(scores[by == name], errors[by == name], 0.02, confidence=0.975)
        assert rules.rules[name] == alone
    assert [c.level for c in certificates(rules)] == pytest.approx([0.025, 0.025, 0, 0])
    assert {c.confidence for c in certificates(rules)} == {0.95}
    assert rules.rows_needed == {"c": 203, "d": 203}
    assert rules.accept([0, 0, 0, -np.inf], ["a", "b", "c", "new"]).tolist() == [1, 1, 0, 0]
    lines = str(rules).splitlines()
    assert lines[0].startswith("Certified in 2 of 4 segments, all at once with 95% confidence.")
    assert lines[4].split() == ["c", "190", "0%", "-", "2%", "-inf", "needs", "at", "least", "203"]


def test_the_stated_need_is_enough():
    by = np.repeat(["a", "b", "c"], [3000, 2000, 203])
    rules = rules_for_risk(range(len(by)), np.zeros(len(by)), 0.02, by=by, confidence=0.95)
    assert set(rules.rules.values()) == {Rule(np.inf)}


def test_a_hopeless_segment_keeps_its_part_of_the_level():
    scores, errors, by = traffic({0: 2000, 1: 2000})
    with pytest.warns(UnmetTargetWarning, match="1 has 2,000 rows, with too many errors"):
        rules = rules_for_risk(scores, errors | (by == 1), 0.02, by=by, confidence=0.95)
    assert [c.level for c in certificates(rules)] == pytest.approx([0.025, 0.025])


@pytest.mark.parametrize("mapping", [dict, pd.Series])
def test_each_segment_may_have_its_own_target(mapping):
    scores, errors, by = traffic({"lax": 60, "strict": 3000})
    targets = mapping({"strict": 0.01, "lax": 0.4, "absent": 0.1})
    with pytest.warns(UnmetTargetWarning, match="'absent' has 0 rows and needs at least 39"):
        rules = rules_for_risk(scores, errors, targets, by=by, confidence=0.95)
    assert {name: rule.certificate.risk for name, rule in rules.rules.items()} == dict(targets)
    assert rules.accept([0.8, 0.8], ["lax", "strict"]).tolist() == [True, False]


def test_without_confidence_each_target_is_met_exactly_on_these_rows():
    scores, errors, by = traffic({1: 500, 2: 300})
    rules = rules_for_risk(scores, errors, 0.03, by=by, confidence=None)
    accepted = rules.acceptance_probability(scores, by)
    for segment in (1, 2):
        assert np.average(errors, weights=accepted * (by == segment)) == pytest.approx(0.03)
    assert "no guarantee" in str(rules)


def test_a_group_that_spans_segments_is_tested_once():
    groups, by = np.arange(4000) // 2, np.arange(4000) % 2
    rules = rules_for_risk(groups, np.zeros(4000), 0.02, by=by, groups=groups, confidence=0.95)
    assert sum(c.n_rows for c in certificates(rules)) == 2000


def test_rules_certified_apart_do_not_claim_to_hold_together():
    rule = rule_for_risk(range(200), np.zeros(200), 0.02, confidence=0.95)
    assert "all at once with 85% confidence" in str(RuleSet(dict.fromkeys("abc", rule)))


@pytest.mark.parametrize(
    "names",
    [
        ["1", "é\n"],
        [2**60, 2**60 + 1],
        [False, True],
        [("a", 1), ("a", 2)],
        [0.5, 1.0],
        [datetime.date(2020, 1, day) for day in (1, 2)],
    ],
)
def test_saving_keeps_the_segments_types_and_the_certificates(names, tmp_path):
    by = [names[0]] * 200 + [names[1]] * 5
    with pytest.warns(UnmetTargetWarning):
        rules = rules_for_risk(range(205), np.zeros(205), 0.02, by=by, confidence=0.95)
    rules.save(tmp_path / "rules.json")
    json.dumps(rules.to_dict(), allow_nan=False)
    for other in (RuleSet.load(tmp_path / "rules.json"), pickle.loads(pickle.dumps(rules))):
        assert (other, certificates(other)) == (rules, certificates(rules))
        assert other.accept([0, 0], names).tolist() == [True, False]
    with pytest.raises(ValueError, match="not a saved rule of"):
        Rule.load(tmp_path / "rules.json")


@pytest.mark.parametrize("unit", [1.0, pd.Timedelta(days=1)])
def test_bands_of_pandas_cut_are_saved(unit, tmp_path):
    scores, errors, by = traffic({1: 1000, 2: 1000})
    start = 0 if unit == 1 else pd.Timestamp("2020-01-01")
    bands = pd.cut(start + pd.Series(by) * unit, 2)
    rules = rules_for_risk(scores, errors, 0.05, by=bands, confidence=0.95)
    rules.save(tmp_path / "rules.json")
    loaded = RuleSet.load(tmp_path / "rules.json")
    assert list(loaded.rules) == list(bands.cat.categories)
    assert 0 < loaded.accept(scores, bands).sum() == rules.accept(scores, bands).sum()


def test_version_1_files_stay_readable():
    rules = RuleSet.load(Path(__file__).with_name("rule_set_version_1.json"))
    assert rules == RuleSet({"a": Rule(np.inf), "b": Rule(-np.inf)}, {"b": 183})
    assert rules.rules["a"].certificate.n_accepted == 200


def test_an_empty_batch_gives_an_empty_mask():
    assert RuleSet({"a": Rule(1)}).accept([], []).shape == (0,)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rules_for_risk([1], [0], {"a": 0.1}, by=[0]), ValueError, "no target for.* 0 of"),
        (lambda: rules_for_risk([1], [0], {0: -1}, by=[0]), ValueError, r"risk\[0\] must be at"),
        (lambda: rules_for_risk([1], [0], 0.1, by=[0, 1]), ValueError, "by has 2 rows"),
        (lambda: rules_for_risk([1], [0], 0.1, by=[np.nan]), ValueError, "by has NaN"),
        (lambda: RuleSet({"a": 0.5}), TypeError, "rules must be a dict with a Rule"),
        (lambda: RuleSet({"a": Rule(1)}).accept([0], [1]), TypeError, "by holds labels such as 1"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_segment_whose_scores_are_infinite_is_told_so():
    with pytest.warns(UnmetTargetWarning, match="500 rows and needs at least 59 .* score of .inf"):
        rules_for_risk(np.full(500, np.inf), np.zeros(500), 0.05, by=[0] * 500, confidence=0.95)
