"""The progress bar of a long fit. It needs no library, as a guard fits without any extra."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

_BAR_WIDTH = 20


def track(steps: Iterable[T], stage: str, verbose: bool, total: int) -> Iterable[T]:
    """Return `steps`, which advance a bar on standard error if `verbose` is set."""
    return _with_bar(steps, stage, total) if verbose else steps


def _with_bar(steps: Iterable[T], stage: str, total: int) -> Iterator[T]:
    def draw(done: int) -> None:
        bar = "#" * (_BAR_WIDTH * done // max(total, 1))
        print(f"\r{stage} |{bar:{_BAR_WIDTH}}| {done}/{total}", end="", file=sys.stderr, flush=True)

    draw(0)
    try:
        for done, step in enumerate(steps, start=1):
            yield step
            draw(done)
    finally:
        print(file=sys.stderr)
