"""Saved files: strict JSON that names its format and version, written atomically."""

import hashlib
import json
import math
import os
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
FilePath = str | os.PathLike[str]


def write_document(path: FilePath, kind: str, version: int, content: dict[str, Any]) -> None:
    """Write `content` so that `path` holds either its old bytes or all of the new ones."""
    document = {
        "format": f"sele-solver/{kind}",
        "version": version,
        "sha256": _checksum(content),
        "content": content,
    }
    text = json.dumps(document, allow_nan=False) + "\n"
    target = _as_path(path).resolve()
    scratch = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with scratch.open("x", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, scratch)
        scratch.replace(target)
    except OSError as error:
        # The scratch file's name would mean nothing to the caller.
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        if scratch.exists():
            scratch.unlink()


def read_document(
    path: FilePath, kind: str, newest_version: int, build: Callable[[dict[str, Any]], T]
) -> T:
    """Return `build(content)`, or raise a ValueError that says what is wrong with the file."""
    data = _as_path(path).read_bytes()
    where = f"path {os.fspath(path)!r}"
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{where} is damaged or is not a saved {kind}: {error}") from error
    if not isinstance(document, dict) or document.get("format") != f"sele-solver/{kind}":
        raise ValueError(f"{where} is not a saved {kind} of sele-solver")
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise ValueError(f"{where} is damaged: its format version is {version!r}")
    if version > newest_version:
        raise ValueError(
            f"{where} has format version {version}, which is newer than this sele-solver reads "
            f"(up to {newest_version}). Upgrade sele-solver."
        )
    try:
        if _checksum(document["content"]) != document["sha256"]:
            raise ValueError("its content does not match its checksum")
        return build(document["content"])
    except KeyError as error:
        raise ValueError(f"{where} is damaged: {error} is missing") from error
    except (TypeError, ValueError) as error:
        raise ValueError(f"{where} is damaged: {error}") from error


def encode_float(value: float) -> float | str:
    """Strict JSON has no infinities, so they are written as the strings that `float` reads."""
    return float(value) if math.isfinite(value) else str(float(value))


def _checksum(content: Any) -> str:
    # A changed digit is still valid JSON, and would be a false certificate or guarantee.
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _as_path(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a string or a path, got {type(path).__name__}")
    return Path(path)
