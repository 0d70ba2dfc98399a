"""Each target beside its measured figure."""

import math
import statistics
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from benchmarks.speed.plan import CALLS_C, CVXPY_TARGET_ROWS, HARD_SPARSE, METHODS, TARGET_CS
from benchmarks.speed.race import OURS, Record
from benchmarks.speed.results import Results
from benchmarks.speed.wide import HEADLINE, TALL, Case


class Figure(NamedTuple):
    """A measured value. The true one may be higher if a peer fell short, and lower if we did."""

    value: float
    where: str = ""
    peer_fell_short: bool = False
    we_fell_short: bool = False

    def __str__(self) -> str:
        signs = {(True, False): "≥ ", (False, True): "≤ ", (True, True): "? "}
        return signs.get((self.peer_fell_short, self.we_fell_short), "") + number(self.value)


def number(value: float) -> str:
    """Three significant digits or more, with no exponent."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}" if value else "0"


def ratio(peer: Record, ours: Record, field: str = "seconds") -> Figure:
    """Return the peer's cost over ours."""
    where = f"{ours['problem']}, C = {ours['C']:.0e}"
    return Figure(peer[field] / ours[field], where, _fell_short(peer), _fell_short(ours))


def ratios(results: Results, section: str, peer: str, field: str = "seconds") -> dict[Case, Figure]:
    return {
        Case(ours["problem"], ours["C"]): ratio(theirs, ours, field)
        for theirs in results.select(section, contestant=peer)
        for ours in results.select(
            section, contestant=OURS, C=theirs["C"], problem=theirs["problem"]
        )
    }


def over_the_faster_method(results: Results) -> dict[Case, Figure]:
    """Auto's time over that of the faster method. One that was capped was the slower."""
    figures: dict[Case, Figure] = {}
    for method in METHODS:
        for case, figure in ratios(results, "methods", method).items():
            if not figure.peer_fell_short:
                inverse = figure._replace(value=1 / figure.value)
                figures[case] = max(figures.get(case, inverse), inverse)
    return figures


def geometric_mean(figures: Sequence[Figure]) -> Figure | None:
    if not figures:
        return None
    n_bounds = sum(figure.peer_fell_short for figure in figures)
    return Figure(
        statistics.geometric_mean(figure.value for figure in figures),
        f"{len(figures)} cases" + (f", {n_bounds} of them bounds" if n_bounds else ""),
        n_bounds > 0,
        any(figure.we_fell_short for figure in figures),
    )


def target_rows(results: Results) -> Iterator[list[str]]:
    """Yield the measure, the target, the measured figure and the verdict."""
    yield from _tall_targets(results)
    yield from _wide_targets(results)


def _tall_targets(results: Results) -> Iterator[list[str]]:
    def at(Cs: Sequence[float], peer: str, field: str = "seconds") -> list[Figure]:
        figures = ratios(results, "peers", peer, field)
        return [figure for case, figure in figures.items() if case.C in Cs]

    dlib, lbfgsb = at(TARGET_CS, "dlib"), at(TARGET_CS, "L-BFGS-B")
    calls = at([CALLS_C], "textbook", "n_calls")
    yield _at_least("speed-up over dlib, geometric mean", 50, geometric_mean(dlib))
    yield _at_least("speed-up over dlib, worst case", 5, _least(dlib))
    yield _at_least("speed-up over L-BFGS-B, geometric mean", 2, geometric_mean(lbfgsb))
    yield _at_least("speed-up over cvxpy, 1,000 x 10, `tol=1e-8`", 1000, _least(_cvxpy(results)))
    yield _at_least("textbook's oracle calls over ours, geometric mean", 20, geometric_mean(calls))
    yield _at_most("solve of 1e6 x 50, in units of `X @ w`", 30, _products(results))
    yield _at_most("time for 10 times the rows, worst step", 13, _growth(results))
    memory = [Figure(case["bytes_per_row"], case["problem"]) for case in results.select("memory")]
    yield _at_most("bytes allocated for a row, beyond the input, worst case", 80, memory)
    yield _at_most(
        "`solve_path` over the slowest single solve, worst case", 3, _paths(results, "path")
    )
    for cache, target in (("warm cache", 2), ("cold cache", 8)):
        starts = [Figure(case[cache] / case["imports"]) for case in results.select("startup")]
        yield _at_most(f"first solve, {cache}, in units of the imports", target, starts)


def _wide_targets(results: Results) -> Iterator[list[str]]:
    bundle = ratios(results, "methods", "bundle")
    headline = [bundle[case] for case in HEADLINE if case in bundle]
    yield _at_least(
        "Banking77: speed-up over the bundle, geometric mean", 40, geometric_mean(headline)
    )
    yield _at_least("Banking77: speed-up over the bundle, worst case", 8, _least(headline))
    yield _at_least("speed-up over the bundle on the hard sparse case", 8, bundle.get(HARD_SPARSE))
    choices = list(over_the_faster_method(results).values())
    yield _at_most("`auto` over the faster method, worst case", 1.5, choices)
    means = [geometric_mean(choices)] if choices else []
    yield _at_most("`auto` over the faster method, geometric mean", 1.15, means)
    lbfgsb = [f for s in ("peers", "wide") for f in ratios(results, s, "L-BFGS-B").values()]
    # A peer that was stopped early has won nothing.
    losses = [f._replace(value=1 / f.value) for f in lbfgsb if not f.peer_fell_short]
    yield _at_most("our time over L-BFGS-B's, worst case", 1.25, losses)
    dlib = [figure for case, figure in ratios(results, "wide", "dlib").items() if case != TALL]
    yield _at_least("wide problems: speed-up over dlib, worst case", 100, _least(dlib))
    paths = _paths(results, "wide-path")
    yield _at_most("a path on embeddings over its slowest single solve", 4, paths)


def _at_least(measure: str, target: float, figure: Figure | None) -> list[str]:
    if figure is None:
        return [measure, f"≥ {target:,}", "not measured", ""]
    if figure.we_fell_short:
        verdict = "**missed**: a solve fell short"
    elif figure.value >= target:
        verdict = "met"
    else:
        verdict = "**undecided**: raise `--cap`" if figure.peer_fell_short else "**missed**"
    return [measure, f"≥ {target:,}", f"{figure} ({figure.where})", verdict]


def _at_most(measure: str, target: float, figures: Sequence[Figure]) -> list[str]:
    if not figures:
        return [measure, f"≤ {target}", "not measured", ""]
    worst = max(figures)
    verdict = "met" if worst.value <= target else "**missed**"
    if any(figure.we_fell_short for figure in figures):
        verdict = "**missed**: a solve fell short"
    where = f" ({worst.where})" if worst.where else ""
    return [measure, f"≤ {target}", number(worst.value) + where, verdict]


def _least(figures: Sequence[Figure]) -> Figure | None:
    return min(figures, key=lambda figure: (not figure.we_fell_short, figure.value), default=None)


def _cvxpy(results: Results) -> list[Figure]:
    cases = results.select("cvxpy", n_rows=CVXPY_TARGET_ROWS)
    return [
        ratio(peer, ours)._replace(where=peer["contestant"])
        for ours in cases
        for peer in cases
        if ours["contestant"] == OURS != peer["contestant"]
    ]


def _products(results: Results) -> list[Figure]:
    return [
        Figure(case["seconds"] / case["product_seconds"], we_fell_short=_fell_short(case))
        for case in results.select("scaling", contestant=OURS, n_rows=10**6)
    ]


def _growth(results: Results) -> list[Figure]:
    cases = sorted(results.select("scaling", contestant=OURS), key=lambda case: case["n_rows"])
    return [
        Figure(
            large["seconds"] / small["seconds"],
            f"to {large['n_rows']:,} rows",
            we_fell_short=_fell_short(small) or _fell_short(large),
        )
        for small, large in pairwise(cases)
    ]


def _paths(results: Results, section: str) -> list[Figure]:
    return [
        Figure(
            case["seconds"] / case["slowest_seconds"],
            case["problem"],
            we_fell_short=_fell_short(case),
        )
        for case in results.select(section)
    ]


def _fell_short(record: Record) -> bool:
    return record["outcome"] != "reached"
