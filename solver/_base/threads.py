"""Threads that share a loop over rows, and live no longer than a `with` block."""

import os
from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from typing import Any, Self, TypeVar

from solver._base.arrays import as_integer

T = TypeVar("T")

# A sleeping thread can take a millisecond to get a core of its own, above all in a virtual
# machine. With fewer multiply-adds than this to share, waking it was measured to be a loss.
_WORK_PER_THREAD = 1_000_000
# The products are bound by memory bandwidth, which more threads than this rarely add to.
_MOST_DEFAULT_THREADS = 16


class Threads:
    """At most `n_threads` threads, the caller's included. They start when first needed."""

    def __init__(self, n_threads: int | None = None) -> None:
        self.count = (
            _default_count()
            if n_threads is None
            else as_integer(n_threads, "n_threads", at_least=1)
        )
        self._pool: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        if self._pool is not None:
            self._pool.shutdown()
            self._pool = None

    def shares(self, size: int, work: int) -> list[int]:
        """Return the bounds of equal shares of `range(size)`, one for each thread worth waking."""
        count = max(1, min(self.count, size, work // _WORK_PER_THREAD))
        return [size * share // count for share in range(count + 1)]

    def split(self, task: Callable[[int, int], T], size: int, work: int) -> list[T]:
        """Return `task(start, stop)` for each share. Fixed shares make sums reproducible."""
        if work < 2 * _WORK_PER_THREAD or self.count == 1:
            return [task(0, size)]
        bounds = self.shares(size, work)
        others = [self._start(partial(task, *share)) for share in pairwise(bounds[1:])]
        return [task(0, bounds[1]), *(finish() for finish in others)]

    def _start(self, share: Callable[[], T]) -> Callable[[], T]:
        """Hand `share` to a thread if one can be had. Return the call that gives its result."""
        once = cache(share)
        try:
            # Once the main thread has ended, Python refuses both this import and new tasks.
            from concurrent.futures import ThreadPoolExecutor

            self._pool = self._pool or ThreadPoolExecutor(self.count - 1, "sele-solver")
            finish: Callable[[], T] = self._pool.submit(once).result
        except RuntimeError:
            self.__exit__()  # A pool that failed to start a thread may still run the share.
            return once
        return finish


def _default_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    count = min(cores or 1, _MOST_DEFAULT_THREADS)
    # joblib and Dask set this in their workers, to share the cores out between them.
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(count, int(limit)) if limit.isdecimal() and int(limit) > 0 else count
