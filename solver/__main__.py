"""`python -m solver`: learn when a digit classifier should abstain, and check the answer."""

import argparse
import time
from typing import Any, NamedTuple

import numpy as np

from solver import Solution, selective, solve, solve_reference
from solver._base.errors import needs_extra

__all__: list[str] = []

_C, _COVERAGE, _REFERENCE_ROWS = 1e-2, 0.8, 200


class _Digits(NamedTuple):
    pixels: Any
    predictions: Any
    losses: Any


def _main() -> None:
    argparse.ArgumentParser(prog="python -m solver", description=__doc__).parse_args()
    try:
        train, test = _classify_digits()
    except ImportError as error:
        raise SystemExit(str(error)) from None
    print(
        "A naive Bayes classifier of scikit-learn's digits is wrong on "
        f"{train.losses.mean():.1%} of {len(train.losses)} rows that it has not seen."
    )
    solution = _learn_score(train)
    _cross_check(_Digits(*(column[:_REFERENCE_ROWS] for column in train)))
    _abstain(solution, test)


def _classify_digits() -> tuple[_Digits, _Digits]:
    """Fit on a third of the rows; return the other two thirds with their predictions and losses."""
    with needs_extra("sklearn", "python -m solver"):
        from sklearn.datasets import load_digits
        from sklearn.naive_bayes import GaussianNB

    pixels, digits = load_digits(return_X_y=True)
    pixels = pixels / 16
    seen, train, test = np.array_split(np.random.default_rng(0).permutation(len(digits)), 3)
    predictions = GaussianNB().fit(pixels[seen], digits[seen]).predict(pixels)
    everything = (pixels, predictions, predictions != digits)
    return _Digits(*(x[train] for x in everything)), _Digits(*(x[test] for x in everything))


def _learn_score(rows: _Digits) -> Solution:
    print("\nLearning an uncertainty score from those errors (the first run also compiles):\n")
    solution = solve(rows.pixels, rows.losses, _C, predictions=rows.predictions, verbose=True)
    print(f"\nCertificate: {solution.lower_bound:.8f} <= minimum <= {solution.objective:.8f}")
    return solution


def _cross_check(rows: _Digits) -> None:
    print(f"\nCross-check on the first {len(rows.losses)} rows:")
    import cvxpy  # noqa: F401  So that its import is not timed.

    started = time.perf_counter()
    ours = solve(rows.pixels, rows.losses, _C, predictions=rows.predictions, tol=1e-8)
    between = time.perf_counter()
    theirs = solve_reference(rows.pixels, rows.losses, _C, predictions=rows.predictions)
    print(f"  solve  {ours.objective:.8f}  in {between - started:.3f} s")
    print(f"  cvxpy  {theirs.objective:.8f}  in {time.perf_counter() - between:.3f} s")
    print("  `python -m solver.benchmark` compares them on more rows, and on yours.")


def _abstain(solution: Solution, rows: _Digits) -> None:
    uncertainty = solution.uncertainty(rows.pixels, rows.predictions)
    risk = selective.risk_at_coverage(uncertainty, rows.losses, _COVERAGE)
    print(f"\nError on {len(rows.losses)} held-out rows:")
    print(f"  answering all of them                 {rows.losses.mean():5.1%}")
    print(f"  abstaining on the most uncertain {1 - _COVERAGE:.0%}  {risk:5.1%}")


if __name__ == "__main__":
    _main()
