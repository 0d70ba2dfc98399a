"""`solve_constrained`: its oracle calls, its time beside `solve`'s, and the truth of its bound."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import SplineTransformer, scale

import solver
from benchmarks import Row, Run, datasets, timing
from solver.benchmark.__main__ import correlated_gaussians
from tests import problems
from tests.cvxpy_models import MODELS, minimum

Model = Callable[[cp.Variable], tuple[list[cp.Constraint], Any]]
Case = tuple[str, np.ndarray, np.ndarray, Model]

C, SPLINES_PER_COLUMN, MOST_TEXTBOOK_CALLS = 1e-4, 12, 200


def fit(
    features: Any, losses: Any, model: Model, C: float = C, **options: Any
) -> tuple[Any, float]:
    """Return the solution, and the largest violation of a constraint."""
    constraints, regularizer = model(theta := cp.Variable(features.shape[1]))
    solution = solver.solve_constrained(
        features,
        losses,
        C,
        theta=theta,
        constraints=constraints,
        regularizer=regularizer,
        **options,
    )
    return solution, max((float(np.max(each.violation())) for each in constraints), default=0.0)


def monotone_and_smooth(theta: cp.Variable) -> tuple[list[cp.Constraint], Any]:
    curves = cp.reshape(theta, (SPLINES_PER_COLUMN, -1), order="F")
    return [cp.diff(curves[:, 0]) >= 0], 1e-3 * cp.sum_squares(cp.diff(curves, 2))


def group_lasso(theta: cp.Variable) -> tuple[list[cp.Constraint], Any]:
    curves = cp.reshape(theta, (SPLINES_PER_COLUMN, -1), order="F")
    return [], 1e-3 * cp.sum(cp.norm(curves, axis=0))


def equal_means(features: np.ndarray) -> Model:
    """The groups are the rows above and below the first column's mean."""
    is_high = features[:, 0] > 0
    difference = features[is_high].mean(axis=0) - features[~is_high].mean(axis=0)
    return lambda theta: ([difference @ theta == 0], None)


def covtype_cases(run: Run) -> Iterator[Case]:
    """The errors of a logistic regression. The splines are of its doubt and of seven columns."""
    X, y = datasets.load("covtype", run.data)
    rows = np.random.default_rng(0).permutation(len(y))[: 6000 if run.quick else 55_000]
    X, y = scale(X[rows]), y[rows]
    classifier = LogisticRegression(max_iter=1000).fit(X[:5000], y[:5000])
    X, losses = X[5000:], (classifier.predict(X) != y)[5000:].astype(float)
    columns = np.column_stack([1 - classifier.predict_proba(X).max(axis=1), X[:, :7]])
    splines = SplineTransformer(SPLINES_PER_COLUMN - 2, knots="quantile").fit_transform(columns)
    yield "monotone and smooth", splines, losses, monotone_and_smooth
    yield "group lasso", splines, losses, group_lasso
    yield "simplex", X, losses, MODELS["simplex"]
    yield "equal means", X, losses, equal_means(X)
    yield "equal means", X[:500], losses[:500], equal_means(X[:500])


def tall_cases(run: Run) -> Iterator[Case]:
    features, losses = correlated_gaussians(2000 if run.quick else 1_000_000, 50)
    for name in ("monotone", "group lasso", "simplex"):
        yield name, features, losses, MODELS[name]
    yield "equal means", features, losses, equal_means(features)


def times(cases: Callable[[Run], Iterator[Case]], run: Run) -> Iterator[Row]:
    """The plane at theta = 0 takes a pass over the features, so it counts as a call too."""
    for name, features, losses, model in cases(run):
        plain, ours = timing.in_turns(
            {
                "plain": partial(solver.solve, features, losses, C),
                "ours": partial(fit, features, losses, model),
            }
        ).values()
        solution, violation = ours.value
        yield {
            **dict(zip(("rows", "columns"), features.shape, strict=True)),
            "model": name,
            "status": solution.status,
            "calls": solution.n_iter + 1,
            "violation": violation,
            "seconds": ours.seconds,
            "solve_seconds": plain.seconds,
            "over_solve": ours.seconds / plain.seconds,
        }


def textbook(run: Run) -> Iterator[Row]:
    """Plain cutting planes on the same problems."""
    for name, features, losses, model in covtype_cases(run):
        with warnings.catch_warnings(action="ignore", category=solver.ConvergenceWarning):
            solution, _ = fit(
                features, losses, model, method="textbook", max_iter=MOST_TEXTBOOK_CALLS
            )
        found = {"status": solution.status, "relative_gap": solution.relative_gap}
        yield {"rows": len(losses), "model": name, "calls": solution.n_iter + 1} | found


def truth(run: Run) -> Iterator[Row]:
    """How far the minimum with explicit pairs lies outside the certificate, at worst."""
    for name, model in MODELS.items():
        runs = []
        for seed in range(1 if run.quick else 10):
            features, losses = problems.ordinary(30, 5, seed)
            for strength in (0, 1e-3):
                with warnings.catch_warnings(action="ignore"):
                    least, _ = minimum(model, features, losses, strength)
                found, violation = fit(features, losses, model, strength)
                outside = max(found.lower_bound - least, least - found.objective, 0) / abs(least)
                runs.append((found.converged, outside, violation))
        converged, outside, violations = zip(*runs, strict=True)
        counts = {"model": name, "problems": len(runs), "converged": sum(converged)}
        yield counts | {"outside": max(outside), "violation": max(violations)}


TABLES = {
    "covtype": partial(times, covtype_cases),
    "tall": partial(times, tall_cases),
    "textbook": textbook,
    "truth": truth,
}
