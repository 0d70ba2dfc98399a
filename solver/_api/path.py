"""The one way from arguments to solutions: lazily, for falling values of C."""

import time
from collections.abc import Generator, Sequence
from typing import Any

from solver._api.arguments import RegularizerArguments
from solver._api.methods import choose_method
from solver._api.solution import Solution, as_solution
from solver._base.checks import Floats, as_vector
from solver._base.matrix import is_dask
from solver._base.threads import Threads
from solver._optimize.certificate import Certificate
from solver._optimize.loop import run
from solver._optimize.report import warn_if_unfinished
from solver._optimize.settings import Settings
from solver._risk.openings import Openings
from solver._risk.problem import CheckedData, Problem, RiskArguments


def lazy_path(
    risk: RiskArguments,
    Cs: Sequence[float],
    settings: Settings,
    *,
    regularizer: RegularizerArguments | None = None,
    theta0: Any = None,
    n_threads: int | None = None,
    warn: bool = True,
) -> Generator[Solution, None, None]:
    """Yield a solution for each of the positive, falling `Cs`, each started from the one before.

    Planes and factorizations carry over. To stop early, close the generator: that ends its threads.
    """
    started = time.perf_counter()
    with Threads(n_threads) as threads:
        data = check_data(risk, n_threads)
        layout = data.schema.layout
        options = (regularizer or RegularizerArguments()).checked(layout.width, data.schema.names)
        regularizers = [options.regularizer(C, layout) for C in Cs]
        start = None if theta0 is None else as_theta(theta0, "theta0", layout.dimension)
        oracle = data.build_oracle(threads)
        may_sample = settings.method != "textbook"
        openings = Openings(oracle, regularizers[0].origin, start, may_sample=may_sample)
        method, best = choose_method(oracle, regularizers[0], settings), None
        while regularizers:
            certificate = Certificate(oracle, regularizers.pop(0), best)
            result = run(
                method, certificate, openings.start(certificate.regularizer), settings, started
            )
            if warn:
                warn_if_unfinished(result, settings, oracle)
            yield as_solution(result, data.schema, options)
            started, best = time.perf_counter(), certificate.best


def check_data(arguments: RiskArguments, n_threads: int | None) -> CheckedData:
    if not is_dask(arguments.features):
        return Problem.check(arguments)
    from solver._distributed.problem import hold_problem

    return hold_problem(arguments, n_threads)


def as_theta(values: Any, name: str, dimension: int) -> Floats:
    theta = as_vector(values, name)
    if len(theta) != dimension:
        raise ValueError(f"{name} has {len(theta)} entries, but this score has {dimension}")
    return theta.copy()
