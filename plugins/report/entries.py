"""Runs as a report sees them: each has a task, and a group that is named by the settings in which it differs."""

import hashlib
import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import runner
from runner import provisional

from ..envs.task_settings import NOT_THE_TASK

#: By env part, the settings that change how a task is shown or played, and leave its returns comparable.
_OF_THE_METHOD = {
    "minigrid": ("pixels", "tile_size"),
    "atari": ("screen_size", "terminal_on_life_loss"),
    "pettingzoo": ("api", "behaviours", "teams"),
    "vector": ("mode", "autoreset"),
}
#: An evaluator's settings that leave it scoring the same thing. Exploring is a way to play, and so tells groups apart.
_OF_THE_SAMPLE = ("every", "episodes", "copies", "explore", "lesson", "part")
#: Gymnasium's wrappers that leave the rewards, the actions and what can be known of the state as they are.
_SAME_TASK_WRAPPERS = (
    *("NormalizeObservation", "RescaleObservation", "FlattenObservation", "ReshapeObservation"),
    *("FrameStackObservation", "RecordEpisodeStatistics", "RecordVideo"),
)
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
    #: Its place in a search, if that keeps it out of comparisons, and whether a search chose its settings.
    role: str = ""
    searched: bool = False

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
    def capped(self) -> int:
        """How many episodes of its final evaluation were cut short."""
        return self.record["eval"].get("capped", 0) if self.score is not None else 0

    @property
    def parent(self) -> str | None:
        """The run that it started from, named by its weights."""
        settings = self.record["identity"]["settings"]
        return settings.get("continue_from") or settings.get("init_from")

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

    @property
    def env_code(self) -> dict[str, str]:
        """By name, the fingerprints of what the env is made from."""
        files = self.record["identity"]["code"]
        named = json.dumps([self.values.get("env.id"), self.values.get("env.wrappers")])
        return {name: it for name, it in files.items() if not self.values.get("plugins") or Path(name).stem in named}

    @property
    def lesson(self) -> Any:
        """The parameters of the lesson that it is scored in."""
        parameters, wanted = {}, self.values.get("evaluator.lesson")
        for index, lesson in enumerate(self.values.get("coach.curriculum.lessons", ())):
            parameters |= lesson["parameters"]
            if (lesson["name"] or str(index)) == wanted:
                break
        return dict(sorted(parameters.items()))

    def task_keys(self) -> set[str]:
        """The settings that change what a return means, so that runs that differ in them are on different tasks."""
        part = self.values.get("env.part", self.values["env.name"])
        others = (*NOT_THE_TASK, *_OF_THE_METHOD.get(part, ()))
        # The identity leaves out defaults, and settings that decide nothing.
        names = {key.split(".")[1] for key in self.record["identity"]["settings"] if key.startswith("env.")}
        names = {*names, "id", "max_episode_steps", "kwargs", "wrappers"} - set(others)
        of_env = {key for key in self.values if key.startswith("env.") and key.split(".")[1] in names}
        # A limit that cut nothing made no difference.
        idle = (*_OF_THE_SAMPLE, *([] if self.capped else ["max_steps"]))
        scoring = {key for key in self.values if key.startswith("evaluator.") and key.split(".")[1] not in idle}
        return {*of_env, *scoring, "env.code", "lesson"}

    def shown(self, key: str) -> str | None:
        """A setting as it stands in a label, or None if the run has no such setting."""
        if key in ("code", "preset"):
            return self.code if key == "code" else "none" if self.preset == "none" else "tuned"
        if key == "env.code":
            return _short_hash(self.env_code) if self.env_code else None
        if key in ("wrappers", "env.wrappers"):
            # The first are those of the method, and the second those of the task.
            listed = self.values.get("env.wrappers") or []
            return _text([it for it in listed if _leaves_the_task(it) == (key == "wrappers")])
        if key == "lesson":
            return _text(self.lesson) if self.lesson else None
        if key not in self.values:
            # The identity alone holds the names of inner parts, and the hashes of input files.
            identity = self.record["identity"]
            known = identity["settings"].get(key, identity["values"].get(key) if key.endswith(".part") else None)
            return known if known is None or key.endswith(".part") else _short_hash(known)
        value = self.values[key]
        if key == "continue_from" and self.searched:
            # A population's rungs are pieces of one run.
            return "null"
        if key in ("init_from", "continue_from") and value:
            # Seeds that each start from their own parent are still one group.
            return re.sub(r"/seed-\d+", "", value)
        return _text(value)

    def of_task(self, key: str) -> str | None:
        """As `shown`, but a setting that is left empty is as none: env=gym has wrappers, and env=vector has not."""
        shown = self.shown(key)
        return None if key.count(".") == 1 and shown in ("null", "[]", "{}") else shown


def name_entries(entries: Sequence[Entry], same_task: Sequence[str] = ()) -> None:
    """`same_task` are keys that the user holds to leave the task as it is."""
    known = {key for it in entries for key in it.task_keys()}
    for given in same_task:
        if not any(is_under(key, [given]) for key in known):
            hint = runner.suggest(given, known) or f" These do: {', '.join(sorted(known))}"
            raise runner.InputError(f"--same-task {given} names nothing that tells tasks apart.{hint}")
    _name_tasks(entries, same_task)
    for agent, same in grouped(entries, lambda it: it.values["agent.name"]).items():
        keys = _varied(same, same_task)
        for entry in same:
            entry.group = _label(agent, entry, keys)
    # Seeds with one parent say nothing of how much parents vary, so they stand for that parent alone.
    for cell in grouped((it for it in entries if not it.role), lambda it: (it.task, it.group)).values():
        for parent, children in (families := grouped(cell, lambda it: it.parent)).items():
            for entry in children if parent and len({it.seed for it in children}) > 1 else ():
                entry.group += " (one parent)" if len(families) == 1 else f" (parent {parent[:6]})"


def _name_tasks(entries: Sequence[Entry], same_task: Sequence[str]) -> None:
    """A task has the name of its config, and the settings that tell it from others of that name."""

    def name(same: Sequence[Entry], otherwise: str) -> str:
        return min((it.values["env.name"] for it in same if "env.part" in it.values), default=otherwise)

    def keys(same: Sequence[Entry]) -> list[str]:
        every = sorted({key for it in same for key in it.task_keys() if not is_under(key, same_task)})
        return [key for key in every if len({it.of_task(key) for it in same}) > 1]

    for env, same in grouped(entries, lambda it: str(it.values.get("env.id") or it.values["env.name"])).items():
        usual, varied = name(same, env), keys(same)
        for alike in grouped(same, lambda it: tuple(map(it.of_task, varied))).values():  # noqa: B023
            for entry in alike:
                entry.task = name(alike, usual)
    for task, same in grouped(entries, lambda it: it.task).items():
        varied = keys(same)
        for entry in same:
            entry.task = _label(task, entry, [key for key in varied if entry.of_task(key) is not None])


def grouped(entries: Iterable[Entry], key: Callable[[Entry], Any]) -> dict[Any, list[Entry]]:
    found = defaultdict(list)
    for entry in entries:
        found[key(entry)].append(entry)
    return dict(found)


def _varied(entries: Sequence[Entry], same_task: Sequence[str]) -> list[str]:
    """The settings that tell one agent's runs apart on some task.

    What differs only between tasks is tuning, not a variant. And where a preset or a part differs, the many settings
    that come with it are not listed too.
    """
    deciding = {key for it in entries for key in it.record["identity"]["settings"]}
    # Runs of two versions may differ in a default. A key that only the later one has is no difference.
    deciding |= set.intersection(*({*it.record["identity"]["values"]} & it.values.keys() for it in entries))
    parts = {f"{key.partition('.')[0]}.name" for key in deciding}
    of_task = {key for it in entries for key in it.task_keys()}
    of_method = sorted(key for key in of_task if is_under(key, same_task))
    levels = (
        sorted(parts & entries[0].values.keys()),
        ["preset"],
        sorted(deciding),
        ["code", "evaluator.explore", "wrappers"],
        of_method,
    )
    of_tasks = {".".join(key.split(".")[:2]) for key in of_task - set(of_method)}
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


def _leaves_the_task(wrapper: Any) -> bool:
    name = str(wrapper.get("name") if isinstance(wrapper, dict) else wrapper)
    return re.sub(r"^gymnasium\.wrappers[.:]", "", name) in _SAME_TASK_WRAPPERS


def is_under(key: str, prefixes: Sequence[str]) -> bool:
    return f"{key}.".startswith(tuple(f"{it}." for it in prefixes))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":")).replace('"', "")


def _short_hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:6]
