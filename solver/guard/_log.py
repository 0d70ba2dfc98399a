"""A log of a model's outputs, checked, and the form that every later log must share with it."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats, as_array, as_column, as_objects, as_real, is_missing
from solver._base.cells import stands_for_missing
from solver._base.errors import Names, RowValueError, non_finite_error
from solver._base.labels import (
    as_label_column,
    encode_labels,
    label_from_json,
    label_to_json,
)
from solver._base.lazy import computed_together
from solver._base.tables import (
    Column,
    Table,
    as_matrix,
    check_names,
    column_names,
    has_no_rows,
    holds_lists,
    is_sparse,
    read_table,
)
from solver._learning.neighbours import MAX_COLUMNS
from solver._learning.signals import (
    LEAST_PROBABILITY,
    Opinion,
    doubt_from_probability,
)
from solver.guard._class_scores import (
    TELLING_COUNT,
    check_sums,
    falling_share_of,
    left_out_mark,
    read_opinion,
    refuse_probabilities,
    sorted_error,
    sorted_steps,
)

INPUTS = ("logits", "probabilities", "certainty", "predictions", "embeddings", "features")
_OPINIONS = ("logits", "probabilities", "certainty")
# The squares of larger entries could overflow.
_LARGEST_ENTRY = 1e100
# A later batch is refused as sorted if honest rows would be so with less than this chance.
_SORTED_BY_CHANCE = 1e-12


@dataclass(frozen=True)
class Log:
    """What the model put out. It holds no labels."""

    #: The model's own uncertainty: the log-odds of an error, minus the certainty, or else 0.
    doubt: Floats
    #: Columns with what else the outputs say, such as the top logit.
    details: Floats
    predictions: NDArray[Any] | None
    embeddings: NDArray[Any] | None
    #: Its columns of lists are flattened.
    features: Table | None
    #: Rows for which the model put out NaN, if there are any. Their numbers here mean nothing.
    unanswered: NDArray[np.bool_] | None = None

    def __len__(self) -> int:
        return len(self.doubt)

    def take(self, rows: NDArray[Any] | slice) -> Log:
        arrays: Any = {
            name: part for name, part in vars(self).items() if isinstance(part, np.ndarray)
        }
        features = None if self.features is None else self.features.take(rows)
        return replace(self, features=features, **{name: a[rows] for name, a in arrays.items()})

    def as_table(self) -> Table:
        """Return the columns that tell one row from another, for finding copies."""
        blocks = [self.doubt[None], self.details.T]
        blocks += [] if self.embeddings is None else [self.embeddings.T[:64]]
        columns = [Column(column) for block in blocks for column in block]
        return Table(columns + getattr(self.features, "columns", []), None, len(self))


@dataclass(frozen=True)
class Input:
    """One keyword that fitting had, with the shape of its rows."""

    name: str
    width: int
    columns: Names | None

    def check(self, values: Any, width: int, name: str) -> None:
        if self.columns is not None:
            check_names(self.columns, column_names(values), name)
        if width != self.width:
            hint = "; a single row needs the shape (1, columns)" if width == 1 else ""
            raise ValueError(f"{name} has {width} columns, but fitting saw {self.width}{hint}")


@dataclass(frozen=True)
class Schema:
    """The kinds of input that fitting had."""

    inputs: list[Input]
    #: The label of each column of the logits or probabilities, if there are any.
    classes: tuple[Any, ...] | None
    #: Whether `predictions` are a regressor's numbers, and not labels.
    predicts_numbers: bool
    #: How often an output is lower than its neighbour on the side of the row's largest one.
    falling_share: float = 1.0
    #: If the logits are log-probabilities, the highest value that marks a class as left out.
    left_out: float | None = None
    #: Smaller probabilities tie. An overconfident model ranks its best rows by such tiny ones.
    least_probability: float = LEAST_PROBABILITY
    #: The predictions such as "" that were certified, or None for all. Others stand for no answer.
    blank_predictions: list[str] | None = None

    def has(self, name: str) -> bool:
        return any(each.name == name for each in self.inputs)

    def read(self, given: dict[str, Any]) -> Log:
        """Check a later log against fitting's. `given` maps each keyword to its value or None."""
        expected = [each.name for each in self.inputs]
        if (found := [name for name, value in given.items() if value is not None]) != expected:
            raise ValueError(
                f"the guard was fitted with {_listed(expected)} and needs the same inputs, but "
                f"got {_listed(found)}"
            )
        if "dask" in sys.modules:  # One row should not pay for the search.
            given = computed_together(**given)
        arrays = {each.name: _read_later(given[each.name], each) for each in self.inputs}
        return self._log(arrays, is_first=False)

    @cached_property
    def class_array(self) -> NDArray[Any]:
        classes = self.classes or ()
        if {type(label) for label in classes} in ({int}, {float}, {bool}):
            plain = np.array(classes)
            if tuple(plain.tolist()) == classes:  # NumPy rounds some integers.
                return plain
        return as_objects(classes)

    def to_dict(self) -> dict[str, Any]:
        return {
            "inputs": [
                vars(each) | {"columns": each.columns and list(each.columns)}
                for each in self.inputs
            ],
            "classes": self.classes and list(map(label_to_json, self.classes)),
            "predicts_numbers": self.predicts_numbers,
            "falling_share": self.falling_share,
            "left_out": self.left_out,
            "least_probability": self.least_probability,
            "blank_predictions": self.blank_predictions,
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Schema:
        inputs = [
            Input(each["name"], each["width"], each["columns"] and tuple(each["columns"]))
            for each in saved["inputs"]
        ]
        classes = saved["classes"] and tuple(map(label_from_json, saved["classes"]))
        fields: Any = saved | {"inputs": inputs, "classes": classes}
        return cls(**fields)

    def _log(self, arrays: dict[str, Any], is_first: bool) -> Log:
        first = self.inputs[0].name
        n_rows = len(arrays[first])
        predictions, unanswered = arrays.get("predictions"), None
        for name, array in arrays.items():
            if len(array) != n_rows:
                raise ValueError(f"{name} has {len(array)} rows, but {first} has {n_rows}")
            is_bad = None
            if name == "predictions" and not self.predicts_numbers:
                _refuse_missing(array)
                is_bad = _blank(array, self.blank_predictions)
            elif name != "features" and (is_bad := _unanswered(array, name)) is not None:
                if is_first:
                    raise _unanswered_error(array, name, int(is_bad.argmax()))
                arrays[name] = array.copy()
                arrays[name][is_bad] = 0
            if is_bad is not None:
                unanswered = is_bad if unanswered is None else unanswered | is_bad
        if self.classes is not None:
            opinion = self._opinion(arrays[first], first, is_first)
            doubt, predictions = opinion.doubt, self.class_array[opinion.choice]
            details = np.empty((n_rows, 2))
            details[:, 0], details[:, 1] = opinion.rivals, opinion.top_logit
        else:
            details = np.empty((n_rows, 0))
            doubt = -arrays["certainty"] if "certainty" in arrays else np.zeros(n_rows)
        if self.predicts_numbers:
            details = as_real(arrays["predictions"], "predictions").astype(np.float64)[:, None]
        embeddings, features = arrays.get("embeddings"), arrays.get("features")
        return Log(doubt, details, predictions, embeddings, features, unanswered)

    def _opinion(self, outputs: NDArray[Any], kind: str, is_first: bool) -> Opinion:
        if kind == "logits" and outputs.size > 3 and 0 <= outputs.item(0) <= 100:
            refuse_probabilities(outputs, is_first)
        opinion = read_opinion(outputs, kind, kind, self.least_probability)
        if kind == "probabilities" and (is_first or len(outputs) >= TELLING_COUNT):
            check_sums(outputs, kind, may_lack=not is_first)
        may_be_sorted = len(outputs) and opinion.choice[0] in (0, outputs.shape[1] - 1)
        if may_be_sorted and self.falling_share < 1:
            needed = math.log(_SORTED_BY_CHANCE) / math.log(self.falling_share)
            if outputs.size > needed and sorted_steps(outputs).sum() > needed:
                raise sorted_error(kind)
        if self.left_out is None or outputs.min(initial=0) > self.left_out:
            return opinion
        # The classes that were left out hold the rest of the probability, and not none of it.
        top = opinion.top_logit
        is_cut = (outputs.min(axis=1) <= self.left_out) & (top < 0)
        least = doubt_from_probability(np.exp(top[is_cut]))
        opinion.doubt[is_cut] = np.maximum(opinion.doubt[is_cut], least)
        return opinion


def named_inputs(*values: Any) -> dict[str, Any]:
    """Name one value for each of the `INPUTS`."""
    return dict(zip(INPUTS, values, strict=True))


def read_first_log(given: dict[str, Any], classes: Any, has_labels: bool) -> tuple[Schema, Log]:
    """Check the log that a guard is fitted on, and note its form."""
    given = {name: value for name, value in given.items() if value is not None}
    _check_keywords(set(given), classes)
    arrays: dict[str, Any] = {}
    inputs = []
    for name, value in given.items():
        if has_no_rows(value):
            raise ValueError(f"{name} has no rows")
        if name == "features":
            table = arrays[name] = _without_dates(read_table(value, name).flat())
            inputs.append(Input(name, len(table.columns), table.names))
        else:
            array = arrays[name] = _READERS[name](value, name)
            names = column_names(value) if array.ndim == 2 else None
            inputs.append(Input(name, math.prod(array.shape[1:]), names))
    kind, outputs = inputs[0].name, arrays[inputs[0].name]
    if kind not in ("logits", "probabilities"):
        is_real = "predictions" in arrays and arrays["predictions"].dtype.kind == "f"
        predicted = arrays.get("predictions", np.empty(0))
        rows = _blank(predicted, [])
        blanks = [] if rows is None else sorted(set(predicted[rows].tolist()))
        schema = Schema(inputs, None, is_real and not has_labels, blank_predictions=blanks)
        return schema, schema._log(arrays, is_first=True)
    left_out = left_out_mark(outputs) if kind == "logits" else None
    schema = Schema(
        inputs, _as_classes(classes, inputs[0]), False, left_out=left_out, least_probability=1e-300
    )
    log = schema._log(arrays, is_first=True)
    return replace(schema, falling_share=falling_share_of(outputs)), log


def read_segments(by: Any, log: Log) -> NDArray[Any] | None:
    """Return each row's segment, given as an array or as "prediction"."""
    if isinstance(by, str):
        if by != "prediction":
            raise ValueError(f'by must be "prediction" or one segment for each row, got {by!r}')
        if log.predictions is None:
            raise ValueError('by="prediction" needs logits, probabilities or predictions')
        return log.predictions
    if by is None:
        return None
    segments = as_label_column(by, "by", len(log))
    encode_labels(segments, "by", len(log))
    return segments


def _check_keywords(names: set[str], classes: Any) -> None:
    opinions = [name for name in _OPINIONS if name in names]
    if len(opinions) > 1:
        raise ValueError(f"give only one of {_listed(_OPINIONS)}, not {_listed(opinions)}")
    if names <= {"predictions"}:
        raise ValueError(
            "give what the model put out: logits, probabilities or certainty. Without any of "
            "them, a score can only be learned from embeddings or features."
        )
    if opinions in (["logits"], ["probabilities"]):
        if "predictions" in names:
            raise ValueError(
                f"predictions cannot be given with {opinions[0]}, whose largest column is the "
                "prediction. If your model decides otherwise, pass certainty and predictions."
            )
    elif classes is not None:
        raise ValueError("classes names the columns of logits or probabilities, but there are none")


def _as_classes(classes: Any, outputs: Input) -> tuple[Any, ...]:
    count = max(2, outputs.width)
    labels, codes = encode_labels(np.arange(count) if classes is None else classes, "classes")
    if len(codes) != count:
        raise ValueError(
            f"classes has {len(codes)} labels, but {outputs.name} stand for {count} classes"
        )
    if len(labels) != count:
        raise ValueError(f"classes has the label {labels[np.bincount(codes).argmax()]!r} twice")
    ordered = tuple(labels[code] for code in codes)
    wanted, named = (list(map(str, each)) for each in (ordered, outputs.columns or ()))
    if named != wanted and sorted(named) == sorted(wanted):
        raise ValueError(
            f"the columns of {outputs.name} are named {named[:8]}, but classes has the order "
            f"{wanted[:8]}. Pass the columns' labels, in their order, as classes."
        )
    return ordered


def _listed(names: Any) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]])) or "none"


# Each kind of input, as an array.


def _read_later(value: Any, fitted: Input) -> Any:
    name, width = fitted.name, fitted.width
    if has_no_rows(value):
        if name == "features":
            return Table([Column(np.empty(0))] * width, fitted.columns, 0)
        return np.empty(0 if name in ("certainty", "predictions") else (0, width))
    if name == "features":
        table = read_table(value, name)
        if table.is_records and fitted.columns is None and width > 1:
            raise ValueError(
                "features holds dicts, whose keys may come in any order, but fitting saw no names "
                "of columns. Pass rows of values, or fit on a table with names."
            )
        return table.select(fitted.columns, width)
    try:
        array = _READERS[name](value, name)
        if array.ndim == 2:
            fitted.check(value, array.shape[1], name)
    except (TypeError, ValueError):
        # Tables and JSON hold a failed call as a null in place of the whole vector.
        columns = read_table(value, name).columns if width > 1 else []
        if len(columns) != 1 or not any(map(stands_for_missing, columns[0].levels)):
            raise
        return _READERS[name](columns[0].lists(width, name), name)
    return array


def as_outputs(values: Any, name: str) -> NDArray[Any]:
    """Return a matrix, in which one number for each row makes one column."""
    if not hasattr(type(values), "columns") and not is_sparse(values):
        values = _with_nan(as_array(values, name))
        if values.ndim == 1 and not holds_lists(values):
            values = values[:, None]
    return _as_dense(values, name)


def as_embeddings(values: Any, name: str) -> NDArray[Any]:
    """Return vectors in their own type."""
    embeddings = _as_dense(values, name)
    if embeddings.shape[1] > MAX_COLUMNS:
        raise ValueError(
            f"{name} has {embeddings.shape[1]:,} columns, but the limit is {MAX_COLUMNS:,}"
        )
    if embeddings.itemsize > 4:
        extremes = np.fmax.reduce(embeddings, None), -float(np.fmin.reduce(embeddings, None))
        if _LARGEST_ENTRY < max(extremes) < math.inf:
            raise ValueError(
                f"{name} has values beyond {_LARGEST_ENTRY:g}, whose squares may overflow"
            )
    return embeddings


def _as_dense(values: Any, name: str) -> NDArray[Any]:
    if type(values) is np.ndarray and values.ndim == 2 and values.size and values.dtype.kind == "f":
        return values  # Serving one row should not pay for the checks of other containers.
    matrix = as_matrix(values, name)
    if is_sparse(matrix):
        raise TypeError(f"{name} must be dense, but is sparse; convert it with toarray()")
    return np.asarray(matrix)


def _as_certainty(values: Any, name: str) -> Floats:
    return as_real(_with_nan(as_column(values, name)), name).astype(np.float64, copy=False)


def _as_predictions(values: Any, name: str) -> NDArray[Any]:
    """A decision holds these, so they must not change when the caller reuses its array."""
    return as_label_column(values, name).copy()


def _with_nan(array: NDArray[Any]) -> NDArray[Any]:
    """JSON has no NaN, and writes None in its place."""
    if array.dtype.kind != "O":
        return array
    return np.where(np.frompyfunc(is_missing, 1, 1)(array).astype(bool), np.nan, array)


def _without_dates(table: Table) -> Table:
    for place, column in enumerate(table.columns):
        if column.holds_dates and not column.is_categorical:
            raise TypeError(
                f"{table.describe(place)} holds dates. New rows would lie beyond those that were "
                "certified, so leave it out, or turn it into a number that recurs, such as an age "
                "or the hour."
            )
    return table


def _refuse_missing(predictions: NDArray[Any]) -> None:
    if predictions.dtype.kind in "OfmM" and True in (gaps := list(map(is_missing, predictions))):
        raise RowValueError.at("predictions has NaN or a missing label", [gaps.index(True)])


def _blank(predictions: NDArray[Any], allowed: list[str] | None) -> NDArray[np.bool_] | None:
    """Return the rows with a file's text for a missing value, or None if there is no such row."""
    if allowed is None or predictions.dtype.kind not in "OUT":
        return None
    are_blank = [
        isinstance(each, str) and stands_for_missing(each) and each not in allowed
        for each in predictions.tolist()
    ]
    return np.array(are_blank) if any(are_blank) else None


def _unanswered(array: NDArray[Any], name: str) -> NDArray[np.bool_] | None:
    """Return the rows without a usable number, or None if there is no such row."""
    if name == "predictions":
        array = as_real(_with_nan(array), name)
    if np.count_nonzero(np.isfinite(array)) == array.size:
        return None
    rows = array.reshape(len(array), -1)
    if name in ("embeddings", "predictions"):
        is_bad = ~np.isfinite(rows).all(axis=1)
    elif name == "logits" and rows.shape[1] > 1:  # -inf masks a class, but one must be left.
        is_bad = ~np.isfinite(rows.max(axis=1))
    else:
        is_bad = np.isnan(rows).any(axis=1)
    return np.asarray(is_bad) if is_bad.any() else None


def _unanswered_error(array: NDArray[Any], name: str, row: int) -> ValueError:
    if array.ndim == 1:
        return non_finite_error(name, array[row], [row])
    if name == "logits" and array[row].max() == -np.inf:
        return RowValueError.at(f"{name} masks every class with -inf", [row])
    column = array[row].argmax() if name == "logits" else np.isfinite(array[row]).argmin()
    return non_finite_error(name, array[row, column], (row, column))


_READERS = {
    "logits": as_outputs,
    "probabilities": as_outputs,
    "certainty": _as_certainty,
    "predictions": _as_predictions,
    "embeddings": as_embeddings,
}
