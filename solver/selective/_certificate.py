"""What a certified rule promises, and on which evidence."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from solver.selective._text import exact_percent, percent, risk_text


@dataclass(frozen=True, kw_only=True)
class RiskCertificate:
    """The guarantee of a `Rule`, which is saved with it. ``str()`` states it in words.

    With probability at least `confidence` over the sample, the rule rejects everything or has a
    true selective risk of at most `risk`.

    Parameters
    ----------
    risk, confidence : float
        The target that was asked for.
    n_rows : int
        The rows that were tested. With groups there is one for each group.
    n_accepted : int
        How many of them the rule accepts.
    observed_risk : float or None
        Their mean loss, or None if there are none.
    test : {"binomial", "betting"}
        The exact test for two possible losses, or the one for any loss in a range.
    min_loss, max_loss : float
        The declared range of the losses.
    grouped : bool
        Whether the guarantee is for a random row of a new group.
    level : float
        The chance of a false pass that this rule's test was allowed. It is less than
        ``1 - confidence`` if other segments or other scores were tested as well.
    """

    risk: float
    confidence: float
    n_rows: int
    n_accepted: int
    observed_risk: float | None
    test: Literal["binomial", "betting"]
    min_loss: float
    max_loss: float
    grouped: bool
    level: float

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as a dict that strict JSON can hold."""
        return asdict(self)

    def __str__(self) -> str:
        target = f"{risk_text(self.risk, is_rate(self), exact=True)} with "
        target += f"{exact_percent(self.confidence)} confidence"
        sample = f"{self.n_rows:,} {'groups, one row from each' if self.grouped else 'rows'}"
        if self.n_accepted == 0:
            return f"A risk of {target} was not certified on {sample}, so nothing is accepted."
        return (
            f"Certified: a selective risk of at most {target}.\n"
            f"Evidence: of {sample}, the rule accepts {self.n_accepted:,} "
            f"({percent(self.n_accepted / self.n_rows)}), at an observed risk of "
            f"{risk_text(self.observed_risk, is_rate(self))}.\n"
            f"Test: {self.test}, for losses from {self.min_loss:g} to {self.max_loss:g}, "
            f"at level {self.level:.3g}."
        )


def is_rate(certificate: RiskCertificate | None) -> bool:
    """Whether the risk is a share of errors, and so reads best as a percentage."""
    if certificate is None:
        return False
    return (certificate.test, certificate.min_loss, certificate.max_loss) == ("binomial", 0, 1)


def certificate_from_json(content: dict[str, Any]) -> RiskCertificate:
    """Undo `to_dict`. A JSON tool may have written 1.0 as 1, or the reverse."""
    floats = ("risk", "confidence", "min_loss", "max_loss", "level")
    numbers: dict[str, Any] = {name: float(content[name]) for name in floats}
    numbers |= {name: int(content[name]) for name in ("n_rows", "n_accepted")}
    if numbers["n_accepted"]:
        numbers["observed_risk"] = float(content["observed_risk"])
    return RiskCertificate(**content | numbers)
