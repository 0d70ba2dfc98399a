"""The perceptron score."""

import pickle

import numpy as np
import pytest

from solver.estimators import UncertaintyRanker
from solver.selective import aurc

torch = pytest.importorskip("torch")


def draw(n, seed=0):
    """Features, 0/1 losses, predictions and true risks.

    The risk follows x0 x1, with a sign that depends on the label: no linear score can rank it,
    nor any that ignores the label.
    """
    rng = np.random.default_rng(seed)
    features, predictions = rng.normal(size=(n, 3)), rng.choice([2, 5], size=n)
    signs = np.where(predictions == 2, 1, -1)
    risks = 1 / (1 + np.exp(1.5 - 4 * signs * features[:, 0] * features[:, 1]))
    return features, (rng.random(n) < risks).astype(float), predictions, risks


@pytest.fixture(scope="module")
def fitted():
    return UncertaintyRanker("mlp", random_state=0).fit(*draw(3000)[:3])


@pytest.fixture
def few_steps(monkeypatch):
    monkeypatch.setattr("solver.estimators._network._MAX_STEPS", 10)


def quick_scores(unit=1.0, random_state=0):
    features, losses, predictions, _ = draw(700)
    ranker = UncertaintyRanker("mlp", alpha=0.01 * unit, random_state=random_state)
    return ranker.fit(features, unit * losses, predictions).predict(features, predictions)


def test_learns_a_nonlinear_risk_for_each_label(fitted):
    features, _, predictions, risks = draw(5000, seed=1)
    gain = risks.mean() + fitted.score(features, risks, predictions)
    assert gain > 0.95 * (risks.mean() - aurc(risks, risks))


def test_a_rows_score_is_the_same_alone_and_after_pickling(fitted):
    features, _, predictions, _ = draw(10_000)
    together, restored = fitted.predict(features, predictions), pickle.loads(pickle.dumps(fitted))
    for row in range(0, 10_000, 999):
        alone = restored.predict(features[[row]], predictions[[row]])
        np.testing.assert_allclose(alone, together[row], rtol=0, atol=1e-12)


def test_only_an_unseen_label_is_infinitely_uncertain(fitted):
    scores = fitted.predict(np.array([[0.0, 0, 0], [1e300, -1e300, 0], [0, 0, 0]]), [2, 5, 3])
    assert np.isposinf(scores).tolist() == [False, False, True]


def test_every_label_gets_a_score_though_some_were_only_validated(few_steps):
    features, losses, _, _ = draw(30)
    ranker = UncertaintyRanker("mlp", random_state=0).fit(features, losses, np.arange(30))
    assert np.isfinite(ranker.predict(features, np.arange(30))).all()


def test_the_seed_alone_decides_and_the_host_keeps_its_state(few_steps, capfd):
    def state():
        return torch.get_rng_state().tolist(), torch.get_num_threads(), torch.is_grad_enabled()

    before, first = state(), quick_scores()
    assert (state(), capfd.readouterr()) == (before, ("", ""))
    with torch.random.fork_rng():
        torch.manual_seed(1)
        np.testing.assert_array_equal(quick_scores(), first)
    assert not np.allclose(quick_scores(random_state=1), first)


@pytest.mark.parametrize(
    "mode",
    [
        torch.no_grad,
        torch.inference_mode,
        lambda: torch.autocast("cpu"),
        lambda: torch.device("meta"),
    ],
    ids=["no_grad", "inference_mode", "autocast", "another default device"],
)
def test_the_callers_torch_mode_changes_nothing(few_steps, mode):
    with mode():
        inside = quick_scores()
    np.testing.assert_array_equal(inside, quick_scores())


def test_the_unit_of_the_losses_changes_nothing(few_steps):
    np.testing.assert_allclose(quick_scores(unit=2.0**-60), quick_scores(), atol=1e-9)


def test_constant_features_leave_the_labels_to_rank(few_steps):
    features, predictions = np.zeros((60, 2)), np.arange(60) % 2
    ranker = UncertaintyRanker("mlp", random_state=0).fit(features, 1 - predictions, predictions)
    wrong, right = ranker.predict(features[:2], predictions[:2])
    assert wrong > right
