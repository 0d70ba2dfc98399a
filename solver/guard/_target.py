"""What the caller asks of a guard's rule: a risk, a coverage or a reject cost."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from solver._base.arrays import Floats, as_number
from solver._base.labels import Codes
from solver._learning.spending import attempt_for_risk
from solver.selective import Rule, RuleSet, rule_for_cost, rule_for_coverage
from solver.selective._p_values import declared_range


@dataclass(frozen=True)
class Target:
    """Exactly one of `risk`, `coverage` and `cost`. Only a risk has a `confidence`."""

    risk: float | Mapping[Any, float] | None
    coverage: float | None
    cost: float | None
    confidence: float | None
    max_loss: float | None

    @classmethod
    def of(cls, given: dict[str, Any], has_segments: bool) -> "Target":
        """Check the arguments of these names, so that a bad one fails before any work."""
        chosen = [name for name in ("risk", "coverage", "cost") if given[name] is not None]
        if len(chosen) != 1:
            found = f"not {' and '.join(chosen)}" if chosen else "such as risk=0.02"
            raise ValueError(f"give one of risk, coverage and cost, {found}")
        if has_segments and chosen != ["risk"]:
            raise ValueError(f"by needs a target risk, and cannot be given with {chosen[0]}")

        def number(name: str, **bounds: float) -> float | None:
            return None if given[name] is None else as_number(given[name], name, **bounds)

        confidence = number("confidence", above=0, below=1)
        return cls(
            _as_risks(given["risk"], has_segments) if chosen == ["risk"] else None,
            number("coverage", at_least=0, at_most=1),
            number("cost", at_least=0),
            confidence if chosen == ["risk"] else None,
            number("max_loss", above=0),
        )

    @property
    def largest_loss(self) -> float:
        return self.max_loss or 1.0

    @property
    def unit_risk(self) -> float:
        """The strictest target risk, as a share of the largest loss."""
        assert self.risk is not None
        risks = self.risk.values() if isinstance(self.risk, Mapping) else [self.risk]
        return min(min(risks) / self.largest_loss, 1.0)

    @property
    def test(self) -> dict[str, Any]:
        """The keywords of `rule_for_risk`."""
        return {"risk": self.risk, "confidence": self.confidence, "max_loss": self.max_loss}

    def check_losses(self, losses: Floats) -> None:
        """Refuse losses outside their declared range, in whichever rows they are."""
        if self.confidence is None and self.max_loss is None:
            return
        if self.max_loss is None and (odd := np.flatnonzero((losses != 0) & (losses != 1))).size:
            raise ValueError(
                f"losses must be 0 or 1 for a guarantee, but row {odd[0]} is {losses[odd[0]]:g}. "
                "Declare the largest loss that can ever occur as max_loss, or set confidence=None."
            )
        declared_range(losses, self.max_loss, None)
        if isinstance(self.risk, float) and self.risk > self.largest_loss:
            raise ValueError(
                f"risk={self.risk:g} exceeds the largest loss, {self.largest_loss:g}. It is in the "
                "unit of the losses, so 2 % of errors is risk=0.02."
            )

    def rule(
        self,
        uncertainty: Floats,
        losses: Floats,
        groups: Codes | None,
        by: Any,
        rng: np.random.Generator,
    ) -> Rule | RuleSet:
        """Return the rule for these rows. It tosses no coins, so a row's decision never varies."""
        if self.coverage is not None:
            rule = rule_for_coverage(uncertainty, self.coverage)
            return Rule(rule.threshold, float(rule.tie_probability > 0))
        if self.cost is not None:
            return rule_for_cost(uncertainty, losses, self.cost)
        attempt = attempt_for_risk(uncertainty, losses, groups=groups, by=by, rng=rng, **self.test)
        attempt.warn()
        found: Rule | RuleSet = attempt.rule
        if self.confidence is not None:
            return found
        if isinstance(found, Rule):
            return Rule(found.threshold)
        return RuleSet({segment: Rule(rule.threshold) for segment, rule in found.rules.items()})


def _as_risks(risk: Any, has_segments: bool) -> float | dict[Any, float]:
    if not hasattr(risk, "items"):
        return as_number(risk, "risk", at_least=0)
    if not has_segments or len(risk) == 0:
        raise ValueError("risk can be a mapping only with by, and needs a target for each segment")
    return {name: as_number(value, f"risk[{name!r}]", at_least=0) for name, value in risk.items()}
