"""Between NumPy and torch, and the choice between a fast piece and its plain torch twin."""

import contextlib
import contextvars
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.core.errors import RunError
from runner.toolkit import kernels

_plain = contextvars.ContextVar("plain_torch", default=False)
is_plain = _plain.get
_CPU = torch.device("cpu")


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


def tensor(values: Any, device: Any = "cpu") -> Tensor:
    """An array as a tensor on `device`. It may be a copy or share the memory, so change neither in place."""
    on_cpu = device == "cpu" or device == _CPU
    if on_cpu and (copy := kernels.fastest.small_tensor(values)) is not None:
        return copy
    if isinstance(values, Tensor):
        return values.to(device)
    try:
        result = torch.from_numpy(values if values.flags.carray else np.array(values, order="C"))
    except ValueError:
        # A field of a single record counts as contiguous, though its stride is the whole record's.
        result = torch.from_numpy(values.copy())
    if not on_cpu:
        return result.to(device, non_blocking=True)
    # MKL rounds differently at different alignments, and NumPy's vary from one launch to the next.
    return result.clone() if result.data_ptr() & 63 and result.is_floating_point() else result


def array(values: Any) -> np.ndarray:
    """A tensor's values, without gradients. They may be a copy or share the memory, so change neither in place."""
    return kernels.fastest.to_array(values)


def detached(values: Tensor) -> Any:
    """A tensor's values for a target: an array on the CPU, and still a tensor on a GPU, where reading it would wait."""
    return kernels.fastest.to_array(values) if is_fast(values) else values.detach()


def zeros_beside(shape: tuple[int, ...], like: Any) -> Any:
    """Room for a replay's rows, of the type of `like` and on its device. Only the host's is taken as it fills."""
    try:
        return like.new_zeros(shape) if isinstance(like, Tensor) else np.zeros(shape, like.dtype)
    except torch.OutOfMemoryError:
        raise RunError(
            f"A replay of {shape[0]:,} rows does not fit {like.device}. Lower updater.buffer_size."
        ) from None


def fill(target: np.ndarray, rows: Any) -> None:
    """Put `rows` at the start of `target`. An owner that `takes_stored_arrays` reads large ones from the disk."""
    if isinstance(rows, np.ndarray):
        target[: len(rows)] = rows
    else:
        rows.read_into(target[: len(rows)])


@functools.lru_cache(64)
def row_starts(rows: int, width: int) -> np.ndarray:
    """Where each row of a flattened array starts. Adding a column for each row gives indices for `take`."""
    return np.arange(0, rows * width, width)
