"""The SELE objective and the AURC metric for LightGBM and XGBoost.

Train a booster whose labels are the predictor's non-negative losses. Its raw prediction is then
an uncertainty score: higher means less trustworthy.

Each function takes the arguments of both interfaces of its library: ``(scores, dataset)`` from
``train`` and ``cv``, and ``(y_true, y_pred, sample_weight, group)`` from the scikit-learn models.
This module imports neither library, so one of them is enough.
"""

from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeAlias

import numpy as np

from solver._base.arrays import Floats, VectorLike, as_losses, as_vector, as_weights
from solver._base.errors import RowValueError
from solver._base.labels import Codes
from solver._base.threads import Threads
from solver._risk.pairs import PairSweep, Rows
from solver.selective import aurc

__all__ = ["lightgbm_aurc", "sele_objective", "xgboost_aurc"]

# The share of all its pairs that a row's second-order term counts even when none is active.
_DAMPING = 0.01
_LABEL = "the label (each row's loss)"
# LightGBM stores an infinite label or weight as this number.
_LIGHTGBM_INFINITY = float(np.float32(1e38))


class _Dataset(Protocol):
    """LightGBM's ``Dataset`` or XGBoost's ``DMatrix``."""

    def get_label(self) -> object: ...

    def get_weight(self) -> object: ...

    def get_group(self) -> object: ...


# LightGBM's own types allow labels of None, and it must be able to take these functions.
_First: TypeAlias = VectorLike | None
_Second: TypeAlias = VectorLike | _Dataset


def sele_objective(
    first: _First,
    second: _Second,
    /,
    sample_weight: VectorLike | None = None,
    group: VectorLike | None = None,
) -> tuple[Floats, Floats]:
    """Return the SELE loss's gradient and a second-order term, as a custom objective.

    Pass it as ``objective`` to LightGBM or to ``XGBRegressor``, and as ``obj`` to
    ``xgboost.train``.

    Parameters
    ----------
    first, second : array-like of shape (n,), and a dataset or another such array
        The scores and a ``Dataset`` or ``DMatrix``, or the losses and the scores.
    sample_weight : array-like of shape (n,), optional
        A dataset brings its own. Only their ratios matter: they are scaled so that the positive
        ones average 1.
    group : array-like, optional
        The sizes of consecutive query groups. A dataset brings its own. Rows are paired within a
        group, and groups count equally, as with `parts` in `solver.solve`. XGBoost has one weight
        for each group, and they count by that.

    Returns
    -------
    gradient : ndarray of shape (n,)
        The subgradient of `solver.sele_loss`, times the number of rows over the mean loss. It is
        of order 1 a row, as the boosters' defaults expect, in whatever unit the losses come.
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
    batch = _Batch.read(first, second, sample_weight, group)
    part = np.repeat(np.arange(len(batch.sizes)), batch.sizes) if len(batch.sizes) > 1 else None
    # A group's risk is linear in its losses, so its weight can go into them.
    importance = 1.0 if part is None else batch.group_weights[part]
    rows = Rows.of(batch.losses * importance, batch.weights, part)
    gradient = np.empty(len(rows))
    with Threads(None) as threads:
        PairSweep(rows, threads)(np.array(batch.scores), gradient)
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    weights, masses = weights * importance, rows.weighted_losses
    n_counted = np.count_nonzero(weights)
    gradient *= n_counted * rows.scale / (rows.mean_loss or 1.0)
    all_pairs = n_counted * (weights / weights.sum() + masses / (masses.sum() or 1.0))
    return gradient, np.abs(gradient) + _DAMPING * all_pairs


def lightgbm_aurc(
    first: _First,
    second: _Second,
    /,
    sample_weight: VectorLike | None = None,
    group: VectorLike | None = None,
) -> tuple[str, float, bool]:
    """Return ``("aurc", value, False)``, for LightGBM's ``feval`` or ``eval_metric``.

    Set ``metric="None"`` beside it. Otherwise ``LGBMRegressor`` also stops early on the squared
    error, which means nothing for a score.

    Parameters
    ----------
    first, second, group
        As in `sele_objective`. With groups, the value is the mean of their AURCs.
    sample_weight : array-like of shape (n,), optional
        As in `solver.selective.aurc`. A dataset brings its own.

    Returns
    -------
    tuple
        The metric's name, `solver.selective.aurc`, and False, since lower is better.

    Examples
    --------
    >>> lightgbm_aurc([0, 1], [0.2, 0.7])
    ('aurc', 0.25, False)
    """
    batch = _Batch.read(first, second, sample_weight, group)
    counted, stops = np.flatnonzero(batch.group_weights), batch.sizes.cumsum()
    areas = []
    for rows in map(slice, (stops - batch.sizes)[counted], stops[counted]):
        weights = None if batch.weights is None else batch.weights[rows]
        areas.append(aurc(batch.scores[rows], batch.losses[rows], sample_weight=weights))
    return "aurc", float(np.average(areas, weights=batch.group_weights[counted])), False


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


@dataclass(frozen=True)
class _Batch:
    """The checked arguments of either interface. Without groups, all rows form one."""

    scores: Floats
    losses: Floats
    weights: Floats | None
    sizes: Codes
    #: Zero for a group without weight. The others average 1.
    group_weights: Floats

    @classmethod
    def read(cls, first: Any, second: Any, weights: Any, group: Any) -> Self:
        scores, losses, is_xgboost = second, first, False
        if _is_dataset(second):
            if weights is not None or group is not None:
                name = "group" if weights is None else "sample_weight"
                raise TypeError(f"{name} cannot be given beside a dataset, which holds its own")
            scores, losses = first, second.get_label()
            # An empty array is XGBoost's way to say None.
            weights, group = (
                None if field is None or len(field) == 0 else field
                for field in (second.get_weight(), second.get_group())
            )
            is_xgboost = hasattr(second, "num_row")
        losses = _uncapped(as_losses(losses, _LABEL), _LABEL)
        scores = as_vector(scores, "scores", length=len(losses))
        given = as_losses([len(losses)] if group is None else group, "group")
        if given.sum() != len(losses) or (given % 1).any():
            raise ValueError(f"group must hold whole sizes that add up to the {len(losses)} rows")
        sizes = given.astype(np.intp)
        counts = np.sign(sizes).astype(float)
        if is_xgboost and group is not None and weights is not None and len(weights) == len(sizes):
            # XGBoost's weights are then the groups'.
            counts, weights = counts * as_weights(weights, len(sizes)), None
        elif (weights := as_weights(weights, len(losses))) is not None:
            n_weighted = np.append(0, np.cumsum(_uncapped(weights, "sample_weight") > 0))
            counts *= np.diff(n_weighted[sizes.cumsum()], prepend=0) > 0
        return cls(scores, losses, weights, sizes, counts / counts[counts > 0].mean())


def _uncapped(values: Floats, name: str) -> Floats:
    if values[row := values.argmax()] == _LIGHTGBM_INFINITY:
        raise RowValueError(f"{name} has infinity, which LightGBM stores as 1e38, at", row)
    return values
