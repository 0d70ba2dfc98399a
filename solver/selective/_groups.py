"""Rows that share a group. Groups are independent, and count equally whatever their size."""

from __future__ import annotations

import numpy as np

from solver._base.checks import Floats
from solver._base.labels import Codes


def one_row_per_group(codes: Codes, rng: np.random.Generator) -> Codes:
    """Return the rising indices of one uniformly drawn row of each group."""
    shuffled = rng.permutation(len(codes))
    _, first_seen = np.unique(codes[shuffled], return_index=True)
    return np.sort(shuffled[first_seen])


def shares_of_group(codes: Codes) -> Floats:
    """Return each row's weight when every group weighs 1."""
    return 1 / np.bincount(codes)[codes]


def rows_by_code(codes: Codes, n_codes: int) -> list[Codes]:
    """Return the rising indices of each code's rows."""
    ends = np.cumsum(np.bincount(codes, minlength=n_codes))
    return np.split(np.argsort(codes, kind="stable"), ends[:-1])
