"""Ridge regression by a few conjugate-gradient steps from the last fit.

It serves sparse features, and dense ones whose Gram matrices would be too large.
"""

from typing import Protocol

import numpy as np

from solver._base.arrays import Floats
from solver._optimize.oracle import dot
from solver._risk.features import SparseFeatures
from solver._risk.layout import Layout
from solver._splitting.ridge import Design

# Bounds the time of one fit, and so the wait for the limits.
_MOST_STEPS = 50
_ENTRIES_PER_CHUNK = 2**16


class _Columns(Protocol):
    """A's columns, less the *private* ones, which only a single row has an entry in."""

    common: Design
    private_norms: Floats
    """Each row's squared norm in its private columns."""
    largest: Floats

    def weighted_squares(self, importance: Floats) -> Floats:
        """`importance` times the squared entries of the columns that are left."""

    def all_weights(self, weights: Floats, multipliers: Floats) -> Floats:
        """Complete `weights` by the private columns' products with the rows' `multipliers`."""


class ConjugateRidge:
    """A `Ridge`. A row's private columns are solved exactly: they just lower its importance."""

    def __init__(self, design: Design, importance: Floats) -> None:
        kind = _SparseColumns if design.features.is_sparse else _DenseColumns
        self._columns: _Columns = kind(design, importance)
        self._common, self._importance = self._columns.common, importance
        self.largest = self._columns.largest
        self._weights, self._scores = np.zeros(self._common.dimension), np.zeros(design.n_rows)

    def set_strength(self, strength: float) -> None:
        importance = self._importance
        self._gains = importance / (strength + importance * self._columns.private_norms)
        self._shares = self._gains / self._gains.sum()
        sums = self._common.rmatvec(self._gains)
        spreads = self._columns.weighted_squares(self._gains) - sums**2 / self._gains.sum()
        self._preconditioner = 1 / (1 + spreads.clip(0))

    def fit(self, targets: Floats, reduction: float) -> Floats:
        self._descend(targets, reduction)
        errors = targets - self._scores
        shift = dot(self._shares, errors)
        self._multipliers = self._gains * (errors - shift)
        return self._scores + self._columns.private_norms * self._multipliers + shift

    def weights(self) -> Floats:
        return self._columns.all_weights(self._weights, self._multipliers)

    def squared_norm(self) -> float:
        return self._with_private(self._weights, self._multipliers)

    def energy(self, slope: Floats) -> float:
        return self._with_private(self._common.rmatvec(slope), slope)

    def _with_private(self, weights: Floats, multipliers: Floats) -> float:
        private = dot(self._columns.private_norms * multipliers, multipliers)
        return dot(weights, weights) + private

    def _descend(self, targets: Floats, reduction: float) -> None:
        residual = self._pull(targets - self._scores) - self._weights
        direction = self._preconditioner * residual
        size = dot(residual, direction)
        enough = size / reduction**2
        for _ in range(_MOST_STEPS):
            if not size > enough:
                break
            scores = self._common.matvec(direction)
            image = self._pull(scores)
            image += direction
            length = size / dot(direction, image)
            self._weights += length * direction
            self._scores += length * scores
            residual -= length * image
            scaled = self._preconditioner * residual
            size, before = dot(residual, scaled), size
            direction *= size / before
            direction += scaled

    def _pull(self, errors: Floats) -> Floats:
        return self._common.rmatvec(self._gains * (errors - dot(self._shares, errors)))


class _SparseColumns:
    """In text, and under many labels, most columns are private or empty."""

    def __init__(self, design: Design, importance: Floats) -> None:
        matrix = design.sparse_matrix()
        if not importance.all():
            matrix.data[np.repeat(importance == 0, np.diff(matrix.indptr))] = 0.0
        self.largest = np.zeros(design.dimension)
        # An unpickled array has a dtype object of its own, which makes `at` ten times slower.
        np.maximum.at(self.largest, matrix.indices, np.abs(matrix.data).view(np.float64))
        counts = np.bincount(matrix.indices, minlength=design.dimension)
        self._common, self._private = np.flatnonzero(counts > 1), np.flatnonzero(counts == 1)
        common, self._private_matrix = matrix[:, self._common], matrix[:, self._private]
        self.private_norms = self._private_matrix.power(2).sum(axis=1)
        features = SparseFeatures(common, None, Layout(common.shape[1]))
        self.common = Design(features, design.threads)
        self._squares = common.power(2).T

    def weighted_squares(self, importance: Floats) -> Floats:
        squares: Floats = self._squares @ importance
        return squares

    def all_weights(self, weights: Floats, multipliers: Floats) -> Floats:
        complete = np.zeros(len(self.largest))
        complete[self._common] = weights
        complete[self._private] = self._private_matrix.T @ multipliers
        return complete


class _DenseColumns:
    """Reads the features where they lie, and holds no copy."""

    def __init__(self, design: Design, importance: Floats) -> None:
        self.common, self.private_norms = design, np.zeros(design.n_rows)
        self.largest, self._squares = np.zeros((2, design.dimension))
        self._total = float(importance.sum())
        largest, squares = design.by_label(self.largest), design.by_label(self._squares)
        order, bounds = design.rows_by_label(np.flatnonzero(importance))
        step = max(1, _ENTRIES_PER_CHUNK // design.block_width)
        for label, own in enumerate(np.split(order, bounds[1:-1])):
            for rows in np.split(own, range(step, len(own), step)):
                block = np.abs(design.dense_block(rows))
                largest[label] = np.maximum(largest[label], block.max(axis=0, initial=0))
                squares[label] += np.einsum("i,ij,ij->j", importance[rows], block, block)
        self.largest[: design.n_shared] = largest[:, : design.n_shared].max(axis=0)
        self._squares[: design.n_shared] = squares[:, : design.n_shared].sum(axis=0)

    def weighted_squares(self, importance: Floats) -> Floats:
        # With no private columns, every importance is a multiple of the first.
        return self._squares * (float(importance.sum()) / self._total)

    def all_weights(self, weights: Floats, multipliers: Floats) -> Floats:
        return weights.copy()
