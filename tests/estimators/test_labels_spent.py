"""Which labels reach the score, and which the rule's test. None may reach both."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, PredefinedSplit, ShuffleSplit, TimeSeriesSplit

from solver.estimators import SelectiveClassifier
from tests.estimators.problems import Spy, frozen_logistic, noisy_region

pytestmark = pytest.mark.filterwarnings("ignore::solver.selective.UnmetTargetWarning")

CERTIFIED = {"risk": 0.95, "confidence": 0.6, "random_state": 0}
LINEAR = {"score_model": "linear", "alpha": 0.1}


def teaching_rows(model, X, y, **arguments):
    """Return the rows whose label, changed alone, changes the score."""
    before, changes = model.fit(X, y, **arguments).uncertainty(X), []
    for flipped in np.eye(len(y), dtype=int):
        changes.append((model.fit(X, y ^ flipped, **arguments).uncertainty(X) != before).any())
    return np.array(changes)


@pytest.mark.parametrize(("size", "n_tested"), [(None, 20), (0.25, 10)])
def test_a_frozen_models_rows_either_teach_or_are_tested(size, n_tested):
    model = SelectiveClassifier(frozen_logistic(), calibration_size=size, **LINEAR, **CERTIFIED)
    X, y = noisy_region(40, seed=3)
    teaches = teaching_rows(model, X, y ^ (np.arange(40) % 3 == 0))
    assert (~teaches).sum() == model.rule_.certificate.n_rows == n_tested


def test_a_group_teaches_whole_or_not_at_all():
    model = SelectiveClassifier(frozen_logistic(), **LINEAR, **CERTIFIED)
    X, y = noisy_region(40, seed=3)
    teaches = teaching_rows(model, X, y ^ (np.arange(40) % 3 == 0), groups=np.arange(40) % 20)
    np.testing.assert_array_equal(teaches[:20], teaches[20:])
    assert (~teaches[:20]).sum() == model.rule_.certificate.n_rows == 10


class Remembers(LogisticRegression):
    def fit(self, X, y):
        self.seen_ = X[:, 0]
        return super().fit(X, y)


@pytest.mark.parametrize("loss", ["zero_one", lambda true, predicted: abs(true - predicted)])
def test_no_label_that_the_model_left_shapes_the_score(loss):
    X, y = noisy_region(600)
    y = 2 * y + 4 * (X[:, 2] > 1)
    model = SelectiveClassifier(Remembers(), loss=loss, coverage=0.5, cv=2, random_state=0)
    before = model.fit(X, y).uncertainty(X), model.alpha_, model.validation_aurc_
    left = ~np.isin(X[:, 0], model.estimator_.seen_)
    assert (model.score_model_, left.sum()) == ("auto", 200)
    y[left] = np.resize([1, 3, 50], 200)
    model.fit(X, y)
    np.testing.assert_equal((model.uncertainty(X), model.alpha_, model.validation_aurc_), before)
    assert model.classes_.tolist() == [0, 1, 2, 3, 4, 6, 50]


@pytest.mark.parametrize(
    "cv",
    [
        5,
        ShuffleSplit(4, test_size=0.5, random_state=0),
        TimeSeriesSplit(3),
        PredefinedSplit(np.arange(300) % 3),
        list(KFold(3).split(np.arange(300))),
    ],
)
def test_clones_learn_every_class_from_the_models_rows_and_judge_others(cv, monkeypatch):
    X, y = noisy_region(300)
    y[-6:] = 2
    monkeypatch.setattr(Spy, "log", [])
    model = SelectiveClassifier(Spy(), coverage=0.5, cv=cv, random_state=0, **LINEAR)
    own = model.fit(np.c_[X, np.arange(300)], y).estimator_.seen_
    clones = [(seen, asked) for seen, asked in Spy.log if seen != own]
    assert len(own) == 200
    assert len(clones) >= 3
    for seen, asked in clones:
        assert not seen & asked
        assert seen | asked <= own
        assert set(y[[int(row) for row in seen]]) == {0, 1, 2}


def test_a_label_that_the_certified_default_accepts_has_not_shaped_its_score():
    X, y = noisy_region(1000)
    model = SelectiveClassifier(frozen_logistic(), risk=0.1, random_state=0).fit(X, y)
    scores, n_tested = model.uncertainty(X), model.rule_.certificate.n_rows
    assert model.score_model_ == "auto"
    assert 300 < n_tested <= 600
    counts, shaped = [], []
    for row in np.argsort(scores)[:100:10]:
        model.fit(X, y ^ (np.arange(1000) == row))
        shaped.append((model.uncertainty(X) != scores).any())
        counts.append(model.rule_.certificate.n_rows)
    assert 0 < sum(shaped) < 8  # The random share is 40 %.
    assert set(np.array(counts)[~np.array(shaped)]) == {n_tested}
