"""The rows on which a rule for a target risk is set, and the attempt to set it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar

import numpy as np

from solver._base.checks import Floats, as_losses, as_number
from solver._base.errors import warn
from solver._base.labels import Codes, encode_labels
from solver._base.seeds import as_generator, as_seed
from solver._base.types import LabelsLike, Seed, VectorLike
from solver.selective._certificate import RiskCertificate
from solver.selective._groups import one_row_per_group, shares_of_group
from solver.selective._guarantee import certified_rows
from solver.selective._p_values import LossRange, LossValues, declared_range
from solver.selective._ranking import Ranking, as_row_weights, as_scores
from solver.selective._rule import Rule, attach
from solver.selective._shortfall import explain_missed_risk, explain_uncertified_risk
from solver.selective._ties import threshold_between
from solver.selective._underflow import allows_underflow
from solver.selective._warnings import UnmetTargetWarning

T = TypeVar("T")


@dataclass(frozen=True)
class Attempt(Generic[T]):
    """A rule or a rule set and, if it falls short, a function that says why, which takes time."""

    rule: T
    explain: Callable[[], str] | None = None

    @allows_underflow
    def warn(self) -> None:
        if self.explain is not None:
            warn(self.explain(), UnmetTargetWarning)


@dataclass(frozen=True)
class Guarantee:
    """The terms on which rules are certified."""

    confidence: float
    losses: LossRange
    grouped: bool


@dataclass(frozen=True)
class Calibration:
    """A caller's checked rows, and which of them count."""

    scores: Floats
    losses: Floats
    weights: Floats | None
    guarantee: Guarantee | None
    #: With groups, a guarantee is tested on one row of each. Otherwise these are all the rows.
    rows: Codes

    @classmethod
    def of(
        cls,
        uncertainty: VectorLike,
        losses: VectorLike,
        *,
        confidence: float | None = None,
        max_loss: float | None = None,
        loss_values: LossValues | None = None,
        groups: LabelsLike | None = None,
        sample_weight: VectorLike | None = None,
        random_state: Seed = 0,
    ) -> Self:
        """Check the arguments of `rule_for_risk`."""
        as_seed(random_state)
        scores = as_scores(uncertainty)
        checked, rows = as_losses(losses, length=len(scores)), np.arange(len(scores))
        codes = None if groups is None else encode_labels(groups, "groups", len(scores))[1]
        if confidence is not None or max_loss is not None or loss_values is not None:
            possible = declared_range(checked, max_loss, loss_values)
        if confidence is None:
            weights = as_row_weights(sample_weight, len(scores))
            if codes is not None:
                weights = shares_of_group(codes) * (1.0 if weights is None else weights)
            return cls(scores, checked, weights, None, rows)
        confidence = as_number(confidence, "confidence", above=0, below=1)
        if sample_weight is not None:
            raise ValueError(
                "sample_weight cannot be used with confidence: a guarantee counts independent "
                "rows, and a row of weight 10 is not the evidence of 10 rows. Pass rows drawn as "
                "the traffic is, with groups= if some belong together, or leave out confidence."
            )
        if codes is not None:
            rows = one_row_per_group(codes, as_generator(random_state))
        return cls(scores, checked, None, Guarantee(confidence, possible, codes is not None), rows)

    def only(self, rows: Codes) -> Self:
        return replace(self, rows=rows)

    def ranking(self) -> Ranking:
        """Sort the rows that count and that a rule can accept."""
        weights = None if self.weights is None else self.weights[self.rows]
        return Ranking.sort(self.scores[self.rows], self.losses[self.rows], weights).acceptable()

    def attempt(self, risk: float, share: float) -> Attempt[Rule]:
        """Set the rule. A guarantee may spend this share of 1 - confidence, which can be none."""
        ranking, terms = self.ranking(), self.guarantee
        if terms is None:
            mass = ranking.mass_at_risk(risk)
            explain = None if mass else lambda: explain_missed_risk(ranking, risk)
            return Attempt(rule_accepting(ranking, mass), explain)
        level = share * (1 - terms.confidence)
        cut = certified_rows(ranking, terms.losses, risk, level) if level else 0
        certificate = RiskCertificate(
            risk=risk,
            confidence=terms.confidence,
            n_rows=len(self.rows),
            n_accepted=cut,
            observed_risk=float(ranking.expected_total(cut) / cut) if cut else None,
            test="binomial" if terms.losses.two_valued else "betting",
            min_loss=terms.losses.low,
            max_loss=terms.losses.high,
            grouped=terms.grouped,
            level=level,
        )
        rule = attach(certificate, Rule(threshold_between(ranking.scores, cut)))
        if cut:
            return Attempt(rule)
        return Attempt(rule, lambda: explain_uncertified_risk(ranking, terms.losses, certificate))


def rule_accepting(ranking: Ranking, mass: float) -> Rule:
    """Return the widest rule that accepts this mass of the rows, in expectation."""
    if mass == 0:
        return Rule(-math.inf)
    if mass >= ranking.mass:
        return Rule(math.inf)
    tie = int(np.searchsorted(ranking.masses, mass, side="right")) - 1
    below, through = ranking.masses[tie : tie + 2]
    return Rule(ranking.scores[ranking.cuts[tie]], (mass - below) / (through - below))
