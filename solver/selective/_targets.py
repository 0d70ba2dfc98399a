"""Rules at a share of the error level, until the guard and the estimators use `Target`."""

from dataclasses import replace
from typing import Any

from solver.selective._certifying import Attempt
from solver.selective._rule import with_certificate
from solver.selective._rule_for import rule_for_cost as rule_for_cost
from solver.selective._rule_for import rule_for_coverage as rule_for_coverage
from solver.selective._rule_for import rule_for_risk as rule_for_risk
from solver.selective._target import Target


def attempt_rule(
    uncertainty: Any, losses: Any, risk: Any, *, share: float = 1.0, **options: Any
) -> Attempt[Any]:
    terms = {name: options.pop(name, None) for name in ("max_loss", "loss_values")}
    asked = options.pop("confidence", None)
    terms["confidence"] = asked and 1 - share * (1 - asked)
    target = Target.of(risk=risk, has_segments="by" in options, **terms)
    rule = target.rule(uncertainty, 1.0 * losses, quiet=True, **options)
    for each in rule.rules.values() if "by" in options else [rule]:
        if each.certificate:
            with_certificate(each, replace(each.certificate, confidence=asked))
    return Attempt(rule, lambda: target.rule(uncertainty, 1.0 * losses, **options))
