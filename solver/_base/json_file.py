"""Saved files: strict JSON that names its format and version, written atomically."""

import json
import math
import os
from collections.abc import Callable
from typing import Any, TypeVar

from solver._base.checksums import checksums, verified_content
from solver._base.files import FilePath as FilePath
from solver._base.files import read_bytes, write_bytes

T = TypeVar("T")


def write_document(path: FilePath, kind: str, version: int, content: dict[str, Any]) -> None:
    """Write `content` so that `path` holds either its old bytes or all of the new ones."""
    header = {"format": f"sele-solver/{kind}", "version": version, **checksums(content)}
    write_bytes(path, json.dumps(header | {"content": content}, allow_nan=False).encode() + b"\n")


def read_document(
    path: FilePath, kind: str, newest_version: int, build: Callable[[dict[str, Any]], T]
) -> T:
    """Return `build(content)`, or raise a ValueError that says what is wrong with the file.

    `build` must take an integer wherever a float was saved, since a JSON tool may write 1.0 as 1.
    """
    data = read_bytes(path)
    where = f"path {os.fspath(path)!r}"
    try:
        document = json.loads(data, parse_int=lambda text: -0.0 if text == "-0" else int(text))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{where} is damaged or is not a saved {kind}: {error}") from error
    if not isinstance(document, dict) or document.get("format") != f"sele-solver/{kind}":
        raise ValueError(f"{where} is not a saved {kind} of sele-solver")
    version = document.get("version")
    if not isinstance(version, int | float) or version is True or version < 1 or version % 1:
        raise ValueError(f"{where} is damaged: its format version is {version!r}")
    if version > newest_version:
        raise ValueError(
            f"{where} has format version {version}, which is newer than this sele-solver reads "
            f"(up to {newest_version}). Upgrade sele-solver."
        )
    try:
        return build(verified_content(document))
    except KeyError as error:
        raise ValueError(f"{where} is damaged: {error} is missing") from error
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise ValueError(f"{where} is damaged: {error}") from error


def encode_float(value: float) -> float | str:
    """Strict JSON has no infinities, so they are written as the strings that `float` reads."""
    return float(value) if math.isfinite(value) else str(float(value))
