"""Tiny probabilities round to zero by design, whatever the caller has told `np.seterr`."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
T = TypeVar("T")


def allows_underflow(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate an entry point. With NumPy's own decorator, warnings would point into NumPy."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        with np.errstate(under="ignore"):
            return function(*args, **kwargs)

    return wrapper
