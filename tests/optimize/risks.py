"""Convex risks that have nothing to do with ranking."""

import cvxpy as cp
import numpy as np


def svm_data(n_rows=120, width=8):
    """Each row times its label, so that `data @ theta` holds the margins."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(n_rows, width))
    labels = np.sign(features @ rng.normal(size=width) + rng.normal(size=n_rows))
    return features * labels[:, None]


def hinge(data):
    def risk(theta):
        shortfalls = 1 - data @ theta
        return np.maximum(shortfalls, 0).mean(), -data[shortfalls > 0].sum(axis=0) / len(data)

    return risk


def svm_by_cvxpy(data, C):
    """Return the minimizer and the minimum."""
    theta = cp.Variable(data.shape[1])
    objective = C / 2 * cp.sum_squares(theta) + cp.sum(cp.pos(1 - data @ theta)) / len(data)
    cp.Problem(cp.Minimize(objective)).solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11)
    return theta.value, objective.value


def distance_to(target):
    return lambda theta: (np.abs(theta - target).sum(), np.sign(theta - target))
