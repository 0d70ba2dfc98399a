"""`python -m solver.benchmark`, on files as users save them."""

import dataclasses
import io
import json
import runpy
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import solver
from tests.problems import options, ordinary

pytestmark = pytest.mark.usefixtures("quick")

X, LOSSES = ordinary(30, 3)
PLAIN = {"features": X, "losses": LOSSES}
LABELS = options(["predictions"], 30)["predictions"]


@pytest.fixture
def command(tmp_path, monkeypatch):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["benchmark", *arguments])
        runpy.run_module("solver.benchmark", run_name="__main__")

    monkeypatch.chdir(tmp_path)
    return run


def saved(save=np.savez, *unnamed, **arrays):
    save(file := io.BytesIO(), *unnamed, **arrays)
    return file.getvalue()


def arrays_of(matrix):
    return dict(np.load(io.BytesIO(saved(sparse.save_npz, matrix))))


def test_without_a_file_it_runs_on_a_generated_problem(command, capsys):
    command("--sizes", "20", "30", "--quiet")
    printed = capsys.readouterr()
    title, _, header, *rows, _, verdict = printed.out.splitlines()
    assert title == "A generated problem: 10 columns, C = 0.001, tol = 1e-08"
    assert header.split()[:6] == ["rows", "contestant", "outcome", "time", "modelling", "solver"]
    assert [row.split()[:3] for row in rows] == [
        [size, name, "converged"] for size in ("20", "30") for name in ("solve", "CLARABEL")
    ]
    assert (verdict.startswith("The answers agree"), printed.err) == (True, "")


@pytest.mark.parametrize(
    ("content", "data"),
    [
        (saved(np.savez_compressed, features=X.astype(">f8"), losses=LOSSES[:, None] > 0), {}),
        (saved(**arrays_of(sparse.csr_array(X)), losses=LOSSES), {}),
        (saved(**arrays_of(sparse.coo_matrix(X)), losses=LOSSES, parts=2), {"parts": 2}),
        (saved(**PLAIN, predictions=LABELS.astype("S")), {"predictions": LABELS}),
        (
            saved(**PLAIN, predictions=LABELS, shared_weights=True, l1=0.01, bounds=(0, np.inf)),
            {"predictions": LABELS, "shared_weights": True, "l1": 0.01, "bounds": (0, np.inf)},
        ),
        (saved(**PLAIN, bounds=([0, -1, 0], [1, 1, 0])), {"bounds": ([0, -1, 0], [1, 1, 0])}),
    ],
    ids=["compressed", "csr", "coo", "bytes", "numbers", "vectors"],
)
def test_a_file_gives_the_answer_of_its_arrays(command, content, data, tmp_path):
    (tmp_path / "mine.npz").write_bytes(content)
    command("mine.npz", "-C", "0.1", "--json", "runs.json")
    written = json.loads((tmp_path / "runs.json").read_text())
    expected = solver.solve(X, LOSSES, 0.1, tol=1e-8, **data).objective
    assert [run["objective"] for run in written["records"]] == pytest.approx([expected] * 2, 3e-8)
    assert (written["agrees"], written["C"]) == (True, 0.1)


def test_it_races_the_opponents_with_their_options(command, tmp_path):
    options = "--sizes 20 --tol 1e-3 --opponents hybrid planes --json runs.json --solver-options"
    command(*options.split(), '{"max_iter": 90}')
    _, *opponents = solver.benchmark.Comparison.load(tmp_path / "runs.json").records
    assert [(run["contestant"], run["solver_options"]["max_iter"]) for run in opponents] == [
        ("CLARABEL hybrid", 90),
        ("CLARABEL planes", 90),
    ]


FAULTS = {
    "mine.npz: No such file": None,
    "is no .npz file": b"a,b,loss\n1,2,0\n",
    "is no .npz file, or": b"",
    "is no .npz file, or is": saved(np.save, X),
    "or is damaged": saved(**PLAIN)[:-30],
    "cannot read features in mine.npz": saved(**PLAIN).replace(X[5].tobytes(), bytes(24)),
    r"not \['arr_0', 'arr_1'\]": saved(np.savez, X, LOSSES),
    r"not \['X', 'y'\]": saved(X=X, y=LOSSES),
    "needs features and losses": saved(sparse.save_npz, sparse.csr_array(X)),
    "cannot read the sparse features": saved(format="csr", losses=LOSSES),
    "holds 'prediction', but": saved(**PLAIN, prediction=LABELS),
    "features .* Object arrays.*save_npz": saved(features=sparse.csr_array(X), losses=LOSSES),
    "predictions .* Object arrays.*str for labels": saved(**PLAIN, predictions=pd.Series(LABELS)),
    "sample_weight .* no None": saved(**PLAIN, sample_weight=None),
    "losses has 30 rows, but 3 are expected": saved(features=X.T, losses=LOSSES),
    "losses must not be negative": saved(features=X, losses=LOSSES - 1),
    "features must hold real numbers": saved(features=X.astype(str), losses=LOSSES),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_bad_file_gives_one_line(command, message, tmp_path, capsys):
    if FAULTS[message] is not None:
        (tmp_path / "mine.npz").write_bytes(FAULTS[message])
    with pytest.raises(SystemExit, match=rf"\Aerror: .*{message}.*\Z"):
        command("mine.npz")
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("./mine.npz", "would overwrite"),
        ("nowhere/runs.json", "folder that exists"),
        (".", "a file"),
    ],
)
def test_a_bad_place_for_the_json_is_refused_first(command, target, message, tmp_path, capsys):
    (tmp_path / "mine.npz").write_bytes(content := saved(**PLAIN))
    with pytest.raises(SystemExit, match=message):
        command("mine.npz", "--json", target)
    assert (capsys.readouterr().err, (tmp_path / "mine.npz").read_bytes()) == ("", content)


def test_a_disagreement_is_saved_and_fails_the_command(command, monkeypatch, tmp_path):
    def wrong(*given, honest=solver.solve, **more):
        solution = honest(*given, **more)
        return dataclasses.replace(solution, theta=-solution.theta)

    monkeypatch.setattr(solver, "solve", wrong)
    with pytest.raises(SystemExit, match="error: the answers disagree: on 20 rows, solve claims"):
        command("--sizes", "20", "--json", "runs.json")
    assert json.loads((tmp_path / "runs.json").read_text())["agrees"] is False


def test_ctrl_c_ends_it_without_a_traceback(command, monkeypatch):
    def interrupted(*given, **more):
        raise KeyboardInterrupt

    monkeypatch.setattr(solver, "solve", interrupted)
    with pytest.raises(SystemExit, match="130"):
        command("--sizes", "20")
