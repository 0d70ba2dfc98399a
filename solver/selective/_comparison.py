"""Whether one score really ranks better than another.

The bootstrap resamples independent units, which are rows or groups. To stay fast on many rows, it
first pools the units into random bags, which are independent too, and neighbouring ranks into
bins. Each resample is then one matrix product. Small samples are not pooled at all.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from solver._base.arrays import (
    Floats,
    LabelsLike,
    Seed,
    VectorLike,
    as_generator,
    as_losses,
    as_number,
)
from solver._base.labels import Codes, encode_labels, label_to_json
from solver._base.lazy import computed_together
from solver.selective._curves import area_over_ties, aurc
from solver.selective._draws import shares_of_group
from solver.selective._ranking import allows_underflow, as_scores
from solver.selective._rule import exact_percent, table

# The time is proportional to each of these three. With fewer resamples or bags, an interval's ends
# would move by more than a few percent of its width from seed to seed.
_RESAMPLES = 2000
_MAX_BAGS = 1000
# A bin's rows count as tied. Bins are narrowest among the lowest scores, which weigh most.
_MAX_BINS = 400


class Difference(NamedTuple):
    """One AURC minus another, and the ends of its interval."""

    estimate: float
    low: float
    high: float


@dataclass(frozen=True)
class ScoreComparison:
    """What `compare_scores` found. ``str()`` gives it as a table.

    Parameters
    ----------
    aurc : dict
        Each score's area under the risk-coverage curve. Lower is better.
    differences : dict
        For each ordered pair of names ``(a, b)``, the named tuple ``(estimate, low, high)`` of
        a's AURC minus b's. If `high` is below 0, a is better by more than chance.
    confidence : float
        That of each interval on its own.
    """

    aurc: Mapping[Any, float]
    differences: Mapping[tuple[Any, Any], Difference]
    confidence: float

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as lists of records that strict JSON can hold."""
        return {
            "aurc": [{"score": label_to_json(k), "aurc": area} for k, area in self.aurc.items()],
            "differences": [
                {"score": label_to_json(a), "minus": label_to_json(b), **difference._asdict()}
                for (a, b), difference in self.differences.items()
            ],
            "confidence": self.confidence,
        }

    def __str__(self) -> str:
        best, *others = sorted(self.aurc, key=self.aurc.__getitem__)
        lines = [[str(best), f"{self.aurc[best]:.4g}", "", "", "lowest"]]
        for name in others:
            estimate, low, high = self.differences[name, best]
            figures = [f"{self.aurc[name]:.4g}", f"{estimate:+.3g}", f"{low:+.3g} to {high:+.3g}"]
            lines.append([str(name), *figures, "worse" if low > 0 else "not clearly worse"])
        interval = f"{exact_percent(self.confidence)} interval"
        return table(["score", "AURC", "difference", interval, ""], lines)


@allows_underflow
def compare_scores(
    scores: Mapping[Any, VectorLike],
    losses: VectorLike,
    *,
    groups: LabelsLike | None = None,
    confidence: float = 0.95,
    random_state: Seed = 0,
) -> ScoreComparison:
    """Return each score's AURC, and paired bootstrap intervals of the differences.

    The intervals are approximate, not guarantees: they need some tens of errors, and none of the
    scores may have been fitted on these rows.

    Parameters
    ----------
    scores : dict of array-like of shape (n,)
        The uncertainties of the same n predictions, by name.
    losses : array-like of shape (n,)
        The finite, non-negative loss of each prediction.
    groups : array-like of shape (n,), optional
        One label for each row, if rows are not independent. Whole groups are then resampled, and
        each counts equally in the AURC.
    confidence : float in (0, 1), default 0.95
        Of each interval.
    random_state : int, Generator, RandomState or None, default 0
        Draws the resamples.

    Returns
    -------
    ScoreComparison

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> doubt = rng.random(2000)
    >>> errors = rng.random(2000) < 0.5 * doubt**2
    >>> found = compare_scores({"doubt": doubt, "noise": rng.random(2000)}, errors)
    >>> found.differences["doubt", "noise"].high < 0
    True
    """
    confidence = as_number(confidence, "confidence", above=0, below=1)
    if not hasattr(scores, "items"):
        raise TypeError(f"scores must be a dict of named scores, got {type(scores).__name__}")
    if not (given := dict(scores.items())):
        raise ValueError("scores is empty, so there is nothing to compare")
    rows = computed_together(
        losses=losses,
        groups=groups,
        **{f"scores[{name!r}]": column for name, column in given.items()},
    )
    checked, groups = as_losses(rows.pop("losses")), rows.pop("groups")
    columns = {
        name: as_scores(rows[key], key, len(checked)) for name, key in zip(given, rows, strict=True)
    }
    units, weights = np.arange(len(checked)), None
    if groups is not None:
        units = encode_labels(groups, "groups", len(checked))[1]
        weights = shares_of_group(units)
    areas = {name: aurc(column, checked, sample_weight=weights) for name, column in columns.items()}
    bootstrap = _Bootstrap.of(units, random_state)
    shifts = {name: bootstrap.shifts(column, checked) for name, column in columns.items()}
    tail, differences = bootstrap.tail(confidence, checked), {}
    for a, b in itertools.combinations(columns, 2):
        estimate = areas[a] - areas[b]
        low, high = (estimate + np.quantile(shifts[a] - shifts[b], [tail, 1 - tail])).tolist()
        differences[a, b] = Difference(estimate, low, high)
        differences[b, a] = Difference(0 - estimate, 0 - high, 0 - low)
    return ScoreComparison(areas, differences, confidence)


@dataclass(frozen=True)
class _Bootstrap:
    #: Each row's bag, and its weight.
    bags: Codes
    weights: Floats
    #: How often each resample holds each bag. The first is the sample itself.
    counts: Floats

    @classmethod
    def of(cls, units: Codes, random_state: Seed) -> "_Bootstrap":
        rng, n_units = as_generator(random_state), int(units.max()) + 1
        if n_units < 2:
            raise ValueError("comparing scores takes at least two rows, in different groups")
        n_bags = min(n_units, _MAX_BAGS)
        counts = rng.multinomial(n_bags, np.full(n_bags, 1 / n_bags), _RESAMPLES)
        weights = shares_of_group(units) * (len(units) / n_units)
        bags = rng.permutation(n_units)[units] % n_bags
        return cls(bags, weights, np.vstack([np.ones(n_bags), counts]))

    def shifts(self, scores: Floats, losses: Floats) -> Floats:
        """Return how far each resample moves the AURC."""
        bins = _bins(scores)
        shape = (self.counts.shape[1], int(bins.max()) + 2)
        # Column 0 stays empty, for the cut that accepts nothing.
        cells = np.ravel_multi_index((self.bags, bins + 1), shape)
        masses, totals = (
            np.cumsum(self.counts @ np.bincount(cells, terms, math.prod(shape)).reshape(shape), 1)
            for terms in (self.weights, self.weights * losses)
        )
        areas = area_over_ties(masses, totals)
        return np.asarray(areas[1:] - areas[0])

    def tail(self, confidence: float, losses: Floats) -> float:
        """Return the share of resamples beyond each end, widened as Student's t does.

        The spread is learned from the bags that hold a loss, so its degrees of freedom are their
        effective number (Kish's), and not the number of all bags.
        """
        from scipy.special import ndtr, stdtrit

        held = np.bincount(self.bags, self.weights * losses / (losses.max() or 1.0))
        size = max(held.sum() ** 2 / ((held**2).sum() or 1.0), 2.0)
        student = stdtrit(size - 1, (1 - confidence) / 2)
        return float(ndtr(student * math.sqrt(size / (size - 1))))


def _bins(scores: Floats) -> Codes:
    """Number the rows' bins from 0 by rising score. Tied rows share one."""
    _, ties, sizes = np.unique(scores, return_inverse=True, return_counts=True)
    if len(sizes) <= _MAX_BINS:
        return ties
    middles = (np.cumsum(sizes) - sizes / 2) / len(scores)
    return (np.sqrt(middles) * _MAX_BINS).astype(np.intp)[ties]
