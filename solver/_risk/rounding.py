"""How far float64 may move the oracle's answers, so that the certificate can allow for it."""

import math
import sys

import numpy as np

from solver._base.checks import Floats
from solver._base.errors import Names, describe_column
from solver._optimize.serial import dot
from solver._risk.features import Features
from solver._risk.rows import Rows

_UNITS_OF_ROUNDING = 4 * sys.float_info.epsilon


def column_sizes(features: Features, typical: Features) -> Floats:
    """The mean distance of each column from its centre, over a few typical rows."""
    sample = typical.take(np.arange(typical.n_rows)).astype(np.float64)
    with np.errstate(all="ignore"):
        if features.is_sparse:
            sample.data -= features.centre[sample.indices]
        else:
            sample -= features.centre
        return np.asarray(abs(sample).sum(axis=0) / typical.n_rows)


def slope_error(features: Features, rows: Rows, sizes: Floats, slope_at_ties: Floats) -> Floats:
    """Rounding in each entry of a slope, from the size of the terms that cancel in its sum.

    The slope at tied scores stands in for outliers that the typical rows miss.
    """
    layout = features.layout
    terms = np.full(layout.block_shape, rows.mean_loss)
    terms[:, : layout.width] *= sizes
    n_labels = len(terms)
    if n_labels > 1 and rows.mean_loss:
        weights = np.bincount(features.labels, rows.weights, n_labels)
        masses = np.bincount(features.labels, rows.weighted_losses, n_labels)
        terms *= ((weights / weights.sum() + masses / masses.sum()) / 2)[:, None]
    errors: Floats = _relative_error(rows) * (layout.slope_from_blocks(terms) + abs(slope_at_ties))
    return errors


def offset_error(rows: Rows) -> float:
    """Rounding in the sum of each row's offset times its slope.

    That slope is a difference of two terms, which are at most the row's weighted loss, and its
    weight times its part's mean loss.
    """
    if rows.offset is None:
        return 0.0
    with np.errstate(all="ignore"):
        sizes = np.abs(rows.offset) * (1.0 if rows.weights is None else rows.weights)
        masses = rows.weighted_losses
        of_part = masses.sum() if rows.part is None else np.bincount(rows.part, masses)[rows.part]
        terms = dot(sizes, (rows.losses * rows.part_weight + of_part) * rows.scale)
    return _relative_error(rows) * terms


def blame_column(
    sizes: Floats, errors: Floats, C: float, gap: float, names: Names | None
) -> str | None:
    """The bound needs slopes that cancel to sqrt(2 C gap); a large column's are too noisy."""
    if sizes.max() < 1e3 or 1e4 * errors.max() < math.sqrt(C) * math.sqrt(gap):
        return None
    column = int(sizes.argmax())
    return (
        f"In features, {describe_column(column, names)} has values of about "
        f"{sizes[column]:.0e}, too large for this C. Standardize that column."
    )


def _relative_error(rows: Rows) -> float:
    """Errors of long sums grow like the root of their length."""
    return _UNITS_OF_ROUNDING * max(1.0, math.sqrt(len(rows)) / 50)
