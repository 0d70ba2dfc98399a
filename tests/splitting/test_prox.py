"""The proximal map against a slow twin, and its planes against exact rational arithmetic."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from scipy import optimize

from solver._risk.duals import nearly_feasible
from solver._risk.pairs import Rows
from solver._splitting.prox import Pairs
from tests import naive

exact = np.frompyfunc(Fraction, 1, 1)


def draw_rows(rng, n_rows):
    """Losses, weights and parts with zeros among them, and at least one loss that counts."""
    losses = rng.choice([0, 0, 1, 1, 0.3], n_rows)
    weights = rng.choice([0, 1, 1, 0.7, 3], n_rows) if rng.random() < 0.5 else np.ones(n_rows)
    parts = rng.integers(3, size=n_rows) if rng.random() < 0.3 else np.zeros(n_rows, int)
    losses[0] = weights[0] = 1
    rows = Rows.of(
        losses, None if (weights == 1).all() else weights, parts if parts.any() else None
    )
    return rows, losses, weights, parts


def defect(pairs, rows, duals):
    return nearly_feasible(pairs.row_sums(duals * rows.mean_loss), rows)[1] / rows.mean_loss


def slow_prox(point, metric, costs, rho):
    """Solve the dual, which has a weight in [0, cost] for each pair, by bounded least squares."""
    thresholds, scores = np.nonzero(costs)
    pairs = np.zeros((len(point), len(scores)))
    pairs[scores, range(len(scores))] = 1
    pairs[costs.shape[1] + thresholds, range(len(scores))] = -1
    roots = np.sqrt(np.where(metric > 0, metric, 1))
    moves = pairs * costs[thresholds, scores] / (rho * roots**2)[:, None]
    fit = optimize.lsq_linear(moves * roots[:, None], point * roots, (0, 1), "bvls", tol=1e-14)
    return point - moves @ fit.x


def test_the_map_agrees_with_its_twin_on_ties():
    for seed in range(300):
        rng = np.random.default_rng(seed)
        rows, losses, weights, parts = draw_rows(rng, rng.integers(1, 11))
        pairs, rho = Pairs(rows), rng.choice([0.05, 0.5, 1, 2, 8])
        point = rng.integers(-3, 4, len(pairs.metric)) * rng.choice([0, 0.125, 0.5, 1])
        costs = naive.pair_costs(losses, weights, parts)
        expected = slow_prox(point, pairs.metric, costs[pairs.lossy] / costs.sum(), rho)
        counts = pairs.metric > 0
        np.testing.assert_allclose(pairs.prox(point, rho)[counts], expected[counts], atol=1e-9)


def test_exponential_spacing_is_solved_beyond_the_depth_of_suspicion():
    """Each cut at the mean peels off only a few of these values."""
    values = 1.5 ** np.arange(-600.0, 900)
    pairs = Pairs(rows := Rows.of(np.ones(len(values))))
    point = np.concatenate([values, values * 1.2])
    image = pairs.prox(point, 1.0)
    scores, thresholds = np.split(image, 2)
    # Where the values are far apart, each only moves by the share of its active pairs.
    apart = (values > 100) & (values < 1e6)
    assert scores[apart] == pytest.approx(values[apart] - np.flatnonzero(apart) / 1500, abs=1e-9)
    # Elsewhere the duals must be a subgradient at the image: feasible, and touching the risk.
    near = np.tile(values < 1e6, 2)
    active = np.concatenate([np.arange(1500), np.arange(1500) - 1499]) / 1500
    assert defect(pairs, rows, np.where(near, point - image, active)) < 1e-10
    risk = np.maximum(0, scores[near[:1500]] - thresholds[near[:1500], None]).sum() / 1500**2
    risk -= thresholds[near[:1500]].sum() * (~near[:1500]).sum() / 1500**2
    assert (pairs.metric * (point - image) * image)[near].sum() == pytest.approx(risk, rel=1e-9)


@pytest.mark.parametrize("noise", [0, 1e-12, 1e-10])
def test_a_plane_with_its_defect_is_below_the_risk_in_exact_arithmetic(noise):
    n_saved = 0
    for seed in range(25):
        rng = np.random.default_rng(seed)
        n_rows = rng.integers(2, 6)
        rows, losses, weights, parts = draw_rows(rng, n_rows)
        pairs, rho = Pairs(rows), 10 ** rng.uniform(-2, 1)
        point = pairs.point(rng.normal(size=n_rows) * 10 ** rng.uniform(-1, 1))
        duals = rho * (point - pairs.prox(point, rho)) + noise * rng.normal(size=len(point))
        (up, down), allowance = nearly_feasible(pairs.row_sums(duals * rows.mean_loss), rows)
        assert noise or allowance < 1e-13
        # Both sides are piecewise linear, with kinks only where scores differ by a whole number.
        corners = np.array(list(itertools.product([0, 1], repeat=n_rows)))
        for scores in exact(np.vstack([corners, corners * 2.0**70, corners * -(2.0**70)])):
            risk = naive.sele_loss(scores, exact(losses), exact(weights), parts)[0]
            excess = Fraction(down.sum()) + exact(down - up) @ scores - risk
            assert excess <= Fraction(allowance) * (1 + max(abs(scores)))
            n_saved += excess > 0
    assert n_saved > 20  # Without the defect, these planes would have been false.


def test_the_defect_does_not_grow_with_the_rows():
    rng = np.random.default_rng(0)
    pairs = Pairs(rows := Rows.of(rng.exponential(size=100_000), rng.random(100_000)))
    point = pairs.point(rng.normal(size=100_000))
    assert defect(pairs, rows, 0.3 * (point - pairs.prox(point, 0.3))) < 3e-14
