"""Products that wake no BLAS threads, which would go on spinning against the oracle's."""

import numpy as np

from solver._base.checks import Floats

# OpenBLAS wakes its threads for a longer vector or a larger matrix. A single row is a vector.
_SERIAL_LENGTH, _SERIAL_SIZE = 10_000, 200_000


def dot(u: Floats, v: Floats) -> float:
    return float(u.dot(v) if len(u) <= _SERIAL_LENGTH else np.einsum("i,i", u, v))


def mix(weights: Floats, rows: Floats) -> Floats:
    """A weighted sum of the first `len(weights)` rows."""
    rows = rows[: len(weights)]
    is_small = rows.shape[1] <= _SERIAL_LENGTH and rows.size <= _SERIAL_SIZE
    mixed: Floats = weights.dot(rows) if is_small else np.einsum("i,ij", weights, rows)
    return mixed
