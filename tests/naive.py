"""Slow, obvious twins of the core. They share no code with `solver`."""

from fractions import Fraction

import numpy as np


def pair_costs(losses, sample_weight=None, parts=None):
    """The matrix whose entry (i, j) multiplies max(0, 1 + s_j - s_i). Keeps Fractions exact."""
    losses = np.asarray(losses)
    weights = losses * 0 + 1 if sample_weight is None else np.asarray(sample_weight)
    parts = np.zeros(len(losses)) if parts is None else np.asarray(parts)
    members = [weights * (parts == part) for part in np.unique(parts)]
    shares = [member / member.sum() for member in members if member.any()]
    return sum(np.outer(share * losses, share) for share in shares) / len(shares)


def sele_loss(scores, losses, sample_weight=None, parts=None):
    """The value and the subgradient in the scores, from all pairs."""
    scores = np.asarray(scores)
    margins = 1 + scores[None, :] - scores[:, None]
    active = pair_costs(losses, sample_weight, parts) * (margins > 0)
    return (active * margins).sum(), active.sum(axis=0) - active.sum(axis=1)


def design_matrix(features, predictions=None, shared_weights=False):
    """The dense matrix that maps theta to the scores."""
    features = np.asarray(features)
    if predictions is None:
        return features
    with_bias = np.column_stack([features, np.ones(len(features), int)])
    masks = [np.asarray(predictions) == label for label in sorted(set(predictions))]
    return np.hstack([features] * shared_weights + [with_bias * mask[:, None] for mask in masks])


def risk(
    theta, features, losses, predictions=None, sample_weight=None, parts=None, *, offset=0,
    shared_weights=False,
):  # fmt: skip
    design = design_matrix(features, predictions, shared_weights)
    value, slope = sele_loss(design @ theta + offset, losses, sample_weight, parts)
    return value, design.T @ slope


def exact_objective(theta, features, losses, C, *, penalty=1, l1=0, bounds=None, **options):
    """F(theta) in rational arithmetic, rounded once at the end. Does not look at the bounds."""
    theta, features, losses = _exact(theta), _exact(features), _exact(losses)
    for name in options.keys() & {"sample_weight", "offset"}:
        options[name] = _exact(options[name])
    value, _ = risk(theta, features, losses, **options)

    def per_weight(per_column, bias):
        row = np.broadcast_to(per_column, features.shape[1])
        if options.get("predictions") is None:
            return _exact(row)
        blocks = [np.append(row, bias)] * len(set(options["predictions"]))
        return _exact(np.concatenate([row] * options.get("shared_weights", False) + blocks))

    ridge = Fraction(C) / 2 * (per_weight(penalty, 1) @ theta**2)
    return float(ridge + per_weight(l1, 0) @ abs(theta) + value)


def _exact(values):
    return np.frompyfunc(Fraction, 1, 1)(np.asarray(values, np.float64))
