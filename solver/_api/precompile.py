"""`precompile`: all compiling at a time of the user's choice."""

from itertools import product

import numpy as np
from scipy import sparse

from solver._api.solve import solve


def precompile() -> None:
    """Compile the kernels that `solve` and its relatives need, or load them from the cache on disk.

    Otherwise each is compiled by the first call that needs it. This covers both methods and every
    option, on float32 and float64 features that are dense, in either order, or CSR. Call it while
    building a container image, or before a server takes requests. The cache is the folder
    `NUMBA_CACHE_DIR`, or else lies beside the package, and may be read-only afterwards.
    """
    rng = np.random.default_rng(0)
    matrix, losses, labels = rng.normal(size=(24, 4)), rng.random(24), np.arange(24) % 2
    for dtype, predictions in product((np.float64, np.float32), (None, labels)):
        dense = matrix.astype(dtype)
        short, long = sparse.csr_array(dense), sparse.csr_array(dense)
        long.indices, long.indptr = long.indices.astype(np.int64), long.indptr.astype(np.int64)
        for features in dense, np.asfortranarray(dense), short, long:
            solve(features, losses, 1e-3, predictions=predictions, standardize=True, tol=0.1)
    solve(matrix, losses, 1e-3, parts=2, dual=True)
    solve(matrix, losses, 1e-3, method="splitting")
