"""The feature maps of the learned scores. Each returns standardized columns."""

from typing import Any, Protocol

import numpy as np
from scipy import sparse
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from solver._base.arrays import Floats
from solver.estimators._features import with_array_output
from solver.estimators._opinions import Opinions
from solver.estimators._outputs import Outputs
from solver.estimators._rows import chunks
from solver.estimators._sample import Sample, ScoreOptions

_MAX_QUADRATIC_COLUMNS = 200
_MAX_DENSE_BYTES = 4e9


class FeatureMap(Protocol):
    def fit_transform(self, sample: Sample, options: ScoreOptions) -> Any: ...

    def transform(self, features: Any, outputs: Outputs) -> Any: ...


class IdentityMap:
    """The encoded X itself."""

    def fit_transform(self, sample: Sample, options: ScoreOptions) -> Any:
        return sample.features

    def transform(self, features: Any, outputs: Outputs) -> Any:
        return features


class DenseMap:
    """The encoded X as a dense array."""

    def fit_transform(self, sample: Sample, options: ScoreOptions) -> Any:
        n_rows, width = sample.features.shape
        _check_size(n_rows, width, options)
        return self.transform(sample.features, sample.outputs)

    def transform(self, features: Any, outputs: Outputs) -> Any:
        return features.astype(np.float32).toarray() if sparse.issparse(features) else features


class QuadraticMap:
    """The encoded X and all products of two of its columns, in float32."""

    @with_array_output
    def fit_transform(self, sample: Sample, options: ScoreOptions) -> Any:
        n_rows, width = sample.features.shape
        if width > _MAX_QUADRATIC_COLUMNS:
            raise ValueError(
                f"score_model='quadratic' takes at most {_MAX_QUADRATIC_COLUMNS} columns, but X "
                f"is encoded as {width}. Use 'auto' or 'linear'."
            )
        _check_size(n_rows, width * (width + 3) // 2, options)
        products = _products(sample.features)
        self._scaler = StandardScaler(copy=False)
        # In one piece, the scaler would make float64 copies of the whole matrix.
        for rows in chunks(n_rows):
            self._scaler.partial_fit(products[rows])
        return self._scaler.transform(products)

    @with_array_output
    def transform(self, features: Any, outputs: Outputs) -> Any:
        return self._scaler.transform(_products(features))


class StackMap:
    """The model's own doubt beside second opinions."""

    @with_array_output
    def fit_transform(self, sample: Sample, options: ScoreOptions) -> Floats:
        self._opinions, self._scaler = Opinions(), StandardScaler()
        columns: Floats = self._scaler.fit_transform(self._opinions.fit_transform(sample, options))
        return columns

    @with_array_output
    def transform(self, features: Any, outputs: Outputs) -> Floats:
        columns: Floats = self._scaler.transform(self._opinions.transform(features, outputs))
        return columns


def _products(features: Any) -> Any:
    dense = features.toarray() if sparse.issparse(features) else features
    return PolynomialFeatures(2, include_bias=False).fit_transform(dense.astype(np.float32))


def _check_size(n_rows: int, n_columns: int, options: ScoreOptions) -> None:
    if 4 * n_rows * n_columns > _MAX_DENSE_BYTES:
        raise ValueError(
            f"score_model={options.score_model!r} needs a dense {n_rows} x {n_columns} matrix, "
            f"which is over the limit of {_MAX_DENSE_BYTES / 1e9:g} GB. Use 'auto' or fewer rows."
        )
