"""Jobs on this machine."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import runner
from runner import InputError, provisional, setting


class LocalLauncher(runner.Launcher):
    """Fills this machine's cores with jobs, and gives each the GPUs that have the fewest."""

    @dataclass
    class Settings(runner.Launcher.Settings):
        jobs: int | None = setting(None, "Jobs at once. By default their threads and workers fill the cores.", low=1)

    settings: Settings

    def __init__(self, settings: Settings, root: Path, processes: provisional.JobProcesses) -> None:
        super().__init__(settings, root, processes)
        self.gpus = visible_gpus()
        self.gpu_of: dict[Path, list[str]] = {}

    def admit(self, jobs: Sequence[runner.Job]) -> None:
        for device in {job.settings["device"] for job in jobs} - {"auto", "cpu"}:
            if int(device.partition(":")[2] or 0) >= len(self.gpus):
                raise InputError(f"device={device}, but torch sees {len(self.gpus)} GPUs here. Use device=cpu.")

    def slots(self, job: runner.Job) -> int:
        return self.settings.jobs or max(1, self.processes.cores // job.cpus)

    def start(self, jobs: Sequence[runner.Job]) -> int:
        for count, job in enumerate(jobs):
            if not self._has_room(job):
                return count
            device, shown = job.settings["device"], None
            if self.gpus and device in ("auto", "cuda"):
                load = Counter(gpu for gpus in self.gpu_of.values() for gpu in gpus)
                self.gpu_of[job.dir] = sorted(self.gpus, key=load.__getitem__)[: job.ranks]
                shown = ",".join(self.gpu_of[job.dir])
            elif device.startswith("cuda:"):
                self.gpu_of[job.dir] = self.gpus[int(device.removeprefix("cuda:")) :][: job.ranks]
            self.processes.start(job, shown)
        return len(jobs)

    def ended(self, seconds: float) -> Sequence[runner.Ending]:
        endings = self.processes.ended(seconds)
        for ending in endings:
            self.gpu_of.pop(ending.dir, None)
        return endings

    def stop(self) -> None:
        self.processes.stop()

    def _has_room(self, job: runner.Job) -> bool:
        running = self.processes.running.values()
        if self.settings.jobs is not None:
            return len(running) < self.settings.jobs
        return not running or sum(it.cpus for it in running) + job.cpus <= self.processes.cores


def visible_gpus() -> list[str]:
    """The GPUs that this process may use, as `CUDA_VISIBLE_DEVICES` names them."""
    import torch

    count, named = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return [it.strip() for it in named.split(",")][:count] if named else [str(index) for index in range(count)]
