"""Where each weight lies in theta, and the score that they define. Needs NumPy alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from solver._base.arrays import Floats
from solver._base.labels import Codes
from solver._base.tables import Matrix, is_sparse

# Rows are converted to float64 in blocks of this many entries, which stay in the cache.
_ENTRIES_PER_BLOCK = 2**15

_Weights = Callable[[Any, Any], Floats]


@dataclass(frozen=True)
class Layout:
    """The plain score has `width` weights. With labels, theta holds the `width` shared weights if
    there are any, and then each label's *block*: its own `width` weights and its bias."""

    width: int
    n_labels: int | None = None
    is_shared: bool = False

    @property
    def has_labels(self) -> bool:
        return self.n_labels is not None

    @property
    def block_shape(self) -> tuple[int, int]:
        """The number of blocks, and the length of each."""
        return (1, self.width) if self.n_labels is None else (self.n_labels, self.width + 1)

    @property
    def dimension(self) -> int:
        n_blocks, length = self.block_shape
        return self.is_shared * self.width + n_blocks * length

    def split(self, theta: Floats) -> tuple[Floats, Floats]:
        """Views of the shared weights, which may be empty, and of the blocks, one in each row."""
        n_shared = self.is_shared * self.width
        return theta[:n_shared], theta[n_shared:].reshape(self.block_shape)

    def join(self, shared: Floats, blocks: Floats) -> Floats:
        return np.concatenate([shared, blocks.ravel()]) if self.is_shared else blocks.ravel()

    def total_blocks(self, theta: Floats) -> Floats:
        """The weights that score each label's rows: its own plus the shared ones."""
        shared, blocks = self.split(theta)
        return blocks + np.append(shared, 0.0) if self.is_shared else blocks

    def slope_from_blocks(self, slopes: Floats) -> Floats:
        """The transpose of `total_blocks`: turn a slope in those into one in theta."""
        if not self.is_shared:
            return slopes.ravel()
        return self.join(slopes[:, : self.width].sum(axis=0), slopes)

    def spread(self, per_column: Floats, bias: float) -> Floats:
        """Give each weight its column's value, and each bias another."""
        blocks = np.full(self.block_shape, bias)
        blocks[:, : self.width] = per_column
        return self.join(per_column, blocks)

    def locate(self, positions: Codes) -> tuple[Codes, Codes]:
        """The block and the column of some entries of theta. The shared weights are in block -1,
        and the biases in column `width`."""
        n_shared = self.is_shared * self.width
        blocks, columns = np.divmod(positions - n_shared, self.block_shape[1])
        return blocks, np.where(positions < n_shared, positions, columns)

    def position(self, blocks: Codes, columns: Codes | int) -> Codes:
        """The inverse of `locate`, for entries that are not shared."""
        return self.is_shared * self.width + blocks * self.block_shape[1] + columns

    def scores(self, theta: Floats, matrix: Matrix, codes: Codes | None) -> Floats:
        """Score rows. The code -1, for an unseen label, gets the shared weights and no bias.

        Each row is summed on its own and in one order, so its score has the same bits in any batch
        and memory layout. BLAS would not promise that.
        """
        shared, blocks = self.split(theta)

        def weights(labels: Any, columns: Any) -> Floats:
            # Gathered as needed, since theta may be far larger than the rows.
            own = blocks[labels, columns]
            if codes is not None and labels.min(initial=0) < 0:
                own[labels < 0] = 0.0
            return np.asarray(own + shared[columns] if self.is_shared else own)

        n_rows = matrix.shape[0]
        products = _sparse_products if is_sparse(matrix) else _dense_products
        step = max(1, _ENTRIES_PER_BLOCK * n_rows // max(1, matrix.size))
        scores = np.empty(n_rows)
        with np.errstate(all="ignore"):
            for start in range(0, n_rows, step):
                rows = slice(start, start + step)
                scores[rows] = products(matrix, rows, weights, 0 if codes is None else codes[rows])
            return scores if codes is None else scores + np.where(codes < 0, 0, blocks[codes, -1])


def _dense_products(matrix: Matrix, rows: slice, weights: _Weights, labels: Any) -> Floats:
    terms = np.array(matrix[rows], np.float64, order="C")
    terms *= weights(labels, slice(matrix.shape[1]))
    return np.asarray(terms.sum(axis=1))


def _sparse_products(matrix: Matrix, rows: slice, weights: _Weights, labels: Any) -> Floats:
    bounds = matrix.indptr[rows.start : rows.stop + 1]
    entries, n_rows = slice(bounds[0], bounds[-1]), len(bounds) - 1
    row_of_entry = np.repeat(np.arange(n_rows), np.diff(bounds))
    own = weights(labels[row_of_entry] if np.ndim(labels) else labels, matrix.indices[entries])
    return np.asarray(np.bincount(row_of_entry, matrix.data[entries] * own, n_rows), np.float64)
