"""Code that serves NumPy's arrays and, for a simulator on a GPU, torch's tensors. It never imports torch itself."""

import sys
from typing import Any

import numpy as np

#: A NumPy array or a torch tensor.
Array = Any


def library(values: Array) -> Any:
    """`numpy` or `torch`. The two agree on the functions that are used through this."""
    return np if isinstance(values, np.ndarray | np.generic) else sys.modules["torch"]


def is_tensor(value: Any) -> bool:
    """By its type, because `isinstance` would wake a lazy proxy."""
    return (torch := sys.modules.get("torch")) is not None and issubclass(type(value), torch.Tensor)


def to_host(values: Array) -> np.ndarray:
    """For a tensor on a GPU, this waits for the device."""
    return values.numpy(force=True) if hasattr(values, "is_cpu") else np.asarray(values)


def device_name(tensor: Any) -> str:
    """For a checkpoint. The run's own GPU has no number there, so that the run can resume on another."""
    own = tensor.is_cuda and tensor.device.index == sys.modules["torch"].cuda.current_device()
    return "cuda" if own else str(tensor.device)


def beside(values: Array, other: Array) -> Array:
    """`values` as the same kind of array as `other`, on its device."""
    if isinstance(other, np.ndarray):
        return to_host(values)
    tensor = sys.modules["torch"].from_numpy(values.copy()) if isinstance(values, np.ndarray) else values
    return tensor.to(other.device, non_blocking=True)


def cast(values: Array, dtype: Any = None, copy: bool | None = None) -> Array:
    """`values` as a `dtype` of their library, on their own device whatever torch's default is."""
    return library(values).asarray(values, dtype=dtype, copy=copy, device=values.device)


def filled(shape: tuple[int, ...], value: Any, like: Array) -> Array:
    """A new array of the kind, type and device of `like`."""
    return library(like).full(shape, value, dtype=like.dtype, device=like.device)


def absent(column: Array) -> Any:
    """What stands where an env gave no such extra: a mask allows everything, and a number is NaN."""
    xp = library(column)
    return True if column.dtype == xp.bool else np.nan if column.dtype == xp.float32 else 0


def by_row(flags: Array, values: Array) -> Array:
    """`flags` `[row]`, shaped to broadcast against `values` `[row, ...]`."""
    return flags.reshape(-1, *(1,) * (values.ndim - 1))
