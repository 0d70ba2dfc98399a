"""From Dask arguments to a problem whose features stay on the workers, or to lazy scores."""

import dataclasses
import math
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from solver._base.arrays import Floats, as_column
from solver._base.errors import Names, RowError, renumbered
from solver._base.labels import as_label_column
from solver._base.lazy import is_table, joint_graph, layer_of, require_same_order
from solver._base.tables import as_matrix, as_names, is_dask
from solver._base.threads import Threads
from solver._distributed.features import ChunkedFeatures, ChunkedMatrix
from solver._distributed.oracle import ChunkOracle, Parts, draw_rows, require_alike, sample_size
from solver._distributed.workers import (
    current_workers,
    cut_rows,
    join_columns,
    join_rows,
    overlaps,
)
from solver._risk.features import Features
from solver._risk.oracle import SeleOracle
from solver._risk.problem import CheckedData, Problem, RiskArguments, Schema
from solver._risk.standardized import standardized

MOST_REFERENCE_ENTRIES = 10_000_000
_LONG_THETA = 2**16
_PER_ROW = ("features", "losses", "predictions", "sample_weight", "parts", "offset")


def hold_problem(arguments: RiskArguments, n_threads: int | None) -> CheckedData:
    """Compute the input once, and hold it on the workers for as long as the result lives."""
    matrix, blocks = _hold(arguments, n_threads)
    data: CheckedData
    if _is_by_chunks(arguments.parts):
        parts = Parts(matrix, arguments, blocks)
        require_alike(parts.profiles)
        schema = Schema.of(arguments, matrix.shape, matrix.names, parts.labels)
        data = PartedProblem(schema, matrix, parts)
    else:
        data = DaskProblem(_check_here(matrix, arguments, blocks))
    # Hashed features can be smaller than the slope that each chunk would send in every call. In
    # memory, the solve then keeps only the weights in use.
    if data.schema.layout.dimension > max(_LONG_THETA, sum(s.n_stored for s in matrix.summaries)):
        return dataclasses.replace(_check_here(matrix, arguments, blocks), matrix=matrix.download())
    return data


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
        features: Features = ChunkedFeatures(matrix, self.problem.label_codes, layout)
        if self.schema.is_standardized:
            features = standardized(features, self.problem.weights, threads, self.schema.names)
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
    return dataclasses.replace(_check_here(matrix, arguments, blocks), matrix=matrix.download())


def persist_problem(arguments: RiskArguments) -> Problem:
    """Return the vectors in memory, and as the matrix a Dask array of computed, whole rows."""
    matrix, blocks = _hold(arguments, None)
    name = f"sele_features-{uuid.uuid4().hex}"
    graph = {(name, k, 0): handle for k, handle in enumerate(matrix.handles)}
    chunks = tuple(np.diff(matrix.bounds).tolist()), matrix.shape[1:]
    array = da.Array(graph, name, chunks, meta=np.empty((0, 0)))
    return dataclasses.replace(_check_here(matrix, arguments, blocks), matrix=array)


def _hold(arguments: RiskArguments, n_threads: int | None) -> tuple[ChunkedMatrix, dict[str, Any]]:
    """Return the matrix, and the chunks of those other arguments that are Dask's too."""
    parts = arguments.parts
    if isinstance(parts, str) and not _is_by_chunks(parts):
        raise ValueError(f"parts must be a number, one label per row or 'chunks', got {parts!r}")
    per_row = {name: getattr(arguments, name) for name in _PER_ROW}
    for name, value in per_row.items():
        if is_dask(value):
            check_collection(value, name)
    workers = current_workers(arguments.features, n_threads)
    blocks = workers.hold(per_row)
    tables = {name: held for name, held in blocks.items() if is_table(per_row[name])}
    if len(tables) > 1:
        calls = ((*chunks, list(tables)) for chunks in zip(*tables.values(), strict=False))
        for fault in filter(None, workers.gather(workers.map(_compare_order, calls))):
            raise fault
    return ChunkedMatrix(workers, blocks.pop("features")), blocks


def _compare_order(*chunks_and_names: Any) -> None:
    *chunks, names = chunks_and_names
    require_same_order(dict(zip(names, chunks, strict=True)))


def _check_here(matrix: ChunkedMatrix, arguments: RiskArguments, blocks: dict[str, Any]) -> Problem:
    fetched = {name: matrix.fetch(held, name) for name, held in blocks.items()}
    if _is_by_chunks(arguments.parts):
        fetched["parts"] = np.repeat(np.arange(len(matrix.handles)), np.diff(matrix.bounds))
    arguments = dataclasses.replace(arguments, **fetched)
    return Problem.from_checked_matrix(matrix, matrix.names, arguments)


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
        if not math.isnan(sum(shape)):
            as_matrix(np.broadcast_to(0.0, shape))  # The usual error, with its advice.
        raise ValueError(f"features must have shape (rows, columns), got {shape}")
    if len(shape) not in (1, 2):
        raise ValueError(f"{name} must hold one value per row, got shape {shape}")


def shape_of(collection: Any) -> tuple[Any, ...]:
    """The shape, with NaN for a length that is not known."""
    if _may_hold_lists(collection):
        return math.nan, math.nan
    if is_table(collection):
        return (math.nan, len(collection.columns)) if collection.ndim == 2 else (math.nan,)
    return tuple(collection.shape)


def names_of(features: Any) -> Names | None:
    """The column names, if they are known before computing."""
    is_known = is_table(features) and not _may_hold_lists(features)
    return as_names(features.columns) if is_known else None


def _may_hold_lists(collection: Any) -> bool:
    """A column of lists, such as embeddings, counts as one column for each entry."""
    if collection.ndim == 1:
        return collection.dtype.kind in "OUT"
    return is_table(collection) and any(dtype.kind in "OUT" for dtype in collection.dtypes)


def lazy_scores(score: Callable[..., Floats], features: Any, vectors: dict[str, Any]) -> Any:
    """Return a Dask array that applies `score(features, **vectors)` to each chunk of rows."""
    arguments = {"features": features} | {k: v for k, v in vectors.items() if v is not None}
    for name, value in arguments.items():
        if is_dask(value):
            check_collection(value, name)
    graph = _RowGraph(arguments)
    chunks, sizes = graph.rows("features")
    columns = [chunks]
    for name in list(arguments)[1:]:
        if not is_dask(arguments[name]):
            sizes = graph.measured(chunks, sizes)
            read = as_label_column if name == "predictions" else as_column
            column = read(arguments[name], name, sum(sizes))
            columns.append(np.split(column, np.cumsum(sizes)[:-1]))
            continue
        blocks, own = graph.rows(name)
        # Like Dask, pair chunks of unknown size up; each task checks its own.
        if len(own) != len(sizes) or (own != sizes and not math.isnan(sum(own + sizes))):
            sizes, own = graph.measured(chunks, sizes), graph.measured(blocks, own)
            if sum(own) != sum(sizes):
                raise ValueError(f"{name} has {sum(own)} rows, but {sum(sizes)} are expected")
            blocks = [
                (join_rows, *((cut_rows, blocks[k], *run) for k, *run in pieces))
                if pieces
                else None
                for pieces in overlaps(own, sizes)
            ]
        columns.append(blocks)
    first_rows = np.cumsum([0, *sizes]).tolist()
    tasks = [
        (partial(_score_chunk, score, list(arguments), k, first_rows[k]), *row)
        for k, row in enumerate(zip(*columns, strict=True))
    ]
    return graph.array("sele_uncertainty", tasks, sizes)


class _RowGraph:
    """The joint graph of some arguments, on which tasks for chunks of whole rows are built."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self._arguments = arguments
        self._graph, self._keys = joint_graph(arguments)

    def rows(self, name: str) -> tuple[list[Any], Sizes]:
        """A key or a task for each chunk of an argument's rows, and their sizes."""
        keys, collection = self._keys[name], self._arguments[name]
        if is_table(collection):
            return keys, [math.nan] * len(keys)
        if collection.ndim == 2:
            keys = [row[0] if len(row) == 1 else (join_columns, *row) for row in keys]
        return keys, list(collection.chunks[0])

    def measured(self, chunks: list[Any], sizes: Sizes) -> Sizes:
        if not math.isnan(sum(sizes)):
            return sizes
        counts = self.array("sele_rows", [(_n_rows, chunk) for chunk in chunks], [1] * len(chunks))
        return list(map(int, counts.compute()))

    def array(self, label: str, tasks: list[Any], sizes: Sizes) -> Any:
        """`da.concatenate` would drop empty chunks, and scores would not line up with rows."""
        name = f"{label}-{uuid.uuid4().hex}"
        layers = self._graph.layers | {name: {(name, k): task for k, task in enumerate(tasks)}}
        needs = self._graph.dependencies | {name: set(map(layer_of, self._keys.values()))}
        return da.Array(HighLevelGraph(layers, needs), name, (tuple(sizes),), meta=np.empty(0))


def _score_chunk(
    score: Callable[..., Floats], names: list[str], index: int, first_row: float, *chunks: Any
) -> Floats:
    if chunks[0].shape[0] == 0:
        return np.empty(0)
    arguments = dict(zip(names, chunks, strict=True))
    require_same_order(arguments)
    try:
        return score(**arguments)
    except RowError as error:
        if math.isnan(first_row):
            raise renumbered(error, 0, f" of chunk {index}") from None
        raise renumbered(error, int(first_row)) from None


def _n_rows(chunk: Any) -> Any:
    return np.array(chunk.shape[:1])
