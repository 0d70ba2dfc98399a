import dataclasses
import inspect
import json
import re

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from IPython.lib.pretty import pretty
from scipy import sparse

import solver
from solver.benchmark import _compare, _contestants, compare
from solver.benchmark._instance import Instance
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
    for run in comparison.records[-2:]:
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
    ],
    ids=["random parts", "sparse", "warm start", "everything"],
)
def test_everyone_solves_the_problem_that_solve_would(storage, data):
    comparison = compare(storage(X), LOSSES, 0.1, sizes=[3, 40], **data)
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
    assert _compare._default_sizes(Instance.of(np.ones((n_rows, 1)), np.ones(n_rows))) == sizes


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
    assert (printed.out, len(printed.err.splitlines())) == ("", 7)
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
    comparison = compare(X * 1e150, LOSSES, 1.0, sizes=[20, 40], max_iter=3)
    assert [run[1:] for run in outcomes(comparison)][1] == ("CLARABEL", "failed")
    assert len(comparison.records) == 3
    assert "No back end reached tol" in str(comparison)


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

    def compiles_twice(**arguments):
        if len(calls) < 2:
            with global_compiler_lock:
                pass
        calls.append(dataclasses.replace(solution, n_iter=len(calls)))
        return calls[-1]

    monkeypatch.setattr(solver, "solve", compiles_twice)
    assert _contestants.run_solve(Instance.of(X, LOSSES), 0.1, {}).solution.n_iter == 2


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
        ({"back_ends": [None]}, TypeError, "back_ends must be names"),
        ({"back_ends": "nonesuch"}, ValueError, "among .*CLARABEL.* NONESUCH is not installed"),
        ({"back_ends": "SCIPY"}, ValueError, "SCIPY fails on a small quadratic program"),
    ],
)
def test_bad_input_is_refused_before_any_run(change, error, message, capsys):
    with pytest.raises(error, match=message):
        compare(**{"features": X, "losses": LOSSES, "C": 0.1, "sizes": [10, 40]} | change)
    assert capsys.readouterr().err == ""
