"""The types of the estimators' public arguments."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, Protocol, TypeAlias

from numpy.typing import NDArray

from solver._base.arrays import MatrixLike, Shaped, SupportsArray, VectorLike


class Model(Protocol):
    """A classifier or regressor in scikit-learn's conventions."""

    @property
    def predict(self) -> Callable[..., Any]: ...


class Splitter(Protocol):
    """A cross-validator, such as `KFold`."""

    @property
    def split(self) -> Callable[..., Any]: ...

    @property
    def get_n_splits(self) -> Callable[..., Any]: ...


#: One entry for each row: an array, a table, a sparse matrix, or a list of documents or records.
Inputs: TypeAlias = SupportsArray | Shaped | Sequence[object]
CrossValidation: TypeAlias = int | Splitter | Iterable[tuple[VectorLike, VectorLike]]
LossFunction: TypeAlias = Callable[[NDArray[Any], NDArray[Any]], VectorLike]
ClassificationLoss: TypeAlias = Literal["zero_one"] | MatrixLike | LossFunction
