"""The problem under comparison, in a form from which samples of rows can be cut."""

import dataclasses
import numbers
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from solver._base.arrays import Floats, Seed, as_array, as_stream, as_vector
from solver._base.labels import Codes, encode_labels
from solver._base.tables import Matrix, as_matrix, is_dask, is_sparse

_PER_ROW = ("losses", "sample_weight", "offset", "predictions", "parts")
# Larger blocks need fewer steps of Python, and more memory for their float64 copy.
_ENTRIES_PER_BLOCK = 2**20


@dataclass(frozen=True, eq=False)
class Instance:
    """The arguments of `solve` that define a problem, which `solve` has already accepted.

    Labels and parts are codes from 0. The vectors are in memory, and the features may be Dask's.
    """

    features: Any
    losses: Floats
    sample_weight: Floats | None = None
    offset: Floats | None = None
    predictions: Codes | None = None
    parts: Codes | None = None
    are_parts_chunks: bool = False
    #: Those of `penalty`, `l1`, `bounds` and `shared_weights` that were given.
    column_options: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, features: Any, losses: Any, random_state: Seed = 0, **options: Any) -> Self:
        """Convert the arguments once, so that no contestant's time includes that."""
        vectors = {"losses": losses} | {name: options.pop(name, None) for name in _PER_ROW[1:]}
        if is_dask(features):
            features, vectors = _from_dask(features, vectors)
        else:
            features = as_matrix(features)
        predictions, parts = vectors.pop("predictions"), vectors.pop("parts")
        checked: dict[str, Any] = {
            name: as_vector(values, name) for name, values in vectors.items() if values is not None
        }
        return cls(
            features,
            predictions=_as_codes(predictions),
            parts=_part_codes(parts, features, random_state),
            are_parts_chunks=isinstance(parts, str),
            column_options={k: _as_plain(k, v) for k, v in options.items() if v is not None},
            **checked,
        )

    @property
    def n_rows(self) -> int:
        return len(self.losses)

    @property
    def weights(self) -> Floats:
        return np.ones(self.n_rows) if self.sample_weight is None else self.sample_weight

    @property
    def n_pairs(self) -> int:
        """The pairs that cvxpy needs: each row with a loss, and every other row of its part."""
        counted = self.weights > 0
        parts = np.zeros(self.n_rows, np.intp) if self.parts is None else self.parts
        partners = np.bincount(parts[counted]) - 1
        return int(partners[parts[counted & (self.losses > 0)]].sum())

    def arguments(self) -> dict[str, Any]:
        """The keywords of `solve` and `solve_reference`."""
        vectors = {name: v for name in _PER_ROW if (v := getattr(self, name)) is not None}
        chunks = {"parts": "chunks"} if self.are_parts_chunks else {}
        return {"features": self.features, **vectors, **chunks, **self.column_options}

    def blocks(self) -> Iterator[tuple[slice, Matrix]]:
        """Yield runs of rows with their features. Dask's chunks come here one at a time."""
        if is_dask(self.features):
            chunks = self.features.blocks.ravel()
            pieces = (as_matrix(chunk.compute()) for chunk in chunks if chunk.size)
        else:
            step = max(1, _ENTRIES_PER_BLOCK * self.n_rows // max(1, self.features.size))
            pieces = (self.features[start : start + step] for start in range(0, self.n_rows, step))
        start = 0
        for piece in pieces:
            yield slice(start, start + piece.shape[0]), piece
            start += piece.shape[0]

    def take(self, rows: Codes) -> Self:
        """Return the problem on these sorted rows, in memory."""
        vectors = {name: v[rows] for name in _PER_ROW if (v := getattr(self, name)) is not None}
        for name in vectors.keys() & {"predictions", "parts"}:
            vectors[name] = _as_codes(vectors[name])
        pieces = [
            block[rows[(run.start <= rows) & (rows < run.stop)] - run.start]
            for run, block in self.blocks()
        ]
        return dataclasses.replace(self, features=_stack(pieces), are_parts_chunks=False, **vectors)

    def in_memory(self) -> Self:
        return self.take(np.arange(self.n_rows)) if is_dask(self.features) else self

    def sampling_order(self, random_state: Seed) -> Codes:
        """Return all rows in a random order, whose every beginning is a fair sample.

        Rows with a loss keep their share, and come first once: where errors are rare, a small
        sample would otherwise have nothing to rank, and time nothing.
        """
        shuffled: Codes = as_stream(random_state).permutation(self.n_rows)
        counted = self.weights > 0
        is_lossy = self.losses > self.losses[counted].min()
        positions = np.full(self.n_rows, np.inf)  # A row without weight is no part of the problem.
        for stratum in (counted & is_lossy, counted & ~is_lossy):
            rows = shuffled[stratum[shuffled]]
            positions[rows] = np.linspace(0, 1, len(rows), endpoint=False)
        return np.argsort(positions, kind="stable")


def _from_dask(features: Any, vectors: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return a computed array whose chunks hold known numbers of whole rows, and plain vectors."""
    import dask

    from solver._base.lazy import is_table

    lazy = {name: v for name, v in {"features": features, **vectors}.items() if is_dask(v)}
    held: dict[str, Any] = {}
    # Computed apart, the outputs of one shuffle could come in different orders.
    for are_tables in {is_table(value) for value in lazy.values()}:
        names = [name for name in lazy if is_table(lazy[name]) == are_tables]
        held.update(zip(names, dask.persist(*map(lazy.get, names)), strict=True))
    array = held.pop("features")
    array = array.to_dask_array() if is_table(array) else array
    array = array.compute_chunk_sizes().rechunk({1: -1}).persist()
    return array, vectors | {name: vector.compute() for name, vector in held.items()}


def _as_codes(labels: Any) -> Codes | None:
    return None if labels is None else encode_labels(labels, "labels")[1]


def _part_codes(parts: Any, features: Any, random_state: Seed) -> Codes | None:
    """Random parts are drawn once, as `solve` draws them, so that everyone gets the same."""
    if isinstance(parts, str):
        return _as_codes(np.repeat(np.arange(features.numblocks[0]), features.chunks[0]))
    if not isinstance(parts, numbers.Integral):
        return _as_codes(parts)
    n_rows = features.shape[0]
    n_parts = min(int(parts), n_rows)
    return None if n_parts == 1 else as_stream(random_state).permutation(n_rows) % n_parts


def _as_plain(name: str, value: Any) -> Any:
    """Return NumPy's form of an option, which cvxpy's process can unpickle without its library."""
    if name == "bounds":
        sides = zip(value, (-np.inf, np.inf), strict=True)
        return tuple(
            unbounded if side is None else _as_plain("", side) for side, unbounded in sides
        )
    return bool(value) if name == "shared_weights" else as_array(value, name).astype(np.float64)


def _stack(pieces: list[Matrix]) -> Matrix:
    from scipy import sparse

    if any(map(is_sparse, pieces)):
        return sparse.vstack([sparse.csr_array(piece) for piece in pieces], format="csr")
    return np.concatenate(pieces)
