"""Rules for a target risk in every segment at once."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from solver._base.arrays import LabelsLike, Seed, VectorLike, as_number
from solver._base.labels import Codes, encode_labels
from solver.selective._certifying import Attempt, Calibration, Guarantee, sign_hint
from solver.selective._p_values import LossValues
from solver.selective._ranking import allows_underflow, rows_by_code
from solver.selective._rule import RuleSet

_SEGMENTS_IN_WARNING = 5


def rules_for_risk(
    uncertainty: VectorLike,
    losses: VectorLike,
    risk: float | Mapping[Any, float],
    *,
    by: LabelsLike,
    confidence: float | None = None,
    max_loss: float | None = None,
    loss_values: LossValues | None = None,
    groups: LabelsLike | None = None,
    sample_weight: VectorLike | None = None,
    random_state: Seed = 0,
) -> RuleSet:
    """Return a rule for each segment that keeps its own selective risk at most `risk`.

    With `confidence`, all segments hold at once with that probability. The error level is split
    evenly among the segments that have enough rows to pass, and the others are rejected.

    Parameters
    ----------
    uncertainty, losses : array-like of shape (n,)
        As in `rule_for_risk`.
    risk : float, or a dict of them
        One target for all, or each segment's own.
    by : array-like of shape (n,)
        Each row's segment. It must be known when deciding: a region, say, or the predicted label,
        which certifies precision. The true label is not.
    confidence, max_loss, loss_values, groups, sample_weight, random_state
        As in `rule_for_risk`. A group may span segments.

    Returns
    -------
    RuleSet

    Warns
    -----
    UnmetTargetWarning
        If a segment is rejected altogether. The message says how many rows a small one needs.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> uncertainty, region = rng.random(6000), rng.choice(["north", "south"], 6000)
    >>> errors = rng.random(6000) < np.where(region == "north", 0.1, 0.9) * uncertainty**3
    >>> rules = rules_for_risk(uncertainty, errors, 0.02, by=region, confidence=0.95)
    >>> rules.accept([0.6, 0.6], by=["north", "south"]).tolist()
    [True, False]
    """
    attempt = attempt_rules(
        uncertainty,
        losses,
        risk,
        by=by,
        confidence=confidence,
        max_loss=max_loss,
        loss_values=loss_values,
        groups=groups,
        sample_weight=sample_weight,
        random_state=random_state,
    )
    attempt.warn()
    return attempt.rule


@allows_underflow
def attempt_rules(
    uncertainty: VectorLike,
    losses: VectorLike,
    risk: float | Mapping[Any, float],
    *,
    by: LabelsLike,
    share: float = 1.0,
    **options: Any,
) -> Attempt[RuleSet]:
    """Do what `rules_for_risk` does with this share of 1 - confidence, and do not warn."""
    whole = Calibration.of(uncertainty, losses, **options)
    risks, codes = _targets_by_segment(risk, by, len(whole.scores))
    members = rows_by_code(codes[whole.rows], len(risks))
    parts = {name: whole.only(whole.rows[rows]) for name, rows in zip(risks, members, strict=True)}
    too_small: dict[Any, float] = {}
    if whole.guarantee is not None:
        counts = {name: int((p.scores[p.rows] < np.inf).sum()) for name, p in parts.items()}
        too_small = _too_small(counts, risks, whole.guarantee, share)
    each = share / max(len(parts) - len(too_small), 1)
    attempts = {
        name: part.attempt(risks[name], 0.0 if name in too_small else each)
        for name, part in parts.items()
    }
    needed = {name: int(rows) for name, rows in too_small.items() if math.isfinite(rows)}
    rules = RuleSet({name: attempt.rule for name, attempt in attempts.items()}, needed)
    rejected = [name for name, attempt in attempts.items() if attempt.explain]
    return Attempt(rules, (lambda: _explain(rules, rejected, whole)) if rejected else None)


def _targets_by_segment(risk: Any, by: LabelsLike, n_rows: int) -> tuple[dict[Any, float], Codes]:
    """Return each segment's target, and each row's index into them."""
    segments, codes = encode_labels(by, "by", n_rows)
    if not hasattr(risk, "items"):
        return dict.fromkeys(segments, as_number(risk, "risk", at_least=0)), codes
    given = {name: as_number(value, f"risk[{name!r}]", at_least=0) for name, value in risk.items()}
    for segment in segments:
        if segment not in given:
            raise ValueError(
                f"risk has no target for the segment {segment!r} of by. It has keys such as "
                f"{list(given)[:3]}."
            )
    # A segment with a target and no rows comes last, and is reported as too small.
    return {segment: given[segment] for segment in segments} | given, codes


def _too_small(
    counts: dict[Any, int], risks: dict[Any, float], terms: Guarantee, share: float
) -> dict[Any, float]:
    """Return the rows needed by each segment that gets no part of the level.

    As many segments are tested as could pass with an even part each. Only counts decide this.
    """
    level = share * (1 - terms.confidence)

    def needed(name: Any, n_tested: int) -> float:
        return terms.losses.rows_needed(risks[name], level / n_tested)

    ranked = sorted(counts, key=lambda name: terms.losses.log_p_floor(counts[name], risks[name]))
    n_tested = sum(counts[name] >= needed(name, place) for place, name in enumerate(ranked, 1))
    return {name: needed(name, n_tested + 1) for name in ranked[n_tested:]}


def _explain(rules: RuleSet, rejected: list[Any], whole: Calibration) -> str:
    reasons = [_reason(rules, name) for name in rejected[:_SEGMENTS_IN_WARNING]]
    if len(rejected) > len(reasons):
        reasons.append(f"and {len(rejected) - len(reasons):,} more")
    return (
        f"The target risk is not met in {len(rejected):,} of {len(rules.rules):,} segments, whose "
        f"rows are all rejected: {'; '.join(reasons)}.{sign_hint(whole.ranking())}"
    )


def _reason(rules: RuleSet, name: Any) -> str:
    certificate = rules.rules[name].certificate
    if certificate is None:
        return repr(name)
    size = f"{name!r} has {certificate.n_rows:,} {'groups' if certificate.grouped else 'rows'}"
    if name in rules.rows_needed:
        needed = rules.rows_needed[name]
        finite = " or a score of +inf" if certificate.n_rows >= needed else ""
        return f"{size} and needs at least {needed:,} without an error{finite}"
    return f"{size}, with too many errors to certify risk={certificate.risk:g}"
