"""The objects that an env reaches, and how they have changed since it was made.

Only the difference is stored. So a data set, a port or a password that an env got when it was made stays out of the
checkpoint, and a later launch keeps its own. An object from that time is named by the path to it, and is changed in
place. A later one is numbered, and made anew. One that cannot be made anew is left for a replay to bring back.
"""

import functools
import json
import tempfile
import zlib
from collections import deque
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from runner.core.arrays import is_tensor
from runner.core.credentials import is_credential, state_secrets, without_address_credentials
from runner.envs.state import slots
from runner.envs.state.slots import Kind, Reader, Values
from runner.envs.state.values import ATOMS, FROM_PARTS, parts

#: Past this many objects, and above this size of a later array, things are compared by digest and not carried.
_MOST_OBJECTS, _MOST_BYTES = 100_000, 1 << 22
#: The first values of an array up to this size are kept, so that it can be given them back.
_KEPT_BYTES = 1 << 16
_SAME, _LEFT, _HARMLESS = ["same"], ["left"], ["harmless"]

#: `{"text": JSON, "arrays": {digest: array}, "changed": bool, "whole": bool}`
Snapshot = dict[str, Any]


@dataclass
class GraphNode:
    """An object that a walk has met."""

    thing: Any
    kind: Kind
    path: str
    #: Its path, if it is as old as the graph, and else its number.
    label: str | int
    slots: dict[str, Any] = field(default_factory=dict)
    encoded: dict[str, Any] = field(default_factory=dict)
    #: By slot, the later objects in it.
    later: dict[str, list["GraphNode"]] = field(default_factory=dict)
    #: The slots that have something in them which cannot be stored.
    unstorable: set[str] = field(default_factory=set)
    left: bool = False

    @property
    def key(self) -> str:
        """Unlike its path, this is its own: a later object may stand where an old one once did."""
        return self.label if isinstance(self.label, str) else f"{self.path}#{self.label}"


class ObjectGraph:
    """`shared` holds what several of these reach, such as class attributes. Its objects are named, and not entered."""

    def __init__(
        self, roots: Mapping[str, Any], reader: Reader, shared: "ObjectGraph | None" = None, is_shared: bool = False
    ) -> None:
        self.roots, self.reader, self.shared, self.is_shared = roots, reader, shared, is_shared
        self.first: dict[int, GraphNode] = {}
        self._arrays: dict[str, np.ndarray] = {}
        first = _Walk(self, making=True)
        self.first = first.found
        self._arrays = {name: it.copy() for name, it in first.arrays.items() if it.nbytes <= _KEPT_BYTES}
        self._by_label = {it.label: it for it in self.first.values()}
        self._restored: set[tuple[Any, str]] = set()

    def walk(self) -> list[GraphNode]:
        return list(_Walk(self).found.values())

    def snapshot(self) -> Snapshot:
        walk = _Walk(self)
        tree: dict[str, Any] = {"old": {}, "new": {}}
        for it in walk.found.values():
            first = self.first.get(id(it.thing))
            if it.kind is not Kind.OPEN or it.left:
                continue
            if first is None:
                tree["new"][it.label] = [slots.recipe(it.thing), it.encoded]
            else:
                changed = {name: self._change(walk, it, first, name) for name in it.encoded}
                if list(changed) != list(first.encoded) or any(value is not _SAME for value in changed.values()):
                    tree["old"][it.label] = changed
        arrays = {name: walk.arrays[name].copy() for name in sorted(set(_array_names(tree)))}
        snapshot = {"text": packed(tree), "arrays": arrays, "changed": bool(tree["old"])}
        snapshot["whole"] = not any(it is _LEFT for changed in tree["old"].values() for it in changed.values())
        return snapshot

    def restore(self, snapshot: Snapshot) -> None:
        """Raises an exception if the snapshot is of other objects."""
        tree, arrays = unpacked(snapshot["text"]), self._arrays | snapshot["arrays"]
        now = _Walk(self)
        new = {int(label): slots.blank(*it[0]) for label, it in tree["new"].items()}

        def decode(value: Any) -> Any:
            if not isinstance(value, list):
                return value
            match value:
                case ["new", label]:
                    return new[label]
                case ["old", label]:
                    return self._by_label[label].thing
                case ["shared", label] if self.shared:
                    return self.shared._by_label[label].thing
                case ["class", module, name]:
                    return slots.loaded_class(module, name)
                case ["values", data]:
                    return Values(_with_arrays(data, arrays))
            return FROM_PARTS[value[0]](*map(decode, value[1:]))

        filled = [(new[int(label)], it[1]) for label, it in reversed(tree["new"].items())]
        # Sets and mappings come last, as the hash of a key may depend on its attributes.
        for thing, encoded in sorted(filled, key=lambda pair: isinstance(pair[0], dict | set)):
            slots.write(thing, {name: decode(it) for name, it in encoded.items() if name[0] != "("}, {})
        for label in tree["old"].keys() - self._by_label.keys():
            raise LookupError(f"{label} is missing")
        for first in (it for it in self.first.values() if it.kind is Kind.OPEN):
            changed = tree["old"].get(first.label, dict.fromkeys(first.encoded, _SAME))
            live = now.found.get(id(first.thing))
            if live is not None and first.label not in tree["old"] and live.encoded == first.encoded:
                continue
            present, wanted = self.reader.read(first.thing), dict[str, Any]()
            for name, value in changed.items():
                value = first.encoded[name] if value == _SAME and _is_values(first.encoded[name]) else value
                if name[0] == "(" or value == _LEFT or not set(_array_names(value)) <= arrays.keys():
                    wanted |= {name: present[name]} if name in present else {}
                elif live is not None and _is_values(value) and live.encoded.get(name) == value:
                    wanted[name] = present[name]
                else:
                    wanted[name] = first.slots[name] if value == _SAME else decode(value)
            slots.write(first.thing, wanted, present)

    def keep_storing(self, snapshot: Snapshot | None) -> None:
        """A module may be fresh in one launch and used in the next. So what has changed once is always stored."""
        for label, changed in unpacked(snapshot["text"])["old"].items() if snapshot else ():
            self._restored |= {(label, name) for name, value in changed.items() if value != _SAME}

    def _change(self, walk: "_Walk", it: GraphNode, first: GraphNode, name: str) -> Any:
        same = name in first.encoded and it.encoded[name] == first.encoded[name]
        if same and (it.label, name) not in self._restored:
            return _SAME
        left = name in it.unstorable or any(later.left for later in it.later.get(name, ()))
        return _LEFT if left or walk.is_private({name: it.encoded[name]}) else it.encoded[name]

    def describe(self, also: Container[str] = ()) -> dict[str, Any]:
        """Digests by path, to compare a replay with. They also cover what a snapshot cannot hold.

        A slot that has not changed may be a port or a folder. It is told if it is a float, an array, or in `also`.
        """
        exact, rough, opaque = {}, {}, {}
        for it in self.walk():
            first = self.first.get(id(it.thing))
            if it.kind is Kind.OPAQUE:
                opaque[it.key] = slots.fingerprint(it.thing)
            for name, value in it.encoded.items():
                unchanged = first is not None and first.encoded.get(name, _LEFT) == value
                numbers = type(value) is float or (_is_values(value) and "$array" in value[1])
                if unchanged and not numbers and it.key + name not in also:
                    continue
                exact[it.key + name] = zlib.crc32(json.dumps(value).encode())
                if type(without := _without_floats(value)) is not float:
                    rough[it.key + name] = zlib.crc32(json.dumps(without).encode())
        return {"slots": exact, "without_floats": rough, "opaque": opaque}


class _Walk:
    """Breadth first, so that the same objects get the same paths and numbers in any process."""

    def __init__(self, graph: ObjectGraph, making: bool = False) -> None:
        self.graph, self.making = graph, making
        self.found: dict[int, GraphNode] = {}
        self.arrays: dict[str, np.ndarray] = {}
        self._queue: deque[GraphNode] = deque()
        self._count = self._promised = 0
        self._labels: set[str] = set()
        self._holder, self._slot = GraphNode(None, Kind.OPEN, "", ""), ""
        for name, root in graph.roots.items():
            self._encode(root, name)
        while self._queue:
            holder = self._holder = self._queue.popleft()
            holder.slots = graph.reader.read(holder.thing)
            for name, value in holder.slots.items():
                self._slot = name
                holder.encoded[name] = value if type(value) in ATOMS else self._encode(value, holder.path + name)
        if not making:
            self._leave_behind()

    def is_private(self, encoded: Mapping[str, Any]) -> bool:
        """Whether these slots have a secret, or the path of a temporary file, which is gone by the next launch."""
        texts = ((name.strip(".[]<>'"), text) for name, value in encoded.items() for text in _texts(value))
        return any(
            any(secret in text for secret in self._secrets)
            or without_address_credentials(text) != text
            or (text != name and is_credential(name, text))
            for name, text in texts
        )

    @functools.cached_property
    def _secrets(self) -> list[str]:
        return [*filter(None, state_secrets().values()), f"{tempfile.gettempdir()}/"]

    def _encode(self, value: Any, path: str) -> Any:
        cls = type(value)
        if cls in ATOMS:
            return value
        if cls is Values:
            return ["values", self._with_digests(value.data)]
        if (made_from := parts(value)) is not None:
            kind, items = made_from
            if ATOMS.issuperset(map(type, items)):
                return [kind, *items]
            # A mapping's item is its key and its value, and the slot's name has said which.
            named = path.endswith("]") and not path.endswith(slots.CONTENT) and self._slot[0] == "["
            encoded = (self._encode(it, path if named else f"{path}/{index}") for index, it in enumerate(items))
            return [kind, *(it for it in encoded if it is not _HARMLESS)]
        graph = self.graph
        if graph.shared and (shared := graph.shared.first.get(id(value))) and shared.kind is not Kind.HARMLESS:
            return ["shared", shared.label]
        it = self.found.get(id(value)) or self._meet(value, path)
        if isinstance(it.label, str):
            return ["old", it.label]
        if it.kind is Kind.HARMLESS:
            self._holder.unstorable.add(self._slot)
            return _HARMLESS
        if it.kind is Kind.FIXED and isinstance(value, type) and "<" not in value.__qualname__:
            return ["class", value.__module__, value.__qualname__]
        self._holder.later.setdefault(self._slot, []).append(it)
        return ["new", it.label]

    def _meet(self, thing: Any, path: str) -> GraphNode:
        graph = self.graph
        if first := graph.first.get(id(thing)):
            it = GraphNode(thing, first.kind, first.path, first.label)
        else:
            path = path if len(path) < 200 else f"{path[:80]}...{zlib.crc32(path.encode()):x}{path[-40:]}"
            kind = self._kind(thing)
            self._count += kind is not Kind.HARMLESS
            it = GraphNode(thing, kind, path, self._unique(path) if self.making else self._count)
        self.found[id(thing)] = it
        if it.kind is Kind.OPEN:
            self._queue.append(it)
        return it

    def _unique(self, path: str) -> str:
        """The key and the value of a mapping's item have one path."""
        while path in self._labels:
            path += "'"
        self._labels.add(path)
        return path

    def _kind(self, thing: Any) -> Kind:
        cls = type(thing)
        is_copy = id(thing) in self.graph.reader.copies or (issubclass(cls, gym.Env) and not self.making)
        if self.graph.is_shared and is_copy:
            # In a list of the open envs, say. Each copy has a graph of its own.
            return Kind.HARMLESS
        kind = self.graph.reader.kind(thing)
        if kind is Kind.OPEN and cls in (list, dict, set, deque):
            items = thing.values() if cls is dict else thing
            size = len(thing) if cls is dict or not ATOMS.issuperset(map(type, items)) else 0
            if size > 100 and self._promised + size > _MOST_OBJECTS:
                return Kind.OPAQUE
            self._promised += size
        large = kind is Kind.OPEN and (cls is np.ndarray or is_tensor(thing)) and thing.nbytes > _MOST_BYTES
        return Kind.OPAQUE if large and not (self.making or self.graph.reader.any_size) else kind

    def _with_digests(self, data: Any) -> Any:
        if isinstance(data, np.ndarray):
            flat = np.ascontiguousarray(data).reshape(-1)
            flat = flat if flat.dtype.kind in "biuf" and flat.itemsize <= 8 else flat.view(np.uint8)
            name = f"{flat.dtype.str}-{flat.size}-{zlib.crc32(flat.data):x}-{zlib.adler32(flat.data):x}"
            self.arrays[name] = flat
            return {"$array": name}
        return {key: self._with_digests(it) for key, it in data.items()} if isinstance(data, dict) else data

    def _leave_behind(self) -> None:
        """A later object that cannot be made anew takes with it all the later ones that it is linked with."""
        later = [it for it in self.found.values() if isinstance(it.label, int)]
        links: dict[int, list[GraphNode]] = {id(it): [] for it in later}
        for it in later:
            for other in (other for others in it.later.values() for other in others):
                links[id(it)].append(other)
                links[id(other)].append(it)
        queue = [
            it
            for it in later
            if it.kind is not Kind.OPEN or it.unstorable or not slots.recipe(it.thing) or self.is_private(it.encoded)
        ]
        for it in queue:
            if not it.left:
                it.left = True
                queue += links[id(it)]


def unpacked(text: np.ndarray) -> Any:
    return json.loads(zlib.decompress(np.asarray(text).tobytes()))


def packed(tree: Any) -> np.ndarray:
    return np.frombuffer(zlib.compress(json.dumps(tree).encode(), 1), np.uint8)


def _is_values(encoded: Any) -> bool:
    return isinstance(encoded, list) and encoded[0] == "values"


def _leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, list) or (isinstance(tree, dict) and "$array" not in tree):
        for item in tree.values() if isinstance(tree, dict) else tree:
            yield from _leaves(item) if isinstance(item, list | dict) else (item,)
    else:
        yield tree


def _array_names(tree: Any) -> Iterator[str]:
    return (it["$array"] for it in _leaves(tree) if isinstance(it, dict))


def _with_arrays(data: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if not isinstance(data, dict):
        return data
    return arrays[data["$array"]] if "$array" in data else {key: _with_arrays(it, arrays) for key, it in data.items()}


def _texts(value: Any) -> Iterator[str]:
    if type(value) is str:
        yield value
    elif isinstance(value, list) and value[0] in ("tuple", "frozenset", "PosixPath", "record", "bytes"):
        if value[0] == "bytes":
            yield bytes.fromhex(value[1]).decode(errors="replace")
        for item in value[1:]:
            if isinstance(item, str | list):
                yield from _texts(item)


def _without_floats(value: Any) -> Any:
    if isinstance(value, list):
        return ["datetime"] if value[0] in ("datetime", "timedelta") else [_without_floats(it) for it in value]
    return 0.0 if type(value) is float else value
