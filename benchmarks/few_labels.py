"""What the estimators make of a few thousand labels, beside the model's own confidence.

Every contestant gets the same draws of labelled rows, and is tested on the rows that are left.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.frozen import FrozenEstimator

from benchmarks import Row, Run
from benchmarks.auto_score import CLASSIFIERS
from benchmarks.datasets import load, log_path
from benchmarks.guard.logs import LOGS
from solver.estimators import FallbackWarning, SelectiveClassifier, UncertaintyRanker
from solver.selective import UnmetTargetWarning, aurc

# Each risk is well below the model's error rate on that set.
RISKS = {"letter": 0.05, "ijcnn1": 0.01, "pendigits": 0.01, "covtype": 0.1}
RISKS |= {"banking77": 0.02, "cifar10": 0.02, "imdb": 0.02}
_MODEL_ROWS = 2000
_MAX_ROWS = 20_000
_DRAWS = 5
# The labels, and the draws of them. On a strong model's log the gain is small beside its noise.
_TABLE_DRAWS, _LOG_DRAWS = {1000: 10, 4000: 5}, {500: 30, 2000: 30, 6000: 10}


class Replay:
    """A model whose input is its logged probabilities."""

    def __init__(self, n_classes: int) -> None:
        self.classes_ = np.arange(n_classes)

    def predict_proba(self, X: NDArray) -> NDArray:
        return X

    def predict(self, X: NDArray) -> NDArray:
        return X.argmax(axis=1)


def model_and_rows(name: str, run: Run) -> tuple[Any, NDArray, NDArray]:
    """Return a strong model that replays its log, or a logistic model, and rows it has not seen."""
    if name in LOGS:
        log = LOGS[name](run.data)
        X = log.inputs.get("probabilities")
        X = softmax(log.inputs["logits"].astype(float), axis=1) if X is None else X.astype(float)
        return Replay(X.shape[1]), X, log.truth["labels"]
    X, y = load(name, run.data)
    own, rest = np.split(np.random.default_rng(0).permutation(len(y))[:_MAX_ROWS], [_MODEL_ROWS])
    return CLASSIFIERS["logistic"](0).fit(X[own], y[own]), X[rest], y[rest]


def certified_coverage(
    model: Any, X: NDArray, y: NDArray, risk: float, n_labels: int, n_draws: int
) -> NDArray:
    """Return the coverage of the baseline and of "auto" in each draw."""
    selective, coverages = (
        SelectiveClassifier(FrozenEstimator(model), risk=risk, confidence=0.95),
        [],
    )
    for seed, labelled, test in _draws(len(y), n_labels, n_draws):
        for score_model in ("baseline", "auto"):
            selective.set_params(score_model=score_model, random_state=seed)
            coverages.append(selective.fit(X[labelled], y[labelled]).accept(X[test]).mean())
    return np.reshape(coverages, (n_draws, 2))


def ranker_areas(log: NDArray, n_labels: int, n_draws: int) -> NDArray:
    """Return the AURC of the logged confidence, and of rankers given it as certainty and as X."""
    confidence, predicted = log["confidence"], log["pred_label"].astype(int)
    X, losses, areas = confidence[:, None], predicted != log["true_label"], []
    for seed, labelled, test in _draws(len(log), n_labels, n_draws):
        ranker = UncertaintyRanker(random_state=seed)
        learning, testing = ((X[rows], losses[rows], predicted[rows]) for rows in (labelled, test))
        ranker.fit(*learning, certainty=confidence[labelled])
        as_certainty = -ranker.score(*testing, certainty=confidence[test])
        as_column = -ranker.fit(*learning).score(*testing)
        areas.append([aurc(-confidence[test], losses[test]), as_certainty, as_column])
    return np.array(areas)


def coverage_table(run: Run) -> Iterator[Row]:
    """Coverage in percent."""
    for name in ["covtype"] if run.quick else RISKS:
        problem = model_and_rows(name, run)
        draws = _LOG_DRAWS if name in LOGS else _TABLE_DRAWS
        for n, n_draws in ({1000: 1} if run.quick else draws).items():
            with _quietly():
                found = certified_coverage(*problem, RISKS[name], n, n_draws)
            baseline, auto = 100 * found.T
            case = {"data": name, "risk": RISKS[name], "labels": n, "baseline": baseline.mean()}
            yield case | _mean("gain", auto - baseline)


def ranker_table(run: Run) -> Iterator[Row]:
    """AURC x 100 on ResNet-110's log, and what each ranker adds to it."""
    log = np.genfromtxt(log_path("resnet110_cifar10.csv", run.data), delimiter=",", names=True)
    for n in [100] if run.quick else [200, 1000, 5000]:
        with _quietly():
            own, certainty, column = 100 * ranker_areas(log, n, 1 if run.quick else _DRAWS).T
        excess = _mean("as_certainty", certainty - own) | _mean("as_column", column - own)
        yield {"labels": n, "confidence": own.mean()} | excess


@contextmanager
def _quietly() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore", category=FallbackWarning):
        warnings.simplefilter("ignore", UnmetTargetWarning)
        yield


def _draws(n_rows: int, n_labels: int, n_draws: int) -> Iterator[tuple[int, NDArray, NDArray]]:
    for seed in range(n_draws):
        yield seed, *np.split(np.random.default_rng(seed + 1).permutation(n_rows), [n_labels])


def _mean(name: str, differences: NDArray) -> Row:
    """Return the mean and its standard error."""
    error = differences.std() / np.sqrt(max(len(differences) - 1, 1))
    return {name: differences.mean(), f"{name}_error": error}


TABLES = {"coverage": coverage_table, "ranker": ranker_table}
