"""A safer disk cache for kernels. It builds on private parts of Numba, which may move."""

import contextlib
from collections.abc import Callable
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile


class OptionalCache(FunctionCache):  # type: ignore[misc]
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
            with contextlib.suppress(Exception):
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
