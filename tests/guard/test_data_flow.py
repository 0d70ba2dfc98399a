"""Which labels reach the score, and which the test."""

import numpy as np
import pytest

from benchmarks.guard import guarantee
from solver._learning import spending
from solver.guard import Guard, _fitting
from solver.guard._scores import CEILING
from solver.selective import VoidGuaranteeWarning, rule_for_risk
from tests.guard.logs import RISK, arguments, fitted, make_examples, make_log

FRESH = make_log(3000, seed=5)


@pytest.fixture
def contests(monkeypatch):
    """Each fit's challenger, and the rows that certified it."""
    seen, compete = [], _fitting.Fitting._compete

    def spy(self, challenger, certifying):
        seen.append((challenger, certifying))
        return compete(self, challenger, certifying)

    monkeypatch.setattr(_fitting.Fitting, "_compete", spy)
    return seen


@pytest.mark.parametrize("has_groups", [False, True])
@pytest.mark.parametrize("kind", ["logits", "certainty"])
def test_nothing_of_a_certifying_row_reaches_the_learned_score(contests, kind, has_groups):
    def columns(seed):
        inputs, labels = make_log(2000, seed)
        if kind == "certainty":
            logits = inputs.pop("logits")
            inputs |= {"certainty": logits.max(axis=1) + seed, "predictions": logits.argmax(axis=1)}
        table = np.column_stack([inputs["embeddings"][:, 0], (labels + seed).astype(str)])
        features = table.astype(object)
        features[:, 0] = inputs["embeddings"][:, 0]
        return inputs | {"features": features, "labels": labels}

    groups = np.arange(2000) % 1000 if has_groups else None
    options = {"examples": make_examples(), "risk": RISK, "groups": groups}
    given, other, fresh = columns(0), columns(1), columns(2)
    guard = Guard.fit(**given, **options)
    certifying = contests[0][1]
    for name in given:
        given[name][certifying] = other[name][certifying]
    Guard.fit(**given, **options)
    (first, _), (second, again) = contests
    log = guard._schema.read(
        {name: fresh.get(name) for name in [each.name for each in guard._schema.inputs]}
    )
    assert np.array_equal(certifying, again)
    assert len(certifying) == 1400
    assert np.array_equal(first(log), second(log))
    if has_groups:
        assert np.isin(groups, groups[certifying]).sum() == 1400
        assert guard.rule.certificate.grouped


@pytest.mark.parametrize(("plan", "share"), [("OwnDoubt", 1), ("FixedVote", 0.5), ("Learned", 0.5)])
def test_the_shipped_score_and_rule_are_the_ones_that_were_tested(contests, plan, share):
    given = arguments(plan)
    guard = Guard.fit(**given)
    rows = contests[0][1] if contests else slice(None)
    decision = guard.decide(logits=given["logits"][rows], embeddings=given["embeddings"][rows])
    errors = decision.predictions != given["labels"][rows]
    level = 0.05 * share
    assert guard.rule == rule_for_risk(decision.uncertainty, errors, RISK, confidence=1 - level)
    assert guard.rule.certificate.level == pytest.approx(level)
    assert guard.rule.certificate.confidence == 0.95
    assert guard.rule.certificate.n_accepted == decision.accepted.sum()


def test_doubtful_rows_teach_and_the_others_certify():
    given, guard = arguments("CappedVote"), fitted("CappedVote")
    decision = guard.decide(logits=given["logits"], embeddings=given["embeddings"])
    unread = decision.uncertainty < CEILING
    assert (~unread).sum() == guard.to_dict()["n_taught"] > 5
    errors = decision.predictions != given["labels"]
    plain = rule_for_risk(decision.uncertainty[unread], errors[unread], RISK, confidence=0.95)
    assert guard.rule.threshold == min(plain.threshold, CEILING)

    # With no error left among the others, the rule is as wide as it can get.
    flawless = Guard.fit(
        **given | {"labels": np.where(unread, decision.predictions, given["labels"])}
    )
    before, after = guard.decide(**FRESH[0]), flawless.decide(**FRESH[0])
    assert np.array_equal(before.uncertainty, after.uncertainty)
    assert np.array_equal(after.accepted, after.uncertainty < CEILING)
    assert not after.accepted.all()


def test_doubtful_rows_turn_down_a_vote_that_misleads():
    embeddings, labels = make_examples()
    given = arguments("CappedVote")
    misled = Guard.fit(**given | {"examples": (embeddings, (labels + 1) % 3)})
    figures = misled.to_dict()
    assert misled._score.weight == 0 < fitted("CappedVote")._score.weight
    assert figures["coverage"] > figures["baseline_coverage"] - 0.07


@pytest.mark.parametrize("options", [{"groups": np.arange(110)}, {"by": np.zeros(110)}])
@pytest.mark.filterwarnings("ignore::solver.selective.UnmetTargetWarning")
def test_no_row_is_revealed_with_groups_or_segments(options):
    assert Guard.fit(**arguments("CappedVote"), **options).to_dict()["n_taught"] == 0


@pytest.mark.parametrize("n_rows", [110, 400])
@pytest.mark.filterwarnings("ignore::solver.selective.UnmetTargetWarning")
def test_useless_examples_cost_nothing(n_rows):
    rng = np.random.default_rng(1)
    inputs, labels = make_log(n_rows)
    examples = rng.normal(size=(500, 6)), rng.integers(3, size=500)
    guard = Guard.fit(**inputs, labels=labels, examples=examples, risk=RISK)
    assert guard.rule == Guard.fit(logits=inputs["logits"], labels=labels, risk=RISK).rule
    assert "examples are not used" in str(guard)


@pytest.mark.parametrize("dtype", [np.float64, np.float16])
@pytest.mark.parametrize(
    "rows", [np.arange(0, 400, 2), np.arange(800) % 400], ids=["half", "twice"]
)
def test_labelled_rows_among_the_examples_never_vote(rows, dtype):
    given = arguments("FixedVote")
    examples = given["embeddings"][rows].astype(dtype), given["labels"][rows]
    with pytest.warns(VoidGuaranteeWarning, match="of the labelled rows are among"):
        guard = Guard.fit(**given | {"examples": examples})
    assert str(guard).startswith("Caution")
    assert guard.rule == fitted("OwnDoubt").rule


@pytest.mark.parametrize("n_distinct", [50, 1000, 10_000])
def test_traffic_that_repeats_itself_is_no_overlap(n_distinct):
    inputs, labels = make_log(n_distinct)
    rng = np.random.default_rng(0)
    rows, stored = rng.integers(n_distinct, size=400), rng.integers(n_distinct, size=3000)
    log = {name: values[rows] for name, values in inputs.items()}
    examples = inputs["embeddings"][stored], labels[stored]
    assert not Guard.fit(**log, labels=labels[rows], examples=examples, risk=0.15).to_dict()[
        "notes"
    ]


def test_with_segments_the_doubt_keeps_most_of_the_level():
    inputs, labels = make_log(3000)
    noise = np.random.default_rng(0).normal(size=(3000, 4))
    options = {"logits": inputs["logits"], "labels": labels, "by": "prediction", "risk": RISK}
    rules = Guard.fit(**options, embeddings=noise).rule.rules.values()
    assert sum(rule.certificate.level for rule in rules) == pytest.approx(0.95 * 0.05)


def test_the_stored_learning_rows_are_capped(monkeypatch):
    monkeypatch.setattr(_fitting, "MAX_LEARNING_ROWS", 100)
    inputs, labels = make_log(2000)
    for groups in (None, np.arange(2000) // 2):
        guard = Guard.fit(**inputs, labels=labels, groups=groups, risk=RISK)
        assert len(guard._score.signals.references[0].neighbours.directions) == 100


def test_learning_starts_at_a_number_of_groups_and_not_of_rows():
    inputs, labels = make_log(1000)
    assert spending.can_afford_learning(1000, RISK)
    guard = Guard.fit(**inputs, labels=labels, groups=np.arange(1000) // 2, risk=RISK)
    assert guard.to_dict()["n_taught"] == 0


@pytest.mark.parametrize("plan", ["CappedVote", "FixedVote", "Learned"])
def test_embeddings_that_know_more_raise_the_coverage(plan):
    decision = fitted(plan).decide(**FRESH[0])
    errors = decision.predictions != FRESH[1]
    alone = fitted("OwnDoubt").decide(**FRESH[0])
    assert errors[decision.accepted].mean() <= RISK
    assert decision.accepted.mean() > alone.accepted.mean() + 0.1


@pytest.mark.parametrize("index", [2, 5, 8])
def test_the_target_is_rarely_broken_where_every_rule_breaks_it(index):
    # A low confidence makes few samples telling. The bound is 0.25 plus two standard errors.
    scenario = guarantee.SCENARIOS[index]
    if scenario.n_labels < 200:
        scenario = guarantee.Scenario(scenario.name, 50)
    broken, _ = guarantee.simulate(scenario, True, n_samples=50, confidence=0.75)
    assert broken <= 0.37
