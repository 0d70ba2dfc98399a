"""Limits, the callback, the log and Ctrl-C."""

import itertools
import signal
import threading

import numpy as np
import pytest

from solver import ConvergenceWarning, Status, minimize, solve, solve_path, solve_reference
from solver._base.threads import Threads
from tests import naive, problems
from tests.optimize import risks

FEATURES, LOSSES = problems.ordinary(40, 6)
C = 1e-3


@pytest.fixture(scope="module")
def optimum():
    return solve_reference(FEATURES, LOSSES, C).objective


def assert_best_point_with_its_gap(solution, optimum):
    value, _ = naive.risk(solution.theta, FEATURES, LOSSES)
    assert solution.objective == pytest.approx(C / 2 * solution.theta @ solution.theta + value)
    assert solution.objective == min(progress.objective for progress in solution.history)
    assert solution.lower_bound <= optimum <= solution.objective
    assert not solution.converged


def test_the_statuses_are_strings():
    assert list(Status) == ["converged", "max_iter", "time_limit", "stalled", "stopped"]


@pytest.mark.parametrize("method", ["auto", "textbook"])
@pytest.mark.parametrize("theta0", [None, np.full(6, 5.0)])
@pytest.mark.parametrize("max_iter", [1, 2, 3, 8])
def test_max_iter(optimum, max_iter, theta0, method):
    with pytest.warns(ConvergenceWarning, match=f"max_iter={max_iter} .*Raise max_iter") as caught:
        solution = solve(FEATURES, LOSSES, C, max_iter=max_iter, theta0=theta0, method=method)
    assert [warning.filename for warning in caught] == [__file__]
    assert (solution.status, solution.n_iter) == (Status.max_iter, max_iter)
    assert_best_point_with_its_gap(solution, optimum)


def test_time_limit(optimum):
    with pytest.warns(ConvergenceWarning, match="Raise time_limit"):
        solution = solve(FEATURES, LOSSES, C, time_limit=0)
    assert (solution.status, solution.n_iter) == (Status.time_limit, 1)
    assert_best_point_with_its_gap(solution, optimum)
    assert solve(FEATURES, LOSSES, C, time_limit=np.inf).converged


def test_converging_on_the_last_call_is_converging():
    assert solve(FEATURES, LOSSES, C, max_iter=solve(FEATURES, LOSSES, C).n_iter).converged


def test_a_tol_of_zero_stops_at_rounding_level():
    solution = solve(FEATURES, LOSSES, C, tol=0)
    assert solution.converged
    assert solution.gap <= 64 * np.finfo(float).eps * LOSSES.mean()


def test_limits_apply_to_each_c_of_a_path():
    with pytest.warns(ConvergenceWarning, match="at C=0.001") as caught:
        path = solve_path(FEATURES, LOSSES, [C, 1e4], max_iter=3)
    assert [warning.filename for warning in caught] == [__file__]
    assert [solution.status for solution in path] == ["max_iter", "converged"]


def test_the_callback_stops_the_run_without_a_warning(optimum):
    def stop_at_five(progress):
        if progress.n_iter == 5:
            raise StopIteration

    solution = solve(FEATURES, LOSSES, C, callback=stop_at_five)
    assert (solution.status, solution.n_iter) == (Status.stopped, 5)
    assert_best_point_with_its_gap(solution, optimum)


def test_the_callback_gets_the_history_and_every_record_is_a_certificate(optimum):
    seen = []
    solution = solve(FEATURES, LOSSES, C, callback=seen.append)
    assert tuple(seen) == solution.history
    assert [progress.n_iter for progress in seen] == list(range(1, solution.n_iter + 1))
    assert (seen[-1].objective, seen[-1].gap) == (solution.objective, solution.gap)
    for earlier, later in itertools.pairwise(seen):
        assert earlier.lower_bound <= later.lower_bound <= optimum
        assert optimum * (1 - 1e-9) <= later.objective <= earlier.objective
        assert earlier.seconds <= later.seconds


def test_n_iter_counts_every_call_of_the_risk():
    hinge, calls = risks.hinge(risks.svm_data()), []
    result = minimize(lambda theta: calls.append(theta) or hinge(theta), np.zeros(8), 1e-3)
    assert result.n_iter == len(calls) == len(result.history)


def test_the_log_is_aligned_and_only_printed_on_request(capsys):
    solve(FEATURES, LOSSES, C)
    assert capsys.readouterr() == ("", "")
    solution = solve(FEATURES, LOSSES, C, verbose=True)
    header, *rows, summary = capsys.readouterr().out.splitlines()
    assert {len(row) for row in rows} == {len(header)}
    logged = [float(row.split()[1]) for row in rows]
    assert logged == pytest.approx([progress.objective for progress in solution.history])
    assert summary.startswith(f"converged after {solution.n_iter} oracle calls")


def test_ctrl_c_ends_the_run_within_one_iteration_and_leaves_no_thread():
    features, losses = problems.ordinary(50_000, 45)
    before, seen = set(threading.enumerate()), []

    def press_ctrl_c(progress):
        seen.append(progress.n_iter)
        if progress.n_iter == 2:
            signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            solve(features, losses, 1e-6, tol=0, n_threads=2, callback=press_ctrl_c)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert seen == [1, 2]
    assert set(threading.enumerate()) <= before


def test_ctrl_c_during_an_oracle_call_is_not_swallowed(monkeypatch):
    split, seen = Threads.split, []

    def interrupted_split(*arguments):
        if len(seen) == 2:
            raise KeyboardInterrupt
        return split(*arguments)

    monkeypatch.setattr(Threads, "split", interrupted_split)
    with pytest.raises(KeyboardInterrupt):
        solve(FEATURES, LOSSES, C, callback=seen.append)
    assert len(seen) == 2
