"""What a model's own outputs say about its errors. All of it needs NumPy alone.

The *doubt* is the log-odds of an error by the model's own account. Every function here works on
each row alone, in an order that the batch cannot change.
"""

from typing import NamedTuple

import numpy as np

from solver._base.arrays import Floats
from solver._base.labels import Codes

# Log-odds beyond this are compressed: they keep their order, and no longer dwarf other signals.
_PLAUSIBLE_LOG_ODDS = 40.0
# A probability of exactly 0 counts as this, which is less than any 1 - p that float64 can hold.
LEAST_PROBABILITY = 2.0**-60
# An infinite logit counts as this, so that differences of logits stay finite.
_LARGEST_LOGIT = 1e300
# Scores are multiples of this, so that rows which differ by rounding alone tie.
_RESOLUTION = 2.0**-24


class Opinion(NamedTuple):
    """A classifier's outputs, reduced to a few numbers for each row."""

    #: The column with the largest output. The first one wins a tie.
    choice: Codes
    doubt: Floats
    #: The doubt plus the margin: 0 if one class rivals the choice, and more if several do.
    rivals: Floats
    top_logit: Floats


def opinion_from_logits(logits: Floats) -> Opinion:
    """Read two or more columns of logits, in which -inf masks a class."""
    others = _clipped(np.ascontiguousarray(logits), -_LARGEST_LOGIT, _LARGEST_LOGIT)
    rows, choice = np.arange(len(others)), logits.argmax(axis=1)
    top = others[rows, choice]
    others[rows, choice] = -np.inf
    second = others.max(axis=1)
    rivals = np.log(np.exp(others - second[:, None]).sum(axis=1))
    return Opinion(choice, rounded(_compressed(second - top + rivals)), rivals, _compressed(top))


def opinion_from_probabilities(probabilities: Floats, least: float = LEAST_PROBABILITY) -> Opinion:
    """Read two or more columns of probabilities, which may be rounded, saturated or zero.

    All that are below `least` count as that.
    """
    floored = np.maximum(np.ascontiguousarray(probabilities), least)
    opinion = opinion_from_logits(np.log(floored))
    # Rounding can erase the small probabilities or the largest one's distance from 1, but each
    # of the two is a lower bound on the doubt.
    doubt = np.maximum(opinion.doubt, doubt_from_probability(floored.max(axis=1), least))
    return opinion._replace(choice=probabilities.argmax(axis=1), doubt=doubt)


def doubt_from_probability(correct: Floats, least: float = LEAST_PROBABILITY) -> Floats:
    """Return the log-odds against a probability. Values outside [0, 1] count as 0 or 1."""
    right = _clipped(correct, LEAST_PROBABILITY, 1)
    return rounded(_compressed(np.log(np.maximum(1 - right, least) / right)))


def rounded(scores: Floats) -> Floats:
    """Drop the last bits of scores in log-odds, which another processor may compute otherwise."""
    return np.rint(scores / _RESOLUTION) * _RESOLUTION


def _compressed(values: Floats) -> Floats:
    plausible = _clipped(values, -_PLAUSIBLE_LOG_ODDS, _PLAUSIBLE_LOG_ODDS)
    compressed: Floats = plausible + np.arcsinh(values - plausible)
    return compressed


def _clipped(values: Floats, low: float, high: float) -> Floats:
    """On one row, `np.clip` takes twice as long."""
    return np.minimum(np.maximum(values, low), high)
