"""A threshold on the uncertainty, with randomized acceptance at the threshold."""

import math
import numbers
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from solver._base.checks import Floats, as_array, as_number
from solver._base.json_file import FilePath, encode_float, read_document, write_document
from solver._base.seeds import as_seed, as_stream
from solver._base.types import Seed, VectorLike
from solver.selective._certificate import RiskCertificate, certificate_from_json
from solver.selective._ranking import as_scores

_FORMAT_VERSION = 2

AnyRule = TypeVar("AnyRule", bound="Rule")


@dataclass(frozen=True)
class Rule:
    """Accept scores below a threshold, reject those above it, and toss a coin at it.

    ``Rule(-inf, 0)`` rejects everything. ``Rule(inf, 0)`` accepts everything but a score of +inf.
    Two rules are equal if they decide alike, whatever their certificates.

    Parameters
    ----------
    threshold : float
        May be infinite.
    tie_probability : float in [0, 1], default 0
        The probability of accepting a score that equals the threshold.

    Examples
    --------
    >>> Rule(0.5).accept([0.2, 0.5, 0.9]).tolist()
    [True, False, False]
    """

    # The certificate is neither a field nor in `vars`, so a rule unpacks into its two numbers,
    # and one that is rebuilt with another threshold does not inherit the guarantee.
    __slots__ = ("__dict__", "__weakref__", "_certificate")

    threshold: float
    tie_probability: float = 0.0

    def __post_init__(self) -> None:
        probability = as_number(self.tie_probability, "tie_probability", at_least=0, at_most=1)
        object.__setattr__(self, "threshold", _as_threshold(self.threshold))
        object.__setattr__(self, "tie_probability", probability)

    @property
    def certificate(self) -> RiskCertificate | None:
        """What the rule guarantees, or None if it was made without `confidence`."""
        return getattr(self, "_certificate", None)

    def acceptance_probability(self, uncertainty: VectorLike) -> Floats:
        """Return each row's probability of acceptance: 1, `tie_probability` or 0.

        Parameters
        ----------
        uncertainty : array-like of shape (n,)
            Scores of the kind that the rule was made for. NaN raises a ValueError.
        """
        return acceptance(as_batch(uncertainty), self.threshold, self.tie_probability)

    def accept(self, uncertainty: VectorLike, random_state: Seed = None) -> NDArray[np.bool_]:
        """Return a mask that is True where the prediction is accepted.

        Parameters
        ----------
        uncertainty : array-like of shape (n,)
            Scores of the kind that the rule was made for. NaN raises a ValueError.
        random_state : int, Generator, RandomState or None
            Decides the rows at the threshold. An integer replays the same coins in every call,
            so across many small batches pass one Generator, or None.
        """
        return toss(self.acceptance_probability(uncertainty), random_state)

    def to_dict(self) -> dict[str, Any]:
        """Return the rule and its certificate as strict JSON holds them: infinity is "inf"."""
        return {
            "threshold": encode_float(self.threshold),
            "tie_probability": self.tie_probability,
            "certificate": self.certificate.to_dict() if self.certificate else None,
        }

    def save(self, path: FilePath) -> None:
        """Write the rule and its certificate as strict JSON.

        Parameters
        ----------
        path : str or path
            A failed write leaves an old file there intact.
        """
        write_document(path, "rule", _FORMAT_VERSION, self.to_dict())

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read a rule that `save` wrote.

        Parameters
        ----------
        path : str or path
            Any other file, or a damaged one, is a ValueError.
        """
        return read_document(path, "rule", _FORMAT_VERSION, lambda c: rule_from_json(cls, c))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | ({"_certificate": self.certificate} if self.certificate else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            object.__setattr__(self, name, value)


def attach(certificate: RiskCertificate, rule: AnyRule) -> AnyRule:
    """Give a rule that was just made its certificate, and return it."""
    object.__setattr__(rule, "_certificate", certificate)
    return rule


def rule_from_json(kind: type[AnyRule], content: dict[str, Any]) -> AnyRule:
    """Undo `to_dict`. Version 1 has no certificate."""
    threshold = content["threshold"]
    if threshold in ("inf", "-inf"):
        threshold = float(threshold)
    rule, saved = kind(threshold, content["tie_probability"]), content.get("certificate")
    return rule if saved is None else attach(certificate_from_json(saved), rule)


def as_batch(uncertainty: VectorLike) -> Floats:
    """Return checked scores to decide on, of which there may be none."""
    array = as_array(uncertainty, "uncertainty")
    return np.zeros(0) if array.shape == (0,) else as_scores(array)


def acceptance(scores: Floats, threshold: Floats | float, at_tie: Floats | float) -> Floats:
    return np.where(scores == threshold, at_tie, scores < threshold)


def toss(probability: Floats, random_state: Seed) -> NDArray[np.bool_]:
    """Accept each row with its probability. Only rows that need a coin use the stream."""
    as_seed(random_state)
    accepted: NDArray[np.bool_] = probability == 1
    undecided = np.flatnonzero((probability > 0) & ~accepted)
    if len(undecided):
        coins = as_stream(random_state).random(len(undecided))
        accepted[undecided] = coins < probability[undecided]
    return accepted


def _as_threshold(value: float) -> float:
    if isinstance(value, numbers.Real) and not math.isfinite(value):
        if math.isnan(value):
            raise ValueError("threshold must not be NaN")
        return float(value)
    # Adding zero turns -0.0 into 0.0, so that equal rules save equal files.
    return as_number(value, "threshold") + 0.0
