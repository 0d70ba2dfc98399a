"""How the error level is split among the rows at which a sequence of tests may start.

Any plan is valid that does not look at the data, and whose shares and reserves add up to at most
the level. So what is tuned here can only cost coverage. `python -m benchmarks.guarantee` shows it.
"""

import math
from functools import lru_cache
from typing import NamedTuple

from solver.selective import _special
from solver.selective._p_values import LossRange, binomial_cdf

# The parts of its budget that a share may give up to recognize a long tie. A late start needs
# only the first. An early one has few rows to judge by, and takes the least that is enough.
_RESERVES = (1e-3, 1e-2, 0.03, 0.1, 0.2, 0.3)
# The weight of the share at the last row, beside 1/2 for the middle one. It serves scores that
# say little, where only nearly all the rows together are evidence enough.
_LAST_WEIGHT = 0.1


class Share(NamedTuple):
    """A part of the error level, which joins at the row that has `start` rows before it.

    `reserve` is the further probability of mistaking a tie for a deep one.
    """

    start: int
    level: float
    reserve: float

    def is_deep_in_tie(self, below: int, n_rows: int) -> bool:
        """Whether a tie from row `below` to the share's row must hold a fixed population quantile.

        Such a tie is a threshold chosen before the sample, up to the probability in the reserve.
        """
        tail = self.reserve / 2
        quantile = _special.betaincinv(self.start + 1, n_rows - self.start, tail)
        return bool(binomial_cdf(below, n_rows, quantile) <= tail)


@lru_cache(maxsize=128)
def plan_shares(n_rows: int, losses: LossRange, risk: float, level: float) -> tuple[Share, ...]:
    """Split the level, or return nothing if the rows only suffice for testing all of them.

    The first share starts at about the fewest rows that can pass, and takes all of a small
    sample's level. The others start at n, n/2, n/4 and so on, so that a few early errors, which
    end the first sequence, cost little coverage.
    """
    first_part = min(1.0, math.sqrt(2 * losses.rows_needed(risk, level) / n_rows))
    first = _first_share(n_rows, losses, risk, level * first_part)
    if first is None:
        return ()
    shares = [first]
    if first_part < 1:
        halves = range(1, n_rows.bit_length())
        weights = {n_rows >> j: 0.5**j for j in halves if n_rows >> j > first.start}
        weights[n_rows - 1] = _LAST_WEIGHT
        for rows, weight in weights.items():
            budget = level * (1 - first_part) * weight / sum(weights.values())
            shares.append(_later_share(rows, n_rows, losses, risk, budget))
    return tuple(sorted(shares))


def _first_share(n_rows: int, losses: LossRange, risk: float, budget: float) -> Share | None:
    """Return the earliest share that error-free rows pass, and that recognizes a long tie."""
    fewest = int(min(losses.rows_needed(risk, budget), n_rows))
    for earliest in range(fewest, n_rows):
        for part in _RESERVES:
            start = max(losses.rows_needed(risk, budget * (1 - part)), earliest)
            share = Share(int(start), budget * (1 - part), budget * part)
            if start < n_rows and share.is_deep_in_tie(_rows_below_tie(fewest), n_rows):
                return share
    return None


def _later_share(rows: int, n_rows: int, losses: LossRange, risk: float, budget: float) -> Share:
    # If no reserve is enough, the smallest wastes least.
    for part in (*_RESERVES, _RESERVES[0]):
        level = budget * (1 - part)
        share = Share(losses.earliest_start(rows, risk, level), level, budget * part)
        if share.is_deep_in_tie(_rows_below_tie(share.start), n_rows):
            break
    return share


def _rows_below_tie(start: int) -> int:
    """How many rows may lie below a tie that a share must recognize: 0 at 9, 2 at 14, 10 at 60.

    More would help scores that mostly tie. The others would pay with a later start or a larger
    reserve, which shows on small samples with targets above about 10 %.
    """
    return max(min(start // 6, (start - 6) // 4), 0)
