"""The method "auto": start with the one that should be faster, and hand over if it is not."""

import math
from collections.abc import Iterator
from functools import cached_property, partial
from typing import NamedTuple

from solver._base.arrays import Floats
from solver._optimize.bundle.method import Bundle
from solver._optimize.certificate import Certificate
from solver._optimize.loop import Step, Termination
from solver._optimize.regularizer import Regularizer
from solver._risk.oracle import SeleOracle
from solver._splitting.method import Splitting
from solver._splitting.shape import Shape

# How long each method will take: a rough model, from a problem's shape and hardness alone.
#
# Times are nanoseconds on one core of a 2020s server. Only their ratios matter. No clock is read,
# so that a solve takes the same steps every time. The benchmark's section `methods` shows how well
# the model chooses. Where it errs, the two methods are mostly close.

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


# With less freedom the risk is nearly smooth, and splitting won none of the problems measured.
LEAST_FREEDOM = 0.05
# Splitting must promise to save this many nanoseconds, since a first use compiles its kernels.
_LEAST_SAVING = 1.5e6
# A method hands over once it has spent this share of its budget, if at its present rate it still
# needs this multiple of it. The first budget is splitting's forecast, and later ones a multiple.
_SPENT_SHARE, _REMAINING_MULTIPLE, _OVERRUN = 0.5, 2.0, 2.0
# With fewer steps than these, the bundle's and splitting's rates say little.
_FEWEST_CALLS, _FEWEST_RUNS = 12, 3
# Splitting's second turn ends once a third of its steps, and at least these, do not halve the gap.
_LEAST_PATIENCE = 5


class Auto:
    """A `Method`. Whichever method takes over starts from the certificate's best point."""

    def __init__(
        self, oracle: SeleOracle, regularizer: Regularizer, shape: Shape, tol: float
    ) -> None:
        self._oracle, self._regularizer, self._shape, self._tol = oracle, regularizer, shape, tol
        self._has_split = False
        self._forecast: tuple[Certificate, Times, Times] | None = None

    def step_at(self, theta: Floats, certificate: Certificate) -> Step:
        method = self._splitting if self._prefers_splitting(certificate) else self._bundle
        return method.step_at(theta, certificate)

    def steps(self, certificate: Certificate, termination: Termination) -> Iterator[Step]:
        bundle, splitting = self._forecasts(certificate)
        price = splitting.total + _LEAST_SAVING
        calls = price / bundle.unit
        runs = price / (splitting.unit * self._shape.iterations_per_step)
        within = partial(_within_budget, certificate, termination)
        if not self._prefers_splitting(certificate):
            yield from within(self._bundle.steps(certificate, termination), calls, _FEWEST_CALLS)
        self._has_split = True
        iterations = self._splitting.steps(certificate, termination)
        yield from within(iterations, _OVERRUN * runs, _FEWEST_RUNS)
        # A few huge directions slow splitting down, and a few planes remove them.
        yield from within(
            self._bundle.steps(certificate, termination), _OVERRUN * calls, _FEWEST_CALLS
        )
        yield from _while_gaining(certificate, iterations)
        yield from self._bundle.steps(certificate, termination)

    @cached_property
    def _bundle(self) -> Bundle:
        return Bundle(self._oracle, self._regularizer)

    @cached_property
    def _splitting(self) -> Splitting:
        return Splitting(self._oracle, self._shape, self._tol)

    def _forecasts(self, certificate: Certificate) -> tuple[Times, Times]:
        """The bundle's and splitting's, made once for each C."""
        if self._forecast is None or self._forecast[0] is not certificate:
            hardness = self._shape.hardness(certificate.regularizer.C)
            curvature = self._oracle.curvature
            cost = 0.0 if curvature.delay else curvature.cost
            splitting = of_splitting(self._shape, hardness, self._tol)
            self._forecast = (
                certificate,
                of_bundle(self._shape, hardness, self._tol, cost),
                splitting._replace(setup=0.0) if self._has_split else splitting,
            )
        return self._forecast[1:]

    def _prefers_splitting(self, certificate: Certificate) -> bool:
        bundle, splitting = self._forecasts(certificate)
        return bundle.total - splitting.total > (0 if self._has_split else _LEAST_SAVING)


def _within_budget(
    certificate: Certificate,
    termination: Termination,
    steps: Iterator[Step],
    budget: float,
    fewest: int,
) -> Iterator[Step]:
    """Pause `steps` once much of a budget of them is spent, and far more would be needed."""
    gaps = []
    for step in steps:
        yield step
        gaps.append(certificate.objective - certificate.plane_bound)
        if len(gaps) >= max(fewest, _SPENT_SHARE * budget):
            left = _steps_left(gaps, termination.wanted_gap(certificate.objective))
            if left > _REMAINING_MULTIPLE * budget:
                return


def _while_gaining(certificate: Certificate, steps: Iterator[Step]) -> Iterator[Step]:
    gaps = []
    for step in steps:
        yield step
        gaps.append(certificate.objective - certificate.plane_bound)
        patience = max(_LEAST_PATIENCE, len(gaps) // 3)
        if len(gaps) > patience and not gaps[-1] <= gaps[-1 - patience] / 2:
            return


def _steps_left(gaps: list[float], wanted: float) -> float:
    """The steps that would bring the gap to `wanted`, at the rate of the later half so far."""
    span = len(gaps) // 2
    before, now = gaps[-1 - span], gaps[-1]
    if not 0 < now < before or wanted <= 0:
        return math.inf
    return span * math.log(now / wanted) / math.log1p((before - now) / now)
