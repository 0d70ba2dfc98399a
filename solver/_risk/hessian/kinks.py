"""How much each row adds to the curvature, from a histogram of the scores."""

import numpy as np

from solver._base.checks import Floats

# The kink is smoothed over one bin. Narrower bins follow it more closely, but are noisier, and are
# out of date after a shorter step.
_BINS_PER_UNIT = 2
# Scores farther than this from the median share the outermost bins.
_REACH = 40
_ROWS_FOR_MEDIAN = 15


def weights_at_kink(scores: Floats, shares: Floats, masses: Floats) -> Floats:
    """Each row's pairs at the kink, per unit of score.

    `shares` are the rows' weights, which sum to 1, and `masses` those times the losses. A row meets
    the kink in two ways. As the lower row of a pair, its share meets the mass that lies one unit
    above it. As the row with the loss, its mass meets the share that lies one unit below.
    """
    unit = _BINS_PER_UNIT  # Bins between the two rows of such a pair.
    few = np.sort(scores[:: len(scores) // _ROWS_FOR_MEDIAN + 1])
    positions = (scores - (few[len(few) // 2] - _REACH)) * unit
    bins = np.fmin(np.fmax(positions, 0), 2 * _REACH * unit).astype(np.intp)
    n_bins = (2 * _REACH + 1) * unit + 1
    mass_above = np.bincount(bins, masses, n_bins)[unit:]
    share_below = np.concatenate([np.zeros(unit), np.bincount(bins, shares, n_bins)])
    # A bin's content over its width is a density.
    weights: Floats = shares * (mass_above * unit)[bins] + masses * (share_below * unit)[bins]
    return weights
