"""Auditing a guard on later traffic, and renewing it from that traffic's labels."""

import functools
from pathlib import Path

import numpy as np
import pytest

from solver.guard import Guard
from solver.selective import UnmetTargetWarning, rule_for_risk
from tests.guard.logs import RISK, feature_log, fitted, make_log, rows_of

LATER, LOSSES = feature_log(6000, seed=3)
IS_SAMPLED = np.arange(6000) % 3 == 0


@functools.cache
def first_guard():
    inputs, losses = feature_log(1000)
    return Guard.fit(**inputs, losses=losses, risk=0.05)


def only(is_labelled, losses=LOSSES):
    return np.where(is_labelled, losses, np.nan)


def test_an_audit_takes_missing_labels_and_notices_drift():
    guard, (inputs, labels) = fitted("Learned"), make_log(3000, seed=3)
    sampled = [int(label) if row % 2 else None for row, label in enumerate(labels)]
    calm, decision = guard.audit(**inputs, labels=sampled), guard.decide(**inputs)
    errors = (decision.predictions != labels)[1::2][decision.accepted[1::2]]
    assert (calm.alarm, calm.coverage_alarm) == (False, False)
    assert calm.risk == pytest.approx(errors.mean())
    assert guard.audit(**inputs | {"embeddings": inputs["embeddings"][::-1]}).coverage_alarm


@pytest.mark.parametrize("share", [0.25, 1])
def test_new_classes_raise_the_alarm(share):
    inputs, labels = make_log(1000, seed=3)
    assert (
        fitted("Learned")
        .audit(**inputs, labels=np.where(np.arange(1000) % 4 < 4 * share, 7, labels))
        .alarm
    )


def test_the_coverage_alarm_counts_capped_and_unlabelled_rows():
    guard = first_guard()
    accepted, (again, _) = guard.decide(**LATER).accepted, feature_log(20_000, seed=4)
    renewed = guard.calibrate(**LATER, losses=only(accepted & IS_SAMPLED))
    for each in (guard, renewed):
        assert each.audit(**again).coverage_alarm is False
        assert each.audit(**rows_of(LATER, accepted)).coverage_alarm


def test_groups_cannot_be_left_out_later():
    inputs, losses = feature_log(3000)
    guard = Guard.fit(**inputs, losses=losses, groups=np.arange(3000) // 2, risk=RISK)
    for method in (guard.audit, guard.calibrate):
        with pytest.raises(ValueError, match="groups"):
            method(**LATER, losses=LOSSES)
    # Each group's row is drawn from all its rows, so only a third of the draws has a label.
    new_groups = 1500 + np.arange(6000) // 3
    renewed = guard.calibrate(**LATER, losses=only(IS_SAMPLED), groups=new_groups)
    assert renewed.to_dict()["n_certified"] == pytest.approx(2000 / 3, rel=0.1)


def test_after_an_alarm_the_audits_labels_renew_the_guarantee():
    guard, before = first_guard(), first_guard().decide(**LATER)
    is_marginal = before.uncertainty > np.quantile(before.uncertainty[before.accepted], 0.7)
    drifted = np.maximum(LOSSES, is_marginal & (np.random.default_rng(0).random(6000) < 0.4))
    sample = only(before.accepted & IS_SAMPLED, drifted)
    assert guard.audit(**LATER, losses=sample).alarm
    renewed = guard.calibrate(**LATER, losses=sample)
    after = renewed.decide(**LATER)
    assert np.array_equal(after.uncertainty, before.uncertainty)
    assert np.array_equal(guard.decide(**LATER).accepted, before.accepted)
    assert drifted[after.accepted].mean() <= 0.05
    assert 0.6 * before.accepted.mean() < after.accepted.mean() < before.accepted.mean()
    figures = renewed.to_dict()
    assert figures["coverage"] == after.accepted.mean()
    assert figures["n_certified"] == (~np.isnan(sample)).sum()
    assert figures["n_taught"] == guard.to_dict()["n_taught"]


def test_risk_and_confidence_may_change():
    renewed = first_guard().calibrate(**LATER, losses=LOSSES, risk=0.02, confidence=0.9)
    uncertainty = renewed.decide(**LATER).uncertainty
    assert renewed.rule == rule_for_risk(uncertainty, LOSSES, 0.02, confidence=0.9)
    later, losses = feature_log(2000, seed=8)
    kept = renewed.calibrate(**later, losses=losses).rule.certificate
    assert (kept.risk, kept.confidence) == (0.02, 0.9)


def test_no_score_above_the_highest_labelled_one_is_accepted_in_any_segment():
    inputs, losses = feature_log(2000)
    risks, by = {0: 0.1, 1: 0.2}, np.arange(6000) % 2
    guard = Guard.fit(**inputs, losses=losses, by=by[:2000], risk=risks)
    uncertainty = guard.decide(**LATER, by=by).uncertainty
    is_labelled = uncertainty <= np.quantile(uncertainty, [0.2, 0.4])[by]
    renewed = guard.calibrate(**LATER, by=by, losses=only(is_labelled, 0))
    assert np.array_equal(renewed.decide(**LATER, by=by).accepted, is_labelled)
    assert {name: rule.certificate.risk for name, rule in renewed.rule.rules.items()} == risks


def test_labels_that_part_a_tie_or_favour_some_scores_are_refused():
    certainty = np.repeat([3, 2, 1], [200, 1000, 800])
    guard = Guard.fit(certainty=certainty, losses=certainty == 1, risk=0.05)
    rows = np.arange(2000)
    for is_labelled in (rows < 300, (certainty == 1) | (rows % 10 == 0)):
        with pytest.raises(ValueError, match="no random draw"):
            guard.calibrate(certainty=certainty, losses=only(is_labelled, 0))
    whole = guard.calibrate(certainty=certainty, losses=only(rows < 200, 0))
    assert whole.decide(certainty=[3, 2]).accepted.tolist() == [True, False]


def test_rows_that_taught_cannot_certify():
    inputs, losses = feature_log(1000)
    with pytest.raises(ValueError, match="fitted on"):
        first_guard().calibrate(**inputs, losses=losses)


def test_a_guard_without_a_guarantee_can_get_one():
    inputs, losses = feature_log(500)
    guard = Guard.fit(**inputs, losses=losses, coverage=0.8)
    with pytest.raises(ValueError, match="risk is needed"):
        guard.calibrate(**LATER, losses=LOSSES)
    with pytest.raises(ValueError, match="no row has one"):
        guard.calibrate(**LATER, losses=only(False), risk=0.05)
    with pytest.warns(UnmetTargetWarning):
        guard.calibrate(**LATER, losses=only(np.arange(6000) < 5), risk=0.05)
    assert guard.calibrate(**LATER, losses=LOSSES, risk=0.05).rule.certificate.confidence == 0.95


def test_a_guard_of_version_1_can_be_renewed():
    guard = Guard.load(Path(__file__).parent / "version_1" / "Learned.guard")
    inputs, labels = make_log(1000, seed=6)
    renewed = guard.calibrate(**inputs, labels=labels)
    assert np.array_equal(renewed.decide(**inputs).uncertainty, guard.decide(**inputs).uncertainty)
    assert renewed.rule.certificate.n_rows == 1000


def grouped_guard():
    certainty = np.linspace(0, 1, 2000)
    return Guard.fit(certainty=certainty, losses=certainty < 0.5, groups=range(2000), risk=RISK)


def test_labels_that_favour_small_groups_are_refused():
    groups = np.repeat(np.arange(600), np.tile([1, 10], 300))
    certainty = np.random.default_rng(0).random(len(groups))
    one_of_each = only(np.diff(groups, prepend=-1) > 0, 0)
    with pytest.raises(ValueError, match="group size"):
        grouped_guard().calibrate(certainty=certainty, losses=one_of_each, groups=groups)


def test_groups_must_come_with_their_rejected_rows():
    certainty = np.random.default_rng(0).uniform(0.6, 1, 1000)
    with pytest.raises(ValueError, match="only accepted rows"):
        grouped_guard().calibrate(
            certainty=certainty, losses=np.zeros(1000), groups=np.arange(1000) // 5
        )


def test_the_fitted_log_is_recognized_although_its_rows_are_of_few_kinds():
    rng = np.random.default_rng(0)
    kinds, losses = rng.choice(list("abcdefgh"), 3000), 1.0 * (rng.random(3000) < 0.02)
    guard = Guard.fit(features=kinds[:1000], losses=losses[:1000], coverage=0.5)
    with pytest.raises(ValueError, match="about 33% of the labelled rows"):
        guard.calibrate(features=kinds, losses=losses, risk=RISK)
    assert (
        guard.calibrate(features=kinds[1000:], losses=losses[1000:], risk=RISK).rule.threshold > -9
    )


@pytest.mark.parametrize("method", ["fit", "calibrate"])
@pytest.mark.parametrize(("repeated_rate", "other_rate"), [(0.6, 0.0), (0.0, 0.11)])
def test_a_rule_must_pass_with_and_without_rows_among_the_examples(
    method, repeated_rate, other_rate
):
    """Their errors count if examples recur, and their successes do not if they leaked."""
    rng = np.random.default_rng(0)
    kinds = rng.integers(3, size=6000)
    embeddings, logits = (
        4 * np.eye(3, 16)[kinds] + rng.normal(size=(6000, 16)),
        np.eye(3)[kinds] * 3,
    )
    options = {"examples": (embeddings[:3000], kinds[:3000]), "risk": RISK}

    def log(rows, rates):
        is_wrong = rng.random(len(rows)) < rates
        return {
            "logits": logits[rows],
            "embeddings": embeddings[rows],
            "labels": (kinds[rows] + is_wrong) % 3,
        }

    guard, rows = Guard.fit(**log(np.arange(3000, 3500), 0), **options), np.r_[:200, 4000:4300]
    mixed = log(rows, np.where(rows < 3000, repeated_rate, other_rate))
    with pytest.warns(UnmetTargetWarning):
        new = Guard.fit(**mixed, **options) if method == "fit" else guard.calibrate(**mixed)
    assert "200 labelled rows are among the examples" in " ".join(str(new).split())


def topics_log(n_rows, seed):
    """Most of its rows recur, so a sketch of single rows says little."""
    rng = np.random.default_rng(seed)
    certainty, topic = rng.integers(5, size=n_rows) * 1.0, rng.integers(150, size=n_rows)
    losses = rng.logistic(size=n_rows) < np.sin(topic) - certainty / 2 - 1
    return {"certainty": certainty, "features": np.char.add("t", topic.astype(str))}, losses


@pytest.mark.parametrize("n_rows", [1500, 9000])
def test_the_fitted_log_is_recognized_in_another_order(n_rows):
    (inputs, losses), (new, new_losses) = topics_log(n_rows, 0), topics_log(n_rows, 1)
    guard = Guard.fit(**inputs, losses=losses, coverage=0.7)
    order = np.random.default_rng(0).permutation(n_rows)
    for rows in [order] + [order[100:]] * (n_rows == 1500):
        with pytest.raises(ValueError, match="rows that the guard was fitted on"):
            guard.calibrate(**rows_of(inputs, rows), losses=losses[rows], risk=0.12)
    assert guard.calibrate(**new, losses=new_losses, risk=0.12).decide(**new).accepted.any()


def test_groups_that_taught_are_no_evidence_when_they_come_back():
    (inputs, losses), ids = feature_log(2000), np.arange(6000) // 3
    guard = Guard.fit(**inputs, losses=losses, groups=np.arange(2000), risk=0.05)
    n_taught = guard.to_dict()["n_taught"]
    for groups in (ids, ids * 1.0, ids.astype(str)):
        counted = guard.calibrate(**LATER, losses=LOSSES, groups=groups).rule.certificate.n_rows
        assert 0.8 * (2000 - n_taught) < counted <= 2000 - n_taught
    fresh = guard.calibrate(**LATER, losses=LOSSES, groups=ids + 2000)
    assert fresh.rule.certificate.n_rows == 2000
    taught_by_all = Guard.fit(**inputs, losses=losses, groups=np.arange(2000), coverage=0.5)
    with pytest.raises(ValueError, match="groups are ones that taught"):
        taught_by_all.calibrate(**LATER, losses=LOSSES, groups=ids, risk=0.05)


def test_a_certainty_that_is_reversed_later_is_refused():
    certainty = np.random.default_rng(0).random(1000)
    losses = np.random.default_rng(1).random(1000) > certainty**0.3
    guard = Guard.fit(certainty=certainty, losses=losses, risk=0.2)
    with pytest.raises(ValueError, match="reversed"):
        guard.calibrate(certainty=1 - certainty, losses=losses)


@pytest.mark.parametrize("blank", ["", "nan", "null"])
def test_a_blank_prediction_is_no_answer_and_makes_no_class_of_blank_labels(blank):
    labels, certainty = np.tile(np.array(["a", "b"], object), 200), np.linspace(0, 1, 400)
    guard = Guard.fit(labels=labels, predictions=labels, certainty=certainty, risk=0.05)
    assert guard.decide(predictions=["a", blank], certainty=[1, 1]).accepted.tolist() == [1, 0]
    later = {"predictions": np.append(blank, labels[1:]), "certainty": certainty}
    partial = np.where(np.arange(400) % 2, labels, blank)
    assert guard.audit(**later, labels=partial).risk == 0
    assert guard.calibrate(**later, labels=partial).rule.certificate.n_rows == 200
    # Where fitting has certified it, it is an answer like any other.
    guard = Guard.fit(losses=np.zeros(400), **later, risk=0.05)
    assert guard.decide(predictions=[blank], certainty=[1])
    assert not guard.decide(predictions=["None"], certainty=[1])
