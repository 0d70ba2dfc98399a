"""From Dask input to an oracle: the counterpart of `Problem` for features that stay remote."""

import dataclasses
import math
from typing import Any

import numpy as np

from solver._base.tables import is_dask
from solver._base.threads import Threads
from solver._distributed.chunks import ChunkedMatrix
from solver._distributed.features import ChunkedFeatures
from solver._distributed.lazy import check_collection, names_of, shape_of
from solver._distributed.likeness import warn_if_unlike
from solver._distributed.oracle import ChunkOracle
from solver._distributed.parts import Parts
from solver._distributed.sample import draw_rows, sample_size
from solver._distributed.workers import current_workers
from solver._risk.oracle import SeleOracle
from solver._risk.problem import CheckedData, Problem, RiskArguments, Schema

MOST_REFERENCE_ENTRIES = 10_000_000


def hold_problem(arguments: RiskArguments, n_threads: int | None) -> CheckedData:
    """Compute the input once, and hold it on the workers for as long as the result lives."""
    matrix, blocks = _hold(arguments, n_threads)
    if not _is_by_chunks(arguments.parts):
        return DaskProblem(_check_here(matrix, arguments, blocks))
    parts = Parts(matrix, arguments, blocks)
    warn_if_unlike(parts.profiles)
    schema = Schema.of(arguments, matrix.shape, names_of(arguments.features), parts.labels)
    return PartedProblem(schema, matrix, parts)


@dataclasses.dataclass(frozen=True)
class DaskProblem:
    """The features stay on the workers, and all other arguments are here."""

    problem: Problem

    @property
    def schema(self) -> Schema:
        return self.problem.schema

    def build_oracle(self, threads: Threads) -> SeleOracle:
        """The in-memory oracle, with a preconditioner that asks the workers for rows only once."""
        matrix, layout, rows = self.problem.matrix, self.schema.layout, self.problem.rows()
        features = ChunkedFeatures(matrix, self.problem.label_codes, layout)
        count = sample_size(matrix, layout)
        drawn, weights = draw_rows(rows.losses, rows.weights, rows.mean_loss, count, seed=0)
        sample = SeleOracle(features.subset(drawn), rows.subset(drawn, weights), threads)
        return SeleOracle(features, rows, threads, self.schema.names, sample.curvature)


@dataclasses.dataclass(frozen=True)
class PartedProblem:
    """`parts="chunks"`: all rows stay on the workers."""

    schema: Schema
    matrix: ChunkedMatrix
    parts: Parts

    def build_oracle(self, threads: Threads) -> ChunkOracle:
        return ChunkOracle(self.matrix, self.parts, self.schema, threads)


def download_problem(arguments: RiskArguments) -> Problem:
    """Bring a small problem into memory, for the reference."""
    check_collection(arguments.features, "features")
    _require_small(shape_of(arguments.features))  # At once, if Dask knows the shape.
    matrix, blocks = _hold(arguments, None)
    _require_small(matrix.shape)
    if _is_by_chunks(arguments.parts):
        parts = np.repeat(np.arange(len(matrix.handles)), np.diff(matrix.bounds))
        arguments = dataclasses.replace(arguments, parts=parts)
    return dataclasses.replace(_check_here(matrix, arguments, blocks), matrix=matrix.download())


def _hold(arguments: RiskArguments, n_threads: int | None) -> tuple[ChunkedMatrix, dict[str, Any]]:
    """Return the matrix, and the chunks of those other arguments that are Dask's too."""
    parts = arguments.parts
    if isinstance(parts, str) and not _is_by_chunks(parts):
        raise ValueError(f"parts must be a number, one label per row or 'chunks', got {parts!r}")
    lazy = {name: value for name, value in vars(arguments).items() if is_dask(value)}
    for name, value in lazy.items():
        check_collection(value, name)
    workers = current_workers(lazy["features"], n_threads)
    blocks = workers.hold(lazy)
    return ChunkedMatrix(workers, blocks.pop("features")), blocks


def _check_here(matrix: ChunkedMatrix, arguments: RiskArguments, blocks: dict[str, Any]) -> Problem:
    fetched = {name: matrix.fetch(held, name) for name, held in blocks.items()}
    names = names_of(arguments.features)
    return Problem.from_checked_matrix(matrix, names, dataclasses.replace(arguments, **fetched))


def _is_by_chunks(parts: Any) -> bool:
    return isinstance(parts, str) and parts == "chunks"


def _require_small(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MOST_REFERENCE_ENTRIES:
        raise ValueError(
            f"features has shape {shape}, but solve_reference downloads at most "
            f"{MOST_REFERENCE_ENTRIES:,} entries from Dask. Use solve, which leaves them on the "
            "workers, or pass fewer rows."
        )
