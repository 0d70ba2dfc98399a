"""Which method solves a problem. Under "auto" a threshold picks who starts, and progress the rest.

Progress is measured against *work*, which is counted in entries of a pass over dense features. No
clock is read, so a solve takes the same steps every time.
"""

import math
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator
from copy import copy
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from solver._base.arrays import Floats
from solver._base.linalg import add_gram, dot, factorize
from solver._optimize.bundle.method import Bundle
from solver._optimize.certificate import Certificate
from solver._optimize.loop import STALL_STEPS, Method, Settings, Step, Termination
from solver._optimize.regularizer import NonsmoothRegularizer, Regularizer
from solver._risk.oracle import RankingOracle, SeleOracle

if TYPE_CHECKING:
    from solver._splitting.method import Splitting

# With fewer useful weights for each row than the second number, splitting never starts. Below the
# first, or with few weights, it won none of the problems measured, and only follows a stalled
# bundle. It needs several times the memory, so it does that on at most this many rows.
_LEAST_FREEDOM, _STARTING_FREEDOM, _MOST_ROWS = 0.05, 0.22, 1_000_000
# A short run of a method: its set-up, and this many oracle calls or iterations.
_SHORT_RUN = 30
# Up to this hardness, splitting needs no more iterations than that.
_EASY = 200
# A method is first tried once the other has spent this share of such a run, and at its recent rate
# needs this multiple of one. The multiple shrinks as it spends more, since its rate keeps falling.
_SPENT_SHARE, _NEEDED_MULTIPLE = 0.5, 1.5
# Rates fall as the gap closes, so a forecast from an earlier turn must be this many times better.
_HYSTERESIS = 1.3
# A turn lasts at least this many oracle calls, since fewer say little about the rate. It also
# lasts this share of all work so far, which bounds the cost of trying the slower method again.
_FEWEST_CALLS, _TURN_SHARE = 10, 0.125
# The bundle removes this many heavy rows or large directions with a few planes.
_FEW = 32
# An entry of a typical row counts as at most this many times the entry at this quantile.
_HUGE_ENTRY, _LARGE_QUANTILE = 3.0, 0.9
# The bundle's calls for each unit of hardness, if the weights can set every score. Below the second
# number, ever fewer rows reach a kink.
_CALLS_PER_HARDNESS, _FIRST_KINKS = 10, 12
# That count is rough, so it delays the bundle's first turn by at most this many calls.
_MOST_KINKS = 120
# With l1 or bounds, splitting's working set is taken to have at most this many columns.
_WORKING_COLUMNS = 512
# A stalled method is tried again once the other has brought the gap down to this share.
_REVIVAL = 0.5


def choose_method(oracle: RankingOracle, regularizer: Regularizer, settings: Settings) -> Method:
    """One method serves all of a path. `regularizer` is that of its largest C."""
    if settings.method in ("auto", "splitting"):
        if isinstance(oracle, SeleOracle) and oracle.features.is_in_memory:
            auto = Auto(oracle, regularizer, settings.tol)
            return auto if settings.method == "auto" else auto.splitting.method
        if settings.method == "splitting":
            raise ValueError("method='splitting' needs features in memory; on Dask, use 'bundle'")
    return Bundle(oracle, regularizer, textbook=settings.method == "textbook")


class Auto:
    """A `Method`. Both methods offer their steps to one certificate, but are judged apart."""

    def __init__(self, oracle: SeleOracle, regularizer: Regularizer, tol: float) -> None:
        self._n_rows, self._dimension = len(oracle.rows), regularizer.dimension
        self.splitting = _Splitting(oracle, regularizer, tol)
        self._bundle = _Bundle(oracle, regularizer, self.splitting)
        least = _STARTING_FREEDOM if self._dimension <= _FEW else _LEAST_FREEDOM
        self._is_tall = self._dimension < least * self._n_rows
        # A resumed bundle has lost its planes, while splitting's whole state is the duals.
        self._is_tall &= oracle.latest_duals is None or self._n_rows > _MOST_ROWS

    def step_at(self, theta: Floats, certificate: Certificate) -> Step:
        return self._order(certificate.regularizer.C)[0].method.step_at(theta, certificate)

    def steps(self, certificate: Certificate, termination: Termination) -> Iterator[Step]:
        """Each turn goes to the method that would finish first, and the other is tried again when
        the work has doubled. No turn ends if the other method could not finish much sooner."""
        running, waiting = self._order(certificate.regularizer.C)
        if self._is_tall:
            yield from _until_idle(running.method.steps(certificate, termination), termination)
            if self._n_rows > _MOST_ROWS:
                return
        running.begin(copy(certificate))
        waiting.begin(Certificate(certificate.oracle, certificate.regularizer, certificate.best))
        if self._is_tall:
            running.stall(certificate)
            running, waiting = waiting, running
        spent = 0.0
        while not _gap(certificate) >= running.stalled_at:
            steps, works, gaps = running.steps(certificate, termination), [spent], [math.inf]
            for step in _until_idle(steps, termination):
                yield step
                work, set_up = running.work_of(step)
                spent += work + set_up
                works.append(works[-1] + work)
                gaps.append(gap := _gap(running.own))
                # Set-up says nothing of the steps to come, and the first step is mostly that.
                if works[-1] - works[1] < max(running.shortest_turn, _TURN_SHARE * works[0]):
                    continue
                half = bisect_right(works, (works[1] + works[-1]) / 2) - 1
                rate = _fall(gaps[half], gap) / (works[-1] - works[half])
                needed = _fall(gap, termination.wanted_gap(certificate.objective))
                running.work_left = needed / rate if rate else math.inf
                is_stalled = _gap(certificate) >= waiting.stalled_at
                if not is_stalled and waiting.takes_over(running.work_left, spent):
                    break
            else:
                running.stall(certificate)
            running.due = 2 * spent
            running, waiting = waiting, running

    def _order(self, C: float) -> tuple["_Runner", "_Runner"]:
        """Who starts, and who waits."""
        bundle, splitting = self._bundle, self.splitting
        if self._is_tall or self._dimension < (least := _STARTING_FREEDOM * self._n_rows):
            return bundle, splitting
        affordable = max(1, (splitting.short_run(C) - bundle.set_up) / bundle.call - _FEWEST_CALLS)
        # The first hardness is cheaper to find, and the larger.
        is_hard = all(splitting.calls_for_kinks(C, few) > affordable for few in (0, _FEW))
        is_hard = is_hard and splitting.useful_share(C) * self._dimension >= least
        return (splitting, bundle) if is_hard else (bundle, splitting)


class _Runner(ABC):
    """A method, what its steps cost, and its record at the present C."""

    _steps: Iterator[Step] | None

    def __init__(self, oracle: SeleOracle, regularizer: Regularizer) -> None:
        self._oracle, self._features, self._regularizer = oracle, oracle.features, regularizer
        self._is_nonsmooth = isinstance(regularizer, NonsmoothRegularizer)
        self._counted = 0.0

    def begin(self, own: Certificate) -> None:
        self._C, self._steps = own.regularizer.C, None
        self.own = own
        """Takes in its own steps alone, so that its progress shows while it is behind."""
        self.work_left = math.inf
        """At the rate at which the gap's logarithm fell in the later half of its last turn."""
        self.due: float | None = None
        """The work of both methods at which it is tried again."""
        self.stalled_at = math.nan
        """Once it has stalled, the other method must bring the gap below this."""

    def stall(self, certificate: Certificate) -> None:
        self._steps, self.work_left, self.stalled_at = None, math.inf, _REVIVAL * _gap(certificate)

    def takes_over(self, others_left: float, spent: float) -> bool:
        if _HYSTERESIS * self.work_left < others_left:
            return others_left > self.shortest_turn
        work = self.short_run(self._C)
        if self.due is not None:
            return spent >= self.due and others_left > _NEEDED_MULTIPLE * work
        multiple = _NEEDED_MULTIPLE * min(1, work / spent)
        return spent >= _SPENT_SHARE * work and others_left > multiple * work

    def steps(self, certificate: Certificate, termination: Termination) -> Iterator[Step]:
        """Go on from its last turn, or after a stall from the other method's progress."""
        if self._steps is None:
            if not math.isnan(self.stalled_at):
                self.own = copy(certificate)
            self._steps = self._new_steps(certificate, termination)
        for step in self._steps:
            gap = _gap(self.own)
            self.own.offer(step.point, step.plane)
            if _gap(self.own) < gap - self.own.noise:  # It may be behind, but it is not idle.
                termination.idle_steps = 0
            yield step

    @cached_property
    @abstractmethod
    def method(self) -> Method: ...

    @abstractmethod
    def _new_steps(self, certificate: Certificate, termination: Termination) -> Iterator[Step]: ...

    @abstractmethod
    def work_of(self, step: Step) -> tuple[float, float]:
        """The work of the step that it has just taken, and apart from that, of any set-up in it."""

    @property
    @abstractmethod
    def set_up(self) -> float:
        """The work that it has yet to do before its first step."""

    @cached_property
    @abstractmethod
    def shortest_turn(self) -> float: ...

    @abstractmethod
    def short_run(self, C: float) -> float:
        """The work of a solve that goes well."""


class _Bundle(_Runner):
    def __init__(self, oracle: SeleOracle, regularizer: Regularizer, rival: "_Splitting") -> None:
        super().__init__(oracle, regularizer)
        self._rival = rival

    @cached_property
    def method(self) -> Method:
        return Bundle(self._oracle, self._regularizer)

    def _new_steps(self, certificate: Certificate, termination: Termination) -> Iterator[Step]:
        """It runs as it would alone. From splitting's points, which lie on kinks, quasi-Newton
        steps find no way."""
        return self.method.steps(self.own, termination)

    def work_of(self, step: Step) -> tuple[float, float]:
        before, self._counted = self._counted, self._oracle.curvature.n_measured
        return self._call(step.n_planes), (self._counted - before) * self._measuring

    @property
    def set_up(self) -> float:
        return 0.0 if self._counted else self._measuring

    @cached_property
    def shortest_turn(self) -> float:
        return _FEWEST_CALLS * self.call

    def short_run(self, C: float) -> float:
        kinks = min(_MOST_KINKS, self._rival.calls_for_kinks(C, _FEW))
        return self.set_up + (_SHORT_RUN + kinks) * self.call

    @cached_property
    def call(self) -> float:
        return self._call(_FEWEST_CALLS)

    @cached_property
    def _measuring(self) -> float:
        curvature = self._oracle.curvature
        return 0.0 if curvature.delay else curvature.cost * self._call(0)

    def _call(self, n_planes: int) -> float:
        """The two products, the sweep, Python's overhead, and the algebra of the planes."""
        oracle = 2 * self._features.n_entries + 40 * self._features.n_rows + 500_000
        planes = self._regularizer.dimension * (50 + 3 * n_planes) + 50 * n_planes**2
        return oracle + (3 * planes + 1_000_000 if self._is_nonsmooth else planes)


class _Splitting(_Runner):
    def __init__(self, oracle: SeleOracle, regularizer: Regularizer, tol: float) -> None:
        super().__init__(oracle, regularizer)
        self._renewed, self._tol = 0.0, tol

    @cached_property
    def hardness(self) -> Callable[[int], "_Hardness"]:
        return cache(partial(_hardness, self._oracle, self._regularizer))

    @cached_property
    def method(self) -> "Splitting":
        from solver._splitting.method import Splitting  # Most solves need not load it.
        from solver._splitting.nonsmooth import NonsmoothSplitting

        kind = NonsmoothSplitting if self._is_nonsmooth else Splitting
        return kind(self._oracle, self.hardness(0).total, self._tol)

    def _new_steps(self, certificate: Certificate, termination: Termination) -> Iterator[Step]:
        """It starts from the best point."""
        return self.method.steps(certificate, termination)

    def work_of(self, step: Step) -> tuple[float, float]:
        before, self._counted = self._counted, self.method.work
        renewing, self._renewed = self.method.renewal_work - self._renewed, self.method.renewal_work
        return self._counted - before - renewing, renewing

    @property
    def set_up(self) -> float:
        """The Gram matrices, which serve a whole path, and two factors of each."""
        if self._features.is_sparse:
            return 0.0
        counts, sides = self._counts, np.minimum(self._counts, self._width)
        grams = 0.0 if self._counted else dot(counts, self._width * (8 + sides / 12))
        return grams + dot(sides**2, 4 + sides / 15) + 200_000 * len(sides)

    @cached_property
    def shortest_turn(self) -> float:
        features, counts, width = self._features, self._counts, self._width
        fit = float(np.where(counts > width, (counts + width) * width, counts**2).sum())
        fit = 2 * features.n_entries if features.is_sparse else fit
        if self._is_nonsmooth:
            fit += features.n_entries / 4 + 100 * self._regularizer.dimension
        return _SHORT_RUN * (fit + 200 * (features.n_rows + self._oracle.rows.n_lossy) + 300_000)

    def short_run(self, C: float) -> float:
        """Its iterations grow like the fourth root of the hardness."""
        stretch = math.pow(max(1.0, self.hardness(0).total / C / _EASY), 0.25)
        return self.set_up + stretch * self.shortest_turn

    def calls_for_kinks(self, C: float, few: int) -> float:
        """The bundle needs about a call for each row that ends on a kink. Those are many if C is
        small, and if the weights can set a large share of the scores at will."""
        hardness = self.hardness(few).total / C
        return _CALLS_PER_HARDNESS * self._freedom**4 * hardness * min(1, hardness / _FIRST_KINKS)

    def useful_share(self, C: float) -> float:
        """The share of the columns that are not too small, beside C and the others, to matter."""
        hardness = self.hardness(_FEW)
        return float(np.mean(hardness.by_column >= min(_EASY / 2 * C, hardness.total / 10)))

    @cached_property
    def _freedom(self) -> float:
        """The share of the rows whose scores the weights can set at will."""
        layout = self._features.layout
        n_set = (
            np.minimum(self._counts, layout.block_shape[1]).sum() + layout.is_shared * layout.width
        )
        return min(1.0, float(n_set) / self._features.n_rows)

    @cached_property
    def _counts(self) -> Floats:
        """The rows of each label."""
        features = self._features
        counts = np.bincount(features.labels) if features.layout.has_labels else [features.n_rows]
        return np.asarray(counts, np.float64)

    @cached_property
    def _width(self) -> int:
        width = self._features.layout.block_shape[1]
        return min(width, _WORKING_COLUMNS) if self._is_nonsmooth else width


class _Hardness(NamedTuple):
    """How far a typical row's loss would move its own score at C = 1, if no kink stopped it."""

    total: float
    by_column: Floats | float = math.inf
    """What it would be if all columns were as large as each. Only dense features have it."""


@np.errstate(all="ignore")
def _hardness(oracle: SeleOracle, regularizer: Regularizer, few: int) -> _Hardness:
    """The `few` heaviest rows count like the next, and so many large directions not at all."""
    rows, features, layout = oracle.rows, oracle.features, oracle.features.layout
    if not rows.mean_loss:
        return _Hardness(0.0)
    shares = rows.weighted_losses * (rows.scale * rows.part_weight / rows.mean_loss)
    if heaviest := min(few, rows.n_lossy // 4):
        shares = np.minimum(shares, np.partition(shares, -heaviest)[-heaviest])
    n_labels, side = layout.block_shape[0], min(len(rows), layout.width)
    n_directions = min(max(few, side // 8), 8 * few, side // 4) // n_labels
    counted = np.arange(len(rows)) if rows.weights is None else np.flatnonzero(rows.weights)
    size = min(_FEW + n_directions, len(counted))
    sample = features.take(counted[np.arange(size) * len(counted) // size])
    columns = sample.indices if features.is_sparse else slice(layout.width)
    entries = (sample.data if features.is_sparse else sample) - features.typical_values[columns]
    if isinstance(penalty := regularizer.penalty, np.ndarray):
        entries /= np.sqrt(penalty[columns])
    by_column = math.inf if features.is_sparse else np.mean(entries**2, axis=0) * layout.width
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
    unit = rows.mean_loss * dot(shares, shares) * (1 + layout.is_shared)
    return _Hardness(unit * (squared_norm + layout.has_labels), unit * by_column)


def _until_idle(steps: Iterator[Step], termination: Termination) -> Iterator[Step]:
    """The loop would end the run after one more idle step."""
    termination.idle_steps = 0
    while termination.idle_steps < STALL_STEPS - 1 and (step := next(steps, None)):
        yield step


def _gap(certificate: Certificate) -> float:
    """To the planes' bound, which shows progress even while the risk's floor proves more."""
    return certificate.objective - certificate.plane_bound


def _fall(before: float, after: float) -> float:
    return math.log(before / after) if 0 < after < before else 0.0
