"""One run of a sweep, as plain data that any host can take, and how its launch ended."""

import copy
import dataclasses
import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from runner.parts.config import Config
from runner.runs.finding import find_run
from runner.storage.folder import RunFolder
from runner.sweeps.code import PackedCode
from runner.sweeps.ending import Ending
from runner.sweeps.processes import JobProcesses
from runner.system.signals import PATIENCE

_OF_ONE_LAUNCH = ("fresh", "stop_after")


@dataclass(frozen=True)
class Job:
    label: str
    dir: Path
    root: Path
    #: The config, in the form that `config.yaml` holds.
    settings: dict[str, Any]
    arguments: tuple[str, ...]
    code: PackedCode
    #: Its threads and its workers.
    cpus: int = 1
    #: The command that decides how far it trains, if one does. `runner resume --all` leaves the run to that command.
    owner: str = ""
    #: Of its identity when the sweep checked it.
    hash: str = ""
    #: The processes of a distributed run that the launcher must place. Each needs a GPU of its own, if it uses any.
    ranks: int = 1
    #: Seconds that it has to come to a boundary, once it is asked to stop.
    patience: int = PATIENCE

    @classmethod
    def of(cls, config: Config, label: str) -> Self:
        found = find_run(config)
        config, folder, root = found.config, found.folder, RunFolder(config.root)
        # A trainer with workers of its own steps the env in those, so the counts are not added up.
        parts = [(it, own) for own in config.every_stage for it in own.selections() if hasattr(it.cls, "worker_count")]
        workers = max(it.cls.worker_count(it.settings, own) for it, own in parts)
        code = PackedCode.of(config)
        trainers = [(own.part("trainer"), own) for own in config.every_stage]
        plans = [it.cls.rank_plan(it.settings, own) for it, own in trainers]
        ranks = max((it.ranks for it in plans if it and not it.cluster), default=1)
        facts: dict[str, Any] = {"cpus": config.threads + workers, "hash": found.identity.hash, "ranks": ranks}
        return cls(label, folder.dir, root.dir, config.plain(), config.arguments, code, **facts)

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.dir)

    @property
    def log(self) -> Path:
        """What the job's launches wrote to standard output and error."""
        return self.dir / "output.log"

    def config(self) -> Config:
        config = dataclasses.replace(Config.from_plain(self.settings), arguments=self.arguments, in_sweep=True)
        config.owner = self.owner
        # On a host without the working folder, or with another home, relative paths would lead elsewhere.
        if RunFolder(config.root).dir != self.root:
            config.root = str(self.root)
        if config.run_dir and RunFolder(config.run_dir).dir != self.dir:
            config.run_dir = str(self.dir)
        return config

    def changed(self, values: Mapping[str, Any]) -> Self:
        """With other values at these dotted keys. If they change the run's identity, they must include `run_dir`."""
        settings = copy.deepcopy(self.settings)
        for key, value in values.items():
            *branches, leaf = key.split(".")
            functools.reduce(lambda node, name: node.setdefault(name, {}), branches, settings)[leaf] = value
        words = [f"{key}={'null' if it is None else it}" for key, it in values.items() if key not in _OF_ONE_LAUNCH]
        folder = RunFolder(values.get("run_dir", self.dir))
        return dataclasses.replace(self, settings=settings, dir=folder.dir, arguments=(*self.arguments, *words))

    def run(self, should_stop: Callable[[], bool]) -> Ending:
        """Launch it in a child of this process, on any host, and wait. It saves and stops once `should_stop()`."""
        if should_stop():
            return Ending(self.dir, "stopped")
        processes = _processes_of_this_host()
        processes.start(self, os.environ.get("CUDA_VISIBLE_DEVICES"))
        try:
            while not (endings := processes.ended(0.5)):
                if should_stop():
                    processes.stop()
        except BaseException:
            processes.close()
            raise
        return endings[0]


@functools.cache
def _processes_of_this_host() -> JobProcesses:
    """Kept, so that a launcher's worker imports torch once for all its jobs."""
    return JobProcesses()
