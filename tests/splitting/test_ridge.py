"""Each way of solving the ridge regression, against one dense linear system."""

import numpy as np
import pytest
from scipy import sparse

from solver._base.threads import Threads
from solver._risk.features import in_memory
from solver._risk.layout import Layout
from solver._splitting import blocks as block_kernels
from solver._splitting import blocks as cholesky
from solver._splitting.blocks import BlockRidge
from solver._splitting.conjugate import ConjugateRidge
from solver._splitting.ridge import Design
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


def test_threads_share_the_entries_of_uneven_labels(monkeypatch):
    rng = np.random.default_rng(0)
    labels = np.repeat(range(7), [6000, 6000, 0, 20, 20, 20, 0])
    features = in_memory(rng.normal(size=(len(labels), 200)), labels, Layout(200, 7))
    targets, runs, fits = rng.normal(size=len(labels)), set(), []
    solve_blocks = block_kernels.solve_blocks

    def recorded(first, stop, *arguments):
        runs.add((first, stop))
        solve_blocks(first, stop, *arguments)

    monkeypatch.setattr(block_kernels, "solve_blocks", recorded)
    for count in (1, 2):
        with Threads(count) as threads:
            ridge = BlockRidge(Design(features, threads), np.ones(len(labels)), np.float64)
            ridge.set_strength(1.0)
            fits.append(ridge.fit(targets, 1))
    assert runs == {(0, 7), (0, 1), (1, 7)}
    np.testing.assert_array_equal(*fits)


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
