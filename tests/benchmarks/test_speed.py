"""The speed benchmark's judge, caps and commands. Nothing here asserts a speed."""

import dataclasses
import json
import multiprocessing
import time

import numpy as np
import pytest
from scipy import sparse

from benchmarks import inner_qp
from benchmarks.speed import compare, contestants, peak_memory, sections, targets, timing
from benchmarks.speed.__main__ import main
from benchmarks.speed.contestants import Attempt
from benchmarks.speed.problems import Problem, build, gaussian
from benchmarks.speed.race import OURS, FalseCertificateError, Race
from benchmarks.speed.report import report
from benchmarks.speed.results import Results
from benchmarks.speed.wide import build_wide

NO_CAP = 3600.0
needs_fork = pytest.mark.skipif(
    "fork" not in multiprocessing.get_all_start_methods(), reason="caps need fork"
)


@pytest.fixture
def race():
    problem = gaussian("small", 60, 3)
    return Race(dataclasses.replace(problem, predictions=np.arange(60) % 2), 1e-2, 1e-4, NO_CAP)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("has_predictions", [False, True])
def test_the_evaluation_and_the_double_loop_match_the_definition(storage, has_predictions):
    rng = np.random.default_rng(0)
    for n in rng.integers(1, 12, size=60):
        # Small integers give many ties, and many pairs at the kink.
        X, losses = rng.integers(-1, 2, (n, 2)).astype(float), rng.integers(0, 3, n) / 2
        predictions = rng.choice(["b", "a", "c"], n) if has_predictions else None
        problem = Problem("", storage(X), losses, predictions)
        theta = rng.integers(-2, 3, problem.dimension) / 2
        if has_predictions:
            blocks = dict(zip(sorted(set(predictions)), theta.reshape(-1, 3), strict=True))
            s = np.array([blocks[predictions[i]] @ [*X[i], 1] for i in range(n)])
        else:
            s = X @ theta
        risk = sum(losses[i] * max(0, 1 + s[j] - s[i]) for i in range(n) for j in range(n)) / n**2
        active = losses[:, None] * (1 + s - s[:, None] > 0) / n**2

        assert problem.objective(theta, 0.5) == pytest.approx(theta @ theta / 4 + risk, abs=1e-13)
        value, slope = contestants.double_loop(problem.design() @ theta, losses)
        assert value == pytest.approx(risk, abs=1e-13)
        np.testing.assert_allclose(slope, active.sum(axis=0) - active.sum(axis=1), atol=1e-13)


def test_generated_problems_are_as_described():
    matrix = build("sparse-1e3").features
    assert matrix.shape == (1000, 1000)
    assert ((matrix.toarray() != 0).sum(axis=1) == 50).all()
    problem = build("gaussian-1e4")
    assert np.corrcoef(problem.features.T)[7, 7:10] == pytest.approx([1, 0.9, 0.81], abs=0.02)
    assert problem.has_binary_losses
    assert not build("real-1e3").has_binary_losses


@pytest.mark.parametrize(
    "peer", [contestants.lbfgsb, contestants.textbook, contestants.textbook_on_pairs]
)
def test_a_peer_reaches_the_accuracy_unless_it_is_capped(race, peer):
    assert race.judge("peer", peer(race.task, NO_CAP))["outcome"] == "reached"
    capped = race.judge("peer", peer(race.task, 0.0))
    assert (capped["outcome"], capped["n_calls"]) == ("capped", 1)


def test_lbfgsb_stops_at_the_first_accurate_point(race):
    objectives = [objective for _, objective, _ in contestants.lbfgsb(race.task, NO_CAP).trace]
    assert objectives[-1] <= race.task.goal < objectives[-2]


def test_the_judge_trusts_no_contestant(race):
    honest = contestants.ours(race.task, NO_CAP)
    assert race.judge(OURS, honest)["outcome"] == "reached"
    assert race.judge("peer", Attempt(1.0, theta=1.5 * honest.theta))["outcome"] == "missed"
    unproven = dataclasses.replace(honest, lower_bound=0.0)
    assert race.judge(OURS, unproven)["outcome"] == "missed"
    with pytest.raises(FalseCertificateError):
        race.judge(OURS, dataclasses.replace(honest, lower_bound=1.001 * race.task.optimum))


def test_calls_that_are_compared_take_turns():
    order = []
    calls = [lambda name=name: order.append(name) or name for name in "ab"]
    first, second = timing.measure_in_turns(calls, fewest_runs=3)
    assert (first.value, second.value) == ("a", "b")
    assert first.n_runs == second.n_runs >= 3
    assert order == ["a", "b"] * first.n_runs


@needs_fork
def test_a_child_returns_its_value_its_error_or_nothing():
    assert timing.measure_in_child(lambda: 7, NO_CAP).value == 7
    with pytest.raises(ZeroDivisionError):
        timing.measure_in_child(lambda: 1 / 0, NO_CAP)
    assert timing.measure_in_child(lambda: time.sleep(NO_CAP), 0.01) is None
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    ("ours", "dlib", "seconds", "figure", "verdict"),
    [
        ("reached", "reached", 60, "60.0", "met"),
        ("reached", "reached", 40, "40.0", "**missed**"),
        ("reached", "capped", 60, "≥ 60.0", "met"),
        ("reached", "capped", 40, "≥ 40.0", "**undecided**"),
        ("reached", "missed", 40, "≥ 40.0", "**undecided**"),
        ("capped", "reached", 60, "≤ 60.0", "**missed**"),
    ],
)
def test_a_run_that_falls_short_is_a_bound(tmp_path, ours, dlib, seconds, figure, verdict):
    results = Results(tmp_path / "results.json")
    case = {"problem": "p", "C": 1e-3, "n_rows": 9, "dimension": 2, "n_calls": 3}
    results.add("peers", {**case, "contestant": OURS, "outcome": ours, "seconds": 1})
    results.add("peers", {**case, "contestant": "dlib", "outcome": dlib, "seconds": seconds})
    _, _, measured, judged = next(targets.target_rows(results))
    assert measured.startswith(figure)
    assert judged.startswith(verdict)
    assert f"| {figure}" in report(results).partition("Against the peers")[2]


def test_the_choice_is_judged_against_the_faster_method_that_finished(tmp_path):
    results = Results(tmp_path / "results.json")
    case = {"problem": "banking-text-1000", "C": 1e-5, "outcome": "reached"}
    results.add("methods", {**case, "contestant": OURS, "seconds": 2})
    results.add("methods", {**case, "contestant": "splitting", "seconds": 1})
    results.add("methods", {**case, "contestant": "bundle", "seconds": 20, "outcome": "capped"})
    rows = {measure: rest for measure, _, *rest in targets.target_rows(results)}
    where = "(banking-text-1000, C = 1e-05)"
    assert rows["`auto` over the faster method, worst case"] == [f"2.00 {where}", "**missed**"]
    assert rows["Banking77: speed-up over the bundle, worst case"] == [f"≥ 10.0 {where}", "met"]


def test_the_logged_problems_use_only_unseen_rows_or_are_skipped(tmp_path, capsys):
    options = ["--data", str(tmp_path), "--output", str(tmp_path), "--sections", "wide-path"]
    with pytest.raises(SystemExit, match="holds no results"):
        main(options)
    assert "the logs are skipped" in capsys.readouterr().err

    rng, seen = np.random.default_rng(0), np.arange(40) < 10
    log = {"embeddings": rng.normal(size=(40, 3)), "logits": np.tile([1, 0], (40, 1))}
    (tmp_path / "logs").mkdir()
    texts = np.where(seen, "seen", "new card")
    np.savez(tmp_path / "logs" / "banking77.npz", trained_on=seen, y=seen, text=texts, **log)
    labels, text = (build_wide(f"banking-{kind}-30", tmp_path) for kind in ("labels", "text"))
    assert (labels.features.mean(), labels.features.std()) == pytest.approx((0, 1))
    assert text.features.shape == (30, 3)
    assert not labels.losses.any()


def test_the_peak_counts_memory_that_was_freed():
    assert 8e6 <= peak_memory.allocated_bytes(lambda: np.ones(10**6).sum()) < 8.1e6
    resident = peak_memory.resident_bytes(lambda: np.ones(10**7).sum())
    assert resident is None or resident == pytest.approx(8e7, rel=0.1)


def test_the_quick_run_measures_every_section_and_a_rerun_replaces_one(tmp_path, capsys):
    options = ["--quick", "--cap", str(NO_CAP), "--output", str(tmp_path)]
    main(options)
    first = json.loads((tmp_path / "results.json").read_text())["records"]
    assert {record["section"] for record in first} == set(sections.SECTIONS)
    assert {record["outcome"] for record in first if record.get("contestant") == OURS} == {
        "reached"
    }
    assert "| speed-up over dlib, worst case | ≥ 5 | not measured |" in capsys.readouterr().out
    for plot in ("time_against_n.png", "gap_against_time.png"):
        assert (tmp_path / plot).read_bytes().startswith(b"\x89PNG")

    main([*options, "--sections", "peers", "--peers"])
    second = json.loads((tmp_path / "results.json").read_text())["records"]
    assert len(second) == len(first)
    replaced = {(new["section"], new["contestant"]) for new in second if new not in first}
    assert replaced == {("peers", OURS)}


def test_a_foreign_results_file_is_left_alone(tmp_path):
    (tmp_path / "results.json").write_text("[]")
    with pytest.raises(SystemExit, match="not a results file"):
        main(["--quick", "--output", str(tmp_path)])
    assert (tmp_path / "results.json").read_text() == "[]"


def test_a_user_compares_their_own_arrays(tmp_path, capsys):
    np.savez(tmp_path / "mine.npz", features=[[0], [1]], losses=[0, 1])
    compare.main([str(tmp_path / "mine.npz"), "-C", "1", "--cap", str(NO_CAP)])
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]
    assert [row[:2] for row in rows] == [["| solve", "reached"], ["| CLARABEL", "reached"]]
    assert [float(row[4]) for row in rows] == pytest.approx([0.46875] * 2)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": [[0]]}, "arrays features and losses"),
        ({"features": [[0], [1]], "losses": [0, -1]}, "losses"),
        ({"features": np.arange(2000)[:, None], "losses": np.ones(2000)}, "pairs"),
    ],
)
def test_the_comparison_names_the_fault(tmp_path, arrays, message):
    np.savez(tmp_path / "mine.npz", **arrays)
    with pytest.raises(SystemExit, match=message):
        compare.main([str(tmp_path / "mine.npz"), "-C", "1", "--cap", str(NO_CAP)])


@pytest.mark.parametrize("library", ["OSQP", "Clarabel"])
def test_replayed_planes_prove_the_optimum(race, library):
    task = race.task
    steps = inner_qp.record_steps(task.problem, task.C, tol=task.tol)
    ours = inner_qp.replay_ours(steps, task.C)
    theirs = inner_qp.replay_library(inner_qp.LIBRARIES[library], steps, task.C, NO_CAP)
    for bounds in (ours.bounds, theirs.bounds):
        assert (1 - 1.1 * task.tol) * task.optimum <= max(bounds) <= task.optimum
