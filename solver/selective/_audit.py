"""Whether a rule still keeps its promise on the traffic that it meets."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from solver._base.arrays import Floats, LabelsLike, VectorLike
from solver._base.labels import encode_labels, label_to_json, match_labels
from solver._base.lazy import computed_together
from solver.selective._draws import rows_by_code
from solver.selective._p_values import ERRORS, LossRange, refuse_losses
from solver.selective._ranking import Counts, allows_underflow, as_scores
from solver.selective._rule import (
    RiskCertificate,
    Rule,
    RuleSet,
    exact_percent,
    percent,
    risk_text,
    table,
)
from solver.selective._sequential import Log, confidence_sequence

_DEFAULT_CONFIDENCE = 0.95
# Enough for a smooth picture.
_POINTS_OF_COURSE = 200


class Course(NamedTuple):
    """The risk and its interval at some rows of the log, the last label's among them."""

    rows: Counts
    risk: Floats
    low: Floats | None
    high: Floats | None


@dataclass(frozen=True, kw_only=True)
class Audit:
    """How a rule has done on a log, as `audit` returns it. ``str()`` says so in words.

    Parameters
    ----------
    n_rows : int
        The rows of the log.
    n_labelled : int
        Those that were accepted and have a loss, less any that look like retries.
    coverage : float
        The accepted share of the rows. With groups, here and below each group counts equally.
    risk : float or None
        The mean loss of the accepted, labelled rows. None if there are none.
    risk_interval : (float, float) or None
        Holds the true selective risk at every look, with probability `confidence`, as long as
        that risk is constant. If groups come back, it holds at any one look, not at all of them
        together. None without labels, or if the losses have no known bound.
    confidence : float
        The certificate's, or 0.95 without one.
    alarm : bool or None
        Whether the labels have ever shown the risk to exceed the certified one. None without a
        certificate. It can fire while the interval, which averages the whole log, looks fine.
    alarm_row : int or None
        The index of the row at which it fired.
    coverage_alarm : bool or None
        Whether the coverage has ever left the range that calibration allows. It says that the
        inputs changed, not that the risk rose. None without a certificate.
    coverage_alarm_row : int or None
        The index of the row at which it fired.
    certificate : RiskCertificate or None
        The rule's. For a `RuleSet`, each segment has its own.
    segments : dict
        For a `RuleSet`, the `Audit` of each segment in the log. Otherwise empty.
    """

    n_rows: int
    n_labelled: int
    coverage: float
    risk: float | None
    risk_interval: tuple[float, float] | None
    confidence: float
    alarm: bool | None
    alarm_row: int | None
    coverage_alarm: bool | None
    coverage_alarm_row: int | None
    certificate: RiskCertificate | None
    segments: Mapping[Any, Audit]
    _course: Course | None = field(default=None, repr=False, compare=False)
    _is_rate: bool = field(default=False, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as a dict that strict JSON can hold, with the segments as a list."""
        segments = [{"segment": label_to_json(k)} | v.to_dict() for k, v in self.segments.items()]
        return {name: value for name, value in vars(self).items() if name[0] != "_"} | {
            "risk_interval": list(self.risk_interval) if self.risk_interval else None,
            "certificate": self.certificate.to_dict() if self.certificate else None,
            "segments": segments,
        }

    def __str__(self) -> str:
        lines = [self._verdict(), self._risk_line(), self._coverage_line()]
        if self.segments:
            header = ["segment", "rows", "coverage", "labelled", "risk", "interval", "alarm"]
            # Alarms come first, so that a shortened table keeps them.
            ranked = sorted(self.segments.items(), key=lambda item: not item[1]._alarms())
            lines.append(table(header, [[str(name), *its._cells()] for name, its in ranked]))
        return "\n".join(lines)

    def _verdict(self) -> str:
        if self.alarm is None:
            return "The rule has no certificate, so there is no alarm."
        target = "its certified target"
        if self.certificate:
            target = f"the certified {risk_text(self.certificate.risk, self._is_rate, exact=True)}"
        if self.alarm:
            return f"ALARM at row {self.alarm_row:,}: the risk exceeds {target}."
        return f"No alarm: the log does not show a risk above {target}."

    def _risk_line(self) -> str:
        if self.risk is None:
            return "Risk: unknown, as no accepted row has a label."
        line = f"Risk: {risk_text(self.risk, self._is_rate)} on {self.n_labelled:,} accepted, "
        if self.risk_interval is None:
            return f"{line}labelled rows."
        return f"{line}labelled rows ({exact_percent(self.confidence)}: {self._interval()})."

    def _coverage_line(self) -> str:
        line = f"Coverage: {percent(self.coverage)} of {self.n_rows:,} rows"
        if self.certificate and self.certificate.n_rows:
            line += f", against {percent(self.certificate.coverage)} in calibration"
        if self.coverage_alarm:
            line += f". COVERAGE ALARM at row {self.coverage_alarm_row:,}: the inputs changed"
        return f"{line}."

    def _interval(self) -> str:
        return " to ".join(risk_text(end, self._is_rate) for end in self.risk_interval or [None])

    def _alarms(self) -> str:
        fired = {"RISK": self.alarm, "COVERAGE": self.coverage_alarm}
        return ", ".join(name for name, alarm in fired.items() if alarm)

    def _cells(self) -> list[str]:
        counts = [f"{self.n_rows:,}", percent(self.coverage), f"{self.n_labelled:,}"]
        return [*counts, risk_text(self.risk, self._is_rate), self._interval(), self._alarms()]


@allows_underflow
def audit(
    rule: Rule | RuleSet,
    uncertainty: VectorLike,
    losses: VectorLike | None = None,
    *,
    by: LabelsLike | None = None,
    groups: LabelsLike | None = None,
) -> Audit:
    """Check a rule against the log of its traffic, as often as you like.

    Pass the whole log each time, and only ever append to it. While the rule keeps its certified
    risk, the chance that `alarm` ever fires is at most 1 - confidence. So is the chance of a
    `coverage_alarm` while the inputs stay as they were in calibration.

    Parameters
    ----------
    rule : Rule or RuleSet
        Without a certificate it gets figures, but no alarms.
    uncertainty : array-like of shape (n,)
        The scores of all rows since calibration, accepted or not, from the oldest on.
    losses : array-like of shape (n,), optional
        NaN or None where nobody labelled the row. Every accepted row must have the same
        chance of a label, whatever its score and outcome: complaints are no sample.
    by : array-like of shape (n,), optional
        Each row's segment, for a `RuleSet`.
    groups : array-like of shape (n,), optional
        One label for each row, if rows are not independent. A group is one piece of evidence.
        A rule that was certified on groups needs them.
        Groups may come back, but alarms come sooner if each group's rows follow one another.

    Returns
    -------
    Audit

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> rule = rule_for_risk(rng.random(2000), rng.random(2000) < 0.02, 0.05)
    >>> audit(rule, rng.random(1000), rng.random(1000) < 0.02).alarm
    False
    >>> audit(rule, rng.random(1000), rng.random(1000) < 0.12).alarm
    True
    """
    if not isinstance(rule, Rule | RuleSet):
        raise TypeError(f"rule must be a Rule or a RuleSet, got {type(rule).__name__}")
    uncertainty, losses, by, groups = computed_together(
        uncertainty=uncertainty, losses=losses, by=by, groups=groups
    ).values()
    scores = as_scores(uncertainty)
    if isinstance(rule, RuleSet):
        if by is None:
            raise ValueError("by is needed to audit a RuleSet: give each row's segment")
        log = Log.of(scores, rule.acceptance_probability(scores, by), losses, groups)
        return _audit_segments(rule, log, by, groups is not None)
    if by is not None:
        raise ValueError("by needs a RuleSet, since a single Rule promises nothing by segment")
    log = Log.of(scores, rule.acceptance_probability(scores), losses, groups)
    terms = _Terms.of([rule], log, groups is not None)
    return terms.audit_rule(rule.certificate, log, risk_share=1.0, coverage_share=1.0)


@dataclass(frozen=True)
class _Terms:
    """What the certificates of an audit's rules have in common."""

    is_certified: bool
    confidence: float
    #: None if nothing bounds the losses.
    losses: LossRange | None

    @classmethod
    def of(cls, rules: list[Rule], log: Log, grouped: bool) -> _Terms:
        certificates = [rule.certificate for rule in rules if rule.certificate]
        if not certificates:
            are_errors = np.isin(log.losses[~np.isnan(log.losses)], (0, 1)).all()
            return cls(False, _DEFAULT_CONFIDENCE, ERRORS if are_errors else None)
        if not grouped and any(certificate.grouped for certificate in certificates):
            raise ValueError(
                "groups is needed, since the rule was certified on groups: without them the "
                "interval would be too narrow, and an alarm could be false or missed. If each row "
                "of this log is a group of its own, pass groups=range(n)."
            )
        low, high = min(c.min_loss for c in certificates), max(c.max_loss for c in certificates)
        outside = (log.losses < low) | (log.losses > high)
        refuse_losses(log.losses, outside, f"from {low:g} to {high:g}, as the certificate assumes")
        two_valued = all(certificate.test == "binomial" for certificate in certificates)
        confidence = max(certificate.confidence for certificate in certificates)
        return cls(True, confidence, LossRange(low, high, two_valued))

    def audit_rule(
        self,
        certificate: RiskCertificate | None,
        log: Log,
        risk_share: float,
        coverage_share: float,
    ) -> Audit:
        """Audit one rule. Each alarm may spend its share of 1 - confidence."""
        if certificate is None or certificate.n_accepted == 0:
            return self.report(log, certificate, None, None, {})
        bound = self.bound(certificate)
        alarm_row = self.risk_alarm(log, bound, bound, risk_share)
        shift_row = _coverage_alarm(certificate, log, coverage_share * (1 - self.confidence))
        return self.report(log, certificate, alarm_row, shift_row, {})

    def bound(self, certificate: RiskCertificate | None) -> float:
        """Return the target on the scale of losses in [0, 1]. No loss exceeds a bound of 1."""
        if self.losses is None or certificate is None or certificate.n_accepted == 0:
            return 1.0
        return 1.0 if certificate.risk >= certificate.max_loss else self.unit(certificate.risk)

    def unit(self, losses: Any) -> Any:
        return losses if self.losses is None else self.losses.to_unit(losses)

    def risk_alarm(
        self, log: Log, bounds: Floats | float, least: float, share: float
    ) -> int | None:
        """Test that the mean of loss / bound is at most 1, with stakes for the least bound."""
        ratios = self.unit(log.losses) / bounds
        return log.alarm_row(ratios, log.judged, least, share * (1 - self.confidence))

    def report(
        self,
        log: Log,
        certificate: RiskCertificate | None,
        alarm_row: int | None,
        shift_row: int | None,
        segments: dict[Any, Audit],
    ) -> Audit:
        course, interval = self._course(log), None
        if course and course.low is not None and course.high is not None:
            interval = (float(course.low[-1]), float(course.high[-1]))
        can_alarm = self.is_certified and bool(certificate or segments)
        return Audit(
            n_rows=len(log.rows),
            n_labelled=int(np.count_nonzero(log.judged)),
            coverage=float(np.average(log.accepted, weights=log.shares)),
            risk=float(course.risk[-1]) if course else None,
            risk_interval=interval,
            confidence=self.confidence,
            alarm=alarm_row is not None if can_alarm else None,
            alarm_row=alarm_row,
            coverage_alarm=shift_row is not None if can_alarm else None,
            coverage_alarm_row=shift_row,
            certificate=certificate,
            segments=segments,
            _course=course,
            _is_rate=self.losses == ERRORS,
        )

    def _course(self, log: Log) -> Course | None:
        rows, weights, totals = log.stream(self.unit(log.losses), log.judged)
        if len(rows) == 0:
            return None
        shown = np.linspace(len(rows) - 1, 0, min(len(rows), _POINTS_OF_COURSE))[::-1].astype(int)
        weights, totals = np.cumsum(weights)[shown], np.cumsum(totals)[shown]
        if self.losses is None:
            return Course(rows[shown], totals / weights, None, None)
        ends = confidence_sequence(weights, totals, 1 - self.confidence)
        return Course(rows[shown], *map(self.losses.from_unit, (totals / weights, *ends)))


def _audit_segments(rules: RuleSet, log: Log, by: LabelsLike, grouped: bool) -> Audit:
    """Give half the level to the segments one by one, and half to a rise in all of them together.

    With many segments, each has too few labels to notice such a rise soon.
    """
    terms = _Terms.of(list(rules.rules.values()), log, grouped)
    certificates = {name: rule.certificate for name, rule in rules.rules.items()}
    share = 1 / max(sum(bool(c and c.n_accepted) for c in certificates.values()), 1)
    labels, codes = encode_labels(by, "by")
    # The log may hold a segment in another type than fitting did, or in several.
    known = list(certificates)
    meant = [
        known[at] if at >= 0 else label
        for label, at in zip(labels, match_labels(labels, known, "by"), strict=True)
    ]
    places = {name: place for place, name in enumerate(dict.fromkeys(meant))}
    names, codes = list(places), np.array([places[name] for name in meant])[codes]
    segments = {
        name: terms.audit_rule(certificates.get(name), log.take(rows), share / 2, share)
        for name, rows in zip(names, rows_by_code(codes, len(names)), strict=True)
    }
    bounds = np.array([terms.bound(certificates.get(name)) for name in names])[codes]
    least = min(map(terms.bound, certificates.values()))
    pooled = terms.risk_alarm(log, bounds, least, 1 / 2) if terms.is_certified else None
    alarm_row = _earliest(pooled, *(its.alarm_row for its in segments.values()))
    shift_row = _earliest(*(its.coverage_alarm_row for its in segments.values()))
    return terms.report(log, None, alarm_row, shift_row, segments)


def _coverage_alarm(certificate: RiskCertificate, log: Log, level: float) -> int | None:
    """Test both edges of the band in which calibration places the true coverage."""
    calibrated, n_rows = certificate.coverage, certificate.n_rows
    n_draws = (certificate.n_traffic or n_rows) * n_rows / (n_rows + certificate.n_copies)
    band = math.sqrt(math.log(4 / certificate.level) / (2 * n_draws))
    edges = [(log.accepted, calibrated + band), (1 - log.accepted, 1 - calibrated + band)]
    every = np.ones(len(log.rows))
    return _earliest(
        *(log.alarm_row(part / most, every, most, level / 4) for part, most in edges if most < 1)
    )


def _earliest(*rows: int | None) -> int | None:
    return min((row for row in rows if row is not None), default=None)
