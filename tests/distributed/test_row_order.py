"""Without a cluster, rows that belong together stay together, or the call is refused."""

import dask.dataframe as dd
import numpy as np
import pytest

from solver import sele_loss, selective, solve
from solver.guard import Guard
from tests.distributed.helpers import assert_same_answer
from tests.distributed.row_order import (
    COLUMNS,
    STEPS,
    TABLE,
    assert_right_risk,
    assert_right_scores,
    write_files,
)

LOG = TABLE.assign(wrong=(TABLE.a + 0.3 * TABLE.b > 0.5).astype(float))
ANOTHER_ORDER = r"its rows need not be in the order of \w+. Pass Dask columns of one table"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("table"))


@pytest.mark.parametrize("step", STEPS)
def test_columns_of_a_table_from_files(step, files):
    table = STEPS[step](dd.read_parquet(files))
    assert_right_risk(table[COLUMNS], table.loss)
    assert_right_scores(table[COLUMNS], table.label, table.loss)


def test_arrays_of_a_merged_table():
    table = STEPS["merge"](dd.from_pandas(TABLE, 4))
    assert_right_risk(table[COLUMNS].values, table.loss.values)
    assert_right_risk(table[COLUMNS], table.loss.values)
    assert_right_scores(table[COLUMNS].values, table.label.values, table.loss)


@pytest.mark.parametrize("step", ["nothing", "lookup"])
def test_files_whose_rows_keep_their_order_mix_with_anything(step, files):
    table = STEPS[step](dd.read_parquet(files))
    assert_right_risk(table[COLUMNS].values, table.loss.values)
    assert_right_risk(table[COLUMNS], TABLE.loss.to_numpy())
    assert_right_scores(table[COLUMNS].values, table.label, TABLE.loss)


@pytest.mark.parametrize("step", ["merge", "broadcast", "small left", "sort", "groupby"])
def test_an_array_that_dask_reads_in_other_partitions_is_refused(step, files):
    table = STEPS[step](dd.read_parquet(files))
    with pytest.raises(ValueError, match=ANOTHER_ORDER):
        solve(table[COLUMNS], table.loss.values, 0.1)


def test_a_vector_in_memory_needs_the_table_persisted():
    table = STEPS["merge"](dd.from_pandas(TABLE, 4))
    with pytest.raises(ValueError, match=f"^features comes from a Dask merge.*{ANOTHER_ORDER}"):
        solve(table[COLUMNS], table.loss.compute(), 0.1)
    with pytest.raises(ValueError, match=f"^losses comes from a Dask merge.*{ANOTHER_ORDER}"):
        solve(table[COLUMNS].compute(), table.loss, 0.1)
    table = table.persist()
    assert_right_risk(table[COLUMNS].values, table.loss.compute())


def test_tables_whose_indexes_show_another_order_are_refused():
    table, other = (dd.from_pandas(t, 1, sort=False) for t in (TABLE, TABLE[::-1]))
    solution = solve(TABLE[COLUMNS], TABLE.loss, 0.1, predictions=TABLE.label)
    for call in (
        lambda: solve(table[COLUMNS], other.loss, 0.1),
        lambda: solution.uncertainty(table[COLUMNS], other.label).compute(),
        lambda: sele_loss(table.a, other.loss),
    ):
        with pytest.raises(ValueError, match=r"has the rows of \w+ in another order"):
            call()


def test_a_random_step_runs_once_for_all_columns():
    table = dd.from_pandas(TABLE, 4).map_partitions(lambda rows: rows.sample(frac=1))
    assert_right_risk(table[COLUMNS], table.loss)
    assert_right_scores(table[COLUMNS], table.label, table.loss)


def test_sele_loss_of_reordered_columns():
    table = STEPS["merge"](dd.from_pandas(TABLE, 4))
    found = sele_loss(table.a.values, table.loss, sample_weight=table.label)[0]
    assert found == pytest.approx(sele_loss(TABLE.a, TABLE.loss, sample_weight=TABLE.label)[0])


def test_each_file_is_a_part(files):
    table, parts = dd.read_parquet(files), np.arange(400) // 100
    found = solve(table[COLUMNS], table.loss, 0.1, parts="chunks", tol=1e-7)
    assert_same_answer(found, solve(TABLE[COLUMNS], TABLE.loss, 0.1, parts=parts, tol=1e-7))
    assert found.uncertainty(table[COLUMNS]).npartitions == table.npartitions


def test_columns_that_are_not_in_use_are_not_computed():
    def load(rows, columns=None):
        assert columns is not None
        return TABLE.iloc[rows][columns]

    table = dd.from_map(load, [slice(200), slice(200, None)], meta=TABLE[:0])
    assert_right_risk(table[COLUMNS], table.loss)


def _rule(rows):
    return selective.rule_for_risk(rows.a, rows.wrong, 0.2)


def _guard(rows):
    return Guard.fit(losses=rows.wrong, certainty=-rows.a, coverage=0.5)


def _logged(rows):
    return {"losses": rows.wrong, "certainty": -rows.a}


CALLS = {
    "weighted area": lambda t: selective.augrc(t.a, t.loss, sample_weight=t.label),
    "rule_for_cost": lambda t: selective.rule_for_cost(t.a, t.loss, 1.0).threshold,
    "rule_for_coverage": lambda t: (
        selective.rule_for_coverage(t.a, 0.5, sample_weight=t.loss).threshold
    ),
    "rule_for_risk": lambda t: _rule(t).threshold,
    "rules_for_risk": lambda t: (
        selective.rules_for_risk(t.a, t.wrong, 0.2, by=t.label).accept(t.a, by=t.label).sum()
    ),
    "audit": lambda t: selective.audit(_rule(LOG), t.a, t.wrong).risk,
    "compare_scores": lambda t: selective.compare_scores({"a": t.a, "b": t.b}, t.loss).aurc["a"],
    "Guard.fit": lambda t: _guard(t).audit(**_logged(LOG)).risk,
    "Guard.audit": lambda t: _guard(LOG).audit(**_logged(t)).risk,
}


@pytest.mark.parametrize("call", CALLS)
def test_rules_and_guards_read_reordered_columns_together(call):
    table = dd.from_pandas(LOG, 4).shuffle("key")
    assert CALLS[call](table) == pytest.approx(CALLS[call](LOG), rel=1e-12)


def test_a_dict_of_columns_stays_with_the_other_arguments():
    def fit(rows):
        return Guard.fit(losses=rows.wrong, certainty=-rows.b, features={"a": rows.a}, coverage=0.5)

    table = dd.from_pandas(LOG, 4).shuffle("key")
    guard, logged = fit(table), {"certainty": -LOG.b, "features": {"a": LOG.a}}
    assert (guard.decide(**logged).accepted == fit(LOG).decide(**logged).accepted).all()
    with pytest.raises(ValueError, match=rf"^features\['a'\] comes from .*{ANOTHER_ORDER}"):
        guard.decide(**logged | {"features": {"a": table.a}})
