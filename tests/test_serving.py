"""A saved score and a saved rule serve where NumPy is the only library."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np

import solver
from solver.selective import rule_for_risk
from tests.problems import ordinary

SERVER = """
import json, pickle, sys

class OnlyNumpy:
    def find_spec(self, name, *rest):
        if name.partition(".")[0] not in {"numpy", "solver", *sys.stdlib_module_names}:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

sys.meta_path.insert(0, OnlyNumpy())
import numpy as np
import solver

with open("saved.pickle", "rb") as file:
    features, labels, *pickled = pickle.load(file)
loaded = [solver.Solution.load(name) for name in ("plain.json", "labelled.json")]
loaded.append(solver.selective.Rule.load("rule.json"))
answers = []
for plain, labelled, rule in (pickled, loaded):
    scores = labelled.uncertainty(features, labels)
    answers.append([plain.uncertainty(features.astype(np.float32)), scores, rule.accept(scores)])
try:
    solver.solve(features, np.arange(len(features)), 1.0)
except ImportError as error:
    print(json.dumps({"answers": np.array(answers).tolist(), "missing": error.name}))
"""


def test_scores_and_rules_serve_with_numpy_alone(tmp_path, monkeypatch):
    features, losses = ordinary(300, 4)
    labels = ["cat", "dog", "owl"] * 100
    plain = solver.solve(features, losses, 0.01)
    labelled = solver.solve(features, losses, 0.01, predictions=labels)
    rule = rule_for_risk(
        labelled.uncertainty(features, labels), losses, losses.mean() * 0.8, confidence=None
    )
    for name, saved in {"plain": plain, "labelled": labelled, "rule": rule}.items():
        saved.save(tmp_path / f"{name}.json")
    features = features + 0.01  # Off the rule's threshold, where it tosses a coin.
    (tmp_path / "saved.pickle").write_bytes(pickle.dumps((features, labels, plain, labelled, rule)))

    monkeypatch.setenv("PYTHONPATH", str(Path(solver.__file__).parents[1]))
    served = json.loads(subprocess.check_output([sys.executable, "-c", SERVER], cwd=tmp_path))

    scores = labelled.uncertainty(features, labels)
    expected = [plain.uncertainty(features.astype(np.float32)), scores, rule.accept(scores)]
    assert 0 < expected[2].mean() < 1
    np.testing.assert_allclose(served["answers"], [expected, expected], rtol=1e-12, atol=1e-14)
    assert served["missing"] in ("numba", "scipy")
