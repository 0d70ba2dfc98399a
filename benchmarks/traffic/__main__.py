"""Measure how often each guarantee for real traffic is broken, and what it costs in power.

Run: python -m benchmarks.traffic [--samples 1000] [--only TABLE ...]
"""

import argparse

from benchmarks.traffic import audits, rules, scale

TABLES = {
    "groups": rules.group_lines,
    "segments": rules.segment_lines,
    "budget": rules.budget_lines,
    "alarms": audits.false_alarm_lines,
    "delays": audits.delay_lines,
    "scores": audits.comparison_lines,
    "scale": scale.scale_lines,
}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, default=1000, help="samples for each line")
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    options = parser.parse_args(arguments)
    if options.samples < 1:
        parser.error("--samples must be at least 1")
    for name in options.only:
        lines = TABLES[name](options.samples)
        header = next(lines)
        print(f"\n| {' | '.join(header)} |\n|---|{'---:|' * (len(header) - 1)}")
        for line in lines:
            print(f"| {' | '.join(line)} |", flush=True)


if __name__ == "__main__":
    main()
