"""The one decorator that compiles kernels, their cache, and a clock that skips compiling."""

import contextlib
import hashlib
import inspect
import os
import pickle
import sys
import threading
import time
import uuid
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(*, reorder_sums: bool = False, inner: bool = False) -> Callable[[Function], Function]:
    """Compile lazily, serially and without the GIL; cache on disk where that is possible.

    Kernels never allocate: callers pass buffers in. That spares the reference counting, which
    would otherwise be much of the compile time. A cached kernel keeps a stale copy of a callee
    from another file, so kernels that call each other share a file.

    Parameters
    ----------
    reorder_sums
        Let dot products use vector registers. NaN and infinity still propagate.
    inner
        The kernel is only called by other kernels, and is cached as part of them.
    """

    def compile_lazily(function: Function) -> Function:
        dispatcher = numba.njit(
            nogil=True,
            error_model="numpy",
            fastmath={"reassoc", "contract"} if reorder_sums else False,
            no_cfunc_wrapper=True,
            no_cpython_wrapper=inner,
            _nrt=False,
        )(function)
        if not inner:
            dispatcher._cache = _Cache(function)
        return cast(Function, dispatcher)

    return compile_lazily


class _Cache:
    """One file for each signature of a kernel. Any failure only costs a compilation, even that of
    the private parts of Numba that it uses.

    Numba's own cache does not read a folder that it cannot write, as in a container. And processes
    that compile at once can cross its index, so that code for another dtype returns wrong numbers.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name, self._source = function.__name__, Path(inspect.getfile(function))
        self._version = _digest(self._source) + _digest(Path(__file__))

    @property
    def cache_path(self) -> str:
        return str(self._folders()[0])

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Unlike Numba's, this does not load the compiler, which takes longer than the import."""
        for folder in self._folders():
            with contextlib.suppress(Exception):  # Unpickling damaged bytes can raise anything.
                name = self._file_name(signature, context.codegen())
                checksum, _, code = (folder / name).read_bytes().partition(b" ")
                if checksum == _checksum(name, code):
                    return numba.core.compiler.CompileResult._rebuild(context, *pickle.loads(code))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        for folder in self._folders():
            scratch = folder / uuid.uuid4().hex
            with contextlib.suppress(Exception):
                name = self._file_name(signature, result.codegen)
                code = numba.core.serialize.dumps(result._reduce())
                folder.mkdir(parents=True, exist_ok=True)
                try:
                    scratch.write_bytes(_checksum(name, code) + b" " + code)
                    scratch.replace(folder / name)
                    return
                finally:
                    scratch.unlink(missing_ok=True)

    def _file_name(self, signature: Any, codegen: Any) -> str:
        """It hashes all that the code depends on, and no date, since images round those."""
        key = signature, codegen.magic_tuple(), sys.version, numba.__version__, self._version
        return f"{self._name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}.nbc"

    def _folders(self) -> list[Path]:
        if numba.config.CACHE_DIR:
            return [Path(numba.config.CACHE_DIR, "sele-solver")]
        users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        return [self._source.parent / "__pycache__", Path(users, "sele-solver")]


@cache
def _digest(source: Path) -> str:
    """Taken on import, since an upgrade may replace the file later."""
    content = source.read_bytes() if source.is_file() else uuid.uuid4().bytes
    return hashlib.sha256(content).hexdigest()


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).hexdigest().encode()


class _Compiling(event.Listener):  # type: ignore[misc]
    """Adds up the time for which some thread holds Numba's compiler, or waits for it."""

    def __init__(self) -> None:
        self._lock, self._depth = threading.Lock(), 0
        self.state: tuple[float, float | None] = 0.0, None
        """The seconds of past compiling, and when the present one began."""

    def on_start(self, _: Any) -> None:
        with self._lock:
            self._depth += 1
            if self._depth == 1:
                self.state = self.state[0], time.perf_counter()

    def on_end(self, _: Any) -> None:
        with self._lock:
            self._depth, (seconds, since) = max(self._depth - 1, 0), self.state
            if self._depth == 0 and since is not None:
                self.state = seconds + time.perf_counter() - since, None


_COMPILING = _Compiling()
event.register("numba:compiler_lock", _COMPILING)


def clock() -> float:
    """The seconds of `perf_counter`, less those spent compiling or loading kernels."""
    seconds, since = _COMPILING.state
    return (time.perf_counter() if since is None else since) - seconds
