"""Time solve against its peers, save the results and plots, and print a report."""

import argparse
import dataclasses
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.datasets import add_data_option
from benchmarks.speed import dlib_peer
from benchmarks.speed.compare import positive_number
from benchmarks.speed.plan import CS, PEERS, QUICK, Plan
from benchmarks.speed.plots import save_plots
from benchmarks.speed.problems import PROBLEMS
from benchmarks.speed.race import Record
from benchmarks.speed.report import report, time_taken
from benchmarks.speed.results import Results
from benchmarks.speed.sections import SECTIONS
from benchmarks.speed.wide import CASES, log_file, needs_log

_PROBLEMS = (*PROBLEMS, *dict.fromkeys(case.problem for case in CASES))


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command with these arguments, or with the process's own."""
    parser = _parser()
    args = parser.parse_args(argv)
    folder = args.output or Path("results", "speed-quick" if args.quick else "speed")
    try:
        results = Results(folder / "results.json")
        if not args.report:
            _run(_plan(args, parser), args.sections, results)
    except KeyboardInterrupt:
        parser.exit(130, f"Stopped. {folder} keeps the finished measurements; see --report.\n")
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    if not results.records:
        sys.exit(f"{folder} holds no results.")
    print(report(results))
    print("Saved:", results.path, *save_plots(results, folder), file=sys.stderr)


def _run(plan: Plan, sections: Sequence[str], results: Results) -> None:
    started = time.perf_counter()
    for number, section in enumerate(sections, start=1):
        print(f"Section {number} of {len(sections)}: {section}", file=sys.stderr)
        for record in SECTIONS[section](plan):
            results.add(section, record)
            print(f"{time.perf_counter() - started:5.0f} s  {_describe(record)}", file=sys.stderr)


def _describe(record: Record) -> str:
    words = [record["problem"]]
    if "contestant" in record:
        words += [f"C = {record['C']:.0e}", record["contestant"]]
    if "outcome" in record:
        words.append(time_taken(record))
    if record.get("n_calls"):
        words.append(f"{record['n_calls']:,} calls")
    return ", ".join(words)


def _plan(args: argparse.Namespace, parser: argparse.ArgumentParser) -> Plan:
    given = {name: getattr(args, name) for name in ("data", "cap", "peers", "Cs")}
    changes = {name: value for name, value in given.items() if value is not None}
    plan = dataclasses.replace(QUICK if args.quick else Plan(), **changes)
    if args.problems is not None:
        plan = dataclasses.replace(plan, problems=PROBLEMS)
        plan = _only(plan, lambda name: name in args.problems)
    if not args.quick and log_file(plan.data) is None:
        print(
            "Without logs/banking77.npz in the --data folder, the logs are skipped.",
            file=sys.stderr,
        )
        plan = _only(plan, lambda name: not needs_log(name))
    if (
        "dlib" not in plan.peers
        or not {"peers", "wide"} & {*args.sections}
        or dlib_peer.is_installed()
    ):
        return plan
    problem = "dlib is not installed (pip install 'sele-solver[benchmark]')"
    if args.peers is not None:
        parser.error(problem)
    print(f"{problem}, so it is left out.", file=sys.stderr)
    return dataclasses.replace(plan, peers=tuple(peer for peer in plan.peers if peer != "dlib"))


def _only(plan: Plan, is_wanted: Callable[[str], bool]) -> Plan:
    return dataclasses.replace(
        plan,
        problems=tuple(filter(is_wanted, plan.problems)),
        wide_cases=tuple(case for case in plan.wide_cases if is_wanted(case.problem)),
        wide_paths=tuple(filter(is_wanted, plan.wide_paths)),
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add_data_option(parser)
    add("--quick", action="store_true", help="a smoke test: tiny problems, no data, no dlib")
    add("--sections", nargs="+", choices=SECTIONS, default=list(SECTIONS), help="default: all")
    add(
        "--problems",
        nargs="+",
        choices=_PROBLEMS,
        metavar="NAME",
        help=f"for peers, wide, methods and the paths (default: all of {', '.join(_PROBLEMS)})",
    )
    add("--peers", nargs="*", choices=PEERS, help="default: all; with no name, only solve runs")
    add("--Cs", nargs="+", type=float, choices=CS, help="for peers and methods (default: all)")
    add(
        "--cap",
        type=positive_number,
        metavar="SECONDS",
        help=f"dlib's time cap, which the other peers' caps follow (default: {Plan.cap:g})",
    )
    add(
        "--output",
        type=Path,
        metavar="DIR",
        help="folder of results, where a new measurement replaces the old one of its case "
        "(default: results/speed, or results/speed-quick)",
    )
    add("--report", action="store_true", help="only report and plot the saved results")
    return parser


if __name__ == "__main__":
    main()
