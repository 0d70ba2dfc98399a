"""The guard's coverage, guarantee and speed, as Markdown tables.

    python -m benchmarks.guard --data DIR

DIR holds the data sets, and the published logs in DIR/logs. docs/guard-results.md describes them.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

from benchmarks.guard import coverage, guarantee, speed
from benchmarks.guard.logs import LOGS, Log

#: The numbers of labels, and the draws for each. Coverage at few labels is very noisy.
_DRAWS = {200: 100, 500: 100, 2000: 30, 6000: 12}
_HEADLINE_DRAWS = {500: 300, 2000: 60}
# The estimators need a probability for each class, and take seconds for each fit.
_ESTIMATOR_LOGS = ("banking77", "cifar10", "imdb", "mmlu")
_ESTIMATOR_DRAWS = {500: 30, 2000: 10, 6000: 5}
_SAMPLES = 400

Logs = Callable[[str], Log]


def coverage_table(logs: Logs, args: argparse.Namespace) -> Iterator[list[str]]:
    yield [
        "log",
        "risk",
        "inputs",
        *(f"{n:,} labels" for n in _DRAWS),
        "logistic",
        "AURC",
        "logistic",
    ]
    for name in args.logs:
        draws = _DRAWS | (_HEADLINE_DRAWS if name == "banking77" else {})
        for inputs, log in _variants(logs(name)):
            found = _compare(log, coverage.guard, draws, args.effort)
            most = max(found)
            other = _compare(log, coverage.logistic_guard, {most: _DRAWS[most]}, args.effort)[most]
            cells = [_cell(found.get(n)) for n in _DRAWS]
            ratios = [f"{each.aurc_ratio:.2f}" for each in (found[most], other)]
            yield [name, f"{log.risk:g}", inputs, *cells, f"{other.gain:+.1f}", *ratios]


def estimator_table(logs: Logs, args: argparse.Namespace) -> Iterator[list[str]]:
    yield ["log", "risk", *(f"{n:,} labels" for n in _ESTIMATOR_DRAWS)]
    for name in args.logs:
        if name in _ESTIMATOR_LOGS:
            log = logs(name)
            found = _compare(log, coverage.estimator, _ESTIMATOR_DRAWS, args.effort)
            yield [name, f"{log.risk:g}", *(_cell(found.get(n)) for n in _ESTIMATOR_DRAWS)]


def guarantee_table(logs: Logs, args: argparse.Namespace) -> Iterator[list[str]]:
    yield ["score", "labels", "coverage", "target broken", "broken at the boundary"]
    n_samples = max(2, round(_SAMPLES * args.effort))
    for scenario in guarantee.SCENARIOS:
        broken, covered = guarantee.simulate(scenario, False, n_samples)
        at_boundary, _ = guarantee.simulate(scenario, True, n_samples)
        shares = [f"{share:.1%}" for share in (covered, broken, at_boundary)]
        yield [scenario.name, f"{scenario.n_labels:,}", *shares]


def speed_table(logs: Logs, args: argparse.Namespace) -> Iterator[list[str]]:
    yield ["job", "ms", "yardstick", "ms", "ratio", "target, ms"]
    for each in speed.measure(logs("banking77")):
        target = each.factor * each.yardstick_seconds + each.allowance
        ours, theirs, most = (
            f"{1e3 * s:.4g}" for s in (each.seconds, each.yardstick_seconds, target)
        )
        ratio = f"{each.seconds / each.yardstick_seconds:.1f}"
        yield [each.job, ours, each.yardstick, theirs, ratio, most]


_TABLES = {
    "coverage": coverage_table,
    "estimators": estimator_table,
    "guarantee": guarantee_table,
    "speed": speed_table,
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--tables", nargs="+", choices=_TABLES, default=list(_TABLES))
    parser.add_argument("--logs", nargs="+", choices=LOGS, default=list(LOGS))
    parser.add_argument(
        "--effort", type=float, default=1.0, help="a factor on all numbers of draws"
    )
    args = parser.parse_args(argv)
    if not (args.data / "logs").is_dir():
        parser.error(f"--data {args.data} has no folder named logs")
    logs = cache(lambda name: LOGS[name](args.data))
    for name in args.tables:
        print(f"\n## {name}\n")
        for index, cells in enumerate(_TABLES[name](logs, args)):
            print(f"| {' | '.join(cells)} |", flush=True)
            if index == 0:
                print("|---" * len(cells) + "|")


def _variants(log: Log) -> Iterator[tuple[str, Log]]:
    if log.examples is not None:
        yield "examples", log
        yield "embeddings", log.without_examples()
    else:
        yield "features" if "features" in log.inputs else "outputs", log
    yield "noise", log.with_useless_embeddings()


def _compare(
    log: Log, contestant: coverage.Contestant, draws: dict[int, int], effort: float
) -> dict[int, coverage.Paired]:
    sizes = [n for n in draws if n < len(log)]
    return {
        n: coverage.compare(log, contestant, n, max(2, round(draws[n] * effort))) for n in sizes
    }


def _cell(paired: coverage.Paired | None) -> str:
    if paired is None:
        return ""
    return f"{paired.baseline:.0f} {paired.gain:+.1f} ± {paired.standard_error:.1f}"


if __name__ == "__main__":
    main()
