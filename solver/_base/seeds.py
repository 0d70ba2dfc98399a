"""The one check of `random_state`, and the streams of random numbers that it stands for."""

import numpy as np

from solver._base.checks import as_integer
from solver._base.types import Seed


def as_seed(random_state: Seed) -> Seed:
    """Return None, a stream, or a non-negative integer. Anything else is an error."""
    if isinstance(random_state, np.random.Generator | np.random.RandomState | None):
        return random_state
    return as_integer(random_state, "random_state", at_least=0)


def as_stream(random_state: Seed) -> np.random.Generator | np.random.RandomState:
    """Return the caller's own stream, or a new one. Both kinds have `random` and `permutation`."""
    seed = as_seed(random_state)
    return seed if isinstance(seed, np.random.RandomState) else np.random.default_rng(seed)


def as_generator(random_state: Seed) -> np.random.Generator:
    """Return a Generator. A RandomState seeds a new one, and moves on."""
    stream = as_stream(random_state)
    if isinstance(stream, np.random.Generator):
        return stream
    return np.random.default_rng(stream.randint(2**31 - 1, size=4))
