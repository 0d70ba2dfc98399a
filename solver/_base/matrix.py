"""Feature matrices as users hold them, turned into an array or CSR matrix with few copies."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.checks import as_array, as_real, non_finite_error, read_only

Matrix = Any  # A 2-D NumPy array or a SciPy CSR array.

_ENTRIES_PER_BLOCK = 2**16


def as_matrix(features: Any, name: str = "features") -> Matrix:
    """Check the type and shape. Values are checked by `require_finite`, which needs a full pass."""
    if is_sparse(features):
        _check_shape(features.shape, name)
        return _as_csr(features, name)
    if _is_frame(features):
        _check_shape(features.shape, name)
        if all(map(_omits_zeros, features.dtypes)):
            return _as_csr(features.sparse.to_coo(), name)
        return read_only(_frame_values(features, name))
    array = as_array(features, name)
    _check_shape(array.shape, name)
    return read_only(as_real(array, name))


def column_names(features: Any) -> tuple[str, ...] | None:
    """A table's column names, if all are text."""
    if _is_frame(features) and all(isinstance(column, str) for column in features.columns):
        return tuple(map(str, features.columns))
    return None


def describe_column(column: int, names: tuple[str, ...] | None) -> str:
    return f"column {column}" if names is None else f"column {column} ({names[column]!r})"


def require_finite(
    matrix: Matrix, names: tuple[str, ...] | None, name: str = "features", first_row: int = 0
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
        where = f"row {first_row + start + row}, {describe_column(column, names)}"
        raise non_finite_error(name, block[row, column], where)


def is_sparse(value: Any) -> bool:
    # Nothing is sparse until SciPy's module is loaded, and loading it takes longer than a solve.
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(value))


def is_dask(value: Any) -> bool:
    # Nothing is Dask's until its module is loaded, and `import solver` must not load it.
    check = getattr(sys.modules.get("dask"), "is_dask_collection", None)
    return check is not None and bool(check(value))


def _is_frame(value: Any) -> bool:
    return hasattr(value, "columns") and hasattr(value, "dtypes") and hasattr(value, "to_numpy")


def _omits_zeros(dtype: Any) -> bool:
    """Whether a pandas column is sparse in SciPy's sense, as `get_dummies` can make it."""
    fill = getattr(dtype, "fill_value", None)
    return isinstance(fill, int | float | np.number | np.bool_) and bool(fill == 0)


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
        matrix.data = matrix.data.astype(np.float64)
    return matrix


def _frame_values(frame: Any, name: str) -> NDArray[Any]:
    dtypes = set(frame.dtypes)
    if len(dtypes) == 1 and isinstance(dtype := dtypes.pop(), np.dtype) and dtype.kind in "biuf":
        return np.asarray(frame.to_numpy())  # A view, where pandas holds one block.
    columns = [_column_values(frame, index, name) for index in range(frame.shape[1])]
    values = np.empty(frame.shape, np.result_type(*{column.dtype for column in columns}), order="F")
    for index, column in enumerate(columns):
        values[:, index] = column
    return values


def _column_values(frame: Any, index: int, name: str) -> NDArray[Any]:
    column = frame.iloc[:, index] if hasattr(frame, "iloc") else frame.to_series(index)
    where = f"{name} {describe_column(index, column_names(frame))}"
    values = np.asarray(column.to_numpy())
    if values.ndim != 1:
        raise TypeError(f"{where} must hold real numbers, but has the type {column.dtype}")
    return as_real(values, where)
