"""Products with a CSR matrix, with the conventions of `dense_kernels.py`.

An empty `centre` means that no column is centred. Only columns stored in every row can be.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.checks import Floats
from solver._base.jit import kernel

Array = NDArray[Any]


@kernel()
def matvec_by_rows(
    data: Array,
    columns: Array,
    bounds: Array,
    centre: Floats,
    labels: Array | None,
    weights: Floats,
    out: Floats,
) -> None:
    bias = np.uint64(weights.shape[1] - 1)
    for i in range(len(out)):
        label = np.uint64(labels[i] if labels is not None else 0)
        score = 0.0
        for entry in range(np.uint64(bounds[i]), np.uint64(bounds[i + 1])):
            j = np.uint64(columns[entry])
            value = data[entry] - centre[j] if len(centre) else np.float64(data[entry])
            score += value * weights[label, j]
        out[i] = score + weights[label, bias] if labels is not None else score


@kernel()
def rmatvec_by_rows(
    data: Array,
    columns: Array,
    bounds: Array,
    centre: Floats,
    labels: Array | None,
    slope: Floats,
    sums: Floats,
) -> None:
    bias = np.uint64(sums.shape[1] - 1)
    for i in range(len(slope)):
        label = np.uint64(labels[i] if labels is not None else 0)
        factor = slope[i]
        for entry in range(np.uint64(bounds[i]), np.uint64(bounds[i + 1])):
            j = np.uint64(columns[entry])
            value = data[entry] - centre[j] if len(centre) else np.float64(data[entry])
            sums[label, j] += factor * value
        if labels is not None:
            sums[label, bias] += factor
