"""scikit-learn's conventions: its own checks, pipelines, searches and saved models."""

import pickle
import subprocess
import sys

import joblib
import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from solver.estimators import (
    SelectiveClassifier,
    SelectiveRegressor,
    UncertaintyRanker,
    neg_aurc_scorer,
)
from solver.selective import aurc
from tests.estimators.problems import frozen_logistic, noisy_region, uneven_noise


# The checks' data sets are tiny, and often free of errors.
@pytest.mark.filterwarnings("ignore::solver.estimators.FallbackWarning")
@pytest.mark.filterwarnings("ignore::solver.selective.UnmetTargetWarning")
@parametrize_with_checks(
    [
        SelectiveClassifier(LogisticRegression(), cv=2),
        SelectiveClassifier(GaussianNB(), score_model="linear", alpha=0.1, coverage=0.8, cv=2),
        SelectiveRegressor(Ridge(), cv=2),
        UncertaintyRanker(),
    ],
    expected_failed_checks=lambda estimator: (
        {"check_sample_weight_equivalence_on_dense_data": "a target's split can part the repeats"}
        if getattr(estimator, "coverage", None)
        else {}
    ),
)
def test_estimator_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # Or else the array API checks are skipped.
    check(estimator)


def test_grid_search_prefers_the_score_that_finds_the_errors():
    model = make_pipeline(StandardScaler(), LogisticRegression())
    grid = {"score_model": ["baseline", "linear"], "estimator__logisticregression__tol": [1e-3]}
    selective = SelectiveClassifier(model, alpha=0.01, cv=2, random_state=0)
    search = GridSearchCV(selective, grid, scoring=neg_aurc_scorer, cv=2).fit(*noisy_region(1000))
    assert search.best_params_["score_model"] == "linear"
    X, y = noisy_region(300, seed=1)
    best = search.best_estimator_
    assert search.score(X, y) == -aurc(best.uncertainty(X), best.predict(X) != y)


def test_scorer_reaches_the_last_step_of_a_pipeline():
    X, y = uneven_noise(300)
    pipeline = make_pipeline(StandardScaler(), SelectiveRegressor(Ridge(), score_model="linear"))
    pipeline.fit(X, y)
    expected = aurc(
        pipeline[-1].uncertainty(pipeline[0].transform(X)), abs(pipeline.predict(X) - y)
    )
    assert neg_aurc_scorer(pipeline, X, y) == -expected


def test_scorer_refuses_other_estimators():
    X, y = uneven_noise(20)
    with pytest.raises(TypeError, match="got Ridge"):
        neg_aurc_scorer(Ridge().fit(X, y), X, y)


@pytest.mark.parametrize("scoring", [None, neg_aurc_scorer])
def test_ranker_in_cross_validation(scoring):
    X, _ = uneven_noise(200)
    scores = cross_val_score(UncertaintyRanker("linear"), X, X[:, 1], cv=2, scoring=scoring)
    floors = [aurc(half, half) for half in np.split(X[:, 1], 2)]
    np.testing.assert_allclose(-scores, floors, rtol=0.02)


def test_routing_hands_predictions_to_a_ranker_in_a_search():
    X, _ = uneven_noise(200)
    labels = np.where(X[:, 2] > 0.5, "up", "down")
    losses = np.where(labels == "up", X[:, 0], 1 - X[:, 0])
    search = GridSearchCV(UncertaintyRanker("linear"), {"alpha": [1e-3]}, cv=2)
    with sklearn.config_context(enable_metadata_routing=True):
        search.fit(X, losses, predictions=labels)
    assert -search.best_score_ < 1.1 * aurc(losses, losses)


@pytest.mark.parametrize("score_model", ["auto", "baseline", "linear", "quadratic"])
def test_pickle_and_joblib_keep_every_answer(score_model, tmp_path):
    model = SelectiveClassifier(frozen_logistic(), score_model=score_model, alpha=0.01)
    model.set_params(random_state=0, risk=0.3).fit(*noisy_region(600))
    X, _ = noisy_region(200, seed=1)
    joblib.dump(model, tmp_path / "model")
    for copy in (pickle.loads(pickle.dumps(model)), joblib.load(tmp_path / "model", mmap_mode="r")):
        assert copy.score_model_ == score_model
        np.testing.assert_array_equal(copy.uncertainty(X), model.uncertainty(X))
        np.testing.assert_array_equal(copy.accept(X), model.accept(X))


def test_seed_decides_the_fit_whatever_the_number_of_jobs():
    X, y = noisy_region(500)
    model = SelectiveClassifier(LogisticRegression(), coverage=0.5, cv=2, random_state=3)
    serial = clone(model).fit(X, y)
    with joblib.parallel_config(backend="threading"):
        parallel = clone(model).set_params(n_jobs=2).fit(X, y)
    other = clone(model).set_params(random_state=4).fit(X, y)
    np.testing.assert_allclose(parallel.uncertainty(X), serial.uncertainty(X), atol=1e-9)
    assert not np.allclose(other.uncertainty(X), serial.uncertainty(X))


@pytest.mark.parametrize("verbose", [False, True])
def test_progress_bars_only_on_request(verbose, capsys):
    SelectiveClassifier(LogisticRegression(), cv=2, verbose=verbose).fit(*noisy_region(300))
    printed = capsys.readouterr()
    assert printed.out == ""
    assert bool(printed.err) == verbose
    for stage in ("cross-fitting", "growing trees", "boosting the losses", "choosing the"):
        assert (stage in printed.err) == verbose


def test_missing_scikit_learn_names_the_extra():
    code = "import sys; sys.modules['sklearn'] = None; import solver.estimators"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "sele-solver[sklearn]" in result.stderr
