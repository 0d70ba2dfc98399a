"""From an uncertainty score to a decision: risk-coverage curves, reject rules and guarantees.

Everything here works for any score, learned or not, where higher means less trustworthy, and
for any non-negative loss. Coverage is the accepted share of the rows, and selective risk is
their mean loss. No result depends on the order of the rows.
"""

from solver.selective._bayes import bayes_decision
from solver.selective._curves import (
    RiskCoverageCurve,
    augrc,
    aurc,
    coverage_at_risk,
    excess_aurc,
    order_loss,
    risk_at_coverage,
    risk_coverage_curve,
)
from solver.selective._rule import Rule
from solver.selective._targets import (
    rule_for_cost,
    rule_for_coverage,
    rule_for_risk,
)
from solver.selective._warnings import UnmetTargetWarning, VoidGuaranteeWarning

__all__ = [
    "RiskCoverageCurve",
    "Rule",
    "UnmetTargetWarning",
    "VoidGuaranteeWarning",
    "augrc",
    "aurc",
    "bayes_decision",
    "coverage_at_risk",
    "excess_aurc",
    "order_loss",
    "risk_at_coverage",
    "risk_coverage_curve",
    "rule_for_cost",
    "rule_for_coverage",
    "rule_for_risk",
]

# Pickles and tracebacks then use the public path, which stays valid when private modules move.
for _name in __all__:
    globals()[_name].__module__ = __name__
