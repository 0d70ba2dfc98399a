import dataclasses
import inspect
import io
import json
import pickle
import re
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from IPython.lib.pretty import pretty
from scipy import sparse

import solver
from solver.benchmark import Comparison, compare
from tests import naive
from tests.problems import options, ordinary

pytestmark = pytest.mark.usefixtures("quick")

X, LOSSES = ordinary(40, 3)
ROWS = options(["predictions", "sample_weight", "parts"], 40)
RICHER = {
    "offset": np.cos(np.arange(40)),
    "penalty": [1.0, 5.0, 0.2],
    "l1": 0.002,
    "bounds": ([-np.inf, 0.05, -0.1], None),
    "shared_weights": True,
}


def outcomes(comparison):
    return [(run["n_rows"], run["contestant"], run["outcome"]) for run in comparison.records]


def assert_solves_the_same_problem(comparison, expected):
    assert comparison.agrees
    assert {run["outcome"] for run in comparison.records} == {"converged"}
    for run in comparison.records:
        if run["n_rows"] == 40:
            assert run["objective"] == pytest.approx(expected.objective, rel=3e-8)


def test_it_takes_every_argument_of_solve():
    ours, theirs = (inspect.signature(f).parameters.keys() for f in (solver.solve, compare))
    assert ours <= theirs


@pytest.mark.parametrize(
    ("storage", "data"),
    [
        (pd.DataFrame, {"parts": 3, "random_state": 5, "method": "textbook", "n_threads": 1}),
        (sparse.csc_matrix, ROWS),
        (np.asarray, {"predictions": ROWS["predictions"], "theta0": np.ones(12)}),
        (np.asarray, ROWS | RICHER),
        (sparse.csr_array, ROWS | RICHER | {"standardize": True, "dual": True}),
    ],
    ids=["random parts", "sparse", "warm start", "everything", "standardized"],
)
def test_everyone_solves_the_problem_that_solve_would(storage, data):
    opponents = ["pairs", "planes", "hybrid"]
    comparison = compare(storage(X), LOSSES, 0.1, sizes=[3, 40], opponents=opponents, **data)
    assert_solves_the_same_problem(comparison, solver.solve(X, LOSSES, 0.1, tol=1e-8, **data))


def test_parts_from_a_generator_are_the_same_for_everyone():
    first, second = ({"parts": 4, "random_state": np.random.default_rng(1)} for _ in range(2))
    expected = solver.solve(X, LOSSES, 0.1, tol=1e-8, **first)
    assert_solves_the_same_problem(compare(X, LOSSES, 0.1, **second), expected)


@pytest.mark.parametrize("kind", ["array", "table"])
def test_dask_chunks_stay_parts_in_a_sample(kind):
    if kind == "array":
        features, losses = da.from_array(X, chunks=((10, 0, 30), 2)), da.from_array(LOSSES, 7)
    else:
        table = pd.DataFrame(X, columns=["a", "b", "c"]).assign(loss=LOSSES)
        table = dd.from_pandas(table, npartitions=1).repartition(divisions=[0, 10, 39])
        features, losses = table[["a", "b", "c"]], table["loss"]
    lazy = compare(features, losses, 0.1, parts="chunks", sizes=[20, 40], verbose=False)
    plain = compare(X, LOSSES, 0.1, parts=np.arange(40) >= 10, sizes=[20, 40], back_ends=())
    assert lazy.agrees
    expected = np.repeat([run["objective"] for run in plain.records], 2)
    assert [run["objective"] for run in lazy.records] == pytest.approx(expected, rel=3e-8)


@pytest.mark.parametrize(
    ("n_rows", "sizes"),
    [
        (1, [1]),
        (120, [120]),
        (500, [100, 300, 500]),
        (25_000, [100, 300, 1000, 3000, 10_000, 25_000]),
    ],
)
def test_the_ladder_ends_at_all_rows(n_rows, sizes):
    comparison = compare(np.ones((n_rows, 1)), np.ones(n_rows), 1.0, back_ends=())
    assert [run["n_rows"] for run in comparison.records] == sizes
    assert comparison.agrees


def test_a_large_problem_goes_on_without_cvxpy(capsys, tmp_path):
    features, losses = ordinary(4000, 3)
    comparison = compare(
        features, losses, 0.1, sizes=[4000, 30, 3000], back_ends=["clarabel", "HIGHS"]
    )
    assert outcomes(comparison) == [
        *((30, name, "converged") for name in ("solve", "CLARABEL", "HIGHS")),
        (3000, "solve", "converged"),
        *((3000, name, "too_many_pairs") for name in ("CLARABEL", "HIGHS")),
        (4000, "solve", "converged"),
    ]
    peer = comparison.records[1]
    assert min(peer["modelling_seconds"], peer["solver_seconds"]) > 0
    assert peer["modelling_seconds"] + peer["solver_seconds"] == pytest.approx(peer["seconds"])
    printed = capsys.readouterr()
    assert (printed.out, "3,000 rows, HIGHS" in printed.err) == ("", True)
    assert "CLARABEL dropped out at 3,000 rows" in str(comparison)
    assert str(comparison).endswith("The answers agree. cvxpy confirms them on up to 30 rows.")
    assert pretty(comparison) == str(comparison)
    comparison.save(tmp_path / "runs.json")
    assert json.loads((tmp_path / "runs.json").read_text())["records"] == comparison.records


def test_a_run_that_falls_short_says_so_and_is_no_disagreement():
    comparison = compare(X, LOSSES, 1e-3, max_iter=2, verbose=False)
    assert outcomes(comparison)[0] == (40, "solve", "max_iter")
    assert comparison.agrees
    assert "max_iter   > " in str(comparison)


def test_a_back_end_that_fails_drops_out():
    comparison = compare(X * 1e160, LOSSES, 1.0, sizes=[20, 40], max_iter=3)
    assert [run[1:] for run in outcomes(comparison)][1] == ("CLARABEL", "failed")
    assert len(comparison.records) == 3
    assert "No opponent reached tol" in str(comparison)


@pytest.mark.parametrize(
    ("plant", "fault"),
    [
        (lambda s: dataclasses.replace(s, theta=1.001 * s.theta), "solve claims the objective"),
        (
            lambda s: dataclasses.replace(s, objective=1.0, lower_bound=1.0000001 * s.objective),
            "CLARABEL's objective .* is below solve's lower bound",
        ),
    ],
)
def test_a_wrong_answer_is_a_disagreement(plant, fault, monkeypatch):
    honest = solver.solve
    monkeypatch.setattr(solver, "solve", lambda *given, **more: plant(honest(*given, **more)))
    comparison = compare(X, LOSSES, 0.1)
    assert not comparison.agrees
    assert re.search(f"The answers disagree: on 40 rows, {fault}", str(comparison))


def test_a_run_that_compiles_is_not_timed(monkeypatch):
    from numba.core.compiler_lock import global_compiler_lock

    solution, calls = solver.solve(X, LOSSES, 0.1), []

    def compiles_at_first(**arguments):
        if len(calls) < 3:  # The check of the input, and two timings.
            with global_compiler_lock:
                pass
        calls.append(dataclasses.replace(solution, n_iter=len(calls)))
        return calls[-1]

    monkeypatch.setattr(solver, "solve", compiles_at_first)
    assert compare(X, LOSSES, 0.1, back_ends=()).records[0]["n_iter"] == 3


def test_opponents_stop_at_the_accuracy_that_is_asked_for():
    """With `tol` as their tolerance, back ends would run on to a far smaller error."""
    least = solver.solve(X, LOSSES, 1e-3, tol=1e-10).objective
    fixed = {"OSQP": {"eps_abs": 1e-4, "eps_rel": 1e-4}}
    settings = {"tol": 1e-4, "back_ends": ["OSQP", "SCS"], "bounds": (-1e20, 1e20)}
    fair = compare(X, LOSSES, 1e-3, **settings).records
    strict = compare(X, LOSSES, 1e-3, solver_options=fixed, **settings).records
    assert all(run["objective"] <= least * (1 + 1e-4) for run in fair)
    assert fair[1]["n_iter"] < strict[1]["n_iter"]
    assert strict[1]["solver_options"]["eps_abs"] == 1e-4 < fair[1]["solver_options"]["eps_abs"]
    assert strict[2]["solver_options"] == fair[2]["solver_options"]


def test_the_hybrid_goes_on_where_all_pairs_are_too_many():
    features, losses = ordinary(3000, 3)
    features = features.round(1)  # Ties put many pairs on one kink.
    comparison = compare(features, losses, 1e-3, sizes=[3000], opponents=["pairs", "hybrid"])
    assert [run[2] for run in outcomes(comparison)] == ["converged", "too_many_pairs", "converged"]
    assert comparison.records[2]["lower_bound"] == pytest.approx(comparison.records[0]["objective"])


@pytest.mark.filterwarnings("ignore::solver.ConvergenceWarning")
@pytest.mark.parametrize("shift", [0.0, 1e9])
def test_the_judge_evaluates_the_definition(shift):
    features = np.round(X * 2) / 2 + shift
    comparison = compare(features, LOSSES, 0.1, back_ends=(), **ROWS)
    theta = solver.solve(features, LOSSES, 0.1, tol=1e-8, **ROWS).theta
    exact = naive.exact_objective(theta, features, LOSSES, 0.1, **ROWS)
    assert comparison.agrees
    assert comparison.records[0]["objective"] == pytest.approx(exact, rel=1e-13 + 1e-15 * shift)


def test_every_sample_has_its_share_of_rare_errors_and_no_weightless_row():
    """On a constant column the objective is the mean loss."""
    losses, weights = np.arange(3000) % 300 == 1, np.arange(3000) % 3 > 0
    settings = {"sample_weight": weights, "sizes": [2, 100, 1000], "back_ends": ()}
    records = compare(np.ones((3000, 1)), losses, 1.0, **settings).records
    assert [run["objective"] for run in records] == pytest.approx([1 / 2, 1 / 100, 5 / 1000])


def test_the_record_says_how_it_was_made_and_is_read_back():
    comparison = compare(X, LOSSES, 0.1, random_state=None, n_threads=1, bounds=(0, None), parts=2)
    assert all(len(run["times"]) == run["n_runs"] > 0 for run in comparison.records)
    assert comparison.environment["n_threads"] == 1
    assert comparison.environment["processor"]
    assert comparison.environment["versions"]["numpy"] == np.__version__
    assert comparison.options["bounds"] == [[0] * 3, ["Infinity"] * 3]
    seed = comparison.options["random_state"]
    again = compare(X, LOSSES, 0.1, random_state=seed, bounds=(0, None), parts=2, back_ends=())
    assert again.records[0]["objective"] == comparison.records[0]["objective"]
    comparison.save(file := io.BytesIO())
    assert Comparison.load(io.BytesIO(file.getvalue())) == comparison
    assert pickle.loads(pickle.dumps(comparison)) == comparison
    text = file.getvalue().decode()
    for damaged in (
        text[:-9],
        text.replace('"outcome"', '"x"'),
        "[]",
        text.replace(": 2,", ": 3,", 1),
    ):
        with pytest.raises(ValueError, match="cannot be read as a comparison"):
            Comparison.load(io.BytesIO(damaged.encode()))


def test_a_record_of_version_1_is_read():
    comparison = Comparison.load(Path(__file__).with_name("comparison_version_1.json"))
    assert outcomes(comparison) == [(2, "solve", "converged"), (2, "CLARABEL", "converged")]
    assert (comparison.records[0]["times"], comparison.environment) == (None, {})
    assert str(comparison).endswith("cvxpy confirms them on up to 2 rows.")


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"losses": np.where(np.arange(40) == 33, np.nan, LOSSES)}, ValueError, "losses.*row 33"),
        ({"features": np.where(X[35, 1] == X, np.inf, X)}, ValueError, "features.*row 35"),
        ({"C": 0}, ValueError, "C must be greater than 0"),
        ({"tol": 1}, ValueError, "tol must be less than 1"),
        ({"cap": -1}, ValueError, "cap must be greater than 0"),
        ({"max_iter": 0}, ValueError, "max_iter"),
        ({"method": "fastest"}, ValueError, "method"),
        ({"callback": 3}, TypeError, "callback"),
        ({"parts": None}, TypeError, "parts"),
        ({"sizes": [10, 41]}, ValueError, "sizes asks for 41 rows, but features has 40"),
        ({"sizes": []}, ValueError, "sizes is empty"),
        ({"sizes": 10}, TypeError, "sizes must be a sequence"),
        ({"sizes": [0.5]}, TypeError, "each of sizes must be an integer"),
        ({"opponents": "all"}, ValueError, "opponents must be among pairs, planes, hybrid"),
        ({"solver_options": {"SCS": {}}}, ValueError, "names SCS, which is not in back_ends"),
        ({"solver_options": {"nonesuch": 1}}, ValueError, "solver_options.*nonesuch"),
        ({"back_ends": [None]}, TypeError, "back_ends must be names"),
        ({"back_ends": "nonesuch"}, ValueError, "among .*CLARABEL.* NONESUCH is not installed"),
        ({"back_ends": "SCIPY"}, ValueError, "SCIPY fails on a small quadratic program"),
    ],
)
def test_bad_input_is_refused_before_any_run(change, error, message, capsys):
    with pytest.raises(error, match=message):
        compare(**{"features": X, "losses": LOSSES, "C": 0.1, "sizes": [10, 40]} | change)
    assert capsys.readouterr().err == ""
