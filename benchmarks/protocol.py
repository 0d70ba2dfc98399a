"""How the paper prepares a data set: five portions, standardized features, the quadratic map."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from benchmarks.datasets import load

# Percentages, in the order of the fields of Portions.
_USUAL_SHARES = (30, 30, 10, 10, 20)
_SHARES = {"codrna": (25, 5, 20, 20, 30), "covtype": (28, 2, 20, 20, 30)}
_QUICK_CLASSIFIER_ROWS = 20_000


class Portions(NamedTuple):
    """Disjoint row numbers, each portion in random order."""

    classifier_train: NDArray[np.intp]
    score_train: NDArray[np.intp]
    classifier_validation: NDArray[np.intp]
    score_validation: NDArray[np.intp]
    test: NDArray[np.intp]


class ScoreRows(NamedTuple):
    """The arguments of `solve` for a per-prediction score."""

    features: NDArray[np.float64]
    predictions: NDArray[np.int64]
    losses: NDArray[np.float64]


def split_rows(name: str, y: NDArray, seed: int) -> Portions:
    """Split the rows of data set `name` at random, stratified by class, in the paper's shares."""
    rng = np.random.default_rng(seed)
    ends = np.cumsum(_SHARES.get(name, _USUAL_SHARES))[:-1] / 100
    by_class = []
    for label in np.unique(y):
        rows = rng.permutation(np.flatnonzero(y == label))
        by_class.append(np.split(rows, np.rint(ends * len(rows)).astype(int)))
    return Portions(*(rng.permutation(np.concatenate(p)) for p in zip(*by_class, strict=True)))


def standardize(X: NDArray, rows: NDArray[np.intp]) -> NDArray[np.float64]:
    """Return all of `X`, scaled to mean 0 and variance 1 on `rows`; constants are only centred."""
    return StandardScaler().fit(X[rows]).transform(X)


def quadratic_map(X: NDArray) -> NDArray[np.float64]:
    """Return the d columns of `X`, followed by the d(d+1)/2 products x_i x_j with j <= i."""
    X = np.asarray(X, dtype=np.float64)
    return np.hstack([X, *(X[:, [i]] * X[:, : i + 1] for i in range(X.shape[1]))])


def score_training_rows(name: str, data_dir: Path | None = None, seed: int = 0) -> ScoreRows:
    """Return a set's score-training portion, with a logistic regression's predictions and losses.

    This makes realistic solver input in seconds: the classifier is not tuned, and it sees at most
    20,000 rows of its own portion.
    """
    X, y = load(name, data_dir)
    portions = split_rows(name, y, seed)
    X = standardize(X, portions.classifier_train)
    train = portions.classifier_train[:_QUICK_CLASSIFIER_ROWS]
    classifier = LogisticRegression(tol=1e-3, max_iter=1000).fit(X[train], y[train])
    features = X[portions.score_train]
    predictions = classifier.predict(features)
    losses = (predictions != y[portions.score_train]).astype(np.float64)
    return ScoreRows(features, predictions, losses)
