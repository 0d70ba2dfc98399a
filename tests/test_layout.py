"""Imports point one way, and the public surface is the one that was promised."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import solver
from tests.public import PUBLIC_MODULES

PACKAGE = Path(solver.__file__).parent
BASE = {"_base"}
# Each layer may import from itself and from those below it.
LAYERS = [
    {"__main__", "benchmark", "estimators", "integrations", "plot", "_released"},
    {"guard"},
    {"_learning"},
    {"__init__"},
    {"_api"},
    {"_splitting"},
    {"_distributed"},
    {"_risk"},
    {"_optimize", "selective"},
    BASE,
]
SELF_CONTAINED = ["_optimize", "selective"]


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


MODULES = {module_name(path): path for path in PACKAGE.rglob("*.py")}


def imports(module):
    """Our modules that `module` imports, also inside functions."""
    found = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text("utf-8"))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            members = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {member if member in MODULES else node.module for member in members}
    if module == "solver":  # It names its submodules for type checkers, and loads none.
        found -= set(PUBLIC_MODULES)
    # Any layer may hand an old pickle's state to `_released`, which stands apart.
    return {name for name in found & MODULES.keys() if unit(name) != "_released"}


def unit(module):
    return [*module.split("."), "__init__"][1]


def depth(module):
    (index,) = [index for index, layer in enumerate(LAYERS) if unit(module) in layer]
    return index


def test_imports_point_down():
    upward = [(a, b) for a in MODULES for b in imports(a) if depth(b) < depth(a)]
    assert upward == []


def test_imports_have_no_cycle():
    order = graphlib.TopologicalSorter({module: imports(module) for module in MODULES})
    assert set(order.static_order()) == set(MODULES)


@pytest.mark.parametrize("name", SELF_CONTAINED)
def test_layer_knows_nothing_of_the_others(name):
    used = {unit(b) for a in MODULES if unit(a) == name for b in imports(a)}
    assert used <= BASE | {name}


def test_public_modules():
    public = {name for name in MODULES if "._" not in name}
    assert public == set(PUBLIC_MODULES)


def test_a_solve_loads_no_extra():
    """The root is lazy, so only using it shows what it imports."""
    heavy = "cvxpy sklearn matplotlib torch lightgbm xgboost dask distributed pandas polars"
    script = (
        "import sys, solver; solver.solve([[0.0], [1.0]], [0, 1], 1.0).uncertainty([[2.0]]);"
        f"print(sorted(set({heavy!r}.split()) & set(sys.modules)))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=PACKAGE.parent, text=True)
    assert output.strip() == "[]"


@pytest.mark.parametrize(
    ("module", "library", "extra"),
    [
        ("solver.estimators", "sklearn", "sklearn"),
        ("solver.plot", "matplotlib", "plot"),
        ("solver.integrations.torch", "torch", "torch"),
    ],
)
def test_missing_extra_names_the_install_command(module, library, extra):
    script = f"import sys, solver; sys.modules[{library!r}] = None; import {module}"
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=PACKAGE.parent, capture_output=True, text=True
    )
    assert "ImportError" in run.stderr
    assert f'pip install "sele-solver[{extra}]"' in run.stderr
