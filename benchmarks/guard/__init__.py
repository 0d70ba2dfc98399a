"""The guard's coverage, guarantee and speed, on logs of real models."""

from collections.abc import Iterator

from benchmarks import Row, Run
from benchmarks.guard import coverage, guarantee, speed
from benchmarks.guard.logs import LOGS, Log

#: The numbers of labels, and the draws for each. Coverage at few labels is very noisy.
_DRAWS = {200: 100, 500: 100, 2000: 30, 6000: 12}
_HEADLINE_DRAWS = {500: 300, 2000: 60}
# The estimators need a probability for each class, and take seconds for each fit.
_ESTIMATOR_LOGS = ("banking77", "cifar10", "imdb", "mmlu")
_ESTIMATOR_DRAWS = {500: 30, 2000: 10, 6000: 5}


def coverage_table(run: Run) -> Iterator[Row]:
    for name in ["imdb"] if run.quick else LOGS:
        draws = _DRAWS | (_HEADLINE_DRAWS if name == "banking77" else {})
        for inputs, log in _variants(LOGS[name](run.data)):
            for row in _compare(log, coverage.guard, draws, run):
                yield {"log": name, "inputs": inputs} | row


def estimator_table(run: Run) -> Iterator[Row]:
    for name in ["imdb"] if run.quick else _ESTIMATOR_LOGS:
        for row in _compare(LOGS[name](run.data), coverage.estimator, _ESTIMATOR_DRAWS, run):
            yield {"log": name} | row


def guarantee_table(run: Run) -> Iterator[Row]:
    n_samples = 2 if run.quick else 400
    for scenario in guarantee.SCENARIOS:
        broken, covered = guarantee.simulate(scenario, False, n_samples)
        at_boundary, _ = guarantee.simulate(scenario, True, n_samples)
        shares = {"coverage": covered, "broken": broken, "broken_at_boundary": at_boundary}
        yield {"score": scenario.name, "labels": scenario.n_labels} | shares


def speed_table(run: Run) -> Iterator[Row]:
    return (timing._asdict() for timing in speed.measure(LOGS["banking77"](run.data)))


def _variants(log: Log) -> Iterator[tuple[str, Log]]:
    if log.examples is not None:
        yield "examples", log
        yield "embeddings", log.without_examples()
    else:
        yield "features" if "features" in log.inputs else "outputs", log
    yield "noise", log.with_useless_embeddings()


def _compare(
    log: Log, contestant: coverage.Contestant, draws: dict[int, int], run: Run
) -> Iterator[Row]:
    for n_labels, n_draws in ({500: 2} if run.quick else draws).items():
        if n_labels < len(log):
            paired = coverage.compare(log, contestant, n_labels, n_draws)
            yield {"risk": log.risk, "labels": n_labels} | paired._asdict()


TABLES = {
    "coverage": coverage_table,
    "estimators": estimator_table,
    "guarantee": guarantee_table,
    "speed": speed_table,
}
