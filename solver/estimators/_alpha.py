"""Choosing the regularization of a SELE score on validation rows."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from solver import Solution, solve
from solver._base.checks import Floats
from solver._base.labels import Codes
from solver.estimators._progress import track
from solver.estimators._splits import Split
from solver.selective import aurc

# In units of the mean loss, since scaling the losses and alpha together changes nothing.
WIDE_GRID = tuple(10.0 ** np.arange(1.0, -5.1, -0.5))
# Small alphas cost the most, so the path ends after this many steps that are worse than the best.
_PATIENCE = 3
_TOL = 1e-3
_TRIAL_ITERATIONS = 300


@dataclass(frozen=True)
class AlphaChoice:
    """The best alpha, its mean AURC over the splits, and a warm start for all rows, if any fits."""

    alpha: float
    validation_aurc: float
    theta: Floats | None

    def refit(
        self, features: Any, losses: Floats, predictions: Codes | None, n_threads: int | None
    ) -> Solution:
        """Return the score for this alpha, fitted on all rows."""
        return solve(
            features,
            losses,
            self.alpha,
            predictions=predictions,
            tol=_TOL,
            theta0=self.theta,
            n_threads=n_threads,
        )


def choose_alpha(
    features: Any,
    losses: Floats,
    predictions: Codes | None,
    splits: Sequence[Split],
    *,
    alpha: float | None = None,
    grid: Sequence[float] = WIDE_GRID,
    n_threads: int | None = None,
    verbose: bool = False,
) -> AlphaChoice:
    """Walk from strong to weak regularization, each solve starting from the one before.

    Parameters
    ----------
    features : array or CSR matrix
        Standardized features, one row per loss.
    losses : ndarray
    predictions : ndarray of int, or None
        Label codes for a per-prediction score.
    splits : sequence of (training rows, validation rows)
    alpha : float, optional
        Validate this value only.
    grid : sequence of float
        The descending values to try otherwise, in units of the mean loss.
    """
    alphas = np.array(grid) * (losses.mean() or 1.0) if alpha is None else np.array([alpha])
    paths = [_Path(features, losses, predictions, split, n_threads) for split in splits]
    best, worse_steps = AlphaChoice(float(alphas[0]), np.inf, None), 0
    for trial in track(alphas.tolist(), "choosing alpha", verbose):
        area = float(np.mean([path.advance(trial) for path in paths]))
        if area < best.validation_aurc:
            best, worse_steps = AlphaChoice(trial, area, paths[0].warm_start()), 0
        elif area > best.validation_aurc:
            worse_steps += 1
            if worse_steps == _PATIENCE:
                break
    return best


def validation_aurc(uncertainty: Floats, losses: Floats, splits: Sequence[Split]) -> float:
    """Return the figure that `choose_alpha` would report for a fixed score."""
    return float(np.mean([aurc(uncertainty[rows], losses[rows]) for _, rows in splits]))


class _Path:
    """The warm-started solutions of one split."""

    def __init__(
        self,
        features: Any,
        losses: Floats,
        predictions: Codes | None,
        split: Split,
        n_threads: int | None,
    ) -> None:
        self._training, self._validation = (
            (features[rows], losses[rows], None if predictions is None else predictions[rows])
            for rows in split
        )
        self._has_every_label = predictions is None or bool(
            np.isin(predictions, predictions[split[0]]).all()
        )
        self._n_threads = n_threads
        self._theta: Floats | None = None

    def advance(self, alpha: float) -> float:
        """Solve at `alpha` and return the validation AURC."""
        solution = self._solve(alpha)
        self._theta = solution.theta
        features, losses, predictions = self._validation
        return aurc(solution.uncertainty(features, predictions), losses)

    def warm_start(self) -> Floats | None:
        """Return the latest weights, unless all rows need more blocks than they have."""
        return self._theta if self._has_every_label else None

    def _solve(self, alpha: float) -> Solution:
        iterations = itertools.count(1)

        def stop_quietly(_record: object) -> None:
            # Validation judges a trial, so one that is cut short deserves no warning.
            if next(iterations) >= _TRIAL_ITERATIONS:
                raise StopIteration

        features, losses, predictions = self._training
        return solve(
            features,
            losses,
            alpha,
            predictions=predictions,
            tol=_TOL,
            theta0=self._theta,
            n_threads=self._n_threads,
            callback=stop_quietly,
        )
