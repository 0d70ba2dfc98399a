"""What an audit found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from solver._base.checks import Floats
from solver._base.labels import label_to_json
from solver.selective._certificate import RiskCertificate
from solver.selective._ranking import Counts
from solver.selective._text import exact_percent, percent, risk_text, table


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
        Those that were accepted and have a loss.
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
    segments: Mapping[Any, "Audit"]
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
            calibrated = self.certificate.n_accepted / self.certificate.n_rows
            line += f", against {percent(calibrated)} in calibration"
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
