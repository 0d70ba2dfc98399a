"""Thresholds on the uncertainty, for all traffic or for each segment, and what they promise."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import (
    Floats,
    LabelsLike,
    Seed,
    VectorLike,
    as_array,
    as_number,
    as_seed,
    as_stream,
)
from solver._base.files import PathOrFile, encode_float, read_document, write_document
from solver._base.labels import encode_labels, label_from_json, label_to_json, lookup_labels
from solver._base.lazy import computed_together
from solver.selective._ranking import as_scores

_RULE_FORMAT_VERSION = 3
_RULE_SET_FORMAT_VERSION = 2
# A longer table would bury what follows it. `to_dict` has every line.
_MAX_LINES = 40


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def exact_percent(share: float) -> str:
    """Write a target in full, since a rounded one would claim more or less than was proved."""
    return f"{100 * share:.14g}%"


def risk_text(risk: float | None, is_rate: bool, *, exact: bool = False) -> str:
    """Write a mean of losses in [0, 1] as a percentage, and any other as a number."""
    if risk is None:
        return "-"
    if is_rate:
        return exact_percent(risk) if exact else percent(risk)
    return f"{risk:.14g}" if exact else f"{risk:.3g}"


def table(header: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    """Align the first column to the left, and the others to the right."""
    shown = [header, *lines[:_MAX_LINES]]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    text = [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for name, *cells in shown
    ]
    if len(lines) > _MAX_LINES:
        text.append(f"... and {len(lines) - _MAX_LINES:,} more")
    return "\n".join(text)


class UnmetTargetWarning(UserWarning):
    """A target cannot be met on the given rows. The rule that was returned still works."""


class VoidGuaranteeWarning(UserWarning):
    """Never issued, since a void guarantee is a ValueError. A filter that names it is harmless."""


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
        ``1 - confidence`` if other segments were tested as well.
    n_copies : int, default 0
        Further labelled rows that may be retries of those. The rule passed with them and without.
    n_traffic, n_traffic_accepted : int, default 0
        If some rows were copies or had no label: all rows, and how many the rule accepts.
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
    n_copies: int = 0
    n_traffic: int = 0
    n_traffic_accepted: int = 0

    @property
    def coverage(self) -> float:
        """The accepted share of the traffic in calibration, which an audit compares with."""
        if self.n_traffic:
            return self.n_traffic_accepted / self.n_traffic
        return self.n_accepted / max(self.n_rows, 1)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as a dict that strict JSON can hold, less those at their default."""
        return {
            f.name: value for f in fields(self) if (value := getattr(self, f.name)) != f.default
        }

    def __str__(self) -> str:
        target = f"{risk_text(self.risk, is_rate(self), exact=True)} with "
        target += f"{exact_percent(self.confidence)} confidence"
        sample = f"{self.n_rows:,} {'groups, one row from each' if self.grouped else 'rows'}"
        if self.n_copies:
            sample += f" (and {self.n_copies:,} repeats of them, which add no evidence)"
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


def _certificate_from_dict(content: dict[str, Any]) -> RiskCertificate:
    """Undo `to_dict`. A JSON tool may have written 1.0 as 1, or the reverse."""
    floats = ("risk", "confidence", "min_loss", "max_loss", "level")
    numbers: dict[str, Any] = {name: float(content[name]) for name in floats}
    numbers |= {name: int(value) for name, value in content.items() if name.startswith("n_")}
    if numbers["n_accepted"]:
        numbers["observed_risk"] = float(content["observed_risk"])
    return RiskCertificate(**content | numbers)


@dataclass(frozen=True)
class Rule:
    """Accept scores below a threshold, reject those above it, and toss a coin at it.

    ``Rule(-inf, 0)`` rejects everything. ``Rule(inf, 0)`` accepts everything but a score of +inf.
    Two rules are equal if they decide alike, whatever their certificates.

    Parameters
    ----------
    threshold : float
        May be infinite.
    tie_probability : float in [0, 1], default 0
        The probability of accepting a score that equals the threshold.

    Attributes
    ----------
    certificate : RiskCertificate or None
        What the rule guarantees, if anything.

    Examples
    --------
    >>> Rule(0.5).accept([0.2, 0.5, 0.9]).tolist()
    [True, False, False]
    """

    threshold: float
    tie_probability: float = 0.0
    # No argument sets it, so a rule that is rebuilt with another threshold has no guarantee.
    certificate: RiskCertificate | None = field(default=None, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        probability = as_number(self.tie_probability, "tie_probability", at_least=0, at_most=1)
        object.__setattr__(self, "threshold", _as_threshold(self.threshold))
        object.__setattr__(self, "tie_probability", probability)

    def acceptance_probability(self, uncertainty: VectorLike) -> Floats:
        """Return each row's probability of acceptance: 1, `tie_probability` or 0.

        Parameters
        ----------
        uncertainty : array-like of shape (n,)
            Scores of the kind that the rule was made for. NaN raises a ValueError.
        """
        return _acceptance(_as_batch(uncertainty), self.threshold, self.tie_probability)

    def accept(self, uncertainty: VectorLike, random_state: Seed = None) -> NDArray[np.bool_]:
        """Return a mask that is True where the prediction is accepted.

        Parameters
        ----------
        uncertainty : array-like of shape (n,)
            Scores of the kind that the rule was made for. NaN raises a ValueError.
        random_state : int, Generator, RandomState or None
            Decides the rows at the threshold. An integer replays the same coins in every call,
            so across many small batches pass one Generator, or None.
        """
        if self.tie_probability == 0 and random_state is None:
            return _as_batch(uncertainty) < self.threshold  # Serving should not pay for coins.
        return _toss(self.acceptance_probability(uncertainty), random_state)

    def to_dict(self) -> dict[str, Any]:
        """Return the rule and its certificate as strict JSON holds them: infinity is "inf"."""
        return {
            "threshold": encode_float(self.threshold),
            "tie_probability": self.tie_probability,
            "certificate": self.certificate.to_dict() if self.certificate else None,
        }

    def save(self, path: PathOrFile) -> None:
        """Write the rule and its certificate as strict JSON.

        Parameters
        ----------
        path : str, path or binary file
            A failed write leaves an old file at a path intact.
        """
        write_document(path, "rule", _RULE_FORMAT_VERSION, self.to_dict())

    @classmethod
    def load(cls, path: PathOrFile) -> Rule:
        """Read a rule that `save` wrote.

        Parameters
        ----------
        path : str, path or binary file
            Any other file, or a damaged one, is a ValueError.
        """
        return read_document(path, "rule", _RULE_FORMAT_VERSION, _read_rule)

    def __getstate__(self) -> dict[str, Any]:
        return self.to_dict()

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "certificate" not in state:
            from solver._released.selective import upgrade_rule

            state = upgrade_rule(state)
        vars(self).update(vars(_read_rule(state)))


def with_certificate(rule: Rule, certificate: RiskCertificate) -> Rule:
    """Give a rule that was just made its certificate, and return it."""
    object.__setattr__(rule, "certificate", certificate)
    return rule


def _read_rule(content: dict[str, Any]) -> Rule:
    """Undo `to_dict`. Version 1 has no certificate."""
    threshold = content["threshold"]
    if threshold in ("inf", "-inf"):
        threshold = float(threshold)
    rule, saved = Rule(threshold, content["tie_probability"]), content.get("certificate")
    return rule if saved is None else with_certificate(rule, _certificate_from_dict(saved))


def _as_batch(uncertainty: VectorLike) -> Floats:
    """Return checked scores to decide on, of which there may be none."""
    array = as_array(uncertainty, "uncertainty")
    return np.zeros(0) if array.shape == (0,) else as_scores(array)


def _acceptance(scores: Floats, threshold: Floats | float, at_tie: Floats | float) -> Floats:
    return np.where(scores == threshold, at_tie, scores < threshold)


def _toss(probability: Floats, random_state: Seed) -> NDArray[np.bool_]:
    """Accept each row with its probability. Only rows that need a coin use the stream."""
    as_seed(random_state)
    accepted: NDArray[np.bool_] = probability == 1
    undecided = np.flatnonzero((probability > 0) & ~accepted)
    if len(undecided):
        coins = as_stream(random_state).random(len(undecided))
        accepted[undecided] = coins < probability[undecided]
    return accepted


def _as_threshold(value: float) -> float:
    if isinstance(value, numbers.Real) and not math.isfinite(value):
        if math.isnan(value):
            raise ValueError("threshold must not be NaN")
        return float(value)
    # Adding zero turns -0.0 into 0.0, so that equal rules save equal files.
    return as_number(value, "threshold") + 0.0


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
        uncertainty, by = computed_together(uncertainty=uncertainty, by=by).values()
        scores = _as_batch(uncertainty)
        if len(scores) == 0 and as_array(by, "by").size == 0:
            return scores
        codes = lookup_labels(by, list(self.rules), "by", len(scores))
        # An unseen segment has the code -1, and so gets the last entry.
        settings = [(rule.threshold, rule.tie_probability) for rule in self.rules.values()]
        return _acceptance(scores, *np.array([*settings, (-np.inf, 0.0)])[codes].T)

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
        return _toss(self.acceptance_probability(uncertainty, by), random_state)

    def to_dict(self) -> dict[str, Any]:
        """Return ``{"segments": [...]}``, with each rule's dict, `segment` and `rows_needed`."""
        return self._saved(label_to_json)

    def __getstate__(self) -> dict[str, Any]:
        # Unlike a file, a pickle holds labels of any type.
        return self._saved(lambda label: label)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "segments" in state:
            state = vars(RuleSet(*_read_fields(state, lambda label: label)))
        vars(self).update(state)

    def _saved(self, write_label: Callable[[Any], Any]) -> dict[str, Any]:
        segments = [
            {"segment": write_label(name), "rows_needed": self.rows_needed.get(name)}
            | rule.to_dict()
            for name, rule in self.rules.items()
        ]
        return {"segments": segments}

    def save(self, path: PathOrFile) -> None:
        """Write the rules and their certificates as strict JSON.

        Parameters
        ----------
        path : str, path or binary file
            A failed write leaves an old file at a path intact.
        """
        write_document(path, "rule set", _RULE_SET_FORMAT_VERSION, self.to_dict())

    @classmethod
    def load(cls, path: PathOrFile) -> Self:
        """Read the rules that `save` wrote.

        Parameters
        ----------
        path : str, path or binary file
            Any other file, or a damaged one, is a ValueError.
        """
        return read_document(
            path, "rule set", _RULE_SET_FORMAT_VERSION, lambda c: cls(*_read_fields(c))
        )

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
            percent(certificate.coverage),
            risk_text(certificate.observed_risk, is_rate(certificate)),
            risk_text(certificate.risk, is_rate(certificate), exact=True),
            f"{self.rules[segment].threshold:.7g}",
            note,
        ]


def rule_from_dict(content: dict[str, Any]) -> Rule | RuleSet:
    """Undo the `to_dict` of either kind."""
    if "segments" in content:
        return RuleSet(*_read_fields(content))
    return _read_rule(content)


def _read_fields(
    content: dict[str, Any], read_label: Callable[[Any], Any] = label_from_json
) -> tuple[dict[Any, Rule], dict[Any, int]]:
    saved = {read_label(entry["segment"]): entry for entry in content["segments"]}
    rules = {name: _read_rule(entry) for name, entry in saved.items()}
    return rules, {name: int(e["rows_needed"]) for name, e in saved.items() if e["rows_needed"]}
