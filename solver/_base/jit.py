"""The one decorator that compiles kernels."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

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
            # No directory may be writable, or Numba may have moved what our cache builds on.
            with contextlib.suppress(Exception):
                from solver._base.jit_cache import OptionalCache

                dispatcher._cache = OptionalCache(function)
        return cast(Function, dispatcher)

    return compile_lazily
