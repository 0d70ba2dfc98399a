"""How often the whole of an estimator's `fit` breaks its target, where the true risk is known.

The traffic is a fixed set of inputs, each with a known chance of a loss. Samples are drawn from it
with replacement, so a score that saw a certifying label would find that row again. Every sample
comes sorted, errors first, and X ends with the label, which the model does not read and which is
blank in the traffic.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from benchmarks import Row, Run
from solver.estimators import FallbackWarning, SelectiveClassifier, SelectiveRegressor
from solver.selective import UnmetTargetWarning

RISK = 0.2
_N_INPUTS = 4000


@dataclass(frozen=True)
class World:
    name: str
    model: str
    n_samples: int
    score_model: str = "auto"
    #: Every input errs slightly too often, so that accepting anything breaks the target.
    is_flat: bool = False
    #: Each row is logged up to this many times.
    most_retries: int = 1
    has_groups: bool = False
    n_rows: int = 600


WORLDS = [
    World("902 tied rows", "tied", 400, "baseline", is_flat=True, n_rows=902),
    World("groups of 5", "tied", 400, "baseline", is_flat=True, has_groups=True, n_rows=1725),
    World("retries", "confident", 400, "baseline", is_flat=True, most_retries=9),
    World("retries", "confident", 100, is_flat=True, most_retries=9, n_rows=200),
    World("flat risk", "confident", 100, is_flat=True),
    World("rising risk", "confident", 100),
    World("rising risk", "tree", 100, "baseline"),
    World("rising risk", "forest", 100, "baseline"),
    World("the model's own rows", "forest", 50, "baseline"),
    World("flat risk", "regressor", 100, is_flat=True),
    World("rising risk", "regressor", 100),
    World("rising risk", "ridge", 100, "linear"),
]


class _Confident:
    """Predicts the sign of column 0, with a doubt that follows column 1 and is blind to 2."""

    classes_ = np.arange(2)

    def __init__(self, spread: float) -> None:
        self.spread = spread

    def predict(self, X: NDArray) -> NDArray:
        return (X[:, 0] > 0).astype(int)

    def predict_proba(self, X: NDArray) -> NDArray:
        doubt = 0.25 + self.spread * (X[:, 1] + 1e-6 * X[:, 2])
        return np.where(
            self.predict(X)[:, None] == self.classes_, 1 - doubt[:, None], doubt[:, None]
        )


class _Regressor:
    def predict(self, X: NDArray) -> NDArray:
        return X[:, 0]


def _estimator(world: World, own: tuple[NDArray, NDArray]) -> Any:
    options = {"risk": RISK, "score_model": world.score_model}
    without_label = make_column_transformer(("passthrough", [0, 1, 2]))
    if world.model == "regressor":
        return SelectiveRegressor(
            FrozenEstimator(_Regressor()), max_loss=1, extra_columns=[1, 2], **options
        )
    if world.model == "ridge":
        inner = make_pipeline(without_label, Ridge())
        return SelectiveRegressor(
            inner, loss=lambda y, said: abs(y - said) > 1.5, alpha=0.01, cv=2, **options
        )
    if world.model == "tree":
        return SelectiveClassifier(
            make_pipeline(without_label, DecisionTreeClassifier(min_samples_leaf=20)), **options
        )
    model: Any = _Confident(0.2 if world.model == "confident" else 0.0)
    if world.model == "forest":
        model = make_pipeline(without_label, RandomForestClassifier(20)).fit(*own)
    return SelectiveClassifier(FrozenEstimator(model), **options)


def simulate(world: World, n_samples: int) -> Row:
    """Return the shares of samples that break the target or are refused, and the mean coverage."""
    rng = np.random.default_rng(0)
    inputs = rng.uniform(-1, 1, (_N_INPUTS, 3))
    chance = 0.5 * ((inputs[:, 1] + inputs[:, 2] + 2) / 4) ** 1.2
    chance = np.full(_N_INPUTS, RISK + 1e-3) if world.is_flat else chance
    traffic, truth = np.c_[inputs, np.zeros(_N_INPUTS)], (inputs[:, 0] > 0).astype(int)

    def sample() -> tuple[NDArray, NDArray]:
        rows = rng.integers(_N_INPUTS, size=world.n_rows)
        is_real = world.model == "regressor"
        errs = rng.random(len(rows)) < chance[rows] * (2 if is_real else 1)
        sizes = rng.random(len(rows)) if is_real else rng.choice([-3, 3], len(rows))
        y = truth[rows] ^ errs
        if world.model in ("regressor", "ridge"):
            y = inputs[rows, 0] + errs * sizes
        order = np.argsort(~errs).repeat(rng.integers(1, world.most_retries + 1, len(rows)))
        return np.c_[inputs[rows], y][order], y[order]

    broken, refused, coverage = 0, 0, 0.0
    for _ in range(n_samples):
        X, y = sample()
        selective = _estimator(world, (X, y) if "own" in world.name else sample())
        groups = rng.permutation(len(y)) // 5 if world.has_groups else None
        try:
            accepted = selective.set_params(random_state=0).fit(X, y, groups=groups).accept(traffic)
        except ValueError as error:
            if "was fitted on" not in str(error):
                raise
            refused += 1
            continue
        risks = chance
        if isinstance(selective, SelectiveClassifier):
            risks = np.where(selective.predict(traffic) == truth, chance, 1 - chance)
        broken, coverage = broken + (accepted @ (risks - RISK) > 0), coverage + accepted.mean()
    return {
        "broken": broken / n_samples,
        "refused": refused / n_samples,
        "coverage": coverage / n_samples,
    }


def worlds(run: Run) -> Iterator[Row]:
    """The target is 20 % with 95 % confidence, so 5 % of the samples may break it."""
    for world in WORLDS:
        n_samples = 1 if run.quick else world.n_samples
        with warnings.catch_warnings(action="ignore", category=UnmetTargetWarning):
            warnings.simplefilter("ignore", FallbackWarning)
            figures = simulate(world, n_samples)
        case = {"world": world.name, "model": world.model, "score_model": world.score_model}
        yield case | {"rows": world.n_rows, "samples": n_samples} | figures


TABLES = {"worlds": worlds}
