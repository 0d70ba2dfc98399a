"""Tests and intervals that stay valid however often a growing log is looked at.

docs/proofs.md has the proofs.
"""

import math
from typing import NamedTuple

import numpy as np

from solver._base.checks import Floats
from solver.selective import _special
from solver.selective._ranking import Counts

# A new bet starts this often, so that a long good past cannot hide a change. Shorter saves a few
# rows of delay, and leaves less capital for each bet.
_RESTART_EVERY = 100
# The stakes suit odds of a loss that have risen by this part, twice it, four times it and so on.
# Each further stake delays an alarm a little; a missing one delays it a lot.
_SMALLEST_RISE = 1 / 16
_LARGEST_STAKE_ODDS = 4.0
# Above the logarithm of any threshold, and below that of the largest float.
_LOG_WEALTH_CAP = 500.0
_BISECTIONS = 40


class Stream(NamedTuple):
    """Independent units, which are rows or groups, in the order of the log."""

    #: The last row of the log that is needed to know the units so far.
    rows: Counts
    #: How much of each unit was observed, in (0, 1].
    weights: Floats
    #: Its weight times its mean value.
    totals: Floats


def first_alarm(ratios: Stream, bound: float, level: float) -> int | None:
    """Return the row at which "the mean ratio is at most 1" is first refuted, if it ever is.

    A ratio is a number in [0, 1] divided by a limit, which is at least `bound`. That only chooses
    the stakes, and must not depend on the log.
    """
    excess = ratios.totals - ratios.weights
    # No bet gains more, in logarithm, than the excess of its best stretch. Most logs stop here.
    sums = np.append(0.0, np.cumsum(excess))
    if (sums - np.minimum.accumulate(sums)).max() < -math.log(level):
        return None
    alarms = np.flatnonzero(wealth(excess, bound) >= 1 / level)
    return int(ratios.rows[alarms[0]]) if len(alarms) else None


def wealth(excess: Floats, bound: float) -> Floats:
    """Return, after each unit, the capital of a gambler who bets on a positive mean `excess`.

    Each excess is at least -1. Bet j = 1, 2, ... has 1 / (j (j + 1)) of the capital of 1.
    """
    running = np.arange(len(excess)) // _RESTART_EVERY
    j = np.arange(1.0, math.ceil(len(excess) / _RESTART_EVERY) + 1)
    log_capital, stakes, total = -np.log(j * (j + 1)), _stakes(bound), np.zeros(len(excess))
    for stake in stakes:
        growth = np.append(0.0, np.cumsum(np.log1p(stake * excess)))
        bets = np.logaddexp.accumulate(log_capital - growth[:-1:_RESTART_EVERY])
        total += np.exp(np.minimum(growth[1:] + bets[running], _LOG_WEALTH_CAP))
    not_yet_bet = 1 / (running + 2)
    return total / len(stakes) + not_yet_bet


def confidence_sequence(weights: Floats, totals: Floats, level: float) -> tuple[Floats, Floats]:
    """Return the ends of an interval for a mean in [0, 1], for each cumulative weight and total.

    It holds the means whose likelihood is at least `level` times the average under Jeffreys' prior.
    """
    rest = np.maximum(weights - totals, 0.0)
    floor = _special.betaln(totals + 0.5, rest + 0.5) + math.log(level / math.pi)
    inside = np.tile(np.minimum(totals / weights, 1.0), (2, 1))
    outside = np.broadcast_to([[0.0], [1.0]], inside.shape)
    for _ in range(_BISECTIONS):
        middle = (inside + outside) / 2
        plausible = _special.xlogy(totals, middle) + _special.xlog1py(rest, -middle) >= floor
        inside, outside = np.where(plausible, middle, inside), np.where(plausible, outside, middle)
    return outside[0], outside[1]


def _stakes(bound: float) -> Floats:
    """Return parts of the capital, in (0, 1), that a unit of value 0 would lose."""
    smallest = math.log2(bound * _SMALLEST_RISE)
    odds = np.exp2(np.arange(smallest, math.log2(_LARGEST_STAKE_ODDS) + 1))
    return np.asarray(odds / (1 + odds))
