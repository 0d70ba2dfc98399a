"""Choosing a guard's score and setting its rule. This file alone decides where each label goes.

With a guarantee, the plan follows from the number of rows, the kinds of input and the examples.
It never follows from the log's labels. docs/guard-method.md has the table and the proofs.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats
from solver._learning import spending
from solver._learning.folds import RowIndices, Split
from solver.guard._log import Schema
from solver.guard._scores import (
    CEILING,
    CappedVote,
    FixedVote,
    Learned,
    OwnDoubt,
    Reference,
    Score,
    first_guess,
)
from solver.guard._target import Target
from solver.guard._teaching import Labelled, Learner, learn_score, learn_vote_weight, sele_weights
from solver.selective import Rule, RuleSet, aurc
from solver.selective._rule import attach

#: The most rows that teach a score. They are stored, and more would add little.
MAX_LEARNING_ROWS = 10_000
_LEAST_ROWS_TO_SPLIT = 50
# Without a guarantee nothing is spent on testing, and this many errors pay for learning.
_ERRORS_TO_LEARN_FREELY = 100
# These two count in multiples of the fewest rows that can certify anything. Below the first,
# every row is needed for the test. Below the second, halving the level would cost up to 20 points.
_TO_REVEAL, _TO_SHARE_LEVEL = 4 / 3, 4.0
# A segment may be small however many rows there are, so there the doubt keeps most of the level.
_BASELINE_SHARE_BY_SEGMENT = 0.95


class Outcome(NamedTuple):
    score: Score
    rule: Rule | RuleSet
    #: Rows that shaped no score in the running, or all rows, and the winner's scores of them.
    rows: RowIndices
    uncertainty: Floats
    #: How many rows taught the challenger, whether or not it won.
    n_taught: int = 0
    #: The challenger, if it lost.
    loser: Score | None = None


@dataclass(frozen=True)
class Fitting:
    """One call of `Guard.fit`, with everything checked."""

    schema: Schema
    data: Labelled
    examples: Reference | None
    target: Target
    by: NDArray[Any] | None
    rng: np.random.Generator
    verbose: bool = False
    learner: Learner = sele_weights

    def run(self) -> Outcome:
        everything = np.arange(len(self.data.log))
        if self._can_learn():
            learning, certifying = self._split()
            return self._compete(self._learn(learning), certifying)
        vote = self.examples
        if vote is not None and vote.labels is not None and self._has_doubt:
            if self.target.confidence is None or self._evidence >= _TO_SHARE_LEVEL:
                return self._compete(FixedVote(vote, self.schema.has("certainty")), everything)
            if self._evidence >= _TO_REVEAL and self._can_reveal(vote.labels):
                return self._learn_from_doubtful_rows(vote)
        doubt = OwnDoubt()(self.data.log)
        return Outcome(OwnDoubt(), self._rule(doubt, everything), everything, doubt)

    @property
    def n_units(self) -> int:
        groups = self.data.groups
        return len(self.data.log) if groups is None else int(groups.max()) + 1

    @property
    def _has_doubt(self) -> bool:
        return self.schema.classes is not None or self.schema.has("certainty")

    @property
    def _evidence(self) -> float:
        assert self.target.confidence is not None
        return self.n_units * self.target.unit_risk / -math.log1p(-self.target.confidence)

    def _can_learn(self) -> bool:
        has_signals = self.schema.has("embeddings") or self.schema.has("features")
        if not has_signals or self.n_units < _LEAST_ROWS_TO_SPLIT:
            return False
        if not self._has_doubt:
            return True
        if self.target.confidence is None:
            return bool(np.count_nonzero(self.data.losses) >= _ERRORS_TO_LEARN_FREELY)
        return spending.can_afford_learning(self.n_units, self.target.unit_risk)

    def _can_reveal(self, voters: tuple[Any, ...]) -> bool:
        """Revealing needs independent rows. With no second rule, it also needs a sound vote."""
        classes = self.schema.classes
        is_plain = self.data.groups is None and self.by is None
        return is_plain and classes is not None and set(classes) <= set(voters)

    def _split(self) -> Split:
        n_rows = len(self.data.log)
        learning, certifying = spending.split_rows(
            n_rows, self._learning_share(), self.rng, self.data.groups
        )
        if len(learning) > MAX_LEARNING_ROWS:  # Large groups. Their other rows serve nothing.
            learning = np.sort(self.rng.choice(learning, MAX_LEARNING_ROWS, replace=False))
        return learning, certifying

    def _learning_share(self) -> float:
        return min(spending.LEARNING_SHARE, MAX_LEARNING_ROWS / self.n_units)

    def _learn(self, learning: RowIndices) -> Learned:
        rows, has_certainty = self.data.take(learning), self.schema.has("certainty")
        return learn_score(rows, self.examples, has_certainty, self.learner, self.rng, self.verbose)

    def _compete(self, challenger: Score, certifying: RowIndices) -> Outcome:
        """Keep the better of the doubt on all rows and `challenger` on the certifying ones."""
        data, everything = self.data, np.arange(len(self.data.log))
        doubt = OwnDoubt()(data.log)
        scores = challenger(data.log.take(certifying), self.verbose)
        if self.target.confidence is None:
            losses = data.losses[certifying]
            won = aurc(scores, losses) < aurc(doubt[certifying], losses)
            rule = self._rule(scores, certifying) if won else self._rule(doubt, everything)
        else:
            options = {"groups": data.groups, "by": self.by, "rng": self.rng, **self.target.test}
            if self.by is not None:
                options["baseline_share"] = _BASELINE_SHARE_BY_SEGMENT
            verdict = spending.certify_wider(doubt, data.losses, scores, certifying, **options)
            won, rule = verdict.challenger_won, verdict.rule
        n_taught = len(everything) - len(certifying)
        if won:
            return Outcome(challenger, rule, certifying, scores, n_taught)
        return Outcome(OwnDoubt(), rule, certifying, doubt[certifying], n_taught, challenger)

    def _learn_from_doubtful_rows(self, examples: Reference) -> Outcome:
        """Weigh the vote on rows too bad to accept, and spend the whole level on the others."""
        log, everything = self.data.log, np.arange(len(self.data.log))
        vote = examples.signals(log, self.verbose)[:, 0]
        guess = first_guess(log.doubt, vote)
        losses = self.data.losses / self.target.largest_loss
        cap = spending.revealed_from(guess, losses, self.target.unit_risk)
        revealed = guess >= cap
        weight = learn_vote_weight(log.doubt[revealed], vote[revealed], losses[revealed])
        score = CappedVote(examples, weight, cap)
        scores = score.of(log.doubt, vote)
        # A test never reads a row at +inf. The ceiling then rejects the same inputs as +inf did.
        rule = self._rule(np.where(revealed, np.inf, scores), everything)
        assert isinstance(rule, Rule) and rule.certificate is not None  # noqa: PT018
        capped = attach(rule.certificate, Rule(min(rule.threshold, CEILING)))
        return Outcome(score, capped, everything, scores, int(revealed.sum()))

    def _rule(self, uncertainty: Floats, rows: RowIndices) -> Rule | RuleSet:
        groups, by = (None if v is None else v[rows] for v in (self.data.groups, self.by))
        return self.target.rule(uncertainty, self.data.losses[rows], groups, by, self.rng)
