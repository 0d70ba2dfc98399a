"""Measuring the Hessian: drawing rows by their curvature, and summing their covariance."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.checks import Floats
from solver._base.labels import Codes
from solver._base.matrix import Matrix, is_sparse
from solver._risk.features import Features
from solver._risk.hessian.covariance import (
    Covariance,
    DiagonalCovariance,
    FullCovariance,
    SketchedCovariance,
)
from solver._risk.hessian.kinks import weights_at_kink
from solver._risk.hessian.operator import SampledHessian
from solver._risk.hessian.plan import make_plan
from solver._risk.rows import Rows

_ENTRIES_PER_BLOCK = 2**17  # Stays in the cache.
# The histogram reads every few rows only, but enough for this many to have a loss.
_LOSSY_ROWS_IN_HISTOGRAM = 1000
# The kinks move with theta, so every row gets a little weight: this share of the weight at the
# kink, and this share of the mean loss in case no pair is there.
_SPREAD, _LEAST_SPREAD = 0.05, 1e-4


class SampledCurvature:
    """`scores_at(theta)` returns the scores of all rows."""

    def __init__(
        self, features: Features, rows: Rows, scores_at: Callable[[Floats], Floats]
    ) -> None:
        self._features, self._rows, self._scores_at = features, rows, scores_at
        self._rank, self._n_sampled, self.cost, self.delay = make_plan(features)
        self._is_rough = self._rank < features.width

    def measure(self, theta: Floats) -> SampledHessian:
        features, layout = self._features, self._features.layout
        are_tied = self._rows.offset is None and not theta.any()
        sampled, weights = self._sample(None if are_tied else self._scores_at(theta))
        scale = float(weights.sum())
        weights /= scale
        n_labels = layout.block_shape[0]
        labels = features.labels[sampled] if layout.has_labels else np.zeros(len(sampled), np.uint8)
        totals = np.bincount(labels, weights, n_labels).astype(np.float64)
        if n_labels > 1:
            order = np.argsort(labels.astype(np.min_scalar_type(n_labels)), kind="stable")
            sampled, weights, labels = sampled[order], weights[order], labels[order]
        roots = np.sqrt(weights).astype(np.float32)
        covariance = self._new_covariance(totals)
        try:
            if isinstance(covariance, SketchedCovariance):
                for label, block, _ in self._scaled_blocks(sampled, roots, labels):
                    covariance.survey(label, block)
            for piece in self._scaled_blocks(sampled, roots, labels):
                covariance.add(*piece)
            covariance.finish()
        except np.linalg.LinAlgError:  # Overflow; an empty covariance leaves the regularizer.
            covariance = DiagonalCovariance(totals, features.width)
            covariance.finish()
        return SampledHessian(layout, covariance, features.typical_values, totals, scale, are_tied)

    def _new_covariance(self, totals: Floats) -> Covariance:
        if not self._is_rough:
            return FullCovariance(totals, self._features.width)
        if self._rank:
            return SketchedCovariance(totals, self._features.width, self._rank)
        return DiagonalCovariance(totals, self._features.width)

    def _sample(self, scores: Floats | None) -> tuple[Codes, Floats]:
        """Pick rows in proportion to their curvature; return them with unbiased weights.

        Tied scores are passed as None. No pair is then at the kink, so all count alike.
        """
        rows, size = self._rows, self._n_sampled
        # Odd, so that rows which alternate between two kinds are both seen.
        stride = (
            max(1, min(len(rows) // (2 * size), rows.n_lossy // _LOSSY_ROWS_IN_HISTOGRAM) - 1) | 1
        )
        losses = rows.losses[::stride]
        shares = np.ones(len(losses)) if rows.weights is None else rows.weights[::stride].copy()
        shares /= shares.sum()
        masses = shares * losses
        weights = (masses + rows.mean_loss * shares) / 2
        if scores is not None:
            at_kink = weights_at_kink(scores[::stride], shares, masses)
            weights = at_kink + weights * (_SPREAD * at_kink.sum() / rows.mean_loss + _LEAST_SPREAD)
        if size >= len(rows):
            return np.arange(len(rows)), weights
        # Systematic sampling: take the row in which the running weight passes each quantum.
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
        bounds = np.searchsorted(labels, np.arange(features.layout.block_shape[0] + 1)).tolist()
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
