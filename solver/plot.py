"""Pictures of risk against coverage, and of the solver's convergence (extra ``plot``)."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from solver._base.checks import Floats, as_losses, as_number
from solver._base.extras import needs_extra
from solver.selective import RiskCoverageCurve, Rule, risk_coverage_curve

with needs_extra("plot", "solver.plot"):
    from matplotlib.axes import Axes
    from matplotlib.ticker import MaxNLocator, PercentFormatter

if TYPE_CHECKING:
    from solver._optimize.result import Result

__all__ = ["convergence", "risk_coverage"]

# More points than this change no pixel, and make vector files large.
_MAX_POINTS = 4000
_X_LABELS = {"n_iter": "oracle calls", "seconds": "seconds"}


def risk_coverage(
    uncertainty: Any,
    losses: Any,
    *,
    rule: Rule | Mapping[Any, Rule] | None = None,
    risk: float | None = None,
    best: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw the selective risk against the coverage, for one score or several.

    The risk axis leaves out the first 5 % of coverage, where one early error is a tall spike.

    Parameters
    ----------
    uncertainty : array-like of shape (n,), or a dict of them
        The scores of the same n predictions. A dict's keys name the curves.
    losses : array-like of shape (n,)
        The loss of each prediction.
    rule : Rule or dict of Rule, optional
        Marks the coverage and risk that the rule has on these rows. A single rule belongs to the
        first score, and a dict's keys name the scores that its rules belong to.
    risk : float, optional
        Draws this target as a horizontal line.
    best : bool, default True
        Draws the lowest possible curve, which ranks the rows by their losses.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    scores = _named(uncertainty, "uncertainty", "uncertainty")
    curves = {name: risk_coverage_curve(values, losses) for name, values in scores.items()}
    losses = as_losses(losses)
    points = {
        name: _operating_point(its_rule, scores[name], losses)
        for name, its_rule in _rules_by_score(rule, list(scores)).items()
    }
    target = None if risk is None else as_number(risk, "risk", at_least=0)

    ax = _axes(ax)
    for name, curve in curves.items():
        color = _draw_curve(ax, name, curve)
        if name in points:
            _draw_operating_point(ax, *points[name], color)
    if best:
        floor = risk_coverage_curve(losses, losses)
        _draw_curve(ax, "best possible", floor, color="0.55", linestyle="--", zorder=1.9)
    if target is not None:
        ax.axhline(target, color="0.3", linestyle=":", label=f"target: risk {target:g}")
    ax.set(xlabel="coverage", ylabel="selective risk", xlim=(0, 1))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    _scale_risk_axis(ax)
    ax.legend(loc="upper left")
    return ax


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
    histories = {name: _history(run) for name, run in _named(result, "result", "gap").items()}

    ax = _axes(ax)
    for name, history in histories.items():
        steps = [getattr(record, x) for record in history]
        gaps = np.maximum([record.relative_gap for record in history], np.finfo(np.float64).eps)
        ax.plot(steps, gaps, marker="o", markersize=4, markevery=[-1], label=str(name))
    ax.set(xlabel=_X_LABELS[x], ylabel="certified relative gap", yscale="log")
    ax.set_xlim(left=0, auto=None)
    if x == "n_iter":
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    if isinstance(result, Mapping):
        ax.legend(loc="upper right")
    return ax


def _named(value: Any, argument: str, default_name: str) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        return {default_name: value}
    if not value:
        raise ValueError(f"{argument} is an empty dict, so there is nothing to draw")
    return value


def _rules_by_score(rule: Any, names: list[Any]) -> Mapping[Any, Rule]:
    if rule is None:
        return {}
    rules = rule if isinstance(rule, Mapping) else {names[0]: rule}
    for name, value in rules.items():
        if not isinstance(value, Rule):
            raise TypeError(f"rule must be a Rule or a dict of them, got {type(value).__name__}")
        if name not in names:
            raise ValueError(f"rule has the key {name!r}, but the scores are named {names}")
    return rules


def _operating_point(rule: Rule, uncertainty: Any, losses: Floats) -> tuple[float, float]:
    accepted = rule.acceptance_probability(uncertainty)
    risk = np.average(losses, weights=accepted) if accepted.any() else 0.0
    return float(accepted.mean()), float(risk)


def _history(result: Any) -> Any:
    if not hasattr(result, "history"):
        raise TypeError(f"result must be a Result or a dict of them, got {type(result).__name__}")
    if not result.history:
        raise ValueError("result has an empty history, so there is nothing to draw")
    return result.history


def _axes(ax: Axes | None) -> Axes:
    if ax is None:
        # pyplot picks a GUI backend, which a caller with its own Axes may not want.
        import matplotlib.pyplot as plt

        return plt.subplots(layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be a matplotlib Axes, got {type(ax).__name__}")
    return ax


def _draw_curve(ax: Axes, name: Any, curve: RiskCoverageCurve, **style: Any) -> Any:
    """Draw one curve and return its colour."""
    n_rows = len(curve.risk)
    kept = np.linspace(0, n_rows - 1, min(n_rows, _MAX_POINTS)).round().astype(np.intp)
    label = f"{name}, AURC {curve.risk.mean():.3g}"
    (line,) = ax.plot(curve.coverage[kept], curve.risk[kept], label=label, **style)
    return line.get_color()


def _draw_operating_point(ax: Axes, coverage: float, risk: float, color: Any) -> None:
    label = f"accepts {coverage:.1%} at risk {risk:.3g}" if coverage else "rejects everything"
    style: dict[str, Any] = {"color": color, "markeredgecolor": "black", "clip_on": False}
    ax.plot(coverage, risk, "o", label=label, zorder=3, **style)


def _scale_risk_axis(ax: Axes) -> None:
    """Fit everything but the curves' first 5 %, whose spikes would flatten the rest."""
    top = 0.0
    for line in ax.get_lines():
        coverage, risk = np.asarray(line.get_xydata()).T
        shown = np.isfinite(risk) & ((coverage >= 0.05) | (len(risk) == 1))
        top = max(top, risk[shown].max(initial=0.0))
    top = top or 1.0
    ax.set_ylim(-0.02 * top, 1.08 * top)
