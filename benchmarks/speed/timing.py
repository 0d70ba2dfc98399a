"""The package's way to time a call, and a cap for peers whose input cannot be pickled."""

import multiprocessing
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from solver.benchmark._timing import Timing, measure, measure_in_turns, settle

__all__ = ["Timing", "measure", "measure_in_child", "measure_in_turns", "settle"]


def measure_in_child(call: Callable[[], Any], cap: float) -> Timing | None:
    """Run `measure` in a fork, which dies if one call outlasts `cap` seconds; then return None.

    The fork shares the prepared input, and starts its own clock. Without fork there is no cap.
    """
    if "fork" not in multiprocessing.get_all_start_methods():
        return measure(call)
    settle()
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_serve, args=(call, cap, sender))
    child.start()
    sender.close()
    try:
        answer = receiver.recv()
    except EOFError:
        child.join()
        if child.exitcode != -signal.SIGALRM:
            raise RuntimeError(f"a peer's process died with exit code {child.exitcode}") from None
        return None
    finally:
        receiver.close()
        child.kill()
        child.join()
    if isinstance(answer, Exception):
        raise answer
    return answer


def _serve(call: Callable[[], Any], cap: float, sender: Connection) -> None:
    def call_with_alarm() -> Any:
        signal.setitimer(signal.ITIMER_REAL, cap)
        try:
            return call()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    # The default action ends the process even inside compiled code that holds the GIL.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    try:
        sender.send(measure(call_with_alarm))
    except Exception as error:
        sender.send(error)
