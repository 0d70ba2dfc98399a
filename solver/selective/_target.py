"""What a caller asks of a rule: a risk, a coverage or a reject cost, and the rule that gives it.

Other packages reach the private parts of `selective` through this module alone, by the names in
`__all__`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from solver._base.arrays import Floats, Seed, as_array, as_losses, as_number, as_seed
from solver._base.errors import warn
from solver._base.labels import Codes, encode_labels, match_labels
from solver.selective._certifying import Evidence, snap_to_threshold
from solver.selective._draws import (
    find_copies,
    first_of_each,
    one_row_per_group,
    rows_by_code,
    shares_of_group,
    shuffled,
)
from solver.selective._p_values import ERRORS, LossRange, LossValues, refuse_losses
from solver.selective._ranking import Ranking, allows_underflow, as_row_weights
from solver.selective._rule import (
    RiskCertificate,
    Rule,
    RuleSet,
    UnmetTargetWarning,
    exact_percent,
    is_rate,
    percent,
    risk_text,
    rule_from_dict,
    with_certificate,
)
from solver.selective._shortfall import (
    check_certainty,
    explain_missed_risk,
    explain_rejected_segments,
    explain_uncertified_risk,
    sign_hint,
)

__all__ = [
    "Target",
    "allows_underflow",
    "check_certainty",
    "coverage_of",
    "exact_percent",
    "find_copies",
    "first_of_each",
    "is_rate",
    "percent",
    "risk_text",
    "rule_from_dict",
    "shuffled",
    "snap_to_threshold",
]


@dataclass(frozen=True)
class Target:
    """Exactly one of `risk`, `coverage` and `cost`. Only a risk has a `confidence`."""

    risk: float | dict[Any, float] | None
    coverage: float | None
    cost: float | None
    confidence: float | None
    max_loss: float | None
    loss_values: tuple[float, ...] | None

    @classmethod
    def of(
        cls,
        *,
        risk: float | Mapping[Any, float] | None = None,
        coverage: float | None = None,
        cost: float | None = None,
        confidence: float | None = 0.95,
        max_loss: float | None = None,
        loss_values: LossValues | None = None,
        has_segments: bool = False,
    ) -> Self:
        """Check a caller's arguments, so that a bad one fails before any work."""
        given = {"risk": risk, "coverage": coverage, "cost": cost}
        chosen = [name for name, value in given.items() if value is not None]
        if len(chosen) != 1:
            found = f"not {' and '.join(chosen)}" if chosen else "such as risk=0.02"
            raise ValueError(f"give one of risk, coverage and cost, {found}")
        if has_segments and risk is None:
            raise ValueError(f"by needs a target risk, and cannot be given with {chosen[0]}")
        if max_loss is not None and loss_values is not None:
            raise ValueError("give max_loss or loss_values, not both")

        def number(value: float | None, name: str, **bounds: float) -> float | None:
            return None if value is None else as_number(value, name, **bounds)

        confidence = number(confidence, "confidence", above=0, below=1)
        return cls(
            None if risk is None else _as_risks(risk, has_segments),
            number(coverage, "coverage", at_least=0, at_most=1),
            number(cost, "cost", at_least=0),
            None if risk is None else confidence,
            number(max_loss, "max_loss", above=0),
            None if loss_values is None else _as_loss_values(loss_values),
        )

    @property
    def name(self) -> str:
        return "risk" if self.risk is not None else "coverage" if self.cost is None else "cost"

    @property
    def possible(self) -> LossRange:
        """The declared losses. The sample never chooses them: it may hide a rare large one."""
        if (values := self.loss_values) is not None:
            return LossRange(values[0], values[-1], two_valued=len(values) <= 2)
        return ERRORS if self.max_loss is None else LossRange(0.0, self.max_loss, two_valued=False)

    @property
    def largest_loss(self) -> float:
        return self.possible.high

    @property
    def unit_risk(self) -> float:
        """The strictest target risk, as a share of the range of the losses."""
        return min(max(float(self.possible.to_unit(min(self._risks))), 0.0), 1.0)

    def check(self, losses: Floats, sample_weight: Floats | None = None) -> None:
        """Refuse losses and weights that do not fit the target. A loss of NaN is no label."""
        known = (
            np.where(np.isnan(losses), self.possible.low, losses)
            if np.isnan(losses).any()
            else losses
        )
        is_declared = self.max_loss is not None or self.loss_values is not None
        if self.loss_values is not None:
            refuse_losses(known, ~np.isin(known, self.loss_values), "among loss_values")
        elif self.max_loss is not None:
            refuse_losses(known, known > self.max_loss, f"at most max_loss={self.max_loss!r}")
        elif self.confidence is not None:
            refuse_losses(
                known,
                (known != 0) & (known != 1),
                "0 or 1 for a guarantee, unless max_loss bounds them",
                ". Pass the largest loss that can ever occur as max_loss, or confidence=None to "
                "meet the risk on these rows only.",
            )
        if is_declared or self.confidence is not None or _are_errors(known):
            # A risk of 1 for errors means 1 %. One segment among others may well have no limit.
            risk, high = max(self._risks, default=0.0), self.largest_loss
            if risk > high or (self.risk == 1 and self.possible == ERRORS):
                raise ValueError(
                    f"risk={risk:g} sets no limit, since the largest loss is {high:g}. It is in "
                    "the unit of the losses, so 2 % of errors is risk=0.02. If a loss can be "
                    "larger, declare that as max_loss."
                )
        if self.confidence is not None and sample_weight is not None and np.ptp(sample_weight) > 0:
            raise ValueError(
                "sample_weight cannot be used for a guarantee, which counts independent rows: a "
                "row of weight 10 is not the evidence of 10 rows. Pass rows drawn as the traffic "
                "is, with groups= if some belong together, or confidence=None for no guarantee."
            )

    @allows_underflow
    def rule(
        self,
        uncertainty: Floats,
        losses: Floats,
        *,
        groups: Codes | None = None,
        by: Any = None,
        sample_weight: Floats | None = None,
        random_state: Seed = 0,
        tested: Codes | None = None,
        copies: Codes | None = None,
        capped: bool = False,
        whole_ties: bool = False,
        quiet: bool = False,
    ) -> Any:
        """Return the `Rule` for this traffic, or with `by` the `RuleSet`.

        Parameters
        ----------
        uncertainty, losses, groups, by, sample_weight, random_state
            As in `rules_for_risk`, but already read. A loss of NaN is no label: such a row counts
            only towards the coverage.
        tested : indices, optional
            One row of each group, if the caller has drawn them.
        copies : codes, optional
            From `find_copies`, in place of a search in the scores. A row with the code -1 has a
            copy that shaped the score, so it is no evidence if the two are one request.
        capped : bool
            Accept no score above the highest labelled one of its segment.
        whole_ties : bool
            Toss no coins: a coverage takes all of the tie at its threshold, and a risk none.
        quiet : bool
            Do not warn if the target is not met.
        """
        as_seed(random_state)
        self.check(losses, sample_weight)
        risks, segments = self._risks_by_segment(by, len(losses))
        members = [slice(None)] if by is None else rows_by_code(segments, len(risks))
        parts: Any
        needed: dict[Any, int] = {}
        if self.confidence is None:
            parts = self._rankings(uncertainty, losses, groups, sample_weight, members)
            fitted = zip(parts, risks.values(), strict=True)
            rules = [self._best_rule(*each, capped, whole_ties) for each in fitted]
        else:
            whole = _evidence(uncertainty, losses, segments, groups, tested, copies, random_state)
            parts = [whole.take(rows) for rows in members]
            rules, needed = self._certified(parts, risks, groups is not None, capped, by is None)
        found = rules[0] if by is None else RuleSet(dict(zip(risks, rules, strict=True)), needed)
        if not quiet and (message := self._shortfall(found, parts[0], uncertainty, losses, groups)):
            warn(message, UnmetTargetWarning)
        return found

    @property
    def _risks(self) -> list[float]:
        if isinstance(self.risk, dict):
            return list(self.risk.values())
        return [] if self.risk is None else [self.risk]

    def _risks_by_segment(self, by: Any, n_rows: int) -> tuple[dict[Any, Any], Codes]:
        """Return each segment's target, and each row's index into them."""
        if by is None:
            return {None: self.risk}, np.zeros(n_rows, dtype=np.intp)
        names, codes = encode_labels(by, "by", n_rows)
        if not isinstance(self.risk, dict):
            return dict.fromkeys(names, self.risk), codes
        # A segment with a target and no rows is kept, and reported as too small.
        found = match_labels(names, list(self.risk), "by")
        if found.min() < 0:
            raise ValueError(
                f"risk has no target for the segment {names[found.argmin()]!r} of by. It has keys "
                f"such as {list(self.risk)[:3]}."
            )
        return self.risk, found[codes]

    def _rankings(
        self,
        scores: Floats,
        losses: Floats,
        groups: Codes | None,
        weights: Floats | None,
        members: list[Any],
    ) -> list[Ranking]:
        """Sort each segment's rows, for a rule without a guarantee. Groups count equally."""
        weights = as_row_weights(weights, len(scores))
        if groups is not None:
            weights = shares_of_group(groups) * (1.0 if weights is None else weights)
        if self.coverage is not None:
            losses = np.zeros(len(scores))
        elif (unlabelled := np.isnan(losses)).any():
            weights = np.where(unlabelled, 0.0, 1.0 if weights is None else weights)
        return [
            Ranking.sort(scores[rows], losses[rows], None if weights is None else weights[rows])
            for rows in members
        ]

    def _best_rule(self, whole: Ranking, risk: float, capped: bool, whole_ties: bool) -> Rule:
        """Return the widest rule that meets the target on these very rows, in expectation."""
        ranking = whole.acceptable()
        if self.coverage is not None:
            mass = whole.mass_at_coverage(self.coverage)
        else:
            mass = ranking.mass_at_risk(risk) if self.cost is None else ranking.cheapest(self.cost)
        if mass == 0:
            return Rule(-math.inf)
        if mass >= ranking.mass:
            return Rule(_highest_threshold(ranking, capped))
        tie = int(np.searchsorted(ranking.masses, mass, side="right")) - 1
        below, through = ranking.masses[tie : tie + 2]
        chance = (mass - below) / (through - below)
        if whole_ties:
            chance = float(chance > 0 and self.coverage is not None)
        return Rule(ranking.scores[ranking.cuts[tie]], chance)

    def _certified(
        self,
        parts: list[Evidence],
        risks: dict[Any, float],
        grouped: bool,
        capped: bool,
        is_single: bool,
    ) -> tuple[list[Rule], dict[Any, int]]:
        """Return each segment's rule, and the rows needed by those that are too small to test."""
        assert self.confidence is not None
        possible, level = self.possible, 1 - self.confidence
        counts = {name: len(part.ranking) for name, part in zip(risks, parts, strict=True)}
        too_small = {} if is_single else _too_small(counts, risks, possible, level)
        rules = []
        for (name, risk), part in zip(risks.items(), parts, strict=True):
            share = 0.0 if name in too_small else level / (len(parts) - len(too_small))
            threshold = part.threshold(possible, risk, share)
            threshold = min(threshold, _highest_threshold(part.ranking, capped))
            certificate = RiskCertificate(
                risk=risk,
                confidence=self.confidence,
                test="binomial" if possible.two_valued else "betting",
                min_loss=possible.low,
                max_loss=possible.high,
                grouped=grouped,
                level=share,
                **part.figures(threshold),
            )
            rules.append(with_certificate(Rule(threshold), certificate))
        return rules, {name: int(rows) for name, rows in too_small.items() if math.isfinite(rows)}

    def _shortfall(
        self, rule: Rule | RuleSet, part: Any, scores: Floats, losses: Floats, groups: Codes | None
    ) -> str | None:
        """Say how the rule falls short, if it does. `part` is what a single rule was set on."""
        if self.coverage is not None:
            acceptable = part.acceptable()
            if part.mass_at_coverage(self.coverage) <= acceptable.mass:
                return None
            return (
                f"coverage={self.coverage:g} cannot be met: the uncertainty of "
                f"{len(part) - len(acceptable):,} of the {len(part):,} rows is +inf, which is "
                "never accepted. The rule accepts all the others, a coverage of "
                f"{acceptable.mass / part.mass:g}."
            )
        rules = rule.rules if isinstance(rule, RuleSet) else {None: rule}
        rejected = [name for name, each in rules.items() if each == Rule(-math.inf)]
        if not rejected:
            return None
        hint = sign_hint(scores, losses, groups)
        if isinstance(rule, RuleSet):
            return explain_rejected_segments(rule, rejected) + hint
        if rule.certificate is not None:
            return explain_uncertified_risk(part, self.possible, rule.certificate) + hint
        if isinstance(self.risk, float):
            return explain_missed_risk(part.acceptable(), self.risk) + hint
        return hint and f"The cheapest rule for cost={self.cost:g} rejects everything.{hint}"


def coverage_of(rule: Rule | RuleSet, uncertainty: Floats, by: Any = None) -> float:
    """Return the share of these rows that `rule` accepts."""
    if isinstance(rule, RuleSet):
        return float(rule.acceptance_probability(uncertainty, by).mean())
    return float(rule.acceptance_probability(uncertainty).mean())


def _evidence(
    scores: Floats,
    losses: Floats,
    segments: Codes,
    groups: Codes | None,
    tested: Codes | None,
    copies: Codes | None,
    random_state: Seed,
) -> Evidence:
    """Draw one row of each group, whatever its segment or label, and then one of each retry."""
    is_shared = groups is not None and np.bincount(groups).max() > 1
    if tested is None and groups is not None and is_shared:
        tested = one_row_per_group([scores, segments], losses, groups, random_state)
    rows = slice(None) if tested is None else tested
    drawn, distinct = np.zeros(len(scores), dtype=bool), None
    drawn[rows] = True
    inputs, known = [scores[rows], segments[rows]], losses[rows]
    # The caller's codes may stand for copies within groups, of which the draw has left one.
    codes = find_copies(inputs, known) if copies is None or groups is not None else copies[rows]
    if codes is None and copies is not None and (copies[rows] < 0).any():
        codes = np.arange(len(known))
    if codes is not None:
        counted = np.flatnonzero(~np.isnan(known) & (copies is None or copies[rows] >= 0))
        inputs, distinct = [column[counted] for column in inputs], np.zeros_like(drawn)
        if len(counted):
            kept = one_row_per_group(inputs, known[counted], codes[counted], random_state)
            distinct[np.arange(len(scores))[rows][counted[kept]]] = True
    if groups is None or not is_shared:
        return Evidence(scores, losses, drawn, distinct, None, None)
    return Evidence(scores, losses, drawn, distinct, groups, shares_of_group(groups))


def _too_small(
    counts: dict[Any, int], risks: dict[Any, float], possible: LossRange, level: float
) -> dict[Any, float]:
    """Return the rows needed by each segment that gets no part of the level.

    As many segments are tested as could pass with an even part each. Only counts decide this.
    """

    def needed(name: Any, n_tested: int) -> float:
        return possible.rows_needed(risks[name], level / n_tested)

    ranked = sorted(counts, key=lambda name: possible.log_p_floor(counts[name], risks[name]))
    n_tested = sum(counts[name] >= needed(name, place) for place, name in enumerate(ranked, 1))
    return {name: needed(name, n_tested + 1) for name in ranked[n_tested:]}


def _highest_threshold(ranking: Ranking, capped: bool) -> float:
    return math.nextafter(ranking.scores.max(initial=-math.inf), math.inf) if capped else math.inf


def _are_errors(losses: Floats) -> bool:
    return bool(losses.any() and np.isin(losses, (0, 1)).all())


def _as_risks(risk: Any, has_segments: bool) -> float | dict[Any, float]:
    if not hasattr(risk, "items"):
        return as_number(risk, "risk", at_least=0)
    if not has_segments or len(risk) == 0:
        raise ValueError("risk can be a mapping only with by, and needs a target for each segment")
    risks = {name: as_number(value, f"risk[{name!r}]", at_least=0) for name, value in risk.items()}
    return {name: risks[name] for name in encode_labels(list(risks), "risk")[0]}


def _as_loss_values(values: LossValues) -> tuple[float, ...]:
    array = as_array(list(values) if isinstance(values, Set) else values, "loss_values")
    return tuple(np.unique(as_losses(array.ravel(), "loss_values")).tolist())
