"""Figures and tables for people."""

from collections.abc import Sequence

# A longer table would bury what follows it. `to_dict` has every line.
_MAX_LINES = 40


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def exact_percent(share: float) -> str:
    """Write a target in full, since a rounded one would claim more or less than was proved."""
    return f"{100 * share:.14g}%"


def risk_text(risk: float | None, is_rate: bool, *, exact: bool = False) -> str:
    """Write a mean of losses in [0, 1] as a percentage, and any other as a number."""
    if risk is None:
        return "-"
    if is_rate:
        return exact_percent(risk) if exact else percent(risk)
    return f"{risk:.14g}" if exact else f"{risk:.3g}"


def table(header: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    """Align the first column to the left, and the others to the right."""
    shown = [header, *lines[:_MAX_LINES]]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    text = [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for name, *cells in shown
    ]
    if len(lines) > _MAX_LINES:
        text.append(f"... and {len(lines) - _MAX_LINES:,} more")
    return "\n".join(text)
