"""The benchmark of few labels, on small stand-ins for the public data."""

import numpy as np

from benchmarks import Run, few_labels
from tests.estimators.problems import noisy_region


def test_the_tables_hold_paired_differences(tmp_path, monkeypatch):
    monkeypatch.setattr("solver.estimators._forest._ROUNDS", 8)
    X, y = noisy_region(4000)
    np.savez(tmp_path / "covtype.npz", X=X, y=y)
    confidence = np.linspace(0.5, 1, 400)
    (tmp_path / "logs").mkdir()
    np.savetxt(
        tmp_path / "logs" / "resnet110_cifar10.csv",
        np.c_[confidence < 0.55, np.zeros(400), confidence],
        delimiter=",",
        header="true_label,pred_label,confidence",
    )
    run = Run(tmp_path, quick=True)
    assert next(few_labels.coverage_table(run))["gain"] > 10
    ranked = next(few_labels.ranker_table(run))
    assert (ranked["as_certainty"], ranked["as_column"]) == (0, 0)
