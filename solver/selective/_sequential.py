"""A growing log, and tests and intervals that stay valid however often it is looked at.

docs/guarantees.md has the proofs.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from solver._base.arrays import (
    Floats,
    LabelsLike,
    VectorLike,
    as_column,
    as_losses,
    as_real,
    is_missing,
)
from solver._base.labels import Codes, encode_labels
from solver.selective._draws import find_copies, shares_of_group, stable_order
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
# The part of the error level that is kept for logs in which groups come back. A larger one speeds
# up their alarms, and slows those of all other grouped logs.
_PART_FOR_RETURNS = 0.25
# Such logs are tested at these lengths, up to 2e9 rows. Closer ones would each get less level.
_CHECKPOINTS = np.ceil(50 * 1.25 ** np.arange(80)).astype(np.int64)
# The most rows between a request and its retry. More would count popular queries too seldom.
_ROWS_TO_RETRY = 20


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
    from scipy.special import betaln, xlog1py, xlogy

    rest = np.maximum(weights - totals, 0.0)
    floor = betaln(totals + 0.5, rest + 0.5) + math.log(level / math.pi)
    inside = np.tile(np.minimum(totals / weights, 1.0), (2, 1))
    outside = np.broadcast_to([[0.0], [1.0]], inside.shape)
    for _ in range(_BISECTIONS):
        middle = (inside + outside) / 2
        plausible = xlogy(totals, middle) + xlog1py(rest, -middle) >= floor
        inside, outside = np.where(plausible, middle, inside), np.where(plausible, outside, middle)
    return outside[0], outside[1]


def _stakes(bound: float) -> Floats:
    """Return parts of the capital, in (0, 1), that a unit of value 0 would lose."""
    smallest = math.log2(bound * _SMALLEST_RISE)
    odds = np.exp2(np.arange(smallest, math.log2(_LARGEST_STAKE_ODDS) + 1))
    return np.asarray(odds / (1 + odds))


class Look(NamedTuple):
    """The log before the last of the rising `rows`. An alarm is dated to the next of those."""

    rows: Codes
    #: The rows that each group had by then.
    sizes: Codes
    #: Its part of the error level.
    part: float


def looks_at(groups: Codes) -> list[Look]:
    """Return the states to test, oldest first. A group is named by the index of its first row.

    A new row changes the weight of its group's earlier rows, and so rewrites the evidence. Testing
    only states that a longer log still contains keeps an alarm valid, and keeps it fired.
    Until some group comes back, each is tested as soon as the next one starts.
    """
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    returns = starts[groups[starts] != starts]
    first_return = returns[0] if len(returns) else len(groups)
    later = _CHECKPOINTS[(first_return < _CHECKPOINTS) & (len(groups) > _CHECKPOINTS)]
    states = [(starts[starts <= first_return], 1 - _PART_FOR_RETURNS)]
    states += [(np.array([end]), _PART_FOR_RETURNS / len(_CHECKPOINTS)) for end in later]
    return [Look(rows, np.bincount(groups[: rows[-1]]), part) for rows, part in states]


@dataclass(frozen=True)
class Log:
    """Some rows of a log, in its order. Every array has one entry for each of them."""

    rows: Codes
    #: The probability that the row is accepted.
    accepted: Floats
    #: NaN where nobody labelled the row.
    losses: Floats
    #: The first row of its group, which names the group and gives it its place in the order.
    groups: Codes
    #: Its part of its whole group.
    shares: Floats
    #: With groups, the past states of the whole log that alarms are tested on.
    looks: list[Look] | None = None

    @classmethod
    def of(
        cls, scores: Floats, accepted: Floats, losses: VectorLike | None, groups: LabelsLike | None
    ) -> Self:
        rows = np.arange(len(accepted))
        known = np.full(len(rows), np.nan) if losses is None else _as_partial(losses, len(rows))
        if groups is None:
            return cls(rows, accepted, _without_retries(scores, known), rows, np.ones(len(rows)))
        _, codes = encode_labels(groups, "groups", len(rows))
        _, first_rows = np.unique(codes, return_index=True)
        named = first_rows[codes]
        return cls(rows, accepted, known, named, shares_of_group(codes), looks_at(named))

    def take(self, rows: Codes | slice) -> Self:
        return replace(self, **{k: v[rows] for k, v in vars(self).items() if k != "looks"})

    @property
    def judged(self) -> Floats:
        """How far each row counts towards the selective risk."""
        return np.where(np.isnan(self.losses), 0.0, self.accepted)

    def stream(self, values: Floats, counted: Floats) -> Stream:
        """Sum the values over each group. `counted` is how far each row counts, from 0 to 1."""
        weights = self.shares * counted
        kept = np.flatnonzero(weights)
        kept = kept[stable_order(self.groups[kept])]
        starts = np.flatnonzero(np.diff(self.groups[kept], prepend=-1))
        return Stream(
            np.maximum.accumulate(np.maximum.reduceat(self.rows[kept], starts)),
            np.add.reduceat(weights[kept], starts),
            np.add.reduceat(weights[kept] * values[kept], starts),
        )

    def alarm_row(self, ratios: Floats, counted: Floats, bound: float, level: float) -> int | None:
        """Return the row at which "the mean ratio is at most 1" was refuted, as `first_alarm`."""
        if self.looks is None:
            return first_alarm(self.stream(ratios, counted), bound, level)
        for look in self.looks:
            seen = slice(np.searchsorted(self.rows, look.rows[-1]))
            if not counted[seen].any():
                continue
            past = replace(self.take(seen), shares=1 / look.sizes[self.groups[seen]])
            row = first_alarm(past.stream(ratios[seen], counted[seen]), bound, level * look.part)
            if row is not None:
                return int(look.rows[np.searchsorted(look.rows, row, side="right")])
        return None


def _without_retries(scores: Floats, losses: Floats) -> Floats:
    """Take the label from each row that repeats a request, so that the request counts once.

    A retry soon follows its request, unless all were logged equally often. Popular queries recur
    at any distance, and keep their weight.
    """
    copies = find_copies([scores], losses)
    if copies is None:
        return losses
    rows = stable_order(copies)
    is_uniform = np.ptp(np.bincount(copies)[copies[~np.isnan(losses)]]) == 0
    repeats = (np.diff(copies[rows]) == 0) & (is_uniform | (np.diff(rows) <= _ROWS_TO_RETRY))
    return np.where(np.isin(np.arange(len(rows)), rows[1:][repeats]), np.nan, losses)


def _as_partial(losses: VectorLike, n_rows: int) -> Floats:
    """Return checked losses, with NaN for every kind of missing value."""
    if isinstance(losses, np.ma.MaskedArray):
        losses = np.where(np.ma.getmaskarray(losses), np.nan, losses.data)
    column = as_column(losses, "losses", n_rows)
    if column.dtype.kind == "O":
        missing = np.array([is_missing(value) for value in column])
    else:
        missing = np.isnan(as_real(column, "losses"))
    return np.where(missing, np.nan, as_losses(np.where(missing, 0, column)))
