"""The error for an optional dependency that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Add the install command to a failed import of an optional dependency."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{feature} needs the '{extra}' extra ({error}). Install it with "
            f'pip install "sele-solver[{extra}]", or in a clone with pip install ".[{extra}]".',
            name=error.name,
        ) from error
