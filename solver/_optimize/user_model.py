"""A user's cvxpy model of theta, and the call of a back end. Importing it does not import cvxpy."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from solver._base.arrays import Floats

if TYPE_CHECKING:
    import cvxpy as cp

FAULTS = {
    "infeasible": "The model is infeasible: no theta satisfies the constraints and any bounds.",
    "unbounded": "The model is unbounded: the regularizer falls without limit, faster than the "
    "rest of the objective rises. Constrain the variables that it rewards.",
}
_MOST_VIOLATION = 1e-6
# The options that decide when a back end stops. Any other back end keeps its own.
_TOLERANCES = {
    "CLARABEL": ("tol_gap_abs", "tol_gap_rel", "tol_feas"),
    "OSQP": ("eps_abs", "eps_rel"),
    "SCS": ("eps_abs", "eps_rel"),
}
# By default back ends call a problem infeasible or unbounded once its answer is 1e4 to 1e8 times
# larger than its other numbers. And cvxpy would stop OSQP too soon for our tolerances.
_OPTIONS: dict[str, dict[str, Any]] = {
    "CLARABEL": {"tol_infeas_rel": 1e-14},
    "OSQP": {"eps_prim_inf": 1e-9, "eps_dual_inf": 1e-9, "max_iter": 200_000},
    "SCS": {"eps_infeas": 1e-11},
}


@dataclass(frozen=True)
class UserModel:
    """A convex regularizer and constraints, of `theta` and of any other variables."""

    theta: "cp.Expression"
    constraints: "list[cp.Constraint]"
    regularizer: "cp.Expression"

    @classmethod
    def check(cls, theta: Any, constraints: Any, regularizer: Any, dimension: int) -> Self:
        import cvxpy as cp

        if not isinstance(theta, cp.Expression):
            raise TypeError(
                f"theta must be a cvxpy Variable of shape ({dimension},), "
                f"got {type(theta).__name__}"
            )
        if theta.shape != (dimension,):
            raise ValueError(
                f"theta must have the shape ({dimension},), one entry for each weight and bias of "
                f"this score, got {theta.shape}"
            )
        if not (theta.is_affine() and theta.variables()) or theta.is_complex():
            raise ValueError("theta must be a real Variable, or an affine expression of Variables")
        model = cls(theta, _as_constraints(constraints), _as_regularizer(regularizer))
        whole = model._problem()
        for variable in whole.variables():
            if variable.attributes["boolean"] or variable.attributes["integer"]:
                raise ValueError(
                    f"The model has the integer or boolean variable {variable.name()}, so it is "
                    "not convex. Relax that variable to a range of real numbers."
                )
        for parameter in whole.parameters():
            if parameter.value is None:
                raise ValueError(f"The model's parameter {parameter.name()} has no value")
        return model

    @property
    def value(self) -> float:
        """The regularizer at the variables' values. cvxpy gives a few atoms' as an array."""
        return float(np.asarray(self.regularizer.value).item())

    @property
    def is_in_domain(self) -> bool:
        """Outside it, `value` may be anything: `x**2 / s` is far below 0 at `s = -1e-15`."""
        return all(np.all(part.violation() <= 0) for part in self.regularizer.domain)

    @property
    def is_violated(self) -> bool:
        """By the user's own measure, since large terms may cancel, and atoms magnify an error."""
        from cvxpy.constraints import PSD, SOC, Equality, Inequality, NonNeg, Zero

        # For other cones cvxpy would run a solver. Infinity is the edge of an atom's domain.
        kinds = Inequality, Equality, NonNeg, Zero, SOC, PSD
        measured = (np.max(c.violation()) for c in self.constraints if isinstance(c, kinds))
        return any(_MOST_VIOLATION < violation < np.inf for violation in measured)

    def including(self, l1: Floats, lower: Floats, upper: Floats) -> Self:
        """Add an l1 term and bounds, each with one number for every entry of theta."""
        import cvxpy as cp

        regularizer, constraints = self.regularizer, list(self.constraints)
        if len(kinked := np.flatnonzero(l1)):
            regularizer = regularizer + l1[kinked] @ cp.abs(self.theta[kinked])
        for sign, limits in ((-1, lower), (1, upper)):
            if len(limited := np.flatnonzero(np.isfinite(limits))):
                constraints.append(sign * self.theta[limited] <= sign * limits[limited])
        return replace(self, regularizer=regularizer, constraints=constraints)

    def scale_multipliers(self, factor: float) -> None:
        """Turn the constraints' `dual_value` into that of an objective this many times larger."""
        for dual in self._multipliers():
            if dual.value is not None:
                dual.save_value(factor * dual.value)

    @contextlib.contextmanager
    def restored_on_error(self) -> Iterator[None]:
        """Put back the values of the variables and of the multipliers if the block raises."""
        saved = [(leaf, leaf.value) for leaf in self._problem().variables() + self._multipliers()]
        try:
            yield
        except BaseException:
            for leaf, value in saved:
                leaf.save_value(value)
            raise

    def _multipliers(self) -> "list[cp.Variable]":
        return list({d.id: d for each in self.constraints for d in each.dual_variables}.values())

    def _problem(self) -> "cp.Problem":
        import cvxpy as cp

        return cp.Problem(cp.Minimize(self.regularizer + cp.sum(self.theta)), self.constraints)


def _as_constraints(constraints: Any) -> "list[cp.Constraint]":
    import cvxpy as cp

    if isinstance(constraints, cp.Constraint):
        constraints = [constraints]
    if not isinstance(constraints, Iterable | None):
        raise TypeError(
            f"constraints must be a list of cvxpy constraints, got {type(constraints).__name__}"
        )
    checked = [] if constraints is None else list(constraints)
    for index, constraint in enumerate(checked):
        if not isinstance(constraint, cp.Constraint):
            raise TypeError(
                f"constraints[{index}] must be a cvxpy constraint, got {type(constraint).__name__}"
            )
        if isinstance(constraint, cp.FiniteSet):
            raise ValueError(f"constraints[{index}] needs integer variables, so it is not convex")
        if not constraint.is_dcp():
            raise ValueError(f"constraints[{index}] is not DCP, so cvxpy cannot show it is convex")
    return checked


def _as_regularizer(regularizer: Any) -> "cp.Expression":
    import cvxpy as cp

    if regularizer is None or isinstance(regularizer, int | float):  # `sum([])` is the number 0.
        regularizer = cp.Constant(regularizer or 0.0)
    if not isinstance(regularizer, cp.Expression):
        raise TypeError(f"regularizer must be a cvxpy expression, got {type(regularizer).__name__}")
    if not regularizer.is_scalar() or regularizer.is_complex():
        raise ValueError(
            f"regularizer must be one real number, got the shape {regularizer.shape}; use cp.sum"
        )
    if not regularizer.is_convex():
        raise ValueError(
            f"regularizer must be convex by the DCP rules, but is {regularizer.curvature.lower()}"
        )
    return cp.sum(regularizer) if regularizer.shape else regularizer


class Outcome(NamedTuple):
    """How a back end's run ended: in cvxpy's words, in its own, and at which value."""

    status: str = "optimal"
    words: str = ""
    n_iter: int = 0
    is_at_limit: bool = False
    value: float = 0.0

    @property
    def advice(self) -> str:
        if self.is_at_limit:
            return "It stopped at its limit of iterations or time: raise that in solver_options."
        return "Standardize the features, change solver_options, or try another solver."


@dataclass(frozen=True)
class BackEnd:
    """One of cvxpy's solvers. We take the steps of `Problem.solve` one by one, since that would
    warn of inaccuracy, which our own bounds measure, and lose the reason for a failure."""

    name: str
    overrides: dict[str, Any]
    tolerance: float

    @classmethod
    def check(cls, solver: Any, options: Any, names: Iterable[str], tolerance: float) -> Self:
        """`options` override those that ask for `tolerance`."""
        if not isinstance(solver, str) or (name := solver.upper()) not in names:
            raise ValueError(f"solver must be one of {', '.join(names)}, got {solver!r}")
        if not isinstance(options, Mapping | None):
            raise TypeError(f"solver_options must be a dict, got {type(options).__name__}")
        return cls(name, dict(options or {}), tolerance)

    @property
    def options(self) -> dict[str, Any]:
        tolerances = dict.fromkeys(_TOLERANCES.get(self.name, ()), self.tolerance)
        return _OPTIONS.get(self.name, {}) | tolerances | self.overrides

    def run(
        self, problem: "cp.Problem", model: UserModel | None = None, *, is_repeated: bool = False
    ) -> Outcome:
        """Give the problem's variables and multipliers their values, or raise.

        Only a user's `model` in it can make it unbounded. A problem that
        `is_repeated` with other parameters keeps its translation, and starts warm.
        """
        data, chain, inverse = self.translate(problem, is_repeated)
        raw = self.solve(problem, chain, data, is_repeated)
        answer = chain.invert(raw, inverse)
        outcome = self.outcome(raw, answer)
        values = [*answer.primal_vars.values(), *answer.dual_vars.values()]
        if not (answer.primal_vars and all(np.isfinite(_numbers(v)).all() for v in values)):
            may_fall = model is not None and not model.regularizer.is_nonneg()
            raise self.failure(outcome, "failed", ("unbounded",) * may_fall)
        problem.unpack(answer)
        return outcome

    def translate(self, problem: "cp.Problem", is_repeated: bool = False) -> tuple[Any, Any, Any]:
        """Return the problem's data, its chain of reductions, and what inverts that."""
        with self._reporting():
            options = {"ignore_dpp": not is_repeated, "solver_opts": self.options}
            data, chain, inverse = problem.get_problem_data(self.name, **options)
        return data, chain, inverse

    def solve(self, problem: "cp.Problem", chain: Any, data: Any, is_warm: bool = False) -> Any:
        """Return the back end's own kind of answer."""
        # Clarabel gets stuck on one exponential cone program in ten, and rarely in both scalings.
        for retry in ({}, {"equilibrate_enable": False}):
            options = retry | self.options
            verbose = options.pop("verbose", False)
            with self._reporting():
                raw = chain.solve_via_data(problem, data, is_warm and not retry, verbose, options)
            if self.name != "CLARABEL" or self._words(raw) != "InsufficientProgress":
                break
        # OSQP and SCS catch Ctrl-C themselves, and cvxpy would call that a failure.
        if "interrupted" in self._words(raw):
            raise KeyboardInterrupt
        return raw

    def outcome(self, raw: Any, answer: Any) -> Outcome:
        """At their limit of iterations, back ends may also say "inaccurate" or "infeasible"."""
        words, n_iter = self._words(raw), int(answer.attr.get("num_iters") or 0)
        is_at_limit = answer.status != "optimal" and (
            answer.status == "user_limit"
            or n_iter == self.options.get("max_iter")
            or bool(re.search("max|time", words, re.IGNORECASE))
        )
        return Outcome(answer.status, words or answer.status, n_iter, is_at_limit, answer.opt_val)

    def failure(self, outcome: Outcome, what: str, blames: tuple[str, ...] = ()) -> Exception:
        """`blames` are those of `FAULTS` that the user's model can have caused."""
        if (
            fault := outcome.status.removesuffix("_inaccurate")
        ) in blames and not outcome.is_at_limit:
            return ValueError(FAULTS[fault])
        return RuntimeError(
            f"cvxpy's {self.name} {what} with the status {outcome.words!r}. {outcome.advice}"
        )

    def _words(self, raw: Any) -> str:
        if self.name == "SCS":
            return str(raw["info"]["status"])
        return str(getattr(raw.info if self.name == "OSQP" else raw, "status", ""))

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        import cvxpy as cp

        try:
            yield
        except cp.SolverError as error:
            raise RuntimeError(f"cvxpy's {self.name} failed: {error}") from error


def _numbers(value: Any) -> Any:
    """cvxpy gives a diagonal variable as a sparse matrix, and some cones' duals as a list."""
    if isinstance(value, list):
        return np.concatenate([np.ravel(part) for part in value])
    return value.data if hasattr(value, "toarray") else value
