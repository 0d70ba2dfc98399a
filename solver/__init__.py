"""Learn when a model should abstain: a fast, certified solver of the SELE ranking objective."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

__all__ = [
    "ConvergenceWarning",
    "Dual",
    "Progress",
    "Result",
    "SeleRisk",
    "Solution",
    "Status",
    "minimize",
    "precompile",
    "sele_loss",
    "solve",
    "solve_constrained",
    "solve_path",
    "solve_reference",
]

# Each name is imported when first used, so a program that only serves never loads the compiler.
_HOMES = {
    "ConvergenceWarning": "solver._optimize.result",
    "Dual": "solver._api.solution",
    "Progress": "solver._optimize.result",
    "Result": "solver._optimize.result",
    "SeleRisk": "solver._api.loss",
    "Solution": "solver._api.solution",
    "Status": "solver._optimize.result",
    "minimize": "solver._api.minimize",
    "precompile": "solver._api.precompile",
    "sele_loss": "solver._api.loss",
    "solve": "solver._api.solve",
    "solve_constrained": "solver._api.constrained",
    "solve_path": "solver._api.solve",
    "solve_reference": "solver._api.reference",
}
_SUBMODULES = ("benchmark", "guard", "integrations", "selective")
# `dir` leaves these out, since `help` imports all that it lists, and fails on a missing extra.
_SUBMODULES_WITH_EXTRAS = ("estimators", "plot")


class _OldModules:
    """Python asks this finder last, so only for a module that is gone, as old pickles name them."""

    @staticmethod
    def find_spec(name: str, *_: object) -> Any:
        if name.startswith("solver.") and not name.startswith("solver._released"):
            return importlib.import_module("solver._released").find_old_module(name)
        return None


sys.meta_path.append(_OldModules)

if TYPE_CHECKING:
    from solver import benchmark as benchmark
    from solver import estimators as estimators
    from solver import guard as guard
    from solver import integrations as integrations
    from solver import plot as plot
    from solver import selective as selective
    from solver._api.constrained import solve_constrained
    from solver._api.loss import SeleRisk, sele_loss
    from solver._api.minimize import minimize
    from solver._api.precompile import precompile
    from solver._api.reference import solve_reference
    from solver._api.solution import Dual, Solution
    from solver._api.solve import solve, solve_path
    from solver._optimize.result import ConvergenceWarning, Progress, Result, Status
else:  # Hidden from type checkers, which would then accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES + _SUBMODULES_WITH_EXTRAS:
            return importlib.import_module(f"solver.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'solver' has no attribute {name!r}")
        value = getattr(importlib.import_module(_HOMES[name]), name)
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__, *_SUBMODULES})
