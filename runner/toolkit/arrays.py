"""Between NumPy and torch, and the choice between a fast piece and its plain torch twin."""

import contextlib
import contextvars
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.toolkit import kernels

_plain = contextvars.ContextVar("plain_torch", default=False)
_SMALL_BYTES = 1 << 16
_CPU = torch.device("cpu")
_FLOAT = np.dtype(np.float32)


@contextlib.contextmanager
def plain_torch() -> Iterator[None]:
    """Use only ordinary torch operations, as tracing and export need."""
    token = _plain.set(True)
    try:
        yield
    finally:
        _plain.reset(token)


def is_fast(values: Tensor) -> bool:
    """Whether work on `values` goes through NumPy, whose cost for each call is a fraction of torch's."""
    return values.is_cpu and values.dtype is torch.float32 and not _plain.get()


def aligned(rows: int, width: int) -> np.ndarray:
    """A float32 array that `torch.from_numpy` can take as it is.

    MKL rounds differently at different alignments, and NumPy's vary from one launch to the next.
    """
    memory = bytearray(4 * rows * width + 64)
    return np.ndarray((rows, width), _FLOAT, memory, kernels.fastest.gap(memory))


def tensor(values: Any, device: Any = "cpu") -> Tensor:
    """An array as a tensor on `device`. It may share the array's memory."""
    if isinstance(values, Tensor):
        return values.to(device)
    on_cpu = device == "cpu" or device == _CPU
    if on_cpu and values.dtype is _FLOAT and values.ndim == 2 and values.nbytes <= _SMALL_BYTES:
        copy = aligned(*values.shape)
        copy[...] = values
        return torch.from_numpy(copy)
    try:
        result = torch.from_numpy(values if values.flags.carray else np.array(values, order="C"))
    except ValueError:
        # A field of a single record counts as contiguous, though its stride is the whole record's.
        result = torch.from_numpy(values.copy())
    if not on_cpu:
        return result.to(device, non_blocking=True)
    return result.clone() if result.data_ptr() & 63 and result.is_floating_point() else result


def array(values: Any) -> np.ndarray:
    """A tensor's values, without gradients. It may share the tensor's memory."""
    return values.numpy(force=True) if isinstance(values, Tensor) else values


def detached(values: Tensor) -> Any:
    """A tensor's values for a target: an array on the CPU, and still a tensor on a GPU, where reading it would wait."""
    return array(values) if is_fast(values) else values.detach()


def packed(values: Any, dtype: Any = _FLOAT) -> Any:
    """An array or a tensor as the kernels take it. None stays None."""
    if type(values) is not np.ndarray:
        if values is None:
            return None
        values = array(values)
    return np.ascontiguousarray(values, dtype)


@functools.lru_cache(64)
def row_starts(rows: int, width: int) -> np.ndarray:
    """Where each row of a flattened array starts. Adding a column for each row gives indices for `take`."""
    return np.arange(0, rows * width, width)
