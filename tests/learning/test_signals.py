import numpy as np
import pytest
from scipy.special import logit, softmax

from solver._learning.signals import (
    doubt_from_probability,
    opinion_from_logits,
    opinion_from_probabilities,
)


def test_the_doubt_is_the_log_odds_of_an_error():
    logits = 3 * np.random.default_rng(0).normal(size=(200, 5))
    probabilities = softmax(logits, axis=1)
    expected = -logit(probabilities.max(axis=1))
    for opinion in (opinion_from_logits(logits), opinion_from_probabilities(probabilities)):
        assert opinion.doubt == pytest.approx(expected, abs=1e-6)
        assert (opinion.choice == logits.argmax(axis=1)).all()
    assert doubt_from_probability(probabilities.max(axis=1)) == pytest.approx(expected, abs=1e-6)


def test_logits_keep_their_order_where_softmax_saturates():
    logits = np.array([[0, -gap, -np.inf] for gap in (0, 30, 50, 900, 1e9, np.inf)])
    doubt = opinion_from_logits(logits).doubt
    assert np.isfinite(doubt).all()
    assert (np.diff(doubt) < 0).all()


def test_rounded_probabilities_keep_what_is_left_of_the_doubt():
    rows = [[0.9, 0.1, 0], [0.99, 0, 0], [1, 1e-9, 0], [1, 1e-12, 0], [1, 0, 0]]
    doubt = opinion_from_probabilities(np.array(rows)).doubt
    assert np.isfinite(doubt).all()
    assert (np.diff(doubt) < 0).all()


def test_rows_with_one_top_probability_tie():
    rows = [[0.9, 0.1, 0], [0.9, 0.02, 0.08], [0.03, 0.9, 0.07], [0.05, 0.05, 0.9]]
    assert len(set(opinion_from_probabilities(np.array(rows)).doubt)) == 1
