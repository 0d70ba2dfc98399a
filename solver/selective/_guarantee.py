"""The widest threshold whose true selective risk is at most a target, with high probability.

Thresholds are tested from the lowest up. The error level, such as 1 - confidence, is split into
shares that join at fixed rows; a test that passes hands its level on, and one that fails loses it.
Every condition here carries a step of the proof in docs/proofs.md: change them together.
"""

import functools

import numpy as np

from solver._base.checks import Floats
from solver.selective._p_values import LossRange
from solver.selective._ranking import Counts, Ranking
from solver.selective._shares import Share, plans_for
from solver.selective._ties import splits_rounded_tie


def certified_rows(ranking: Ranking, losses: LossRange, risk: float, level: float) -> int:
    """Return how many of the rows lie below the widest certified threshold."""
    passing = passing_cuts(ranking, losses, risk, level)
    return next((int(k) for k in passing[::-1] if not splits_rounded_tie(ranking, k)), 0)


def passing_cuts(ranking: Ranking, losses: LossRange, risk: float, level: float) -> Counts:
    """Return the cuts that pass, in rising order. The guarantee holds for all of them at once."""
    n_rows = len(ranking)
    everything = np.array([n_rows])
    if risk >= losses.high:
        return everything
    if n_rows < losses.rows_needed(risk, level):
        return np.zeros(0, dtype=np.intp)
    plans = plans_for(n_rows, int(np.diff(ranking.cuts).max()), losses, risk, level)
    if not plans[0]:
        return everything[losses.p_values(ranking.losses, everything, risk) <= level]
    return functools.reduce(np.intersect1d, (_follow(ranking, losses, risk, p) for p in plans))


def _follow(ranking: Ranking, losses: LossRange, risk: float, shares: tuple[Share, ...]) -> Counts:
    """Return the cuts that pass under one plan."""
    cuts, starts = ranking.cuts, np.array([share.start for share in shares])
    entries = np.searchsorted(cuts, starts, side="right")
    # Rows with the lowest loss only add evidence, so a sequence never fails first after them.
    after_loss = cuts[1:][ranking.losses[cuts[:-1]] > losses.low]
    tested = np.concatenate([starts, cuts[entries], after_loss])
    p_values = np.zeros(len(ranking) + 1)
    p_values[tested] = losses.p_values(ranking.losses, tested, risk)
    return _walk(cuts, p_values, shares, entries)


def _walk(cuts: Counts, p_values: Floats, shares: tuple[Share, ...], entries: Counts) -> Counts:
    """Test the cuts in order, and return those that pass. `entries` index the cuts."""
    passed, level = np.zeros(len(cuts), dtype=bool), 0.0
    for share, entry, end in zip(shares, entries, [*entries[1:], len(cuts)], strict=True):
        if (
            passed[entry - 1]
            or p_values[share.start] <= share.level
            or share.is_deep_in_tie(int(cuts[entry - 1]), int(cuts[entry]), int(cuts[-1]))
        ):
            level += share.level
        if level > 0:
            passed[entry:end] = np.logical_and.accumulate(p_values[cuts[entry:end]] <= level)
            if not passed[entry:end].all():
                level = 0.0
    return cuts[passed]
