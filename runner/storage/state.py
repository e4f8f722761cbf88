"""From live objects to a tree of arrays and JSON values, and back.

Objects and parameters are restored in place. Only containers, arrays, dataclasses and named tuples are made anew,
so loading a tree runs no code that the tree chose.
"""

import copy
import dataclasses
import enum
import functools
import random
import sys
import types
from collections import deque
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any, ClassVar

import numpy as np

from runner.errors import RunError

TAG = "$"
_SEQUENCES: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset, "deque": deque}
_NOT_STATE = (type, types.ModuleType, types.FunctionType, types.MethodType, types.BuiltinFunctionType, np.ufunc)
_ALSO_NOT_STATE = (functools.partial, PurePath, range, slice, np.dtype)
_KEEP = {TAG: "keep"}


class Stateful:
    """Saves and restores every attribute: modules, optimisers, arrays, generators, numbers and containers of them.

    List in `transient` the attributes that are not state, such as open files or objects that another part owns.
    """

    transient: ClassVar[tuple[str, ...]] = ()

    def state_dict(self) -> dict[str, Any]:
        transient = {name for base in type(self).__mro__ for name in vars(base).get("transient", ())}
        return {name: value for name, value in vars(self).items() if name not in transient}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value)


def capture(value: Any, path: str = "state") -> Any:
    """The state of `value` as a tree. Arrays are shared with it, not copied: write the tree before going on."""
    seen = _Seen()
    tree = _capture(value, path, seen)
    return _label_shared(tree, seen.shared, {}) if seen.shared else tree


def restore(live: Any, tree: Any, path: str = "state") -> Any:
    """Put the state in `tree` back. Returns the restored value, which is `live` itself wherever that can be."""
    return _restore(live, tree, path, {})


class _Seen(dict[int, tuple[Any, Any]]):
    """Each value by its id, with its tree. The value is held, because one that is freed leaves its id to the next."""

    def __init__(self) -> None:
        #: The ids of the trees of values that two owners hold.
        self.shared: set[int] = set()


def _capture(value: Any, path: str, seen: _Seen) -> Any:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if id(value) in seen:
        tree = seen[id(value)][1]
        seen.shared.update([] if tree is _KEEP else [id(tree)])
        return tree
    tree = _capture_new(value, path, seen)
    if isinstance(tree, dict | list | np.ndarray) and not isinstance(value, tuple | np.generic):
        seen.setdefault(id(value), (value, tree))
    return tree


def _label_shared(tree: Any, shared: set[int], labels: dict[int, int]) -> Any:
    """Keep a shared value where it first stands, and only its label elsewhere, so that it is one value again."""
    if id(tree) in labels:
        return {TAG: "shared", "label": labels[id(tree)]}
    if isinstance(tree, dict):
        inner: Any = {name: _label_shared(item, shared, labels) for name, item in tree.items()}
    else:
        inner = [_label_shared(item, shared, labels) for item in tree] if isinstance(tree, list) else tree
    if id(tree) not in shared:
        return inner
    return {TAG: "shared", "label": labels.setdefault(id(tree), len(labels)), "value": inner}


def _capture_new(value: Any, path: str, seen: _Seen) -> Any:
    torch = sys.modules.get("torch")
    if isinstance(value, np.generic):
        return {TAG: "scalar", "value": np.asarray(value)}
    if isinstance(value, enum.Enum):
        return {TAG: "enum", "class": _class_name(value), "name": value.name}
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

    if isinstance(value, dict):
        if all(isinstance(name, str) and not name.startswith(TAG) for name in value):
            return children(value.items())
        return {TAG: "dict", "items": [_capture([name, item], f"{path}.{name}", seen) for name, item in value.items()]}
    if _is_record(type(value)):
        fields = children((name, getattr(value, name)) for name in _fields(type(value)))
        return {TAG: "record", "class": _class_name(value), "fields": fields}
    if isinstance(value, list | tuple | set | frozenset | deque):
        items = [_capture(item, f"{path}.{index}", seen) for index, item in enumerate(value)]
        kind = next((name for name, cls in _SEQUENCES.items() if isinstance(value, cls)), None)
        return {TAG: kind, "items": items, "maxlen": getattr(value, "maxlen", None)} if kind else items
    # An object is restored in place, so its other owners keep what they have.
    seen[id(value)] = (value, _KEEP)
    if type(value) is np.random.Generator and type(value.bit_generator) is np.random.PCG64:
        # Often made on first use, as a Gymnasium space's is, so it must not need a live one to go back into.
        return {TAG: "generator", "state": value.bit_generator.state}
    return {TAG: "object", "state": _capture(_accessors(value, path)[0](), path, seen)}


def _restore(live: Any, tree: Any, path: str, shared: dict[int, Any]) -> Any:
    if isinstance(tree, list):
        return _restore_items(live, tree, path, shared)
    if not isinstance(tree, dict):
        return tree
    kind = tree.get(TAG)
    if kind is None or kind == "dict":
        pairs = (
            tree.items()
            if kind is None
            else [(_restore(None, name, path, shared), item) for name, item in tree["items"]]
        )
        old = live if isinstance(live, dict) else {}
        return _like(live, {name: _restore(old.get(name), item, f"{path}.{name}", shared) for name, item in pairs})
    if kind in _SEQUENCES:
        items = _restore_items(live, tree["items"], path, shared)
        return deque(items, tree["maxlen"]) if kind == "deque" else _SEQUENCES[kind](items)
    if kind == "shared":
        if "value" in tree:
            shared[tree["label"]] = _restore(live, tree["value"], path, shared)
        return shared.get(tree["label"], live)
    if kind == "keep":
        return live
    if kind == "scalar":
        return tree["value"][()]
    if kind == "bytes":
        return tree["value"].tobytes()
    if kind == "enum":
        return _find_class(tree["class"], None, path)[tree["name"]]
    if kind == "tensor":
        return _restore_tensor(live, tree)
    if kind == "record":
        return _restore_record(live, tree, path, shared)
    if live is None and kind == "generator":
        live = np.random.default_rng()
    if live is None:
        raise RunError(f"{path} cannot be restored, because it does not exist yet. Create it in __init__.")
    read, write = _accessors(live, path)
    write(_restore(_template(read), tree["state"], path, shared))
    return live


def _template(read: Any) -> Any:
    """The live state to restore into. A fresh object may be unable to report one, and then needs none."""
    try:
        return read()
    except (AttributeError, TypeError):
        return None


def _accessors(value: Any, path: str) -> tuple[Any, Any]:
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


def _like(live: Any, restored: dict[Any, Any]) -> dict[Any, Any]:
    """Keep the class of a live mapping, such as a defaultdict."""
    if not isinstance(live, dict):
        return restored
    mapping = copy.copy(live)
    mapping.clear()
    mapping.update(restored)
    return mapping


def _restore_items(live: Any, items: list[Any], path: str, shared: dict[int, Any]) -> list[Any]:
    old = list(live) if isinstance(live, list | tuple | deque) else []
    return [_restore(old[i] if i < len(old) else None, item, f"{path}.{i}", shared) for i, item in enumerate(items)]


def _restore_tensor(live: Any, tree: dict[str, Any]) -> Any:
    import torch

    saved = torch.tensor(tree["value"], dtype=torch.bfloat16 if "bfloat16" in tree else None)
    if not isinstance(live, torch.Tensor):
        return saved.cuda() if tree["device"] == "cuda" and torch.cuda.is_initialized() else saved
    if live.requires_grad and live.is_leaf and live.shape == saved.shape:
        live.data.copy_(saved)
        return live
    return saved.to(live.device)


def _restore_record(live: Any, tree: dict[str, Any], path: str, shared: dict[int, Any]) -> Any:
    cls = _find_class(tree["class"], type(live), path)
    stored = {
        name: _restore(getattr(live, name, None), item, f"{path}.{name}", shared)
        for name, item in tree["fields"].items()
    }
    # The class may have gained or lost fields since.
    fields = {name: stored[name] if name in stored else _new_field(cls, live, name, path) for name in _fields(cls)}
    if issubclass(cls, tuple):
        return tuple.__new__(cls, fields.values())
    record = live if type(live) is cls and not cls.__dataclass_params__.frozen else object.__new__(cls)
    for name, value in fields.items():
        object.__setattr__(record, name, value)
    return record


def _fields(cls: Any) -> Sequence[str]:
    return [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else cls._fields


def _new_field(cls: Any, live: Any, name: str, path: str) -> Any:
    """As in any object, one that the checkpoint lacks stays as it was made. In a new record it has its default."""
    if type(live) is cls:
        return getattr(live, name)
    if issubclass(cls, tuple):
        default = cls._field_defaults.get(name, dataclasses.MISSING)
    else:
        field = cls.__dataclass_fields__[name]
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    if default is dataclasses.MISSING:
        raise RunError(f"{path} was saved before {cls.__name__} had the field {name}. Give that field a default.")
    return default


def _is_record(cls: Any) -> bool:
    if not isinstance(cls, type) or hasattr(cls, "state_dict"):
        return False
    return dataclasses.is_dataclass(cls) or (issubclass(cls, tuple) and hasattr(cls, "_fields"))


def _class_name(value: Any) -> str:
    return f"{type(value).__module__}:{type(value).__qualname__}"


def _find_class(name: str, live: Any, path: str) -> Any:
    """Look among the modules that are already loaded. Nothing is imported on a file's say-so."""
    module, _, qualified = name.partition(":")
    found: Any = live if getattr(live, "__qualname__", None) == qualified else None
    if found is None:
        found = sys.modules.get(module)
        for attribute in qualified.split("."):
            found = getattr(found, "__dict__", {}).get(attribute)
    if not (_is_record(found) or isinstance(found, enum.EnumType)):
        raise RunError(f"{path} was a {name}, which is not defined. Define that class at the top level of its module.")
    return found
