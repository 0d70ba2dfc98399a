"""Certified coverage, as paired differences from the largest softmax with `rule_for_risk`."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator

from benchmarks.guard.logs import Log
from solver.estimators import FallbackWarning, SelectiveClassifier
from solver.guard import Guard
from solver.selective import UnmetTargetWarning, aurc, rule_for_risk

CONFIDENCE = 0.95
_TEST_ROWS = 1500

#: Fits on the first log, and returns the second's uncertainty and accepted rows.
Contestant = Callable[[Log, Log, int], tuple[NDArray, NDArray]]


class Paired(NamedTuple):
    """Means over the draws. Coverages are in points."""

    baseline: float
    gain: float
    standard_error: float
    aurc_ratio: float


def own_confidence(labelled: Log, test: Log, seed: int) -> tuple[NDArray, NDArray]:
    options = {"confidence": CONFIDENCE, **labelled.options}
    rule = rule_for_risk(-labelled.confidence, labelled.losses, labelled.risk, **options)
    return -test.confidence, rule.accept(-test.confidence)


def guard(labelled: Log, test: Log, seed: int) -> tuple[NDArray, NDArray]:
    decision = Guard.fit(**labelled.arguments(), random_state=seed).decide(**test.inputs)
    return decision.uncertainty, decision.accepted


def estimator(
    labelled: Log, test: Log, seed: int, confidence: float = CONFIDENCE
) -> tuple[NDArray, NDArray]:
    """The default `SelectiveClassifier`, around a model that replays the log."""
    model = FrozenEstimator(_Replay(_probabilities(labelled).shape[1]).fit())
    selective = SelectiveClassifier(
        model, risk=labelled.risk, confidence=confidence, random_state=seed
    )
    with warnings.catch_warnings(action="ignore", category=FallbackWarning):
        selective.fit(_table(labelled), labelled.truth["labels"])
    return selective.uncertainty(_table(test)), selective.accept(_table(test))


def compare(log: Log, contestant: Contestant, n_labels: int, n_draws: int) -> Paired:
    """Run `contestant` and the model's own confidence on the same draws."""
    coverages, areas = [], []
    with warnings.catch_warnings(action="ignore", category=UnmetTargetWarning):
        for seed, (labelled, test) in enumerate(_draws(log, n_labels, n_draws)):
            results = [each(labelled, test, seed) for each in (own_confidence, contestant)]
            coverages.append([100 * accepted.mean() for _, accepted in results])
            areas.append([aurc(uncertainty, test.losses) for uncertainty, _ in results])
    baseline, other = np.transpose(coverages)
    gains, (own_area, other_area) = other - baseline, np.mean(areas, axis=0)
    error = gains.std(ddof=1) / np.sqrt(n_draws)
    return Paired(baseline.mean(), gains.mean(), error, other_area / own_area)


def _draws(log: Log, n_labels: int, n_draws: int) -> Iterator[tuple[Log, Log]]:
    rng = np.random.default_rng(n_labels)
    for _ in range(n_draws):
        order = rng.permutation(len(log))
        yield log.rows(order[:n_labels]), log.rows(order[n_labels : n_labels + _TEST_ROWS])


def _probabilities(log: Log) -> NDArray:
    if "logits" in log.inputs:
        return softmax(log.inputs["logits"].astype(float), axis=1)
    return log.inputs["probabilities"].astype(float)


def _table(log: Log) -> NDArray:
    embeddings = log.inputs.get("embeddings", np.empty((len(log), 0)))
    return np.hstack([_probabilities(log), embeddings])


class _Replay(ClassifierMixin, BaseEstimator):
    """A model whose probabilities are the first columns of its input."""

    def __init__(self, n_classes: int) -> None:
        self.n_classes = n_classes

    def fit(self, X: Any = None, y: Any = None) -> "_Replay":
        self.classes_ = np.arange(self.n_classes)
        return self

    def predict_proba(self, X: NDArray) -> NDArray:
        return X[:, : self.n_classes]

    def predict(self, X: NDArray) -> NDArray:
        return self.predict_proba(X).argmax(axis=1)
