"""`parts="chunks"`: each worker runs the whole oracle on its chunks, and the cuts are averaged."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from solver._base.arrays import Floats, as_losses
from solver._base.labels import Codes
from solver._base.tables import Matrix
from solver._base.threads import Threads
from solver._distributed.blocks import checksum, join_rows
from solver._distributed.chunks import ChunkedMatrix, changed_error
from solver._distributed.parts import Parts
from solver._distributed.sample import draw_rows, sample_size
from solver._optimize.oracle import Curvature, Cut
from solver._risk.features import in_memory
from solver._risk.layout import Layout
from solver._risk.oracle import RankingOracle, SeleOracle, is_useful
from solver._risk.pairs import Rows, typical_rows
from solver._risk.problem import Schema


class ChunkOracle(RankingOracle):
    """Cuts come from all rows. What only steers the search comes from a sample, fetched once."""

    def __init__(
        self, matrix: ChunkedMatrix, parts: Parts, schema: Schema, threads: Threads
    ) -> None:
        self._matrix, self._parts, self._schema, self.threads = matrix, parts, schema, threads
        self._mean_losses = np.array([profile.mean_loss for profile in parts.profiles])
        self.scale = math.fsum(self._mean_losses / len(parts.chunks))
        self._sample, self._rows_of_one_part = self._draw_sample()

    @property
    def curvature(self) -> Curvature:
        return self._sample.curvature

    @cached_property
    def floor(self) -> float:
        is_flat = not any(profile.loss_deviation for profile in self._parts.profiles)
        return self.scale if is_flat else 0.0

    def plain_cut(self, theta: Floats) -> Cut:
        mean = self._mean(_cut, theta) if theta.any() else self._first_pass[0]
        if not np.isfinite(mean).all():
            return Cut(theta, math.inf, np.zeros(len(theta)), -math.inf)
        return Cut(theta, float(mean[0]), mean[2:], float(mean[1]))

    @property
    def slope_error(self) -> Floats:
        return self._first_pass[1, 2:]

    @property
    def offset_error(self) -> float:
        return float(self._first_pass[1, 1])

    def typical_span(self, step: Floats) -> float:
        scores = np.empty(len(self._rows_of_one_part))
        features = self._sample.features.subset(self._rows_of_one_part)
        features.centre = self._sample.features.centre
        features.matvec(step, scores, self.threads)
        return float(scores.max()) - float(scores.min())

    def sample_to_start_from(self) -> SeleOracle | None:
        sizes = len(self._sample.rows), self._matrix.shape[0], self._schema.layout.dimension
        return self._sample if is_useful(*sizes) else None

    def explain_stall(self, C: float, gap: float) -> str | None:
        return self._sample.explain_stall(C, gap)

    @cached_property
    def _first_pass(self) -> Floats:
        """The cut at zero, and below it the errors of a cut. The certificate rests on those, so
        they come from every part and never from the sample. Also finds any NaN in the features."""
        names = self._schema.names
        if len(self._parts.chunks) < len(self._matrix.handles):
            self._matrix.require_finite(names)  # No cut reads a chunk without weight.
        try:
            return self._mean(_cut_at_zero_and_errors)
        except ValueError as fault:
            overflow = fault
        self._matrix.require_finite(names)  # Unlike a part, it knows the row's number.
        raise overflow

    def _mean(self, question: Callable[..., Floats], *arguments: Any) -> Floats:
        """The mean over the parts of `question(the part's oracle, *arguments)`."""
        parts = self._parts
        calls = [
            (*held, self._schema.layout, profile.checksum, len(parts.chunks), question, *arguments)
            for held, profile in zip(parts.held, parts.profiles, strict=True)
        ]
        return self._matrix.add_up(self._matrix.map(_ask_part, calls, parts.chunks))

    def _draw_sample(self) -> tuple[SeleOracle, Codes]:
        """Return the sample, and a few of its rows that come from one part."""
        matrix, parts, schema = self._matrix, self._parts, self._schema
        bounds = np.cumsum(1 + self._mean_losses / (self.scale or 1.0))
        ticks = np.rint(bounds / bounds[-1] * sample_size(matrix, schema.layout))
        counts = np.diff(ticks, prepend=0).astype(int).tolist()
        asked = [k for k, count in enumerate(counts) if count]
        calls = [(*parts.held[k], self.scale, counts[k], k) for k in asked]
        drawn = matrix.gather(matrix.map(_draw, calls, (parts.chunks[k] for k in asked)))
        pieces, losses, weights, offset, codes = (
            None if column[0] is None else join_rows(*column) for column in zip(*drawn, strict=True)
        )
        rows = Rows.of(as_losses(losses), weights, None, offset)
        sample = SeleOracle(
            in_memory(pieces, codes, schema.layout), rows, self.threads, schema.names
        )
        return sample, typical_rows(len(drawn[0][1]), None)


def _ask_part(
    chunk: Matrix,
    losses: Floats,
    weights: Floats | None,
    offset: Floats | None,
    codes: Codes | None,
    layout: Layout,
    first_checksum: int,
    n_parts: int,
    question: Callable[..., Floats],
    *arguments: Any,
) -> Floats | Exception:
    """One part's share of a mean.

    The oracle is built anew each time. Kept on the worker, its buffers would escape Dask's
    accounts, and two calls at once would write over each other.
    """
    if checksum(losses, weights, offset, codes) != first_checksum:
        return changed_error("losses, sample_weight, offset or predictions")
    rows = Rows.of(as_losses(losses), weights, None, offset)
    oracle = SeleOracle(in_memory(chunk, codes, layout), rows, Threads(1))
    return question(oracle, *arguments) / n_parts


def _cut(oracle: SeleOracle, theta: Floats) -> Floats:
    cut = oracle.plain_cut(theta)
    return np.concatenate([[cut.value, cut.intercept], cut.slope])


def _cut_at_zero_and_errors(oracle: SeleOracle) -> Floats:
    errors = np.concatenate([[oracle.offset_error] * 2, oracle.slope_error])
    return np.stack([_cut(oracle, np.zeros(len(oracle.slope_error))), errors])


def _draw(
    chunk: Matrix,
    losses: Floats,
    weights: Floats | None,
    offset: Floats | None,
    codes: Codes | None,
    mean_loss: float,
    count: int,
    seed: int,
) -> tuple[Any, ...]:
    rows, unbiased = draw_rows(losses, weights, mean_loss, count, seed)
    others = (None if vector is None else vector[rows] for vector in (offset, codes))
    return chunk[rows], losses[rows], unbiased, *others
