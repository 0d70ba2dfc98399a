"""The public surface, for the tests that hold all of it to one standard."""

import dataclasses
import importlib
import inspect

import pytest

PUBLIC_MODULES = [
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


def load(module):
    if module.endswith("torch"):
        pytest.importorskip("torch")
    return importlib.import_module(module)


def public_names(module):
    loaded = load(module)
    return {name: getattr(loaded, name) for name in getattr(loaded, "__all__", ())}


def is_ours(value):
    return getattr(value, "__module__", "").partition(".")[0] == "solver"


def members(value):
    """The public methods and properties that we wrote for a class, inherited ones included."""
    found = {}
    for owner in filter(is_ours, reversed(getattr(value, "__mro__", ()))):
        for name, member in vars(owner).items():
            # Unwraps class methods, cached properties and scikit-learn's `available_if`.
            for wrapped in ("__func__", "fget", "func", "fn"):
                member = getattr(member, wrapped, member)
            is_public = name == "__call__" or not name.startswith("_")
            if is_public and inspect.isfunction(member) and is_ours(member):
                found[name] = member
    return found


def is_record(value):
    return inspect.isclass(value) and (dataclasses.is_dataclass(value) or hasattr(value, "_fields"))


def parameters(value):
    """The arguments of a function or a constructor, or the public fields of a record."""
    if inspect.isclass(value) and not is_record(value):
        value = value.__init__
        if not is_ours(value):
            return {}
    found = inspect.signature(value).parameters
    return {n: p for n, p in found.items() if n not in ("self", "cls") and not n.startswith("_")}


def callables(module):
    """Each public function, class and method, by its name."""
    found = {}
    for name, value in public_names(module).items():
        found[name] = value
        found |= {f"{name}.{member}": function for member, function in members(value).items()}
    return found
