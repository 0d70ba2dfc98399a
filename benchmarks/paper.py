"""The experiment of Franc and Prusa (ICML 2019), described in docs/paper.md."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import solver
from benchmarks import Row, Run
from benchmarks.datasets import PAPER_SETS, load
from benchmarks.protocol import quadratic_map, split_rows, standardize
from solver.estimators import SelectiveClassifier
from solver.selective import aurc, order_loss, risk_at_coverage

_C_GRID = (0.1, 1.0, 10.0, 100.0)  # scikit-learn's C: larger regularizes less
_MAX_ROWS = 40_000
# LIBLINEAR's Crammer-Singer solver ignores max_iter, and its passes grow in proportion to C.
_MAX_SVM_C_TIMES_ROWS = 35_000
_PARTS = 5
_TOL = 0.01
_C_TIMES_PART_ROWS = (1000, 100, 10, 1)
# The quadratic map of all of covtype's test rows would take 2 GB.
_BLOCK_ROWS = 4096

# The authors' slides, x 100: the best feature map, the baseline's AURC, the map's AURC with its
# standard deviation over splits, and the classifier's error rate.
PUBLISHED = {
    ("avila", "LR"): ("mlp", 27.2, 17.3, 0.4, 43.7),
    ("avila", "SVM"): ("mlp", 31.7, 16.9, 0.7, 43.3),
    ("codrna", "LR"): ("mlp", 0.9, 0.4, 0.0, 4.8),
    ("codrna", "SVM"): ("mlp", 0.9, 0.4, 0.0, 4.8),
    ("covtype", "LR"): ("mlp", 16.5, 10.0, 0.1, 27.6),
    ("covtype", "SVM"): ("mlp", 25.7, 9.8, 0.1, 27.4),
    ("ijcnn1", "LR"): ("mlp", 1.3, 0.3, 0.0, 7.5),
    ("ijcnn1", "SVM"): ("mlp", 1.4, 0.4, 0.0, 7.6),
    ("letter", "LR"): ("quadratic", 7.4, 4.1, 0.1, 23.3),
    ("letter", "SVM"): ("quadratic", 10.2, 3.9, 0.3, 22.1),
    ("pendigits", "LR"): ("quadratic", 0.7, 0.7, 0.1, 5.3),
    ("pendigits", "SVM"): ("quadratic", 2.8, 0.8, 0.1, 4.9),
}

Array = NDArray[np.float64]
Score = Callable[[Array], Array]
Classifier = LogisticRegression | LinearSVC


class Rows(NamedTuple):
    """Standardized features and true labels."""

    X: NDArray[np.float64]
    y: NDArray[np.int64]

    def losses(self, classifier: Classifier) -> NDArray[np.float64]:
        """Return the classifier's 0/1 loss on each row."""
        return (classifier.predict(self.X) != self.y).astype(np.float64)


class Task(NamedTuple):
    """All that a method may learn from. The test rows are not part of it."""

    classifier: Classifier
    train: Rows
    validation: Rows
    seed: int

    def pooled(self) -> Rows:
        """Return both portions as one, for a method that validates in its own way."""
        return Rows(*map(np.concatenate, zip(self.train, self.validation, strict=True)))


def prepare_trial(name: str, X: NDArray, y: NDArray, kind: str, split: int) -> tuple[Task, Rows]:
    """Return the task and the test rows of one split."""
    portions = split_rows(name, y, seed=split)
    X = standardize(X, portions.classifier_train)

    def take(rows: NDArray[np.intp]) -> Rows:
        return Rows(X[rows], y[rows])

    classifier = fit_classifier(
        kind, take(portions.classifier_train), take(portions.classifier_validation)
    )
    # On codrna and covtype the validation portion is 4 and 10 times the training portion. A method
    # that pools the two would beat the paper by its rows alone, so all sets get the usual 3 to 1.
    validation = portions.score_validation[: len(portions.score_train) // 3]
    task = Task(classifier, take(portions.score_train), take(validation), seed=split)
    return task, take(portions.test)


def fit_classifier(kind: str, train: Rows, validation: Rows) -> Classifier:
    """Return the classifier of this kind with the least validation error."""
    X, y = train.X[:_MAX_ROWS], train.y[:_MAX_ROWS]
    grid = [C for C in _C_GRID if kind == "LR" or C * len(y) <= _MAX_SVM_C_TIMES_ROWS]
    candidates = (_unfitted(kind, C).fit(X, y) for C in grid)
    return min(candidates, key=lambda classifier: validation.losses(classifier).mean())


def own_uncertainty(classifier: Classifier, X: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the paper's baseline: "plugin" for LR, and "maxscore" for the SVM."""
    if isinstance(classifier, LogisticRegression):
        return 1 - classifier.predict_proba(X).max(axis=1)
    scores = classifier.decision_function(X)
    return -(np.abs(scores) if scores.ndim == 1 else scores.max(axis=1))


def _unfitted(kind: str, C: float) -> Classifier:
    if kind == "LR":
        model = LogisticRegression(max_iter=5_000)
        # scikit-learn 1.10 replaces C by its inverse.
        return model.set_params(**({"alpha": 1 / C} if "alpha" in model.get_params() else {"C": C}))
    # LIBLINEAR's own tolerance and pass limit; here max_iter only decides when to warn.
    return LinearSVC(C=C, multi_class="crammer_singer", tol=0.1, max_iter=100_000, random_state=0)


def _baseline(task: Task) -> Score:
    return partial(own_uncertainty, task.classifier)


def _papers_solve(feature_map: Callable[[Array], Array], task: Task) -> Score:
    """Solve as the paper did, and keep the C with the least validation order loss."""
    classifier, train, validation = task.classifier, task.train, task.validation
    scaler = StandardScaler().fit(train.X)

    def features(X: Array) -> Array:
        return feature_map(scaler.transform(X))

    solutions = solver.solve_path(
        features(train.X),
        train.losses(classifier),
        [scaled * _PARTS / len(train.y) for scaled in _C_TIMES_PART_ROWS],
        predictions=classifier.predict(train.X),
        parts=_PARTS,
        random_state=task.seed,
        tol=_TOL,
    )

    def score(solution: solver.Solution, X: Array) -> Array:
        blocks = np.split(X, range(_BLOCK_ROWS, len(X), _BLOCK_ROWS))
        scores = [solution.uncertainty(features(b), classifier.predict(b)) for b in blocks]
        return np.concatenate(scores)

    losses = validation.losses(classifier)
    return partial(score, min(solutions, key=lambda s: order_loss(score(s, validation.X), losses)))


def _selective_classifier(score_model: str, task: Task) -> Score:
    model = SelectiveClassifier(
        FrozenEstimator(task.classifier), score_model=score_model, random_state=task.seed
    )
    return model.fit(*task.pooled()).uncertainty


def _boosted_errors(task: Task) -> Score:
    """Classify the errors from the features, the classifier's confidence and its prediction."""
    classifier, rows = task.classifier, task.pooled()

    def inputs(X: Array) -> Array:
        return np.column_stack([classifier.predict(X), own_uncertainty(classifier, X), X])

    model = HistGradientBoostingClassifier(
        max_iter=500, early_stopping=True, categorical_features=[0], random_state=task.seed
    )
    model.fit(inputs(rows.X), rows.losses(classifier))
    return lambda X: model.decision_function(inputs(X))


METHODS: dict[str, Callable[[Task], Score]] = {
    "baseline": _baseline,
    "linear": partial(_papers_solve, np.asarray),
    "quadratic": partial(_papers_solve, quadratic_map),
    "mlp": partial(_selective_classifier, "mlp"),
    "auto": partial(_selective_classifier, "auto"),
    "boosted": _boosted_errors,
}


def results(run: Run) -> Iterator[Row]:
    """Figures on the test rows, x 100, over five splits. The floor ranks by the true losses."""
    cases = [("letter", "LR")] if run.quick else product(PAPER_SETS, ("LR", "SVM"))
    methods = [method for method in METHODS if method != "mlp" or not run.quick]
    for name, kind in cases:
        X, y = load(name, run.data)
        found: dict[str, list[tuple[float, float, float]]] = {}
        for split in range(2 if run.quick else 5):
            task, test = prepare_trial(name, X, y, kind, split)
            losses = test.losses(task.classifier)
            scores = {method: METHODS[method](task)(test.X) for method in methods}
            for method, score in (scores | {"floor": losses}).items():
                figures = aurc(score, losses), risk_at_coverage(score, losses, 0.9), losses.mean()
                found.setdefault(method, []).append(figures)
        for method, figures in found.items():
            areas, at_90, errors = 100 * np.transpose(figures)
            row = {"data": name, "classifier": kind, "method": method, "aurc": areas.mean()}
            risks = {"risk_at_90": at_90.mean(), "error_rate": errors.mean()}
            yield row | {"aurc_std": areas.std(ddof=1)} | risks


def summary(tables: dict[str, pd.DataFrame]) -> Iterator[Row]:
    """Our figures beside the paper's, and the checks that fail."""
    if "results" not in tables:
        return
    for (name, kind), rows in tables["results"].groupby(["data", "classifier"]):
        best_map, baseline, best, std, error_rate = PUBLISHED[name, kind]
        ours = dict(zip(rows.method, rows.aurc.round(2), strict=True))
        checks = {
            "baseline": abs(ours["baseline"] - baseline) <= 1,
            "error rate": abs(rows.error_rate.mean() - error_rate) <= 1,
            "same map": ours[best_map] <= best + max(0.1 * best, 2 * std, 0.1 * (best < 1)),
            # Where the one printed digit is too coarse, being equal to that digit will do.
            "auto": ours["auto"] < best if best > 0.5 else round(ours["auto"], 1) <= best,
        }
        paper = {"paper's baseline": baseline, "paper's best": f"{best} ({best_map})"}
        failed = ", ".join(check for check, passes in checks.items() if not passes)
        yield {"data": f"{name} {kind}"} | paper | ours | {"failed checks": failed}


TABLES = {"results": results}
