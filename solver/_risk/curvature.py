"""The preconditioner: the Hessian of the SELE risk with its kinks smoothed, from a row sample.

Only pairs near the kink, s_i - s_j = 1, are curved, and each adds l_i (x_i - x_j)(x_i - x_j)^T. If
partners are taken to be typical rows, the sum is a covariance in which a row weighs as much as the
pairs that it has at the kink. Nothing here can make a certificate false.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats
from solver._base.jit import kernel
from solver._base.labels import Codes
from solver._base.linalg import LinearMap, factorize, substitute
from solver._base.tables import Matrix, is_sparse
from solver._risk.features import Features
from solver._risk.layout import Layout
from solver._risk.pairs import Rows

# The kink is smoothed over one bin. Narrower bins follow it more closely, but are noisier, and are
# out of date after a shorter step.
_BINS_PER_UNIT = 2
# Scores farther than this from the median share the outermost bins.
_REACH = 40
_ROWS_FOR_MEDIAN = 15


def weights_at_kink(scores: Floats, shares: Floats, masses: Floats) -> Floats:
    """Each row's pairs at the kink, per unit of score.

    `shares` are the rows' weights, which sum to 1, and `masses` those times the losses. A row meets
    the kink in two ways. As the lower row of a pair, its share meets the mass that lies one unit
    above it. As the row with the loss, its mass meets the share that lies one unit below.
    """
    unit = _BINS_PER_UNIT  # Bins between the two rows of such a pair.
    few = np.sort(scores[:: len(scores) // _ROWS_FOR_MEDIAN + 1])
    positions = (scores - (few[len(few) // 2] - _REACH)) * unit
    bins = np.fmin(np.fmax(positions, 0), 2 * _REACH * unit).astype(np.intp)
    n_bins = (2 * _REACH + 1) * unit + 1
    mass_above = np.bincount(bins, masses, n_bins)[unit:]
    share_below = np.concatenate([np.zeros(unit), np.bincount(bins, shares, n_bins)])
    # A bin's content over its width is a density.
    weights: Floats = shares * (mass_above * unit)[bins] + masses * (share_below * unit)[bins]
    return weights


# Each label's weighted covariance, in three forms whose shifted inverse is cheap to apply.
#
# Rows arrive in small blocks, already shifted near zero and scaled by the roots of their weights,
# which sum to 1. A preconditioner needs few digits, so dense blocks are float32.

# Added to the diagonal, relative to it, so that float32 leaves the matrix positive definite.
_RIDGE = 4e-6
_NARROW = 64
# OpenBLAS wakes its threads for larger products, and they then spin against the oracle's.
_SERIAL_PRODUCT = 220_000


class Covariance(ABC):
    def __init__(self, totals: Floats, width: int) -> None:
        self._totals = np.where(totals > 0, totals, 1.0)[:, None]
        self._sums = np.zeros((len(totals), width))

    @property
    def means(self) -> Floats:
        return self._sums / self._totals

    @abstractmethod
    def add(self, label: int, block: Matrix, roots: NDArray[Any]) -> None:
        """Take in more rows of one label."""

    @abstractmethod
    def finish(self) -> None:
        """Call once, after the last rows."""

    @abstractmethod
    def variances(self) -> Floats:
        """The diagonal, one row for each label."""

    @abstractmethod
    def matvec(self, vectors: Floats) -> Floats:
        """The product with one vector for each label."""

    @abstractmethod
    def inverse(self, ridge: Floats) -> LinearMap:
        """The inverse of diag(ridge) + covariance, label by label. May raise LinAlgError."""

    def pooled_inverse(self, ridge: Floats) -> LinearMap:
        """The same for one vector and the sum over labels, or at least its diagonal."""
        factors = 1 / (ridge + self.variances().sum(axis=0))
        return lambda vector: vector * factors


class FullCovariance(Covariance):
    def __init__(self, totals: Floats, width: int) -> None:
        super().__init__(totals, width)
        self._matrices: NDArray[Any] = np.zeros((len(totals), width, width), np.float32)

    def add(self, label: int, block: Matrix, roots: NDArray[Any]) -> None:
        self._sums[label] += roots.dot(block)
        self._matrices[label] += _gram(block)

    def finish(self) -> None:
        products = self._matrices
        self._matrices = self._sums[:, :, None] * -self.means[:, None]
        self._matrices += products
        _diagonals(self._matrices)[:] += _RIDGE * _diagonals(products).astype(np.float64)

    def variances(self) -> Floats:
        return _diagonals(self._matrices)

    def matvec(self, vectors: Floats) -> Floats:
        product: Floats = np.einsum("kij,kj->ki", self._matrices, vectors)
        return product

    def inverse(self, ridge: Floats) -> LinearMap:
        return _shifted_inverse(self._matrices, ridge)

    def pooled_inverse(self, ridge: Floats) -> LinearMap:
        solve = _shifted_inverse(self._matrices.sum(axis=0, keepdims=True), ridge)
        return lambda vector: solve(vector[None])[0]


class DiagonalCovariance(Covariance):
    def __init__(self, totals: Floats, width: int) -> None:
        super().__init__(totals, width)
        self._squares = self._diagonal = np.zeros(self._sums.shape)

    def add(self, label: int, block: Matrix, roots: NDArray[Any]) -> None:
        self._sums[label] += roots @ block
        if is_sparse(block):
            self._squares[label] += np.bincount(block.indices, block.data**2, block.shape[1])
        else:
            self._squares[label] += np.einsum("ij,ij->j", block, block)

    def finish(self) -> None:
        self._diagonal = self.variances()

    def variances(self, explained: Floats | float = 0.0) -> Floats:
        variances = self._squares - self._sums * self.means - explained
        return np.maximum(variances, _RIDGE * self._squares)

    def matvec(self, vectors: Floats) -> Floats:
        return vectors * self._diagonal

    def inverse(self, ridge: Floats) -> LinearMap:
        factors = 1 / (ridge + self._diagonal)
        return lambda vectors: vectors * factors


class SketchedCovariance(DiagonalCovariance):
    """A Nystrom approximation on `rank` random sums of rows, plus the diagonal that it leaves."""

    def __init__(self, totals: Floats, width: int, rank: int) -> None:
        super().__init__(totals, width)
        self._rank = rank
        self._random = np.random.default_rng(0)
        self._bases: dict[int, NDArray[Any]] = {}
        self._images: dict[int, NDArray[Any]] = {}
        self._factors: dict[int, NDArray[Any]] = {}

    def survey(self, label: int, block: NDArray[Any]) -> None:
        """Fold rows into the sketch with random signs. Survey all rows before adding any."""
        signs = self._random.choice(np.array([-1, 1], np.float32), (len(block), 1))
        for start in range(0, len(block), self._rank):
            rows = block[start : start + self._rank] * signs[start : start + self._rank]
            if label in self._bases:
                self._bases[label][: len(rows)] += rows
            else:
                self._bases[label] = rows

    def add(self, label: int, block: Matrix, roots: NDArray[Any]) -> None:
        super().add(label, block, roots)
        if label not in self._images:
            sketch = self._bases[label]
            self._bases[label] = _whitener(sketch @ sketch.T) @ sketch
            self._images[label] = np.zeros_like(self._bases[label])
        self._images[label] += (self._bases[label] @ block.T) @ block

    def finish(self) -> None:
        while self._bases:
            label, basis = self._bases.popitem()
            image, sums = self._images.pop(label), self._sums[label]
            mean = (sums / self._totals[label]).astype(np.float32)
            image -= np.outer(basis @ sums.astype(np.float32), mean)
            self._factors[label] = _whitener(image @ basis.T) @ image
        explained = np.zeros(self._sums.shape)
        for label, factor in self._factors.items():
            explained[label] = np.einsum("ij,ij->j", factor, factor)
        self._diagonal = self.variances(explained)

    def matvec(self, vectors: Floats) -> Floats:
        product = super().matvec(vectors)
        for label, factor in self._factors.items():
            product[label] += _normal_product(factor, vectors[label])
        return product

    def inverse(self, ridge: Floats) -> LinearMap:
        scales = (ridge + self._diagonal) ** -0.5
        # (I + F^T F)^-1 = I - U^T U. Float64, since what is left of the difference can be tiny.
        reflectors = {}
        for label, factor in self._factors.items():
            scaled = factor * scales[label]
            core = np.linalg.cholesky(scaled @ scaled.T + np.eye(len(scaled)))
            reflectors[label] = np.linalg.inv(core) @ scaled

        def solve(vectors: Floats) -> Floats:
            out = vectors * scales
            for label, rows in reflectors.items():
                out[label] -= _normal_product(rows, out[label])
            return out * scales

        return solve


def _diagonals(matrices: NDArray[Any]) -> NDArray[Any]:
    view: NDArray[Any] = np.einsum("kii->ki", matrices)
    return view


def _shifted_inverse(matrices: Floats, ridge: Floats) -> LinearMap:
    shifted = matrices.copy()
    _diagonals(shifted)[:] += ridge
    if shifted.shape[1] <= _NARROW:
        inverses = np.linalg.inv(shifted)  # One call then serves all labels.
        return lambda vectors: np.matmul(inverses, vectors[:, :, None])[:, :, 0]
    for matrix in shifted:
        factorize(matrix)
    if not (_diagonals(shifted) > 0).all():
        raise np.linalg.LinAlgError("a covariance is not positive definite in float64")
    count, side = shifted.shape[:2]
    factors, starts = shifted.ravel(), np.outer([side, side**2], np.arange(count + 1))

    def solve(vectors: Floats) -> Floats:
        solved = vectors.flatten()
        substitute(factors, starts, 0, count, solved)
        return solved.reshape(count, side)

    return solve


def _normal_product(rows: NDArray[Any], vector: Floats) -> Any:
    """`rows.T @ rows @ vector` without BLAS, whose threads would spin against the oracle's."""
    return np.einsum("i,ij->j", np.einsum("ij,j->i", rows, vector), rows)


def _gram(block: NDArray[Any]) -> Any:
    """`block.T @ block`; for narrow blocks, in tiles that BLAS computes on the calling thread."""
    n_rows, width = block.shape
    height = _SERIAL_PRODUCT // (width * (width + 1))
    if width > _NARROW or n_rows <= height:
        return block.T.dot(block)
    rest = block[: n_rows % height]
    tiles = block[len(rest) :].reshape(-1, height, width)
    return np.matmul(tiles.transpose(0, 2, 1), tiles).sum(axis=0) + rest.T.dot(rest)


def _whitener(gram: NDArray[Any]) -> NDArray[Any]:
    """W with W gram W^T = I, leaving out the directions that are only rounding error."""
    values, vectors = np.linalg.eigh(gram)
    kept = values > max(values.max(initial=0.0) * _RIDGE / 4, 0.0)
    whitener: NDArray[Any] = vectors[:, kept].T / np.sqrt(values[kept])[:, None]
    return whitener


@dataclass(frozen=True, eq=False)
class SampledHessian:
    """`scale` times the covariance of the rows' gradients in theta.

    That is the covariance within each label, plus that of the labels' means. `shift` was subtracted
    from every row, and `totals` are the labels' weights, which sum to 1.
    """

    layout: Layout
    within: Covariance
    shift: Floats
    totals: Floats
    scale: float
    is_guess: bool

    @property
    def has_exact_inverse(self) -> bool:
        return not self.layout.is_shared

    @cached_property
    def diagonal(self) -> Floats:
        """A shared weight's counts its labels' means as if they were independent."""
        blocks = np.zeros(self.layout.block_shape)
        if self.layout.has_labels:
            blocks = self._mean_rows**2 * (self.totals * (1 - self.totals))[:, None]
        blocks[:, : self.layout.width] += self.within.variances()
        return self.layout.slope_from_blocks(self.scale * blocks)

    def matvec(self, vector: Floats) -> Floats:
        layout, width = self.layout, self.layout.width
        blocks = layout.total_blocks(vector)
        product = np.zeros(layout.block_shape)
        if layout.has_labels:
            levels = np.einsum("ij,ij->i", self._mean_rows, blocks)
            product = self._mean_rows * (self.totals * (levels - self.totals @ levels))[:, None]
        product[:, :width] += self.within.matvec(blocks[:, :width])
        product *= self.scale
        return layout.slope_from_blocks(product)

    def inverse(self, ridge: Floats | float) -> LinearMap:
        layout, scale = self.layout, self.scale
        if not 0 < scale < np.inf:  # A sample with no loss, or overflow.
            return lambda vector: vector / ridge
        shared, own = layout.split(np.broadcast_to(ridge / scale, layout.dimension))
        try:
            solve = self.within.inverse(own[:, : layout.width])
            if layout.has_labels:
                solve = self._add_label_means(solve, own)
            if layout.is_shared:
                solve = self._add_shared_weights(solve, shared, own)
                return lambda vector: solve(vector / scale)
        except np.linalg.LinAlgError:
            return lambda vector: vector / ridge
        return lambda vector: solve(vector.reshape(own.shape) / scale).ravel()

    @cached_property
    def _mean_rows(self) -> Floats:
        """Each label's mean row, with a 1 for the bias."""
        return np.column_stack([self.within.means + self.shift, np.ones(len(self.totals))])

    def _add_label_means(self, within: LinearMap, ridge: Floats) -> LinearMap:
        """Add the covariance between labels, which has low rank, by Woodbury's identity."""
        width = self.layout.width

        def solve_within(blocks: Floats) -> Floats:
            out = blocks / ridge  # A bias does not vary within its label.
            out[:, :width] = within(blocks[:, :width])
            return out

        solved = solve_within(self._mean_rows)
        gains = self.totals / (1 + self.totals * np.einsum("ij,ij->i", self._mean_rows, solved))
        shares = gains / gains.sum()

        def solve(blocks: Floats) -> Floats:
            levels = np.einsum("ij,ij->i", solved, blocks)
            out = solve_within(blocks)
            out -= solved * (gains * (levels - shares @ levels))[:, None]
            return out

        return solve

    def _add_shared_weights(self, solve_own: LinearMap, shared: Floats, own: Floats) -> LinearMap:
        """Eliminate the labels' own weights, solve for the shared ones, and substitute back."""
        layout, width = self.layout, self.layout.width
        solve_shared = self._shared_inverse(shared, own[:, :width])

        def solve(vector: Floats) -> Floats:
            head, blocks = layout.split(vector)
            alone = solve_own(blocks)
            head = solve_shared(head - (blocks - own * alone)[:, :width].sum(axis=0))
            padded = np.append(head, 0.0)
            return layout.join(head, alone - padded + solve_own(own * padded))

        return solve

    def _shared_inverse(self, shared: Floats, own: Floats) -> LinearMap:
        """An estimate of the inverse Schur complement of the shared weights.

        A label can undo a change of the shared weights with its own, so it resists like two springs
        in series: its ridge and its covariance. Summing that over labels would cost a matrix
        product for each. One such pair stands in for them all, made of the pooled covariance and of
        the ridge that gives the right diagonal.
        """
        variances = self.within.variances()
        in_series = (variances * (own / (own + variances))).sum(axis=0)
        slack = (variances * (variances / (own + variances))).sum(axis=0)
        ridge = np.where(slack > 0, in_series * variances.sum(axis=0) / slack, own.sum(axis=0))
        share = ridge / (shared + ridge)
        pooled = self.within.pooled_inverse(shared * share)
        return lambda vector: vector / (shared + ridge) + share * pooled(share * vector)


# How much of the covariance to keep, and from how many rows: a rough model of time and memory.
#
# The times are nanoseconds on one core of a 2020s server. Only their ratios matter, and an error of
# a factor of two moves a solve's time by a few percent.

# Above this width a full covariance takes longer to factor than the calls that it saves.
_WIDEST_FULL = 384
# A sketch of lower rank does no better than the diagonal; a higher one costs its square.
_LEAST_RANK, _MOST_RANK = 8, 256
# The covariance may hold this many entries, or this share of the features' if that is more.
_SPARE_ENTRIES, _SHARE_OF_FEATURES = 2**20, 4

# An oracle call: Python's overhead, ranking one row, and one entry in the two products.
_CALL_NS, _RANK_ROW_NS, _PRODUCT_ENTRY_NS = 1e5, 12, 1 / 2
# A sampled row: fetching it, and converting one entry.
_FETCH_ROW_NS, _CONVERT_ENTRY_NS = 40, 1.5
# A multiply-add in BLAS while rows are summed in float32, and while a block is factored.
_SUM_NS, _FACTOR_NS = 1 / 60, 1 / 30
# Python's overhead for factoring one label's block.
_LABEL_NS = 1e4
# A sketch makes several products where the full covariance makes one symmetric product.
_SKETCH_SUMS, _SKETCH_FACTORS = 4, 10

# Summing the sample may take as long as this many calls, since it saves about as many.
_CALLS_PER_SAMPLE = 6
# With fewer rows than this for each direction, the estimate is mostly noise.
_FEWEST_ROWS_PER_RANK = 8
# A sixteenth of the rows is cheap and saves a call. More than the second figure gains nothing.
_AMPLE_SHARE, _AMPLE_ROWS_PER_WEIGHT = 1 / 16, (150, 2500)

# A diagonal only helps columns of unlike scales, so steps without it come first. It changes little
# with theta, so it is counted as dearer than it is, and renewed rarely.
_DIAGONAL_DELAY, _DIAGONAL_MARKUP = 12, 10


class _Plan(NamedTuple):
    """`rank` is the width for a full covariance, less for a sketch, and 0 for a diagonal.
    `cost` and `delay` are those of `Curvature`."""

    rank: int
    n_sampled: int
    cost: float
    delay: int


def make_plan(features: Features) -> _Plan:
    rank, n_rows, width = choose_rank(features), features.n_rows, features.width
    n_labels, is_sketch = features.layout.block_shape[0], rank < width
    call = _CALL_NS + _RANK_ROW_NS * n_rows + _PRODUCT_ENTRY_NS * features.n_entries
    entries = width if rank else features.n_entries / n_rows
    sums = rank * (_SKETCH_SUMS if is_sketch else 1) * _SUM_NS
    row = _FETCH_ROW_NS + entries * (_CONVERT_ENTRY_NS + sums)
    factors = width * rank**2 * (_SKETCH_FACTORS if is_sketch else 1) * _FACTOR_NS

    dimension = features.layout.dimension
    least, most = (dimension * rows for rows in _AMPLE_ROWS_PER_WEIGHT)
    ample = min(max(n_rows * _AMPLE_SHARE, least), most)
    fewest = _FEWEST_ROWS_PER_RANK * rank * n_labels
    size = int(max(fewest, min(ample, _CALLS_PER_SAMPLE * call / row), 1))
    cost = (min(size, n_rows) * row + n_labels * (_LABEL_NS + factors)) / call
    if not rank:
        return _Plan(rank, size, _DIAGONAL_MARKUP * cost, _DIAGONAL_DELAY)
    return _Plan(rank, size, cost, 0)


def choose_rank(features: Features) -> int:
    n_blocks, length = features.layout.block_shape
    most = max(_SPARE_ENTRIES, features.n_entries // _SHARE_OF_FEATURES) // (n_blocks * length)
    if features.width <= min(_WIDEST_FULL, most):
        return features.width
    if features.is_sparse or most < _LEAST_RANK:
        return 0
    return min(_MOST_RANK, most, features.n_rows // 4)


_ENTRIES_PER_BLOCK = 2**17  # Stays in the cache.
# The histogram reads every few rows only, but enough for this many to have a loss.
_LOSSY_ROWS_IN_HISTOGRAM = 1000
# The kinks move with theta, so every row gets a little weight: this share of the weight at the
# kink, and this share of the mean loss in case no pair is there.
_SPREAD, _LEAST_SPREAD = 0.05, 1e-4


class SampledCurvature:
    """`scores_at(theta)` returns the scores of all rows."""

    def __init__(
        self, features: Features, rows: Rows, scores_at: Callable[[Floats], Floats]
    ) -> None:
        self._features, self._rows, self._scores_at = features, rows, scores_at
        self._rank, self._n_sampled, self.cost, self.delay = make_plan(features)
        self._is_rough, self.n_measured = self._rank < features.width, 0

    def measure(self, theta: Floats) -> SampledHessian:
        features, layout = self._features, self._features.layout
        self.n_measured += 1
        are_tied = self._rows.offset is None and not theta.any()
        sampled, weights = self._sample(None if are_tied else self._scores_at(theta))
        scale = float(weights.sum())
        weights /= scale
        n_labels = layout.block_shape[0]
        labels, totals = np.zeros(len(sampled), np.uint8), np.ones(1)
        if n_labels > 1:
            labels = features.labels[sampled].astype(np.min_scalar_type(n_labels))
            totals = np.bincount(labels, weights, n_labels).astype(np.float64)
            order = labels.argsort(kind="stable")
            sampled, weights, labels = sampled[order], weights[order], labels[order]
        roots = np.sqrt(weights).astype(np.float32)
        covariance = self._new_covariance(totals)
        try:
            if isinstance(covariance, SketchedCovariance):
                for label, block, _ in self._scaled_blocks(sampled, roots, labels):
                    covariance.survey(label, block)
            for piece in self._scaled_blocks(sampled, roots, labels):
                covariance.add(*piece)
            covariance.finish()
        except np.linalg.LinAlgError:  # Overflow; an empty covariance leaves the regularizer.
            covariance = DiagonalCovariance(totals, features.width)
            covariance.finish()
        shift = features.typical_values - (
            0 if features.bias_shift is None else features.bias_shift
        )
        return SampledHessian(layout, covariance, shift, totals, scale, are_tied)

    def _new_covariance(self, totals: Floats) -> Covariance:
        if not self._is_rough:
            return FullCovariance(totals, self._features.width)
        if self._rank:
            return SketchedCovariance(totals, self._features.width, self._rank)
        return DiagonalCovariance(totals, self._features.width)

    def _sample(self, scores: Floats | None) -> tuple[Codes, Floats]:
        """Pick rows in proportion to their curvature; return them with unbiased weights.

        Tied scores are passed as None. No pair is then at the kink, so all count alike.
        """
        rows, size = self._rows, self._n_sampled
        # Odd, so that rows which alternate between two kinds are both seen.
        stride = (
            max(1, min(len(rows) // (2 * size), rows.n_lossy // _LOSSY_ROWS_IN_HISTOGRAM) - 1) | 1
        )
        losses = rows.losses[::stride]
        shares = np.ones(len(losses)) if rows.weights is None else rows.weights[::stride].copy()
        shares /= shares.sum()
        masses = shares * losses
        weights = (masses + rows.mean_loss * shares) / 2
        if scores is not None:
            at_kink = weights_at_kink(scores[::stride], shares, masses)
            weights = at_kink + weights * (_SPREAD * at_kink.sum() / rows.mean_loss + _LEAST_SPREAD)
        if size >= len(rows):
            return np.arange(len(rows)), weights
        # Systematic sampling: take the row in which the running weight passes each quantum.
        quantum = weights.sum() / size
        ticks = np.floor(np.cumsum(weights / quantum))
        ticks[1:] -= ticks[:-1]
        picked = np.flatnonzero(ticks > 0)
        return picked * stride, np.maximum(weights[picked], quantum)

    def _scaled_blocks(
        self, sampled: Codes, roots: NDArray[Any], labels: NDArray[Any]
    ) -> Iterator[tuple[int, Matrix, NDArray[Any]]]:
        """Yield (label, rows, roots) in blocks that fit the cache. The rows are sorted by label."""
        features = self._features
        row_entries = features.width if self._rank else features.n_entries // features.n_rows
        entries = _ENTRIES_PER_BLOCK if self._rank else max(_ENTRIES_PER_BLOCK, 8 * features.width)
        step = max(entries // row_entries, self._rank * self._is_rough, 1)
        bounds = np.searchsorted(labels, np.arange(features.layout.block_shape[0] + 1)).tolist()
        for pieces in _blocks(bounds, step):
            first, last = pieces[0][1], pieces[-1][2]
            block = self._scaled(features.take(sampled[first:last]), roots[first:last])
            for label, start, stop in pieces:
                own = block if len(pieces) == 1 else block[start - first : stop - first]
                yield label, own, roots[start:stop]

    def _scaled(self, rows: Matrix, roots: NDArray[Any]) -> Matrix:
        shift = self._features.typical_values
        if is_sparse(rows):
            if not self._rank:
                values = rows.data - shift[rows.indices] if shift.any() else rows.data
                rows.data = values * np.repeat(roots.astype(np.float64), np.diff(rows.indptr))
                return rows
            rows = rows.toarray()
        block = np.empty(rows.shape, np.float32)
        _shift_and_scale(np.ascontiguousarray(rows, np.float64), shift, roots, block)
        return block


@kernel()
def _shift_and_scale(rows: Floats, shift: Floats, roots: NDArray[Any], out: NDArray[Any]) -> None:
    """NumPy takes several times as long on short rows."""
    for i in range(len(rows)):
        for j in range(len(shift)):
            out[i, j] = (rows[i, j] - shift[j]) * roots[i]


def _blocks(bounds: list[int], size: int) -> Iterator[list[tuple[int, int, int]]]:
    """Group (label, start, stop) into blocks of at most `size` rows, splitting only long labels."""
    pieces: list[tuple[int, int, int]] = []
    for label, (first, last) in enumerate(pairwise(bounds)):
        for start in range(first, last, size):
            stop = min(start + size, last)
            if pieces and stop - pieces[0][1] > size:
                yield pieces
                pieces = []
            pieces.append((label, start, stop))
    if pieces:
        yield pieces
