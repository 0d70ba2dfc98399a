"""`scipy.special`, imported on first use, so that a saved rule is served with NumPy alone."""

from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    from scipy import special

    globals()[name] = getattr(special, name)
    return globals()[name]
