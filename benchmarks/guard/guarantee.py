"""How often a whole `fit` breaks its target, on traffic whose true risk is known.

The traffic is a fixed set of inputs, each with a known chance of an error. Samples are drawn
from it with replacement, so a score that saw a certifying label would find that row again.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from benchmarks.guard.coverage import estimator
from benchmarks.guard.logs import Log
from solver.guard import Guard
from solver.selective import UnmetTargetWarning

RISK = 0.1
_N_INPUTS, _N_EXAMPLES, _N_CLASSES, _WIDTH = 3000, 150, 3, 4
_GROUP_SIZE = 4


@dataclass(frozen=True)
class Scenario:
    name: str
    n_labels: int
    has_examples: bool = True
    #: Each label is repeated for near-copies of its row, which form a group.
    has_groups: bool = False
    by_prediction: bool = False
    has_real_losses: bool = False
    #: The default `SelectiveClassifier` is fitted in place of a guard.
    is_estimator: bool = False


SCENARIOS = [
    Scenario("the doubt alone", 300, has_examples=False),
    Scenario("the vote, weighed on doubtful rows", 60),
    Scenario("the vote, weighed on doubtful rows", 110),
    Scenario("the fixed vote", 400),
    Scenario("learned", 1000),
    Scenario("learned, groups of near-copies", 800, has_examples=False, has_groups=True),
    Scenario("learned, by prediction", 1500, has_examples=False, by_prediction=True),
    Scenario("learned, real losses", 1000, has_examples=False, has_real_losses=True),
    Scenario("`SelectiveClassifier`", 300, has_examples=False, is_estimator=True),
    Scenario("`SelectiveClassifier`", 1000, has_examples=False, is_estimator=True),
]


class Traffic:
    """A model that sees a blurred copy of its input, and so knows less than the embeddings do.

    At the `boundary` every input errs slightly more often than the target allows, so that
    accepting anything breaks it.
    """

    def __init__(self, boundary: bool) -> None:
        rng = np.random.default_rng(0)
        centres = 2.2 * np.eye(_N_CLASSES, _WIDTH)
        classes = rng.integers(_N_CLASSES, size=_N_INPUTS + _N_EXAMPLES)
        points = centres[classes] + rng.normal(size=(len(classes), _WIDTH))
        self.examples = points[_N_INPUTS:], classes[_N_INPUTS:]
        self.embeddings = points[:_N_INPUTS]
        self.logits = (self.embeddings + 0.7 * rng.normal(size=self.embeddings.shape)) @ centres.T
        self.predictions = self.logits.argmax(axis=1)
        posterior = softmax(self.embeddings @ centres.T, axis=1)
        self.chance = 1 - posterior[np.arange(_N_INPUTS), self.predictions]
        if boundary:
            self.chance = np.full(_N_INPUTS, RISK + 1e-4)

    def sample(self, scenario: Scenario, rng: np.random.Generator) -> dict[str, Any]:
        """Return the arguments of `Guard.fit`."""
        rows = rng.integers(_N_INPUTS, size=scenario.n_labels)
        chance = self.chance[rows]
        if scenario.has_real_losses:
            truth = {"losses": rng.beta(chance / 2, (1 - chance) / 2 + 1e-12)}
        else:
            shift = (rng.random(len(rows)) < chance) * rng.integers(1, _N_CLASSES, len(rows))
            truth = {"labels": (self.predictions[rows] + shift) % _N_CLASSES}
        columns = {"logits": self.logits[rows], "embeddings": self.embeddings[rows], **truth}
        if scenario.has_groups:
            columns["groups"] = np.arange(len(rows))
            columns = {name: each.repeat(_GROUP_SIZE, axis=0) for name, each in columns.items()}
            columns["embeddings"] += rng.normal(0, 1e-3, columns["embeddings"].shape)
        return columns | {
            "examples": self.examples if scenario.has_examples else None,
            "by": "prediction" if scenario.by_prediction else None,
            "max_loss": 1 if scenario.has_real_losses else None,
        }

    def is_broken(self, accepted: NDArray, by_prediction: bool) -> bool:
        segments = self.predictions if by_prediction else np.zeros(_N_INPUTS, int)
        return bool((np.bincount(segments, accepted * (self.chance - RISK)) > 0).any())


def simulate(
    scenario: Scenario, boundary: bool, n_samples: int, confidence: float = 0.95
) -> tuple[float, float]:
    """Return the share of samples whose rule breaks the target, and the mean true coverage."""
    traffic, rng, results = Traffic(boundary), np.random.default_rng(scenario.n_labels), []
    inputs = {"logits": traffic.logits, "embeddings": traffic.embeddings}
    with warnings.catch_warnings(action="ignore", category=UnmetTargetWarning):
        for seed in range(n_samples):
            sample = traffic.sample(scenario, rng)
            if scenario.is_estimator:
                truth = {"labels": sample["labels"]}
                labelled = Log({name: sample[name] for name in inputs}, truth, RISK)
                # A log needs labels, but those of the rows to decide on are never used.
                everything = Log(inputs, {"labels": traffic.predictions}, RISK)
                _, accepted = estimator(labelled, everything, seed, confidence)
            else:
                guard = Guard.fit(**sample, risk=RISK, confidence=confidence, random_state=rng)
                accepted = guard.decide(**inputs).accepted
            results.append((traffic.is_broken(accepted, scenario.by_prediction), accepted.mean()))
    broken, coverage = np.mean(results, axis=0)
    return float(broken), float(coverage)
