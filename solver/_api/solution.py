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
    as_integer,
    as_number,
    as_vector,
)
from solver._base.errors import Names, RowValueError
from solver._base.files import FilePath, encode_float, read_document, write_document
from solver._base.labels import label_from_json, label_to_json, lookup_labels
from solver._base.tables import as_matrix, check_names, column_names, is_dask, require_finite
from solver._optimize.result import Progress, Result, Status
from solver._risk.layout import Layout

if TYPE_CHECKING:
    from solver._api.arguments import RegularizerArguments
    from solver._risk.problem import Schema

_FORMAT_VERSION = 2

Numbers = tuple[float, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Solution(Result):
    """A `Result` that can score new rows. `solve` and `Solution.load` make one.

    Parameters
    ----------
    theta, objective, lower_bound, C, status, n_iter, history
        As in `Result`. `weights` and `biases` show theta by column and by label.
    n_features : int
        The number of feature columns.
    feature_names : tuple or None
        The column names, if fitting saw any.
    labels : tuple or None
        The distinct predictions in sorted order, for a per-prediction score. Theta then holds any
        shared weights, and after them each label's own weights and its bias.
    has_offset, shared_weights : bool
        Whether fitting had an `offset`, and shared weights.
    penalty, l1 : tuple of float or None
        One number for each column, or None for the default.
    bounds : pair of such tuples, or None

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
    # These defaults also complete the pickles and files of releases that had no such options.
    has_offset: bool = field(default=False, repr=False)
    shared_weights: bool = field(default=False, repr=False)
    penalty: Numbers | None = field(default=None, repr=False)
    l1: Numbers | None = field(default=None, repr=False)
    bounds: tuple[Numbers, Numbers] | None = field(default=None, repr=False)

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
        matrix, names = as_matrix(features), column_names(features)
        self._check_inputs(matrix.shape[1], names, predictions, offset)
        n_rows, codes = matrix.shape[0], None
        if self.labels is not None:
            known = list(self.labels)
            codes = lookup_labels(predictions, known, "predictions", n_rows, explain=True)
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
            blocks = blocks if own else self._layout.total_blocks(self.theta)
            values = blocks[index[label], :-1]
        names = self.feature_names or ()
        keys = names if len(set(names)) == self.n_features else range(self.n_features)
        return dict(zip(keys, (values + 0.0).tolist(), strict=True))  # The sum turns -0.0 into 0.0.

    @property
    def biases(self) -> dict[Any, float]:
        """Each label's bias. The plain score has none."""
        biases = self._layout.split(self.theta)[1][:, -1].tolist()
        return {} if self.labels is None else dict(zip(self.labels, biases, strict=True))

    def save(self, path: FilePath) -> None:
        """Write versioned JSON, atomically. `Solution.load` restores every field exactly.

        Parameters
        ----------
        path : str or path
        """
        content = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        content["theta"] = self.theta.tolist()
        content["history"] = [dataclasses.asdict(progress) for progress in self.history]
        if self.labels is not None:
            content["labels"] = [label_to_json(label) for label in self.labels]
        if self.bounds is not None:
            content["bounds"] = [list(map(encode_float, side)) for side in self.bounds]
        write_document(path, "solution", _FORMAT_VERSION, content)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a file that `save` wrote. A damaged or newer file raises ValueError.

        Parameters
        ----------
        path : str or path
        """
        return read_document(path, "solution", _FORMAT_VERSION, cls._from_json)

    @classmethod
    def _from_json(cls, content: dict[str, Any]) -> Self:
        names, labels, bounds = content["feature_names"], content["labels"], content.get("bounds")
        width = as_integer(content["n_features"], "n_features", at_least=1)
        is_shared = bool(content.get("shared_weights"))
        layout = Layout(width, None if labels is None else len(labels), is_shared)
        return cls(
            theta=as_vector(content["theta"], "theta", length=layout.dimension),
            objective=as_number(content["objective"], "objective"),
            lower_bound=as_number(content["lower_bound"], "lower_bound"),
            C=as_number(content["C"], "C", above=0),
            status=Status(content["status"]),
            n_iter=as_integer(content["n_iter"], "n_iter", at_least=0),
            history=tuple(Progress(**progress) for progress in content["history"]),
            n_features=width,
            feature_names=None if names is None else tuple(names),
            labels=None if labels is None else tuple(map(label_from_json, labels)),
            has_offset=bool(content.get("has_offset")),
            shared_weights=is_shared,
            **_as_fields(content.get("penalty"), content.get("l1"), bounds),
        )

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
        small = dataclasses.replace(self, history=(), penalty=None, l1=None, bounds=None)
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


def as_solution(result: Result, schema: "Schema", options: "RegularizerArguments") -> Solution:
    return Solution(
        **vars(result),
        n_features=schema.layout.width,
        feature_names=schema.names,
        labels=None if schema.labels is None else tuple(schema.labels),
        has_offset=schema.has_offset,
        shared_weights=schema.layout.is_shared,
        **_as_fields(options.penalty, options.l1, options.bounds),
    )


def _as_fields(penalty: Any, l1: Any, bounds: Any) -> dict[str, Any]:
    def as_tuple(values: Any) -> Numbers | None:
        return None if values is None else tuple(np.array(values, np.float64).tolist())

    pair = None if bounds is None else tuple(map(as_tuple, bounds))
    return {"penalty": as_tuple(penalty), "l1": as_tuple(l1), "bounds": pair}
