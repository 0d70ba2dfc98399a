"""Each way of solving the ridge regression, against one dense linear system."""

import numpy as np
import pytest
from scipy import sparse

from solver._base import linalg
from solver._base.threads import Threads
from solver._risk.features import in_memory
from solver._risk.layout import Layout
from solver._splitting.dense import DenseRegression
from solver._splitting.sparse import IterativeRegression
from tests import naive

# With 5 weights each, two labels are wide and two tall. The last has only a weightless row.
LABELS = np.repeat(range(5), [2, 5, 6, 27, 1])
REGRESSIONS = {
    "factors": (np.asarray, DenseRegression),
    "dense iterations": (np.asarray, IterativeRegression),
    "sparse iterations": (sparse.csr_array, IterativeRegression),
}


@pytest.mark.parametrize("kind", REGRESSIONS)
@pytest.mark.parametrize("layout", [Layout(4), Layout(60), Layout(4, 5), Layout(4, 5, True)])
def test_a_regression_agrees_with_one_linear_system(kind, layout):
    rng = np.random.default_rng(0)
    n_rows, (storage, make) = len(LABELS), REGRESSIONS[kind]
    features = rng.normal(size=(n_rows, layout.width))
    features *= rng.random(features.shape) < 2 / layout.width
    shuffled = rng.permutation(LABELS)
    labels = shuffled if layout.has_labels else None
    importance = rng.random(n_rows) * (shuffled < 4)
    matrix, counts = naive.design_matrix(features, labels, layout.is_shared), importance > 0
    stored = in_memory(storage(features), labels, layout)
    regression, uneven = make(stored, importance, Threads(1)), rng.uniform(0.3, 3, layout.dimension)

    for strength, penalty in (1.0, 1.0), (0.3, uneven), (0.05, uneven):
        targets, shifted = rng.normal(size=n_rows), np.column_stack([matrix, np.ones(n_rows)])
        ridge = np.append(strength * penalty * np.ones(layout.dimension), 0)
        system = shifted.T * importance @ shifted + np.diag(ridge)
        expected = np.linalg.solve(system, shifted.T @ (importance * targets))
        regression.prepare(strength, penalty)
        for _ in range(1 if kind == "factors" else 8):
            fitted = regression.fit(targets, 100)
        np.testing.assert_allclose(fitted[counts], (shifted @ expected)[counts], atol=1e-9)
        np.testing.assert_allclose(regression.weights(), expected[:-1], atol=1e-9)
        assert regression.squared_norm() == pytest.approx(np.sum(penalty * expected[:-1] ** 2))
        assert regression.squared_dual_norm(targets * counts) == pytest.approx(
            np.sum((targets * counts @ matrix) ** 2 / penalty)
        )


@pytest.mark.parametrize("size", [*range(1, 10), 800])
def test_gram_matrices_and_factors_agree_with_numpy(size):
    rng = np.random.default_rng(size)
    matrix, diagonal = rng.normal(size=(size, 601)), rng.uniform(1, 2, size)
    factor, system = np.diag(diagonal), matrix @ matrix.T + np.diag(diagonal)
    linalg.add_gram(matrix, factor)
    indefinite = factor - 1e4 * np.eye(size)
    linalg.factorize(factor)
    np.testing.assert_allclose(factor, np.linalg.cholesky(system), atol=1e-9)
    solved = diagonal.copy()
    linalg.substitute(factor.ravel(), np.array([[0, size], [0, size**2]]), 0, 1, solved)
    np.testing.assert_allclose(system @ solved, diagonal)
    linalg.factorize(indefinite)
    assert not (indefinite.diagonal() > 0).all()
