"""Random problems, and the bound that dual variables prove. It imports nothing of ours."""

import numpy as np


def draw(seed, n_rows, width, names):
    """Features with zeros and uneven columns, losses with ties, and the named options."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(n_rows, width))
    losses = (features[:, 0] + rng.normal(size=n_rows) > 0.5) * rng.choice([1, 1, 2.5], n_rows)
    features *= rng.random(features.shape) < 0.7
    if "standardize" in names:
        features = features * rng.choice([0.01, 1, 300], width) + np.eye(width)[-1] * 1000
    options = {
        "sample_weight": np.append(1.0, rng.choice([0, 0.3, 1, 4], n_rows - 1)),
        "parts": rng.integers(3, size=n_rows),
        "predictions": rng.choice(["b", "a"], n_rows),
        "shared_weights": True,
        "offset": rng.normal(size=n_rows),
        "penalty": rng.uniform(0.2, 5, width),
        "l1": rng.uniform(0, 0.03, width),
        "bounds": (rng.choice([-np.inf, -0.2, 0, 0.01], width), rng.choice([0.3, np.inf], width)),
        "standardize": True,
    }
    return features, losses, {name: options[name] for name in names}


def by_hand(features, options):
    """The standardized columns, and the options of `solve` for them."""
    weights = options.get("sample_weight")
    means = np.average(features, axis=0, weights=weights)
    scales = np.sqrt(np.average((features - means) ** 2, axis=0, weights=weights))
    is_constant = np.ptp(features if weights is None else features[weights > 0], axis=0) == 0
    scales[is_constant] = 1.0
    options = {name: value for name, value in options.items() if name != "standardize"}
    if "bounds" in options:
        options["bounds"] = tuple(side * scales for side in options["bounds"])
    return (features - means) / scales * ~is_constant, options


def proven_bound(dual, features, losses, C, options, number=float):
    """Assert that the duals are feasible, and return their bound. `number` may be `Fraction`."""
    if options.get("standardize"):
        features, options = by_hand(features, options)
    (n_rows, width), get = features.shape, options.get

    def exact(values):
        values = np.asarray(values, float)
        return values if number is float else np.frompyfunc(number, 1, 1)(values)

    up, down, losses = exact(dual.up), exact(dual.down), exact(losses)
    weights, parts = exact(get("sample_weight", np.ones(n_rows))), get("parts", np.zeros(n_rows))
    counted = np.unique(parts[weights > 0])
    assert not (up + down)[~np.isin(parts, counted)].any()
    for part in counted:
        rows = parts == part
        shares = weights[rows] / weights[rows].sum()
        _assert_feasible(up[rows], down[rows], shares * losses[rows] / len(counted), shares)

    columns, bias = [exact(features)], []
    if "predictions" in options:
        masks = [options["predictions"] == label for label in np.unique(options["predictions"])]
        columns = columns * get("shared_weights", False) + [columns[0] * m[:, None] for m in masks]
        bias = [(down - up)[mask].sum() for mask in masks]
    bound = down.sum() + (down - up) @ exact(get("offset", np.zeros(n_rows)))
    bound -= sum(slope**2 / (2 * number(C)) for slope in bias)
    curvature = exact(np.broadcast_to(get("penalty", 1), width)) * number(C)
    l1 = exact(np.broadcast_to(get("l1", 0), width))
    lower, upper = get("bounds", (np.full(width, -np.inf), np.full(width, np.inf)))
    for block in columns:
        for k, slope in enumerate((down - up) @ block):
            weight = (max(-slope - l1[k], 0) - max(slope - l1[k], 0)) / curvature[k]
            weight = number(min(max(weight, float(lower[k])), float(upper[k])))
            bound += curvature[k] / 2 * weight**2 + l1[k] * abs(weight) + slope * weight
    return float(bound)


def _assert_feasible(up, down, masses, shares):
    """Are they the sums of some 0 <= pi_ij <= masses_i * shares_j?"""
    slack = 1e-12 * masses.sum()
    assert (up >= 0).all()
    assert (down >= 0).all()
    assert not up[masses == 0].any()
    assert not down[shares == 0].any()
    assert abs(up.sum() - down.sum()) <= slack
    up, masses = up[masses > 0], masses[masses > 0]
    down, shares = down[shares > 0], shares[shares > 0]
    top, low = np.argsort(-up / masses), np.argsort(down / shares)
    levels = np.cumsum(masses[top])
    full = np.searchsorted((down / shares)[low], levels)
    below, above = np.append(0, np.cumsum(down[low])), 1 - np.append(0, np.cumsum(shares[low]))
    assert (np.cumsum(up[top]) <= below[full] + levels * above[full] + slack).all()
