"""The scorer for model selection."""

from typing import Any

from sklearn.utils.metadata_routing import MetadataRequest

from solver._base.arrays import LabelsLike, VectorLike
from solver.estimators._outputs import last_step
from solver.estimators._ranker import LOG_REQUESTS, UncertaintyRanker
from solver.estimators._selective import SelectiveEstimator
from solver.estimators._types import Inputs, Model
from solver.selective import aurc


def neg_aurc_scorer(
    estimator: Model,
    X: Inputs,
    y: LabelsLike,
    *,
    sample_weight: VectorLike | None = None,
    predictions: LabelsLike | None = None,
    certainty: VectorLike | None = None,
) -> float:
    """Return minus the area under the risk-coverage curve, so that higher is better.

    Pass it as ``scoring=neg_aurc_scorer`` to `GridSearchCV` or `cross_validate`. It rewards both
    a model that errs little and a score that finds the errors, and ignores the rule.

    Parameters
    ----------
    estimator : SelectiveClassifier, SelectiveRegressor or UncertaintyRanker
        Fitted. It may be the last step of a pipeline.
    X, y
        Held-out rows. For a ranker, `y` holds the losses.
    sample_weight : array-like of shape (n_samples,), optional
        How much each row counts.
    predictions, certainty : array-like of shape (n_samples,), optional
        For a ranker that was fitted with them. Metadata routing passes on all three unasked.

    Examples
    --------
    >>> X, losses = [[0], [1], [2], [3]], [0, 0, 0, 1]
    >>> ranker = UncertaintyRanker("baseline").fit(X, losses)
    >>> neg_aurc_scorer(ranker, X, losses)
    -0.25
    """
    last, X = last_step(estimator, X)
    if isinstance(last, UncertaintyRanker):
        losses: Any = y
        return last.score(X, losses, predictions, certainty=certainty, sample_weight=sample_weight)
    if not isinstance(last, SelectiveEstimator):
        raise TypeError(
            "estimator must be a SelectiveClassifier, SelectiveRegressor or UncertaintyRanker, "
            f"got {type(last).__name__}"
        )
    return -aurc(last.uncertainty(X), last.losses(X, y), sample_weight=sample_weight)


def _requests() -> MetadataRequest:
    requests = MetadataRequest(owner="neg_aurc_scorer")
    for name in ("sample_weight", *LOG_REQUESTS):
        requests.score.add_request(param=name, alias=True)
    return requests


neg_aurc_scorer.get_metadata_routing = _requests  # type: ignore[attr-defined]
