"""The guard's coverage, guarantee and speed, on logs of real models."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks import Row, Run
from benchmarks.guard import coverage, guarantee
from benchmarks.guard.logs import FEATURE_LOGS, LOGS, Log
from benchmarks.timing import in_turns
from solver import solve
from solver.guard import Guard

#: The labels, in units of 1 / risk, and the draws for each. Coverage at few labels is very noisy.
_FEATURE_DRAWS = {6: 60, 12: 60, 30: 60, 60: 20}
#: The same for plain numbers of labels.
_EMBEDDING_DRAWS = {500: 20, 2000: 10, 6000: 4}
_HEADLINE_DRAWS = {500: 150, 2000: 40, 6000: 12}


def features_table(run: Run) -> Iterator[Row]:
    for name in ["imdb-noise"] if run.quick else FEATURE_LOGS:
        log = FEATURE_LOGS[name](run.data)
        for errors, n_draws in ({6: 2} if run.quick else _FEATURE_DRAWS).items():
            n_labels = round(errors / log.risk)
            row = {"log": name, "risk": log.risk, "labels_times_risk": errors, "labels": n_labels}
            yield row | coverage.compare(log, n_labels, n_draws)._asdict()


def embeddings_table(run: Run) -> Iterator[Row]:
    for name in (
        ["banking77"] if run.quick else ["banking77", "letter-network", "pendigits-network"]
    ):
        log = LOGS[name](run.data)
        variants = {"examples": log, "embeddings": log.without_examples()}
        variants |= {"noise": log.with_useless_embeddings()} if name == "banking77" else {}
        for inputs, variant in variants.items():
            draws = _HEADLINE_DRAWS if variant is log and name == "banking77" else _EMBEDDING_DRAWS
            for n_labels, n_draws in ({500: 2} if run.quick else draws).items():
                row = {"log": name, "risk": log.risk, "inputs": inputs, "labels": n_labels}
                yield row | coverage.compare(variant, n_labels, n_draws)._asdict()


def guarantee_table(run: Run) -> Iterator[Row]:
    n_samples = 2 if run.quick else 1000
    for name, world in guarantee.WORLDS.items():
        row = {"world": name, "labels": world.n_labels, "samples": n_samples}
        yield row | guarantee.simulate(world, n_samples)


def speed_table(run: Run) -> Iterator[Row]:
    """Time a fit beside one `solve` on all its rows, on a log whose features teach the score."""
    rng = np.random.default_rng(0)
    for n_labels in [500] if run.quick else [2000, 20_000]:
        features, logits = rng.normal(size=(n_labels, 10)), np.abs(rng.normal(1, 2, n_labels))
        errors = 1.0 * (rng.logistic(size=n_labels) < features[:, :3].sum(axis=1) - logits)
        log = Log({"logits": logits, "features": features}, {"losses": errors}, 0.05)
        guard, row = Guard.fit(**log.arguments()), log.rows(np.arange(1)).inputs
        calls: dict[str, Any] = {
            "fit": partial(Guard.fit, **log.arguments()),
            "solve": partial(solve, features, errors, 1 / n_labels),
            "decide_one_row": partial(guard.decide, **row),
        }
        seconds = {f"{name}_seconds": each.seconds for name, each in in_turns(calls).items()}
        yield {"labels": n_labels} | seconds


def summary(saved: dict[str, Any]) -> Iterator[Row]:
    if "features" in saved:
        for errors, rows in saved["features"].groupby("labels_times_risk"):
            is_noise = rows.log.str.endswith("noise")
            gains = {
                "mean": rows.gain.mean(),
                "median": rows.gain.median(),
                "worst": rows.gain.min(),
            }
            yield {"labels_times_risk": errors} | gains | {"noise": rows.gain[is_noise].mean()}


TABLES = {
    "features": features_table,
    "embeddings": embeddings_table,
    "guarantee": guarantee_table,
    "speed": speed_table,
}
