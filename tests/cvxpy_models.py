"""Kinds of cvxpy model, and their minimum with explicit pairs. It imports nothing of ours."""

import cvxpy as cp
import numpy as np

from tests import naive


def _with_auxiliary(theta):
    size = cp.Variable(theta.size, nonneg=True)
    budget = cp.Parameter(value=0.8)
    return [cp.abs(theta) <= size, cp.sum(size) <= budget * budget], 0.01 * cp.max(size) - 0.05


def _semidefinite(theta):
    matrix = cp.Variable((2, 2), PSD=True)
    entries = cp.hstack([matrix[0, 0], matrix[0, 1], matrix[1, 1]])
    return [entries == theta[:3]], 0.01 * cp.trace(matrix)


# Each maps theta to its constraints and its regularizer. The first five are quadratic programs.
MODELS = {
    "monotone": lambda t: ([cp.diff(t) >= 0], 0.01 * cp.sum_squares(cp.diff(t, 2))),
    "simplex": lambda t: ([t >= 0, cp.sum(t) == 1], None),
    "equal means": lambda t: ([np.cos(np.arange(t.size)) @ t == 0], None),
    "fused lasso": lambda t: ([], 0.01 * cp.tv(t) + 0.003 * cp.norm1(t)),
    "auxiliary": _with_auxiliary,
    "group lasso": lambda t: ([], 0.02 * (cp.norm(t[:2]) + cp.norm(t[2:]))),
    "ball": lambda t: ([cp.norm(t - 1) <= 1], None),
    "entropy": lambda t: ([cp.sum(t) == 1], -0.01 * cp.sum(cp.entr(t))),
    "power": lambda t: ([cp.geo_mean(t[:2]) >= 0.2], 0.01 * cp.norm(t, 3)),
    "semidefinite": _semidefinite,
    "reward": lambda t: ([t <= 2], -0.2 * t[0] - 1),
}


def minimum(model, features, losses, C, options=()):
    """Return the least objective, and the constraints with their multipliers."""
    options = dict(options)
    design = naive.design_matrix(features, options.get("predictions"), "shared_weights" in options)
    theta = cp.Variable(design.shape[1])
    constraints, regularizer = model(theta)
    costs = naive.pair_costs(losses, options.get("sample_weight"), options.get("parts"))
    lossy, other = np.nonzero(costs)
    offset = options.get("offset", np.zeros(len(losses)))
    hinges = cp.pos(1 + offset[other] - offset[lossy] + (design[other] - design[lossy]) @ theta)
    objective = C / 2 * cp.sum_squares(theta) + costs[lossy, other] @ hinges
    objective += 0 if regularizer is None else regularizer
    tolerances = dict.fromkeys(["tol_gap_abs", "tol_gap_rel", "tol_feas"], 1e-9)
    problem = cp.Problem(cp.Minimize(objective), constraints)
    return problem.solve("CLARABEL", ignore_dpp=True, **tolerances), constraints
