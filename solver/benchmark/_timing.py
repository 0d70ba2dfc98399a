"""One way to time every contestant."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

# More runs give a steadier median, and a longer wait.
_ENOUGH_SECONDS, _MOST_RUNS = 0.25, 15
_NAP_SECONDS, _MOST_NAPS = 0.01, 100


class Timing(NamedTuple):
    """The median time of `n_runs` calls, and the value of the call nearest to it."""

    seconds: float
    n_runs: int
    value: Any


def settle() -> None:
    """Wait until this process is idle: BLAS threads spin for a while after their last job."""
    for _ in range(_MOST_NAPS):
        before = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - before < _NAP_SECONDS / 10:
            return


def measure(call: Callable[[], Any], fewest_runs: int = 1) -> Timing:
    """Time `call` until a quarter of a second or 15 runs have passed."""
    return measure_in_turns([call], fewest_runs)[0]


def measure_in_turns(calls: Sequence[Callable[[], Any]], fewest_runs: int = 1) -> list[Timing]:
    """Alternate the calls, so that a drift in the machine's speed cancels in their ratio."""
    settle()
    runs: list[list[tuple[float, Any]]] = [[] for _ in calls]
    n_runs, total = 0, 0.0
    while n_runs < fewest_runs or (total < _ENOUGH_SECONDS * len(calls) and n_runs < _MOST_RUNS):
        for call, own_runs in zip(calls, runs, strict=True):
            started = time.perf_counter()
            value = call()
            seconds = time.perf_counter() - started
            own_runs.append((seconds, value))
            total += seconds
        n_runs += 1
    return [_median_run(own_runs) for own_runs in runs]


def _median_run(runs: list[tuple[float, Any]]) -> Timing:
    times, values = zip(*runs, strict=True)
    typical = values[times.index(statistics.median_low(times))]
    return Timing(statistics.median(times), len(times), typical)
