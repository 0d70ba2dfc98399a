"""Deciding, printing, saving and loading."""

import enum
import hashlib
import io
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from solver.guard import Guard
from solver.selective import UnmetTargetWarning
from tests.guard.logs import (
    PLANS,
    RISK,
    assert_same_decision,
    feature_log,
    fitted,
    make_log,
    rows_of,
)

HERE = Path(__file__).parent
INPUTS, LABELS = make_log(60, seed=9)


@pytest.fixture
def saved(tmp_path):
    fitted("Learned").save(tmp_path / "a.guard")
    return tmp_path / "a.guard"


@pytest.mark.parametrize("plan", PLANS)
def test_a_row_gets_the_same_bits_in_any_batch_and_after_loading(plan, tmp_path):
    guard = fitted(plan)
    guard.save(tmp_path / "a.guard")
    whole = guard.decide(**{name: np.asfortranarray(v) for name, v in INPUTS.items()})
    assert np.isfinite(whole.uncertainty).all()
    for copy in (guard, Guard.load(tmp_path / "a.guard"), pickle.loads(pickle.dumps(guard))):
        assert (str(copy), copy.to_dict()) == (str(guard), guard.to_dict())
        for rows in [*(slice(i, i + 1) for i in range(60)), slice(None, None, -1), slice(3, 20)]:
            assert_same_decision(
                copy.decide(**rows_of(INPUTS, rows)), [part[rows] for part in whole]
            )


@pytest.mark.parametrize(
    ("target", "least_accepted"),
    [({"coverage": 0.5}, 3), ({"risk": 0.12, "confidence": None}, 4), ({"cost": 0.3}, 4)],
)
def test_a_tie_is_decided_whole_and_without_a_coin(target, least_accepted):
    certainty = np.repeat([1, 2, 3, 4, 5], 20)
    losses = np.arange(100) % 20 < np.repeat([16, 12, 8, 2, 0], 20)
    guard = Guard.fit(losses=losses, certainty=certainty, **target)
    assert np.array_equal(guard.decide(certainty=certainty).accepted, certainty >= least_accepted)
    assert "Nothing is guaranteed" in str(guard)


def test_loading_and_deciding_need_numpy_alone(saved):
    script = (
        "import sys; from solver.guard import Guard;"
        f"guard = Guard.load({str(saved)!r}); str(guard);"
        "guard.decide(logits=[[9, 0, 0]], embeddings=[[3, 0, 0, 0, 0, 0]]);"
        "print({'scipy', 'numba', 'sklearn', 'narwhals', 'cvxpy', 'tqdm'} & set(sys.modules));"
        "import numpy as np; rows = np.random.default_rng(0).random((900, 2));"
        "Guard.fit(losses=rows[:, 0] > 0.8, embeddings=rows, risk=0.1, verbose=True);"
        "print({'sklearn', 'pandas'} & set(sys.modules))"
    )
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=HERE.parents[1], capture_output=True, text=True
    )
    assert run.stdout.split() == ["set()", "set()"], run.stderr
    assert "searching neighbours" in run.stderr


@pytest.mark.parametrize("plan", PLANS)
def test_files_of_version_1_still_decide_alike(plan):
    expected = json.loads((HERE / "version_1" / "decisions.json").read_text())
    decision = Guard.load(HERE / "version_1" / f"{plan}.guard").decide(**expected["inputs"])
    assert decision.uncertainty == pytest.approx(expected[plan]["uncertainty"], abs=1e-4)
    assert decision.accepted.tolist() == expected[plan]["accepted"]


def test_a_file_of_version_2_still_decides_alike():
    expected = json.loads((HERE / "version_2" / "decisions.json").read_text())
    decision = Guard.load(HERE / "version_2" / "all.guard").decide(**expected["inputs"])
    assert decision.uncertainty == pytest.approx(expected["uncertainty"], abs=1e-4)
    assert decision.accepted.tolist() == expected["accepted"]


def test_features_give_the_same_bits_in_any_batch_and_through_a_file_object():
    (inputs, losses), (new, _) = feature_log(1500), feature_log(40, seed=1)
    guard, buffer = Guard.fit(**inputs, losses=losses, risk=0.05), io.BytesIO()
    guard.save(buffer)
    whole, loaded = guard.decide(**new), Guard.load(io.BytesIO(buffer.getvalue()))
    for row in range(40):
        alone = loaded.decide(**rows_of(new, [row]))
        assert_same_decision(alone, [part[[row]] for part in whole])


class Animal(enum.IntEnum):
    CAT, DOG = 0, 1


def test_a_pickle_is_the_saved_form_and_keeps_labels_of_any_type():
    inputs, losses = feature_log(500)
    guard = Guard.fit(**inputs, losses=losses, classes=list(Animal), risk=RISK)
    pickled = pickle.dumps(guard)
    assert b"_learning" not in pickled
    assert_same_decision(pickle.loads(pickled).decide(**inputs), guard.decide(**inputs))


@pytest.mark.parametrize("is_telling", [False, True])
def test_a_guard_keeps_no_category_that_is_rare_or_unused(is_telling):
    channel = np.array(["private"] * 4 + ["phone", "web"] * 498)
    logits = np.linspace(1, 6, 1000)
    losses = channel == "phone" if is_telling else np.zeros(1000)
    pickled = pickle.dumps(Guard.fit(logits=logits, features=channel, losses=losses, risk=0.05))
    assert (b"phone" in pickled, b"private" in pickled) == (is_telling, False)


def test_a_decision_on_one_row_is_true_only_if_accepted():
    guard = Guard.fit(certainty=np.arange(500), losses=np.arange(500) < 200, risk=RISK)
    assert [bool(guard.decide(certainty=[value])) for value in (0, 400)] == [False, True]
    with pytest.raises(ValueError, match=r"decision\.accepted"):
        bool(guard.decide(certainty=[400, 400]))


def test_a_decision_keeps_its_values_when_the_caller_reuses_its_arrays():
    certainty, predictions = np.arange(500.0), np.arange(500) % 2
    guard = Guard.fit(certainty=certainty, predictions=predictions, labels=predictions, risk=RISK)
    decision = guard.decide(certainty=certainty, predictions=predictions)
    certainty[:], predictions[:] = 7, 7
    assert (decision.predictions[:2].tolist(), decision.uncertainty[1]) == ([0, 1], -1)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a saved guard"),
        (lambda data: pickle.dumps([1]), "not a saved guard"),
        (lambda data: b"[" * 5000, "not a saved guard"),
        (lambda data: data[:-1], "bytes in place of"),
        (lambda data: data + b"\n", "bytes in place of"),
        (lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "checksum"),
        (lambda data: data.replace(b'"risk": 0.1', b'"risk": 0.2'), "checksum"),
        (lambda data: data.replace(b'"version": 2', b'"version": 3'), "Upgrade"),
        (lambda data: data.replace(b'"version": 2', b'"version": "2"'), "no valid version"),
        (lambda data: data.replace(b'"bytes": ', b'"bytes": 999999'), "too large"),
    ],
)
def test_a_damaged_file_is_refused(saved, damage, message):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(ValueError, match=message):
        Guard.load(saved)


@pytest.mark.parametrize(
    ("old", "new"),
    [(b'"<i2"', b'"|O8"'), (b'"caps"', b'"other"'), (b'"shape": [', b'"shape": [9999')],
)
def test_a_matching_checksum_does_not_excuse_wrong_content(saved, old, new):
    first, body = saved.read_bytes().split(b"\n", 1)
    body = body.replace(old, new)
    header = json.loads(first) | {"bytes": len(body), "sha256": hashlib.sha256(body).hexdigest()}
    saved.write_bytes(json.dumps(header).encode() + b"\n" + body)
    with pytest.raises(ValueError, match="damaged"):
        Guard.load(saved)


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    def fail(_descriptor):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OSError, match="No space"):
        fitted("OwnDoubt").save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize("is_own_array", [False, True])
def test_segments_get_rules_of_their_own(is_own_array, tmp_path):
    inputs, labels = make_log(3000)
    by = inputs["logits"].argmax(axis=1) if is_own_array else "prediction"
    guard = Guard.fit(**inputs, labels=labels, by=by, risk={0: 0.05, 1: 0.1, 2: 0.4})
    guard.save(tmp_path / "a.guard")
    guard, later = Guard.load(tmp_path / "a.guard"), {"by": by} if is_own_array else {}
    decision = guard.decide(**inputs, **later)
    coverages = np.bincount(decision.predictions, decision.accepted) / np.bincount(
        decision.predictions
    )
    assert 0.5 < coverages[0] < coverages[1] < coverages[2]
    assert coverages[2] > 0.99
    assert "Certified in 3 of 3 segments" in str(guard)
    assert len(guard.audit(**inputs, labels=labels, **later).segments) == 3
    with pytest.raises(ValueError, match="by must"):
        guard.decide(**inputs, **{} if is_own_array else {"by": labels})


def test_printing_says_what_is_guaranteed_what_is_used_and_where_the_labels_went():
    inputs, losses = feature_log(2000)
    guard = Guard.fit(**inputs, losses=losses, risk=0.05)
    text, figures = " ".join(str(guard).split()), guard.to_dict()
    with pytest.warns(UnmetTargetWarning):
        alone = Guard.fit(logits=inputs["logits"], losses=losses, risk=0.05).to_dict()
    assert "with 95% confidence, the error rate of accepted predictions is at most 5%" in text
    used = " ".join(name for name in figures["signals"] if "only in a cap" not in name)
    assert [name in used for name in inputs["features"]] == [True, False, True, False]
    assert all(name in text for name in figures["signals"])
    taught = figures["n_taught"]
    assert f"{taught:,} taught the score, and {2000 - taught:,} certified" in text
    assert f"Coverage: {100 * figures['coverage']:.3g}%, against" in text
    assert figures["baseline_coverage"] == alone["coverage"]
    assert json.loads(json.dumps(figures, allow_nan=False)) == figures


def test_a_missed_target_says_how_many_labels_it_would_take():
    def fit(n_rows, seed):
        inputs, labels = make_log(n_rows, seed)
        return Guard.fit(logits=2 * inputs["logits"], labels=labels, risk=0.15)

    with pytest.warns(UnmetTargetWarning):
        guard = fit(15, 0)
    needed = guard.to_dict()["labels_needed"]
    assert "every row is rejected" in str(guard)
    assert f"about {needed:,} labels" in " ".join(str(guard).split())
    assert 15 < needed < 1000
    with pytest.warns(UnmetTargetWarning):
        hopeless = Guard.fit(losses=np.arange(500) % 2, certainty=np.arange(500), risk=0.1)
    assert "unlikely to help" in " ".join(str(hopeless).split())
