"""A threshold on the uncertainty, with randomized acceptance at the threshold."""

import math
import numbers
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from solver._base.checks import Floats, as_array, as_integer, as_number
from solver._base.json_file import FilePath, encode_float, read_document, write_document
from solver.selective._ranking import as_scores

RandomState = int | np.random.Generator | np.random.RandomState | None

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Rule:
    """Accept scores below a threshold, reject those above it, and toss a coin at it.

    ``Rule(-inf, 0)`` rejects everything. ``Rule(inf, 0)`` accepts everything but a score of +inf.

    Parameters
    ----------
    threshold : float
        May be infinite.
    tie_probability : float in [0, 1], default 0
        The probability of accepting a score that equals the threshold.
    """

    threshold: float
    tie_probability: float = 0.0

    def __post_init__(self) -> None:
        probability = as_number(self.tie_probability, "tie_probability", at_least=0, at_most=1)
        object.__setattr__(self, "threshold", _as_threshold(self.threshold))
        object.__setattr__(self, "tie_probability", probability)

    def acceptance_probability(self, uncertainty: Any) -> Floats:
        """Return each row's probability of acceptance: 1, `tie_probability` or 0.

        Parameters
        ----------
        uncertainty : array-like of shape (n,)
            Scores of the kind that the rule was made for. NaN raises a ValueError.
        """
        if as_array(uncertainty, "uncertainty").shape == (0,):
            return np.zeros(0)
        scores = as_scores(uncertainty)
        return np.where(scores == self.threshold, self.tie_probability, scores < self.threshold)

    def accept(self, uncertainty: Any, random_state: RandomState = None) -> NDArray[np.bool_]:
        """Return a mask that is True where the prediction is accepted.

        Parameters
        ----------
        uncertainty : array-like of shape (n,)
            Scores of the kind that the rule was made for. NaN raises a ValueError.
        random_state : int, Generator, RandomState or None
            Decides the rows at the threshold. An integer replays the same coins in every call,
            so across many small batches pass one Generator, or None.
        """
        _check_random_state(random_state)
        probability = self.acceptance_probability(uncertainty)
        accepted: NDArray[np.bool_] = probability == 1
        undecided = np.flatnonzero((probability > 0) & ~accepted)
        if len(undecided):
            accepted[undecided] = _uniform(random_state, len(undecided)) < self.tie_probability
        return accepted

    def save(self, path: FilePath) -> None:
        """Write the rule to `path` as strict JSON. A failed write leaves an old file intact."""
        content = {
            "threshold": encode_float(self.threshold),
            "tie_probability": self.tie_probability,
        }
        write_document(path, "rule", _FORMAT_VERSION, content)

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a rule that `save` wrote. Any other file, or a damaged one, is a ValueError."""

        def build(content: dict[str, Any]) -> Any:
            threshold = content["threshold"]
            if threshold in ("inf", "-inf"):
                threshold = float(threshold)
            return cls(threshold, content["tie_probability"])

        rule: Self = read_document(path, "rule", _FORMAT_VERSION, build)
        return rule


def _as_threshold(value: Any) -> float:
    if isinstance(value, numbers.Real) and not math.isfinite(value):
        if math.isnan(value):
            raise ValueError("threshold must not be NaN")
        return float(value)
    # Adding zero turns -0.0 into 0.0, so that equal rules save equal files.
    return as_number(value, "threshold") + 0.0


def _check_random_state(random_state: RandomState) -> None:
    if not isinstance(random_state, np.random.Generator | np.random.RandomState | None):
        as_integer(random_state, "random_state", at_least=0)


def _uniform(random_state: RandomState, size: int) -> Floats:
    if isinstance(random_state, np.random.RandomState):
        return random_state.random_sample(size)
    return np.random.default_rng(random_state).random(size)
