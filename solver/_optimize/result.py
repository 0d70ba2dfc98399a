"""What a run reports: progress while it lasts, and a certified result at its end."""

import math
from dataclasses import dataclass, field
from enum import StrEnum

from solver._base.arrays import Floats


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
        Time since the run began.
    """

    n_iter: int
    objective: float
    lower_bound: float
    n_planes: int
    seconds: float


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
    """

    theta: Floats = field(repr=False)
    objective: float
    lower_bound: float
    C: float
    status: Status
    n_iter: int
    history: tuple[Progress, ...] = field(repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "theta", self.theta.copy())
        self.theta.flags.writeable = False

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state)
        self.__post_init__()  # Pickle forgets that an array was read-only.

    @property
    def converged(self) -> bool:
        """Whether `gap <= tol * abs(objective)`, or the gap is at rounding level."""
        return self.status is Status.converged
