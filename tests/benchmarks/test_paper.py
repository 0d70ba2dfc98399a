import numpy as np
import pandas as pd
import pytest

from benchmarks import Run, paper
from benchmarks.protocol import split_rows


def swapped_halves(n=1200, seed=0):
    """Two half-planes whose labels are swapped far from the axis, which no line can follow."""
    X = np.random.default_rng(seed).normal(size=(n, 2))
    return X, ((X[:, 0] > 0) ^ (np.abs(X[:, 1]) > 1.3)).astype(np.int64)


def test_nonlinear_scores_find_the_errors_that_the_baseline_misses(tmp_path):
    X, y = swapped_halves()
    np.savez(tmp_path / "letter.npz", X=X, y=y)
    aurc = {row["method"]: row["aurc"] for row in paper.results(Run(tmp_path, quick=True))}
    nonlinear = aurc["quadratic"], aurc["auto"], aurc["boosted"]
    assert aurc["floor"] <= min(nonlinear)
    assert max(nonlinear) < 0.5 * min(aurc["baseline"], aurc["linear"])


def test_test_rows_influence_nothing_that_a_method_sees():
    X, y = swapped_halves()
    task, _ = paper.prepare_trial("codrna", X, y, "LR", 0)
    X[split_rows("codrna", y, 0).test] = 1e6
    again, test = paper.prepare_trial("codrna", X, y, "LR", 0)
    assert test.X.min() > 1e5
    np.testing.assert_array_equal(task.pooled().X, again.pooled().X)
    np.testing.assert_array_equal(task.classifier.coef_, again.classifier.coef_)
    assert (len(task.train.y), len(task.validation.y)) == (60, 20)


@pytest.mark.parametrize("kind", ["LR", "SVM"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_classifier_is_less_sure_of_its_errors(kind, n_classes):
    y = np.arange(150) % n_classes
    rows = paper.Rows(np.random.default_rng(0).normal(size=(150, 3)) + 2 * np.eye(3)[y], y)
    fitted = paper.fit_classifier(kind, rows, rows)
    uncertainty, wrong = paper.own_uncertainty(fitted, rows.X), rows.losses(fitted) == 1
    assert uncertainty[wrong].mean() > uncertainty[~wrong].mean()


@pytest.mark.parametrize(
    ("aurc", "error_rate", "failed"),
    [
        ([8.3, 4.5, 4.09], 24.2, ""),
        ([8.5, 4.52, 4.1], 24.4, "baseline, error rate, same map, auto"),
    ],
)
def test_checks_at_their_limits(aurc, error_rate, failed):
    figures = {"method": ["baseline", "quadratic", "auto"], "aurc": aurc, "error_rate": error_rate}
    table = pd.DataFrame({"data": "letter", "classifier": "LR"} | figures)
    assert next(paper.summary({"results": table}))["failed checks"] == failed
