"""Logits and probabilities: what they say, and the mistakes that are common with them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats
from solver._base.errors import RowValueError, non_finite_error
from solver._learning.signals import (
    LEAST_PROBABILITY,
    Opinion,
    opinion_from_logits,
    opinion_from_probabilities,
)

_ENTRIES_PER_BLOCK = 2**20
# How far rounding or smoothing may carry a probability outside [0, 1].
_PROBABILITY_SLACK = 1e-3
# How far the typical row's sum may be from 1: enough for probabilities with one or two decimals.
_SUM_SLACK = 0.1
#: Fewer distinct rows or entries than this may look like a mistake by chance.
TELLING_COUNT = 20
# A log-probability this low stands for a class that the model's top few left out.
_LEFT_OUT = -100.0


def read_opinion(
    outputs: NDArray[Any], kind: str, name: str, least: float = LEAST_PROBABILITY
) -> Opinion:
    """Reduce "logits" or "probabilities". One column is the second class's."""
    is_logits = kind == "logits"
    if not is_logits:
        _check_range(outputs, name)
    step = max(1, _ENTRIES_PER_BLOCK // outputs.shape[1])
    parts = []
    for start in range(0, len(outputs) or 1, step):
        block: Floats = outputs[start : start + step].astype(np.float64)
        if block.shape[1] == 1:
            block = np.hstack([np.zeros_like(block) if is_logits else 1 - block, block])
        parts.append(
            opinion_from_logits(block) if is_logits else opinion_from_probabilities(block, least)
        )
    return parts[0] if len(parts) == 1 else Opinion(*map(np.concatenate, zip(*parts, strict=True)))


def check_sums(probabilities: NDArray[Any], name: str, may_lack: bool = False) -> None:
    """Refuse a log whose rows are no distributions. Single rows may be off, as rounding is.

    A later batch `may_lack` mass, since it may hold only doubtful rows of a model's top few.
    """
    total = float(np.median(probabilities.sum(axis=1, dtype=np.float64)))
    if probabilities.shape[1] > 1 and (total - 1 if may_lack else abs(total - 1)) > _SUM_SLACK:
        raise ValueError(
            f"{name} must sum to 1 in each row, but a typical row sums to {total:.3g}. Pass "
            "logits as logits=. Divide the probabilities of a few answers by their sum, or pass "
            "the chosen answer's as certainty=."
        )


def _check_range(probabilities: NDArray[Any], name: str) -> None:
    low, high = -_PROBABILITY_SLACK, 1 + _PROBABILITY_SLACK
    is_inside = (probabilities >= low) & (probabilities <= high)
    if np.count_nonzero(is_inside) == is_inside.size:
        return
    position = np.argwhere(~is_inside)[0]
    value = float(probabilities[tuple(position)])
    if np.isnan(value):
        raise non_finite_error(name, value, position)
    raise RowValueError.at(
        f"{name} must lie between 0 and 1 (logits and log-probabilities go in logits=, and "
        f"percentages must be divided by 100), but has {value:g}",
        position,
    )


def refuse_probabilities(logits: NDArray[Any], is_first: bool) -> None:
    if logits.min() < 0:
        return
    rows = logits[logits.any(axis=1)]  # Zeros may pad a batch.
    if logits.max() > 1:
        # Positive logits can sum to about 100 too, but each row does so closely only by chance.
        miss = float(abs(rows.sum(axis=1, dtype=np.float64) - 100).max())
        if (
            miss <= 2
            and (miss / 5) ** len(np.unique(rows, axis=0)) < 1e-9
            and len(np.unique(rows)) > 3
        ):
            raise ValueError(
                "logits holds percentages: each row sums to 100. "
                + (
                    "Divide them by 100, and pass them as probabilities=."
                    if is_first
                    else "Pass logits, as in fitting."
                )
            )
        return
    values = np.unique(rows)
    if logits.shape[1] > 1:
        sums = rows.sum(axis=1, dtype=np.float64)
        is_exact = len(values) >= 4 and abs(sums - 1).max() < 1e-6
        is_near = (
            rows.size >= TELLING_COUNT and max(sums.max() - 1, 1 - np.median(sums)) <= _SUM_SLACK
        )
        is_sure = is_exact or is_near
    else:
        # A later batch may be a slice of sorted logits, but those do not pile up at 0 and 1.
        at_ends = np.count_nonzero(abs(values - 0.5) > 0.45)
        is_piled = at_ends > len(values) / 10 + 2 * len(values) ** 0.5 and np.ptp(values) > 0.5
        is_sure = len(values) >= TELLING_COUNT and (is_first or is_piled)
    if is_sure:
        raise ValueError(
            "logits holds probabilities: all lie between 0 and 1"
            + (", and each row sums to 1" if logits.shape[1] > 1 else "")
            + (". Pass them as probabilities=." if is_first else ". Pass logits, as in fitting.")
        )


def left_out_mark(logits: NDArray[Any]) -> float | None:
    """Return what marks a class as left out, if these are log-probabilities, or else None."""
    if not logits.max() <= _PROBABILITY_SLACK:
        return None
    if logits.shape[1] == 1:
        # Real logits that come so near 0 so often would also cross it.
        if len(np.unique(logits[logits > -0.2])) >= TELLING_COUNT:
            raise ValueError(
                "logits holds the log-probabilities of one class: they pile up just under 0. Pass "
                "their exp as probabilities=, or, if they are the predicted class's, as certainty=."
            )
        return None
    with np.errstate(under="ignore"):
        sums = np.exp(logits).sum(axis=1, dtype=np.float64)
    if not 0.5 <= sums.max() <= 1 + _SUM_SLACK:
        return None
    least = float(logits.min())
    is_filler = (logits == least).any(axis=1).sum() > max(len(logits) / 10, 5)
    return max(least, _LEFT_OUT) if is_filler else _LEFT_OUT


def sorted_steps(outputs: NDArray[Any]) -> NDArray[np.intp]:
    """If all rows are sorted one way, count each distinct row's strict steps after the first."""
    for rows in (outputs, outputs[:, ::-1]):
        if outputs.shape[1] > 1 and (rows[:, :-1] >= rows[:, 1:]).all():
            rows = np.unique(rows, axis=0)
            return np.asarray((rows[:, 1:-1] > rows[:, 2:]).sum(axis=1))
    return np.zeros(0, np.intp)


def sorted_error(name: str) -> ValueError:
    return ValueError(
        f"{name} is sorted within every row, as a top-k call returns it, so its columns are not "
        "classes. Put each class in its own column, or fit on the top score as certainty=, with "
        "its class as predictions=."
    )


def falling_share_of(outputs: NDArray[Any]) -> float:
    """Return at least 1/2, and 1 for ordered classes, whose honest rows may well be sorted."""
    outputs = outputs[: max(_ENTRIES_PER_BLOCK // outputs.shape[1], 1)]
    share = 0.5 if outputs.shape[1] > 2 else 1.0
    for rows in (outputs, outputs[:, ::-1]):
        choice, before, after = rows.argmax(axis=1)[:, None], rows[:, :-1], rows[:, 1:]
        counts = (np.arange(before.shape[1]) > choice) & (before != after)
        for steps in (counts, counts & (choice == 0)):
            share = max(share, ((before > after)[steps].sum() + 1) / (steps.sum() + 2))
    return float(share) if share < 0.9 else 1.0
