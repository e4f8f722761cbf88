"""A `hydra/launcher` plugin, such as joblib, as one of Runner's launchers."""

import functools
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from hydra import compose, initialize
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.experimental.callback import Callback
from hydra.types import HydraContext
from omegaconf import open_dict

from runner.core.errors import InputError, RunError
from runner.sweeps.ending import Ending
from runner.sweeps.job import Job
from runner.sweeps.launcher import Launcher
from runner.sweeps.processes import JobProcesses
from runner.sweeps.sealing import Sealed, export_key
from runner.system.workers import Worker, die_with

_QUIET = ("hydra/hydra_logging=disabled", "hydra/job_logging=disabled", "hydra.output_subdir=null")


class HydraLauncher(Launcher):
    """Hydra's launchers block until a whole batch is done, so each job leaves its ending in a file."""

    def __init__(self, settings: dict[str, Any], root: Path, processes: JobProcesses) -> None:
        super().__init__(settings, root, processes)
        # Other launchers keep jobs in memory, and their hosts may not inherit the key.
        self.seals = "submitit" in settings["_target_"].lower()
        if self.seals:
            export_key()
        self.worker = Worker(f"{__name__}:PluginProcess", settings, self.scratch)
        self.worker.receive()
        self.batch: threading.Thread | None = None
        self.fault = "Hydra's launcher returned without running it."
        self.started: dict[int, Job] = {}
        self.count = 0

    def slots(self, job: Job) -> int:
        return self.processes.cores

    def start(self, jobs: Sequence[Job]) -> int:
        if self.started or (self.batch is not None and self.batch.is_alive()):
            return 0
        self.processes.close()
        self.started = dict(enumerate(jobs, self.count))
        self.count += len(jobs)
        handed = {number: Sealed(job) if self.seals else job for number, job in self.started.items()}
        task = functools.partial(_run, handed, self.stop_file, self.worker.process.pid)
        self.worker.send("launch", task, list(self.started))
        self.batch = threading.Thread(target=self._await_batch, daemon=True)
        self.batch.start()
        return len(jobs)

    def ended(self, seconds: float) -> Sequence[Ending]:
        time.sleep(seconds)
        over, endings = self.batch is None or not self.batch.is_alive(), []
        for file in self.scratch.glob("[0-9]*.json"):
            del self.started[int(file.stem)]
            endings.append(Ending.read(file))
            file.unlink()
        while over and self.started:
            endings.append(Ending(self.started.popitem()[1].dir, "failed", self.fault))
        return endings

    def close(self) -> None:
        self.worker.close(grace=0)
        super().close()

    def _await_batch(self) -> None:
        try:
            self.worker.receive()
        except (InputError, RunError, ValueError) as error:
            self.fault = f"Hydra's launcher failed: {str(error).splitlines()[-1]}"


class PluginProcess:
    """Hands numbered tasks to the plugin. That sets Hydra's global state, so it gets a process of its own."""

    def __init__(self, node: dict[str, Any], scratch: Path) -> None:
        """`node` is the composed `hydra.launcher`. Hydra's own output goes under `scratch`."""
        initialize(version_base="1.3", job_name="runner")
        self.config = compose(overrides=list(_QUIET), return_hydra_config=True)
        with open_dict(self.config):
            self.config.hydra.launcher, self.config.hydra.sweep.dir = node, str(scratch)
        self.config.hydra.overrides.hydra.append("hydra.sweep.dir='{}'".format(str(scratch).replace("'", r"\'")))

    def launch(self, task: Callable[[int], None], numbers: Sequence[int]) -> None:
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=HydraContext(GlobalHydra.instance().config_loader(), cast(Any, Callback())),
            task_function=lambda config: task(config.number),
            config=self.config,
        )
        for result in launcher.launch([[f"+number={number}"] for number in numbers], numbers[0]):
            # Reading it raises what the task raised.
            _ = result.return_value

    def close(self) -> None:
        pass


def _run(jobs: Mapping[int, Job | Sealed[Job]], stop_file: Path, launching_process: int, number: int) -> None:
    if os.getppid() == launching_process:
        _die_with(launching_process)
    job = jobs[number]
    (job.open() if isinstance(job, Sealed) else job).run(stop_file.exists).write(stop_file.with_name(f"{number}.json"))


_die_with = functools.cache(die_with)
