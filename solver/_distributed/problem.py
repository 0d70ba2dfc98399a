"""From Dask input to an oracle: the counterpart of `Problem` for features that stay remote."""

import dataclasses
import math
from typing import Any

import numpy as np

from solver._base.matrix import is_dask
from solver._base.threads import Threads
from solver._distributed.chunks import ChunkedMatrix
from solver._distributed.features import ChunkedFeatures
from solver._distributed.lazy import check_collection, names_of, shape_of
from solver._distributed.likeness import warn_if_unlike
from solver._distributed.oracle import ChunkOracle
from solver._distributed.parts import Parts
from solver._distributed.sample import draw_rows, sample_oracle, sample_size
from solver._distributed.workers import current_workers
from solver._risk.oracle import SeleOracle
from solver._risk.problem import Problem, as_seed
from solver._risk.rows import Rows

MOST_REFERENCE_ENTRIES = 10_000_000


class DaskProblem:
    """Computes the input once, and holds it on the workers for as long as it lives."""

    def __init__(
        self,
        features: Any,
        losses: Any,
        predictions: Any,
        sample_weight: Any,
        parts: Any,
        random_state: Any,
        n_threads: int | None,
    ) -> None:
        as_seed(random_state)
        vectors = _named(losses, predictions, sample_weight, parts)
        self._matrix, blocks = _hold(features, vectors, n_threads)
        self.names = names_of(features)
        self._rows: Problem | Parts
        if _is_by_chunks(parts):
            self._rows = Parts(self._matrix, vectors, blocks)
            warn_if_unlike(self._rows.profiles)
        else:
            self._rows = _check_here(self._matrix, self.names, vectors, blocks, random_state)
        self.labels = self._rows.labels

    def build_oracle(self, threads: Threads) -> SeleOracle | ChunkOracle:
        if isinstance(self._rows, Parts):
            return ChunkOracle(self._matrix, self._rows, threads, self.names)
        return _oracle_on_all_rows(self._rows, threads)


def download_problem(
    features: Any, losses: Any, predictions: Any, sample_weight: Any, parts: Any, random_state: Any
) -> Problem:
    """Bring a small problem into memory, for the reference."""
    check_collection(features, "features")
    _require_small(shape_of(features))  # At once, if Dask knows the shape.
    vectors = _named(losses, predictions, sample_weight, parts)
    matrix, blocks = _hold(features, vectors, None)
    _require_small(matrix.shape)
    if _is_by_chunks(parts):
        vectors["parts"] = np.repeat(np.arange(len(matrix.handles)), np.diff(matrix.bounds))
    problem = _check_here(matrix, names_of(features), vectors, blocks, random_state)
    return dataclasses.replace(problem, matrix=matrix.download())


def _oracle_on_all_rows(problem: Problem, threads: Threads) -> SeleOracle:
    """The in-memory oracle, except that its preconditioner never asks the workers for more rows."""
    codes, n_labels = problem.label_codes, problem.n_labels
    features = ChunkedFeatures(problem.matrix, codes, n_labels)
    rows = Rows.of(problem.losses, problem.weights, problem.part_codes)
    oracle = SeleOracle(features, rows, threads, problem.names)
    count = sample_size(problem.matrix, n_labels)
    drawn, weights = draw_rows(rows.losses, rows.weights, rows.mean_loss, count, seed=0)
    oracle.curvature = sample_oracle(
        features.take(drawn),
        rows.losses[drawn],
        weights,
        None if codes is None else codes[drawn],
        n_labels,
        threads,
        problem.names,
    ).curvature
    return oracle


def _named(losses: Any, predictions: Any, sample_weight: Any, parts: Any) -> dict[str, Any]:
    if isinstance(parts, str) and not _is_by_chunks(parts):
        raise ValueError(f"parts must be a number, one label per row or 'chunks', got {parts!r}")
    return {
        "losses": losses,
        "predictions": predictions,
        "sample_weight": sample_weight,
        "parts": parts,
    }


def _hold(
    features: Any, vectors: dict[str, Any], n_threads: int | None
) -> tuple[ChunkedMatrix, dict[str, Any]]:
    """Return the matrix, and the chunks of those vectors that are Dask's too."""
    given = {"features": features, **vectors}
    lazy = {name: value for name, value in given.items() if is_dask(value)}
    for name, value in lazy.items():
        check_collection(value, name)
    workers = current_workers(lazy["features"], n_threads)
    blocks = workers.hold(lazy)
    return ChunkedMatrix(workers, blocks.pop("features")), blocks


def _check_here(
    matrix: ChunkedMatrix,
    names: tuple[str, ...] | None,
    vectors: dict[str, Any],
    blocks: dict[str, Any],
    random_state: Any,
) -> Problem:
    fetched = {name: matrix.fetch(held, name) for name, held in blocks.items()}
    return Problem.beside(matrix, names, **{**vectors, **fetched}, random_state=random_state)


def _is_by_chunks(parts: Any) -> bool:
    return isinstance(parts, str) and parts == "chunks"


def _require_small(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MOST_REFERENCE_ENTRIES:
        raise ValueError(
            f"features has shape {shape}, but solve_reference downloads at most "
            f"{MOST_REFERENCE_ENTRIES:,} entries from Dask. Use solve, which leaves them on the "
            "workers, or pass fewer rows."
        )
