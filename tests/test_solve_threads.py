"""Threads change no answer, and repeats change no bit."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from solver import SeleRisk, solve
from tests import problems

ROWS = 200_003  # Enough to split the products, the sort and the sweep.


@pytest.fixture(autouse=True)
def _share_smaller_tasks(monkeypatch):
    monkeypatch.setattr("solver._base.threads._WORK_PER_THREAD", 200_000)


@pytest.fixture(scope="module")
def large():
    features, losses = problems.ordinary(ROWS, 5)
    return features, losses + 0.1


def bits(solution):
    return solution.theta.tobytes(), solution.objective, solution.lower_bound, solution.n_iter


@pytest.mark.parametrize(
    ("storage", "names"),
    [
        (np.array, ()),
        (np.array, problems.EVERY_OPTION),
        (np.asfortranarray, ("predictions",)),
        (sparse.csr_array, ("parts",)),
        (lambda X: X[:, ::-1], ("sample_weight",)),
    ],
)
def test_threads_give_the_serial_risk(large, storage, names):
    features, losses, options = storage(large[0]), large[1], problems.options(names, ROWS)
    serial, threaded = (SeleRisk(features, losses, n_threads=n, **options) for n in (1, 3))
    theta = np.random.default_rng(0).normal(size=serial.dimension)
    (value, slope), (threaded_value, threaded_slope) = serial(theta), threaded(theta)
    assert threaded_value == pytest.approx(value, rel=1e-12)
    assert_allclose(threaded_slope, slope, rtol=0, atol=1e-13)


def test_n_threads_bounds_the_threads_and_keeps_the_optimum(large):
    before, solutions = threading.active_count(), []
    for n_threads in (1, 3):
        counts = []

        def count_threads(progress, counts=counts):
            counts.append(threading.active_count() - before + 1)

        solutions.append(solve(*large, 1e-3, tol=1e-8, n_threads=n_threads, callback=count_threads))
        assert min(n_threads, 2) <= max(counts) <= n_threads
        assert threading.active_count() == before
    assert solutions[0].objective == pytest.approx(solutions[1].objective, rel=1e-8)


@pytest.mark.parametrize("n_threads", [1, 3])
def test_repeats_give_the_same_bits_on_large_input(large, n_threads):
    first, second = (solve(*large, 1e-3, n_threads=n_threads) for _ in range(2))
    assert bits(first) == bits(second)


@pytest.mark.parametrize("method", ["auto", "textbook"])
def test_repeats_give_the_same_bits_with_every_option(method):
    features, losses = problems.ordinary(300, 5)
    options = {**problems.options(("predictions", "sample_weight"), 300), "method": method}
    runs = {bits(solve(features.copy(), losses, 1e-2, parts=4, **options)) for _ in range(3)}
    assert len(runs) == 1


def test_callers_may_share_one_risk():
    risk = SeleRisk(*problems.ordinary(20_000, 4))
    thetas = np.random.default_rng(0).normal(size=(24, 4))
    with ThreadPoolExecutor(4) as pool:
        slopes = [slope for _, slope in pool.map(risk, thetas)]
    assert_array_equal(slopes, [risk(theta)[1] for theta in thetas])
