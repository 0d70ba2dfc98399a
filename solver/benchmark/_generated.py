"""A seeded problem, for when the user brings none."""

import numpy as np

from solver._base.arrays import Floats

_CORRELATION = 0.9
_CHUNK_ROWS = 50_000


def correlated_gaussians(
    n_rows: int, width: int, *, real_losses: bool = False
) -> tuple[Floats, Floats]:
    """Return standard normal features and losses. Columns i and j correlate by 0.9^|i - j|."""
    rng = np.random.default_rng(0)
    direction = rng.standard_normal(width)
    lags = np.abs(np.subtract.outer(np.arange(width), np.arange(width)))
    mixing = np.linalg.cholesky(_CORRELATION**lags).T
    features = np.empty((n_rows, width))
    for start in range(0, n_rows, _CHUNK_ROWS):
        chunk = features[start : start + _CHUNK_ROWS]
        np.matmul(rng.standard_normal(chunk.shape), mixing, out=chunk)
    return features, draw_losses(features @ direction, rng, real=real_losses)


def draw_losses(signal: Floats, rng: np.random.Generator, *, real: bool) -> Floats:
    """Squared errors, or 0/1 losses with a mean near 1/4, that grow with the signal."""
    signal = signal / signal.std()
    if real:
        losses = np.exp(signal) * rng.standard_normal(len(signal)) ** 2
    else:
        losses = rng.random(len(signal)) < 1 / (1 + np.exp(1.5 - 1.5 * signal))
    return np.asarray(losses, np.float64)
