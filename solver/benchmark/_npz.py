"""Reads a problem from an .npz file, whose arrays are named like the arguments of `solve`."""

import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

_REQUIRED = ("features", "losses")
OPTIONAL = (
    "predictions",
    "sample_weight",
    "parts",
    "offset",
    "penalty",
    "l1",
    "bounds",
    "shared_weights",
    "theta0",
)
# What `scipy.sparse.save_npz` writes, in one format or another.
_SPARSE = ("format", "shape", "data", "indices", "indptr", "row", "col", "offsets", "_is_array")
_EXAMPLE = "np.savez(path, features=X, losses=losses)"
_DAMAGE = (EOFError, ValueError, NotImplementedError, zipfile.BadZipFile, zlib.error)


def read_problem(path: Path, only: Collection[str] | None = None) -> dict[str, Any]:
    """Return the file's arguments. An unknown name is an error, unless `only` picks the names."""
    with path.open("rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file)
        except _DAMAGE as error:
            raise ValueError(f"{path} is no .npz file, or is damaged; use {_EXAMPLE}") from error
        names = [name for name in archive if only is None or name in only]
        is_sparse = "format" in names and "features" not in names
        if is_sparse:
            names = ["features", *(name for name in names if name not in _SPARSE)]
        _check_names(path, names, list(archive))
        arrays = {name: _read(path, archive, name) for name in names if name in archive}
    return {"features": _read_sparse(path)} | arrays if is_sparse else arrays


def _check_names(path: Path, names: list[str], found: list[str]) -> None:
    if not set(_REQUIRED) <= set(names):
        raise ValueError(
            f"{path} must hold the arrays features and losses, but holds {found}; use {_EXAMPLE}"
        )
    if unknown := [name for name in names if name not in _REQUIRED + OPTIONAL]:
        raise ValueError(
            f"{path} holds {unknown[0]!r}, but beside features and losses it may hold only "
            + ", ".join(OPTIONAL)
        )


def _read(path: Path, archive: Any, name: str) -> Any:
    try:
        array = np.asarray(archive[name])
    except _DAMAGE as error:
        if "allow_pickle" not in str(error):
            raise ValueError(f"{name} in {path} is damaged: {error}") from error
        raise ValueError(
            f"{name} in {path} holds Python objects, and loading those could run code. "
            f"{_remedy(name)}"
        ) from error
    if name == "bounds" and array.shape[:1] == (2,):
        return tuple(array)
    return array.item() if array.ndim == 0 else array


def _remedy(name: str) -> str:
    if name == "features":
        return (
            "Save np.asarray(X, dtype=float), or for a sparse X call "
            "scipy.sparse.save_npz('X.npz', X) and "
            "np.savez(path, **np.load('X.npz'), losses=losses)"
        )
    kind = "str" if name in ("predictions", "parts") else "float"
    otherwise = "" if name in _REQUIRED else ", or leave it out if it is None"
    return f"Save np.asarray({name}, dtype={kind}){otherwise}"


def _read_sparse(path: Path) -> Any:
    try:
        return sparse.load_npz(path)
    except (KeyError, *_DAMAGE) as error:
        raise ValueError(f"the sparse features in {path} are damaged: {error}") from error
