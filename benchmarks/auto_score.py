"""How the "auto" score compares with a model's own confidence and with a boosted error model.

Each split draws disjoint rows for the model, for the score and for the test. They are capped, so
that the whole run takes minutes. Figures are held-out AURC, as means over the splits.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import gmean
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from benchmarks import Row, Run
from benchmarks.datasets import PAPER_SETS, load
from solver.estimators import SelectiveClassifier, SelectiveRegressor
from solver.selective import aurc

HOUSING = "california_housing"
_SHARE_OF_ROWS = 0.3
_MAX_TEST_ROWS = 20_000
_RESAMPLES = 50

CLASSIFIERS: dict[str, Callable[[int], Any]] = {
    "logistic": lambda seed: make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
    "linear SVM": lambda seed: make_pipeline(StandardScaler(), LinearSVC(random_state=seed)),
    "forest": lambda seed: RandomForestClassifier(random_state=seed),
    # Without the penalty, boosting diverges on a class of a few rows.
    "boosted trees": lambda seed: HistGradientBoostingClassifier(
        l2_regularization=1.0, random_state=seed
    ),
}
REGRESSORS: dict[str, Callable[[int], Any]] = {
    "ridge": lambda seed: make_pipeline(StandardScaler(), Ridge()),
    "forest": lambda seed: RandomForestRegressor(max_features=0.5, random_state=seed),
    "boosted trees": lambda seed: HistGradientBoostingRegressor(random_state=seed),
}


class Figures(NamedTuple):
    """One model on one data set. The first three are AURC."""

    baseline: float
    boosted: float
    auto: float
    #: The standard error of auto / baseline over test sets of this size.
    noise: float
    #: CPU time to fit "auto".
    seconds: float


def measure(model: Any, X: NDArray, y: NDArray, *, max_rows: int, seed: int) -> Figures:
    """Fit `model` and the three scores on one random split, and test them on the same rows."""
    rng = np.random.default_rng(seed)
    size = min(max_rows, int(_SHARE_OF_ROWS * len(y)))
    own, learn, rest = np.split(rng.permutation(len(y)), [size, 2 * size])
    test = rest[:_MAX_TEST_ROWS]
    is_regression = y.dtype.kind == "f"
    selective = SelectiveRegressor if is_regression else SelectiveClassifier
    frozen = FrozenEstimator(model.fit(X[own], y[own]))
    baseline = selective(frozen, score_model="baseline").fit(X[learn], y[learn])
    start = time.process_time()
    auto = selective(frozen, random_state=seed).fit(X[learn], y[learn])
    seconds = time.process_time() - start

    def inputs(rows: NDArray) -> NDArray:
        return np.column_stack([model.predict(X[rows]), baseline.uncertainty(X[rows]), X[rows]])

    errors = _error_model(is_regression, seed)
    errors.fit(inputs(learn), baseline.losses(X[learn], y[learn]))
    tested = inputs(test)
    boosted = errors.predict(tested) if is_regression else errors.decision_function(tested)
    own_scores, auto_scores = tested[:, 1], auto.uncertainty(X[test])
    losses = baseline.losses(X[test], y[test])
    areas = (aurc(scores, losses) for scores in (own_scores, boosted, auto_scores))
    return Figures(*areas, _ratio_noise(auto_scores, own_scores, losses, rng), seconds)


def certified_housing(run: Run) -> Iterator[Row]:
    """Certify that at most 10 % of accepted predictions miss by over a quarter of the mean."""
    X, y = load(HOUSING, run.data)
    X, y = (X[:2000], y[:2000]) if run.quick else (X, y)
    tolerance = y.mean() / 4
    test, learn = np.split(np.random.default_rng(0).permutation(len(y)), [len(y) // 4])
    model = SelectiveRegressor(
        REGRESSORS["boosted trees"](0),
        loss=lambda truth, predicted: abs(truth - predicted) > tolerance,
        risk=0.1,
        confidence=0.95,
        random_state=0,
    ).fit(X[learn], y[learn])
    missed, accepted = model.losses(X[test], y[test]), model.accept(X[test])
    yield {
        "missed_of_all": missed.mean(),
        "coverage": accepted.mean(),
        "missed_of_accepted": missed[accepted].sum() / max(accepted.sum(), 1),
    }


def areas(run: Run) -> Iterator[Row]:
    """Means over 3 splits, with at most 6,000 rows for the model and as many for the score."""
    n_splits, max_rows = (1, 600) if run.quick else (3, 6000)
    for name in ["letter", HOUSING] if run.quick else [*PAPER_SETS, HOUSING]:
        X, y = load(name, run.data)
        # Copies of the housing data come in different units.
        y, models = (y / y.mean(), REGRESSORS) if name == HOUSING else (y, CLASSIFIERS)
        for label, make in list(models.items())[: 1 if run.quick else None]:
            splits = [measure(make(s), X, y, max_rows=max_rows, seed=s) for s in range(n_splits)]
            yield {"data": name, "model": label, **Figures(*np.mean(splits, axis=0))._asdict()}


def summary(tables: dict[str, pd.DataFrame]) -> Iterator[Row]:
    for rival in ("baseline", "boosted") if "areas" in tables else ():
        ratios = tables["areas"]["auto"] / tables["areas"][rival]
        yield {"auto's AURC over": rival, "geometric mean": gmean(ratios), "worst": ratios.max()}


def _error_model(is_regression: bool, seed: int) -> Any:
    """What a practitioner would try first. Column 0 is the prediction."""
    options = {"max_iter": 500, "early_stopping": True, "random_state": seed}
    if is_regression:
        return HistGradientBoostingRegressor(**options)
    return HistGradientBoostingClassifier(categorical_features=[0], **options)


def _ratio_noise(
    first: NDArray, second: NDArray, losses: NDArray, rng: np.random.Generator
) -> float:
    """Return the paired bootstrap's standard error of the ratio of two scores' AURC."""
    resamples = (rng.integers(len(losses), size=len(losses)) for _ in range(_RESAMPLES))
    ratios = [aurc(first[r], losses[r]) / aurc(second[r], losses[r]) for r in resamples]
    return float(np.std(ratios, ddof=1))


TABLES = {"areas": areas, "housing": certified_housing}
