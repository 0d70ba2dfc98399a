"""Tables and matrices as users hold them, turned into an array or CSR matrix with few copies."""

import numbers
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import as_array, as_real, is_missing, read_only
from solver._base.errors import (
    Names,
    RowTypeError,
    RowValueError,
    describe_column,
    non_finite_error,
    warn,
)


@dataclass(frozen=True)
class Column:
    """One column of a table, or a series."""

    #: One entry for each row. In a column of lists, each entry is a list or an array.
    values: NDArray[Any]
    #: Whether the table declares it categorical, which it may do of numbers too.
    is_categorical: bool = False

    @classmethod
    def of(cls, series: Any) -> Self:
        """Read a series of any library that narwhals knows, or else whatever NumPy can."""
        import narwhals as nw

        wrapped = nw.from_native(series, series_only=True, pass_through=True)
        if not isinstance(wrapped, nw.Series):
            return cls(np.asarray(series))
        kind = wrapped.dtype
        if kind in (nw.Categorical, nw.Enum):
            return cls(_objects(wrapped.to_list()), is_categorical=True)
        if kind == nw.Datetime and getattr(kind, "time_zone", None):
            return cls(wrapped.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy())
        if kind in (nw.Struct, nw.Int128, nw.UInt128):  # NumPy has no array for these.
            return cls(_objects(wrapped.to_list()))
        values = np.asarray(wrapped.to_native())
        return cls(values if values.ndim == 1 else _objects(values))


@dataclass(frozen=True)
class Table:
    """A table in memory. Its columns are taken by position, since names may repeat."""

    native: Any
    names: Names
    is_pandas: bool = False

    @classmethod
    def of(cls, value: Any, name: str) -> Self | None:
        """Return None for anything but a table. Arrays never load narwhals."""
        if not hasattr(type(value), "columns"):
            return None
        import narwhals.dependencies as libraries

        if libraries.is_polars_lazyframe(value):
            raise TypeError(f"{name} is a lazy table; call its collect() first")
        if libraries.is_pandas_like_dataframe(value):
            return cls(value, as_names(value.columns), is_pandas=True)
        if (arrow := libraries.get_pyarrow()) and isinstance(value, arrow.RecordBatch):
            value = arrow.table(value)
        if libraries.is_pyarrow_table(value):
            return cls(value, as_names(value.column_names))
        return cls(value, as_names(value.columns)) if libraries.is_into_dataframe(value) else None

    def columns(self, rows: slice | None = None) -> Iterator[Column]:
        """Yield each column, or only those `rows` of it."""
        import narwhals as nw

        if self.is_pandas:
            every = (series.iloc[rows or slice(None)] for _, series in self.native.items())
            return map(Column.of, every)
        is_arrow = nw.dependencies.is_pyarrow_table(self.native)
        native = self.native if rows is None else self.native[rows]
        return map(Column.of, native.columns if is_arrow else nw.from_native(native).iter_columns())

    @property
    def omits_zeros(self) -> bool:
        """Whether all columns are sparse in SciPy's sense, as pandas' `get_dummies` can make."""
        fills = (getattr(dtype, "fill_value", None) for dtype in self._pandas_dtypes() or [None])
        return all(isinstance(fill, numbers.Number | np.bool_) and fill == 0 for fill in fills)

    def numbers(self, name: str) -> NDArray[Any]:
        """Return a matrix, in which a column of lists takes as many columns as they are long."""
        if self._is_one_numeric_block():
            return np.asarray(self.native.to_numpy())  # A view, where pandas holds one block.
        blocks = [
            _as_block(column.values, f"{name} {describe_column(index, self.names)}")
            for index, column in enumerate(self.columns())
        ]
        if len(blocks) == 1:
            return blocks[0]
        return np.concatenate([block.T for block in blocks]).T

    def names_of_numbers(self) -> Names:
        """The names of the columns of `numbers`: "x[0]", "x[1]" and so on for a list column "x"."""
        if self._is_one_numeric_block() or self.omits_zeros:
            return self.names
        names: list[str | int] = []
        for name, first in zip(self.names, self.columns(slice(1)), strict=True):
            if holds_lists(first.values):
                names += [f"{name}[{place}]" for place in range(len(first.values[0]))]
            else:
                names.append(name)
        return tuple(names)

    def _pandas_dtypes(self) -> set[Any]:
        return set(self.native.dtypes) if self.is_pandas else set()

    def _is_one_numeric_block(self) -> bool:
        dtypes = self._pandas_dtypes()
        return len(dtypes) == 1 and all(
            isinstance(d, np.dtype) and d.kind in "biuf" for d in dtypes
        )


def column_names(features: Any) -> Names | None:
    """The names of the columns that `as_matrix` makes of a table, or None if it is no table."""
    table = Table.of(features, "features")
    return None if table is None else table.names_of_numbers()


def as_names(columns: Any) -> Names:
    """Keep integers, and make text of every other name, so that all can be saved as JSON."""
    return tuple(int(name) if isinstance(name, int | np.integer) else str(name) for name in columns)


def check_names(fitted: Names | None, given: Names | None, name: str = "features") -> None:
    """Refuse a table whose columns are not those seen in fitting, in their order.

    An array has no names to check. Numbered columns may be named by accident, so other numbers
    only get a warning, and pandas' default 0, 1, 2, ... passes for any names that are text.
    """
    if fitted is None or given is None or fitted == given:
        return
    expected, found = list(map(str, fitted)), list(map(str, given))
    if expected == found:  # A file turns the name 0 into "0".
        return
    rule = f"{name} must have the column names seen in fitting"
    if sorted(expected) == sorted(found):
        raise ValueError(
            f"{rule}; their order differs: got {list(given[:8])}, expected {list(fitted[:8])}"
        )
    known, present = set(expected), set(found)
    missing = [column for column in fitted if str(column) not in present]
    unknown = [column for column in given if str(column) not in known]
    message = f"{rule}; missing {missing[:5]}, unexpected {unknown[:5]}"
    numbered = [names for names in (fitted, given) if any(isinstance(n, int) for n in names)]
    if not numbered:
        raise ValueError(message)
    if len(fitted) == len(given) and numbered != [tuple(range(len(given)))]:
        warn(f"{message}. The columns are read by position.")


def is_list(value: Any) -> bool:
    """Whether one cell holds several values: a list, a tuple, an array or a tensor."""
    is_array = hasattr(value, "__array__") and getattr(value, "ndim", 0) > 0
    return is_array or isinstance(value, list | tuple)


def holds_lists(values: NDArray[Any]) -> bool:
    """Whether `values` is a column whose first entry that is not missing is a list."""
    if values.ndim != 1 or values.dtype.kind != "O":
        return False
    return is_list(next((value for value in values if not is_missing(value)), None))


def stack_lists(values: NDArray[Any], name: str) -> NDArray[Any]:
    """Return a column of equally long lists as a matrix of real numbers, in their own type."""
    rows = []
    for row, value in enumerate(values):
        if is_missing(value):
            raise non_finite_error(name, np.nan, [row])
        if not is_list(value) or (entries := as_array(value, name)).ndim != 1:
            raise RowTypeError.at(f"{name} must hold flat lists, but has something else", [row])
        rows.append(entries)
        if len(entries) != len(rows[0]):
            raise RowValueError.at(
                f"{name} must hold lists of one length, but has {len(rows[0])} entries at first "
                f"and {len(entries)}",
                [row],
            )
    return as_real(np.array(rows), name)


def _as_block(values: NDArray[Any], name: str) -> NDArray[Any]:
    return stack_lists(values, name) if holds_lists(values) else as_real(values, name)[:, None]


def _objects(entries: Any) -> NDArray[Any]:
    return np.fromiter(entries, dtype=object, count=len(entries))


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
