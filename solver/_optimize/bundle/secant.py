"""A Hessian made of recent steps alone, for a risk that knows nothing of its own curvature."""

import math
from collections.abc import Sequence

import numpy as np

from solver._base.checks import Floats
from solver._optimize.oracle import LinearMap


class SecantHessian:
    """A multiple of the identity, updated by BFGS with each step and the change of slope over it.

    Each update adds one outer product and subtracts another, so the inverse has Woodbury's form.
    """

    is_guess = False
    has_exact_inverse = True

    def __init__(self, pairs: Sequence[tuple[Floats, Floats]]) -> None:
        step, change = pairs[-1]
        self._level = float(change @ change / (step @ change))
        self._rows, self._signs = np.empty((0, len(step))), np.empty(0)
        for step, change in pairs:
            expected = self.matvec(step)
            if (product := step @ expected) > 0:
                added, removed = change / math.sqrt(step @ change), expected / math.sqrt(product)
                self._rows = np.vstack([self._rows, added, removed])
                self._signs = np.append(self._signs, [1.0, -1.0])

    @property
    def diagonal(self) -> Floats:
        return np.maximum(self._level + self._signs @ self._rows**2, 0.0)

    def matvec(self, vector: Floats) -> Floats:
        return self._level * vector + (self._signs * (self._rows @ vector)) @ self._rows

    def inverse(self, stiffness: Floats | float) -> LinearMap:
        diagonal = stiffness + self._level
        scaled = self._rows / diagonal
        try:
            core = np.linalg.inv(np.diag(self._signs) + scaled @ self._rows.T)
        except np.linalg.LinAlgError:
            return lambda vector: vector / diagonal
        return lambda vector: vector / diagonal - (core @ (scaled @ vector)) @ scaled
