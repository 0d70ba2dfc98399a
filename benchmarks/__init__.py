"""The studies behind the figures in docs/. Run `python -m benchmarks --help` in a checkout.

A study is a module whose `TABLES` maps names to functions. Each takes the `Run`, and yields rows
of plain values. A study may also have `summary`, which turns its saved tables into headline rows.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

Row = dict[str, Any]


@dataclass(frozen=True)
class Run:
    """What the command line tells every study."""

    #: The folder of data sets, with the logs under logs/. Without it, data sets are downloaded.
    data: Path | None = None
    #: Only shows that the study works, on a few small cases.
    quick: bool = False
