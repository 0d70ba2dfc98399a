"""Reading and writing whole files, so that a failed write never leaves half of one."""

import os
import shutil
from pathlib import Path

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
