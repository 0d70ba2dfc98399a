"""Which rows are independent evidence: random draws that ignore the log's order, and copies.

A fixed seed picks fixed positions, and a log's order may put its good rows there. Sorting first
is no cure, since a sorted log is ordered by outcome too. So a draw here takes its seed from the
caller's and from a hash of the log's content: each new log gets a new draw, and a reordered log
the same one. No hash of this file is saved, so they may change.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats, Seed, as_generator
from solver._base.labels import Codes

Hashes: TypeAlias = NDArray[np.uint64]

# A row that recurs this many times as often as the typical one is popular, and no retry. Where even
# the typical row recurs more often than this, the traffic has only a few kinds of input; for
# many real-valued scores, that takes three times as often.
_MOST_RETRIES = 10
# The ratio of the losses' variance between ties to that within them, which is 1 for independent
# rows. A lower figure catches retries with noisier labels, and thins more honest logs.
_CLUMPING = 2.5
# That ratio is estimated roughly and about a quarter too low. Thinning more only costs coverage.
_MARGIN = 1.5
# With fewer rounded scores than this, chance or a jagged risk could make them seem to clump.
_LEAST_LEVELS = 40
# The counts of this many kinds of row share a factor by chance once in 2,000 logs. Fewer
# kinds need a larger factor, but not a round one, which a table that was typed in would have.
_LEAST_KINDS = 12
# A gap this much smaller than those around it is noise. More would merge honest neighbours.
_NOISE = 0.005
# Hashing takes many passes, which are fastest over a block that stays in the cache.
_CELLS_PER_BLOCK = 2**15


def shuffled(
    inputs: Sequence[NDArray[Any]], losses: Floats, groups: Codes | None, random_state: Seed
) -> Codes:
    """Return the rows in a uniformly random order, in which each group's rows are adjacent.

    `inputs` are vectors or matrices of numbers. The order depends neither on that of the rows nor
    on the groups' names, and the losses decide only among rows or groups with equal inputs.
    """
    seed = int(as_generator(random_state).integers(2**63))
    # Rounding keeps the draw of a log that was stored in float32, or as text.
    rounded = _row_hashes(inputs, np.float32)
    outcomes = _mix(rounded ^ _row_hashes([losses], np.float32))
    hashes = np.stack([rounded, outcomes, _row_hashes([*inputs, losses])])
    if groups is None:
        return _random_order(hashes, seed)
    totals = np.zeros((3, groups.max() + 1), dtype=np.uint64)
    for total, of_rows in zip(totals, hashes, strict=True):
        np.add.at(total, groups, of_rows)
    present = np.flatnonzero(np.bincount(groups))
    places = np.zeros(totals.shape[1], dtype=np.intp)
    places[present[_random_order(_mix(totals[:, present]), seed)]] = np.arange(len(present))
    rows = _random_order(hashes ^ _mix(places.astype(np.uint64))[groups], seed)
    return rows[stable_order(places[groups[rows]])]


def stable_order(codes: Codes) -> Codes:
    """Sort non-negative codes as a stable `argsort` does, several times faster."""
    return np.sort(codes * len(codes) + np.arange(len(codes))) % max(len(codes), 1)


def first_of_each(values: NDArray[Any]) -> Codes:
    """Return the index at which each run of equal values starts."""
    return np.flatnonzero(np.append(len(values) > 0, values[1:] != values[:-1]))


def one_row_per_group(
    inputs: Sequence[NDArray[Any]], losses: Floats, groups: Codes, random_state: Seed
) -> Codes:
    """Return one uniformly drawn row of each group."""
    rows = shuffled(inputs, losses, groups, random_state)
    return rows[first_of_each(groups[rows])]


def shares_of_group(groups: Codes) -> Floats:
    """Return each row's weight when every group weighs 1."""
    return 1 / np.bincount(groups)[groups]


def rows_by_code(codes: Codes, n_codes: int) -> list[Codes]:
    """Return the rising indices of each code's rows."""
    ends = np.cumsum(np.bincount(codes, minlength=n_codes))
    return np.split(stable_order(codes), ends[:-1])


def find_copies(inputs: Sequence[NDArray[Any]], losses: Floats) -> Codes | None:
    """Return a code that rows share if they may be one request logged again, or else None.

    Rows that only tie err independently, while copies err together. The first of `inputs` should
    be the score, so that neighbouring ties have like risks. Rows with a loss of NaN stand alone.
    """
    labelled = ~np.isnan(losses)
    scores = inputs[0].reshape(len(losses), -1)[:, 0][labelled].astype(np.float64, copy=False)
    ranked = np.sort(scores)
    if inputs[0].dtype.kind == "f" and _is_noisy(ranked):
        # The other inputs of such a copy are noisy too, so the score alone must tell.
        lowest = ranked[np.append(True, ~_are_noise(ranked))]
        scores = lowest[np.searchsorted(lowest, scores, side="right") - 1]
        inputs = [np.zeros(len(losses))]
        inputs[0][labelled] = scores
    elif len(first_of_each(ranked)) == len(scores) and not np.isnan(scores).any():
        return None
    others = _row_hashes(inputs[1:] or [np.zeros(len(losses), dtype=bool)])[labelled]
    keys = _row_hashes(inputs[:1])[labelled] ^ _mix(others)
    if len(first_of_each(np.sort(keys))) == len(keys):
        return None
    order = np.lexsort((losses[labelled], keys, scores))
    found = _copies_among_sorted(keys[order], others[order], scores[order], losses[labelled][order])
    if found is None:
        return None
    codes: Codes = found.max() + np.cumsum(~labelled)
    codes[np.flatnonzero(labelled)[order]] = found
    return codes


def _is_noisy(ranked: Floats) -> bool:
    """Whether many of the sorted scores differ only by noise, as reruns in other batches do.

    Chance makes under 2 % of the gaps that small. The middle rows are enough to tell.
    """
    middle = ranked[max(len(ranked) // 2 - 2500, 0) :][:5000]
    if len(middle) < 2:
        return False
    noisy = np.count_nonzero(_are_noise(middle) & (middle[1:] != middle[:-1]))
    return bool(noisy >= max(len(middle) / 10, 10))


def _are_noise(ranked: Floats) -> NDArray[np.bool_]:
    """Whether each gap between sorted scores is far below the widest nearby, on both sides."""
    with np.errstate(invalid="ignore"):
        gaps = np.nan_to_num(np.diff(ranked / 2), posinf=0.0)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(gaps, _MOST_RETRIES), _MOST_RETRIES)
    widest = windows.max(axis=1)
    nearby = np.minimum(widest[: len(gaps)], widest[_MOST_RETRIES + 1 :])
    return np.asarray((gaps < _NOISE * nearby) & np.isfinite(ranked[1:]) & np.isfinite(ranked[:-1]))


def _copies_among_sorted(
    keys: Hashes, others: Hashes, scores: Floats, losses: Floats
) -> Codes | None:
    """Look for copies as docs/guarantees.md explains. `others` hash the inputs beside the score."""
    starts = first_of_each(keys)
    sizes = np.diff(starts, append=len(keys))
    is_retry = sizes <= _MOST_RETRIES * np.median(sizes)
    tied = is_retry & (sizes > 1)
    is_uneven = _are_off_grid(scores[starts], sizes, tied)

    # Chance gives the counts of many kinds of row no common factor. Quantile bins may have one.
    kinds = np.union1d(starts, first_of_each(losses))
    factor = int(np.gcd.reduce(np.append(kinds, len(keys))))
    if len(kinds) >= _LEAST_KINDS:
        is_beyond_chance = factor > 1
    else:
        is_beyond_chance = factor < _MOST_RETRIES and factor ** (len(kinds) - 1) >= 2 ** (
            _LEAST_KINDS - 1
        )
    if is_beyond_chance and (is_uneven or np.ptp(sizes) > 0):
        return np.arange(len(keys)) // factor

    unit = (losses - losses.min()) / (np.ptp(losses) or 1.0)
    means = np.add.reduceat(unit, starts) / sizes
    squares = np.add.reduceat((unit - np.repeat(means, sizes)) ** 2, starts)
    within = (squares[tied] / (sizes[tied] - 1)).sum()
    # The risk may follow a segment or a category, so also take a tie's neighbours from within that.
    ties = np.flatnonzero(tied)
    orders = (ties, ties[np.argsort(others[starts[ties]], kind="stable")])
    between = min(_variation_between(means[order], sizes[order]) for order in orders)
    err_together = between > _CLUMPING * (within + 1)
    is_rounded = not is_uneven and len(first_of_each(scores[starts[ties]])) >= _LEAST_LEVELS
    if err_together and is_rounded and between < _CLUMPING * _MOST_RETRIES * within:
        # A tie of rounded scores holds several requests. The ratio estimates how often each recurs.
        return np.arange(len(keys)) // math.ceil(float(_MARGIN * between / within))
    look_real = is_uneven and np.isclose(within, 0)
    most = _MOST_RETRIES * (3 if look_real and len(ties) >= _LEAST_LEVELS else 1)
    if not (err_together or look_real) or np.median(sizes) > most:
        return None
    # Popular rows keep their share of the traffic: they are thinned as the others are on average.
    parts = np.where(is_retry, 1, np.ceil(sizes / sizes[is_retry].mean())).astype(np.intp)
    tie = np.repeat(np.arange(len(sizes)), sizes)
    return np.asarray((np.cumsum(parts) - parts)[tie] + np.arange(len(tie)) % parts[tie])


def _variation_between(means: Floats, sizes: Codes) -> float:
    """Sum the variance of a row's loss over the ties, as the steps between their means show it.

    A risk that jumps with the score must add nothing. So the largest step is left out, and a second
    estimate, which is noisier, counts only what stands out from both of its neighbours.
    """
    steps = np.diff(means)
    squares = steps**2 / (1 / sizes[:-1] + 1 / sizes[1:])
    peaks = -(sizes[1:-1] * steps[:-1] * steps[1:]).sum()
    return float(min(squares.sum() - squares.max(initial=0.0), 2 * peaks))


def _are_off_grid(scores: Floats, sizes: Codes, tied: NDArray[np.bool_]) -> bool:
    """Whether the tied ones of these rising scores lie as real numbers do, and not as rounded ones.

    One in four random real numbers is seven times nearer to one neighbour than to the other. And
    rounding makes ties of like sizes, so hardly one of four rows between two single ones.
    """
    with np.errstate(invalid="ignore"):
        gaps = np.diff(scores / 2)
    near, far = np.minimum(gaps[:-1], gaps[1:]), np.maximum(gaps[:-1], gaps[1:])
    isolated = (sizes[1:-1] >= 4) & (sizes[:-2] + sizes[2:] == 2)
    odd = tied[1:-1] & (isolated | ((near > 0) & (near < far / 7)))
    return bool(odd.sum() >= max(tied.sum() / 8, 4))


def _random_order(hashes: Hashes, seed: int) -> Codes:
    """Shuffle items by their hashes: of their inputs, of those with the losses, and of all bits."""
    inputs, outcomes, exact = hashes

    def permutation(content: Hashes) -> Codes:
        return np.random.default_rng([seed, int(content.sum())]).permutation(len(content))

    order = np.argsort(inputs)
    if not np.diff(inputs[order]).all():
        order = np.lexsort((exact, outcomes))[permutation(outcomes)]
        order = order[np.argsort(inputs[order], kind="stable")]
    return order[permutation(inputs)]


def _row_hashes(columns: Sequence[NDArray[Any]], precision: Any = np.float64) -> Hashes:
    """Hash each row's integers, and its floats as they are in this precision."""
    hashes = np.zeros(len(columns[0]), dtype=np.uint64)
    for place, column in enumerate(columns):
        matrix = column[:, None] if column.ndim == 1 else column
        salts = _mix(np.arange(matrix.shape[1], dtype=np.uint64) + np.uint64(place << 32))
        step = _CELLS_PER_BLOCK // max(len(salts), 1) + 1
        for start in range(0, len(matrix), step):
            block = matrix[start : start + step]
            if block.dtype.kind == "f":
                with np.errstate(over="ignore", under="ignore"):
                    values = block.astype(precision).astype(np.float64) + 0.0  # No -0.0.
                block = np.where(np.isnan(values), np.nan, values).view(np.uint64)
            hashes[start : start + step] += _mix(block.astype(np.uint64) ^ salts).sum(axis=1)
    return _mix(hashes)


def _mix(bits: Hashes) -> Hashes:
    """Scramble each number by the steps of SplitMix64."""
    mixed = bits + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    return mixed
