"""When the iterations estimate their gap, and how they steer rho by it."""

import math
from typing import NamedTuple

# The first rho is this over the root of the hardness, within these limits. Steering mends the rest.
_RHO_AT_UNIT_HARDNESS, _HARDNESS_RANGE = 2.45, (20.0, 6e6)
# A large rho favours the objective and a small one the bound. It is steered, by this power of the
# mismatch, towards a gap whose loss part is this many times its regularizer part.
_GENTLENESS, _BALANCE = 0.25, 6.0
# The regularizer part has spikes, so the least of this many recent ones counts.
_CALM = 2
# A smaller change of rho does not pay for its factorization, and a larger one overshoots.
_LEAST_CHANGE, _MOST_CHANGE = 1.7, 10.0
# Each change makes rho last this much longer, or a restless rho would keep the gap from closing.
_FIRST_LIFETIME, _LIFETIME_GROWTH = 10, 1.2
# An estimate costs about an iteration. The easiest problems are solved after the first run.
_FIRST_RUN, _LONGEST_RUN = 4, 10


class Estimate(NamedTuple):
    """The objective and the bound that the real features should confirm."""

    objective: float
    bound: float
    """The best so far at this C, since a few huge rows or columns can make it jump about."""
    loss_part: float
    """How far the last plane lies below the risk at the scores."""
    regularizer_part: float
    """How far the weights are from minimizing the regularizer plus that plane."""

    @property
    def gap(self) -> float:
        return self.objective - self.bound


def first_rho(hardness: float) -> float:
    least, most = _HARDNESS_RANGE
    return _RHO_AT_UNIT_HARDNESS / math.sqrt(min(max(least, hardness), most))


class Schedule:
    """For one C: the length of the next run of iterations, and the factor for rho before it."""

    def __init__(self) -> None:
        self.next_run, self.rho_factor = _FIRST_RUN, 1.0
        self._last_count, self._last_gap = 0, 1.0
        self._regularizer_parts: list[float] = []
        self._lifetime = self._rho_is_due = float(_FIRST_LIFETIME)

    def review(self, n_iterations: int, estimate: Estimate, wanted_gap: float) -> None:
        """Take in an estimate, made after `n_iterations` in all."""
        is_due = n_iterations >= self._rho_is_due
        self._regularizer_parts.append(estimate.regularizer_part)
        calmest = min(self._regularizer_parts[-_CALM:])
        self.rho_factor = _balancing_factor(estimate.loss_part, calmest) if is_due else 1.0
        if self.rho_factor != 1:
            self._rho_is_due = n_iterations + int(self._lifetime)
            self._lifetime *= _LIFETIME_GROWTH
        run = self._rho_is_due - n_iterations if self._rho_is_due > n_iterations else _LONGEST_RUN
        if 0 < wanted_gap < estimate.gap < self._last_gap:
            rate = math.log1p((self._last_gap - estimate.gap) / estimate.gap)
            left = (n_iterations - self._last_count) * math.log(estimate.gap / wanted_gap) / rate
            run = min(run, left)
        self.next_run = max(1, math.ceil(min(run, _LONGEST_RUN)))
        self._last_count, self._last_gap = n_iterations, estimate.gap


def _balancing_factor(loss_part: float, regularizer_part: float) -> float:
    if not (regularizer_part > 0 and loss_part > 0):
        return 1.0
    factor: float = (loss_part / (_BALANCE * regularizer_part)) ** _GENTLENESS
    is_small = 1 / _LEAST_CHANGE < factor < _LEAST_CHANGE
    return 1.0 if is_small else min(max(factor, 1 / _MOST_CHANGE), _MOST_CHANGE)
