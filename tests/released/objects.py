"""Builds the objects that users save, and asks them questions. Uses only the API of 0.1.

Run as a script on a release, it saves each object with its answers into the working directory.
"""

import dataclasses
import importlib.util
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import solver
from solver import selective

N_ROWS = 120
RNG = np.random.default_rng(0)
X, X_NEW = RNG.normal(size=(2, N_ROWS, 3))
TARGETS = X[:, 0] + np.where(X[:, 1] > 0, 3.0, 0.01) * RNG.normal(size=N_ROWS)
CLASSES = np.where(TARGETS > 0, "yes", "no")
LOSSES = np.abs(TARGETS - X[:, 0])
LABELS = RNG.choice(["cat", "dog", "owl"], N_ROWS)
WEIGHTS = RNG.integers(0, 4, N_ROWS)
# A chunk without weight, which alone has one of the labels.
IS_SECOND_CHUNK = np.arange(N_ROWS) // 40 == 1


def named(rows):
    return pd.DataFrame(rows, columns=["a", "b", "c"])


def mixed(rows):
    """Numbers with gaps, categories and free text: each kind of column has its own encoder."""
    table = named(rows).assign(c=np.where(rows[:, 2] > 1, np.nan, rows[:, 2]))
    texts = [f"ticket {row % 50} is {'odd' if b > 0 else 'plain'}" for row, b in enumerate(table.b)]
    return table.assign(kind=LABELS, text=texts)


def wide(rows):
    return sparse.hstack([sparse.csr_array(rows), sparse.eye_array(N_ROWS, 70)], format="csr")


def chunked(rows):
    import dask.array

    return dask.array.from_array(rows, chunks=(40, -1), asarray=False)


def solutions():
    yield "plain", solver.solve(X, LOSSES, 0.1)
    yield "labelled", solver.solve(named(X), LOSSES, 0.1, predictions=LABELS)


def ask_solution(solution):
    predictions = None if solution.labels is None else [*LABELS[1:], "unseen"]
    return ask_result(solution) | {
        "uncertainty": solution.uncertainty(named(X_NEW), predictions),
        "layout": repr((solution.n_features, solution.feature_names, solution.labels)),
    }


def results():
    yield "minimize", solver.minimize(solver.SeleRisk(X, LOSSES), np.zeros(3), 0.1)


def ask_result(result):
    fields = ("objective", "lower_bound", "gap", "n_iter")
    return {
        "theta": result.theta,
        "certificate": [getattr(result, name) for name in (*fields, "C")],
        "flags": repr((result.status.value, result.converged, result.theta.flags.writeable)),
        "history": [
            [getattr(progress, name) for name in (*fields, "n_planes", "seconds")]
            for progress in result.history
        ],
    }


def rules():
    yield "randomized", selective.rule_for_coverage(np.round(X[:, 0]), 0.5)
    yield "certified", selective.rule_for_risk(X[:, 1], LOSSES > 1, 0.3, confidence=0.9)
    yield "rejecting", selective.Rule(-np.inf)


def ask_rule(rule):
    scores = np.round(X_NEW[:, 0])
    return {
        "fields": [rule.threshold, rule.tie_probability],
        "probability": rule.acceptance_probability(scores),
        "accepted": rule.accept(scores, random_state=0),
        "equal": rule == selective.Rule(rule.threshold, rule.tie_probability),
        "replaced": dataclasses.replace(rule, threshold=1.0).threshold,
    }


def curves():
    yield "plain", selective.risk_coverage_curve(X[:, 1], LOSSES)


def ask_curve(curve):
    return curve._asdict()


def risks():
    rich = {"predictions": LABELS, "sample_weight": WEIGHTS}
    gapped = {
        "predictions": np.where(IS_SECOND_CHUNK, "elk", LABELS),
        "sample_weight": np.where(IS_SECOND_CHUNK, 0, WEIGHTS),
    }
    csr = sparse.csr_array(X * (X > 0))
    yield "plain", solver.SeleRisk(X, LOSSES)
    yield "rich", solver.SeleRisk(named(X), LOSSES, **rich, parts=3, n_threads=1)
    yield "sparse", solver.SeleRisk(csr, LOSSES, **rich, parts=CLASSES)
    yield "dask", solver.SeleRisk(chunked(X), LOSSES, **rich, parts=3)
    yield "dask_chunks", solver.SeleRisk(chunked(X), LOSSES, parts="chunks")
    yield "dask_gapped", solver.SeleRisk(chunked(csr), LOSSES, **gapped, parts="chunks")


def ask_risk(risk):
    theta = np.cos(np.arange(risk.dimension))
    return {"at zero": np.hstack(risk(0 * theta)), "elsewhere": np.hstack(risk(theta))}


def train_briefly():
    """Fewer trees and steps change nothing in the form of what is saved."""
    from solver.estimators import _forest

    _forest._GROUPS = 6
    if NETWORKS:
        from solver.estimators import _mlp

        _mlp._MAX_STEPS, _mlp._WARM_UP_STEPS = 5, 1


def estimators():
    from sklearn.frozen import FrozenEstimator
    from sklearn.linear_model import BayesianRidge, LogisticRegression

    from solver.estimators import SelectiveClassifier, SelectiveRegressor, UncertaintyRanker

    train_briefly()
    frozen = FrozenEstimator(LogisticRegression().fit(X, np.where(X[:, 0] > 0, "yes", "no")))
    costs = [[0, 1], [2, 0]]
    for score_model in ("baseline", "linear", "quadratic", "auto", *NETWORKS):
        options = {"score_model": score_model, "alpha": 0.1, "random_state": 0}
        # Without a target, "auto" learns from all rows, and it needs their errors.
        target = {} if score_model == "auto" else {"risk": 0.6, "confidence": 0.5}
        classifier = SelectiveClassifier(frozen, loss=costs, **target, **options)
        yield f"classifier_{score_model}", classifier.fit(X, CLASSES)
        regressor = SelectiveRegressor(BayesianRidge(), coverage=0.7, cv=2, **options)
        yield f"regressor_{score_model}", regressor.fit(X, TARGETS)
        yield f"ranker_{score_model}", UncertaintyRanker(**options).fit(X, LOSSES, LABELS)
    options = {"score_model": "linear", "alpha": 0.1, "random_state": 0}
    classifier = SelectiveClassifier(LogisticRegression(), cost=0.3, cv=2, **options)
    yield "classifier_cross_fitted", classifier.fit(X, CLASSES)
    regressor = SelectiveRegressor(BayesianRidge(), loss="squared_error", cv=2, **options)
    yield "regressor_squared", regressor.fit(X, TARGETS)
    yield "ranker_mixed", UncertaintyRanker(**options).fit(mixed(X), LOSSES, LABELS)
    yield "ranker_wide", UncertaintyRanker(**options).fit(wide(X), LOSSES, LABELS)


def ask_estimator(fitted):
    from sklearn.base import clone, is_classifier

    rows = {3: X_NEW, 5: mixed(X_NEW), 73: wide(X_NEW)}[fitted.n_features_in_]
    assert fitted.score_model_ == fitted.score_model, "a fallback would pin nothing of this score"
    answers = {
        "report": repr((fitted.score_model_, fitted.alpha_, type(clone(fitted)).__name__)),
        "areas": [fitted.validation_aurc_, fitted.baseline_aurc_],
    }
    if not hasattr(fitted, "accept"):
        return answers | {"uncertainty": fitted.predict(rows, LABELS)}
    y = CLASSES if is_classifier(fitted) else TARGETS
    answers |= {
        "predictions": fitted.predict(rows),
        "uncertainty": fitted.uncertainty(rows),
        "accepted": fitted.accept(rows),
        "losses": fitted.losses(rows, y),
    }
    if is_classifier(fitted):
        answers |= {"classes": fitted.classes_, "probabilities": fitted.predict_proba(rows)}
    fitted.set_params(risk=None, confidence=None, cost=None, coverage=0.5).calibrate(rows, y)
    return answers | {"recalibrated": fitted.rule_.threshold}


def references():
    """Searches and boosted models pickle our scorers, objectives and loss modules by name."""
    modules = ["selective", "estimators", "integrations.boosting"]
    if NETWORKS:
        modules.append("integrations.torch")
        yield "loss_module", importlib.import_module("solver.integrations.torch").SeleLoss()
    for module in (solver, *(importlib.import_module(f"solver.{name}") for name in modules)):
        yield from ((name, getattr(module, name)) for name in module.__all__)


def ask_reference(found):
    return {"name": getattr(found, "__qualname__", None) or repr(found)}


NETWORKS = ("mlp",) if importlib.util.find_spec("torch") else ()
KINDS = {
    "solution": (solutions, ask_solution),
    "result": (results, ask_result),
    "rule": (rules, ask_rule),
    "curve": (curves, ask_curve),
    "risk": (risks, ask_risk),
    "estimator": (estimators, ask_estimator),
    "reference": (references, ask_reference),
}


def save_all(kind):
    build, ask = KINDS[kind]
    for name, built in build():
        Path(f"{kind}-{name}.pickle").write_bytes(pickle.dumps(built))
        if kind in ("solution", "rule"):
            built.save(f"{kind}-{name}.json")
        Path(f"{kind}-{name}.answers").write_bytes(pickle.dumps(ask(built)))


if __name__ == "__main__":
    assert Path(solver.__file__).resolve().is_relative_to(Path.cwd()), "this is not the release"
    for kind in sys.argv[1:]:
        save_all(kind)
