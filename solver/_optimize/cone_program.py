"""A user's cvxpy model as the regularizer: its minimum with cutting planes, and the proof of it.

cvxpy translates the model once, to

    minimize x'Px / 2 + c'x + offset    subject to    b - Ax in K,

where K is a product of cones and x holds theta among other variables. Each step only adds its
planes and its proximal term to these matrices.

No status or gap of a back end is believed. Its point counts if it is feasible, which is checked
here. Its multipliers z lie in the dual cone, so `z'(Ax - b) <= 0` wherever x is feasible, and the
bound is the least value of the objective plus that term, which is computed here too.
"""

import contextlib
import copy
import math
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import structural_rank
from scipy.sparse.linalg import splu

from solver._base.arrays import Floats
from solver._optimize.certificate import ROUNDING
from solver._optimize.user_model import BackEnd, Outcome, UserModel

# These come with cvxpy, and their answers have a documented form, which the checks rely on.
BACK_ENDS = ["CLARABEL", "OSQP", "SCS"]
# In the scaled program, a point must meet the constraints to this accuracy. Where nothing curves,
# multipliers may leave a slope of this many times the tolerance that we asked for.
_FEASIBLE, _STATIONARY = 2e-8, 100
# A slope counts as cancelled if it is at most this share of the terms that it is the sum of.
_CANCELLED = 1e-5
# A point must also meet the constraints to this accuracy in the user's own units.
_FEASIBLE_AS_GIVEN = 5e-7
# The ratio of pivots below which a matrix counts as singular.
_SINGULAR = 1e-10
# Where columns cancel to this share of their slopes, the back end may not see what is left.
_FAINT = 1e-7
# It does see this slope, in the weights' units. A model that holds the weights near gives way to it
# by less than this share of the risk.
_TILT, _MOST_GIVE = 1e-6, 1e-3
# Beside a flat plane with all but this much of the weight, the other planes' weights are noise.
_ALONE, _FLAT = 1e-7, 1e-15
# The bound allows for a minimizer this many times farther out than the back end's point. A longer
# reach makes it safer, and closes the gap later.
_REACH = 10.0
# If that move is worth a larger share of the objective, the point may be on its way to infinity.
_MOST_CHARGE = 1e-5
# Multipliers price a violation to first order. Constraints with no interior give twice as much.
_MARKUP = 4.0
# The back end sees no constraint that forces a larger number than this.
_FARTHEST = 1e3
# A point this many times larger than all of the model's constants is taken to be running away.
_RUNAWAY = 1e6


@dataclass(frozen=True)
class Answer:
    """A back end's point `x` and multipliers `z`, unscaled, and the weight of each plane.

    `excess` is what the point may have gained by its tiny violations of the constraints.
    """

    x: Floats
    z: Floats
    slope_sizes: Floats
    weights: Floats
    excess: float
    is_feasible: bool
    outcome: Outcome
    raw: Any

    @property
    def exists(self) -> bool:
        has_values = self.outcome.status in ("optimal", "optimal_inaccurate", "user_limit")
        return has_values and math.isfinite(self.excess + self.weights.sum())


class ConeProgram:
    """The model plus `ridge @ theta**2 / 2`, scaled so that its variables and value are near 1.

    `scale` is the size of the risk, and `curvatures` that of its second derivative in each weight.
    """

    def __init__(
        self, model: UserModel, back_end: BackEnd, ridge: Floats, curvatures: Floats, scale: float
    ) -> None:
        import cvxpy as cp

        self.model, self.back_end, self.ridge, self.scale = model, back_end, ridge, scale
        # A weight that the risk ignores is sized by the constraints, of which we know nothing.
        units = np.sqrt(scale / (ridge + np.where(curvatures > 0, curvatures, scale)))
        # cvxpy replaces variables that have attributes, so only a plain copy can be found again.
        twin = cp.Variable(len(units))
        constraints = [twin == model.theta, *model.constraints]
        self._problem = cp.Problem(cp.Minimize(model.regularizer), constraints)
        self._data, self._chain, self._inverse = back_end.translate(self._problem)
        first = self._data["param_prob"].var_id_to_col[twin.id]
        self._theta = np.arange(first, first + len(units))
        self._dims = dims = self._data["dims"]
        self._n_linear = dims.zero + dims.nonneg

        P, c, A, b = self._unscaled = _matrices(self._data)
        b[dims.zero : self._n_linear] = np.minimum(b[dims.zero : self._n_linear], 1e300)
        self._offset = float(self._inverse[-1]["offset"]) / scale
        if not all(np.isfinite(values).all() for values in (P.data, c, A.data, b, self._offset)):
            raise ValueError("The constraints or the regularizer hold NaN or infinity")
        # A linear row is a cone of its own. Exponential and power cones come last, as one.
        sizes = [*[1] * self._n_linear, *dims.soc, *(k * (k + 1) // 2 for k in dims.psd)]
        self._cone = np.repeat(np.arange(len(sizes) + 1), [*sizes, len(b) - sum(sizes)])
        self.set_units(units)
        constants = np.append(abs(self._b), np.delete(self._limits, self._copies))
        self._first_units, self._largest_constant = self._column_units, 1 + constants.max()

    def set_units(self, units: Floats) -> None:
        """Scale the program so that weights of these sizes are 1."""
        (P, c, A, b), dims, scale, self.units = self._unscaled, self._dims, self.scale, units
        self._row_units, self._column_units = self._equilibrate(A, b)
        columns = sparse.diags_array(self._column_units)
        self._A = sparse.coo_array(sparse.diags_array(1 / self._row_units) @ A @ columns)
        self._b, self._c = b / self._row_units, c * self._column_units / scale
        self._ridge = ridge = np.zeros(len(c))
        ridge[self._theta] = self.ridge * units**2 / scale
        self._P = sparse.coo_array(columns @ P @ columns / scale + sparse.diags_array(ridge))
        self._sizes = abs(self._A)
        self._sizes.eliminate_zeros()
        # If theta is one to one with some variables, those are the copies.
        self._links = np.unique(self._sizes.row[np.isin(self._sizes.col, self._theta)])
        links = self._A.tocsr()[self._links]
        copies = np.setdiff1d(links.indices, self._theta)
        self._copies, matrix = copies[:0], sparse.csc_matrix(links[:, copies].T)
        if len(copies) == len(units) == structural_rank(matrix.tocsr()):
            with contextlib.suppress(RuntimeError):  # It is exactly singular.
                self._link_factors = splu(matrix)
                pivots = abs(self._link_factors.U.diagonal())
                self._copies = copies if pivots.min() > _SINGULAR * pivots.max() else copies[:0]
        # How far out the finite constants of its constraints let each variable go.
        limits, self._limits = abs(self._b)[self._sizes.row] / self._sizes.data, np.zeros(len(c))
        np.maximum.at(self._limits, self._sizes.col, limits * (b[self._sizes.row] < 1e300))
        # Constraints may force a point so far out that a back end would call them infeasible.
        forced = np.append(abs(self._b[: dims.zero]), -self._b[dims.zero : self._n_linear])
        self._zoom = max(1.0, float(forced.max()) / _FARTHEST)

    def _largest_in_cone(self, values: Floats, rows: Any = slice(None)) -> Floats:
        largest = np.zeros(self._cone[-1] + 1)
        np.maximum.at(largest, self._cone[rows], values)
        return np.asarray(largest[self._cone])

    def _equilibrate(self, A: Any, b: Floats) -> tuple[Floats, Floats]:
        """Return a unit for each row and each column, spread from theta's through the constraints.

        Tolerances are absolute, so they mean something only in such units. A cone's rows share one.
        """
        entries = sparse.coo_array(abs(A))
        entries.eliminate_zeros()
        # A far limit, such as theta <= 1e12, is nothing to scale a variable by.
        constants = self._largest_in_cone(abs(b) * (np.arange(len(b)) >= self._n_linear))

        def row_units(columns: Floats) -> Floats:
            largest = self._largest_in_cone(entries.data * columns[entries.col], entries.row)
            return np.maximum(largest, constants * (largest > 0))

        columns = np.zeros(A.shape[1])
        columns[self._theta] = self.units
        while True:
            rows, steepest = row_units(columns)[entries.row], np.zeros(len(columns))
            np.maximum.at(steepest, entries.col, entries.data / np.where(rows > 0, rows, np.inf))
            if not (is_new := (columns == 0) & (steepest > 0)).any():
                break
            columns[is_new] = 1 / steepest[is_new]
        columns[columns == 0] = 1.0
        rows, inequalities = row_units(columns), slice(self._dims.zero, self._n_linear)
        rows[inequalities] = np.maximum(rows, b)[inequalities]
        return np.where(rows > 0, rows, 1.0), columns

    def solve(
        self,
        slopes: Floats,
        intercepts: Floats,
        metric: Any = None,
        centre: Floats | None = None,
        tolerance: float | None = None,
    ) -> Answer:
        """Minimize the model plus the highest plane, plus `|theta - centre|^2 / 2` in `metric`."""
        n_planes, size, split = len(intercepts), len(self._c), self._n_linear
        # One more variable is the height of the highest plane.
        shape = (size + 1, size + 1)
        P, c, A = self._P, np.append(self._c, 1.0), self._A
        P_parts, rows = [(P.data, P.row, P.col)], A.row + n_planes * (A.row >= split)
        if metric is not None and centre is not None:
            H, units = sparse.coo_array(metric), self.units
            values = H.data * units[H.row] * units[H.col] / self.scale
            P_parts.append((values, self._theta[H.row], self._theta[H.col]))
            c[self._theta] -= (metric @ centre) * units / self.scale
        scaled = np.c_[slopes * self.units / self.scale, -np.ones(n_planes)]
        steepness = abs(scaled).max(axis=1)
        planes = sparse.coo_array(scaled / steepness[:, None])
        columns = np.append(self._theta, size)[planes.col]
        A_parts = [(A.data, rows, A.col), (planes.data, planes.row + split, columns)]
        b = np.insert(self._b, split, -intercepts / self.scale / steepness) / self._zoom
        dims = copy.copy(self._dims)
        dims.nonneg += n_planes
        P, A = _assemble(P_parts, shape), _assemble(A_parts, (len(b), size + 1))
        data = self._data | {"dims": dims, "P": P * self._zoom}
        if "q" in data:
            data |= {"q": c, "A": A[: dims.zero], "b": b[: dims.zero]}
            data |= {"F": A[dims.zero :], "G": b[dims.zero :]}
        else:
            data |= {"c": c, "A": A, "b": b}
        back_end = replace(self.back_end, tolerance=tolerance or self.back_end.tolerance)
        return self._answer(back_end.solve(self._problem, self._chain, data), slopes, steepness)

    def _answer(self, raw: Any, slopes: Floats, steepness: Floats) -> Answer:
        n_planes = len(slopes)
        fields, zero, split = _fields(raw), self._dims.zero, self._n_linear
        own = np.r_[:split, split + n_planes : len(self._b) + n_planes]
        x = np.array(fields["x"], float)[:-1] * self._zoom
        z = np.array(fields[_dual_key(fields)], float)
        z[zero : split + n_planes] = np.maximum(z[zero : split + n_planes], 0.0)
        slack = self._b - self._A @ x
        violation = abs(slack)
        violation[zero:split] = -slack[zero:split]
        if split < len(slack):  # The back end's own slack lies in the cones.
            violation[split:] = abs(slack - np.array(fields["s"])[own] * self._zoom)[split:]
        terms = self._sizes @ abs(x)
        as_given = _FEASIBLE_AS_GIVEN * np.maximum(1 / self._row_units, terms)
        as_given[self._links] = np.inf  # These rows are ours.
        is_feasible = bool((violation <= np.minimum(_FEASIBLE * (1 + terms), as_given)).all())
        excess = _MARKUP * float(abs(z[own]) @ np.maximum(violation, 0.0)) * self.scale
        weights = z[split : split + n_planes] / steepness
        top = int(weights.argmax())
        if z[split + top] > 1 - _ALONE and abs(slopes[top] * self.units).max() < _FLAT * self.scale:
            weights[np.arange(n_planes) != top] = 0.0
        weights /= weights.sum()
        outcome = self.back_end.outcome(raw, self._chain.solver.invert(raw, self._inverse[-1]))
        x, z = x * self._column_units, z[own] / self._row_units * self.scale
        return Answer(x, z, abs(slopes), weights, excess, is_feasible, outcome, raw)

    def theta(self, answer: Answer) -> Floats:
        return answer.x[self._theta]

    def runs_away(self, answer: Answer) -> bool:
        return bool(abs(answer.x / self._first_units).max() > _RUNAWAY * self._largest_constant)

    def value(self, answer: Answer) -> float:
        """The model's objective at the answer's point, without any plane."""
        x = answer.x / self._column_units
        return float(x @ (self._P @ x) / 2 + self._c @ x + self._offset) * self.scale

    def bound(self, answer: Answer, slope: Floats, error: Floats | float) -> float:
        """A lower bound on the model plus `<slope, theta>`, for any slope within `error` of this.

        The Lagrangian is convex, so it lies above its tangent at x, whose slope would be zero
        after an exact solve. Where the ridge curves it, what is left of that slope has an exact
        price. Elsewhere it must be tiny, and is charged for a move far beyond x.
        """
        if not answer.exists:
            return -math.inf
        x, z = answer.x / self._column_units, answer.z * self._row_units / self.scale
        # A weight whose slope is within rounding of 0 in every plane is one that the risk ignores.
        counts = (answer.slope_sizes > error).any(axis=0) | (self.ridge > 0)
        of_planes, sizes = np.zeros((3, len(x))), answer.weights @ answer.slope_sizes
        of_planes[:, self._theta] = np.broadcast_arrays(slope, error, sizes)
        of_planes[:, self._theta] *= counts * self.units / self.scale
        linear, doubt = self._c + of_planes[0], of_planes[1]
        gradient, copies = self._P @ x + linear, self._copies
        if len(copies):  # The multipliers of `twin == theta` are free, and move theta's residual.
            z[self._links] -= self._link_factors.solve((gradient + z @ self._A)[copies])
        residual = abs(gradient + z @ self._A) + doubt
        residual[copies] = 0.0
        lagrangian = x @ (self._P @ x) / 2 + linear @ x + z @ (self._A @ x - self._b) + self._offset
        terms = of_planes[2] + abs(self._c) + abs(self._P) @ abs(x)
        terms += self._largest_in_cone(abs(z)) @ self._sizes
        with np.errstate(all="ignore"):
            reach = _REACH * (1 + abs(x))
            is_tiny = residual <= _STATIONARY * self.back_end.tolerance * (1 + terms)
            is_tiny &= residual * reach <= _MOST_CHARGE * (1 + abs(lagrangian))
            reach += np.where(residual <= _CANCELLED * terms, 0.0, self._long_reach(of_planes[2]))
            prices = np.where(is_tiny, residual * reach, np.inf)
            prices = np.where(self._ridge > 0, residual**2 / (2 * self._ridge), prices)
        bound = float(lagrangian - doubt @ abs(x) - prices[residual != 0].sum()) * self.scale
        return bound if math.isfinite(bound) else -math.inf

    def _long_reach(self, slope_sizes: Floats) -> Floats:
        """How far the minimizer may lie if the units are far too small, as after one outlier.

        A slope that the back end has not cancelled may be real, however small. A weight then goes
        until its ridge costs, or its slope has gained, many times the risk. Other variables, and
        weights that nothing holds, may follow any weight, or each other to any of their limits.
        """
        reach = _REACH / np.where(self._ridge > 0, np.sqrt(self._ridge), slope_sizes)
        is_held = np.isfinite(reach)
        limits = np.delete(self._limits, self._copies if is_held[self._theta].all() else [])
        return np.where(is_held, reach, np.append(reach[is_held], limits).max())

    def holds(
        self, direction: Floats, slopes: Floats, intercepts: Floats, theta: Floats, bound: float
    ) -> bool:
        """Whether these planes' bound survives a tilt about `theta` along `direction`, and back."""
        for tilt in (_TILT * direction, -_TILT * direction):
            heights = intercepts - tilt @ theta
            answer = self.solve(slopes + tilt, heights)
            tilted = self.bound(answer, answer.weights @ slopes + tilt, 0.0)
            if not tilted + answer.weights @ heights >= bound - _MOST_GIVE * self.scale:
                return False
        return True

    def require_distinct_columns(self, rows: Floats, error: Floats | float, *proof: Any) -> None:
        """Without a ridge, huge weights can gain by a difference too faint for `bound` to see.

        `rows` span the risk's slopes, and are exact to `error`. `proof` is as `holds` takes it.
        """
        sizes = np.sqrt(np.mean(rows**2, axis=0))
        shares = np.where(sizes > error, 1 / sizes, 0.0)
        _, values, axes = np.linalg.svd(rows * shares / len(rows) ** 0.5, full_matrices=False)
        rounding = abs(axes) @ (error * shares) + ROUNDING / 16 * values[0]
        faint = axes[(rounding < values) & (values < _FAINT)]
        tilt = np.random.default_rng(0).normal(size=len(faint)) @ faint
        if len(faint) and not self.holds(tilt * sizes, *proof):
            entries = np.flatnonzero(abs(tilt) > abs(tilt).max() / 100).tolist()
            raise ValueError(
                f"At C=0 there is no proof: the columns of theta's entries {entries[:20]} are "
                "dependent to 7 digits or more, but not exactly, so huge weights may gain by the "
                "rest. Drop one of them, limit their weights, or pass a C above 0."
            )

    def assign(self, point: Answer, multipliers: Answer) -> None:
        """Give the user's variables their values, and the constraints their `dual_value`."""
        fields = _fields(point.raw)
        fields["x"], fields[_dual_key(fields)] = point.x, multipliers.z
        raw = fields if isinstance(point.raw, dict) else SimpleNamespace(**fields)
        self._problem.unpack(self._chain.invert(raw, self._inverse))


def _fields(raw: Any) -> dict[str, Any]:
    if isinstance(raw, dict):
        return dict(raw)
    return {name: getattr(raw, name) for name in dir(raw) if not name.startswith("_")}


def _dual_key(fields: dict[str, Any]) -> str:
    return "z" if "z" in fields else "y"


def _matrices(data: dict[str, Any]) -> tuple[Any, Floats, Any, Floats]:
    """P, c, A and b. For OSQP, cvxpy keeps the equations and the inequalities apart."""
    if "q" in data:
        A = sparse.vstack([data["A"], data["F"]])
        return data["P"], data["q"], sparse.csr_array(A), np.append(data["b"], data["G"])
    P = data.get("P", sparse.csr_array((len(data["c"]),) * 2))
    return P, data["c"], sparse.csr_array(data["A"]), np.array(data["b"])


def _assemble(parts: list[tuple[Any, Any, Any]], shape: tuple[int, int]) -> Any:
    values, rows, columns = map(np.concatenate, zip(*parts, strict=True))
    return sparse.csc_matrix((values, (rows, columns)), shape=shape)
