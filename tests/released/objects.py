"""Builds the objects that users save, and asks them questions through public names.

Run as a script on a release, it saves each object with its answers into the working directory.
"""

import datetime
import importlib.util
import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse, special

import solver
from solver import selective

SINCE_0_2 = solver.__version__ != "0.1.0"
NETWORKS = ("mlp",) if importlib.util.find_spec("torch") else ()

N_ROWS = 120
RNG = np.random.default_rng(0)
X, X_NEW = RNG.normal(size=(2, N_ROWS, 3))
TARGETS = X[:, 0] + np.where(X[:, 1] > 0, 3.0, 0.01) * RNG.normal(size=N_ROWS)
CLASSES = np.where(TARGETS > 0, "yes", "no")
LOSSES = np.abs(TARGETS - X[:, 0])
LABELS = RNG.choice(["cat", "dog", "owl"], N_ROWS)
WEIGHTS = RNG.integers(0, 4, N_ROWS)
GROUPS = np.arange(N_ROWS) // 2
DAYS = np.array([datetime.date(2020, 1, 1 + row % 2) for row in range(N_ROWS)])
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


def fields(built, names):
    return {name: getattr(built, name) for name in names.split()}


def solutions():
    yield "plain", solver.solve(X, LOSSES, 0.1)
    yield "labelled", solver.solve(named(X), LOSSES, 0.1, predictions=LABELS)
    if SINCE_0_2:
        regularizer = {"penalty": [1, 2, 3], "l1": 0.01, "bounds": (0, [np.inf, 0.1, 1])}
        yield "regularized", solver.solve(X, LOSSES, 0.1, offset=X[:, 2], **regularizer)
        yield "shared", solver.solve(X, LOSSES, 0.1, predictions=DAYS, shared_weights=True)
        yield "stopped", solver.solve(X, LOSSES, 0.1, method="splitting", callback=stop)


def stop(progress):
    raise StopIteration


def ask_solution(solution):
    labels, inputs = solution.labels, {}
    if labels is not None:
        inputs["predictions"] = [*LABELS[1:], "unseen"] if "cat" in labels else DAYS
    answers = ask_result(solution) | fields(solution, "n_features feature_names labels")
    if SINCE_0_2:
        answers |= fields(solution, "has_offset shared_weights penalty l1 bounds")
        answers["weights"] = [solution.weights(label) for label in labels or [None]]
        inputs["offset"] = X_NEW[:, 2] if solution.has_offset else None
    return answers | {"uncertainty": solution.uncertainty(named(X_NEW), **inputs)}


def results():
    yield "minimize", solver.minimize(solver.SeleRisk(X, LOSSES), np.zeros(3), 0.1)


def ask_result(result):
    figures = "objective lower_bound gap n_iter"
    return fields(result, f"{figures} theta C converged") | {
        "status": result.status.value,
        "writeable": result.theta.flags.writeable,
        "history": [fields(step, f"{figures} n_planes seconds") for step in result.history],
    }


def rules():
    yield "randomized", selective.rule_for_coverage(np.round(X[:, 0]), 0.5)
    yield "certified", selective.rule_for_risk(X[:, 1], LOSSES > 1, 0.3, confidence=0.9)
    yield "rejecting", selective.Rule(-np.inf)
    if SINCE_0_2:
        guarantee = {"confidence": 0.9, "max_loss": 10, "groups": GROUPS}
        yield "grouped", selective.rule_for_risk(X[:, 1], LOSSES, 3, **guarantee)


def ask_rule(rule):
    scores = np.round(X_NEW[:, 0])
    answers = fields(rule, "threshold tie_probability") | {
        "probability": rule.acceptance_probability(scores),
        "accepted": rule.accept(scores, random_state=0),
        "equal": rule == selective.Rule(rule.threshold, rule.tie_probability),
    }
    if SINCE_0_2:
        answers["certificate"] = rule.certificate and ask_certificate(rule.certificate)
        answers["dict"] = rule.to_dict()
    return answers


def certificates():
    return ((name, rule.certificate) for name, rule in rules() if rule.certificate)


def ask_certificate(certificate):
    names = "risk confidence n_rows n_accepted observed_risk test min_loss max_loss grouped level"
    return fields(certificate, names)


def rule_sets():
    data = X[:, 1], LOSSES > 1
    yield "certified", selective.rules_for_risk(*data, 0.4, by=LABELS, confidence=0.8)
    yield "dated", selective.rules_for_risk(*data, 0.2, by=DAYS)
    with warnings.catch_warnings(action="ignore"):
        risks = {"cat": 0.5, "dog": 0.5, "owl": 0.02}
        yield "unmet", selective.rules_for_risk(*data, risks, by=LABELS, confidence=0.8)


def ask_rule_set(rule_set):
    by = LABELS if "cat" in rule_set.rules else DAYS
    return {
        "rules": {segment: ask_rule(rule) for segment, rule in rule_set.rules.items()},
        "rows_needed": dict(rule_set.rows_needed),
        "accepted": rule_set.accept(X_NEW[:, 1], by, random_state=0),
    }


def audits():
    rule, rule_set = dict(rules())["certified"], dict(rule_sets())["certified"]
    yield "alarmed", selective.audit(rule, X_NEW[:, 1] - 3, np.ones(N_ROWS))
    yield "unlabelled", selective.audit(selective.Rule(0.0), X_NEW[:, 1])
    yield "segments", selective.audit(rule_set, X[:, 1], LOSSES > 1, by=LABELS)


def ask_audit(audit):
    from matplotlib.figure import Figure

    from solver import plot

    names = "alarm alarm_row risk risk_interval confidence coverage coverage_alarm n_labelled"
    answers = fields(audit, names) | {"dict": audit.to_dict(), "prints": bool(str(audit))}
    if audit.risk is not None:  # Only its picture shows the risk over time.
        answers["course"] = plot.audit(audit, ax=Figure().subplots()).lines[0].get_xydata()
    return answers | {"segments": {name: its.to_dict() for name, its in audit.segments.items()}}


def comparisons():
    from solver.benchmark import Comparison

    yield "scores", selective.compare_scores({"a": X[:, 0], "b": X[:, 1]}, LOSSES)
    # Running `compare` would take seconds, and gives just these plain values.
    record = {"n_rows": 9, "n_pairs": 72, "contestant": "solve", "outcome": "converged"}
    record |= {"seconds": 0.1, "n_runs": 3, "n_iter": 4, "objective": 0.5, "lower_bound": 0.5}
    record |= dict.fromkeys(["modelling_seconds", "solver_seconds", "message"])
    settings = {"C": 0.1, "tol": 1e-8, "cap": 60.0, "n_features": 3}
    yield "cvxpy", Comparison(records=[record], disagreements=(), **settings)


def ask_comparison(comparison):
    answers = {"prints": bool(str(comparison))}
    if hasattr(comparison, "records"):
        return answers | fields(comparison, "records agrees disagreements C tol cap n_features")
    return answers | fields(comparison, "aurc confidence") | {"dict": comparison.to_dict()}


def curves():
    yield "plain", selective.risk_coverage_curve(X[:, 1], LOSSES)


def ask_curve(curve):
    return fields(curve, "coverage risk threshold")


def log(n_rows, seed):
    """A model's log, in which the embeddings and the features know more than the model does."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=n_rows)
    is_hard = rng.random(n_rows) < 0.3
    logits = np.eye(3)[labels] * np.where(is_hard, 0, 4)[:, None] + rng.normal(size=(n_rows, 3))
    logits *= np.where(is_hard, 4, 1)[:, None]
    classes = np.array(["cat", "dog", "owl"])
    gapped = np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(size=n_rows))
    return {
        "labels": classes[labels],
        "logits": logits,
        "probabilities": special.softmax(logits, axis=1),
        "certainty": special.softmax(logits, axis=1).max(axis=1),
        "predictions": classes[logits.argmax(axis=1)],
        "embeddings": 3 * np.eye(3, 5)[labels] + rng.normal(size=(n_rows, 5)),
        "features": pd.DataFrame({"size": gapped, "kind": np.where(is_hard, "hard", "easy")}),
        "by": rng.choice(["north", "south"], n_rows),
    }


# Each guard's class of score in 0.2.0, its labelled rows, its inputs, and its other options.
GUARDS = {
    "doubt": ("OwnDoubt", 400, "logits", {}),
    "certainty": ("OwnDoubt", 400, "certainty predictions", {"groups": np.arange(400) // 2}),
    "unmet": ("OwnDoubt", 10, "probabilities", {"risk": 0.01}),
    "coverage": ("OwnDoubt", 400, "probabilities", {"risk": None, "coverage": 0.7}),
    "cost": ("OwnDoubt", 400, "logits", {"risk": None, "cost": 0.3}),
    "by_prediction": ("OwnDoubt", 600, "logits", {"by": "prediction"}),
    "vote": ("FixedVote", 300, "logits embeddings examples", {"risk": 0.1}),
    "vote_certainty": (
        "FixedVote",
        300,
        "certainty predictions embeddings examples",
        {"risk": 0.1},
    ),
    "capped_vote": ("CappedVote", 200, "logits embeddings examples", {"risk": 0.05}),
    "features": ("Learned", 2000, "logits features", {"risk": 0.1}),
    "segments": ("Learned", 2000, "logits features by", {"risk": {"north": 0.1, "south": 0.12}}),
    "embeddings": ("Learned", 2000, "certainty predictions embeddings", {"risk": 0.1}),
    "everything": ("Learned", 2000, "logits embeddings features examples", {"risk": 0.1}),
    "regression": ("Learned", 2000, "certainty values embeddings features targets", {"risk": 0.1}),
    "no_doubt": ("Learned", 1000, "losses features", {"risk": 0.1}),
}


def logged(name, n_rows, seed):
    """Return a guard's inputs, and the truth."""
    rows, kinds = log(n_rows, seed), GUARDS[name][2].split()
    inputs = {kind: rows[kind] for kind in kinds if kind in rows}
    if "values" in kinds:
        inputs["predictions"] = rows["embeddings"][:, 0]
    if "values" in kinds or "losses" in kinds:
        return inputs, {"losses": (rows["labels"] != rows["predictions"]) * rows["certainty"]}
    return inputs, {"labels": rows["labels"]}


def guards():
    from solver.guard import Guard

    examples = log(300, seed=1)
    for name, (score, n_rows, kinds, changes) in GUARDS.items():
        inputs, truth = logged(name, n_rows, seed=0)
        options = {"risk": 0.25} | ({"max_loss": 1} if "losses" in truth else {}) | changes
        if inputs.keys() & {"logits", "probabilities"}:
            options["classes"] = ["cat", "dog", "owl"]
        if "examples" in kinds or "targets" in kinds:
            said = examples["labels"] if "examples" in kinds else examples["embeddings"][:, 0]
            options["examples"] = examples["embeddings"], said
        with warnings.catch_warnings(action="ignore"):
            guard = Guard.fit(**inputs, **truth, **options)
        assert score.encode() in pickle.dumps(guard), f"{name} would pin nothing of {score}"
        yield name, guard


def ask_guard(guard, name):
    inputs, truth = logged(name, 100, seed=2)
    groups = np.arange(100) if "groups" in GUARDS[name][3] else None
    audit = guard.audit(**inputs, **truth, groups=groups)
    figures = "target value n_rows mean_loss coverage baseline_coverage labels_needed notes rule"
    return ask_decision(guard.decide(**inputs)) | {
        "rule": guard.rule.to_dict(),
        "audit": fields(audit, "n_rows n_labelled coverage risk"),
        "figures": {figure: guard.to_dict()[figure] for figure in figures.split()},
        "guaranteed": "Guaranteed" in str(guard),
    }


def decisions():
    name, guard = next(guards())
    yield name, guard.decide(**logged(name, 10, seed=2)[0])


def ask_decision(decision):
    return fields(decision, "predictions uncertainty accepted")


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
    if SINCE_0_2:
        extended = {"offset": X[:, 2], "shared_weights": True, **rich}
        yield "extended", solver.SeleRisk(X.astype(np.float32), LOSSES, **extended)
        yield "dask_extended", solver.SeleRisk(chunked(X), LOSSES, **extended, parts="chunks")


def ask_risk(risk):
    theta = np.cos(np.arange(risk.dimension))
    return {"at zero": np.hstack(risk(0 * theta)), "elsewhere": np.hstack(risk(theta))}


def train_briefly():
    """Fewer trees and steps change nothing in the form of what is saved. Only releases run this."""
    from solver.estimators import _forest

    setattr(_forest, "_ROUNDS" if SINCE_0_2 else "_GROUPS", 6)
    if NETWORKS:
        from solver.estimators import _mlp

        _mlp._MAX_STEPS, _mlp._WARM_UP_STEPS = 5, 1


def estimators():
    from sklearn.compose import make_column_transformer
    from sklearn.frozen import FrozenEstimator
    from sklearn.linear_model import BayesianRidge, LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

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
    if not SINCE_0_2:
        return
    rich = {"groups": GROUPS, "sample_weight": WEIGHTS + 1}
    yield (
        "ranker_certainty",
        UncertaintyRanker(**options).fit(X, LOSSES, certainty=-X[:, 1], **rich),
    )
    # With so few errors, "auto" picks a single column.
    rare = (X[:, 1] > np.sort(X[:, 1])[-15]).astype(float)
    yield "ranker_column", UncertaintyRanker(random_state=0).fit(X, rare, LABELS)
    model = make_pipeline(
        make_column_transformer((OneHotEncoder(), ["kind"]), ("passthrough", ["a", "b"])),
        LogisticRegression(),
    )
    classifier = SelectiveClassifier(model, risk=0.6, confidence=0.5, cv=2, **options)
    yield "classifier_mixed", classifier.fit(mixed(X), CLASSES, groups=GROUPS)
    regressor = SelectiveRegressor(BayesianRidge(), risk=1.0, cv=2, **options)
    yield "regressor_weighted", regressor.fit(X, TARGETS, **rich)


def ask_estimator(fitted, name):
    from sklearn.base import clone, is_classifier

    rows = {3: X_NEW, 5: mixed(X_NEW), 73: wide(X_NEW)}[fitted.n_features_in_]
    assert fitted.score_model_ == fitted.score_model, "a fallback would pin nothing of this score"
    answers = fields(fitted, "score_model_ alpha_ validation_aurc_ baseline_aurc_")
    answers["clone"] = type(clone(fitted)).__name__
    if not hasattr(fitted, "accept"):
        said = {"certainty": -X_NEW[:, 1]} if "certainty" in name else {"predictions": LABELS}
        return answers | {"uncertainty": fitted.predict(rows, **said)}
    y = CLASSES if is_classifier(fitted) else TARGETS
    answers |= {
        "predictions": fitted.predict(rows),
        "uncertainty": fitted.uncertainty(rows),
        "accepted": fitted.accept(rows),
        "losses": fitted.losses(rows, y),
        "rule": fitted.rule_ and ask_rule(fitted.rule_),
    }
    if is_classifier(fitted):
        answers |= {"classes": fitted.classes_, "probabilities": fitted.predict_proba(rows)}
    fitted.set_params(risk=None, confidence=None, cost=None, coverage=0.5).calibrate(rows, y)
    return answers | {"recalibrated": fitted.rule_.threshold}


def references():
    """Searches and boosted models pickle our scorers, objectives and loss modules by name."""
    modules = ["selective", "estimators", "integrations.boosting"]
    modules += ["guard", "benchmark"] if SINCE_0_2 else []
    if NETWORKS:
        modules.append("integrations.torch")
        yield "loss_module", importlib.import_module("solver.integrations.torch").SeleLoss()
    for module in (solver, *(importlib.import_module(f"solver.{name}") for name in modules)):
        yield from ((name, getattr(module, name)) for name in module.__all__)


def ask_reference(found):
    return {"name": getattr(found, "__qualname__", None) or repr(found)}


KINDS = {
    "solution": (solutions, ask_solution),
    "result": (results, ask_result),
    "risk": (risks, ask_risk),
    "rule": (rules, ask_rule),
    "certificate": (certificates, ask_certificate),
    "rule_set": (rule_sets, ask_rule_set),
    "audit": (audits, ask_audit),
    "comparison": (comparisons, ask_comparison),
    "curve": (curves, ask_curve),
    "guard": (guards, ask_guard),
    "decision": (decisions, ask_decision),
    "estimator": (estimators, ask_estimator),
    "reference": (references, ask_reference),
}


def ask(kind, name, built):
    """Return the answers as plain values, which name no class of ours."""
    question = KINDS[kind][1]
    return question(built, name) if kind in ("guard", "estimator") else question(built)


def save_all(kind):
    for name, built in KINDS[kind][0]():
        Path(f"{kind}-{name}.pickle").write_bytes(pickle.dumps(built))
        if kind in ("solution", "rule", "rule_set", "guard"):
            built.save(f"{kind}-{name}.saved")
        Path(f"{kind}-{name}.answers").write_bytes(pickle.dumps(ask(kind, name, built)))


if __name__ == "__main__":
    assert Path(solver.__file__).resolve().is_relative_to(Path.cwd()), "this is not the release"
    for kind in sys.argv[1:]:
        save_all(kind)
