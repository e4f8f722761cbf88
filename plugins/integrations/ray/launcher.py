"""Jobs as Ray tasks."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import runner
from runner import Ending, InputError, Job, provisional, setting

from .cluster import ADDRESS, chosen_address, connected

_PROBE_SECONDS = 180


class RayLauncher(runner.Launcher):
    """Starts a Ray here or joins a cluster. A job whose node dies resumes on another."""

    @dataclass
    class Settings(runner.Launcher.Settings):
        address: str | None = setting(None, ADDRESS)
        jobs: int = setting(1000, "Jobs that are in Ray's queue or running, at most.", low=1)
        cpus: float | None = setting(None, "CPUs for each job. By default its threads and workers.", low=0.01)
        gpus: float | None = setting(
            None, "GPUs for each job, or a share of one. By default one with device=cuda, else none.", low=0
        )
        memory_gb: float | None = setting(None, "Memory that Ray reserves for each job.", low=0.001)

    settings: Settings

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        if settings.gpus and settings.gpus > 1 and not settings.gpus.is_integer():
            raise InputError(f"launcher.gpus must be a share of one GPU or a whole number, not {settings.gpus}.")
        if getattr(config.part("trainer").settings, "placement", None) == "ray":
            raise InputError(
                "Under launcher=ray a job reserves CPUs for its workers on its own node. With trainer.placement=ray "
                "they would wait for CPUs that other jobs hold. Remove one of the two."
            )

    def __init__(self, settings: Settings, root: Path, processes: provisional.JobProcesses) -> None:
        super().__init__(settings, root, processes)
        processes.close()
        self.tasks: dict[Any, Job] = {}
        self.exits = contextlib.ExitStack()
        self.ray = self.exits.enter_context(connected(settings.address, "launcher.address", processes.cores))
        self.remote_job = self.ray.remote(max_retries=0)(run_on_node)
        self.nodes = [node for node in self.ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        self.probed = False

    def resources(self, job: Job) -> dict[str, float]:
        """What a job asks for. Unless told otherwise, it takes no more CPUs than the largest node has."""
        settings, largest = self.settings, max((node["Resources"]["CPU"] for node in self.nodes), default=job.cpus)
        gpus = job.ranks * job.settings["device"].startswith("cuda") if settings.gpus is None else settings.gpus
        memory = int((settings.memory_gb or 0) * 2**30)
        return {"CPU": settings.cpus or min(job.cpus, largest), "GPU": gpus, "memory": memory}

    def admit(self, jobs: Sequence[Job]) -> None:
        if self.probed:
            return
        self.probed = True
        self._refuse_unshared_root()
        if unplaced := next((job for job in jobs if not self._fitting(job)), None):
            wanted = self.resources(unplaced)
            message = f"No node has {wanted['CPU']:g} CPUs, {wanted['GPU']:g} GPUs and {wanted['memory'] / 2**30:g} GB"
            if chosen_address(self.settings.address) is None:
                raise InputError(f"{message} for a job. Lower launcher.cpus, launcher.gpus or launcher.memory_gb.")
            runner.tell(f"{message}. Such jobs wait until one joins the cluster.", "warning")

    def slots(self, job: Job) -> int:
        return max(1, min(self.settings.jobs, self._fitting(job)))

    def start(self, jobs: Sequence[Job]) -> int:
        taken = jobs[: self.settings.jobs - len(self.tasks)]
        for job in taken:
            cpus, gpus, memory = self.resources(job).values()
            options = self.remote_job.options(name=job.label, num_cpus=cpus, num_gpus=gpus, memory=memory or None)
            self.tasks[options.remote(job, self.stop_file, gpus > 0)] = job
        return len(taken)

    def ended(self, seconds: float) -> Sequence[Ending]:
        ready, _ = self.ray.wait(list(self.tasks), timeout=seconds)
        return [self._ending(task, self.tasks.pop(task)) for task in ready]

    def close(self) -> None:
        for task in self.tasks:
            self.ray.cancel(task, force=True)
        self.exits.close()
        super().close()

    def _ending(self, task: Any, job: Job) -> Ending:
        try:
            return self.ray.get(task)
        except self.ray.exceptions.RayTaskError as error:
            return Ending(job.dir, "failed", f"Its node could not start it: {error.cause!r}")
        except self.ray.exceptions.RayError as error:
            return Ending(job.dir, "lost", f"Ray lost its worker or its node ({type(error).__name__}).")

    def _fitting(self, job: Job) -> int:
        wanted = {name: amount for name, amount in self.resources(job).items() if amount}
        return sum(int(min(node["Resources"].get(it, 0) / wanted[it] for it in wanted)) for node in self.nodes)

    def _refuse_unshared_root(self) -> None:
        """Each node must see the new, randomly named folder that was just made under the root."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        look = self.ray.remote(num_cpus=0)(can_write)
        answers = {
            look.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(
                self.scratch
            ): f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})"
            for node in self.nodes
        }
        for answer, node in answers.items():
            try:
                shared = self.ray.get(answer, timeout=_PROBE_SECONDS)
            except self.ray.exceptions.RayError as error:
                raise InputError(f"The node {node} cannot run Runner. Is it installed there?\n{error}") from None
            if not shared:
                raise InputError(_unshared(f"The node {node}", self.root))


def can_write(folder: Path) -> bool:
    # Listing the parent makes a network file system look again.
    with contextlib.suppress(OSError):
        os.listdir(folder.parent)
    return os.access(folder, os.W_OK)


def run_on_node(job: Job, stop_file: Path, with_gpus: bool) -> Ending:
    # A node may have joined since the root was checked.
    if not can_write(stop_file.parent):
        return Ending(job.dir, "failed", _unshared("Its node", job.root))
    if not with_gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    return job.run(stop_file.exists)


def _unshared(node: str, root: Path) -> str:
    return (
        f"{node} does not share the root {root}, or cannot write to it.\nGive root=DIR on a disk that all nodes mount."
    )
