"""What a run measures."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed.problems import PROBLEMS
from benchmarks.speed.wide import CASES, Case

TOL = 1e-4
CS = (1e-2, 1e-3, 1e-4, 1e-5)
TARGET_CS = (1e-3, 1e-4)
SCALING_C = CALLS_C = 1e-4
CVXPY_C, CVXPY_TOL, CVXPY_WIDTH, CVXPY_TARGET_ROWS = 1e-3, 1e-8, 10, 1000
METHODS = ("bundle", "splitting")
HARD_SPARSE = Case("sparse-1e5", 1e-5)
# Ten solves of each of these would take as long as all other paths together.
NO_PATH = ("covtype-quadratic", "gaussian-1e6", "sparse-1e5")


class Terms(NamedTuple):
    """Where a peer runs, and for how long."""

    Cs: tuple[float, ...]
    share_of_cap: float
    # The cap is raised to this multiple of our time, so that a bound can still decide a target.
    multiple_of_ours: float = 0
    most_rows: float = float("inf")


PEERS = {
    "dlib": Terms(TARGET_CS, 1, multiple_of_ours=6),
    "L-BFGS-B": Terms(CS, 1 / 3, multiple_of_ours=2.5),
    "textbook": Terms((CALLS_C,), 1 / 2),
    "textbook-n2": Terms((CALLS_C,), 1 / 6, most_rows=100_000),
}

# On the wide problems, which each have their own C.
WIDE_PEERS = {
    "dlib": Terms((), 1 / 5, multiple_of_ours=105),
    "L-BFGS-B": Terms((), 1 / 10, multiple_of_ours=2.5),
}


@dataclass(frozen=True)
class Plan:
    """The defaults are the full benchmark."""

    data: Path | None = None
    cap: float = 15.0
    problems: tuple[str, ...] = PROBLEMS
    peers: tuple[str, ...] = tuple(PEERS)
    Cs: tuple[float, ...] = CS
    wide_cases: tuple[Case, ...] = CASES
    wide_paths: tuple[str, ...] = ("banking-labels-3000",)
    cvxpy_rows: tuple[int, ...] = (100, 300, CVXPY_TARGET_ROWS, 1900)  # Just under its pair limit.
    scaling: tuple[str, ...] = ("gaussian-1e5", "gaussian-1e6", "gaussian-1e7")
    memory_rows: int = 1_000_000
    n_rounds: int = 3

    @property
    def our_cap(self) -> float:
        return max(2 * self.cap, 12.0)

    @property
    def cvxpy_cap(self) -> float:
        return 4 * self.cap

    def peer_cap(self, terms: Terms, our_seconds: float) -> float:
        raised = min(terms.multiple_of_ours * our_seconds, 4 * self.cap)
        return max(terms.share_of_cap * self.cap, raised)


QUICK = Plan(
    cap=1.0,
    problems=("gaussian-1e3", "real-1e3"),
    peers=("L-BFGS-B", "textbook", "textbook-n2"),
    Cs=(1e-4,),
    wide_cases=(Case("labels-100", 1e-1),),
    wide_paths=("labels-100",),
    cvxpy_rows=(30,),
    scaling=("gaussian-1e3", "gaussian-1e4"),
    memory_rows=20_000,
    n_rounds=1,
)
