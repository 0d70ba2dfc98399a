"""Comparing scores on held-out rows, with the uncertainty of each comparison."""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy.special import xlogy

from solver._base.arrays import Floats
from solver.estimators._sample import Sample
from solver.estimators._splits import count_errors
from solver.selective import aurc

# Each further fold costs another fit. They stop once a difference is this many standard errors,
_CLEAR = 3.0
# or once the standard error is this share of the AURC,
_PRECISE = 0.03
# but not before this many errors, since a standard error from fewer is itself unreliable.
_MIN_ERRORS_TO_STOP = 50


@dataclass(frozen=True)
class _Fold:
    areas: dict[str, float]
    #: For each score, what each independent row or group adds to its AURC's error.
    influences: dict[str, Floats]
    n_errors: int


@dataclass
class Validation:
    """The results of several scores on the same held-out folds."""

    folds: list[_Fold] = field(default_factory=list)

    def add(self, held_out: Sample, uncertainties: dict[str, Floats]) -> None:
        losses, weights = held_out.losses, held_out.weights
        areas = {name: aurc(u, losses, sample_weight=weights) for name, u in uncertainties.items()}
        influences = {name: _influences(u, held_out) for name, u in uncertainties.items()}
        self.folds.append(_Fold(areas, influences, count_errors(losses)))

    def aurc(self, score: str) -> float:
        return float(np.mean([fold.areas[score] for fold in self.folds]))

    def beats(self, score: str, rival: str, standard_errors: float) -> bool:
        gain = self.aurc(rival) - self.aurc(score)
        return gain > standard_errors * self._standard_error(score, rival)

    def is_settled(self, score: str, rival: str) -> bool:
        """Whether more folds would hardly change the comparison of these two."""
        return sum(fold.n_errors for fold in self.folds) >= _MIN_ERRORS_TO_STOP and (
            self.beats(score, rival, _CLEAR)
            or self.beats(rival, score, _CLEAR)
            or self._standard_error(score, rival) <= _PRECISE * self.aurc(rival)
        )

    def _standard_error(self, score: str, rival: str) -> float:
        """That of the paired difference of the two AURC."""
        paired = [fold.influences[score] - fold.influences[rival] for fold in self.folds]
        return math.hypot(*np.concatenate([terms - terms.mean() for terms in paired])) / len(paired)


def _influences(uncertainty: Floats, held_out: Sample) -> Floats:
    """Return terms that sum to about the AURC minus the mean loss, one for each row or group.

    The AURC is a weighted mean of the losses: a row at coverage c counts -log(c) times.
    """
    shares = np.ones(len(uncertainty)) if held_out.weights is None else held_out.weights
    shares = shares / shares.sum()
    tie = np.unique(uncertainty, return_inverse=True)[1]
    edges = np.append(0.0, np.cumsum(np.bincount(tie, shares)))
    # The mean of -log(c) - 1 between the edges of each tie.
    widths = np.maximum(np.diff(edges), np.finfo(np.float64).eps)
    emphasis = -np.diff(xlogy(edges, edges)) / widths
    terms: Floats = shares * (held_out.losses - shares @ held_out.losses) * emphasis[tie]
    if held_out.groups is None:
        return terms
    return np.bincount(np.unique(held_out.groups, return_inverse=True)[1], terms).astype(np.float64)
