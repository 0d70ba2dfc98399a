"""Measure the coverage of certified rules, and how often they break their target.

Each row has u uniform on [0, 1] and a loss whose mean is a known function of u, so the true
coverage and risk of any rule are integrals. The score is u, or u rounded down to a few levels.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats
from scipy.integrate import cumulative_trapezoid
from scipy.special import softmax

from benchmarks import Row, Run
from benchmarks.datasets import log_path
from solver.selective import rows_needed
from solver.selective._target import Target, check_certainty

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
    Scenario("0.5 u^4", quartic, 300),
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


def coverage_of(
    scores: Floats,
    losses: Any,
    risk: float = RISK,
    confidence: float | None = CONFIDENCE,
    max_loss: float | None = None,
    **rows: Any,
) -> float:
    """Return the threshold of `rule_for_risk`, without its warning, which takes the longest."""
    target = Target.of(risk=risk, confidence=confidence, max_loss=max_loss)
    return float(np.clip(target.rule(scores, 1.0 * losses, quiet=True, **rows).threshold, 0, 1))


def simulate(scenario: Scenario, samples: int, confidence: float | None = CONFIDENCE) -> Outcome:
    """Certify a rule on each of `samples` samples, and judge it on the true distribution."""
    rng, terms = (
        np.random.default_rng(0),
        (RISK, confidence, None if scenario.losses == "binary" else 1.0),
    )
    # The share of rows below a threshold is that threshold, or the next level.
    coverage = np.array(
        [coverage_of(*draw(scenario, rng), *terms, whole_ties=True) for _ in range(samples)]
    )
    if scenario.levels:
        coverage = np.ceil(coverage * scenario.levels - 1e-9) / scenario.levels
    excess = cumulative_trapezoid(scenario.mean_loss(GRID) - RISK, GRID, initial=0)
    cuts = np.linspace(0, 1, scenario.levels + 1) if scenario.levels else GRID
    return Outcome(
        coverage=float(coverage.mean()),
        broken=float((np.interp(coverage, GRID, excess) > 0).mean()),
        optimum=float(cuts[np.interp(cuts, GRID, excess) <= 0].max()),
    )


def rule_table(run: Run) -> Iterator[Row]:
    """Beside each certified rule stands the paper's, which meets the target on the sample."""
    samples = 2 if run.quick else 2000
    for scenario in SCENARIOS:
        case = {"mean_loss": scenario.name, "losses": scenario.losses, "rows": scenario.rows}
        plain = simulate(scenario, max(samples // 4, 1), confidence=None)
        yield (
            case
            | {"levels": scenario.levels}
            | simulate(scenario, samples)._asdict()
            | {"uncertified_coverage": plain.coverage, "uncertified_broken": plain.broken}
        )


def sorted_logs(rng: np.random.Generator) -> dict[str, tuple[Floats, float]]:
    """Return logs of equal scores, as the errors of each group, and a risk that they miss."""
    five = np.arange(5)
    return {
        "902 rows, errors first": (np.sort(rng.random(902) < 0.201)[::-1, None], 0.2),
        "345 groups of 5, errors last": (np.sort(rng.random((345, 5)) < 0.201), 0.2),
        "345 groups of 5, half with one error, last": (
            np.sort(rng.random(345) < 0.505)[:, None] & (five == 4),
            0.1,
        ),
        "100 to 999 groups of 5, each with one error, last": (
            np.tile(five == 4, (rng.integers(100, 1000), 1)),
            0.199,
        ),
    }


def order_table(run: Run) -> Iterator[Row]:
    """A seed can be lucky for one kind of log, so also show the worst of several seeds.

    The alternative lets the seed choose a place in each group. Equal scores need only one test.
    """
    rng, found = np.random.default_rng(0), defaultdict(list)
    places = np.random.default_rng(1).integers(5, size=(100, 1000))
    for _ in range(2 if run.quick else 1000):
        for name, (errors, risk) in sorted_logs(rng).items():
            n_groups, size = errors.shape
            groups = np.arange(errors.size) // size
            log = 0.0 * groups, errors.ravel(), risk
            ours = [coverage_of(*log, groups=groups, random_state=seed) for seed in range(3)]
            drawn = errors[np.arange(n_groups), places[:, :n_groups] % size].sum(axis=1)
            found[name].append([*ours, *(stats.binom.cdf(drawn, n_groups, risk) <= 1 - CONFIDENCE)])
    for name, accepted in found.items():
        broken = np.mean(accepted, axis=0)
        yield {
            "log": name,
            "broken": broken[0],
            "worst_of_3_seeds": broken[:3].max(),
            "by_place_worst_of_100_seeds": broken[3:].max(),
        }


#: How often each of so many requests is logged.
RETRIES: dict[str, Callable[[np.random.Generator, int], Any]] = {
    "once": lambda rng, n: 1,
    "twice": lambda rng, n: 2,
    "five times": lambda rng, n: 5,
    "1 to 8 times": lambda rng, n: rng.integers(1, 9, n),
    "geometric, mean 3": lambda rng, n: rng.geometric(1 / 3, n),
    "a tenth ten times": lambda rng, n: 1 + 9 * (rng.random(n) < 0.1),
}


def simulate_retries(
    name: str, mean_loss: Callable[[Floats], Floats], n: int, samples: int, digits: int = 17
) -> Floats:
    """Return each sample's threshold, and the one that takes every row as a new request."""
    rng, found = np.random.default_rng(0), []
    for _ in range(samples):
        u, rows = rng.random(n), np.repeat(np.arange(n), RETRIES[name](rng, n))
        log = u.round(digits)[rows], 1.0 * (rng.random(n) < mean_loss(u))[rows]
        found.append([coverage_of(*log), coverage_of(*log, copies=np.arange(len(rows)))])
    return np.transpose(found)


def retry_table(run: Run) -> Iterator[Row]:
    worlds = [(GROUPS[0], 600, 17), (GROUPS[3], 600, 17), (GROUPS[3], 150, 17), (GROUPS[0], 600, 2)]
    for (world, n, digits), name in itertools.product(worlds, RETRIES):
        ours, plain = simulate_retries(name, world.mean_loss, n, 2 if run.quick else 1000, digits)
        case = {"mean_loss": world.name, "requests": n, "digits": digits, "logged": name}
        yield case | {
            "coverage": ours.mean(),
            "broken": (ours > world.optimum).mean(),
            "every_row_coverage": plain.mean(),
            "every_row_broken": (plain > world.optimum).mean(),
        }


def popular_table(run: Run) -> Iterator[Row]:
    """Honest traffic of 20,000 queries, whose popularity follows Zipf's law."""
    rng, ranks = np.random.default_rng(0), np.arange(1, 20_001)
    traffic = 1 / ranks / (1 / ranks).sum()
    for n_rows in (600, 3000):
        found = []
        for _ in range(2 if run.quick else 500):
            u, rows = rng.random(len(ranks)), rng.choice(len(ranks), n_rows, p=traffic)
            errors = 1.0 * (rng.random(len(u)) < quartic(u))
            options = ({}, {"copies": np.arange(n_rows)})
            accepted = [u < coverage_of(u[rows], errors[rows], **each) for each in options]
            found.append([(traffic @ a, traffic @ (a * (errors - RISK)) > 0) for a in accepted])
        names = ["coverage", "broken", "every_row_coverage", "every_row_broken"]
        yield {"rows": n_rows} | dict(zip(names, np.mean(found, axis=0).ravel(), strict=True))


def real_log_table(run: Run) -> Iterator[Row]:
    """No honest log may be refused, or lose coverage to the search for retries."""
    rng, target = np.random.default_rng(0), Target.of(risk=0.1)
    for name, (certainty, errors) in _real_logs(run).items():
        for n_rows, digits in itertools.product((50, 100, 300, 1000, 2500), (17, 2)):
            refused, lost, samples = 0, 0.0, 2 if run.quick else 100
            for _ in range(samples):
                rows = rng.choice(len(errors), n_rows, replace=False)
                doubt = -certainty.round(digits)
                try:
                    check_certainty(-doubt[rows], errors[rows])
                    for sign, copies in ((-1, None), (1, np.arange(n_rows))):
                        rule = target.rule(doubt[rows], errors[rows], copies=copies, quiet=True)
                        lost += sign * rule.accept(doubt).mean() / samples
                except ValueError:
                    refused += 1
            yield {
                "log": name,
                "rows": n_rows,
                "digits": digits,
                "refused": refused,
                "coverage_lost": round(lost, 6),
            }


def _real_logs(run: Run) -> dict[str, tuple[Floats, Floats]]:
    """Return each log's largest probabilities, and its errors."""
    table = pd.read_csv(log_path("resnet110_cifar10.csv", run.data))
    logs = {"resnet110": (table.confidence, table.true_label != table.pred_label)}
    for name in ("banking77", "cifar10", "imdb", "mmlu"):
        with np.load(log_path(f"{name}.npz", run.data)) as file:
            if name == "banking77":
                held_out = ~file["trained_on"]
                chances, y = softmax(file["logits"][held_out], axis=1), file["y"][held_out]
            else:
                chances, y = file["probabilities"], file["y"]
        chances = chances.mean(axis=1) if chances.ndim == 3 else chances
        logs[name] = chances.max(axis=1), chances.argmax(axis=1) != y
    return {name: (np.asarray(c, float), np.asarray(e, float)) for name, (c, e) in logs.items()}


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
        rules = (
            Target.of(risk=RISK, has_segments=True).rule(u, 1.0 * errors, by=by, quiet=True).rules
        )
        together.append([np.clip(rule.threshold, 0, 1) for rule in rules.values()])
        apart.append([coverage_of(u[by == name], errors[by == name]) for name in rules])
    return {"rules_for_risk": np.array(together), "each at 95 %": np.array(apart)}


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
    for risk, true_risk, options in BUDGETS[-1:] if run.quick else BUDGETS:
        rng, terms = np.random.default_rng(0), dict(options)
        rows, power = rows_needed(risk, true_risk, **options), terms.pop("power", 0.9)
        single = _single_test_rows(risk, true_risk, terms.get("confidence", CONFIDENCE), power)
        yield {
            "risk": risk,
            "true_risk": true_risk,
            "options": ", ".join(f"{name} {value:g}" for name, value in options.items()),
            "rows_needed": rows,
            "its_power": reached_share(rows, risk, true_risk, samples, rng, **terms),
            "one_test": single,
        }


def _single_test_rows(risk: float, true_risk: float, confidence: float, power: float) -> int:
    """The usual answer: the rows at which one binomial test of them all has the power."""
    rows = np.arange(1, 20_000)
    tolerated = stats.binom.ppf(1 - confidence, rows, risk) - 1
    return int(rows[stats.binom.cdf(tolerated, rows, true_risk) >= power][0])


TABLES = {
    "rules": rule_table,
    "order": order_table,
    "retries": retry_table,
    "popular": popular_table,
    "logs": real_log_table,
    "groups": group_table,
    "segments": segment_table,
    "budget": budget_table,
}
