"""Saves the state that outlives an env's episodes, and checks that a resume has restored it.

A snapshot is taken between two episodes now and then. A resume restores it, replays the episodes since, and must arrive
at the same rewards and the same state. That is the evidence that nothing which decides the episodes was missed.
"""

import contextlib
import json
import re
import time
import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from runner.envs.state.object_graph import GraphNode, ObjectGraph, Snapshot, packed, unpacked
from runner.envs.state.slots import Kind, Reader, Variables

#: The time between snapshots, as a multiple of their cost. It also bounds how long a replay takes.
_SNAPSHOT_INTERVAL = 100
_CLOCKS = {"time", "datetime", "timeit"}
#: Libraries that keep no state for an env, besides the generators that it has its own of.
_STATELESS = {
    *("abc", "bisect", "builtins", "collections", "copy", "dataclasses", "enum", "functools", "heapq", "itertools"),
    *("logging", "math", "operator", "random", "statistics", "string", "types", "typing", "warnings"),
    *("gymnasium", "numpy", "pettingzoo", "runner", "runner_plugins", "scipy", "torch"),
}
#: Others, in which no simulator runs.
_NO_SIMULATORS = {
    *("chex", "csv", "datetime", "filelock", "flax", "glob", "io", "jax", "jaxlib", "json", "matplotlib", "os"),
    *("pandas", "pathlib", "re", "sklearn", "sys", "time"),
}


class StateSaver:
    """For the objects of one copy, or those that the copies share. `problem` says why a restore has failed."""

    def __init__(self, graph: ObjectGraph, copies: int = 1) -> None:
        self.graph, self._copies = graph, copies
        self.problem = ""
        self._start: Snapshot | None = None
        #: A line of JSON for each episode that has ended since `_start`.
        self._episodes = bytearray()
        self._due = 0.0

    def between_episodes(self, ended: Sequence[Any] | None) -> None:
        """`ended` is what `replay` needs of the last episode, or None if there was none or it was too long to keep."""
        if ended is not None and time.monotonic() < self._due:
            self._episodes += f"{json.dumps(ended, separators=(',', ':'))}\n".encode()
            return
        now = time.monotonic()
        self._start, self._episodes = self._snapshot(), bytearray()
        self._due = now + (time.monotonic() - now) * _SNAPSHOT_INTERVAL * self._copies

    def save(self) -> dict[str, Any]:
        episodes, description = np.frombuffer(bytes(self._episodes), np.uint8), None
        with contextlib.suppress(Exception):
            description = packed(self.graph.describe())
        now = None if description is None else self._snapshot()
        return {"start": self._start, "episodes": episodes, "now": now, "description": description}

    def episodes(self, saved: Mapping[str, Any]) -> list[Any]:
        return [json.loads(line) for line in saved["episodes"].tobytes().splitlines()]

    def go_on_from(self, saved: Mapping[str, Any]) -> None:
        self._start, self._episodes, self._due = saved["start"], bytearray(saved["episodes"].tobytes()), 0.0

    def restore(self, snapshot: Snapshot | None) -> None:
        if snapshot is None:
            self.problem = self.problem or "its state could not be read"
            return
        try:
            self.graph.restore(snapshot)
        except Exception as error:
            self.problem = self.problem or f"its state could not be put back ({type(error).__name__}: {error})"

    def difference(self, saved: Mapping[str, Any]) -> str:
        """Names a value that is not as it was saved. Readings of a clock may differ."""
        if saved["description"] is None:
            return "its state could not be read"
        key = "without_floats" if self._reads_a_clock() else "slots"
        described = unpacked(saved["description"])
        then, now = described[key], self.graph.describe(described["slots"])[key]
        differing = (path for path in then | now if then.get(path) != now.get(path))
        return next((f"{_shown(path)} did not come back as it was" for path in differing), "")

    def opaque(self, trusted: str | None = None) -> list[GraphNode]:
        """The objects whose state is out of reach, except those below the holder that is named `trusted`."""
        found = (it for it in self.graph.walk() if it.kind is Kind.OPAQUE)
        return [it for it in found if not (trusted and it.path.startswith((f"{trusted}.", f"{trusted}[")))]

    def unchecked(self, saved: Mapping[str, Any], opaque: Sequence[GraphNode]) -> str:
        """Names one of these that is not seen to be as it was saved."""
        if not opaque or saved["description"] is None:
            return ""
        then, now = unpacked(saved["description"])["opaque"], self.graph.describe()["opaque"]
        for it in opaque:
            if now.get(it.key) is None or now[it.key] != then.get(it.key):
                return f"{_shown(it.path)} is a {type(it.thing).__name__}, whose state cannot be carried"
        return ""

    def is_closed(self) -> bool:
        """Whether the env's code names no library that could hold state for it, such as a simulator's."""
        return self._libraries() <= _STATELESS

    def keeps_to_itself(self, shared: "StateSaver") -> bool:
        """Whether nothing shows that the env has state outside its instance, where a second one could upset it."""
        # A class or a module that refers to the instance has room for only one.
        if not shared.graph.reader.copies.isdisjoint(shared.graph.first):
            return False
        now = shared._snapshot()
        return self._libraries() <= _STATELESS | _NO_SIMULATORS and now is not None and not now["changed"]

    def holds_a_simulator(self) -> bool:
        """Whether any of its state is out of reach in the middle of an episode."""
        found = self.graph.walk()
        return any(it.kind is Kind.OPAQUE or type(it.thing).__name__.startswith("ALE") for it in found)

    def carries_all(self, saved: Mapping[str, Any]) -> bool:
        """Whether what `save` has returned is all the state that there is, so that it needs no replay."""
        return bool(saved["now"]) and saved["now"]["whole"] and self.is_closed() and not self.holds_a_simulator()

    def later_objects(self) -> set[int]:
        return {id(it.thing) for it in self.graph.walk() if isinstance(it.label, int) and it.kind is Kind.OPEN}

    def _snapshot(self) -> Snapshot | None:
        # No object of the env's may stop a run that is never resumed.
        try:
            return self.graph.snapshot()
        except Exception:
            return None

    def _firsts(self) -> list[GraphNode]:
        shared = self.graph.shared
        return [*self.graph.first.values(), *(shared.first.values() if shared else ())]

    def _libraries(self) -> set[str]:
        fixed = (it.thing for it in self._firsts() if it.kind is Kind.FIXED)
        names = (it.__name__ if isinstance(it, types.ModuleType) else getattr(it, "__module__", None) for it in fixed)
        reader = self.graph.reader
        return {name.partition(".")[0] for name in names if name and not reader.follows(name)} | reader.imports

    def _reads_a_clock(self) -> bool:
        timed = any(".episode_start_time" in it.slots for it in self._firsts())
        return timed or bool(self._libraries() & _CLOCKS)


def state_savers(holders: Sequence[Mapping[str, Any]], any_size: bool = False) -> tuple[StateSaver, list[StateSaver]]:
    """One for the classes and variables that these copies share, and one for each copy, given by its holders.

    Without `any_size`, a large array that is made later is taken for data, and left for a replay to load again.
    """
    reader = Reader([it for named in holders for it in named.values()], any_size)
    code: dict[str, Any] = {}
    classes = {type(it) for it in holders[-1].values()}
    for found in ObjectGraph(holders[0], reader).first.values():
        it, kind = found.thing, type(found.thing)
        if kind is Variables:
            code[f"(globals)/{len(code)}"] = it
        elif kind is types.FunctionType or issubclass(kind, type):
            # A call may have made it for this copy alone.
            common = "<locals>" not in it.__qualname__ or (kind is not types.FunctionType and it in classes)
            if common and found.kind is Kind.OPEN:
                code[f"{it.__qualname__}#{len(code)}"] = it
    shared = ObjectGraph(code, reader, is_shared=True)
    return StateSaver(shared), [StateSaver(ObjectGraph(named, reader, shared), len(holders)) for named in holders]


def _shown(path: str) -> str:
    """A variable of a module is reached through a function that names it, which the reader need not know."""
    return re.sub(r"#\d+|\(\w+\)|\[:\]", "", re.sub(r".*\(globals\)/\d+\.", "", path))
