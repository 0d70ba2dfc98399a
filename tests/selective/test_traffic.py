"""Small runs of the studies: each guarantee at its boundary, and its power."""

import numpy as np
import pytest
from scipy import stats

from benchmarks import Run, guarantee, traffic
from benchmarks.guarantee import flat
from solver.selective import audit


def allowed(samples):
    return stats.binom.ppf(0.999, samples, 0.05) / samples


@pytest.mark.parametrize("case", guarantee.GROUPS[3:], ids=lambda case: case.name)
def test_groups_keep_the_target_that_their_rows_would_break(case):
    found = guarantee.simulate_groups(case, 120)
    assert 0 < np.mean(found["groups="] > 0) <= allowed(120) < np.mean(found["ignored"] > 0)


def test_groups_lose_no_coverage_against_one_row_of_each():
    found = guarantee.simulate_groups(guarantee.GROUPS[1], 100)
    gain = found["groups="] - found["one row of each"]
    assert gain.mean() >= -2 * stats.sem(gain)
    assert found["groups="].mean() > 0.35


def test_all_segments_hold_at_once_where_separate_rules_do_not():
    together, apart = guarantee.simulate_segments(flat(guarantee.JUST_OVER), 120).values()
    assert together.any(axis=1).mean() <= allowed(120) < apart.any(axis=1).mean()


@pytest.mark.parametrize(
    ("trial", "runs"),
    [
        (traffic.alarm, 150),
        (traffic.interval_misses, 100),
        (traffic.group_alarm, 100),
        (traffic.returning_group_alarm, 20),
        (traffic.retried_alarm, 40),
        (traffic.segment_alarm, 30),
        (traffic.coverage_alarm, 40),
    ],
)
def test_false_alarms_are_rare(trial, runs):
    assert traffic.share_of(trial, runs) <= allowed(runs)


def test_200_looks_see_the_alarm_that_one_look_at_the_end_dates():
    losses = traffic.errors_at(0.085, 2000, np.random.default_rng(0))
    looks = [audit(traffic.RULE, np.zeros(n), losses[:n]) for n in range(10, 2001, 10)]
    assert [look.alarm for look in looks] == [look.n_rows > looks[-1].alarm_row for look in looks]


def test_a_risen_risk_is_caught_soon_even_after_many_good_rows():
    assert np.mean(traffic.delays(0, 0.05, 100) <= 1500) >= 0.9
    assert np.mean(traffic.delays(20_000, 0.02, 30) <= 3000) >= 0.9


def test_every_table_has_rows_of_one_shape():
    studies = (guarantee.TABLES | traffic.TABLES).items()
    tables = [list(table(Run(quick=True))) for name, table in studies if name != "logs"]
    assert all(len({tuple(row) for row in table}) == 1 for table in tables)
