"""The risk as a function of scores and thresholds: its proximal map, and planes from that map.

A *point* holds every row's score, and then a threshold for each row with a loss. docs/method.md
derives the map and the allowance for rounding.
"""

import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats
from solver._base.jit import kernel
from solver._base.labels import Codes
from solver._risk.pairs import Rows

# Kernels of the proximal map. `prox.py` says what they compute, and docs/method.md why.
#
# They work on one part at a time, sorted upward into `table`: first the scores and then the
# thresholds, each followed by one spare slot, so that running sums have a place to end.

Indices = NDArray[Any]

# The rows of `table`. Running sums are over the slots before, among scores or among thresholds.
N_TABLE_ROWS = 4
_VALUE, _SHARE, _SHARE_BEFORE, _MOMENT_BEFORE = range(N_TABLE_ROWS)
# Means halve ordinary data well before this depth, but only peel values that grow exponentially.
_SUSPECT_DEPTH = 32
_ONE = np.uint64(1)
# A plain 0 would compile the callee once more, for that literal.
_ZERO: Any = np.int64(0)


@kernel()
def proximal_map(
    values: Floats,
    shares: Floats,
    order: Indices,
    starts: Indices,
    reach: float,
    table: Floats,
    stack: Indices,
    out: Floats,
) -> None:
    """`order[starts[0, p]:starts[0, p + 1]]` sorts part p's scores; `starts[1]` its thresholds."""
    for p in range(starts.shape[1] - 1):
        n_scores, stop = _load(values, shares, order, starts, p, table)
        _divide_and_conquer(table, n_scores, stop, reach, stack)
        for side in range(2):
            slot = np.uint64(side * (n_scores + 1))
            for k in range(np.uint64(starts[side, p]), np.uint64(starts[side, p + 1])):
                out[np.uint64(order[k])] = table[_VALUE, slot]
                slot += _ONE


@kernel()
def measure_flows(
    values: Floats, shares: Floats, order: Indices, starts: Indices, table: Floats, out: Floats
) -> None:
    """Write each part's supply, its demand, and how much of the supply no pairs can carry.

    Scores supply `share * value`, and thresholds demand `-share * value`. What is left over by
    the largest flow is the gain of the best cut at level 0.
    """
    for p in range(starts.shape[1] - 1):
        n_scores, stop = _load(values, shares, order, starts, p, table)
        out[0, p], out[1, p] = table[_MOMENT_BEFORE, n_scores], -table[_MOMENT_BEFORE, stop]
        out[2, p] = _best_cut(table, _ZERO, n_scores, n_scores + 1, stop, 0.0, 0.0, 1.0)[2]


@kernel(inner=True)
def _load(
    values: Floats, shares: Floats, order: Indices, starts: Indices, part: int, table: Floats
) -> tuple[int, int]:
    """Fill the table, with compensated sums; return where its scores and its thresholds end."""
    slot = np.uint64(0)
    for side in range(2):
        share_sum = share_lost = moment = moment_lost = 0.0
        table[_SHARE_BEFORE, slot] = table[_MOMENT_BEFORE, slot] = 0.0
        for k in range(np.uint64(starts[side, part]), np.uint64(starts[side, part + 1])):
            value, share = values[np.uint64(order[k])], shares[np.uint64(order[k])]
            table[_VALUE, slot], table[_SHARE, slot] = value, share
            share_sum, share_lost = _add(share_sum, share_lost, share)
            moment, moment_lost = _add(moment, moment_lost, share * value)
            slot += _ONE
            table[_SHARE_BEFORE, slot] = share_sum + share_lost
            table[_MOMENT_BEFORE, slot] = moment + moment_lost
        slot += _ONE
    return starts[0, part + 1] - starts[0, part], int(np.int64(slot)) - 1


@kernel(inner=True)
def _add(total: float, lost: float, term: float) -> tuple[float, float]:
    """Knuth's two-sum: `lost` collects exactly what each addition rounds away."""
    new = total + term
    taken = new - total
    return new, lost + ((total - (new - taken)) + (term - taken))


@kernel(inner=True)
def _divide_and_conquer(
    table: Floats, n_scores: int, stop: int, reach: float, stack: Indices
) -> None:
    """Replace the table's values by their images. A range is scores a:b with thresholds c:d."""
    stack[0, 0], stack[0, 1], stack[0, 2] = 0, n_scores, n_scores + 1
    stack[0, 3], stack[0, 4] = stop, 0
    size = 1
    while size:
        size -= 1
        a, b, c, d = stack[size, 0], stack[size, 1], stack[size, 2], stack[size, 3]
        depth = stack[size, 4]
        fall = reach * table[_SHARE_BEFORE, c]
        rise = reach * (table[_SHARE_BEFORE, n_scores] - table[_SHARE_BEFORE, b])
        if a == b or c == d:
            for k in range(np.uint64(a), np.uint64(b)):
                table[_VALUE, k] -= fall
            for k in range(np.uint64(c), np.uint64(d)):
                table[_VALUE, k] += rise
            continue
        # Any level gives a valid cut, but only the mean can show that a range is one cluster.
        is_mean = depth < _SUSPECT_DEPTH or depth % 2 == 1
        if is_mean:
            excess = _excess(table, a, b, fall) + _excess(table, c, d, -rise)
            level = excess / (_share(table, a, b) + _share(table, c, d))
        elif b - a > d - c:
            level = table[_VALUE, (a + b) // 2] - fall
        else:
            level = table[_VALUE, (c + d) // 2] + rise
        j, i, _ = _best_cut(table, a, b, c, d, level, rise, reach)
        is_cut = a + c < j + i < b + d
        if is_mean and not is_cut:
            _pool(table, a, b, c, d, fall, rise)
            continue
        if is_cut:
            stack[size, 1], stack[size, 3], stack[size, 4] = j, i, depth + 1
            size += 1
            stack[size, 0], stack[size, 1], stack[size, 2], stack[size, 3] = j, b, i, d
        stack[size, 4] = depth + 1
        size += 1


@kernel(inner=True)
def _best_cut(
    table: Floats, a: int, b: int, c: int, d: int, level: float, rise: float, reach: float
) -> tuple[int, int, float]:
    """Return the first score and threshold whose images lie above `level`, and that cut's gain."""
    best, best_j, best_i, j = -np.inf, b, d, a
    for i in range(c, d + 1):
        # With the thresholds before i below the level, each score decides for itself.
        bar = level + reach * table[_SHARE_BEFORE, np.uint64(i)]
        while j < b and table[_VALUE, np.uint64(j)] <= bar:
            j += 1
        gain = _excess(table, j, b, bar) + _excess(table, i, d, level - rise)
        if gain > best:
            best, best_j, best_i = gain, j, i
    return best_j, best_i, best


@kernel(inner=True)
def _share(table: Floats, start: int, stop: int) -> float:
    share: float = table[_SHARE_BEFORE, np.uint64(stop)] - table[_SHARE_BEFORE, np.uint64(start)]
    return share


@kernel(inner=True)
def _excess(table: Floats, start: int, stop: int, level: float) -> float:
    """The weighted sum of `value - level` over some slots."""
    moment: float = table[_MOMENT_BEFORE, np.uint64(stop)] - table[_MOMENT_BEFORE, np.uint64(start)]
    return moment - level * _share(table, start, stop)


@kernel(inner=True)
def _pool(table: Floats, a: int, b: int, c: int, d: int, fall: float, rise: float) -> None:
    """Give a cluster its mean, summed afresh: differences of running sums are less accurate."""
    origin, moment, share = table[_VALUE, a], 0.0, 0.0
    for start, stop, shift in ((a, b, -fall - origin), (c, d, rise - origin)):
        for k in range(np.uint64(start), np.uint64(stop)):
            moment += table[_SHARE, k] * (table[_VALUE, k] + shift)
            share += table[_SHARE, k]
    mean = origin + moment / share
    for start, stop in ((a, b), (c, d)):
        for k in range(np.uint64(start), np.uint64(stop)):
            table[_VALUE, k] = mean


# Covers the roundings in `Pairs.plane`, for each unit of mass. docs/method.md counts them.
_ROUNDING = 32 * sys.float_info.epsilon


class ScorePlane(NamedTuple):
    """`risk(s) >= intercept + <slope, s> - defect * (1 + max |s|)` for all scores s."""

    slope: Floats
    intercept: float
    defect: float


class Pairs:
    """The risk over its value at tied scores, with thresholds set free from their rows' scores.

    Inside a part, the `shares` of the scores sum to 1, and so do those of the thresholds. A pair
    weighs the product of its two shares and the part's mass, and the parts' masses sum to 1.
    """

    def __init__(self, rows: Rows) -> None:
        n_rows, weighted_losses = len(rows), rows.weighted_losses
        self.n_rows = n_rows
        self.lossy: Codes = np.flatnonzero(weighted_losses > 0)
        part = np.zeros(n_rows, np.uint8) if rows.part is None else rows.part
        part = np.concatenate([part, part[self.lossy]]).astype(np.min_scalar_type(rows.n_parts))
        self._sides = (slice(0, n_rows), slice(n_rows, len(part)))
        self._part = None if rows.part is None else part
        self._starts = np.zeros((2, rows.n_parts + 1), np.int64)
        for starts, side in zip(self._starts, self._sides, strict=True):
            np.cumsum(np.bincount(part[side], minlength=rows.n_parts), out=starts[1:])
            starts += side.start

        losses = weighted_losses[self.lossy]
        totals = np.bincount(part[n_rows:], losses, rows.n_parts)
        weights = np.ones(n_rows) if rows.weights is None else rows.weights
        self._shares = np.concatenate([weights / rows.part_weight, losses / totals[part[n_rows:]]])
        self._masses = totals * (rows.scale * rows.part_weight) / rows.mean_loss
        self.metric: Floats = self._shares * self._masses[part]
        self.importance = self.by_row(self.metric)
        self._order = np.empty(len(part), np.int64)
        self._table = np.empty((N_TABLE_ROWS, len(part) + 2))
        # Ranges on the stack are disjoint, and all but the newest hold an entry of the point.
        self._stack = np.empty((len(part) + 1, 5), np.int64)

    def point(self, scores: Floats) -> Floats:
        """Put each threshold where it belongs, 1 below its row's score."""
        return np.concatenate([scores, scores[self.lossy] - 1])

    def by_row(self, values: Floats) -> Floats:
        """Add the entry of each threshold to that of its row's score."""
        sums = values[: self.n_rows].copy()
        sums[self.lossy] += values[self.n_rows :]
        return sums

    def prox(self, point: Floats, rho: float) -> Floats:
        """The z that minimizes `risk(z) + rho / 2 * sum(metric * (z - point)^2)`.

        `rho * (point - z)`, which we call the *pulls*, times `metric` is a subgradient there.
        """
        image = np.empty(len(point))
        proximal_map(
            point, self._shares, self._sort(point), self._starts, 1 / rho, self._table,
            self._stack, image,
        )  # fmt: skip
        return image

    def plane(self, pulls: Floats) -> ScorePlane:
        """A plane that is valid for any finite `pulls`, and tight for those of `prox`."""
        scores, thresholds = self._sides
        pulls = np.concatenate([pulls[scores].clip(0, 1), pulls[thresholds].clip(-1, 0)])
        flows = np.empty((3, len(self._masses)))
        measure_flows(pulls, self._shares, self._sort(pulls), self._starts, self._table, flows)
        supply, demand, left_over = flows
        defects = 2 * left_over + (demand - supply) + _ROUNDING
        return ScorePlane(
            self.by_row(self.metric * pulls),
            float((self._masses * supply).sum()),
            float((self._masses * defects).sum()),
        )

    def _sort(self, point: Floats) -> Codes:
        for side in self._sides:
            order = point[side].argsort()
            if self._part is not None:
                order = order[self._part[side][order].argsort(kind="stable")]
            np.add(order, side.start, out=self._order[side])
        return self._order
