"""Which method solves a problem."""

from solver._optimize.bundle.method import Bundle
from solver._optimize.loop import Method
from solver._optimize.regularizer import Regularizer
from solver._optimize.settings import Settings
from solver._risk.oracle import RankingOracle


def choose_method(oracle: RankingOracle, regularizer: Regularizer, settings: Settings) -> Method:
    """One method serves all of a path. `regularizer` is that of its largest C."""
    return Bundle(oracle, regularizer, textbook=settings.method == "textbook")
