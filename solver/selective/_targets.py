"""The rule for a target risk, a target coverage or a reject cost."""

import math
import warnings
from typing import Any

import numpy as np

from solver._base.checks import Floats, as_losses, as_number, caller_level
from solver.selective._guarantee import certified_rows
from solver.selective._p_values import declared_range
from solver.selective._ranking import ROUNDING, Ranking, as_scores, rows_at_coverage
from solver.selective._rule import Rule
from solver.selective._shortfall import explain_missed_risk, explain_uncertified_risk
from solver.selective._warnings import UnmetTargetWarning


def rule_for_risk(
    uncertainty: Any,
    losses: Any,
    risk: float,
    *,
    confidence: float | None = None,
    max_loss: float | None = None,
    loss_values: Any = None,
) -> Rule:
    """Return the rule that accepts the most rows while their mean loss is at most `risk`.

    Without `confidence` the target is met exactly on these rows, and missed on new data about
    half the time. With it, the rule's true selective risk is at most `risk` with that
    probability, provided that the rows are independent draws from the data it will meet, and
    that neither the predictor nor the score was fitted or chosen on them.

    Parameters
    ----------
    uncertainty : array-like of shape (n,)
        Higher means less trustworthy. +inf is never accepted, and NaN is an error.
    losses : array-like of shape (n,)
        The finite, non-negative loss of each prediction.
    risk : float, at least 0
        The target, in the unit of the losses: 0.02 is 2 % of errors.
    confidence : float in (0, 1), optional
        The probability with which the guarantee holds, such as 0.95. On its own it declares
        that a loss can only be 0 or 1, and exact binomial tests apply.
    max_loss : float, optional
        Declares that a loss can be anything in [0, `max_loss`]. It must be known beforehand:
        the largest loss in the sample is not a bound.
    loss_values : array-like, optional
        Instead of `max_loss`: every value that a loss can take, such as a cost matrix. Two
        distinct values get the exact binomial tests, and more get the bound for their range.

    Returns
    -------
    Rule
        With `confidence`, its threshold lies between two scores and its `tie_probability` is 0.

    Warns
    -----
    UnmetTargetWarning
        If the rule rejects everything. The message says what could be reached.
    """
    risk = as_number(risk, "risk", at_least=0)
    ranking = Ranking.of(uncertainty, losses).acceptable()
    if confidence is not None or max_loss is not None or loss_values is not None:
        possible = declared_range(as_losses(losses), max_loss, loss_values)
    if confidence is None:
        rows = ranking.rows_at_risk(risk)
        if rows == 0:
            _warn(explain_missed_risk(ranking, risk))
        return _rule_accepting(ranking.scores, rows)
    confidence = as_number(confidence, "confidence", above=0, below=1)
    cut = certified_rows(ranking, possible, risk, confidence)
    if cut == 0:
        _warn(explain_uncertified_risk(ranking, possible, risk, confidence))
    return _rule_between(ranking.scores, cut)


def rule_for_coverage(uncertainty: Any, coverage: float) -> Rule:
    """Return the rule that accepts the share `coverage` of these rows, in expectation.

    Parameters
    ----------
    uncertainty : array-like of shape (n,)
        Higher means less trustworthy. +inf is never accepted, and NaN is an error.
    coverage : float in [0, 1]

    Returns
    -------
    Rule

    Warns
    -----
    UnmetTargetWarning
        If too many scores are +inf. The rule then accepts all the others.
    """
    coverage = as_number(coverage, "coverage", at_least=0, at_most=1)
    scores = np.sort(as_scores(uncertainty))
    rows = rows_at_coverage(coverage, len(scores))
    acceptable = int(np.searchsorted(scores, np.inf))
    if rows > acceptable:
        _warn(
            f"coverage={coverage:g} cannot be met: the uncertainty of {len(scores) - acceptable:,} "
            f"of the {len(scores):,} rows is +inf, which is never accepted. The rule accepts all "
            f"the others, a coverage of {acceptable / len(scores):g}."
        )
    return _rule_accepting(scores[:acceptable], rows)


def rule_for_cost(uncertainty: Any, losses: Any, cost: float) -> Rule:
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

    Returns
    -------
    Rule
        Its `tie_probability` is 0: randomizing cannot lower the cost.
    """
    cost = as_number(cost, "cost", at_least=0)
    ranking = Ranking.of(uncertainty, losses).acceptable()
    if cost >= ranking.losses.max(initial=0.0):
        return Rule(math.inf)
    prices = ranking.totals + cost * (len(ranking) - ranking.cuts)
    cheapest = np.flatnonzero(prices <= prices.min() * (1 + ROUNDING))
    return _rule_accepting(ranking.scores, ranking.cuts[cheapest[-1]])


def _rule_accepting(ascending: Floats, rows: float) -> Rule:
    """Return the widest rule that accepts `rows` of these scores, in expectation."""
    if rows == 0:
        return Rule(-math.inf)
    if rows >= len(ascending):
        return Rule(math.inf)
    threshold = ascending[int(rows)]
    below = np.searchsorted(ascending, threshold, side="left")
    through = np.searchsorted(ascending, threshold, side="right")
    return Rule(threshold, (rows - below) / (through - below))


def _rule_between(ascending: Floats, cut: int) -> Rule:
    """Return the rule halfway between the last accepted score and the first rejected one.

    A threshold on a score would let the last bit of its next computation decide a whole tie.
    """
    if 0 < cut < len(ascending):
        middle = ascending[cut - 1] / 2 + ascending[cut] / 2
        if middle > ascending[cut - 1]:
            return Rule(middle)
    return _rule_accepting(ascending, cut)


def _warn(message: str) -> None:
    warnings.warn(message, UnmetTargetWarning, stacklevel=caller_level())
