"""The one loop, which owns the limits, the progress and the convergence of every method."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, Protocol, get_args

import numpy as np

from solver._base.arrays import Floats, as_integer, as_number
from solver._base.errors import caller_level
from solver._base.jit import clock
from solver._optimize.certificate import Certificate, Point
from solver._optimize.oracle import Oracle, Plane
from solver._optimize.result import ConvergenceWarning, Progress, Result, Status

MethodName = Literal["auto", "bundle", "splitting", "textbook"]
Callback = Callable[[Progress], object]

TOL = 1e-4
MAX_ITER = 10_000


@dataclass
class Settings:
    tol: float = TOL
    max_iter: int = MAX_ITER
    time_limit: float | None = None
    method: MethodName = "auto"
    callback: Callback | None = None
    verbose: bool = False
    is_stopped: bool = False
    """Whether the callback has raised StopIteration. Later runs of a path then take no step."""

    def __post_init__(self) -> None:
        self.tol = as_number(self.tol, "tol", at_least=0)
        self.max_iter = as_integer(self.max_iter, "max_iter", at_least=1)
        if isinstance(self.time_limit, float) and self.time_limit == float("inf"):
            self.time_limit = None
        if self.time_limit is not None:
            self.time_limit = as_number(self.time_limit, "time_limit", at_least=0)
        if self.method not in get_args(MethodName):
            raise ValueError(f"method must be one of {get_args(MethodName)}, got {self.method!r}")
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be callable, got {type(self.callback).__name__}")


# Once the gap is this small beside the gain over the baseline, theta points the optimum's way.
_SHARE_OF_GAIN = 0.01
# Where the starting point is itself optimal, this many rounding errors are small enough a gap.
_ALLOWANCES = 128
# Damped bundle points can idle for dozens of calls and then move on.
STALL_STEPS = 60


class Termination:
    """`baseline` is the objective of an answer that has learned nothing, if that is known."""

    def __init__(
        self, certificate: Certificate, settings: Settings, baseline: float | None
    ) -> None:
        self._certificate, self._settings, self._baseline = certificate, settings, baseline
        self._objective, self._bound = certificate.objective, -math.inf
        self.idle_steps = 0
        if baseline is not None:
            origin = certificate.regularizer.origin
            self._allowance = _ALLOWANCES * certificate.oracle.value_error(origin)

    def record_step(self) -> None:
        objective, bound = self._certificate.objective, self._certificate.plane_bound
        moved = max(self._objective - objective, bound - self._bound) > self._certificate.noise / 16
        self.idle_steps = 0 if moved else self.idle_steps + 1
        self._objective, self._bound = objective, bound

    @property
    def is_stalled(self) -> bool:
        return self.idle_steps >= STALL_STEPS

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
        if self._settings.is_stopped:
            return Status.stopped
        if progress.n_iter >= self._settings.max_iter:
            return Status.max_iter
        time_limit = self._settings.time_limit
        if time_limit is not None and progress.seconds >= time_limit:
            return Status.time_limit
        return None


def _announce(progress: Progress, settings: Settings, theta: Callable[[], Floats]) -> None:
    """Tell the log and the callback, which may stop the run."""
    if settings.verbose:
        _log_progress(progress)
    if settings.callback is not None:
        try:
            settings.callback(progress._with_theta(theta))
        except StopIteration:
            settings.is_stopped = True


def _log_progress(progress: Progress) -> None:
    if progress.n_iter == 1:
        print(
            f"{'iter':>6} {'objective':>17} {'lower bound':>17} {'rel. gap':>10} "
            f"{'planes':>7} {'seconds':>9}"
        )
    print(
        f"{progress.n_iter:6d} {progress.objective:17.9e} {progress.lower_bound:17.9e} "
        f"{progress.relative_gap:10.2e} {progress.n_planes:7d} {progress.seconds:9.3f}",
        flush=True,
    )


def warn_if_unfinished(result: Result, settings: Settings, oracle: Oracle) -> None:
    if result.status in (Status.converged, Status.stopped):
        return
    cause, advice = _diagnose(result, settings, oracle)
    shortfall = (
        f"above tol={settings.tol:g}"
        if result.relative_gap > settings.tol
        else "within tol, but not yet small beside the gain over the starting point"
    )
    warnings.warn(
        f"The solver {cause} after {result.n_iter} oracle calls at C={result.C:g}. The gap is "
        f"{result.gap:.2e} and the relative gap {result.relative_gap:.2e}, {shortfall}. "
        f"The best point is returned, and its lower bound is valid. {advice}",
        ConvergenceWarning,
        stacklevel=caller_level(),
    )


def _diagnose(result: Result, settings: Settings, oracle: Oracle) -> tuple[str, str]:
    """What ended the run, and what to change."""
    if result.status is Status.stalled:
        advice = oracle.explain_stall(result.C, result.gap) or "Raise tol or C."
        if oracle.floor < 0 and result.lower_bound <= 0 <= result.objective:
            advice += " If the minimum is 0, no relative gap can be met: add 1 to the risk."
        return "stalled at the limit of rounding", advice
    advice = f"Raise {result.status}, tol or C, or continue with theta0=result."
    if settings.method == "textbook":
        advice += " The default method needs far fewer calls."
    return f"reached {result.status}={getattr(settings, result.status):g}", advice


class Step(NamedTuple):
    """What one step offers the certificate, the planes in memory, and who took it."""

    point: Point | None
    plane: Plane | None
    n_planes: int
    method: str = "splitting"


class Method(Protocol):
    """Serves every C of a path, so it may keep planes and factorizations. It only reads the
    certificate, which has taken in each step by the time that the next is asked for."""

    def step_at(self, theta: Floats, certificate: Certificate) -> Step:
        """Evaluate a feasible point that the caller chose."""

    def steps(self, certificate: Certificate, termination: Termination) -> Iterator[Step]:
        """Go on from the certificate's best point. To end is to give up, or to hand over."""


class Start(NamedTuple):
    """The points to try before the method takes over, `Termination`'s baseline, and a plane
    that is known beforehand."""

    points: Iterator[Floats]
    baseline: float | None = None
    plane: Plane | None = None


def run(
    method: Method,
    certificate: Certificate,
    start: Start,
    settings: Settings,
    started: float,
    to_theta: Callable[[Floats], Floats] = np.copy,
) -> Result:
    """Minimize the certificate's objective. `started` is a time of `clock`, and `to_theta` gives
    a point as the user sees it, in a new array."""
    termination = Termination(certificate, settings, start.baseline)
    own_steps = method.steps(certificate, termination)
    history: list[Progress] = []
    n_planes, name, C = 0, None, certificate.regularizer.C
    if start.plane is not None:
        with np.errstate(all="ignore"):
            certificate.offer(None, start.plane)
    status = Status.stopped if settings.is_stopped else None
    first = None if status else next(start.points, None)
    while status is None:
        with np.errstate(all="ignore"):
            step = next(own_steps, None) if first is None else method.step_at(first, certificate)
            if step is not None:
                certificate.offer(step.point, step.plane)
                n_planes, name = step.n_planes, step.method
        termination.record_step()
        bounds = certificate.objective, certificate.lower_bound
        history.append(Progress(len(history) + 1, *bounds, n_planes, clock() - started, C))
        _announce(history[-1], settings, partial(to_theta, certificate.best.theta))
        status = termination.limit(history[-1])
        if first is not None:
            first = next(start.points, None)
        if first is None and termination.is_converged:
            status = Status.converged
        elif status is None and (step is None or termination.is_stalled):
            status = Status.stalled
    if settings.verbose:
        print(f"{status} after {len(history)} oracle calls at C = {C:g}", flush=True)
    theta = to_theta(certificate.best.theta)
    theta.flags.writeable = False
    return Result(
        theta=theta,
        objective=certificate.objective,
        lower_bound=certificate.lower_bound,
        C=C,
        status=status,
        n_iter=len(history),
        history=tuple(history),
        method=name,
    )
