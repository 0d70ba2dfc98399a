"""PyTorch's tensors as NumPy arrays, without importing PyTorch."""

import sys
from typing import Any


def is_tensor(value: Any) -> bool:
    # Nothing is a tensor until PyTorch is loaded.
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def without_tensors(values: Any, name: str) -> Any:
    """Return a tensor, or a list that starts with one, as NumPy's. Anything else stays as it is.

    The tensor may require a gradient and lie on any device. On the CPU its memory is shared.
    """
    if is_tensor(values):
        try:
            return (values.detach().float() if is_narrow(values) else values).numpy(force=True)
        except (TypeError, RuntimeError) as error:  # Such as a sparse or quantized tensor.
            raise TypeError(f"{name} is a tensor that NumPy cannot hold: {error}") from error
    if isinstance(values, list | tuple) and _starts_with_tensor(values):
        return [without_tensors(value, name) for value in values]
    return values


def is_narrow(tensor: Any) -> bool:
    """Whether it is bfloat16 or an 8-bit float, which NumPy lacks and float32 holds exactly."""
    is_half = tensor.dtype == sys.modules["torch"].half
    return bool(tensor.is_floating_point() and tensor.element_size() < 4 and not is_half)


def _starts_with_tensor(values: Any) -> bool:
    while isinstance(values, list | tuple) and values:
        values = values[0]
    return is_tensor(values)
