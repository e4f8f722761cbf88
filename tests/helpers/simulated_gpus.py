"""Two GPUs for a machine that has none. Their tensors are the CPU's, with a mark on their storage.

As with real ones, an operation refuses tensors from two devices, and NumPy cannot read them. Nothing is said about
CUDA's own kernels or generators.
"""

import contextlib
import threading

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _device

from runner.toolkit import kernels
from runner.toolkit.lazy import Lazy

CPU = torch.device("cpu")
#: What may have operands from several devices.
_MIXING = {"copy_", "_has_compatible_shallow_copy_type", "is_same_size", "view_as", "expand_as", "__set__"}
_INDEXING = {"__getitem__", "__setitem__"}
_local = threading.local()


def current():
    return getattr(_local, "index", 0)


def resolved(device):
    device = torch.device(device)
    return torch.device("cuda", current()) if device.type == "cuda" and device.index is None else device


def place(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "place", CPU)


def tensors_in(values):
    if isinstance(values, list | tuple):
        return [it for value in values for it in tensors_in(value)]
    return [values] if isinstance(values, Tensor) else []


class SimulatedGPUs(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        #: The GPUs on which any tensor has been.
        self.used = set()

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords, name = dict(keywords or {}), getattr(function, "__name__", "")
        if any(issubclass(it, Lazy) for it in types):
            with self:
                return Lazy.__torch_function__(function, types, arguments, keywords)
        if name == "__get__":
            return self._attribute(function, arguments[0])
        if name in ("to", "cuda", "cpu") and isinstance(arguments[0], Tensor):
            return self._moved(name, *arguments, **keywords)
        if name in ("numpy", "__array__") and place(arguments[0]) != CPU:
            if not keywords.get("force"):
                raise TypeError(f"can't convert {place(arguments[0])} device type tensor to numpy")
            return function(*arguments, **keywords).copy()
        if function is torch.device or name == "_parse_to":
            return function(*arguments, **keywords)
        tensors = tensors_in((*arguments, *keywords.values()))
        target = keywords.get("device")
        if target is None and function in _device._device_constructors():
            target = _device.CURRENT_DEVICE
        if target is not None:
            target, keywords["device"] = resolved(target), "cpu"
            if (generator := keywords.get("generator")) is not None and getattr(generator, "place", CPU) != target:
                raise RuntimeError(f"Expected a generator on {target}")
            result = function(*arguments, **keywords)
            shared = tensors and place(result) != target and result.data_ptr() == tensors[0].data_ptr()
            return self._mark(result.clone() if shared else result, target)
        target = self._common(name, tensors)
        result = function(*arguments, **keywords)
        if target != CPU and name not in _MIXING:
            for it in tensors_in(result):
                self._mark(it, target)
        return result

    def _common(self, name, tensors):
        if name in _MIXING or not tensors:
            return CPU
        # A scalar on the CPU goes with any device, and so does an index. Neither can be written to from a GPU.
        fixed = name in _INDEXING or (name.endswith("_") and not name.endswith("__")) or name.startswith("__i")
        free = tensors[1:] if name in _INDEXING else [it for it in tensors[fixed:] if not it.ndim]
        places = {place(it) for it in tensors if place(it) != CPU or not any(it is one for one in free)}
        if len(places) > 1:
            raise RuntimeError(f"Expected all tensors to be on the same device, and {name} got {places}")
        return next(iter(places), CPU)

    def _attribute(self, getter, tensor):
        where, name = place(tensor), getter.__self__.__name__
        known = {"device": where, "is_cpu": where == CPU, "is_cuda": where != CPU}
        if name in known:
            return known[name]
        found = getter(tensor)
        return self._mark(found, where) if name == "grad" and found is not None else found

    def _moved(self, name, tensor, *arguments, **keywords):
        if name == "to" and arguments and isinstance(arguments[0], Tensor):
            device, dtype = place(arguments[0]), arguments[0].dtype
        else:
            device, dtype = torch._C._nn._parse_to(*arguments, **keywords)[:2] if name == "to" else (name, None)
        target = place(tensor) if device is None else resolved(device)
        return self._mark(tensor.to(dtype or tensor.dtype, copy=target != place(tensor)), target)

    def _mark(self, tensor, device):
        if device != CPU:
            tensor.untyped_storage().place = device
            self.used.add(str(device))
        return tensor


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.place = resolved(device)


@contextlib.contextmanager
def _selected(device):
    before, _local.index = current(), resolved(device).index
    try:
        yield
    finally:
        _local.index = before


@contextlib.contextmanager
def simulated_gpus(monkeypatch):
    gpus, run = SimulatedGPUs(), threading.Thread.run

    def run_with_gpus(thread):
        with gpus:
            run(thread)

    own = {"is_available": lambda: False, "device_count": lambda: 2, "current_device": current, "device": _selected}
    own |= {"init": lambda: None, "is_initialized": lambda: True, "get_device_name": lambda _: "Simulated"}
    own["set_device"] = lambda device: setattr(_local, "index", resolved(device).index)
    for name, value in own.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(torch, "Generator", Generator)
    monkeypatch.setattr(threading.Thread, "run", run_with_gpus)
    # The compiled kernels would read a tensor's memory unseen.
    monkeypatch.setattr(kernels, "fastest", kernels)
    with gpus:
        yield gpus
