import numpy as np

from benchmarks import options
from benchmarks.speed.problems import gaussian
from solver import solve


def test_every_timed_option_moves_the_optimum():
    problem = gaussian("small", 500, 6)
    objectives = [
        solve(problem.features, problem.losses, 1e-3, tol=1e-6, **chosen).objective
        for chosen in options.options_for(problem, 1e-3).values()
    ]
    assert min(abs(np.array(objectives[1:]) / objectives[0] - 1)) > 1e-4


def test_an_offset_gains_where_the_embeddings_know_more_than_the_logits():
    rng = np.random.default_rng(0)
    logits, embeddings = rng.normal(size=(400, 2)), rng.normal(size=(400, 3))
    y = logits.argmax(axis=1) ^ (embeddings[:, 0] > 1)
    log = {"logits": logits, "embeddings": embeddings, "y": y, "trained_on": np.arange(400) < 40}
    assert options.offset_table(log, 2).count("2 of 2") == 4


def test_it_says_that_it_skips_the_log(capsys):
    options.main(["--sections", "offset"])
    assert "Skipping" in capsys.readouterr().out
