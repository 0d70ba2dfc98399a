"""Pictures of the solver at work."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from solver.plot._axes import add_legend, as_axes, draw_named, named

if TYPE_CHECKING:
    from solver._optimize.result import Result
    from solver.benchmark import Comparison

_X_LABELS = {"n_iter": "oracle calls", "seconds": "seconds"}
# How a run that did not converge is marked, by the words of the legend.
_CAPPED, _UNFINISHED = "capped: takes longer than this", "stopped short of tol"
_MARKERS = {_CAPPED: "^", _UNFINISHED: "o"}


def convergence(
    result: "Result | Mapping[Any, Result]",
    *,
    x: Literal["n_iter", "seconds"] = "n_iter",
    ax: Axes | None = None,
) -> Axes:
    """Draw the certified relative gap of one solve or several, on a logarithmic scale.

    A gap of zero has no place on that scale, so gaps are drawn no lower than float64's epsilon.

    Parameters
    ----------
    result : Result, or a dict of them
        What `solver.solve` or `solver.minimize` returned. A dict's keys name the curves.
    x : {"n_iter", "seconds"}, default "n_iter"
        Draws against oracle calls, or against time.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not isinstance(x, str) or x not in _X_LABELS:
        raise ValueError(f"x must be 'n_iter' or 'seconds', got {x!r}")
    histories = {name: _history(run) for name, run in named(result, "result", "gap").items()}

    ax = as_axes(ax)
    for name, history in histories.items():
        steps = [getattr(record, x) for record in history]
        gaps = np.maximum([record.relative_gap for record in history], np.finfo(np.float64).eps)
        draw_named(ax, name, steps, gaps, marker="o", markersize=4, markevery=[-1])
    ax.set(xlabel=_X_LABELS[x], ylabel="certified relative gap", yscale="log")
    ax.set_xlim(left=0, auto=None)
    if x == "n_iter":
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    if isinstance(result, Mapping):
        add_legend(ax, loc="upper right")
    return ax


def comparison(comparison: "Comparison", *, ax: Axes | None = None) -> Axes:
    """Draw each contestant's time against the rows, on logarithmic scales.

    A hollow triangle is a run that was cut off at the cap, and a hollow circle one that stopped
    short of the tolerance. The legend says where a contestant refused or failed.

    Parameters
    ----------
    comparison : Comparison
        What `solver.benchmark.compare` returned.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not hasattr(comparison, "records"):
        raise TypeError(f"comparison must be a Comparison, got {type(comparison).__name__}")
    runs: dict[str, list[Any]] = {}
    for record in comparison.records:
        runs.setdefault(record["contestant"], []).append(record)

    ax = as_axes(ax)
    marked = set().union(*(_draw_contestant(ax, name, its) for name, its in runs.items()))
    for label in sorted(marked):
        ax.plot([], [], _MARKERS[label], color="0.3", markerfacecolor="white", label=label)
    ax.set(xlabel="rows", ylabel="seconds", xscale="log", yscale="log")
    add_legend(ax, loc="best")
    return ax


def _draw_contestant(ax: Axes, name: str, runs: list[Any]) -> set[str]:
    """Draw one contestant's runs, and return the kinds of mark that they needed."""
    timed = [run for run in runs if run["seconds"] is not None]
    if untimed := [run for run in runs if run["seconds"] is None]:
        name += f" ({untimed[0]['outcome'].replace('_', ' ')} at {untimed[0]['n_rows']:,} rows)"
    rows, seconds = ([run[key] for run in timed] for key in ("n_rows", "seconds"))
    converged = [run["outcome"] == "converged" for run in timed]
    line = draw_named(ax, name, rows, seconds, marker="o", markevery=converged)
    marked = set()
    for run in timed:
        if run["outcome"] != "converged":
            kind = _CAPPED if run["outcome"] == "capped" else _UNFINISHED
            style: dict[str, Any] = {"color": line.get_color(), "markerfacecolor": "white"}
            ax.plot(run["n_rows"], run["seconds"], _MARKERS[kind], markersize=8, **style)
            marked.add(kind)
    return marked


def _history(result: Any) -> Any:
    if not hasattr(result, "history"):
        raise TypeError(f"result must be a Result or a dict of them, got {type(result).__name__}")
    if not result.history:
        raise ValueError("result has an empty history, so there is nothing to draw")
    return result.history
