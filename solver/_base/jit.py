"""The one decorator that compiles kernels."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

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
            with contextlib.suppress(Exception):  # As when no directory is writable.
                dispatcher._cache = _OptionalCache(function)
        return cast(Function, dispatcher)

    return compile_lazily


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, except that a full disk or a damaged entry only costs a compilation."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file.__class__ = _LabelledFile

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # The public method first loads all of Numba's compiler, which takes longer than the
            # import itself. Kernels that never allocate need none of it to run.
            return self._load_overload(signature, context)
        except Exception:  # Unpickling damaged bytes can raise anything.
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(signature, result)


class _LabelledFile(IndexDataCacheFile):  # type: ignore[misc]
    """Each entry says what it is. Processes that compile at once can cross Numba's own index,
    and code for another dtype would return wrong numbers without any error."""

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (key, self._source_stamp, data))

    def load(self, key: Any) -> Any:
        entry = super().load(key)
        return entry[2] if entry and entry[:2] == (key, self._source_stamp) else None
