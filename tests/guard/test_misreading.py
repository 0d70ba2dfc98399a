"""Logs that can be misread give the right result or an error, and their look-alikes work."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy.special import expit, log_softmax, softmax

from solver.guard import Guard
from tests.guard.logs import assert_same_decision, make_log

pytestmark = pytest.mark.filterwarnings("ignore::solver.selective.UnmetTargetWarning")


def calibrated(n_rows, n_classes, seed=0, spread=5.0):
    """Logits, and labels that are drawn by their softmax."""
    rng = np.random.default_rng(seed)
    logits = spread * rng.normal(size=(n_rows, n_classes))
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def fit(**given):
    return Guard.fit(**{"risk": 0.1} | given)


def mean_loss(**given):
    return fit(**given).to_dict()["mean_loss"]


Z, Y = calibrated(600, 4)
WRONG = Z.argmax(axis=1) != Y
NAMES = np.array(["cat", "dog", "eel", "fox"])


@pytest.fixture(scope="module")
def guard():
    return fit(logits=Z, labels=Y)


@pytest.mark.parametrize("way", [1, -1])
def test_rows_that_come_sorted_are_refused(way, guard):
    ordered = np.sort(Z, axis=1)[:, ::way]
    for call in (
        lambda: fit(logits=ordered, labels=Y),
        lambda: fit(probabilities=softmax(ordered, axis=1), losses=WRONG),
        lambda: fit(logits=np.sort(Z, axis=1)[:, -2:][:, ::way], labels=Y),
        lambda: guard.decide(logits=ordered[:50]),
        lambda: guard.audit(logits=ordered, labels=Y),
    ):
        with pytest.raises(ValueError, match="is sorted within every row"):
            call()


def test_one_sorted_row_of_many_classes_is_refused():
    logits, labels = calibrated(300, 77)
    with pytest.raises(ValueError, match="is sorted within every row"):
        fit(logits=logits, labels=labels).decide(logits=-np.sort(-logits[:1]))


def test_honest_rows_may_be_sorted(guard):
    assert (guard.decide(logits=np.tile([9.0, 3, 2, 1], (99, 1))).predictions == 0).all()
    assert (guard.decide(logits=Z[Z.argmax(axis=1) == 0]).predictions == 0).all()
    rng = np.random.default_rng(0)
    place = rng.uniform(-1, 5, 600)
    ordinal = -((place[:, None] - np.arange(5)) ** 2)
    labels = (ordinal + rng.gumbel(size=ordinal.shape)).argmax(axis=1)
    assert (
        fit(logits=ordinal, labels=labels).decide(logits=ordinal[place < 0]).predictions == 0
    ).all()
    rare = np.array([0.95, 0.04, 0.01]) + rng.uniform(-0.005, 0.005, (600, 3))
    labels = rng.choice(3, 600, p=[0.95, 0.04, 0.01])
    assert mean_loss(probabilities=rare, labels=labels) == pytest.approx(np.mean(labels > 0))


@pytest.mark.parametrize("filler", [-9999.0, -np.inf, -30.0, np.finfo(np.float32).min])
@pytest.mark.parametrize("k", [1, 3])
def test_the_top_few_log_probabilities_are_as_good_as_their_probabilities(filler, k):
    logits, labels = calibrated(1000, 10)
    logs = log_softmax(logits, axis=1)
    cut = np.where(logs >= np.sort(logs, axis=1)[:, -k, None], logs, filler)
    accepted = fit(logits=cut, labels=labels).decide(logits=cut).accepted
    assert_array_equal(accepted, fit(logits=logits, labels=labels).decide(logits=logits).accepted)
    assert accepted.mean() > 0.4


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"labels": NAMES[Y], "classes": NAMES[::-1]}, "do not line up"),
        ({"labels": NAMES[Y], "classes": NAMES[[0, 1, 3, 2]]}, "do not line up"),
        ({"labels": NAMES[Y], "classes": ["cat", "dog", "eel", "fix"]}, "'fix', .* mostly 'fox'"),
        ({"labels": ["Cat ", *NAMES[Y[1:]]], "classes": NAMES}, "has 'Cat ', where .* 'cat'"),
        ({"logits": log_softmax(Z, axis=1)[:, 0], "labels": Y == 0}, "log-probabilities of one"),
        ({"logits": softmax(Z, axis=1) * (softmax(Z, axis=1) > 0.3)}, "holds probabilities"),
        ({"labels": np.array([0, 1, 5, 7])[Y]}, "do not line up"),
        ({"labels": Y + 1}, r"Pass labels -1\. .* classes=range\(1, 5\)"),
        ({"labels": Y, "classes": [1, 2, 3, 4]}, r"Pass labels \+1"),
        ({"labels": 4 * Y + 3 + np.arange(600) % 3}, "matches none of the 4 classes in"),
        ({"logits": Z[:, 0] - Z[:, 1:].max(axis=1), "labels": Y > 0}, "do not line up"),
        ({"logits": Z[:, 0] - Z[:, 1:].max(axis=1), "labels": np.where(Y, -1, 1)}, "line up"),
        ({"logits": None, "certainty": Z.max(axis=1), "predictions": 3 - Z.argmax(1)}, "line up"),
        ({"labels": np.where(np.arange(600) % 9 == 4, -100, Y)}, "-100, a missing label, at row 4"),
        ({"labels": ["?", *NAMES[Y[1:]]], "classes": NAMES}, "missing label, at row 0"),
        ({"labels": pa.array([None, *Y[1:]]).dictionary_encode()}, "missing label at row 0"),
        ({"logits": softmax(Z, axis=1)}, "logits holds probabilities"),
        ({"logits": softmax(Z, axis=1).round(2)}, "logits holds probabilities"),
        ({"logits": expit(Z[:, 0]), "labels": Y == 0}, "logits holds probabilities"),
        ({"embeddings": Z, "examples": (-Z, Y + 1)}, r"examples\[1\] runs from 1 to 4"),
        ({"embeddings": Z, "examples": (-Z, [-100, *Y[1:]])}, r"examples\[1\] has -100"),
    ],
)
def test_a_misread_log_is_refused(given, message):
    with pytest.raises(ValueError, match=message):
        fit(**{"logits": Z, "labels": Y} | given)


@pytest.mark.parametrize("n_rows", [50, 200, 3000])
@pytest.mark.parametrize("seed", range(3))
def test_partial_weak_and_useless_models_are_not_taken_for_misread_ones(n_rows, seed):
    logits, labels = calibrated(n_rows, 77, seed, spread=8)
    weak, few = calibrated(n_rows, 3, seed, spread=0.5)
    for outputs, truth in [
        (logits[:, :35], labels),
        (logits, np.roll(labels, 1)),
        (weak, few),
        (weak + np.array([0, 0.7, -9]), few),
    ]:
        expected = np.mean(outputs.argmax(axis=1) != truth)
        assert mean_loss(logits=outputs, labels=truth) == pytest.approx(expected)


def test_the_surest_rows_of_a_weak_model_show_the_order_of_its_classes():
    logits, labels = calibrated(1500, 4, spread=0.6)
    with pytest.raises(ValueError, match="do not line up"):
        fit(logits=logits, labels=labels, classes=[1, 0, 2, 3])


def test_decimal_codes_of_classes_are_labels():
    codes = 250 + np.arange(50) / 100
    labels = np.float32(np.r_[codes[:45], codes[:5]])
    assert mean_loss(certainty=-codes, predictions=codes, labels=labels) == pytest.approx(0.1)


def test_probabilities_are_no_logits_later_either(guard):
    for rows in (slice(1), slice(None)):
        with pytest.raises(ValueError, match="logits holds probabilities"):
            guard.decide(logits=softmax(Z[rows], axis=1))
    with pytest.raises(ValueError, match="must sum to 1"):
        fit(probabilities=softmax(Z, axis=1), labels=Y).decide(probabilities=expit(Z))
    logit = 4 * np.random.default_rng(0).normal(size=3000)
    binary = fit(logits=logit, labels=np.random.default_rng(1).random(3000) < expit(logit))
    with pytest.raises(ValueError, match="logits holds probabilities"):
        binary.decide(logits=expit(logit[:200]))
    for honest in (np.sort(logit[(logit > 0) & (logit < 1)]), np.r_[0.7, np.zeros(63)]):
        assert_array_equal(binary.decide(logits=honest).predictions, honest > 0)
    assert not guard.decide(logits=np.zeros((64, 4))).accepted.any()


@pytest.mark.parametrize("convert", [np.float32, np.float16, lambda values: list(map(str, values))])
def test_labels_and_segments_count_in_any_type(convert):
    classes, by = np.array([0.1, 0.2, 0.3, 0.7]), np.array([0.1, 0.6])[np.arange(600) % 2]
    guard = fit(logits=Z, labels=convert(classes[Y]), classes=classes, by=by, risk=0.2)
    assert guard.to_dict()["mean_loss"] == pytest.approx(WRONG.mean())
    decision = guard.decide(logits=Z, by=convert(by))
    assert_same_decision(decision, guard.decide(logits=Z, by=by))
    assert decision.accepted.mean() > 0.5
    assert not guard.audit(logits=Z, labels=convert(classes[Y]), by=convert(by)).alarm
    assert guard.audit(logits=Z, labels=convert(classes[3 - Y]), by=convert(by)).alarm


def test_an_audit_skips_rows_without_a_label(guard):
    is_blank = np.arange(600) % 3 > 0
    expected = guard.audit(logits=Z, losses=np.where(is_blank, np.nan, WRONG))
    assert not expected.alarm
    for labels in (
        np.where(is_blank, -100, Y),
        np.where(is_blank, "", Y.astype(str)),
        np.ma.array(Y, mask=is_blank),
        pa.array(Y, mask=is_blank).dictionary_encode(),
    ):
        assert guard.audit(logits=Z, labels=labels).to_dict() == expected.to_dict()


def test_new_classes_raise_an_audits_alarm_and_other_codes_an_error(guard):
    for labels in (np.full(600, 4), Y + 10, (Y + 1) % 4):
        assert guard.audit(logits=Z, labels=labels).alarm
    with pytest.raises(ValueError, match="counted from another start"):
        guard.audit(logits=Z, labels=Y + 1)
    with pytest.raises(TypeError, match=r"labels such as '...', but fitting saw ones such as 0"):
        guard.audit(logits=Z, labels=NAMES[Y])


@pytest.mark.parametrize("bad", [np.nan, None, np.inf])
def test_a_row_without_an_answer_is_rejected_alone(bad, guard):
    rows = [[9.0, 0, 0, 0], [9.0, bad, 0, 0], [0, 9.0, 0, 0]]
    decision = guard.decide(logits=rows)
    assert decision.accepted.tolist() == [True, False, True]
    assert decision.uncertainty[1] == np.inf
    assert not guard.decide(logits=rows[1:2]).accepted[0]


def as_text(rows):
    return ["" if row is None else str(row) for row in rows]


def as_table(rows):
    return pl.DataFrame({"logits": rows})


@pytest.mark.parametrize("hold", [list, pd.Series, pl.Series, pa.array, as_text, as_table])
def test_a_null_in_place_of_a_vector_is_rejected_alone(hold, guard):
    rows = [None, [9.0, 0.0, 0.0, 0.0], None, [0.0, 9.0, 0.0, 0.0]]
    decision = guard.decide(logits=hold(rows))
    assert decision.accepted.tolist() == [False, True, False, True]
    assert_array_equal(decision.uncertainty[1::2], guard.decide(logits=rows[1::2]).uncertainty)
    assert not guard.decide(logits=hold([None]))
    with pytest.raises(ValueError, match=r"logits held lists of 4 numbers .* row 1"):
        guard.decide(logits=hold([None, [9.0, 0.0]]))


@pytest.mark.parametrize("sentinel", [-9999, 999.0, np.inf])
def test_a_sentinel_among_categories_is_rejected_in_any_batch(sentinel):
    guard = fit(logits=Z, labels=Y, features={"judge": np.where(WRONG, "bad", "good")}, risk=0.05)
    rows, logits = [{"judge": "good"}, {"judge": sentinel}], [[9.0, 0, 0, 0]] * 2
    assert guard.decide(logits=logits, features=rows).accepted.tolist() == [True, False]
    assert not guard.decide(logits=logits[1:], features=rows[1:])


def test_masked_rows_and_missing_predictions_are_refused(guard):
    with pytest.raises(ValueError, match="logits has a masked value at row 2, column 1"):
        guard.decide(logits=list(np.ma.masked_equal(Z, Z[2, 1])))
    certain = fit(certainty=Z.max(axis=1), predictions=NAMES[Z.argmax(axis=1)], labels=NAMES[Y])
    for missing in (None, np.nan, pd.NA):
        with pytest.raises(ValueError, match="predictions has NaN or a missing label at row 1"):
            certain.decide(certainty=[9, 9], predictions=["cat", missing])
    buffer = NAMES[:2].copy()
    decision = certain.decide(certainty=[9, 9], predictions=buffer)
    buffer[:] = "eel"
    assert decision.predictions.tolist() == ["cat", "dog"]


@pytest.mark.parametrize("empty", [[], np.empty((0, 4)), pd.DataFrame(Z)[:0]])
def test_an_empty_batch_gets_an_empty_decision(empty, guard):
    assert guard.decide(logits=empty).accepted.shape == (0,)


def test_features_that_went_through_a_csv_file_give_the_same_guard():
    rng = np.random.default_rng(0)
    size, vectors = rng.random(600), rng.random((600, 2))
    wrong = rng.random(600) < np.where(size + vectors[:, 0] > 1.3, 0.8, 0.02)
    clean = {"size": [None, *size[1:]], "vector": vectors}
    text = {"size": ["?", *map(str, size[1:])], "vector": list(map(str, vectors.tolist()))}
    decisions = [fit(losses=wrong, features=X).decide(features=X) for X in (clean, text)]
    assert_same_decision(*decisions)
    assert decisions[0].accepted.mean() > 0.5


def test_dicts_are_never_read_by_position():
    guard = fit(logits=Z, labels=Y, features=Z[:, :2])
    with pytest.raises(ValueError, match="fitting saw no names of columns"):
        guard.decide(logits=Z[:1], features=[{"b": 1.0, "a": 0.0}])


@pytest.mark.parametrize("decimals", [15, 2])
def test_labelled_rows_among_the_examples_are_no_evidence(decimals):
    (inputs, labels), (others, other_labels) = make_log(500), make_log(500, seed=1)
    stored = np.r_[inputs["embeddings"][:40].round(decimals), others["embeddings"]]
    guard = fit(**inputs, labels=labels, examples=(stored, np.r_[labels[:40], other_labels]))
    assert guard.rule.certificate.n_copies == 40
    assert "40 labelled rows are among the examples" in " ".join(str(guard).split())
    with pytest.raises(ValueError, match="of the labelled rows are among the examples"):
        fit(**inputs, labels=labels, examples=(inputs["embeddings"].round(decimals), labels))


def test_one_long_name_of_a_class_does_not_pad_the_predictions():
    classes = ["x" * 20_000, "b", "c", "d"]
    tracemalloc.start()
    guard = fit(logits=Z, labels=[classes[code] for code in Y], classes=classes, by="prediction")
    assert guard.decide(logits=Z).predictions.tolist() == [classes[c] for c in Z.argmax(axis=1)]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**24  # Padded, one column takes 48 MB.


@pytest.mark.parametrize("decimals", [1, 8])
def test_percentages_are_no_logits(guard, decimals):
    percentages = (100 * softmax(Z, axis=1)).round(decimals)
    with pytest.raises(ValueError, match="logits holds percentages"):
        fit(logits=percentages, labels=Y)
    with pytest.raises(ValueError, match="logits holds percentages"):
        guard.decide(logits=percentages[:10])
    # Scaled cosines are all positive, and may sum to about 100.
    assert_same_decision(
        guard.decide(logits=Z.round(2) / 8 + 25), guard.decide(logits=Z.round(2) / 8)
    )


def test_overconfident_probabilities_rank_as_their_logits_do():
    logits, labels = calibrated(3000, 4, spread=3.0)
    expected = fit(logits=30 * logits, labels=labels).decide(logits=30 * logits).accepted
    probabilities = softmax(30 * logits, axis=1)
    guard = fit(probabilities=probabilities, labels=labels)
    assert expected.mean() > 0.3
    assert_array_equal(guard.decide(probabilities=probabilities).accepted, expected)


@pytest.mark.parametrize(
    "stored",
    [
        lambda vectors: 7 * vectors,
        lambda vectors: vectors / np.linalg.norm(vectors, axis=1, keepdims=True),
        lambda vectors: (20 * vectors).round().astype(np.int8),
    ],
)
def test_examples_that_are_stored_at_another_length_are_still_copies(stored):
    vectors = np.random.default_rng(0).normal(size=(1200, 24))
    given = {"logits": Z, "labels": Y, "embeddings": vectors[:600]}
    with pytest.raises(ValueError, match="among the examples"):
        fit(**given, examples=(stored(vectors[:600]), Y))
    assert "among the examples" not in str(fit(**given, examples=(stored(vectors[600:]), Y)))
