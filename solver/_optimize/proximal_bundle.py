"""The method for a user's cvxpy model: a proximal bundle method with a variable metric.

A trial point minimizes the model, plus the highest plane, plus its distance from the best point in
an estimate of the risk's Hessian. Without that distance the same problem gives the bound.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from solver._base.arrays import Floats
from solver._optimize.certificate import Certificate, Point
from solver._optimize.cone_program import Answer, ConeProgram
from solver._optimize.loop import Step, Termination
from solver._optimize.oracle import Cut, Hessian, Oracle, Plane, mixed_duals
from solver._optimize.regularizer import Regularizer
from solver._optimize.user_model import FAULTS

# The Hessian is measured again after these steps, while the point still moves far.
_STEPS_TO_MEASURE = (1, 3, 7)
# A back end takes the cube of this width to factor a full metric. Wider ones are diagonal.
_WIDEST_FULL = 400
# Added to the metric, in the weights' units, since collinear columns leave it singular.
_LEAST_CURVATURE = 1e-8
# Powell's damping: a step may lower the metric along itself to this share of what it was.
_DAMPING = 0.2
# The metric's weight stays above this, which is also the textbook's.
_LEAST_WEIGHT = 1e-6
# A weight that is this many times its unit gets a new one.
_OUTGROWN = 30.0
# More planes close the gap in fewer steps, and make each step slower.
_PLANES_PER_WEIGHT, _SPARE_PLANES, _MOST_PLANES = 3, 40, 400
# The method gives up after this many solves that were too inaccurate to help.
_MOST_FAILURES = 8
# A fall of this many times the first objective, which no plane limits, is taken as endless.
_ENDLESS_FALL = 1e4
# A smaller share of the objective is the back end's noise.
_NOISE = 1e-8


class ModelRegularizer(Regularizer):
    """The user's model. Its minimum under a plane is bounded with the latest `multipliers`, which
    hold for every plane, and are tight for the one that they were found with."""

    def __init__(self, C: float, program: ConeProgram) -> None:
        super().__init__(C, len(program.units))
        self.program, flat = program, np.zeros((1, self.dimension))
        with np.errstate(all="ignore"):
            self.multipliers = program.solve(flat, np.zeros(1))
            known = 0.0 if program.model.regularizer.is_nonneg() else -math.inf
            self.least = max(known, self.minimum(flat[0]))
        self.value_error = 100 * _NOISE * program.scale

    def value(self, theta: Floats) -> float:
        """Only a `Trial` knows the model's other variables, and that they are feasible."""
        return math.inf

    def minimum(self, slope: Floats, error: Floats | float = 0.0) -> float:
        return self.program.bound(self.multipliers, slope, error)


class ModelCertificate(Certificate):
    @property
    def noise(self) -> float:
        """No relative gap can be met where the minimum is 0, so the back end's accuracy must do."""
        assert isinstance(self.regularizer, ModelRegularizer)
        noise = _NOISE * self.regularizer.program.scale
        return noise if abs(self.objective) <= noise else super().noise


class Trial(Point):
    """The back end's answer, as the user's variables hold it, with the oracle's cut there."""

    def __init__(
        self, answer: Answer, program: ConeProgram, oracle: Oracle, box: Regularizer
    ) -> None:
        program.assign(answer, answer)
        self.answer, self.cut = answer, oracle.cut(box.project(program.model.theta.value))
        self.theta, self.risk = self.cut.theta, self.cut.value
        value = program.model.value + float(program.ridge @ self.theta**2 / 2)
        if not (math.isfinite(value) and program.model.is_in_domain):  # By a rounding error.
            value = program.value(answer)
        is_feasible = answer.is_feasible and not program.model.is_violated
        self.objective = self.risk + value if is_feasible else math.inf
        # A point that is too low because it is not quite feasible must not win.
        if answer.excess > _NOISE * self.magnitude:
            self.objective += answer.excess


class ProximalBundle:
    """A `Method` that starts from known `planes` and from a `centre`, which need not be feasible.

    `box` holds the bounds, to which trial points are clipped, so that they hold exactly.
    `tolerance` is the back end's for trial points.
    """

    def __init__(
        self,
        regularizer: ModelRegularizer,
        box: Regularizer,
        planes: list[Plane],
        centre: Cut,
        hessian: Hessian,
        *,
        tolerance: float,
        textbook: bool,
    ) -> None:
        self.regularizer, self._program, self._box = regularizer, regularizer.program, box
        self._planes, self._centre, self._is_textbook = planes, centre, textbook
        self._is_full = regularizer.dimension <= _WIDEST_FULL
        self._metric, self._weight = self._as_metric(hessian), _LEAST_WEIGHT if textbook else 1.0
        self._offers: list[tuple[Plane, Answer]] = []  # The best plane and the latest.
        self._tolerance, self._n_failures = tolerance, 0

    @np.errstate(all="ignore")
    def finish(self, certificate: Certificate) -> None:
        """Leave the best point in the user's variables, and its proof in the constraints."""
        best = certificate.best
        assert isinstance(best, Trial)
        # A logarithm or a root falls too slowly for the back end to show a direction without end.
        if certificate.lower_bound == -math.inf and self._program.runs_away(best.answer):
            raise ValueError(FAULTS["unbounded"])
        self._require_distinct_columns(certificate)
        proofs = (answer for plane, answer in self._offers if plane is certificate.plane)
        self._program.assign(best.answer, next(proofs, best.answer))

    def _require_distinct_columns(self, certificate: Certificate) -> None:
        """Slopes at random points span what the columns span."""
        program, oracle, size = self._program, certificate.oracle, self.regularizer.dimension
        least = oracle.floor + self.regularizer.least + _NOISE * program.scale
        if program.ridge.all() or certificate.lower_bound <= least:
            return
        rng = np.random.default_rng(0)
        proof = (*self._stacked(), certificate.best.theta, certificate.lower_bound)
        if not program.holds(rng.normal(size=size) * program.scale / program.units, *proof):
            points = rng.normal(size=(size + 8, size)) * program.units
            slopes = np.array([oracle.cut(point).slope for point in points])
            program.require_distinct_columns(slopes, oracle.slope_error, *proof)

    def step_at(self, theta: Floats, certificate: Certificate) -> Step:
        raise NotImplementedError("Only the back end's points are known to be feasible")

    def steps(self, certificate: Certificate, termination: Termination) -> Iterator[Step]:
        oracle, n_steps, endless = certificate.oracle, 0, -math.inf
        while self._n_failures < _MOST_FAILURES:
            answer = self._solve(self._weight * self._metric)
            trial = Trial(answer, self._program, oracle, self._box) if answer.exists else None
            if trial is None or trial.objective == math.inf:
                # Pushed too far, a back end loses feasibility. A shorter step is easier too.
                self._n_failures += self._tolerance == _NOISE
                self._tolerance, self._weight = min(10 * self._tolerance, _NOISE), 10 * self._weight
                if not n_steps:
                    self._check_start(answer)
                if trial is not None and answer.is_feasible:  # A near miss is a better start.
                    self._planes.append(oracle.plane(trial.cut))
                    self._centre = trial.cut
                elif trial is not None:  # The constraints may keep weights far below their units.
                    largest = max(1.0, abs(trial.theta).max())
                    self._program.set_units(np.minimum(self._program.units, largest))
                continue
            if not n_steps:
                endless = trial.objective - _ENDLESS_FALL * (trial.magnitude + self._program.scale)
            n_steps, before, expected = n_steps + 1, certificate.objective, self._model_at(answer)
            objective, mixtures = min(before, trial.objective), [self._mixture(answer)]
            wanted = termination.wanted_gap(objective) if n_steps > 1 else 0.0
            self._planes.append(oracle.plane(trial.cut))

            # The trial's multipliers give a weak bound for free. Ask for more once it could close.
            weights = np.append(answer.weights, 0.0)
            if n_steps == 1 or objective - expected <= wanted or objective < endless:
                proof = self._solve(None)
                if objective < endless and proof.outcome.status.startswith("unbounded"):
                    raise ValueError(FAULTS["unbounded"])
                if proof.exists:
                    answer, weights = proof, weights + proof.weights
                    mixtures.append(self._mixture(proof))
                    # If the planes are exact enough and the run goes on, the multipliers are not.
                    noise = _NOISE * (abs(objective) + self._program.scale)
                    self._n_failures += objective - self._model_at(proof) <= max(wanted, noise)
            self.regularizer.multipliers = answer
            self._offers.append((mixtures[-1], answer))
            yield Step(trial, mixtures[-1], len(self._planes), "bundle")

            self._offers = [offer for offer in self._offers if offer[0] is certificate.plane]
            self._make_room(weights, mixtures)
            if not self._is_textbook:
                self._learn(trial.cut, before - expected, before - trial.objective, wanted)
            if certificate.best is trial:
                self._centre = trial.cut
            if n_steps in _STEPS_TO_MEASURE and oracle.curvature is not None:
                self._metric = self._as_metric(oracle.curvature.measure(self._centre.theta))
            self._grow_units(self._centre.theta)

    def _grow_units(self, theta: Floats) -> None:
        """Outliers in a column inflate its curvature, though their pairs may soon be idle."""
        program = self._program
        growth = np.minimum(abs(theta), np.sqrt(program.scale / program.ridge)) / program.units
        if (growth > _OUTGROWN).any():
            growth[growth <= _OUTGROWN] = 1.0
            program.set_units(program.units * growth)
            self._metric /= np.outer(growth, growth) if self._is_full else growth**2

    def _check_start(self, failed: Answer) -> None:
        """A run needs one feasible point. Raise unless another try may find it.

        The model is blamed only where its solve without any plane agrees.
        """
        may_fall = self.regularizer.least == -math.inf
        blames = ("unbounded",) * may_fall + ("infeasible",) * (
            not self.regularizer.multipliers.exists
        )
        if may_fall and failed.exists and self._program.runs_away(failed):
            raise ValueError(FAULTS["unbounded"])
        if failed.outcome.status in blames or self._n_failures == _MOST_FAILURES:
            what = "found no feasible point (one within 1e-6 of every constraint), and ended"
            raise self._program.back_end.failure(failed.outcome, what, blames)

    def _stacked(self) -> tuple[Floats, Floats]:
        slopes = np.array([plane.slope for plane in self._planes])
        return slopes, np.array([plane.intercept for plane in self._planes])

    def _solve(self, metric: Floats | None) -> Answer:
        if metric is not None and not self._is_full:
            metric = sparse.diags_array(metric)
        tolerance = None if metric is None else self._tolerance
        return self._program.solve(*self._stacked(), metric, self._centre.theta, tolerance)

    def _model_at(self, answer: Answer) -> float:
        theta = self._program.theta(answer)
        slopes, intercepts = self._stacked()
        return self._program.value(answer) + float((slopes @ theta + intercepts).max())

    def _mixture(self, answer: Answer) -> Plane:
        """The weights are on the simplex, so this is a plane below the risk whatever they are."""
        *parts, duals = zip(*self._planes, strict=True)
        slope, intercept, error = (
            sum(weight * value for weight, value in zip(answer.weights, part, strict=True))
            for part in parts
        )
        return Plane(np.asarray(slope), float(intercept), error, mixed_duals(answer.weights, duals))

    def _make_room(self, weights: Floats, mixtures: list[Plane]) -> None:
        """Drop the lighter half of the planes. The mixtures keep what the last solves found."""
        most = min(_PLANES_PER_WEIGHT * self.regularizer.dimension + _SPARE_PLANES, _MOST_PLANES)
        if len(self._planes) >= most:
            weights[[0, 1, -1]] = math.inf  # The risk's floor, the plane at 0, and the newest.
            kept = np.sort(np.argsort(-weights)[: most // 2])
            self._planes = [self._planes[index] for index in kept] + mixtures

    def _learn(self, cut: Cut, promised: float, gained: float, wanted: float) -> None:
        """Update the metric by BFGS, and its weight by how the step went."""
        if promised < wanted / 2:  # Such short steps would no longer raise the bound.
            self._weight = max(self._weight / 3, _LEAST_WEIGHT)
        elif self._is_full:
            self._weight = min(2 * self._weight, 1.0)
        elif gained < -promised:
            self._weight *= 2
        elif gained > promised / 2:
            self._weight = max(self._weight / 2, _LEAST_WEIGHT)
        step, change = cut.theta - self._centre.theta, cut.slope - self._centre.slope
        if self._is_full and (product := step @ (pushed := self._metric @ step)) > 0:
            if step @ change < _DAMPING * product:
                share = (1 - _DAMPING) * product / (product - step @ change)
                change = share * change + (1 - share) * pushed
            self._metric += np.outer(change, change / (step @ change))
            self._metric -= np.outer(pushed, pushed / product)

    def _as_metric(self, hessian: Hessian) -> Floats:
        """A full matrix, or its diagonal. Without any loss, a Hessian is NaN."""
        least = _LEAST_CURVATURE * self._program.scale / self._program.units**2
        with np.errstate(all="ignore"):
            if not self._is_full:
                return np.nan_to_num(hessian.diagonal, posinf=0.0) + least
            columns = np.array([hessian.matvec(unit) for unit in np.eye(len(least))])
            return np.nan_to_num((columns + columns.T) / 2, posinf=0.0, neginf=0.0) + np.diag(least)
