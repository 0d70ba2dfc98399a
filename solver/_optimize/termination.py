"""When a run is over: it has converged, met a limit or stopped making progress."""

import math

from solver._optimize.certificate import Certificate
from solver._optimize.result import Progress, Status
from solver._optimize.settings import Settings

# Once the gap is this small beside the gain over the baseline, theta points the optimum's way.
_SHARE_OF_GAIN = 0.01
# Where the starting point is itself optimal, this many rounding errors are small enough a gap.
_ALLOWANCES = 128
# Damped bundle points can idle for dozens of calls and then move on.
_STALL_STEPS = 60


class Termination:
    """`baseline` is the objective of an answer that has learned nothing, if that is known."""

    def __init__(
        self, certificate: Certificate, settings: Settings, baseline: float | None
    ) -> None:
        self._certificate, self._settings, self._baseline = certificate, settings, baseline
        self._objective, self._bound = certificate.objective, -math.inf
        self._idle_steps = 0
        origin = certificate.regularizer.origin
        self._allowance = _ALLOWANCES * certificate.oracle.value_error(origin)

    def record_step(self) -> None:
        objective, bound = self._certificate.objective, self._certificate.plane_bound
        moved = max(self._objective - objective, bound - self._bound) > self._certificate.noise / 16
        self._idle_steps = 0 if moved else self._idle_steps + 1
        self._objective, self._bound = objective, bound

    @property
    def is_stalled(self) -> bool:
        return self._idle_steps >= _STALL_STEPS

    @property
    def is_converged(self) -> bool:
        return self._certificate.gap <= self.wanted_gap(self._certificate.objective)

    def wanted_gap(self, objective: float) -> float:
        """The gap that is small enough beside this objective."""
        certificate, wanted = self._certificate, self._settings.tol * abs(objective)
        if self._baseline is not None:
            # At a large C the baseline is itself within `tol` of the minimum, but ranks nothing.
            wanted = min(wanted, _SHARE_OF_GAIN * (self._baseline - objective) + self._allowance)
        return max(wanted, certificate.noise)

    def limit(self, progress: Progress) -> Status | None:
        if progress.n_iter >= self._settings.max_iter:
            return Status.max_iter
        time_limit = self._settings.time_limit
        if time_limit is not None and progress.seconds >= time_limit:
            return Status.time_limit
        return None
