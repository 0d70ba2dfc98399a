"""The picture of risk against coverage."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from solver._base.arrays import Floats, VectorLike, as_losses, as_number, as_weights
from solver.plot._axes import add_legend, as_axes, draw_named, named
from solver.selective import Rule, aurc, risk_coverage_curve

# More points than this change no pixel, and make vector files large.
_MAX_POINTS = 4000


def risk_coverage(
    uncertainty: VectorLike | Mapping[Any, VectorLike],
    losses: VectorLike,
    *,
    rule: Rule | Mapping[Any, Rule] | None = None,
    risk: float | None = None,
    best: bool = True,
    sample_weight: VectorLike | None = None,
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
    sample_weight : array-like of shape (n,), optional
        An integer weight equals repeating the row.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    scores = named(uncertainty, "uncertainty", "uncertainty")
    curves = {name: _curve(name, values, losses, sample_weight) for name, values in scores.items()}
    losses = as_losses(losses)
    weights = as_weights(sample_weight, len(losses))
    points = {
        name: _operating_point(its_rule, scores[name], losses, weights)
        for name, its_rule in _rules_by_score(rule, list(scores)).items()
    }
    target = None if risk is None else as_number(risk, "risk", at_least=0)

    ax = as_axes(ax)
    for name, curve in curves.items():
        color = draw_named(ax, *curve).get_color()
        if name in points:
            _draw_operating_point(ax, *points[name], color)
    if best:
        floor = _curve("best possible", losses, losses, weights)
        draw_named(ax, *floor, color="0.55", linestyle="--", zorder=1.9)
    if target is not None:
        ax.axhline(target, color="0.3", linestyle=":", label=f"target: risk {target:g}")
    ax.set(xlabel="coverage", ylabel="selective risk", xlim=(0, 1))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    _scale_risk_axis(ax)
    add_legend(ax, loc="upper left")
    return ax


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


def _operating_point(
    rule: Rule, uncertainty: Any, losses: Floats, weights: Floats | None
) -> tuple[float, float]:
    accepted = rule.acceptance_probability(uncertainty)
    coverage, total = (np.average(x, weights=weights) for x in (accepted, accepted * losses))
    return float(coverage), float(total / coverage) if coverage else 0.0


def _curve(name: Any, uncertainty: Any, losses: Any, weights: Any) -> tuple[str, Floats, Floats]:
    """Return a curve's label, and the coverages and risks to draw."""
    coverage, risk, _ = risk_coverage_curve(uncertainty, losses, sample_weight=weights)
    area = risk.mean() if weights is None else aurc(uncertainty, losses, sample_weight=weights)
    kept = np.linspace(0, len(risk) - 1, min(len(risk), _MAX_POINTS)).round().astype(np.intp)
    return f"{name}, AURC {area:.3g}", coverage[kept], risk[kept]


def _draw_operating_point(ax: Axes, coverage: float, risk: float, color: Any) -> None:
    label = f"accepts {coverage:.1%} at risk {risk:.3g}" if coverage else "rejects everything"
    style: dict[str, Any] = {"color": color, "markeredgecolor": "black", "clip_on": False}
    ax.plot(coverage, risk, "o", label=label, zorder=3, **style)


def _scale_risk_axis(ax: Axes) -> None:
    """Fit everything but the curves' first 5 %, whose spikes would flatten the rest."""
    top = 0.0
    for line in ax.get_lines():
        # The heights of an `axvline` are parts of the Axes, not risks.
        if line.get_transform() not in (ax.transData, ax.get_yaxis_transform()):
            continue
        coverage, risk = np.asarray(line.get_xydata()).T
        shown = np.isfinite(risk) & ((coverage >= 0.05) | (len(risk) == 1))
        top = max(top, risk[shown].max(initial=0.0))
    top = top or 1.0
    ax.set_ylim(-0.02 * top, 1.08 * top)
