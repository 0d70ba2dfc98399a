"""The old names and states of the classes at the package's root."""

from typing import Any

import numpy as np

from solver._released import Retired, State

# What a SeleRisk held. Only the attributes are read, so any class at the path will do.
MOVED: dict[str, object] = dict.fromkeys(
    [
        "solver._problem.Problem",
        "solver._distributed.chunks.ChunkedMatrix",
        "solver._distributed.chunks.Summary",
        "solver._distributed.parts.Parts",
        "solver._distributed.parts.Profile",
        "solver._distributed.problem.DaskProblem",
        "solver._distributed.problem.PartedProblem",
    ],
    Retired,
)


def upgrade_risk(risk_class: Any, state: State) -> State:
    """Build a SeleRisk of 0.1 or 0.2 anew, from the arguments that its old records still hold.

    A risk on Dask could only be pickled under a local scheduler, so its chunks are in memory.
    """
    data = state.get("_data") or state["_problem"]
    old = vars(getattr(data, "problem", data))
    matrix, rows = old.get("matrix", old.get("_matrix")), old.get("parts", old.get("_rows"))
    rows = old if rows is None else vars(rows)
    layout = old["schema"].layout if "schema" in old else None
    if "held" in rows:
        arguments = _from_chunks(
            vars(matrix), rows, layout.n_labels if layout else rows["n_labels"]
        )
    else:
        arguments = {
            "losses": rows["losses"],
            "sample_weight": rows["weights"],
            "offset": rows.get("offset"),
            "predictions": rows["label_codes"],
            "parts": 1 if rows["part_codes"] is None else rows["part_codes"],
        }
    risk = risk_class(
        _join_rows(vars(matrix)["handles"]) if isinstance(matrix, Retired) else matrix,
        **arguments,
        shared_weights=layout is not None and layout.is_shared,
        n_threads=state["_n_threads"],
    )
    return dict(risk.__getstate__())


def _from_chunks(matrix: State, rows: State, n_labels: int) -> State:
    """With parts="chunks", only the chunks that have any weight kept their vectors."""
    sizes = np.diff(matrix["bounds"])
    parts = np.repeat(np.arange(len(sizes)), sizes)
    kept = np.isin(parts, rows["chunks"])
    # 0.1 had no offset.
    losses, weights, *offset, codes = (
        _scatter(_join_rows(vectors), kept) for vectors in zip(*rows["held"], strict=True)
    )
    if codes is not None:
        # A label that only weightless rows have still has its block in theta.
        absent = np.setdiff1d(np.arange(n_labels), codes[kept])
        codes[~kept] = np.resize(absent, np.count_nonzero(~kept))
    return {
        "losses": losses,
        "sample_weight": weights,
        "offset": offset[0] if offset else None,
        "predictions": codes,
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
    if values is None:
        return None
    spread = np.zeros(len(kept), values.dtype)
    spread[kept] = values
    return spread
