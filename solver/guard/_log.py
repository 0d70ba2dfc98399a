"""A log of a model's outputs, checked, and the form that every later log must share with it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats, as_vector
from solver._base.errors import Names
from solver._base.labels import as_label_column, encode_labels
from solver._base.tables import check_names, column_names, require_finite
from solver._learning.folds import RowIndices
from solver._learning.neighbours import MAX_COLUMNS
from solver.guard._features import Features
from solver.guard._outputs import as_dense, as_outputs, check_sums, read_opinion

INPUTS = ("logits", "probabilities", "certainty", "predictions", "embeddings", "features")
_OPINIONS = ("logits", "probabilities", "certainty")
# The squares of larger entries could overflow.
_LARGEST_ENTRY = 1e100


@dataclass(frozen=True)
class Log:
    """What the model put out. It holds no labels."""

    #: The model's own uncertainty: the log-odds of an error, minus the certainty, or else 0.
    doubt: Floats
    #: Columns with what else the outputs say, such as the top logit.
    details: Floats
    predictions: NDArray[Any] | None
    embeddings: NDArray[Any] | None
    features: Features | None

    def __len__(self) -> int:
        return len(self.doubt)

    def take(self, rows: RowIndices | slice) -> Log:
        return Log(
            self.doubt[rows],
            self.details[rows],
            None if self.predictions is None else self.predictions[rows],
            None if self.embeddings is None else self.embeddings[rows],
            None if self.features is None else self.features.take(rows),
        )


@dataclass(frozen=True)
class Input:
    """One keyword that fitting had, with the shape of its rows."""

    name: str
    width: int
    columns: Names | None

    def check(self, given: Input) -> None:
        check_names(self.columns, given.columns, self.name)
        if given.width != self.width:
            hint = "; a single row needs the shape (1, columns)" if given.width == 1 else ""
            raise ValueError(
                f"{self.name} has {given.width} columns, but fitting saw {self.width}{hint}"
            )


@dataclass(frozen=True)
class Schema:
    """The kinds of input that fitting had."""

    inputs: list[Input]
    #: The label of each column of the logits or probabilities, if there are any.
    classes: tuple[Any, ...] | None
    #: Whether `predictions` are a regressor's numbers, and not labels.
    predicts_numbers: bool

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
        arrays, inputs = _as_arrays(given)
        for fitted, each in zip(self.inputs, inputs, strict=True):
            fitted.check(each)
        return self._log(arrays)

    @cached_property
    def class_array(self) -> NDArray[Any]:
        classes = self.classes or ()
        if {type(label) for label in classes} in ({str}, {int}, {float}, {bool}):
            plain = np.array(classes)
            if tuple(plain.tolist()) == classes:  # NumPy rounds some integers and cuts some text.
                return plain
        return np.fromiter(classes, dtype=object, count=len(classes))

    def _log(self, arrays: dict[str, Any]) -> Log:
        first = self.inputs[0].name
        n_rows = len(arrays[first])
        for name, array in arrays.items():
            if len(array) != n_rows:
                raise ValueError(f"{name} has {len(array)} rows, but {first} has {n_rows}")
        predictions, details = arrays.get("predictions"), np.empty((n_rows, 0))
        doubt = -arrays["certainty"] if "certainty" in arrays else np.zeros(n_rows)
        if self.classes is not None:
            opinion = read_opinion(arrays[first], first, first)
            doubt, predictions = opinion.doubt, self.class_array[opinion.choice]
            details = np.column_stack([opinion.rivals, opinion.top_logit])
        elif self.predicts_numbers:
            details = as_vector(predictions, "predictions")[:, None]
        return Log(doubt, details, predictions, arrays.get("embeddings"), arrays.get("features"))


def read_first_log(given: dict[str, Any], classes: Any, has_labels: bool) -> tuple[Schema, Log]:
    """Check the log that a guard is fitted on, and note its form."""
    _check_keywords({name for name, value in given.items() if value is not None}, classes)
    arrays, inputs = _as_arrays(given)
    has_columns = inputs[0].name in ("logits", "probabilities")
    is_real = "predictions" in arrays and arrays["predictions"].dtype.kind == "f"
    schema = Schema(
        inputs,
        _as_classes(classes, inputs[0]) if has_columns else None,
        predicts_numbers=is_real and not has_labels,
    )
    log = schema._log(arrays)
    if "probabilities" in arrays:
        check_sums(arrays["probabilities"], "probabilities")
    return schema, log


def named_inputs(*values: Any) -> dict[str, Any]:
    """Name one value for each of the `INPUTS`."""
    return dict(zip(INPUTS, values, strict=True))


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
    segments = as_label_column(by, "by")
    encode_labels(segments, "by", len(log))
    return segments


def as_embeddings(values: Any, name: str) -> NDArray[Any]:
    """Return finite vectors, in their own type."""
    embeddings = as_dense(values, name)
    if embeddings.shape[1] > MAX_COLUMNS:
        raise ValueError(
            f"{name} has {embeddings.shape[1]:,} columns, but the limit is {MAX_COLUMNS:,}"
        )
    require_finite(embeddings, None, name)
    if embeddings.itemsize > 4 and max(embeddings.max(), -float(embeddings.min())) > _LARGEST_ENTRY:
        raise ValueError(f"{name} has values beyond {_LARGEST_ENTRY:g}, whose squares may overflow")
    return embeddings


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


def _as_arrays(given: dict[str, Any]) -> tuple[dict[str, Any], list[Input]]:
    arrays, inputs = {}, []
    for name, value in given.items():
        if value is None:
            continue
        array = arrays[name] = _READERS[name](value, name)
        if isinstance(array, Features):
            inputs.append(Input(name, len(array.columns), array.names))
        elif array.ndim == 2:
            inputs.append(Input(name, array.shape[1], column_names(value)))
        else:
            inputs.append(Input(name, 1, None))
    return arrays, inputs


def _as_certainty(values: Any, name: str) -> Floats:
    return as_vector(values, name, allow_infinite=True)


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


_READERS: dict[str, Any] = {
    "logits": as_outputs,
    "probabilities": as_outputs,
    "certainty": _as_certainty,
    "predictions": as_label_column,
    "embeddings": as_embeddings,
    "features": Features.of,
}
