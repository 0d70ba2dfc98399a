"""The oracle for other optimizers: `sele_loss` in the scores, and `SeleRisk` in theta."""

import math
from typing import Any, Literal

import numpy as np

from solver._api.arguments import as_theta
from solver._api.solve import check_data
from solver._base.arrays import (
    Floats,
    LabelsLike,
    MatrixLike,
    Seed,
    VectorLike,
    as_losses,
    as_vector,
    as_weights,
)
from solver._base.lazy import computed_together
from solver._base.threads import Threads
from solver._risk.pairs import PairSweep, Rows
from solver._risk.problem import RiskArguments, require_flag


def sele_loss(
    scores: VectorLike,
    losses: VectorLike,
    *,
    sample_weight: VectorLike | None = None,
    n_threads: int | None = None,
) -> tuple[float, Floats]:
    """The SELE loss `mean_ij(losses[i] * max(0, 1 + scores[j] - scores[i]))`, in O(n log n).

    Parameters
    ----------
    scores : array-like of shape (n,)
        Finite uncertainty scores.
    losses, sample_weight, n_threads
        As in `solve`.

    Returns
    -------
    value : float
    subgradient : ndarray of shape (n,)
        With respect to the scores. A pair exactly at the kink contributes nothing.

    Examples
    --------
    >>> sele_loss([0.0, 0.5], [0, 1])
    (0.375, array([ 0.25, -0.25]))
    """
    scores, losses, sample_weight = computed_together(
        scores=scores, losses=losses, sample_weight=sample_weight
    ).values()
    checked = np.array(as_vector(scores, "scores"))  # Writable, as the kernels were compiled for.
    n_rows = len(checked)
    rows = Rows.of(as_losses(losses, length=n_rows), as_weights(sample_weight, n_rows))
    slope = np.empty(n_rows)
    with Threads(n_threads) as threads:
        value, _ = PairSweep(rows, threads)(checked, slope)
    if not math.isfinite(value):
        raise ValueError("scores times losses overflow float64; scale them down")
    slope *= rows.scale
    return max(value * rows.scale, 0.0), slope


class SeleRisk:
    """The SELE loss of a linear score as a function of theta, without the regularizer.

    `risk(theta)` returns the value and a subgradient, so it fits `minimize` and SciPy's
    `jac=True`. The features are not copied, and must not change while the object is in use.
    Several threads may call it at once. Dask features are computed once, and stay on the workers
    for as long as the object lives.

    Parameters
    ----------
    features, losses, predictions, sample_weight, parts, random_state, offset, shared_weights
        As in `solve`.
    standardize : bool, default False
        Theta is in the units of the columns given, as `Solution.theta` is, so the risk is the same
        either way: standardizing changes only the regularizer.
    n_threads : int, optional
        As in `solve`.

    Attributes
    ----------
    dimension : int
        The length of theta.

    Examples
    --------
    >>> risk = SeleRisk([[0.0], [1.0]], [0, 1])
    >>> risk([0.5])
    (0.375, array([-0.25]))
    """

    def __init__(
        self,
        features: MatrixLike,
        losses: VectorLike,
        *,
        predictions: LabelsLike | None = None,
        sample_weight: VectorLike | None = None,
        parts: int | LabelsLike | Literal["chunks"] = 1,
        random_state: Seed = 0,
        offset: VectorLike | None = None,
        shared_weights: bool = False,
        standardize: bool = False,
        n_threads: int | None = None,
    ) -> None:
        require_flag(standardize, "standardize")
        arguments = RiskArguments(
            features,
            losses,
            predictions,
            sample_weight,
            parts,
            random_state,
            offset,
            shared_weights,
        )
        self._data, self._n_threads = check_data(arguments, n_threads), n_threads
        with Threads(n_threads) as threads:
            oracle = self._data.build_oracle(threads)
            self.dimension = len(oracle.cut_at_zero.slope)  # That pass checks the features.
        self._idle = [oracle]

    def __call__(self, theta: VectorLike) -> tuple[float, Floats]:
        """Return the risk and a subgradient.

        Parameters
        ----------
        theta : array-like of shape (dimension,)
            Laid out like `Solution.theta`.
        """
        checked = as_theta(theta, "theta", self.dimension)
        try:
            oracle = self._idle.pop()
        except IndexError:  # Other threads are using the buffers that there are.
            oracle = self._data.build_oracle(Threads(self._n_threads))
        with oracle.threads:
            cut = oracle.cut(checked)
        self._idle.append(oracle)
        if not math.isfinite(cut.value):
            raise ValueError("theta is so large that the scores overflow float64")
        return cut.value, cut.slope.copy()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_idle": [], "_version": 3}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_version" not in state:
            from solver._released.core import upgrade_risk

            state = upgrade_risk(type(self), state)
        vars(self).update(state)
