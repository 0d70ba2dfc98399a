"""What the user asks of the rule: a risk, a coverage or a reject cost."""

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from solver._base.arrays import Floats, as_number
from solver._learning.folds import RowIndices
from solver._learning.spending import Verdict, certify_wider
from solver.estimators._labelled import LabelledRows
from solver.estimators._sample import Sample
from solver.estimators._tasks import Task
from solver.selective import Rule, rule_for_cost, rule_for_coverage, rule_for_risk
from solver.selective._certifying import snap_to_threshold

ACCEPT_ALL = Rule(math.inf, 1.0)

# The baseline's part of the error level, when it competes with a learned score. A learned score
# that wins mostly wins by far, and needs little. With half, a good baseline lost several points.
_BASELINE_SHARE = 0.8

_BOUNDS: dict[str, dict[str, float]] = {
    "risk": {"at_least": 0},
    "coverage": {"at_least": 0, "at_most": 1},
    "cost": {"at_least": 0},
    "confidence": {"above": 0, "below": 1},
    "max_loss": {"above": 0},
}


@dataclass(frozen=True)
class Target:
    """An estimator's checked parameters, so that a bad one fails before any fitting."""

    loss_values: Floats | None
    risk: float | None = None
    coverage: float | None = None
    cost: float | None = None
    confidence: float | None = None
    max_loss: float | None = None
    loss: Any = None

    @classmethod
    def of(cls, estimator: Any, task: Task, rows: LabelledRows) -> "Target":
        given = {n: value for n in _BOUNDS if (value := _checked(estimator, n)) is not None}
        targets = [name for name in ("risk", "coverage", "cost") if name in given]
        if len(targets) > 1:
            raise ValueError(
                f"set only one of risk, coverage and cost, not {' and '.join(targets)}"
            )
        if "confidence" in given and "risk" not in given:
            raise ValueError("confidence needs a target risk to certify, but risk is None")
        if "confidence" in given and rows.weights is not None:
            raise ValueError(
                "sample_weight cannot be used with confidence, whose test counts each row as one "
                "independent draw. Fit without a target, and calibrate on unweighted rows."
            )
        # A copy of a matrix, so that a later change to the user's own is noticed.
        loss = estimator.loss if callable(estimator.loss) else copy.deepcopy(estimator.loss)
        if "confidence" not in given or "max_loss" in given:
            return cls(None, loss=loss, **given)
        loss_values = task.possible_losses(rows.y)
        if loss_values is None:
            raise ValueError(
                "confidence needs max_loss, the largest loss that can ever occur. If there is "
                "none, pass a callable loss that caps the error, or one that returns booleans."
            )
        return cls(loss_values, loss=loss, **given)

    @property
    def is_set(self) -> bool:
        return (self.risk, self.coverage, self.cost) != (None, None, None)

    def changed_in(self, estimator: Any) -> list[str]:
        """Return those parameters of the estimator that would now give another rule."""
        changed = [name for name in _BOUNDS if _checked(estimator, name) != getattr(self, name)]
        uses_loss = self.risk is not None or self.cost is not None
        if uses_loss and not np.array_equal(estimator.loss, self.loss):
            changed.append("loss")
        return changed

    def check_bound(self, losses: Floats) -> None:
        """Refuse a `max_loss` that rows outside the calibration set have already disproved."""
        if self.max_loss is not None and losses.max() > self.max_loss:
            raise ValueError(
                f"max_loss={self.max_loss:g} is no bound: a row has a loss of {losses.max():g}. "
                "Pass a callable loss that caps the error, or one that returns booleans."
            )

    def rule(self, uncertainty: Floats, sample: Sample, rng: np.random.Generator) -> Rule:
        if self.confidence is not None:
            return rule_for_risk(
                uncertainty, sample.losses, groups=sample.groups, random_state=rng, **self._test
            )
        rule = self._uncertified_rule(uncertainty, sample)
        snapped = self.as_applied(uncertainty, rule)
        return rule if (snapped == uncertainty).all() else self._uncertified_rule(snapped, sample)

    def error_allowance(self, rows: LabelledRows) -> float:
        """Return how many of the largest losses a certified risk allows in these rows or groups."""
        possible = [0.0, self.max_loss or 0.0] if self.loss_values is None else self.loss_values
        n_units = len(rows) if rows.groups is None else len(np.unique(rows.groups))
        return float(n_units * ((self.risk or 0.0) - min(possible)) / (np.ptp(possible) or 1.0))

    def wider_rule(
        self, sample: Sample, challenger: Floats, certifying: RowIndices, rng: np.random.Generator
    ) -> Verdict:
        """Certify the baseline on all of `sample`, and a challenger on its `certifying` rows."""
        baseline, losses = sample.outputs.baseline, sample.losses
        return certify_wider(
            baseline,
            losses,
            challenger,
            certifying,
            rng=rng,
            groups=sample.groups,
            baseline_share=_BASELINE_SHARE,
            **self._test,
        )

    def as_applied(self, uncertainty: Floats, rule: Rule) -> Floats:
        """Return the scores that `rule` is to decide. A certified rule takes them as they are."""
        if self.confidence is not None:
            return uncertainty
        return snap_to_threshold(uncertainty, rule.threshold)

    @property
    def _test(self) -> dict[str, Any]:
        return {n: getattr(self, n) for n in ("risk", "confidence", "max_loss", "loss_values")}

    def _uncertified_rule(self, uncertainty: Floats, sample: Sample) -> Rule:
        losses, weights = sample.losses, sample.weights
        if self.risk is not None:
            return rule_for_risk(uncertainty, losses, sample_weight=weights, **self._test)
        if self.coverage is not None:
            return rule_for_coverage(uncertainty, self.coverage, sample_weight=weights)
        if self.cost is not None:
            return rule_for_cost(uncertainty, losses, self.cost, sample_weight=weights)
        return ACCEPT_ALL


def _checked(estimator: Any, name: str) -> float | None:
    value = getattr(estimator, name)
    return None if value is None else as_number(value, name, **_BOUNDS[name])
