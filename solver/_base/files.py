"""Saved files: strict JSON that names its format and version, written atomically."""

import errno
import hashlib
import io
import itertools
import json
import math
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias, TypeVar

from solver._base.arrays import short_type

if TYPE_CHECKING:
    PathOrFile: TypeAlias = str | os.PathLike[str] | IO[bytes] | io.BufferedIOBase | io.RawIOBase
else:
    PathOrFile = short_type("PathOrFile")

# The most links that Linux follows in one path.
_MOST_LINKS = 40


def describe(source: PathOrFile) -> str:
    """Name a path or a file object in an error."""
    return f"path {os.fspath(source)!r}" if isinstance(source, str | os.PathLike) else "the file"


@contextmanager
def opened(source: PathOrFile) -> Iterator[IO[bytes]]:
    """Open a path for reading. A caller's file is read from where it stands, and stays open.

    One that stands at its end, as it does after saving, is read from its start.
    """
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            yield file
    else:
        file = _binary_file(source, "read")
        if getattr(file, "seekable", bool)() and (place := file.tell()):
            file.seek(place if file.read(1) else 0)
        yield file


def read_bytes(source: PathOrFile) -> bytes:
    with opened(source) as file:
        return file.read()


def write_bytes(target: PathOrFile, data: bytes) -> None:
    """Write `data` so that a file at a path holds either its old bytes or all of the new ones.

    A file object, a pipe, a device or a stream such as /dev/stdout is written into where it stands.
    """
    if not isinstance(target, str | os.PathLike):
        file = _binary_file(target, "write")
        count = file.write(data)
        while isinstance(file, io.RawIOBase) and (data := data[count:]):  # It may take only a part.
            count = file.write(data)
        return
    path = Path(target)
    try:
        if (descriptor := _descriptor_behind(path)) is not None:
            for printed in filter(None, (sys.stdout, sys.stderr)):
                printed.flush()
            with open(descriptor, "wb", closefd=False) as stream:
                stream.write(data)
        elif path.exists() and not path.is_file():
            path.write_bytes(data)
        else:
            _replace(path.resolve(), data)
    except OSError as error:
        # The scratch file's name would mean nothing to the caller.
        raise OSError(error.errno, error.strerror, os.fspath(target)) from error


def _binary_file(file: Any, method: str) -> Any:
    if isinstance(file, io.TextIOBase):
        raise TypeError(f"path is a text file; open it in binary mode, '{method[0]}b'")
    if not hasattr(file, method):
        hint = "; wrap bytes in io.BytesIO" if isinstance(file, bytes) else ""
        raise TypeError(
            f"path must be a string, a path or a binary file, got {type(file).__name__}{hint}"
        )
    return file


def _descriptor_behind(path: Path) -> int | None:
    """Return the number of the open file that a path such as /dev/stdout stands for."""
    for _ in range(_MOST_LINKS):
        path = path.parent.resolve() / path.name
        if found := re.fullmatch(rf"/(?:dev|proc/{os.getpid()}(?:/task/\d+)?)/fd/(\d+)", str(path)):
            return int(found[1])
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def _replace(target: Path, data: bytes) -> None:
    old = target.stat() if target.exists() else None
    # The mode counts too, since root may write to any file.
    if old and not (old.st_mode & 0o222 and os.access(target, os.W_OK)):
        raise OSError(errno.EACCES, "The file is read-only; make it writable or save elsewhere")
    scratch = target.with_name(f".{os.urandom(16).hex()}.tmp")
    mode = 0o600 if old else 0o666
    try:
        with open(scratch, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if old:
                _keep_owner(scratch, old)
                shutil.copystat(target, scratch)  # Its mode and its access control list.
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(target)
    finally:
        if scratch.exists():
            scratch.unlink()


def _keep_owner(scratch: Path, old: os.stat_result) -> None:
    new = scratch.stat()
    if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
        try:
            os.chown(scratch, old.st_uid, old.st_gid)
        except PermissionError as error:
            raise OSError(
                errno.EPERM,
                "A new file could not keep this one's owner and group; save as its owner, or pass "
                "open(path, 'wb') to write into it",
            ) from error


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


def write_document(path: PathOrFile, kind: str, version: int, content: dict[str, Any]) -> None:
    """Write `content` so that `path` holds either its old bytes or all of the new ones."""
    header = {"format": f"sele-solver/{kind}", "version": version, **checksums(content)}
    write_bytes(path, json.dumps(header | {"content": content}, allow_nan=False).encode() + b"\n")


def read_document(
    path: PathOrFile, kind: str, newest_version: int, build: Callable[[dict[str, Any]], T]
) -> T:
    """Return `build(content)`, or raise a ValueError that says what is wrong with the file.

    `build` must take an integer wherever a float was saved, since a JSON tool may write 1.0 as 1.
    """
    data = read_bytes(path)
    where = describe(path)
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
