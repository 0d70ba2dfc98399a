"""A learned score with its certificate: scoring new rows, saving and loading."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any, Self, cast

import numpy as np

from solver._base.checks import Floats, as_integer, as_number, as_vector
from solver._base.json_file import FilePath, read_document, write_document
from solver._base.labels import label_from_json, label_to_json, lookup_labels
from solver._base.matrix import as_matrix, column_names, is_dask
from solver._base.threads import Threads
from solver._optimize.result import Progress, Result, Status
from solver._risk.features import in_memory

_FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Solution(Result):
    """A `Result` that can score new rows.

    Attributes
    ----------
    n_features : int
        The number of feature columns.
    feature_names : tuple of str or None
        The column names, if fitting saw any.
    labels : tuple or None
        The distinct predictions in sorted order, for a per-prediction score. Then
        `theta.reshape(len(labels), n_features + 1)` holds each label's weights and its bias.
    """

    n_features: int
    feature_names: tuple[str, ...] | None = field(repr=False)
    labels: tuple[Any, ...] | None = field(repr=False)

    def uncertainty(self, features: Any, predictions: Any = None) -> Floats:
        """Score rows; higher means less trustworthy, and only the order matters.

        Parameters
        ----------
        features : array-like, table, sparse matrix or Dask array of shape (n, n_features)
            If both this and the fitted features have column names, they must be the same.
        predictions : array-like of shape (n,), optional
            Required exactly if fitting had them. A label unseen in fitting scores `inf`.

        Returns
        -------
        ndarray of shape (n,)
            For Dask features, a lazy Dask array with the same row chunks.
        """
        if is_dask(features):
            return cast(Floats, self._lazy_uncertainty(features, predictions))
        matrix, names = as_matrix(features), column_names(features)
        self._check_columns(matrix.shape[1], names)
        self._check_predictions(predictions)
        if self.labels is None:
            codes, rows = None, in_memory(matrix, None, 1)
        else:
            codes = lookup_labels(predictions, list(self.labels), "predictions", matrix.shape[0])
            rows = in_memory(matrix, np.maximum(codes, 0), len(self.labels))
        scores = np.empty(rows.n_rows)
        with Threads() as threads:
            rows.scores(self.theta, scores, threads)
        if not np.isfinite(scores).all():
            rows.require_finite(names)
            row = int(np.isfinite(scores).argmin())
            raise ValueError(f"features at row {row} are so large that the score overflows")
        if codes is not None:
            scores[codes < 0] = np.inf
        return scores

    def save(self, path: FilePath) -> None:
        """Write versioned JSON, atomically. `Solution.load` restores every field exactly."""
        content = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        content["theta"] = self.theta.tolist()
        content["history"] = [dataclasses.asdict(progress) for progress in self.history]
        if self.labels is not None:
            content["labels"] = [label_to_json(label) for label in self.labels]
        write_document(path, "solution", _FORMAT_VERSION, content)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a file that `save` wrote. A damaged or newer file raises ValueError."""
        return read_document(path, "solution", _FORMAT_VERSION, cls._from_json)

    @classmethod
    def _from_json(cls, content: dict[str, Any]) -> Self:
        names, labels = content["feature_names"], content["labels"]
        width = as_integer(content["n_features"], "n_features", at_least=1)
        dimension = width if labels is None else len(labels) * (width + 1)
        return cls(
            theta=as_vector(content["theta"], "theta", length=dimension),
            objective=as_number(content["objective"], "objective"),
            lower_bound=as_number(content["lower_bound"], "lower_bound"),
            C=as_number(content["C"], "C", above=0),
            status=Status(content["status"]),
            n_iter=as_integer(content["n_iter"], "n_iter", at_least=0),
            history=tuple(Progress(**progress) for progress in content["history"]),
            n_features=width,
            feature_names=None if names is None else tuple(names),
            labels=None if labels is None else tuple(map(label_from_json, labels)),
        )

    def _lazy_uncertainty(self, features: Any, predictions: Any) -> Any:
        from solver._distributed import lazy

        lazy.check_collection(features, "features")
        if not math.isnan(width := lazy.shape_of(features)[1]):
            self._check_columns(width, lazy.names_of(features))
        self._check_predictions(predictions)
        small = dataclasses.replace(self, history=())  # Every task carries a copy.
        return lazy.lazy_scores(small.uncertainty, features, predictions)

    def _check_predictions(self, predictions: Any) -> None:
        if (predictions is None) != (self.labels is None):
            need = "must be None" if self.labels is None else "are required"
            how = "without" if self.labels is None else "with"
            raise ValueError(f"predictions {need}, since this score was fitted {how} them")

    def _check_columns(self, width: int, names: tuple[str, ...] | None) -> None:
        fitted = self.feature_names
        if fitted is not None and names is not None and names != fitted:
            missing = [name for name in fitted if name not in names]
            unknown = [name for name in names if name not in fitted]
            difference = (
                f"missing {missing[:5]}, unexpected {unknown[:5]}"
                if missing or unknown
                else f"their order differs: got {list(names[:8])}, expected {list(fitted[:8])}"
            )
            raise ValueError(f"features must have the column names seen in fitting; {difference}")
        if width != self.n_features:
            raise ValueError(f"features has {width} columns, but fitting saw {self.n_features}")


def as_solution(
    result: Result, width: int, names: tuple[str, ...] | None, labels: list[Any] | None
) -> Solution:
    return Solution(
        **vars(result),
        n_features=width,
        feature_names=names,
        labels=None if labels is None else tuple(labels),
    )
