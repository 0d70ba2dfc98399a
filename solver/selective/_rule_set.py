"""One rule for each segment of the traffic."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from solver._base.checks import Floats, as_array
from solver._base.json_file import FilePath, read_document, write_document
from solver._base.labels import encode_labels, label_from_json, label_to_json, lookup_labels
from solver._base.types import LabelsLike, Seed, VectorLike
from solver.selective._certificate import RiskCertificate, is_rate
from solver.selective._rule import Rule, acceptance, as_batch, rule_from_json, toss
from solver.selective._text import exact_percent, percent, risk_text, table

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class RuleSet:
    """A `Rule` for each segment, as `rules_for_risk` returns. Any other segment is rejected.

    Parameters
    ----------
    rules : dict
        Each segment's rule, which carries its own certificate.
    rows_needed : dict, optional
        For each segment that was too small to test: the fewest rows, or groups, with which it
        could pass if all were free of errors.

    Examples
    --------
    >>> rules = RuleSet({"cat": Rule(0.3), "dog": Rule(0.6)})
    >>> rules.accept([0.5, 0.5, 0.0], by=["cat", "dog", "fox"]).tolist()
    [False, True, False]
    """

    rules: Mapping[Any, Rule]
    rows_needed: Mapping[Any, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        rules = self.rules
        if not isinstance(rules, Mapping) or not all(isinstance(r, Rule) for r in rules.values()):
            raise TypeError("rules must be a dict with a Rule for each segment")
        segments, _ = encode_labels(list(rules), "rules")
        object.__setattr__(self, "rules", {segment: rules[segment] for segment in segments})
        object.__setattr__(self, "rows_needed", dict(self.rows_needed))

    def acceptance_probability(self, uncertainty: VectorLike, by: LabelsLike) -> Floats:
        """Return each row's probability of acceptance under its segment's rule.

        Parameters
        ----------
        uncertainty : array-like of shape (n,)
            Scores of the kind that the rules were made for. NaN raises a ValueError.
        by : array-like of shape (n,)
            Each row's segment.
        """
        scores = as_batch(uncertainty)
        if len(scores) == 0 and as_array(by, "by").size == 0:
            return scores
        codes = lookup_labels(by, list(self.rules), "by", len(scores), explain=True)
        # An unseen segment has the code -1, and so gets the last entry.
        settings = [(rule.threshold, rule.tie_probability) for rule in self.rules.values()]
        return acceptance(scores, *np.array([*settings, (-np.inf, 0.0)])[codes].T)

    def accept(
        self, uncertainty: VectorLike, by: LabelsLike, random_state: Seed = None
    ) -> NDArray[np.bool_]:
        """Return a mask that is True where the prediction is accepted.

        Parameters
        ----------
        uncertainty, by : array-like of shape (n,)
            As in `acceptance_probability`.
        random_state : int, Generator, RandomState or None
            As in `Rule.accept`. Certified rules toss no coins.
        """
        return toss(self.acceptance_probability(uncertainty, by), random_state)

    def to_dict(self) -> dict[str, Any]:
        """Return ``{"segments": [...]}``, with each rule's dict, `segment` and `rows_needed`."""
        segments = [
            {"segment": label_to_json(name), "rows_needed": self.rows_needed.get(name)}
            | rule.to_dict()
            for name, rule in self.rules.items()
        ]
        return {"segments": segments}

    def save(self, path: FilePath) -> None:
        """Write the rules and their certificates as strict JSON.

        Parameters
        ----------
        path : str or path
            A failed write leaves an old file there intact.
        """
        write_document(path, "rule set", _FORMAT_VERSION, self.to_dict())

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read the rules that `save` wrote.

        Parameters
        ----------
        path : str or path
            Any other file, or a damaged one, is a ValueError.
        """
        return read_document(path, "rule set", _FORMAT_VERSION, lambda c: cls(*_read_fields(c)))

    def __str__(self) -> str:
        certificates = [rule.certificate for rule in self.rules.values() if rule.certificate]
        if len(certificates) < len(self.rules):
            lines = [[str(name), f"{rule.threshold:.7g}"] for name, rule in self.rules.items()]
            return f"Rules by segment, with no guarantee.\n{table(['segment', 'threshold'], lines)}"
        unit = "groups" if certificates[0].grouped else "rows"
        header = ["segment", unit, "accepted", "observed risk", "target", "threshold", ""]
        lines = list(map(self._describe, self.rules, certificates))
        passed = sum(certificate.n_accepted > 0 for certificate in certificates)
        # Rules that were certified apart hold together only with the sum of their levels.
        spent = sum(certificate.level for certificate in certificates)
        confidence = min(max(1 - spent, 0), *(c.confidence for c in certificates))
        return (
            f"Certified in {passed:,} of {len(lines):,} segments, all at once with "
            f"{exact_percent(round(confidence, 12))} confidence. Any other segment is rejected.\n"
            f"{table(header, lines)}"
        )

    def _describe(self, segment: Any, certificate: RiskCertificate) -> list[str]:
        note = "" if certificate.n_accepted else "not certified"
        if segment in self.rows_needed:
            note = f"needs at least {self.rows_needed[segment]:,}"
        return [
            str(segment),
            f"{certificate.n_rows:,}",
            percent(certificate.n_accepted / max(certificate.n_rows, 1)),
            risk_text(certificate.observed_risk, is_rate(certificate)),
            risk_text(certificate.risk, is_rate(certificate), exact=True),
            f"{self.rules[segment].threshold:.7g}",
            note,
        ]


def from_json(content: dict[str, Any]) -> Rule | RuleSet:
    """Undo the `to_dict` of either kind."""
    if "segments" in content:
        return RuleSet(*_read_fields(content))
    return rule_from_json(Rule, content)


def _read_fields(content: dict[str, Any]) -> tuple[dict[Any, Rule], dict[Any, int]]:
    saved = {label_from_json(entry["segment"]): entry for entry in content["segments"]}
    rules = {name: rule_from_json(Rule, entry) for name, entry in saved.items()}
    return rules, {name: int(e["rows_needed"]) for name, e in saved.items() if e["rows_needed"]}
