"""The one reader of tables: as columns of any kind of cell, or as a matrix of numbers.

A table is a data frame, a series, an array, a dict of columns, or a list of rows or records.
"""

from __future__ import annotations

import datetime
import itertools
import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import (
    REAL_TYPES,
    Floats,
    as_array,
    as_objects,
    as_real,
    is_missing,
    read_only,
    series_of,
    without_tensors,
)
from solver._base.cells import (
    as_category,
    as_float,
    as_seconds,
    as_text,
    is_list,
    is_sentinel,
    list_as_floats,
    parsed_vector,
    stands_for_missing,
)
from solver._base.errors import (
    Names,
    RowTypeError,
    RowValueError,
    describe_column,
    non_finite_error,
)
from solver._base.labels import Codes, match_labels, require_same_kind

Matrix = Any  # A 2-D NumPy array or a SciPy CSR array.

#: What `Column.codes_in` gives a cell that is none of the categories, and one that is missing.
UNKNOWN, MISSING = -1, -2

# A sparse table is read as dense columns, so a wider one would take too much memory.
_MOST_SPARSE_COLUMNS = 1024
_ENTRIES_PER_BLOCK = 2**16


@dataclass(frozen=True, eq=False)
class Column:
    """One column. Text and other objects are held once each, so work on them is not repeated."""

    #: An array of numbers or times with an entry for each row, or else the distinct objects.
    levels: NDArray[Any]
    #: Each row's index into the objects, or None for numbers and times.
    codes: NDArray[np.int32] | None = None
    #: Whether the table declares it categorical, which it may do of numbers too.
    is_categorical: bool = False

    @classmethod
    def of(cls, series: Any, name: str = "features") -> Column:
        """Read a series, a vector or a list of cells."""
        if type(series) is np.ndarray and series.ndim == 1 and series.dtype.kind in "biufmM":
            return cls(series)
        if isinstance(series, list | tuple | np.ma.MaskedArray):
            cells = series.tolist() if isinstance(series, np.ndarray) else series
            is_plain = set(map(type, cells)) == {float}
            values = np.array(cells) if is_plain else as_objects(without_tensors(cells, name))
        elif (values := as_array(series, name)).ndim != 1:
            values = as_objects(values)
        kind = getattr(series, "dtype", None) or getattr(series, "type", None)
        kind = type(getattr(kind, "pyarrow_dtype", kind)).__name__
        is_categorical = kind in ("CategoricalDtype", "Categorical", "Enum", "DictionaryType")
        if values.dtype.kind not in "OUST":
            is_time = values.dtype.kind in "mM"
            return cls(values if is_time else as_real(values, name), None, is_categorical)
        return cls(*_distinct(values.tolist()), is_categorical)

    def __len__(self) -> int:
        return len(self.levels if self.codes is None else self.codes)

    def cells(self) -> NDArray[Any]:
        """Return each row's cell."""
        return self._spread(self.levels)

    def take(self, rows: Any) -> Column:
        """Return these rows, with no trace of the others."""
        if self.codes is None:
            return replace(self, levels=self.levels[rows])
        present, codes = np.unique(self.codes[rows], return_inverse=True)
        return Column(self.levels[present], codes.astype(np.int32), self.is_categorical)

    def distinct(self) -> tuple[list[Any], NDArray[np.integer[Any]]]:
        """Return the distinct cells, and each row's index into them."""
        if self.codes is not None:
            return self.levels.tolist(), self.codes
        levels, codes = np.unique(self.levels, return_inverse=True)
        return list(levels) if levels.dtype.kind in "mM" else levels.tolist(), codes

    def numbers(self) -> Floats:
        """Return the number that each cell stands for, or NaN. Times count in seconds."""
        if self.codes is not None:
            return self._spread(np.array(list(map(as_float, self.levels)), dtype=np.float64))
        if self.levels.dtype.kind in "mM":
            return np.asarray(as_seconds(self.levels))
        return self.levels.astype(np.float64, copy=False)

    def texts(self) -> list[str]:
        """Return each cell as text, which is empty where the cell is missing."""
        levels, codes = self.distinct()
        texts: list[str] = as_objects(list(map(as_text, levels)))[codes].tolist()
        return texts

    def codes_in(self, categories: Sequence[Any], name: str = "features") -> Codes:
        """Return each row's index into `categories`, whatever its type, or UNKNOWN or MISSING.

        None among the categories stands for a missing cell.
        """
        levels, codes = self.distinct()
        levels = list(map(as_category, levels))
        found = match_labels(levels, categories, name)
        if (found >= 0).all():
            return found.take(codes)
        is_blank = np.array(list(map(stands_for_missing, levels))) & (found < 0)
        known = [category for category in categories if category is not None]
        strange = [each for each in itertools.compress(levels, ~is_blank) if not is_sentinel(each)]
        if known and strange and found.max() < 0:
            require_same_kind(strange, known, name)
        if None in categories:  # Other marks, such as "NA", may have been rare categories.
            found[[level in (None, "") for level in levels] & is_blank] = categories.index(None)
        found[is_blank & (found < 0)] = MISSING
        return found.take(codes)

    @property
    def holds_dates(self) -> bool:
        if self.codes is None:
            return self.levels.dtype.kind == "M"
        return any(isinstance(cell, datetime.date | np.datetime64) for cell in self.levels)

    def list_length(self) -> int:
        """Return the length of the cells, if all are equally long lists of numbers, or else 0."""
        if self.codes is None or self.is_categorical:
            return 0
        lengths = set()
        for cell in itertools.filterfalse(stands_for_missing, self.levels):
            if (entries := list_as_floats(cell)) is None:
                return 0
            lengths.add(len(entries))
        return lengths.pop() if len(lengths) == 1 else 0

    def lists(self, length: int, name: str) -> Floats:
        """Return a matrix with each row's list of numbers, or NaN where the list is missing."""
        matrix = np.full((len(self.levels), length), np.nan)
        for level, cell in enumerate(self.levels):
            if stands_for_missing(cell):
                continue
            if (entries := list_as_floats(cell)) is None or len(entries) != length:
                row = level if self.codes is None else (self.codes == level).argmax()
                raise RowValueError.at(
                    f"{name} held lists of {length} numbers in fitting, but has something else",
                    [row],
                )
            matrix[level] = entries
        return self._spread(matrix)

    def _spread(self, of_levels: NDArray[Any]) -> NDArray[Any]:
        return of_levels if self.codes is None else of_levels[self.codes]


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of equal length, with their names if they have any."""

    columns: list[Column]
    names: Names | None
    n_rows: int
    #: The argument that held the table, for errors.
    name: str = "features"
    #: Whether it was read from records, which may leave out a key that has no value.
    is_records: bool = False

    def __len__(self) -> int:
        return self.n_rows

    def take(self, rows: Any) -> Table:
        columns = [column.take(rows) for column in self.columns]
        return replace(self, columns=columns, n_rows=len(np.arange(self.n_rows)[rows]))

    def pick(self, positions: Sequence[int]) -> Table:
        names = self.names and tuple(self.names[place] for place in positions)
        return replace(self, columns=[self.columns[place] for place in positions], names=names)

    def describe(self, position: int) -> str:
        return f"{self.name} {describe_column(position, self.names)}"

    def flat(self, lengths: Sequence[int] | None = None) -> Table:
        """Give each entry of a column of lists a column: "x[0]", "x[1]" and so on for "x"."""
        lengths = lengths or [column.list_length() for column in self.columns]
        columns: list[Column] = []
        for place, (column, length) in enumerate(zip(self.columns, lengths, strict=True)):
            wide = map(Column, column.lists(length, self.describe(place)).T) if length else [column]
            columns += wide
        return replace(self, columns=columns, names=self.names and _flat_names(self.names, lengths))

    def select(self, names: Names | None, n_columns: int) -> Table:
        """Return the columns that fitting had, by name. Without names, they go by position."""
        if names is None or self.names is None or self.names == names:
            return self._by_position(n_columns)
        are_numbered = all(each == tuple(range(len(each))) for each in (names, self.names))
        if are_numbered or _is_unnamed(names, self.names) or _is_unnamed(self.names, names):
            return self._by_position(n_columns)
        wanted, table = list(map(str, names)), self
        if absent := set(wanted) - set(map(str, self.names)):
            stems = [name.rpartition("[")[0] for name in absent]
            table = self.flat([stems.count(str(name)) if name != "" else 0 for name in self.names])
        given = list(map(str, table.names or ()))
        if given == wanted:
            return table
        # Beside an unexpected key, one that is left out may be misspelt.
        may_omit = self.is_records and set(given) <= set(wanted)
        is_clear = len(set(wanted)) == len(wanted) and len(set(given)) == len(given)
        if not (is_clear and (may_omit or set(wanted) <= set(given))):
            check_names(names, table.names, self.name)
        by_name = dict(zip(given, table.columns, strict=True))
        blank = Column(np.full(self.n_rows, np.nan))
        return replace(self, columns=[by_name.get(name, blank) for name in wanted], names=names)

    def _by_position(self, n_columns: int) -> Table:
        table = self if len(self.columns) == n_columns else self.flat()
        if (count := len(table.columns)) != n_columns:
            hint = "; a single row needs the shape (1, columns)" if count == 1 else ""
            raise ValueError(f"{self.name} has {count} columns, but fitting saw {n_columns}{hint}")
        return table


def read_table(values: Any, name: str) -> Table:
    """Read any table. A vector, or a list whose rows differ in length, is one column."""
    if isinstance(values, Table):
        return values
    # Serving one row should not pay for the checks of other containers.
    if type(values) is np.ndarray and values.ndim == 2 and values.size and values.dtype.kind == "f":
        return Table(list(map(Column, values.T)), None, len(values), name)
    names, is_records = frame_names(values, name), False
    if isinstance(values, Mapping) and not all(map(_is_series, values.values())):
        values = [values]
    if names is not None:
        series = series_of(values, name)
    elif isinstance(values, Mapping):
        names, series = as_names(values), list(values.values())
    elif isinstance(values, list | tuple) and _are_records(values):
        records = [row._asdict() if hasattr(row, "_asdict") else row or {} for row in values]
        keys = list(dict.fromkeys(itertools.chain.from_iterable(records)))
        series = [[record.get(key) for record in records] for key in keys]
        names, is_records = as_names(keys), not isinstance(values[0], tuple)
    elif fields := getattr(getattr(values, "dtype", None), "names", None):
        names, series = as_names(fields), [values[field] for field in fields]
    else:
        series = _unnamed_series(values, name)
    columns = [Column.of(each, name) for each in series]
    if not columns and not is_records:
        raise ValueError(f"{name} has no columns")
    if len(lengths := sorted(set(map(len, columns)))) > 1:
        raise ValueError(f"{name} has columns of {lengths[0]} rows and of {lengths[-1]} rows")
    return Table(columns, names, len(values) if is_records else lengths[0], name, is_records)


def _unnamed_series(values: Any, name: str) -> list[Any]:
    if is_sparse(values):
        if values.shape[-1] > _MOST_SPARSE_COLUMNS:
            raise TypeError(
                f"{name} may be sparse only with up to {_MOST_SPARSE_COLUMNS:,} columns. Pass "
                "categories as they are, without dummies, and text as embeddings."
            )
        values = values.toarray()
    if isinstance(values, list | tuple):
        values = without_tensors(values, name)
        if not all(map(is_list, values)) or len(set(map(len, values))) != 1:
            return [values]
        if not all(type(row) is np.ndarray for row in values):  # Each cell keeps its own type.
            return list(zip(*values, strict=True))
        if len({row.shape for row in values}) > 1:
            return [values]
    elif len(getattr(values, "shape", ())) == 1 or hasattr(values, "to_pylist"):
        return [values]  # A series knows more of its type than its array does.
    array = values if isinstance(values, np.ma.MaskedArray) else as_array(values, name)
    if array.ndim == 0:
        raise ValueError(f"{name} must have shape (rows, columns), got {values!r}")
    return list(array.reshape(len(array), math.prod(array.shape[1:])).T)


def _are_records(rows: Sequence[Any]) -> bool:
    kinds = set(map(type, rows)) - {type(None)}
    return bool(kinds) and all(issubclass(k, Mapping) or hasattr(k, "_asdict") for k in kinds)


def _is_series(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes | Mapping)


def _distinct(cells: list[Any]) -> tuple[NDArray[Any], NDArray[np.int32]]:
    try:
        index = dict(zip(dict.fromkeys(cells), itertools.count()))
    except TypeError:  # Lists and dicts have no hash.
        return as_objects(cells), np.arange(len(cells), dtype=np.int32)
    return as_objects(index), np.fromiter(map(index.__getitem__, cells), np.int32, len(cells))


def has_no_rows(values: Any) -> bool:
    """Whether this is an empty batch, in any container."""
    if (shape := getattr(values, "shape", None)) is not None:
        return bool(shape[:1] == (0,))
    return hasattr(values, "__len__") and len(values) == 0 and _is_series(values)


# The names of columns.


def frame_names(value: Any, name: str = "features") -> Names | None:
    """Return the names of a data frame's columns, or None for anything else."""
    if not hasattr(type(value), "columns"):
        return None
    import narwhals.dependencies as libraries  # Arrays never load it.

    if libraries.is_polars_lazyframe(value):
        raise TypeError(f"{name} is a lazy table; call its collect() first")
    if hasattr(type(value), "column_names"):
        return as_names(value.column_names)
    return as_names(value.columns) if libraries.is_into_dataframe(value) else None


def column_names(features: Any) -> Names | None:
    """The names of the columns that `as_matrix` makes of a data frame, or else None."""
    if (names := frame_names(features)) is None or _is_one_numeric_block(features):
        return names
    head = getattr(features, "iloc", features)[:1]
    firsts = [as_array(series, "features") for series in series_of(head, "features")]
    is_wide = [len(first) and (first.ndim > 1 or holds_lists(first)) for first in firsts]
    lengths = [w and len(_entries(f[0], "features")) for f, w in zip(firsts, is_wide, strict=True)]
    return _flat_names(names, lengths)


def as_names(columns: Any) -> Names:
    """Keep integers, and make text of every other name, so that all can be saved as JSON."""
    return tuple(int(name) if isinstance(name, int | np.integer) else str(name) for name in columns)


def check_names(fitted: Names | None, given: Names | None, name: str = "features") -> None:
    """Refuse a table whose columns are not those seen in fitting, in their order."""
    if fitted is None or given is None or fitted == given:
        return
    expected, found = list(map(str, fitted)), list(map(str, given))
    if expected == found:  # A file turns the name 0 into "0".
        return
    if _is_unnamed(fitted, given) or _is_unnamed(given, fitted):
        return
    rule = f"{name} must have the column names seen in fitting"
    if sorted(expected) == sorted(found):
        raise ValueError(
            f"{rule}; their order differs: got {list(given[:8])}, expected {list(fitted[:8])}"
        )
    known, present = set(expected), set(found)
    missing = [column for column in fitted if str(column) not in present]
    unknown = [column for column in given if str(column) not in known]
    raise ValueError(
        f"{rule}; missing {missing[:5]}, unexpected {unknown[:5]}. Rename them, or pass an array "
        "to have the columns read by position."
    )


def _is_unnamed(names: Names, others: Names) -> bool:
    """Whether these are pandas' default 0, 1, 2, ..., beside names that are no numbers."""
    return names == tuple(range(len(names) or 1)) and not any(
        str(each).isdigit() for each in others
    )


def _flat_names(names: Names, lengths: Sequence[int]) -> Names:
    flat: list[str | int] = []
    for name, length in zip(names, lengths, strict=True):
        flat += [f"{name}[{place}]" for place in range(length)] or [name]
    return tuple(flat)


# Matrices of numbers.


def as_matrix(features: Any, name: str = "features") -> Matrix:
    """Check the type and shape. Values are checked by `require_finite`, which needs a full pass."""
    if is_sparse(features):
        _check_shape(features.shape, name)
        return _as_csr(features, name)
    if (names := frame_names(features, name)) is not None:
        _check_shape(features.shape, name)
        return _frame_as_matrix(features, names, name)
    array = as_array(features, name)
    if holds_lists(array):
        array = stack_lists(array, name)
    _check_shape(array.shape, name)
    return read_only(as_real(array, name))


def _frame_as_matrix(frame: Any, names: Names, name: str) -> Matrix:
    """A column of lists takes as many columns as they are long."""
    if _is_one_numeric_block(frame):
        return read_only(np.asarray(frame.to_numpy()))  # A view, where pandas holds one block.
    columns = series_of(frame, name)
    is_mostly_sparse = 2 * sum(map(_omits_zeros, columns)) > len(columns)
    blocks = []
    for place, series in enumerate(columns):
        where = f"{name} {describe_column(place, names)}"
        if is_mostly_sparse and _omits_zeros(series):
            from scipy import sparse

            stored, rows = as_real(series.array.sp_values, where), series.array.sp_index.indices
            parts = stored.astype(np.float64), rows, [0, len(rows)]
            blocks.append(sparse.csr_array(parts, shape=(1, len(series))))
        elif (values := as_array(series, where)).ndim == 1 and holds_lists(values):
            blocks.append(stack_lists(values, where).T)
        else:
            blocks.append(as_real(values, where).reshape(len(values), -1).T)
    if is_mostly_sparse:
        rows = [
            each if is_sparse(each) else sparse.csr_array(each.astype(float)) for each in blocks
        ]
        return _as_csr(sparse.vstack(rows).T, name)
    return read_only((blocks[0] if len(blocks) == 1 else np.concatenate(blocks)).T)


def _is_one_numeric_block(frame: Any) -> bool:
    dtypes = set(frame.dtypes) if hasattr(frame, "iloc") else set()
    return len(dtypes) == 1 and all(isinstance(d, np.dtype) and d.kind in "biuf" for d in dtypes)


def _omits_zeros(series: Any) -> bool:
    """Whether this is a sparse column in SciPy's sense, as pandas' `get_dummies` can make."""
    fill = getattr(getattr(series, "dtype", None), "fill_value", None)
    return isinstance(fill, REAL_TYPES) and bool(fill == 0)


def holds_lists(values: NDArray[Any]) -> bool:
    """Whether `values` is a column whose first entry that is not missing is a list."""
    if values.ndim != 1 or values.dtype.kind not in "OUT":
        return False
    first = next(itertools.filterfalse(is_missing, values), None)
    return is_list(first) or parsed_vector(first) is not None


def stack_lists(values: NDArray[Any], name: str) -> NDArray[Any]:
    """Return a column of equally long lists as a matrix of real numbers, in their own type."""
    rows = []
    for row, value in enumerate(values):
        if is_missing(value):
            raise non_finite_error(name, np.nan, [row])
        if np.ma.is_masked(value):
            raise RowValueError.at(f"{name} has a masked value", [row])
        if (entries := _entries(value, name)).ndim != 1:
            raise RowTypeError.at(f"{name} must hold flat lists, but has something else", [row])
        rows.append(entries)
        if len(entries) != len(rows[0]):
            raise RowValueError.at(
                f"{name} must hold lists of one length, but has {len(rows[0])} entries at first "
                f"and {len(entries)}",
                [row],
            )
    return as_real(np.array(rows), name)


def _entries(cell: Any, name: str) -> NDArray[Any]:
    """Return the entries of a list or of its text, and for any other cell an array of no axes."""
    entries = as_array(cell, name) if is_list(cell) else parsed_vector(cell)
    return np.empty(()) if entries is None else entries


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
        hint = (
            "; a single feature needs reshape(-1, 1), and a single row reshape(1, -1)"
            if len(shape) == 1
            else ""
        )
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
