"""What `offset` gains on a real log, when the embeddings correct the model's own doubt."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

import solver
from benchmarks import Row, Run
from benchmarks.datasets import log_path
from solver.selective import aurc

_CS = np.logspace(1, -3, 9)


def areas(run: Run) -> Iterator[Row]:
    """Held-out AURC x 100. A third of Banking77's rows each learns, chooses C and tests."""
    with np.load(log_path("banking77.npz", run.data)) as log:
        logits, features, y = (log[k][~log["trained_on"]] for k in ("logits", "embeddings", "y"))
    predictions, ordered = logits.argmax(axis=1), np.sort(logits.astype(float), axis=1)
    losses = (predictions != y).astype(float)
    doubt = special.logsumexp(ordered[:, :-1], axis=1) - ordered[:, -1]
    features = features.astype(float)
    features = (features - features.mean(axis=0)) / features.std(axis=0).mean()
    scores = {
        "predictions": {"predictions": predictions},
        "offset": {"offset": doubt},
        "offset, predictions": {"offset": doubt, "predictions": predictions},
        "offset, predictions, shared_weights": {"offset": doubt, "predictions": predictions},
    }
    orders = [np.random.default_rng(s).permutation(len(y)) for s in range(2 if run.quick else 10)]
    splits = [np.array_split(order, 3) for order in orders]
    baseline = np.array([100 * aurc(doubt[test], losses[test]) for *_, test in splits])
    for name, per_row in scores.items():
        inputs = {"features": features, **per_row}
        found = np.array([100 * _tested(inputs, losses, "shared" in name, s) for s in splits])
        row = {"options": name, "max_softmax": baseline.mean(), "aurc": found.mean()}
        excess = found - baseline
        yield row | {"paired_error": stats.sem(excess), "share_no_worse": (excess <= 0).mean()}


def _tested(inputs: dict[str, Any], losses: NDArray, shared: bool, split: Sequence[Any]) -> float:
    def on(rows: NDArray) -> dict[str, Any]:
        return {name: values[rows] for name, values in inputs.items()}

    def area(solution: solver.Solution, rows: NDArray) -> float:
        return aurc(solution.uncertainty(**on(rows)), losses[rows])

    train, validation, test = split
    path = solver.solve_path(**on(train), losses=losses[train], Cs=_CS, shared_weights=shared)
    return area(min(path, key=lambda solution: area(solution, validation)), test)


TABLES = {"areas": areas}
