"""Pictures of risk against coverage, of a rule on its traffic, and of the solver at work."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.gridspec import GridSpec
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from solver._base.arrays import Floats, VectorLike, as_losses, as_number, as_weights
from solver._base.lazy import computed_together
from solver.selective import Audit, Rule, RuleSet, aurc, risk_coverage_curve
from solver.selective._target import exact_percent, is_rate, percent, risk_text

if TYPE_CHECKING:
    from solver._optimize.result import Result
    from solver.benchmark import Comparison

# matplotlib reads text between dollar signs as a formula, unless it is told not to.
_PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
# Marks a line whose label holds a user's name, also for a later call on the same Axes.
_IS_NAMED = "_solver_is_named"
# More points than this change no pixel, and make vector files large.
_MAX_POINTS = 4000
# More lines than this cannot be read. Those with an alarm, and then the largest, are kept.
_MAX_SEGMENTS = 100
_INCHES_PER_SEGMENT = 0.22
_ALARM = "tab:red"
_TARGET = "0.2"
_ABOVE_AXES: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "frameon": False}
_X_LABELS = {"n_iter": "oracle calls", "seconds": "seconds"}
# How a run that did not converge is marked, by the words of the legend.
_CAPPED, _UNFINISHED = "capped: takes longer than this", "stopped short of tol"
_MARKERS = {_CAPPED: "^", _UNFINISHED: "o"}


def _as_axes(ax: Axes | None, height: float | None = None) -> Axes:
    """Return `ax`, or that of a new figure, which is at least `height` inches high."""
    if ax is None:
        # pyplot picks a GUI backend, which a caller with its own Axes may not want.
        import matplotlib.pyplot as plt

        width, usual = plt.rcParams["figure.figsize"]
        return plt.subplots(figsize=(width, max(usual, height or 0)), layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be a matplotlib Axes, got {type(ax).__name__}")
    return ax


def _named(value: Any, argument: str, default_name: str) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        return {default_name: value}
    if not value:
        raise ValueError(f"{argument} is an empty dict, so there is nothing to draw")
    return value


def _draw_named(ax: Axes, name: Any, *points: Any, **style: Any) -> Line2D:
    """Draw as `ax.plot` does, under a name that `_add_legend` keeps as plain text."""
    (line,) = ax.plot(*points, **style)
    line.set_label(str(name))
    setattr(line, _IS_NAMED, True)
    return line


def _add_legend(ax: Axes, **options: Any) -> None:
    """List what matplotlib would, and also the named lines that it hides for a leading "_"."""
    usual, _ = ax.get_legend_handles_labels()
    lines = [line for line in ax.get_lines() if line in usual or hasattr(line, _IS_NAMED)]
    handles = [*lines, *(handle for handle in usual if handle not in lines)]
    legend = ax.legend(handles, ["-"] * len(handles), **options)
    for handle, text in zip(handles, legend.get_texts(), strict=True):
        text.set(text=handle.get_label(), **(_PLAIN_TEXT if hasattr(handle, _IS_NAMED) else {}))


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
    scores = _named(uncertainty, "uncertainty", "uncertainty")
    columns = {f"uncertainty[{name!r}]": column for name, column in scores.items()}
    losses, sample_weight, *computed = computed_together(
        losses=losses, sample_weight=sample_weight, **columns
    ).values()
    scores = dict(zip(scores, computed, strict=True))
    curves = {name: _curve(name, values, losses, sample_weight) for name, values in scores.items()}
    losses = as_losses(losses)
    weights = as_weights(sample_weight, len(losses))
    points = {
        name: _operating_point(its_rule, scores[name], losses, weights)
        for name, its_rule in _rules_by_score(rule, list(scores)).items()
    }
    target = None if risk is None else as_number(risk, "risk", at_least=0)

    ax = _as_axes(ax)
    for name, curve in curves.items():
        color = _draw_named(ax, *curve).get_color()
        if name in points:
            _draw_operating_point(ax, *points[name], color)
    if best:
        floor = _curve("best possible", losses, losses, weights)
        _draw_named(ax, *floor, color="0.55", linestyle="--", zorder=1.9)
    if target is not None:
        ax.axhline(target, color="0.3", linestyle=":", label=f"target: risk {target:g}")
    ax.set(xlabel="coverage", ylabel="selective risk", xlim=(0, 1))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    _scale_risk_axis(ax)
    _add_legend(ax, loc="upper left")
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


def segments(source: RuleSet | Audit, *, ax: Axes | None = None) -> Axes:
    """Draw each segment's risk against its target, with its coverage beside it.

    Parameters
    ----------
    source : RuleSet or Audit
        Certified rules show what they did on their calibration rows. Their audit shows the
        traffic since, with intervals and alarms. Of more than 100 segments, those with an alarm
        and the largest are drawn.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        That of the risks. It gives a third of its place to a second Axes, of the coverages.
    """
    lines = _lines(source)
    ranked = sorted(lines, key=lambda name: (not lines[name]["alarm"], -lines[name]["n_rows"]))
    kept = set(ranked[:_MAX_SEGMENTS])
    shown = {name: line for name, line in lines.items() if name in kept}

    ax = _as_axes(ax, height=1.2 + _INCHES_PER_SEGMENT * len(shown))
    _draw_risks(ax, list(shown.values()))
    _draw_coverages(_split_off(ax), list(shown.values()))
    ax.set_yticks(range(len(shown)), list(map(str, shown)), **_PLAIN_TEXT)
    ax.set_ylim(len(shown) - 0.5, -0.5)
    if len(shown) < len(lines):
        ax.set_ylabel(f"{len(shown)} of {len(lines):,} segments")
    _add_legend(ax, ncols=3, **_ABOVE_AXES)
    return ax


def audit(audit: Audit, *, ax: Axes | None = None) -> Axes:
    """Draw the risk of the log so far against its rows, with its interval, target and alarms.

    Parameters
    ----------
    audit : Audit
        What `solver.selective.audit` returned, or one of its `segments`. It needs labels.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not isinstance(audit, Audit):
        raise TypeError(f"audit must be an Audit, got {type(audit).__name__}")
    if audit._course is None:
        raise ValueError("audit has no accepted row with a label, so there is no risk to draw")
    rows, risk, low, high = audit._course
    certificates = [its.certificate for its in (audit, *audit.segments.values())]
    targets = {certificate.risk for certificate in certificates if certificate}

    ax = _as_axes(ax)
    (line,) = ax.plot(rows, risk, marker="o", markevery=[-1], label="risk so far")
    if low is not None and high is not None:
        label = f"{exact_percent(audit.confidence)} interval"
        ax.fill_between(rows, low, high, color=line.get_color(), alpha=0.2, lw=0, label=label)
    if len(targets) == 1:
        label = f"target: {risk_text(min(targets), audit._is_rate, exact=True)}"
        ax.axhline(min(targets), color=_TARGET, linestyle=":", label=label)
    if audit.alarm_row is not None:
        ax.axvline(audit.alarm_row, color=_ALARM, label=f"alarm at row {audit.alarm_row:,}")
    if (row := audit.coverage_alarm_row) is not None:
        ax.axvline(row, color="tab:orange", linestyle="--", label=f"coverage alarm at row {row:,}")
    # The first labels give wild figures, which would flatten the rest.
    settled = (risk if high is None else high)[len(rows) // 5 :]
    ax.set(xlabel="row of the log", ylabel="selective risk")
    ax.set_ylim(0, 1.3 * max(settled.max(), *targets, 0) or 1)
    ax.set_xlim(left=0)
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    if audit._is_rate:
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    _add_legend(ax, ncols=2, **_ABOVE_AXES)
    return ax


def _lines(source: RuleSet | Audit) -> dict[Any, dict[str, Any]]:
    """Return what is drawn for each segment, under the names that an `Audit` has for it."""
    if isinstance(source, Audit):
        if not source.segments:
            raise ValueError("source is the audit of a single Rule, which has no segments")
        return {name: vars(its) for name, its in source.segments.items()}
    if not isinstance(source, RuleSet):
        raise TypeError(f"source must be a RuleSet or an Audit, got {type(source).__name__}")
    lines = {}
    for name, rule in source.rules.items():
        if (certificate := rule.certificate) is None:
            raise ValueError(
                "source has rules without a certificate, which keep no figures. Pass their audit."
            )
        lines[name] = dict.fromkeys(["alarm", "coverage_alarm", "risk_interval"]) | {
            "n_rows": certificate.n_rows,
            "coverage": certificate.n_accepted / max(certificate.n_rows, 1),
            "risk": certificate.observed_risk,
            "certificate": certificate,
        }
    return lines


def _split_off(ax: Axes) -> Axes:
    """Move `ax` to the left of its place, and return a new Axes on the right."""
    left, bottom, right, top = ax.get_position().extents
    place = ax.get_subplotspec() or GridSpec(1, 1, None, left, bottom, right, top)[0]
    parts = place.subgridspec(1, 2, width_ratios=[2, 1], wspace=0.05)
    ax.set_subplotspec(parts[0])
    return ax.figure.add_subplot(parts[1], sharey=ax)


def _draw_risks(ax: Axes, lines: list[dict[str, Any]]) -> None:
    places = np.arange(len(lines))
    # None becomes NaN, which is not drawn.
    risks = np.array([line["risk"] for line in lines], dtype=float)
    ends = np.array([line["risk_interval"] or (None, None) for line in lines], dtype=float)
    targets = np.array([getattr(line["certificate"], "risk", None) for line in lines], dtype=float)
    alarms = np.array([bool(line["alarm"]) for line in lines])
    for chosen, color, label in ((~alarms, "C0", "observed"), (alarms, _ALARM, "alarm")):
        if chosen.any():
            ax.hlines(places[chosen], *ends[chosen].T, color=color, alpha=0.5, linewidth=2)
            ax.plot(risks[chosen], places[chosen], "o", color=color, clip_on=False, label=label)
    if not np.isnan(targets).all():
        ax.plot(
            targets, places, "|", markersize=14, markeredgewidth=1.5, color=_TARGET, label="target"
        )
    # The interval of a segment with a handful of labels may run off the scale.
    widest = np.nanmax([0, *risks, *targets])
    ax.set(
        xlabel="selective risk",
        xlim=(0, 1.08 * min(2 * widest, np.nanmax([widest, *ends[:, 1]])) or 1),
    )
    if any(line.get("_is_rate") or is_rate(line["certificate"]) for line in lines):
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    ax.grid(axis="y", color="0.92")
    ax.set_axisbelow(True)


def _draw_coverages(ax: Axes, lines: list[dict[str, Any]]) -> None:
    shares = [line["coverage"] for line in lines]
    colors = ["tab:orange" if line["coverage_alarm"] else "0.8" for line in lines]
    ax.barh(range(len(lines)), shares, height=0.7, color=colors)
    for place, line in enumerate(lines):
        note = ", alarm" if line["coverage_alarm"] else ""
        text = f"{percent(line['coverage'])} of {line['n_rows']:,}{note}"
        ax.text(0.03, place, text, verticalalignment="center", fontsize="small")
    ax.set(xlabel="coverage", xlim=(0, 1), xticks=[0.5, 1])
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.tick_params(left=False, labelleft=False)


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

    ax = _as_axes(ax)
    for name, history in histories.items():
        steps = [getattr(record, x) for record in history]
        gaps = np.maximum([record.relative_gap for record in history], np.finfo(np.float64).eps)
        _draw_named(ax, name, steps, gaps, marker="o", markersize=4, markevery=[-1])
    ax.set(xlabel=_X_LABELS[x], ylabel="certified relative gap", yscale="log")
    ax.set_xlim(left=0, auto=None)
    if x == "n_iter":
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    if isinstance(result, Mapping):
        _add_legend(ax, loc="upper right")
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

    ax = _as_axes(ax)
    marked = set().union(*(_draw_contestant(ax, name, its) for name, its in runs.items()))
    for label in sorted(marked):
        ax.plot([], [], _MARKERS[label], color="0.3", markerfacecolor="white", label=label)
    ax.set(xlabel="rows", ylabel="seconds", xscale="log", yscale="log")
    _add_legend(ax, loc="best")
    return ax


def _draw_contestant(ax: Axes, name: str, runs: list[Any]) -> set[str]:
    """Draw one contestant's runs, and return the kinds of mark that they needed."""
    timed = [run for run in runs if run["seconds"] is not None]
    if untimed := [run for run in runs if run["seconds"] is None]:
        name += f" ({untimed[0]['outcome'].replace('_', ' ')} at {untimed[0]['n_rows']:,} rows)"
    rows, seconds = ([run[key] for run in timed] for key in ("n_rows", "seconds"))
    converged = [run["outcome"] == "converged" for run in timed]
    line = _draw_named(ax, name, rows, seconds, marker="o", markevery=converged)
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
