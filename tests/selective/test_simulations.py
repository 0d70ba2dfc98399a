"""The guarantee at 2 % and 95 %, on seeded samples from distributions whose truth is known."""

import pytest
from scipy import stats

from benchmarks import Run
from benchmarks.guarantee import Scenario, error_floor, flat, quartic, rule_table, simulate, waves


def assert_rarely_broken(outcome, samples):
    assert outcome.broken <= stats.binom.ppf(0.999, samples, 0.05) / samples


@pytest.mark.parametrize(
    ("scenario", "coverage"),
    [
        (Scenario("few rows", quartic, 500), 0.36),
        (Scenario("many rows", quartic, 5000), 0.62),
        (Scenario("error floor", error_floor, 5000), 0.73),
        (Scenario("ties", quartic, 5000, levels=20), 0.59),
        (Scenario("bounded", lambda u: 0.01 + 0.03 * u, 5000, losses="spread"), 0.55),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_coverage_is_high_and_the_target_rarely_broken(scenario, coverage):
    samples = 600 if scenario.rows <= 500 else 150
    outcome = simulate(scenario, samples)
    assert coverage <= outcome.coverage < outcome.optimum
    assert_rarely_broken(outcome, samples)


@pytest.mark.parametrize(
    "scenario",
    [
        Scenario("2.1 % at every score", flat(0.021), 5000),
        Scenario("barely over", flat(0.02001), 2000),
        Scenario("barely over, one score", flat(0.02001), 2000, levels=1),
        Scenario("not monotone", waves, 2000),
        Scenario("not monotone, ties", waves, 2000, levels=100),
        Scenario("bounded", flat(0.02001), 500, losses="declared"),
    ],
    ids=lambda scenario: scenario.name,
)
def test_a_risk_over_the_target_is_rarely_certified(scenario):
    outcome = simulate(scenario, 500)
    assert outcome.optimum == 0
    assert outcome.broken > 0
    assert_rarely_broken(outcome, 500)


def test_the_table_knows_the_optimum():
    assert next(rule_table(Run(quick=True)))["optimum"] == pytest.approx(0.669, abs=1e-3)
