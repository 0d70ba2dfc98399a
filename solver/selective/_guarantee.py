"""The widest threshold whose true selective risk is at most a target, with high probability.

Thresholds are tested from the lowest up. The error level 1 - confidence is split into shares
that join at fixed rows; a test that passes hands its level on, and one that fails loses it.
Every condition here carries a step of the proof in docs/rules.md: change them together.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from solver._base.checks import Floats
from solver.selective._p_values import LossRange, binomial_cdf
from solver.selective._ranking import Counts, Ranking

# The part of each share that pays for locating a population quantile inside a long tie.
_TIE_RESERVE = 1e-3
# The weight of the share at the last row, beside 1/2 for the middle one. It serves scores that
# say little, where only nearly all the rows together are evidence enough.
_LAST_WEIGHT = 0.1
# How far a float32 model's score of one row may move from one batch to another, relatively.
_SCORE_NOISE = 1e-5
# How many other values it may take within one batch.
_ROUNDED_FORMS = 4


class _Share(NamedTuple):
    """A part of the error level, which joins at the row that has `start` rows before it."""

    start: int
    level: float


def certified_rows(ranking: Ranking, losses: LossRange, risk: float, confidence: float) -> int:
    """Return how many of the rows lie below the widest certified threshold."""
    passing = passing_cuts(ranking, losses, risk, confidence)
    return next((int(k) for k in passing[::-1] if not _splits_rounded_tie(ranking, k)), 0)


def passing_cuts(ranking: Ranking, losses: LossRange, risk: float, confidence: float) -> Counts:
    """Return the cuts that pass, in rising order. The guarantee holds for all of them at once."""
    n_rows, level = len(ranking), 1 - confidence
    everything, nothing = np.array([n_rows]), np.zeros(0, dtype=np.intp)
    if risk >= losses.high:
        return everything
    if risk <= losses.low or n_rows < losses.rows_needed(risk, level):
        return nothing
    shares = _plan_shares(n_rows, losses, risk, level)
    if not shares:
        return everything[losses.p_values(ranking.losses, everything, risk) <= level]
    cuts, starts = ranking.cuts, np.array([share.start for share in shares])
    entries = np.searchsorted(cuts, starts, side="right")
    # Rows with the lowest loss only add evidence, so a sequence never fails first after them.
    after_loss = cuts[1:][ranking.losses[cuts[:-1]] > losses.low]
    tested = np.concatenate([starts, cuts[entries], after_loss])
    p_values = np.zeros(n_rows + 1)
    p_values[tested] = losses.p_values(ranking.losses, tested, risk)
    return _walk(cuts, p_values, shares, entries)


def _plan_shares(n_rows: int, losses: LossRange, risk: float, level: float) -> list[_Share]:
    """Split the level, or return nothing if the rows only suffice for testing all of them.

    Any plan is valid that does not look at the data. The first share starts at the fewest rows
    that can pass, and takes all of a small sample's level. The others start at n, n/2, n/4 and
    so on, so that a few early errors, which end the first sequence, cost little coverage.
    """
    usable = level * (1 - _TIE_RESERVE)
    first_part = min(1.0, math.sqrt(2 * losses.rows_needed(risk, level) / n_rows))
    first_start = losses.rows_needed(risk, usable * first_part)
    if first_start >= n_rows:
        return []
    shares = [_Share(int(first_start), usable * first_part)]
    if first_part < 1:
        halves = range(1, n_rows.bit_length())
        weights = {n_rows >> j: 0.5**j for j in halves if n_rows >> j > first_start}
        weights[n_rows - 1] = _LAST_WEIGHT
        for start, weight in weights.items():
            part = usable * (1 - first_part) * weight / sum(weights.values())
            shares.append(_Share(losses.earliest_start(start, risk, part), part))
    return sorted(shares)


def _walk(cuts: Counts, p_values: Floats, shares: list[_Share], entries: Counts) -> Counts:
    """Test the cuts in order, and return those that pass. `entries` index the cuts."""
    passed, level = np.zeros(len(cuts), dtype=bool), 0.0
    for share, entry, end in zip(shares, entries, [*entries[1:], len(cuts)], strict=True):
        if (
            passed[entry - 1]
            or p_values[share.start] <= share.level
            or _is_deep_in_tie(share, int(cuts[entry - 1]), int(cuts[-1]))
        ):
            level += share.level
        if level > 0:
            passed[entry:end] = np.logical_and.accumulate(p_values[cuts[entry:end]] <= level)
            if not passed[entry:end].all():
                level = 0.0
    return cuts[passed]


def _is_deep_in_tie(share: _Share, below: int, n_rows: int) -> bool:
    """Whether the tie from row `below` to the share's row must hold a fixed population quantile.

    Such a tie is a threshold chosen before the sample, up to the probability in the reserve.
    """
    tail = share.level * _TIE_RESERVE / 2
    quantile = special.betaincinv(share.start + 1, n_rows - share.start, tail)
    return bool(binomial_cdf(below, n_rows, quantile) <= tail)


def _splits_rounded_tie(ranking: Ranking, cut: int) -> bool:
    """Whether the last rows before `cut` look like strays that rounding split from a later tie.

    In another batch the whole tie could get their score, and be accepted untested.
    """
    edges = ranking.cuts[np.searchsorted(ranking.cuts, cut) :][: _ROUNDED_FORMS + 1]
    ties = ranking.scores[edges[:-1]]
    first_strays = np.searchsorted(ranking.scores, ties * (1 - _SCORE_NOISE * np.sign(ties)))
    return bool(((first_strays < cut) & (edges[:-1] - first_strays < np.diff(edges))).any())
