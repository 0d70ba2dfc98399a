import tracemalloc

import numpy as np
import pytest

from solver._learning.neighbours import store


def clusters(n_rows, width, seed=0, n_labels=4):
    centres = np.random.default_rng(99).normal(size=(n_labels, width))
    rng = np.random.default_rng(seed)
    labels = rng.permutation(n_rows) % n_labels
    return 5 + centres[labels] + 0.7 * rng.normal(size=(n_rows, width)), labels


def naive_signals(stored, labels, shares, sharpness, row, predicted, kept=slice(None)):
    centre = stored.mean(axis=0)
    a, b = (stored - centre)[kept], row - centre
    similarity = a @ b / np.linalg.norm(a, axis=1) / np.linalg.norm(b)
    weights = np.exp(np.maximum(sharpness * (similarity - similarity.max()), -30))
    own = labels[kept] == predicted
    support = own * shares[kept]
    vote = np.log(weights @ (1 - support) / (weights @ support))
    return [vote, similarity[own].max(), similarity[~own].max()]


@pytest.mark.parametrize("is_soft", [False, True])
def test_signals_match_a_loop_in_float64(is_soft):
    (stored, labels), (rows, predicted) = clusters(300, 6), clusters(20, 6, seed=1)
    shares = np.random.default_rng(0).uniform(0.5, 1, 300) if is_soft else np.ones(300)
    neighbours = store(stored, labels, shares if is_soft else None, np.random.default_rng(0))
    expected = [
        naive_signals(stored, labels, shares, neighbours.sharpness, *each)
        for each in zip(rows, predicted, strict=True)
    ]
    found = neighbours.signals(rows, predicted)
    assert found[:, 0] == pytest.approx(np.array(expected)[:, 0], abs=0.05)
    assert found[:, 1:] == pytest.approx(np.array(expected)[:, 1:], abs=5e-4)


def test_a_stored_row_meets_neither_itself_nor_its_copies_nor_its_group():
    stored, labels = clusters(200, 6)
    stored[1], groups = stored[0], np.arange(200) % 50
    neighbours = store(stored, labels, None, np.random.default_rng(0), groups)
    found = neighbours.own_signals(labels, labels, groups)
    for row in range(5):
        kept = (groups != groups[row]) & (stored != stored[row]).any(axis=1)
        arguments = neighbours.sharpness, stored[row], labels[row], kept
        expected = naive_signals(stored, labels, np.ones(200), *arguments)
        assert found[row, 0] == pytest.approx(expected[0], abs=0.05)
        assert found[row, 1:] == pytest.approx(expected[1:], abs=5e-4)


@pytest.mark.parametrize("width", [1, 3, 384, 16_384])
@pytest.mark.parametrize("scale", [1e-160, 1, 1e90])
def test_every_partial_sum_is_exact_in_float32(width, scale):
    rng = np.random.default_rng(0)
    rows = scale * np.vstack([rng.normal(size=(4, width)), np.ones((1, width))])
    with np.errstate(under="ignore"):
        neighbours = store(np.vstack([rows, -rows]), np.arange(10) % 2, None, rng)
    sizes = abs(neighbours.directions.astype(np.int64))
    assert (sizes @ sizes.T).max() <= 2**24


@pytest.mark.parametrize(("n_stored", "width", "n_labels"), [(700, 384, 77), (20_000, 3, 2)])
def test_a_row_gets_the_same_bits_in_any_batch_and_layout(n_stored, width, n_labels):
    stored, labels = clusters(n_stored, width, n_labels=n_labels)
    rows, predicted = clusters(130, width, seed=1, n_labels=n_labels)
    rng = np.random.default_rng(0)
    neighbours = store(stored, labels, rng.random(n_stored), rng)
    whole = neighbours.signals(np.asfortranarray(rows), predicted)
    for size in (1, 2, 7, 64):
        parts = [
            neighbours.signals(rows[start : start + size], predicted[start : start + size])
            for start in range(0, 130, size)
        ]
        assert np.array_equal(np.concatenate(parts), whole)


def test_the_sharpness_follows_the_data_and_noise_is_recognized():
    rng = np.random.default_rng(0)
    angle = rng.uniform(0, 2 * np.pi, 2000)
    circle = np.column_stack([np.cos(angle), np.sin(angle)])
    chance = 0.5 + 0.45 * np.sin([angle, 12 * angle])
    smooth, fine = (store(circle, 1 * (rng.random(2000) < p), None, rng) for p in chance)
    assert smooth.is_informative
    assert fine.is_informative
    assert fine.sharpness > 100
    assert not store(circle, rng.integers(0, 2, 2000), None, rng).is_informative


def test_an_unknown_label_gets_a_neutral_vote():
    stored, labels = clusters(100, 6)
    neighbours = store(stored, labels, None, np.random.default_rng(0))
    (signals,) = neighbours.signals(stored[:1], np.array([-1]))
    assert signals == pytest.approx([0, 1, 1], abs=1e-3)


def test_the_search_needs_far_less_memory_than_all_similarities():
    (stored, labels), (rows, predicted) = clusters(5000, 4), clusters(8000, 4, seed=1)
    neighbours = store(stored, labels, None, np.random.default_rng(0))
    tracemalloc.start()
    neighbours.signals(rows, predicted)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 5000 * 8000 / 10
