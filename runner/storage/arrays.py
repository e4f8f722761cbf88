"""Reading the arrays of a safetensors file.

The library's reader gives an array only whole, in memory of its own, and does not say why a read failed. A resume must
fill a large buffer without a second copy of it, and must tell a disk's passing error from damage.
"""

import json
import math
import os
import time
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from runner.core.errors import RunError

T = TypeVar("T")

_KINDS = {"F": "f", "I": "i", "U": "u"}
_CHUNK_BYTES = 1 << 24
_PAUSES = (0.1, 0.5, 2.0)


def with_retries(path: Path, read: Callable[[], T]) -> T:
    """A shared disk may fail a read and serve the next. That says nothing about the file."""
    for pause in (*_PAUSES, None):
        try:
            return read()
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            raise
        except OSError as error:
            cause = error.strerror
            if pause is None or isinstance(error, PermissionError):
                break
            time.sleep(pause)
    raise RunError(f"{path} cannot be read: {cause}. Nothing was changed. Try again once the disk serves it.")


class ArrayFile:
    """It stays open while any of its arrays is held, so a live run may replace or delete the file meanwhile."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        size, start = os.fstat(self._descriptor).st_size, 8 + int.from_bytes(os.pread(self._descriptor, 8, 0), "little")
        if start > size:
            raise ValueError("it ends inside its header")
        self._entries = dict(json.loads(os.pread(self._descriptor, start - 8, 8)))
        self.metadata: dict[str, str] = dict(self._entries.pop("__metadata__", {}))
        self._start, self._size = start, size

    def arrays(self) -> dict[str, "StoredArray"]:
        found = {}
        for name, entry in self._entries.items():
            kind, (begin, end) = entry["dtype"], entry["data_offsets"]
            dtype = np.dtype(bool if kind == "BOOL" else f"{_KINDS[kind[:1]]}{int(kind[1:]) // 8}")
            found[name] = StoredArray(self, self._start + begin, dtype, tuple(entry["shape"]))
            if not 0 <= begin <= end <= self._size - self._start or end - begin != found[name].nbytes:
                raise ValueError("an array lies outside it")
        return found

    def fill(self, target: np.ndarray, offset: int) -> None:
        """`target` is contiguous bytes."""
        done = 0
        while done < len(target):
            if not (count := os.preadv(self._descriptor, [target[done:].data], offset + done)):
                raise ValueError("it ends inside an array")
            done += count


@dataclass(frozen=True)
class StoredArray:
    """An array that is still on the disk."""

    file: ArrayFile
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def read(self) -> np.ndarray:
        return self.read_into(np.empty(self.shape, self.dtype))

    def read_into(self, target: np.ndarray) -> np.ndarray:
        if (target.shape, target.dtype) != (self.shape, self.dtype) or not target.flags.c_contiguous:
            target[...] = self.read()
        else:
            with_retries(self.file.path, lambda: self.file.fill(as_bytes(target), self.offset))
        return target

    def chunks(self) -> Iterator[np.ndarray]:
        """Its bytes, a piece at a time, each in the same memory."""
        memory = np.empty(min(self.nbytes, _CHUNK_BYTES), np.uint8)
        for start in range(0, self.nbytes, _CHUNK_BYTES):
            self.file.fill(piece := memory[: self.nbytes - start], self.offset + start)
            yield piece


def as_bytes(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)
