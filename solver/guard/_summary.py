"""What a fit found, kept with the guard so that it can say so after loading."""

import textwrap
from dataclasses import dataclass

from solver.selective import Rule, RuleSet
from solver.selective._rule import exact_percent, percent, risk_text

#: A note that starts with this is printed before the promise that it puts in doubt.
CAUTION = "Caution:"


@dataclass(frozen=True)
class Summary:
    """Figures for people. No decision depends on them."""

    #: "risk", "coverage" or "cost", and its value unless it differs between segments.
    target: str
    value: float | None
    #: Whether the losses are 0 or 1, so that their mean is a share of errors.
    counts_errors: bool
    n_rows: int
    mean_loss: float
    score: str
    loser: str | None
    n_taught: int
    #: On the rows that taught nothing. The second is what the model's own confidence gets alone.
    coverage: float
    baseline_coverage: float | None
    #: For a risk that was not certified: the labels that it would take, if any number would do.
    labels_needed: int | None
    notes: list[str]

    def describe(self, rule: Rule | RuleSet) -> str:
        paragraphs = [self._promise(rule), self._score(), self._coverage(), *self.notes]
        paragraphs.sort(key=lambda paragraph: not paragraph.startswith(CAUTION))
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
            advice = self._advice(certificate.grouped)
            return f"Not certified, so every row is rejected. The aim was: {claim}. {advice}"
        rows = "a random row of a new group" if certificate.grouped else "new rows"
        return f"Guaranteed: {claim}. This holds for {rows} drawn like the labelled ones."

    def _advice(self, is_grouped: bool) -> str:
        if self.labels_needed is None:
            return "More labels are unlikely to help, as even the most trusted rows miss it."
        unit = "labelled groups" if is_grouped else "labels"
        return f"It would take about {self.labels_needed:,} {unit}, judging by these."

    def _score(self) -> str:
        text = f"Score: {self.score}."
        if self.loser is not None:
            text += f" It won against {self.loser}."
        taught = f", of which {self.n_taught:,} were used for learning" if self.n_taught else ""
        overall = risk_text(self.mean_loss, self.counts_errors)
        return (
            f"{text} Labels: {self.n_rows:,}{taught}. Accepting every row has a risk of {overall}."
        )

    def _coverage(self) -> str:
        text = f"Coverage: {percent(self.coverage)}"
        if self.baseline_coverage is None:
            return f"{text}."
        alone = percent(self.baseline_coverage)
        return f"{text}, against {alone} for the model's own confidence alone."
