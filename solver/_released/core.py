"""The old names and states of the classes at the package's root."""

from typing import Any

import numpy as np

from solver._released import Retired, State

# What a SeleRisk holds. Only the attributes are read, so any class at the path will do.
MOVED: dict[str, object] = dict.fromkeys(
    [
        "solver._problem.Problem",
        "solver._distributed.chunks.ChunkedMatrix",
        "solver._distributed.chunks.Summary",
        "solver._distributed.parts.Parts",
        "solver._distributed.parts.Profile",
        "solver._distributed.problem.DaskProblem",
        "solver._distributed.workers.ThisProcess",
    ],
    Retired,
)


def upgrade_risk(risk_class: Any, state: State) -> State:
    """Build the risk anew from the arguments that its old records still hold."""
    old = state["_problem"].__dict__
    if "_rows" in old:
        arguments = _from_dask_problem(old["_matrix"].__dict__, old["_rows"].__dict__)
    else:
        arguments = _from_problem(old)
    upgraded: State = risk_class(**arguments, n_threads=state["_n_threads"]).__getstate__()
    return upgraded


def _from_problem(problem: State) -> State:
    return {
        "features": problem["matrix"],
        "losses": problem["losses"],
        "predictions": problem["label_codes"],
        "sample_weight": problem["weights"],
        "parts": 1 if problem["part_codes"] is None else problem["part_codes"],
    }


def _from_dask_problem(matrix: State, rows: State) -> State:
    """A risk could only be pickled under a local scheduler, so its chunks are in memory."""
    features = _join_rows(matrix["handles"])
    if "held" not in rows:
        return {**_from_problem(rows), "features": features}
    # With parts="chunks", only the chunks that have any weight kept their vectors.
    sizes = np.diff(matrix["bounds"])
    parts = np.repeat(np.arange(len(sizes)), sizes)
    kept = np.isin(parts, rows["chunks"])
    losses, weights, codes = (_join_rows(vectors) for vectors in zip(*rows["held"], strict=True))
    losses, weights = _scatter(losses, kept), _scatter(weights, kept)
    if codes is not None:
        # A label that only weightless rows have still has its block in theta.
        codes = _scatter(codes, kept)
        absent = np.setdiff1d(np.arange(rows["n_labels"]), codes[kept])
        codes[~kept] = np.resize(absent, np.count_nonzero(~kept))
    return {
        "features": features,
        "losses": losses,
        "predictions": codes,
        "sample_weight": weights,
        "parts": parts,
    }


def _join_rows(chunks: Any) -> Any:
    from scipy import sparse

    if chunks[0] is None:
        return None
    if any(map(sparse.issparse, chunks)):
        return sparse.vstack([sparse.csr_array(chunk) for chunk in chunks], format="csr")
    return np.concatenate(chunks)


def _scatter(values: Any, kept: Any) -> Any:
    """Return `values` on the kept rows and zeros on the others."""
    if kept.all():
        return values
    spread = np.zeros(len(kept), values.dtype)
    spread[kept] = values
    return spread
