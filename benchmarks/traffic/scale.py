"""The time of each function on a million rows, as a multiple of one sort of their scores."""

import timeit
from collections.abc import Callable, Iterator

import numpy as np

from benchmarks import Row, Run
from benchmarks.guarantee import quartic
from solver import selective


def scale_table(run: Run) -> Iterator[Row]:
    """Groups have 10 rows, and segments 1,000."""
    rng, n_rows = np.random.default_rng(0), 2000 if run.quick else 1_000_000
    u = rng.random(n_rows)
    rows = (u, rng.random(n_rows) < quartic(u))
    groups, by = (rng.integers(max(n_rows // size, 1), size=n_rows) for size in (10, 1000))
    terms = {"risk": 0.1, "confidence": 0.95}
    rule = selective.rule_for_risk(*rows, **terms)
    rules = selective.rules_for_risk(*rows, by=by, **terms)
    scores = {"u": u, "noisy": u + rng.normal(0, 0.2, n_rows)}
    calls: dict[str, Callable[[], object]] = {
        "`np.argsort`": lambda: np.argsort(u),
        "`aurc`, weighted": lambda: selective.aurc(*rows, sample_weight=u),
        "`rule_for_risk`": lambda: selective.rule_for_risk(*rows, **terms),
        "`rule_for_risk`, groups": lambda: selective.rule_for_risk(*rows, groups=groups, **terms),
        "`rules_for_risk`": lambda: selective.rules_for_risk(*rows, by=by, **terms),
        "`RuleSet.accept`": lambda: rules.accept(u, by),
        "`audit`": lambda: selective.audit(rule, *rows),
        "`audit`, groups": lambda: selective.audit(rule, *rows, groups=groups),
        "`audit`, segments": lambda: selective.audit(rules, *rows, by=by),
        "`compare_scores`": lambda: selective.compare_scores(scores, rows[1]),
        "`compare_scores`, groups": lambda: selective.compare_scores(
            scores, rows[1], groups=groups
        ),
    }
    seconds = {name: timeit.timeit(call, number=1) for name, call in calls.items()}
    for name, spent in seconds.items():
        yield {"call": name, "seconds": spent, "in_sorts": spent / seconds["`np.argsort`"]}
