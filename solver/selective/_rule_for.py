"""The rule for a target risk, in all traffic or in each segment, a coverage or a reject cost."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from solver._base.arrays import LabelsLike, Seed, VectorLike, as_losses, as_number, as_weights
from solver._base.labels import encode_labels
from solver._base.lazy import computed_together
from solver.selective._p_values import LossValues
from solver.selective._ranking import as_scores
from solver.selective._rule import Rule, RuleSet
from solver.selective._target import Target


def rule_for_risk(
    uncertainty: VectorLike,
    losses: VectorLike,
    risk: float,
    *,
    confidence: float | None = 0.95,
    max_loss: float | None = None,
    loss_values: LossValues | None = None,
    groups: LabelsLike | None = None,
    sample_weight: VectorLike | None = None,
    random_state: Seed = 0,
) -> Rule:
    """Return the rule that accepts the most rows while their mean loss is at most `risk`.

    With probability `confidence`, the rule's true selective risk is at most `risk`, provided that
    the rows are independent draws from the data it will meet, and that neither the predictor nor
    the score was fitted or chosen on them. Rows that look like retries count once.

    Parameters
    ----------
    uncertainty : array-like of shape (n,)
        Higher means less trustworthy. +inf is never accepted, and NaN is an error.
    losses : array-like of shape (n,)
        The finite, non-negative loss of each prediction.
    risk : float, at least 0
        The target, in the unit of the losses: 0.02 is 2 % of errors.
    confidence : float in (0, 1) or None, default 0.95
        The probability with which the guarantee holds. On its own it declares that a loss can
        only be 0 or 1, and exact binomial tests apply. With None the target is met exactly on
        these rows, for any loss, and is missed on new data about half the time.
    max_loss : float, optional
        Declares that a loss can be anything in [0, `max_loss`]. It must be known beforehand:
        the largest loss in the sample is not a bound.
    loss_values : array-like, optional
        Instead of `max_loss`: every value that a loss can take, such as a cost matrix. Two
        distinct values get the exact binomial tests, and more get the bound for their range.
    groups : array-like of shape (n,), optional
        One label for each row, if rows are not independent: the patient, the user, the original
        of near-copies. Groups must be independent. The risk is then that of a random row of a
        new group, so groups count equally. A guarantee tests one random row of each.
    sample_weight : array-like of shape (n,), optional
        An integer weight equals repeating the row. Unequal weights need ``confidence=None``,
        since a heavy row is still only one piece of evidence.
    random_state : int, Generator, RandomState or None, default 0
        Draws the row of each group. Trying several and keeping the best voids the guarantee.

    Returns
    -------
    Rule
        With a guarantee it has a `certificate`, its threshold lies between two scores, and its
        `tie_probability` is 0.

    Warns
    -----
    UnmetTargetWarning
        If the rule rejects everything. The message says what could be reached.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> uncertainty = rng.random(5000)
    >>> errors = rng.random(5000) < 0.5 * uncertainty**4
    >>> rule = rule_for_risk(uncertainty, errors, 0.02)
    >>> rule.accept([0.1, 0.9]).tolist()
    [True, False]
    >>> print(str(rule.certificate).splitlines()[0])
    Certified: a selective risk of at most 2% with 95% confidence.
    """
    risk = as_number(risk, "risk")
    target = Target.of(risk=risk, confidence=confidence, max_loss=max_loss, loss_values=loss_values)
    return cast(Rule, _rule(target, uncertainty, losses, sample_weight, groups, None, random_state))


def rules_for_risk(
    uncertainty: VectorLike,
    losses: VectorLike,
    risk: float | Mapping[Any, float],
    *,
    by: LabelsLike,
    confidence: float | None = 0.95,
    max_loss: float | None = None,
    loss_values: LossValues | None = None,
    groups: LabelsLike | None = None,
    sample_weight: VectorLike | None = None,
    random_state: Seed = 0,
) -> RuleSet:
    """Return a rule for each segment that keeps its own selective risk at most `risk`.

    All segments hold at once with probability `confidence`. The error level is split
    evenly among the segments that have enough rows to pass, and the others are rejected.

    Parameters
    ----------
    uncertainty, losses : array-like of shape (n,)
        As in `rule_for_risk`.
    risk : float, or a dict of them
        One target for all, or each segment's own.
    by : array-like of shape (n,)
        Each row's segment. It must be known when deciding: a region, say, or the predicted label,
        which certifies precision. The true label is not.
    confidence, max_loss, loss_values, groups, sample_weight, random_state
        As in `rule_for_risk`. A group may span segments.

    Returns
    -------
    RuleSet

    Warns
    -----
    UnmetTargetWarning
        If a segment is rejected altogether. The message says how many rows a small one needs.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> uncertainty, region = rng.random(6000), rng.choice(["north", "south"], 6000)
    >>> errors = rng.random(6000) < np.where(region == "north", 0.1, 0.9) * uncertainty**3
    >>> rules = rules_for_risk(uncertainty, errors, 0.02, by=region)
    >>> rules.accept([0.6, 0.6], by=["north", "south"]).tolist()
    [True, False]
    """
    if by is None:
        raise TypeError("by must hold each row's segment. For a single rule, use rule_for_risk.")
    target = Target.of(
        risk=risk,
        confidence=confidence,
        max_loss=max_loss,
        loss_values=loss_values,
        has_segments=True,
    )
    return cast(
        RuleSet, _rule(target, uncertainty, losses, sample_weight, groups, by, random_state)
    )


def rule_for_coverage(
    uncertainty: VectorLike, coverage: float, *, sample_weight: VectorLike | None = None
) -> Rule:
    """Return the rule that accepts the share `coverage` of these rows, in expectation.

    Parameters
    ----------
    uncertainty : array-like of shape (n,)
        Higher means less trustworthy. +inf is never accepted, and NaN is an error.
    coverage : float in [0, 1]
        The share to accept.
    sample_weight : array-like of shape (n,), optional
        An integer weight equals repeating the row.

    Returns
    -------
    Rule

    Warns
    -----
    UnmetTargetWarning
        If too many scores are +inf. The rule then accepts all the others.

    Examples
    --------
    >>> rule_for_coverage([1, 2, 2, 3], 0.5)
    Rule(threshold=2.0, tie_probability=0.5)
    """
    target = Target.of(coverage=as_number(coverage, "coverage"))
    return cast(Rule, _rule(target, uncertainty, None, sample_weight))


def rule_for_cost(
    uncertainty: VectorLike,
    losses: VectorLike,
    cost: float,
    *,
    sample_weight: VectorLike | None = None,
) -> Rule:
    """Return the rule with the least mean loss on these rows, when a rejection costs `cost`.

    Of equally good rules, the one that accepts the most is returned.

    Parameters
    ----------
    uncertainty : array-like of shape (n,)
        Higher means less trustworthy. +inf is never accepted, and NaN is an error.
    losses : array-like of shape (n,)
        The finite, non-negative loss of each prediction.
    cost : float, at least 0
        The price of one rejection, in the unit of the losses.
    sample_weight : array-like of shape (n,), optional
        An integer weight equals repeating the row.

    Returns
    -------
    Rule
        Its `tie_probability` is 0: randomizing cannot lower the cost.

    Warns
    -----
    UnmetTargetWarning
        If the rule rejects everything, and the score looks like a certainty.

    Examples
    --------
    >>> rule_for_cost([1, 2, 3, 4], [0, 0, 1, 1], 0.3)
    Rule(threshold=3.0, tie_probability=0.0)
    """
    target = Target.of(cost=as_number(cost, "cost"))
    return cast(Rule, _rule(target, uncertainty, losses, sample_weight))


def _rule(
    target: Target,
    uncertainty: Any,
    losses: Any,
    sample_weight: Any,
    groups: Any = None,
    by: Any = None,
    random_state: Seed = 0,
) -> Rule | RuleSet:
    """Read a caller's rows, and set the rule on them."""
    uncertainty, losses, sample_weight, groups, by = computed_together(
        uncertainty=uncertainty, losses=losses, sample_weight=sample_weight, groups=groups, by=by
    ).values()
    scores = as_scores(uncertainty)
    n_rows = len(scores)
    found: Rule | RuleSet = target.rule(
        scores,
        as_losses(losses, length=n_rows) if target.coverage is None else np.zeros(n_rows),
        groups=None if groups is None else encode_labels(groups, "groups", n_rows)[1],
        by=by,
        sample_weight=as_weights(sample_weight, n_rows),
        random_state=random_state,
    )
    return found
