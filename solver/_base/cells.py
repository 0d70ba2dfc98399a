"""What one cell or label stands for, in whichever type a file or a library has left it."""

import contextlib
import datetime
import enum
import math
import numbers
import re
from typing import Any

import numpy as np

from solver._base.arrays import REAL_TYPES, Floats, as_array, is_missing

# What files hold in place of a missing number, in lower case.
_MISSING_TEXTS = {"", "?", "-", "--", ".", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"}
#: Numbers that stand for a missing value by convention: 999, -999, 9999 and so on.
NINES = np.sort([sign * (10.0**digits - 1) for digits in range(3, 10) for sign in (-1, 1)])
_TIME_TYPES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
# What Python, NumPy, PyTorch, JSON and SQL write around and between the numbers of a vector.
_VECTOR_SYNTAX = re.compile(r"(?:array|tensor|np\.\w+)\(|, \w+=[^\s,)]+|[\[\](){},;]")


def meaning_of(label: Any) -> Any:
    """Return the number, moment or text that a label stands for, whatever its type."""
    if isinstance(label, bytes):
        label = label.decode(errors="replace")
    if isinstance(label, enum.Enum):
        label = label.value
    if isinstance(label, str):
        return _parsed(label)
    if isinstance(label, datetime.datetime) and label.tzinfo:
        label = label.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(label, datetime.date | np.datetime64):
        return np.array(label, "datetime64[us]")[()]
    if isinstance(label, datetime.timedelta | np.timedelta64):
        return str(np.timedelta64(label, "us"))
    if isinstance(label, REAL_TYPES):
        return int(label) if isinstance(label, numbers.Integral) else float(label)
    return tuple(map(meaning_of, label)) if isinstance(label, tuple) else str(label)


def _parsed(text: str) -> Any:
    if text.lower() in ("true", "false"):
        return int(text.lower() == "true")
    with contextlib.suppress(ValueError):
        if re.match(r"\d{4}-\d\d-\d\d", text):
            return meaning_of(datetime.datetime.fromisoformat(text))
        if "_" not in text and math.isfinite(number := float(text)):
            return int(text) if text.lstrip("-").isdigit() else number
    return text


def stands_for_missing(cell: Any) -> bool:
    """Whether a cell is missing, or is a file's text for that, such as "?"."""
    return cell.strip().lower() in _MISSING_TEXTS if isinstance(cell, str) else is_missing(cell)


def is_sentinel(cell: Any) -> bool:
    return isinstance(cell, int | float) and (abs(cell) == math.inf or cell in NINES)


def as_category(cell: Any) -> Any:
    """Keep numbers and text, and return None if missing. Any other cell goes by its text."""
    if type(cell) is str:
        return cell
    if is_missing(cell):
        return None
    if isinstance(cell, np.generic) and not isinstance(cell, _TIME_TYPES):
        cell = cell.item()
    return cell if type(cell) in (str, bytes, int, float, bool) else str(cell)


def as_float(cell: Any) -> float:
    """Return the number that a cell stands for, or NaN. Dates count in seconds from 1970."""
    if type(cell) is float:
        return cell
    if is_missing(cell):
        return math.nan
    kind = type(cell).__name__
    cell = cell.start_time if kind == "Period" else cell.mid if kind == "Interval" else cell
    if isinstance(cell, str | bytes):
        cell = meaning_of(cell)
    if isinstance(cell, datetime.time):
        cell = datetime.datetime.combine(datetime.date(1970, 1, 1), cell)
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    if isinstance(cell, _TIME_TYPES):
        return float(as_seconds(cell if isinstance(cell, np.generic) else meaning_of(cell)))
    cell = cell[()] if isinstance(cell, np.ndarray) else cell
    return float(cell) if isinstance(cell, REAL_TYPES) else math.nan


def as_seconds(times: Any) -> Any:
    since_epoch = times - np.datetime64(0, "s") if times.dtype.kind == "M" else times
    return since_epoch / np.timedelta64(1, "s")


def as_text(cell: Any) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    # A missing value turns a column of integers into floats, which must not change their text.
    return "" if is_missing(cell) else str(float(cell) if isinstance(cell, int) else cell)


def is_list(value: Any) -> bool:
    """Whether one cell holds several values: a list, a tuple, an array or a tensor."""
    is_array = hasattr(value, "__array__") and getattr(value, "ndim", 0) > 0
    return is_array or isinstance(value, list | tuple)


def parsed_vector(cell: Any) -> Floats | None:
    """Return the numbers in text such as "[0.1, 0.2]", which is how a CSV file holds a list."""
    if not isinstance(cell, str):
        return None
    entries = _VECTOR_SYNTAX.sub(" ", re.sub("None|null", "nan", cell)).split()
    # Without brackets, "1,234.5" and "0,53" are not vectors.
    is_bare = len(entries) > 1 and all("." in entry or "e" in entry for entry in entries)
    if not (
        is_bare or (cell.rstrip().endswith((")", "]", "}")) and len(entries) > cell.startswith("("))
    ):
        return None
    try:
        vector = np.array([float(entry) for entry in entries if entry != "..."])
    except ValueError:
        return None
    if 0 < len(vector) < len(entries):
        raise ValueError(
            f"the vector {cell!r:.60} was saved as text with most of its numbers left out. Save "
            "vectors as lists, or in a format such as Parquet."
        )
    return vector if len(vector) else None


def list_as_floats(cell: Any) -> Floats | None:
    if not is_list(cell):
        return parsed_vector(cell)
    try:
        entries = as_array(cell.tolist() if np.ma.isMA(cell) else cell, "a list").ravel()
    except (TypeError, ValueError):  # Its own lists differ in length.
        return None
    if entries.dtype.kind in "biuf":
        return entries.astype(np.float64)
    floats = np.array(list(map(as_float, entries)))
    return floats if all(map(is_missing, entries[np.isnan(floats)])) else None
