"""A run as a report sees it: its score, and the settings that decide its task."""

import hashlib
import json
import math
import os
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import runner
from runner_plugins.envs.task_settings import NOT_THE_TASK

#: By env part, the settings that change how a task is shown or played, and leave its returns comparable.
_OF_THE_METHOD = {
    "minigrid": ("pixels", "tile_size"),
    "atari": ("screen_size", "terminal_on_life_loss"),
    "pettingzoo": ("api", "behaviours", "teams"),
    "vector": ("mode", "autoreset"),
}
#: An evaluator's settings that leave it scoring the same thing. Exploring is a way to play, and so tells groups apart.
_OF_THE_SAMPLE = ("every", "episodes", "copies", "explore", "lesson", "part", "env")
#: What stands before a metric of episodes.
OF_EPISODES = ("episode", "eval", "final")
#: Before a key of the env: its value in training, where the run was scored with another.
TRAINED_ON = "train."
#: Gymnasium's wrappers that leave the rewards, the actions and what can be known of the state as they are.
_SAME_TASK_WRAPPERS = (
    *("NormalizeObservation", "RescaleObservation", "FlattenObservation", "ReshapeObservation"),
    *("FrameStackObservation", "RecordEpisodeStatistics", "RecordVideo"),
)


@dataclass
class Entry:
    """One run. `values` is its config by dotted key; `task` and `group` are set by `names.name_entries`."""

    folder: runner.RunFolder
    state: str
    record: dict[str, Any]
    values: dict[str, Any]
    task: str = ""
    group: str = ""
    #: Its place in a search, if that keeps it out of comparisons, and whether a search chose its settings.
    role: str = ""
    searched: bool = False
    #: A short name for the data and libraries that its env read, if other runs of that env read others.
    env_inputs: str = ""
    #: The name that the user gave its group, on the run or in the rules.
    label: str = ""
    #: What it is compared by: its final return, unless a comparison measures something else.
    score: float | None = None

    def __post_init__(self) -> None:
        """Its task is the env that it was scored on. What it trained on is then a part of its method."""
        changes = {key.removeprefix("evaluator."): it for key, it in self.values.items() if _of_evaluation_env(key)}
        changes = {key: it for key, it in changes.items() if key.split(".")[1] not in NOT_THE_TASK and it != {}}
        trained_on = {TRAINED_ON + key: self.values.get(key, "default") for key in changes}
        self.values = self.values | changes | trained_on
        self.label, self.score = self.values.get("label") or "", self.mean_return
        if "env.id" in changes:
            self.values["env.name"] = self.values.pop("env.part", self.values["env.name"])

    @property
    def has_own_evaluation_env(self) -> bool:
        return any(map(_of_evaluation_env, self.values))

    @property
    def trained_elsewhere(self) -> bool:
        """Whether its training episodes are of another task than its score."""
        keys = (key for key in self.values if key.startswith(TRAINED_ON))
        return any(self.values[key] != self.values.get(key.removeprefix(TRAINED_ON)) for key in keys)

    @property
    def earlier_stages(self) -> list[str]:
        """The prefix of each one's settings."""
        return [key.removesuffix("agent.name") for key in self.values if re.fullmatch(r"stages\.\d+\.agent\.name", key)]

    @property
    def agents(self) -> str:
        return " then ".join(self.values[f"{stage}agent.name"] for stage in (*self.earlier_stages, ""))

    @property
    def agent_part(self) -> str:
        return self.values.get("agent.part", self.values["agent.name"])

    @property
    def is_baseline(self) -> bool:
        """Whether it is a rule, which takes no training step, or plays at random."""
        untrained = ":" in self.agent_part and self.record["status"] == "finished" and not self.record["steps"]
        return (untrained or self.agent_part == "random") and not self.record.get("updates")

    def final(self, metric: str) -> float | None:
        """What its final evaluation gave for a metric of episodes, such as `episode/success` or `eval/return`."""
        (kind, _, name), score = metric.partition("/"), self.record["eval"]
        lengths = {"length": statistics.fmean(score["lengths"])} if score.get("lengths") else {}
        values = {**score.get("metrics", {}), **lengths, "return": self.mean_return}
        return values.get(name) if kind in OF_EPISODES else None

    @property
    def path(self) -> str:
        return os.path.relpath(self.folder.dir)

    @property
    def seed(self) -> int:
        return self.values["seed"]

    @property
    def mean_return(self) -> float | None:
        """The final evaluation's mean return, if the run got that far."""
        mean = self.record["eval"]["mean"] if self.state == "finished" == self.record["status"] else None
        return mean if mean is not None and math.isfinite(mean) else None

    @property
    def capped(self) -> int:
        """How many episodes of its final evaluation were cut short."""
        return self.record["eval"].get("capped", 0) if self.mean_return is not None else 0

    @property
    def parent(self) -> str | None:
        """The run that it started from, named by its weights."""
        settings = self.record["identity"]["settings"]
        return settings.get("continue_from") or settings.get("init_from")

    @property
    def imported_from(self) -> str:
        """The library that trained it, if that is not Runner."""
        return next((it["library"] for it in self.record.get("notes", {}).get("imported", ())), "")

    @property
    def preset(self) -> str:
        return self.values.get("preset", "none")

    @property
    def budget(self) -> str:
        return ", then ".join(map(self._budget, (*self.earlier_stages, "")))

    def _budget(self, stage: str) -> str:
        limits = {unit: self.values.get(stage + unit) for unit in ("steps", "episodes", "updates")}
        units = [f"{amount:,} {unit}" for unit, amount in limits.items() if amount]
        target = self.values.get(f"{stage}stop_at_return")
        return " or ".join([*units, *([] if target is None else [f"a return of {target:g}"])])

    @property
    def code(self) -> str:
        """A short name for the user's own code, or `none`."""
        files = self.record["identity"]["code"]
        return _short_hash(files) if files else "none"

    @property
    def env_code(self) -> dict[str, str]:
        """By name, the fingerprints of the files that the env and its wrappers are in."""
        named = re.findall(r"[\w-]+", _text([self.values.get("env.id"), self.values.get("env.wrappers")]))
        code = self.record["identity"]["code"] | self.record.get("scored_by_code", {})
        return {name: it for name, it in code.items() if Path(name).stem in named}

    @property
    def lesson(self) -> Any:
        """The parameters of the lesson that it is scored in."""
        parameters, wanted = dict[str, Any](), self.values.get("evaluator.lesson")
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
        names |= {key.split(".")[2] for key in self.values if _of_evaluation_env(key)}
        names = {*names, "id", "max_episode_steps", "kwargs", "wrappers"} - set(others)
        of_env = {key for key in self.values if key.startswith("env.") and key.split(".")[1] in names}
        # A limit that cut nothing made no difference.
        idle = (*_OF_THE_SAMPLE, *([] if self.capped else ["max_steps"]))
        scoring = {key for key in self.values if key.startswith("evaluator.") and key.split(".")[1] not in idle}
        return {*of_env, *scoring, "env.code", "env.inputs", "lesson"}

    def shown(self, key: str) -> str | None:
        """A setting as it stands in a label, or None if the run has no such setting."""
        if key in ("code", "preset"):
            return self.code if key == "code" else "none" if self.preset == "none" else "tuned"
        if key == "env.code":
            return _short_hash(self.env_code) if self.env_code else None
        if key == "env.inputs":
            return self.env_inputs or None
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


def grouped(entries: Iterable[Entry], key: Callable[[Entry], Any]) -> dict[Any, list[Entry]]:
    found = defaultdict(list)
    for entry in entries:
        found[key(entry)].append(entry)
    return dict(found)


def _of_evaluation_env(key: str) -> bool:
    return key.startswith("evaluator.env.")


def _leaves_the_task(wrapper: Any) -> bool:
    name = str(wrapper.get("name") if isinstance(wrapper, dict) else wrapper)
    return re.sub(r"^gymnasium\.wrappers[.:]", "", name) in _SAME_TASK_WRAPPERS


def is_under(key: str, prefixes: Sequence[str]) -> bool:
    return f"{key}.".startswith(tuple(f"{it}." for it in prefixes))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":")).replace('"', "")


def _short_hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:6]
