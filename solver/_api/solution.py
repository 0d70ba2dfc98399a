"""A learned score with its certificate: scoring new rows, saving and loading."""

import dataclasses
import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from solver._base.arrays import (
    Floats,
    LabelsLike,
    MatrixLike,
    VectorLike,
    as_column,
    as_integer,
    as_number,
    as_vector,
    read_only,
)
from solver._base.errors import Names, RowValueError
from solver._base.files import PathOrFile, encode_float, read_document, write_document
from solver._base.labels import label_from_json, label_to_json, lookup_labels
from solver._base.lazy import computed_together
from solver._base.tables import (
    as_matrix,
    check_names,
    column_names,
    has_no_rows,
    is_dask,
    require_finite,
)
from solver._optimize.result import Progress, Result, Status
from solver._risk.layout import Layout

if TYPE_CHECKING:
    from solver._api.arguments import RegularizerArguments
    from solver._risk.problem import Schema

_FORMAT_VERSION = 3
_LONG_THETA = 2**16
_SAVED_PROGRESS = {
    "n_iter": int,
    "objective": float,
    "lower_bound": float,
    "n_planes": int,
    "seconds": float,
}

Numbers = tuple[float, ...]


@dataclass(frozen=True, eq=False)
class Dual:
    """The dual variables behind `lower_bound`: one float64 for each row, in the order given.

    Each pair (i, j) has a weight between 0 and its factor in the risk, which is `losses[i] / n^2`
    without weights or parts. For all scores s, the risk is at least `sum(down) + <down - up, s>`.

    Attributes
    ----------
    up : ndarray of shape (n,)
        The sums over j, which push the score of row i up.
    down : ndarray of shape (n,)
        The sums over i, which push the score of row j down.
    """

    up: Floats
    down: Floats

    def _stacked(self) -> Floats:
        """The two as the rows of one array, or an empty one if they are not of one length."""
        is_pair = np.shape(self.up) == np.shape(self.down)
        return np.array([self.up, self.down] if is_pair else [], np.float64)


@dataclass(frozen=True, eq=False, kw_only=True)
class Solution(Result):
    """A `Result` that can score new rows. `solve` and `Solution.load` make one.

    Parameters
    ----------
    theta, objective, lower_bound, C, status, n_iter, history, method
        As in `Result`. `weights` and `biases` show theta by column and by label.
    n_features : int
        The number of feature columns.
    feature_names : tuple or None
        The column names, if fitting saw any.
    labels : tuple or None
        The distinct predictions in sorted order, for a per-prediction score. Theta then holds any
        shared weights, and after them each label's own weights and its bias.
    has_offset, shared_weights, standardize : bool
        Whether fitting had an `offset`, shared weights, and standardized columns. Theta is always
        in the units of the columns given.
    penalty, l1 : tuple of float or None
        One number for each column, or None for the default.
    bounds : pair of such tuples, or None
    dual : Dual or None
        The dual variables, if they were asked for. A pickle keeps them, and a file does not.

    Examples
    --------
    >>> solution = solve([[0.0, 5.0], [1.0, 5.0]], [0, 1], C=1.0)
    >>> solution.weights()
    {0: 0.25, 1: 0.0}
    >>> solution.uncertainty([[2.0, 5.0]])
    array([0.5])
    """

    n_features: int
    feature_names: Names | None = field(repr=False)
    labels: tuple[Any, ...] | None = field(repr=False)
    # These defaults also complete the pickles of releases that had no such options.
    has_offset: bool = field(default=False, repr=False)
    shared_weights: bool = field(default=False, repr=False)
    standardize: bool = field(default=False, repr=False)
    penalty: Numbers | None = field(default=None, repr=False)
    l1: Numbers | None = field(default=None, repr=False)
    bounds: tuple[Numbers, Numbers] | None = field(default=None, repr=False)
    dual: Dual | None = field(default=None, repr=False)

    def uncertainty(
        self,
        features: MatrixLike,
        predictions: LabelsLike | None = None,
        *,
        offset: VectorLike | None = None,
    ) -> Floats:
        """Score rows; higher means less trustworthy, and only the order matters.

        Parameters
        ----------
        features : array-like, table, sparse matrix or Dask array of shape (n, n_features)
            If both this and the fitted features have column names, they must be the same.
        predictions : array-like of shape (n,), optional
            Required exactly if fitting had them. A label unseen in fitting is scored by the shared
            weights alone, and without those scores `inf`.
        offset : array-like of shape (n,), optional
            Required exactly if fitting had one.

        Returns
        -------
        ndarray of shape (n,)
            For Dask features, a lazy Dask array with the same row chunks.
        """
        if is_dask(features):
            return cast(Floats, self._lazy_uncertainty(features, predictions, offset))
        features, predictions, offset = computed_together(
            features=features, predictions=predictions, offset=offset
        ).values()
        if has_no_rows(features):
            for name, vector in {"predictions": predictions, "offset": offset}.items():
                if vector is not None:
                    as_column(vector, name, 0)
            return np.empty(0)
        matrix, names = as_matrix(features), column_names(features)
        self._check_inputs(matrix.shape[1], names, predictions, offset)
        n_rows, codes = matrix.shape[0], None
        if self.labels is not None:
            known = list(self.labels)
            codes = lookup_labels(predictions, known, "predictions", n_rows)
        scores = self._layout.scores(self.theta, matrix, codes)
        if offset is not None:
            with np.errstate(all="ignore"):
                scores += as_vector(offset, "offset", length=n_rows)
        if not np.isfinite(scores).all():
            require_finite(matrix, names)
            row = np.isfinite(scores).argmin()
            raise RowValueError("features at", row, " are so large that the score overflows")
        if codes is not None and not self.shared_weights:
            scores[codes < 0] = np.inf
        return scores

    def weights(self, label: Hashable = None, *, own: bool = False) -> dict[str | int, float]:
        """Return the weights by column name, or by position if the columns have no distinct names.

        Parameters
        ----------
        label : optional
            One of `labels`, for the weights that score its rows: the shared ones plus its own.
            None gives the plain score's weights, or the shared ones.
        own : bool, default False
            Leave the shared weights out of a label's.
        """
        shared, blocks = self._layout.split(self.theta)
        if label is None and (self.labels is None or self.shared_weights):
            values = shared if self.shared_weights else blocks[0]
        elif self.labels is None:
            raise ValueError("label must be None, since this score was fitted without predictions")
        elif label not in (index := {known: k for k, known in enumerate(self.labels)}):
            raise ValueError(f"label must be one of labels, {self.labels[:8]}, got {label!r}")
        else:
            values = blocks[index[label], :-1]
            values = values + shared if self.shared_weights and not own else values
        names = self.feature_names or ()
        keys = names if len(set(names)) == self.n_features else range(self.n_features)
        return dict(zip(keys, (values + 0.0).tolist(), strict=True))  # The sum turns -0.0 into 0.0.

    @property
    def biases(self) -> dict[Any, float]:
        """Each label's bias. The plain score has none."""
        biases = self._layout.split(self.theta)[1][:, -1].tolist()
        return {} if self.labels is None else dict(zip(self.labels, biases, strict=True))

    def save(self, path: PathOrFile) -> None:
        """Write versioned JSON. `Solution.load` restores every field but `dual`, exactly.

        Parameters
        ----------
        path : str, path or binary file object
            A file at a path is replaced atomically.
        """
        labels = self.labels and [label_to_json(label) for label in self.labels]
        write_document(path, "solution", _FORMAT_VERSION, self._saved_form() | {"labels": labels})

    @classmethod
    def load(cls, path: PathOrFile) -> Self:
        """Read a file that `save` wrote. A damaged or newer file raises ValueError.

        Parameters
        ----------
        path : str, path or binary file object
        """

        def build(saved: dict[str, Any]) -> Any:
            labels = saved["labels"] and map(label_from_json, saved["labels"])
            return cls(**_read_fields(saved | {"labels": labels}))

        return cast(Self, read_document(path, "solution", _FORMAT_VERSION, build))

    def __getstate__(self) -> dict[str, Any]:
        duals = self.dual and (self.dual.up, self.dual.down)
        return {"version": _FORMAT_VERSION, "content": self._saved_form(), "duals": duals}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "version" in state:  # Earlier releases pickled the fields themselves.
            state = _read_fields(state["content"]) | {"dual": _as_dual(state["duals"])}
        super().__setstate__(state)

    def _saved_form(self) -> dict[str, Any]:
        content = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        del content["dual"]
        # Hashed features leave nearly all of a long theta at zero.
        is_sparse = len(self.theta) > max(_LONG_THETA, 4 * int(np.count_nonzero(self.theta)))
        positions = np.flatnonzero(self.theta) if is_sparse else None
        history = [
            {name: _encoded(getattr(record, name)) for name in _SAVED_PROGRESS}
            for record in self.history
        ]
        return content | {
            "theta": (self.theta if positions is None else self.theta[positions]).tolist(),
            "theta_positions": None if positions is None else positions.tolist(),
            "lower_bound": encode_float(self.lower_bound),
            "status": str(self.status),
            "history": history,
            "bounds": self.bounds and [list(map(encode_float, side)) for side in self.bounds],
        }

    @property
    def _layout(self) -> Layout:
        n_labels = None if self.labels is None else len(self.labels)
        return Layout(self.n_features, n_labels, self.shared_weights)

    def _lazy_uncertainty(self, features: Any, predictions: Any, offset: Any) -> Any:
        from solver._distributed.data import check_collection, lazy_scores, names_of, shape_of

        check_collection(features, "features")
        width = shape_of(features)[1]
        self._check_inputs(width, names_of(features), predictions, offset)
        # Every task carries a copy.
        small = dataclasses.replace(self, history=(), penalty=None, l1=None, bounds=None, dual=None)
        vectors = {"predictions": predictions, "offset": offset}
        return lazy_scores(small.uncertainty, features, vectors)

    def _check_inputs(
        self, width: float, names: Names | None, predictions: Any, offset: Any
    ) -> None:
        """`width` is NaN where Dask does not know it."""
        check_names(self.feature_names, names)
        if width != self.n_features and not math.isnan(width):
            raise ValueError(f"features has {width} columns, but fitting saw {self.n_features}")
        if (predictions is None) != (self.labels is None):
            need = "must be None" if self.labels is None else "are required"
            how = "without" if self.labels is None else "with"
            raise ValueError(f"predictions {need}, since this score was fitted {how} them")
        if (offset is not None) != self.has_offset:
            need, how = ("is required", "with") if self.has_offset else ("must be None", "without")
            raise ValueError(f"offset {need}, since this score was fitted {how} one")


def as_solution(
    result: Result, schema: "Schema", options: "RegularizerArguments", duals: Any = None
) -> Solution:
    return Solution(
        **vars(result),
        n_features=schema.layout.width,
        feature_names=schema.names,
        labels=None if schema.labels is None else tuple(schema.labels),
        has_offset=schema.has_offset,
        shared_weights=schema.layout.is_shared,
        standardize=schema.is_standardized,
        **_as_fields(options.penalty, options.l1, options.bounds),
        dual=_as_dual(duals),
    )


def _as_dual(duals: Any) -> Dual | None:
    return None if duals is None else Dual(*map(read_only, map(np.asarray, duals)))


def _encoded(number: float) -> float | str:
    return encode_float(number) if isinstance(number, float) else number


def _read_fields(saved: dict[str, Any]) -> dict[str, Any]:
    """The checked fields of a saved form of any version."""
    names, positions = saved["feature_names"], saved.get("theta_positions")
    labels = None if saved["labels"] is None else tuple(saved["labels"])
    width = as_integer(saved["n_features"], "n_features", at_least=1)
    flags = {
        name: bool(saved.get(name)) for name in ("has_offset", "shared_weights", "standardize")
    }
    dimension = Layout(
        width, None if labels is None else len(labels), flags["shared_weights"]
    ).dimension
    if positions is None:
        theta = as_vector(saved["theta"], "theta", length=dimension)
    else:
        theta = np.zeros(dimension)
        theta[np.array(positions, np.intp)] = saved["theta"]
        theta.flags.writeable = False
    C = as_number(saved["C"], "C", at_least=0)
    history = (
        Progress(**{name: kind(record[name]) for name, kind in _SAVED_PROGRESS.items()}, C=C)
        for record in saved["history"]
    )
    return flags | {
        "theta": theta,
        "objective": as_number(saved["objective"], "objective"),
        "lower_bound": float(saved["lower_bound"]),
        "C": C,
        "status": Status(saved["status"]),
        "n_iter": as_integer(saved["n_iter"], "n_iter", at_least=0),
        "history": tuple(history),
        "method": saved.get("method"),
        "n_features": width,
        "feature_names": None if names is None else tuple(names),
        "labels": labels,
        **_as_fields(saved.get("penalty"), saved.get("l1"), saved.get("bounds")),
    }


def _as_fields(penalty: Any, l1: Any, bounds: Any) -> dict[str, Any]:
    def as_tuple(values: Any) -> Numbers | None:
        return None if values is None else tuple(np.array(values, np.float64).tolist())

    pair = None if bounds is None else tuple(map(as_tuple, bounds))
    return {"penalty": as_tuple(penalty), "l1": as_tuple(l1), "bounds": pair}
