"""The preconditioner: the Hessian of the SELE risk with its kinks smoothed, from a row sample.

Only pairs near the kink, s_i - s_j = 1, are curved, and each adds l_i (x_i - x_j)(x_i - x_j)^T. If
partners are taken to be typical rows, the sum is a covariance in which a row weighs as much as the
pairs that it has at the kink. A histogram of the scores gives those weights.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.checks import Floats
from solver._base.labels import Codes
from solver._base.matrix import Matrix, is_sparse
from solver._optimize.oracle import LinearMap
from solver._risk.covariance import (
    Covariance,
    DiagonalCovariance,
    FullCovariance,
    SketchedCovariance,
)
from solver._risk.features import Features
from solver._risk.rows import Rows

_BINS_PER_UNIT, _REACH = 2, 40  # Of the histogram, in units of score.
_WIDEST_FULL, _LEAST_RANK, _MOST_RANK = 384, 8, 256
_SPARE_ENTRIES = 2**20  # What the covariance may hold, or a share of the features' size if more.
_ENTRIES_PER_BLOCK = 2**17
_DIAGONAL_DELAY = 12
_CALLS_PER_SAMPLE, _FEWEST_ROWS_PER_RANK, _AMPLE_ROWS_PER_WEIGHT = 6, 8, (150, 2500)


class SampledCurvature:
    """`scores_at(theta)` returns the scores of all rows."""

    def __init__(
        self, features: Features, rows: Rows, scores_at: Callable[[Floats], Floats]
    ) -> None:
        self._features, self._rows, self._scores_at = features, rows, scores_at
        self._rank = _choose_rank(features)
        self._is_rough = self._rank < features.width
        self._n_sampled, self.cost = _plan_sample(features, self._rank)
        self.delay = 0
        if not self._rank:
            # A diagonal only helps columns of unlike scales, and changes little with theta.
            self.delay, self.cost = _DIAGONAL_DELAY, 10 * self.cost

    def measure(self, theta: Floats) -> None:
        features = self._features
        sampled, weights = self._sample(theta)
        self._scale = float(weights.sum())
        weights /= self._scale
        n_labels = features.theta_shape[0]
        labels = features.labels[sampled] if features.has_bias else np.zeros(len(sampled), np.uint8)
        self._totals = np.bincount(labels, weights, n_labels).astype(np.float64)
        if n_labels > 1:
            order = np.argsort(labels.astype(np.min_scalar_type(n_labels)), kind="stable")
            sampled, weights, labels = sampled[order], weights[order], labels[order]
        roots = np.sqrt(weights).astype(np.float32)
        covariance = self._covariance = self._new_covariance()
        try:
            if isinstance(covariance, SketchedCovariance):
                for label, block, _ in self._scaled_blocks(sampled, roots, labels):
                    covariance.survey(label, block)
            for piece in self._scaled_blocks(sampled, roots, labels):
                covariance.add(*piece)
        except np.linalg.LinAlgError:
            self._covariance = self._new_covariance()

    def inverse(self, C: float) -> LinearMap:
        scale = self._scale
        try:
            within = self._covariance.inverse(C / scale)
        except (np.linalg.LinAlgError, ZeroDivisionError):  # Overflow, or a sample with no loss.
            return lambda vector: vector / C
        if not self._features.has_bias:
            return lambda vector: within(vector[None] / scale).ravel()
        means = self._covariance.means + self._features.typical_values
        solve = _add_label_means(within, means, self._totals, C / scale)
        return lambda vector: solve(vector / scale)

    def _new_covariance(self) -> Covariance:
        if not self._is_rough:
            return FullCovariance(self._totals, self._features.width)
        if self._rank:
            return SketchedCovariance(self._totals, self._features.width, self._rank)
        return DiagonalCovariance(self._totals, self._features.width)

    def _sample(self, theta: Floats) -> tuple[Codes, Floats]:
        """Pick rows in proportion to their curvature; return them with unbiased weights."""
        rows, size = self._rows, self._n_sampled
        # Odd, so that rows which alternate between two kinds are both seen.
        stride = max(1, min(len(rows) // (2 * size), rows.n_lossy // 1000) - 1) | 1
        losses = rows.losses[::stride]
        shares = np.ones(len(losses)) if rows.weights is None else rows.weights[::stride].copy()
        shares /= shares.sum()
        masses = shares * losses
        weights = (masses + rows.mean_loss * shares) / 2
        if theta.any():
            at_kink = _weights_at_kink(self._scores_at(theta)[::stride], shares, masses)
            # A little of every row, since the kinks move with theta.
            weights = at_kink + weights * (0.05 * at_kink.sum() / rows.mean_loss + 1e-4)
        if size >= len(rows):
            return np.arange(len(rows)), weights
        quantum = weights.sum() / size
        ticks = np.floor(np.cumsum(weights / quantum))
        ticks[1:] -= ticks[:-1]
        picked = np.flatnonzero(ticks > 0)
        return picked * stride, np.maximum(weights[picked], quantum)

    def _scaled_blocks(
        self, sampled: Codes, roots: NDArray[Any], labels: NDArray[Any]
    ) -> Iterator[tuple[int, Matrix, NDArray[Any]]]:
        """Yield (label, rows, roots) in blocks that fit the cache. The rows are sorted by label."""
        features = self._features
        row_entries = features.width if self._rank else features.n_entries // features.n_rows
        entries = _ENTRIES_PER_BLOCK if self._rank else max(_ENTRIES_PER_BLOCK, 8 * features.width)
        step = max(entries // row_entries, self._rank * self._is_rough, 1)
        bounds = np.searchsorted(labels, np.arange(len(self._totals) + 1)).tolist()
        for pieces in _blocks(bounds, step):
            first, last = pieces[0][1], pieces[-1][2]
            block = self._scaled(features.take(sampled[first:last]), roots[first:last])
            for label, start, stop in pieces:
                own = block if len(pieces) == 1 else block[start - first : stop - first]
                yield label, own, roots[start:stop]

    def _scaled(self, rows: Matrix, roots: NDArray[Any]) -> Matrix:
        shift = self._features.typical_values
        if is_sparse(rows):
            if not self._rank:
                values = rows.data - shift[rows.indices] if shift.any() else rows.data
                rows.data = values * np.repeat(roots.astype(np.float64), np.diff(rows.indptr))
                return rows
            rows = rows.toarray()
        block = np.empty(rows.shape, np.float32)
        np.subtract(rows, shift, out=block, casting="unsafe")
        block *= roots[:, None]
        return block


def _choose_rank(features: Features) -> int:
    """The width for a full covariance, less for a sketch, and 0 for a diagonal."""
    most = max(_SPARE_ENTRIES, features.n_entries // 4) // features.dimension
    if features.width <= min(_WIDEST_FULL, most):
        return features.width
    if features.is_sparse or most < _LEAST_RANK:
        return 0
    return min(_MOST_RANK, most, features.n_rows // 4)


def _plan_sample(features: Features, rank: int) -> tuple[int, float]:
    """Return the rows to sample and their cost in oracle calls, from rough times in nanoseconds."""
    n_rows, width, n_labels = features.n_rows, features.width, features.theta_shape[0]
    is_sketch = rank < width
    call = 1e5 + 12 * n_rows + features.n_entries / 2
    entries = width if rank else features.n_entries / n_rows
    row = 40 + entries * (1.5 + rank * (4 if is_sketch else 1) / 60)
    factoring = n_labels * (1e4 + width * rank**2 * (10 if is_sketch else 1) / 30)
    # With many rows a larger sample is cheap and saves a call, up to a point.
    per_weight = np.clip(n_rows / 16 / features.dimension, *_AMPLE_ROWS_PER_WEIGHT)
    ample = float(per_weight) * features.dimension
    fewest = _FEWEST_ROWS_PER_RANK * rank * n_labels
    size = int(max(fewest, min(ample, _CALLS_PER_SAMPLE * call / row), 1))
    return size, (min(size, n_rows) * row + factoring) / call


def _blocks(bounds: list[int], size: int) -> Iterator[list[tuple[int, int, int]]]:
    """Group (label, start, stop) into blocks of at most `size` rows, splitting only long labels."""
    pieces: list[tuple[int, int, int]] = []
    for label, (first, last) in enumerate(pairwise(bounds)):
        for start in range(first, last, size):
            stop = min(start + size, last)
            if pieces and stop - pieces[0][1] > size:
                yield pieces
                pieces = []
            pieces.append((label, start, stop))
    if pieces:
        yield pieces


def _weights_at_kink(scores: Floats, shares: Floats, masses: Floats) -> Floats:
    shift = _BINS_PER_UNIT
    few = np.sort(scores[:: len(scores) // 15 + 1])
    positions = (scores - (few[len(few) // 2] - _REACH)) * shift
    bins = np.fmin(np.fmax(positions, 0), 2 * _REACH * shift).astype(np.intp)
    n_bins = (2 * _REACH + 1) * shift + 1
    above = np.bincount(bins, masses, n_bins)[shift:]
    below = np.concatenate([np.zeros(shift), np.bincount(bins, shares, n_bins)])
    weights: Floats = shares * (above * shift)[bins] + masses * (below * shift)[bins]
    return weights


def _add_label_means(within: LinearMap, means: Floats, totals: Floats, C: float) -> LinearMap:
    """Add the covariance between labels, which has low rank, by Woodbury's identity."""
    n_labels, width = means.shape

    def solve_within(vectors: Floats) -> Floats:
        out = vectors / C  # A bias does not vary within its label.
        out[:, :width] = within(vectors[:, :width])
        return out

    directions = np.column_stack([means, np.ones(n_labels)])
    solved = solve_within(directions)
    gains = totals / (1 + totals * np.einsum("ij,ij->i", directions, solved))
    shares = gains / gains.sum()

    def solve(vector: Floats) -> Floats:
        vectors = vector.reshape(n_labels, width + 1)
        levels = np.einsum("ij,ij->i", solved, vectors)
        out = solve_within(vectors)
        out -= solved * (gains * (levels - shares @ levels))[:, None]
        return out.ravel()

    return solve
