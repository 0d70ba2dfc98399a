"""Which labels reach the score and which the test, and what the score gains from them."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import binom

from benchmarks.guard import guarantee
from solver.guard import Guard
from solver.selective import rule_for_risk
from tests.guard.logs import (
    RISK,
    arguments,
    assert_same_decision,
    feature_log,
    fitted,
    make_examples,
    make_log,
    rows_of,
)

pytestmark = pytest.mark.filterwarnings("ignore::solver.selective.UnmetTargetWarning")
FRESH, FRESH_LOSSES = feature_log(3000, seed=5)
# With so few labels and log-odds as the doubt, no random share is drawn.
FEW, STRICT = 500, 0.02
CAPPED = 5000


def coverage(inputs, losses, fresh=FRESH, **options):
    guard = Guard.fit(**inputs, losses=losses, **{"risk": 0.05} | options)
    return guard.decide(**{name: fresh[name] for name in inputs}).accepted.mean()


def test_rejected_rows_teach_and_all_others_certify_with_the_whole_level():
    inputs, losses = feature_log(FEW)
    guard = Guard.fit(**inputs, losses=losses, risk=STRICT)
    uncertainty, figures = guard.decide(**inputs).uncertainty, guard.to_dict()
    unread = uncertainty < CAPPED
    assert (figures["n_taught"], figures["n_certified"]) == ((~unread).sum(), unread.sum())
    assert 10 < figures["n_taught"] < 0.65 * FEW
    plain = rule_for_risk(uncertainty[unread], losses[unread], STRICT, confidence=0.95)
    assert guard.rule.threshold == min(plain.threshold, np.nextafter(uncertainty[unread].max(), 9))
    assert guard.rule.certificate.level == pytest.approx(0.05)


@pytest.mark.parametrize("loss", [0, 1])
def test_nothing_of_a_certifying_row_reaches_the_score(loss):
    inputs, losses = feature_log(FEW)
    guard = Guard.fit(**inputs, losses=losses, risk=STRICT)
    before, unread = guard.decide(**FRESH), guard.decide(**inputs).uncertainty < CAPPED
    assert "'signal'" in str(guard)
    # Other inputs under all caps take their place, with a category and gaps of their own.
    others = rows_of(FRESH, np.flatnonzero(before.uncertainty < CAPPED)[: unread.sum()])
    others["features"] = others["features"].assign(useless=np.nan, colour="new")
    others = rows_of(others, guard.decide(**others).uncertainty < CAPPED)
    others = rows_of(others, np.arange(unread.sum()) % len(others["logits"]))
    taught = rows_of(inputs, ~unread)
    again = Guard.fit(
        logits=np.concatenate([others["logits"], taught["logits"]]),
        features=pd.concat([others["features"], taught["features"]]),
        losses=np.concatenate([np.full(unread.sum(), loss), losses[~unread]]),
        risk=STRICT,
    )
    after = again.decide(**FRESH)
    assert np.array_equal(before.uncertainty, after.uncertainty)
    assert not after.accepted[after.uncertainty > CAPPED].any()
    assert after.accepted.any() == (loss == 0)


@pytest.mark.parametrize("kind", ["logits", "certainty"])
def test_only_labels_that_are_counted_as_taught_move_the_score(kind):
    inputs, probe = make_log(500)[0], make_log(20, seed=1)[0]
    losses = 1.0 * (inputs["embeddings"][:, 0] > 3.3)
    if kind == "certainty":
        inputs, probe = (
            {"certainty": each["logits"].max(axis=1), "embeddings": each["embeddings"]}
            for each in (inputs, probe)
        )

    def fit(flipped):
        guard = Guard.fit(**inputs, losses=abs(losses - flipped), risk=0.16)
        return guard.decide(**probe).uncertainty, guard.to_dict()

    score, figures = fit(0)
    flips = np.eye(500)[:24]
    moves = np.array([not np.array_equal(fit(each)[0], score) for each in flips])
    assert "stored labelled rows" in figures["score"]
    assert moves.mean() == pytest.approx(figures["n_taught"] / 500, abs=0.25)
    assert np.array_equal(fit(flips[~moves].sum(axis=0))[0], score)


@pytest.mark.parametrize("extra", [None, "groups", "by"])
def test_no_order_of_the_rows_changes_the_guard(extra):
    inputs, losses = feature_log(800)
    columns = inputs | {"losses": losses} | ({extra: np.arange(800) % 2} if extra else {})
    if extra == "groups":
        columns["groups"] = np.arange(800) // 2
    fresh = FRESH | ({"by": np.arange(3000) % 2} if extra == "by" else {})
    orders = [slice(None), np.argsort(-losses, kind="stable")]
    first, second = (Guard.fit(**rows_of(columns, order), risk=RISK) for order in orders)
    assert_same_decision(first.decide(**fresh), second.decide(**fresh))
    assert first.to_dict()["n_taught"] > 0


def test_a_group_is_one_label():
    inputs, losses = feature_log(1200)
    guard = Guard.fit(**inputs, losses=losses, groups=np.arange(1200) // 3, risk=RISK)
    figures = guard.to_dict()
    assert figures["n_taught"] + figures["n_certified"] == 400
    assert guard.rule.certificate.grouped


def test_without_further_signals_no_label_teaches():
    inputs, losses = feature_log(1000)
    figures = Guard.fit(logits=inputs["logits"], losses=losses, risk=RISK).to_dict()
    assert (figures["n_taught"], figures["n_certified"]) == (0, 1000)


def test_without_a_guarantee_all_labels_teach_and_nothing_is_capped():
    inputs, losses = feature_log(500)
    guard = Guard.fit(**inputs, losses=losses, coverage=0.9)
    assert guard.to_dict()["n_taught"] == 500
    assert guard.decide(**inputs).accepted.mean() == pytest.approx(0.9)
    assert guard.decide(**FRESH).uncertainty.max() < CAPPED


@pytest.mark.parametrize("plan", ["CappedVote", "FixedVote", "Learned"])
def test_embeddings_that_know_more_raise_the_coverage(plan):
    inputs, labels = make_log(3000, seed=5)
    decision = fitted(plan).decide(**inputs)
    assert (decision.predictions != labels)[decision.accepted].mean() <= RISK
    assert decision.accepted.mean() > fitted(plan).to_dict()["baseline_coverage"] + 0.1


@pytest.mark.parametrize(
    "form", ["plain", "overconfident", "certainty", "skewed", "-9999", "3.4e38"]
)
def test_features_raise_the_coverage_in_any_form(form):
    def in_form(inputs):
        logits, table = inputs["logits"], inputs["features"]
        if form == "certainty":
            return {"certainty": np.exp(logits), "features": table}
        if form == "skewed":
            table = table.assign(signal=np.exp(-2 * table.signal))
        if form[0] in "-3":
            table = table.assign(
                signal=table.signal.mask(np.arange(len(table)) % 200 == 0, float(form))
            )
        return {"logits": logits * (20 if form == "overconfident" else 1), "features": table}

    inputs, losses = feature_log(1000)
    alone = coverage({"logits": inputs["logits"]}, losses)
    assert coverage(in_form(inputs), losses, in_form(FRESH)) > alone + 0.15


@pytest.mark.parametrize("seed", range(3))
def test_a_useless_certainty_does_not_hide_a_telling_category(seed):
    rng = np.random.default_rng(seed)
    codes = rng.integers(50, size=(8000, 3))
    inputs = {"certainty": rng.random(8000), "features": pd.DataFrame(codes).astype("category")}
    losses = rng.random(8000) < np.where(codes[:, 0] < 10, 0.5, 0.02)
    assert coverage(inputs, losses, inputs) > 0.75


def test_a_weak_doubt_does_not_hide_strong_features():
    rng = np.random.default_rng(0)
    inputs = {"logits": rng.uniform(1, 2, 1000), "features": rng.normal(size=(1000, 5))}
    losses = rng.logistic(size=1000) < 3 * inputs["features"][:, 0] - 3
    assert coverage(inputs, losses, inputs) > 0.5


def test_useless_features_cost_almost_nothing():
    costs, rng = [], np.random.default_rng(0)
    for _ in range(8):
        logits = abs(rng.normal(3, 2, 3200))
        inputs = {"logits": logits, "features": rng.normal(size=(3200, 10))}
        losses, fresh = rng.random(200) < expit(-logits[:200]), rows_of(inputs, slice(200, None))
        inputs = rows_of(inputs, slice(200))
        alone = coverage({"logits": logits[:200]}, losses, fresh)
        costs.append(alone - coverage(inputs, losses, fresh))
    assert np.mean(costs) < 0.02


def test_useless_examples_cost_nothing():
    (inputs, labels), rng = make_log(100), np.random.default_rng(1)
    examples = rng.normal(size=(500, 6)), rng.integers(3, size=500)
    guard = Guard.fit(**inputs, labels=labels, examples=examples, risk=RISK)
    assert guard.rule == Guard.fit(logits=inputs["logits"], labels=labels, risk=RISK).rule
    assert "examples are not used" in str(guard)


def test_a_vote_that_misleads_is_turned_down():
    embeddings, labels = make_examples()
    given = arguments("Learned") | {"examples": (embeddings, (labels + 1) % 3)}
    figures = Guard.fit(**given).to_dict()
    assert figures["coverage"] > figures["baseline_coverage"] - 0.03


def test_a_lenient_segment_is_not_capped_for_a_strict_one():
    inputs, losses = feature_log(2000)
    guard = Guard.fit(**inputs, losses=losses, by=np.arange(2000) % 2, risk={0: 0.03, 1: 0.5})
    assert guard.decide(**FRESH, by=np.ones(3000, int)).accepted.mean() > 0.95


def test_a_row_that_lacks_a_used_signal_is_rejected_and_an_unused_one_does_not_matter():
    inputs, losses = feature_log(2000)
    guard, table = Guard.fit(**inputs, losses=losses, risk=0.05), FRESH["features"]
    usual = guard.decide(**FRESH)
    for lost in ({"signal": np.nan}, {"signal": -9999.0}, {"channel": None}):
        decision = guard.decide(**FRESH | {"features": table.assign(**lost)})
        assert np.isposinf(decision.uncertainty).all()
    unused = guard.decide(**FRESH | {"features": table.assign(useless=np.nan, colour=None)})
    assert np.isfinite(unused.uncertainty).all()
    assert unused.accepted.mean() == pytest.approx(usual.accepted.mean(), abs=0.02)


@pytest.mark.parametrize("factor", [0, 100])
def test_embeddings_of_an_unlike_length_are_rejected(factor):
    inputs, _ = make_log(50, seed=3)
    decision = fitted("FixedVote").decide(**inputs | {"embeddings": factor * inputs["embeddings"]})
    assert not decision.accepted.any()


def test_memory_follows_the_table_and_not_its_categories():
    rng = np.random.default_rng(0)
    codes = rng.integers(50, size=(5000, 40))
    table = pd.DataFrame(codes).astype("category")
    losses = rng.random(5000) < np.where(codes[:, 0] < 10, 0.5, 0.01)
    Guard.fit(features=table[:500], losses=losses[:500], risk=0.05)
    tracemalloc.start()
    guard = Guard.fit(features=table, losses=losses, risk=0.05)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * codes.nbytes
    assert guard.to_dict()["coverage"] > 0.75


@pytest.mark.parametrize("n_rows", [1, 2, 7])
@pytest.mark.parametrize("kind", ["logits", "certainty", None])
def test_a_handful_of_rows_certifies_nothing(n_rows, kind):
    inputs, losses = feature_log(n_rows)
    inputs = {"features": inputs["features"][["signal"]]} | (
        {kind: inputs["logits"]} if kind else {}
    )
    assert not Guard.fit(**inputs, losses=losses, risk=0.05).decide(**inputs).accepted.any()


@pytest.mark.parametrize(
    "world",
    ["flat, heavy ties, rows sorted by outcome", "flat, stored embeddings"],
)
def test_the_target_is_rarely_broken_where_every_rule_breaks_it(world):
    # A low confidence makes few samples telling. The bound is 0.25 plus two standard errors.
    shares = guarantee.simulate(guarantee.WORLDS[world], n_samples=50, confidence=0.75)
    assert shares["broken"] <= 0.37
    assert shares["refused"] == 0


@pytest.mark.parametrize("n_groups", [317, 340, 343])
def test_the_other_rows_of_groups_veto_a_lucky_draw(n_groups):
    ones, groups = np.ones(5 * n_groups), np.arange(n_groups).repeat(5)
    losses = np.tile([0, 0, 0, 0, 1], n_groups)
    assert (
        coverage(
            {"certainty": ones, "features": ones},
            losses,
            {"certainty": [1], "features": [1]},
            groups=groups,
            risk=0.199,
        )
        == 0
    )


@pytest.mark.parametrize("doubt", [{}, {"certainty": np.ones(902)}], ids=["none", "tied"])
def test_a_log_of_one_input_is_never_certified_by_a_lucky_share(doubt):
    """Such a log recurs, and its random share with it, so the chances of each log add up."""
    inputs, counts = doubt | {"features": np.ones((902, 1))}, np.arange(130, 185)
    guards = [Guard.fit(**inputs, losses=np.arange(902) < k, risk=0.2) for k in counts]
    is_certified = np.array([guard.decide(**inputs).accepted.all() for guard in guards])
    assert is_certified[:10].all()
    assert (binom.cdf(counts[is_certified], 902, 0.2) <= 0.05).all()


def test_retries_count_once_although_a_feature_is_drawn_again():
    inputs, losses = feature_log(600)
    retried = rows_of(inputs, np.arange(600).repeat(5))
    retried["features"] = retried["features"].assign(useless=FRESH["features"]["useless"].values)
    certificate = Guard.fit(**retried, losses=losses.repeat(5), risk=0.05).rule.certificate
    assert 0 < certificate.n_rows <= 600
