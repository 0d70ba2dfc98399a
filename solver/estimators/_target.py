"""What the user asks of the rule: a risk, a coverage or a reject cost."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.checks import Floats, as_number
from solver.estimators._tasks import Task
from solver.selective import Rule, rule_for_cost, rule_for_coverage, rule_for_risk

ACCEPT_ALL = Rule(math.inf, 1.0)

# The last bits of a row's score can depend on its place in a matrix product.
_TIE_WIDTH = 1e-12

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

    @classmethod
    def of(cls, estimator: Any, task: Task, y: NDArray[Any]) -> "Target":
        given = {
            name: as_number(getattr(estimator, name), name, **bounds)
            for name, bounds in _BOUNDS.items()
            if getattr(estimator, name) is not None
        }
        targets = [name for name in ("risk", "coverage", "cost") if name in given]
        if len(targets) > 1:
            raise ValueError(
                f"set only one of risk, coverage and cost, not {' and '.join(targets)}"
            )
        if "confidence" in given and "risk" not in given:
            raise ValueError("confidence needs a target risk to certify, but risk is None")
        if "confidence" not in given or "max_loss" in given:
            return cls(None, **given)
        loss_values = task.possible_losses(y)
        if loss_values is None:
            raise ValueError(
                "confidence needs max_loss, the largest loss that can ever occur. If there is "
                "none, pass a callable loss that caps the error, or one that returns booleans."
            )
        return cls(loss_values, **given)

    @property
    def is_set(self) -> bool:
        return (self.risk, self.coverage, self.cost) != (None, None, None)

    def check_bound(self, losses: Floats) -> None:
        """Refuse a `max_loss` that rows outside the calibration set have already disproved."""
        if self.max_loss is not None and losses.max() > self.max_loss:
            raise ValueError(
                f"max_loss={self.max_loss:g} is no bound: a row has a loss of {losses.max():g}. "
                "Pass a callable loss that caps the error, or one that returns booleans."
            )

    def rule(self, uncertainty: Floats, losses: Floats) -> Rule:
        rule = self._exact_rule(uncertainty, losses)
        mended = self.mend_tie(uncertainty, rule)
        return rule if (mended == uncertainty).all() else self._exact_rule(mended, losses)

    def mend_tie(self, uncertainty: Floats, rule: Rule) -> Floats:
        """Put the scores that only rounding keeps from the threshold on it.

        A certified threshold lies between scores, and must be applied exactly as it was tested.
        """
        if self.confidence is not None:
            return uncertainty
        tied = np.isclose(uncertainty, rule.threshold, rtol=_TIE_WIDTH, atol=0)
        return np.where(tied, rule.threshold, uncertainty)

    def _exact_rule(self, uncertainty: Floats, losses: Floats) -> Rule:
        if self.risk is not None:
            return rule_for_risk(
                uncertainty,
                losses,
                self.risk,
                confidence=self.confidence,
                max_loss=self.max_loss,
                loss_values=self.loss_values,
            )
        if self.coverage is not None:
            return rule_for_coverage(uncertainty, self.coverage)
        return ACCEPT_ALL if self.cost is None else rule_for_cost(uncertainty, losses, self.cost)
