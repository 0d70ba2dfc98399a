"""`parts="chunks"`: each worker runs the whole oracle on its chunks, and the cuts are averaged."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from solver._base.checks import Floats, as_losses
from solver._base.labels import Codes
from solver._base.matrix import Matrix
from solver._base.threads import Threads
from solver._distributed.blocks import checksum, join_rows
from solver._distributed.chunks import ChunkedMatrix, changed_error
from solver._distributed.parts import Parts
from solver._distributed.sample import draw_rows, sample_oracle, sample_size
from solver._optimize.oracle import Cut, Oracle
from solver._risk import rounding
from solver._risk.features import Names, in_memory, typical_rows
from solver._risk.oracle import SeleOracle
from solver._risk.rows import Rows


class ChunkOracle(Oracle):
    """Cuts come from all rows. What only steers the search comes from a sample, fetched once."""

    floor = 0.0
    baseline: float

    def __init__(self, matrix: ChunkedMatrix, parts: Parts, threads: Threads, names: Names) -> None:
        self._matrix, self._parts, self.threads, self._names = matrix, parts, threads, names
        self._mean_losses = np.array([profile.mean_loss for profile in parts.profiles])
        self.baseline = math.fsum(self._mean_losses / len(parts.chunks))
        self._sample, self._rows_of_one_part = self._draw_sample()
        self.curvature = self._sample.curvature
        self.features = self._sample.features  # Of the right width and labels.

    def cut(self, theta: Floats) -> Cut:
        if not theta.any():
            return self.cut_at_zero
        mean = self._mean(_cut, theta)
        if not np.isfinite(mean).all():
            return self.cut_at_zero._replace(theta=theta, value=math.inf)
        cut = Cut(theta, float(mean[0]), mean[2:], float(mean[1]))
        return rounding.with_doubt(cut, self.slope_error, self.baseline)

    @cached_property
    def cut_at_zero(self) -> Cut:
        slope = self._at_zero[0]
        return Cut(np.zeros(len(slope)), self.baseline, slope, self.baseline)

    @cached_property
    def slope_error(self) -> Floats:
        """From every part, never from the sample, since the certificate rests on it."""
        return self._at_zero[1]

    def typical_span(self, theta: Floats) -> float:
        """A lower bound on the range of the scores inside a part, from a few rows."""
        scores = np.empty(len(self._rows_of_one_part))
        features = self.features.subset(self._rows_of_one_part)
        features.centre = self.features.centre
        features.scores(theta, scores, self.threads)
        return float(scores.max()) - float(scores.min())

    def sample_to_start_from(self) -> SeleOracle | None:
        """The sample, if it is small enough to be cheap and large enough to point the way."""
        size = len(self._sample.rows)
        is_useful = 20 * self.features.dimension <= size <= self._matrix.shape[0] / 16
        return self._sample if is_useful else None

    def explain_stall(self, C: float, gap: float) -> str | None:
        return self._sample.explain_stall(C, gap)

    @cached_property
    def _at_zero(self) -> tuple[Floats, Floats]:
        """The slope and its error. This pass also finds any NaN in the features."""
        if len(self._parts.chunks) < len(self._matrix.handles):
            self._matrix.require_finite(self._names)  # No cut reads a chunk without weight.
        try:
            slope, error = self._mean(_slope_and_error)
        except ValueError as fault:
            overflow = fault
        else:
            return slope, error
        self._matrix.require_finite(self._names)  # Unlike a part, it knows the row's number.
        raise overflow

    def _mean(self, question: Callable[..., Floats], *arguments: Any) -> Floats:
        """The mean over the parts of `question(the part's oracle, *arguments)`."""
        parts = self._parts
        calls = [
            (*held, parts.n_labels, profile.checksum, len(parts.chunks), question, *arguments)
            for held, profile in zip(parts.held, parts.profiles, strict=True)
        ]
        return self._matrix.add_up(self._matrix.map(_ask_part, calls, parts.chunks))

    def _draw_sample(self) -> tuple[SeleOracle, Codes]:
        """Return the sample, and a few of its rows that come from one part."""
        matrix, parts = self._matrix, self._parts
        bounds = np.cumsum(1 + self._mean_losses / (self.baseline or 1.0))
        ticks = np.rint(bounds / bounds[-1] * sample_size(matrix, parts.n_labels))
        counts = np.diff(ticks, prepend=0).astype(int).tolist()
        asked = [k for k, count in enumerate(counts) if count]
        calls = [(*parts.held[k], self.baseline, counts[k], k) for k in asked]
        drawn = matrix.gather(matrix.map(_draw, calls, (parts.chunks[k] for k in asked)))
        pieces, losses, weights, codes = zip(*drawn, strict=True)
        sample = sample_oracle(
            join_rows(*pieces),
            np.concatenate(losses),
            np.concatenate(weights),
            None if parts.labels is None else np.concatenate(codes),
            parts.n_labels,
            self.threads,
            self._names,
        )
        return sample, typical_rows(len(losses[0]), None)


def _ask_part(
    chunk: Matrix,
    losses: Floats,
    weights: Floats | None,
    codes: Codes | None,
    n_labels: int,
    first_checksum: int,
    n_parts: int,
    question: Callable[..., Floats],
    *arguments: Any,
) -> Floats | Exception:
    """One part's share of a mean.

    The oracle is built anew each time. Kept on the worker, its buffers would escape Dask's
    accounts, and two calls at once would write over each other.
    """
    if checksum(losses, weights, codes) != first_checksum:
        return changed_error("losses, sample_weight or predictions")
    rows = Rows.of(as_losses(losses), weights)
    oracle = SeleOracle(in_memory(chunk, codes, n_labels), rows, Threads(1))
    return question(oracle, *arguments) / n_parts


def _cut(oracle: SeleOracle, theta: Floats) -> Floats:
    cut = oracle.plain_cut(theta)
    return np.concatenate([[cut.value, cut.offset], cut.slope])


def _slope_and_error(oracle: SeleOracle) -> Floats:
    return np.stack([oracle.cut_at_zero.slope, oracle.slope_error])


def _draw(
    chunk: Matrix,
    losses: Floats,
    weights: Floats | None,
    codes: Codes | None,
    mean_loss: float,
    count: int,
    seed: int,
) -> tuple[Any, ...]:
    rows, unbiased = draw_rows(losses, weights, mean_loss, count, seed)
    return chunk[rows], losses[rows], unbiased, None if codes is None else codes[rows]
