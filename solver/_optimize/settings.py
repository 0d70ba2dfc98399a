"""The checked options of a run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

from solver._base.checks import as_integer, as_number
from solver._optimize.result import Progress

MethodName = Literal["auto", "bundle", "splitting", "textbook"]
Callback = Callable[[Progress], object]

TOL = 1e-4
MAX_ITER = 10_000


@dataclass
class Settings:
    tol: float = TOL
    max_iter: int = MAX_ITER
    time_limit: float | None = None
    method: MethodName = "auto"
    callback: Callback | None = None
    verbose: bool = False

    def __post_init__(self) -> None:
        self.tol = as_number(self.tol, "tol", at_least=0)
        self.max_iter = as_integer(self.max_iter, "max_iter", at_least=1)
        if isinstance(self.time_limit, float) and self.time_limit == float("inf"):
            self.time_limit = None
        if self.time_limit is not None:
            self.time_limit = as_number(self.time_limit, "time_limit", at_least=0)
        if self.method not in get_args(MethodName):
            raise ValueError(f"method must be one of {get_args(MethodName)}, got {self.method!r}")
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be callable, got {type(self.callback).__name__}")
