"""How far dual variables are from feasible, so that any that come from outside can give a plane.

A pair (i, j) of a part has a weight `0 <= pi_ij <= scale * mass_i * weight_j`. The duals `up` and
`down` claim to be the row and column sums of such a pi. Seen as a flow from `up` to `down`, the
theorem of maximum flow and minimum cut measures how much of that claim is false.
"""

import math
import sys
from collections.abc import Callable

import numpy as np

from solver._base.arrays import Floats
from solver._base.labels import Codes
from solver._risk.pairs import Rows

# Covers the roundings of the check, as a share of the mean loss. docs/method.md counts them.
_ROUNDING = 32 * sys.float_info.epsilon
# The solver's own duals miss by about 1e-14. Those that miss by this share are another problem's.
_MOST_DEFECT = 1e-9


def nearly_feasible(duals: Floats, rows: Rows) -> tuple[Floats, float] | None:
    """Return the duals, clipped to their ranges, and their *defect*; or None if that is large.

    For all scores s, `risk(s) >= sum(down) + <down - up, s> - defect * (1 + max |s|)`.
    """
    if duals.shape != (2, len(rows)) or not np.isfinite(duals).all():
        return None
    up, down = duals = np.clip(duals, 0.0, rows.duals_at_ties())
    part = np.zeros(len(rows), np.intp) if rows.part is None else rows.part
    masses = rows.weighted_losses
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    sizes = np.bincount(part, minlength=rows.n_parts)
    stops = np.cumsum(sizes)
    # Both orders below go part by part, so each place in them has the same part.
    part_at = np.repeat(np.arange(rows.n_parts), sizes)
    start, stop, after = (stops - sizes)[part_at], stops[part_at], np.arange(1, len(rows) + 1)

    # The cuts that matter take the rows with the most `up` for their mass.
    top = _order(np.divide(-up, masses, out=np.zeros(len(rows)), where=masses > 0), rows.part)
    supply = _sums_of_runs(up[top])
    levels = rows.scale * _sums_of_runs(masses[top])(start, after)
    # From those rows, row j can receive at most min(down_j, level * weight_j).
    ratios = np.divide(down, weights, out=np.zeros(len(rows)), where=weights > 0)
    low = _order(ratios, rows.part)
    if rows.part is None:
        full = np.searchsorted(ratios[low], levels)
    else:  # Complex numbers are ordered by their real parts first.
        full = np.searchsorted(part_at + 1j * ratios[low], part_at + 1j * levels)
    demand = _sums_of_runs(down[low])
    received = demand(start, full) + levels * _sums_of_runs(weights[low])(full, stop)
    left_over = np.zeros(rows.n_parts)
    np.maximum.at(left_over, part_at, supply(start, after) - received)

    unmet = demand(stops - sizes, stops) - supply(stops - sizes, stops)
    defect = float((2 * left_over + unmet).sum()) + _ROUNDING * rows.mean_loss
    return (duals, defect) if defect <= _MOST_DEFECT * rows.mean_loss else None


def _order(values: Floats, part: Codes | None) -> Codes:
    order = values.argsort()
    return order if part is None else order[part[order].argsort(kind="stable")]


def _sums_of_runs(values: Floats) -> Callable[[Codes, Codes], Floats]:
    """Return `sum(values[start:stop])` as a function, with one rounding however long the run.

    Each non-negative value is split into a multiple of the total's last digit, whose running sums
    are exact, and a rest that is too small for its own errors to matter.
    """
    grid = 2.0 * 2.0 ** (math.frexp(values.sum())[1] - 1)
    coarse = (values + grid) - grid
    exact, rest = (np.append(0.0, np.cumsum(terms)) for terms in (coarse, values - coarse))
    return lambda start, stop: (exact[stop] - exact[start]) + (rest[stop] - rest[start])
