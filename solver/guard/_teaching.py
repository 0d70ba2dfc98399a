"""Fitting the scores. Each function is handed only the rows that it may learn from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from solver._base.arrays import Floats
from solver._base.labels import Codes, encode_labels
from solver._learning.choosing_c import RankingRows, fit_at_C
from solver._learning.neighbours import store
from solver.guard._features import Encoding
from solver.guard._log import Log
from solver.guard._scores import (
    FIRST_VOTE_WEIGHT,
    Learned,
    Reference,
    Scaling,
    Signals,
    first_guess,
)
from solver.guard._truth import Examples

#: Returns a weight for each standardized column, given the losses. Column 0 is the doubt.
Learner = Callable[[Floats, Floats], Floats]

# C is this over the number of rows, with losses of at most 1, so that it acts as a fixed prior
# around the doubt. A larger figure loses less with useless signals, and gains less with good ones.
_PRIOR_STRENGTH = 3.0
# A few dozen rows cannot show that the doubt is worthless, so it keeps this much of its weight.
_LEAST_DOUBT_WEIGHT = 0.1
# If the most doubtful rows hold fewer errors, the vote misleads or there is little to find.
_ERRORS_TO_TRUST_VOTE = 4
# The SELE loss asks for a margin of 1, and so do two units of log-odds.
_SCORE_PER_LOG_ODDS = 0.5
# Log-odds below this come from probabilities of exactly 0, whose true size is unknown.
_SATURATED = -30.0
_CERTAINTY_KNOTS = 65
# The share of each column's values at either end that are pulled in, so that none dominates.
_OUTLIERS = 0.002


@dataclass(frozen=True)
class Labelled:
    """Rows with all that is known about them."""

    log: Log
    losses: Floats
    labels: NDArray[Any] | None
    groups: Codes | None

    def take(self, rows: NDArray[np.intp]) -> "Labelled":
        labels, groups = (None if v is None else v[rows] for v in (self.labels, self.groups))
        return Labelled(self.log.take(rows), self.losses[rows], labels, groups)


def store_examples(examples: Examples, are_numbers: bool, rng: np.random.Generator) -> Reference:
    embeddings, targets = examples.embeddings, examples.targets
    if targets is not None and not are_numbers:
        labels, codes = encode_labels(targets, "examples[1]")
        return Reference(store(embeddings, codes, examples.shares, rng), tuple(labels))
    one_label = np.zeros(len(embeddings), np.intp)
    if targets is None:  # Only the distance to the nearest example is left to use.
        return Reference(store(embeddings, one_label, np.full(len(embeddings), 0.5), rng))
    low, high = targets.min(), targets.max()
    neighbours = store(embeddings, one_label, (targets - low) / (high - low or 1), rng)
    return Reference(neighbours, target_range=np.array([low, high]))


def learn_vote_weight(doubt: Floats, vote: Floats, unit_losses: Floats) -> float:
    """Return the weight of the vote beside the doubt. It is never negative."""
    if unit_losses.sum() < _ERRORS_TO_TRUST_VOTE:
        return 0.0
    if np.ptp(unit_losses) == 0:
        return FIRST_VOTE_WEIGHT
    rows = RankingRows(
        _SCORE_PER_LOG_ODDS * np.column_stack([doubt, vote]),
        unit_losses,
        offset=_SCORE_PER_LOG_ODDS * first_guess(doubt, vote),
    )
    changes = fit_at_C(rows, _PRIOR_STRENGTH / len(doubt)).theta.tolist()
    return float(max(0, FIRST_VOTE_WEIGHT + changes[1]) / max(_LEAST_DOUBT_WEIGHT, 1 + changes[0]))


def sele_weights(columns: Floats, losses: Floats) -> Floats:
    """Learn a correction of the doubt, which is column 0."""
    weights: Floats = np.eye(1, columns.shape[1])[0]
    if np.ptp(losses) > 0:
        rows = RankingRows(columns, losses / losses.max(), offset=columns[:, 0])
        weights += fit_at_C(rows, _PRIOR_STRENGTH / len(losses)).theta
    return weights


def learn_score(
    rows: Labelled,
    examples: Reference | None,
    has_certainty: bool,
    learner: Learner,
    rng: np.random.Generator,
    verbose: bool,
) -> Learned:
    """Learn a score, which stores these rows' embeddings as a further reference."""
    log = rows.log
    references = [] if examples is None else [examples]
    votes = [reference.signals(log, verbose) for reference in references]
    if log.embeddings is not None:
        reference, codes = _store_rows(log.embeddings, rows, rng)
        references.append(reference)
        votes.append(reference.neighbours.own_signals(codes, reference.codes(log), rows.groups))
    table = log.features
    encodings = [Encoding.learn(table, i) for i in range(len(table.columns))] if table else []
    doubt_map = (_by_rank if has_certainty else _floored)(log.doubt)
    signals = Signals(doubt_map, references, encodings)
    columns = signals.beside(log, votes)
    scaling = _scaling(columns)
    return Learned(signals, scaling, learner(scaling(columns), rows.losses))


def _store_rows(
    embeddings: NDArray[Any], rows: Labelled, rng: np.random.Generator
) -> tuple[Reference, Codes]:
    """Let the rows vote with their labels if neighbours share labels, and else with losses."""
    if rows.labels is not None:
        labels, codes = encode_labels(rows.labels, "labels")
        neighbours = store(embeddings, codes, None, rng, rows.groups)
        if neighbours.is_informative:
            return Reference(neighbours, tuple(labels)), codes
    codes = np.zeros(len(embeddings), np.intp)
    success = 1 - rows.losses / (rows.losses.max() or 1)
    return Reference(store(embeddings, codes, success, rng, rows.groups)), codes


def _floored(doubt: Floats) -> Floats:
    """Map each doubt to itself, but a saturated one to just below the least real one."""
    ends = [doubt[doubt > _SATURATED].min(initial=0) - 1, doubt.max(initial=0) + 1]
    return np.array([ends, ends])


def _by_rank(doubt: Floats) -> Floats:
    """Map a certainty of any scale to the log-odds of its rank."""
    finite = np.sort(doubt[np.isfinite(doubt)]) if np.isfinite(doubt).any() else np.zeros(1)
    knots = np.unique(np.quantile(finite, np.linspace(0, 1, _CERTAINTY_KNOTS), method="nearest"))
    below, through = (np.searchsorted(finite, knots, side) for side in ("left", "right"))
    # The ends are softened, as a few extreme ranks say no more than their neighbours do.
    rank = ((below + through) / 2 / len(finite)) * (
        1 - 1 / _CERTAINTY_KNOTS
    ) + 0.5 / _CERTAINTY_KNOTS
    return np.array([knots, np.log(rank / (1 - rank))])


def _scaling(columns: Floats) -> Scaling:
    columns = np.where(np.isnan(columns).all(axis=0), 0.0, columns)
    low, high = np.nanquantile(columns, [_OUTLIERS, 1 - _OUTLIERS], axis=0, method="nearest")
    clipped = np.clip(columns, low, high)
    spread = np.nanstd(clipped, axis=0)
    varies = (high > low) & (spread > 0)
    return Scaling(low, high, np.nanmean(clipped, axis=0), np.where(varies, spread, 1.0))
