"""What a comparison found, as a table and as JSON."""

import json
import math
from dataclasses import asdict, dataclass, field
from typing import Any

from solver._base.files import FilePath, write_bytes
from solver.benchmark._contestants import OURS
from solver.benchmark._judge import Record

_HEADER = (
    "rows",
    "contestant",
    "outcome",
    "time",
    "modelling",
    "solver",
    "over solve",
    "objective",
    "lower bound",
)
_TEXT_COLUMNS = ("contestant", "outcome")


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The runs of `compare`. `print` shows them as a table.

    Attributes
    ----------
    records : list of dict
        One for each contestant and number of rows, by rising rows and with "solve" first. A
        figure that a run does not have is None.

        - `n_rows`, and the `n_pairs` that cvxpy needs for them.
        - `contestant`: "solve", or the back end.
        - `outcome`: "converged"; another `Status`, for an answer short of `tol`; or, where a
          back end drops out, "capped", "too_many_pairs" or "failed", with a `message`.
        - `seconds`: the median of `n_runs` runs, or the cap. A back end's time is the sum of
          `modelling_seconds` and `solver_seconds`.
        - `n_iter`: the contestant's own count of iterations.
        - `objective`: F at the returned theta, evaluated independently.
        - `lower_bound`: the contestant's own.
    disagreements : tuple of str
        A sentence for each contradiction among the answers.
    C, tol, cap : float
        As passed to `compare`.
    n_features : int
        The number of feature columns.
    """

    records: list[Record] = field(repr=False)
    disagreements: tuple[str, ...]
    C: float
    tol: float
    cap: float
    n_features: int

    @property
    def agrees(self) -> bool:
        """Whether every finished run is as good as it claims, and lies above every lower bound."""
        return not self.disagreements

    def save(self, path: FilePath) -> None:
        """Write the attributes and `agrees` as one JSON object.

        Parameters
        ----------
        path : str or path
            A failed write leaves an old file intact.
        """
        content = {"agrees": self.agrees, **asdict(self)}
        write_bytes(path, json.dumps(content, indent=1, allow_nan=False).encode() + b"\n")

    def __str__(self) -> str:
        ours = {run["n_rows"]: run for run in self.records if run["contestant"] == OURS}
        rows = [_cells(run, ours[run["n_rows"]]) for run in self.records]
        title = f"{self.n_features:,} columns, C = {self.C:g}, tol = {self.tol:g}"
        notes = [
            f"{run['contestant']} dropped out at {run['n_rows']:,} rows: {run['message']}"
            for run in self.records
            if run["message"]
        ]
        if any(run["outcome"] != "converged" and run["seconds"] for run in self.records):
            notes.append("'>' marks a run that did not reach tol, and would need longer.")
        return "\n".join([title, "", *_aligned(rows), "", *notes, self._verdict()])

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        """A notebook shows the table too."""
        printer.text(str(self))

    def _verdict(self) -> str:
        if self.disagreements:
            return "\n".join(f"The answers disagree: {fault}." for fault in self.disagreements)
        checked = [
            run["n_rows"]
            for run in self.records
            if run["contestant"] != OURS and run["outcome"] == "converged"
        ]
        if not checked:
            return "No back end reached tol, so none confirms the answers to that accuracy."
        return f"The answers agree. cvxpy confirms them on up to {max(checked):,} rows."


def describe_time(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{_three_digits(seconds)} s" if seconds >= 1 else f"{_three_digits(1e3 * seconds)} ms"


def _three_digits(value: float) -> str:
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}" if value else "0"


def _cells(run: Record, ours: Record) -> list[str]:
    more = "" if run["outcome"] == "converged" or run["seconds"] is None else "> "
    # If we fell short too, the ratio of two lower bounds would say nothing.
    has_ratio = run is not ours and run["seconds"] is not None and ours["outcome"] == "converged"
    return [
        f"{run['n_rows']:,}",
        run["contestant"],
        run["outcome"],
        more + describe_time(run["seconds"]),
        describe_time(run["modelling_seconds"]),
        describe_time(run["solver_seconds"]),
        more + _three_digits(run["seconds"] / ours["seconds"]) if has_ratio else "",
        *(
            "" if run[name] is None else f"{run[name]:#.10g}"
            for name in ("objective", "lower_bound")
        ),
    ]


def _aligned(rows: list[list[str]]) -> list[str]:
    columns = []
    for cells in zip(_HEADER, *rows, strict=True):
        justify = str.ljust if cells[0] in _TEXT_COLUMNS else str.rjust
        columns.append([justify(cell, max(map(len, cells))) for cell in cells])
    return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
