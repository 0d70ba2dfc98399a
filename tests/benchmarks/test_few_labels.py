"""The benchmark of few labels, on small stand-ins for the public data."""

import re

import numpy as np

from benchmarks import few_labels
from benchmarks.datasets import save_arrays
from tests.estimators.problems import noisy_region


def test_command_prints_paired_differences(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("solver.estimators._forest._ROUNDS", 8)
    X, y = noisy_region(4000)
    save_arrays(tmp_path / "covtype.npz", X=X, y=y)
    confidence = np.linspace(0.5, 1, 400)
    (tmp_path / "logs").mkdir()
    np.savetxt(
        tmp_path / "logs" / "resnet110_cifar10.csv",
        np.c_[confidence < 0.55, np.zeros(400), confidence],
        delimiter=",",
        header="true_label,pred_label,confidence",
    )
    options = "--sets covtype --labels 1000 --log-labels 100 --draws 1"
    few_labels.main(["--data", str(tmp_path), *options.split()])
    gain, *excess_areas = map(float, re.findall(r"([+-][\d.]+) ±", capsys.readouterr().out))
    assert gain > 10
    assert excess_areas == [0, 0]
