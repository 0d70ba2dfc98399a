"""Labels of any sortable type, as integer codes."""

import datetime
import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.checks import as_column, is_missing

Codes = NDArray[np.intp]


def encode_labels(values: Any, name: str, length: int | None = None) -> tuple[list[Any], Codes]:
    """Return the distinct labels in sorted order, and each row's index into them."""
    column = _as_label_column(values, name, length)
    if column.dtype.kind == "O":
        return _encode_objects(column.tolist(), name)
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


def lookup_labels(values: Any, known: list[Any], name: str, length: int | None = None) -> Codes:
    """Return each row's index into `known`, or -1 for a label that is not there."""
    labels, codes = encode_labels(values, name, length)
    if isinstance(labels[0], str) != isinstance(known[0], str):
        raise TypeError(
            f"{name} holds labels such as {labels[0]!r}, but fitting saw ones such as {known[0]!r}"
        )
    index = {label: code for code, label in enumerate(known)}
    return np.array([index.get(label, -1) for label in labels], dtype=np.intp)[codes]


def label_to_json(label: Any) -> Any:
    """Return a plain JSON value, or a pair of a type's name and its text."""
    if isinstance(label, str | int) or (isinstance(label, float) and math.isfinite(label)):
        return label
    if isinstance(label, tuple):
        return ["tuple", [label_to_json(item) for item in label]]
    if isinstance(label, bytes):
        return ["bytes", label.hex()]
    if isinstance(label, np.datetime64 | np.timedelta64):
        return ["numpy", [label.dtype.name, int(label.astype(np.int64))]]
    if isinstance(label, np.generic) and not isinstance(label.item(), np.generic):
        return label_to_json(label.item())
    for kind in (float, Decimal, datetime.datetime, datetime.date):
        if isinstance(label, kind):
            return [kind.__name__, str(label)]
    raise TypeError(
        f"labels of type {type(label).__name__} cannot be saved as JSON; "
        "fit with predictions that are numbers or strings"
    )


def label_from_json(saved: Any) -> Any:
    return _LABEL_READERS[saved[0]](saved[1]) if isinstance(saved, list) else saved


_LABEL_READERS: dict[str, Callable[[Any], Any]] = {
    "tuple": lambda items: tuple(map(label_from_json, items)),
    "bytes": bytes.fromhex,
    "numpy": lambda saved: np.int64(saved[1]).astype(saved[0]),
    "float": float,
    "Decimal": Decimal,
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
}


def _as_label_column(values: Any, name: str, length: int | None) -> NDArray[Any]:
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
    return ValueError(f"{name} has NaN or a missing label at row {row}")
