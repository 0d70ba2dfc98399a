"""Labels of any sortable type, as integer codes."""

import bisect
import datetime
import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import REAL_TYPES, as_column, is_missing
from solver._base.errors import RowValueError, warn
from solver._base.files import LARGEST_EXACT_INTEGER

Codes = NDArray[np.intp]

# The relative rounding of bfloat16, the coarsest type that a label may have passed through.
_COARSEST_ROUNDING = 2**-8
# Fewer rows than this may all have new labels by chance, and are no reason for a warning.
_ROWS_THAT_SHOULD_MATCH = 10


def encode_labels(values: Any, name: str, length: int | None = None) -> tuple[list[Any], Codes]:
    """Return the distinct labels in sorted order, and each row's index into them."""
    column = as_label_column(values, name, length)
    if column.dtype.kind == "O":
        return _encode_objects(column.tolist(), name)
    if column.dtype.kind in "iubUS" and len(column) == 1:
        return column.tolist(), np.zeros(1, np.intp)  # Serving one row should not pay for a sort.
    if column.dtype.kind in "iu":
        lowest, highest = int(column.min()), int(column.max())
        if lowest >= 0 and highest <= 2 * len(column):
            # Counting is several times faster than the sort inside np.unique.
            indices = column.astype(np.intp, copy=False)
            present = np.bincount(indices) > 0
            return np.flatnonzero(present).tolist(), (np.cumsum(present) - 1)[indices]
    if column.dtype.kind in "fmM" and np.isnan(column).any():
        raise _missing_error(name, int(np.isnan(column).argmax()))
    labels, codes = np.unique(column, return_inverse=True)
    return list(labels) if column.dtype.kind in "mM" else labels.tolist(), codes


def lookup_labels(
    values: Any, known: list[Any], name: str, length: int | None = None, *, explain: bool = False
) -> Codes:
    """Return each row's index into `known`, or -1 for a label that is not there.

    With `explain`, warn where such labels look like a mistake and not like new classes.
    """
    labels, codes = encode_labels(values, name, length)
    if isinstance(labels[0], str) != isinstance(known[0], str):
        raise TypeError(
            f"{name} holds labels such as {labels[0]!r}, but fitting saw ones such as {known[0]!r}"
        )
    index = {label: code for code, label in enumerate(known)}
    found = np.array([index.get(label, -1) for label in labels], dtype=np.intp)[codes]
    unseen = [label for label in labels if label not in index]
    if explain and unseen and (cause := _why_unseen(unseen, known, found)):
        warn(
            f"{name} has a label that fitting did not see in {(found < 0).sum()} of {len(found)} "
            f"rows. Such rows score inf and are rejected, unless weights are shared. {cause}"
        )
    return found


def real_valued_complaint(labels: list[Any], n_rows: int, name: str = "predictions") -> str | None:
    """Say so if the distinct `labels` of `n_rows` rows look like a regression's predictions."""
    if 2 * len(labels) <= n_rows or not any(map(_is_fractional, labels)):
        return None
    return (
        f"{name} must be labels, but holds {len(labels)} different real numbers in {n_rows} rows."
    )


def warn_if_real_valued(labels: list[Any], n_rows: int, name: str = "predictions") -> None:
    """Warn, when fitting, of labels that will hardly ever come again."""
    if complaint := real_valued_complaint(labels, n_rows, name):
        warn(
            f"{complaint} Each gets weights of its own, and a new row with any other number "
            "scores inf, unless weights are shared. Make a real-valued prediction a feature column."
        )


def label_to_json(label: Any) -> Any:
    """Return a plain JSON value, or a pair of a type's name and its text."""
    if isinstance(label, int) and abs(label) > LARGEST_EXACT_INTEGER:
        return ["int", str(label)]  # Many JSON tools would round it.
    if isinstance(label, str | int) or (isinstance(label, float) and math.isfinite(label)):
        return label
    if isinstance(label, tuple):
        return ["tuple", [label_to_json(item) for item in label]]
    if isinstance(label, bytes):
        return ["bytes", label.hex()]
    if isinstance(label, np.datetime64 | np.timedelta64):
        return ["numpy", [label.dtype.name, str(label.astype(np.int64))]]
    if isinstance(label, np.generic) and not isinstance(label.item(), np.generic):
        return label_to_json(label.item())
    if type(label).__name__ == "Interval":  # The bands of pandas' `cut`.
        return ["Interval", [label_to_json(label.left), label_to_json(label.right), label.closed]]
    for kind in (float, Decimal, datetime.datetime, datetime.date):
        if isinstance(label, kind):
            return [kind.__name__, str(label)]
    raise TypeError(
        f"labels of type {type(label).__name__} cannot be saved as JSON; "
        "use numbers or strings as labels, for example with astype(str)"
    )


def label_from_json(saved: Any) -> Any:
    return _LABEL_READERS[saved[0]](saved[1]) if isinstance(saved, list) else saved


def _interval(saved: list[Any]) -> Any:
    import pandas as pd

    *ends, closed = map(label_from_json, saved)
    return pd.Interval(*pd.Index(ends), closed)  # An index turns datetimes into pandas' own.


_LABEL_READERS: dict[str, Callable[[Any], Any]] = {
    "tuple": lambda items: tuple(map(label_from_json, items)),
    "bytes": bytes.fromhex,
    "numpy": lambda saved: np.int64(saved[1]).astype(saved[0]),
    "Interval": _interval,
    "int": int,
    "float": float,
    "Decimal": Decimal,
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
}


def _why_unseen(unseen: list[Any], known: list[Any], found: Codes) -> str | None:
    if _kind(unseen[0]) != _kind(known[0]):
        return (
            f"Its labels are of another type: {unseen[0]!r}, where fitting saw ones such as "
            f"{known[0]!r}. Pass them in the type that fitting had."
        )
    if _kind(known[0]) == "number" and (pair := _rounded_pair(unseen, known)):
        return (
            f"Its label {pair[0]!r} looks like {pair[1]!r} in another type or precision. Pass "
            "labels as fitting had them, or use integers or strings."
        )
    if (found >= 0).any():
        return None
    if _is_fractional(unseen[0]) and any(map(_is_fractional, known)):
        return "Real numbers rarely recur. Make a real-valued prediction a column of the features."
    if len(found) >= _ROWS_THAT_SHOULD_MATCH and len(unseen) > 1:
        return f"It has labels such as {unseen[:3]}, and fitting saw ones such as {known[:3]}."
    return None


def _rounded_pair(unseen: list[Any], known: list[Any]) -> tuple[Any, Any] | None:
    """Return an unseen number and a known one that differ only as rounding makes them."""
    for label in unseen:
        place = bisect.bisect(known, float(label), key=float)
        for near in known[max(place - 1, 0) : place + 1]:
            if isinstance(label, int) and isinstance(near, int):
                continue
            # Whole numbers are often the codes of classes, which only float32 is likely to merge.
            is_whole = not (_is_fractional(label) or _is_fractional(near))
            if math.isclose(label, near, rel_tol=2**-24 if is_whole else _COARSEST_ROUNDING):
                return label, near
    return None


def _kind(label: Any) -> Any:
    is_number = isinstance(label, REAL_TYPES) and not isinstance(label, np.timedelta64)
    return "number" if is_number else type(label)


def _is_fractional(label: Any) -> bool:
    return _kind(label) == "number" and math.isfinite(label) and label != int(label)


def as_label_column(values: Any, name: str, length: int | None = None) -> NDArray[Any]:
    """Return one label for each row, each as the caller gave it."""
    if isinstance(values, list | tuple) and any(isinstance(v, str | tuple) for v in values):
        # NumPy would turn the 1 and the NaN in ["a", 1, nan] into text, and tuples into rows.
        values = np.fromiter(values, dtype=object, count=len(values))
    column = as_column(values, name, length)
    if isinstance(values, list | tuple) and column.dtype.kind == "f" and abs(column).max() >= 2**53:
        column = as_column(np.array(values, dtype=object), name)  # Floats would merge integers.
    if column.dtype.kind == "c":
        raise TypeError(f"{name} must hold labels that can be sorted, but holds complex values")
    return column


def _encode_objects(rows: list[Any], name: str) -> tuple[list[Any], Codes]:
    try:
        distinct = set(rows)
        if any(map(is_missing, distinct)):
            raise _missing_error(name, next(i for i, row in enumerate(rows) if is_missing(row)))
        labels = sorted(distinct)
    except TypeError as error:
        raise TypeError(f"{name} must hold labels that can be sorted: {error}") from error
    index = {label: code for code, label in enumerate(labels)}
    codes = np.fromiter(map(index.__getitem__, rows), dtype=np.intp, count=len(rows))
    plain = (np.number, np.bool_, np.character)
    return [label.item() if isinstance(label, plain) else label for label in labels], codes


def _missing_error(name: str, row: int) -> ValueError:
    return RowValueError.at(f"{name} has NaN or a missing label", [row])
