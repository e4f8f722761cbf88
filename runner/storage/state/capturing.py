"""From live objects to a tree of arrays and JSON values."""

import enum
import functools
import random
import sys
import types
from collections import deque
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, cast

import numpy as np

from runner.core.errors import RunError
from runner.core.stateful import Stateful
from runner.storage.state.records import describe, field_names, is_record

TAG = "$"
SEQUENCES: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset, "deque": deque}
_NOT_STATE = (type, types.ModuleType, types.FunctionType, types.MethodType, types.BuiltinFunctionType, np.ufunc)
_ALSO_NOT_STATE = (functools.partial, PurePath, range, slice, np.dtype)
_KEEP = {TAG: "keep"}


@dataclass
class Node:
    """A part of a tree that is captured as it stands."""

    tree: Any


class Contents(dict[str, Any]):
    """What an object or a record holds, for `migrate_state`. It is captured as `outer[key]`."""

    outer: dict[str, Any]
    key: str


def capture(value: Any, path: str = "state") -> Any:
    """The state of `value` as a tree. Arrays are shared with it, not copied: write the tree before going on."""
    seen = _Seen()
    tree = _capture(value, path, seen)
    return _label_shared(tree, seen.shared, {}, path) if seen.shared else tree


def accessors(value: Any, path: str) -> tuple[Any, Any]:
    """How to read and to write the state of an object that is restored in place."""
    torch = sys.modules.get("torch")
    if hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
        return value.state_dict, value.load_state_dict
    if isinstance(value, np.random.Generator):
        return lambda: value.bit_generator.state, lambda state: setattr(value.bit_generator, "state", state)
    if isinstance(value, np.random.RandomState):
        return lambda: value.get_state(legacy=False), value.set_state
    if isinstance(value, random.Random):
        return value.getstate, value.setstate
    if torch and isinstance(value, torch.Generator):
        return value.get_state, value.set_state
    if hasattr(value, "__dict__") and type(value).__module__.partition(".")[0] not in sys.stdlib_module_names:
        return lambda: Stateful.state_dict(value), lambda state: Stateful.load_state_dict(value, state)
    raise RunError(
        f"{path} is a {type(value).__name__}, which a checkpoint cannot hold.\n"
        f"If it is not state, name it in its owner's class: transient = ({path.rpartition('.')[2]!r},)"
    )


def version_of(value: Any) -> int:
    return value.state_version if isinstance(value, Stateful) else 1


class _Seen(dict[int, tuple[Any, Any]]):
    """Each value by its id, with its tree. The value is held, because one that is freed leaves its id to the next."""

    def __init__(self) -> None:
        #: The ids of the trees of values that two owners hold.
        self.shared: set[int] = set()


def _capture(value: Any, path: str, seen: _Seen) -> Any:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Node):
        return value.tree
    if id(value) in seen:
        tree = seen[id(value)][1]
        seen.shared.update([] if tree is _KEEP else [id(tree)])
        return tree
    tree = _capture_new(value, path, seen)
    if isinstance(tree, dict | list | np.ndarray) and not isinstance(value, tuple | np.generic):
        seen.setdefault(id(value), (value, tree))
    return tree


def _label_shared(tree: Any, shared: set[int], labels: dict[int, str], path: str) -> Any:
    """Keep a shared value where it first stands, and only its label elsewhere, so that it is one value again."""
    if id(tree) in labels:
        return {TAG: "shared", "label": labels[id(tree)]}
    if isinstance(tree, dict):
        inner: Any = {name: _label_shared(item, shared, labels, path) for name, item in tree.items()}
    else:
        inner = [_label_shared(item, shared, labels, path) for item in tree] if isinstance(tree, list) else tree
    if id(tree) not in shared:
        return inner
    return {TAG: "shared", "label": labels.setdefault(id(tree), f"{path}#{len(labels)}"), "value": inner}


def _capture_new(value: Any, path: str, seen: _Seen) -> Any:
    torch = sys.modules.get("torch")
    if isinstance(value, np.generic):
        return {TAG: "scalar", "value": np.asarray(value)}
    if isinstance(value, enum.Enum):
        return {TAG: "enum", **describe(type(value)), "name": value.name, "members": field_names(type(value))}
    if isinstance(value, int | float | str):
        return value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value
    if isinstance(value, bytes):
        return {TAG: "bytes", "value": np.frombuffer(value, np.uint8)}
    if torch and isinstance(value, torch.Tensor):
        # NumPy has no bfloat16, and float32 holds it exactly.
        brain = value.dtype is torch.bfloat16
        array = (value.float() if brain else value).numpy(force=True)
        return {TAG: "tensor", "value": array, "device": value.device.type, **({"bfloat16": True} if brain else {})}
    if isinstance(value, _NOT_STATE + _ALSO_NOT_STATE) or (torch and isinstance(value, torch.device | torch.dtype)):
        return _KEEP

    def children(items: Any) -> dict[str, Any]:
        return {name: _capture(item, f"{path}.{name}", seen) for name, item in items}

    if isinstance(value, Contents):
        return value.outer | {value.key: _capture(dict(value), path, seen)}
    if isinstance(value, dict):
        if all(isinstance(name, str) and not name.startswith(TAG) for name in value):
            return children(value.items())
        return {TAG: "dict", "items": [_capture([name, item], f"{path}.{name}", seen) for name, item in value.items()]}
    if is_record(cls := cast(type, type(value))):
        fields = children((name, getattr(value, name)) for name in field_names(cls))
        return {TAG: "record", **describe(cls), "fields": fields}
    if isinstance(value, list | tuple | set | frozenset | deque):
        items = [_capture(item, f"{path}.{index}", seen) for index, item in enumerate(value)]
        kind = next((name for name, cls in SEQUENCES.items() if isinstance(value, cls)), None)
        return {TAG: kind, "items": items, "maxlen": getattr(value, "maxlen", None)} if kind else items
    # An object is restored in place, so its other owners keep what they have.
    seen[id(value)] = (value, _KEEP)
    if type(value) is np.random.Generator and type(value.bit_generator) is np.random.PCG64:
        # Often made on first use, as a Gymnasium space's is, so it must not need a live one to go back into.
        return {TAG: "generator", "state": value.bit_generator.state}
    version = {} if version_of(value) == 1 else {"version": version_of(value)}
    return {TAG: "object", **version, "state": _capture(accessors(value, path)[0](), path, seen)}
