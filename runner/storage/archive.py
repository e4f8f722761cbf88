"""One file for a tree of arrays and JSON values: safetensors, with the JSON and a checksum in its header."""

import contextlib
import dataclasses
import hashlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from runner.core.errors import InputError
from runner.storage.arrays import ArrayFile, StoredArray, as_bytes, with_retries
from runner.storage.migrations import FORMAT, migrate
from runner.storage.shapes import DamagedFileError as DamagedFileError
from runner.system.locks import confirm_locks

_ARRAY, _PAIRS = "$array", "$pairs"
_STATE = "checkpoint/state/"
_LARGE_BYTES = 1 << 22


@contextlib.contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once it is whole."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        confirm_locks()
        if durable:
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any, durable: bool = True) -> None:
    with replacing(path, durable) as partial:
        partial.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def write_archive(path: Path, kind: str, tree: Any) -> None:
    """Write `tree` atomically. `kind` says what the file is, and is checked on reading."""
    arrays: dict[str, np.ndarray] = {}
    text = json.dumps(_set_arrays_aside(tree, kind, arrays), separators=(",", ":"))
    header = {"runner": kind, "format": str(FORMAT), "tree": text, "sha256": _checksum(FORMAT, text, arrays)}
    with replacing(path) as partial:
        try:
            safetensors.numpy.save_file(arrays, partial, header)
        except safetensors.SafetensorError as error:
            number = int(found[1]) if (found := re.search(r"os error ([0-9]+)", str(error))) else 0
            raise OSError(number, os.strerror(number) if number else str(error), str(path)) from error
        partial.chmod(path.parent.stat().st_mode & 0o666)


def read_archive(path: Path, kind: str, *other_kinds: str) -> Any:
    """The tree, in the current format. Large arrays of a run's state stay on the disk, for `restore` to read."""
    try:
        header, arrays = with_retries(path, lambda: _read_checked(path))
        version, found = int(header["format"]), header["runner"]
        # A later format may spell its tree otherwise, so its version is looked at first.
        tree = _tree(header["tree"], arrays) if version <= FORMAT else None
        tree = migrate(found, tree, version, path)
    except FileNotFoundError:
        raise InputError(f"There is no file {path}.") from None
    except (OSError, LookupError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise DamagedFileError(f"{path} is damaged, or is not a Runner {kind} ({error}).") from None
    if found not in (kind, *other_kinds):
        raise DamagedFileError(f"{path} holds a {found}, not a {kind}.")
    return tree


def _read_checked(path: Path) -> tuple[dict[str, str], dict[str, Any]]:
    file = ArrayFile(path)
    header = file.metadata
    if "runner" not in header:
        raise ValueError("its header does not name Runner")
    arrays = {
        name: it if name.startswith(_STATE) and it.nbytes >= _LARGE_BYTES else it.read()
        for name, it in file.arrays().items()
    }
    if header["sha256"] != _checksum(int(header["format"]), header["tree"], arrays):
        raise DamagedFileError(f"{path} is damaged: its checksum does not match its contents.")
    return header, arrays


def _set_arrays_aside(tree: Any, path: str, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(tree, dict):
        inner = {name: _set_arrays_aside(item, f"{path}/{name}", arrays) for name, item in tree.items()}
        # JSON would turn any other key into text.
        is_plain = all(isinstance(name, str) and name not in (_ARRAY, _PAIRS) for name in tree)
        return inner if is_plain else {_PAIRS: list(inner.items())}
    if isinstance(tree, list | tuple):
        return [_set_arrays_aside(item, f"{path}/{index}", arrays) for index, item in enumerate(tree)]
    if not isinstance(tree, np.ndarray):
        return tree
    while path in arrays:
        path += "'"
    # safetensors writes the wrong bytes for an array that is not C-contiguous.
    array = np.require(tree, requirements="C")
    if array.dtype.kind in "biuf" and array.dtype.isnative and array.dtype.itemsize <= 8:
        arrays[path] = array
        return {_ARRAY: path}
    arrays[path] = as_bytes(array)
    return {_ARRAY: path, "dtype": np.lib.format.dtype_to_descr(array.dtype), "shape": array.shape}


def _tree(text: str, arrays: dict[str, Any]) -> Any:
    def decode(node: dict[str, Any]) -> Any:
        if _ARRAY not in node:
            return dict(node[_PAIRS]) if _PAIRS in node else node
        array = arrays[node[_ARRAY]]
        if "dtype" not in node:
            return array
        dtype, shape = np.lib.format.descr_to_dtype(node["dtype"]), tuple(node["shape"])
        if isinstance(array, StoredArray):
            return dataclasses.replace(array, dtype=dtype, shape=shape)
        return array.view(dtype).reshape(shape)

    return json.loads(text, object_hook=decode)


def _checksum(version: int, text: str, arrays: dict[str, Any]) -> str:
    digest = hashlib.sha256(f"{version if version > 1 else ''}{text}".encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype}{array.shape}".encode())
        for piece in array.chunks() if isinstance(array, StoredArray) else [as_bytes(array)]:
            digest.update(piece.data)
    return digest.hexdigest()
