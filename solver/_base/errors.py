"""Errors that name a row or a missing extra, and warnings that point at the caller."""

import inspect
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self, SupportsInt, TypeVar

Names = tuple[str | int, ...]
"""The names of a table's columns."""

Error = TypeVar("Error", bound=BaseException)


class RowError(Exception):
    """Reads "{before} row {row}{after}". Code that works on a block of rows can renumber it."""

    def __init__(self, before: str, row: SupportsInt, after: str = "") -> None:
        self.before, self.row, self.after = before, int(row), after
        super().__init__(f"{before} row {self.row}{after}")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.before, self.row, self.after)

    @classmethod
    def at(cls, text: str, position: Sequence[Any], names: Names | None = None) -> Self:
        """Return the error "{text} at row 3", or "{text} at row 3, column 1" in a matrix."""
        column = f", {describe_column(position[1], names)}" if len(position) > 1 else ""
        return cls(f"{text} at", position[0] if len(position) else 0, column)


class RowValueError(RowError, ValueError):
    """A row holds a value that cannot be used."""


class RowTypeError(RowError, TypeError):
    """A row holds something of the wrong type."""


def renumbered(error: Error, first_row: int, suffix: str = "") -> Error:
    """Return the error for a block that starts at `first_row`, with `suffix` after the number.

    An error that names no row is returned as it is.
    """
    if not isinstance(error, RowError):
        return error
    return type(error)(error.before, first_row + error.row, suffix + error.after)


def non_finite_error(
    name: str, value: float, position: Sequence[Any], names: Names | None = None
) -> ValueError:
    found = "NaN or a missing value" if math.isnan(value) else "infinity"
    return RowValueError.at(f"{name} has {found}", position, names)


def describe_column(column: int, names: Names | None) -> str:
    if names is None or names[column] == column:
        return f"column {column}"
    return f"column {column} ({names[column]!r})"


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the first frame outside this package."""
    warnings.warn(message, category, stacklevel=caller_level())


def caller_level() -> int:
    """The `stacklevel` at which a warning points to the first frame outside this package."""
    frame, level = inspect.currentframe(), 0
    while frame is not None and frame.f_globals.get("__name__", "").split(".")[0] == "solver":
        frame, level = frame.f_back, level + 1
    return level


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Add the install command to a failed import of an optional dependency."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{feature} needs the '{extra}' extra ({error}). Install it with "
            f'pip install "sele-solver[{extra}]", or in a clone with pip install ".[{extra}]".',
            name=error.name,
        ) from error
