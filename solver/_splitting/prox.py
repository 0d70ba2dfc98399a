"""The risk as a function of scores and thresholds, and its proximal map; docs/method.md derives it.

A *point* holds every row's score, and then a threshold for each row with a loss.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats
from solver._base.jit import kernel
from solver._base.labels import Codes
from solver._risk.pairs import Rows

Indices = NDArray[Any]

# The kernels work on a table with these rows. Each part has its scores there, sorted upward, and
# then its thresholds, each followed by a spare slot so that running sums have a place to end.
_VALUE, _SHARE, _SHARE_BEFORE, _MOMENT_BEFORE = range(4)
# Means halve ordinary data well before this depth, but only peel values that grow exponentially.
_SUSPECT_DEPTH = 32
# Numba tests a signed index for wrap-around on every access.
_index: Any = np.uint64
_ONE = _index(1)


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
        masses = totals * (rows.scale * rows.part_weight) / rows.mean_loss
        self.metric: Floats = self._shares * masses[part]
        self.importance = self._by_row(self.metric)
        self._threshold_shares = self.metric[n_rows:] / self.importance[self.lossy]
        self._order = np.empty(len(part), np.int64)
        self._table = np.empty((4, len(part) + 2 * rows.n_parts))
        self._slots = np.empty(len(part), np.int64)
        # Ranges on the stack are disjoint, and all but the newest hold an entry of the point.
        self._stack = np.empty((len(part) + 1, 5), np.int64)

    def point(self, scores: Floats) -> Floats:
        """Put each threshold where it belongs, 1 below its row's score."""
        return np.concatenate([scores, scores[self.lossy] - 1])

    def nearest_scores(self, point: Floats) -> Floats:
        """The scores whose own point is nearest to this one, which is overwritten."""
        scores, thresholds = point[: self.n_rows], point[self.n_rows :]
        scores[self.lossy] += self._threshold_shares * (thresholds + 1 - scores[self.lossy])
        return scores

    def prox(self, point: Floats, rho: float) -> Floats:
        """The z that minimizes `risk(z) + rho / 2 * sum(metric * (z - point)^2)`.

        Its *duals* are `rho * (point - z)`. Times `metric`, they are a subgradient at z.
        """
        for side in self._sides:
            order = point[side].argsort()
            if self._part is not None:
                order = order[self._part[side][order].argsort(kind="stable")]
            np.add(order, side.start, out=self._order[side])
        _load(point, self._shares, self._order, self._starts, self._table, self._slots)
        _divide_and_conquer(self._table, self._starts, 1 / rho, self._stack)
        return self._table[_VALUE : _VALUE + 1].take(self._slots)

    def plane(self, duals: Floats) -> tuple[Floats, float]:
        """The slope in the scores and the intercept, with no allowance for rounding."""
        subgradient = self.metric * duals
        return self._by_row(subgradient), float(subgradient[: self.n_rows].sum())

    def row_sums(self, duals: Floats) -> Floats:
        """The duals as the oracle knows them: `up` in row 0, and `down` in row 1."""
        subgradient, sums = self.metric * duals, np.zeros((2, self.n_rows))
        sums[0, self.lossy], sums[1] = -subgradient[self.n_rows :], subgradient[: self.n_rows]
        return sums

    def from_row_sums(self, sums: Floats) -> Floats:
        """The inverse of `row_sums`."""
        duals: Floats = np.append(sums[1], -sums[0, self.lossy])
        return duals / np.where(self.metric > 0, self.metric, 1.0)

    def _by_row(self, values: Floats) -> Floats:
        """Add the entry of each threshold to that of its row's score."""
        sums = values[: self.n_rows].copy()
        sums[self.lossy] += values[self.n_rows :]
        return sums


@kernel()
def _load(
    values: Floats, shares: Floats, order: Indices, starts: Indices, table: Floats, slots: Indices
) -> None:
    """Fill the table, and note each entry's slot. The running sums are compensated.

    `order[starts[0, p]:starts[0, p + 1]]` sorts part p's scores, and `starts[1]` its thresholds.
    """
    slot = _index(0)
    for run in range(2 * starts.shape[1] - 2):
        side, part = _index(run % 2), _index(run // 2)
        share_sum = share_lost = moment = moment_lost = 0.0
        table[_SHARE_BEFORE, slot] = table[_MOMENT_BEFORE, slot] = 0.0
        for k in range(_index(starts[side, part]), _index(starts[side, part + _ONE])):
            entry = _index(order[k])
            value, share = values[entry], shares[entry]
            table[_VALUE, slot], table[_SHARE, slot], slots[entry] = value, share, slot
            share_sum, share_lost = _add(share_sum, share_lost, share)
            moment, moment_lost = _add(moment, moment_lost, share * value)
            slot += _ONE
            table[_SHARE_BEFORE, slot] = share_sum + share_lost
            table[_MOMENT_BEFORE, slot] = moment + moment_lost
        slot += _ONE


@kernel(inner=True)
def _add(total: float, lost: float, term: float) -> tuple[float, float]:
    """Knuth's two-sum: `lost` collects exactly what each addition rounds away."""
    new = total + term
    taken = new - total
    return new, lost + ((total - (new - taken)) + (term - taken))


@kernel()
def _divide_and_conquer(table: Floats, starts: Indices, reach: float, stack: Indices) -> None:
    """Replace the table's values by their images. A range is scores a:b with thresholds c:d."""
    values, shares = table[_VALUE], table[_SHARE]
    before, moments = table[_SHARE_BEFORE], table[_MOMENT_BEFORE]
    stop = -1
    for part in range(starts.shape[1] - 1):
        middle = stop + 1 + starts[0, part + 1] - starts[0, part]
        stack[0, 0], stack[0, 1], stack[0, 2], stack[0, 4] = stop + 1, middle, middle + 1, 0
        stack[0, 3] = stop = middle + 1 + starts[1, part + 1] - starts[1, part]
        total, size = before[middle], 1
        while size:
            size -= 1
            top = stack[_index(size)]
            a, b, c, d = _index(top[0]), _index(top[1]), _index(top[2]), _index(top[3])
            # The pairs with one end outside the range are settled, and only shift its values.
            fall, rise, depth = reach * before[c], reach * (total - before[b]), top[4]
            if a == b or c == d:
                shift = rise if a == b else -fall
                for k in range(c if a == b else a, d if a == b else b):
                    values[k] += shift
                continue
            own, other = before[b] - before[a], before[d] - before[c]
            level = moments[b] - moments[a] - fall * own + (moments[d] - moments[c] + rise * other)
            level /= own + other
            # Any level gives a valid cut, but only the mean can show that a range is one cluster.
            is_mean = depth < _SUSPECT_DEPTH or depth % 2 == 1
            if not is_mean:
                is_score = b - a > d - c
                level = values[(a + b if is_score else c + d) >> _ONE] + (
                    -fall if is_score else rise
                )

            # The best cut: the first score and threshold whose images lie above the level.
            best, score, threshold, j = -np.inf, b, d, a
            for i in range(c, d + _ONE):
                # With the thresholds before i below the level, each score decides for itself.
                bar = level + reach * before[i]
                while j < b and values[j] <= bar:
                    j += _ONE
                gain = moments[b] - moments[j] - bar * (before[b] - before[j])
                gain += moments[d] - moments[i] - (level - rise) * (before[d] - before[i])
                if gain > best:
                    best, score, threshold = gain, j, i

            top[4] = depth + 1
            if a + c < score + threshold < b + d:
                top[1], top[3], top = score, threshold, stack[_index(size + 1)]
                top[0], top[1], top[2], top[3], top[4] = score, b, threshold, d, depth + 1
                size += 2
            elif not is_mean:
                size += 1
            else:  # One cluster. Its mean is summed afresh, which is more accurate than `level`.
                origin, moment, share, k = values[a], 0.0, 0.0, a
                while k < d:
                    moment += shares[k] * (values[k] + ((-fall if k < b else rise) - origin))
                    share += shares[k]
                    k = c if k + _ONE == b else k + _ONE
                k = a
                while k < d:
                    values[k] = origin + moment / share
                    k = c if k + _ONE == b else k + _ONE
