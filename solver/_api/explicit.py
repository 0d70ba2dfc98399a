"""The objective with an explicit matrix and explicit pairs, in NumPy and in cvxpy.

`solve_reference` and the benchmark's opponents stand on it. It shares no numerics with `solve`.
"""

import math
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from solver._api.arguments import RegularizerArguments
from solver._base.arrays import Floats
from solver._base.labels import Codes
from solver._base.tables import as_matrix, is_dask, is_sparse, require_finite
from solver._optimize.user_model import BackEnd, Outcome, UserModel
from solver._risk.problem import Problem, RiskArguments

MOST_PAIRS = 1_000_000
# Larger blocks need fewer steps of Python, and more memory for their float64 copy.
_ENTRIES_PER_BLOCK = 2**20
# With fewer pairs than this for each row, cvxpy is faster without a variable for each score.
_FEW_PAIRS_PER_ROW = 4
# As in `solve`, a column that varies by less than this share of its size is constant.
_LEAST_VARIATION = 2.0**-46
# Putting weights exactly on their kinks and bounds may cost this share of the objective.
_PRICE_OF_EXACTNESS = 1e-9


class Pairs(NamedTuple):
    """The risk's terms `costs * max(0, 1 + s[other] - s[lossy])`."""

    lossy: Codes
    other: Codes
    costs: Floats

    def hinges(self, scores: Floats) -> Floats:
        return np.maximum(0.0, 1 + (scores[self.other] - scores[self.lossy]))

    def sums(self, duals: Floats, n_rows: int) -> tuple[Floats, Floats]:
        """How hard these multipliers push each row's score up, and down."""
        up, down = (np.bincount(rows, duals, n_rows) for rows in (self.lossy, self.other))
        return up.astype(np.float64), down.astype(np.float64)


class ExplicitProblem:
    """`ridge @ point**2 / 2 + l1 @ abs(point) + risk(scores(point))`, within `lower` and `upper`.

    A *point* is theta, except that with `standardize` its biases are those of centred columns.
    Arrays by row are in the rows' order, except `parts`, which has one entry for each of `counted`.
    """

    def __init__(self, data: Problem, C: float, options: RegularizerArguments) -> None:
        self.data, self.options = data, options
        self.n_rows, self._layout = len(data.losses), data.schema.layout
        weights = (
            np.ones(self.n_rows) if data.weights is None else data.weights / data.weights.max()
        )
        self.counted: Codes = np.flatnonzero(weights)
        self.parts: Codes = np.zeros(len(self.counted), np.intp)
        if data.part_codes is not None:
            self.parts = np.unique(data.part_codes[self.counted], return_inverse=True)[1]
        sizes = np.bincount(self.parts)
        self.n_parts, self.part_ends = len(sizes), sizes.cumsum()
        # A pair costs its lossy row's mass times the other row's share of their part.
        self.shares = weights.copy()
        self.shares[self.counted] /= np.bincount(self.parts, weights[self.counted])[self.parts]
        self.masses: Floats = self.shares * data.losses / self.n_parts
        self.n_pairs = int((sizes - 1)[self.parts[self.masses[self.counted] > 0]].sum())

        width = self._layout.width
        self._means, spreads = None, np.ones(width)
        if data.schema.is_standardized:
            self._means, spreads = self._moments(weights)
        penalty = 1.0 if options.penalty is None else options.penalty
        lower, upper = options.bounds or (np.full(width, -np.inf), np.full(width, np.inf))
        self.ridge = C * self._per_weight(penalty * spreads**2, 1.0)
        self.l1 = self._per_weight(spreads * (0.0 if options.l1 is None else options.l1), 0.0)
        self.lower, self.upper = self._per_weight(lower, -np.inf), self._per_weight(upper, np.inf)
        self.origin: Floats = np.clip(0.0, self.lower, self.upper)

    @classmethod
    def check(
        cls,
        C: float,
        penalty: Any = None,
        l1: Any = 0.0,
        bounds: Any = None,
        **data: Any,
    ) -> Self:
        """Take the arguments of `solve`. Dask features are downloaded, if they are few."""
        risk = RiskArguments(**data)
        if is_dask(risk.features):
            from solver._distributed.data import download_problem

            checked = download_problem(risk)
        else:
            checked = Problem.check(risk)
        require_finite(checked.matrix, checked.schema.names)
        given, schema = RegularizerArguments(penalty, l1, bounds), checked.schema
        return cls(checked, C, given.checked(schema.layout.width, schema.names))

    def _per_weight(self, per_column: Floats, bias: float) -> Floats:
        if self._layout.n_labels is None:
            return per_column
        blocks = np.tile(np.append(per_column, bias), self._layout.n_labels)
        return np.concatenate([per_column, blocks]) if self._layout.is_shared else blocks

    def blocks(self) -> Iterator[tuple[slice, Any]]:
        """Yield runs of rows with their features. Dask's chunks come here one at a time."""
        matrix, start = self.data.matrix, 0
        if is_dask(matrix):
            pieces = (as_matrix(chunk.compute()) for chunk in matrix.blocks.ravel() if chunk.size)
        else:
            step = max(1, _ENTRIES_PER_BLOCK * self.n_rows // max(1, matrix.size))
            pieces = (matrix[first : first + step] for first in range(0, self.n_rows, step))
        for piece in pieces:
            yield slice(start, start + piece.shape[0]), piece
            start += piece.shape[0]

    def _moments(self, weights: Floats) -> tuple[Floats, Floats]:
        """Each column's weighted mean and deviation. A constant column's deviation counts as 1."""
        anchor = np.zeros(self._layout.width)
        for rows, block in self.blocks():  # Sums are taken around the heaviest row.
            if rows.start <= (row := int(weights.argmax())) < rows.stop:
                anchor += _dense(block[[row - rows.start]])[0]
        sums = np.zeros((2, len(anchor)))
        for rows, block in self.blocks():
            moved = _shifted(block.astype(np.float64), anchor)
            sums += weights[rows] @ moved, weights[rows] @ (moved * moved)
        means, squares = sums / weights.sum()
        spreads = np.sqrt(np.maximum(squares - means**2, 0.0))
        return anchor + means, np.where(spreads > _LEAST_VARIATION * abs(anchor), spreads, 1.0)

    def theta(self, point: Floats) -> Floats:
        return point if self._bias_shift is None else point - self._bias_shift @ point

    def point(self, theta: Any) -> Any:
        """The inverse of `theta`, which also takes an expression of cvxpy."""
        return theta if self._bias_shift is None else theta + self._bias_shift @ theta

    @cached_property
    def _bias_shift(self) -> Any:
        """Maps theta to the product of each label's weights and the means, at that label's bias."""
        width, n_labels = self._layout.width, self._layout.n_labels
        if self._means is None or n_labels is None:
            return None
        block = sparse.vstack([sparse.csr_array((width, width + 1)), np.r_[self._means, 0.0][None]])
        own = sparse.block_diag([block] * n_labels)
        if not self._layout.is_shared:
            return sparse.csr_array(own)
        shared = sparse.vstack([sparse.csr_array(block)[:, :width]] * n_labels)
        return sparse.csr_array(
            sparse.bmat([[sparse.csr_array((width, width)), None], [shared, own]])
        )

    @cached_property
    def design(self) -> Any:
        """The matrix that maps a point to the scores, up to a common shift."""
        given, codes = self.data.matrix, self.data.label_codes
        # SciPy's `astype` sorts and merges entries in place, and these may be the caller's.
        matrix = (sparse.csr_array(given.copy()) if is_sparse(given) else given).astype(np.float64)
        if codes is None:
            return _centred(matrix, self.counted)
        own = matrix if self._means is None else _shifted(matrix, self._means)
        entries = sparse.hstack([sparse.csr_array(own), np.ones((self.n_rows, 1))], format="coo")
        length = self._layout.width + 1
        places = entries.row, entries.col + codes[entries.row].astype(np.intp) * length
        shape = self.n_rows, (self._layout.n_labels or 0) * length
        blocks = sparse.csr_array((entries.data, places), shape=shape)
        if not self._layout.is_shared:
            return blocks
        return sparse.hstack([sparse.csr_array(_centred(matrix, self.counted)), blocks], "csr")

    @cached_property
    def offset(self) -> Floats:
        given = self.data.offset
        return np.zeros(self.n_rows) if given is None else given - np.median(given[self.counted])

    @cached_property
    def variances(self) -> Floats:
        shares, design = self.shares / self.n_parts, self.design
        with np.errstate(all="ignore"):
            return np.asarray(np.maximum(shares @ (design * design) - (shares @ design) ** 2, 0.0))

    @cached_property
    def units(self) -> Floats:
        """The size of each weight. Back ends have absolute tolerances, and need numbers near 1."""
        with np.errstate(all="ignore"):
            softest = np.fmin(1.0, np.sqrt(self.ridge / self.masses.sum()))
            units = 1 / np.fmax(np.sqrt(self.variances), softest)
        units = np.where((units > 0) & (units < np.inf), units, 1.0)
        return units * max(1.0, float(abs(self.origin / units).max()))  # Bounds may force more.

    @cached_property
    def score_unit(self) -> float:
        return max(1.0, float(abs(self.design @ self.origin)[self.counted].max()))

    @cached_property
    def magnitude(self) -> float:
        """The size of the objective."""
        return float(self.masses.sum()) * self.score_unit + self.regularizer(self.origin) or 1.0

    def scores(self, point: Floats) -> Floats:
        return np.asarray(self.design @ point + self.offset)

    def regularizer(self, point: Floats) -> float:
        return float((self.ridge * point) @ point / 2 + self.l1 @ abs(point))

    def objective(self, point: Floats, pairs: Pairs) -> float:
        return self.regularizer(point) + float(pairs.costs @ pairs.hinges(self.scores(point)))

    def plane(self, up: Floats, down: Floats) -> tuple[Floats, float]:
        """The slope in the point and the intercept of the plane that these multipliers give."""
        return self.design.T @ (down - up), float(down.sum() + (down - up) @ self.offset)

    def minimum(self, slope: Floats) -> tuple[float, Floats]:
        """The least value of the regularizer plus `<slope, point>`, and where it is."""
        pull = -np.sign(slope) * np.maximum(abs(slope) - self.l1, 0.0)
        point = np.clip(pull / self.ridge, self.lower, self.upper)
        return self.regularizer(point) + float(slope @ point), point

    def pairs_among(self, rows: Codes, first: Codes, counts: Codes) -> Pairs:
        """Pair each of `rows` with `counts` of them in a run, from the position `first` on."""
        lossy = np.repeat(rows, counts)
        other = rows[np.arange(len(lossy)) - np.repeat(counts.cumsum() - counts - first, counts)]
        return Pairs(lossy, other, self.masses[lossy] * self.shares[other])

    def all_pairs(self) -> Pairs:
        """Every row with a loss, paired with every row of its part."""
        if self.n_pairs > MOST_PAIRS:
            raise ValueError(
                f"losses and parts give {self.n_pairs:,} pairs, but solve_reference takes at most "
                f"{MOST_PAIRS:,}. Use solve or solve_constrained, which form no pairs, or pass "
                "fewer rows."
            )
        order = np.argsort(self.parts, kind="stable")
        rows, parts, sizes = self.counted[order], self.parts[order], np.bincount(self.parts)
        counts = sizes[parts] * (self.masses[rows] > 0)
        return self.pairs_among(rows, (self.part_ends - sizes)[parts], counts)

    def in_cvxpy(self, unit: float, model: UserModel | None = None) -> tuple[Any, Any, list[Any]]:
        """A variable for the point in its `units`, the regularizer over `unit`, and constraints.

        Every node of an expression costs cvxpy time, so NumPy does all the arithmetic that it can.
        """
        import cvxpy as cp

        variable = cp.Variable(len(self.origin))
        ridge = sparse.diags_array(self.ridge * self.units**2 / (2 * unit), format="csc")
        cost = cp.QuadForm(variable, cp.psd_wrap(ridge))
        if len(kinked := np.flatnonzero(self.l1)):
            cost += (self.l1 * self.units / unit)[kinked] @ cp.abs(variable[kinked])
        constraints, reach = [], np.full(len(self.origin), np.inf)
        if model is not None:
            cost += model.regularizer / unit
            constraints += [variable == self.point(model.theta) / self.units, *model.constraints]
        elif np.isfinite([self.lower, self.upper]).any():
            # A weight beyond this reach would cost more than the whole objective at the origin.
            risk = self.masses.sum() * (1 + np.ptp(self.scores(self.origin)[self.counted]))
            with np.errstate(all="ignore"):
                reach = 2 * np.sqrt((self.regularizer(self.origin) + risk) / self.ridge)
        for sign, limits in ((-1, -self.lower), (1, self.upper)):
            if len(kept := np.flatnonzero(~(limits >= reach) | (limits == 0))):
                scaled = limits[kept] / self.units[kept]
                sizes = np.maximum(scaled, 1.0)  # A far limit must not dwarf the other numbers.
                constraints.append(cp.multiply(sign / sizes, variable[kept]) <= scaled / sizes)
        return variable, cost, constraints

    def solve_pairs(
        self,
        pairs: Pairs,
        back_end: BackEnd,
        slope: Floats | None = None,
        model: UserModel | None = None,
    ) -> tuple[Floats, Floats, Outcome]:
        """Minimize the regularizer, these pairs' terms and `<slope, point>`.

        Return the point and the pairs' multipliers, which lie between 0 and the costs.
        """
        import cvxpy as cp

        is_distinct, duals = pairs.lossy != pairs.other, pairs.costs.copy()
        lossy, other, costs = (values[is_distinct] for values in pairs)
        # Costs near 1 suit a quadratic program. A user's cones fare better with smaller numbers.
        unit = self.magnitude / max(len(costs) if model is None else math.sqrt(len(costs)), 1)
        variable, cost, constraints = self.in_cvxpy(unit, model)
        if slope is not None:
            cost += (slope * self.units / unit) @ variable
        if len(costs):
            design = self.design * (self.units / self.score_unit)
            design = design.tocsr() if is_sparse(design) else design
            if len(costs) < _FEW_PAIRS_PER_ROW * self.n_rows:
                differences = (design[other] - design[lossy]) @ variable
            else:  # A pair then has three entries, however wide the features are.
                scores = cp.Variable(self.n_rows)
                differences = scores[other] - scores[lossy]
                constraints.append(scores == design @ variable)
            margins = (1 + (self.offset[other] - self.offset[lossy])) / self.score_unit
            slacks = cp.Variable(len(costs))
            constraints += [hinges := slacks >= margins + differences, cp.NonNeg(slacks)]
            cost += (costs * self.score_unit / unit) @ slacks
        outcome = back_end.run(cp.Problem(cp.Minimize(cost), constraints), model)
        if len(costs):
            duals[is_distinct] = np.clip(hinges.dual_value * unit / self.score_unit, 0.0, costs)
        if model is not None:
            model.scale_multipliers(unit)
        point = variable.value * self.units if model is None else self.point(model.theta.value)
        return (
            np.clip(point, self.lower, self.upper),
            duals,
            outcome._replace(value=outcome.value * unit),
        )

    def solve(self, back_end: BackEnd) -> "Certified":
        """Solve with all pairs. Weak duality holds for any multipliers between 0 and the costs."""
        pairs = self.all_pairs()
        objective = partial(self.objective, pairs=pairs)
        if self._has_nothing_to_learn():
            duals = pairs.costs * (pairs.hinges(self.scores(self.origin)) > 0)
            value = objective(self.origin)
            return Certified(self.origin, value, value, *pairs.sums(duals, self.n_rows), Outcome())
        point, duals, outcome = self.solve_pairs(pairs, back_end)
        proofs = []  # After a rough solve, the pairs of a row with itself may prove more alone.
        for multipliers in (duals, pairs.costs * (pairs.lossy == pairs.other)):
            up, down = pairs.sums(multipliers, self.n_rows)
            slope, intercept = self.plane(up, down)
            least, dual_point = self.minimum(slope)
            proofs.append((np.nan_to_num(least + intercept, nan=-math.inf), dual_point, up, down))
        bound, _, up, down = max(proofs, key=lambda proof: proof[0])

        # Back ends only come near to zeros and bounds. Put a weight there if the duals say so.
        exact, most = proofs[0][1], objective(point) * (1 + _PRICE_OF_EXACTNESS)
        is_held = (exact == 0) & (self.l1 > 0) | (exact == self.lower) | (exact == self.upper)
        for reach in abs(point / self.units).max() * 10.0 ** -np.arange(-1, 10, 2):
            is_near = abs(point - exact) <= reach * self.units
            if objective(moved := np.where(is_held & is_near, exact, point)) <= most:
                point = moved
                break
        return Certified(point, objective(point), float(bound), up, down, outcome)

    def _has_nothing_to_learn(self) -> bool:
        """Whether the risk is least where the regularizer is."""
        if not self.n_pairs or not abs(self.design[self.counted]).sum():
            return True
        losses, of_part = self.data.losses[self.counted], np.zeros(self.n_parts)
        of_part[self.parts] = losses
        are_tied = not (self.offset[self.counted].any() or self.origin.any())
        return are_tied and bool((losses == of_part[self.parts]).all())


class Certified(NamedTuple):
    """A point with its objective, a lower bound, and the sums of the multipliers that prove it."""

    point: Floats
    objective: float
    lower_bound: float
    up: Floats
    down: Floats
    outcome: Outcome


def _dense(matrix: Any) -> Any:
    return matrix.toarray() if is_sparse(matrix) else matrix


def _shifted(matrix: Any, shift: Floats) -> Any:
    """Subtract `shift` from every row. A sparse matrix fills only the columns that move."""
    if not is_sparse(matrix):
        return matrix - shift
    ones = sparse.csr_array(np.ones((matrix.shape[0], 1)))
    return sparse.csr_array(matrix) - ones @ sparse.csr_array(shift[None])


def _centred(matrix: Any, counted: Codes) -> Any:
    """A common shift cancels in every pair, and a large one would cost the back end digits."""
    rows, shift = matrix[counted], np.zeros(matrix.shape[1])
    full = np.flatnonzero((rows != 0).sum(axis=0) == len(counted))  # Others have no large shift.
    middle = len(counted) // 2
    shift[full] = np.partition(_dense(rows[:, full]), middle, axis=0)[middle]
    return _shifted(matrix, shift)
