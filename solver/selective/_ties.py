"""Ties that rounding has split.

The last bits of a row's score can depend on its place in a matrix product, so equal rows may get
unequal scores, and other ones in the next batch. A certified rule keeps its threshold away from
such a tie. A rule that tosses coins on a tie needs the strays moved back onto it.
"""

import numpy as np

from solver._base.checks import Floats
from solver.selective._ranking import Ranking
from solver.selective._underflow import allows_underflow

# How far a float32 model's score of one row may move, relatively. Too wide only costs coverage.
_FLOAT32_NOISE = 1e-5
# The same for float64. Scores this close are merged, so too wide would blur real differences.
_FLOAT64_NOISE = 1e-12
# How many other values a score may take within one batch.
_ROUNDED_FORMS = 4


def splits_rounded_tie(ranking: Ranking, cut: int) -> bool:
    """Whether the last rows before `cut` look like strays that rounding split from a later tie.

    In another batch the whole tie could get their score, and be accepted untested.
    """
    edges = ranking.cuts[np.searchsorted(ranking.cuts, cut) :][: _ROUNDED_FORMS + 1]
    ties = ranking.scores[edges[:-1]]
    with np.errstate(over="ignore"):
        lowest_forms = ties * (1 - _FLOAT32_NOISE * np.sign(ties))
    first_strays = np.searchsorted(ranking.scores, lowest_forms)
    return bool(((first_strays < cut) & (edges[:-1] - first_strays < np.diff(edges))).any())


def threshold_between(ascending: Floats, cut: int) -> float:
    """Return a threshold with `cut` scores below it, halfway between two scores if it can be.

    A threshold on a score would let the last bit of its next computation decide a whole tie.
    """
    if cut in (0, len(ascending)):
        return np.inf if cut else -np.inf
    middle = ascending[cut - 1] / 2 + ascending[cut] / 2
    return float(middle if middle > ascending[cut - 1] else ascending[cut])


@allows_underflow
def snap_to_threshold(scores: Floats, threshold: float) -> Floats:
    """Put the scores that only rounding keeps from the threshold on it.

    This is not for a certified rule, which must be applied exactly as it was tested.
    """
    return np.where(np.isclose(scores, threshold, rtol=_FLOAT64_NOISE, atol=0), threshold, scores)
