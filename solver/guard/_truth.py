"""What really happened in a log: its labels or losses, and the labels of the model's examples."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats, as_losses, as_vector, is_missing
from solver._base.copies import copies_among
from solver._base.errors import RowValueError
from solver._base.labels import (
    Codes,
    as_label_column,
    encode_labels,
    is_no_label,
    match_labels,
    real_valued_complaint,
)
from solver._base.lazy import computed_together
from solver._base.tables import Column, column_names, holds_lists, require_finite
from solver._learning.comparison import Comparison
from solver._learning.neighbours import max_rows
from solver.guard._class_scores import (
    TELLING_COUNT,
    check_sums,
    read_opinion,
    sorted_error,
    sorted_steps,
)
from solver.guard._log import (
    Log,
    Schema,
    as_embeddings,
    as_outputs,
    read_first_log,
    read_segments,
)
from solver.guard._score import lengths_of
from solver.selective._target import check_certainty

# How far a model's accuracy may fall short of its own claim before sorted rows are blamed.
_OVERCONFIDENCE = 0.2


@dataclass(frozen=True)
class Examples:
    """Rows that the model was trained on, or that it labelled itself."""

    embeddings: NDArray[Any]
    #: Labels if the model predicts labels, numbers if it predicts numbers, or None.
    targets: NDArray[Any] | None
    #: The probability of each label, if the labels are the model's own.
    shares: Floats | None = None


@dataclass(frozen=True)
class LabelledLog:
    """A log with all that the caller knows of its rows, checked."""

    schema: Schema
    log: Log
    labels: NDArray[Any] | None
    #: In a later log, NaN where nobody labelled, or None if nothing was.
    losses: Any
    #: Codes into `group_names`.
    groups: Codes | None
    group_names: list[Any]
    segments: NDArray[Any] | None
    examples: Examples | None = None
    #: Marks the rows that are among the examples.
    is_example: NDArray[np.bool_] | None = None


def read_labelled_log(
    inputs: dict[str, Any],
    *,
    classes: Any = None,
    labels: Any = None,
    losses: Any = None,
    groups: Any = None,
    by: Any = None,
    examples: Any = None,
) -> LabelledLog:
    """Check all that a guard is fitted on."""
    if (labels is None) == (losses is None):
        raise ValueError("give either labels or losses" + ("" if labels is None else ", not both"))
    known = computed_together(labels=labels, losses=losses, groups=groups, by=by, **inputs)
    labels, losses, groups, by, *_ = known.values()
    inputs = {name: known[name] for name in inputs}
    schema, log = read_first_log(inputs, classes, labels is not None)
    if labels is None:
        losses = as_losses(losses, length=len(log))
        _refuse_sorted(schema, log, inputs, None)
    else:
        comparison = _compare(schema, log, labels)
        labels, losses = comparison.labels, comparison.errors()
        comparison.refuse_unlabelled()
        _refuse_sorted(schema, log, inputs, losses)
        comparison.refuse_misreading(are_classes_given=classes is not None, doubt=log.doubt)
    (names, groups), segments = _read_groups(groups, log), read_segments(by, log)
    if schema.has("certainty"):
        check_certainty(-log.doubt, losses, groups)
    examples, is_example = _read_examples(schema, log, examples, labels), None
    if examples is not None and log.embeddings is not None:
        is_example = _among_examples(examples.embeddings, log.embeddings)
    return LabelledLog(schema, log, labels, losses, groups, names, segments, examples, is_example)


def read_later_log(
    schema: Schema,
    inputs: dict[str, Any],
    *,
    labels: Any = None,
    losses: Any = None,
    groups: Any = None,
    by: Any = None,
    certifies: bool = False,
) -> LabelledLog:
    """Check a partly labelled log. In an audit, labels that have drifted must raise its alarm."""
    if labels is not None and losses is not None:
        raise ValueError("give either labels or losses, not both")
    known = computed_together(labels=labels, losses=losses, groups=groups, by=by, **inputs)
    labels, losses, groups, by, *_ = known.values()
    log = schema.read({name: known[name] for name in inputs})
    if labels is not None:
        comparison = _compare(schema, log, labels)
        labels, losses = comparison.labels, comparison.errors()
        comparison.refuse_other_coding()
        if certifies and not np.isnan(losses).all():
            comparison.refuse_misreading(are_classes_given=True, doubt=log.doubt)
    elif losses is not None:
        losses = _partial_losses(losses, len(log))
    names, groups = _read_groups(groups, log)
    if certifies and losses is not None and schema.has("certainty"):
        answered = losses if log.unanswered is None else np.where(log.unanswered, np.nan, losses)
        check_certainty(-log.doubt, answered, groups)
    return LabelledLog(schema, log, labels, losses, groups, names, read_segments(by, log))


def _among_examples(examples: NDArray[Any], logged: NDArray[Any]) -> NDArray[np.bool_]:
    """Mark the copies. An index often holds its vectors normalized or quantized, and a log not."""
    is_copy = copies_among(examples, logged)
    old, new = (np.maximum(lengths_of(each), 1e-300) for each in (examples, logged))
    ratios = np.quantile(old, [0.2, 0.8]) / np.quantile(new, [0.2, 0.8])
    if examples.shape[1] > 2 and abs(ratios - 1).max() > 0.02:
        is_copy |= copies_among(examples / old[:, None], logged / new[:, None])
    return is_copy


def _compare(schema: Schema, log: Log, labels: Any) -> Comparison:
    if log.predictions is None:
        raise ValueError(
            "labels are compared with the model's predictions, but there are none. Give "
            "predictions, logits or probabilities, or give losses in place of labels."
        )
    column = _as_partial(labels, "labels", len(log))
    predictions = log.predictions
    if log.unanswered is not None and schema.classes is None and not log.unanswered.all():
        # A blank prediction must not make a class of blank labels. No rule accepts such a row.
        predictions = np.where(log.unanswered, predictions[log.unanswered.argmin()], predictions)
    comparison = Comparison.of(column, predictions, schema.classes, "labels")
    predicted, is_right = comparison.names[: comparison.n_classes], comparison.errors() == 0
    is_real = schema.classes is None and real_valued_complaint(predicted, len(log))
    if is_real and is_right.mean() < 0.1 and comparison.is_labelled.mean() > 0.5:
        raise ValueError(
            "predictions holds real numbers, which hardly ever equal a label. For a regressor, "
            "give losses, such as the capped absolute error, in place of labels."
        )
    return comparison


def _read_groups(groups: Any, log: Log) -> tuple[list[Any], Codes | None]:
    return ([], None) if groups is None else encode_labels(groups, "groups", len(log))


def _as_partial(values: Any, name: str, n_rows: int) -> NDArray[Any]:
    """Return one cell for each row, where a masked one is None."""
    column = as_label_column(values.tolist() if np.ma.isMA(values) else values, name)
    if len(column) != n_rows:
        raise ValueError(f"{name} has {len(column)} rows, but the log has {n_rows}")
    return column


def _partial_losses(values: Any, n_rows: int) -> Floats:
    column = _as_partial(values, "losses", n_rows)
    is_object = column.dtype.kind not in "biuf"
    missing = np.array(list(map(is_missing, column))) if is_object else np.isnan(column)
    return np.where(missing, np.nan, as_losses(np.where(missing, 0, column)))


def _refuse_sorted(schema: Schema, log: Log, inputs: dict[str, Any], errors: Floats | None) -> None:
    """An honest model may always predict its first class, but it is then mostly right."""
    name, width = schema.inputs[0].name, schema.inputs[0].width
    if schema.classes is None or (schema.falling_share < 1 and width > 2):
        return
    if len(sorted_steps(as_outputs(inputs[name], name))) < TELLING_COUNT:
        return
    if errors is None:
        is_sure = width > 2
    else:
        claimed = np.mean(1 / (1 + np.exp(-log.doubt)))
        is_sure = errors.mean() > min(claimed + _OVERCONFIDENCE + len(log) ** -0.5, 0.5)
    if is_sure:
        raise sorted_error(name)


def _read_examples(
    schema: Schema, log: Log, examples: Any, labels: NDArray[Any] | None
) -> Examples | None:
    """Check the pair of the examples' embeddings and their labels or probabilities."""
    if examples is None:
        return None
    if not isinstance(examples, tuple | list) or len(examples) != 2:
        raise TypeError("examples must be a pair: (embeddings, labels)")
    if log.embeddings is None:
        raise ValueError("examples are compared with the log's embeddings, but embeddings is None")
    vectors, values = computed_together(embeddings=examples[0], labels=examples[1]).values()
    embeddings = _example_embeddings(schema, vectors)
    if log.predictions is None or values is None:
        return Examples(embeddings, None)
    if schema.predicts_numbers:
        targets, shares = as_vector(values, "examples[1]"), None
    elif _holds_probabilities(schema, values):
        targets, shares = _example_opinions(schema, values)
    else:
        targets, shares = _example_labels(schema, log.predictions, values, labels), None
    if len(targets) != len(embeddings):
        raise ValueError(f"examples has {len(embeddings)} embeddings, but {len(targets)} labels")
    return Examples(embeddings, targets, shares)


def _example_embeddings(schema: Schema, values: Any) -> NDArray[Any]:
    (logged,) = [each for each in schema.inputs if each.name == "embeddings"]
    limit, shape = max_rows(logged.width), getattr(values, "shape", None) or (0,)
    # An array says its size without being read.
    if shape[0] <= limit:
        embeddings = as_embeddings(values, "examples[0]")
        shape = embeddings.shape
    if shape[0] > limit:
        raise ValueError(
            f"examples has {shape[0]:,} rows, but a guard stores at most {limit:,} of "
            f"{logged.width:,} columns. Pass a random sample of them."
        )
    if (width := embeddings.shape[1]) != logged.width:
        raise ValueError(f"examples[0] has {width} columns, but embeddings has {logged.width}")
    logged.check(values, width, "examples[0]")
    require_finite(embeddings, None, "examples[0]")
    return embeddings


def _example_labels(
    schema: Schema, predictions: NDArray[Any], values: Any, labels: NDArray[Any] | None
) -> NDArray[Any]:
    name = "examples[1]"
    column = as_label_column(values, name)
    distinct, codes = encode_labels(column, name)
    classes = list(schema.classes or Column.of(predictions).distinct()[0])
    found = match_labels(distinct, classes, name)
    new = [label for label, code in zip(distinct, found, strict=True) if code < 0]
    if blank := [label for label in new if is_no_label(label, schema.classes is not None)]:
        row = (codes == distinct.index(blank[0])).argmax()
        raise RowValueError(
            f"{name} has {blank[0]!r}, a missing label, at", row, ". Leave such examples out."
        )
    count = len(classes)
    is_shifted = classes == list(range(count)) and distinct == list(range(1, count + 1))
    if is_shifted and (labels is None or count not in labels.tolist()):
        raise ValueError(
            f"{name} runs from 1 to {count}, but the classes are 0 to {count - 1}. Subtract 1."
        )
    if len(new) == len(distinct):
        raise ValueError(
            f"{name} matches no {'prediction' if schema.classes is None else 'class'}: it has "
            f"labels such as {new[:3]}, and the model predicts ones such as {classes[:3]}."
        )
    return column


def _example_opinions(schema: Schema, values: Any) -> tuple[NDArray[Any], Floats]:
    name = "examples[1]"
    probabilities = as_outputs(values, name)
    if schema.classes is None or max(2, probabilities.shape[1]) != len(schema.classes):
        raise ValueError(
            f"{name} has {probabilities.shape[1]} columns. It must hold one label for each row, "
            "or one probability for each column of the log's logits or probabilities."
        )
    logged, names = schema.inputs[0], column_names(values)
    if names and logged.columns and sorted(map(str, names)) == sorted(map(str, logged.columns)):
        logged.check(values, logged.width, name)
    opinion = read_opinion(probabilities, "probabilities", name)
    check_sums(probabilities, name)
    if schema.falling_share < 1 and len(sorted_steps(probabilities)) >= 10 * TELLING_COUNT:
        raise sorted_error(name)
    return schema.class_array[opinion.choice], 1 / (1 + np.exp(opinion.doubt))


def _holds_probabilities(schema: Schema, values: Any) -> bool:
    """Whether each row has several numbers, or one that is no label of two classes."""
    first = values[0] if isinstance(values, list | tuple) and values else ""
    shape = getattr(values, "shape", None) or (
        1,
        *(() if isinstance(first, str) else np.shape(first)),
    )
    if len(shape) == 2 and shape[1] > 1 and not isinstance((schema.classes or [0])[0], tuple):
        return True
    column = as_label_column(values, "examples[1]")
    if holds_lists(column):
        return not (isinstance(column[0], tuple | str) and column[0] in (schema.classes or column))
    if schema.classes is None or len(schema.classes) != 2 or column.dtype.kind != "f":
        return False
    distinct = np.unique(column)
    is_new = match_labels(distinct[:3].tolist(), schema.classes, "examples[1]") < 0
    return bool(is_new.any() and ((distinct > 0) & (distinct < 1)).any())
