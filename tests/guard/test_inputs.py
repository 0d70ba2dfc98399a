"""Logs as users hold them, and the mistakes that they make."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from scipy.special import expit, softmax

from solver.guard import Guard
from solver.selective import aurc, rule_for_risk
from tests.guard.logs import RISK, arguments, assert_same_decision, fitted, make_examples, make_log

INPUTS, LABELS = make_log(400)
LOGITS, EMBEDDINGS = INPUTS.values()
PREDICTIONS = LOGITS.argmax(axis=1)
NAMES = np.array(["zebra", "=SUM(1)", "émeu\n"])


def tensor(values):
    torch = pytest.importorskip("torch")
    return torch.tensor(values, requires_grad=values.dtype.kind == "f")


CONTAINERS = {
    "list": lambda values: values.tolist(),
    "float16": lambda values: values.astype(np.float16) if values.ndim == 2 else values,
    "tensor": tensor,
    "pandas column": lambda values: pd.Series(list(values), index=np.arange(len(values))[::-1]),
    "pandas table": pd.DataFrame,
    "polars column": lambda values: pl.Series(values.tolist()),
    "polars array": pl.Series,
    "arrow": lambda values: pa.chunked_array([values[:9].tolist(), values[9:].tolist()]),
}


@pytest.mark.parametrize("wrap", CONTAINERS.values(), ids=CONTAINERS)
def test_any_container_gives_the_same_guard(wrap):
    def decide(wrap):
        logits, embeddings, stored = (
            wrap(x.astype(np.float16).astype(float)) for x in (LOGITS, EMBEDDINGS, examples[0])
        )
        inputs = {"logits": logits, "embeddings": embeddings}
        guard = Guard.fit(
            **inputs, labels=wrap(LABELS), examples=(stored, wrap(examples[1])), risk=RISK
        )
        return guard.decide(**inputs)

    examples = make_examples()
    assert_same_decision(decide(wrap), decide(np.asarray))


@pytest.mark.parametrize(
    "classes",
    [NAMES, [("a", 1), ("b", 0), ("a", 2)], [2**70, -1, 5], np.array([3, 1, 2], "datetime64[D]")],
    ids=["text", "tuples", "huge", "dates"],
)
def test_labels_of_any_type_come_back_as_they_were(classes, tmp_path):
    given = arguments("Learned")
    stored, codes = given["examples"]
    given["labels"], named = ([classes[code] for code in each] for each in (given["labels"], codes))
    Guard.fit(**given | {"examples": (stored, named)}, classes=classes).save(tmp_path / "a")
    decision = Guard.load(tmp_path / "a").decide(**INPUTS)
    assert list(decision.predictions) == [classes[code] for code in PREDICTIONS]
    assert np.array_equal(decision.accepted, fitted("Learned").decide(**INPUTS).accepted)


def test_every_form_of_a_confidence_accepts_what_rule_for_risk_does():
    top, errors = softmax(LOGITS, axis=1).max(axis=1), PREDICTIONS != LABELS
    expected = rule_for_risk(-top, errors, RISK, confidence=0.95).accept(-top)
    assert 0 < expected.mean() < 1
    for inputs in [
        {"logits": LOGITS},
        {"logits": np.hstack([LOGITS, np.full((400, 1), -np.inf)])},
        {"probabilities": softmax(LOGITS, axis=1)},
        {"certainty": 1e-30 * top, "predictions": PREDICTIONS},
        {"certainty": np.log(top), "predictions": PREDICTIONS.tolist()},
    ]:
        for truth in ({"labels": LABELS}, {"losses": errors}):
            decision = Guard.fit(**inputs, **truth, risk=RISK).decide(**inputs)
            assert np.array_equal(decision.accepted, expected)
            assert np.array_equal(decision.predictions, PREDICTIONS)


def test_one_number_stands_for_the_second_of_two_classes():
    rng = np.random.default_rng(0)
    logit = 3 * rng.normal(size=500)
    truth = {
        "labels": np.where(rng.random(500) < expit(logit), "yes", "no"),
        "classes": ["no", "yes"],
    }
    both = {"logits": np.column_stack([0 * logit, logit])}
    expected = Guard.fit(**both, **truth, risk=RISK).decide(**both)
    for inputs in ({"logits": logit}, {"logits": logit[:, None]}, {"probabilities": expit(logit)}):
        decision = Guard.fit(**inputs, **truth, risk=RISK).decide(**inputs)
        assert np.array_equal(decision.predictions, np.where(logit > 0, "yes", "no"))
        assert np.array_equal(decision.accepted, expected.accepted)


@pytest.mark.parametrize("plan", ["CappedVote", "FixedVote", "Learned"])
def test_rounded_and_zero_probabilities_give_finite_useful_scores(plan):
    def inputs(log):
        rounded = softmax(2 * log["logits"], axis=1).round(2).astype(np.float16)
        return {"probabilities": rounded, "embeddings": log["embeddings"]}

    given = arguments(plan)
    guard = Guard.fit(**given | inputs(given) | {"logits": None})
    decision, errors = guard.decide(**inputs(INPUTS)), PREDICTIONS != LABELS
    assert (inputs(INPUTS)["probabilities"] == 1).sum() > 50
    assert np.isfinite(decision.uncertainty).all()
    assert aurc(decision.uncertainty, errors) < 0.8 * aurc(-LOGITS.max(axis=1), errors)


def test_a_label_outside_the_classes_is_an_error_of_the_model():
    labels = np.where(np.arange(400) < 20, -1, PREDICTIONS)
    assert Guard.fit(logits=LOGITS, labels=labels, risk=RISK).to_dict()["mean_loss"] == 0.05


def test_examples_may_carry_the_models_probabilities():
    unlabelled, _ = make_log(600, seed=4)
    examples = unlabelled["embeddings"], softmax(unlabelled["logits"], axis=1)
    guard = Guard.fit(**INPUTS, labels=LABELS, examples=examples, risk=RISK)
    figures = guard.to_dict()
    assert figures["coverage"] > figures["baseline_coverage"] + 0.1


def test_a_regressor_gains_from_its_examples_targets():
    rng = np.random.default_rng(0)
    embeddings = rng.normal(size=(2600, 3))
    y = 3 * embeddings[:, 0] / np.linalg.norm(embeddings, axis=1)
    predictions = y + rng.normal(size=2600) * np.where(rng.random(2600) < 0.3, 2, 0.05)
    inputs = {"predictions": predictions[:2000], "embeddings": embeddings[:2000]}
    losses = np.minimum(abs(predictions - y), 1)[:2000]
    examples = embeddings[2000:], y[2000:]
    guard = Guard.fit(**inputs, losses=losses, examples=examples, risk=0.1, max_loss=1)
    assert guard.decide(**inputs).accepted.mean() > 0.6
    assert "mean loss of accepted predictions is at most 0.1" in " ".join(str(guard).split())


def test_graded_answers_gain_from_embeddings_of_their_questions():
    rng = np.random.default_rng(0)
    topic = rng.integers(8, size=1500)
    inputs = {
        "certainty": -rng.exponential(size=1500),
        "predictions": [f"answer {row}" for row in range(1500)],
        "embeddings": np.eye(8)[topic] + 0.2 * rng.normal(size=(1500, 8)),
    }
    wrong = rng.random(1500) < np.where(topic < 3, 0.6, 0.02)
    examples = inputs["embeddings"][:50] + 0.1, None
    for more in ({}, {"examples": examples}, {"predictions": None, "examples": examples}):
        guard = Guard.fit(**inputs | more, losses=wrong, risk=RISK)
        assert guard.to_dict()["coverage"] > 0.55


def records(columns):
    return pa.table(columns).to_pylist()


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table, dict, records])
def test_features_hold_numbers_categories_and_gaps(table, tmp_path):
    rng = np.random.default_rng(0)
    channel, length = rng.choice(["web", "phone", "fax"], 2000), rng.random(2000)
    is_lost = rng.random(2000) < 0.1
    wrong = rng.random(2000) < np.where((channel == "phone") | is_lost, 0.7, 0.02)
    columns = {
        "channel": channel.tolist(),
        "length": [None if lost else value for lost, value in zip(is_lost, length, strict=True)],
        "constant": [1] * 2000,
    }
    Guard.fit(losses=wrong, features=table(columns), risk=0.05).save(tmp_path / "a")
    guard = Guard.load(tmp_path / "a")
    new = {
        "channel": ["web", "phone", "fax", None],
        "length": [0.5, 0.5, None, 0.5],
        "constant": [1] * 4,
    }
    decision = guard.decide(features=table(new))
    assert decision.predictions is None
    assert decision.accepted[:3].tolist() == [True, False, False]
    for row in range(4):
        alone = table({name: values[row : row + 1] for name, values in new.items()})
        assert guard.decide(features=alone).uncertainty == decision.uncertainty[row]
    assert guard.decide(features=[["web", 0.5, 1]]).uncertainty == decision.uncertainty[0]
    swapped = guard.decide(features=table({"id": [7] * 4} | dict(reversed(new.items()))))
    assert np.array_equal(swapped.uncertainty, decision.uncertainty)
    with pytest.raises(TypeError, match=r"column 0 \('channel'\) holds labels such as 7"):
        guard.decide(features=table(new | {"channel": [7] * 4}))


def test_durations_count_in_seconds_and_dates_are_refused():
    seconds = np.random.default_rng(0).integers(100, size=2000)
    table = pd.DataFrame({"wait": seconds.astype("m8[s]")})
    guard = Guard.fit(losses=seconds > 80, features=table, risk=0.05)
    new = pl.DataFrame({"wait": np.array([5000, 95_000], "m8[ms]")})
    assert guard.decide(features=new).accepted.tolist() == [True, False]
    with pytest.raises(TypeError, match=r"column 0 \('wait'\) holds dates"):
        Guard.fit(losses=seconds > 80, features=table + pd.Timestamp("2020-01-01"), risk=0.05)


def test_categories_of_any_type_can_be_saved(tmp_path):
    bins = pd.cut(pd.Series(np.random.default_rng(0).random(1000)), [0, 0.7, 1])
    Guard.fit(losses=bins.cat.codes, features=bins, risk=RISK).save(tmp_path / "a")
    accepted = Guard.load(tmp_path / "a").decide(features=bins).accepted
    assert np.array_equal(accepted, bins.cat.codes == 0)


def with_value(array, position, value):
    changed = array.copy()
    changed[position] = value
    return changed


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"logits": None, "probabilities": LOGITS}, "logits and log-probabilities go in logits="),
        ({"logits": None, "probabilities": expit(LOGITS)}, "must sum to 1"),
        ({"logits": with_value(LOGITS, (3, 1), np.nan)}, "logits has NaN .* row 3, column 1"),
        ({"logits": with_value(LOGITS, (3, 1), np.inf)}, "logits has infinity at row 3, column 1"),
        ({"logits": with_value(LOGITS, 3, -np.inf)}, "masks every class with -inf at row 3"),
        ({"certainty": LOGITS[:, 0]}, "only one of .* not logits and certainty"),
        ({"predictions": PREDICTIONS}, "predictions cannot be given with logits"),
        ({"logits": None, "embeddings": None}, "give what the model put out"),
        ({"logits": None, "certainty": LOGITS[:, 0]}, "labels are compared with .* predictions"),
        ({"logits": None, "predictions": LOGITS[:, 0]}, "For a regressor, give losses"),
        ({"labels": NAMES[LABELS]}, "labels matches no class.* classes="),
        ({"logits": []}, "logits has no rows"),
        ({"labels": LABELS + 10}, "labels matches no class"),
        ({"labels": with_value(1.0 * LABELS, 5, np.nan)}, "missing label at row 5"),
        ({"labels": LABELS[1:]}, "labels has 399 rows"),
        ({"labels": None}, "either labels or losses"),
        ({"losses": LABELS}, "not both"),
        ({"labels": None, "losses": LABELS}, "max_loss"),
        ({"labels": None, "losses": LABELS, "max_loss": 1}, "at most max_loss"),
        ({"classes": [0, 1]}, "classes has 2 labels"),
        ({"classes": [0, 1, 1]}, "label 1 twice"),
        ({"embeddings": EMBEDDINGS[1:]}, "embeddings has 399 rows, but logits has 400"),
        ({"embeddings": with_value(EMBEDDINGS, (7, 2), np.nan)}, "embeddings has NaN .* row 7"),
        ({"embeddings": 1e200 * EMBEDDINGS}, "embeddings has values beyond"),
        ({"embeddings": np.broadcast_to(0.0, (400, 20_000))}, "limit is 16,384"),
        ({"embeddings": None, "examples": make_examples()}, "embeddings is None"),
        ({"examples": (EMBEDDINGS[:, :2], LABELS)}, "has 2 columns, but embeddings has 6"),
        ({"examples": (EMBEDDINGS, LABELS[1:])}, "400 embeddings, but 399 labels"),
        ({"examples": (EMBEDDINGS, NAMES[LABELS])}, r"examples\[1\] matches no class"),
        ({"examples": (EMBEDDINGS, LOGITS)}, r"examples\[1\] must lie between 0 and 1"),
        ({"examples": (np.broadcast_to(0.0, (10**9, 6)), LABELS)}, "at most 100,000"),
        ({"features": {"a": LABELS, "b": LABELS[1:]}}, "columns of 399 rows and of 400"),
        (
            {"logits": None, "certainty": -LOGITS.max(axis=1), "predictions": PREDICTIONS},
            "certainty",
        ),
        ({"risk": None}, "one of risk, coverage and cost"),
        ({"risk": 2}, "2 % of errors is risk=0.02"),
        ({"logits": pd.DataFrame(LOGITS, columns=["2", "1", "0"])}, "classes has the order"),
        ({"cost": 0.1}, "not risk and cost"),
        ({"risk": {0: 0.1}}, "mapping only with by"),
        ({"confidence": 95}, "confidence must be less than 1"),
        ({"by": "class"}, 'by must be "prediction"'),
        ({"by": LABELS, "risk": None, "cost": 1}, "by needs a target risk"),
        ({"groups": LABELS[1:]}, "groups has 399 rows"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises(ValueError, match=message):
        Guard.fit(**INPUTS | {"labels": LABELS, "risk": RISK} | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"examples": EMBEDDINGS}, "must be a pair"),
        ({"embeddings": sparse.csr_array(EMBEDDINGS)}, "must be dense"),
        ({"logits": LOGITS.astype(str)}, "logits must hold real numbers"),
    ],
)
def test_a_wrong_type_names_its_cause(changes, message):
    with pytest.raises(TypeError, match=message):
        Guard.fit(**INPUTS | {"labels": LABELS, "risk": RISK} | changes)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"logits": LOGITS}, "fitted with logits and embeddings .* but got logits"),
        ({"probabilities": expit(LOGITS), "embeddings": EMBEDDINGS}, "got probabilities and"),
        (INPUTS | {"logits": LOGITS[:, :2]}, "logits has 2 columns, but fitting saw 3"),
        (INPUTS | {"embeddings": EMBEDDINGS[:, 1:]}, "embeddings has 5 columns"),
        ({"logits": LOGITS[0], "embeddings": EMBEDDINGS[:1]}, r"needs the shape \(1, columns\)"),
        (INPUTS | {"by": LABELS}, "by must be None"),
    ],
)
def test_inputs_that_differ_from_fittings_are_refused(inputs, message):
    with pytest.raises(ValueError, match=message):
        fitted("OwnDoubt").decide(**inputs)


def test_a_guard_shares_no_memory_with_its_inputs_and_changes_none():
    given = arguments("Learned") | {"examples": make_examples()}
    arrays = [given["logits"], given["embeddings"], given["labels"], *given["examples"]]
    copies = [array.copy() for array in arrays]
    guard = Guard.fit(**given)
    for array, copy in zip(arrays, copies, strict=True):
        assert np.array_equal(array, copy)
        array[:] = 0
    assert_same_decision(guard.decide(**INPUTS), fitted("Learned").decide(**INPUTS))
