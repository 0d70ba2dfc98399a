"""Learn when a model should abstain: a fast, certified solver of the SELE ranking objective."""

from solver._api.loss import SeleRisk, sele_loss
from solver._api.minimize import minimize
from solver._api.reference import solve_reference
from solver._api.solution import Solution
from solver._api.solve import solve, solve_path
from solver._optimize.result import ConvergenceWarning, Progress, Result, Status

__version__ = "0.1.0"

__all__ = [
    "ConvergenceWarning",
    "Progress",
    "Result",
    "SeleRisk",
    "Solution",
    "Status",
    "minimize",
    "sele_loss",
    "solve",
    "solve_path",
    "solve_reference",
]

# Pickles and tracebacks then use the public path, which stays valid when private modules move.
for _name in __all__:
    globals()[_name].__module__ = __name__
