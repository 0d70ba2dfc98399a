"""The judge's evaluation and samples, against the definition."""

import numpy as np
import pytest
from scipy import sparse

from solver.benchmark import _instance
from solver.benchmark._instance import Instance
from solver.benchmark._objective import evaluate
from tests import naive
from tests.problems import options, ordinary


@pytest.mark.parametrize("storage", [np.asarray, np.float32, sparse.coo_array])
def test_the_evaluation_matches_the_definition(storage, monkeypatch):
    monkeypatch.setattr(_instance, "_ENTRIES_PER_BLOCK", 8)
    rng = np.random.default_rng(0)
    for seed in range(40):
        # Small integers give many ties, and many pairs at the kink.
        X, losses = rng.integers(-1, 2, (12, 2)), rng.integers(0, 3, 12) / 2
        names = [name for name in ("predictions", "sample_weight", "parts") if rng.random() < 0.6]
        rows = options(names, 12, seed)
        offset, (penalty, l1) = rng.integers(-2, 3, 12) / 2, rng.random((2, 2))
        design = naive.design_matrix(X, rows.get("predictions"))
        penalties, l1s = penalty, l1
        if is_shared := "predictions" in rows and seed % 2 == 0:
            design = np.hstack([X, design])
        if "predictions" in rows:
            n_labels = len(set(rows["predictions"]))
            penalties = np.r_[penalty[: 2 * is_shared], np.tile([*penalty, 1], n_labels)]
            l1s = np.r_[l1[: 2 * is_shared], np.tile([*l1, 0], n_labels)]
        theta = rng.integers(-2, 3, design.shape[1]) / 2
        scores = design @ theta + offset
        risk, _ = naive.sele_loss(scores, losses, rows.get("sample_weight"), rows.get("parts"))
        expected = risk + penalties @ theta**2 / 4 + l1s @ abs(theta)

        columns = {"penalty": penalty, "l1": l1, "shared_weights": is_shared}
        instance = Instance.of(storage(X), losses, offset=offset, **rows, **columns)
        assert evaluate(instance, theta, 0.5).objective == pytest.approx(expected, abs=1e-13)
        costs = naive.pair_costs(losses, rows.get("sample_weight"), rows.get("parts"))
        assert instance.n_pairs == np.count_nonzero(costs) - np.count_nonzero(costs.diagonal())


def test_an_answer_gains_nothing_by_leaving_its_bounds():
    boxed = Instance.of([[0.0], [1.0]], [0, 1], bounds=(-np.inf, 0.0))
    assert evaluate(boxed, np.array([0.25]), 1.0).objective == 0.5


@pytest.mark.parametrize("shift", [0.0, 1e9])
def test_the_estimate_of_rounding_covers_the_exact_error(shift):
    features, losses = ordinary(30, 3)
    theta = np.array([0.3, -0.7, 1.1])
    objective, rounding = evaluate(Instance.of(features + shift, losses), theta, 0.1)
    assert abs(objective - naive.exact_objective(theta, features + shift, losses, 0.1)) <= rounding
    assert rounding < 1e-13 + 1e-14 * shift


def test_the_estimate_of_rounding_holds_on_many_rows():
    n_rows = 300_000
    tied = Instance.of(np.zeros((n_rows, 1)), np.ones(n_rows))
    objective, rounding = evaluate(tied, np.zeros(1), 1.0)
    assert abs(objective - 1) <= rounding < 1e-12


def test_every_sample_has_its_share_of_rare_errors_and_no_weightless_row():
    losses, weights = np.arange(3000) % 300 == 1, np.arange(3000) % 3
    whole = Instance.of(np.arange(3000.0)[:, None], losses, sample_weight=weights)
    order = whole.sampling_order(0)
    assert sorted(order) == list(range(3000))
    assert order.tolist() != whole.sampling_order(1).tolist()
    for size, n_errors in [(2, 1), (100, 1), (1000, 5)]:
        sample = whole.take(np.sort(order[:size]))
        assert sample.losses.sum() == n_errors
        assert sample.weights.all()
        assert (sample.losses == losses[sample.features[:, 0].astype(int)]).all()
