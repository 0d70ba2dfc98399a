"""What a comparison found, as a table and as JSON."""

import json
import math
from dataclasses import dataclass, field, fields
from typing import Any, Self

from tabulate import tabulate

from solver._base.files import PathOrFile, read_bytes, write_bytes

Record = dict[str, Any]

OURS = "solve"
_FORMAT_VERSION = 2
_HEADER = (
    *("rows", "contestant", "outcome", "time", "modelling", "solver", "over solve"),
    *("objective", "lower bound"),
)
_TIMES = ("seconds", "modelling_seconds", "solver_seconds")
_FIRST_KEYS = {"n_rows", "contestant", "outcome", "objective", "lower_bound", "message", *_TIMES}
# Version 1 had no version, and neither these keys in a record nor `options` and `environment`.
_LATER_KEYS = ("opponent", "back_end", "times", "tolerance", "solver_options")


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The runs of `compare`. `print` shows them as a table.

    Attributes
    ----------
    records : list of dict
        One for each contestant and number of rows, by rising rows and with "solve" first. A
        figure that a run does not have is None.

        - `n_rows`, and the `n_pairs` among them.
        - `contestant`: "solve", or a name made of the `back_end` and the `opponent`.
        - `outcome`: "converged"; another `Status`, for an answer short of `tol`; or, where an
          opponent drops out, "capped", "too_many_pairs" or "failed", with a `message`.
        - `times`: the seconds of each of `n_runs` runs. `seconds` is their median, or the cap.
          An opponent's is the sum of `solver_seconds`, in the back end, and `modelling_seconds`.
        - `tolerance`: the contestant's own, and the `solver_options` that its back end got.
        - `n_iter`: the contestant's own count of iterations.
        - `objective`: F at the returned theta, evaluated independently.
        - `lower_bound`: the contestant's own.
    disagreements : tuple of str
        A sentence for each contradiction among the answers.
    C, tol, cap : float
        As passed to `compare`.
    n_features : int
        The number of feature columns.
    options : dict
        The other arguments of `compare`, with the seed. Arrays by row are named, and not held.
    environment : dict
        The processor, the threads, the system and the versions of the packages.
    """

    records: list[Record] = field(repr=False)
    disagreements: tuple[str, ...]
    C: float
    tol: float
    cap: float
    n_features: int
    options: dict[str, Any] = field(default_factory=dict, repr=False)
    environment: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def agrees(self) -> bool:
        """Whether every finished run is as good as it claims, and lies above every lower bound."""
        return not self.disagreements

    def save(self, path: PathOrFile) -> None:
        """Write the attributes and `agrees` as one JSON object.

        Parameters
        ----------
        path : str, path or binary file
            A failed write leaves an old file intact.
        """
        text = json.dumps(self.__getstate__(), indent=1, allow_nan=False)
        write_bytes(path, text.encode() + b"\n")

    @classmethod
    def load(cls, path: PathOrFile) -> Self:
        """Read what `save` wrote. A damaged or newer file raises ValueError.

        Parameters
        ----------
        path : str, path or binary file
        """
        data, comparison = read_bytes(path), cls.__new__(cls)
        try:
            comparison.__setstate__(json.loads(data))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            reason = f"{error} is missing" if isinstance(error, KeyError) else error
            raise ValueError(f"path {path!r} cannot be read as a comparison: {reason}") from error
        return comparison

    def __getstate__(self) -> dict[str, Any]:
        return {"version": _FORMAT_VERSION, "agrees": self.agrees, **vars(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        records = [run | {key: run.get(key) for key in _LATER_KEYS} for run in state["records"]]
        if state.get("version", 1) > _FORMAT_VERSION:
            raise ValueError("its format is newer than this sele-solver reads; upgrade")
        if missing := [key for run in records for key in _FIRST_KEYS - run.keys()]:
            raise KeyError(missing[0])
        state = {"options": {}, "environment": {}, **state, "records": records}
        state["disagreements"] = tuple(state["disagreements"])
        vars(self).update({each.name: state[each.name] for each in fields(self)})

    def __str__(self) -> str:
        ours = {run["n_rows"]: run for run in self.records if run["contestant"] == OURS}
        table = tabulate(
            [_cells(run, ours[run["n_rows"]]) for run in self.records],
            _HEADER,
            tablefmt="plain",
            colalign=["right", "left", "left", *["right"] * 6],
            disable_numparse=True,
        )
        title = f"{self.n_features:,} columns, C = {self.C:g}, tol = {self.tol:g}"
        notes = [
            f"{run['contestant']} dropped out at {run['n_rows']:,} rows: {run['message']}"
            for run in self.records
            if run["message"]
        ]
        if any(run["outcome"] != "converged" and run["seconds"] for run in self.records):
            notes.append("'>' marks a run that did not reach tol, and would need longer.")
        return "\n".join([title, "", table, "", *notes, self._verdict()])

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
            return "No opponent reached tol, so none confirms the answers to that accuracy."
        return f"The answers agree. cvxpy confirms them on up to {max(checked):,} rows."


def _describe_time(seconds: float | None) -> str:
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
        more + _describe_time(run["seconds"]),
        _describe_time(run["modelling_seconds"]),
        _describe_time(run["solver_seconds"]),
        more + _three_digits(run["seconds"] / ours["seconds"]) if has_ratio else "",
        *(
            "" if run[name] is None else f"{run[name]:#.10g}"
            for name in ("objective", "lower_bound")
        ),
    ]
