"""What fitting or calibrating found, kept with the guard so that it can say so after loading."""

import math
import textwrap
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from solver._base.arrays import Floats
from solver.selective import Rule, RuleSet, risk_at_coverage
from solver.selective._target import Target, exact_percent, percent, risk_text

#: A note that starts with this is printed before the promise that it puts in doubt.
_CAUTION = "Caution:"
_SIGNALS_SHOWN = 12
# The coverages at which a missed target is weighed up.
_COVERAGES = np.array([0.1, 0.2, 0.35, 0.5, 0.75, 1.0])
# A loss rate closer to the target than this would take labels beyond any budget.
_WITHIN_REACH = 0.95


@dataclass(frozen=True, kw_only=True)
class Report:
    """Figures for people. The names of the fields are part of the file format."""

    #: "risk", "coverage" or "cost", and its value unless it differs between segments.
    target: str
    value: float | None
    #: Whether the losses are 0 or 1, so that their mean is a share of errors.
    counts_errors: bool
    grouped: bool
    #: The labelled rows of the log that the rule was set on, and their mean loss.
    n_rows: int
    mean_loss: float
    #: What the score is made of, in words.
    signals: list[str]
    n_taught: int
    n_certified: int
    #: The second is what the model's own confidence gets with all labels, if the score has more.
    coverage: float
    baseline_coverage: float | None
    #: For a risk that was not certified: the labels that it would take, if any number would do.
    labels_needed: int | None
    notes: list[str]

    def describe(self, rule: Rule | RuleSet) -> str:
        paragraphs = [self._promise(rule), self._score(), self._labels(), self._coverage()]
        paragraphs += self.notes
        paragraphs.sort(key=lambda paragraph: not paragraph.startswith(_CAUTION))
        lines = [textwrap.fill(paragraph, 96, subsequent_indent="  ") for paragraph in paragraphs]
        return "\n".join([*lines, str(rule)] if isinstance(rule, RuleSet) else lines)

    def _promise(self, rule: Rule | RuleSet) -> str:
        if isinstance(rule, RuleSet):
            return "This guard has a rule for each segment, as the table below shows."
        assert self.value is not None
        certificate, value = rule.certificate, self.value
        risk = risk_text(value, self.counts_errors, exact=True)
        if certificate is None:
            aim = {"risk": risk, "coverage": exact_percent(value), "cost": f"{value:g}"}
            return (
                f"Nothing is guaranteed: the rule was set for a {self.target} of "
                f"{aim[self.target]} on the labelled rows."
            )
        loss = "error rate" if self.counts_errors else "mean loss"
        claim = (
            f"with {exact_percent(certificate.confidence)} confidence, the {loss} of accepted "
            f"predictions is at most {risk}"
        )
        if certificate.n_accepted == 0:
            advice = self._advice()
            return f"Not certified, so every row is rejected. The aim was: {claim}. {advice}"
        rows = "a random row of a new group" if self.grouped else "new rows"
        return f"Guaranteed: {claim}. This holds for {rows} drawn like the labelled ones."

    def _advice(self) -> str:
        if self.labels_needed is None:
            return "More labels are unlikely to help, as even the most trusted rows miss it."
        unit = "labelled groups" if self.grouped else "labels"
        return f"It would take about {self.labels_needed:,} {unit}, judging by these."

    def _score(self) -> str:
        rest = len(self.signals) - _SIGNALS_SHOWN
        shown = self.signals[:_SIGNALS_SHOWN] + [f"and {rest:,} more"] * (rest > 0)
        return f"The score uses: {'; '.join(shown) or 'nothing'}."

    def _labels(self) -> str:
        unit = ", one of each group," if self.grouped and self.n_certified else ""
        return (
            f"Labels: {self.n_taught:,} taught the score, and {self.n_certified:,}{unit} certified "
            f"the rule. Over all {self.n_rows:,} labelled rows, the risk is "
            f"{risk_text(self.mean_loss, self.counts_errors)}."
        )

    def _coverage(self) -> str:
        text = f"Coverage: {percent(self.coverage)}"
        if self.baseline_coverage is None:
            return f"{text}."
        alone = percent(self.baseline_coverage)
        return f"{text}, against {alone} for the model's own confidence alone."


def labels_needed(
    rule: Rule | RuleSet, target: Target, uncertainty: Floats, losses: Floats, n_labels: int
) -> int | None:
    """Estimate the labels that a missed risk takes, at the coverage that needs the fewest."""
    certificate = rule.certificate if isinstance(rule, Rule) else None
    if certificate is None or certificate.n_accepted or (risk := target.unit_risk) == 0:
        return None
    scores, losses = np.nan_to_num(uncertainty), losses / target.largest_loss
    seen = [risk_at_coverage(scores, losses, float(each)) for each in _COVERAGES]
    counts = _COVERAGES * len(losses)
    # A few rows without an error prove little, so they are pooled with rows at half the target.
    rates = (counts * seen + 0.5) / (counts + 1 / risk)
    evidence = _COVERAGES * (risk - rates) ** 2 * (rates < _WITHIN_REACH * risk)
    if not evidence.any():
        return None
    best, quantile = evidence.argmax(), NormalDist().inv_cdf
    # `rows_needed` simulates, which can take far longer than the fit. This is twice the size at
    # which one test passes in 9 samples of 10, by the normal law.
    spreads = quantile(max(certificate.confidence, 0.5)) * math.sqrt(risk * (1 - risk))
    spreads += quantile(0.9) * math.sqrt(rates[best] * (1 - rates[best]))
    accepted = 2 * (spreads / (risk - rates[best])) ** 2
    # The estimate is rough, and these labels have just proved too few.
    needed = max(accepted / _COVERAGES[best], 1.5 * n_labels)
    return int(float(f"{math.ceil(needed):.2g}"))
