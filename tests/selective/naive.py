"""Slow, obvious versions of what solver.selective computes, and tiny inputs full of ties."""

import itertools

import numpy as np
from scipy import optimize, stats


def tiny_samples(count, max_rows=6, seed=0):
    rng = np.random.default_rng(seed)
    for _ in range(count):
        n = rng.integers(1, max_rows + 1)
        yield rng.choice([-np.inf, -1, 0, 0.5, 2], n), rng.choice([0, 0, 0.3, 1, 2.5], n)


def selective_risks(scores, losses):
    """Average the running mean over every order that sorts the scores."""
    orders = [
        list(order)
        for order in itertools.permutations(range(len(scores)))
        if all(scores[i] <= scores[j] for i, j in itertools.pairwise(order))
    ]
    return np.cumsum(losses[orders], axis=1).mean(axis=0) / np.arange(1, len(scores) + 1)


def most_coverage(mass, conditional_risk, target):
    """Solve max E[c] subject to E[c (r - target)] <= 0, over all acceptance probabilities."""
    result = optimize.linprog(-mass, [mass * (conditional_risk - target)], [0], bounds=(0, 1))
    assert result.success
    return -result.fun


def passing_cuts(scores, errors, risk, shares):
    """Follow the procedure in docs/guarantees.md word for word, testing every cut."""
    n = len(scores)
    worst_first = [error for _, error in sorted(zip(scores, -errors, strict=True))]
    p = stats.binom.cdf(-np.cumsum([0, *worst_first]), np.arange(n + 1), risk)
    cuts = [0, *(int((scores <= value).sum()) for value in np.unique(scores))]
    passed, level = [], 0.0
    for below, cut in itertools.pairwise(cuts):
        for start, part, reserve in shares:
            if below <= start < cut:
                quantile = stats.beta.ppf(0.45 * reserve / part, start + 1, n - start)
                count = stats.binom(n, min(quantile, (0.05 * reserve) ** (1 / n)))
                deep = count.cdf(below) <= 0.45 * reserve and count.sf(cut - 1) <= 0.1 * reserve
                if below in passed or p[start] <= part or deep:
                    level += part
        if level > 0 and p[cut] <= level:
            passed.append(cut)
        else:
            level = 0.0
    return passed
