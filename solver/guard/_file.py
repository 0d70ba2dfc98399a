"""A guard's saved form. Its file is a line that vouches for the rest, a line of JSON, and arrays.

Nothing in it is executed. docs/serving.md describes it, and a change of any key raises the version.
"""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import IO, Any, NamedTuple, Protocol

import numpy as np

from solver._base.arrays import Floats
from solver._base.files import PathOrFile, describe, opened, write_bytes
from solver._base.labels import label_from_json, label_to_json
from solver.guard._log import Log, Schema
from solver.guard._report import Report
from solver.guard._score import GuardScore, Voters
from solver.guard._seen import FittedLog
from solver.selective import Rule, RuleSet
from solver.selective._target import rule_from_dict

_FORMAT, _VERSION = "sele-solver/guard", 2
_MAX_BYTES = 2**30
_LONGEST_HEADER = 1024
_DTYPES = ("|b1", "<i2", "<i8", "<f4", "<f8")


class SavedScore(Protocol):
    """A `GuardScore`, or a score of version 1."""

    @property
    def voters(self) -> Sequence[Voters | None]: ...

    def __call__(self, log: Log) -> Floats: ...

    def to_dict(self) -> dict[str, Any]: ...


class Parts(NamedTuple):
    """All that a guard holds."""

    schema: Schema
    score: SavedScore
    rule: Rule | RuleSet
    by_prediction: bool
    report: Report
    #: None if no label taught the score.
    seen: FittedLog | None

    def to_dict(self) -> dict[str, Any]:
        """Return what JSON holds, with arrays, the rule, and tuples of labels of any type."""
        return {
            "version": _VERSION,
            "schema": replace(self.schema, classes=None).to_dict(),
            "classes": self.schema.classes,
            "score": self.score.to_dict(),
            "rule": self.rule,
            "by_prediction": self.by_prediction,
            "report": asdict(self.report),
            "seen": self.seen and self.seen.to_dict(),
        }

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Parts:
        score_from_dict: Callable[[Any], SavedScore] = GuardScore.from_dict
        if "version" not in saved or "type" in saved["score"]:
            from solver._released.guard import ReleasedScore, upgrade

            saved, score_from_dict = saved if "version" in saved else upgrade(saved), ReleasedScore
        if saved["version"] > _VERSION:
            raise ValueError("this guard was pickled by a newer sele-solver. Upgrade sele-solver.")
        return cls(
            replace(Schema.from_dict(saved["schema"]), classes=saved["classes"]),
            score_from_dict(saved["score"]),
            saved["rule"],
            saved["by_prediction"],
            Report(**saved["report"]),
            saved["seen"] and FittedLog.from_dict(saved["seen"]),
        )


def write(target: PathOrFile, parts: Parts) -> None:
    arrays = bytearray()
    content = _encode(parts.to_dict(), arrays)
    body = json.dumps(content, allow_nan=False).encode() + b"\n" + arrays
    if len(body) > _MAX_BYTES:
        raise ValueError(f"the guard has {len(body):,} bytes, but the limit is {_MAX_BYTES:,}")
    digest = hashlib.sha256(body).hexdigest()
    header = {"format": _FORMAT, "version": _VERSION, "bytes": len(body), "sha256": digest}
    write_bytes(target, json.dumps(header).encode() + b"\n" + body)


def read(source: PathOrFile) -> Parts:
    """Return a saved guard's parts, or raise a ValueError that says what is wrong."""
    with opened(source) as file:
        body = _read_body(file, describe(source))
    try:
        end = body.index(b"\n")
        return Parts.from_dict(_decode(json.loads(body[:end]), memoryview(body)[end + 1 :]))
    except (LookupError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise ValueError(f"{describe(source)} is damaged: {error!r}") from error


def _read_body(file: IO[bytes], where: str) -> bytes:
    """Check all that the first line can show, before reading any more."""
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
    if expected > _MAX_BYTES:
        raise ValueError(f"{where} is too large: a saved guard has at most {_MAX_BYTES:,} bytes")
    # A pipe or a socket may give fewer bytes at a time than it is asked for.
    body = b""
    while len(body) < expected and (more := file.read(expected - len(body))):
        body += more
    if len(body) < expected or file.read(1):
        found = f"{len(body):,}" if len(body) < expected else "more"
        raise ValueError(f"{where} is damaged: it has {found} bytes in place of {expected:,}")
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
    if isinstance(value, dict):
        return {key: _encode(item, arrays) for key, item in value.items()}
    return [_encode(item, arrays) for item in value] if isinstance(value, list) else value


def _decode(saved: Any, arrays: memoryview) -> Any:
    if isinstance(saved, list):
        return [_decode(item, arrays) for item in saved]
    if not isinstance(saved, dict):
        return saved
    if saved.get("type") == "array":
        dtype = np.dtype(_DTYPES[_DTYPES.index(saved["dtype"])])
        flat = np.frombuffer(arrays, dtype, math.prod(saved["shape"]), saved["start"])
        # The copy is aligned and in this machine's byte order, as the fitted array was.
        return flat.astype(dtype.newbyteorder("=")).reshape(saved["shape"])
    if saved.get("type") == "labels":
        return tuple(map(label_from_json, saved["values"]))
    if saved.get("type") == "rule":
        return rule_from_dict(saved)
    return {key: _decode(item, arrays) for key, item in saved.items()}
