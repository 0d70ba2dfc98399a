"""The time and the memory of a call."""

import time
import tracemalloc
from collections.abc import Callable, Mapping
from statistics import median
from typing import Any, NamedTuple

from numba.core import event

# A call is repeated at least three times and for the first of these, unless that takes the second.
_ENOUGH_SECONDS, _TOO_MANY_SECONDS = 0.1, 1.0


class Timing(NamedTuple):
    """The median time of a call, and what it last returned."""

    seconds: float
    value: Any


def in_turns(calls: Mapping[str, Callable[[], Any]]) -> dict[str, Timing]:
    """Alternate the calls, so that a drift in the machine's speed cancels in their ratios."""
    settle()
    rounds: list[dict[str, Timing]] = []
    spent = 0.0
    while spent < (_TOO_MANY_SECONDS if len(rounds) < 3 else _ENOUGH_SECONDS) * len(calls):
        rounds.append({name: once(call) for name, call in calls.items()})
        spent += sum(timing.seconds for timing in rounds[-1].values())
    return {
        name: Timing(median(each[name].seconds for each in rounds), last.value)
        for name, last in rounds[-1].items()
    }


def measure(call: Callable[[], Any]) -> Timing:
    return in_turns({"": call})[""]


def once(call: Callable[[], Any]) -> Timing:
    """Time the first run in which Numba neither compiles nor loads a kernel."""
    while True:
        with event.install_recorder("numba:compiler_lock") as recorder:
            started = time.perf_counter()
            value = call()
            seconds = time.perf_counter() - started
        if not recorder.buffer:
            return Timing(seconds, value)


def settle() -> None:
    """Give the threads of BLAS up to a second to stop spinning after their last job."""
    for _ in range(100):
        busy = time.process_time()
        time.sleep(0.01)
        if time.process_time() < busy + 0.001:
            break


def peak_bytes(call: Callable[[], Any]) -> int:
    """Return the peak of Python's and NumPy's allocations. The kernels must be loaded."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
