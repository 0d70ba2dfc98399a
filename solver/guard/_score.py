"""A guard's score: from a log to its signals, and from those to an uncertainty. NumPy alone."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats
from solver._base.labels import Codes, lookup_labels
from solver._learning.neighbours import Neighbours
from solver._learning.score import Score, Signals
from solver._learning.table import Encoding
from solver.guard._log import Log


@dataclass(frozen=True, eq=False)
class Voters:
    """Stored rows, and how their vote bears on a prediction.

    With `labels`, they vote for or against the predicted label. Without, each holds a number in
    [0, 1], such as its loss, and the vote is the log-odds of the neighbours' mean.
    """

    neighbours: Neighbours
    labels: tuple[Any, ...] | None = None
    #: The regression targets that the numbers 0 and 1 stand for, if they stand for any.
    target_range: Floats | None = None
    #: An embedding whose length lies outside these limits is unlike theirs, and gets no signals.
    lengths: Floats | None = None

    def signals(self, log: Log, verbose: bool = False) -> Floats:
        """Return three columns: the vote, and the similarity of the nearest row for and against."""
        assert log.embeddings is not None
        signals = self.neighbours.signals(log.embeddings, self.codes(log), verbose)
        if self.target_range is not None:
            low, high = self.target_range
            neighbours_mean = low + (high - low) / (1 + np.exp(signals[:, 0].copy()))
            signals[:, 0] = abs(neighbours_mean - log.details[:, 0])
        if self.lengths is not None:
            lengths = lengths_of(log.embeddings)
            signals[(lengths < self.lengths[0]) | (lengths > self.lengths[1])] = np.nan
        return signals

    def codes(self, log: Log) -> Codes:
        if self.labels is None or log.predictions is None:
            return np.zeros(len(log), np.intp)
        # Labels that are found as they are spare a single row the cost of matching across types.
        codes = [self._code_of.get(label, -1) for label in log.predictions.tolist()]
        if -1 in codes:
            return lookup_labels(log.predictions, self.labels, "predictions")
        return np.array(codes)

    @cached_property
    def _code_of(self) -> dict[Any, int]:
        return {label: code for code, label in enumerate(self.labels or ())}

    def to_dict(self) -> dict[str, Any]:
        stored = {each.name: getattr(self.neighbours, each.name) for each in fields(Neighbours)}
        return {each.name: getattr(self, each.name) for each in fields(self)} | {
            "neighbours": stored
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Voters:
        stored = Neighbours(*(saved["neighbours"][each.name] for each in fields(Neighbours)))
        return cls(stored, saved["labels"], saved["target_range"], saved.get("lengths"))


@dataclass(frozen=True, eq=False)
class GuardScore:
    """The columns of numbers are three of each set of voters, the log's details, and features."""

    learned: Score
    #: The examples, then the random share. None stands for voters that the score does not use.
    voters: list[Voters | None]
    encoding: Encoding | None

    def __call__(self, log: Log) -> Floats:
        if self.learned.rounds is None:
            return log.doubt + 0.0
        votes = [np.zeros((len(log), 3)) if v is None else v.signals(log) for v in self.voters]
        return self.learned(signals_of(log, votes, self.encoding))

    def to_dict(self) -> dict[str, Any]:
        return {
            "learned": self.learned.to_dict(),
            "voters": [each and each.to_dict() for each in self.voters],
            "encoding": self.encoding and self.encoding.to_dict(),
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> GuardScore:
        return cls(
            Score.from_dict(saved["learned"]),
            [each and Voters.from_dict(each) for each in saved["voters"]],
            saved["encoding"] and Encoding.from_dict(saved["encoding"]),
        )


def signals_of(log: Log, votes: list[Floats], encoding: Encoding | None) -> Signals:
    numbers, codes = np.empty((len(log), 0)), np.empty((len(log), 0), np.int32)
    if encoding is not None and log.features is not None:
        numbers, codes = encoding.read(log.features)
    return Signals(log.doubt, np.concatenate([*votes, log.details, numbers], axis=1), codes)


def lengths_of(embeddings: NDArray[Any]) -> Floats:
    step, squares = max(1, 2**20 // embeddings.shape[1]), np.empty(len(embeddings))
    for start in range(0, len(embeddings), step):
        block = np.square(embeddings[start : start + step], dtype=np.float64, order="C")
        block.sum(axis=1, out=squares[start : start + step])
    return np.sqrt(squares)
