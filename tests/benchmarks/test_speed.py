"""The speed study's judge, caps and tables. Nothing here asserts a speed."""

import dataclasses
import multiprocessing
import time
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from benchmarks import speed, timing
from benchmarks.__main__ import main
from benchmarks.speed import peers, tables
from benchmarks.speed.dlib_peer import dlib_ranker, measure_in_fork
from benchmarks.speed.problems import Problem, build, gaussian

NO_CAP = 3600.0
SMALL = dataclasses.replace(gaussian(60, 3), predictions=np.arange(60) % 2)
needs_dlib = pytest.mark.skipif(not find_spec("dlib"), reason="needs the extra 'benchmark'")


@pytest.fixture(autouse=True)
def few_repeats(monkeypatch):
    monkeypatch.setattr(timing, "_ENOUGH_SECONDS", 0.0)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("has_predictions", [False, True])
def test_the_evaluation_matches_the_definition(storage, has_predictions):
    rng = np.random.default_rng(0)
    for n in rng.integers(1, 12, size=60):
        # Small integers give many ties, and many pairs at the kink.
        X, losses = rng.integers(-1, 2, (n, 2)).astype(float), rng.integers(0, 3, n) / 2
        predictions = rng.choice(["b", "a", "c"], n) if has_predictions else None
        problem = Problem(storage(X), losses, predictions)
        theta = rng.integers(-2, 3, problem.design.shape[1]) / 2
        if has_predictions:
            blocks = dict(zip(sorted(set(predictions)), theta.reshape(-1, 3), strict=True))
            s = np.array([blocks[predictions[i]] @ [*X[i], 1] for i in range(n)])
        else:
            s = X @ theta
        risk = sum(losses[i] * max(0, 1 + s[j] - s[i]) for i in range(n) for j in range(n)) / n**2
        assert problem.objective(theta, 0.5) == pytest.approx(theta @ theta / 4 + risk, abs=1e-13)


def test_generated_problems_are_as_described():
    matrix = build("sparse-1000").features
    assert matrix.shape == (1000, 1000)
    assert ((matrix.toarray() != 0).sum(axis=1) == 50).all()
    problem = build("gaussian-10000x50")
    assert np.corrcoef(problem.features.T)[7, 7:10] == pytest.approx([1, 0.9, 0.81], abs=0.02)


def test_the_logged_problems_use_only_unseen_rows(tmp_path):
    rng, seen = np.random.default_rng(0), np.arange(40) < 10
    log = {"embeddings": rng.normal(size=(40, 12)), "logits": np.tile([1, 0], (40, 1))}
    (tmp_path / "logs").mkdir()
    texts = np.where(seen, "seen", "new card")
    np.savez(tmp_path / "logs" / "banking77.npz", trained_on=seen, y=seen, text=texts, **log)
    labels = build("labels-30", tmp_path)
    assert (labels.features.mean(), labels.features.std()) == pytest.approx((0, 1))
    assert not labels.losses.any()
    assert build("text-30", tmp_path).features.shape == (30, 3)
    assert np.linalg.matrix_rank(build("lowrank-30x20", tmp_path).features, tol=0.03) == 10
    assert np.linalg.matrix_rank(build("hidden-30x20", tmp_path).features) == 20


@pytest.mark.parametrize(
    "peer", [peers.lbfgsb, peers.textbook, pytest.param(dlib_ranker, marks=needs_dlib)]
)
def test_a_peer_reaches_the_accuracy(peer):
    assert not peers.race(SMALL, 1e-2, peer, NO_CAP)["is_bound"]


@pytest.mark.parametrize("peer", [peers.lbfgsb, peers.textbook, lambda task: (1.0, None)])
def test_a_capped_peer_gives_only_a_bound(peer):
    assert peers.race(SMALL, 1e-2, lambda task: peer(task._replace(cap=0.0)), NO_CAP)["is_bound"]


@pytest.mark.parametrize("factor", [0.99, 1.001])
def test_the_judge_refuses_a_weak_or_false_bound(factor):
    honest = SMALL.solve(1e-2)
    with pytest.raises(RuntimeError, match="does not prove"):
        peers.require_proof(
            SMALL, dataclasses.replace(honest, lower_bound=factor * honest.lower_bound)
        )


def test_calls_that_are_compared_take_turns():
    order = []
    timings = timing.in_turns({name: lambda n=name: order.append(n) or n for name in "ab"})
    assert [each.value for each in timings.values()] == ["a", "b"]
    assert order == ["a", "b"] * 3


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_fork_returns_its_value_or_ends_at_the_cap():
    assert measure_in_fork(lambda: 7, NO_CAP)[1] == 7
    assert measure_in_fork(lambda: time.sleep(NO_CAP), 0.01) == (0.01, None)
    assert not multiprocessing.active_children()


def test_the_peak_counts_memory_that_was_freed():
    assert 8e6 <= timing.peak_bytes(lambda: np.ones(10**6).sum()) < 8.1e6


def test_every_timed_option_moves_the_optimum():
    problem = gaussian(500, 6)
    settings = tables.settings(problem, 1e-3).values()
    plain, *others = (problem.solve(1e-3, tol=1e-6, **its).objective for its in settings)
    assert min(abs(np.divide(others, plain) - 1)) > 1e-4


def test_the_summary_marks_bounds_and_names_the_worst_case():
    found = {"problem": ["a", "b"], "C": 0.1, "speed_up": [2, 50], "is_bound": [False, True]}
    [row] = speed.summary({"lbfgsb": pd.DataFrame(found)})
    assert (row["geometric mean"], row["worst"], row["where"]) == ("≥ 10", "2", "a, C = 0.1")


def test_the_command_saves_each_table_that_ends_and_keeps_the_others(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(speed.TABLES, "textbook", lambda run: [1 / 0])
    (old := tmp_path / "speed-textbook.csv").write_text("problem,C,speed_up\nold,1,7\n")
    # These need dlib, or compile every kernel again.
    slow = ("dlib", "releases", "startup")
    names = [f"speed.{name}" for name in speed.TABLES if name not in slow]
    with pytest.raises(SystemExit, match=r"not saved: speed\.textbook$"):
        main([*names, "--quick", "--output", str(tmp_path)])
    assert "old" in old.read_text()
    assert len(list(tmp_path.glob("speed-*.csv"))) == len(names)
    assert "| a path over its slowest solve " in capsys.readouterr().out


@pytest.mark.parametrize("arguments", ["sped", "speed.dlb", "speed --data absent"])
def test_the_command_refuses_a_mistake_before_any_work(arguments, capsys):
    with pytest.raises(SystemExit):
        main(arguments.split())
    assert arguments[-3:] in capsys.readouterr().err
