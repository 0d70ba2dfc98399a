"""The one way to spend labels: rows that will be rejected train the score, and the rest certify it.

This file alone decides where each label goes, for the guard and for the estimators. Until the last
test, nothing may depend on an unread row, not even on its inputs, except that it lies under every
cap. docs/guarantees.md has the proof, and each condition here carries a step of it.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from solver._base.arrays import Floats, Seed
from solver._base.labels import Codes
from solver._learning.score import CAPPED, Prior, Rounds, Score, Signals
from solver._learning.training import fit_round
from solver.selective import Rule, RuleSet
from solver.selective._target import Target, first_of_each, shuffled

# Each round reads this share of all rows, and at least so many. Longer rounds save time, and lose
# the rows that a score of one round later would have spared.
_ROUND_SHARE, _LEAST_ROUND = 0.03, 4
_MOST_READ = 0.6
# Only rows whose odds of a loss are this many times the target's are read: a certified rule would
# stop before them anyway. A lower figure trains on more rows, and caps the coverage.
_HOPELESS_ODDS = 8.0
# Once so many errors have shown no signal, more rows would seldom repay that cap, so it is higher.
_ERRORS_IN_VAIN, _ODDS_IN_VAIN = 40, 20.0
# A random share forecasts where that rule would stop. It may lower the floor once the target allows
# the first of these numbers of errors in it, and raise it from the second on.
_ERRORS_TO_LOWER, _ERRORS_TO_RAISE = 0.5, 2
# A cap lies this far under the last score read, which another processor may round differently.
_CAP_MARGIN = 1e-6
# More training rows than this would only cost time.
_MOST_TRAINING_ROWS = 20_000
_KNOTS = 33
# The random share grows with the errors that the target allows among all rows, since a rule that
# few rows certify needs every one of them. Each pair holds such numbers, and the shares at them.
_SHARE = (20, 30, 120), (0.0, 0.03, 0.1)
# A model of its own, such as stored neighbours, needs more rows than linear weights do.
_LARGE_SHARE = (10, 30, 80), (0.0, 0.1, 0.3)
# Beside the vote of examples, a few more rows add nothing.
_SHARE_BESIDE_VOTE = (60, 100), (0.0, 0.3)
_MOST_SHARED_ROWS = 10_000
# A doubt on an unknown scale needs this share, and so many rows, to be ranked among.
_SHARE_TO_RANK, _ROWS_TO_RANK = 0.02, 4
_SHARE_WITHOUT_DOUBT = 0.3


class Spent(NamedTuple):
    score: Score
    rule: Rule | RuleSet
    #: The rows whose labels trained the score. With a guarantee, the other drawn ones certified it.
    taught: Codes


def draw_rows(
    inputs: list[NDArray[Any]], losses: Floats, groups: Codes | None, random_state: Seed
) -> Codes:
    """Return one random row of each group, in a random order that the given one cannot sway."""
    order = shuffled(inputs, losses, groups, random_state)
    return order if groups is None else order[first_of_each(groups[order])]


def count_first_rows(
    n_rows: int,
    target: Target,
    *,
    has_log_odds: bool,
    has_doubt: bool = True,
    has_vote: bool = False,
    large: bool = False,
) -> int:
    """Return the size of the random share: rows that train the score whatever their doubt.

    Without a guarantee no label is needed for a test, so these are all the rows.
    """
    if target.confidence is None:
        return n_rows
    growth = _SHARE_BESIDE_VOTE if has_vote else _LARGE_SHARE if large else _SHARE
    count = n_rows * float(np.interp(n_rows * target.unit_risk, *growth))
    if not has_log_odds:
        least = _SHARE_TO_RANK if has_doubt else _SHARE_WITHOUT_DOUBT
        count = max(count, _ROWS_TO_RANK, n_rows * least)
    return min(round(count), n_rows // 2, _MOST_SHARED_ROWS)


def spend_labels(
    signals: Signals,
    losses: Floats,
    target: Target,
    *,
    n_first: int,
    has_log_odds: bool = True,
    has_vote: bool = False,
    groups: Codes | None = None,
    by: NDArray[Any] | None = None,
    copies: Codes | None = None,
    random_state: Seed = 0,
) -> Spent:
    """Learn a score and set its rule, on the rows that `draw_rows` gave and in its order.

    With `groups`, their other rows may follow. Those never train, and can only veto a lucky draw.

    Parameters
    ----------
    signals, losses, groups, by, copies : one entry for each row
        Of these rows, only the first `n_first` may have shaped the signals, and not their own.
    n_first : int
        The size of the random share. No row may have entered its choice, only their number.
    has_log_odds : bool
        Whether the doubt is the log-odds of a loss. Any other is ranked among the random share.
    has_vote : bool
        Whether the first column of numbers is the examples' vote.
    """
    is_certified, n_drawn = target.confidence is not None, len(losses)
    if is_certified and groups is not None:
        n_drawn = len(np.unique(groups))
    score, read, n_first = Score(), np.zeros(n_drawn, bool), n_first if is_certified else n_drawn
    if (signals.numbers.size or signals.codes.size) and (has_log_odds or n_first):
        unit = target.possible.to_unit(losses) if is_certified else losses / (losses.max() or 1.0)
        knots = None if has_log_odds else _knots(signals.doubt[:n_first], unit[:n_first])
        drawn = signals.take(slice(n_drawn))
        score, read = _learn(Prior(knots, has_vote), drawn, unit[:n_drawn], n_first, target)

    uncertainty, rows = score(signals), np.arange(len(losses))
    if is_capped := is_certified and score.rounds is not None:
        # Rows over a cap stay in as rejected traffic. The test drops them, as it does any at +inf.
        is_over = uncertainty > CAPPED / 2
        is_over[n_first:n_drawn] |= read[n_first:]
        uncertainty[is_over] = np.inf
        units = rows if groups is None else groups
        is_shared = np.isin(units, units[:n_first])
        if copies is not None:
            copies = np.where(np.isin(copies, copies[:n_first]), -1, copies)
        if len(np.unique(uncertainty[~is_over])) == 1 and n_first:
            # A log that is one tie recurs, and so would a lucky share. So all rows must pass too.
            copies = np.where(is_shared, -1, rows if copies is None else copies)
        else:
            rows = rows[~is_shared]
    groups, by, copies = (None if each is None else each[rows] for each in (groups, by, copies))
    rule = target.rule(
        uncertainty[rows],
        losses[rows],
        groups=groups,
        by=by,
        random_state=random_state,
        tested=np.flatnonzero(rows < n_drawn),
        copies=copies,
        capped=is_capped,
        whole_ties=True,
    )
    return Spent(score, rule, np.flatnonzero(read))


def _learn(
    prior: Prior, signals: Signals, losses: Floats, n_first: int, target: Target
) -> tuple[Score, NDArray[np.bool_]]:
    """Read the rows that each round's score likes least, and fit again. Return all that were."""
    log_odds, sizes = prior(signals), (signals.codes.max(axis=0, initial=-1) + 1).tolist()
    is_acceptable, read = signals.doubt < np.inf, np.arange(len(losses)) < n_first

    def fit() -> Rounds:
        rows = np.flatnonzero(read & is_acceptable)
        if len(rows):  # Not even their order is left to the unread rows.
            order = shuffled([log_odds[rows], signals.numbers[rows]], losses[rows], None, 0)
            rows = rows[order[:_MOST_TRAINING_ROWS]]
        return fit_round(log_odds[rows], signals.take(rows), losses[rows], sizes)

    rounds, caps, has_ended = [fit()], [], bool(read.all())
    step = max(_LEAST_ROUND, round(_ROUND_SHARE * len(losses)))
    # Log-odds may be overconfident, and hide bad rows under the floor until a round has read some.
    is_unchecked = prior.knots is None
    while not has_ended:
        scores = _joined(rounds[-1:], prior)(log_odds, signals)[:, 0]
        has_signals = rounds[-1].weights.any() or rounds[-1].if_missing.any() or rounds[-1].effects
        is_vain = not has_signals and losses[read].sum() >= _ERRORS_IN_VAIN
        odds_ratio = 1.0 if is_unchecked else _ODDS_IN_VAIN if is_vain else _HOPELESS_ODDS
        floor = _floor(target, odds_ratio, scores[:n_first], losses[:n_first])
        waiting = np.sort(scores[~read & is_acceptable])
        caps.append(max(floor, waiting[-step] - _CAP_MARGIN) if len(waiting) >= step else floor)
        reached = ~read & is_acceptable & (scores >= caps[-1])
        read = read | reached
        rounds.append(fit() if reached.any() else rounds[-1])
        goes_on, is_unchecked = caps[-1] > floor or (is_unchecked and reached.any()), False
        has_ended = not goes_on or read.mean() >= _MOST_READ
    score = Score(prior, _joined(rounds, prior), np.array(caps))
    _reject_new_gaps(score, signals.codes[read])
    return score, read


def _floor(target: Target, odds_ratio: float, scores: Floats, losses: Floats) -> float:
    """Return the score under which no cap may lie. The arrays are those of the random share."""
    if isinstance(target.risk, dict):  # A cap must spare the rows that any segment could accept.
        target = replace(target, risk=max(target.risk.values()))
    risk, order = min(max(target.unit_risk, 1e-12), 1 - 1e-12), np.lexsort((-losses, scores))
    floor, scores = math.log(odds_ratio * risk / (1 - risk)), np.append(scores[order], np.inf)
    # A rule could accept so many of these rows, by the score's own log-odds and by their losses.
    expected, observed = (
        np.flatnonzero(np.append(0, each - risk).cumsum() <= 0)[-1]
        for each in (expit(scores[:-1]), losses[order])
    )
    if len(losses) * risk >= _ERRORS_TO_LOWER:  # Half of the rows beyond that are safe to read.
        floor = min(floor, scores[(max(expected, observed) + len(scores)) // 2] + _CAP_MARGIN)
    if len(losses) * risk >= _ERRORS_TO_RAISE:
        floor = max(floor, scores[expected] - _CAP_MARGIN)
    return floor


def _joined(rounds: list[Rounds], prior: Prior) -> Rounds:
    """Keep the columns of numbers that some round uses."""
    is_used: Any = np.vstack([[each.weights[0], each.if_missing[0]] for each in rounds]).any(axis=0)
    is_used[:1] |= prior.has_vote
    return Rounds.stack(rounds, np.flatnonzero(is_used).tolist())


def _reject_new_gaps(score: Score, training_codes: NDArray[Any]) -> None:
    """Give +inf to an input that lacks a signal of the last round which no training row lacked."""
    rounds, (numbers, codes) = score.rounds, score.used_last()
    assert rounds is not None
    rounds.if_missing[-1, np.isin(rounds.columns, numbers) & ~rounds.scaling.has_gaps[-1]] = np.inf
    for column in codes:
        if (training_codes[:, column] != -2).all():
            rounds.effects[column][-1, -2] = np.inf


def _knots(doubt: Floats, losses: Floats) -> Floats:
    """Map a doubt of any scale to the log-odds of its rank, around those of the mean loss."""
    finite = np.sort(doubt[abs(doubt) < 1e150]) if (abs(doubt) < 1e150).any() else np.zeros(1)
    knots = np.unique(np.quantile(finite, np.linspace(0, 1, _KNOTS), method="nearest"))
    below, through = (np.searchsorted(finite, knots, side) for side in ("left", "right"))
    odds = (below + through + 1) / (2 * len(finite) + 1 - below - through)
    return np.array([knots, np.log(odds * (losses.sum() + 0.5) / ((1 - losses).sum() + 0.5))])
