"""The per-row arguments of `parts="chunks"`: checked on the workers, and kept there."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats, as_losses, as_vector, as_weights
from solver._base.labels import Codes, encode_labels
from solver._base.tables import Matrix
from solver._distributed.blocks import checksum
from solver._distributed.chunks import ChunkedMatrix
from solver._distributed.workers import Handle
from solver._risk.pairs import Rows
from solver._risk.problem import RiskArguments


@dataclass(frozen=True)
class Profile:
    """What the client knows of a part. All but `mean_loss` and `weight` count rows equally."""

    mean_loss: float
    weight: float
    n_rows: int
    loss_mean: float
    loss_deviation: float
    label_counts: Codes
    checksum: int


class Parts:
    """`held[k]` has the handles of part k's losses, weights, offset and label codes.

    A vector that is not in `blocks` is in the client's memory. A chunk without weight is no part.
    """

    def __init__(
        self, matrix: ChunkedMatrix, arguments: RiskArguments, blocks: dict[str, Any]
    ) -> None:
        self._matrix, self._vectors, self._blocks = matrix, vars(arguments), blocks
        losses, weights = self._hold_numbers("losses"), self._hold_numbers("sample_weight")
        self.labels, codes = self._hold_labels()
        held = list(zip(losses, weights, self._hold_numbers("offset"), codes, strict=True))
        calls = [(*handles, len(self.labels or [None])) for handles in held]
        profiles = matrix.gather(matrix.workers.map(_profile, calls))
        self.chunks = [k for k, profile in enumerate(profiles) if profile is not None]
        if not self.chunks:
            as_weights([0.0], 1)  # The usual error.
        self.held = [held[k] for k in self.chunks]
        self.profiles: list[Profile] = [profiles[k] for k in self.chunks]
        self._vectors = self._blocks = {}  # Lets Dask free what has been converted.

    def _hold_numbers(self, name: str) -> list[Handle]:
        matrix, values = self._matrix, self._vectors[name]
        if name in self._blocks:
            calls = zip(matrix.handles, matrix.align(self._blocks[name], name), strict=True)
            held = matrix.workers.map(_check_numbers, [(*call, name) for call in calls])
            matrix.gather(matrix.workers.map(_nothing, zip(held)))
            return held
        if values is None and name != "losses":
            return [None] * len(matrix.handles)
        return matrix.send(_as_numbers(values, name, matrix.shape[0]))

    def _hold_labels(self) -> tuple[list[Any] | None, list[Handle]]:
        matrix, name = self._matrix, "predictions"
        if self._vectors[name] is None:
            return None, [None] * len(matrix.handles)
        if name not in self._blocks:
            labels, codes = encode_labels(self._vectors[name], name, matrix.shape[0])
            return labels, matrix.send(codes.astype(np.min_scalar_type(len(labels))))
        columns = matrix.align(self._blocks[name], name)
        encoded = matrix.workers.map(encode_labels, [(column, name) for column in columns])
        seen = matrix.gather(matrix.workers.map(_labels_of, zip(encoded)))
        everything = np.fromiter((label for labels in seen for label in labels), dtype=object)
        labels, codes = encode_labels(everything, name)
        codes = codes.astype(np.min_scalar_type(len(labels)))
        tables = np.split(codes, np.cumsum([len(labels) for labels in seen])[:-1])
        return labels, matrix.map(_recode, zip(encoded, tables, strict=True))


def _check_numbers(chunk: Matrix, values: Any, name: str) -> Floats:
    return _as_numbers(values, name, None)


def _as_numbers(values: Any, name: str, length: int | None) -> Floats:
    return (as_vector if name == "offset" else as_losses)(values, name, length=length)


def _nothing(checked: Floats) -> None:
    """Tells the client that there was no fault, and no more."""


def _labels_of(encoded: tuple[list[Any], Codes]) -> list[Any]:
    return encoded[0]


def _recode(chunk: Matrix, encoded: tuple[list[Any], Codes], table: NDArray[Any]) -> NDArray[Any]:
    return table[encoded[1]]


def _profile(
    losses: Floats,
    weights: Floats | None,
    offset: Floats | None,
    codes: Codes | None,
    n_labels: int,
) -> Profile | None:
    if weights is not None and not weights.any():
        return None
    counted = slice(None) if weights is None else weights > 0
    values = losses[counted]
    unit = float(values.max()) or 1.0  # Squares of the losses themselves might overflow.
    return Profile(
        checksum=checksum(losses, weights, offset, codes),
        mean_loss=Rows.of(losses, weights).mean_loss,
        weight=float(len(losses) if weights is None else weights.sum()),
        n_rows=len(values),
        loss_mean=float((values / unit).mean()) * unit,
        loss_deviation=float((values / unit).std()) * unit,
        label_counts=(
            np.array([len(values)])
            if codes is None
            else np.bincount(codes[counted], minlength=n_labels)
        ),
    )
