"""What a step of splitting asks of the features: a weighted ridge regression."""

from typing import Protocol

from solver._base.checks import Floats


class Ridge(Protocol):
    """Minimizes `strength |w|^2 + sum(importance (A w + shift - targets)^2)` over w and a shift.

    The shift is free because the risk ignores it. Without it, the mean score would only creep.
    Nothing here need be exact, since only `largest` reaches the certificate.
    """

    largest: Floats
    """For each weight, the largest magnitude in its column of A among the rows that count."""

    def set_strength(self, strength: float) -> None:
        """Prepare for fits. Raises LinAlgError if the system is beyond float64."""

    def fit(self, targets: Floats, reduction: float) -> Floats:
        """Return `A w + shift`. An iterative fit divides its residual by `reduction`."""

    def weights(self) -> Floats:
        """The w of the last fit."""

    def squared_norm(self) -> float:
        """`|w|^2` of the last fit, as cheaply as possible."""

    def energy(self, slope: Floats) -> float:
        """`|A' slope|^2`, as cheaply as possible."""
