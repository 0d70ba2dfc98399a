"""Time what a serving process imports, in units of `import numpy`."""

import argparse
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.speed.report import duration, table
from benchmarks.speed.startup import time_in_new_process

_STATEMENTS = (
    "import numpy",
    "import solver",
    "from solver.selective import Rule",
    "from solver import Solution",
    "from solver.guard import Guard",
    "from solver import solve",
)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.import_time", description=__doc__)
    parser.add_argument("--rounds", type=int, default=9, help="processes for each statement")
    n_rounds = parser.parse_args(argv).rounds
    with tempfile.TemporaryDirectory() as folder:
        # The statements take turns. The first round only writes bytecode, as installing does.
        _, *rounds = [
            [time_in_new_process(code, Path(folder), Path(folder)) for code in _STATEMENTS]
            for _ in range(1 + max(1, n_rounds))
        ]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    rows = [
        [f"`{code}`", duration(seconds), f"{seconds / medians[0]:.2f}"]
        for code, seconds in zip(_STATEMENTS, medians, strict=True)
    ]
    print(table(["statement", "time", "over NumPy's"], rows))


if __name__ == "__main__":
    main()
