"""From Dask arguments to a problem whose features stay on the workers, or to lazy scores."""

import dataclasses
import math
import uuid
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from solver._base.arrays import Floats, as_column
from solver._base.errors import Names, RowError, renumbered
from solver._base.labels import encode_labels
from solver._base.tables import as_names, is_dask
from solver._base.threads import Threads
from solver._distributed.features import ChunkedFeatures, ChunkedMatrix
from solver._distributed.oracle import ChunkOracle, Parts, draw_rows, sample_size, require_alike
from solver._distributed.workers import (
    current_workers,
    cut_rows,
    is_table,
    join_columns,
    join_rows,
    overlaps,
)
from solver._risk.oracle import SeleOracle
from solver._risk.problem import CheckedData, Problem, RiskArguments, Schema

MOST_REFERENCE_ENTRIES = 10_000_000


def hold_problem(arguments: RiskArguments, n_threads: int | None) -> CheckedData:
    """Compute the input once, and hold it on the workers for as long as the result lives."""
    matrix, blocks = _hold(arguments, n_threads)
    if not _is_by_chunks(arguments.parts):
        return DaskProblem(_check_here(matrix, arguments, blocks))
    parts = Parts(matrix, arguments, blocks)
    require_alike(parts.profiles)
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


Sizes = list[Any]  # Rows in each chunk, or NaN where Dask does not know.


def check_collection(value: Any, name: str) -> None:
    """Require an array or a table, with as many dimensions as the argument `name` needs."""
    if not (isinstance(value, da.Array) or is_table(value)):
        raise TypeError(f"{name} must be a Dask array or table, got {type(value).__name__}")
    shape = shape_of(value)
    if name == "features" and len(shape) != 2:
        hint = "; a single feature needs reshape(-1, 1)" if len(shape) == 1 else ""
        raise ValueError(f"features must have shape (rows, columns), got {shape}{hint}")
    if len(shape) not in (1, 2):
        raise ValueError(f"{name} must hold one value per row, got shape {shape}")


def shape_of(collection: Any) -> tuple[Any, ...]:
    """The shape, with NaN for a length that is not known."""
    if is_table(collection):
        return (math.nan, len(collection.columns)) if collection.ndim == 2 else (math.nan,)
    return tuple(collection.shape)


def names_of(features: Any) -> Names | None:
    return as_names(features.columns) if is_table(features) else None


def lazy_scores(score: Callable[..., Floats], features: Any, vectors: dict[str, Any]) -> Any:
    """Return a Dask array that applies `score(features, **vectors)` to each chunk of rows."""
    chunks, sizes = _delayed_rows(features)
    beside: list[dict[str, Any]] = [{} for _ in chunks]
    for name, vector in vectors.items():
        if vector is not None:
            blocks, sizes = _cut_to_match(chunks, sizes, vector, name)
            for arguments, block in zip(beside, blocks, strict=True):
                arguments[name] = block
    first_rows = np.cumsum([0, *sizes]).tolist()
    task = dask.delayed(partial(_score_chunk, score), pure=False)
    pieces = [task(k, first_rows[k], chunks[k], **beside[k]) for k in range(len(chunks))]
    # `da.concatenate` would drop empty chunks, and the scores would no longer line up with rows.
    name = f"sele_uncertainty-{uuid.uuid4().hex}"
    layer = {(name, k): piece.key for k, piece in enumerate(pieces)}
    graph = HighLevelGraph.from_collections(name, layer, dependencies=pieces)
    return da.Array(graph, name, (tuple(sizes),), meta=np.empty(0))


def _score_chunk(
    score: Callable[..., Floats], index: int, first_row: float, chunk: Any, **vectors: Any
) -> Floats:
    if chunk.shape[0] == 0:
        return np.empty(0)
    try:
        return score(chunk, **vectors)
    except RowError as error:
        if math.isnan(first_row):
            raise renumbered(error, 0, f" of chunk {index}") from None
        raise renumbered(error, int(first_row)) from None


def _cut_to_match(
    chunks: list[Any], sizes: Sizes, vector: Any, name: str
) -> tuple[list[Any], Sizes]:
    """Return the vector's rows for each chunk, and the sizes, which it may have had to measure."""
    if not is_dask(vector):
        sizes = _measured(chunks, sizes)
        column = _as_column(vector, name, sum(sizes))
        return [column[start:stop] for start, stop in pairwise(np.cumsum([0, *sizes]))], sizes
    check_collection(vector, name)
    blocks, own_sizes = _delayed_rows(vector)
    if len(blocks) == len(chunks) and (own_sizes == sizes or math.isnan(sum(own_sizes + sizes))):
        return blocks, sizes  # Like Dask, pair chunks of unknown size up; each task checks its own.
    sizes, own_sizes = _measured(chunks, sizes), _measured(blocks, own_sizes)
    if sum(own_sizes) != sum(sizes):
        raise ValueError(f"{name} has {sum(own_sizes)} rows, but {sum(sizes)} are expected")
    cut, join = dask.delayed(cut_rows), dask.delayed(join_rows)
    return [
        join(*(cut(blocks[k], start, stop) for k, start, stop in pieces)) if pieces else None
        for pieces in overlaps(own_sizes, sizes)
    ], sizes


def _as_column(values: Any, name: str, n_rows: int) -> Any:
    if hasattr(values, "dtype") or name != "predictions":
        return as_column(values, name, n_rows)
    labels, codes = encode_labels(values, name, n_rows)
    return np.fromiter(labels, dtype=object)[codes]


def _delayed_rows(collection: Any) -> tuple[list[Any], Sizes]:
    if is_table(collection):
        return collection.to_delayed(), [math.nan] * collection.npartitions
    # Fusing each input on its own would run the steps that they share twice.
    rows = collection.to_delayed(optimize_graph=False).reshape(collection.numblocks[0], -1)
    chunks = [row[0] if len(row) == 1 else dask.delayed(join_columns)(*row) for row in rows]
    return chunks, list(collection.chunks[0])


def _measured(chunks: list[Any], sizes: Sizes) -> Sizes:
    if not math.isnan(sum(sizes)):
        return sizes
    return list(dask.compute(*(chunk.shape[0] for chunk in chunks)))
