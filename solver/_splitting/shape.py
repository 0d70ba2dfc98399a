"""What can be known of a problem before solving it: its blocks, and how hard a C makes it."""

from functools import cached_property

import numpy as np

from solver._optimize.oracle import dot
from solver._optimize.regularizer import KinkedRegularizer, Regularizer
from solver._risk.oracle import SeleOracle
from solver._risk.pairs import typical_rows

# Dense features get conjugate gradients if their blocks would take more memory than this.
MOST_BYTES = 2**30
# A step checks its iterations with up to three passes over the features, and only then are the
# limits and the callback heard. These numbers of iterations keep the checks near a tenth of
# the time, for iterations that make no pass, two passes, or many.
_PASSLESS_STEP, _PASSING_STEP, _CONJUGATE_STEP = 100, 40, 10
# A few huge columns are only a few directions, so their entries count as at most this many times
# the entry at this quantile.
_HUGE_ENTRY, _LARGE_QUANTILE = 3.0, 0.9


class Shape:
    """It holds for every C of a path."""

    def __init__(self, oracle: SeleOracle, regularizer: Regularizer) -> None:
        penalty, self.is_kinked = regularizer.penalty, isinstance(regularizer, KinkedRegularizer)
        features = self.features = oracle.features
        self.rows, self.layout = oracle.rows, features.layout
        self.scales = penalty**-0.5 if isinstance(penalty, np.ndarray) else None
        n_labels, self.block_width = self.layout.block_shape
        self.n_shared = self.layout.is_shared * self.layout.width
        counts = np.bincount(features.labels) if n_labels > 1 else [features.n_rows]
        self.block_rows = np.asarray(counts, np.float64)
        self.ranks = np.minimum(self.block_rows, self.block_width)
        self.tall_entries = self.block_width * float(
            self.block_rows[self.block_rows > self.block_width].sum()
        )
        self.has_blocks = not features.is_sparse and self._block_bytes <= MOST_BYTES
        self.has_tall_blocks = self.has_blocks and self.tall_entries > 0

    @property
    def iterations_per_step(self) -> int:
        if not self.has_blocks:
            return _CONJUGATE_STEP
        return _PASSING_STEP if self.has_tall_blocks or self.is_kinked else _PASSLESS_STEP

    @property
    def freedom(self) -> float:
        """The share of the rows whose scores the weights can set at will."""
        return min(1.0, float(self.ranks.sum() + self.n_shared) / len(self.rows))

    def hardness(self, C: float) -> float:
        """How far a typical row's loss would move its own score, if no kink stopped it."""
        return self._pull / C

    @cached_property
    def _pull(self) -> float:
        rows = self.rows
        if not rows.mean_loss:
            return 0.0
        shares = rows.weighted_losses * (rows.scale * rows.part_weight / rows.mean_loss)
        return (
            rows.mean_loss * dot(shares, shares) * self._squared_norm() * (1 + bool(self.n_shared))
        )

    def _squared_norm(self) -> float:
        """Of a typical row, measured from a typical value of each column."""
        picked = typical_rows(len(self.rows), self.rows.weights)
        sample, columns = self.features.take(picked), slice(self.layout.width)
        if self.features.is_sparse:
            sample, columns = sample.data, sample.indices
        entries = sample - self.features.typical_values[columns]
        if self.scales is not None:
            entries *= self.scales[columns]
        entries = np.abs(entries[entries != 0])
        if len(entries):
            rank = int(_LARGE_QUANTILE * len(entries))
            entries = np.minimum(entries, _HUGE_ENTRY * np.partition(entries, rank)[rank])
        return dot(entries, entries) / len(picked) + self.layout.has_labels

    @property
    def _block_bytes(self) -> float:
        """Gram matrices, factors, tall copies, the border, and the block that is being read."""
        border = 2 * self.n_shared * (len(self.rows) + self.n_shared)
        reading = 4 * self.block_width * (self.block_rows if self.n_shared else self.ranks).max()
        return 8 * float(2 * dot(self.ranks, self.ranks) + self.tall_entries + border + reading)
