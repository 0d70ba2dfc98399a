"""What all the pictures share: their Axes, and the names in them."""

from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

# matplotlib reads text between dollar signs as a formula, unless it is told not to.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
# Marks a line whose label holds a user's name, also for a later call on the same Axes.
_IS_NAMED = "_solver_is_named"


def as_axes(ax: Axes | None, height: float | None = None) -> Axes:
    """Return `ax`, or that of a new figure, which is at least `height` inches high."""
    if ax is None:
        # pyplot picks a GUI backend, which a caller with its own Axes may not want.
        import matplotlib.pyplot as plt

        width, usual = plt.rcParams["figure.figsize"]
        return plt.subplots(figsize=(width, max(usual, height or 0)), layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be a matplotlib Axes, got {type(ax).__name__}")
    return ax


def named(value: Any, argument: str, default_name: str) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        return {default_name: value}
    if not value:
        raise ValueError(f"{argument} is an empty dict, so there is nothing to draw")
    return value


def draw_named(ax: Axes, name: Any, *points: Any, **style: Any) -> Line2D:
    """Draw as `ax.plot` does, under a name that `add_legend` keeps as plain text."""
    (line,) = ax.plot(*points, **style)
    line.set_label(str(name))
    setattr(line, _IS_NAMED, True)
    return line


def add_legend(ax: Axes, **options: Any) -> None:
    """List what matplotlib would, and also the named lines that it hides for a leading "_"."""
    usual, _ = ax.get_legend_handles_labels()
    lines = [line for line in ax.get_lines() if line in usual or hasattr(line, _IS_NAMED)]
    handles = [*lines, *(handle for handle in usual if handle not in lines)]
    legend = ax.legend(handles, ["-"] * len(handles), **options)
    for handle, text in zip(handles, legend.get_texts(), strict=True):
        text.set(text=handle.get_label(), **(PLAIN_TEXT if hasattr(handle, _IS_NAMED) else {}))
