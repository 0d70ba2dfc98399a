import dataclasses
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from solver._base.files import write_document
from solver.selective import Rule

SAVED_VERSION_1 = Path(__file__).with_name("rule_version_1.json")


def test_accepts_below_rejects_above_and_randomizes_at_the_threshold():
    scores = [-np.inf, 0.9, 1, 1.1, np.inf]
    assert Rule(1, 0.25).acceptance_probability(scores).tolist() == [1, 1, 0.25, 0, 0]
    assert Rule(1, 0).accept(scores).tolist() == [True, True, False, False, False]
    assert Rule(1, 1).accept(scores).tolist() == [True, True, True, False, False]
    assert Rule(np.inf).accept(scores).tolist() == [True, True, True, True, False]
    assert not Rule(-np.inf).accept(scores).any()


def test_float32_scores_are_not_compared_in_float32():
    score = np.float32(0.1)
    assert Rule(np.nextafter(float(score), 1)).accept([score]).all()


@pytest.mark.parametrize("seeded", [int, np.random.default_rng, np.random.RandomState])
def test_ties_are_accepted_at_their_rate_and_reproducibly(seeded):
    scores = np.tile([0, 1, 2], 10_000)
    accepted = Rule(1, 0.3).accept(scores, seeded(0))
    assert accepted[0::3].all()
    assert not accepted[2::3].any()
    assert accepted[1::3].mean() == pytest.approx(0.3, abs=4 * np.sqrt(0.21 / 10_000))
    assert (accepted == Rule(1, 0.3).accept(scores, seeded(0))).all()


def test_an_empty_batch_gives_an_empty_mask():
    accepted = Rule(1, 0.5).accept([])
    assert (accepted.shape, accepted.dtype) == ((0,), bool)


@pytest.mark.parametrize("rule", [Rule(np.inf, 1), Rule(0.5), Rule(-np.inf)])
def test_a_nan_score_raises_and_is_never_accepted(rule):
    for method in (rule.accept, rule.acceptance_probability):
        with pytest.raises(ValueError, match=r"uncertainty has NaN.*row 1"):
            method([0, np.nan])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((np.nan,), ValueError, "threshold must not be NaN"),
        (("1",), TypeError, "threshold must be a real number"),
        ((0, 1.5), ValueError, "tie_probability must be at most 1"),
        ((0, -0.1), ValueError, "tie_probability must be at least 0"),
    ],
)
def test_bad_rules_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        Rule(*arguments)


def test_a_bad_seed_is_refused_even_without_ties():
    with pytest.raises(TypeError, match="random_state"):
        Rule(1).accept([0], "seed")


def test_a_rule_is_an_immutable_value():
    rule = Rule(np.float32(0.5), np.float64(0.25))
    assert repr(rule) == "Rule(threshold=0.5, tie_probability=0.25)"
    assert pickle.loads(pickle.dumps(rule)) == rule
    with pytest.raises(dataclasses.FrozenInstanceError):
        rule.threshold = 1


@pytest.mark.parametrize("rule", [Rule(0.1 + 0.2, 1 / 3), Rule(np.inf), Rule(-np.inf, 1)])
def test_saved_files_are_strict_json_and_lose_no_bit(rule, tmp_path):
    rule.save(tmp_path / "rule.json")
    json.loads((tmp_path / "rule.json").read_text(), parse_constant=pytest.fail)
    assert Rule.load(str(tmp_path / "rule.json")) == rule


def test_version_1_files_stay_readable():
    assert Rule.load(SAVED_VERSION_1) == Rule(0.7310585786300049, 0.125)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.73", "0.93", "checksum"),
        ("}}", "", "damaged"),
        ('"version": 1', '"version": 9', "Upgrade"),
        ("/rule", "/solution", "not a saved rule"),
    ],
)
def test_altered_files_are_refused(old, new, message, tmp_path):
    (tmp_path / "rule.json").write_text(SAVED_VERSION_1.read_text().replace(old, new))
    with pytest.raises(ValueError, match=message):
        Rule.load(tmp_path / "rule.json")


@pytest.mark.parametrize(
    "content",
    [{"threshold": 1}, {"threshold": "nan", "tie_probability": 0}, [1, 0]],
)
def test_well_formed_files_that_hold_no_rule_are_refused(content, tmp_path):
    write_document(tmp_path / "rule.json", "rule", 1, content)
    with pytest.raises(ValueError, match="is damaged"):
        Rule.load(tmp_path / "rule.json")
