"""The data of one problem: as the user gave it, and checked."""

import numbers
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from solver._base.arrays import (
    Floats,
    as_integer,
    as_losses,
    as_seed,
    as_stream,
    as_vector,
    as_weights,
)
from solver._base.errors import Names
from solver._base.labels import Codes, encode_labels, refuse_real_valued
from solver._base.lazy import computed_together
from solver._base.tables import Matrix, as_matrix, column_names, is_dask
from solver._base.threads import Threads
from solver._risk.features import in_memory
from solver._risk.layout import Layout
from solver._risk.oracle import RankingOracle, SeleOracle
from solver._risk.pairs import Rows
from solver._risk.standardized import standardized

# An answer of this length takes 2 GiB.
MOST_WEIGHTS = 2**28


def require_flag(value: Any, name: str) -> None:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}")


@dataclass(frozen=True)
class RiskArguments:
    """The arguments of `solve` that define the risk, not yet checked."""

    features: Any
    losses: Any
    predictions: Any = None
    sample_weight: Any = None
    parts: Any = 1
    random_state: Any = 0
    offset: Any = None
    shared_weights: Any = False
    standardize: Any = False

    def __post_init__(self) -> None:
        as_seed(self.random_state)
        require_flag(self.shared_weights, "shared_weights")
        require_flag(self.standardize, "standardize")
        if self.shared_weights and self.predictions is None:
            raise ValueError("shared_weights needs predictions, whose labels share the weights")


@dataclass(frozen=True)
class Schema:
    """What a score learned from a problem must know to read new rows."""

    layout: Layout
    names: Names | None
    labels: list[Any] | None
    has_offset: bool
    is_standardized: bool = False

    @classmethod
    def of(
        cls,
        arguments: RiskArguments,
        shape: tuple[int, ...],
        names: Names | None,
        labels: list[Any] | None,
    ) -> Self:
        if labels is not None:
            refuse_real_valued(labels, shape[0])
        n_labels = None if labels is None else len(labels)
        layout = Layout(shape[1], n_labels, bool(arguments.shared_weights))
        if layout.dimension > MOST_WEIGHTS:
            each = "" if labels is None else f" for each of the {len(labels):,} predictions"
            raise ValueError(
                f"features has {shape[1]:,} columns{each}, so theta would have more than the "
                f"limit of {MOST_WEIGHTS:,} entries. Use fewer columns or labels."
            )
        return cls(layout, names, labels, arguments.offset is not None, bool(arguments.standardize))


class CheckedData(Protocol):
    """A problem's rows, in memory or on Dask."""

    @property
    def schema(self) -> Schema: ...

    def build_oracle(self, threads: Threads) -> RankingOracle: ...


@dataclass(frozen=True)
class Problem:
    """Checked in all but the features' values, which the first pass over them checks."""

    schema: Schema
    matrix: Matrix
    losses: Floats
    weights: Floats | None
    offset: Floats | None
    label_codes: Codes | None
    part_codes: Codes | None
    columns: Codes | None = None
    """The user's column behind each of the matrix's, if they differ."""

    @classmethod
    def check(cls, arguments: RiskArguments) -> Self:
        if any(map(is_dask, vars(arguments).values())):
            arguments = replace(arguments, **computed_together(**vars(arguments)))
        features = arguments.features
        return cls.from_checked_matrix(as_matrix(features), column_names(features), arguments)

    @classmethod
    def from_checked_matrix(
        cls, matrix: Matrix, names: Names | None, arguments: RiskArguments
    ) -> Self:
        """Check the other arguments against a matrix, of which only the shape is read."""
        n_rows, offset, labels, codes = matrix.shape[0], arguments.offset, None, None
        losses = as_losses(arguments.losses, length=n_rows)
        weights = as_weights(arguments.sample_weight, n_rows)
        if offset is not None:
            offset = as_vector(offset, "offset", length=n_rows)
        if arguments.predictions is not None:
            labels, codes = encode_labels(arguments.predictions, "predictions", n_rows)
        part_codes = _assign_parts(arguments.parts, arguments.random_state, n_rows)
        schema = Schema.of(arguments, matrix.shape, names, labels)
        return cls(schema, matrix, losses, weights, offset, codes, part_codes)

    def rows(self) -> Rows:
        return Rows.of(self.losses, self.weights, self.part_codes, self.offset)

    def build_oracle(self, threads: Threads) -> SeleOracle:
        features = in_memory(self.matrix, self.label_codes, self.schema.layout)
        if self.schema.is_standardized:
            features = standardized(features, self.weights, threads, self.schema.names)
        oracle = SeleOracle(features, self.rows(), threads, self.schema.names)
        oracle.columns = self.columns
        return oracle


def _assign_parts(parts: Any, random_state: Any, n_rows: int) -> Codes | None:
    if isinstance(parts, str):
        raise ValueError(
            f"parts must be a number or one label per row, got {parts!r}; "
            "'chunks' needs Dask arrays as features"
        )
    if not isinstance(parts, numbers.Number):
        labels, codes = encode_labels(parts, "parts", n_rows)
        return codes if len(labels) > 1 else None
    n_parts = min(as_integer(parts, "parts", at_least=1), n_rows)
    if n_parts == 1:
        return None
    return np.asarray(as_stream(random_state).permutation(n_rows) % n_parts, np.intp)
