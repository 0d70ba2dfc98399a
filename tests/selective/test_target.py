"""What every caller gets from the one `Target`, and what the guard and the estimators ask of it."""

import inspect
import io
import pickle

import numpy as np
import pytest

from solver import plot, selective
from solver.selective import Rule, RuleSet, audit, rule_for_risk, rules_for_risk
from solver.selective._target import Target, check_certainty

RNG = np.random.default_rng(0)
DOUBT, BY = RNG.random(2000), np.arange(2000) % 2
ERRORS = 1.0 * (RNG.random(2000) < 0.5 * DOUBT**4)


def test_a_risk_is_certified_unless_the_caller_declines():
    rule, plain = (rule_for_risk(DOUBT, ERRORS, 0.02, **o) for o in ({}, {"confidence": None}))
    assert (rule.certificate.confidence, plain.certificate) == (0.95, None)
    assert rule.threshold < plain.threshold
    assert rules_for_risk(DOUBT, ERRORS, 0.05, by=BY).rules[0].certificate.confidence == 0.95
    with pytest.raises(ValueError, match=r"row 0 is 0\.63.*max_loss, or confidence=None"):
        rule_for_risk(DOUBT, DOUBT, 0.2)


@pytest.mark.parametrize(
    ("risk", "options"),
    [
        (2, {}),
        (1, {}),
        (5, {"confidence": None}),
        (5, {"max_loss": 3}),
        (2, {"loss_values": [0, 1]}),
    ],
)
def test_a_percentage_is_not_taken_for_a_risk(risk, options):
    with pytest.raises(ValueError, match=r"sets no limit.*risk=0\.02"):
        rule_for_risk(DOUBT, ERRORS, risk, **options)
    with pytest.raises(ValueError, match="sets no limit"):
        rules_for_risk(DOUBT, ERRORS, {0: 0.05, 1: risk + 0.5}, by=BY, **options)


def test_large_losses_may_have_a_large_risk_and_one_segment_none():
    assert rule_for_risk(DOUBT, 100 * ERRORS, 2, max_loss=100) == rule_for_risk(
        DOUBT, ERRORS, 0.02, max_loss=1
    )
    assert 0.6 < rule_for_risk(DOUBT, 100 * ERRORS, 2, confidence=None).threshold < 0.75
    assert rules_for_risk(DOUBT, ERRORS, {0: 0.05, 1: 1}, by=BY).rules[1] == Rule(np.inf)


def test_equal_weights_are_no_weights():
    weighted = rule_for_risk(DOUBT, ERRORS, 0.02, sample_weight=np.full(2000, 3))
    assert weighted.to_dict() == rule_for_risk(DOUBT, ERRORS, 0.02).to_dict()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "give one of risk, coverage and cost, such as"),
        ({"risk": 0.1, "cost": 1}, "not risk and cost"),
        ({"coverage": 0.5, "has_segments": True}, "by needs a target risk"),
        ({"risk": {"a": 0.1}}, "mapping only with by"),
    ],
)
def test_a_target_is_exactly_one_thing(arguments, message):
    with pytest.raises(ValueError, match=message):
        Target.of(**arguments)


@pytest.mark.parametrize("confidence", [0.95, None])
def test_a_capped_rule_accepts_nothing_above_the_labelled_rows_of_its_segment(confidence):
    losses = np.where(np.where(BY, 0.3, 0.45) > DOUBT, 0.0, np.nan)
    target = Target.of(risk=0.05, confidence=confidence, has_segments=True)
    rules = target.rule(DOUBT, losses, by=BY, capped=True)
    assert (rules.accept(DOUBT, BY) == (losses == 0)).all()
    assert not rules.accept([0.45, 0.3], [0, 1]).any()


def test_unlabelled_rows_set_the_coverage_that_an_audit_expects():
    rule = Target.of(risk=0.02).rule(DOUBT, np.where(DOUBT < 0.5, ERRORS, np.nan), capped=True)
    rule = pickle.loads(pickle.dumps(rule))
    assert rule.certificate.n_rows == (DOUBT < 0.5).sum()
    assert rule.certificate.coverage == rule.accept(DOUBT).mean()
    assert [audit(rule, scale * RNG.random(5000)).coverage_alarm for scale in (1, 0.6)] == [0, 1]


def test_a_group_draws_its_row_before_the_unlabelled_are_dropped():
    """Otherwise a group's one labelled row would stand for all of it."""
    losses = np.where(np.arange(2000) % 4, np.nan, 0.0)
    rule = Target.of(risk=0.05).rule(DOUBT, losses, groups=np.arange(2000) // 4)
    assert rule.certificate.n_traffic == 500
    assert rule.certificate.n_rows == pytest.approx(125, abs=35)


def test_whole_ties_toss_no_coins():
    scores, losses = np.array([1.0, 2, 2, 3]), np.array([0.0, 0, 1, 1])
    assert Target.of(coverage=0.5).rule(scores, losses, whole_ties=True) == Rule(2, 1)
    assert Target.of(risk=0.2, confidence=None).rule(scores, losses, whole_ties=True) == Rule(2)


@pytest.mark.parametrize("groups", [None, np.arange(600) // 10])
@pytest.mark.parametrize("digits", [0, 2, 17])
def test_a_reversed_certainty_is_refused(groups, digits):
    check_certainty(-DOUBT[:600].round(digits), ERRORS[:600], groups)
    with pytest.raises(ValueError, match=r"certainty looks reversed.*pass its negative"):
        check_certainty(DOUBT[:600].round(digits), ERRORS[:600], groups)


@pytest.mark.parametrize("named", [True, False])
def test_a_useless_certainty_in_groups_of_ten_passes(named):
    rng, groups = np.random.default_rng(0), np.arange(1000) // 10
    for _ in range(200):
        certainty, errors = rng.random(100)[groups], 1.0 * (rng.random(100) < 0.2)[groups]
        near = certainty + named * rng.normal(0, 0.01, 1000)
        assert check_certainty(near, errors, groups if named else None) is None


@pytest.mark.parametrize("convert", [np.float32, lambda by: by.astype(str)])
def test_segments_in_another_type_get_their_rule_and_their_alarm(convert):
    by = np.where(BY, 0.1, 0.7)
    rules = rules_for_risk(DOUBT, ERRORS, 0.05, by=by)
    assert (rules.accept(DOUBT, convert(by)) == rules.accept(DOUBT, by)).all()
    found = audit(rules, DOUBT, np.ones(2000), by=convert(by))
    assert {name: its.alarm for name, its in found.segments.items()} == {0.1: True, 0.7: True}
    assert rules_for_risk(DOUBT, ERRORS, {0.1: 0.05, 0.7: 0.05}, by=convert(by)) == rules


def test_rules_are_saved_to_binary_files():
    for saved in (rule_for_risk(DOUBT, ERRORS, 0.02), rules_for_risk(DOUBT, ERRORS, 0.05, by=BY)):
        saved.save(buffer := io.BytesIO())
        assert type(saved).load(io.BytesIO(buffer.getvalue())).to_dict() == saved.to_dict()


def test_a_pickle_holds_segments_that_a_file_refuses():
    rules = RuleSet({frozenset([1]): Rule(0.5)})
    assert pickle.loads(pickle.dumps(rules)) == rules
    with pytest.raises(TypeError, match="cannot be saved"):
        rules.save(io.BytesIO())


def test_columns_of_a_shuffled_dask_table_stay_together():
    dd, pd = pytest.importorskip("dask.dataframe"), pytest.importorskip("pandas")
    frame = pd.DataFrame({"doubt": DOUBT, "error": ERRORS, "by": BY})
    lazy = dd.from_pandas(frame, npartitions=4).shuffle("by")
    assert selective.aurc(lazy.doubt, lazy.error) == selective.aurc(DOUBT, ERRORS)
    expected = rules_for_risk(DOUBT, ERRORS, 0.05, by=BY)
    assert rules_for_risk(lazy.doubt, lazy.error, 0.05, by=lazy.by) == expected


@pytest.mark.parametrize("package", [selective, plot])
def test_signatures_are_short_enough_to_read(package):
    members = (getattr(package, name) for name in package.__all__)
    assert max(len(str(inspect.signature(f))) for f in members if inspect.isfunction(f)) < 450
