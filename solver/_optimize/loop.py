"""The one loop, which owns the limits, the progress and the convergence of every method."""

import time
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from solver._base.checks import Floats
from solver._optimize import report
from solver._optimize.certificate import Certificate
from solver._optimize.oracle import Plane
from solver._optimize.point import Point
from solver._optimize.result import Progress, Result, Status
from solver._optimize.settings import Settings
from solver._optimize.termination import Termination


class Step(NamedTuple):
    """What one step offers the certificate, and how many planes the method keeps in memory."""

    point: Point | None
    plane: Plane | None
    n_planes: int


class Method(Protocol):
    """Serves every C of a path, so it may keep planes and factorizations. It only reads the
    certificate, which has taken in each step by the time that the next is asked for."""

    def step_at(self, theta: Floats, certificate: Certificate) -> Step:
        """Evaluate a feasible point that the caller chose."""

    def steps(self, certificate: Certificate, termination: Termination) -> Iterator[Step]:
        """Go on from the certificate's best point. To end is to give up, or to hand over."""


class Start(NamedTuple):
    """The points to try before the method takes over, and `Termination`'s baseline."""

    points: Iterator[Floats]
    baseline: float | None = None


def run(
    method: Method, certificate: Certificate, start: Start, settings: Settings, started: float
) -> Result:
    """Minimize the certificate's objective. `started` is a time of `perf_counter`."""
    termination = Termination(certificate, settings, start.baseline)
    own_steps = method.steps(certificate, termination)
    history: list[Progress] = []
    opening, status = next(start.points, None), None
    while status is None:
        with np.errstate(all="ignore"):
            step = (
                next(own_steps, None) if opening is None else method.step_at(opening, certificate)
            )
            if step is not None:
                certificate.offer(step.point, step.plane)
        termination.record_step()
        n_planes = step.n_planes if step else history[-1].n_planes if history else 0
        bounds = certificate.objective, certificate.lower_bound
        history.append(Progress(len(history) + 1, *bounds, n_planes, time.perf_counter() - started))
        status = report.announce(history[-1], settings) or termination.limit(history[-1])
        if opening is not None:
            opening = next(start.points, None)
        if opening is None and termination.is_converged:
            status = Status.converged
        elif status is None and (step is None or termination.is_stalled):
            status = Status.stalled
    result = Result(
        theta=certificate.best.theta,
        objective=certificate.objective,
        lower_bound=certificate.lower_bound,
        C=certificate.regularizer.C,
        status=status,
        n_iter=len(history),
        history=tuple(history),
    )
    if settings.verbose:
        report.log_result(result)
    return result
