"""The problems, and an evaluation of their objective that shares no code with the solver."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from benchmarks.datasets import PAPER_SETS
from benchmarks.protocol import quadratic_map, score_training_rows
from solver.benchmark._generated import correlated_gaussians, draw_losses
from solver.benchmark._instance import Instance
from solver.benchmark._objective import evaluate

Floats = NDArray[np.float64]

PROBLEMS = (
    *(f"{name}-{kind}" for name in PAPER_SETS for kind in ("linear", "quadratic")),
    *(f"gaussian-1e{exponent}" for exponent in range(3, 7)),
    "real-1e5",
    "sparse-1e5",
)
_ENTRIES_PER_SPARSE_ROW = 50


@dataclass(frozen=True, eq=False)
class Problem:
    """The data arguments of `solve`."""

    name: str
    features: Any
    losses: Floats
    predictions: NDArray | None = None

    @property
    def n_rows(self) -> int:
        return len(self.losses)

    @property
    def dimension(self) -> int:
        """The length of theta."""
        width = self.features.shape[1]
        return width if self.predictions is None else (self._codes.max().item() + 1) * (width + 1)

    @property
    def has_binary_losses(self) -> bool:
        return bool(np.isin(self.losses, (0, 1)).all())

    def design(self) -> Any:
        """Return the matrix that maps theta to the scores."""
        if self.predictions is None:
            return self.features
        blocks = sparse.hstack([sparse.csr_array(self.features), np.ones((self.n_rows, 1))], "csr")
        shifts = np.repeat(self._codes * blocks.shape[1], np.diff(blocks.indptr))
        entries = (blocks.data, blocks.indices + shifts, blocks.indptr)
        return sparse.csr_array(entries, shape=(self.n_rows, self.dimension))

    def objective(self, theta: Floats, C: float) -> float:
        """Return F(theta)."""
        codes = None if self.predictions is None else self._codes
        instance = Instance(self.features, self.losses, predictions=codes)
        return evaluate(instance, theta, C).objective

    @property
    def _codes(self) -> NDArray[np.intp]:
        return np.unique(self.predictions, return_inverse=True)[1]


def build(name: str, data_dir: Path | None = None) -> Problem:
    """Return the problem `SET-linear`, `SET-quadratic`, or `gaussian|real|sparse-ROWS`."""
    family, kind = name.split("-")
    if family in PAPER_SETS:
        features, predictions, losses = score_training_rows(family, data_dir)
        features = quadratic_map(features) if kind == "quadratic" else features
        return Problem(name, features, losses, predictions)
    n_rows = int(float(kind))
    if family == "sparse":
        return _sparse(name, n_rows)
    return gaussian(name, n_rows, real_losses=family == "real")


def gaussian(name: str, n_rows: int, width: int = 50, *, real_losses: bool = False) -> Problem:
    """Return standard normal columns, of which i and j have the correlation 0.9^|i - j|."""
    return Problem(name, *correlated_gaussians(n_rows, width, real_losses=real_losses))


def _sparse(name: str, n_rows: int) -> Problem:
    """A square matrix, whose rows have one normal entry in each of 50 bands of columns."""
    rng = np.random.default_rng(0)
    count = _ENTRIES_PER_SPARSE_ROW
    band = n_rows // count
    columns = rng.integers(band, size=(n_rows, count)) + band * np.arange(count)
    starts = count * np.arange(n_rows + 1, dtype=np.int32)
    entries = (rng.standard_normal(columns.size), columns.ravel().astype(np.int32), starts)
    features = sparse.csr_array(entries, shape=(n_rows, n_rows))
    signal = features @ rng.standard_normal(n_rows)
    return Problem(name, features, draw_losses(signal, rng, real=False))
