"""Noticing rows that a model was trained on, among rows that are meant to be new.

Honest traffic repeats old rows too, in two ways that leave traces. If rows collide by chance, the
old rows repeat each other. If some queries are popular, they also recur among the new rows. So the
evidence of copies is new rows that occur once and match an old one, beyond what those explain.
`_excess` weighs it, for rows that are gone (`SeenRows`) and for rows at hand (`copies_among`).
"""

from __future__ import annotations

import base64
import math
import zlib
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats
from solver._base.cells import as_category, meaning_of
from solver._base.errors import Names
from solver._base.tables import Column, Table, as_matrix, is_sparse, read_table

Keys = NDArray[np.uint64]

#: The share of new rows that `SeenRows` takes for old ones. A higher one says less of any one row,
#: and needs more copies to notice them.
FALSE_HITS = 1 / 8
# Copies must exceed chance by this many standard errors to be refused, or to be left out.
_SIGMAS_TO_REFUSE, _SIGMAS_TO_LEAVE_OUT = 4.0, 2.0
# Fewer copies than this share of the new rows hardly move the risk that a rule is tested on.
_HARMLESS_SHARE = 0.02
# A key takes the coarsest grid, in spreads of a column, and then the fewest columns, that add at
# most the harmless share of chance repeats. Rounding then changes few keys.
_GRIDS, _KEY_COLUMNS = (1, 2**-2, 2**-4, 2**-8, 2**-16), (4, 8, 16, 32, 64)
# Wide rows are first mixed into so many columns.
_MIXED_COLUMNS = 16
# A copy is nearer to its original than this share of the usual distance between neighbours.
_COPY_DISTANCE = 0.25
# So many rows show what a column is like, or how near neighbours are.
_PROBES = 1000


@dataclass(frozen=True)
class SeenRows:
    """A sketch of some rows: each sets the bit that a coarse key of a few of its cells points to.

    It holds no cell and no label. Whoever already has a row can test it, and one in eight other
    rows passes that test too. The keys are a stored format: `_cell_keys` and `_mixed` must stay.
    """

    names: Names | None
    n_columns: int
    is_sparse: bool
    #: The columns of a key, and the step of each one's grid.
    columns: tuple[int, ...]
    steps: tuple[float, ...]
    bits: bytes
    n_rows: int
    #: The share of these rows whose key another of them has, and so that of chance hits to come.
    repeat_share: float

    @classmethod
    def of(cls, rows: Any) -> SeenRows:
        table = _as_table(rows, is_sparse(rows))
        sample = table.take(slice(None, None, 1 + len(table) // (10 * _PROBES))).columns
        variety = [len(np.unique(_cell_keys(column, _step(column, 2**-4), 0))) for column in sample]
        order = sorted(range(len(sample)), key=lambda place: -variety[place])
        # A copy may have a new id, so ids count only where little else tells rows apart.
        plain = [place for place in order if not _is_id(sample[place])]
        columns, steps, counts, keys = _choose_key(table, sample, plain or order)
        if len(plain) < len(order) and (counts == 1).sum() < len(table) / 10:
            columns, steps, counts, keys = _choose_key(table, sample, order)
        bits = np.zeros(8 * math.ceil(len(keys) / -math.log1p(-FALSE_HITS) / 8), dtype=bool)
        bits[keys % np.uint64(len(bits))] = True
        shape = table.names, len(table.columns), is_sparse(rows)
        packed = np.packbits(bits).tobytes()
        return cls(*shape, columns, steps, packed, len(table), _repeat_share(counts, len(table)))

    def contains(self, rows: Any) -> NDArray[np.bool_]:
        """Return True for each row that was seen, and for `FALSE_HITS` of the others."""
        return self._bits().take((self.keys(rows) % np.uint64(8 * len(self.bits))).astype(np.intp))

    def share_of(self, rows: Any) -> float:
        """Estimate the share of `rows` that are copies, or return 0 if they look new."""
        keys, counts = np.unique(self.keys(rows), return_counts=True)
        bits = self._bits()
        is_hit, false_hits = bits[keys % np.uint64(len(bits))], float(bits.mean())
        # Good and Turing: the new rows that come twice limit the chance hits too. That matters if
        # the old rows were repeated on purpose.
        doubles = ((counts == 2).sum() ** 0.5 + _SIGMAS_TO_REFUSE / 2) ** 2
        limit = 2 * self.n_rows / counts.sum() * doubles / max((counts == 1).sum(), 1)
        chance = min(self.repeat_share, limit)
        n_copies = _excess(counts, is_hit, self.n_rows, chance, false_hits, _SIGMAS_TO_REFUSE)
        share = n_copies / int(counts.sum())
        return min(share, 1.0) if share > _HARMLESS_SHARE else 0.0

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"bits": base64.b64encode(self.bits).decode()}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> SeenRows:
        fields: Any = {key: tuple(v) if isinstance(v, list) else v for key, v in saved.items()}
        return cls(**fields | {"bits": base64.b64decode(saved["bits"])})

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_dict, (self.to_dict(),)

    def _bits(self) -> NDArray[np.bool_]:
        return np.unpackbits(np.frombuffer(self.bits, np.uint8)).astype(bool)

    def keys(self, rows: Any) -> Keys:
        """Equal rows have equal keys, and so have most rounded copies."""
        table = _as_table(rows, self.is_sparse).select(self.names, self.n_columns)
        keys = np.zeros(len(table), np.uint64)
        for place, step in zip(self.columns, self.steps, strict=True):
            keys += _cell_keys(table.columns[place], step, place)
        return keys


def copies_among(old: NDArray[Any], new: NDArray[Any]) -> NDArray[np.bool_]:
    """Mark the vectors in `new` that are near-copies of ones in `old`, unless chance explains them.

    Unlike a sketch's, this search finds each copy, so the caller can leave them out.
    """
    from scipy.spatial import KDTree

    is_plain = [not _is_id(Column(column)) for column in old[:_PROBES].T]
    if 0.5 <= np.mean(is_plain) < 1:
        old, new = old[:, is_plain], new[:, is_plain]
    if old.shape[1] > _MIXED_COLUMNS:
        old, new = _mixed(old), _mixed(new)
    # Equal rows may have been mixed with different rounding.
    coarse = (old / (float(abs(old).max()) or 1.0)).astype(np.float32)
    _, firsts, repeats = np.unique(coarse, return_index=True, return_counts=True, axis=0)
    if len(firsts) < 2:
        return np.zeros(len(new), dtype=bool)
    tree, probes = KDTree(old[firsts]), slice(None, None, 1 + 2 * len(firsts) // _PROBES)
    gaps = tree.query(tree.data[probes], k=[2])[0][:, 0]
    radius = _COPY_DISTANCE * np.median(gaps)
    chance = min(_repeat_share(repeats, len(old)) + np.mean(gaps < radius), 1.0)
    nearest = tree.query(new, distance_upper_bound=radius)[1]
    is_hit = nearest < tree.n
    keys = np.where(is_hit, nearest, tree.n + np.arange(len(new)))
    keys, index, counts = np.unique(keys, return_inverse=True, return_counts=True)
    excess = _excess(counts, keys < tree.n, len(old), chance, 0.0, _SIGMAS_TO_LEAVE_OUT)
    # A row that recurs several times is popular, whatever the others are, and a few are chance.
    return np.asarray(is_hit & (counts[index] <= 2) & (excess > _HARMLESS_SHARE / 4 * len(new) + 1))


def _excess(
    counts: NDArray[Any],
    is_hit: NDArray[np.bool_],
    n_old: int,
    chance: float,
    false_hits: float,
    sigmas: float,
) -> float:
    """Estimate the copies from how often each distinct new row occurs, and whether it is old.

    `chance` is the probability that an honest new row equals an old one.
    """
    is_single, ratio = counts == 1, n_old / counts.sum()
    if (n_single := int(is_single.sum())) == 0:
        return 0.0
    expected = chance + (1 - chance) * false_hits
    variance = expected * (1 - expected) / n_single + 2 * chance / min(n_old, _PROBES)
    excess = is_hit[is_single].mean() - expected
    if excess <= sigmas * math.sqrt(variance) + (sigmas - 2) / n_single * (expected > 0):
        return 0.0
    n_copies = float(excess * n_single / (1 - false_hits))
    # Popular queries hit old rows that were de-duplicated, and so show no repeats. Each that
    # recurs stands for several that came once: the more old rows, the further down their tail.
    n_popular, doubt = int(is_hit[~is_single].sum()), sigmas - 2
    allowed = min(3 + 2 * ratio, 24) * (n_popular + doubt * n_popular**0.5) + 8 * doubt
    is_wholesale = n_popular == 0 and n_copies > 0.75 * n_single
    return n_copies if n_copies > allowed or is_wholesale else 0.0


def _repeat_share(counts: NDArray[Any], n_rows: int) -> float:
    """Leave out very common rows, such as all zeros, which will not come just once."""
    return float(counts[(counts > 1) & (counts <= max(10, n_rows / 50))].sum() / n_rows)


def _choose_key(
    table: Table, sample: list[Column], order: list[int]
) -> tuple[tuple[int, ...], tuple[float, ...], NDArray[Any], Keys]:
    """Return a key's columns and steps, and the distinct keys with their counts."""
    order = order[: _KEY_COLUMNS[-1]]

    def keys_on(grid: float) -> Any:
        steps = [_step(sample[place], grid) for place in order]
        keys = np.zeros(len(table), np.uint64)
        for count, (place, step) in enumerate(zip(order, steps, strict=True), 1):
            keys += _cell_keys(table.columns[place], step, place)
            if count in _KEY_COLUMNS or count == len(order):
                distinct, counts = np.unique(keys, return_counts=True)
                yield tuple(order[:count]), tuple(steps[:count]), counts, distinct

    *_, finest = keys_on(_GRIDS[-1])
    enough = len(finest[-1]) - _HARMLESS_SHARE / 2 * len(table)
    return next(key for grid in _GRIDS for key in keys_on(grid) if len(key[-1]) >= enough)  # type: ignore[no-any-return]


def _step(column: Column, grid: float) -> float:
    """Whole numbers survive rounding, and keep their own grid."""
    numbers = np.unique(column.numbers())
    numbers = numbers[abs(numbers) < 1e300]
    if len(numbers) < 2 or (numbers == numbers.round()).all():
        return 1.0
    low, high = np.quantile(numbers, [0.15, 0.85])
    return float(2.0 ** round(math.log2(max((high - low) / 2 * grid, 1e-200))))


def _is_id(column: Column) -> bool:
    """Whether nearly all cells differ, and they are single words, whole numbers or in order."""
    levels, _ = column.distinct()
    if len(levels) < max(0.9 * len(column), 20):
        return False
    numbers = column.numbers()
    if np.isnan(numbers).all():
        return not any(" " in str(cell) for cell in levels)
    is_rising = (numbers[1:] >= numbers[:-1]).all()
    return bool(column.holds_dates or is_rising or (numbers == numbers.round()).all())


def _cell_keys(column: Column, step: float, place: int) -> Keys:
    """Hash each cell's text, or its number's place on a grid whose lines avoid round numbers."""
    with np.errstate(over="ignore", under="ignore"):
        places = np.floor(column.numbers() / step + 0.381966) + 0.0
    is_text = np.isnan(places)
    keys = np.where(is_text, 0.0, places).view(np.uint64)
    if is_text.any():
        levels, codes = column.take(is_text).distinct()
        texts = [str(meaning_of(as_category(cell) or "")) for cell in levels]
        # The default text of an object is its address, which a later object may have too.
        sums = [zlib.crc32((" at 0x" not in t) * t.encode(errors="replace")) + 1 for t in texts]
        keys[is_text] = np.array(sums, dtype=np.uint64)[codes]
    return _scrambled(_scrambled(keys) + np.uint64(place))


def _scrambled(keys: Keys) -> Keys:
    """Apply the steps of SplitMix64."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return keys


def _mixed(matrix: Any) -> Floats:
    """Project rows on fixed directions that look random, which keeps their distances."""
    seeds = np.arange(1, matrix.shape[1] * _MIXED_COLUMNS + 1, dtype=np.uint64)
    directions = (_scrambled(seeds) / 2.0**63 - 1).reshape(-1, _MIXED_COLUMNS)
    blocks = range(0, matrix.shape[0], 10 * _PROBES)
    return np.concatenate([matrix[start : start + 10 * _PROBES] @ directions for start in blocks])


def _as_table(rows: Any, is_mixed: bool) -> Table:
    return read_table(_mixed(as_matrix(rows, "X")) if is_mixed else rows, "X").flat()


def group_hashes(groups: list[Any]) -> NDArray[np.int64]:
    """A group is the same in any type, as a label is. These hashes are a stored format."""
    meanings = [meaning_of(as_category(group)) for group in groups]
    texts = (str(int(m) if isinstance(m, float) and m.is_integer() else m) for m in meanings)
    return np.array([zlib.crc32(text.encode(errors="replace")) for text in texts], np.int64)
