"""The choice of C, and the folds that it validates on."""

import numpy as np
import pytest

from solver import solve
from solver._learning.choosing_c import RankingRows, choose_C
from solver._learning.folds import folds

SPLITS = [(np.arange(400), np.arange(400, 600))]


def collinear_rows():
    """The losses follow the small difference of two columns, which a large C cannot see."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 1)) + 0.1 * rng.normal(size=(600, 2))
    return RankingRows(X, (X[:, 0] - X[:, 1] + 0.02 * X[:, 0] > 0.1).astype(float))


def test_C_is_weakened_where_validation_asks_for_it():
    rows = collinear_rows()
    choice, strong = choose_C(rows, SPLITS), choose_C(rows, SPLITS, [10.0])
    assert 10 * rows.losses.mean() == strong.C
    assert choice.C < 0.01
    assert choice.validation_aurc < strong.validation_aurc
    optimum = solve(rows.features, rows.losses, choice.C, tol=1e-6)
    assert choice.solution.objective == pytest.approx(optimum.objective, rel=1e-3)


def test_a_label_that_only_the_validation_rows_have_gets_weights():
    rows = collinear_rows()
    labels = (np.arange(600) >= 590).astype(np.intp)
    choice = choose_C(RankingRows(rows.features, rows.losses, labels), SPLITS)
    assert np.isfinite(choice.solution.uncertainty(rows.features, labels)).all()


def test_folds_keep_groups_whole_and_share_out_the_errors():
    rng = np.random.default_rng(0)
    groups = 3 * rng.integers(40, size=500)
    losses = (groups < 24).astype(float)
    splits = folds(losses, 4, rng, groups)
    assert sorted(np.concatenate([held_out for _, held_out in splits])) == list(range(500))
    for training, held_out in splits:
        assert not set(groups[training]) & set(groups[held_out])
        assert len(set(groups[held_out][losses[held_out] > 0])) == 2
