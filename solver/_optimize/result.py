"""What a run reports: progress while it lasts, and a certified result at its end."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

from solver._base.arrays import Floats, read_only


class Status(StrEnum):
    """Why a run ended. The bound is valid in every case."""

    converged = "converged"
    max_iter = "max_iter"
    time_limit = "time_limit"
    stalled = "stalled"
    stopped = "stopped"


class ConvergenceWarning(UserWarning):
    """A run ended before its gap reached `tol`."""


class _HasGap:
    objective: float
    lower_bound: float

    @property
    def gap(self) -> float:
        """`objective - lower_bound`: the objective is at most this far above its minimum."""
        return self.objective - self.lower_bound

    @property
    def relative_gap(self) -> float:
        """`gap / abs(objective)`, which is what `tol` bounds."""
        if self.objective == 0:
            return math.inf if self.gap else 0.0
        return self.gap / abs(self.objective)


@dataclass(frozen=True)
class Progress(_HasGap):
    """The state after one step, as the log, the callback and the history see it.

    Attributes
    ----------
    n_iter : int
        Steps so far. A step of the bundle method is one oracle call.
    objective, lower_bound : float
        The best values so far; the minimum lies between them.
    n_planes : int
        Cutting planes in memory.
    seconds : float
        Time since the run began, less any spent compiling.
    C : float
        Tells the solves of a path apart.
    """

    n_iter: int
    objective: float
    lower_bound: float
    n_planes: int
    seconds: float
    C: float

    @cached_property
    def theta(self) -> Floats | None:
        """The best point so far, read-only and laid out like the result's.

        Only the records that a callback gets have it, so that a history stays small.
        """
        compute = vars(self).pop("_compute_theta", None)
        return None if compute is None else read_only(compute())

    def _with_theta(self, compute: Callable[[], Floats]) -> "Progress":
        """A copy whose `theta` is computed if it is read."""
        copy = replace(self)
        vars(copy)["_compute_theta"] = compute
        return copy

    def __getstate__(self) -> dict[str, Any]:
        return {"theta": self.theta} | vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"C": math.nan} | state)  # Earlier releases did not record C.


@dataclass(frozen=True, eq=False, kw_only=True)
class Result(_HasGap):
    """The best point found, with a certificate: `lower_bound <= min F <= objective`.

    Attributes
    ----------
    theta : ndarray
        The best point, read-only. It lies within `sqrt(2 * gap / C)` of the minimizer, where
        C is multiplied by the least `penalty`.
    objective : float
        F at `theta`. Where large terms cancel in the scores, `solve` adds their rounding error.
    lower_bound : float
        A proven lower bound on the minimum of F, whatever the status.
    C : float
        The regularization constant. A larger C regularizes more.
    status : Status
        Why the run ended.
    n_iter : int
        Steps on all rows, line searches included. A step of the bundle method is one oracle call.
    history : tuple of Progress
        One record for each of those steps.
    method : str or None
        The method that took the last step. None if that was not recorded.
    """

    theta: Floats = field(repr=False)
    objective: float
    lower_bound: float
    C: float
    status: Status
    n_iter: int
    history: tuple[Progress, ...] = field(repr=False)
    method: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.theta.flags.writeable or not self.theta.flags.owndata:
            object.__setattr__(self, "theta", self.theta.copy())
            self.theta.flags.writeable = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        history = tuple(replace(record, C=state["C"]) for record in state["history"])
        vars(self).update(state, history=history)
        self.__post_init__()  # Pickle forgets that an array was read-only.

    @property
    def converged(self) -> bool:
        """Whether `gap <= tol * abs(objective)`, or the gap is at rounding level."""
        return self.status is Status.converged
