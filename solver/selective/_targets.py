"""The rule for a target risk, a target coverage or a reject cost."""

import math
from typing import Any

import numpy as np

from solver._base.arrays import LabelsLike, Seed, VectorLike, as_number
from solver._base.errors import warn
from solver.selective._certifying import Attempt, Calibration, rule_accepting, sign_hint
from solver.selective._p_values import LossValues
from solver.selective._ranking import ROUNDING, Ranking, allows_underflow, as_scores
from solver.selective._rule import Rule, UnmetTargetWarning


def rule_for_risk(
    uncertainty: VectorLike,
    losses: VectorLike,
    risk: float,
    *,
    confidence: float | None = None,
    max_loss: float | None = None,
    loss_values: LossValues | None = None,
    groups: LabelsLike | None = None,
    sample_weight: VectorLike | None = None,
    random_state: Seed = 0,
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
    groups : array-like of shape (n,), optional
        One label for each row, if rows are not independent: the patient, the user, the original
        of near-copies. Groups must be independent. The risk is then that of a random row of a
        new group, so groups count equally. A guarantee tests one random row of each.
    sample_weight : array-like of shape (n,), optional
        An integer weight equals repeating the row. Weights are refused with `confidence`, since
        a heavy row is still only one piece of evidence.
    random_state : int, Generator, RandomState or None, default 0
        Draws the row of each group. Trying several and keeping the best voids the guarantee.

    Returns
    -------
    Rule
        With `confidence` it has a `certificate`, its threshold lies between two scores, and its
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
    >>> rule = rule_for_risk(uncertainty, errors, 0.02, confidence=0.95)
    >>> rule.accept([0.1, 0.9]).tolist()
    [True, False]
    >>> print(str(rule.certificate).splitlines()[0])
    Certified: a selective risk of at most 2% with 95% confidence.
    """
    attempt = attempt_rule(
        uncertainty,
        losses,
        risk,
        confidence=confidence,
        max_loss=max_loss,
        loss_values=loss_values,
        groups=groups,
        sample_weight=sample_weight,
        random_state=random_state,
    )
    attempt.warn()
    return attempt.rule


@allows_underflow
def attempt_rule(
    uncertainty: VectorLike, losses: VectorLike, risk: float, *, share: float = 1.0, **options: Any
) -> Attempt[Rule]:
    """Do what `rule_for_risk` does with this share of 1 - confidence, and do not warn.

    The certificate states the full confidence, which is true if the shares of all the rules that
    the caller chooses among add up to at most 1.
    """
    risk = as_number(risk, "risk", at_least=0)
    return Calibration.of(uncertainty, losses, **options).attempt(risk, share)


@allows_underflow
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
    coverage = as_number(coverage, "coverage", at_least=0, at_most=1)
    scores = as_scores(uncertainty)
    ranking = Ranking.of(scores, np.zeros(len(scores)), sample_weight)
    acceptable, mass = ranking.acceptable(), ranking.mass_at_coverage(coverage)
    if mass > acceptable.mass:
        warn(
            f"coverage={coverage:g} cannot be met: the uncertainty of "
            f"{len(ranking) - len(acceptable):,} of the {len(ranking):,} rows is +inf, which is "
            "never accepted. The rule accepts all the others, a coverage of "
            f"{acceptable.mass / ranking.mass:g}.",
            UnmetTargetWarning,
        )
    return rule_accepting(acceptable, mass)


@allows_underflow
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
    cost = as_number(cost, "cost", at_least=0)
    ranking = Ranking.of(uncertainty, losses, sample_weight).acceptable()
    if cost >= ranking.losses.max(initial=0.0):
        return Rule(math.inf)
    prices = ranking.totals + cost * (ranking.mass - ranking.masses)
    cheapest = np.flatnonzero(prices <= prices.min() * (1 + ROUNDING))[-1]
    if cheapest == 0 and (hint := sign_hint(ranking)):
        warn(f"The cheapest rule for cost={cost:g} rejects everything.{hint}", UnmetTargetWarning)
    return rule_accepting(ranking, ranking.masses[cheapest])
