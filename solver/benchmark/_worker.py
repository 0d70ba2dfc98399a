"""Where and how runs are timed. cvxpy's solvers cannot be interrupted, so they get a process.

It is started as a plain command. `multiprocessing` would either fork, which Windows cannot and a
host with threads should not, or import the user's script again. loky's workers outlive a parent
that is killed.
"""

import contextlib
import faulthandler
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, Self, TypeVar

T = TypeVar("T")

_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
# How faulthandler's report begins.
_CAP_MESSAGE = "Timeout ("
# A longer wait overflows the timers of some systems.
_LONGEST_CAP = 1e6
# More runs give a steadier median, and a longer wait.
_ENOUGH_SECONDS, _MOST_RUNS = 0.25, 15
_NAP_SECONDS, _MOST_NAPS = 0.01, 100


def settle() -> None:
    """Wait until this process is idle: BLAS threads spin for a while after their last job."""
    for _ in range(_MOST_NAPS):
        before = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - before < _NAP_SECONDS / 10:
            return


def measure(
    call: Callable[[], T], is_worth_repeating: Callable[[T], bool] = lambda value: True
) -> tuple[list[float], T]:
    """Time `call` until a quarter of a second or 15 runs have passed; keep its last value."""
    settle()
    times: list[float] = []
    while True:
        started = time.perf_counter()
        value = call()
        times.append(time.perf_counter() - started)
        if (
            sum(times) >= _ENOUGH_SECONDS
            or len(times) >= _MOST_RUNS
            or not is_worth_repeating(value)
        ):
            return times, value


class CappedError(Exception):
    """The worker ran into its cap, and ended."""


class Worker:
    """Runs functions in a process that starts when needed, and ends with the `with` block."""

    def __init__(self) -> None:
        self._process: Any = None
        self._resources = contextlib.ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._process = None
        # Closing the pipe to a dead process fails if part of a request is still in its buffer.
        with contextlib.suppress(OSError):
            self._resources.close()

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        """Return `function(*arguments)`, or raise its error. A death is a RuntimeError."""
        if self._process is None:
            self._start()
        try:
            _send((function, arguments), self._process.stdin)
            answer: T | Exception = pickle.load(self._process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise self._cause_of_death() from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _start(self) -> None:
        # A relative entry may no longer lead to this package, if the host has changed directory.
        home = str(Path(__file__).parents[2])
        path = [entry if os.path.isabs(entry) else home for entry in map(str, sys.path)]
        self._log = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, *path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
        )
        self._resources.enter_context(self._process)
        self._resources.callback(self._process.wait)
        self._resources.callback(self._process.kill)

    def _cause_of_death(self) -> Exception:
        self._process.kill()
        status = self._process.wait()
        self._log.seek(0)
        log = self._log.read().decode(errors="replace").strip()
        self.__exit__()
        if _CAP_MESSAGE in log:
            return CappedError()
        last_words = log.splitlines()[-1] if log else "it may have run out of memory"
        return RuntimeError(f"cvxpy's process died with status {status}: {last_words}")


@contextlib.contextmanager
def capped_at(seconds: float) -> Iterator[None]:
    """In the worker: end the process if the block takes longer.

    This watchdog is a thread of C that never needs the GIL, so no compiled solver can hold it up.
    """
    faulthandler.dump_traceback_later(min(seconds, _LONGEST_CAP), exit=True)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


def serve() -> None:
    """The worker's main loop."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a solver prints must not land among the answers.
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    while True:
        function, arguments = requests.get()
        try:
            answer = function(*arguments)
        except Exception as error:
            answer = error
        _send(answer, answers)


def _listen(requests: "queue.SimpleQueue[Any]") -> None:
    """The pipe closes however the parent ends, even by a kill, and the worker then follows it."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    except Exception as error:
        print(repr(error), file=sys.stderr, flush=True)
    finally:
        os._exit(1)


def _send(message: object, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()
