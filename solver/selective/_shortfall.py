"""What to tell the caller when a score leaves nothing to accept, or runs the wrong way."""

import math
from collections.abc import Callable
from decimal import ROUND_CEILING, Context
from typing import Any

import numpy as np

from solver._base.arrays import Floats
from solver._base.labels import Codes
from solver.selective._certifying import Evidence
from solver.selective._draws import shares_of_group
from solver.selective._p_values import LossRange
from solver.selective._ranking import ROUNDING, Ranking, allows_underflow
from solver.selective._rule import RiskCertificate, RuleSet

_ALL_INFINITE = "Every uncertainty is +inf, which is never accepted."
_BISECTIONS = 12
_SEGMENTS_IN_WARNING = 5
# In standard errors. A score that says nothing is called reversed once in about 4,000 samples.
_CLEAR_TREND = 3.5
# With fewer distinct scores, a trend between ties could not stand out from their own spread.
_LEAST_TIES_AS_GROUPS = 30


def explain_missed_risk(ranking: Ranking, risk: float) -> str:
    """Say that no threshold meets `risk` on these rows, and which risk one would meet."""
    verdict = f"No threshold meets risk={risk:g}, so the rule rejects everything."
    if len(ranking) == 0:
        return f"{verdict} {_ALL_INFINITE}"
    lowest = _round_up(float((ranking.totals[1:] / ranking.masses[1:]).min()))
    return f"{verdict} The lowest selective risk on these rows is {lowest:g}."


def explain_uncertified_risk(
    evidence: Evidence, possible: LossRange, asked: RiskCertificate
) -> str:
    """Say that the risk is not certified, how many rows it takes, and which risk would be."""
    verdict = (
        f"No threshold is certified for risk={asked.risk:g} with confidence={asked.confidence:g}, "
        "so the rule rejects everything."
    )
    n_rows, unit = len(evidence.distinct_ranking), _unit(asked)
    if n_rows == 0:
        return f"{verdict} {_ALL_INFINITE if asked.n_rows else 'No row has a label.'}"
    if asked.risk <= possible.low:
        verdict += f" No number of rows can certify a risk of {possible.low:g} or less."
    elif n_rows < (needed := possible.rows_needed(asked.risk, asked.level)):
        verdict += (
            f" That takes at least {needed:,.0f} error-free {unit}, and there are "
            f"{n_rows:,} {unit} to accept."
        )
    # Below this, not even error-free rows would pass.
    floor = possible.from_unit(-math.expm1(math.log(asked.level) / n_rows))
    best = _lowest_passing(
        lambda risk: evidence.threshold(possible, risk, asked.level) > -math.inf,
        max(asked.risk, floor),
        possible.high,
    )
    return f"{verdict} The lowest risk that these {unit} could certify is about {best:g}."


def explain_rejected_segments(rules: RuleSet, rejected: list[Any]) -> str:
    reasons = [_reason(rules, name) for name in rejected[:_SEGMENTS_IN_WARNING]]
    if len(rejected) > len(reasons):
        reasons.append(f"and {len(rejected) - len(reasons):,} more")
    return (
        f"The target risk is not met in {len(rejected):,} of {len(rules.rules):,} segments, whose "
        f"rows are all rejected: {'; '.join(reasons)}."
    )


def sign_hint(uncertainty: Floats, losses: Floats, groups: Codes | None) -> str:
    """Return a sentence to append to a warning if the score looks like a certainty."""
    if not _losses_fall(uncertainty, losses, groups):
        return ""
    return (
        " The sign of uncertainty looks reversed: the losses fall as it rises, but higher must "
        "mean less trustworthy. If it is a certainty or a confidence, pass its negative."
    )


@allows_underflow
def check_certainty(certainty: Floats, losses: Floats, groups: Codes | None = None) -> None:
    """Refuse a certainty that the losses clearly rise with. A loss of NaN is no label."""
    if _losses_fall(-certainty, losses, groups):
        raise ValueError(
            "certainty looks reversed: the losses rise with it, but higher must mean more "
            "trusted. If it is an uncertainty, an entropy or a distance, pass its negative."
        )


def _losses_fall(scores: Floats, losses: Floats, groups: Codes | None) -> bool:
    """Compare the covariance of rank and loss with its spread, over rows and over whole groups."""
    known = np.flatnonzero(~np.isnan(losses) & (scores < np.inf))
    _, ties, sizes = np.unique(scores[known], return_inverse=True, return_counts=True)
    if len(sizes) < 2 or np.ptp(losses[known]) == 0:
        return False
    weights = np.ones(len(known)) if groups is None else shares_of_group(groups[known])
    ranks, unit = (np.cumsum(sizes) - sizes / 2)[ties], losses[known] / losses[known].max()
    ranks, unit = (values - np.average(values, weights=weights) for values in (ranks, unit))
    terms = weights * ranks * unit
    variance = ((weights * ranks) ** 2).sum() * unit.var()
    # Rows that share one of many scores may be a group that the caller did not name.
    clusters = [ties] if len(sizes) >= _LEAST_TIES_AS_GROUPS and len(sizes) < len(known) / 2 else []
    for codes in clusters if groups is None else [groups[known]]:
        totals = np.bincount(codes, terms - weights * terms.sum() / weights.sum())
        variance = max(variance, (totals**2).sum())
    return bool(terms.sum() < -_CLEAR_TREND * math.sqrt(variance))


def _reason(rules: RuleSet, name: Any) -> str:
    certificate = rules.rules[name].certificate
    if certificate is None:
        return repr(name)
    size = f"{name!r} has {certificate.n_rows:,} {_unit(certificate)}"
    if name in rules.rows_needed:
        needed = rules.rows_needed[name]
        finite = " or a score of +inf" if certificate.n_rows >= needed else ""
        return f"{size} and needs at least {needed:,} without an error{finite}"
    few = "too few or " if certificate.n_copies else ""
    return f"{size}, {few}with too many errors to certify risk={certificate.risk:g}"


def _unit(certificate: RiskCertificate) -> str:
    return "groups" if certificate.grouped else "distinct rows" if certificate.n_copies else "rows"


def _lowest_passing(passes: Callable[[float], bool], low: float, high: float) -> float:
    """Bisect on short decimals, so that the figure in the message is one that does pass."""
    for _ in range(_BISECTIONS):
        trial = _round_up(math.sqrt(low) * math.sqrt(high))
        if trial >= high:
            break
        low, high = (low, trial) if passes(trial) else (trial, high)
    return high


def _round_up(value: float) -> float:
    """Round up to three significant digits."""
    return float(Context(3, ROUND_CEILING).create_decimal(value * (1 - ROUNDING / 2)))
