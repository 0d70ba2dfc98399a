"""Deciding, saving, loading and auditing."""

import hashlib
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from solver.guard import Guard
from solver.guard._building import rough_rows_needed
from solver.selective import UnmetTargetWarning, rows_needed
from tests.guard.logs import PLANS, RISK, arguments, assert_same_decision, fitted, make_log

HERE = Path(__file__).parent
INPUTS, LABELS = make_log(60, seed=9)


def rows_of(inputs, rows):
    return {name: values[rows] for name, values in inputs.items()}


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
        "print({'scipy', 'numba', 'sklearn', 'narwhals', 'cvxpy'} & set(sys.modules));"
        "import numpy as np; rows = np.random.default_rng(0).random((900, 2));"
        "Guard.fit(losses=rows[:, 0] > 0.8, embeddings=rows, risk=0.1, verbose=True);"
        "print({'sklearn', 'tqdm', 'pandas'} & set(sys.modules))"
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
        (lambda data: data.replace(b'"version": 1', b'"version": 2'), "Upgrade"),
        (lambda data: data.replace(b'"version": 1', b'"version": "1"'), "no valid version"),
        (lambda data: data.replace(b'"bytes": ', b'"bytes": 999999'), "too large"),
    ],
)
def test_a_damaged_file_is_refused(saved, damage, message):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(ValueError, match=message):
        Guard.load(saved)


@pytest.mark.parametrize(
    ("old", "new"),
    [(b'"<i2"', b'"|O8"'), (b'"Learned"', b'"Unknown"'), (b'"shape": [', b'"shape": [9999')],
)
def test_a_matching_checksum_does_not_excuse_wrong_content(saved, old, new):
    first, body = saved.read_bytes().split(b"\n", 1)
    body = body.replace(old, new)
    header = json.loads(first) | {"bytes": len(body), "sha256": hashlib.sha256(body).hexdigest()}
    saved.write_bytes(json.dumps(header).encode() + b"\n" + body)
    with pytest.raises(ValueError, match="damaged"):
        Guard.load(saved)


def test_an_oversized_file_is_refused_unread(saved):
    with saved.open("r+b") as file:
        file.truncate(2**31)
    with pytest.raises(ValueError, match="too large"):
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
    assert 0.5 < coverages[0] < coverages[1] < coverages[2] == 1
    assert "Certified in 3 of 3 segments" in str(guard)
    assert len(guard.audit(**inputs, labels=labels, **later).segments) == 3
    with pytest.raises(ValueError, match="by must"):
        guard.decide(**inputs, **{} if is_own_array else {"by": labels})


def test_an_audit_takes_missing_labels_and_notices_drift():
    guard, (inputs, labels) = fitted("Learned"), make_log(3000, seed=3)
    sampled = [int(label) if row % 2 else None for row, label in enumerate(labels)]
    calm = guard.audit(**inputs, labels=sampled)
    decision = guard.decide(**inputs)
    errors = (decision.predictions != labels)[1::2][decision.accepted[1::2]]
    assert (calm.alarm, calm.coverage_alarm) == (False, False)
    assert calm.risk == pytest.approx(errors.mean())
    assert guard.audit(**inputs, labels=np.where(np.arange(3000) % 4, labels, 7)).alarm
    assert guard.audit(**inputs | {"embeddings": inputs["embeddings"][::-1]}).coverage_alarm
    with pytest.raises(ValueError, match="labels matches no class"):
        guard.audit(**rows_of(inputs, slice(2)), labels=["0", None])


def test_printing_says_what_is_guaranteed_and_what_was_gained():
    given, guard = arguments("Learned"), fitted("Learned")
    text, figures = " ".join(str(guard).split()), guard.to_dict()
    alone = Guard.fit(logits=given["logits"], labels=given["labels"], risk=RISK).to_dict()
    assert "with 95% confidence, the error rate of accepted predictions is at most 10%" in text
    assert "a score learned from some of the labels" in text
    assert f"Coverage: {100 * figures['coverage']:.3g}%, against" in text
    assert figures["baseline_coverage"] == pytest.approx(alone["coverage"], abs=0.03)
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


@pytest.mark.parametrize(("risk", "rate"), [(0.02, 0.002), (0.02, 0.01), (0.2, 0.1)])
def test_the_quick_estimate_of_labels_is_near_the_simulated_one(risk, rate):
    assert rough_rows_needed(risk, rate, 0.95) == pytest.approx(rows_needed(risk, rate), rel=0.4)
