"""What a score learns from, and the options that it learns with."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from solver._base.arrays import Floats, Seed, as_generator, as_integer, as_number
from solver._base.labels import Codes
from solver._learning.folds import RowIndices
from solver.estimators._outputs import Outputs
from solver.estimators._rows import take_rows
from solver.estimators._tasks import Task

SCORE_MODELS = ("auto", "baseline", "linear", "quadratic", "mlp")


@dataclass(frozen=True)
class Sample:
    """Rows that the model was not fitted on. A black box's log has no task and no targets."""

    #: The user's X, until a `FeatureEncoder`'s numbers take its place.
    features: Any
    outputs: Outputs
    losses: Floats
    task: Task | None = None
    targets: NDArray[Any] | None = None
    groups: Codes | None = None
    #: All positive.
    weights: Floats | None = None

    def take(self, rows: RowIndices) -> "Sample":
        return replace(
            self,
            features=take_rows(self.features, rows),
            outputs=self.outputs.take(rows),
            losses=self.losses[rows],
            targets=take_if_given(self.targets, rows),
            groups=take_if_given(self.groups, rows),
            weights=take_if_given(self.weights, rows),
        )

    def at_most(self, n_rows: int, rng: np.random.Generator) -> "Sample":
        if len(self.losses) <= n_rows:
            return self
        return self.take(np.sort(rng.choice(len(self.losses), n_rows, replace=False)))


@dataclass(frozen=True)
class ScoreOptions:
    """The checked parameters that all three estimators share."""

    score_model: str
    alpha: float | None
    rng: np.random.Generator
    n_jobs: int | None
    verbose: bool

    @classmethod
    def of(cls, estimator: Any) -> "ScoreOptions":
        score_model, alpha, n_jobs = estimator.score_model, estimator.alpha, estimator.n_jobs
        if not isinstance(score_model, str) or score_model not in SCORE_MODELS:
            raise ValueError(f"score_model must be one of {SCORE_MODELS}, got {score_model!r}")
        if n_jobs is not None and as_integer(n_jobs, "n_jobs", at_least=-(2**31)) == 0:
            raise ValueError("n_jobs must not be 0; None uses one core and -1 all")
        alpha = None if alpha is None else as_number(alpha, "alpha", above=0)
        rng = estimator_generator(estimator.random_state)
        return cls(score_model, alpha, rng, n_jobs, bool(estimator.verbose))

    @property
    def n_threads(self) -> int:
        return int(effective_n_jobs(self.n_jobs))


def take_if_given(values: NDArray[Any] | None, rows: RowIndices) -> NDArray[Any] | None:
    return None if values is None else values[rows]


def estimator_generator(random_state: Seed) -> np.random.Generator:
    """Read a seed as scikit-learn does, where None stands for NumPy's global stream."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    try:
        return as_generator(check_random_state(random_state))
    except ValueError as error:
        raise ValueError(f"random_state is not a usable seed: {error}") from error
