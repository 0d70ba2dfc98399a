"""Keeps the pickles of earlier releases opening. No other code needs to know the old names.

A pickle names the module and the class of each object in it, and lists the object's attributes.
So a class that moves or is renamed needs `keep_path`, and one whose attributes change needs
`keep_state`. An attribute that is only added needs neither, if the class has a default for it.
"""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeAlias

State: TypeAlias = dict[str, Any]


class Retired:
    """Holds the attributes of an object whose class is gone, for its owner's upgrade to read."""


def is_gone(module: str) -> bool:
    """Whether today's package lacks this module. Finding out does not import it."""
    if module in sys.modules:
        return sys.modules[module].__spec__ is None
    return importlib.util.find_spec(module) is None


def keep_path(path: str, successor: object) -> None:
    """Make the old dotted `path` of a class or function lead to `successor`."""
    module, _, name = path.rpartition(".")
    if is_gone(module):
        sys.modules.setdefault(module, ModuleType(module))
    vars(importlib.import_module(module)).setdefault(name, successor)


def keep_state(owner: Any, upgrade: Callable[[State], State]) -> None:
    """Pass the attributes of each unpickled `owner` through `upgrade`.

    Today's pickles pass through it too, so it must return those unchanged.
    """
    restore = getattr(owner, "__setstate__", lambda self, state: self.__dict__.update(state))
    owner.__setstate__ = lambda self, state: restore(self, upgrade(state))
