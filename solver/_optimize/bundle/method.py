"""The bundle method: every oracle call adds a plane, and their best mixture gives the bound."""

import math
from collections.abc import Iterator

import numpy as np

from solver._base.arrays import Floats
from solver._optimize.bundle.planes import Model, NonsmoothModel
from solver._optimize.bundle.projected import ProjectedQuasiNewton
from solver._optimize.bundle.trials import (
    QuasiNewton,
    Trials,
    damped_points,
    quasi_newton_points,
    textbook_points,
)
from solver._optimize.certificate import Certificate, CutPoint
from solver._optimize.loop import Step, Termination
from solver._optimize.oracle import Oracle, Plane
from solver._optimize.regularizer import NonsmoothRegularizer, Regularizer

# The inner problem is solved to this share of the gap; more accuracy would only cost pivots.
_INNER_TOLERANCE = 1e-3
# A point this many times higher than the best, and steeper than all planes, counts as an overflow.
_WALL = 1e6


class Bundle:
    """A `Method` that carries its planes and its curvature from one C to the next."""

    def __init__(self, oracle: Oracle, regularizer: Regularizer, *, textbook: bool = False) -> None:
        self._oracle, self._name = oracle, "textbook" if textbook else "bundle"
        self._model: Model
        self._quasi_newton: QuasiNewton
        if isinstance(regularizer, NonsmoothRegularizer):
            self._model = NonsmoothModel(regularizer)
            self._quasi_newton = ProjectedQuasiNewton(regularizer, oracle.curvature)
        else:
            self._model = Model(regularizer)
            self._quasi_newton = QuasiNewton(regularizer, oracle.curvature)
        self._gaps: list[float] = []  # To the planes' bound after each call.
        self._latest_plane: Plane | None = None
        self._own_best_plane: Plane | None = None

    def step_at(self, theta: Floats, certificate: Certificate) -> Step:
        self._follow(certificate)
        return self._cut_at(theta, certificate)[1]

    def steps(self, certificate: Certificate, termination: Termination) -> Iterator[Step]:
        self._follow(certificate)
        points = self._points(certificate, termination)
        theta = next(points)
        while np.isfinite(theta).all():
            point, step = self._cut_at(theta, certificate)
            yield step
            self._follow(certificate)
            theta = points.send(point)

    def _points(self, certificate: Certificate, termination: Termination) -> Trials:
        # Another method may have handed over, with a better plane or point than any of ours.
        plane, is_handed_over = certificate.plane, False
        if plane is not None and plane is not self._own_best_plane:
            self._model.planes.add(plane)
            self._gaps, is_handed_over = [], True
        start = certificate.best
        if not isinstance(start, CutPoint):
            start = yield start.theta
        if self._name == "textbook":
            yield from textbook_points(self._model, certificate)
        yield from quasi_newton_points(
            self._quasi_newton, start, self._gaps, termination, is_handed_over
        )
        yield from damped_points(self._model, certificate)

    def _follow(self, certificate: Certificate) -> None:
        """Take up a new C, or note the gap that the last call has left."""
        if certificate.plane is self._latest_plane:
            self._own_best_plane = self._latest_plane
        if self._model.regularizer is not certificate.regularizer:
            self._model.regularizer = certificate.regularizer
            self._quasi_newton.set_regularizer(certificate.regularizer)
            self._gaps = []
        elif len(self._model.planes):
            self._gaps.append(certificate.objective - certificate.plane_bound)

    def _cut_at(self, theta: Floats, certificate: Certificate) -> tuple[CutPoint, Step]:
        cut, planes = self._oracle.cut(theta), self._model.planes
        point = CutPoint(cut, certificate.regularizer)
        if not math.isfinite(point.objective) or self._is_far_up_a_wall(point, certificate):
            point.objective = math.inf
            return point, Step(None, None, len(planes), self._name)
        planes.add(self._oracle.plane(cut))
        best = point if point.objective < certificate.objective else certificate.best
        gap = min(best.magnitude, best.objective - certificate.plane_bound)
        plane = self._model.best_plane(best.magnitude, _INNER_TOLERANCE * max(gap, 0.0))
        self._latest_plane = plane
        return point, Step(point, plane, len(planes), self._name)

    def _is_far_up_a_wall(self, point: CutPoint, certificate: Certificate) -> bool:
        """Such a plane, as from an exponential, would drown the others in its rounding errors."""
        rise = point.objective - certificate.objective
        if not (rise > 0 and rise > _WALL * certificate.best.magnitude):
            return False
        steepest = self._model.planes.steepest(slice(None)).max()
        return bool(np.abs(point.cut.slope).max() > _WALL * steepest > 0)
