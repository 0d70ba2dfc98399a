"""Feature matrices as users hold them, turned into an array or CSR matrix with few copies."""

import sys
from typing import Any

import numpy as np

from solver._base.checks import as_array, as_real, read_only
from solver._base.errors import Names, non_finite_error
from solver._base.tables import Table, holds_lists, stack_lists

Matrix = Any  # A 2-D NumPy array or a SciPy CSR array.

_ENTRIES_PER_BLOCK = 2**16


def as_matrix(features: Any, name: str = "features") -> Matrix:
    """Check the type and shape. Values are checked by `require_finite`, which needs a full pass."""
    if is_sparse(features):
        _check_shape(features.shape, name)
        return _as_csr(features, name)
    if (table := Table.of(features, name)) is not None:
        _check_shape(features.shape, name)
        if table.omits_zeros:
            return _as_csr(features.sparse.to_coo(), name)
        return read_only(table.numbers(name))
    array = as_array(features, name)
    if holds_lists(array):
        array = stack_lists(array, name)
    _check_shape(array.shape, name)
    return read_only(as_real(array, name))


def require_finite(
    matrix: Matrix, names: Names | None, name: str = "features", first_row: int = 0
) -> None:
    """Raise for the first NaN or infinity. `first_row` numbers the rows of a block."""
    step = max(1, _ENTRIES_PER_BLOCK * matrix.shape[0] // max(1, matrix.size))
    for start in range(0, matrix.shape[0], step):
        block = matrix[start : start + step]
        if np.isfinite(block.data if is_sparse(block) else block).all():
            continue
        if is_sparse(block):
            entries = block.tocoo()
            bad = ~np.isfinite(entries.data)
            row, column = min(zip(entries.row[bad], entries.col[bad], strict=True))
        else:
            row, column = np.argwhere(~np.isfinite(block))[0]
        raise non_finite_error(name, block[row, column], (first_row + start + row, column), names)


def is_sparse(value: Any) -> bool:
    # Nothing is sparse until SciPy's module is loaded, and loading it takes longer than a solve.
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(value))


def is_dask(value: Any) -> bool:
    # Nothing is Dask's until its module is loaded, and `import solver` must not load it.
    check = getattr(sys.modules.get("dask"), "is_dask_collection", None)
    return check is not None and bool(check(value))


def _check_shape(shape: tuple[int, ...], name: str) -> None:
    if shape[:1] == (0,):
        raise ValueError(f"{name} has no rows")
    if len(shape) != 2:
        hint = "; a single feature needs reshape(-1, 1)" if len(shape) == 1 else ""
        raise ValueError(f"{name} must have shape (rows, columns), got {tuple(shape)}{hint}")
    if shape[1] == 0:
        raise ValueError(f"{name} has no columns")


def _as_csr(features: Any, name: str) -> Matrix:
    from scipy import sparse

    as_real(np.empty(0, features.dtype), name)
    try:
        if features.format in ("csc", "bsr"):
            parts = (features.data, features.indices, features.indptr)
            type(features)(parts, shape=features.shape).check_format()
        # A new object over the same arrays, since SciPy's checks may change attributes.
        matrix = sparse.csr_array(features)
        matrix.check_format()  # The kernels do not check bounds.
        if matrix.nnz == 0 and matrix.indptr.any():  # SciPy skips its checks when it counts none.
            raise ValueError("indptr must be a non-decreasing sequence")
    except ValueError as error:
        raise ValueError(f"{name} is a malformed sparse matrix: {error}") from error
    if matrix.dtype == np.longdouble:
        # `astype` would first sort and merge the entries in the caller's own arrays.
        # On Windows and Apple silicon every float64 is a longdouble too, and needs no copy.
        matrix.data = matrix.data.astype(np.float64, copy=False)
    return matrix
