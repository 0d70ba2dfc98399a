"""The first points of a solve, chosen with what is known about the SELE risk."""

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from solver._base.checks import Floats
from solver._optimize.bundle.driver import Bundle
from solver._optimize.settings import Settings
from solver._risk.oracle import SeleOracle
from solver._risk.rows import Rows

if TYPE_CHECKING:
    from solver._distributed.oracle import ChunkOracle

# A start from a row sample pays once there are this many rows, and this many for each weight.
_FEWEST_ROWS, _FEWEST_ROWS_PER_WEIGHT = 50_000, 20
_SAMPLE_BYTES_PER_ROW, _SAMPLE_BYTES = 10, 2**20
_SAMPLE_SETTINGS = Settings(tol=1e-3, max_iter=12)


def openings(
    oracle: "SeleOracle | ChunkOracle",
    C: float,
    theta0: Floats | None,
    *,
    is_first: bool,
    may_sample: bool,
) -> Iterator[Floats]:
    """Yield the points to try before the method takes over. Later Cs of a path inherit theirs."""
    at_zero = oracle.cut_at_zero
    if not at_zero.slope.any():
        yield at_zero.theta  # Equal losses or constant features: zero is exactly optimal.
        return
    if is_first:
        if theta0 is not None:
            yield theta0
        yield at_zero.theta
    with np.errstate(over="ignore"):
        linear_optimum = at_zero.slope / -C
    if oracle.typical_span(linear_optimum) <= 1:
        # While scores span at most 1, every pair is active and the risk is this one plane.
        yield linear_optimum
    elif is_first and may_sample and theta0 is None and (sample := _sample(oracle)) is not None:
        start = openings(sample, C, None, is_first=True, may_sample=True)
        bundle = Bundle(sample, len(linear_optimum), _SAMPLE_SETTINGS)
        yield bundle.minimize(C, start, time.perf_counter()).theta.copy()


def _sample(oracle: "SeleOracle | ChunkOracle") -> SeleOracle | None:
    """The problem on a random sample of rows, if a small one can be like the whole."""
    if not isinstance(oracle, SeleOracle):
        return oracle.sample_to_start_from()
    features, rows = oracle.features, oracle.rows
    row_bytes = 8 * features.n_entries / len(rows)
    size = int(min(len(rows) / 16, (_SAMPLE_BYTES + _SAMPLE_BYTES_PER_ROW * len(rows)) / row_bytes))
    if len(rows) < _FEWEST_ROWS or size < _FEWEST_ROWS_PER_WEIGHT * features.dimension:
        return None
    picked = np.sort(np.random.default_rng(0).integers(len(rows), size=size))
    weights = None if rows.weights is None else rows.weights[picked]
    if weights is not None and not weights.any():
        return None
    sampled = Rows.of(rows.losses[picked], weights)
    if sampled.n_lossy < 2 * features.dimension:
        return None
    return SeleOracle(features.subset(picked), sampled, oracle.threads)
