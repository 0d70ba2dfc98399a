import numpy as np

from benchmarks.guard import __main__ as program
from benchmarks.guard import coverage
from benchmarks.guard.logs import Log
from tests.guard.logs import RISK, make_examples, make_log


def small_log():
    inputs, labels = make_log(1500)
    return Log(inputs, {"labels": labels}, RISK, make_examples())


def test_a_guard_with_nothing_to_learn_from_equals_the_baseline_on_every_draw():
    paired = coverage.compare(small_log().with_useless_embeddings(), coverage.guard, 300, 3)
    assert paired.baseline > 10
    assert (paired.gain, paired.standard_error) == (0, 0)


def test_both_learners_gain_from_the_same_signals():
    ours, theirs = (
        coverage.compare(small_log(), contestant, 1000, 2)
        for contestant in (coverage.guard, coverage.logistic_guard)
    )
    assert ours.baseline == theirs.baseline
    assert min(ours.gain, theirs.gain) > 10
    assert ours.aurc_ratio != theirs.aurc_ratio


def test_the_command_prints_a_row_for_each_kind_of_input(tmp_path, capsys):
    (tmp_path / "logs").mkdir()
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet([0.2, 0.2], 700)
    y = 1 * (rng.random(700) < probabilities[:, 1])
    np.savez(tmp_path / "logs" / "imdb.npz", probabilities=probabilities, y=y)
    options = "--tables coverage estimators --logs imdb --effort 0"
    program.main(["--data", str(tmp_path), *options.split()])
    rows = [line for line in capsys.readouterr().out.splitlines() if line.startswith("| imdb")]
    assert len(rows) == 3
    assert rows[0].count("+0.0 ± 0.0") == 2
