"""The problems, and an evaluation of their objective that shares no code with the solver."""

import warnings
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse, special
from sklearn.feature_extraction.text import TfidfVectorizer

import solver
from benchmarks.datasets import PAPER_SETS, log_path
from benchmarks.protocol import quadratic_map, score_training_rows

Floats = NDArray[np.float64]

LINEAR = [f"{name}-linear" for name in PAPER_SETS]
QUADRATIC = [f"{name}-quadratic" for name in PAPER_SETS]
GENERATED = [*(f"gaussian-{10**exponent}x50" for exponent in range(3, 7)), "real-100000x50"]
TALL = [*LINEAR, *QUADRATIC, *GENERATED, "sparse-100000"]
#: Few rows for each weight, each with its own C.
WIDE = [
    ("labels-3000", 1e-3),
    ("labels-3000", 1e-4),
    ("labels-9083", 1e-4),
    ("embeddings-1000", 1e-4),
    ("embeddings-1500", 3e-5),
    ("embeddings-9083", 1e-2),
    ("text-1000", 1e-5),
    ("text-9083", 1e-6),
    ("manylabels-25000x768", 1e-4),
]
#: Their shape does not tell which method is faster.
AWKWARD = [
    *("pareto-1000", "lognormal-3000", "lowrank-3000x1000", "uneven-1500"),
    *("embeddings-400", "hidden-2000x1500", "hidden-2000x4096", "hidden-5000x4096"),
]


@dataclass(frozen=True, eq=False)
class Problem:
    """The data arguments of `solve`."""

    features: Any
    losses: Floats
    predictions: NDArray | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        return {"features": self.features, "losses": self.losses, "predictions": self.predictions}

    def solve(self, C: float, **options: Any) -> solver.Solution:
        """The status tells what the warning would."""
        with warnings.catch_warnings(action="ignore", category=solver.ConvergenceWarning):
            return solver.solve(**self.arguments, C=C, **options)

    def first(self, n_rows: int) -> Self:
        labels = None if self.predictions is None else self.predictions[:n_rows]
        return type(self)(self.features[:n_rows], self.losses[:n_rows], labels)

    @cached_property
    def design(self) -> Any:
        """The matrix that maps theta to the scores."""
        if self.predictions is None:
            return self.features
        labels, codes = np.unique(self.predictions, return_inverse=True)
        blocks = sparse.hstack([sparse.csr_array(self.features), np.ones((len(codes), 1))], "csr")
        shifts = np.repeat(codes * blocks.shape[1], np.diff(blocks.indptr))
        entries = (blocks.data, blocks.indices + shifts, blocks.indptr)
        return sparse.csr_array(entries, shape=(len(codes), len(labels) * blocks.shape[1]))

    def objective(self, theta: Floats, C: float) -> float:
        """A row's hinges sum the scores that are above its own less 1."""
        scores = (self.design @ theta).astype(np.longdouble)
        falling = np.sort(scores)[::-1]
        counts = np.searchsorted(-falling, 1 - scores)
        hinges = np.r_[0, np.cumsum(falling)][counts] + counts * (1 - scores)
        return float(C / 2 * theta @ theta + self.losses @ hinges / len(scores) ** 2)


@cache
def build(name: str, data: Path | None = None) -> Problem:
    """Return `SET-linear`, `SET-quadratic`, or `KIND-ROWS[xCOLUMNS]`; see docs/performance.md."""
    kind, size = name.split("-")
    if kind in PAPER_SETS:
        features, predictions, losses = score_training_rows(kind, data)
        features = quadratic_map(features) if size == "quadratic" else features
        return Problem(features, losses, predictions)
    shape = [int(length) for length in size.split("x")]
    if kind in ("gaussian", "real"):
        return gaussian(*shape, real_losses=kind == "real")
    if kind == "manylabels":
        labels = np.random.default_rng(1).integers(shape[0] // 25, size=shape[0])
        return replace(gaussian(*shape), predictions=labels)
    return _sparse(*shape) if kind == "sparse" else _from_log(kind, data, *shape)


def gaussian(n_rows: int, width: int, *, real_losses: bool = False) -> Problem:
    """Return standard normal columns, of which i and j have the correlation 0.9^|i - j|."""
    rng = np.random.default_rng(0)
    direction, features = rng.standard_normal(width), rng.standard_normal((n_rows, width))
    root = linalg.cholesky(linalg.toeplitz(0.9 ** np.arange(width)))
    for block in np.array_split(features, 20):  # A whole copy may not fit in memory.
        block[:] = block @ root
    return Problem(features, _losses(features @ direction, rng, real_losses))


def _sparse(n_rows: int, n_bands: int = 50) -> Problem:
    """A square matrix, whose rows have one normal entry in each band of columns."""
    rng, band = np.random.default_rng(0), n_rows // n_bands
    columns = rng.integers(band, size=(n_rows, n_bands)) + band * np.arange(n_bands)
    starts = n_bands * np.arange(n_rows + 1, dtype=np.int32)
    entries = (rng.standard_normal(columns.size), columns.ravel().astype(np.int32), starts)
    features = sparse.csr_array(entries, shape=(n_rows, n_rows))
    return Problem(features, _losses(features @ rng.standard_normal(n_rows), rng, False))


def _losses(signal: Floats, rng: np.random.Generator, are_real: bool) -> Floats:
    z = signal / signal.std()
    if are_real:
        return np.exp(z) * rng.standard_normal(len(z)) ** 2
    return 1.0 * (rng.random(len(z)) < special.expit(1.5 * (z - 1)))


def _from_log(kind: str, data: Path | None, n_rows: int, width: int = 384) -> Problem:
    """Banking77's unseen rows, with the errors of its classifier."""
    rng = np.random.default_rng(0)
    with np.load(log_path("banking77.npz", data)) as log:
        unseen = rng.permutation(np.flatnonzero(~log["trained_on"]))
        rows = unseen[:n_rows]
        predictions = log["logits"][rows].argmax(axis=1)
        losses = (predictions != log["y"][rows]).astype(np.float64)
        if kind == "text":
            counts = TfidfVectorizer(ngram_range=(1, 2)).fit_transform(log["text"][rows])
            return Problem(sparse.csr_array(counts), losses)
        embeddings = log["embeddings"][unseen].astype(np.float64)
    embeddings -= embeddings.mean(axis=0)
    X = embeddings[:n_rows] / embeddings.std()
    match kind:
        case "pareto":
            losses *= 1 + rng.pareto(1.2, n_rows)
        case "lognormal":
            losses = (losses + 0.01) * rng.lognormal(0, 2, n_rows)
        case "uneven":
            X *= np.logspace(-2, 2, X.shape[1])
        case "lowrank":
            X = X[:, :10] @ rng.normal(0, 10**-0.5, (10, width))
            X += rng.normal(0, 1e-3, X.shape)
        case "hidden":  # Two random layers stand in for a language model's hidden states.
            for _ in range(2):
                X = np.maximum(X @ rng.standard_normal((X.shape[1], width)), 0)
                X = (X - X.mean(axis=0)) / X.std(axis=0)
    return Problem(X, losses, predictions if kind == "labels" else None)
