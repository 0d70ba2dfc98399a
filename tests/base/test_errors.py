"""An error about a row carries that row, so that code which works on blocks can renumber it."""

import pickle

import numpy as np
import pytest

from solver._base.arrays import as_generator, as_losses, as_seed, as_stream, as_vector
from solver._base.errors import renumbered
from solver._base.labels import encode_labels
from solver._base.tables import as_matrix, require_finite


def last_is(value):
    return np.array([0, 0, value], dtype=object)


@pytest.mark.parametrize(
    ("check", "values", "kind"),
    [
        (as_vector, [0, 0, np.inf], ValueError),
        (as_vector, [0, 0, None], ValueError),
        (as_vector, [0, 0, 1j], TypeError),
        (as_vector, last_is("at row 9"), TypeError),
        (as_vector, np.ma.masked_equal([0, 0, 1], 1), ValueError),
        (as_losses, [0, 0, -1], ValueError),
        (encode_labels, ["a", "b", None], ValueError),
        (as_matrix, np.array([[0], [0], [0, 1]], dtype=object), ValueError),
        (lambda v, name: require_finite(v, ("at row 9",)), np.c_[[0, 0, np.nan]], ValueError),
    ],
)
def test_an_error_can_be_sent_and_renumbered(check, values, kind):
    with pytest.raises(kind, match="row 2") as caught:
        check(values, "x")
    moved = renumbered(pickle.loads(pickle.dumps(caught.value)), 40, " of chunk 3")
    assert isinstance(moved, kind)
    assert moved.row == 42
    assert moved.args == (str(caught.value).replace("row 2", "row 42 of chunk 3"),)


def test_other_errors_are_not_renumbered():
    error = ValueError("a model failed at row 2")
    assert renumbered(error, 40) is error


@pytest.mark.parametrize("seed", [-1, 1.5, True, "1"])
def test_a_bad_seed_is_named(seed):
    with pytest.raises((TypeError, ValueError), match=r"^random_state "):
        as_seed(seed)


def test_seeds_give_numpys_own_streams():
    assert as_stream(3).random() == as_generator(3).random() == np.random.default_rng(3).random()
    legacy = np.random.RandomState(3)
    assert as_stream(legacy) is legacy
    assert as_generator(legacy).random() == as_generator(np.random.RandomState(3)).random()
    assert as_generator(legacy).random() != as_generator(np.random.RandomState(3)).random()
