"""From a stored tree back to live objects.

Objects and parameters are restored in place. Only containers, arrays, dataclasses and named tuples are made anew,
so loading a tree runs no code that the tree chose.
"""

import copy
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from runner.core.errors import RunError
from runner.core.stateful import Stateful
from runner.storage.arrays import StoredArray
from runner.storage.state.capturing import SEQUENCES, TAG, Contents, Node, accessors, capture, version_of
from runner.storage.state.records import RecordClasses, make_record, refuse_renaming
from runner.storage.state.secrets import MARK, with_secret


def restore(live: Any, tree: Any, path: str = "state") -> Any:
    """Put the state in `tree` back. Returns the restored value, which is `live` itself wherever that can be."""
    return _Restore(tree).value(live, tree, path)


class _Restore:
    def __init__(self, tree: Any) -> None:
        self.classes = RecordClasses()
        nodes = list(_shared_nodes(tree))
        #: By label, for each value that has several holders: their number, its tree, and itself once it is restored.
        self.holders = Counter(node["label"] for node in nodes)
        self.shared_trees = {node["label"]: node["value"] for node in nodes if "value" in node}
        self.shared: dict[Any, Any] = {}
        #: The memory of live arrays that has been read into. Two of them may be one until the run first changes either.
        self.filled: set[int] = set()
        #: Whether the object in hand takes large arrays as they lie on the disk.
        self.leaves_stored = False

    def value(self, live: Any, tree: Any, path: str) -> Any:
        if isinstance(tree, list):
            return self._items(live, tree, path)
        if isinstance(tree, StoredArray):
            return tree if self.leaves_stored else self._array(live, tree)
        if not isinstance(tree, dict):
            return with_secret(tree, live) if isinstance(tree, str) and tree.startswith(MARK) else tree
        match kind := tree.get(TAG):
            case None:
                return self._mapping(live, [(self.value(None, key, path), item) for key, item in tree.items()], path)
            case "dict":
                return self._mapping(live, [(self.value(None, key, path), item) for key, item in tree["items"]], path)
            case "shared":
                return self._shared(live, tree["label"], path)
            case "keep":
                return live
            case "scalar":
                return tree["value"][()]
            case "bytes":
                return _loaded(tree["value"]).tobytes()
            case "secret bytes":
                text = with_secret(tree["value"], live.decode("latin-1") if isinstance(live, bytes) else None)
                return live if text is None else text.encode("latin-1", "replace")
            case "tensor":
                return self._tensor(live, tree)
            case "enum":
                return self._member(live, tree, path)
            case "record":
                cls = self.classes.find(tree, tree["fields"], type(live), path)
                fields = tree["fields"].items()
                stored = {name: self.value(getattr(live, name, None), it, f"{path}.{name}") for name, it in fields}
                return make_record(cls, stored, live, path)
            case "generator":
                return self._object(np.random.default_rng() if live is None else live, tree, path)
            case "object":
                return self._object(live, tree, path)
        items = self._items(live, tree["items"], path)
        return deque(items, tree["maxlen"]) if kind == "deque" else SEQUENCES[kind](items)

    def _items(self, live: Any, items: list[Any], path: str) -> list[Any]:
        old = list(live) if isinstance(live, list | tuple | deque) else []
        return [self.value(old[i] if i < len(old) else None, item, f"{path}.{i}") for i, item in enumerate(items)]

    def _mapping(self, live: Any, pairs: Any, path: str) -> dict[Any, Any]:
        old = live if isinstance(live, dict) else {}
        restored = {name: self.value(old.get(name), item, f"{path}.{name}") for name, item in pairs}
        # A live mapping keeps its class, such as defaultdict.
        mapping = copy.copy(old)
        mapping.clear()
        mapping.update(restored)
        return mapping

    def _shared(self, live: Any, label: Any, path: str) -> Any:
        """Whichever owner comes first restores it: a migration may have moved or dropped the one that held it."""
        if label not in self.shared:
            self.shared[label] = self.value(live, self.shared_trees[label], path)
        return self.shared[label]

    def _member(self, live: Any, tree: dict[str, Any], path: str) -> Any:
        cls = self.classes.find(tree, tree.get("members", [tree["name"]]), type(live), path)
        if tree["name"] not in cls.__members__:
            raise RunError(f"{path} was {tree['name']}, which {cls.__name__} no longer has.")
        return cls[tree["name"]]

    def _array(self, live: Any, stored: StoredArray) -> np.ndarray:
        own = isinstance(live, np.ndarray) and live.flags.owndata and live.flags.writeable
        return stored.read_into(live) if own and self._has_room(live, stored) else stored.read()

    def _has_room(self, live: np.ndarray, stored: StoredArray) -> bool:
        free = (live.shape, live.dtype) == (stored.shape, stored.dtype) and live.ctypes.data not in self.filled
        self.filled.add(live.ctypes.data)
        return free

    def _tensor(self, live: Any, tree: dict[str, Any]) -> Any:
        import torch

        stored, is_tensor = tree["value"], isinstance(live, torch.Tensor)
        if isinstance(stored, StoredArray):
            saved = torch.empty(stored.shape, dtype=torch.from_numpy(np.empty(0, stored.dtype)).dtype, device="cpu")
            alike = is_tensor and live.is_cpu and live.dtype is saved.dtype and live._base is None
            if alike and self._has_room(live.detach().numpy(), stored):
                stored.read_into(live.detach().numpy())
                return live
            stored.read_into(saved.numpy())
        else:
            saved = torch.tensor(stored, device="cpu")
        saved = saved.bfloat16() if "bfloat16" in tree else saved
        if not is_tensor:
            return saved.cuda() if tree["device"] == "cuda" and torch.cuda.is_initialized() else saved
        if live.requires_grad and live.is_leaf and live.shape == saved.shape:
            live.data.copy_(saved)
            return live
        return saved.to(live.device)

    def _object(self, live: Any, tree: dict[str, Any], path: str) -> Any:
        if live is None:
            raise RunError(f"{path} cannot be restored, because it does not exist yet. Create it in __init__.")
        read, write = accessors(live, path)
        template, state, version = _template(read), tree["state"], tree.get("version", 1)
        if version != version_of(live):
            state = self._migrated(live, state, version, path)
        elif isinstance(live, Stateful) and isinstance(template, dict) and isinstance(state, dict) and TAG not in state:
            refuse_renaming(type(live), state, template, path)
        outer, self.leaves_stored = self.leaves_stored, getattr(type(live), "takes_stored_arrays", False)
        write(self.value(template, state, path))
        self.leaves_stored = outer
        return live

    def _migrated(self, live: Any, state: Any, version: int, path: str) -> Any:
        if version > version_of(live):
            raise RunError(
                f"{path} was saved by a later {type(live).__name__}, with state_version {version}. Upgrade its package."
            )
        # A value that another part holds too stays closed, so that it is one value again.
        inside = Counter(node["label"] for node in _shared_nodes(state))
        state = self._opened(state, path, {label: None for label in inside if inside[label] == self.holders[label]})
        for earlier in range(version, version_of(live)):
            if not isinstance(state := live.migrate_state(state, earlier), dict):
                raise RunError(f"{type(live).__name__}.migrate_state must return the state.")
        tree = capture(state, f"{path}(migrated)")
        self.shared_trees |= {node["label"]: node["value"] for node in _shared_nodes(tree) if "value" in node}
        return tree

    def _opened(self, tree: Any, path: str, own: dict[Any, Any]) -> Any:
        """`tree` as ordinary values, as far as that needs no class and no live object."""
        if isinstance(tree, list):
            return [self._opened(item, path, own) for item in tree]
        if not isinstance(tree, dict):
            return _loaded(tree)
        match kind := tree.get(TAG):
            case None:
                return {name: self._opened(item, path, own) for name, item in tree.items()}
            case "dict":
                return {self.value(None, key, path): self._opened(item, path, own) for key, item in tree["items"]}
            case "tuple" | "deque":
                items = self._opened(tree["items"], path, own)
                return deque(items, tree["maxlen"]) if kind == "deque" else tuple(items)
            case "set" | "frozenset" | "scalar" | "bytes" | "tensor" | "generator":
                return self.value(None, tree, path)
            case "shared" if tree["label"] in own:
                if "value" in tree:
                    own[tree["label"]] = self._opened(tree["value"], path, own)
                return own[tree["label"]]
        key = "fields" if kind == "record" else "state"
        if key not in tree or not isinstance(found := self._opened(tree[key], path, own), dict):
            return Node(tree)
        inside = Contents(found)
        inside.outer, inside.key = tree, key
        return inside


def _shared_nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict) and tree.get(TAG) == "shared":
        yield tree
    for item in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        if isinstance(item, dict | list):
            yield from _shared_nodes(item)


def _loaded(array: Any) -> Any:
    return array.read() if isinstance(array, StoredArray) else array


def _template(read: Any) -> Any:
    """The live state to restore into. A fresh object may be unable to report one, and then needs none."""
    try:
        return read()
    except (AttributeError, TypeError):
        return None
