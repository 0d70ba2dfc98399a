"""How many labelled rows a guarantee takes.

`rule_for_risk` tests many thresholds, so the formula for one binomial test is far too low. Its
walk is simulated here instead, for many samples at once. With a flat risk the scores do not
matter, and a sample is just a running count of errors.
"""

from __future__ import annotations

import math

import numpy as np

from solver._base.arrays import Floats, as_number
from solver.selective._certifying import plan_shares
from solver.selective._p_values import ERRORS, binomial_cdf
from solver.selective._ranking import Counts, allows_underflow

_MAX_ROWS = 10**9
# Sizes are tried in steps of this factor, and from below, as power does not rise evenly with them.
_GROWTH = 1.04
# Enough samples that this many fail at the power asked for. More would shrink the safety margin.
_FAILURES = 300
_MIN_SAMPLES = 3000
# In standard errors. It covers the luck of stopping at the first size that looks enough, and the
# few failures between checkpoints.
_MARGIN = 3.0
# A sequence of tests is simulated at this many cuts, most densely near its start, where it fails.
_CHECKPOINTS = 24


@allows_underflow
def rows_needed(
    risk: float,
    true_risk: float,
    *,
    coverage: float = 0.9,
    confidence: float = 0.95,
    power: float = 0.9,
) -> int:
    """Return how many labelled rows `rule_for_risk` needs to certify `risk`, before you buy them.

    It assumes losses of 0 or 1, and the same chance of an error at every score. That is the hard
    case: a score that finds the errors needs fewer. With groups, this counts groups.

    Parameters
    ----------
    risk : float in (0, 1)
        The target.
    true_risk : float in [0, risk)
        The error rate that you expect. The closer it is to `risk`, the more rows it takes. More
        than 10**9 are a ValueError.
    coverage : float in (0, 1], default 0.9
        The share of the rows that the rule must accept.
    confidence : float in (0, 1), default 0.95
        As in `rule_for_risk`.
    power : float in (0, 0.999], default 0.9
        The chance that a sample of this size gives such a rule.

    Examples
    --------
    >>> rows_needed(0.02, 0.0)
    149
    >>> 2000 < rows_needed(0.02, 0.01) < 3000
    True
    """
    risk = as_number(risk, "risk", above=0, below=1)
    true_risk = as_number(true_risk, "true_risk", at_least=0)
    coverage = as_number(coverage, "coverage", above=0, at_most=1)
    level = 1 - as_number(confidence, "confidence", above=0, below=1)
    power = as_number(power, "power", above=0, at_most=0.999)
    if true_risk >= risk:
        raise ValueError(
            f"true_risk={true_risk!r} must be less than risk={risk!r}: no number of rows "
            "certifies a target that is not met. Give the error rate of the rows you would accept."
        )
    samples = max(math.ceil(_FAILURES / (1 - power)), _MIN_SAMPLES)
    enough = min(power + _MARGIN * math.sqrt(power * (1 - power) / samples), 1.0)
    rng, size = np.random.default_rng(0), ERRORS.rows_needed(risk, level)
    while size <= _MAX_ROWS:
        n_rows = int(size)
        if _single_test_could(n_rows, risk, true_risk, level, power):
            reached = _widest_cuts(n_rows, risk, true_risk, level, coverage, samples, rng)
            if np.mean(reached >= coverage * n_rows) >= enough:
                return n_rows
        size = math.ceil(size * _GROWTH)
    raise ValueError(
        f"certifying risk={risk!r} at true_risk={true_risk!r} takes more than {_MAX_ROWS:,} rows"
    )


def _single_test_could(n_rows: int, risk: float, rate: float, level: float, power: float) -> bool:
    """No valid procedure beats one test of all the rows that is allowed one error more."""
    errors = _tolerated(n_rows, risk, level) + 1
    return bool(errors >= n_rows or binomial_cdf(errors, n_rows, rate) >= power)


def _widest_cuts(
    n_rows: int,
    risk: float,
    rate: float,
    level: float,
    coverage: float,
    samples: int,
    rng: np.random.Generator,
) -> Counts:
    """Follow `passing_cuts` on untied samples, and return the last checkpoint that each passes."""
    shares = plan_shares(n_rows, ERRORS, risk, level)
    if not shares:
        return n_rows * (rng.binomial(n_rows, rate, samples) <= _tolerated(n_rows, risk, level))
    errors = rng.binomial(shares[0].start, rate, samples)
    levels, widest = np.zeros(samples), np.zeros(samples, dtype=np.intp)
    for share, end in zip(shares, [*(share.start for share in shares[1:]), n_rows], strict=True):
        joins = (widest == share.start) | (errors <= _tolerated(share.start, risk, share.level))
        levels += share.level * joins
        distinct, which = np.unique(levels, return_inverse=True)
        cuts = _checkpoints(share.start, end, math.ceil(coverage * n_rows))
        limits = _tolerated(cuts[:, None], risk, distinct)
        for cut, step, limit in zip(cuts, np.diff(cuts, prepend=share.start), limits, strict=True):
            errors += rng.binomial(step, rate, samples)
            levels[errors > limit[which]] = 0.0
            widest[levels > 0] = cut
    return widest


def _checkpoints(start: int, end: int, goal: int) -> Counts:
    steps = np.ceil((end - start) * np.linspace(0, 1, _CHECKPOINTS) ** 2).astype(np.intp)
    cuts = np.unique([start + 1, goal, *(start + steps)])
    return cuts[(cuts > start) & (cuts <= end)]


def _tolerated(rows: Counts | int, risk: float, level: Floats | float) -> Floats:
    """Return the most errors with which so many rows pass, or -1."""
    from scipy import stats

    return np.asarray(stats.binom.ppf(level, rows, risk) - 1)
