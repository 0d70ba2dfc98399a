"""The objective with explicit pairs and an explicit matrix. Shares no numerics with `solve`."""

from typing import Any

import numpy as np

from solver._api.arguments import RegularizerArguments
from solver._base.checks import Floats
from solver._base.labels import Codes
from solver._base.matrix import is_sparse, require_finite
from solver._risk.problem import Problem

MOST_PAIRS = 1_000_000


class ExplicitModel:
    """`sum(ridge theta^2 / 2 + l1 |theta|) + constant + costs @ max(0, margins + differences)`,
    for `lower <= theta <= upper`. A pair's difference is `s[other] - s[lossy]`, without offsets."""

    def __init__(self, problem: Problem, C: float, options: RegularizerArguments) -> None:
        self.pairs = pairs = _Pairs(problem)
        require_finite(problem.matrix, problem.schema.names)
        self.design = _design_matrix(problem)
        self.margins = np.ones(len(pairs.costs))
        if problem.offset is not None:
            self.margins += problem.offset[pairs.other] - problem.offset[pairs.lossy]
        lower, upper = options.bounds or (None, None)
        self.ridge = C * _per_weight(problem, options.penalty, 1.0)
        self.l1 = _per_weight(problem, options.l1, 0.0)
        self.lower = _per_weight(problem, lower, -np.inf)
        self.upper = _per_weight(problem, upper, np.inf)
        self.nearest_to_zero: Floats = np.clip(0.0, self.lower, self.upper)

    @property
    def has_nothing_to_learn(self) -> bool:
        """Whether the risk is least where the regularizer is."""
        pairs = self.pairs
        if not len(pairs.costs) or not self.design[pairs.counted].count_nonzero():
            return True
        are_tied = (self.margins == 1).all() and not self.nearest_to_zero.any()
        return bool(pairs.losses_are_equal and are_tied)

    def objective(self, theta: Floats) -> float:
        pairs, scores = self.pairs, self.design @ theta
        hinges = np.maximum(0.0, self.margins + (scores[pairs.other] - scores[pairs.lossy]))
        return float(self._regularizer(theta) + pairs.costs @ hinges + pairs.constant)

    def dual(self, duals: Floats) -> tuple[float, Floats]:
        """Return a lower bound, and the theta that minimizes the Lagrangian.

        Weak duality holds for any multipliers in the box, so they are clipped into it.
        """
        pairs, n_rows = self.pairs, self.design.shape[0]
        duals = np.clip(duals, 0.0, pairs.costs)
        pull = self.design.T @ (
            np.bincount(pairs.lossy, duals, n_rows) - np.bincount(pairs.other, duals, n_rows)
        )
        unbounded = np.sign(pull) * np.maximum(abs(pull) - self.l1, 0.0) / self.ridge
        theta = np.clip(unbounded, self.lower, self.upper)
        value = float(duals @ self.margins + self._regularizer(theta) - pull @ theta)
        return max(self._regularizer(self.nearest_to_zero), value) + pairs.constant, theta

    def _regularizer(self, theta: Floats) -> float:
        return float((self.ridge * theta) @ theta / 2 + self.l1 @ abs(theta))


class _Pairs:
    """Every row with a loss, paired with every other row of its part."""

    def __init__(self, problem: Problem) -> None:
        losses, n_rows = problem.losses, len(problem.losses)
        weights = np.ones(n_rows) if problem.weights is None else problem.weights
        part = np.zeros(n_rows, np.intp) if problem.part_codes is None else problem.part_codes
        counted = np.flatnonzero(weights)
        sizes = np.bincount(part[counted])
        n_pairs = int((sizes[part[counted[losses[counted] > 0]]] - 1).sum())
        if n_pairs > MOST_PAIRS:
            raise ValueError(
                f"losses and parts give {n_pairs:,} pairs, but solve_reference takes at most "
                f"{MOST_PAIRS:,}. Use solve, which forms no pairs, or pass fewer rows."
            )
        groups = np.split(counted[np.argsort(part[counted])], np.cumsum(sizes[sizes > 0])[:-1])
        shares = np.zeros(n_rows)
        lossy, other = [], []
        for rows in groups:
            shares[rows] = weights[rows] / weights[rows].sum()
            first, second = np.meshgrid(rows[losses[rows] > 0], rows, indexing="ij")
            lossy.append(first[first != second])
            other.append(second[first != second])
        self.lossy: Codes = np.concatenate(lossy)
        self.other: Codes = np.concatenate(other)
        self.costs: Floats = (losses * shares)[self.lossy] * shares[self.other] / len(groups)
        self.constant = float(losses @ shares**2 / len(groups))  # Each row paired with itself.
        self.counted = counted
        self.losses_are_equal = not any(np.ptp(losses[rows]) for rows in groups)


def _per_weight(problem: Problem, per_column: Floats | None, default: float) -> Floats:
    """One value for each column of the design matrix. Biases get the default."""
    layout = problem.schema.layout
    values = np.full(layout.width, default) if per_column is None else per_column
    if layout.n_labels is None:
        return values
    blocks = np.tile(np.append(values, default), layout.n_labels)
    return np.concatenate([values, blocks]) if layout.is_shared else blocks


def _design_matrix(problem: Problem) -> Any:
    """The sparse matrix that maps theta to the scores."""
    from scipy import sparse

    # SciPy's `astype` sorts and merges entries in place, and these may be the caller's.
    given = problem.matrix.copy() if is_sparse(problem.matrix) else problem.matrix
    matrix = sparse.csr_array(given.astype(np.float64))
    if problem.label_codes is None:
        return _centred(matrix, problem.weights)
    n_rows, width = matrix.shape
    entries = sparse.hstack([matrix, np.ones((n_rows, 1))], format="coo")
    columns = entries.col + problem.label_codes[entries.row] * (width + 1)
    shape = (n_rows, len(problem.schema.labels or ()) * (width + 1))
    blocks = sparse.csr_array((entries.data, (entries.row, columns)), shape=shape)
    if not problem.schema.layout.is_shared:
        return blocks
    return sparse.hstack([_centred(matrix, problem.weights), blocks], format="csr")


def _centred(matrix: Any, weights: Floats | None) -> Any:
    """A common shift cancels in every pair, and a large one would cost the back end digits."""
    from scipy import sparse

    counted = matrix if weights is None else matrix[np.flatnonzero(weights)]
    # A column that contains a zero has no large shift.
    full = np.flatnonzero((counted != 0).sum(axis=0) == counted.shape[0])
    shift = np.zeros((1, matrix.shape[1]))
    shift[0, full] = np.sort(counted[:, full].toarray(), axis=0)[counted.shape[0] // 2]
    return matrix - sparse.csr_array(np.ones((matrix.shape[0], 1))) @ sparse.csr_array(shift)
