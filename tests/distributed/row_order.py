"""Tables whose rows Dask reorders. Each row's loss and label follow from its features, so that a
wrong pairing shows whatever the order."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from solver import SeleRisk, solve
from solver.selective import aurc

COLUMNS = list("abcde")
THETA = np.array([1.0, -0.5, 0.2, 0.0, 0.3])


def make_table(n_rows=400):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(n_rows, 5)), columns=COLUMNS)
    loss, label = np.exp(table.a - table.b), (table.c > 0).astype(int)
    return table.assign(loss=loss, label=label, key=rng.integers(40, size=n_rows))


TABLE = make_table()
KEYS = pd.DataFrame({"key": np.random.default_rng(1).permutation(40), "other": 1.0})

# Each keeps all rows, and is given a table of four partitions.
STEPS = {
    "nothing": lambda table: table,
    "shuffle": lambda table: table.shuffle("key"),
    "task shuffle": lambda table: table.shuffle("key", shuffle_method="tasks"),
    "merge": lambda table: table.merge(dd.from_pandas(KEYS, 3), on="key", broadcast=False),
    "broadcast": lambda table: table.merge(dd.from_pandas(KEYS, 2), on="key", broadcast=True),
    "lookup": lambda table: table.merge(KEYS, on="key"),
    "small left": lambda table: dd.from_pandas(KEYS, 1).merge(table, on="key"),
    "sort": lambda table: table.sort_values("key"),
    "set_index": lambda table: table.set_index("key"),
    "groupby": lambda table: table.assign(row=table.e).groupby("row").mean(),
}


def write_files(folder):
    dd.from_pandas(TABLE, 4).to_parquet(folder)
    return folder


def assert_right_risk(features, losses, **options):
    found = SeleRisk(features, losses, **options)(THETA)
    expected = SeleRisk(TABLE[COLUMNS], TABLE.loss)(THETA)
    np.testing.assert_allclose(np.hstack(found), np.hstack(expected), rtol=1e-12)


def assert_right_scores(features, labels, losses):
    solution = solve(TABLE[COLUMNS], TABLE.loss, 0.1, predictions=TABLE.label)
    expected = aurc(solution.uncertainty(TABLE[COLUMNS], TABLE.label), TABLE.loss)
    found = aurc(solution.uncertainty(features, labels), losses)
    assert found == pytest.approx(expected, rel=1e-12)
