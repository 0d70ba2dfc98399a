"""The risk-coverage curve, areas under it and points on it. Each costs one sort."""

from typing import Any, NamedTuple

import numpy as np

from solver._base.checks import Floats, as_number
from solver.selective._ranking import Ranking, rows_at_coverage


class RiskCoverageCurve(NamedTuple):
    """One point for each number k = 1..n of accepted rows.

    Attributes
    ----------
    coverage : ndarray of shape (n,)
        k / n.
    risk : ndarray of shape (n,)
        The mean loss of the k lowest scores, in expectation over the order of tied rows.
    threshold : ndarray of shape (n,)
        The k-th lowest score.
    """

    coverage: Floats
    risk: Floats
    threshold: Floats


def risk_coverage_curve(uncertainty: Any, losses: Any) -> RiskCoverageCurve:
    """Return the selective risk at every coverage.

    Parameters
    ----------
    uncertainty : array-like of shape (n,)
        Higher means less trustworthy. Infinities are allowed, NaN is not.
    losses : array-like of shape (n,)
        The finite, non-negative loss of each prediction.

    Returns
    -------
    RiskCoverageCurve
        The named tuple ``(coverage, risk, threshold)``.
    """
    ranking = Ranking.of(uncertainty, losses)
    coverage = np.arange(1, len(ranking) + 1) / len(ranking)
    return RiskCoverageCurve(coverage, _selective_risks(ranking), ranking.scores)


def aurc(uncertainty: Any, losses: Any) -> float:
    """Return the area under the risk-coverage curve. Lower is better.

    This is the mean over k = 1..n of the mean loss of the k lowest scores, in expectation over
    the order of tied rows. A constant score gets the mean loss.

    Parameters
    ----------
    uncertainty, losses : array-like of shape (n,)
        As in `risk_coverage_curve`.

    Examples
    --------
    >>> round(aurc([1, 2, 3, 4], [1, 0, 0, 0]), 6)
    0.520833
    """
    return float(_selective_risks(Ranking.of(uncertainty, losses)).mean())


def excess_aurc(uncertainty: Any, losses: Any) -> float:
    """Return `aurc` minus the AURC of ranking by the losses themselves, the lowest possible.

    Parameters
    ----------
    uncertainty, losses : array-like of shape (n,)
        As in `risk_coverage_curve`.
    """
    ranking = Ranking.of(uncertainty, losses)
    ascending = np.sort(ranking.losses)
    excess = _selective_risks(ranking) - _selective_risks(Ranking(ascending, ascending))
    return max(float(excess.mean()), 0.0)


def augrc(uncertainty: Any, losses: Any) -> float:
    """Return the area under the generalized risk, coverage times selective risk.

    The generalized risk is linear between thresholds, and this is its exact integral over
    coverage from 0 to 1. Unlike `aurc`, it is not dominated by the few lowest scores.

    Parameters
    ----------
    uncertainty, losses : array-like of shape (n,)
        As in `risk_coverage_curve`.
    """
    ranking = Ranking.of(uncertainty, losses)
    return float(np.trapezoid(ranking.totals / len(ranking), ranking.cuts / len(ranking)))


def order_loss(uncertainty: Any, losses: Any) -> float:
    """Return ``sum_ij losses[i] * (uncertainty[i] <= uncertainty[j]) / n**2``.

    The SELE loss is a convex upper bound of this. A tie counts against both of its rows.

    Parameters
    ----------
    uncertainty, losses : array-like of shape (n,)
        As in `risk_coverage_curve`.
    """
    ranking = Ranking.of(uncertainty, losses)
    shares = np.diff(ranking.cuts) / len(ranking)
    return float((shares * ranking.totals[1:]).sum() / len(ranking))


def risk_at_coverage(uncertainty: Any, losses: Any, coverage: float) -> float:
    """Return the selective risk when the share `coverage` with the lowest scores is accepted.

    Where that share ends inside a row or a tie, those rows count by their chance of acceptance.

    Parameters
    ----------
    uncertainty, losses : array-like of shape (n,)
        As in `risk_coverage_curve`.
    coverage : float in (0, 1]
    """
    coverage = as_number(coverage, "coverage", above=0, at_most=1)
    ranking = Ranking.of(uncertainty, losses)
    # The risk is constant up to one row, and a tinier divisor could underflow.
    rows = max(rows_at_coverage(coverage, len(ranking)), 1.0)
    return float(ranking.expected_total(rows) / rows)


def coverage_at_risk(uncertainty: Any, losses: Any, risk: float) -> float:
    """Return the largest coverage whose selective risk on these rows is at most `risk`.

    This is the coverage of ``rule_for_risk(uncertainty, losses, risk)``, so it may end inside a
    row, never includes a score of +inf, and is 0 if no coverage meets the target.

    Parameters
    ----------
    uncertainty, losses : array-like of shape (n,)
        As in `risk_coverage_curve`.
    risk : float, at least 0
    """
    risk = as_number(risk, "risk", at_least=0)
    ranking = Ranking.of(uncertainty, losses)
    return ranking.acceptable().rows_at_risk(risk) / len(ranking)


def _selective_risks(ranking: Ranking) -> Floats:
    rows = np.arange(1.0, len(ranking) + 1)
    return ranking.expected_total(rows) / rows
