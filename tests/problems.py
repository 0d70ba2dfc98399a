"""Seeded problems: an ordinary one with every option, and the awkward ones."""

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st


def examples(count):
    """Settings for a property test that runs alike everywhere, however slow the machine."""
    return settings(
        max_examples=count,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=[HealthCheck.too_slow],
    )


def errors(signal, rng):
    """0/1 losses that grow more likely with `signal`."""
    return (signal / signal.std() + rng.normal(size=len(signal)) > 0.8).astype(float)


def ordinary(n_rows=60, width=4, seed=0):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(n_rows, width))
    return features, errors(features @ rng.normal(size=width), rng)


def options(names, n_rows, seed=0):
    """Per-row arguments of `solve`, by name. Some weights are zero."""
    rng = np.random.default_rng(seed + 1000)
    values = {
        "predictions": rng.choice(["cat", "ant", "bee"], n_rows),
        "sample_weight": rng.integers(0, 4, n_rows) * 0.7,
        "parts": rng.choice([7, -1, 3], n_rows, p=[0.5, 0.3, 0.2]),
    }
    return {name: values[name] for name in names}


def richer_options(names, n_rows, width, seed=0):
    """The options of the score and the regularizer, by name. Some boxes exclude zero."""
    rng = np.random.default_rng(seed + 2000)
    lower = rng.permutation(np.resize([-np.inf, 0, 0.1, -0.2], width))
    values = {
        "offset": rng.normal(size=n_rows).round(1),
        "shared_weights": True,
        "penalty": 10 ** rng.uniform(-1, 1, width),
        "l1": rng.permutation(np.resize([0, 0.01, 0.05], width)),
        "bounds": (lower, np.maximum(lower, rng.choice([np.inf, 0, 0.3, -0.1], width))),
    }
    needed = options(["predictions"] * ("shared_weights" in names), n_rows, seed)
    return needed | {name: values[name] for name in names}


EVERY_OPTION = ("predictions", "sample_weight", "parts")
OPTION_SETS = [(), ("predictions",), ("sample_weight",), ("parts",), EVERY_OPTION]


def _transformed(change, n_rows=1000, width=8):
    features, losses = ordinary(n_rows, width)
    return change(features), losses


def _huge_offset():
    rng = np.random.default_rng(0)
    features = np.column_stack([rng.uniform(0, 1e4, 1000), rng.normal(size=(1000, 4))])
    losses = errors(features[:, 0] / 3000 - 1.7 + features[:, 1], rng)
    features[:, 0] += 1.7e9
    return features, losses


def _three_errors():
    features, _ = ordinary(20_000, 10)
    return features, np.isin(np.arange(20_000), [17, 9_000, 19_998]).astype(float)


def _separable():
    features, _ = ordinary(1000, 8)
    return features, (features[:, 0] + features[:, 1] > 1).astype(float)


def _pure_noise():
    return ordinary(1000, 8)[0], ordinary(1000, 8, seed=1)[1]


def _heavy_tails():
    rng = np.random.default_rng(0)
    features = rng.standard_cauchy((1000, 8))
    return features, rng.pareto(1.2, 1000) * (1 + (features[:, 0] > 0))


AWKWARD = {
    "50 rows": lambda: ordinary(50, 10),
    "more columns than rows": lambda: ordinary(40, 150),
    "column scales": lambda: _transformed(lambda X: X * np.logspace(-3, 4, 8)),
    "huge offset": _huge_offset,
    "binary columns": lambda: _transformed(lambda X: (X > 0.5).astype(float)),
    "repeated columns": lambda: _transformed(lambda X: np.hstack([X, X[:, :4], X[:, :1]])),
    "three errors": _three_errors,
    "separable": _separable,
    "pure noise": _pure_noise,
    "heavy tails": _heavy_tails,
}


@st.composite
def tied_problems(draw, most_rows=12):
    """Arguments of `solve` on a grid of halves: exact in floats, and full of ties and kinks."""
    n_rows, width = draw(st.integers(1, most_rows)), draw(st.integers(1, 3))

    def column(values, size=n_rows):
        return np.array(draw(st.lists(st.sampled_from(values), min_size=size, max_size=size)))

    problem = {
        "features": column([0.0, 1.0, -1.0, 0.5, 2.0], n_rows * width).reshape(n_rows, width),
        "losses": column([0.0, 1.0, 2.5]),
    }
    for name in sorted(draw(st.sets(st.sampled_from(EVERY_OPTION)))):
        problem[name] = column([1, 0, 3])
    if "sample_weight" in problem:
        problem["sample_weight"][draw(st.integers(0, n_rows - 1))] = 2
    return problem


def grid_vectors(size):
    values = st.sampled_from([0.0, 1.0, -1.0, 0.5, -2.0])
    return st.lists(values, min_size=size, max_size=size).map(np.array)
