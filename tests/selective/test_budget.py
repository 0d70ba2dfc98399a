import numpy as np
import pytest

from benchmarks.guarantee import reached_share
from solver.selective import rows_needed


def test_without_errors_it_is_the_fewest_rows_that_can_pass():
    assert rows_needed(0.02, 0) == 149
    assert rows_needed(0.001, 0, confidence=0.99, power=0.999, coverage=1) == 4603


@pytest.mark.parametrize(
    ("risk", "true_risk", "options"),
    [(0.05, 0.03, {}), (0.1, 0.03, {"coverage": 0.5, "confidence": 0.99, "power": 0.8})],
)
def test_the_real_rule_has_the_power_and_a_fifth_fewer_rows_do_not(risk, true_risk, options):
    rows = rows_needed(risk, true_risk, **options)
    terms = {"coverage": 0.9, "confidence": 0.95, "power": 0.9} | options
    power, rng = terms.pop("power"), np.random.default_rng(0)
    enough, fewer = (
        reached_share(n, risk, true_risk, 500, rng, **terms) for n in (rows, int(rows / 1.25))
    )
    assert fewer < power <= enough


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"true_risk": 0.02}, "true_risk=0.02 must be less than risk"),
        ({"true_risk": 0.02 - 1e-9}, "more than 1,000,000,000 rows"),
        ({"risk": 1e-300, "true_risk": 0}, "more than 1,000,000,000 rows"),
        ({"risk": 2}, "risk must be less than 1"),
        ({"power": 1}, "power must be at most 0.999"),
        ({"coverage": 0}, "coverage must be greater than 0"),
    ],
)
def test_what_cannot_be_reached_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        rows_needed(**{"risk": 0.02, "true_risk": 0.01, **arguments})
