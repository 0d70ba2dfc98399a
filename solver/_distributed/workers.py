"""Where the chunks live, and how a function is run beside each of them.

A handle stands for a value: a future on a cluster, and otherwise the value itself.
"""

import sys
import uuid
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import dask
import dask.base
import numpy as np
from dask.utils import parse_bytes

from solver._base.lazy import computed_chunks
from solver._base.tables import is_sparse
from solver._base.threads import Threads

Handle = Any
Call = tuple[Any, ...]

_FAN_IN = 32


class Workers(ABC):
    @abstractmethod
    def map(self, function: Callable[..., Any], calls: Iterable[Call]) -> list[Handle]:
        """Start `function(*call)` for each call. Its first argument decides where it runs.

        A task may run twice, or beside another on the same chunk, so it must change nothing.
        """

    @abstractmethod
    def gather(self, handles: list[Handle]) -> list[Any]:
        """Wait for the values, and bring them here."""

    @abstractmethod
    def hold(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Compute the per-row arguments that are Dask's, and return the handles of their chunks."""

    def add_up(self, handles: list[Handle]) -> Any:
        """Sum arrays in a tree, so that few arrive here. The fixed order makes it reproducible."""
        while len(handles) > _FAN_IN:
            groups = [handles[first : first + _FAN_IN] for first in range(0, len(handles), _FAN_IN)]
            handles = self.map(_total, map(tuple, groups))
        return _total(*self.gather(handles))


def current_workers(collection: Any, n_threads: int | None) -> Workers:
    """The cluster that Dask would compute `collection` on, or else this process."""
    owner: Any = getattr(dask.base.get_scheduler(collections=[collection]), "__self__", None)
    return Cluster(owner) if hasattr(owner, "gather") else ThisProcess(n_threads)


class ThisProcess(Workers):
    """A local scheduler leaves the chunks in this process, where our own threads serve them."""

    def __init__(self, n_threads: int | None) -> None:
        self._n_threads = n_threads

    def map(self, function: Callable[..., Any], calls: Iterable[Call]) -> list[Handle]:
        listed = list(calls)
        with Threads(self._n_threads) as threads:
            shares = threads.split(
                lambda start, stop: [_run(function, *call) for call in listed[start:stop]],
                len(listed),
                work=sys.maxsize,
            )
        return [value for share in shares for value in share]

    def gather(self, handles: list[Handle]) -> list[Any]:
        return handles

    def hold(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return computed_chunks(arguments)


class Cluster(Workers):
    """Arguments travel inside tasks, never by `scatter`, so whatever a worker loses is remade."""

    def __init__(self, client: Any) -> None:
        self._client = client
        # Dask warns about a larger message, since it holds the scheduler up.
        threshold = dask.config.get("distributed.admin.large-graph-warning-threshold")
        self._message_bytes: int = parse_bytes(threshold) * 9 // 10

    def map(self, function: Callable[..., Any], calls: Iterable[Call]) -> list[Handle]:
        futures = []
        for batch in self._batches(map(self._within_limit, calls)):
            # The scheduler learns how long tasks take by the start of their names.
            name = f"sele_{function.__name__.strip('_')}-{uuid.uuid4().hex}"
            keys = [(name, index) for index in range(len(batch))]
            tasks = [(function, *call) for call in batch]
            futures += self._client.map(_run_task, tasks, key=keys)
        return futures

    def gather(self, handles: list[Handle]) -> list[Any]:
        return list(self._client.gather(handles))

    def __reduce__(self) -> Any:
        raise TypeError("features held by a Dask cluster cannot be pickled or copied")

    def hold(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return computed_chunks(arguments, sync=False)

    def _batches(self, calls: Iterable[Call]) -> Iterator[list[Call]]:
        batch: list[Call] = []
        size = 0
        for call in calls:
            if batch and size + _n_bytes(call) > self._message_bytes:
                yield batch
                batch, size = [], 0
            batch.append(call)
            size += _n_bytes(call)
        if batch:
            yield batch

    def _within_limit(self, call: Call) -> Call:
        """Send ahead the arrays of a call that is too large for one message."""
        if _n_bytes(call) <= self._message_bytes:
            return call
        share = self._message_bytes // len(call)
        return tuple(
            self._send(value, call[0])
            if isinstance(value, np.ndarray) and value.nbytes > share
            else value
            for value in call
        )

    def _send(self, array: Any, chunk: Handle) -> Handle:
        n_pieces = 2 * array.nbytes // self._message_bytes + 1
        pieces = self.map(beside, [(chunk, piece) for piece in np.array_split(array, n_pieces)])
        return self.map(join_rows, [tuple(pieces)])[0]


def _run(function: Callable[..., Any], *arguments: Any) -> Any:
    """Bad input is a result like any other, which later tasks pass on and the client raises.

    That keeps tracebacks out of the workers' logs, and lets the client pick the first fault.
    """
    for argument in arguments:
        if isinstance(argument, Exception):
            return argument
    try:
        with np.errstate(all="ignore"):
            return function(*arguments)
    except (TypeError, ValueError) as error:
        return error


def _run_task(task: Call) -> Any:
    return _run(*task)


def _n_bytes(call: Call) -> int:
    overhead = 500  # Of a pickled task.
    return overhead + sum(value.nbytes for value in call if isinstance(value, np.ndarray))


def _total(*terms: Any) -> Any:
    faults = [term for term in terms if isinstance(term, Exception)]
    with np.errstate(all="ignore"):
        return faults[0] if faults else np.sum(terms, axis=0)


def overlaps(sources: Sequence[int], targets: Sequence[int]) -> list[list[tuple[int, int, int]]]:
    """Given two lists of chunk sizes, make each target of (source, start, stop) pieces."""
    source_bounds, target_bounds = np.cumsum([0, *sources]), np.cumsum([0, *targets])
    cuts = np.union1d(source_bounds, target_bounds)
    owners = np.searchsorted(source_bounds, cuts[:-1], side="right") - 1
    starts, stops = cuts[:-1] - source_bounds[owners], cuts[1:] - source_bounds[owners]
    pieces = list(zip(owners.tolist(), starts.tolist(), stops.tolist(), strict=True))
    return [pieces[first:last] for first, last in pairwise(np.searchsorted(cuts, target_bounds))]


def cut_rows(vector: Any, start: int, stop: int) -> Any:
    return np.asanyarray(vector)[start:stop]


def join_rows(*pieces: Any) -> Any:
    return _join(pieces, axis=0)


def beside(chunk: Any, *pieces: Any) -> Any:
    """Join pieces of a vector. The chunk only makes the task run on its worker."""
    return pieces[0] if len(pieces) == 1 else join_rows(*pieces)


def join_columns(*pieces: Any) -> Any:
    return _join(pieces, axis=1)


def checksum(*arrays: Any) -> int:
    """Of the values in float32, since their last bits may depend on the machine that made them."""
    total = 0
    for array in arrays:
        if array is not None:
            total = zlib.crc32(np.ascontiguousarray(array, np.float32).data, total)
    return total


def _join(pieces: tuple[Any, ...], axis: int) -> Any:
    if any(map(is_sparse, pieces)):
        from scipy import sparse

        stack = sparse.hstack if axis else sparse.vstack
        return stack([sparse.csr_array(piece) for piece in pieces], format="csr")
    # Masks are kept, so that a masked value is still refused.
    is_masked = any(isinstance(piece, np.ma.MaskedArray) for piece in pieces)
    return (np.ma.concatenate if is_masked else np.concatenate)(pieces, axis=axis)
