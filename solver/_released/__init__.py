"""Keeps the pickles of earlier releases opening. No other code needs to know the old names.

A pickle names the module and the class of each object in it, and lists the object's attributes.
Each file here has a table `MOVED`, from an old dotted path to what stands for it today: an object,
or its address "module:name". The table is read only when a pickle asks for a module that is gone.
A class whose attributes have changed passes them to an upgrade here, from its `__setstate__`.
"""

import importlib
import pkgutil
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeAlias

State: TypeAlias = dict[str, Any]

# The modules of 0.2.0 that defined a package's public names, which need no entry in a table.
_PUBLIC_HOMES = {
    "benchmark": "_compare _comparison",
    "estimators": "_choosing_score _classifier _ranker _regressor _scorer",
    "guard": "_guard",
    "plot": "_curves _solves _traffic",
    "selective": "_audit _audit_report _bayes _budget _certificate _comparison _curves _rule "
    "_rule_set _segments _targets _warnings",
}


class Retired:
    """Holds the attributes of an object whose class is gone, for its owner's upgrade to read."""


class _OldModule(Loader):
    def __init__(self, names: State) -> None:
        self._names = names

    def exec_module(self, module: ModuleType) -> None:
        for name, successor in self._names.items():
            is_address = isinstance(successor, str)
            setattr(module, name, pkgutil.resolve_name(successor) if is_address else successor)


def find_old_module(module: str) -> ModuleSpec | None:
    """A stand-in for a module of a release, with the names that its pickles use."""
    tables = {info.name for info in pkgutil.iter_modules(__path__)}
    package, _, leaf = module.removeprefix("solver.").partition(".")
    moved = importlib.import_module(f"{__name__}.{package if package in tables else 'core'}").MOVED
    names = {
        path.rpartition(".")[2]: successor
        for path, successor in moved.items()
        if path.rpartition(".")[0] == module
    }
    if leaf in _PUBLIC_HOMES.get(package, "").split():
        public = importlib.import_module(f"solver.{package}")
        names = {name: getattr(public, name) for name in public.__all__} | names
    return ModuleSpec(module, _OldModule(names)) if names else None
