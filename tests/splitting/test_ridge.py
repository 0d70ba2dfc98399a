"""Each way of solving the ridge regression, against one dense linear system."""

import numpy as np
import pytest
from scipy import sparse

from solver._base.threads import Threads
from solver._risk.features import in_memory
from solver._risk.layout import Layout
from solver._splitting import cholesky
from solver._splitting.blocks import BlockRidge
from solver._splitting.conjugate import ConjugateRidge
from solver._splitting.design import Design
from tests import naive

# With 5 weights each, two labels are wide and two tall. The last has only a weightless row.
LABELS = np.repeat(range(5), [2, 5, 6, 27, 1])
RIDGES = {
    "blocks": (np.asarray, lambda *arguments: BlockRidge(*arguments, np.float64)),
    "dense conjugate": (np.asarray, ConjugateRidge),
    "sparse conjugate": (sparse.csr_array, ConjugateRidge),
}


@pytest.mark.parametrize("kind", RIDGES)
@pytest.mark.parametrize("layout", [Layout(4), Layout(60), Layout(4, 5), Layout(4, 5, True)])
def test_a_ridge_solves_the_regression(kind, layout):
    rng = np.random.default_rng(0)
    n_rows, (storage, make) = len(LABELS), RIDGES[kind]
    features = rng.normal(size=(n_rows, layout.width))
    features *= rng.random(features.shape) < 2 / layout.width
    shuffled = rng.permutation(LABELS)
    labels = shuffled if layout.has_labels else None
    importance = rng.random(n_rows) * (shuffled < 4)
    scales = layout.spread(rng.uniform(0.5, 2, layout.width), 1.0)
    matrix = naive.design_matrix(features, labels, layout.is_shared) * scales
    ridge = make(
        Design(in_memory(storage(features), labels, layout), Threads(1), scales), importance
    )
    counts = importance > 0
    np.testing.assert_allclose(ridge.largest, abs(matrix[counts]).max(axis=0))

    for strength in (1.0, 0.05):
        targets, shifted = rng.normal(size=n_rows), np.column_stack([matrix, np.ones(n_rows)])
        system = shifted.T * importance @ shifted + np.diag([strength] * len(scales) + [0])
        expected = np.linalg.solve(system, shifted.T @ (importance * targets))
        ridge.set_strength(strength)
        for _ in range(1 if kind == "blocks" else 8):
            fitted = ridge.fit(targets, 100)
        np.testing.assert_allclose(fitted[counts], (shifted @ expected)[counts], atol=1e-9)
        np.testing.assert_allclose(ridge.weights(), expected[:-1], atol=1e-9)
        assert ridge.squared_norm() == pytest.approx(np.sum(expected[:-1] ** 2))
        assert ridge.energy(targets * counts) == pytest.approx(
            np.sum((targets * counts @ matrix) ** 2)
        )


@pytest.mark.parametrize("size", [*range(1, 10), 800])
def test_gram_matrices_and_factors_agree_with_numpy(size):
    rng = np.random.default_rng(size)
    matrix, diagonal = rng.normal(size=(size, 601)), rng.uniform(1, 2, size)
    gram, factor = np.zeros((2, size, size))
    cholesky.add_gram(matrix, gram)
    cholesky.factorize(gram, diagonal, factor)
    system = matrix @ matrix.T + np.diag(diagonal)
    np.testing.assert_allclose(factor, np.linalg.cholesky(system), atol=1e-9)
    np.testing.assert_allclose(system @ cholesky.solve(factor, matrix[:, :3]), matrix[:, :3])
    with pytest.raises(np.linalg.LinAlgError):
        cholesky.factorize(gram, diagonal - 1e4, factor)
