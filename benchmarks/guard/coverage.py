"""Certified coverage, as paired differences from the largest softmax with `rule_for_risk`."""

import warnings
from typing import NamedTuple

import numpy as np

from benchmarks.guard.logs import Log
from solver.guard import Guard
from solver.selective import UnmetTargetWarning, rule_for_risk

_TEST_ROWS = 1500


class Paired(NamedTuple):
    """Means over the draws, in points of coverage."""

    baseline: float
    gain: float
    standard_error: float


def compare(log: Log, n_labels: int, n_draws: int) -> Paired:
    """Certify a guard and the model's own confidence on the same draws, and test on other rows."""
    rng, coverages = np.random.default_rng(n_labels), []
    with warnings.catch_warnings(action="ignore", category=UnmetTargetWarning):
        for _ in range(n_draws):
            order = rng.permutation(len(log))
            labelled, test = log.rows(order[:n_labels]), log.rows(order[n_labels:][:_TEST_ROWS])
            options = {"confidence": 0.95, **log.options}
            rule = rule_for_risk(-labelled.confidence, labelled.losses, log.risk, **options)
            decision = Guard.fit(**labelled.arguments()).decide(**test.inputs)
            coverages.append([rule.accept(-test.confidence).mean(), decision.accepted.mean()])
    baseline, ours = 100 * np.transpose(coverages)
    gains = ours - baseline
    return Paired(baseline.mean(), gains.mean(), gains.std(ddof=1) / np.sqrt(n_draws))
