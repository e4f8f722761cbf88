"""Plain data and arrays as bytes for another machine. Reading them runs no code that they choose."""

import io
import pickle
from typing import Any

import numpy as np


def encode(value: Any) -> bytes:
    _Pickler(message := io.BytesIO(), 5).dump(value)
    return message.getvalue()


def decode(message: Any) -> Any:
    return _Unpickler(io.BytesIO(message)).load()


def _array(data: Any, dtype: Any, shape: tuple[int, ...] | None) -> Any:
    """`frombuffer` refuses a dtype that holds objects."""
    flat = np.frombuffer(data if isinstance(data, bytearray) else bytearray(data), np.lib.format.descr_to_dtype(dtype))
    return flat[0] if shape is None else flat.reshape(shape)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            data = pickle.PickleBuffer(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
            shape = value.shape if isinstance(value, np.ndarray) else None
            return _array, (data, np.lib.format.dtype_to_descr(value.dtype), shape)
        for plain in (int, float, str):
            if isinstance(value, plain):
                return plain, (plain(value),)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        for known in (_array, int, float, str):
            if (module, name) == (known.__module__, known.__name__):
                return known
        raise pickle.UnpicklingError(f"Only numbers, text, arrays and containers can be sent, not {module}.{name}.")
