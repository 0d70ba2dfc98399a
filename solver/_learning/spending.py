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
# A random share in which the target allows fewer errors says little of where that rule would stop.
_ERRORS_TO_FORECAST = 2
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
# If a share that allows so many errors shows that a rule would accept under this part of the
# traffic, the doubt is weak and little can be lost. The share then grows to the third figure.
_ERRORS_TO_JUDGE, _POOR_COVERAGE, _SHARE_IF_POOR = 0.5, 0.2, 0.15
# A doubt on an unknown scale needs this share, and so many rows, to be ranked among.
_SHARE_TO_RANK, _ROWS_TO_RANK = 0.02, 4
_SHARE_WITHOUT_DOUBT = 0.3


class Spent(NamedTuple):
    score: Score
    rule: Rule | RuleSet
    #: How many labels trained the score. With a guarantee, all the others certified it.
    n_taught: int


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

    Parameters
    ----------
    signals, losses, groups, by, copies : one entry for each row
        Of these rows, only the first `n_first` may have shaped the signals, and not their own.
    n_first : int
        The size of the random share, which may still grow. No row may have entered its choice, only their number.
    has_log_odds : bool
        Whether the doubt is the log-odds of a loss. Any other is ranked among the random share.
    has_vote : bool
        Whether the first column of numbers is the examples' vote.
    """
    score, read = Score(), np.zeros(len(losses), dtype=bool)
    if (signals.numbers.size or signals.codes.size) and (has_log_odds or n_first):
        if target.confidence is None:
            n_first, unit_losses = len(losses), losses / (losses.max() or 1.0)
        else:
            unit_losses = target.possible.to_unit(losses)
        knots = None if has_log_odds else _knots(signals.doubt[:n_first], unit_losses[:n_first])
        score, read, n_first = _learn(Prior(knots, has_vote), signals, unit_losses, n_first, target)

    uncertainty, rows = score(signals), slice(None)
    is_tested_apart = target.confidence is not None and score.rounds is not None
    if is_tested_apart:
        # Rows over a cap stay in as rejected traffic. The test drops them, as it does any at +inf.
        uncertainty[read | (uncertainty > CAPPED / 2)], rows = np.inf, slice(n_first, None)
        if copies is not None:
            copies = np.where(np.isin(copies, copies[:n_first]), -1, copies)
    groups, by, copies = (None if each is None else each[rows] for each in (groups, by, copies))
    rule = target.rule(
        uncertainty[rows],
        losses[rows],
        groups=groups,
        by=by,
        copies=copies,
        random_state=random_state,
        capped=is_tested_apart,
        whole_ties=True,
    )
    return Spent(score, rule, int(read.sum()))


def _learn(
    prior: Prior, signals: Signals, losses: Floats, n_first: int, target: Target
) -> tuple[Score, NDArray[np.bool_], int]:
    """Read the rows that each round's score likes least, and fit again.

    Also return which rows were read, and how many of them form the random share.
    """
    log_odds, sizes = prior(signals), (signals.codes.max(axis=0, initial=-1) + 1).tolist()
    is_acceptable, read = signals.doubt < np.inf, np.arange(len(losses)) < n_first

    def fit() -> Rounds:
        rows = np.flatnonzero(read & is_acceptable)
        if len(rows):  # Not even their order is left to the unread rows.
            order = shuffled([log_odds[rows], signals.numbers[rows]], losses[rows], None, 0)
            rows = rows[order[:_MOST_TRAINING_ROWS]]
        return fit_round(log_odds[rows], signals.take(rows), losses[rows], sizes)

    def scores_of(one_round: Rounds) -> Floats:
        return _joined([one_round], prior)(log_odds, signals)[:, 0]

    rounds, caps, has_ended = [fit()], [], bool(read.all())
    risk = 0.0 if has_ended else _loosest_risk(target)
    larger = min(round(_SHARE_IF_POOR * len(losses)), _MOST_SHARED_ROWS)
    if n_first * risk >= _ERRORS_TO_JUDGE and n_first < larger:
        shared = scores_of(rounds[0])[:n_first]
        if np.mean(shared < _reach(shared, risk)) < _POOR_COVERAGE:
            n_first, read[:larger] = larger, True
            rounds = [fit()]
    is_telling = n_first * risk >= _ERRORS_TO_FORECAST
    # Log-odds that no labels have checked may be overconfident, and hide bad rows under the floor.
    is_unchecked = prior.knots is None and not is_telling
    step = max(_LEAST_ROUND, round(_ROUND_SHARE * len(losses)))
    while not has_ended:
        scores = scores_of(rounds[-1])
        floor = math.log(risk / (1 - risk) * (1.0 if is_unchecked else _HOPELESS_ODDS))
        if n_first * risk >= _ERRORS_TO_JUDGE:
            shared = scores[:n_first]
            reach = _reach(shared, risk)
            if (shared >= reach).any():
                floor = min(floor, float(np.median(shared[shared >= reach])) + _CAP_MARGIN)
            floor = max(floor, reach - _CAP_MARGIN) if is_telling else floor
        waiting = np.sort(scores[~read & is_acceptable])
        caps.append(max(floor, waiting[-step] - _CAP_MARGIN) if len(waiting) >= step else floor)
        reached = ~read & is_acceptable & (scores >= caps[-1])
        read = read | reached
        rounds.append(fit() if reached.any() else rounds[-1])
        goes_on, is_unchecked = caps[-1] > floor or (is_unchecked and reached.any()), False
        has_ended = not goes_on or read.mean() >= _MOST_READ
    score = Score(prior, _joined(rounds, prior), np.array(caps))
    _reject_new_gaps(score, signals.codes[read])
    return score, read, n_first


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


def _reach(of_random_share: Floats, risk: float) -> float:
    """Return the score up to which a rule could accept, if the scores' log-odds are right."""
    scores = np.sort(of_random_share)
    return float(scores[np.cumsum(expit(scores) - risk) > 0].min(initial=np.inf))


def _loosest_risk(target: Target) -> float:
    """A cap holds in all segments, so it must spare the rows that any of them could accept."""
    if isinstance(target.risk, dict):
        target = replace(target, risk=max(target.risk.values()))
    return min(max(target.unit_risk, 1e-12), 1 - 1e-12)


def _knots(doubt: Floats, losses: Floats) -> Floats:
    """Map a doubt of any scale to the log-odds of its rank, around those of the mean loss."""
    finite = np.sort(doubt[abs(doubt) < 1e150]) if (abs(doubt) < 1e150).any() else np.zeros(1)
    knots = np.unique(np.quantile(finite, np.linspace(0, 1, _KNOTS), method="nearest"))
    below, through = (np.searchsorted(finite, knots, side) for side in ("left", "right"))
    odds = (below + through + 1) / (2 * len(finite) + 1 - below - through)
    return np.array([knots, np.log(odds * (losses.sum() + 0.5) / ((1 - losses).sum() + 0.5))])
