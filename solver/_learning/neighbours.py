"""What the nearest stored rows say about a prediction, by cosine similarity. NumPy alone.

BLAS adds a product's terms in an order that depends on the batch. So directions are rounded to
integers, small enough that every partial sum is exact in float32. Any order then gives the same
bits, at the speed of a float32 product.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats
from solver._base.copies import copies_among
from solver._base.labels import Codes

Singles = NDArray[np.float32]

MAX_COLUMNS = 16_384
_MAX_ROWS = 100_000
_MAX_ENTRIES = 2**28

# No stored vector is longer, so no sum of products exceeds 2**24, up to which float32 is exact.
_LONGEST = 2**12
# The similarities in one block. Larger blocks suit BLAS, and smaller ones the cache.
_BLOCK_ENTRIES = 2**20
# The product of a row with a neighbour that is left out: far below any real one.
_LEFT_OUT = -(2.0**26)
# The least weight of a neighbour, beside the nearest one's 1, is exp of this. It bounds the vote.
_LEAST_LOG_WEIGHT = -30.0

_SHARPNESSES = 2.0 ** np.arange(1.0, 9.1, 0.25)
# So many stored rows choose the sharpness, each by so many neighbours. More only cost time.
_PROBES, _PROBE_NEIGHBOURS = 400, 128
# The share of labels taken to be noise, so that a few odd rows do not choose the sharpness.
_LABEL_NOISE = 0.01
# Neighbours are informative if they cut the log loss of guessing a stored label to this share.
_INFORMATIVE = 0.9


@dataclass(frozen=True, eq=False)
class Neighbours:
    """Stored rows, sorted by label. Each votes for its label and against every other."""

    centre: Floats
    directions: NDArray[np.int16]
    #: The first row of each label. Every label from 0 up has at least one.
    starts: NDArray[np.int64]
    #: The part of each row's vote that goes to its label, or None if all of it does.
    shares: Singles | None
    #: A neighbour's weight is exp(sharpness * similarity).
    sharpness: float = 1.0
    #: Whether the stored rows' labels can be told from their own neighbours.
    is_informative: bool = False

    def signals(self, embeddings: NDArray[Any], predicted: Codes, verbose: bool = False) -> Floats:
        """Return three columns: the vote, and the similarity of the nearest row for and against.

        The vote is the log-odds against `predicted`. For a label that no stored row has, given as
        -1, it is 0, and both similarities are those of the nearest row.
        """
        blocks = self._blocks(len(embeddings))
        if verbose:
            from tqdm import tqdm  # Serving needs NumPy alone.

            blocks = tqdm(blocks, "searching neighbours")
        return np.concatenate(
            [
                self._vote(self._products(self._directions_of(embeddings[rows])), predicted[rows])
                for rows in blocks
            ]
        )

    def own_signals(self, labels: Codes, predicted: Codes, groups: Codes | None) -> Floats:
        """Return `signals` of the stored rows, each without itself, its copies and its group.

        The arguments and the result are in the order in which `store` got the rows.
        """
        order = np.argsort(labels, kind="stable")
        stored_groups = None if groups is None else groups[order]
        signals = np.empty((len(order), 3))
        for rows in self._blocks(len(order)):
            products = self._products_with_others(rows, stored_groups)
            signals[order[rows]] = self._vote(products, predicted[order[rows]])
        return signals

    def copies(self, embeddings: NDArray[Any]) -> NDArray[np.bool_]:
        """Mark the rows that are near-copies of stored ones, unless chance explains them."""
        return copies_among(self._matrix / _LONGEST, self._directions_of(embeddings) / _LONGEST)

    @cached_property
    def _matrix(self) -> Singles:
        return self.directions.astype(np.float32)

    @cached_property
    def _squares(self) -> Singles:
        squares: Singles = np.einsum("ij,ij->i", self._matrix, self._matrix)
        return squares

    def _blocks(self, n_rows: int) -> list[slice]:
        return _blocks(n_rows, max(self.directions.shape))

    def _directions_of(self, embeddings: NDArray[Any]) -> Singles:
        return _directions(embeddings, self.centre)

    def _products(self, directions: Singles) -> Singles:
        return directions @ self._matrix.T

    def _products_with_others(self, rows: slice | Codes, groups: Codes | None) -> Singles:
        products = self._products(self._matrix[rows])
        left_out = (products == self._squares) & (products == self._squares[rows, None])
        if groups is not None:
            left_out |= groups[rows, None] == groups
        products[left_out] = _LEFT_OUT
        return products

    def _vote(self, products: Singles, predicted: Codes) -> Floats:
        """Turn a block of products into signals, and overwrite it on the way."""
        own = np.arange(len(predicted)), predicted
        unit = _length(len(self.centre)) ** 2
        by_label = np.maximum.reduceat(products, self.starts, axis=1)
        nearest, nearest_for = by_label.max(axis=1), by_label[own]
        by_label[own] = _LEFT_OUT
        nearest_against = by_label.max(axis=1)

        products -= nearest[:, None]
        products *= np.float32(self.sharpness / unit)
        weights = np.exp(np.maximum(products, _LEAST_LOG_WEIGHT, out=products), out=products)
        totals = np.add.reduceat(weights, self.starts, axis=1).astype(np.float64)
        if self.shares is None:
            support, dissent = totals[own], np.zeros(len(totals))
        else:
            support = np.add.reduceat(weights * self.shares, self.starts, axis=1)[own].astype(float)
            dissent = np.add.reduceat(weights * (1 - self.shares), self.starts, axis=1)[own]
        totals[own] = dissent
        least = math.exp(_LEAST_LOG_WEIGHT)
        vote = np.log((totals.sum(axis=1) + least) / (support + least))

        signals = np.column_stack([vote, nearest_for, nearest_against])
        unknown = (predicted < 0) | (nearest_for == _LEFT_OUT)
        signals[unknown, 0], signals[unknown, 1:] = 0, nearest[unknown, None]
        signals[:, 1:] = np.maximum(signals[:, 1:] / unit, -1)
        return signals


def max_rows(n_columns: int) -> int:
    """The most rows of this width that may be stored."""
    return min(_MAX_ROWS, _MAX_ENTRIES // n_columns)


def store(
    embeddings: NDArray[Any],
    labels: Codes,
    shares: Floats | None,
    rng: np.random.Generator,
    groups: Codes | None = None,
) -> Neighbours:
    """Store rows, with the sharpness at which they best predict each other's labels.

    `labels` are codes from 0 up, none of them unused. Nothing but these rows is looked at.
    """
    order = np.argsort(labels, kind="stable")
    centre = embeddings.mean(axis=0, dtype=np.float64)
    directions = np.empty(embeddings.shape, np.int16)
    for rows in _blocks(*embeddings.shape):
        directions[rows] = _directions(embeddings[order[rows]], centre)
    starts = np.searchsorted(labels[order], np.arange(labels.max() + 1)).astype(np.int64)
    parts = None if shares is None else shares[order].astype(np.float32)
    stored = Neighbours(centre, directions, starts, parts)
    probes = rng.permutation(len(order))[:_PROBES]
    losses, guessing = _log_losses(
        stored, probes, labels[order], None if groups is None else groups[order]
    )
    return replace(
        stored,
        sharpness=float(_SHARPNESSES[losses.argmin()]),
        is_informative=bool(losses.min() < _INFORMATIVE * guessing),
    )


def _log_losses(
    stored: Neighbours, probes: Codes, labels: Codes, groups: Codes | None
) -> tuple[Floats, float]:
    """How badly the probes' labels are predicted at each sharpness, and by no neighbours."""
    shares = np.ones(len(labels)) if stored.shares is None else stored.shares.astype(np.float64)
    count = min(_PROBE_NEIGHBOURS, len(labels))
    similarities, support = np.empty((2, len(probes), count))
    for rows in stored._blocks(len(probes)):
        products = stored._products_with_others(probes[rows], groups)
        near = np.argpartition(products, -count, axis=1)[:, -count:]
        similarities[rows] = np.take_along_axis(products, near, axis=1)
        support[rows] = shares[near] * (labels[near] == labels[probes[rows], None])
    similarities -= similarities.max(axis=1, keepdims=True)
    similarities /= _length(len(stored.centre)) ** 2
    truth = shares[probes]
    guess = np.bincount(labels, shares)[labels[probes]] / len(labels)

    def log_loss(predicted: Floats) -> float:
        p = np.clip((1 - _LABEL_NOISE) * predicted + _LABEL_NOISE * guess, 1e-12, 1 - 1e-12)
        return float(-np.mean(truth * np.log(p) + (1 - truth) * np.log1p(-p)))

    weights = (np.exp(np.maximum(s * similarities, _LEAST_LOG_WEIGHT)) for s in _SHARPNESSES)
    losses = [log_loss(np.average(support, axis=1, weights=each)) for each in weights]
    return np.array(losses), log_loss(guess)


def _directions(embeddings: NDArray[Any], centre: Floats) -> Singles:
    """Return each row's direction from the centre, as whole numbers. The centre's own is zero."""
    rows = np.subtract(embeddings, centre, dtype=np.float64, order="C")
    norms = np.sqrt(np.square(rows).sum(axis=1, keepdims=True))
    # Squares of tinier numbers lose their digits, and the result could then be too long.
    rows *= _length(len(centre)) / np.maximum(norms, 1e-140)
    return np.asarray(np.rint(rows, out=rows), dtype=np.float32)


def _length(n_columns: int) -> float:
    """The length before rounding, which can add half a unit in each column."""
    return _LONGEST - 1 - math.sqrt(n_columns) / 2


def _blocks(n_rows: int, width: int) -> list[slice]:
    step = max(32, _BLOCK_ENTRIES // width)
    return [slice(start, start + step) for start in range(0, n_rows, step)]
