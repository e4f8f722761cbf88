"""Every action that a vector env has been given, in its own form, so that a resume can give them again."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from runner.core.arrays import device_name, library, to_host

#: What a tensor takes besides its values, roughly.
_OVERHEAD = 500


class ActionLog:
    """Tensors stay on their device until `save`, so that no step waits for it."""

    def __init__(self, saved: Mapping[str, Any] | None = None) -> None:
        self.steps: int = saved["steps"] if saved else 0
        #: The actions of one step, with a description in place of each array.
        self._form: Any = saved["form"] if saved else None
        self._columns = [bytearray(np.asarray(it)) for it in saved["columns"]] if saved else []
        self._on_device: list[list[Any]] = []
        self.nbytes = sum(map(len, self._columns))

    def add(self, actions: Any) -> None:
        if self._form is None:
            self._form, self._columns = _form_of(actions), [bytearray() for _ in _arrays(actions)]
        self.steps += 1
        if type(actions) is np.ndarray:
            self._columns[0] += actions.tobytes()
            self.nbytes += actions.nbytes
        else:
            self._on_device.append([_copy(it) for it in _arrays(actions)])
            self.nbytes += sum(it.nbytes + _OVERHEAD for it in self._on_device[-1])

    def save(self) -> dict[str, Any]:
        for column, steps in zip(self._columns, zip(*self._on_device, strict=True), strict=False):
            column += to_host(library(steps[0]).stack(steps) if hasattr(steps[0], "is_cpu") else steps).tobytes()
        self._on_device, self.nbytes = [], sum(map(len, self._columns))
        columns = [np.frombuffer(bytes(it), np.uint8) for it in self._columns]
        return {"steps": self.steps, "form": self._form, "columns": columns}

    def __iter__(self) -> Iterator[Any]:
        for step in range(self.steps):
            yield _filled(self._form, iter(self._columns), step)


def _arrays(actions: Any) -> list[Any]:
    if isinstance(actions, dict | tuple):
        return [it for part in (actions.values() if isinstance(actions, dict) else actions) for it in _arrays(part)]
    return [actions]


def _copy(values: Any) -> Any:
    """An array of JAX never changes."""
    return values.detach().clone() if hasattr(values, "is_cuda") else values.copy()


def _form_of(actions: Any) -> dict[str, Any]:
    if isinstance(actions, dict):
        return {"keys": list(actions), "parts": [_form_of(it) for it in actions.values()]}
    if isinstance(actions, tuple):
        return {"parts": [_form_of(it) for it in actions]}
    library = "torch" if hasattr(actions, "is_cuda") else "numpy" if isinstance(actions, np.ndarray) else "jax.numpy"
    device = device_name(actions) if library == "torch" else None
    dtype = str(actions.dtype).removeprefix("torch.")
    return {"library": library, "device": device, "dtype": dtype, "shape": list(actions.shape)}


def _filled(form: Mapping[str, Any], columns: Iterator[bytearray], step: int) -> Any:
    if "parts" in form:
        parts = [_filled(it, columns, step) for it in form["parts"]]
        return dict(zip(form["keys"], parts, strict=True)) if "keys" in form else tuple(parts)
    dtype, count = np.dtype(form["dtype"]), int(np.prod(form["shape"]))
    values = np.frombuffer(next(columns), dtype, count, step * count * dtype.itemsize).reshape(form["shape"]).copy()
    return sys.modules[form["library"]].asarray(values, **({"device": form["device"]} if form["device"] else {}))
