"""Pictures of a rule on its traffic: by segment, and over time."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.gridspec import GridSpec
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from solver.plot._axes import PLAIN_TEXT, add_legend, as_axes
from solver.selective import Audit, RuleSet
from solver.selective._rule import exact_percent, is_rate, percent, risk_text

# More lines than this cannot be read. Those with an alarm, and then the largest, are kept.
_MAX_SEGMENTS = 100
_INCHES_PER_SEGMENT = 0.22
_ALARM = "tab:red"
_TARGET = "0.2"
_ABOVE_AXES: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "frameon": False}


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

    ax = as_axes(ax, height=1.2 + _INCHES_PER_SEGMENT * len(shown))
    _draw_risks(ax, list(shown.values()))
    _draw_coverages(_split_off(ax), list(shown.values()))
    ax.set_yticks(range(len(shown)), list(map(str, shown)), **PLAIN_TEXT)
    ax.set_ylim(len(shown) - 0.5, -0.5)
    if len(shown) < len(lines):
        ax.set_ylabel(f"{len(shown)} of {len(lines):,} segments")
    add_legend(ax, ncols=3, **_ABOVE_AXES)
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

    ax = as_axes(ax)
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
    add_legend(ax, ncols=2, **_ABOVE_AXES)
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
