"""Copies of old rows are noticed, also when rounded, and honest repeats are not."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from solver._base.copies import FALSE_HITS, SeenRows, copies_among


def numbered(rows, first):
    ids = np.arange(first, first + len(rows))
    return pd.DataFrame(rows).assign(id=ids, request=[f"r{each:x}" for each in ids])


CHANGES = {
    "none": lambda rows, _: rows,
    "rounded": lambda rows, is_new: rows.round(2) if is_new else rows,
    "float16": lambda rows, is_new: rows.astype(np.float16) if is_new else rows,
    "new ids": lambda rows, is_new: np.c_[np.arange(len(rows)) + 10_000 * is_new, rows],
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("width", [3, 40])
def test_copies_are_noticed(change, width):
    rng = np.random.default_rng(0)
    old, fresh = rng.normal(size=(2, 1000, width))
    old, fresh, mixed = (
        CHANGES[change](rows, rows is not old) for rows in (old, fresh, np.r_[old[:90], fresh[90:]])
    )
    seen = SeenRows.of(old)
    assert seen.share_of(fresh) == 0
    assert seen.share_of(mixed) == pytest.approx(0.09, abs=0.03)
    assert not copies_among(old, fresh).any()
    is_copy = copies_among(old, mixed)
    assert is_copy[:90].all()
    assert is_copy[90:].mean() < 0.03


@pytest.mark.parametrize(
    "hold",
    [
        numbered,
        lambda rows, _: sparse.csr_array(np.maximum(rows - 0.5, 0)),
        lambda rows, _: [f"the text of {row[0]}" for row in rows],
        lambda rows, _: (rows > 0).astype(int),
    ],
    ids=["ids", "sparse", "documents", "binary"],
)
def test_a_sketch_takes_any_rows_and_is_saved_as_json(hold):
    old, fresh = np.random.default_rng(0).normal(size=(2, 400, 30))
    seen = SeenRows.from_dict(json.loads(json.dumps(SeenRows.of(hold(old, 0)).to_dict())))
    assert seen.share_of(hold(fresh, 400)) == 0
    assert seen.share_of(hold(old[:30], 400)) > 0.9


@pytest.mark.parametrize("n_new", [50, 300, 3000])
@pytest.mark.parametrize("exponent", [0.0, 0.9, 1.3])
def test_popular_rows_are_no_copies(n_new, exponent):
    rng = np.random.default_rng(0)
    queries, weights = rng.normal(size=(3000, 8)), np.arange(1, 3001) ** -exponent
    old, new = (rng.choice(3000, size, p=weights / weights.sum()) for size in (2000, n_new))
    # Equally popular rows without their repeats look just like copies.
    for rows in (old, np.unique(old)) if exponent else (old,):
        assert SeenRows.of(queries[rows]).share_of(queries[new]) == 0
        assert not copies_among(queries[rows], queries[new]).any()


def test_rows_of_zeros_are_no_copies_and_hide_none():
    old, new = np.random.default_rng(0).normal(size=(2, 500, 20))
    old[:100] = new[:100] = 0
    assert SeenRows.of(old).share_of(new) == 0
    assert not copies_among(old, new).any()
    new[-40:] = old[-40:]
    assert np.flatnonzero(copies_among(old, new)).tolist() == list(range(460, 500))


def test_a_sketch_takes_a_byte_for_each_row_and_many_others_fit_it():
    seen = SeenRows.of([f"patient {row}" for row in range(4000)])
    assert len(pickle.dumps(seen)) < 1.4 * 4000
    hits = seen.contains([f"patient {row}" for row in range(8000)])
    assert hits[:4000].all()
    assert hits[4000:].mean() == pytest.approx(FALSE_HITS, abs=0.02)
