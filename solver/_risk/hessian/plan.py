"""How much of the covariance to keep, and from how many rows: a rough model of time and memory.

The times are nanoseconds on one core of a 2020s server. Only their ratios matter, and an error of
a factor of two moves a solve's time by a few percent.
"""

from typing import NamedTuple

import numpy as np

from solver._risk.features import Features

# Above this width a full covariance takes longer to factor than the calls that it saves.
_WIDEST_FULL = 384
# A sketch of lower rank does no better than the diagonal; a higher one costs its square.
_LEAST_RANK, _MOST_RANK = 8, 256
# The covariance may hold this many entries, or this share of the features' if that is more.
_SPARE_ENTRIES, _SHARE_OF_FEATURES = 2**20, 4

# An oracle call: Python's overhead, ranking one row, and one entry in the two products.
_CALL_NS, _RANK_ROW_NS, _PRODUCT_ENTRY_NS = 1e5, 12, 1 / 2
# A sampled row: fetching it, and converting one entry.
_FETCH_ROW_NS, _CONVERT_ENTRY_NS = 40, 1.5
# A multiply-add in BLAS while rows are summed in float32, and while a block is factored.
_SUM_NS, _FACTOR_NS = 1 / 60, 1 / 30
# Python's overhead for factoring one label's block.
_LABEL_NS = 1e4
# A sketch makes several products where the full covariance makes one symmetric product.
_SKETCH_SUMS, _SKETCH_FACTORS = 4, 10

# Summing the sample may take as long as this many calls, since it saves about as many.
_CALLS_PER_SAMPLE = 6
# With fewer rows than this for each direction, the estimate is mostly noise.
_FEWEST_ROWS_PER_RANK = 8
# A sixteenth of the rows is cheap and saves a call. More than the second figure gains nothing.
_AMPLE_SHARE, _AMPLE_ROWS_PER_WEIGHT = 1 / 16, (150, 2500)

# A diagonal only helps columns of unlike scales, so steps without it come first. It changes little
# with theta, so it is counted as dearer than it is, and renewed rarely.
_DIAGONAL_DELAY, _DIAGONAL_MARKUP = 12, 10


class Plan(NamedTuple):
    """`rank` is the width for a full covariance, less for a sketch, and 0 for a diagonal.
    `cost` and `delay` are those of `Curvature`."""

    rank: int
    n_sampled: int
    cost: float
    delay: int


def make_plan(features: Features) -> Plan:
    rank, n_rows, width = choose_rank(features), features.n_rows, features.width
    n_labels, is_sketch = features.layout.block_shape[0], rank < width
    call = _CALL_NS + _RANK_ROW_NS * n_rows + _PRODUCT_ENTRY_NS * features.n_entries
    entries = width if rank else features.n_entries / n_rows
    sums = rank * (_SKETCH_SUMS if is_sketch else 1) * _SUM_NS
    row = _FETCH_ROW_NS + entries * (_CONVERT_ENTRY_NS + sums)
    factors = width * rank**2 * (_SKETCH_FACTORS if is_sketch else 1) * _FACTOR_NS

    dimension = features.layout.dimension
    ample = dimension * float(np.clip(n_rows * _AMPLE_SHARE / dimension, *_AMPLE_ROWS_PER_WEIGHT))
    fewest = _FEWEST_ROWS_PER_RANK * rank * n_labels
    size = int(max(fewest, min(ample, _CALLS_PER_SAMPLE * call / row), 1))
    cost = (min(size, n_rows) * row + n_labels * (_LABEL_NS + factors)) / call
    if not rank:
        return Plan(rank, size, _DIAGONAL_MARKUP * cost, _DIAGONAL_DELAY)
    return Plan(rank, size, cost, 0)


def choose_rank(features: Features) -> int:
    n_blocks, length = features.layout.block_shape
    most = max(_SPARE_ENTRIES, features.n_entries // _SHARE_OF_FEATURES) // (n_blocks * length)
    if features.width <= min(_WIDEST_FULL, most):
        return features.width
    if features.is_sparse or most < _LEAST_RANK:
        return 0
    return min(_MOST_RANK, most, features.n_rows // 4)
