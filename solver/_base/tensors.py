"""PyTorch's tensors as NumPy arrays, without importing PyTorch."""

import sys
from collections.abc import Callable
from typing import Any


def without_tensors(values: Any, name: str) -> Any:
    """Return a tensor, or a list of them, as NumPy's. Anything else stays as it is.

    A tensor may require a gradient and lie on any device. On the CPU its memory is shared.
    """
    if first_tensor(values) is None:
        return values
    try:
        return map_tensors(_as_array, values)
    except (TypeError, RuntimeError) as error:  # Such as a sparse or quantized tensor.
        raise TypeError(f"{name} is a tensor that NumPy cannot hold: {error}") from error


def first_tensor(values: Any) -> Any:
    """Return `values` if it is a tensor, or one from a list or from its first row, or None."""
    torch = sys.modules.get("torch")
    # Nothing is a tensor until PyTorch is loaded.
    if (tensor_type := getattr(torch, "Tensor", None)) is None:
        return None
    while isinstance(values, list | tuple) and values:
        one_of_each_type = dict(zip(map(type, values), values, strict=True)).values()
        values = next((v for v in one_of_each_type if isinstance(v, tensor_type)), values[0])
    return values if isinstance(values, tensor_type) else None


def map_tensors(function: Callable[[Any], Any], values: Any) -> Any:
    """Apply `function` to a tensor, or to each one in nested lists."""
    if isinstance(values, list | tuple):
        return [map_tensors(function, value) for value in values]
    return function(values) if isinstance(values, sys.modules["torch"].Tensor) else values


def is_narrow(tensor: Any) -> bool:
    """Whether it is bfloat16 or an 8-bit float, which NumPy lacks and float32 holds exactly."""
    is_half = tensor.dtype == sys.modules["torch"].half
    return bool(tensor.is_floating_point() and tensor.element_size() < 4 and not is_half)


def _as_array(tensor: Any) -> Any:
    return (tensor.detach().float() if is_narrow(tensor) else tensor).numpy(force=True)
