"""The one loop of the bundle method."""

import time
from collections.abc import Iterator

import numpy as np

from solver._base.checks import Floats
from solver._optimize import report
from solver._optimize.bundle import trials
from solver._optimize.bundle.planes import Planes
from solver._optimize.bundle.quasi_newton import QuasiNewton
from solver._optimize.bundle.search import Search
from solver._optimize.oracle import Cut, Oracle
from solver._optimize.result import Progress, Result, Status
from solver._optimize.settings import Settings


class Bundle:
    """Minimizes C/2 |theta|^2 + risk(theta), and carries what it learns from one C to the next."""

    def __init__(self, oracle: Oracle, dimension: int, settings: Settings) -> None:
        self._oracle, self._settings = oracle, settings
        self._planes = Planes(dimension)
        self._model = QuasiNewton(dimension, oracle.curvature)
        self._best: Cut | None = None

    def minimize(self, C: float, openings: Iterator[Floats], started: float) -> Result:
        """Try all `openings`, then the method's own points. `started` is a `perf_counter` time."""
        with np.errstate(all="ignore"):
            search = Search(self._oracle, self._planes, C, self._best)
            self._model.use(C)
        textbook = self._settings.method == "textbook"
        points = (
            trials.textbook_points(search) if textbook else trials.auto_points(search, self._model)
        )
        history: list[Progress] = []
        opening = next(openings, None)
        status = None
        while status is None:
            with np.errstate(all="ignore"):
                theta = next(points) if opening is None else opening
            is_usable = self._evaluate(search, theta)
            seconds = time.perf_counter() - started
            history.append(
                Progress(
                    len(history) + 1,
                    search.best.objective,
                    search.lower_bound,
                    len(self._planes),
                    seconds,
                )
            )
            status = self._report(history[-1]) or self._limit(history[-1])
            if opening is not None:
                opening = next(openings, None)
            if opening is None and search.is_converged(self._settings.tol):
                status = Status.converged
            elif status is None and (search.is_stalled or not is_usable):
                status = Status.stalled
        self._best = search.best.cut
        return self._finish(search, status, history)

    def _evaluate(self, search: Search, theta: Floats) -> bool:
        """Add the cut at `theta`; return False if the numbers have left float64's range."""
        if not np.isfinite(theta).all():
            return False
        cut = self._oracle.cut(theta)
        with np.errstate(all="ignore"):
            is_usable = search.add(cut)
        if not search.has_point:
            raise ValueError("theta0 is so large that the objective overflows float64")
        return is_usable

    def _report(self, progress: Progress) -> Status | None:
        if self._settings.verbose:
            report.log_progress(progress)
        if self._settings.callback is not None:
            try:
                self._settings.callback(progress)
            except StopIteration:
                return Status.stopped
        return None

    def _limit(self, progress: Progress) -> Status | None:
        if progress.n_iter >= self._settings.max_iter:
            return Status.max_iter
        time_limit = self._settings.time_limit
        if time_limit is not None and progress.seconds >= time_limit:
            return Status.time_limit
        return None

    def _finish(self, search: Search, status: Status, history: list[Progress]) -> Result:
        result = Result(
            theta=search.best.theta,
            objective=search.best.objective,
            lower_bound=search.lower_bound,
            C=search.C,
            status=status,
            n_iter=len(history),
            history=tuple(history),
        )
        if self._settings.verbose:
            report.log_result(result)
        return result
