"""How long each method will take: a rough model, from a problem's shape and hardness alone.

Times are nanoseconds on one core of a 2020s server. Only their ratios matter. No clock is read, so
that a solve takes the same steps every time. The benchmark's section `methods` shows how well the
model chooses. Where it errs, the two methods are mostly close.
"""

import math
from typing import NamedTuple

from solver._splitting.shape import Shape

# A product with one dense entry, and the same with a float32 copy or a Cholesky factor.
_PASS_NS, _COPY_NS, _FACTOR_ENTRY_NS = 0.6, 0.35, 0.9
# A multiply-add while a Gram matrix is formed, and while it is factored.
_GRAM_NS, _CHOLESKY_NS = 0.12, 0.15


class Times(NamedTuple):
    """`unit` is the time of one oracle call, or of one iteration."""

    setup: float
    unit: float
    n_units: float

    @property
    def total(self) -> float:
        return self.setup + self.n_units * self.unit


def of_bundle(shape: Shape, hardness: float, tol: float, curvature_cost: float) -> Times:
    """A smooth risk takes a few calls. Rows that end on a kink add the rest."""
    digits, freedom = _digits(tol), shape.freedom
    smooth = (4.5 + (2 + 6 * freedom) * math.log10(1 + hardness)) * digits
    kinks = 4 * (hardness * freedom**4) ** 0.7 * digits**2
    count = smooth + min(kinks, 8 * shape.rows.n_lossy)
    oracle = 3.5e5 + 25 * len(shape.rows) + 2 * _PASS_NS * shape.features.n_entries
    planes = shape.layout.dimension * (30 + 1.5 * count)
    if shape.is_kinked:  # Each change of face rebuilds the inner problem.
        planes = 3 * planes + 5e5
    # A short solve measures the curvature once, and a long one again.
    setup = curvature_cost * oracle * min(max(count / 6, 0.7), 2.0)
    return Times(setup, oracle + planes, count)


def of_splitting(shape: Shape, hardness: float, tol: float) -> Times:
    count = (1 + 7.5 * min(hardness, 3e4) ** 0.25) * _digits(tol) ** 2
    proximal_map = 9e4 + 60 * len(shape.rows) + 150 * shape.rows.n_lossy
    product = 2e4 + _PASS_NS * shape.features.n_entries
    check = 1e6 + 3 * product + 40 * shape.layout.dimension
    if shape.is_kinked:  # The copy of theta costs iterations, and two products in each.
        count *= 2
        proximal_map += 2 * product + 25 * shape.layout.dimension
    if not shape.has_blocks:
        n_products = 9 if shape.features.is_sparse else 25
        return Times(check + 35 * product, proximal_map + n_products * product, count)
    ranks, n_shared = shape.ranks, shape.n_shared
    grams = _GRAM_NS / 2 * shape.block_width * (ranks * shape.block_rows).sum()
    factoring = (_CHOLESKY_NS / 6 * ranks**3 + 4 * ranks**2 + 5e3).sum()
    factoring += 2 * _GRAM_NS * n_shared * ((n_shared + ranks) * shape.block_rows).sum()
    fit = _FACTOR_ENTRY_NS * (ranks**2).sum() + 2 * _COPY_NS * shape.tall_entries
    fit += 2 * _PASS_NS * n_shared * len(shape.rows)
    setup = check + 7 * product + 3e4 * len(ranks) + grams + factoring
    # Rho changes, and the blocks are factored anew, about once in thirty iterations.
    return Times(float(setup), float(proximal_map + fit + factoring / 30), count)


def _digits(tol: float) -> float:
    """The digits asked for, in units of the default's four."""
    return -math.log10(min(max(tol, 1e-12), 0.1)) / 4
