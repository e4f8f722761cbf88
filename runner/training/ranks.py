"""A run on several ranks. Rank 0 leads: it has the folder, the callbacks and the evaluators, and decides at every
boundary what happens next. The others follow its orders, and take part only in the stages that are distributed."""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runner.core.errors import InputError
from runner.core.spaces import Spaces
from runner.parts.base import Context
from runner.parts.config import Config
from runner.storage.arrays import StoredArray
from runner.storage.folder import RunFolder
from runner.storage.state import capture, restore
from runner.system.group import Group
from runner.training.behaviour import Behaviour
from runner.training.replica import Replica
from runner.training.run import Run
from runner.training.stage import Stage
from runner.training.trainer import RankPlan

ORDER = "boundary"


def rank_plan(config: Config) -> RankPlan | None:
    """That of its distributed stages, if it has any."""
    plans = [plan for stage in config.every_stage if (plan := _own_plan(stage))]
    if len(counts := sorted({it.ranks for it in plans})) > 1:
        raise InputError(f"The stages have trainer.ranks={counts[0]} and {counts[1]}. Give them all the same number.")
    return plans[0] if plans else None


def _own_plan(config: Config) -> RankPlan | None:
    trainer = config.part("trainer")
    return trainer.cls.rank_plan(trainer.settings, config)


class _Rank(Run):
    def __init__(self, group: Group, *arguments: Any) -> None:
        self.group = group
        super().__init__(*arguments)

    def open(self, index: int) -> None:
        if _own_plan(self.config.every_stage[index]):
            self.context = self.context.child(rank=self.group.rank, ranks=self.group.size)
        else:
            self.context = self.context.child(rank=0, ranks=1)
        super().open(index)

    def gather(self, topic: str, value: Any) -> list[Any]:
        return self.group.gather(topic, value) if self.context.ranks > 1 else [value]

    def make_behaviour(self, context: Context) -> Behaviour:
        return Replica(context, self.group) if context.ranks > 1 and context.config.learns else Behaviour(context)


class Leader(_Rank):
    #: The stage that the others have been brought into.
    _joined: Stage | None = None

    def order(self, name: str, *arguments: Any) -> None:
        """Have the others call this method of `Follower`. They answer with any signal that they have had."""
        _, *signals = self.group.gather(ORDER, (name, arguments))
        if self.control.signal is None and (number := next(filter(None, signals), None)):
            self.control.stop_for(number)

    def begin(self) -> None:
        super().begin()
        if self._joined is self.main:
            self.order("set_progress", {name: it.agent.progress for name, it in self.behaviours.items()})
        elif self.stage is self.main and self.context.ranks > 1:
            self._bring_in()

    def enter_stage(self) -> Stage:
        stage = super().enter_stage()
        if stage is not self.main or self.context.ranks == 1:
            self.idle()
            return stage
        if self._joined is not stage:
            self._bring_in()
        with self.timers["train"]:
            self.order("advance")
        return stage

    def idle(self) -> None:
        self.order("idle")

    def write_record(self, **changes: Any) -> None:
        traffic = {topic: dataclasses.asdict(it) for topic, it in self.group.traffic.items()}
        super().write_record(exchanges=traffic, **changes)

    def capture(self) -> Any:
        """All ranks' states go into one file, so a checkpoint is whole or absent, and needs no shared disk."""
        if not (self._begun and self._joined is self.main):
            return super().capture()
        self.order("send_state")
        return super().capture() | {"ranks": self.group.send("state", {})[1:]}

    def load(self, checkpoint: Mapping[str, Any], callbacks: bool = True) -> bool:
        state = dict(checkpoint["state"])
        others = state.pop("ranks", [])
        exact = super().load({**checkpoint, "state": state}, callbacks)
        if others:
            self._open_others()
        for rank, own in enumerate(others, 1):
            self.order("receive_state")
            self.group.send("state", {rank: (_in_memory(own), self._spaces())})
        if others:
            self.order("load_state")
            exact &= all(self.group.gather("exactness", True))
        return exact

    def _bring_in(self) -> None:
        """With all that this rank has had from `init_from`, earlier stages and fitted rewards."""
        self._open_others()
        self.order("copy_behaviours")
        self.group.gather("state", (self._spaces(), capture(dict(self.behaviours), "run.behaviours")))

    def _open_others(self) -> None:
        conventions = {name: getattr(self.context, name) for name in ("agent_normalises", "early_seeds")}
        self.order("join_stage", self.index, conventions)
        self.group.gather("start", None)
        self._joined = self.main

    def _spaces(self) -> dict[str, Any]:
        return {name: {"spaces": it.agent.spaces.plain()} for name, it in self.behaviours.items()}


class _NoMetrics:
    """The leader writes them for all."""

    def write(self, *row: Any) -> None:
        pass

    write_many = write


class Follower(_Rank):
    """Its `context.folder` is `ranks/N` in the run's folder, which stays only if a part has written there."""

    _asked = False
    _received: Any = None

    def __init__(self, group: Group, config: Config, folder: Path, device: str, exits: contextlib.ExitStack) -> None:
        config = dataclasses.replace(config, selected=config.selected | {"callbacks": []})
        super().__init__(group, config, RunFolder(folder / "ranks" / str(group.rank)), device, (), exits)
        self.writer.metrics = _NoMetrics()  # type: ignore[assignment]
        exits.callback(self._remove_empty_folders)

    def open(self, index: int) -> None:
        if self._asked:
            super().open(index)

    def join_stage(self, index: int, conventions: Mapping[str, bool]) -> None:
        self.context, self._asked, self._begun = self.context.child(**conventions), True, False
        self.open(index)
        self.stage = self.main
        self.group.gather("start", None)

    def copy_behaviours(self) -> None:
        spaces, state = self.group.gather("state", None)[0]
        for name in (it for it in spaces if it not in self.behaviours):
            self.main.add_behaviour(name, Spaces.from_plain(spaces[name]["spaces"]))
        restore({name: self.behaviours[name] for name in spaces}, state, "run.behaviours")
        for behaviour in self.behaviours.values():
            if isinstance(behaviour, Replica):
                behaviour.take_own_streams()

    def receive_state(self) -> None:
        self._received = self.group.send("state", {})[0] or self._received

    def load_state(self) -> None:
        (state, spaces), self._received = self._received, None
        exact = self.load({"state": state, "policy": {"behaviours": spaces}, "notes": {}, "seconds": 0, "timers": {}})
        self.stage = self.main
        self.group.gather("exactness", exact)

    def send_state(self) -> None:
        self.group.send("state", {0: self.capture()})

    def set_progress(self, progress: Mapping[str, float]) -> None:
        for name, spent in progress.items():
            self.behaviours[name].agent.progress = spent

    def advance(self) -> None:
        if not self._begun:
            self._begun = True
            # Another machine need not have the run's folder.
            with contextlib.suppress(OSError):
                self.folder.dir.parent.mkdir(exist_ok=True)
                self.folder.dir.mkdir(exist_ok=True)
        self.main.advance()

    def add_behaviour(self, name: str, spaces: Spaces) -> Behaviour:
        if isinstance(behaviour := super().add_behaviour(name, spaces), Replica):
            behaviour.take_own_streams()
        return behaviour

    def _remove_empty_folders(self) -> None:
        with contextlib.suppress(OSError):
            self.folder.dir.rmdir()
            self.folder.dir.parent.rmdir()


def _in_memory(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {name: _in_memory(it) for name, it in tree.items()}
    if isinstance(tree, list):
        return [_in_memory(it) for it in tree]
    return tree.read() if isinstance(tree, StoredArray) else tree
