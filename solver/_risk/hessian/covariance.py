"""Each label's weighted covariance, in three forms whose shifted inverse is cheap to apply.

Rows arrive in small blocks, already shifted near zero and scaled by the roots of their weights,
which sum to 1. A preconditioner needs few digits, so dense blocks are float32.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.checks import Floats
from solver._base.matrix import Matrix, is_sparse
from solver._optimize.oracle import LinearMap

# Added to the diagonal, relative to it, so that float32 leaves the matrix positive definite.
_RIDGE = 4e-6
_NARROW = 64
# OpenBLAS wakes its threads for larger products, and they then spin against the oracle's.
_SERIAL_PRODUCT = 220_000


class Covariance(ABC):
    def __init__(self, totals: Floats, width: int) -> None:
        self._totals = np.where(totals > 0, totals, 1.0)[:, None]
        self._sums = np.zeros((len(totals), width))

    @property
    def means(self) -> Floats:
        return self._sums / self._totals

    @abstractmethod
    def add(self, label: int, block: Matrix, roots: NDArray[Any]) -> None:
        """Take in more rows of one label."""

    @abstractmethod
    def finish(self) -> None:
        """Call once, after the last rows."""

    @abstractmethod
    def variances(self) -> Floats:
        """The diagonal, one row for each label."""

    @abstractmethod
    def matvec(self, vectors: Floats) -> Floats:
        """The product with one vector for each label."""

    @abstractmethod
    def inverse(self, stiffness: Floats) -> LinearMap:
        """The inverse of diag(stiffness) + covariance, label by label. May raise LinAlgError."""

    def pooled_inverse(self, stiffness: Floats) -> LinearMap:
        """The same for one vector and the sum over labels, or at least its diagonal."""
        factors = 1 / (stiffness + self.variances().sum(axis=0))
        return lambda vector: vector * factors


class FullCovariance(Covariance):
    def __init__(self, totals: Floats, width: int) -> None:
        super().__init__(totals, width)
        self._matrices: NDArray[Any] = np.zeros((len(totals), width, width), np.float32)

    def add(self, label: int, block: Matrix, roots: NDArray[Any]) -> None:
        self._sums[label] += roots.dot(block)
        self._matrices[label] += _gram(block)

    def finish(self) -> None:
        products = self._matrices
        self._matrices = np.einsum("ki,kj->kij", self._sums, -self.means)
        self._matrices += products
        _diagonals(self._matrices)[:] += _RIDGE * _diagonals(products).astype(np.float64)

    def variances(self) -> Floats:
        return _diagonals(self._matrices)

    def matvec(self, vectors: Floats) -> Floats:
        product: Floats = np.einsum("kij,kj->ki", self._matrices, vectors)
        return product

    def inverse(self, stiffness: Floats) -> LinearMap:
        return _shifted_inverse(self._matrices, stiffness)

    def pooled_inverse(self, stiffness: Floats) -> LinearMap:
        solve = _shifted_inverse(self._matrices.sum(axis=0, keepdims=True), stiffness)
        return lambda vector: solve(vector[None])[0]


class DiagonalCovariance(Covariance):
    def __init__(self, totals: Floats, width: int) -> None:
        super().__init__(totals, width)
        self._squares = self._diagonal = np.zeros(self._sums.shape)

    def add(self, label: int, block: Matrix, roots: NDArray[Any]) -> None:
        self._sums[label] += roots @ block
        if is_sparse(block):
            self._squares[label] += np.bincount(block.indices, block.data**2, block.shape[1])
        else:
            self._squares[label] += np.einsum("ij,ij->j", block, block)

    def finish(self) -> None:
        self._diagonal = self.variances()

    def variances(self, explained: Floats | float = 0.0) -> Floats:
        variances = self._squares - self._sums * self.means - explained
        return np.maximum(variances, _RIDGE * self._squares)

    def matvec(self, vectors: Floats) -> Floats:
        return vectors * self._diagonal

    def inverse(self, stiffness: Floats) -> LinearMap:
        factors = 1 / (stiffness + self._diagonal)
        return lambda vectors: vectors * factors


class SketchedCovariance(DiagonalCovariance):
    """A Nystrom approximation on `rank` random sums of rows, plus the diagonal that it leaves."""

    def __init__(self, totals: Floats, width: int, rank: int) -> None:
        super().__init__(totals, width)
        self._rank = rank
        self._random = np.random.default_rng(0)
        self._bases: dict[int, NDArray[Any]] = {}
        self._images: dict[int, NDArray[Any]] = {}
        self._factors: dict[int, NDArray[Any]] = {}

    def survey(self, label: int, block: NDArray[Any]) -> None:
        """Fold rows into the sketch with random signs. Survey all rows before adding any."""
        signs = self._random.choice(np.array([-1, 1], np.float32), (len(block), 1))
        for start in range(0, len(block), self._rank):
            rows = block[start : start + self._rank] * signs[start : start + self._rank]
            if label in self._bases:
                self._bases[label][: len(rows)] += rows
            else:
                self._bases[label] = rows

    def add(self, label: int, block: Matrix, roots: NDArray[Any]) -> None:
        super().add(label, block, roots)
        if label not in self._images:
            sketch = self._bases[label]
            self._bases[label] = _whitener(sketch @ sketch.T) @ sketch
            self._images[label] = np.zeros_like(self._bases[label])
        self._images[label] += (self._bases[label] @ block.T) @ block

    def finish(self) -> None:
        while self._bases:
            label, basis = self._bases.popitem()
            image, sums = self._images.pop(label), self._sums[label]
            mean = (sums / self._totals[label]).astype(np.float32)
            image -= np.outer(basis @ sums.astype(np.float32), mean)
            self._factors[label] = _whitener(image @ basis.T) @ image
        explained = np.zeros(self._sums.shape)
        for label, factor in self._factors.items():
            explained[label] = np.einsum("ij,ij->j", factor, factor)
        self._diagonal = self.variances(explained)

    def matvec(self, vectors: Floats) -> Floats:
        product = super().matvec(vectors)
        for label, factor in self._factors.items():
            product[label] += _there_and_back(factor, vectors[label])
        return product

    def inverse(self, stiffness: Floats) -> LinearMap:
        scales = (stiffness + self._diagonal) ** -0.5
        # (I + F^T F)^-1 = I - U^T U. Float64, since what is left of the difference can be tiny.
        reflectors = {}
        for label, factor in self._factors.items():
            scaled = factor * scales[label]
            core = np.linalg.cholesky(scaled @ scaled.T + np.eye(len(scaled)))
            reflectors[label] = np.linalg.inv(core) @ scaled

        def solve(vectors: Floats) -> Floats:
            out = vectors * scales
            for label, rows in reflectors.items():
                out[label] -= _there_and_back(rows, out[label])
            return out * scales

        return solve


def _diagonals(matrices: NDArray[Any]) -> NDArray[Any]:
    view: NDArray[Any] = np.einsum("kii->ki", matrices)
    return view


def _shifted_inverse(matrices: Floats, stiffness: Floats) -> LinearMap:
    shifted = matrices.copy()
    _diagonals(shifted)[:] += stiffness
    if shifted.shape[1] <= _NARROW:
        inverses = np.linalg.inv(shifted)  # One call then serves all labels.
        return lambda vectors: np.matmul(inverses, vectors[:, :, None])[:, :, 0]
    from scipy.linalg.blas import dtrsv

    uppers = np.linalg.cholesky(shifted).transpose(0, 2, 1)
    return lambda vectors: np.array(
        [dtrsv(U, dtrsv(U, b, trans=1)) for U, b in zip(uppers, vectors, strict=True)]
    )


def _there_and_back(rows: NDArray[Any], vector: Floats) -> Any:
    """`rows.T @ rows @ vector` without BLAS, whose threads would spin against the oracle's."""
    return np.einsum("i,ij->j", np.einsum("ij,j->i", rows, vector), rows)


def _gram(block: NDArray[Any]) -> Any:
    """`block.T @ block`; for narrow blocks, in tiles that BLAS computes on the calling thread."""
    n_rows, width = block.shape
    height = _SERIAL_PRODUCT // (width * (width + 1))
    if width > _NARROW or n_rows <= height:
        return block.T.dot(block)
    rest = block[: n_rows % height]
    tiles = block[len(rest) :].reshape(-1, height, width)
    return np.matmul(tiles.transpose(0, 2, 1), tiles).sum(axis=0) + rest.T.dot(rest)


def _whitener(gram: NDArray[Any]) -> NDArray[Any]:
    """W with W gram W^T = I, leaving out the directions that are only rounding error."""
    values, vectors = np.linalg.eigh(gram)
    kept = values > max(values.max(initial=0.0) * _RIDGE / 4, 0.0)
    whitener: NDArray[Any] = vectors[:, kept].T / np.sqrt(values[kept])[:, None]
    return whitener
