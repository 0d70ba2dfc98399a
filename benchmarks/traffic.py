"""False alarms and delays of `audit`, false findings of `compare_scores`, and times.

An alarm stays once it has fired, so one audit of the whole log tells whether a look after any of
its rows would have raised it. That holds with groups too, even if they come back.
"""

import timeit
from collections.abc import Callable, Iterator

import numpy as np
from scipy import stats

from benchmarks import Row, Run
from benchmarks.guarantee import Floats, quartic
from solver.selective import audit, aurc, compare_scores, rule_for_risk, rules_for_risk
from solver.selective._target import Target

RISK, LOOKS, ROWS, SEGMENTS = 0.05, 200, 10_000, 10
_CLEAN = np.zeros(ROWS)
RULE = rule_for_risk(_CLEAN, _CLEAN, RISK)
RULES = rules_for_risk(_CLEAN, _CLEAN, RISK, by=np.arange(ROWS) % SEGMENTS)

Trial = Callable[[np.random.Generator], bool | None]


def errors_at(rate: float | Floats, n_rows: int, rng: np.random.Generator) -> Floats:
    return 1.0 * (rng.random(n_rows) < rate)


def alarm(rng: np.random.Generator) -> bool | None:
    return audit(RULE, _CLEAN, errors_at(RISK, ROWS, rng)).alarm


def repeated_binomial_test(rng: np.random.Generator) -> bool:
    looks = np.linspace(0, ROWS, LOOKS + 1, dtype=int)[1:]
    errors = np.cumsum(errors_at(RISK, ROWS, rng))[looks - 1]
    return bool((stats.binom.sf(errors - 1, looks, RISK) <= 0.05).any())


def interval_misses(rng: np.random.Generator) -> bool:
    course = audit(RULE, _CLEAN, errors_at(RISK, ROWS, rng))._course
    return bool(((course.low > RISK) | (course.high < RISK)).any())


def segment_alarm(rng: np.random.Generator) -> bool | None:
    by = rng.integers(SEGMENTS, size=ROWS)
    return audit(RULES, _CLEAN, errors_at(RISK, ROWS, rng), by=by).alarm


def group_alarm(rng: np.random.Generator, use_groups: bool = True) -> bool | None:
    groups = np.repeat(np.arange(ROWS), rng.geometric(1 / 8, ROWS))[:ROWS]
    losses = np.where(rng.random(ROWS) < 0.5, errors_at(RISK, ROWS, rng)[groups], np.nan)
    return audit(RULE, _CLEAN, losses, groups=groups if use_groups else None).alarm


def returning_group_alarm(rng: np.random.Generator) -> bool | None:
    """500 users, each with an error rate of their own, come back throughout the log."""
    users = rng.integers(500, size=ROWS)
    losses = errors_at(rng.beta(RISK, 1 - RISK, 500)[users], len(users), rng)
    return audit(RULE, _CLEAN, losses, groups=users).alarm


def retried_alarm(rng: np.random.Generator) -> bool | None:
    rows = np.repeat(np.arange(2000), rng.geometric(1 / 3, 2000))
    return audit(RULE, rng.random(2000)[rows], errors_at(RISK, 2000, rng)[rows]).alarm


def coverage_alarm(rng: np.random.Generator) -> bool | None:
    u = rng.random(1000)
    rule = Target.of(risk=RISK).rule(u, errors_at(quartic(u), len(u), rng), quiet=True)
    return audit(rule, rng.random(5 * ROWS)).coverage_alarm


def scores_differ(rng: np.random.Generator, n_groups: int = 500, copies: int = 1) -> bool:
    """Whether two equally good scores are found to differ."""
    groups = np.repeat(np.arange(n_groups), rng.geometric(1 / copies, n_groups))
    u = rng.random(n_groups)
    scores = {name: (u + rng.normal(0, 0.2, n_groups))[groups] for name in "ab"}
    errors = errors_at(quartic(u), n_groups, rng)[groups]
    _, low, high = compare_scores(scores, errors, groups=groups).differences["a", "b"]
    return not low <= 0 <= high


def share_of(trial: Trial, runs: int) -> float:
    rng = np.random.default_rng(0)
    return float(np.mean([trial(rng) for _ in range(runs)]))


def delays(good_rows: int, good_rate: float, runs: int, seed: int = 0) -> Floats:
    """Return the labels until the alarm once the risk is 8.5 %, in runs without an earlier one."""
    rng, found = np.random.default_rng(seed), []
    rates = np.repeat([good_rate, 0.085], [good_rows, 6000])
    for _ in range(runs):
        row = audit(RULE, np.zeros(len(rates)), errors_at(rates, len(rates), rng)).alarm_row
        found.append(np.inf if row is None else row + 1 - good_rows)
    return np.array([delay for delay in found if delay > 0])


def false_alarm_table(run: Run) -> Iterator[Row]:
    samples = 2 if run.quick else 1000
    trials: list[tuple[str, Trial, int]] = [
        ("`alarm`", alarm, samples),
        ("a binomial test at each of 200 looks", repeated_binomial_test, samples),
        ("`risk_interval`, at any of 200 looks", interval_misses, samples),
        ("`alarm` of 10 segments", segment_alarm, samples // 2 or 1),
        ("`alarm` on groups of near-copies, half labelled", group_alarm, samples),
        ("the same without `groups=`", lambda rng: group_alarm(rng, use_groups=False), samples),
        ("`alarm` on 500 groups that keep coming back", returning_group_alarm, samples // 2 or 1),
        ("`alarm` on requests that are retried", retried_alarm, samples),
        ("`coverage_alarm`, on 50,000 rows after calibrating on 1,000", coverage_alarm, samples),
    ]
    for name, trial, runs in trials:
        yield {"what_is_false": name, "runs": runs, "share": share_of(trial, runs)}


def delay_table(run: Run) -> Iterator[Row]:
    samples = 2 if run.quick else 1000
    for good_rows, good_rate in ((0, RISK), (20_000, 0.02), (20_000, RISK)):
        found = delays(good_rows, good_rate, samples)
        median, late = np.quantile(found, [0.5, 0.9], method="higher")
        figures = {"median": median, "nine_in_ten": late, "within_1500": (found <= 1500).mean()}
        yield {"good_rows": good_rows, "their_risk": good_rate} | figures


def comparison_table(run: Run) -> Iterator[Row]:
    samples = 2 if run.quick else 1000
    for size in ((200, 1), (200, 8), (2000, 1)):
        # Large samples take longer, and are the easy case.
        runs = max(samples * 100 // size[0], 1)
        share = share_of(lambda rng, size=size: scores_differ(rng, *size), runs)
        yield {"groups": size[0], "mean_size": size[1], "runs": runs, "found_to_differ": share}


def scale_table(run: Run) -> Iterator[Row]:
    """Groups have 10 rows, and segments 1,000."""
    rng, n_rows = np.random.default_rng(0), 2000 if run.quick else 1_000_000
    u = rng.random(n_rows)
    rows = (u, rng.random(n_rows) < quartic(u))
    groups, by = (rng.integers(max(n_rows // size, 1), size=n_rows) for size in (10, 1000))
    terms = {"risk": 0.1}
    rule = rule_for_risk(*rows, **terms)
    rules = rules_for_risk(*rows, by=by, **terms)
    scores = {"u": u, "noisy": u + rng.normal(0, 0.2, n_rows)}
    calls: dict[str, Callable[[], object]] = {
        "np.argsort": lambda: np.argsort(u),
        "aurc, weighted": lambda: aurc(*rows, sample_weight=u),
        "rule_for_risk": lambda: rule_for_risk(*rows, **terms),
        "rule_for_risk, groups": lambda: rule_for_risk(*rows, groups=groups, **terms),
        "rules_for_risk": lambda: rules_for_risk(*rows, by=by, **terms),
        "RuleSet.accept": lambda: rules.accept(u, by),
        "audit": lambda: audit(rule, *rows),
        "audit, groups": lambda: audit(rule, *rows, groups=groups),
        "audit, segments": lambda: audit(rules, *rows, by=by),
        "compare_scores": lambda: compare_scores(scores, rows[1]),
        "compare_scores, groups": lambda: compare_scores(scores, rows[1], groups=groups),
    }
    seconds = {name: timeit.timeit(call, number=1) for name, call in calls.items()}
    for name, spent in seconds.items():
        yield {"call": name, "seconds": spent, "in_sorts": spent / seconds["np.argsort"]}


TABLES = {
    "alarms": false_alarm_table,
    "delays": delay_table,
    "scores": comparison_table,
    "scale": scale_table,
}
