"""Where the SELE loss beats logistic regression or least squares on the same features.

    python -m benchmarks.sele_or_logistic --data DIR

Each learner chooses its regularization by the AURC of the same validation rows, from grids of
the same span. Figures are test AURC, over random splits of the same rows.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from benchmarks.datasets import PAPER_SETS
from benchmarks.guard.logs import LOGS, Log, table_rows
from benchmarks.protocol import quadratic_map, standardize
from solver import solve_path
from solver._learning.neighbours import store
from solver._learning.signals import opinion_from_logits, opinion_from_probabilities
from solver.selective import aurc

_TRAINING_ROWS, _VALIDATION_ROWS = 2000, 1000
# For a mean over the rows, with losses of mean 1.
_PENALTIES = 10.0 ** np.arange(1.0, -4.1, -1.0)
# A difference below this share is a tie, however steady it is.
_WORTHWHILE = 0.01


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


def verdict(ours: NDArray, theirs: NDArray) -> str:
    """Return the mean ratio, and what a paired t-test at 5 % says of it."""
    ratios = ours / theirs
    reach = max(stats.sem(ratios) * stats.t.ppf(0.975, len(ratios) - 1), _WORTHWHILE)
    word = "tie" if abs(ratios.mean() - 1) <= reach else "SELE" if ratios.mean() < 1 else "other"
    return f"{ratios.mean():.2f} ± {stats.sem(ratios):.2f}, {word}"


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


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--splits", type=int, choices=range(2, 101), default=5, metavar="N")
    args = parser.parse_args(argv)
    print("| data | features | loss | SELE's AURC | over logistic | over least squares |")
    print("|---|---|---|--:|---|---|")
    for case in cases(args.data):
        ours, *others = areas(case, args.splits).T
        cells = [*case[:3], f"{ours.mean():.3g}", *(verdict(ours, each) for each in others)]
        print(f"| {' | '.join(cells)} |", flush=True)


def _classifier_cases(name: str, data: Path) -> Iterator[Case]:
    """A linear classifier, whose score has weights of its own for each predicted label."""
    X, y, seen = table_rows(name, data)
    model = LogisticRegression(max_iter=1000).fit(X[seen], y[seen])
    X, y = X[~seen], y[~seen]
    probabilities = model.predict_proba(X)
    opinion = opinion_from_probabilities(probabilities)
    columns = np.column_stack([X, _standardized(opinion.doubt[:, None]), np.ones(len(X))])
    blocks = [columns * (opinion.choice == k)[:, None] for k in np.unique(opinion.choice)]
    features, kind = sparse.csr_array(np.hstack(blocks)), "inputs and doubt, per label"
    yield Case(name, kind, "0/1", features, 1.0 * (model.classes_[opinion.choice] != y))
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
    has_logits = "logits" in log.inputs
    outputs = log.inputs["logits" if has_logits else "probabilities"].astype(float)
    opinion = (opinion_from_logits if has_logits else opinion_from_probabilities)(outputs)
    columns = [np.maximum(opinion.doubt, -15), opinion.rivals, opinion.top_logit]
    if log.examples is not None:
        neighbours = store(*log.examples, None, np.random.default_rng(0))
        columns.append(neighbours.signals(log.inputs["embeddings"], opinion.choice))
    return _standardized(np.column_stack(columns))


def _standardized(columns: NDArray) -> NDArray:
    return standardize(columns.astype(float), np.arange(len(columns)))


if __name__ == "__main__":
    main()
