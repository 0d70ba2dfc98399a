"""A guard's file: a line that vouches for the rest, a line of JSON, and then the arrays' bytes.

Nothing in it is executed. docs/files.md describes it, and changing the name or the fields
of a class in `_RECORDS` changes the format.
"""

import dataclasses
import hashlib
import json
import math
import os
from typing import Any, BinaryIO

import numpy as np

from solver._base.files import FilePath, as_path, write_bytes
from solver._base.labels import label_from_json, label_to_json
from solver._learning.neighbours import Neighbours
from solver.guard import _scores
from solver.guard._features import Encoding
from solver.guard._log import Input, Schema
from solver.guard._summary import Summary
from solver.selective import Rule, RuleSet
from solver.selective._rule import from_json

_FORMAT, _VERSION = "sele-solver/guard", 1
_MAX_BYTES = 2**30
_LONGEST_HEADER = 1024
_DTYPES = ("<i2", "<i8", "<f4", "<f8")
_RECORDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(Schema, Input, Summary, Neighbours, Encoding),
        *(_scores.OwnDoubt, _scores.FixedVote, _scores.CappedVote, _scores.Learned),
        *(_scores.Reference, _scores.Scaling, _scores.Signals),
    )
}


def write(path: FilePath, parts: dict[str, Any]) -> None:
    """Write `parts` so that `path` holds either its old bytes or all of the new ones."""
    arrays = bytearray()
    content = {name: _encode(part, arrays) for name, part in parts.items()}
    body = json.dumps(content, allow_nan=False).encode() + b"\n" + arrays
    if len(body) > _MAX_BYTES:
        raise ValueError(f"the guard has {len(body):,} bytes, but the limit is {_MAX_BYTES:,}")
    digest = hashlib.sha256(body).hexdigest()
    header = {"format": _FORMAT, "version": _VERSION, "bytes": len(body), "sha256": digest}
    write_bytes(path, json.dumps(header).encode() + b"\n" + body)


def read(path: FilePath, names: tuple[str, ...]) -> list[Any]:
    """Return the parts of these names, or raise a ValueError that says what is wrong."""
    with as_path(path).open("rb") as file:
        where = f"path {os.fspath(path)!r}"
        body = _read_body(file, where)
    try:
        end = body.index(b"\n")
        content, arrays = json.loads(body[:end]), memoryview(body)[end + 1 :]
        return [_decode(content[name], arrays) for name in names]
    except (LookupError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise ValueError(f"{where} is damaged: {error!r}") from error


def _read_body(file: BinaryIO, where: str) -> bytes:
    """Check all that the first line and the file's size can show, before reading any more."""
    try:
        header = json.loads(file.readline(_LONGEST_HEADER))
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict) or header.get("format") != _FORMAT:
        raise ValueError(f"{where} is damaged or is not a saved guard of sele-solver")
    version, expected = header.get("version"), header.get("bytes")
    if type(version) is not int or type(expected) is not int or min(version, expected) < 1:
        raise ValueError(f"{where} is damaged: its first line has no valid version and size")
    if version > _VERSION:
        raise ValueError(
            f"{where} is a guard of format version {version}, and this sele-solver reads only up "
            f"to {_VERSION}. Upgrade sele-solver to a newer one."
        )
    size = os.fstat(file.fileno()).st_size - file.tell() if file.seekable() else expected
    if max(size, expected) > _MAX_BYTES:
        raise ValueError(f"{where} is too large: a saved guard has at most {_MAX_BYTES:,} bytes")
    if size != expected:
        raise ValueError(f"{where} is damaged: it has {size:,} bytes in place of {expected:,}")
    body = file.read(expected)
    if hashlib.sha256(body).hexdigest() != header.get("sha256"):
        raise ValueError(f"{where} is damaged: its content does not match its checksum")
    return body


def _encode(value: Any, arrays: bytearray) -> Any:
    if isinstance(value, np.ndarray):
        dtype, start = value.dtype.newbyteorder("<"), len(arrays)
        arrays += value.astype(dtype, copy=False).tobytes()
        return {"type": "array", "dtype": dtype.str, "shape": value.shape, "start": start}
    if isinstance(value, tuple):
        return {"type": "labels", "values": list(map(label_to_json, value))}
    if isinstance(value, Rule | RuleSet):
        return {"type": "rule", **value.to_dict()}
    if dataclasses.is_dataclass(value):
        fields = {
            f.name: _encode(getattr(value, f.name), arrays) for f in dataclasses.fields(value)
        }
        return {"type": type(value).__name__, **fields}
    return [_encode(item, arrays) for item in value] if isinstance(value, list) else value


def _decode(saved: Any, arrays: memoryview) -> Any:
    if isinstance(saved, list):
        return [_decode(item, arrays) for item in saved]
    if not isinstance(saved, dict):
        return saved
    kind = saved.pop("type")
    if kind == "array":
        dtype = np.dtype(_DTYPES[_DTYPES.index(saved["dtype"])])
        flat = np.frombuffer(arrays, dtype, math.prod(saved["shape"]), saved["start"])
        # The copy is aligned and in this machine's byte order, as the fitted array was.
        return flat.astype(dtype.newbyteorder("=")).reshape(saved["shape"])
    if kind == "labels":
        return tuple(map(label_from_json, saved["values"]))
    if kind == "rule":
        return from_json(saved)
    return _RECORDS[kind](**{name: _decode(item, arrays) for name, item in saved.items()})
