"""Uses each dependency once. `.ci/lowest-versions` runs it on the oldest that we declare."""

import tempfile
import warnings
from pathlib import Path

import dask.array as da
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import xgboost
from distributed import Client
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import solver
from solver import plot
from solver.estimators import SelectiveClassifier, UncertaintyRanker
from solver.guard import Guard
from solver.integrations.boosting import lightgbm_aurc, sele_objective, xgboost_aurc
from solver.selective import aurc, rule_for_risk

rng = np.random.default_rng(0)
X = rng.normal(size=(600, 3))
LOSSES = (X[:, 0] + rng.normal(size=600) / 2 > 1) * 1.0
COLUMNS = {"first": X[:, 0], "others": X[:, 1:].tolist()}
TABLES = [pd.DataFrame(COLUMNS), pl.DataFrame(COLUMNS), pa.table(COLUMNS)]


def assert_ranks(uncertainty: np.ndarray) -> None:
    assert aurc(uncertainty, LOSSES) < LOSSES.mean() / 2


def assert_agree(first: solver.Solution, second: solver.Solution) -> None:
    assert np.isclose(first.objective, second.objective, rtol=1e-3)


def check_solver(folder: Path) -> None:
    solution = solver.solve(X, LOSSES, 0.01)
    for features in (sparse.csr_array(X), *TABLES):
        assert_agree(solver.solve(features, LOSSES, 0.01), solution)
    assert_agree(solver.solve(X, LOSSES, 0.01, method="splitting"), solution)
    few = (X[:40], LOSSES[:40], 0.01)
    assert_agree(solver.solve_reference(*few), solver.solve(*few))
    with Client(processes=False, dashboard_address=None):
        assert_agree(solver.solve(da.from_array(X, chunks=(200, -1)), LOSSES, 0.01), solution)

    uncertainty = solution.uncertainty(X)
    rule = rule_for_risk(uncertainty, LOSSES, 0.1, confidence=0.95)
    assert rule.accept(uncertainty).mean() > 0.5
    figure = Figure()
    plot.risk_coverage(uncertainty, LOSSES, rule=rule, ax=figure.subplots())
    figure.savefig(folder / "curve.png")


def check_estimators(folder: Path) -> None:
    for table in TABLES:
        ranker = UncertaintyRanker("linear", alpha=0.01, random_state=0)
        assert_ranks(ranker.fit(table, LOSSES).predict(table))
    boosters = xgboost.XGBClassifier(n_estimators=5), lightgbm.LGBMClassifier(verbose=-1)
    for estimator in (LogisticRegression(), *boosters):
        model = SelectiveClassifier(estimator, coverage=0.5, cv=2, random_state=0).fit(X, LOSSES)
        assert model.losses(X, LOSSES)[model.accept(X)].mean() < model.losses(X, LOSSES).mean()


def check_guard(folder: Path) -> None:
    embeddings = rng.normal(size=(3000, 4))
    log = {"logits": 3 * embeddings[:, :2], "embeddings": pl.Series(embeddings)}
    labels = (log["logits"] + rng.gumbel(size=(3000, 2))).argmax(axis=1)
    Guard.fit(labels=labels, risk=0.05, **log).save(folder / "guard")
    assert 0.3 < Guard.load(folder / "guard").decide(**log).accepted.mean() < 1


def check_boosting(folder: Path) -> None:
    settings = {"objective": sele_objective, "verbose": -1}
    data = lightgbm.Dataset(X, LOSSES)
    curves = lightgbm.cv(settings, data, 10, nfold=2, stratified=False, feval=lightgbm_aurc)
    assert curves["valid aurc-mean"][-1] < LOSSES.mean() / 2
    assert_ranks(lightgbm.LGBMRegressor(**settings).fit(X, LOSSES).predict(X))

    model = xgboost.XGBRegressor(objective=sele_objective, eval_metric=xgboost_aurc)
    model.fit(X, LOSSES, eval_set=[(X, LOSSES)], verbose=False).save_model(folder / "model.json")
    loaded = xgboost.XGBRegressor()
    loaded.load_model(folder / "model.json")
    assert_ranks(loaded.predict(X))


if __name__ == "__main__":
    # LightGBM 4.6 invents names for an array's columns, and then misses them.
    warnings.filterwarnings("ignore", "X does not have valid feature names, but LGBM")
    with tempfile.TemporaryDirectory() as scratch:
        for check in (check_solver, check_estimators, check_guard, check_boosting):
            check(Path(scratch))
            print(f"lowest versions: {check.__name__} passed")
