"""The score that `spending` learns: a linear score for each round, and each round's cap.

It needs NumPy alone. Every sum runs along one row and avoids BLAS, so a row gets the same bits in
any batch.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats
from solver._learning.signals import rounded
from solver._learning.table import Scaling

#: An input that reaches a cap has this added to its score, which puts it above all others.
CAPPED = 10_000.0
# The weight of the examples' vote beside the doubt, before any label is read.
_VOTE_WEIGHT = 0.5
# Log-odds beyond this are compressed. An overconfident model's would drown all other signals.
_TRUSTED_LOG_ODDS = 4.0
_ENTRIES_PER_BLOCK = 2**18


class Signals(NamedTuple):
    """What is known of some rows before they are labelled."""

    #: The model's own uncertainty. A row at +inf is never accepted.
    doubt: Floats
    #: Raw columns, with NaN where a value is missing.
    numbers: Floats
    #: A column for each kind of category: its code from 0 up, -1 if unknown, and -2 if missing.
    codes: NDArray[np.integer[Any]]

    def take(self, rows: Any) -> Signals:
        return Signals(self.doubt[rows], self.numbers[rows], self.codes[rows])


@dataclass(frozen=True, eq=False)
class Prior:
    """The log-odds of a loss by the doubt and the vote alone. Each round corrects it."""

    #: For a doubt that is not log-odds: rising values of it, and the log-odds of each.
    knots: Floats | None = None
    #: Whether the first column of numbers is the examples' vote, as log-odds.
    has_vote: bool = False

    def __call__(self, signals: Signals) -> Floats:
        doubt = np.minimum(np.maximum(signals.doubt, -1e150), 1e150)
        if self.knots is not None:
            known = self.knots[0]
            # Beyond the knots the order is kept, on the scale of the nearest gap between them.
            beyond, gaps = doubt - np.clip(doubt, known[0], known[-1]), np.diff(known)
            step = np.where(beyond < 0, gaps[0], gaps[-1]) if len(gaps) else 1.0
            doubt = np.interp(doubt, *self.knots) + np.arcsinh(beyond / np.maximum(step, 1e-150))
        log_odds: Floats = _TRUSTED_LOG_ODDS * np.arcsinh(doubt / _TRUSTED_LOG_ODDS)
        if self.has_vote:
            vote = signals.numbers[:, 0]
            log_odds += _VOTE_WEIGHT * np.where(np.isnan(vote), 0.0, vote)
        return log_odds


@dataclass(frozen=True, eq=False)
class Rounds:
    """Linear scores in log-odds. The first axis of every array counts the rounds."""

    intercepts: Floats
    #: The weight of the prior.
    slopes: Floats
    #: The columns of numbers that are read, how they are standardized, and the weights of the
    #: result's arcsinh, which tames heavy tails.
    columns: list[int]
    scaling: Scaling
    weights: Floats
    #: What a missing number adds.
    if_missing: Floats
    #: What each category adds, for the columns of codes that are read. The last three entries
    #: are for any higher code, a missing one and an unknown one.
    effects: dict[int, Floats]

    def __call__(self, prior: Floats, signals: Signals) -> Floats:
        """Return each row's score in each round."""
        scores = self.intercepts + self.slopes * prior[:, None]
        step = max(1, _ENTRIES_PER_BLOCK // max(1, self.weights.size))
        for start in range(0, len(prior) if self.columns else 0, step):
            block = signals.numbers[start : start + step].take(self.columns, axis=1)
            standard, missing = self.scaling(block[:, None])
            terms = np.where(missing, self.if_missing, np.arcsinh(standard) * self.weights)
            scores[start : start + step] += terms.sum(axis=2)
        for column, effects in self.effects.items():
            scores += effects.T[np.minimum(signals.codes[:, column], effects.shape[1] - 3)]
        return rounded(scores)

    @classmethod
    def stack(cls, rounds: Sequence[Rounds], columns: list[int]) -> Rounds:
        """Join single rounds that hold every column of numbers, and keep these columns."""

        def joined(parts: Sequence[Any], name: str) -> NDArray[Any]:
            return np.vstack([getattr(part, name) for part in parts]).take(columns, axis=1)

        scalings = [each.scaling for each in rounds]
        unused = {column: 0 * table for each in rounds for column, table in each.effects.items()}
        return cls(
            np.concatenate([each.intercepts for each in rounds]),
            np.concatenate([each.slopes for each in rounds]),
            columns,
            Scaling(*(joined(scalings, field.name) for field in fields(Scaling))),
            joined(rounds, "weights"),
            joined(rounds, "if_missing"),
            {c: np.vstack([r.effects.get(c, unused[c]) for r in rounds]) for c in sorted(unused)},
        )


@dataclass(frozen=True, eq=False)
class Score:
    """The last round's score, raised by `CAPPED` where an input reaches an earlier round's cap.

    Without rounds, it is the doubt as it is.
    """

    prior: Prior = Prior()
    rounds: Rounds | None = None
    #: One for each round but the last.
    caps: Floats | None = None

    def __call__(self, signals: Signals) -> Floats:
        if self.rounds is None or self.caps is None:
            return signals.doubt + 0.0
        scores = self.rounds(self.prior(signals), signals)
        is_unlike = (scores[:, -1] == np.inf) | (signals.doubt == np.inf)
        last = np.minimum(np.maximum(scores[:, -1], -CAPPED / 3), CAPPED / 3)
        return np.where(
            is_unlike, np.inf, last + CAPPED * (scores[:, :-1] >= self.caps).any(axis=1)
        )

    @property
    def used_numbers(self) -> list[int]:
        return [] if self.rounds is None else self.rounds.columns

    @property
    def used_codes(self) -> list[int]:
        return [] if self.rounds is None else list(self.rounds.effects)

    def used_last(self) -> tuple[list[int], list[int]]:
        """Return the columns of numbers and of codes that the last round weighs."""
        if (rounds := self.rounds) is None:
            return [], []
        is_used = (rounds.weights[-1] != 0) | (rounds.if_missing[-1] != 0)
        is_used[:1] |= self.prior.has_vote
        numbers = [column for column, used in zip(rounds.columns, is_used, strict=True) if used]
        return numbers, [column for column, table in rounds.effects.items() if table[-1].any()]

    def to_dict(self) -> dict[str, Any]:
        """Return plain values and arrays. Their names are part of the guard's file format."""
        if self.rounds is None:
            return {}
        effects = [[column, table] for column, table in self.rounds.effects.items()]
        rounds = vars(self.rounds) | {"scaling": vars(self.rounds.scaling), "effects": effects}
        return {"prior": vars(self.prior), "rounds": rounds, "caps": self.caps}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Score:
        if not saved:
            return cls()
        rounds = Rounds(**saved["rounds"])
        scaling = Scaling(**saved["rounds"]["scaling"])
        rounds = replace(rounds, scaling=scaling, effects=dict(rounds.effects))
        return cls(Prior(**saved["prior"]), rounds, saved["caps"])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_dict, (self.to_dict(),)
