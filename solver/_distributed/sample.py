"""The one sample of rows that comes to the client, where it gives the preconditioner."""

import numpy as np

from solver._base.arrays import Floats
from solver._base.labels import Codes
from solver._distributed.chunks import ChunkedMatrix
from solver._risk.layout import Layout

# Enough rows for each weight to estimate a covariance, within a download of tens of megabytes.
_USUAL_ROWS, _FEWEST_ROWS, _ROWS_PER_WEIGHT, _MOST_ENTRIES = 2000, 64, 100, 2**22


def sample_size(matrix: ChunkedMatrix, layout: Layout) -> int:
    """Depends on the width, and not on the number of rows."""
    n_rows, width = matrix.shape
    wanted = max(_USUAL_ROWS, _ROWS_PER_WEIGHT * layout.block_shape[0] * (width + 1))
    return max(_FEWEST_ROWS, min(wanted, _MOST_ENTRIES * n_rows // matrix.n_entries))


def draw_rows(
    losses: Floats, weights: Floats | None, mean_loss: float, count: int, seed: int
) -> tuple[Codes, Floats]:
    """Draw from `count` strata, half by weight and half by weighted loss, so rare errors are seen.

    Returns the distinct rows, and weights that undo the bias.
    """
    with np.errstate(over="ignore"):
        boosts = 1 + np.minimum(losses / (mean_loss or 1.0), 1e300 / len(losses))
    bounds = np.cumsum(boosts if weights is None else boosts * (weights / weights.max()))
    points = (np.arange(count) + np.random.default_rng(seed).random(count)) / count * bounds[-1]
    drawn = np.searchsorted(bounds, np.clip(points, np.nextafter(0, 1), bounds[-1]))
    rows, repeats = np.unique(drawn, return_counts=True)
    return rows, repeats / boosts[rows]
