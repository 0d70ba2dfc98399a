"""Every public name has real types, a source, documented arguments and examples that run."""

import builtins
import collections
import doctest
import inspect
import re
import subprocess
import sys
import types
import typing
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import solver
from tests.public import PUBLIC_MODULES, callables, is_ours, is_record, parameters, public_names

ROOT = Path(__file__).parents[1]
MUST_HAVE_EXAMPLES = {
    "solver": {"solve", "solve_path", "solve_reference", "minimize", "sele_loss", "SeleRisk"},
    "solver.benchmark": {"compare"},
    "solver.estimators": {"SelectiveClassifier", "SelectiveRegressor", "UncertaintyRanker"},
    "solver.guard": {"Guard"},
    "solver.selective": {"Rule", "aurc", "audit", "rule_for_risk", "rules_for_risk"},
}
each_module = pytest.mark.parametrize("module", PUBLIC_MODULES)


def accepts_anything(annotation, namespace):
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        # A name that only type checkers import is some class.
        names = collections.defaultdict(lambda: Path, vars(builtins) | namespace)
        annotation = eval(annotation, {}, names)
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        return any(accepts_anything(part, namespace) for part in typing.get_args(annotation))
    return annotation in (Any, inspect.Parameter.empty)


def documented(docstring, heading):
    """The names that begin the entries of one numpydoc section."""
    section = re.search(rf"^{heading}\n-+\n(.*?)(?=^\w[\w ]*\n---|\Z)", docstring, re.M | re.S)
    lines = re.findall(r"^([\w*][\w*, ]*?)(?: :.*)?$", section[1] if section else "", re.M)
    return {name.strip(" *") for line in lines for name in line.split(",")}


def undocumented(value):
    names = documented(inspect.getdoc(value) or "", "Parameters")
    if is_record(value):  # Users read these, and seldom build them.
        for owner in filter(is_ours, value.__mro__):
            names |= documented(inspect.getdoc(owner) or "", "Attributes")
    return [name for name in parameters(value) if name not in names]


@each_module
def test_no_parameter_is_typed_any(module):
    untyped = [
        f"{name}({parameter.name})"
        for name, value in callables(module).items()
        for parameter in parameters(value).values()
        if accepts_anything(parameter.annotation, vars(inspect.getmodule(value)))
    ]
    assert not untyped, " ".join(untyped)


@each_module
def test_every_name_has_its_source(module):
    for name, value in callables(module).items():
        definition = rf"^\s*(def|class) {name.rpartition('.')[2]}\b"
        assert re.search(definition, inspect.getsource(value), re.M), name


@each_module
def test_every_argument_is_documented(module):
    found = callables(module)
    gaps = [f"{n}({', '.join(gap)})" for n, value in found.items() if (gap := undocumented(value))]
    gaps += [f"{name} has no docstring" for name, value in found.items() if not value.__doc__]
    assert not gaps, " ".join(gaps)


@each_module
def test_examples_run(module, tmp_path, monkeypatch):
    """As a reader would type them, with NumPy and the module's own names imported."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    found, scope = callables(module), {"np": np, **public_names(module)}
    docstrings = {value.__doc__ or "": name for name, value in found.items()}
    docstrings[sys.modules[module].__doc__] = module
    runner, report, shown = doctest.DocTestRunner(verbose=False), [], set()
    for docstring, name in docstrings.items():
        example = doctest.DocTestParser().get_doctest(docstring, scope, name, None, None)
        if runner.run(example, out=report.append).attempted:
            shown.add(name.partition(".")[0])
    assert not report, "".join(report)
    assert MUST_HAVE_EXAMPLES.get(module, set()) - shown == set()


@each_module
def test_help_shows_short_signatures(module):
    for name, value in callables(module).items():
        for parameter in parameters(value).values():
            assert len(str(parameter)) < 130, f"{name}: {parameter}"


def test_the_checks_notice_faults():
    def planted(first: Any, second: "Any | None", third, fourth: dict[str, Any]):
        """Names first and third only in passing.

        Parameters
        ----------
        second, fourth : int
            Unlike
            first

        Returns
        -------
        third : int
        """

    untyped = [accepts_anything(p.annotation, globals()) for p in parameters(planted).values()]
    assert untyped == [True, True, True, False]
    assert undocumented(planted) == ["first", "third"]


def test_a_client_passes_strict_mypy_and_its_wrong_calls_do_not():
    """Strict mode reports a `type: ignore` that hides no error of its kind."""
    pytest.importorskip("mypy")
    command = [sys.executable, "-m", "mypy", "solver", "tests/client.py"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr


def test_the_lazy_root_acts_like_a_plain_module():
    namespace = {}
    exec("from solver import *", namespace)
    assert namespace.keys() - {"__builtins__"} == set(solver.__all__)
    assert {*solver.__all__, "selective", "benchmark"} <= set(dir(solver))
    with pytest.raises(AttributeError, match="has no attribute 'slove'"):
        solver.slove  # noqa: B018
    # Called directly, since other tests have imported the submodules already.
    for name in {module.split(".")[1] for module in PUBLIC_MODULES if "." in module}:
        assert solver.__getattr__(name) is sys.modules[f"solver.{name}"]
