"""Between `Solution.theta` and the weights that the solver works on.

The two differ if the columns are standardized, or if sparse features leave most of theta unused.
"""

import dataclasses
from typing import Any

import numpy as np

from solver._api.arguments import RegularizerArguments
from solver._api.solution import Solution
from solver._base.arrays import Floats
from solver._base.labels import Codes
from solver._base.tables import is_sparse, require_finite
from solver._risk.layout import Layout
from solver._risk.problem import CheckedData, Problem, Schema
from solver._risk.standardized import Standardizer

# A shorter theta costs less than finding out which of its entries are in use.
_FEWEST_WEIGHTS_TO_COMPACT = 2**16


def compacted(
    data: CheckedData, options: RegularizerArguments
) -> tuple[CheckedData, RegularizerArguments, Codes | None]:
    """Return an equivalent problem on the weights in use, and their positions in theta.

    A weight that no stored entry meets is 0 at the optimum, unless its bounds exclude 0.
    """
    layout = data.schema.layout
    if not isinstance(data, Problem) or not is_sparse(matrix := data.matrix):
        return data, options, None
    if layout.dimension <= max(_FEWEST_WEIGHTS_TO_COMPACT, matrix.nnz):
        return data, options, None
    from scipy import sparse

    require_finite(matrix, data.schema.names)
    is_forced = np.zeros(layout.width, bool)
    if options.bounds is not None:
        is_forced = (options.bounds[0] > 0) | (options.bounds[1] < 0)
    is_forced[0] = True  # A matrix of zeros keeps a column too.
    forced, labels = np.flatnonzero(is_forced), data.label_codes
    columns, every_label = np.union1d(matrix.indices, forced), np.arange(layout.block_shape[0])
    shared = columns[: layout.is_shared * len(columns)]
    if labels is None or data.schema.is_standardized:
        # Centring gives each label's rows an entry in every column, so only empty columns go.
        own = np.append(columns, layout.width) if layout.has_labels else columns
        used = np.append(shared, layout.position(every_label[:, None], own))
        matrix, smaller = matrix[:, columns], dataclasses.replace(layout, width=len(columns))
    else:
        # The plain score, with a column for each weight: shared, a label's own, or its bias.
        entries, n_rows = matrix.tocoo(), matrix.shape[0]
        pieces = [
            (entries.data, entries.row, layout.position(labels[entries.row], entries.col)),
            (np.ones(n_rows), np.arange(n_rows), layout.position(labels, layout.width)),
            *[(entries.data, entries.row, entries.col)] * layout.is_shared,
        ]
        values, rows, positions = map(np.concatenate, zip(*pieces, strict=True))
        used = np.union1d(
            positions, np.append(shared, layout.position(every_label[:, None], forced))
        )
        matrix = sparse.csr_array(
            (values, (rows, used.searchsorted(positions))), (n_rows, len(used))
        )
        columns, labels, smaller = layout.locate(used)[1], None, Layout(len(used))
    schema = dataclasses.replace(data.schema, layout=smaller)
    data = dataclasses.replace(
        data, schema=schema, matrix=matrix, label_codes=labels, columns=columns
    )
    return data, options.of_columns(columns), used


@dataclasses.dataclass(frozen=True)
class Coordinates:
    """The solver's weights have `layout`, and stand for the entries `used` of `schema`'s theta.

    `bounds` has one number for each column of `layout`, in the units of the columns given.
    """

    schema: Schema
    layout: Layout
    used: Codes | None
    standardizer: Standardizer | None
    bounds: Any

    def to_theta(self, weights: Floats) -> Floats:
        """A new array. The bounds hold exactly, and a weight that is on one stays on it."""
        theta = weights.copy()
        if (standardizer := self.standardizer) is not None:
            theta[self.layout.spread(standardizer.is_constant.astype(np.float64), 0.0) > 0] = 0.0
            scales = self.layout.spread(standardizer.scales, 1.0)
            standard, theta = theta, theta / scales
            if self.bounds is not None:
                lower, upper = map(self.layout.spread, self.bounds, (-np.inf, np.inf))
                theta = np.where(standard <= lower * scales, lower, theta)
                theta = np.where(standard >= upper * scales, upper, theta).clip(lower, upper)
            self._move_biases(theta, -standardizer.means)
        if self.used is None:
            return theta
        whole = np.zeros(self.schema.layout.dimension)
        whole[self.used] = theta
        return whole

    def from_theta(self, theta: Floats) -> Floats:
        """Linear, and the inverse of `to_theta`."""
        return self._standardize(theta.copy() if self.used is None else theta[self.used])

    def from_solution(self, earlier: Solution) -> Floats:
        """Match weights by column name and by label. Those that `earlier` lacks start at 0."""
        layout, known = self.schema.layout, self.schema.labels or []
        old_shared, old_blocks = earlier._layout.split(earlier.theta)
        if earlier.labels is None:
            old_shared = earlier.theta
        blocks, columns = layout.locate(
            np.arange(layout.dimension) if self.used is None else self.used
        )
        is_bias = columns == layout.width
        columns = np.append(self._old_columns(earlier), earlier.n_features)[columns]
        # The last entry serves block -1, the shared weights, and the plain score's only block.
        old_block = np.append(_indices(known, earlier.labels or ()), -1)[blocks]
        theta = np.zeros(len(columns))
        is_own = (old_block >= 0) & (columns >= 0)
        theta[is_own] = old_blocks[old_block[is_own], columns[is_own]]
        if len(old_shared):
            takes_shared = (columns >= 0) & ~is_bias & ((blocks < 0) | (not layout.is_shared))
            theta[takes_shared] += old_shared[columns[takes_shared]]
        weights = self._standardize(theta)
        weights[is_bias & (old_block < 0)] = 0.0
        return weights

    def _old_columns(self, earlier: Solution) -> Codes:
        width, names, old_names = self.schema.layout.width, self.schema.names, earlier.feature_names
        if names and old_names and names != old_names:
            columns = _indices(names, old_names)
            if columns.max() < 0:
                raise ValueError(
                    f"theta0 has none of the columns of features: it has {old_names[:5]}, "
                    f"and features has {names[:5]}"
                )
            return columns
        if earlier.n_features != width:
            raise ValueError(
                f"theta0 was fitted on {earlier.n_features} columns, but features has {width}. "
                "Columns can only be matched if both have names."
            )
        return np.arange(width)

    def _standardize(self, theta: Floats) -> Floats:
        if self.standardizer is not None:
            with np.errstate(all="ignore"):
                self._move_biases(theta, self.standardizer.means)
                scales = np.where(self.standardizer.is_constant, 0.0, self.standardizer.scales)
                theta *= self.layout.spread(scales, 1.0)
        return theta

    def _move_biases(self, theta: Floats, shift: Floats) -> None:
        if self.layout.has_labels:
            weights = self.layout.total_blocks(theta)[:, :-1]
            self.layout.split(theta)[1][:, -1] += np.einsum("ij,j->i", weights, shift)


def _indices(keys: Any, known: Any) -> Codes:
    """Where each key is among the known ones, or -1."""
    index = {key: k for k, key in enumerate(known)}
    return np.array([index.get(key, -1) for key in keys], np.intp)
