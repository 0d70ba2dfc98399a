"""How often a whole `fit` or `calibrate` breaks its target, on traffic whose true risk is known.

The traffic is a fixed set of inputs, each with a known mean loss. Samples are drawn from it with
replacement, so a score that saw a certifying label would find that row again. In a *flat* world
every input errs slightly more often than the target allows, and accepting anything is a breach.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from solver.guard import Guard
from solver.selective import Rule, UnmetTargetWarning

RISK = 0.1
_N_INPUTS, _GROUP_SIZE = 4000, 4
_RNG = np.random.default_rng(0)
_LOGIT, _NOISE = np.abs(_RNG.normal(1, 2, _N_INPUTS)), _RNG.normal(size=(_N_INPUTS, 6))
_FLAT = np.full(_N_INPUTS, RISK + 1e-4)
_RISING = expit(1.5 * _NOISE[:, 0] - _LOGIT)
_NOISY = {"logits": _LOGIT, "features": _NOISE}
_TIED = {"certainty": np.minimum(_LOGIT.round(), 2), "features": 1.0 * (_NOISE[:, :2] > 1)}

Arguments = dict[str, Any]


@dataclass(frozen=True, eq=False)
class World:
    inputs: dict[str, NDArray]
    #: The mean loss of each input.
    chance: NDArray
    n_labels: int = 250
    #: Each row comes with near-copies, which share its loss and its group.
    has_groups: bool = False
    has_real_losses: bool = False
    is_sorted: bool = False
    #: For `calibrate`: which inputs may get a label, given the decision of the guard to renew.
    eligible: Callable[[Any], NDArray] | None = None

    @cached_property
    def first_guard(self) -> Guard:
        """The guard to renew. It was fitted when the losses were other ones."""
        before = replace(self, chance=_RISING, n_labels=1000, eligible=None)
        return Guard.fit(**before.sample(np.random.default_rng(1)), risk=RISK)

    @cached_property
    def may_be_labelled(self) -> NDArray:
        return self.eligible(self.first_guard.decide(**self.inputs))

    def sample(self, rng: np.random.Generator) -> Arguments:
        rows = rng.integers(_N_INPUTS, size=self.n_labels * (1 if self.eligible is None else 4))
        chance = self.chance[rows]
        losses = rng.beta(chance / 2, (1 - chance) / 2) if self.has_real_losses else None
        losses = 1.0 * (rng.random(len(rows)) < chance) if losses is None else losses
        if self.eligible is not None:
            labelled = np.flatnonzero(self.may_be_labelled[rows])[: self.n_labels]
            losses[np.setdiff1d(np.arange(len(rows)), labelled)] = np.nan
        order = np.argsort(-losses, kind="stable") if self.is_sorted else slice(None)
        columns = {name: each[rows] for name, each in self.inputs.items()} | {"losses": losses}
        columns = {name: each[order] for name, each in columns.items()}
        if self.has_groups:
            columns["groups"] = np.arange(len(rows))
            columns = {name: each.repeat(_GROUP_SIZE, axis=0) for name, each in columns.items()}
            columns["features"] += rng.normal(0, 1e-6, columns["features"].shape)
        return columns | ({"max_loss": 1} if self.has_real_losses else {})

    def is_broken(self, accepted: NDArray) -> bool:
        segments = self.inputs.get("by", np.zeros(_N_INPUTS, int))
        return bool((np.bincount(segments, accepted * (self.chance - RISK)) > 0).any())


def _everything(decision: Any) -> NDArray:
    return np.ones(_N_INPUTS, bool)


def _less_uncertain(decision: Any) -> NDArray:
    return decision.uncertainty <= np.quantile(decision.uncertainty, 0.4)


_SEGMENT = 1 * (_NOISE[:, 5] > 0)
WORLDS = {
    "flat, noise features": World(_NOISY, _FLAT),
    "rising risk, useful features": World(_NOISY, _RISING),
    "flat, heavy ties": World(_TIED, _FLAT),
    "flat, heavy ties, rows sorted by outcome": World(_TIED, _FLAT, is_sorted=True),
    "flat, groups of near-copies": World(_NOISY, _FLAT, has_groups=True),
    "two segments, one of them flat": World(
        _NOISY | {"by": _SEGMENT}, np.where(_SEGMENT, _FLAT, _RISING), 400
    ),
    "flat, real-valued losses": World(_NOISY, _FLAT, has_real_losses=True),
    "flat, stored embeddings": World({"logits": _LOGIT, "embeddings": _NOISE}, _FLAT),
    "calibrate on all traffic, flat": World(_NOISY, _FLAT, eligible=_everything),
    "calibrate on accepted rows, flat": World(_NOISY, _FLAT, eligible=lambda d: d.accepted),
    "calibrate on less uncertain rows, flat": World(_NOISY, _FLAT, eligible=_less_uncertain),
    "calibrate on less uncertain rows, risk hidden above them": World(
        _NOISY, np.clip(3 * _RISING, 0, 1), eligible=_less_uncertain
    ),
    "calibrate on groups of accepted rows, flat": World(
        _NOISY, _FLAT, has_groups=True, eligible=lambda d: d.accepted
    ),
}


def simulate(world: World, n_samples: int, confidence: float = 0.95) -> dict[str, float]:
    """Return the mean true coverage, and the shares of samples that are broken and refused."""
    rng, results = np.random.default_rng(n_samples), []
    certify = Guard.fit if world.eligible is None else world.first_guard.calibrate
    with warnings.catch_warnings(action="ignore", category=UnmetTargetWarning):
        for _ in range(n_samples):
            try:  # The seed stays at its default, as it does for users.
                guard = certify(**world.sample(rng), risk=RISK, confidence=confidence)
            except ValueError:  # By chance, a useless certainty can look reversed.
                results.append((0, False, True))
                continue
            accepted = np.zeros(_N_INPUTS, bool)
            if guard.rule != Rule(-np.inf):
                accepted = guard.decide(**world.inputs).accepted
            results.append((accepted.mean(), world.is_broken(accepted), False))
    return dict(zip(("coverage", "broken", "refused"), np.mean(results, axis=0), strict=True))
