import copy
import dataclasses
import pickle
from pathlib import Path

import numpy as np
import pytest

from solver.selective import (
    RiskCertificate,
    Rule,
    RuleSet,
    UnmetTargetWarning,
    rule_for_coverage,
    rule_for_risk,
)

SCORES = np.append(np.arange(990), np.full(10, np.inf))
ERRORS = (np.arange(1000) >= 800) | (np.arange(1000) == 500)
RULE = rule_for_risk(SCORES, ERRORS, 0.02)


def test_the_certificate_holds_the_target_and_the_evidence():
    accepted = RULE.accept(SCORES)
    assert 800 <= accepted.sum() < 820
    assert RULE.certificate == RiskCertificate(
        risk=0.02,
        confidence=0.95,
        n_rows=1000,
        n_accepted=accepted.sum(),
        observed_risk=ERRORS[accepted].mean(),
        test="binomial",
        min_loss=0,
        max_loss=1,
        grouped=False,
        level=1 - 0.95,
    )


def test_it_reads_well_and_never_rounds_the_promise():
    rule = rule_for_risk(range(5000), np.zeros(5000), 0.02049, confidence=0.99995)
    assert str(rule.certificate).splitlines() == [
        "Certified: a selective risk of at most 2.049% with 99.995% confidence.",
        "Evidence: of 5,000 rows, the rule accepts 5,000 (100%), at an observed risk of 0%.",
        "Test: binomial, for losses from 0 to 1, at level 5e-05.",
    ]
    costs = rule_for_risk(range(500), np.full(500, 0.5), 2, confidence=0.9, max_loss=10)
    assert "at most 2 with 90% confidence" in str(costs.certificate)
    assert costs.certificate.test == "betting"


def test_a_rule_that_rejects_everything_remembers_what_was_asked():
    with pytest.warns(UnmetTargetWarning):
        certificate = rule_for_risk([1], [0], 0.02, confidence=0.95).certificate
    assert (certificate.risk, certificate.n_accepted, certificate.observed_risk) == (0.02, 0, None)
    assert "was not certified" in str(certificate)


def test_rules_without_a_guarantee_have_none():
    old = Rule.load(Path(__file__).with_name("rule_version_1.json"))
    for rule in (
        old,
        Rule(1),
        rule_for_risk(SCORES, ERRORS, 0.02, confidence=None),
        rule_for_coverage(SCORES, 0.5),
    ):
        assert rule.certificate is None


def test_a_certified_rule_compares_and_prints_as_its_two_numbers():
    bare = Rule(RULE.threshold)
    assert (RULE, hash(RULE), repr(RULE), str(RULE)) == (bare, hash(bare), repr(bare), str(bare))


def test_a_moved_threshold_does_not_inherit_the_guarantee():
    assert dataclasses.replace(RULE, threshold=2000).certificate is None
    with pytest.raises(AttributeError):
        Rule(2000).certificate = RULE.certificate


def test_every_kind_of_copy_keeps_the_certificate(tmp_path):
    RULE.save(tmp_path / "rule.json")
    copies = [Rule.load(tmp_path / "rule.json"), copy.copy(RULE), copy.deepcopy(RULE)]
    copies += [pickle.loads(pickle.dumps(RULE, protocol)) for protocol in (0, 2, 5)]
    for other in copies:
        assert (other, other.certificate) == (RULE, RULE.certificate)


def test_version_2_files_stay_readable_and_a_changed_promise_is_caught(tmp_path):
    saved = Path(__file__).with_name("rule_version_2.json")
    certificate = Rule.load(saved).certificate
    assert (certificate.risk, certificate.n_rows, certificate.test) == (0.02, 1000, "binomial")
    (tmp_path / "rule.json").write_text(saved.read_text().replace('"risk": 0.02', '"risk": 0.01'))
    with pytest.raises(ValueError, match="checksum"):
        Rule.load(tmp_path / "rule.json")


def test_files_that_count_retries_stay_readable():
    here = Path(__file__).parent
    rules = RuleSet.load(here / "rule_set_version_2.json").rules
    for rule in (Rule.load(here / "rule_version_3.json"), rules["a"]):
        certificate = rule.certificate
        assert (certificate.n_rows, certificate.n_copies, certificate.coverage) == (200, 400, 1)
