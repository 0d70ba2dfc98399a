"""Reading a classifier's logits or probabilities, and the mistakes that are common with them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats, as_array
from solver._base.errors import RowValueError, non_finite_error, warn
from solver._base.tables import Table, as_matrix, holds_lists, is_sparse
from solver._learning.signals import Opinion, opinion_from_logits, opinion_from_probabilities

_ENTRIES_PER_BLOCK = 2**20
# How far rounding or smoothing may carry a probability outside [0, 1].
_PROBABILITY_SLACK = 1e-3
# How far the typical row's sum may be from 1: enough for probabilities with one or two decimals.
_SUM_SLACK = 0.1
# Fewer logits than this may look like probabilities by chance.
_TELLING_ENTRIES = 20


def as_dense(values: Any, name: str) -> NDArray[Any]:
    """Return a matrix of real numbers, in their own type."""
    matrix = as_matrix(values, name)
    if is_sparse(matrix):
        raise TypeError(f"{name} must be dense, but is sparse; convert it with toarray()")
    return np.asarray(matrix)


def as_outputs(values: Any, name: str) -> NDArray[Any]:
    """Return a matrix, in which one number for each row makes one column."""
    if Table.of(values, name) is None and not is_sparse(values):
        values = as_array(values, name)
        if values.ndim == 1 and not holds_lists(values):
            values = values[:, None]
    return as_dense(values, name)


def read_opinion(outputs: NDArray[Any], kind: str, name: str) -> Opinion:
    """Check "logits" or "probabilities", and reduce them. One column is the second class's."""
    is_logits = kind == "logits"
    (_check_logits if is_logits else _check_probabilities)(outputs, name)
    step = max(1, _ENTRIES_PER_BLOCK // outputs.shape[1])
    parts = []
    for start in range(0, len(outputs), step):
        block: Floats = outputs[start : start + step].astype(np.float64)
        if block.shape[1] == 1:
            block = np.hstack([np.zeros_like(block) if is_logits else 1 - block, block])
        parts.append((opinion_from_logits if is_logits else opinion_from_probabilities)(block))
    return parts[0] if len(parts) == 1 else Opinion(*map(np.concatenate, zip(*parts, strict=True)))


def check_sums(probabilities: NDArray[Any], name: str) -> None:
    """Refuse a log whose rows are no distributions. Single rows may be off, as rounding is."""
    total = float(np.median(probabilities.sum(axis=1, dtype=np.float64)))
    if probabilities.shape[1] > 1 and abs(total - 1) > _SUM_SLACK:
        raise ValueError(
            f"{name} must sum to 1 in each row, but a typical row sums to {total:.3g}. Pass "
            "logits as logits=. Divide the probabilities of a few answers by their sum, or pass "
            "the chosen answer's as certainty=."
        )


def _check_logits(logits: NDArray[Any], name: str) -> None:
    top = logits.max(axis=1)
    is_single = logits.shape[1] == 1
    bad = np.isnan(top) if is_single else ~np.isfinite(top)
    if bad.any():
        row = int(bad.argmax())
        if top[row] == -np.inf:
            raise RowValueError.at(f"{name} masks every class with -inf", [row])
        raise non_finite_error(name, top[row], (row, logits[row].argmax()))
    if logits.size >= _TELLING_ENTRIES and logits.min() >= 0 and top.max() <= 1:
        sums = logits.sum(axis=1, dtype=np.float64)
        if is_single or (abs(sums - 1) <= _SUM_SLACK).all():
            warn(f"{name} look like probabilities. If they are, pass them as probabilities=.")


def _check_probabilities(probabilities: NDArray[Any], name: str) -> None:
    low, high = -_PROBABILITY_SLACK, 1 + _PROBABILITY_SLACK
    if probabilities.min() >= low and probabilities.max() <= high:
        return
    position = np.argwhere(~((probabilities >= low) & (probabilities <= high)))[0]
    value = float(probabilities[tuple(position)])
    if np.isnan(value):
        raise non_finite_error(name, value, position)
    raise RowValueError.at(
        f"{name} must lie between 0 and 1 (logits and log-probabilities go in logits=, and "
        f"percentages must be divided by 100), but has {value:g}",
        position,
    )
