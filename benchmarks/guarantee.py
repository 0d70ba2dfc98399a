"""Measure the coverage of certified rules, and how often they break their target.

Each row has u uniform on [0, 1] and a loss whose mean is a known function of u, so the true
coverage and risk of any rule are integrals. The score is u, or u rounded down to a few levels.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.integrate import cumulative_trapezoid

from benchmarks import Row, Run
from solver.selective import Rule
from solver.selective._targets import attempt_rule

RISK, CONFIDENCE = 0.02, 0.95
GRID = np.linspace(0, 1, 100_001)

Floats = NDArray[np.float64]


class Scenario(NamedTuple):
    """A distribution of scores and losses, and the size of a sample from it."""

    name: str
    mean_loss: Callable[[Floats], Floats]
    rows: int
    levels: int | None = None
    # "binary": 0 or 1. "declared": 0 or 1, under max_loss=1. "spread": Beta, under max_loss=1.
    losses: str = "binary"


class Outcome(NamedTuple):
    """Means over the samples, beside the coverage that knowing the distribution would give."""

    coverage: float
    broken: float
    optimum: float


def quartic(u: Floats) -> Floats:
    return 0.5 * u**4


def error_floor(u: Floats) -> Floats:
    return 0.01 + 0.3 * u**8


def waves(u: Floats) -> Floats:
    """A selective risk that returns to just above the target fifty times."""
    return 0.0201 + 0.02 * np.sin(100 * np.pi * u)


def flat(risk: float) -> Callable[[Floats], Floats]:
    return lambda u: np.full_like(u, risk)


SCENARIOS = (
    Scenario("0.5 u^4", quartic, 500),
    Scenario("0.5 u^4", quartic, 5000),
    Scenario("0.01 + 0.3 u^8", error_floor, 5000),
    Scenario("0.01 + 0.4 u^2", lambda u: 0.01 + 0.4 * u**2, 20_000),
    Scenario("0.5 u^4", quartic, 5000, levels=20),
    Scenario("0.015", flat(0.015), 5000, levels=1),
    Scenario("0.021", flat(0.021), 5000),
    Scenario("0.02001", flat(0.02001), 2000),
    Scenario("0.02001", flat(0.02001), 2000, levels=1),
    Scenario("0.0201 + 0.02 sin(100 pi u)", waves, 2000),
    Scenario("0.0201 + 0.02 sin(100 pi u)", waves, 2000, levels=100),
    Scenario("0.5 u^4", quartic, 5000, losses="declared"),
    Scenario("0.02001", flat(0.02001), 500, losses="declared"),
    Scenario("0.01 + 0.03 u", lambda u: 0.01 + 0.03 * u, 5000, losses="spread"),
)


def draw(scenario: Scenario, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return the scores and losses of one sample."""
    u = rng.random(scenario.rows)
    mean = scenario.mean_loss(u)
    losses = rng.beta(1, 1 / mean - 1) if scenario.losses == "spread" else rng.random(len(u)) < mean
    scores = np.floor(u * scenario.levels) / scenario.levels if scenario.levels else u
    return scores, losses.astype(np.float64)


def certify(scenario: Scenario, scores: Floats, losses: Floats) -> Rule:
    max_loss = None if scenario.losses == "binary" else 1.0
    # This is `rule_for_risk` without its warning, whose advice would take most of the time.
    return attempt_rule(scores, losses, RISK, confidence=CONFIDENCE, max_loss=max_loss).rule


def simulate(scenario: Scenario, samples: int, seed: int = 0) -> Outcome:
    """Certify a rule on each of `samples` samples, and judge it on the true distribution."""
    rng = np.random.default_rng(seed)
    # The share of rows below a threshold is that threshold, or the next level.
    thresholds = [certify(scenario, *draw(scenario, rng)).threshold for _ in range(samples)]
    coverage = np.clip(thresholds, 0, 1)
    if scenario.levels:
        coverage = np.ceil(coverage * scenario.levels - 1e-9) / scenario.levels
    excess = cumulative_trapezoid(scenario.mean_loss(GRID) - RISK, GRID, initial=0)
    cuts = np.linspace(0, 1, scenario.levels + 1) if scenario.levels else GRID
    return Outcome(
        coverage=float(coverage.mean()),
        broken=float((np.interp(coverage, GRID, excess) > 0).mean()),
        optimum=float(cuts[np.interp(cuts, GRID, excess) <= 0].max()),
    )


def rules(run: Run) -> Iterator[Row]:
    for scenario in SCENARIOS:
        case = {"mean_loss": scenario.name, "losses": scenario.losses, "rows": scenario.rows}
        outcome = simulate(scenario, samples=2 if run.quick else 4000)
        yield case | {"levels": scenario.levels} | outcome._asdict()


TABLES = {"rules": rules}
