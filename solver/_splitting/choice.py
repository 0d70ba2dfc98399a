"""Which method solves a problem. Under "auto" a threshold picks who starts, and progress the rest.

Progress is measured against *work*, which is counted in entries of a pass over dense features. No
clock is read, so a solve takes the same steps every time.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from solver._base.arrays import Floats
from solver._base.linalg import add_gram, factorize
from solver._optimize.bundle.method import Bundle
from solver._optimize.certificate import Certificate
from solver._optimize.loop import STALL_STEPS, Method, Settings, Step, Termination
from solver._optimize.oracle import dot
from solver._optimize.regularizer import NonsmoothRegularizer, Regularizer
from solver._risk.oracle import RankingOracle, SeleOracle

if TYPE_CHECKING:
    from solver._splitting.method import Splitting

# With fewer weights than this for each row the risk is nearly smooth, and splitting won none of the
# problems measured. It then only takes over from a stalled bundle, and only on this many rows,
# since it needs several times the memory.
_LEAST_FREEDOM, _MOST_ROWS = 0.05, 1_000_000
# A short run of a method: its set-up, and this many oracle calls or iterations.
_SHORT_RUN = 30
# A method is first tried once the other has spent this share of such a run, and at its recent rate
# needs this multiple of one.
_SPENT_SHARE, _NEEDED_MULTIPLE = 0.5, 1.5
# A turn lasts at least this many oracle calls, since fewer say little about the rate. It also
# lasts this share of all work so far, which bounds the cost of trying the slower method again.
_FEWEST_CALLS, _TURN_SHARE = 10, 0.125
# The bundle removes this many heavy rows or large directions with a few planes.
_FEW = 32
# An entry of a typical row counts as at most this many times the entry at this quantile.
_HUGE_ENTRY, _LARGE_QUANTILE = 3.0, 0.9
# The bundle's calls for each unit of hardness, if the weights can set every score.
_CALLS_PER_HARDNESS = 10
# A stalled method is tried again once the other has brought the gap down to this share.
_REVIVAL = 0.5


def choose_method(oracle: RankingOracle, regularizer: Regularizer, settings: Settings) -> Method:
    """One method serves all of a path. `regularizer` is that of its largest C."""
    if settings.method in ("auto", "splitting"):
        if isinstance(oracle, SeleOracle) and oracle.features.is_in_memory:
            auto = Auto(oracle, regularizer)
            return auto if settings.method == "auto" else auto.splitting
        if settings.method == "splitting":
            raise ValueError("method='splitting' needs features in memory; on Dask, use 'bundle'")
    return Bundle(oracle, regularizer, textbook=settings.method == "textbook")


@dataclass
class _Runner:
    """One method's record at one C."""

    steps: Callable[[], Iterator[Step]]
    work_of: Callable[[Step], float]
    short_run: float
    shortest_turn: float
    rate: float | None = None
    """How fast the logarithm of the gap fell with the work, in the later half of its last turn."""
    due: float = 0.0
    """The work of both methods at which it is tried again."""
    stalled_at: float = field(default=math.nan)
    """The gap at which it stalled. Only the other method's progress revives it."""


class Auto:
    """A `Method`. Both methods offer their steps to one certificate, so they share all progress."""

    def __init__(self, oracle: SeleOracle, regularizer: Regularizer) -> None:
        self._oracle, self._features, self._regularizer = oracle, oracle.features, regularizer
        self._is_tall = regularizer.dimension < _LEAST_FREEDOM * len(oracle.rows)
        # A resumed bundle has lost its planes, while splitting's whole state is the duals.
        self._is_tall &= oracle.latest_duals is None or len(oracle.rows) > _MOST_ROWS
        self._is_nonsmooth = isinstance(regularizer, NonsmoothRegularizer)
        self._counted = {"measures": 0, "splitting": 0.0}
        self._starters: dict[float, bool] = {}

    def step_at(self, theta: Floats, certificate: Certificate) -> Step:
        method = self.splitting if self._splits_first(certificate) else self._bundle
        return method.step_at(theta, certificate)

    def steps(self, certificate: Certificate, termination: Termination) -> Iterator[Step]:
        if self._is_tall:
            for step in self._bundle.steps(certificate, termination):
                yield step
                if termination.idle_steps >= STALL_STEPS - 1:
                    break
            if self._features.n_rows > _MOST_ROWS:
                return
        iterations: list[Iterator[Step]] = []

        def iterate() -> Iterator[
            Step
        ]:  # Splitting resumes; the bundle starts from the best point.
            iterations[:] = iterations or [self.splitting.steps(certificate, termination)]
            return iterations[0]

        call, iterations_work = self._call_work(_SHORT_RUN // 2), self._iterations_work
        running = _Runner(
            lambda: self._bundle.steps(certificate, termination),
            self._count_bundle,
            (_SHORT_RUN + self._oracle.curvature.cost) * call,
            _FEWEST_CALLS * call,
        )
        waiting = _Runner(iterate, self._count_splitting, self._splitting_run, iterations_work)
        if self._is_tall:
            running.stalled_at = _gap(certificate)
        if self._is_tall or self._splits_first(certificate):
            running, waiting = waiting, running
        yield from _take_turns(running, waiting, certificate, termination)

    @cached_property
    def splitting(self) -> "Splitting":
        from solver._splitting.method import Splitting  # Most solves need not load it.
        from solver._splitting.nonsmooth import NonsmoothSplitting

        kind = NonsmoothSplitting if self._is_nonsmooth else Splitting
        return kind(self._oracle, self._hardness(0))

    @cached_property
    def _bundle(self) -> Bundle:
        return Bundle(self._oracle, self._regularizer)

    def _splits_first(self, certificate: Certificate) -> bool:
        """The bundle needs about a call for each row that ends on a kink. Those are many if C is
        small and the weights can set a large share of the scores at will."""
        C = certificate.regularizer.C
        if not self._is_tall and C not in self._starters:
            curvature, n_rows = self._oracle.curvature, self._features.n_rows
            spare = self._splitting_run / self._call_work(_FEWEST_CALLS) - _FEWEST_CALLS / 2
            spare -= 0 if curvature.delay else curvature.cost
            n_shared = self._features.layout.is_shared * self._features.width
            freedom = min(1.0, (self._sides.sum() + n_shared) / n_rows)
            # The first of these is cheaper to find, and never smaller.
            self._starters[C] = all(
                _CALLS_PER_HARDNESS * freedom**4 * self._hardness(few) / C > max(spare, 1)
                for few in (0, _FEW)
            )
        return self._starters.get(C, False)

    def _call_work(self, n_planes: int) -> float:
        """The two products, the sweep, Python's overhead, and the planes' algebra."""
        oracle = 2 * self._features.n_entries + 40 * self._features.n_rows + 500_000
        planes = self._regularizer.dimension * (50 + 3 * n_planes) + 10 * n_planes**2
        return oracle + (3 * planes + 1_000_000 if self._is_nonsmooth else planes)

    def _count_bundle(self, step: Step) -> float:
        curvature = self._oracle.curvature
        before, self._counted["measures"] = self._counted["measures"], curvature.n_measured
        measuring = (curvature.n_measured - before) * curvature.cost * self._call_work(0)
        return self._call_work(step.n_planes) + (0 if curvature.delay else measuring)

    def _count_splitting(self, _: Step) -> float:
        before, self._counted["splitting"] = self._counted["splitting"], self.splitting.work
        return self.splitting.work - before

    @property
    def _splitting_run(self) -> float:
        """Its Gram matrices, unless it has them, two factors of each, and its iterations."""
        if self._features.is_sparse:
            return self._iterations_work
        sides, width = self._sides, self._features.layout.block_shape[1]
        grams = 0 if self._counted["splitting"] else dot(self._counts, width * (8 + sides / 12))
        return grams + dot(sides**2, 4 + sides / 15) + 2e5 * len(sides) + self._iterations_work

    @cached_property
    def _iterations_work(self) -> float:
        features, sides = self._features, self._sides
        if features.is_sparse:
            fit = 2.0 * features.n_entries
        else:
            fit = dot(sides, np.where(self._counts > sides, 2 * self._counts + sides, sides))
        fit += self._is_nonsmooth * (features.n_entries + 100 * self._regularizer.dimension)
        return _SHORT_RUN * (fit + 200 * (features.n_rows + self._oracle.rows.n_lossy) + 300_000)

    @cached_property
    def _counts(self) -> Floats:
        """The rows of each label."""
        features = self._features
        counts = np.bincount(features.labels) if features.layout.has_labels else [features.n_rows]
        return np.asarray(counts, np.float64)

    @cached_property
    def _sides(self) -> Floats:
        return np.minimum(self._counts, self._features.layout.block_shape[1])

    @np.errstate(all="ignore")
    def _hardness(self, few: int) -> float:
        """How far a typical row's loss would move its own score at C = 1, if no kink stopped it.

        The `few` heaviest rows count like the next, and so many large directions not at all.
        """
        rows, features, layout = self._oracle.rows, self._features, self._features.layout
        if not rows.mean_loss:
            return 0.0
        shares = rows.weighted_losses * (rows.scale * rows.part_weight / rows.mean_loss)
        if heaviest := min(few, rows.n_lossy // 4):
            shares = np.minimum(shares, np.partition(shares, -heaviest)[-heaviest])
        side = int(self._sides.max())
        n_directions = min(max(few, side // 8), 8 * few, side // 4) // len(self._sides)
        counted = np.arange(len(rows)) if rows.weights is None else np.flatnonzero(rows.weights)
        size = min(_FEW + n_directions, len(counted))
        sample = features.take(counted[np.arange(size) * len(counted) // size])
        columns = sample.indices if features.is_sparse else slice(layout.width)
        entries = (sample.data if features.is_sparse else sample) - features.typical_values[columns]
        if isinstance(penalty := self._regularizer.penalty, np.ndarray):
            entries /= np.sqrt(penalty[columns])
        if 0 < n_directions < size and not features.is_sparse:
            # The pivots are each row's distance from the span of the rows before it.
            factor = np.zeros((size, size))
            add_gram(entries, factor)
            np.fill_diagonal(factor, factor.diagonal() * (1 + 1e-9) + 1e-300)
            factorize(factor)
            squared_norm = float((factor.diagonal()[n_directions:] ** 2).mean())
        else:
            entries = np.abs(entries[entries != 0])
            if len(entries):  # A few huge columns are only a few directions.
                rank = int(_LARGE_QUANTILE * len(entries))
                entries = np.minimum(entries, _HUGE_ENTRY * np.partition(entries, rank)[rank])
            squared_norm = dot(entries, entries) / size
        squared_norm = (squared_norm + layout.has_labels) * (1 + layout.is_shared)
        return rows.mean_loss * dot(shares, shares) * squared_norm


def _take_turns(
    running: _Runner, waiting: _Runner, certificate: Certificate, termination: Termination
) -> Iterator[Step]:
    """Give each turn to the method with the better rate; try the other at doubling intervals."""
    spent, waiting.due = 0.0, _SPENT_SHARE * waiting.short_run
    while not _gap(certificate) >= running.stalled_at:
        works, gaps, termination.idle_steps = [spent], [_gap(certificate)], 0
        steps, is_stalled = running.steps(), True
        while termination.idle_steps < STALL_STEPS - 1 and (step := next(steps, None)):
            yield step
            spent += running.work_of(step)
            works.append(spent)
            gaps.append(gap := _gap(certificate))
            # The first step's work is mostly set-up, which says nothing about the steps to come.
            if spent - works[1] < max(running.shortest_turn, _TURN_SHARE * works[0]):
                continue
            half = bisect_right(works, (works[1] + spent) / 2) - 1
            running.rate = rate = _fall(gaps[half], gap) / (spent - works[half])
            wanted = _fall(gap, termination.wanted_gap(certificate.objective))
            if gap >= waiting.stalled_at or wanted <= rate * _NEEDED_MULTIPLE * waiting.short_run:
                continue
            if spent >= waiting.due or (waiting.rate or 0.0) > rate:
                is_stalled = False
                break
        if is_stalled:
            running.rate, running.stalled_at = 0.0, _gap(certificate) * _REVIVAL
        running.due, running.short_run = (
            2 * spent,
            min(running.short_run, 3 * running.shortest_turn),
        )
        running, waiting = waiting, running


def _gap(certificate: Certificate) -> float:
    """To the planes' bound, which shows progress even while the risk's floor proves more."""
    return certificate.objective - certificate.plane_bound


def _fall(before: float, after: float) -> float:
    return math.log(before / after) if 0 < after < before else 0.0
