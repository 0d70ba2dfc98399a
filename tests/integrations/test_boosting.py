import pickle
from typing import NamedTuple

import lightgbm
import numpy as np
import pytest
import xgboost

from solver import SeleRisk
from solver.integrations.boosting import lightgbm_aurc, sele_objective, xgboost_aurc
from solver.selective import aurc

ROUNDS = 40


class Rows(NamedTuple):
    features: np.ndarray
    losses: np.ndarray
    weights: np.ndarray | None = None


def risk(features):
    return 0.9 / (1 + np.exp(2 - 2 * features[:, 0] * features[:, 1] - features[:, 2]))


def draw(n, seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(n, 3))
    return Rows(features, (rng.random(n) < risk(features)).astype(float))


TRAINING, HELD_OUT = draw(3000, 0), draw(2000, 1)


# Each of these trains at the library's default learning rate, and returns the held-out scores of
# the last round and the metric of every round.


def native_lightgbm(training, held_out, rounds=ROUNDS, patience=None):
    log = {}
    booster = lightgbm.train(
        {"objective": sele_objective, "verbose": -1, "n_jobs": 1, "early_stopping": patience or 0},
        lightgbm.Dataset(training.features, training.losses, weight=training.weights),
        rounds,
        valid_sets=[lightgbm.Dataset(held_out.features, held_out.losses, weight=held_out.weights)],
        feval=lightgbm_aurc,
        callbacks=[lightgbm.record_evaluation(log)],
    )
    return booster.predict(held_out.features), log["valid_0"]["aurc"]


def sklearn_lightgbm(training, held_out, rounds=ROUNDS, patience=None):
    model = lightgbm.LGBMRegressor(
        objective=sele_objective, metric="None", n_estimators=rounds, verbose=-1, n_jobs=1
    )
    model.fit(
        training.features,
        training.losses,
        sample_weight=training.weights,
        eval_X=held_out.features,
        eval_y=held_out.losses,
        eval_sample_weight=[held_out.weights],
        eval_metric=lightgbm_aurc,
        callbacks=[lightgbm.early_stopping(patience, verbose=False)] if patience else [],
    )
    model = pickle.loads(pickle.dumps(model))
    return model.predict(held_out.features), model.evals_result_["valid_0"]["aurc"]


def native_xgboost(training, held_out, rounds=ROUNDS, patience=None):
    log = {}
    matrix = xgboost.DMatrix(held_out.features, held_out.losses, weight=held_out.weights)
    booster = xgboost.train(
        {"nthread": 1},
        xgboost.DMatrix(training.features, training.losses, weight=training.weights),
        rounds,
        obj=sele_objective,
        custom_metric=xgboost_aurc,
        evals=[(matrix, "held_out")],
        evals_result=log,
        early_stopping_rounds=patience,
        verbose_eval=False,
    )
    last = booster.best_iteration + 1 if patience else rounds
    return booster.predict(matrix, iteration_range=(0, last)), log["held_out"]["aurc"]


def sklearn_xgboost(training, held_out, rounds=ROUNDS, patience=None):
    model = xgboost.XGBRegressor(
        objective=sele_objective,
        eval_metric=xgboost_aurc,
        n_estimators=rounds,
        early_stopping_rounds=patience,
        n_jobs=1,
    )
    model.fit(
        training.features,
        training.losses,
        sample_weight=training.weights,
        eval_set=[(held_out.features, held_out.losses)],
        sample_weight_eval_set=[held_out.weights],
        verbose=False,
    )
    model = pickle.loads(pickle.dumps(model))
    return model.predict(held_out.features), model.evals_result()["validation_0"]["aurc"]


every_interface = pytest.mark.parametrize(
    "train", [native_lightgbm, sklearn_lightgbm, native_xgboost, sklearn_xgboost]
)
# XGBoost passes metrics on as text with six decimals.
LOGGED = {"abs": 1e-6}


def share_of_best_gain(scores):
    """0 for a random order of the held-out rows, and 1 for the order of their true risks."""
    risks = risk(HELD_OUT.features)
    return (risks.mean() - aurc(scores, risks)) / (risks.mean() - aurc(risks, risks))


@every_interface
def test_default_settings_learn_the_ranking_and_log_its_aurc(train):
    scores, logged = train(TRAINING, HELD_OUT)
    assert share_of_best_gain(scores) > 0.8
    assert logged[-1] == pytest.approx(aurc(scores, HELD_OUT.losses), **LOGGED)


@every_interface
def test_early_stopping_keeps_the_lowest_aurc(train):
    scores, logged = train(TRAINING, HELD_OUT, rounds=500, patience=5)
    assert len(logged) == np.argmin(logged) + 1 + 5
    assert aurc(scores, HELD_OUT.losses) == pytest.approx(min(logged), **LOGGED)


@every_interface
@pytest.mark.parametrize("unit", [2.0**-40, 2.0**40])
def test_the_unit_of_the_losses_changes_nothing(train, unit):
    scaled = TRAINING._replace(losses=TRAINING.losses * unit)
    np.testing.assert_array_equal(train(scaled, HELD_OUT, 5)[0], train(TRAINING, HELD_OUT, 5)[0])


@every_interface
@pytest.mark.parametrize("unit", [2.0**-12, 2.0**-40, 2.0**40])
def test_the_unit_of_the_weights_changes_nothing(train, unit):
    weights = np.arange(3000) % 4 / 2
    found, expected = (
        train(TRAINING._replace(weights=weights * u), HELD_OUT, 5) for u in (unit, 1)
    )
    assert share_of_best_gain(expected[0]) > 0.5
    np.testing.assert_array_equal(found[0], expected[0])


@every_interface
def test_weights_reach_the_objective(train):
    # Every row comes again with the opposite loss, so only the weights say which is right.
    features, losses, _ = TRAINING
    both = Rows(np.vstack([features, features]), np.append(losses, 1 - losses))
    weights = np.repeat([1.0, 0.0], len(losses))
    assert share_of_best_gain(train(both._replace(weights=weights), HELD_OUT)[0]) > 0.8
    assert share_of_best_gain(train(both._replace(weights=1 - weights), HELD_OUT)[0]) < -0.8


@every_interface
def test_weights_reach_the_metric(train):
    repeats = np.arange(len(HELD_OUT.losses)) % 4
    scores, logged = train(TRAINING, HELD_OUT._replace(weights=repeats), 3)
    expected = aurc(scores.repeat(repeats), HELD_OUT.losses.repeat(repeats))
    assert logged[-1] == pytest.approx(expected, **LOGGED)


@every_interface
@pytest.mark.parametrize("loss", [0.0, 0.3])
def test_equal_losses_give_equal_scores(train, loss):
    scores, _ = train(TRAINING._replace(losses=np.full(3000, loss)), HELD_OUT, 3)
    assert np.ptp(scores) < 1e-9


@every_interface
def test_a_negative_label_is_named(train):
    signs = TRAINING._replace(losses=np.where(np.arange(3000) == 7, -1, TRAINING.losses))
    with pytest.raises(ValueError, match=r"label \(each row's loss\) .* negative, but row 7 is -1"):
        train(signs, HELD_OUT)


@pytest.mark.parametrize("field", ["losses", "weights"])
def test_an_infinity_that_lightgbm_has_capped_is_named(field):
    values = np.where(np.arange(3000) == 7, np.inf, TRAINING.losses)
    spoilt = TRAINING._replace(**{field: values})
    for sets in ((spoilt, TRAINING), (TRAINING, spoilt)):
        with pytest.raises(ValueError, match=r"has infinity, which LightGBM .* at row 7"):
            native_lightgbm(*sets)


def grouped_rows():
    """In each group the loss rises with the feature, and from group to group it falls."""
    rng = np.random.default_rng(0)
    level, within = np.repeat(np.arange(10), 200), rng.random(2000)
    return np.column_stack([level, within]), 10.0 * (9 - level) + within, [200] * 10


def grouped_lightgbm(features, losses, sizes):
    data, log = lightgbm.Dataset(features, losses, group=sizes), {}
    options = {"objective": sele_objective, "verbose": -1, "n_jobs": 1, "num_leaves": 4}
    record = [lightgbm.record_evaluation(log)]
    booster = lightgbm.train(options, data, 5, [data], feval=lightgbm_aurc, callbacks=record)
    return booster.predict(features), log["training"]["aurc"][-1]


def grouped_ranker(features, losses, sizes):
    model = lightgbm.LGBMRanker(
        objective=sele_objective, metric="None", n_estimators=5, num_leaves=4, verbose=-1, n_jobs=1
    )
    held_out = {"eval_X": features, "eval_y": losses, "eval_group": [sizes]}
    model.fit(features, losses, group=sizes, eval_metric=lightgbm_aurc, **held_out)
    return model.booster_.predict(features), next(iter(model.evals_result_.values()))["aurc"][-1]


def grouped_xgboost(features, losses, sizes):
    data, log = xgboost.DMatrix(features, losses, qid=np.repeat(range(len(sizes)), sizes)), {}
    watch = {"evals": [(data, "all")], "evals_result": log, "verbose_eval": False}
    options = {"nthread": 1, "max_depth": 2}
    booster = xgboost.train(
        options, data, 5, obj=sele_objective, custom_metric=xgboost_aurc, **watch
    )
    return booster.predict(data), log["all"]["aurc"][-1]


@pytest.mark.parametrize("train", [grouped_lightgbm, grouped_ranker, grouped_xgboost])
def test_rows_are_ranked_within_their_query_group(train):
    features, losses, sizes = grouped_rows()
    scores, logged = train(features, losses, sizes)
    assert np.corrcoef(scores, features[:, 1])[0, 1] > 0.8
    areas = list(map(aurc, scores.reshape(10, -1), losses.reshape(10, -1)))
    assert logged == pytest.approx(np.mean(areas), rel=1e-6)


def test_groups_give_the_gradient_of_parts():
    rng = np.random.default_rng(0)
    sizes = [3, 0, 1, 6, 2, 0]
    scores, losses, weights = rng.exponential(size=(3, 12))
    weights[[0, 10, 11]] = 0
    risk = SeleRisk(np.eye(12), losses, sample_weight=weights, parts=np.repeat(range(6), sizes))
    gradient, hessian = sele_objective(losses, scores, weights, sizes)
    np.testing.assert_allclose(gradient, 9 * risk(scores)[1] / risk(0 * scores)[0], atol=1e-12)
    np.testing.assert_array_equal(hessian > 0, weights > 0)
    runs = slice(0, 3), slice(3, 4), slice(4, 10)
    areas = [aurc(scores[run], losses[run], sample_weight=weights[run]) for run in runs]
    assert lightgbm_aurc(losses, scores, weights, sizes)[1] == pytest.approx(np.mean(areas))


@pytest.mark.parametrize("unit", [1, 2.0**-30])
def test_xgboost_weighs_whole_groups(unit):
    losses, scores = np.array([0, 1, 2, 0, 0, 4]), np.array([0.5, 0, 0, 0.5, 1, 0])
    data = xgboost.DMatrix(np.eye(6), losses, group=[2, 2, 2], weight=np.array([2, 1, 0]) * unit)
    twice = [0, 1, 0, 1, 2, 3]
    arguments = losses[twice], scores[twice], None, [2, 2, 2]
    expected = np.array(sele_objective(*arguments))[:, 2:] * [2, 2, 1, 1] * 4 / 6
    np.testing.assert_allclose(sele_objective(scores, data), np.pad(expected, [(0, 0), (0, 2)]))
    assert xgboost_aurc(scores, data)[1] == pytest.approx(lightgbm_aurc(*arguments)[1])


@pytest.mark.parametrize("group", [[1], [1, 2], [0.5, 1.5], [3, -1]])
def test_bad_groups_are_named(group):
    with pytest.raises(ValueError, match=r"^group must"):
        sele_objective([0, 1], [0, 0], None, group)


def test_cross_validation_on_real_valued_losses():
    features, losses = TRAINING.features, TRAINING.losses * np.linspace(0.9, 1.1, 3000)
    weights = 1 + np.arange(3000) % 2
    by_lightgbm = lightgbm.cv(
        {"objective": sele_objective, "verbose": -1, "n_jobs": 1},
        lightgbm.Dataset(features, losses, weight=weights),
        20,
        nfold=2,
        stratified=False,
        feval=lightgbm_aurc,
    )
    by_xgboost = xgboost.cv(
        {"nthread": 1},
        xgboost.DMatrix(features, losses, weight=weights),
        20,
        nfold=2,
        obj=sele_objective,
        custom_metric=xgboost_aurc,
    )
    halfway = (aurc(risk(features), losses) + losses.mean()) / 2
    assert by_lightgbm["valid aurc-mean"][-1] < halfway
    assert list(by_xgboost["test-aurc-mean"])[-1] < halfway


def test_objective_by_hand():
    # At equal scores the gradient is 1 - loss / mean loss. Past the margin, only damping is left.
    losses = [0, 0, 0, 2]
    np.testing.assert_allclose(
        sele_objective(losses, [0, 0, 0, 0]), [[1, 1, 1, -3], [1.01, 1.01, 1.01, 3.05]]
    )
    np.testing.assert_allclose(
        sele_objective(losses, [0, 0, 0.5, 1]), [[0, 0, 1, -1], [0.01, 0.01, 1.01, 1.05]]
    )


def small_tied_samples():
    """Losses, scores full of ties and kinks, and integer weights."""
    rng = np.random.default_rng(0)
    for n in rng.integers(1, 12, size=200):
        repeats = rng.integers(0, 4, size=n)
        repeats[0] = 1
        yield rng.exponential(size=n), rng.integers(-3, 4, size=n) / 2, repeats


def test_gradient_is_that_of_the_pairwise_formula():
    for losses, scores, weights in small_tied_samples():
        active = 1 + scores[None, :] - scores[:, None] > 0
        pairs = np.outer(weights * losses, weights) * active
        gradient, _ = sele_objective(losses, scores, weights)
        expected = (pairs.sum(axis=0) - pairs.sum(axis=1)) / (weights @ losses)
        expected /= weights[weights > 0].mean()
        np.testing.assert_allclose(gradient, expected, atol=1e-12)


def test_integer_weights_equal_repeated_rows_but_for_their_mean():
    for losses, scores, repeats in small_tied_samples():
        repeated = losses.repeat(repeats), scores.repeat(repeats)
        np.testing.assert_allclose(
            np.array(sele_objective(losses, scores, repeats))[:, repeats > 0],
            np.array(sele_objective(*repeated))[:, repeats.cumsum()[repeats > 0] - 1]
            * (repeats / repeats[repeats > 0].mean())[repeats > 0],
            atol=1e-12,
        )
        expected = aurc(repeated[1], repeated[0])
        assert xgboost_aurc(losses, scores, repeats) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("weight", [1.0, 0.5, 1e-30])
def test_equal_small_weights_give_the_plain_aurc(weight):
    for losses, scores, _ in small_tied_samples():
        found = lightgbm_aurc(losses, scores, np.full(len(losses), weight))
        assert found == ("aurc", pytest.approx(aurc(scores, losses), rel=1e-12), False)


def test_a_row_of_vanishing_weight_vanishes_from_the_metric():
    found = xgboost_aurc([9, 1, 9, 0], [0, 1, 2, 3], [1e-20, 2, 1e-20, 3])
    assert found == pytest.approx(aurc([1, 1, 3, 3, 3], [1, 1, 0, 0, 0]), rel=1e-12)


@pytest.mark.parametrize("function", [sele_objective, lightgbm_aurc, xgboost_aurc])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, np.nan], [0, 0]), r"label \(each row's loss\) has NaN .* row 1"),
        (([0, 1], [np.inf, 0]), "scores has infinity at row 0"),
        (([0, 1], np.zeros((2, 3))), r"scores must hold one value per row, got shape \(2, 3\)"),
        (([0, 1], [0, 0, 0]), "scores has 3 rows, but 2 are expected"),
        (([0, 1], [0, 0], [1, -1]), "sample_weight must not be negative"),
        (([0, 1], [0, 0], [0, 0]), "sample_weight is zero in every row"),
    ],
)
def test_bad_input_is_named(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)


def test_weights_beside_a_dataset_are_refused():
    with pytest.raises(TypeError, match="sample_weight cannot be given beside a dataset"):
        sele_objective([0, 0], xgboost.DMatrix(np.eye(2), [0, 1]), sample_weight=[1, 2])
