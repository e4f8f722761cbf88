"""Runs as a report sees them: each has a task, and a group that is named by the settings in which it differs."""

import hashlib
import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import runner
from runner import provisional

from ..envs.task_settings import NOT_THE_TASK

#: By env part, the settings that change how a task is shown or played, and leave its returns comparable.
_OF_THE_METHOD = {
    "minigrid": ("view", "pixels", "tile_size"),
    "atari": ("screen_size", "terminal_on_life_loss"),
    "pettingzoo": ("api", "behaviours", "teams"),
    "vector": ("mode", "autoreset"),
}
_NOT_SETTINGS = ("seed", "agent.name", "env.name", "env.part")


@dataclass
class Entry:
    """One run. `values` is its config by dotted key; `task` and `group` are set by `name_entries`."""

    folder: runner.RunFolder
    state: str
    record: dict[str, Any]
    values: dict[str, Any]
    task: str = ""
    group: str = ""

    @classmethod
    def read(cls, folder: runner.RunFolder) -> Self:
        return cls(folder, folder.state, folder.record, provisional.flatten(folder.config))

    @property
    def path(self) -> str:
        return os.path.relpath(self.folder.dir)

    @property
    def seed(self) -> int:
        return self.values["seed"]

    @property
    def score(self) -> float | None:
        """The final evaluation's mean return, if the run got that far."""
        mean = self.record["eval"]["mean"] if self.state == "finished" == self.record["status"] else None
        return mean if mean is not None and math.isfinite(mean) else None

    @property
    def preset(self) -> str:
        return self.values.get("preset", "none")

    @property
    def budget(self) -> str:
        units = [f"{self.values[unit]:,} {unit}" for unit in ("steps", "episodes", "updates") if self.values.get(unit)]
        target = self.values.get("stop_at_return")
        return " or ".join([*units, *([] if target is None else [f"a return of {target:g}"])])

    @property
    def code(self) -> str:
        """A short name for the user's own code, or `none`."""
        files = self.record["identity"]["code"]
        return _short_hash(files) if files else "none"

    def task_keys(self) -> set[str]:
        """The settings that change what a return means, so that runs that differ in them are on different tasks."""
        part = self.values.get("env.part", self.values["env.name"])
        others = (*NOT_THE_TASK, "wrappers", *_OF_THE_METHOD.get(part, ()))
        # The identity leaves out defaults, and settings that decide nothing.
        names = {key.split(".")[1] for key in self.record["identity"]["settings"] if key.startswith("env.")}
        names = {*names, "id", "max_episode_steps", "kwargs"} - set(others)
        return {key for key in self.values if key.startswith("env.") and key.split(".")[1] in names}

    def shown(self, key: str) -> str | None:
        """A setting as it stands in a label, or None if the run has no such setting."""
        if key in ("code", "preset"):
            return self.code if key == "code" else "none" if self.preset == "none" else "tuned"
        if key not in self.values:
            # The identity alone holds the names of inner parts, and the hashes of input files.
            identity = self.record["identity"]
            known = identity["settings"].get(key, identity["values"].get(key) if key.endswith(".part") else None)
            return known if known is None or key.endswith(".part") else _short_hash(known)
        value = self.values[key]
        if key in ("init_from", "continue_from") and value:
            # Seeds that each start from their own parent are still one group.
            return re.sub(r"/seed-\d+", "", value)
        return value if isinstance(value, str) else json.dumps(value, separators=(",", ":")).replace('"', "")


def name_entries(entries: Sequence[Entry]) -> None:
    for same in grouped(entries, lambda it: str(it.values.get("env.id") or it.values["env.name"])).values():
        names = [it.values["env.name"] for it in same if "env.part" in it.values]
        name = min(names, default=str(same[0].values.get("env.id") or same[0].values["env.name"]))
        keys = _differing([same], sorted({key for it in same for key in it.task_keys()}))
        for entry in same:
            entry.task = _label(name, entry, [key for key in keys if entry.values.get(key) not in (None, {})])
    for agent, same in grouped(entries, lambda it: it.values["agent.name"]).items():
        keys = _varied(same)
        for entry in same:
            entry.group = _label(agent, entry, keys)


def grouped(entries: Iterable[Entry], key: Callable[[Entry], Any]) -> dict[Any, list[Entry]]:
    found = defaultdict(list)
    for entry in entries:
        found[key(entry)].append(entry)
    return dict(found)


def _varied(entries: Sequence[Entry]) -> list[str]:
    """The settings that tell one agent's runs apart on some task.

    What differs only between tasks is tuning, not a variant. And where a preset or a part differs, the many settings
    that come with it are not listed too.
    """
    deciding = {key for it in entries for key in it.record["identity"]["settings"]}
    # Runs of two versions may differ in a default. A key that only the later one has is no difference.
    deciding |= set.intersection(*({*it.record["identity"]["values"]} & it.values.keys() for it in entries))
    parts = {f"{key.partition('.')[0]}.name" for key in deciding}
    levels = (sorted(parts & entries[0].values.keys()), ["preset"], sorted(deciding), ["code"])
    of_tasks = {".".join(key.split(".")[:2]) for it in entries for key in it.task_keys()}
    varied: list[str] = []

    def kind(entry: Entry) -> tuple[str | None, ...]:
        return entry.task, *map(entry.shown, varied)

    for level in levels:
        alike = grouped(entries, kind)
        keys = [key for key in level if key not in (*_NOT_SETTINGS, *varied)]
        keys = [key for key in keys if ".".join(key.split(".")[:2]) not in of_tasks]
        varied += _differing(list(alike.values()), keys)
    return varied


def _differing(sets: Sequence[Sequence[Entry]], keys: Sequence[str]) -> list[str]:
    return [key for key in keys if any(len({it.shown(key) for it in same}) > 1 for same in sets)]


def _label(name: str, entry: Entry, keys: Sequence[str]) -> str:
    settings = [
        f"{key.removesuffix('.name').removesuffix('.part')}={entry.shown(key)}"
        for key in keys
        if entry.shown(key) is not None
    ]
    return " ".join([name, *settings])


def _short_hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:6]
