"""The judge's own evaluation of the objective. It shares no numerics with either contestant."""

import math
from typing import Any, NamedTuple

import numpy as np

from solver._base.arrays import Floats
from solver._base.tables import is_sparse
from solver.benchmark._instance import Instance

_EPSILON = float(np.finfo(np.float64).eps)


class Evaluation(NamedTuple):
    objective: float
    #: A generous estimate of this evaluation's own rounding error.
    rounding: float


def evaluate(instance: Instance, theta: Floats, C: float) -> Evaluation:
    """Return F(theta). Weights outside their bounds are first moved onto them."""
    options = instance.column_options
    weights, biases = _split(instance, theta)
    if "bounds" in options:
        weights = np.clip(weights, *options["bounds"])
    squares = (options.get("penalty", 1.0) * weights**2).sum() + biases @ biases
    regularizer = C / 2 * squares + (options.get("l1", 0.0) * np.abs(weights)).sum()
    if options.get("shared_weights"):
        weights = weights[0] + weights[1:]
    scores, largest_term = _scores(instance, weights, biases)
    risk, mean_loss = _risk(instance, scores)
    objective = float(regularizer + risk)
    # An error in the scores moves the risk by at most twice the mean loss times as much.
    n_terms = instance.n_rows + len(theta)
    scale = objective + 2 * mean_loss * (1 + largest_term)
    return Evaluation(objective, _EPSILON * (8 + math.sqrt(n_terms)) * scale)


def _split(instance: Instance, theta: Floats) -> tuple[Floats, Floats]:
    """Return a row of weights for each block, the shared one first, and each label's bias."""
    width = instance.features.shape[1]
    if instance.predictions is None:
        return theta[None], np.zeros(1)
    n_shared = width if instance.column_options.get("shared_weights") else 0
    blocks = theta[n_shared:].reshape(-1, width + 1)
    return np.vstack([theta[:n_shared].reshape(-1, width), blocks[:, :-1]]), blocks[:, -1]


def _scores(instance: Instance, weights: Floats, biases: Floats) -> tuple[Floats, float]:
    """Return the scores, and the largest sum of magnitudes that went into one."""
    labels = instance.predictions
    labels = np.zeros(instance.n_rows, np.intp) if labels is None else labels
    offset = np.zeros(instance.n_rows) if instance.offset is None else instance.offset
    scores, sizes = biases[labels] + offset, np.abs(biases[labels]) + np.abs(offset)
    for rows, block in instance.blocks():
        terms = _terms(block, weights, labels[rows])
        scores[rows] += terms.sum(axis=1)
        sizes[rows] += abs(terms).sum(axis=1)
    return scores, float(sizes[instance.weights > 0].max())


def _terms(block: Any, weights: Floats, labels: Any) -> Any:
    """Return each feature times the weight that its row's label gives it."""
    if not is_sparse(block):
        return block * weights[labels]
    factors = weights[np.repeat(labels, np.diff(block.indptr)), block.indices]
    terms = (block.data * factors, block.indices.copy(), block.indptr.copy())
    return type(block)(terms, shape=block.shape)


def _risk(instance: Instance, scores: Floats) -> tuple[float, float]:
    """Return the SELE loss and the mean loss, each averaged over the parts that have weight."""
    weights, rows = instance.weights, np.flatnonzero(instance.weights)
    parts = [rows]
    if instance.parts is not None:
        rows = rows[np.argsort(instance.parts[rows])]
        parts = np.split(rows, np.flatnonzero(np.diff(instance.parts[rows])) + 1)
    risks = [_risk_of_part(scores[part], instance.losses[part], weights[part]) for part in parts]
    risk, mean_loss = np.mean(risks, axis=0)
    return risk, mean_loss


def _risk_of_part(scores: Floats, losses: Floats, weights: Floats) -> tuple[float, float]:
    """In sorted order, the rows that a row's hinge reaches are a suffix, so suffix sums do."""
    order = np.argsort(scores)
    scores = scores[order] - scores[order[len(order) // 2]]
    shares = weights[order] / weights.max()
    shares /= shares.sum()
    first_reached = np.searchsorted(scores, scores - 1, side="right")
    hinges = _suffix_sums(shares * scores)[first_reached]
    hinges -= _suffix_sums(shares)[first_reached] * (scores - 1)
    masses = shares * losses[order]
    return float((masses * hinges).sum()), float(masses.sum())


def _suffix_sums(values: Floats) -> Floats:
    """Entry k is the sum of `values[k:]`, and the last entry is 0.

    One running sum of n equal shares drifts by n roundings. Summing the rows of a square first
    keeps that to sqrt(n), which is what `evaluate` allows for.
    """
    side = math.isqrt(len(values)) + 1
    square = np.pad(values[::-1], (1, side**2 - len(values) - 1)).reshape(side, side).cumsum(axis=1)
    square[1:] += square[:-1, -1:].cumsum(axis=0)
    sums: Floats = square.ravel()[len(values) :: -1]
    return sums
