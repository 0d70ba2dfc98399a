"""The widest threshold whose true selective risk is at most a target, with high probability."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, Context
from typing import Generic, Self, TypeVar

import numpy as np

from solver._base.arrays import (
    Floats,
    LabelsLike,
    Seed,
    VectorLike,
    as_generator,
    as_losses,
    as_number,
    as_seed,
)
from solver._base.errors import warn
from solver._base.labels import Codes, encode_labels
from solver.selective._p_values import LossRange, LossValues, Share, declared_range, plans_for
from solver.selective._ranking import (
    ROUNDING,
    Counts,
    Ranking,
    allows_underflow,
    as_row_weights,
    as_scores,
    one_row_per_group,
    shares_of_group,
)
from solver.selective._rule import RiskCertificate, Rule, UnmetTargetWarning, attach

# Ties that rounding has split.
#
# The last bits of a row's score can depend on its place in a matrix product, so equal rows may get
# unequal scores, and other ones in the next batch. A certified rule keeps its threshold away from
# such a tie. A rule that tosses coins on a tie needs the strays moved back onto it.

# How far a float32 model's score of one row may move, relatively. Too wide only costs coverage.
_FLOAT32_NOISE = 1e-5
# The same for float64. Scores this close are merged, so too wide would blur real differences.
_FLOAT64_NOISE = 1e-12
# How many other values a score may take within one batch.
_ROUNDED_FORMS = 4


def splits_rounded_tie(ranking: Ranking, cut: int) -> bool:
    """Whether the last rows before `cut` look like strays that rounding split from a later tie.

    In another batch the whole tie could get their score, and be accepted untested.
    """
    edges = ranking.cuts[np.searchsorted(ranking.cuts, cut) :][: _ROUNDED_FORMS + 1]
    ties = ranking.scores[edges[:-1]]
    with np.errstate(over="ignore"):
        lowest_forms = ties * (1 - _FLOAT32_NOISE * np.sign(ties))
    first_strays = np.searchsorted(ranking.scores, lowest_forms)
    return bool(((first_strays < cut) & (edges[:-1] - first_strays < np.diff(edges))).any())


def threshold_between(ascending: Floats, cut: int) -> float:
    """Return a threshold with `cut` scores below it, halfway between two scores if it can be.

    A threshold on a score would let the last bit of its next computation decide a whole tie.
    """
    if cut in (0, len(ascending)):
        return np.inf if cut else -np.inf
    middle = ascending[cut - 1] / 2 + ascending[cut] / 2
    return float(middle if middle > ascending[cut - 1] else ascending[cut])


@allows_underflow
def snap_to_threshold(scores: Floats, threshold: float) -> Floats:
    """Put the scores that only rounding keeps from the threshold on it.

    This is not for a certified rule, which must be applied exactly as it was tested.
    """
    return np.where(np.isclose(scores, threshold, rtol=_FLOAT64_NOISE, atol=0), threshold, scores)


# The widest threshold whose true selective risk is at most a target, with high probability.
#
# Thresholds are tested from the lowest up. The error level, such as 1 - confidence, is split into
# shares that join at fixed rows; a test that passes hands its level on, and one that fails loses
# it. Every condition here carries a step of the proof in docs/proofs.md: change them together.


def certified_rows(ranking: Ranking, losses: LossRange, risk: float, level: float) -> int:
    """Return how many of the rows lie below the widest certified threshold."""
    passing = passing_cuts(ranking, losses, risk, level)
    return next((int(k) for k in passing[::-1] if not splits_rounded_tie(ranking, k)), 0)


def passing_cuts(ranking: Ranking, losses: LossRange, risk: float, level: float) -> Counts:
    """Return the cuts that pass, in rising order. The guarantee holds for all of them at once."""
    n_rows = len(ranking)
    everything = np.array([n_rows])
    if risk >= losses.high:
        return everything
    if n_rows < losses.rows_needed(risk, level):
        return np.zeros(0, dtype=np.intp)
    plans = plans_for(n_rows, int(np.diff(ranking.cuts).max()), losses, risk, level)
    if not plans[0]:
        return everything[losses.p_values(ranking.losses, everything, risk) <= level]
    return functools.reduce(np.intersect1d, (_follow(ranking, losses, risk, p) for p in plans))


def _follow(ranking: Ranking, losses: LossRange, risk: float, shares: tuple[Share, ...]) -> Counts:
    """Return the cuts that pass under one plan."""
    cuts, starts = ranking.cuts, np.array([share.start for share in shares])
    entries = np.searchsorted(cuts, starts, side="right")
    # Rows with the lowest loss only add evidence, so a sequence never fails first after them.
    after_loss = cuts[1:][ranking.losses[cuts[:-1]] > losses.low]
    tested = np.concatenate([starts, cuts[entries], after_loss])
    p_values = np.zeros(len(ranking) + 1)
    p_values[tested] = losses.p_values(ranking.losses, tested, risk)
    return _walk(cuts, p_values, shares, entries)


def _walk(cuts: Counts, p_values: Floats, shares: tuple[Share, ...], entries: Counts) -> Counts:
    """Test the cuts in order, and return those that pass. `entries` index the cuts."""
    passed, level = np.zeros(len(cuts), dtype=bool), 0.0
    for share, entry, end in zip(shares, entries, [*entries[1:], len(cuts)], strict=True):
        if (
            passed[entry - 1]
            or p_values[share.start] <= share.level
            or share.is_deep_in_tie(int(cuts[entry - 1]), int(cuts[entry]), int(cuts[-1]))
        ):
            level += share.level
        if level > 0:
            passed[entry:end] = np.logical_and.accumulate(p_values[cuts[entry:end]] <= level)
            if not passed[entry:end].all():
                level = 0.0
    return cuts[passed]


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


T = TypeVar("T")


@dataclass(frozen=True)
class Attempt(Generic[T]):
    """A rule or a rule set and, if it falls short, a function that says why, which takes time."""

    rule: T
    explain: Callable[[], str] | None = None

    @allows_underflow
    def warn(self) -> None:
        if self.explain is not None:
            warn(self.explain(), UnmetTargetWarning)


@dataclass(frozen=True)
class Guarantee:
    """The terms on which rules are certified."""

    confidence: float
    losses: LossRange
    grouped: bool


@dataclass(frozen=True)
class Calibration:
    """A caller's checked rows, and which of them count."""

    scores: Floats
    losses: Floats
    weights: Floats | None
    guarantee: Guarantee | None
    #: With groups, a guarantee is tested on one row of each. Otherwise these are all the rows.
    rows: Codes

    @classmethod
    def of(
        cls,
        uncertainty: VectorLike,
        losses: VectorLike,
        *,
        confidence: float | None = None,
        max_loss: float | None = None,
        loss_values: LossValues | None = None,
        groups: LabelsLike | None = None,
        sample_weight: VectorLike | None = None,
        random_state: Seed = 0,
    ) -> Self:
        """Check the arguments of `rule_for_risk`."""
        as_seed(random_state)
        scores = as_scores(uncertainty)
        checked, rows = as_losses(losses, length=len(scores)), np.arange(len(scores))
        codes = None if groups is None else encode_labels(groups, "groups", len(scores))[1]
        if confidence is not None or max_loss is not None or loss_values is not None:
            possible = declared_range(checked, max_loss, loss_values)
        if confidence is None:
            weights = as_row_weights(sample_weight, len(scores))
            if codes is not None:
                weights = shares_of_group(codes) * (1.0 if weights is None else weights)
            return cls(scores, checked, weights, None, rows)
        confidence = as_number(confidence, "confidence", above=0, below=1)
        if sample_weight is not None:
            raise ValueError(
                "sample_weight cannot be used with confidence: a guarantee counts independent "
                "rows, and a row of weight 10 is not the evidence of 10 rows. Pass rows drawn as "
                "the traffic is, with groups= if some belong together, or leave out confidence."
            )
        if codes is not None:
            rows = one_row_per_group(codes, as_generator(random_state))
        return cls(scores, checked, None, Guarantee(confidence, possible, codes is not None), rows)

    def only(self, rows: Codes) -> Self:
        return replace(self, rows=rows)

    def ranking(self) -> Ranking:
        """Sort the rows that count and that a rule can accept."""
        weights = None if self.weights is None else self.weights[self.rows]
        return Ranking.sort(self.scores[self.rows], self.losses[self.rows], weights).acceptable()

    def attempt(self, risk: float, share: float) -> Attempt[Rule]:
        """Set the rule. A guarantee may spend this share of 1 - confidence, which can be none."""
        ranking, terms = self.ranking(), self.guarantee
        if terms is None:
            mass = ranking.mass_at_risk(risk)
            explain = None if mass else lambda: explain_missed_risk(ranking, risk)
            return Attempt(rule_accepting(ranking, mass), explain)
        level = share * (1 - terms.confidence)
        cut = certified_rows(ranking, terms.losses, risk, level) if level else 0
        certificate = RiskCertificate(
            risk=risk,
            confidence=terms.confidence,
            n_rows=len(self.rows),
            n_accepted=cut,
            observed_risk=float(ranking.expected_total(cut) / cut) if cut else None,
            test="binomial" if terms.losses.two_valued else "betting",
            min_loss=terms.losses.low,
            max_loss=terms.losses.high,
            grouped=terms.grouped,
            level=level,
        )
        rule = attach(certificate, Rule(threshold_between(ranking.scores, cut)))
        if cut:
            return Attempt(rule)
        return Attempt(rule, lambda: explain_uncertified_risk(ranking, terms.losses, certificate))


def rule_accepting(ranking: Ranking, mass: float) -> Rule:
    """Return the widest rule that accepts this mass of the rows, in expectation."""
    if mass == 0:
        return Rule(-math.inf)
    if mass >= ranking.mass:
        return Rule(math.inf)
    tie = int(np.searchsorted(ranking.masses, mass, side="right")) - 1
    below, through = ranking.masses[tie : tie + 2]
    return Rule(ranking.scores[ranking.cuts[tie]], (mass - below) / (through - below))
