import pickle

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from solver import solve  # noqa: E402
from solver._learning.choosing_c import RankingRows  # noqa: E402
from solver.estimators import _network as _mlp  # noqa: E402
from solver.estimators._network import fit_mlp  # noqa: E402
from solver.selective import aurc  # noqa: E402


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


def share_of_best_gain(scores, risks):
    """0 for a random order, and 1 for the order of the true risks."""
    return (risks.mean() - aurc(scores, risks)) / (risks.mean() - aurc(risks, risks))


@pytest.fixture(scope="module")
def fitted():
    return fit_mlp(*draw(3000)[:3], alpha=None, random_state=0)


@pytest.fixture
def few_steps(monkeypatch):
    monkeypatch.setattr(_mlp, "_MAX_STEPS", 20)


def quick_scores(losses=None, random_state=0, alpha=0.01):
    features, own_losses, predictions, _ = draw(700)
    losses = own_losses if losses is None else losses
    score = fit_mlp(features, losses, predictions, alpha=alpha, random_state=random_state)
    return score.uncertainty(features, predictions)


def test_learns_a_nonlinear_risk_for_each_label(fitted):
    features, _, predictions, risks = draw(5000, seed=1)
    assert share_of_best_gain(fitted.uncertainty(features, predictions), risks) > 0.95


def test_learns_real_valued_losses_without_predictions():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(3000, 2))
    risks = 1e9 * (0.1 + features[:, 0] ** 2)
    losses = risks * rng.chisquare(1, size=3000)
    score = fit_mlp(features[:1500], losses[:1500], None, alpha=None, random_state=0)
    assert share_of_best_gain(score.uncertainty(features[1500:]), risks[1500:]) > 0.9


def test_the_last_layer_is_the_solvers_optimum_on_all_rows(fitted):
    features, losses, predictions, _ = draw(3000)
    hidden = _mlp._hidden(fitted.layers, features, np.float32)
    optimum = solve(hidden, losses, fitted.alpha, predictions=predictions, tol=1e-6)
    assert fitted.last_layer.converged
    assert optimum.lower_bound <= fitted.last_layer.objective <= 1.001 * optimum.objective


def test_a_given_alpha_is_kept(few_steps):
    score = fit_mlp(*draw(500)[:3], alpha=1e3, random_state=0)
    assert score.alpha == score.last_layer.C == 1e3


def test_survives_pickling(fitted):
    features, _, predictions, _ = draw(50)
    restored = pickle.loads(pickle.dumps(fitted))
    np.testing.assert_array_equal(
        restored.uncertainty(features, predictions), fitted.uncertainty(features, predictions)
    )


def test_a_rows_score_does_not_depend_on_its_batch(fitted):
    features, _, predictions, _ = draw(20_000)
    together = fitted.uncertainty(features, predictions)
    for row in range(0, 20_000, 999):
        alone = fitted.uncertainty(features[[row]], predictions[[row]])
        np.testing.assert_allclose(alone, together[row], rtol=0, atol=1e-12)


def test_only_an_unseen_label_is_infinitely_uncertain(fitted):
    features = np.array([[0.0, 0, 0], [1e300, -1e300, 0], [0, 0, 0], [0, 0, 0]])
    scores = fitted.uncertainty(features, np.array([2, 5, 3, -1]))
    assert np.isfinite(scores[:2]).all()
    assert np.isposinf(scores[2:]).all()


def test_every_label_gets_a_score_though_some_were_only_validated(few_steps):
    features, losses, _, _ = draw(30)
    predictions = np.arange(30)
    score = fit_mlp(features, losses, predictions, alpha=None, random_state=0)
    assert np.isfinite(score.uncertainty(features, predictions)).all()


def test_the_seed_alone_decides(few_steps):
    with torch.random.fork_rng():
        first = quick_scores()
        torch.manual_seed(1)
        np.testing.assert_array_equal(quick_scores(), first)
    assert not np.allclose(quick_scores(random_state=1), first)


def test_leaves_no_trace_in_the_host(few_steps, capfd):
    def state():
        numpy_state = np.random.get_state()  # noqa: NPY002
        return (
            torch.get_rng_state().tolist(),
            (numpy_state[1].tolist(), numpy_state[2]),
            torch.get_num_threads(),
            torch.is_grad_enabled(),
        )

    before = state()
    quick_scores(random_state=None, alpha=None)
    assert state() == before
    assert capfd.readouterr() == ("", "")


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
    unit = 2.0**-60
    scaled = quick_scores(draw(700)[1] * unit, alpha=None)
    np.testing.assert_allclose(scaled, quick_scores(alpha=None), atol=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_takes_read_only_column_major_input(few_steps, dtype):
    features, losses, predictions, _ = draw(700)
    features = np.asfortranarray(features, dtype=dtype)
    for array in (features, losses, predictions):
        array.flags.writeable = False
    score = fit_mlp(features, losses, predictions, alpha=0.01, random_state=0)
    assert aurc(score.uncertainty(features, predictions), losses) < 0.5 * losses.mean()


@pytest.mark.parametrize("n", [1, 2, 3, 40])
@pytest.mark.parametrize("loss", [0.0, 1.0])
def test_equal_losses_give_equal_scores(few_steps, n, loss):
    features = draw(n)[0]
    score = fit_mlp(features, np.full(n, loss), None, alpha=None, random_state=0)
    assert np.ptp(score.uncertainty(features)) < 1e-9


def test_constant_features_leave_the_labels_to_rank(few_steps):
    features, predictions = np.zeros((60, 2)), np.arange(60) % 2
    score = fit_mlp(features, 1.0 - predictions, predictions, alpha=None, random_state=0)
    wrong, right = score.uncertainty(features[:2], predictions[:2])
    assert wrong > right


def test_training_stops_early_and_keeps_the_best_layers(monkeypatch):
    features, losses, predictions, _ = draw(100)
    rng = np.random.default_rng(0)
    network, seen = _mlp._Network(features, predictions, rng), []

    def best_at_the_third_check(scores, losses, sample_weight):
        seen.append(network.copy_hidden_layers())
        return abs(len(seen) - 3)

    monkeypatch.setattr(_mlp, "aurc", best_at_the_third_check)
    layers = _mlp._train(
        network, RankingRows(features, losses), _mlp._split_rows(losses, rng), rng, verbose=False
    )
    assert len(seen) == 3 + _mlp._PATIENCE_CHECKS
    np.testing.assert_equal(layers, seen[2])
    assert not np.array_equal(layers[0][0], seen[-1][0][0])


@pytest.mark.parametrize(("n", "held_out"), [(10, 2), (1000, 200), (200_000, 10_000)])
def test_validation_rows_are_apart_bounded_and_share_the_errors(n, held_out):
    losses = (np.arange(n) % 10 < 5).astype(float)
    training, validation = _mlp._split_rows(losses, np.random.default_rng(0))
    np.testing.assert_array_equal(np.sort(np.append(training, validation)), np.arange(n))
    assert (len(validation), losses[validation].sum()) == (held_out, held_out / 2)
