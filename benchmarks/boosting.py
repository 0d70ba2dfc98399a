"""Compare boosters trained on the SELE loss and on log-loss, by held-out AURC.

Each booster learns where a logistic regression errs, from the features, the predicted label and
its probability. Both objectives get the same rows and the library's default settings.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import lightgbm
import numpy as np
import xgboost
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from benchmarks import Row, Run
from benchmarks.datasets import load
from benchmarks.protocol import split_rows, standardize
from solver.integrations.boosting import lightgbm_aurc, sele_objective, xgboost_aurc
from solver.selective import aurc

MAX_PORTION_ROWS = 30_000
DEFAULT_ROUNDS, MAX_ROUNDS, PATIENCE = 100, 1000, 100


class Rows(NamedTuple):
    """A booster's features, the last being the classifier's confidence, and the 0/1 losses."""

    features: NDArray[np.float64]
    losses: NDArray[np.float64]


# The scores of some features after a number of rounds, and the round with the best validation AURC.
Fitted = tuple[Callable[[NDArray[np.float64], int], NDArray], int]


def prepare(name: str, X: NDArray, y: NDArray, seed: int) -> list[Rows]:
    """Return a booster's training, validation and test rows, none seen by the classifier."""
    portions = split_rows(name, y, seed)
    X = standardize(X, portions.classifier_train)
    train = portions.classifier_train[:MAX_PORTION_ROWS]
    classifier = LogisticRegression(tol=1e-3, max_iter=1000).fit(X[train], y[train])

    def describe(rows: NDArray[np.intp]) -> Rows:
        predictions = classifier.predict(X[rows])
        confidence = classifier.predict_proba(X[rows]).max(axis=1)
        losses = (predictions != y[rows]).astype(np.float64)
        return Rows(np.column_stack([X[rows], predictions, confidence]), losses)

    validation = portions.score_validation[: len(portions.score_train) // 3]
    return [
        describe(portions.score_train),
        describe(validation),
        describe(portions.test[:MAX_PORTION_ROWS]),
    ]


def fit_lightgbm(objective: Any, training: Rows, validation: Rows) -> Fitted:
    booster = lightgbm.train(
        {"objective": objective, "metric": "None", "verbose": -1},
        lightgbm.Dataset(*training),
        MAX_ROUNDS,
        valid_sets=[lightgbm.Dataset(*validation)],
        feval=lightgbm_aurc,
        callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
        keep_training_booster=True,
    )
    return lambda X, rounds: booster.predict(X, num_iteration=rounds), booster.best_iteration


def fit_xgboost(objective: Any, training: Rows, validation: Rows) -> Fitted:
    model = xgboost.XGBRegressor(
        objective=objective,
        eval_metric=xgboost_aurc,
        n_estimators=MAX_ROUNDS,
        early_stopping_rounds=PATIENCE,
    )
    model.fit(*training, eval_set=[validation], verbose=False)
    return lambda X, rounds: model.predict(X, iteration_range=(0, rounds)), model.best_iteration + 1


BOOSTERS = {
    "LightGBM": (fit_lightgbm, "binary"),
    "XGBoost": (fit_xgboost, "binary:logistic"),
}


def held_out_aurcs(library: str, training: Rows, validation: Rows, test: Rows) -> list[float]:
    """Return the AURCs of one row of the table, in the order of its columns."""
    fit, log_loss = BOOSTERS[library]
    fits = [fit(objective, training, validation) for objective in (sele_objective, log_loss)]
    scores = [-test.features[:, -1]]
    scores += [predict(test.features, DEFAULT_ROUNDS) for predict, _ in fits]
    scores += [predict(test.features, best_round) for predict, best_round in fits]
    return [aurc(score, test.losses) for score in scores]


def areas(run: Run) -> Iterator[Row]:
    """Held-out AURC x 100, as the mean and standard deviation over five splits."""
    scores = ("confidence", "sele", "log_loss", "sele_stopped", "log_loss_stopped")
    for name in ["letter"] if run.quick else ["letter", "covtype"]:
        X, y = load(name, run.data)
        splits = [prepare(name, X, y, seed) for seed in range(1 if run.quick else 5)]
        for library in BOOSTERS:
            found = 100 * np.array([held_out_aurcs(library, *rows) for rows in splits])
            row = {"data": name, "booster": library}
            for score, column in zip(scores, found.T, strict=True):
                row |= {score: column.mean(), f"{score}_std": column.std()}
            yield row


TABLES = {"areas": areas}
