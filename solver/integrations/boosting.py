"""The SELE objective and the AURC metric for LightGBM and XGBoost.

Train a booster whose labels are the predictor's non-negative losses. Its raw prediction is then
an uncertainty score: higher means less trustworthy.

Each function takes the arguments of both interfaces of its library: ``(scores, dataset)`` from
``train`` and ``cv``, and ``(y_true, y_pred, sample_weight)`` from the scikit-learn regressors.
This module imports neither library, so one of them is enough.
"""

from typing import Any, Protocol, TypeAlias

import numpy as np

from solver import sele_loss
from solver._base.checks import Floats, as_losses, as_vector, as_weights
from solver._base.types import VectorLike
from solver.selective import aurc

__all__ = ["lightgbm_aurc", "sele_objective", "xgboost_aurc"]

# The share of all its pairs that a row's second-order term counts even when none is active.
_DAMPING = 0.01


class _Dataset(Protocol):
    """LightGBM's ``Dataset`` or XGBoost's ``DMatrix``."""

    def get_label(self) -> object: ...

    def get_weight(self) -> object: ...


# LightGBM's own types allow labels of None, and it must be able to take these functions.
_First: TypeAlias = VectorLike | None
_Second: TypeAlias = VectorLike | _Dataset


def sele_objective(
    first: _First, second: _Second, /, sample_weight: VectorLike | None = None
) -> tuple[Floats, Floats]:
    """Return the SELE loss's gradient and a second-order term, as a custom objective.

    Pass it as ``objective`` to LightGBM or to ``XGBRegressor``, and as ``obj`` to
    ``xgboost.train``.

    Parameters
    ----------
    first, second : array-like of shape (n,), and a dataset or another such array
        The scores and a ``Dataset`` or ``DMatrix``, or the losses and the scores.
    sample_weight : array-like of shape (n,), optional
        A dataset brings its own. An integer weight equals repeating the row.

    Returns
    -------
    gradient : ndarray of shape (n,)
        The subgradient of `solver.sele_loss`, times the total weight over the mean loss. It is of
        order 1 a row, as the boosters' defaults expect, in whatever unit the losses come.
    hessian : ndarray of shape (n,)
        ``|gradient| + 0.01 weight (1 + loss / mean loss)``. The hinge has no curvature, so this
        stands in: it keeps every leaf's Newton step within the hinge's margin of 1, and it shrinks
        with the row's active pairs, so that steps stay long while few pairs are left.

    Examples
    --------
    >>> gradient, hessian = sele_objective([0, 0, 0, 1], [0.0, 0.0, 0.0, 0.0])
    >>> gradient.tolist()
    [1.0, 1.0, 1.0, -3.0]
    """
    scores, losses, weights = _unpack(first, second, sample_weight)
    mean_loss = np.average(losses, weights=weights)
    relative_losses = losses / mean_loss if mean_loss else losses
    _, subgradient = sele_loss(scores, relative_losses, sample_weight=weights)
    if weights is None:
        weights = np.ones(len(scores))
    gradient = subgradient * weights.sum()
    return gradient, np.abs(gradient) + _DAMPING * weights * (1 + relative_losses)


def lightgbm_aurc(
    first: _First, second: _Second, /, sample_weight: VectorLike | None = None
) -> tuple[str, float, bool]:
    """Return ``("aurc", value, False)``, for LightGBM's ``feval`` or ``eval_metric``.

    Set ``metric="None"`` beside it. Otherwise ``LGBMRegressor`` also stops early on the squared
    error, which means nothing for a score.

    Parameters
    ----------
    first, second, sample_weight
        As in `sele_objective`. Weights with a mean below 1 are first scaled up to that mean.

    Returns
    -------
    tuple
        The metric's name, `solver.selective.aurc`, and False, since lower is better.

    Examples
    --------
    >>> lightgbm_aurc([0, 1], [0.2, 0.7])
    ('aurc', 0.25, False)
    """
    scores, losses, weights = _unpack(first, second, sample_weight)
    return "aurc", aurc(scores, losses, sample_weight=weights), False


def xgboost_aurc(first: _First, second: _Second, /, sample_weight: VectorLike | None = None) -> Any:
    """Return the AURC, for XGBoost's ``custom_metric`` or ``eval_metric``.

    Parameters
    ----------
    first, second, sample_weight
        As in `lightgbm_aurc`.

    Returns
    -------
    tuple or float
        ``("aurc", value)`` for a ``DMatrix``, and the bare value for arrays.

    Examples
    --------
    >>> xgboost_aurc([0, 1], [0.2, 0.7])
    0.25
    """
    name, value, _ = lightgbm_aurc(first, second, sample_weight)
    return (name, value) if _is_dataset(second) else value


# XGBRegressor logs a metric under its function's name.
xgboost_aurc.__name__ = "aurc"


def _is_dataset(argument: Any) -> bool:
    return hasattr(type(argument), "get_label")


def _unpack(first: Any, second: Any, weights: Any) -> tuple[Floats, Floats, Floats | None]:
    """Return checked scores, losses and weights from the arguments of either interface."""
    if _is_dataset(second):
        if weights is not None:
            raise TypeError("sample_weight cannot be given beside a dataset, which holds its own")
        scores, losses, weights = first, second.get_label(), second.get_weight()
        if weights is not None and len(weights) == 0:  # XGBoost's way to say None.
            weights = None
    else:
        losses, scores = first, second
    losses = as_losses(losses, "the label (each row's loss)")
    scores = as_vector(scores, "scores", length=len(losses))
    return scores, losses, as_weights(weights, len(losses))
