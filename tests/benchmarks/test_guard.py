import numpy as np

from benchmarks import Run
from benchmarks.guard import TABLES, coverage
from benchmarks.guard.logs import Log
from tests.guard.logs import RISK, make_examples, make_log


def small_log():
    inputs, labels = make_log(1500)
    return Log(inputs, {"labels": labels}, RISK, make_examples())


def test_a_guard_with_nothing_to_learn_from_equals_the_baseline_on_every_draw():
    paired = coverage.compare(small_log().with_useless_embeddings(), coverage.guard, 300, 3)
    assert paired.baseline > 10
    assert (paired.gain, paired.standard_error) == (0, 0)


def test_a_guard_gains_from_useful_signals():
    assert coverage.compare(small_log(), coverage.guard, 1000, 2).gain > 10


def test_the_tables_have_a_row_for_each_kind_of_input(tmp_path):
    (tmp_path / "logs").mkdir()
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet([0.2, 0.2], 700)
    y = 1 * (rng.random(700) < probabilities[:, 1])
    np.savez(tmp_path / "logs" / "imdb.npz", probabilities=probabilities, y=y)
    run = Run(tmp_path, quick=True)
    rows = [*TABLES["coverage"](run), *TABLES["estimators"](run)]
    assert [row.get("inputs") for row in rows] == ["outputs", "noise", None]
    assert rows[0]["gain"] == 0
