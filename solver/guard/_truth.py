"""What really happened in a log: its labels or losses, and the labels of the model's examples."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats, as_losses, as_vector, is_missing
from solver._base.errors import warn
from solver._base.labels import Codes, as_label_column, encode_labels, real_valued_complaint
from solver._base.tables import check_names, column_names, holds_lists
from solver._learning.neighbours import max_rows
from solver.guard._log import Log, Schema, as_embeddings
from solver.guard._outputs import as_outputs, check_sums, read_opinion

# In an audit, fewer labels than this may all be new ones by chance.
_LABELS_THAT_SHOULD_MATCH = 20


@dataclass(frozen=True)
class Examples:
    """Rows that the model was trained on, or that it labelled itself."""

    embeddings: NDArray[Any]
    #: Labels if the model predicts labels, numbers if it predicts numbers, or None.
    targets: NDArray[Any] | None
    #: The probability of each label, if the labels are the model's own.
    shares: Floats | None = None


def read_truth(
    schema: Schema, log: Log, labels: Any, losses: Any
) -> tuple[NDArray[Any] | None, Floats]:
    """Return the labels, if there are any, and each row's loss."""
    if (labels is None) == (losses is None):
        raise ValueError("give either labels or losses" + ("" if labels is None else ", not both"))
    if labels is None:
        return None, as_losses(losses, length=len(log))
    truth, predictions = _as_labels(log, labels)
    _check_match(schema, predictions, truth, "labels")
    return truth, _errors(truth, predictions)


def read_partial_truth(schema: Schema, log: Log, labels: Any, losses: Any) -> Any:
    """Return the losses of an audit, which are missing where nobody labelled."""
    if labels is None:
        return losses
    if losses is not None:
        raise ValueError("give either labels or losses, not both")
    truth, predictions = _as_labels(log, labels)
    is_labelled = ~np.fromiter(map(is_missing, truth), dtype=bool, count=len(truth))
    errors = np.full(len(log), np.nan)
    if is_labelled.any():
        truth, predictions = truth[is_labelled], predictions[is_labelled]
        is_other_type = isinstance(truth[0], str) != isinstance(predictions[0], str)
        if is_other_type or len(truth) >= _LABELS_THAT_SHOULD_MATCH:
            _check_match(schema, predictions, truth, "labels")
        errors[is_labelled] = _errors(truth, predictions)
    return errors


def read_examples(schema: Schema, log: Log, examples: Any) -> Examples | None:
    """Check the pair of the examples' embeddings and their labels or probabilities."""
    if examples is None:
        return None
    if not isinstance(examples, tuple | list) or len(examples) != 2:
        raise TypeError("examples must be a pair: (embeddings, labels)")
    if log.embeddings is None:
        raise ValueError("examples are compared with the log's embeddings, but embeddings is None")
    embeddings = _example_embeddings(schema, examples[0])
    if log.predictions is None or examples[1] is None:
        return Examples(embeddings, None)
    targets, shares = _example_targets(schema, log.predictions, examples[1])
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
    check_names(logged.columns, column_names(values), "examples[0]")
    if (width := embeddings.shape[1]) != logged.width:
        raise ValueError(f"examples[0] has {width} columns, but embeddings has {logged.width}")
    return embeddings


def _example_targets(
    schema: Schema, predictions: NDArray[Any], values: Any
) -> tuple[NDArray[Any], Floats | None]:
    name = "examples[1]"
    if schema.predicts_numbers:
        return as_vector(values, name), None
    if not _holds_probabilities(schema, values, name):
        labels = as_label_column(values, name)
        _check_match(schema, predictions, labels, name)
        return labels, None
    probabilities = as_outputs(values, name)
    if schema.classes is None or max(2, probabilities.shape[1]) != len(schema.classes):
        raise ValueError(
            f"{name} has {probabilities.shape[1]} columns. It must hold one label for each row, "
            "or one probability for each column of the log's logits or probabilities."
        )
    opinion = read_opinion(probabilities, "probabilities", name)
    check_sums(probabilities, name)
    return schema.class_array[opinion.choice], 1 / (1 + np.exp(opinion.doubt))


def _holds_probabilities(schema: Schema, values: Any, name: str) -> bool:
    """Whether each row has several numbers, or one that is no label of two classes."""
    shape = getattr(values, "shape", None) or (1, *np.shape(values[0] if len(values) else 0))
    if len(shape) == 2 and shape[1] > 1 and not isinstance((schema.classes or [0])[0], tuple):
        return True
    column = as_label_column(values, name)
    if holds_lists(column):
        return not isinstance(column[0], tuple)
    if schema.classes is None or len(schema.classes) != 2 or column.dtype.kind != "f":
        return False
    return any(0 < value < 1 and value not in schema.classes for value in column.tolist())


def _as_labels(log: Log, labels: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    if log.predictions is None:
        raise ValueError(
            "labels are compared with the model's predictions, but there are none. Give "
            "predictions, logits or probabilities, or give losses in place of labels."
        )
    truth = as_label_column(labels, "labels")
    if len(truth) != len(log):
        raise ValueError(f"labels has {len(truth)} rows, but the log has {len(log)}")
    return truth, log.predictions


def _errors(truth: NDArray[Any], predictions: NDArray[Any]) -> Floats:
    labels, true_codes = encode_labels(truth, "labels")
    predicted, codes = encode_labels(predictions, "predictions")
    code_of = {label: code for code, label in enumerate(labels)}
    as_truth: Codes = np.array([code_of.get(label, -1) for label in predicted])
    return np.not_equal(as_truth[codes], true_codes).astype(np.float64)


def _check_match(schema: Schema, predictions: NDArray[Any], truth: NDArray[Any], name: str) -> None:
    """Refuse labels that cannot be the model's, since every row would count as an error."""
    labels, codes = encode_labels(truth, name)
    classes = list(schema.classes or encode_labels(predictions, "predictions")[0])
    if schema.classes is None and real_valued_complaint(classes, len(predictions)):
        raise ValueError(
            "predictions holds real numbers, which hardly ever equal a label. For a regressor, "
            "give losses, such as the capped absolute error, in place of labels."
        )
    known = set(classes)
    is_known = np.array([label in known for label in labels])[codes]
    if not is_known.any():
        source = "prediction" if schema.classes is None else "class"
        advice = "" if schema.classes is None else " Name the model's columns with classes=."
        raise ValueError(
            f"{name} matches no {source}: it has labels such as {labels[:3]}, and the model "
            f"predicts ones such as {classes[:3]}.{advice}"
        )
    count = len(classes)
    if schema.classes == tuple(range(count)) and labels == list(range(1, count + 1)):
        warn(
            f"{name} runs from 1 to {count}, but the classes are 0 to {count - 1}. If the model's "
            f"first column stands for 1, pass classes=range(1, {count + 1})."
        )
    elif schema.classes is not None and is_known.mean() < 0.5:
        warn(
            f"{name} matches none of the {count} classes in {1 - is_known.mean():.0%} of the rows, "
            "which count as errors of the model. Name its columns with classes=. If you logged "
            "only the predicted class's probability, pass it as certainty=, with predictions=."
        )
