"""Problems with few rows for each weight: a logged intent classifier, and many labels."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from benchmarks.speed.problems import Problem, gaussian

_ROWS_PER_LABEL, _EMBEDDING_WIDTH = 25, 768


class Case(NamedTuple):
    problem: str
    C: float


# The speed-ups over the bundle count these seven.
HEADLINE = (
    Case("banking-labels-3000", 1e-3),
    Case("banking-labels-3000", 1e-4),
    Case("banking-labels-9083", 1e-4),
    Case("banking-plain-1000", 1e-4),
    Case("banking-plain-1500", 3e-5),
    Case("banking-text-1000", 1e-5),
    Case("banking-text-9083", 1e-6),
)
MANY_LABELS = Case("labels-25000", 1e-4)
# The same embeddings, with enough rows for the bundle.
TALL = Case("banking-plain-9083", 1e-2)
CASES = (*HEADLINE, MANY_LABELS, TALL)


def log_file(data_dir: Path | None) -> Path | None:
    """Banking77's log, if the data folder has it."""
    path = None if data_dir is None else data_dir / "logs" / "banking77.npz"
    return path if path is not None and path.exists() else None


def needs_log(name: str) -> bool:
    return name.startswith("banking")


def build_wide(name: str, data_dir: Path | None) -> Problem:
    """Return the problem `banking-labels|plain|text-ROWS`, or `labels-ROWS`."""
    *_, kind, size = name.split("-")
    n_rows = int(size)
    if not needs_log(name):
        labels = np.random.default_rng(1).integers(n_rows // _ROWS_PER_LABEL, size=n_rows)
        return dataclasses.replace(gaussian(name, n_rows, _EMBEDDING_WIDTH), predictions=labels)
    with np.load(log_file(data_dir)) as log:
        unseen = np.random.default_rng(0).permutation(np.flatnonzero(~log["trained_on"]))
        rows = unseen[:n_rows]
        predictions = log["logits"][rows].argmax(axis=1)
        losses = (predictions != log["y"][rows]).astype(np.float64)
        if kind == "text":
            counts = TfidfVectorizer(ngram_range=(1, 2)).fit_transform(log["text"][rows])
            return Problem(name, sparse.csr_array(counts), losses)
        embeddings = log["embeddings"][unseen].astype(np.float64)
    embeddings -= embeddings.mean(axis=0)
    features = embeddings[:n_rows] / embeddings.std()
    return Problem(name, features, losses, predictions if kind == "labels" else None)
