"""The rows of a fit: X in whatever type the user has it, what is known of each row, and splits.

Rows are taken by position. No split parts a group.
"""

import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import _safe_indexing, check_random_state
from sklearn.utils.validation import validate_data

from solver._base.arrays import (
    Floats,
    Seed,
    Shaped,
    SupportsArray,
    VectorLike,
    as_array,
    as_generator,
    as_integer,
    as_number,
    as_weights,
    first_tensor,
    is_narrow,
    map_tensors,
    short_type,
)
from solver._base.cells import is_list
from solver._base.errors import RowError, renumbered
from solver._base.labels import Codes, encode_labels
from solver._base.tables import (
    Column,
    Table,
    check_names,
    column_names,
    frame_names,
    read_table,
)

T = TypeVar("T")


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


if TYPE_CHECKING:
    #: One entry for each row: an array, a table, a sparse matrix, or documents or records.
    Inputs: TypeAlias = SupportsArray | Shaped | Sequence[object]
    Splits: TypeAlias = Iterable[tuple[VectorLike, VectorLike]]
    LossFunction: TypeAlias = Callable[[NDArray[Any], NDArray[Any]], VectorLike]
else:
    Inputs, Splits, LossFunction = map(short_type, ("Inputs", "Splits", "LossFunction"))

#: The rows to learn from, and the rows that are held out.
Split: TypeAlias = tuple[Codes, Codes]

SCORE_MODELS = ("auto", "baseline", "linear", "quadratic", "mlp")
# Larger blocks save calls of the model and the score; smaller ones save memory. A block of
# float64 takes 4 MB, and scoring holds about five copies of it.
_BLOCK_ENTRIES = 2**19
_LEAST_BLOCK_ROWS, _MOST_BLOCK_ROWS = 32, 8192


@dataclass(frozen=True)
class Options:
    """The checked parameters that all three estimators share."""

    score_model: str
    alpha: float | None
    rng: np.random.Generator
    n_jobs: int
    verbose: bool

    @classmethod
    def of(cls, estimator: Any) -> "Options":
        score_model, alpha, n_jobs = estimator.score_model, estimator.alpha, estimator.n_jobs
        if not isinstance(score_model, str) or score_model not in SCORE_MODELS:
            raise ValueError(f"score_model must be one of {SCORE_MODELS}, got {score_model!r}")
        if n_jobs is not None and as_integer(n_jobs, "n_jobs", at_least=-(2**31)) == 0:
            raise ValueError("n_jobs must not be 0; None uses one core and -1 all")
        alpha = None if alpha is None else as_number(alpha, "alpha", above=0)
        rng = estimator_generator(estimator.random_state)
        return cls(score_model, alpha, rng, effective_n_jobs(n_jobs), bool(estimator.verbose))


def estimator_generator(random_state: Seed) -> np.random.Generator:
    """Read a seed as scikit-learn does, where None stands for NumPy's global stream."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    try:
        return as_generator(check_random_state(random_state))
    except ValueError as error:
        raise ValueError(f"random_state is not a usable seed: {error}") from error


@dataclass(frozen=True)
class Outputs:
    """A model's answers, one row each. Higher means less trustworthy in all but `details`."""

    #: Label codes (-1 for an answer that is no class), real numbers, or zeros for a log without
    #: predictions.
    predictions: NDArray[Any]
    #: Infinite where the model has no answer.
    baseline: Floats
    #: The model's own doubt, in forms that suit a linear score. Values may be infinite.
    doubt: Floats
    #: What else the model said, for trees to read. Values may be infinite.
    details: Floats

    @classmethod
    def without_confidence(cls, predictions: NDArray[Any]) -> "Outputs":
        n_rows = len(predictions)
        return cls(predictions, np.zeros(n_rows), np.empty((n_rows, 0)), np.empty((n_rows, 0)))

    @classmethod
    def concatenate(cls, pieces: list["Outputs"]) -> "Outputs":
        return cls(*(np.concatenate([getattr(p, f.name) for p in pieces]) for f in fields(cls)))

    @property
    def is_undecided(self) -> NDArray[np.bool_]:
        """Where the model has no answer. Every score must rank these rows last."""
        return np.asarray(np.isposinf(self.baseline))

    def __getitem__(self, rows: Any) -> "Outputs":
        return Outputs(*(values[rows] for values in vars(self).values()))

    def numbered_within(self, classes: Codes | None) -> "Outputs":
        """Return the outputs with each prediction as its place among these rising codes."""
        if classes is None:
            return self
        # Only an undecided row can have another code, and any place will do for it.
        places = np.searchsorted(classes, self.predictions)
        return replace(self, predictions=np.minimum(places, len(classes) - 1))


@dataclass(frozen=True)
class Rows:
    """Labelled rows. Every field has one entry for each row, or is None."""

    #: The user's X, until a score's numbers take its place.
    X: Any
    #: Labels or values. A black box's log has its losses here.
    y: NDArray[Any]
    #: Each row's place in the user's X.
    positions: Codes
    groups: Codes | None = None
    #: All positive, and not all 1: a row without weight is left out, as if it were not there.
    weights: Floats | None = None
    #: For a guarantee without groups: a hash that the retries of one request share.
    keys: NDArray[np.uint64] | None = None
    #: The answers of a model that was not fitted on these rows, and what they cost.
    outputs: Outputs = None  # type: ignore[assignment]
    losses: Floats = None  # type: ignore[assignment]

    @classmethod
    def of(cls, X: Any, y: NDArray[Any], groups: Any, sample_weight: Any) -> "Rows":
        codes = None if groups is None else encode_labels(groups, "groups", len(y))[1]
        rows = cls(X, y, np.arange(len(y)), codes)
        if (weights := as_weights(sample_weight, len(y))) is None:
            return rows
        rows = rows if np.isin(weights, (0, 1)).all() else replace(rows, weights=weights)
        return rows if weights.all() else rows.take(np.flatnonzero(weights))

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Codes) -> "Rows":
        known = {name: v[rows] for name, v in vars(self).items() if v is not None and name != "X"}
        return Rows(take_rows(self.X, rows), **known)


def folds(
    strata: NDArray[Any], n_folds: int, rng: np.random.Generator, groups: Codes | None = None
) -> list[Split]:
    """Return splits that hold out each row once. Too few rows or groups give fewer splits.

    Rows are dealt out like cards by rising `strata`, such as losses or class codes, and groups by
    the mean of their rows'.
    """
    unit = np.arange(len(strata)) if groups is None else np.unique(groups, return_inverse=True)[1]
    means = np.bincount(unit, strata) / np.bincount(unit)
    order = rng.permutation(len(means))
    fold = np.argsort(order[np.argsort(means[order], kind="stable")])[unit] % n_folds
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]


def as_rows(X: Any, model: Any = None) -> Any:
    """Return X in a form that can be indexed: itself, unless it is sparse or an odd array-like.

    A tensor loses its gradient, and bfloat16 becomes float32 unless `model` can read it.
    """
    if (tensor := first_tensor(X)) is not None:
        X = map_tensors(lambda each: each.detach(), X)
        if is_narrow(tensor) and not _can_read(model, X):
            X = map_tensors(lambda each: each.float(), X)
    frame_names(X, "X")  # It refuses a lazy table.
    X = X.tocsr() if sparse.issparse(X) else _without_text_views(X)
    if X is None or isinstance(X, str | bytes | dict | set) or np.isscalar(X):
        raise TypeError(
            f"X must be an array, a data frame or a list of rows, got {type(X).__name__}"
        )
    if not hasattr(X, "__getitem__") or not hasattr(X, "__len__"):
        X = as_array(X, "X")
    if getattr(X, "shape", None) == ():
        raise TypeError(f"X must hold rows, got {X!r}")
    if count_rows(X) == 0:
        raise ValueError("X has no rows")
    if getattr(X, "shape", ())[1:] == (0,):
        raise ValueError(f"X has 0 feature(s) (shape={X.shape}) while a minimum of 1 is required.")
    return X


def as_table(X: Any, is_one_column: bool = False) -> Table:
    """Return X's columns. Records, and a data set of the user's own, are one column of objects."""
    if not hasattr(X, "shape") and not hasattr(X, "to_numpy") and not isinstance(X, list | tuple):
        X = [X[row] for row in range(len(X))]
    if isinstance(X, list | tuple) and (is_one_column or isinstance(X[0], Mapping)):
        return Table([Column.of(X, "X")], None, len(X), "X")
    return read_table(X, "X")


def is_ragged(X: Any) -> bool:
    """Whether X is a list of other things than equally long rows, such as lists of tokens."""
    return isinstance(X, list | tuple) and not (all(map(is_list, X)) and len({*map(len, X)}) == 1)


def count_rows(X: Any) -> int:
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def take_rows(X: Any, rows: Codes | slice) -> Any:
    # Older scikit-learn cannot index Arrow's tables and arrays.
    if hasattr(X, "take") and hasattr(X, "slice"):
        return X[rows] if isinstance(rows, slice) else X.take(rows)
    return _safe_indexing(X, rows)


def map_blocks(function: Callable[[Any, slice], T], X: Any, extra_width: int = 0) -> list[T]:
    """Return `function(block, rows)` for blocks of X, so that no copy of all X is ever needed.

    `extra_width` is how many more numbers a row the function holds. Errors name rows of X.
    """
    n_rows = count_rows(X)
    if n_rows <= _LEAST_BLOCK_ROWS or len(blocks := chunks(n_rows, width(X) + extra_width)) == 1:
        return [function(X, slice(0, n_rows))]
    can_slice = hasattr(X, "shape") or isinstance(X, list | tuple)
    results = []
    for rows in blocks:
        block = take_rows(X, rows if can_slice else np.arange(rows.start, rows.stop))
        try:
            results.append(function(block, rows))
        except RowError as error:
            raise renumbered(error, rows.start) from None
    return results


def chunks(n_rows: int, width: int = 1) -> list[slice]:
    """Return slices that bound the memory of work on `width` numbers a row."""
    size = min(_MOST_BLOCK_ROWS, max(_LEAST_BLOCK_ROWS, _BLOCK_ENTRIES // max(width, 1)))
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def width(X: Any) -> int:
    """Return about how many numbers a row holds."""
    if sparse.issparse(X):
        return int(X.nnz // X.shape[0])
    if (names := column_names(X)) is not None:
        return len(names)
    row = X[0] if isinstance(X, list | tuple) else None
    if isinstance(row, list | tuple):
        return len(row)
    return int(math.prod(getattr(X, "shape", (1, *getattr(row, "shape", ())))[1:]))


def check_columns(estimator: Any, X: Any, *, reset: bool) -> None:
    """Record or compare `n_features_in_` and `feature_names_in_`, which only tables have."""
    if reset:
        for name in ("n_features_in_", "feature_names_in_"):
            vars(estimator).pop(name, None)
    is_list_of_rows = isinstance(X, list | tuple) and not is_ragged(X)
    if len(getattr(X, "shape", ())) >= 2 or (
        is_list_of_rows and not all(isinstance(cell, str) for cell in X[0])
    ):
        validate_data(estimator, X, reset=reset, skip_check_array=True)
    elif hasattr(estimator, "n_features_in_"):
        raise ValueError(
            f"X must be a table with {estimator.n_features_in_} columns, as it was in fit. "
            "Reshape your data: one row is X.reshape(1, -1)."
        )
    # scikit-learn checks only names that are text, and only in some libraries' tables.
    if reset:
        estimator._column_names = frame_names(X, "X")
    else:
        check_names(getattr(estimator, "_column_names", None), frame_names(X, "X"), "X")


def _without_text_views(X: Any) -> Any:
    """Arrow cannot take rows of its `string_view`, which is what polars hands it."""
    if (arrow := sys.modules.get("pyarrow")) is None:
        return X
    view, text = arrow.string_view(), arrow.large_string()
    if isinstance(X, arrow.Table | arrow.RecordBatch) and view in X.schema.types:
        return X.cast(arrow.schema(f.with_type(text) if f.type == view else f for f in X.schema))
    if isinstance(X, arrow.Array | arrow.ChunkedArray) and X.type == view:
        return X.cast(text)
    return X


def _can_read(model: Any, X: Any) -> bool:
    try:
        model.predict(X[:1])
    except Exception:  # A model may refuse in any way, or not be fitted yet.
        return False
    return True
