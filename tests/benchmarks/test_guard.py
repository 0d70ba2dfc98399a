import numpy as np
import pytest

from benchmarks import Run
from benchmarks.guard import TABLES, coverage
from benchmarks.guard.logs import Log
from tests.guard.logs import RISK, make_examples, make_log


def test_gains_are_paired_with_the_baseline_draw_by_draw():
    inputs, labels = make_log(1500)
    alone = coverage.compare(Log({"logits": inputs["logits"]}, {"labels": labels}, RISK), 300, 3)
    assert alone.baseline > 10
    assert alone.gain == pytest.approx(0, abs=0.1)
    useful = Log(inputs, {"labels": labels}, RISK, make_examples())
    assert coverage.compare(useful, 300, 3).gain > 10


def test_the_tables_run(tmp_path):
    (tmp_path / "logs").mkdir()
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet([0.2, 0.2], 700)
    y = 1 * (rng.random(700) < probabilities[:, 1])
    np.savez(tmp_path / "logs" / "imdb.npz", probabilities=probabilities, y=y)
    (row,) = TABLES["features"](Run(tmp_path, quick=True))
    assert (row["log"], row["labels"]) == ("imdb-noise", 300)
    assert all(0 <= row["broken"] <= 1 for row in TABLES["guarantee"](Run(quick=True)))
