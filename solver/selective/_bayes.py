"""The best prediction, and its expected loss, under a known posterior."""

import numpy as np
from numpy.typing import NDArray

from solver._base.checks import Floats, as_array, as_real
from solver._base.errors import RowValueError, non_finite_error
from solver._base.types import MatrixLike
from solver.selective._underflow import allows_underflow

# Loose enough for half-precision probabilities, tight enough to catch logits and counts.
_SUM_TOLERANCE = 1e-2


@allows_underflow
def bayes_decision(
    posterior: MatrixLike, loss_matrix: MatrixLike
) -> tuple[NDArray[np.intp], Floats]:
    """Return the prediction with the least expected loss for each row, and that loss.

    If the posterior is the true one, the conditional risk is the best possible uncertainty
    score, and with a reject cost e the best rule is ``Rule(e)``.

    Parameters
    ----------
    posterior : array-like of shape (n, n_classes)
        Class probabilities. Each row sums to 1.
    loss_matrix : array-like of shape (n_classes, n_predictions)
        The non-negative ``loss_matrix[true, predicted]``.

    Returns
    -------
    predictions : ndarray of shape (n,)
        Column indices into `loss_matrix`; the first of equally good ones.
    conditional_risk : ndarray of shape (n,)
        The expected loss of each prediction.

    Examples
    --------
    >>> predictions, conditional_risk = bayes_decision([[0.8, 0.2]], [[0, 1], [10, 0]])
    >>> predictions.tolist(), conditional_risk.tolist()
    ([1], [0.8])
    """
    posterior = _as_non_negative_matrix(posterior, "posterior")
    loss_matrix = _as_non_negative_matrix(loss_matrix, "loss_matrix")
    if len(loss_matrix) != posterior.shape[1]:
        raise ValueError(
            f"loss_matrix has {len(loss_matrix)} rows, but needs one for each of the "
            f"{posterior.shape[1]} classes in posterior"
        )
    sums = posterior.sum(axis=1)
    unnormalized = np.abs(sums - 1) > _SUM_TOLERANCE
    if unnormalized.any():
        row = int(unnormalized.argmax())
        raise ValueError(f"posterior must sum to 1 in each row, but row {row} has {sums[row]:g}")
    expected = posterior @ loss_matrix
    return expected.argmin(axis=1), expected.min(axis=1)


def _as_non_negative_matrix(values: MatrixLike, name: str) -> Floats:
    array = as_array(values, name)
    if array.ndim != 2 or array.size == 0:
        raise ValueError(f"{name} must be a matrix with rows and columns, got shape {array.shape}")
    matrix = as_real(array, name).astype(np.float64, copy=False)
    bad = ~np.isfinite(matrix) | (matrix < 0)
    if bad.any():
        position = np.unravel_index(bad.argmax(), bad.shape)
        value = matrix[position]
        if not np.isfinite(value):
            raise non_finite_error(name, value, position)
        raise RowValueError.at(f"{name} must not be negative, but has {value:g}", position)
    return matrix
