"""Folds for validation and cross-fitting. None of them parts the rows of a group."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.labels import Codes

RowIndices = NDArray[np.intp]
#: The rows to learn from, and the rows that are held out.
Split = tuple[RowIndices, RowIndices]


def folds(
    strata: NDArray[Any], n_folds: int, rng: np.random.Generator, groups: Codes | None = None
) -> list[Split]:
    """Return splits that hold out each row once, and spread similar `strata` evenly.

    `strata` are numbers, such as losses or class codes, and a group's is the mean of its rows'.
    With fewer rows or groups than `n_folds`, there are fewer splits.
    """
    fold = fold_numbers(strata, n_folds, rng, groups)
    return [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]


def fold_numbers(
    strata: NDArray[Any], n_folds: int, rng: np.random.Generator, groups: Codes | None = None
) -> Codes:
    """Return each row's fold. Rows or groups are dealt out like cards, by rising stratum."""
    if groups is not None:
        group_of_row = np.unique(groups, return_inverse=True)[1]
        means = np.bincount(group_of_row, strata) / np.bincount(group_of_row)
        return fold_numbers(means, n_folds, rng)[group_of_row]
    shuffled = rng.permutation(len(strata))
    fold = np.empty(len(strata), dtype=np.intp)
    fold[shuffled[np.argsort(strata[shuffled], kind="stable")]] = np.arange(len(strata)) % n_folds
    return fold
