"""How far float64 may move the oracle's answers, so that the certificate can allow for it."""

import math
import sys

import numpy as np

from solver._base.checks import Floats
from solver._base.matrix import describe_column
from solver._optimize.bundle.planes import dot
from solver._optimize.bundle.search import ROUNDING
from solver._optimize.oracle import Cut
from solver._risk.features import Features, Names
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


def slope_error(features: Features, rows: Rows, sizes: Floats, slope_at_zero: Floats) -> Floats:
    """Rounding in each entry of a slope, from the size of the terms that cancel in its sum.

    The slope at zero stands in for outliers that the typical rows miss. Errors of long sums grow
    like the root of their length.
    """
    terms = np.full(features.theta_shape, rows.mean_loss)
    terms[:, : features.width] *= sizes
    n_labels = len(terms)
    if n_labels > 1 and rows.mean_loss:
        weights = np.bincount(features.labels, rows.weights, n_labels)
        masses = np.bincount(features.labels, rows.weighted_losses, n_labels)
        terms *= ((weights / weights.sum() + masses / masses.sum()) / 2)[:, None]
    growth = max(1.0, math.sqrt(len(rows)) / 50)
    errors: Floats = _UNITS_OF_ROUNDING * growth * (terms.ravel() + np.abs(slope_at_zero))
    return errors


def with_doubt(cut: Cut, errors: Floats, baseline: float) -> Cut:
    """Where large terms cancel in the scores, a value that is too low by luck must not win."""
    with np.errstate(all="ignore"):
        doubt = dot(errors, np.abs(cut.theta))
    return cut._replace(value=cut.value + doubt) if doubt > ROUNDING * baseline else cut


def name_large_column(sizes: Floats, names: Names) -> str:
    column = int(sizes.argmax())
    return (
        f"In features, {describe_column(column, names)} has values of about "
        f"{sizes[column]:.0e}, too large for this C. Standardize that column."
    )
