"""From an uncertainty score to a decision: risk-coverage curves, reject rules and guarantees.

Everything here works for any score, learned or not, where higher means less trustworthy, and
for any non-negative loss. Coverage is the accepted share of the rows, and selective risk is
their mean loss. The order of the rows matters only to audits.
"""

from solver.selective._audit import Audit, audit
from solver.selective._budget import rows_needed
from solver.selective._comparison import ScoreComparison, compare_scores
from solver.selective._curves import (
    RiskCoverageCurve,
    augrc,
    aurc,
    bayes_decision,
    coverage_at_risk,
    excess_aurc,
    order_loss,
    risk_at_coverage,
    risk_coverage_curve,
)
from solver.selective._rule import (
    RiskCertificate,
    Rule,
    RuleSet,
    UnmetTargetWarning,
    VoidGuaranteeWarning,
)
from solver.selective._rule_for import (
    rule_for_cost,
    rule_for_coverage,
    rule_for_risk,
    rules_for_risk,
)

__all__ = [
    "Audit",
    "RiskCertificate",
    "RiskCoverageCurve",
    "Rule",
    "RuleSet",
    "ScoreComparison",
    "UnmetTargetWarning",
    "VoidGuaranteeWarning",
    "audit",
    "augrc",
    "aurc",
    "bayes_decision",
    "compare_scores",
    "coverage_at_risk",
    "excess_aurc",
    "order_loss",
    "risk_at_coverage",
    "risk_coverage_curve",
    "rows_needed",
    "rule_for_cost",
    "rule_for_coverage",
    "rule_for_risk",
    "rules_for_risk",
]
