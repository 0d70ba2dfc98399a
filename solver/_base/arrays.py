"""Numbers, vectors and seeds as users hold them. Errors name the argument and the first bad row."""

import contextlib
import itertools
import math
import numbers
import operator
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from solver._base.errors import RowTypeError, RowValueError, non_finite_error


class SupportsArray(Protocol):
    """Anything that NumPy can convert: a tensor, a series or an Arrow column."""

    def __array__(self) -> Any: ...


class Shaped(Protocol):
    """Anything with a shape: a table, a sparse matrix or a Dask collection."""

    @property
    def shape(self) -> Any: ...


def short_type(name: str) -> Any:
    """Stand in for a type alias at run time, where `help` would print its whole definition."""
    return type(name, (), {"__module__": "builtins"})


if TYPE_CHECKING:
    Number: TypeAlias = float | np.integer[Any] | np.floating[Any] | np.bool_
    #: One number for each row.
    VectorLike: TypeAlias = SupportsArray | Shaped | Sequence[Number] | Sequence[Sequence[Number]]
    #: One label for each row.
    LabelsLike: TypeAlias = SupportsArray | Shaped | Sequence[Hashable]
    #: Several numbers for each row.
    MatrixLike: TypeAlias = SupportsArray | Shaped | Sequence[SupportsArray | Sequence[Number]]
    #: Cells of any kind for each row: also records, documents, or a dict of columns.
    TableLike: TypeAlias = SupportsArray | Shaped | Sequence[object] | Mapping[Any, object]
    Seed: TypeAlias = int | np.integer[Any] | np.random.Generator | np.random.RandomState | None
    Floats: TypeAlias = NDArray[np.float64]
else:
    Number, VectorLike, LabelsLike, MatrixLike, TableLike, Seed = map(
        short_type, ["Number", "VectorLike", "LabelsLike", "MatrixLike", "TableLike", "Seed"]
    )
    Floats = np.ndarray


def without_tensors(values: Any, name: str) -> Any:
    """Return a tensor, or a list of them, as NumPy's. Anything else stays as it is.

    A tensor may require a gradient and lie on any device. On the CPU its memory is shared.
    """
    if first_tensor(values) is None:
        return values
    try:
        return map_tensors(_as_array, values)
    except (TypeError, RuntimeError) as error:  # Such as a sparse or quantized tensor.
        raise TypeError(f"{name} is a tensor that NumPy cannot hold: {error}") from error


def first_tensor(values: Any) -> Any:
    """Return `values` if it is a tensor, or one from a list or from its first row, or None."""
    torch = sys.modules.get("torch")
    # Nothing is a tensor until PyTorch is loaded.
    if (tensor_type := getattr(torch, "Tensor", None)) is None:
        return None
    while isinstance(values, list | tuple) and values:
        one_of_each_type = dict(zip(map(type, values), values, strict=True)).values()
        values = next((v for v in one_of_each_type if isinstance(v, tensor_type)), values[0])
    return values if isinstance(values, tensor_type) else None


def map_tensors(function: Callable[[Any], Any], values: Any) -> Any:
    """Apply `function` to a tensor, or to each one in nested lists."""
    if isinstance(values, list | tuple):
        return [map_tensors(function, value) for value in values]
    return function(values) if isinstance(values, sys.modules["torch"].Tensor) else values


def is_narrow(tensor: Any) -> bool:
    """Whether it is bfloat16 or an 8-bit float, which NumPy lacks and float32 holds exactly."""
    is_half = tensor.dtype == sys.modules["torch"].half
    return bool(tensor.is_floating_point() and tensor.element_size() < 4 and not is_half)


def _as_array(tensor: Any) -> Any:
    return (tensor.detach().float() if is_narrow(tensor) else tensor).numpy(force=True)


REAL_TYPES = (numbers.Real, np.bool_, Decimal)
_TEXT_TYPES = (str, bytes)


def as_number(
    value: Any,
    name: str,
    *,
    above: float | None = None,
    at_least: float | None = None,
    below: float | None = None,
    at_most: float | None = None,
) -> float:
    """Return a finite real number within the given bounds."""
    value = without_tensors(value, name)
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number, got {value!r}")
    try:
        number = float(value)
    except OverflowError as error:
        raise ValueError(f"{name} is too large for float64") from error
    if not math.isfinite(number):
        raise ValueError(f"{name} must be finite, got {number}")
    for bound, holds, words in (
        (above, operator.gt, "greater than"),
        (at_least, operator.ge, "at least"),
        (below, operator.lt, "less than"),
        (at_most, operator.le, "at most"),
    ):
        if bound is not None and not holds(number, bound):
            raise ValueError(f"{name} must be {words} {bound:g}, got {number!r}")
    return number


def as_integer(value: Any, name: str, *, at_least: int) -> int:
    """Return a whole number that is no smaller than `at_least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if int(value) < at_least:
        raise ValueError(f"{name} must be at least {at_least}, got {value}")
    return int(value)


def as_vector(
    values: Any, name: str, *, length: int | None = None, allow_infinite: bool = False
) -> Floats:
    """Return a contiguous, read-only float64 vector, which may share the caller's memory."""
    column = as_real(as_column(values, name, length), name)
    vector = np.ascontiguousarray(column, np.float64)
    vector = read_only(vector if vector.flags.aligned else vector.copy())
    # The extremes reveal NaN and infinity without a temporary array.
    extremes = (np.minimum,) if allow_infinite else (np.minimum, np.maximum)
    if not all(math.isfinite(extreme.reduce(vector, initial=0)) for extreme in extremes):
        bad = np.isnan(vector) if allow_infinite else ~np.isfinite(vector)
        if bad.any():
            row = int(bad.argmax())
            raise non_finite_error(name, vector[row], [row])
    return vector


def as_losses(values: Any, name: str = "losses", *, length: int | None = None) -> Floats:
    """Return a vector of finite, non-negative numbers."""
    vector = as_vector(values, name, length=length)
    if vector.min(initial=0) < 0:
        row = int((vector < 0).argmax())
        raise RowValueError(f"{name} must not be negative, but", row, f" is {vector[row]:g}")
    return vector


def as_weights(values: Any, length: int) -> Floats | None:
    """Return checked sample weights, or None if there are none."""
    if values is None:
        return None
    weights = as_losses(values, "sample_weight", length=length)
    if not weights.any():
        raise ValueError("sample_weight is zero in every row")
    return weights


def as_column(values: Any, name: str, length: int | None = None) -> NDArray[Any]:
    """Return one value per row, of any type. A matrix with one column counts as a vector.

    It may have no rows only if `length` is 0.
    """
    column = as_array(values, name)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim != 1:
        raise ValueError(f"{name} must hold one value per row, got shape {column.shape}")
    if length is not None and len(column) != length:
        raise ValueError(f"{name} has {len(column)} rows, but {length} are expected")
    if len(column) == 0 and length is None:
        raise ValueError(f"{name} has no rows")
    return column


def as_array(values: Any, name: str) -> NDArray[Any]:
    """Return a plain NumPy array, without a copy where possible.

    Text comes as objects, since NumPy would pad every string to the length of the longest.
    """
    if type(values) is np.ndarray:
        return values
    if values is None or isinstance(values, (*_TEXT_TYPES, dict, set)):
        raise TypeError(f"{name} must be an array, got {type(values).__name__}")
    if type(values).__module__.startswith(("pandas", "polars", "pyarrow")):
        return _from_library(values, name)
    if hasattr(values, "toarray") and min(values.shape, default=1) <= 1:
        values = values.toarray()
    values = without_tensors(values, name)
    has_text = False
    for kind in _cell_types(values):
        has_text |= issubclass(kind, _TEXT_TYPES)
        if issubclass(kind, np.ma.MaskedArray):
            _refuse_masked(values, name, ())
    try:
        return np.asarray(values, dtype=object if has_text else None)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of equal length: {error}") from error


def as_objects(cells: Any) -> NDArray[Any]:
    """Return a vector that holds each cell as it is, even a list or a tuple."""
    return np.fromiter(cells, dtype=object, count=len(cells))


def series_of(frame: Any, name: str) -> list[Any]:
    """Return a data frame's columns, by position, since names may repeat."""
    import narwhals as nw

    if nw.dependencies.is_polars_lazyframe(frame):
        raise TypeError(f"{name} is a lazy table; call its collect() first")
    if nw.dependencies.is_pandas_like_dataframe(frame):
        return [series for _, series in frame.items()]
    if hasattr(frame, "column_names"):
        return list(frame.columns)
    return [series.to_native() for series in nw.from_native(frame).iter_columns()]


def _from_library(values: Any, name: str) -> NDArray[Any]:
    """Read a series of pandas, polars or Arrow, avoiding the conversions that lose values."""
    if hasattr(type(values), "columns"):
        if len(columns := series_of(values, name)) == 1:
            return _from_library(columns[0], name)[:, None]
        return np.asarray(values)
    if hasattr(getattr(values, "dtype", None), "pyarrow_dtype"):
        values = values.array.__arrow_array__() if hasattr(values, "array") else values
    if hasattr(values, "to_pylist"):
        # Arrow turns a dictionary's nulls into one of its values, and cannot convert views.
        kind, types = values.type, sys.modules["pyarrow"].types
        is_list = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
        is_plain = types.is_primitive(kind) and not (types.is_integer(kind) and values.null_count)
        return np.asarray(values) if is_plain or is_list else as_objects(values.to_pylist())
    if hasattr(values, "null_count"):
        # polars pads text, makes floats of integers beside nulls, and has types that NumPy lacks.
        kind = type(values.dtype).__name__
        if kind in ("Struct", "Int128", "UInt128") or ("Int" in kind and values.null_count()):
            return as_objects(values.to_list())
        return np.asarray(values.to_numpy())
    if getattr(getattr(values, "dtype", None), "tz", None):
        return np.asarray(values, dtype=f"datetime64[{values.dtype.unit}]")  # In UTC.
    return np.asarray(values)


def _cell_types(values: Any) -> set[type]:
    """Return the types of all that nested lists hold, or else the type of `values`."""
    if not isinstance(values, list | tuple):
        return {type(values)}
    kinds = set(map(type, values))
    if kinds and kinds <= {list, tuple}:
        cells = itertools.chain.from_iterable
        if (kinds := set(map(type, cells(values)))).isdisjoint((list, tuple)):
            return kinds
        return _cell_types(list(cells(values)))
    return kinds.union(*map(_cell_types, values)) if kinds & {list, tuple} else kinds


def _refuse_masked(values: Any, name: str, position: tuple[int, ...]) -> None:
    if isinstance(values, list | tuple):
        for place, value in enumerate(values):
            _refuse_masked(value, name, (*position, place))
    elif isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        inside = np.argwhere(np.ma.getmaskarray(values))[0]
        raise RowValueError.at(f"{name} has a masked value", (*position, *inside))


def as_real(array: NDArray[Any], name: str) -> NDArray[Any]:
    """Return an array of booleans, integers or floats. Text is never parsed as a number."""
    if array.dtype.kind in "biuf":
        return array
    if array.dtype.kind == "V" and np.can_cast(array.dtype, np.float32):
        return array.astype(np.float32)  # JAX's bfloat16, and its like.
    if array.dtype.kind != "O":
        raise _unreal_error(array, name)
    if not all(issubclass(kind, REAL_TYPES) for kind in set(map(type, array.flat))):
        for position, value in np.ndenumerate(array):
            if is_missing(value):
                raise non_finite_error(name, math.nan, position)
            if not isinstance(value, REAL_TYPES):
                found = f"the text {value!r:.60}" if isinstance(value, str) else f"{value!r:.60}"
                raise RowTypeError.at(f"{name} must hold real numbers, but has {found}", position)
    try:
        return array.astype(np.float64)
    except OverflowError as error:
        raise ValueError(f"{name} has a value too large for float64") from error


def is_missing(value: Any) -> bool:
    """Whether `value` is None, NaN, or one of pandas' markers for a missing value."""
    if type(value) is str:
        return False
    if value is None or type(value).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return True
    if isinstance(value, np.datetime64 | np.timedelta64):
        return bool(np.isnat(value))
    return isinstance(value, float | np.floating | Decimal) and math.isnan(value)


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Return a read-only view: it protects the caller's data, and kernels compile only once."""
    view = array.view()
    view.flags.writeable = False
    return view


def _unreal_error(array: NDArray[Any], name: str) -> TypeError:
    """Locate the entry that turned a list of numbers into complex values or text."""
    what = {"c": "complex values", "U": "text", "S": "text", "T": "text"}
    found = what.get(array.dtype.kind, f"values of type {array.dtype}")
    text = f"{name} must hold real numbers, but holds {found}"
    for position, value in np.ndenumerate(array[:100_000] if array.ndim else []):
        with contextlib.suppress(TypeError, ValueError):
            if complex(value).imag == 0:
                continue
        return RowTypeError.at(f"{text}, first", position)
    return TypeError(text)


def as_seed(random_state: Seed) -> Seed:
    """Return None, a stream, or a non-negative integer. Anything else is an error."""
    if isinstance(random_state, np.random.Generator | np.random.RandomState | None):
        return random_state
    return as_integer(random_state, "random_state", at_least=0)


def as_stream(random_state: Seed) -> np.random.Generator | np.random.RandomState:
    """Return the caller's own stream, or a new one. Both kinds have `random` and `permutation`."""
    seed = as_seed(random_state)
    return seed if isinstance(seed, np.random.RandomState) else np.random.default_rng(seed)


def as_generator(random_state: Seed) -> np.random.Generator:
    """Return a Generator. A RandomState seeds a new one, and moves on."""
    stream = as_stream(random_state)
    if isinstance(stream, np.random.Generator):
        return stream
    return np.random.default_rng(stream.randint(2**31 - 1, size=4))
