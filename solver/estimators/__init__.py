"""Estimators that abstain, in the conventions of scikit-learn (extra `sklearn`)."""

from solver._base.errors import needs_extra

with needs_extra("sklearn", "solver.estimators"):
    from solver.estimators._choosing_score import FallbackWarning
    from solver.estimators._classifier import SelectiveClassifier
    from solver.estimators._ranker import UncertaintyRanker
    from solver.estimators._regressor import SelectiveRegressor
    from solver.estimators._scorer import neg_aurc_scorer
    from solver.selective import VoidGuaranteeWarning

# Last, since it refers to the classes above.
import solver._released.estimators  # noqa: F401

__all__ = [
    "FallbackWarning",
    "SelectiveClassifier",
    "SelectiveRegressor",
    "UncertaintyRanker",
    "VoidGuaranteeWarning",
    "neg_aurc_scorer",
]
