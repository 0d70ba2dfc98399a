"""When a solve on a sample of the rows is worth its time as a start."""

import numpy as np

from solver._risk.features import Features
from solver._risk.rows import Rows

# The sample's solve takes about a dozen calls, so it must be this many times smaller than the
# whole. To point the way it needs this many rows for each weight, and this many with a loss.
_LEAST_SHRINKAGE, _FEWEST_ROWS_PER_WEIGHT, _FEWEST_LOSSY_PER_WEIGHT = 16, 20, 2
# With fewer rows in memory, Python's overhead on the sample costs more than the calls it saves.
_FEWEST_ROWS = 50_000
# The sample is a copy, and counts towards the memory that a solve takes for each row.
_BYTES_PER_ROW, _SPARE_BYTES = 10, 2**20


def is_useful(size: int, n_rows: int, dimension: int) -> bool:
    return _FEWEST_ROWS_PER_WEIGHT * dimension <= size <= n_rows / _LEAST_SHRINKAGE


def draw(features: Features, rows: Rows) -> tuple[Features, Rows] | None:
    """The largest useful sample that fits in the memory allowed, if there is one."""
    n_rows, dimension = len(rows), features.layout.dimension
    affordable = (_SPARE_BYTES + _BYTES_PER_ROW * n_rows) / (8 * features.n_entries / n_rows)
    size = int(min(n_rows / _LEAST_SHRINKAGE, affordable))
    if n_rows < _FEWEST_ROWS or not is_useful(size, n_rows, dimension):
        return None
    picked = np.sort(np.random.default_rng(0).integers(n_rows, size=size))
    weights = None if rows.weights is None else rows.weights[picked]
    if weights is not None and not weights.any():
        return None
    sample = rows.subset(picked, weights)
    if sample.n_lossy < _FEWEST_LOSSY_PER_WEIGHT * dimension:
        return None
    return features.subset(picked), sample
