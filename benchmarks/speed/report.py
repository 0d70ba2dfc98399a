"""The results as Markdown."""

from collections.abc import Iterable, Sequence
from functools import partial

from benchmarks.speed.plan import METHODS, PEERS, WIDE_PEERS
from benchmarks.speed.race import OURS, Record
from benchmarks.speed.results import Results
from benchmarks.speed.sections import BACK_ENDS
from benchmarks.speed.targets import number, over_the_faster_method, ratio, target_rows
from benchmarks.speed.wide import Case

_LEGEND = (
    "A peer's column is its time over ours. `≥` marks a peer that was capped, or that stopped "
    "short of the accuracy (`†`). Bold marks a case that we lose."
)
_CASE_HEADER = ("problem", "rows x weights", "C", OURS)


def report(results: Results) -> str:
    """Return the targets, and a table for each section that has results."""
    machines = dict.fromkeys(results.runs.values())
    days = sorted({run[:10] for run in results.runs})
    blocks = [f"Measured on {', '.join(days)}: {' '.join(machines)}"]
    blocks += ["### Targets", table(["measure", "target", "measured", ""], target_rows(results))]
    for section, (title, write) in _SECTIONS.items():
        if results.select(section):
            blocks += [f"### {title}", write(results)]
    return "\n\n".join(blocks)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def duration(seconds: float) -> str:
    return f"{number(seconds)} s" if seconds >= 1 else f"{number(1e3 * seconds)} ms"


def time_taken(record: Record) -> str:
    """Return a record's time, marked if it is only a bound."""
    marks = {"reached": "{}", "capped": "≥ {}", "missed": "≥ {} †"}
    return marks[record["outcome"]].format(duration(record["seconds"]))


def _peers(results: Results) -> str:
    rows = []
    for ours in _our_cases(results, "peers"):
        textbook = _rival(results, ours, "textbook")
        calls = str(ours["n_calls"])
        if textbook is not None:
            calls += f" / {'' if textbook['outcome'] == 'reached' else '≥ '}{textbook['n_calls']:,}"
        speed_ups = [_speed_up(results, ours, peer) for peer in PEERS]
        rows.append([*_case(ours), *speed_ups, calls])
    header = [*_CASE_HEADER, *PEERS, "steps: ours / textbook"]
    return f"{_LEGEND}\n\n{table(header, rows)}"


def _wide(results: Results) -> str:
    rows = [
        [*_case(ours), *(_speed_up(results, ours, peer) for peer in WIDE_PEERS)]
        for ours in _our_cases(results, "wide")
    ]
    return table([*_CASE_HEADER, *WIDE_PEERS], rows)


def _methods(results: Results) -> str:
    rows, choices = [], over_the_faster_method(results)
    for ours in _our_cases(results, "methods"):
        rivals = [_rival(results, ours, method) for method in METHODS]
        choice = choices.get(Case(ours["problem"], ours["C"]))
        times = ["" if rival is None else time_taken(rival) for rival in rivals]
        rows.append([*_case(ours), *times, "" if choice is None else str(choice)])
    return table([*_CASE_HEADER, *METHODS, "solve over the faster"], rows)


def _case(ours: Record) -> list[str]:
    shape = f"{ours['n_rows']:,} x {ours['dimension']:,}"
    return [ours["problem"], shape, f"{ours['C']:.0e}", time_taken(ours)]


def _cvxpy(results: Results) -> str:
    rows = []
    for ours in _our_cases(results, "cvxpy"):
        row = [ours["problem"], time_taken(ours)]
        for back_end in BACK_ENDS:
            peer = _rival(results, ours, back_end)
            row += ["" if peer is None else time_taken(peer), _speed_up(results, ours, back_end)]
        rows.append(row)
    columns = [column for back_end in BACK_ENDS for column in (back_end, "over ours")]
    return table(["rows x columns", OURS, *columns], rows)


def _scaling(results: Results) -> str:
    rows, previous = [], None
    for ours in _our_cases(results, "scaling"):
        seconds, product = ours["seconds"], ours["product_seconds"]
        growth = "" if previous is None else number(seconds / previous)
        row = [f"{ours['n_rows']:,}", time_taken(ours), str(ours["n_calls"]), growth]
        row += [duration(product), number(seconds / product), _speed_up(results, ours, "L-BFGS-B")]
        rows.append(row)
        previous = seconds
    header = ["rows", OURS, "calls", "over the row above", "`X @ w`", "solve over `X @ w`"]
    return table([*header, "L-BFGS-B over ours"], rows)


def _memory(results: Results) -> str:
    fields = ("bytes_per_row", "resident_bytes_per_row")
    rows = [
        [case["problem"], f"{case['n_rows']:,}"]
        + [number(case[field]) if case[field] else "" for field in fields]
        for case in results.select("memory")
    ]
    return table(["input", "rows", "bytes a row, allocated", "resident"], rows)


def _path(results: Results, section: str) -> str:
    rows = [
        [
            case["problem"],
            time_taken(case),
            duration(case["slowest_seconds"]),
            number(case["seconds"] / case["slowest_seconds"]),
        ]
        for case in sorted(results.select(section), key=lambda case: case["problem"])
    ]
    return table(["problem", "`solve_path`", "slowest single solve", "ratio"], rows)


def _startup(results: Results) -> str:
    (case,) = results.select("startup")
    times = [duration(case[name]) for name in ("imports", "warm cache", "cold cache")]
    return table(["`import numba, scipy.linalg`", "first solve, warm cache", "cold cache"], [times])


_SECTIONS = {
    "peers": ("Against the peers", _peers),
    "wide": ("Few rows for each weight", _wide),
    "methods": ("The choice of method", _methods),
    "cvxpy": ("Against cvxpy", _cvxpy),
    "scaling": ("Many rows", _scaling),
    "memory": ("Memory", _memory),
    "path": ("A path of 10 values of C", partial(_path, section="path")),
    "wide-path": ("A path of 9 values of C on embeddings", partial(_path, section="wide-path")),
    "startup": ("Start-up", _startup),
}


def _our_cases(results: Results, section: str) -> list[Record]:
    def order(case: Record) -> tuple[str, int, float]:
        return (
            "" if section in ("cvxpy", "scaling") else case["problem"],
            case["n_rows"],
            -case["C"],
        )

    return sorted(results.select(section, contestant=OURS), key=order)


def _rival(results: Results, ours: Record, peer: str) -> Record | None:
    found = results.select(ours["section"], problem=ours["problem"], C=ours["C"], contestant=peer)
    return found[0] if found else None


def _speed_up(results: Results, ours: Record, peer: str) -> str:
    theirs = _rival(results, ours, peer)
    if theirs is None:
        return ""
    figure = ratio(theirs, ours)
    if figure.value < 1 and not figure.peer_fell_short:
        return f"**{figure}**"
    return f"{figure}{' †' if theirs['outcome'] == 'missed' else ''}"
