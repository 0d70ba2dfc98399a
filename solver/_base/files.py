"""Saved files: strict JSON that names its format and version, written atomically."""

import hashlib
import itertools
import json
import math
import os
import shutil
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeVar

FilePath = str | os.PathLike[str]


def read_bytes(path: FilePath) -> bytes:
    return as_path(path).read_bytes()


def write_bytes(path: FilePath, data: bytes) -> None:
    """Write `data` so that a file at `path` holds either its old bytes or all of the new ones.

    A pipe or a device, such as /dev/stdout, is written to and stays what it is.
    """
    target = as_path(path)
    try:
        if target.exists() and not target.is_file():
            target.write_bytes(data)
        else:
            _replace(target.resolve(), data)
    except OSError as error:
        # The scratch file's name would mean nothing to the caller.
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error


def _replace(target: Path, data: bytes) -> None:
    scratch = target.with_name(f".{os.urandom(16).hex()}.tmp")
    try:
        with scratch.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            shutil.copymode(target, scratch)
        scratch.replace(target)
    finally:
        if scratch.exists():
            scratch.unlink()


def as_path(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a string or a path, got {type(path).__name__}")
    return Path(path)


# Checksums of saved JSON. A changed digit is still valid JSON, and would be a false certificate.
#
# JSON has one type of number, so a tool that rewrites a file may spell 1.0 as 1, 2 as 2.0, and
# -0.0 as 0. A file therefore has two checksums: "sha256" of its numbers as Python spells them, and
# "sha256_of_values" of their values alone. Files of sele-solver 0.1.0 have only the first.

# From here on, a float64 no longer tells neighbouring integers apart.
LARGEST_EXACT_INTEGER = 2**53
# The keys of files with one checksum that hold integers. All their other numbers are floats.
_COUNTS = ("n_iter", "n_planes", "n_features")
# Each further zero doubles the time that it takes to refuse a file that is really damaged.
_MOST_ZEROS_OF_MIXED_SIGN = 6


def checksums(content: Any) -> dict[str, str]:
    """Return the fields that go into the file beside `content`."""
    exact = _digest(content)
    return {"sha256": exact, "sha256_of_values": _digest([exact, _respelled(content, _plain)])}


def verified_content(document: dict[str, Any]) -> Any:
    """Return the content that was saved. If it was rewritten, whole floats may be integers."""
    content, exact = document["content"], document["sha256"]
    if _digest(content) == exact:
        return content
    if "sha256_of_values" in document:
        content = _respelled(content, _plain)
        if _digest([exact, content]) == document["sha256_of_values"]:
            return content
    elif isinstance(content, dict):
        for original in _possible_originals(content):
            if _digest(original) == exact:
                return original
    raise ValueError("its content does not match its checksum")


def _possible_originals(content: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the spellings of these values that a rule or a solution with one checksum can have."""
    typed = _with_types(content)
    if "theta" not in typed:
        yield typed
        return
    labels = content["labels"]
    spellings = (
        [labels, _respelled(labels, _plain), _respelled(labels, float)] if labels else [labels]
    )
    for theta in _with_signed_zeros(typed["theta"]):
        for spelling in spellings:
            yield typed | {"theta": theta, "labels": spelling}


def _with_types(record: dict[str, Any]) -> dict[str, Any]:
    typed = {key: _respelled(v, _plain if key in _COUNTS else float) for key, v in record.items()}
    if "history" in record:
        typed["history"] = [_with_types(dict(progress)) for progress in record["history"]]
    return typed


def _with_signed_zeros(theta: list[float]) -> Iterator[list[float]]:
    """Yield theta with the signs that its zeros may have had: all alike, or any if they are few."""
    yield theta
    n_zeros = theta.count(0) if isinstance(theta, list) else 0
    is_few = n_zeros <= _MOST_ZEROS_OF_MIXED_SIGN
    for signs in itertools.product((0.0, -0.0), repeat=n_zeros if is_few else 1):
        zeros = itertools.cycle(signs)
        yield [next(zeros) if weight == 0 else weight for weight in theta]


def _respelled(content: Any, spell: Callable[[Any], Any]) -> Any:
    if isinstance(content, dict):
        return {key: _respelled(value, spell) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [_respelled(value, spell) for value in content]
    is_number = isinstance(content, int | float) and not isinstance(content, bool)
    return spell(content) if is_number else content


def _plain(number: float) -> float:
    """One spelling for each value. An integer that no float64 equals keeps its own."""
    if abs(number) < LARGEST_EXACT_INTEGER:
        return int(number) if number == int(number) else number
    return float(number) if _is_a_float(number) else number


def _is_a_float(number: float) -> bool:
    """Whether `number` is a float64, or the shortest digits of one, padded with zeros."""
    return number in (float(number), Decimal(repr(float(number))))


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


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
