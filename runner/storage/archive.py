"""One file for a tree of arrays and JSON values: safetensors, with the JSON and a checksum in its header."""

import contextlib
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

from runner.errors import InputError
from runner.storage.shapes import DamagedFileError as DamagedFileError

FORMAT = 1
_ARRAY = "$array"


@contextlib.contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once it is whole."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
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
    try:
        with safetensors.safe_open(path, "np") as file:
            header = file.metadata() or {}
            if "runner" not in header:
                raise ValueError("its header does not name Runner")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if header["sha256"] != _checksum(int(header["format"]), header["tree"], arrays):
            raise DamagedFileError(f"{path} is damaged: its checksum does not match its contents.")
        if int(header["format"]) > FORMAT:
            raise InputError(f"{path} has format {header['format']}, from a newer Runner. Upgrade to open it.")
        if header["runner"] not in (kind, *other_kinds):
            raise DamagedFileError(f"{path} holds a {header['runner']}, not a {kind}.")
        return json.loads(header["tree"], object_hook=lambda node: _array(node, arrays) if _ARRAY in node else node)
    except FileNotFoundError:
        raise InputError(f"There is no file {path}.") from None
    except (safetensors.SafetensorError, OSError, KeyError, ValueError, TypeError, RecursionError) as error:
        raise DamagedFileError(f"{path} is damaged, or is not a Runner {kind} ({error}).") from None


def _set_arrays_aside(tree: Any, path: str, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(tree, dict):
        return {name: _set_arrays_aside(item, f"{path}/{name}", arrays) for name, item in tree.items()}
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
    arrays[path] = array.reshape(-1).view(np.uint8)
    return {_ARRAY: path, "dtype": np.lib.format.dtype_to_descr(array.dtype), "shape": array.shape}


def _array(node: dict[str, Any], arrays: dict[str, np.ndarray]) -> np.ndarray:
    array = arrays[node[_ARRAY]]
    if "dtype" not in node:
        return array
    return array.view(np.lib.format.descr_to_dtype(node["dtype"])).reshape(node["shape"])


def _checksum(version: int, text: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(f"{version if version > 1 else ''}{text}".encode())
    for name in sorted(arrays):
        digest.update(f"{name}{arrays[name].dtype}{arrays[name].shape}".encode())
        digest.update(arrays[name].reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
