"""Between a batched simulator's own arrays, of NumPy, torch or JAX, and those that the run works on."""

import importlib
from typing import Any

import numpy as np

from runner.core.arrays import Array, is_tensor

#: DLPack's number for the CPU.
_CPU = 1


class ArrayConverter:
    """Arrays in the host's memory are read as NumPy's, which share it. Others become tensors on `device`."""

    def __init__(self, sample: Any, device: str | None) -> None:
        """`sample` is one of the simulator's arrays. Unless `device` is a GPU, they are all read on the host."""
        self._place = sample.device if is_tensor(sample) else None
        foreign = hasattr(sample, "__array_namespace__") and not isinstance(sample, np.ndarray | np.generic)
        self._library = sample.__array_namespace__() if foreign else None
        self.elsewhere = _is_elsewhere(sample)
        #: Where the run's arrays are, or None if they are NumPy's.
        self.device = device if self.elsewhere and device and _is_elsewhere(_torch().empty(0, device=device)) else None

    def read(self, values: Any) -> Array:
        """The result may share the memory of `values`, which the simulator may write over in its next step."""
        if type(values) is np.ndarray and self.device is None:
            return values
        if self.device is None and not is_tensor(values):
            return np.asarray(values)
        torch = _torch()
        if not is_tensor(values):
            values = torch.from_dlpack(values) if _is_elsewhere(values) else torch.from_numpy(np.array(values))
        values = values.detach().float() if values.dtype is torch.bfloat16 else values.detach()
        return values.numpy(force=True) if self.device is None else values.to(self.device, non_blocking=True)

    def write(self, values: Array) -> Any:
        """`values` as the simulator's kind of array, on its device."""
        if self._place is not None:
            return (values if is_tensor(values) else _torch().from_numpy(values)).to(self._place)
        if self._library is None:
            return values
        return self._library.from_dlpack(values.contiguous()) if is_tensor(values) else self._library.asarray(values)


def _torch() -> Any:
    return importlib.import_module("torch")


def _is_elsewhere(values: Any) -> bool:
    if is_tensor(values):
        return not values.is_cpu
    return hasattr(values, "__dlpack_device__") and values.__dlpack_device__()[0] != _CPU
