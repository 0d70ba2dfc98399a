"""What to tell the caller when a target risk leaves nothing to accept."""

import math
from decimal import ROUND_CEILING, Context

import numpy as np

from solver._base.types import VectorLike
from solver.selective._certificate import RiskCertificate
from solver.selective._guarantee import certified_rows
from solver.selective._p_values import LossRange
from solver.selective._ranking import ROUNDING, Ranking
from solver.selective._underflow import allows_underflow

_ALL_INFINITE = "Every uncertainty is +inf, which is never accepted."
_BISECTIONS = 12
# In standard errors. A score that says nothing is called reversed once in about 700 samples.
_CLEAR_TREND = 3.0


def explain_missed_risk(ranking: Ranking, risk: float) -> str:
    """Say that no threshold meets `risk` on these rows, and which risk one would meet."""
    verdict = f"No threshold meets risk={risk:g}, so the rule rejects everything."
    if len(ranking) == 0:
        return f"{verdict} {_ALL_INFINITE}"
    lowest = _round_up(float((ranking.totals[1:] / ranking.masses[1:]).min()))
    return f"{verdict}{sign_hint(ranking)} The lowest selective risk on these rows is {lowest:g}."


def explain_uncertified_risk(ranking: Ranking, losses: LossRange, asked: RiskCertificate) -> str:
    """Say that the risk is not certified, how many rows it takes, and which risk would be."""
    verdict = (
        f"No threshold is certified for risk={asked.risk:g} with confidence={asked.confidence:g}, "
        "so the rule rejects everything."
    )
    if len(ranking) == 0:
        return f"{verdict} {_ALL_INFINITE}"
    verdict += sign_hint(ranking)
    unit = "groups" if asked.grouped else "rows"
    if asked.risk <= losses.low:
        verdict += f" No number of rows can certify a risk of {losses.low:g} or less."
    elif len(ranking) < (needed := losses.rows_needed(asked.risk, asked.level)):
        verdict += (
            f" That takes at least {needed:,.0f} error-free {unit}, and there are "
            f"{len(ranking):,} {unit} to accept."
        )
    best = _lowest_certified_risk(ranking, losses, asked.risk, asked.level)
    return f"{verdict} The lowest risk that these {unit} could certify is about {best:g}."


@allows_underflow
def looks_reversed(uncertainty: VectorLike, losses: VectorLike) -> bool:
    """Whether the losses clearly fall as the score rises."""
    return _losses_fall(Ranking.of(uncertainty, losses))


def sign_hint(ranking: Ranking) -> str:
    """Return a sentence to append to a warning if the score looks like a certainty."""
    if not _losses_fall(ranking):
        return ""
    return (
        " The sign of uncertainty looks reversed: the losses fall as it rises, but higher must "
        "mean less trustworthy. If it is a certainty or a confidence, pass its negative."
    )


def _losses_fall(ranking: Ranking) -> bool:
    """Compare the covariance of rank and loss with its spread under shuffled losses."""
    largest, cuts = ranking.losses.max(initial=0.0), ranking.cuts
    if len(cuts) <= 2 or largest == ranking.losses.min():
        return False
    ranks = np.repeat((cuts[:-1] + cuts[1:] - len(ranking)) / 2, np.diff(cuts))
    losses = ranking.losses / largest
    standard_error = math.sqrt(len(ranking)) * ranks.std() * losses.std()
    return bool((ranks * (losses - losses.mean())).sum() < -_CLEAR_TREND * standard_error)


def _lowest_certified_risk(ranking: Ranking, losses: LossRange, risk: float, level: float) -> float:
    """Bisect on short decimals, so that the figure in the message is one that does pass."""
    # Below this, not even error-free rows would pass.
    floor = -math.expm1(math.log(level) / len(ranking))
    fails, passes = max(risk, losses.low + floor * (losses.high - losses.low)), losses.high
    for _ in range(_BISECTIONS):
        trial = _round_up(math.sqrt(fails) * math.sqrt(passes))
        if trial >= passes:
            break
        if certified_rows(ranking, losses, trial, level):
            passes = trial
        else:
            fails = trial
    return passes


def _round_up(value: float) -> float:
    """Round up to three significant digits."""
    return float(Context(3, ROUND_CEILING).create_decimal(value * (1 - ROUNDING / 2)))
