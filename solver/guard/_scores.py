"""The scores that a guard may use. Each gives a row the same bits in any batch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats
from solver._base.labels import Codes, lookup_labels
from solver._learning.neighbours import Neighbours
from solver._learning.signals import doubt_from_probability, rounded
from solver.guard._features import Encoding
from solver.guard._log import Log

#: Rows whose like taught a `CappedVote` score above this, and all others below it.
CEILING = 10_000.0
#: The vote's weight beside the doubt, before any label is read.
FIRST_VOTE_WEIGHT = 0.5


@dataclass(frozen=True, eq=False)
class Reference:
    """Stored rows, and how their vote bears on a prediction.

    With `labels`, they vote for or against the predicted label. Without, each holds a number in
    [0, 1], such as its loss, and the vote is the log-odds of the neighbours' mean.
    """

    neighbours: Neighbours
    labels: tuple[Any, ...] | None = None
    #: The regression targets that the numbers 0 and 1 stand for, if they stand for any.
    target_range: Floats | None = None

    def signals(self, log: Log, verbose: bool = False) -> Floats:
        assert log.embeddings is not None
        signals = self.neighbours.signals(log.embeddings, self.codes(log), verbose)
        if self.target_range is not None:
            low, high = self.target_range
            neighbours_mean = low + (high - low) / (1 + np.exp(signals[:, 0].copy()))
            signals[:, 0] = abs(neighbours_mean - log.details[:, 0])
        return signals

    def codes(self, log: Log) -> Codes:
        if self.labels is None:
            return np.zeros(len(log), np.intp)
        return lookup_labels(log.predictions, list(self.labels), "predictions")


@dataclass(frozen=True)
class OwnDoubt:
    """The model's own uncertainty."""

    name: ClassVar[str] = "the model's own confidence"

    def __call__(self, log: Log, verbose: bool = False) -> Floats:
        return log.doubt + 0.0


@dataclass(frozen=True)
class FixedVote:
    """The log-odds of an error by the model, plus those by its examples. No label shaped it."""

    name: ClassVar[str] = "the model's confidence plus the vote of its nearest examples"
    examples: Reference
    #: A certainty is read as a probability. On another scale it adds little to the vote.
    has_certainty: bool

    def __call__(self, log: Log, verbose: bool = False) -> Floats:
        doubt = doubt_from_probability(-log.doubt) if self.has_certainty else log.doubt
        return rounded(doubt + self.examples.signals(log, verbose)[:, 0])


@dataclass(frozen=True)
class CappedVote:
    """The doubt plus a learned multiple of the vote, below the rows that taught that multiple."""

    name: ClassVar[str] = f"{FixedVote.name}, weighed on the most doubtful rows"
    examples: Reference
    weight: float
    #: The `first_guess` from which on labels were read.
    cap: float

    def __call__(self, log: Log, verbose: bool = False) -> Floats:
        return self.of(log.doubt, self.examples.signals(log, verbose)[:, 0])

    def of(self, doubt: Floats, vote: Floats) -> Floats:
        beyond = first_guess(doubt, vote) - self.cap
        learned = np.minimum(rounded(doubt + self.weight * vote), CEILING - 1)
        return np.where(beyond < 0, learned, CEILING + 1 + beyond)


def first_guess(doubt: Floats, vote: Floats) -> Floats:
    return rounded(doubt + FIRST_VOTE_WEIGHT * vote)


@dataclass(frozen=True, eq=False)
class Scaling:
    """Standardizes columns. A missing value becomes 0, and an extreme one is pulled in."""

    low: Floats
    high: Floats
    mean: Floats
    scale: Floats

    def __call__(self, columns: Floats) -> Floats:
        scaled = (np.clip(columns, self.low, self.high) - self.mean) / self.scale
        return np.ascontiguousarray(np.where(np.isnan(scaled), 0.0, scaled))


@dataclass(frozen=True, eq=False)
class Signals:
    """Turns a log into the columns of a learned score. The first is the doubt."""

    #: Doubts, and the values that they are mapped to. Linear in between, and flat outside.
    doubt_map: NDArray[np.float64]
    references: list[Reference]
    encodings: list[Encoding]

    def __call__(self, log: Log, verbose: bool = False) -> Floats:
        votes = [reference.signals(log, verbose) for reference in self.references]
        return self.beside(log, votes)

    def beside(self, log: Log, votes: list[Floats]) -> Floats:
        """Return all columns, given those of the references."""
        columns = [np.interp(log.doubt, *self.doubt_map), log.details, *votes]
        if log.features is not None:
            columns += [each.encode(log.features, i) for i, each in enumerate(self.encodings)]
        return np.column_stack(columns)


@dataclass(frozen=True, eq=False)
class Learned:
    """The doubt, with a linear correction from the other signals."""

    name: ClassVar[str] = "a score learned from some of the labels"
    signals: Signals
    scaling: Scaling
    weights: Floats

    def __call__(self, log: Log, verbose: bool = False) -> Floats:
        # A matrix product would round differently from batch to batch.
        return rounded((self.scaling(self.signals(log, verbose)) * self.weights).sum(axis=1))


Score = OwnDoubt | FixedVote | CappedVote | Learned
