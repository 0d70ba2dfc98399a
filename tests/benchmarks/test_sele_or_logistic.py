import numpy as np

from benchmarks.sele_or_logistic import Case, areas, verdict
from solver.selective import aurc


def test_every_learner_finds_the_column_that_explains_real_losses():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(4000, 3))
    losses = np.exp(features[:, 0]) * rng.random(4000)
    found = areas(Case("", "", "", features, losses), n_splits=2)
    assert np.allclose(found, aurc(features[:, 0], losses), rtol=0.1)


def test_a_verdict_needs_a_steady_and_worthwhile_difference():
    ratios = [[0.8, 0.81, 0.79], [1.2, 1.21, 1.19], [0.6, 1.0, 0.8], [0.995] * 3]
    winners = [verdict(np.array(ours), np.ones(3))["winner"] for ours in ratios]
    assert winners == ["SELE", "other", "tie", "tie"]
