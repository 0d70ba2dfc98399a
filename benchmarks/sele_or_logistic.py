"""Where the SELE loss beats logistic regression or least squares on the same features.

Each learner chooses its regularization by the AURC of the same validation rows, from grids of
the same span. Figures are test AURC, over random splits of the same rows.
"""

import warnings
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special, stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import NearestNeighbors

from benchmarks import Row, Run
from benchmarks.datasets import PAPER_SETS
from benchmarks.guard.logs import LOGS, Log, table_rows
from benchmarks.protocol import quadratic_map, standardize
from solver import solve_path
from solver.selective import aurc

_TRAINING_ROWS, _VALIDATION_ROWS = 2000, 1000
# For a mean over the rows, with losses of mean 1.
_PENALTIES = 10.0 ** np.arange(1.0, -4.1, -1.0)
# A difference below this share is a tie, however steady it is.
_WORTHWHILE = 0.01
_NEIGHBOURS = 10


class Case(NamedTuple):
    data: str
    features_name: str
    loss_name: str
    features: NDArray | sparse.csr_array
    losses: NDArray


#: Yields the weights for each of `_PENALTIES`.
Learner = Callable[[NDArray, NDArray], Iterator[NDArray]]


def sele(features: NDArray, losses: NDArray) -> Iterator[NDArray]:
    path = solve_path(features, losses / losses.mean(), _PENALTIES, tol=1e-3)
    return (solution.theta for solution in path)


def logistic(features: NDArray, losses: NDArray) -> Iterator[NDArray]:
    """A loss scaled to [0, 1] counts as that share of an error, and the rest of a success."""
    share, rows = losses / losses.max(), np.tile(np.arange(len(losses)), 2)
    weights, is_error = np.r_[share, 1 - share], np.arange(len(rows)) < len(losses)
    kept = weights > 0
    model = LogisticRegression(max_iter=300, warm_start=True)
    for penalty in _PENALTIES:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.set_params(C=1 / (penalty * share.sum()))
            model.fit(features[rows[kept]], is_error[kept], sample_weight=weights[kept])
        yield model.coef_[0].copy()


def least_squares(features: NDArray, losses: NDArray) -> Iterator[NDArray]:
    return (Ridge(penalty * len(losses)).fit(features, losses).coef_ for penalty in _PENALTIES)


def areas(case: Case, n_splits: int) -> NDArray:
    """Return the test AURC of SELE, logistic regression and least squares, for each split."""

    def area(weights: NDArray, rows: NDArray) -> float:
        return aurc(case.features[rows] @ weights, case.losses[rows])

    def tested(learner: Learner, seed: int) -> float:
        order = np.random.default_rng(seed).permutation(len(case.losses))
        training, validation, test = np.split(order, np.cumsum([_TRAINING_ROWS, _VALIDATION_ROWS]))
        candidates = learner(case.features[training], case.losses[training])
        return area(min(candidates, key=lambda weights: area(weights, validation)), test)

    learners = (sele, logistic, least_squares)
    return np.array([[tested(each, seed) for each in learners] for seed in range(n_splits)])


def verdict(ours: NDArray, theirs: NDArray) -> Row:
    """Return the mean ratio, its standard error, and what a paired t-test at 5 % says of it."""
    ratios = ours / theirs
    reach = max(stats.sem(ratios) * stats.t.ppf(0.975, len(ratios) - 1), _WORTHWHILE)
    word = "tie" if abs(ratios.mean() - 1) <= reach else "SELE" if ratios.mean() < 1 else "other"
    return {"ratio": ratios.mean(), "error": stats.sem(ratios), "winner": word}


def cases(data: Path) -> Iterator[Case]:
    for name in PAPER_SETS:
        yield from _classifier_cases(name, data)
    yield from _regressor_cases(data)
    for name, read in LOGS.items():
        log = read(data)
        if "certainty" not in log.inputs and len(log) > 2 * _TRAINING_ROWS:
            yield Case(name, "signals", "0/1", _signals(log), log.losses)
        if name == "banking77":
            columns = np.hstack([_signals(log)[:, :1], log.inputs["embeddings"]])
            yield Case(name, "doubt and embeddings", "0/1", _standardized(columns), log.losses)


def ratios(run: Run) -> Iterator[Row]:
    """SELE's test AURC over each rival's, on five splits."""
    for case in islice(cases(run.data), 1 if run.quick else None):
        ours, *others = areas(case, 2 if run.quick else 5).T
        row = {"data": case.data, "features": case.features_name, "loss": case.loss_name}
        for rival, theirs in zip(("logistic", "least squares"), others, strict=True):
            yield row | {"aurc": ours.mean(), "rival": rival} | verdict(ours, theirs)


def _classifier_cases(name: str, data: Path) -> Iterator[Case]:
    """A linear classifier, whose score has weights of its own for each predicted label."""
    X, y, seen = table_rows(name, data)
    model = LogisticRegression(max_iter=1000).fit(X[seen], y[seen])
    X, y = X[~seen], y[~seen]
    probabilities = model.predict_proba(X)
    choice, doubt = probabilities.argmax(axis=1), _outputs(_log(probabilities))[:, :1]
    columns = np.column_stack([X, _standardized(doubt), np.ones(len(X))])
    blocks = [columns * (choice == k)[:, None] for k in np.unique(choice)]
    features, kind = sparse.csr_array(np.hstack(blocks)), "inputs and doubt, per label"
    yield Case(name, kind, "0/1", features, 1.0 * (model.classes_[choice] != y))
    likelihood = (probabilities * (model.classes_ == y[:, None])).sum(axis=1)
    yield Case(name, kind, "log loss", features, -np.log(np.maximum(likelihood, 1e-9)))


def _regressor_cases(data: Path) -> Iterator[Case]:
    X, y, seen = table_rows("california_housing", data)
    X, y = np.clip(X, -4, 4), y / y.mean()
    errors = abs(Ridge().fit(X[seen], y[seen]).predict(X[~seen]) - y[~seen])
    for kind, features in (("inputs", X[~seen]), ("quadratic", quadratic_map(X[~seen]))):
        for loss, power in (("absolute error", 1), ("squared error", 2)):
            yield Case("california_housing", kind, loss, _standardized(features), errors**power)


def _signals(log: Log) -> NDArray:
    """The doubt, what else the outputs say, and what the model's examples say."""
    inputs = log.inputs
    logits = inputs["logits"].astype(float) if "logits" in inputs else _log(inputs["probabilities"])
    columns = [_outputs(logits)]
    if log.examples is not None:
        search = NearestNeighbors(n_neighbors=_NEIGHBOURS, metric="cosine").fit(log.examples[0])
        distances, nearest = search.kneighbors(inputs["embeddings"])
        votes = (log.examples[1][nearest] == logits.argmax(axis=1)[:, None]).sum(axis=1)
        columns += [special.logit((votes + 0.5) / (_NEIGHBOURS + 1)), distances[:, 0]]
    return _standardized(np.column_stack(columns))


def _outputs(logits: NDArray) -> NDArray:
    """The log-odds of an error, the runner-up's share of those odds, and the top logit."""
    ordered = np.sort(logits, axis=1)
    rest, top = special.logsumexp(ordered[:, :-1], axis=1), ordered[:, -1]
    return np.column_stack([np.maximum(rest - top, -15), ordered[:, -2] - rest, top])


def _log(probabilities: NDArray) -> NDArray:
    return np.log(np.maximum(probabilities.astype(float), 1e-18))


def _standardized(columns: NDArray) -> NDArray:
    return standardize(columns.astype(float), np.arange(len(columns)))


TABLES = {"ratios": ratios}
