"""A small classifier's log, and a guard with each kind of score."""

import functools

import numpy as np
import pandas as pd

from solver.guard import Guard

CENTRES = 3 * np.eye(3, 6)
RISK = 0.1


def make_log(n_rows, seed=0):
    """The model sees a blurred copy of the embeddings, so their neighbours know more than it."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=n_rows)
    embeddings = CENTRES[labels] + rng.normal(size=(n_rows, 6))
    logits = (embeddings + 1.5 * rng.normal(size=(n_rows, 6))) @ CENTRES.T / 3
    return {"logits": logits, "embeddings": embeddings}, labels


def make_examples(n_rows=150):
    inputs, labels = make_log(n_rows, seed=77)
    return inputs["embeddings"], labels


#: The labels and the examples that lead to each score.
PLANS = {
    "OwnDoubt": (400, None),
    "CappedVote": (110, make_examples()),
    "FixedVote": (400, make_examples()),
    "Learned": (1000, make_examples()),
}


def arguments(plan):
    n_rows, examples = PLANS[plan]
    inputs, labels = make_log(n_rows)
    return {**inputs, "labels": labels, "examples": examples, "risk": RISK}


@functools.cache
def fitted(plan):
    return Guard.fit(**arguments(plan))


def assert_same_decision(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert np.array_equal(ours, theirs)


def feature_log(n_rows, seed=0):
    """A number and a category tell of errors that the model does not see. Two columns are noise."""
    rng = np.random.default_rng(seed)
    logits, (signal, useless) = abs(rng.normal(1, 2, n_rows)), rng.normal(size=(2, n_rows))
    channel, colour = rng.choice(["web", "phone"], n_rows), rng.choice(list("rgb"), n_rows)
    losses = rng.logistic(size=n_rows) < 3 * signal + 2 * (channel == "phone") - logits - 2
    columns = {"signal": signal, "useless": useless, "channel": channel, "colour": colour}
    return {"logits": logits, "features": pd.DataFrame(columns)}, 1.0 * losses


def rows_of(inputs, rows):
    return {name: getattr(values, "iloc", values)[rows] for name, values in inputs.items()}
