"""Labels of any sortable type, as integer codes, and the same label in another type."""

import bisect
import datetime
import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import as_column, as_objects, is_missing
from solver._base.cells import meaning_of, stands_for_missing
from solver._base.errors import RowValueError
from solver._base.files import LARGEST_EXACT_INTEGER

Codes = NDArray[np.intp]

# PyTorch's and Hugging Face's mark of a row without a label, and those of statistics packages.
_NO_LABEL_CODES = frozenset([-100, -99, -999, -9999, -99999])
# The significant bits of float32, float16 and bfloat16, which a label may have passed through.
_PRECISIONS = (24, 11, 8)
# Decimal codes of classes, such as 250.01, have at most so many decimals, and are at most so many.
_CODE_DECIMALS, _MOST_DECIMAL_CODES = 3, 200
# Fewer rows than this may each have another class by chance.
_ROWS_THAT_SHOULD_RECUR = 10


def encode_labels(values: Any, name: str, length: int | None = None) -> tuple[list[Any], Codes]:
    """Return the distinct labels in sorted order, and each row's index into them."""
    column = as_label_column(values, name, length)
    if column.dtype.kind in "OUST" or len(column) == 0:
        return _encode_objects(column.tolist(), name)
    if column.dtype.kind in "iub" and len(column) == 1:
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


def lookup_labels(values: Any, known: Sequence[Any], name: str, length: int | None = None) -> Codes:
    """Return each row's index into `known`, or -1 for a new label. See `match_labels`."""
    labels, codes = encode_labels(values, name, length)
    found = match_labels(labels, known, name)
    if labels and found.max() < 0:
        require_same_kind(labels, known, name)
        if len(meant := misspelt(labels, known)) == len(labels):
            raise spelling_error(name, *meant[0])
    return found[codes]


def match_labels(labels: Sequence[Any], known: Sequence[Any], name: str) -> Codes:
    """Return the index of each distinct label in `known`, or -1.

    Files and libraries change types, so 1 is also "1", 0.1 is also its float32, and a date is also
    its text or its midnight. Two different texts are never the same label.
    """
    index = {label: code for code, label in enumerate(known)}
    found = [index.get(label, -1) for label in labels]
    if -1 not in found or {*map(type, labels), *map(type, known)} in ({str}, {int}):
        return np.array(found, dtype=np.intp)
    meanings: dict[Any, list[int]] = {}
    for code, label in enumerate(known):
        meanings.setdefault(meaning_of(label), []).append(code)
    reals = sorted(each for each in meanings if isinstance(each, int | float))
    for place, label in enumerate(labels):
        if found[place] >= 0 or is_missing(label):
            continue
        meaning = meaning_of(label)
        same = [meaning] if meaning in meanings else _roundings_of(meaning, reals)
        codes = [code for each in same for code in meanings[each]]
        codes = [c for c in codes if not (isinstance(label, str) and isinstance(known[c], str))]
        if len(codes) > 1:
            raise ValueError(
                f"{name} has {label!r}, which may stand for {known[codes[0]]!r} or for "
                f"{known[codes[1]]!r}. Pass it in the type and precision that fitting had."
            )
        found[place] = codes[0] if codes else -1
    return np.array(found, dtype=np.intp)


def require_same_kind(labels: Sequence[Any], known: Sequence[Any], name: str) -> None:
    """Refuse labels that match nothing, if they are not even of the known ones' kind."""
    if not _kinds(labels) & _kinds(known):
        raise TypeError(
            f"{name} holds labels such as {labels[0]!r}, but fitting saw ones such as "
            f"{known[0]!r}. Pass them as fitting had them."
        )


def misspelt(labels: Sequence[Any], known: Sequence[Any]) -> list[tuple[str, str]]:
    """Pair each new label with a known one from which only case and outer spaces set it apart."""
    spellings = {each.strip().casefold(): each for each in known if isinstance(each, str)}
    pairs = ((label, str(label).strip().casefold()) for label in labels)
    return [(label, spellings[key]) for label, key in pairs if key in spellings]


def spelling_error(name: str, label: str, known: str) -> ValueError:
    return ValueError(f"{name} has {label!r}, where fitting saw {known!r}. Spell them alike.")


def is_no_label(label: Any, is_class_list_known: bool = True) -> bool:
    """Whether a label that is none of the classes marks a row that nobody labelled.

    -1 does not, since it often stands for a class that the model lacks. Nor does a word such as
    "none" where the classes are not known, since it may be one that was not predicted.
    """
    if isinstance(label, str) and stands_for_missing(label):
        return is_class_list_known or label.strip().lower() not in ("none", "na", "-", "--", ".")
    return is_missing(label) or meaning_of(label) in _NO_LABEL_CODES


def _kinds(labels: Sequence[Any]) -> set[Any]:
    kinds = {type(meaning_of(label)) for label in labels}
    kinds |= {str for label in labels if isinstance(label, str | bytes)}
    return {float if kind is int else kind for kind in kinds}


def _roundings_of(number: Any, reals: list[float]) -> list[float]:
    """Return those of the sorted `reals` that differ from `number` only by a narrower float."""
    if not isinstance(number, int | float):
        return []
    place = bisect.bisect(reals, number)
    near = reals[max(place - 2, 0) : place + 2]
    return [each for each in near if _rounds_to(each, number) or _rounds_to(number, each)]


def _rounds_to(wide: float, narrow: float) -> bool:
    if not isinstance(narrow, float) or not 0 < abs(wide) < 1e38:
        return False
    # A short number such as 0.5 or 2048.0 is meant as it stands, though a neighbour rounds to it.
    is_short = len(repr(narrow)) <= min(len(repr(float(wide))), 8)
    fraction, exponent = math.frexp(wide)
    precisions = _PRECISIONS[:1] if is_short or narrow.is_integer() else _PRECISIONS
    return any(
        math.ldexp(round(fraction * 2**bits), exponent - bits) == narrow for bits in precisions
    )


def real_valued_complaint(labels: list[Any], n_rows: int, name: str = "predictions") -> str | None:
    """Say so if the distinct `labels` of `n_rows` rows are a regression's predictions.

    Those hardly recur, and are many or have many digits, unlike the decimal codes of classes.
    """
    if n_rows < _ROWS_THAT_SHOULD_RECUR or 2 * len(labels) <= n_rows:
        return None
    reals = np.array([each for each in labels if isinstance(each, float | Decimal)], dtype=float)
    is_long = ~np.isclose(reals, reals.round(_CODE_DECIMALS), rtol=2**-23, atol=0)
    are_many = len(reals) > _MOST_DECIMAL_CODES and (reals != reals.round()).any()
    if not are_many and is_long.sum() <= 0.8 * n_rows:
        return None
    return (
        f"{name} must be labels, but holds {len(labels)} different real numbers in {n_rows} rows."
    )


def refuse_real_valued(labels: list[Any], n_rows: int, name: str = "predictions") -> None:
    """Refuse to give weights of their own to labels that will hardly ever come again."""
    if complaint := real_valued_complaint(labels, n_rows, name):
        raise ValueError(
            f"{complaint} Make a real-valued prediction a column of the features. If these are "
            "the codes of classes, pass them as text."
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


def as_label_column(values: Any, name: str, length: int | None = None) -> NDArray[Any]:
    """Return one label for each row, each as the caller gave it."""
    is_list = isinstance(values, list | tuple)
    if is_list and any(issubclass(kind, str | tuple) for kind in set(map(type, values))):
        values = as_objects(values)  # NumPy would turn tuples into rows.
    column = as_column(values, name, length)
    if (
        is_list
        and column.dtype.kind == "f"
        and (abs(column) >= np.float64(LARGEST_EXACT_INTEGER)).any()
    ):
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
