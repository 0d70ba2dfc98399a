"""The risk-coverage curve, areas under it and points on it, and the Bayes decision."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats, MatrixLike, VectorLike, as_array, as_number, as_real
from solver._base.errors import RowValueError, non_finite_error
from solver.selective._ranking import Ranking, allows_underflow

# Loose enough for half-precision probabilities, tight enough to catch logits and counts.
_SUM_TOLERANCE = 1e-2


class RiskCoverageCurve(NamedTuple):
    """One point for each number k = 1..n of accepted rows.

    Parameters
    ----------
    coverage : ndarray of shape (n,)
        k / n, or those rows' share of the weight.
    risk : ndarray of shape (n,)
        The mean loss of the k lowest scores, in expectation over the order of tied rows.
    threshold : ndarray of shape (n,)
        The k-th lowest score.
    """

    coverage: Floats
    risk: Floats
    threshold: Floats


@allows_underflow
def risk_coverage_curve(
    uncertainty: VectorLike, losses: VectorLike, *, sample_weight: VectorLike | None = None
) -> RiskCoverageCurve:
    """Return the selective risk at every coverage.

    Parameters
    ----------
    uncertainty : array-like of shape (n,)
        Higher means less trustworthy. Infinities are allowed, NaN is not.
    losses : array-like of shape (n,)
        The finite, non-negative loss of each prediction.
    sample_weight : array-like of shape (n,), optional
        An integer weight equals repeating the row. The curve keeps one point for each row of
        positive weight, at the last of its copies.

    Returns
    -------
    RiskCoverageCurve
        The named tuple ``(coverage, risk, threshold)``.

    Examples
    --------
    >>> coverage, risk, threshold = risk_coverage_curve([0.9, 0.1], [1, 0])
    >>> coverage.tolist(), risk.tolist()
    ([0.5, 1.0], [0.0, 0.5])
    """
    ranking = Ranking.of(uncertainty, losses, sample_weight)
    coverage = ranking.row_masses[1:] / ranking.mass
    return RiskCoverageCurve(coverage, _selective_risks(ranking), ranking.scores)


@allows_underflow
def aurc(
    uncertainty: VectorLike, losses: VectorLike, *, sample_weight: VectorLike | None = None
) -> float:
    """Return the area under the risk-coverage curve. Lower is better.

    This is the mean over k = 1..n of the mean loss of the k lowest scores, in expectation over
    the order of tied rows. A constant score gets the mean loss.

    Parameters
    ----------
    uncertainty, losses : array-like of shape (n,)
        As in `risk_coverage_curve`.
    sample_weight : array-like of shape (n,), optional
        An integer weight equals repeating the row. If the positive weights average less than 1,
        they are first scaled up to that mean, so that equal ones give the plain AURC.

    Examples
    --------
    >>> round(aurc([1, 2, 3, 4], [1, 0, 0, 0]), 6)
    0.520833
    >>> round(aurc([1, 2], [1, 0], sample_weight=[1, 3]), 6)
    0.520833
    """
    return _area(Ranking.of(uncertainty, losses, sample_weight))


@allows_underflow
def excess_aurc(
    uncertainty: VectorLike, losses: VectorLike, *, sample_weight: VectorLike | None = None
) -> float:
    """Return `aurc` minus the AURC of ranking by the losses themselves, the lowest possible.

    Parameters
    ----------
    uncertainty, losses, sample_weight : array-like of shape (n,)
        As in `aurc`.
    """
    ranking = Ranking.of(uncertainty, losses, sample_weight)
    best = Ranking.sort(ranking.losses, ranking.losses, ranking.weights)
    return max(_area(ranking) - _area(best), 0.0)


@allows_underflow
def augrc(
    uncertainty: VectorLike, losses: VectorLike, *, sample_weight: VectorLike | None = None
) -> float:
    """Return the area under the generalized risk, coverage times selective risk.

    The generalized risk is linear between thresholds, and this is its exact integral over
    coverage from 0 to 1. Unlike `aurc`, it is not dominated by the few lowest scores.

    Parameters
    ----------
    uncertainty, losses, sample_weight : array-like of shape (n,)
        As in `risk_coverage_curve`.
    """
    ranking = Ranking.of(uncertainty, losses, sample_weight)
    return float(np.trapezoid(ranking.totals / ranking.mass, ranking.masses / ranking.mass))


@allows_underflow
def order_loss(
    uncertainty: VectorLike, losses: VectorLike, *, sample_weight: VectorLike | None = None
) -> float:
    """Return ``sum_ij losses[i] * (uncertainty[i] <= uncertainty[j]) / n**2``.

    The SELE loss is a convex upper bound of this. A tie counts against both of its rows.

    Parameters
    ----------
    uncertainty, losses, sample_weight : array-like of shape (n,)
        As in `risk_coverage_curve`.
    """
    ranking = Ranking.of(uncertainty, losses, sample_weight)
    shares = np.diff(ranking.masses) / ranking.mass
    return float((shares * ranking.totals[1:]).sum() / ranking.mass)


@allows_underflow
def risk_at_coverage(
    uncertainty: VectorLike,
    losses: VectorLike,
    coverage: float,
    *,
    sample_weight: VectorLike | None = None,
) -> float:
    """Return the selective risk when the share `coverage` with the lowest scores is accepted.

    Where that share ends inside a row or a tie, those rows count by their chance of acceptance.

    Parameters
    ----------
    uncertainty, losses, sample_weight : array-like of shape (n,)
        As in `risk_coverage_curve`.
    coverage : float in (0, 1]
        The share to accept.
    """
    coverage = as_number(coverage, "coverage", above=0, at_most=1)
    ranking = Ranking.of(uncertainty, losses, sample_weight)
    # The risk is constant up to one row, and a tinier divisor could underflow.
    mass = max(ranking.mass_at_coverage(coverage), float(ranking.row_masses[1]))
    return float(ranking.expected_total(mass) / mass)


@allows_underflow
def coverage_at_risk(
    uncertainty: VectorLike,
    losses: VectorLike,
    risk: float,
    *,
    sample_weight: VectorLike | None = None,
) -> float:
    """Return the largest coverage whose selective risk on these rows is at most `risk`.

    This is the coverage of `rule_for_risk` with ``confidence=None``, so it may end inside a row,
    never includes a score of +inf, and is 0 if no coverage meets the target.

    Parameters
    ----------
    uncertainty, losses, sample_weight : array-like of shape (n,)
        As in `risk_coverage_curve`.
    risk : float, at least 0
        The target, in the unit of the losses.
    """
    risk = as_number(risk, "risk", at_least=0)
    ranking = Ranking.of(uncertainty, losses, sample_weight)
    return ranking.acceptable().mass_at_risk(risk) / ranking.mass


def area_over_ties(masses: Floats, totals: Floats) -> Floats:
    """Return the AURC from the mass and the summed loss before each cut, along the last axis.

    At k accepted rows inside a tie, the risk is the tie's mean loss plus excess / k. The digamma
    function sums 1 / k over the tie, and extends that sum to fractional weights.
    """
    from scipy.special import digamma

    sizes, losses = np.diff(masses), np.diff(totals)
    means = np.divide(losses, sizes, out=np.zeros_like(losses), where=sizes > 0)
    excess = totals[..., :-1] - means * masses[..., :-1]
    reciprocals = np.diff(digamma(1 + masses))
    return np.asarray((losses + excess * reciprocals).sum(axis=-1) / masses[..., -1])


def _area(ranking: Ranking) -> float:
    if ranking.weights is None:
        return float(_selective_risks(ranking).mean())
    return float(area_over_ties(ranking.masses, ranking.totals))


def _selective_risks(ranking: Ranking) -> Floats:
    masses = ranking.row_masses[1:]
    return ranking.expected_total(masses) / masses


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
