"""Rules on groups and segments, and the rows that a rule needs.

As in benchmarks/guarantee.py, u is uniform on [0, 1], so a threshold is its own true coverage.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from benchmarks import Row, Run
from benchmarks.guarantee import CONFIDENCE, RISK, Floats, flat, quartic
from solver.selective import rows_needed
from solver.selective._segments import attempt_rules
from solver.selective._targets import attempt_rule

JUST_OVER = RISK + 1e-5
# The coverage at which the selective risk of `quartic` reaches the target.
QUARTIC_OPTIMUM = (10 * RISK) ** 0.25


class Groups(NamedTuple):
    """Groups of near-copies, which share their loss and nearly their score."""

    name: str
    mean_loss: Callable[[Floats], Floats]
    #: The widest coverage that keeps the target.
    optimum: float
    n_groups: int
    #: The mean size of a group without an error, and of one with.
    sizes: tuple[float, float] = (8, 8)


GROUPS = (
    Groups("0.5 u^4", quartic, QUARTIC_OPTIMUM, 200),
    Groups("0.5 u^4", quartic, QUARTIC_OPTIMUM, 600),
    Groups("0.5 u^4", quartic, QUARTIC_OPTIMUM, 2000),
    Groups("0.02001", flat(JUST_OVER), 0, 600),
    Groups("0.02001, errors in small groups", flat(JUST_OVER), 0, 600, (8, 2)),
)
SEGMENT_SIZES = (4000, 2000, 1000, 1000, 500, 500, 500, 300, 100, 20)
BUDGETS: tuple[tuple[float, float, dict[str, float]], ...] = (
    (0.02, 0.002, {}),
    (0.02, 0.005, {}),
    (0.02, 0.01, {}),
    (0.05, 0.03, {}),
    (0.05, 0.03, {"coverage": 1.0}),
    (0.1, 0.05, {"coverage": 0.5, "confidence": 0.99, "power": 0.8}),
    (0.3, 0.1, {}),
)


def coverage_of(scores: Floats, errors: Any, risk: float = RISK, **options: Any) -> float:
    rule = attempt_rule(scores, errors, risk, **{"confidence": CONFIDENCE} | options).rule
    return float(np.clip(rule.threshold, 0, 1))


def simulate_groups(case: Groups, samples: int, seed: int = 0) -> dict[str, Floats]:
    """Return each sample's true coverage under three ways to treat the groups."""
    rng, found = np.random.default_rng(seed), []
    for _ in range(samples):
        u = rng.random(case.n_groups)
        wrong = rng.random(case.n_groups) < case.mean_loss(u)
        sizes = rng.geometric(1 / np.where(wrong, *case.sizes[::-1]))
        groups, first = np.repeat(np.arange(case.n_groups), sizes), np.cumsum(sizes) - sizes
        scores, errors = (u[groups] + rng.normal(0, 1e-5, len(groups))) % 1, wrong[groups]
        found.append(
            (
                coverage_of(scores, errors, groups=groups),
                coverage_of(scores[first], errors[first]),
                coverage_of(scores, errors),
            )
        )
    return dict(zip(("groups=", "one row of each", "ignored"), np.transpose(found), strict=True))


def simulate_segments(
    mean_loss: Callable[[Floats], Floats], samples: int, seed: int = 0
) -> dict[str, Floats]:
    """Return each sample's true coverage in each segment, certified together and apart."""
    rng, together, apart = np.random.default_rng(seed), [], []
    shares = np.divide(SEGMENT_SIZES, sum(SEGMENT_SIZES))
    for _ in range(samples):
        by = rng.choice(len(shares), sum(SEGMENT_SIZES), p=shares)
        u = rng.random(len(by))
        errors = rng.random(len(by)) < mean_loss(u)
        rules = attempt_rules(u, errors, RISK, by=by, confidence=CONFIDENCE).rule.rules
        together.append([np.clip(rule.threshold, 0, 1) for rule in rules.values()])
        apart.append([coverage_of(u[by == name], errors[by == name]) for name in rules])
    return {"`rules_for_risk`": np.array(together), "each at 95 %": np.array(apart)}


def reached_share(
    n_rows: int,
    risk: float,
    true_risk: float,
    samples: int,
    rng: np.random.Generator,
    *,
    coverage: float = 0.9,
    confidence: float = CONFIDENCE,
) -> float:
    """Return how often the real procedure's true coverage reaches `coverage`."""
    draws = ((rng.random(n_rows), rng.random(n_rows) < true_risk) for _ in range(samples))
    return float(np.mean([coverage_of(*d, risk, confidence=confidence) >= coverage for d in draws]))


def group_table(run: Run) -> Iterator[Row]:
    samples = 2 if run.quick else 1000
    for case in GROUPS:
        for name, found in simulate_groups(case, samples).items():
            figures = {"coverage": found.mean(), "broken": (found > case.optimum).mean()}
            yield {"mean_loss": case.name, "groups": case.n_groups, "treatment": name} | figures


def segment_table(run: Run) -> Iterator[Row]:
    samples = 2 if run.quick else 1000
    for case in (GROUPS[0], GROUPS[3]):
        for name, found in simulate_segments(case.mean_loss, samples).items():
            coverage = np.average(found, axis=1, weights=SEGMENT_SIZES).mean()
            broken = (found > case.optimum).any(axis=1).mean()
            yield {"mean_loss": case.name, "rules": name, "coverage": coverage, "broken": broken}


def budget_table(run: Run) -> Iterator[Row]:
    samples = 2 if run.quick else 1000
    for risk, true_risk, options in BUDGETS:
        rng, terms = np.random.default_rng(0), dict(options)
        rows, power = rows_needed(risk, true_risk, **options), terms.pop("power", 0.9)
        single = _single_test_rows(risk, true_risk, terms.get("confidence", CONFIDENCE), power)
        # Power does not rise evenly with the rows, so look from below.
        sizes = np.unique(np.geomspace(single, 1.1 * rows, 20).astype(int)).tolist()
        enough = (
            n for n in sizes if reached_share(n, risk, true_risk, samples, rng, **terms) >= power
        )
        yield {
            "risk": risk,
            "true_risk": true_risk,
            "options": ", ".join(f"{name} {value:g}" for name, value in options.items()),
            "rows_needed": rows,
            "least": next(enough, 0),
            "its_power": reached_share(rows, risk, true_risk, samples, rng, **terms),
            "one_test": single,
        }


def _single_test_rows(risk: float, true_risk: float, confidence: float, power: float) -> int:
    """The usual answer: the rows at which one binomial test of them all has the power."""
    rows = np.arange(1, 20_000)
    tolerated = stats.binom.ppf(1 - confidence, rows, risk) - 1
    return int(rows[stats.binom.cdf(tolerated, rows, true_risk) >= power][0])
