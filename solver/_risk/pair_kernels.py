"""Kernels of the SELE oracle. `pairs.py` explains the method and owns the buffers.

Part p keeps its sorted thresholds from `starts[p]` on, followed by PADDING infinities. An empty
`weights` array means weights of 1. Indices are unsigned because Numba tests signed ones for
wrap-around on every access.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.checks import Floats
from solver._base.jit import kernel

Indices = NDArray[Any]

PADDING = 4
BUCKETS_PER_SLOT = 2
_JUST_OVER_HALF_AN_ULP = 2.0**-53 * (1 + 2.0**-52)
_ONE, _TWO, _THREE = np.uint64(1), np.uint64(2), np.uint64(3)


@kernel()
def gather_thresholds(scores: Floats, lossy: Indices, out: Floats) -> None:
    """Write each lossy row's score minus 1."""
    for i in range(len(lossy)):
        score = scores[lossy[i]]
        threshold = score - 1.0
        # Beyond 2**53, equal scores must still form an active pair.
        out[i] = threshold if threshold != score else score - abs(score) * _JUST_OVER_HALF_AN_ULP


@kernel()
def index_thresholds(thresholds: Floats, starts: Indices, grids: Floats, table: Indices) -> None:
    """Lay an even grid of buckets over each part; put their first slots in the zeroed table."""
    for p in range(len(grids)):
        first, stop = starts[p], starts[p + 1]
        # The grid spans the bulk, or outliers would crowd it into a few buckets.
        trimmed = (stop - first) // 8
        low, high = thresholds[first + trimmed], thresholds[stop - PADDING - 1 - trimmed]
        top = BUCKETS_PER_SLOT * (stop - first) - 1.0
        low, density = 1.75 * low - 0.75 * high, top / (2.5 * (high - low))
        if not 0.0 < density < np.inf:
            low, density = 0.0, 1.0
        grids[p, 0], grids[p, 1], grids[p, 2] = low, density, top
        base = np.uint64(BUCKETS_PER_SLOT * first + 1)
        for slot in range(first, stop):
            table[base + _bucket(thresholds[np.uint64(slot)], low, density, top)] += 1
    running = 0
    for bucket in range(len(table)):
        table[bucket] = running = running + table[bucket]


@kernel(inner=True)
def _bucket(value: float, low: float, density: float, top: float) -> np.uint64:
    """Never decreases as `value` grows, whatever the rounding; NaN lands in bucket 0."""
    position = (value - low) * density
    position = position if position > 0.0 else 0.0
    return np.uint64(np.int64(position if position < top else top))


@kernel()
def rank_values(
    values: Floats,
    part: Indices | None,
    thresholds: Floats,
    starts: Indices,
    grids: Floats,
    table: Indices,
    ranks: Indices,
) -> None:
    """Find, for each value, the first slot of its part whose threshold is not below it."""
    low, density, top, base = grids[0, 0], grids[0, 1], grids[0, 2], np.uint64(0)
    for i in range(len(values)):
        if part is not None:
            p = part[i]
            low, density, top = grids[p, 0], grids[p, 1], grids[p, 2]
            base = np.uint64(BUCKETS_PER_SLOT * starts[p])
        ranks[i] = table[base + _bucket(values[i], low, density, top)]
    # A loop of its own, since two short ones keep more cache misses in flight than one long one.
    for i in range(len(values)):
        value, slot = values[i], np.uint64(ranks[i])
        if thresholds[slot + _THREE] < value:
            # A crowded bucket: double the stride until it overshoots, and halve it from there.
            last = np.uint64(starts[1 if part is None else part[i] + 1] - 1)
            stride, is_growing = _TWO, True
            while stride:
                below = slot + stride < last and thresholds[slot + stride] < value
                slot = slot + stride if below else slot
                is_growing = is_growing if below else False
                stride = stride << _ONE if is_growing else stride >> _ONE
            slot += _ONE
        else:
            # The usual case has no branch to mispredict: later buckets only hold larger values.
            slot += (
                np.uint64(thresholds[slot] < value)
                + np.uint64(thresholds[slot + _ONE] < value)
                + np.uint64(thresholds[slot + _TWO] < value)
            )
        ranks[i] = slot


@kernel()
def accumulate(
    ranks: Indices, weights: Floats, starts: Indices, downward: bool, sums: Floats, errors: Floats
) -> None:
    """Sum, for each slot, the weights ranked strictly below it (above it if `downward`).

    The sums are compensated, because the rounding errors of equal terms all have one sign. `sums`
    and `errors` start at zero; plain counts are exact, and leave `errors` alone.
    """
    for i in range(len(ranks)):
        rank = ranks[i]
        before = sums[rank]
        if len(weights):
            sums[rank] = total = before + weights[i]
            errors[rank] += weights[i] - (total - before)
        else:
            sums[rank] = before + 1.0
    for p in range(len(starts) - 1):
        running = lost = 0.0
        for step in range(starts[p + 1] - starts[p]):
            at = np.uint64(starts[p + 1] - 1 - step if downward else starts[p] + step)
            term = sums[at]
            sums[at] = running + lost
            total = running + term
            lost += (errors[at] if len(weights) else 0.0) + (term - (total - running))
            running = total


@kernel()
def weigh_pairs(
    scores: Floats,
    origin: float,
    first: int,
    ranks: Indices,
    weights: Floats,
    masses: Floats,
    lossy: Indices,
    lossy_ranks: Indices,
    lossy_weights: Floats,
    counts: Floats,
    slope: Floats,
) -> tuple[float, float]:
    """Fill `slope` from row `first` on; return their intercept and <slope, scores - origin>."""
    intercept = product = lost = 0.0
    for j in range(len(ranks)):
        slope[j] = masses[ranks[j]] * (weights[j] if len(weights) else 1.0)
    for i in range(len(lossy)):
        term = lossy_weights[i] * counts[lossy_ranks[i]]
        slope[np.uint64(lossy[i] - first)] -= term
        total = intercept + term
        lost += term - (total - intercept)
        intercept = total
    for j in range(len(ranks)):
        product += slope[j] * (scores[j] - origin)
    return intercept + lost, product
