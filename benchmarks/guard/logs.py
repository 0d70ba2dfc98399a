"""Logs of models: published ones, read from a folder, and ones made here from small models."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.decomposition import TruncatedSVD
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier

from benchmarks.datasets import load, log_path
from benchmarks.protocol import standardize

_MODEL_ROWS = 4000
_LOGGED_ROWS = 9000


@dataclass(frozen=True)
class Log:
    """What a model put out on rows that it was not trained on, and the risk to certify.

    `inputs` and `truth` hold keywords of `Guard.fit`, with one entry for each row.
    """

    inputs: dict[str, NDArray]
    truth: dict[str, NDArray]
    risk: float
    examples: tuple[NDArray, NDArray] | None = None
    options: dict[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.losses)

    @property
    def confidence(self) -> NDArray:
        """The largest softmax probability, or the logged certainty."""
        if "logits" in self.inputs:
            return softmax(self.inputs["logits"].astype(float), axis=1).max(axis=1)
        if "probabilities" in self.inputs:
            return self.inputs["probabilities"].astype(float).max(axis=1)
        return self.inputs["certainty"]

    @property
    def losses(self) -> NDArray:
        if "losses" in self.truth:
            return self.truth["losses"]
        scores = self.inputs.get("logits", self.inputs.get("probabilities"))
        predictions = self.inputs["predictions"] if scores is None else scores.argmax(axis=1)
        return (predictions != self.truth["labels"]).astype(float)

    def arguments(self) -> dict[str, Any]:
        """Return the keywords of `Guard.fit`."""
        return (
            {"risk": self.risk, "examples": self.examples} | self.inputs | self.truth | self.options
        )

    def rows(self, rows: NDArray) -> Self:
        inputs, truth = (
            {k: v[rows] for k, v in part.items()} for part in (self.inputs, self.truth)
        )
        return replace(self, inputs=inputs, truth=truth)

    def without_examples(self) -> Self:
        return replace(self, examples=None)

    def with_useless_embeddings(self) -> Self:
        """Put 8 columns of noise in place of any embeddings or features, the examples' too."""
        rng = np.random.default_rng(0)
        inputs = {name: values for name, values in self.inputs.items() if name != "features"}
        inputs["embeddings"] = rng.normal(size=(len(self), 8))
        if self.examples is None:
            return replace(self, inputs=inputs)
        labels = self.examples[1]
        return replace(self, inputs=inputs, examples=(rng.normal(size=(len(labels), 8)), labels))


def _banking77(data: Path) -> Log:
    with np.load(log_path("banking77.npz", data)) as file:
        seen, logits, embeddings, y = (file[k] for k in ("trained_on", "logits", "embeddings", "y"))
    return _split_log(seen, "logits", logits, embeddings, y, risk=0.02)


def _banking77_words(data: Path) -> Log:
    """A linear model of word counts, with their leading singular directions as embeddings."""
    with np.load(log_path("banking77.npz", data)) as file:
        seen, text, y = file["trained_on"], file["text"], file["y"]
    words = TfidfVectorizer(sublinear_tf=True).fit(text[seen]).transform(text)
    logits = (
        LogisticRegression(C=30, max_iter=300).fit(words[seen], y[seen]).decision_function(words)
    )
    embeddings = TruncatedSVD(128, random_state=0).fit(words[seen]).transform(words)
    return _split_log(seen, "logits", logits, embeddings, y, risk=0.05)


def _network(name: str, risk: float, data: Path) -> Log:
    """A small network, with its last hidden layer as embeddings."""
    X, y, seen = table_rows(name, data)
    model = MLPClassifier((64, 64), max_iter=60, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(X[seen], y[seen])
    hidden = X
    for weights, bias in zip(model.coefs_[:-1], model.intercepts_[:-1], strict=True):
        hidden = np.maximum(hidden @ weights + bias, 0)
    logits = hidden @ model.coefs_[-1] + model.intercepts_[-1]
    return _split_log(seen, "logits", logits, hidden, y, risk=risk)


def _forest(name: str, risk: float, data: Path) -> Log:
    """A forest, whose votes are tied and often zero, with its inputs as embeddings."""
    X, y, seen = table_rows(name, data)
    model = RandomForestClassifier(50, random_state=0).fit(X[seen], y[seen])
    return _split_log(seen, "probabilities", model.predict_proba(X), X, y, risk=risk)


def _housing(data: Path) -> Log:
    """A regressor whose certainty is its trees' agreement, and whose loss is a capped error."""
    X, y, seen = table_rows("california_housing", data)
    y = y / y.mean()
    model = RandomForestRegressor(30, max_features=0.5, random_state=0).fit(X[seen], y[seen])
    X, y = X[~seen], y[~seen]
    trees = np.array([tree.predict(X) for tree in model.estimators_])
    inputs = {"certainty": -trees.std(axis=0), "predictions": trees.mean(axis=0), "features": X}
    losses = np.minimum(abs(trees.mean(axis=0) - y), 1)
    return Log(inputs, {"losses": losses}, risk=0.15, options={"max_loss": 1})


def _published_probabilities(name: str, risk: float, data: Path) -> Log:
    with np.load(log_path(f"{name}.npz", data)) as file:
        probabilities, y = file["probabilities"], file["y"]
    if probabilities.ndim == 3:  # One answer for each of several prompts.
        probabilities = probabilities.mean(axis=1)
    return Log({"probabilities": probabilities}, {"labels": y}, risk)


def _resnet(data: Path) -> Log:
    table = np.genfromtxt(log_path("resnet110_cifar10.csv", data), delimiter=",", names=True)
    inputs = {"certainty": table["confidence"], "predictions": table["pred_label"].astype(int)}
    return Log(inputs, {"labels": table["true_label"].astype(int)}, risk=0.02)


def _with_noise(name: str, data: Path) -> Log:
    log = LOGS[name](data)
    noise = np.random.default_rng(0).normal(size=(len(log), 10))
    inputs = {key: values for key, values in log.inputs.items() if key != "embeddings"}
    return replace(log, inputs=inputs | {"features": noise}, examples=None)


def _with_retrieval(data: Path) -> Log:
    """The features are the similarities of the nearest example for and against the prediction."""
    log = _banking77(data)
    logits, (examples, labels) = log.inputs["logits"], log.examples
    similar = log.inputs["embeddings"].astype(np.float32) @ examples.astype(np.float32).T
    agrees = labels == logits.argmax(axis=1)[:, None]
    nearest = [similar.max(axis=1, where=side, initial=-1) for side in (agrees, ~agrees)]
    return replace(log, inputs={"logits": logits, "features": np.transpose(nearest)}, examples=None)


def _with_other_prompts(data: Path) -> Log:
    """One prompt answers. The features are what nine others give that answer, and the subject."""
    with np.load(log_path("mmlu.npz", data)) as file:
        probabilities, y, subject = file["probabilities"], file["y"], file["subject"]
    others = probabilities[np.arange(len(y)), 1:, probabilities[:, 0].argmax(axis=1)]
    columns = [others.mean(axis=1), others.std(axis=1), subject.astype(str)]
    features = np.array(columns, dtype=object).T
    return Log({"probabilities": probabilities[:, 0], "features": features}, {"labels": y}, 0.3)


def _with_columns(name: str, model: Any, risk: float, second: bool, data: Path) -> Log:
    """The features are the model's raw inputs or, with `second`, a forest's opinion."""
    X, y, seen = table_rows(name, data)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        probabilities = model.fit(X[seen], y[seen]).predict_proba(X[~seen])
    features = X[~seen]
    if second:
        forest = RandomForestClassifier(30, random_state=0).fit(X[seen], y[seen])
        opinion = forest.predict_proba(features)
        agreement = opinion[np.arange(len(opinion)), probabilities.argmax(axis=1)]
        features = np.column_stack([agreement, opinion.max(axis=1)])
    errors = model.classes_[probabilities.argmax(axis=1)] != y[~seen]
    return Log(
        {"probabilities": probabilities, "features": features}, {"losses": 1.0 * errors}, risk
    )


def table_rows(name: str, data: Path) -> tuple[NDArray, NDArray, NDArray]:
    """Return standardized random rows, their targets, and a mask of those that train the model."""
    X, y = load(name, data)
    rows = np.random.default_rng(0).permutation(len(y))[: _MODEL_ROWS + _LOGGED_ROWS]
    seen = np.arange(len(rows)) < _MODEL_ROWS
    return standardize(X[rows], seen), y[rows], seen


def _split_log(
    seen: NDArray, kind: str, scores: NDArray, embeddings: NDArray, y: NDArray, risk: float
) -> Log:
    inputs = {kind: scores[~seen], "embeddings": embeddings[~seen]}
    return Log(inputs, {"labels": y[~seen]}, risk, examples=(embeddings[seen], y[seen]))


LOGS: dict[str, Callable[[Path], Log]] = {
    "banking77": _banking77,
    "cifar10": partial(_published_probabilities, "cifar10", 0.02),
    "imdb": partial(_published_probabilities, "imdb", 0.02),
    "mmlu": partial(_published_probabilities, "mmlu", 0.3),
    "resnet110": _resnet,
    "banking77-words": _banking77_words,
    "letter-network": partial(_network, "letter", 0.05),
    "covtype-network": partial(_network, "covtype", 0.15),
    "pendigits-network": partial(_network, "pendigits", 0.02),
    "letter-forest": partial(_forest, "letter", 0.02),
    "housing-forest": _housing,
}

_NETWORK = MLPClassifier((64,), max_iter=40, random_state=0)
_LINEAR = LogisticRegression(max_iter=200)
#: Logs with `features`. A name ends with what those are.
FEATURE_LOGS: dict[str, Callable[[Path], Log]] = {
    **{
        f"{name}-noise": partial(_with_noise, name)
        for name in ("banking77", "cifar10", "imdb", "mmlu", "resnet110")
    },
    "banking77-retrieval": _with_retrieval,
    "mmlu-prompts": _with_other_prompts,
    "letter-network-forest": partial(_with_columns, "letter", _NETWORK, 0.05, True),
    "covtype-network-forest": partial(_with_columns, "covtype", _NETWORK, 0.15, True),
    "avila-linear-forest": partial(_with_columns, "avila", _LINEAR, 0.1, True),
    "ijcnn1-linear-forest": partial(_with_columns, "ijcnn1", _LINEAR, 0.02, True),
    "pendigits-bayes-forest": partial(_with_columns, "pendigits", GaussianNB(), 0.02, True),
    "codrna-linear-columns": partial(_with_columns, "codrna", _LINEAR, 0.02, False),
    "housing-forest-columns": _housing,
}
