"""Spending labels: which rows may teach a score, and which then certify it.

A label that shaped a score cannot certify it. The functions here keep the two apart, and
docs/guard-method.md says why each way of doing so leaves the guarantee intact.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from solver._base.arrays import Floats
from solver._base.labels import Codes
from solver._learning.folds import RowIndices, Split
from solver.selective import Rule, RuleSet
from solver.selective._certifying import Attempt
from solver.selective._segments import attempt_rules
from solver.selective._targets import attempt_rule

# A larger share teaches a better score, and leaves fewer rows to certify it.
LEARNING_SHARE = 0.3
# Rows times risk is the number of errors that a rule may accept. With fewer than this, setting
# rows aside and sharing the error level cost more coverage than a learned score wins back.
_ERRORS_TO_LEARN = 80
# The part of the error level that tests the baseline. A larger part loses less where the
# challenger is no better, and gains less where it is.
_BASELINE_SHARE = 0.5

# Doubtful rows are revealed while their mean loss is this many times the target: a rule that few
# labels certify stops well before such rows. A lower figure teaches more, and caps the coverage.
_HOPELESS = 5
# The share of the rows that must be harmless, in a run, to end the revealing. They are lost.
_PATIENCE = 0.01
_MOST_REVEALED = 0.25


@dataclass(frozen=True)
class Verdict:
    """The rule to use. Both coverages are shares of the challenger's certifying rows."""

    #: A `Rule`, or a `RuleSet` if there are segments.
    rule: Any
    challenger_won: bool
    coverage: float
    baseline_coverage: float


def can_afford_learning(n_units: int, unit_risk: float) -> bool:
    """Whether this many independent rows or groups pay for a learned challenger.

    `unit_risk` is the target as a share of the losses' range. No loss may enter this choice.
    """
    return n_units * unit_risk >= _ERRORS_TO_LEARN


def split_rows(
    n_rows: int, share: float, rng: np.random.Generator, groups: Codes | None = None
) -> Split:
    """Return (learning rows, certifying rows): a random `share` of the groups, and the rest.

    The split is not stratified, so the certifying rows stay an independent sample.
    """
    unit = np.arange(n_rows) if groups is None else np.unique(groups, return_inverse=True)[1]
    n_units = int(unit.max()) + 1
    learns = rng.permutation(n_units)[unit] < round(share * n_units)
    return np.flatnonzero(learns), np.flatnonzero(~learns)


def revealed_from(uncertainty: Floats, unit_losses: Floats, unit_risk: float) -> float:
    """Return a score from which on the rows are so bad that their labels may teach for free.

    Labels are read from the most uncertain row down, a whole tie at a time, and the reading
    stops on what it has read alone. So the rows below the returned score are still an independent
    sample of the inputs below it, and can certify any rule that rejects all the others.
    """
    values, tie, counts = np.unique(-uncertainty, return_inverse=True, return_counts=True)
    hopeless = min(_HOPELESS * unit_risk, (1 + unit_risk) / 2)
    excess = np.cumsum(np.bincount(tie, unit_losses) - hopeless * counts)
    relief = np.maximum.accumulate(np.maximum(excess, 0)) - excess
    n_rows = len(uncertainty)
    stops = relief >= hopeless * _PATIENCE * n_rows
    stops |= np.cumsum(counts) >= _MOST_REVEALED * n_rows
    return float(-values[stops.argmax()])


def certify_wider(
    baseline: Floats,
    losses: Floats,
    challenger: Floats,
    certifying: RowIndices,
    *,
    rng: np.random.Generator,
    groups: Codes | None = None,
    by: Any = None,
    baseline_share: float = _BASELINE_SHARE,
    **test: Any,
) -> Verdict:
    """Certify the baseline on all rows and a challenger on some, and keep the wider rule.

    The two tests share the error level, so the guarantee holds for whichever is kept.

    Parameters
    ----------
    baseline, losses, groups, by : one entry for each row
        No label may have shaped the baseline. With `by`, the rule is a `RuleSet`.
    challenger : one score for each of the `certifying` rows
        Nothing of those rows, or of their groups, may have shaped it.
    baseline_share : float in (0, 1)
        The baseline's part of the error level. No loss may enter its choice.
    **test
        `risk`, `confidence`, and `max_loss` or `loss_values`, as for `rule_for_risk`.
    """

    def attempt(scores: Floats, rows: RowIndices | slice, share: float) -> Attempt[Any]:
        own_groups, own_by = (None if values is None else values[rows] for values in (groups, by))
        return attempt_for_risk(
            scores, losses[rows], groups=own_groups, by=own_by, rng=rng, share=share, **test
        )

    first = attempt(baseline, slice(None), baseline_share)
    second = attempt(challenger, certifying, 1 - baseline_share)
    segments = None if by is None else by[certifying]
    own = coverage_of(first.rule, baseline[certifying], segments)
    other = coverage_of(second.rule, challenger, segments)
    winner = second if other > own else first
    winner.warn()
    return Verdict(winner.rule, other > own, max(own, other), own)


def attempt_for_risk(
    uncertainty: Floats, losses: Floats, *, by: Any, rng: np.random.Generator, **options: Any
) -> Attempt[Any]:
    """Try for one rule, or with `by` for one in each segment. Only the result's `warn` warns."""
    if by is None:
        return attempt_rule(uncertainty, losses, random_state=rng, **options)
    return attempt_rules(uncertainty, losses, by=by, random_state=rng, **options)


def coverage_of(rule: Rule | RuleSet, uncertainty: Floats, by: Any) -> float:
    """Return the share of these rows that `rule` accepts."""
    if isinstance(rule, RuleSet):
        return float(rule.acceptance_probability(uncertainty, by).mean())
    return float(rule.acceptance_probability(uncertainty).mean())
