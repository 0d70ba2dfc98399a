"""The types of public arguments. Other libraries' containers are matched by what they offer."""

from collections.abc import Hashable, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np


class SupportsArray(Protocol):
    """Anything that NumPy can convert: a tensor, a series or an Arrow column."""

    def __array__(self) -> Any: ...


class Shaped(Protocol):
    """Anything with a shape: a table, a sparse matrix or a Dask collection."""

    @property
    def shape(self) -> Any: ...


Number: TypeAlias = float | np.integer[Any] | np.floating[Any] | np.bool_
VectorLike: TypeAlias = SupportsArray | Shaped | Sequence[Number] | Sequence[Sequence[Number]]
"""One number for each row."""
LabelsLike: TypeAlias = SupportsArray | Shaped | Sequence[Hashable]
"""One label for each row."""
MatrixLike: TypeAlias = SupportsArray | Shaped | Sequence[SupportsArray | Sequence[Number]]
"""Several numbers for each row."""
Seed: TypeAlias = int | np.integer[Any] | np.random.Generator | np.random.RandomState | None
