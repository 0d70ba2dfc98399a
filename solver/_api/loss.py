"""The oracle for other optimizers: `sele_loss` in the scores, and `SeleRisk` in theta."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from solver._base.checks import Floats, as_losses, as_vector, as_weights
from solver._base.matrix import is_dask
from solver._base.threads import Threads
from solver._risk.features import in_memory
from solver._risk.oracle import SeleOracle
from solver._risk.pairs import PairSweep
from solver._risk.problem import Problem
from solver._risk.rows import Rows

if TYPE_CHECKING:
    from solver._distributed.oracle import ChunkOracle
    from solver._distributed.problem import DaskProblem


def sele_loss(
    scores: Any, losses: Any, *, sample_weight: Any = None, n_threads: int | None = None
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
    """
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
    `jac=True`. The arguments are those of `solve`. The features are not copied, and must not
    change while the object is in use. Several threads may call it at once. Dask features are
    computed once, and stay on the workers for as long as the object lives.

    Attributes
    ----------
    dimension : int
        The length of theta.
    """

    def __init__(
        self,
        features: Any,
        losses: Any,
        *,
        predictions: Any = None,
        sample_weight: Any = None,
        parts: Any = 1,
        random_state: Any = 0,
        n_threads: int | None = None,
    ) -> None:
        self._problem = check_problem(
            features, losses, predictions, sample_weight, parts, random_state, n_threads
        )
        self._n_threads = n_threads
        with Threads(n_threads) as threads:
            oracle = build_oracle(self._problem, threads)
            self.dimension = len(oracle.cut_at_zero.slope)  # That pass checks the features.
        self._idle = [oracle]

    def __call__(self, theta: Any) -> tuple[float, Floats]:
        checked = as_theta(theta, "theta", self.dimension)
        try:
            oracle = self._idle.pop()
        except IndexError:  # Other threads are using the buffers that there are.
            oracle = build_oracle(self._problem, Threads(self._n_threads))
        with oracle.threads:
            cut = oracle.cut(checked)
        self._idle.append(oracle)
        if not math.isfinite(cut.value):
            raise ValueError("theta is so large that the scores overflow float64")
        return cut.value, cut.slope.copy()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_idle": []}


def check_problem(
    features: Any,
    losses: Any,
    predictions: Any,
    sample_weight: Any,
    parts: Any,
    random_state: Any,
    n_threads: int | None,
) -> "Problem | DaskProblem":
    arguments = (features, losses, predictions, sample_weight, parts, random_state)
    if not is_dask(features):
        return Problem.check(*arguments)
    from solver._distributed.problem import DaskProblem

    return DaskProblem(*arguments, n_threads)


def build_oracle(problem: "Problem | DaskProblem", threads: Threads) -> "SeleOracle | ChunkOracle":
    if not isinstance(problem, Problem):
        return problem.build_oracle(threads)
    features = in_memory(problem.matrix, problem.label_codes, problem.n_labels)
    rows = Rows.of(problem.losses, problem.weights, problem.part_codes)
    return SeleOracle(features, rows, threads, problem.names)


def as_theta(values: Any, name: str, dimension: int) -> Floats:
    theta = as_vector(values, name)
    if len(theta) != dimension:
        raise ValueError(f"{name} has {len(theta)} entries, but this score has {dimension}")
    return theta.copy()
