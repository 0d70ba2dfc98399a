"""Until the guard and the estimators use `Target`."""

from solver.selective._rule_for import rules_for_risk as rules_for_risk
from solver.selective._targets import attempt_rule

attempt_rules = attempt_rule
