"""The public surface, for the tests that hold all of it to one standard."""

import importlib.util

_PROMISED = [
    "solver",
    "solver.benchmark",
    "solver.estimators",
    "solver.guard",
    "solver.integrations",
    "solver.integrations.boosting",
    "solver.integrations.torch",
    "solver.plot",
    "solver.selective",
]
PUBLIC_MODULES = [name for name in _PROMISED if importlib.util.find_spec(name)]
