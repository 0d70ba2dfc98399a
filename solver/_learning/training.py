"""Fitting one round's score. It is handed the training rows, and sees nothing of any other.

A logistic model's evidence decides which signals deserve a weight and how large a one, so that
useless signals change nothing. `solve` then learns the weights, with the prior as its offset.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from solver import solve
from solver._base.arrays import Floats
from solver._learning.score import Rounds, Signals
from solver._learning.table import Scaling

# The prior standard deviations of an intercept around 0, and of the prior's weight around 1.
_INTERCEPT_SPREAD, _SLOPE_SPREAD = 3.0, 0.25
# Those of the weights of standardized signals. The evidence chooses among these.
_SPREADS = (0.3, 1.0)
# It also chooses between all signals and only the best few, so that noise cannot hide those.
_BEST_FEW, _MOST_SIGNALS = (1, 2, 3, 4), 512
# The log evidence that signals must show. More loses less to noise, and gains later.
_HANDICAP = 1.0
# With this many rows of one prior, the model has no opinion, and any signal is better than none.
_ROWS_OF_NO_OPINION = 30
# A few rows cannot show that the doubt is worthless, so it keeps this weight.
_LEAST_SLOPE = 0.05
# Within this many typical deviations of its median, a number enters the score almost linearly.
_LINEAR_DEVIATIONS = 2.0
# The SELE loss asks for a margin of 1, and so do two units of log-odds.
_SCORE_PER_LOG_ODDS = 0.5
# C is this over the number of rows, which makes it act as the prior spread does.
_STRENGTH = 0.3
_LINE_TOL = 1e-3
# The prior precision of a category's effect on the log-odds.
_CATEGORY_PRECISION = 2.0
# A rarer category is noise, and may be somebody's id.
LEAST_CATEGORY_ROWS = 5


class _Line(NamedTuple):
    """A logistic model of one score."""

    intercept: float
    slope: float
    probabilities: Floats


def fit_round(prior: Floats, signals: Signals, losses: Floats, sizes: list[int]) -> Rounds:
    """Fit the log-odds of `losses`, which lie in [0, 1] and come in a random order.

    `sizes` bounds the codes of each column of categories.
    """
    line = _fit_line(prior, losses)
    scaling = _robust_scaling(signals.numbers)
    standard, missing = scaling(signals.numbers)
    categories = [
        _category_effects(codes, size, losses, line.probabilities)
        for codes, size in zip(signals.codes.T, sizes, strict=True)
    ]
    columns = np.column_stack([np.arcsinh(standard), missing, *(seen for seen, _ in categories)])
    intercept, slope, weights = _fit_weights(prior, columns, losses, line)
    of_numbers, if_missing, of_codes = np.split(weights, [missing.shape[1], 2 * missing.shape[1]])
    effects = {int(c): of_codes[c] * categories[c][1][None] for c in np.flatnonzero(of_codes)}
    return Rounds(
        np.array([intercept]),
        np.array([slope]),
        list(range(len(of_numbers))),
        scaling,
        of_numbers[None],
        if_missing[None],
        effects,
    )


def _robust_scaling(numbers: Floats) -> Scaling:
    """Centre on the median, and scale by deviations that neither a tail nor a large tie decides."""
    scaling = Scaling.learn(numbers)
    if not len(numbers):
        return scaling
    is_missing = scaling(numbers)[1]
    present = np.sort(np.where(is_missing, np.inf, numbers), axis=0)
    counts, columns = (~is_missing).sum(axis=0), np.arange(numbers.shape[1])
    centre = np.where(counts, present[counts // 2, columns], 0.0)
    deviations = np.sort(abs(present - centre), axis=0)
    middle = np.minimum(((deviations == 0).sum(axis=0) + counts) // 2, len(numbers) - 1)
    typical = deviations[middle, columns]
    typical = np.where((typical > 0) & (typical < np.inf), typical, 1.0)
    typical = np.maximum(typical, 1e-12 * (scaling.high - scaling.low))
    # Both are rounded, since a saved score must not give away some row's own value.
    step = np.ldexp(1.0, np.maximum(np.frexp(typical)[1] - 4, -1000))
    centre, typical = np.rint(centre / step) * step, np.ceil(typical / step) * step
    return replace(scaling, mean=centre, scale=_LINEAR_DEVIATIONS * typical)


def _fit_weights(
    prior: Floats, columns: Floats, losses: Floats, line: _Line
) -> tuple[float, float, Floats]:
    """Return the intercept, the weight of the prior, and those of the columns."""
    weights = np.zeros(columns.shape[1])
    if len(np.unique(losses)) < 2:
        return line.intercept, line.slope, weights
    spreads = columns.std(axis=0)
    varying = np.flatnonzero(spreads > 1e-9)
    standard = (columns[:, varying] - columns.mean(axis=0)[varying]) / spreads[varying]
    chosen, spread, dispersion = _choose_signals(prior, standard, losses, line)
    if not len(chosen):
        return line.intercept, line.slope, weights
    features = np.column_stack([spread * standard[:, chosen], _SLOPE_SPREAD * prior])
    C, offset = _STRENGTH * dispersion / len(losses), _SCORE_PER_LOG_ODDS * line.slope * prior
    # A ranking settles long before the objective does, so more accuracy would only cost time.
    theta = solve(features, losses, C, offset=offset, tol=1e-3, n_threads=1).theta
    theta = theta / _SCORE_PER_LOG_ODDS
    slope = max(line.slope + _SLOPE_SPREAD * theta[-1], _LEAST_SLOPE)
    weights[varying[chosen]] = spread * theta[:-1] / spreads[varying[chosen]]
    # A ranking has no scale, and the floor of the caps needs log-odds.
    centre = columns.mean(axis=0) @ weights
    last = _fit_line(slope * prior + columns @ weights - centre, losses)
    return last.intercept - last.slope * centre, last.slope * slope, last.slope * weights


def _choose_signals(
    prior: Floats, columns: Floats, losses: Floats, line: _Line
) -> tuple[NDArray[np.intp], float, float]:
    """Return the columns and the prior spread with the most evidence, and the losses' dispersion.

    The evidence is Laplace's, expanded around the model that has the prior alone.
    """
    residuals, variances = (
        losses - line.probabilities,
        line.probabilities * (1 - line.probabilities),
    )
    # Real-valued losses vary less than errors of the same mean do, and so each row says more.
    dispersion = float(1 - (losses @ (1 - losses)) / (losses.sum() * (1 - losses.mean()) + 1))
    # One surprising loss on an extreme value would otherwise pass for strong evidence.
    variances = np.maximum(variances, residuals**2 / dispersion)
    gradient, fitted = columns.T @ residuals / dispersion, np.column_stack([prior**0, prior])
    cross = columns.T @ (variances[:, None] * fitted)
    explained = np.linalg.solve(_hessian(fitted, variances), cross.T)
    diagonal = np.einsum("ij,ij,i->j", columns, columns, variances) - (cross * explained.T).sum(1)
    order = np.argsort(-(gradient**2) / (diagonal / dispersion + 1))[:_MOST_SIGNALS]
    best = columns[:, order]
    hessian = ((best.T * variances) @ best - cross[order] @ explained[:, order]) / dispersion

    has_opinion = np.ptp(prior) > 0 or len(prior) < _ROWS_OF_NO_OPINION
    most, choice = _HANDICAP if has_opinion else -np.inf, (order[:0], 0.0)
    for count in [*(k for k in _BEST_FEW if k < len(order)), len(order)]:
        values, vectors = np.linalg.eigh(hessian[:count, :count])
        squares = (gradient[order[:count]] @ vectors) ** 2
        # All signals cost as much as the best one, or noise would ride along with the useful few.
        n_choices = max(math.comb(len(gradient), count), len(gradient))
        for spread in _SPREADS:
            terms = squares / (values + spread**-2) - np.log1p(spread**2 * values)
            evidence = terms.sum() / 2 - math.log(n_choices)
            if evidence > most:
                most, choice = evidence, (order[:count], spread)
    return *choice, dispersion


def _category_effects(
    codes: NDArray[Any], size: int, losses: Floats, probabilities: Floats
) -> tuple[Floats, Floats]:
    """Return the effect of each row's category by the rows before it, and each category's by all.

    So a column of categories becomes one number, in which no row sees its own loss.
    """
    places = codes % (size + 3)
    counts = np.bincount(places, minlength=size + 3)
    is_common = counts >= LEAST_CATEGORY_ROWS
    is_common[-1] = False
    terms = np.array([losses - probabilities, probabilities * (1 - probabilities)])
    terms *= is_common[places]
    totals = np.array([np.bincount(places, each, size + 3) for each in terms])
    # Categories stand in the order of their first rows, since their numbering must not matter.
    first_rows = np.full(size + 3, len(places))
    np.minimum.at(first_rows, places, np.arange(len(places)))
    order = np.argsort(first_rows[places], kind="stable")
    before = np.empty_like(terms)
    before[:, order] = terms[:, order].cumsum(axis=1) - terms[:, order]
    before -= before[:, first_rows[places]]
    seen, effects = (sums[0] / (sums[1] + _CATEGORY_PRECISION) for sums in (before, totals))
    return seen, effects


def _fit_line(scores: Floats, losses: Floats) -> _Line:
    """Fit a logistic model that takes the scores for log-odds, until the losses say otherwise."""
    fitted, mean = np.column_stack([scores**0, scores]), np.array([0.0, 1.0])
    theta, precision = mean.copy(), np.array([_INTERCEPT_SPREAD, _SLOPE_SPREAD]) ** -2

    def objective(theta: Floats) -> float:
        log_odds = fitted @ theta
        fit = np.logaddexp(0, log_odds).sum() - losses @ log_odds
        return float(fit + precision @ (theta - mean) ** 2 / 2)

    for _ in range(50):
        p, value = expit(fitted @ theta), objective(theta)
        gradient = (losses - p) @ fitted - precision * (theta - mean)
        step = np.linalg.solve(_hessian(fitted, p * (1 - p)), gradient)
        # Newton's full step overshoots where the model is sure and wrong.
        while abs(step).max() > _LINE_TOL and objective(theta + step) > value:
            step /= 2
        theta += step
        if abs(step).max() <= _LINE_TOL:
            break
    slope = max(theta[1], _LEAST_SLOPE)
    intercept = theta[0] + (theta[1] - slope) * scores.sum() / max(len(scores), 1)
    return _Line(intercept, slope, expit(intercept + slope * scores))


def _hessian(fitted: Floats, variances: Floats) -> Floats:
    precision = np.diag([_INTERCEPT_SPREAD**-2, _SLOPE_SPREAD**-2])
    hessian: Floats = (fitted.T * variances) @ fitted + precision
    return hessian
