"""The checked data of one problem. Shared by the solver and the reference; holds no numerics."""

import numbers
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from solver._base.checks import Floats, as_integer, as_losses, as_weights
from solver._base.labels import Codes, encode_labels
from solver._base.matrix import Matrix, as_matrix, column_names


@dataclass(frozen=True)
class Problem:
    matrix: Matrix
    names: tuple[str, ...] | None
    losses: Floats
    weights: Floats | None
    labels: list[Any] | None
    label_codes: Codes | None
    part_codes: Codes | None

    @classmethod
    def check(
        cls,
        features: Any,
        losses: Any,
        predictions: Any,
        sample_weight: Any,
        parts: Any,
        random_state: Any,
    ) -> Self:
        """Check all but the features' values, which the first pass over them checks."""
        matrix, names = as_matrix(features), column_names(features)
        return cls.beside(matrix, names, losses, predictions, sample_weight, parts, random_state)

    @classmethod
    def beside(
        cls,
        matrix: Matrix,
        names: tuple[str, ...] | None,
        losses: Any,
        predictions: Any,
        sample_weight: Any,
        parts: Any,
        random_state: Any,
    ) -> Self:
        """Check the rest against a checked matrix, of which only the shape is read."""
        n_rows = matrix.shape[0]
        losses = as_losses(losses, length=n_rows)
        weights = as_weights(sample_weight, n_rows)
        labels, codes = (
            (None, None)
            if predictions is None
            else encode_labels(predictions, "predictions", n_rows)
        )
        part_codes = _assign_parts(parts, random_state, n_rows)
        return cls(matrix, names, losses, weights, labels, codes, part_codes)

    @property
    def n_labels(self) -> int:
        return 1 if self.labels is None else len(self.labels)


def as_seed(random_state: Any) -> Any:
    if random_state is None or isinstance(
        random_state, np.random.Generator | np.random.RandomState
    ):
        return random_state
    return as_integer(random_state, "random_state", at_least=0)


def _assign_parts(parts: Any, random_state: Any, n_rows: int) -> Codes | None:
    random_state = as_seed(random_state)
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
    if not isinstance(random_state, np.random.RandomState):
        random_state = np.random.default_rng(random_state)
    return np.asarray(random_state.permutation(n_rows) % n_parts, np.intp)
