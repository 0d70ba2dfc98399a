"""Estimators that abstain, in the conventions of scikit-learn (extra `sklearn`)."""

from solver._base.errors import needs_extra

with needs_extra("sklearn", "solver.estimators"):
    from solver.estimators._choosing import FallbackWarning
    from solver.estimators._ranker import UncertaintyRanker, neg_aurc_scorer
    from solver.estimators._selective import SelectiveClassifier, SelectiveRegressor
    from solver.selective import VoidGuaranteeWarning

__all__ = [
    "FallbackWarning",
    "SelectiveClassifier",
    "SelectiveRegressor",
    "UncertaintyRanker",
    "VoidGuaranteeWarning",
    "neg_aurc_scorer",
]
