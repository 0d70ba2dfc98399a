"""`parts="chunks"`: each worker runs the whole oracle on its chunks, and the cuts are averaged."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats, as_losses, as_vector, as_weights
from solver._base.errors import warn
from solver._base.labels import Codes, encode_labels
from solver._base.tables import Matrix
from solver._base.threads import Threads
from solver._distributed.features import ChunkedFeatures, ChunkedMatrix, changed_error, off_the_wire
from solver._distributed.workers import Call, Handle, checksum, join_rows
from solver._optimize.oracle import Curvature, Cut, Plane
from solver._risk.features import Features, in_memory
from solver._risk.layout import Layout
from solver._risk.oracle import RankingOracle, SeleOracle, is_useful
from solver._risk.pairs import Rows, typical_rows
from solver._risk.problem import RiskArguments, Schema
from solver._risk.standardized import Standardized, Standardizer

# Enough rows for each weight to estimate a covariance, within a download of tens of megabytes.
_USUAL_ROWS, _FEWEST_ROWS, _ROWS_PER_WEIGHT, _MOST_ENTRIES = 2000, 64, 100, 2**22


def sample_size(matrix: ChunkedMatrix, layout: Layout) -> int:
    """Depends on the width, and not on the number of rows."""
    n_rows, width = matrix.shape
    wanted = max(_USUAL_ROWS, _ROWS_PER_WEIGHT * layout.block_shape[0] * (width + 1))
    return max(_FEWEST_ROWS, min(wanted, _MOST_ENTRIES * n_rows // matrix.n_entries))


def draw_rows(
    losses: Floats, weights: Floats | None, mean_loss: float, count: int, seed: int
) -> tuple[Codes, Floats]:
    """Draw from `count` strata, half by weight and half by weighted loss, so rare errors are seen.

    Returns the distinct rows, and weights that undo the bias.
    """
    with np.errstate(over="ignore"):
        boosts = 1 + np.minimum(losses / (mean_loss or 1.0), 1e300 / len(losses))
    bounds = np.cumsum(boosts if weights is None else boosts * (weights / weights.max()))
    points = (np.arange(count) + np.random.default_rng(seed).random(count)) / count * bounds[-1]
    drawn = np.searchsorted(bounds, np.clip(points, np.nextafter(0, 1), bounds[-1]))
    rows, repeats = np.unique(drawn, return_counts=True)
    return rows, repeats / boosts[rows]


@dataclass(frozen=True)
class Profile:
    """What the client knows of a part. All but `mean_loss` and `weight` count rows equally."""

    mean_loss: float
    weight: float
    n_rows: int
    #: The losses' mean, standard deviation, least and largest.
    loss_summary: tuple[float, float, float, float]
    label_counts: Codes
    checksum: int


class Parts:
    """`held[k]` has the handles of part k's losses, weights, offset and label codes.

    A vector that is not in `blocks` is in the client's memory. A chunk without weight is no part.
    """

    def __init__(
        self, matrix: ChunkedMatrix, arguments: RiskArguments, blocks: dict[str, Any]
    ) -> None:
        self._matrix, self._vectors, self._blocks = matrix, vars(arguments), blocks
        losses, self.weights = self._hold_numbers("losses"), self._hold_numbers("sample_weight")
        self.labels, codes = self._hold_labels()
        held = list(zip(losses, self.weights, self._hold_numbers("offset"), codes, strict=True))
        calls = [(*handles, len(self.labels or [None])) for handles in held]
        profiles = matrix.gather(matrix.workers.map(_profile, calls))
        self.chunks = [k for k, profile in enumerate(profiles) if profile is not None]
        if not self.chunks:
            as_weights([0.0], 1)  # The usual error.
        self.held = [held[k] for k in self.chunks]
        self.profiles: list[Profile] = [profiles[k] for k in self.chunks]
        self._vectors = self._blocks = {}  # Lets Dask free what has been converted.

    def _hold_numbers(self, name: str) -> list[Handle]:
        matrix, values = self._matrix, self._vectors[name]
        if name in self._blocks:
            # A fault takes the vector's place, and comes back with the part's profile.
            return matrix.map(
                _as_numbers, zip(matrix.align(self._blocks[name], name), repeat(name))
            )
        if values is None and name != "losses":
            return [None] * len(matrix.handles)
        return matrix.send(_as_numbers(None, values, name, matrix.shape[0]))

    def _hold_labels(self) -> tuple[list[Any] | None, list[Handle]]:
        matrix, name = self._matrix, "predictions"
        if self._vectors[name] is None:
            return None, [None] * len(matrix.handles)
        if name not in self._blocks:
            labels, codes = encode_labels(self._vectors[name], name, matrix.shape[0])
            return labels, matrix.send(codes.astype(np.min_scalar_type(len(labels))))
        columns = matrix.align(self._blocks[name], name)
        encoded = matrix.workers.map(encode_labels, [(column, name) for column in columns])
        seen = matrix.gather(matrix.workers.map(_labels_of, zip(encoded)))
        everything = np.fromiter((label for labels in seen for label in labels), dtype=object)
        labels, codes = encode_labels(everything, name)
        codes = codes.astype(np.min_scalar_type(len(labels)))
        tables = np.split(codes, np.cumsum([len(labels) for labels in seen])[:-1])
        return labels, matrix.map(_recode, zip(encoded, tables, strict=True))


def _as_numbers(chunk: Matrix, values: Any, name: str, length: int | None = None) -> Floats:
    return (as_vector if name == "offset" else as_losses)(values, name, length=length)


def _labels_of(encoded: tuple[list[Any], Codes]) -> list[Any]:
    return encoded[0]


def _recode(chunk: Matrix, encoded: tuple[list[Any], Codes], table: NDArray[Any]) -> NDArray[Any]:
    return table[encoded[1]]


def _profile(
    losses: Floats,
    weights: Floats | None,
    offset: Floats | None,
    codes: Codes | None,
    n_labels: int,
) -> Profile | None:
    if weights is not None and not weights.any():
        return None
    counted = slice(None) if weights is None else weights > 0
    values = losses[counted]
    unit = float(values.max()) or 1.0  # Squares of the losses themselves might overflow.
    scaled = values / unit
    return Profile(
        checksum=checksum(losses, weights, offset, codes),
        mean_loss=Rows.of(losses, weights).mean_loss,
        weight=float(len(losses) if weights is None else weights.sum()),
        n_rows=len(values),
        loss_summary=(scaled.mean() * unit, scaled.std() * unit, values.min(), values.max()),
        label_counts=(
            np.array([len(values)])
            if codes is None
            else np.bincount(codes[counted], minlength=n_labels)
        ),
    )


_MOST_UNEVEN = 10
# Chunks' means differ plainly if they hold this share of the variance, or, which finds rare
# errors and labels, if their standard deviation is this share of the overall mean.
_SHARE_OF_VARIANCE, _SHARE_OF_MEAN = 0.1, 0.5
# Past this share of the variance, more of what there is to rank lies between chunks than in them.
_MOST_EXPLAINED = 0.5


def require_alike(profiles: list[Profile]) -> None:
    """Refuse chunks that leave out the pairs that matter, and warn of ones that plainly differ."""
    sizes = np.array([profile.n_rows for profile in profiles])
    weights = [profile.weight for profile in profiles]
    rule = "With parts='chunks', chunks count equally and pairs never cross them, but"
    way_out = "Shuffle the rows into even chunks, or leave parts at 1."
    faults = []
    if sizes.max() > _MOST_UNEVEN * sizes.min():
        faults.append(f"they are very uneven ({sizes.min():,} to {sizes.max():,} rows)")
    elif max(weights) > _MOST_UNEVEN * min(weights):
        totals = f"{min(weights):g} to {max(weights):g}"
        faults.append(f"they are very uneven (sample_weight sums to {totals})")

    means, deviations, least, most = np.array([profile.loss_summary for profile in profiles]).T
    unit, ranges = most.max() or 1.0, np.lexsort((most, least))
    explained, is_plain = _spread(sizes, means[:, None] / unit, (deviations[:, None] / unit) ** 2)
    span = f"(chunk means from {means.min():.3g} to {means.max():.3g})"
    is_sorted = (most[ranges[:-1]] <= least[ranges[1:]]).all()
    if is_plain and (is_sorted or explained[0] > _MOST_EXPLAINED):
        raise ValueError(f"{rule} the rows are sorted or partitioned by loss {span}. {way_out}")
    if is_plain:
        faults.append(f"their losses differ {span}")

    shares = np.array([profile.label_counts for profile in profiles]) / sizes[:, None]
    explained, is_plain = _spread(sizes, shares, shares * (1 - shares))
    # The square of Cramer's V is 1 where each chunk has its own labels, however many.
    overall = sizes @ shares / sizes.sum()
    association = explained @ (1 - overall) / max(1, min(shares.shape) - 1)
    if is_plain and max(explained.max(), association) > _MOST_EXPLAINED:
        raise ValueError(f"{rule} the rows are sorted or partitioned by prediction. {way_out}")
    if is_plain:
        faults.append("their shares of the predictions differ")
    if faults:
        warn(f"{rule} {', and '.join(faults)}. {way_out}")


def _spread(sizes: NDArray[np.intp], means: Floats, variances: Floats) -> tuple[Floats, bool]:
    """The share of each column's variance that lies between chunks, and whether the chunks' means
    differ both by much and by more than chance in any."""
    shares = sizes / sizes.sum()
    mean = shares @ means
    between = shares @ (means - mean) ** 2
    # Equal values differ by rounding.
    explained = between / (between + shares @ variances + (1e-9 * mean) ** 2 + 1e-300)
    # For shuffled rows, n times that share is about chi-squared, with a mean of chunks - 1.
    is_no_chance = (sizes.sum() * explained > 2 * len(sizes) + 30) | (explained > 0.99)
    is_large = (explained > _SHARE_OF_VARIANCE) | (between > (_SHARE_OF_MEAN * mean) ** 2)
    return explained, bool((is_no_chance & is_large).any())


class ChunkOracle(RankingOracle):
    """Cuts come from all rows. What only steers the search comes from a sample, fetched once."""

    def __init__(
        self, matrix: ChunkedMatrix, parts: Parts, schema: Schema, threads: Threads
    ) -> None:
        self._matrix, self._parts, self._schema, self.threads = matrix, parts, schema, threads
        self._mean_losses = np.array([profile.mean_loss for profile in parts.profiles])
        self.scale = math.fsum(self._mean_losses / len(parts.chunks))
        runs = matrix.runs
        self._runs = [runs[k] for k in parts.chunks]
        drawn = self._draw_sample()
        joined: list[Any] = [
            None if c[0] is None else join_rows(*c) for c in zip(*drawn, strict=True)
        ]
        picked, pieces, losses, weights, offset, codes = joined
        if schema.is_standardized:
            self.standardizer = self._standardizer(picked[typical_rows(len(picked), None)])
        features = _features(pieces, codes, schema.layout, self.standardizer)
        rows = Rows.of(as_losses(losses), weights, None, offset)
        self._sample = SeleOracle(features, rows, threads, schema.names)
        self._rows_of_one_part = typical_rows(len(drawn[0][0]), None)

    @property
    def curvature(self) -> Curvature:
        return self._sample.curvature

    @cached_property
    def floor(self) -> float:
        is_flat = all(p.loss_summary[2] == p.loss_summary[3] for p in self._parts.profiles)
        return self.scale if is_flat else 0.0

    def plain_cut(self, theta: Floats) -> Cut:
        mean = self._mean(_cut, repeat((theta,))) if theta.any() else self._first_pass[0]
        if not np.isfinite(mean).all():
            return Cut(theta, math.inf, np.zeros(len(theta)), -math.inf)
        return Cut(theta, float(mean[0]), mean[2:], float(mean[1]))

    def duals_at(self, theta: Floats) -> Floats:
        return self._in_row_order(self._ask(SeleOracle.duals_at, repeat((theta,))))

    def duals_at_ties(self) -> Floats:
        return self._in_row_order(self._ask(SeleOracle.duals_at_ties, repeat(())))

    def plane_of(self, duals: Floats) -> Plane | None:
        """Each part checks its own rows' duals, and their planes are averaged like cuts."""
        if duals.shape != (2, self._matrix.shape[0]) or not np.isfinite(duals).all():
            return None
        slopes, errors = self._mean(
            _plane, (tuple(duals[:, run] * len(self._runs)) for run in self._runs)
        )
        if np.isnan(slopes).any():
            return None

        def clipped() -> Floats:
            return duals.clip(0.0, self.duals_at_ties())

        return Plane(
            slopes[1:], float(slopes[0]), errors[1:], clipped if self.keeps_duals else None
        )

    @property
    def slope_error(self) -> Floats:
        return self._first_pass[1, 2:]

    @property
    def offset_error(self) -> float:
        return float(self._first_pass[1, 1])

    def typical_span(self, step: Floats) -> float:
        scores = np.empty(len(self._rows_of_one_part))
        features = self._sample.features.subset(self._rows_of_one_part)
        features.centre = self._sample.features.centre
        features.matvec(step, scores, self.threads)
        return float(scores.max()) - float(scores.min())

    def sample_to_start_from(self) -> SeleOracle | None:
        sizes = len(self._sample.rows), self._matrix.shape[0], self._schema.layout.dimension
        return self._sample if is_useful(*sizes) else None

    def explain_stall(self, C: float, gap: float) -> str | None:
        return self._sample.explain_stall(C, gap)

    @cached_property
    def _first_pass(self) -> Floats:
        """The cut at zero, and below it the errors of a cut. The certificate rests on those, so
        they come from every part and never from the sample. Also finds any NaN in the features."""
        names = self._schema.names
        if len(self._parts.chunks) < len(self._matrix.handles):
            self._matrix.require_finite(names)  # No cut reads a chunk without weight.
        try:
            return self._mean(_cut_at_zero_and_errors, repeat(()))
        except ValueError as fault:
            overflow = fault
        self._matrix.require_finite(names)  # Unlike a part, it knows the row's number.
        raise overflow

    def _ask(self, question: Callable[..., Floats], arguments: Iterable[Call]) -> list[Handle]:
        """Start `question(oracle, *arguments) / n_parts` with each part's oracle and arguments."""
        parts, shared = self._parts, (self._schema.layout, self.standardizer, len(self._runs))
        calls = [
            (*held, profile.checksum, *shared, question, *own)
            for held, profile, own in zip(parts.held, parts.profiles, arguments, strict=False)
        ]
        return self._matrix.map(_ask_part, calls, parts.chunks)

    def _mean(self, question: Callable[..., Floats], arguments: Iterable[Call]) -> Floats:
        return self._matrix.add_up(self._ask(question, arguments))

    def _in_row_order(self, handles: list[Handle]) -> Floats:
        duals = np.zeros((2, self._matrix.shape[0]))
        for run, own in zip(self._runs, self._matrix.gather(handles), strict=True):
            duals[:, run] = own
        return duals

    def _draw_sample(self) -> list[tuple[Any, ...]]:
        """Some rows of most parts: their numbers, their features and their vectors."""
        matrix, parts = self._matrix, self._parts
        bounds = np.cumsum(1 + self._mean_losses / (self.scale or 1.0))
        ticks = np.rint(bounds / bounds[-1] * sample_size(matrix, self._schema.layout))
        counts = np.diff(ticks, prepend=0).astype(int).tolist()
        asked = [k for k, count in enumerate(counts) if count]
        calls = [(*parts.held[k], self._runs[k].start, self.scale, counts[k], k) for k in asked]
        return matrix.gather(matrix.map(_draw, calls, (parts.chunks[k] for k in asked)))

    def _standardizer(self, typical: Codes) -> Standardizer:
        """The means and deviations are those of all rows together, as in memory."""
        raw = ChunkedFeatures(self._matrix, None, Layout(self._matrix.shape[1]))
        raw.centre_on(typical)
        total = math.fsum(profile.weight for profile in self._parts.profiles)
        unit = 1.0 if self._parts.weights[0] is None else total
        measure = partial(raw.moments_beside, self._parts.weights, unit)
        return Standardizer.of(raw, measure, total / unit, self._schema.names)


def _features(
    matrix: Matrix, codes: Codes | None, layout: Layout, standardizer: Standardizer | None
) -> Features:
    raw = in_memory(matrix, codes, layout)
    if standardizer is None:
        return raw
    return Standardized(raw, replace(standardizer, centre=off_the_wire(standardizer.centre)))


def _ask_part(
    chunk: Matrix,
    losses: Floats,
    weights: Floats | None,
    offset: Floats | None,
    codes: Codes | None,
    first_checksum: int,
    layout: Layout,
    standardizer: Standardizer | None,
    n_parts: int,
    question: Callable[..., Floats],
    *arguments: Any,
) -> Floats | Exception:
    """One part's share of a mean.

    The oracle is built anew each time. Kept on the worker, its buffers would escape Dask's
    accounts, and two calls at once would write over each other.
    """
    if checksum(losses, weights, offset, codes) != first_checksum:
        return changed_error("losses, sample_weight, offset or predictions")
    rows = Rows.of(as_losses(losses), weights, None, offset)
    oracle = SeleOracle(_features(chunk, codes, layout, standardizer), rows, Threads(1))
    return question(oracle, *arguments) / n_parts


def _cut(oracle: SeleOracle, theta: Floats) -> Floats:
    cut = oracle.plain_cut(theta)
    return np.concatenate([[cut.value, cut.intercept], cut.slope])


def _cut_at_zero_and_errors(oracle: SeleOracle) -> Floats:
    errors = np.concatenate([[oracle.offset_error] * 2, oracle.slope_error])
    return np.stack([_cut(oracle, np.zeros(len(oracle.slope_error))), errors])


def _plane(oracle: SeleOracle, up: Floats, down: Floats) -> Floats:
    """The intercept and the slope, above the slope's errors. NaN if the duals are not feasible."""
    table = np.full((2, 1 + oracle.features.layout.dimension), np.nan)
    if (plane := oracle.plane_of(np.stack([up, down]))) is not None:
        table[0, 0], table[0, 1:], table[1, 1:] = plane.intercept, plane.slope, plane.slope_error
    return table


def _draw(
    chunk: Matrix,
    losses: Floats,
    weights: Floats | None,
    offset: Floats | None,
    codes: Codes | None,
    first_row: int,
    mean_loss: float,
    count: int,
    seed: int,
) -> tuple[Any, ...]:
    rows, unbiased = draw_rows(losses, weights, mean_loss, count, seed)
    others = (None if vector is None else vector[rows] for vector in (offset, codes))
    return first_row + rows, chunk[rows], losses[rows], unbiased, *others
