"""What a score learns from, and the options that it learns with."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from solver._base.checks import Floats, as_integer, as_number
from solver.estimators._outputs import Outputs
from solver.estimators._tasks import Task

SCORE_MODELS = ("auto", "baseline", "linear", "quadratic", "mlp")


@dataclass(frozen=True)
class Sample:
    """Rows that the model was not fitted on. A black box's log has no task and no targets."""

    features: Any
    outputs: Outputs
    losses: Floats
    task: Task | None = None
    targets: NDArray[Any] | None = None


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
        rng = as_generator(estimator.random_state)
        return cls(score_model, alpha, rng, n_jobs, bool(estimator.verbose))

    @property
    def n_threads(self) -> int:
        return int(effective_n_jobs(self.n_jobs))


Settings = ScoreOptions


def as_generator(random_state: Any) -> np.random.Generator:
    """Accept scikit-learn's kinds of `random_state`, and NumPy's generators."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    try:
        legacy = check_random_state(random_state)
    except ValueError as error:
        raise ValueError(f"random_state is not a usable seed: {error}") from error
    return np.random.default_rng(legacy.randint(2**31 - 1, size=4))
