"""Values that never change, such as tuples and dates, as JSON. Each is made anew from its parts."""

import datetime
import decimal
import enum
import fractions
import functools
import pathlib
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from runner.core.arrays import is_tensor
from runner.envs.randomness import Unseeded
from runner.envs.state.slots import in_order, loaded_class

ATOMS = frozenset({type(None), bool, int, float, str})
_FROM_TEXT: dict[type, Callable[[str], Any]] = {
    **{cls: cls.fromisoformat for cls in (datetime.datetime, datetime.date, datetime.time)},
    **{cls: cls for cls in (complex, decimal.Decimal, fractions.Fraction, pathlib.PosixPath)},
}
FROM_PARTS: dict[str, Callable[..., Any]] = {
    **{cls.__name__: read for cls, read in _FROM_TEXT.items()},
    "tuple": lambda *items: items,
    "frozenset": lambda *items: frozenset(items),
    "range": range,
    "slice": slice,
    "timedelta": datetime.timedelta,
    "Timestamp": lambda text, zone, unit: _pandas().Timestamp(text, tz=zone).as_unit(unit),
    "Timedelta": lambda text, unit: _pandas().Timedelta(text).as_unit(unit),
    "Period": lambda ordinal, frequency: _pandas().Period(ordinal=ordinal, freq=frequency),
    "bytes": bytes.fromhex,
    "dtype": np.dtype,
    "number": lambda dtype, value: np.dtype(dtype).type(value),
    "scalar": lambda dtype, data: np.frombuffer(bytes.fromhex(data), dtype)[0],
    "member": lambda module, name, value: loaded_class(module, name)(value),
    "record": lambda module, name, *items: tuple.__new__(loaded_class(module, name), items),
    "tensor view": lambda base, *layout: base.as_strided(*layout),
    "unseeded": Unseeded,
    "method": types.MethodType,
    "view": lambda base, start, shape, strides, dtype: np.ndarray(shape, dtype, base, start, strides),
}
_OF_PANDAS: dict[str, Callable[[Any], Sequence[Any]]] = {
    "Timestamp": lambda it: (it.isoformat(), it.tz and str(it.tz), it.unit),
    "Timedelta": lambda it: (it.isoformat(), it.unit),
    "Period": lambda it: (it.ordinal, it.freqstr),
}
_AROUND_FUNCTIONS = {
    property: ("fget", "fset"),
    functools.cached_property: ("func",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


def parts(value: Any) -> tuple[str, Sequence[Any]] | None:
    """The name of its kind and what it is made from, or None if it is an object with an identity."""
    cls = type(value)
    if cls is tuple:
        return "tuple", value
    if cls is Unseeded:
        return "unseeded", ()
    if cls is np.ndarray:
        return _view(value) if type(value.base) is np.ndarray else None
    if is_tensor(value) and value._base is not None and value._base.dtype is value.dtype and not value.requires_grad:
        return "tensor view", (value._base, tuple(value.shape), value.stride(), value.storage_offset())
    if issubclass(cls, np.generic) and not value.dtype.hasobject:
        if value.dtype.kind in "biufU":
            return "number", (value.dtype.str, value.item())
        return "scalar", (value.dtype.str, value.tobytes().hex())
    if issubclass(cls, enum.Enum):
        return "member", (cls.__module__, cls.__qualname__, value.value)
    if issubclass(cls, tuple):
        return "record", (cls.__module__, cls.__qualname__, *value)
    if cls in _FROM_TEXT:
        return cls.__name__, (str(value),)
    if cls in (range, slice):
        return cls.__name__, (value.start, value.stop, value.step)
    if cls is frozenset:
        return "frozenset", in_order(value)
    if cls is bytes and len(value) < 1 << 16:
        return "bytes", (value.hex(),)
    if cls is datetime.timedelta:
        return "timedelta", (value.days, value.seconds, value.microseconds)
    if cls.__name__ in _OF_PANDAS and cls is getattr(sys.modules.get("pandas"), cls.__name__, None):
        return cls.__name__, _OF_PANDAS[cls.__name__](value)
    if issubclass(cls, np.dtype):
        return "dtype", (value.str,)
    if cls is types.MethodType:
        return "method", (value.__func__, value.__self__)
    if cls in _AROUND_FUNCTIONS:
        return "descriptor", [getattr(value, name) for name in _AROUND_FUNCTIONS[cls]]
    return None


def _pandas() -> Any:
    """Nothing is imported because a checkpoint names it."""
    return sys.modules["pandas"]


def _view(view: np.ndarray) -> tuple[str, Sequence[Any]] | None:
    """It must go on showing the array that it is a part of."""
    base: Any = view.base
    if view.dtype.hasobject or view.dtype.names or not view.size or not (base.flags.forc):
        return None
    return "view", (base, view.ctypes.data - base.ctypes.data, view.shape, view.strides, view.dtype.str)
