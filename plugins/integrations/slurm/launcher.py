"""Jobs on Slurm, through submitit."""

import itertools
import math
import shutil
import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import runner
from runner import Ending, InputError, Interval, Job, provisional, setting

#: Slurm's states in which the job was not at fault, and those that submitit wrongly takes for an end.
_LOST = ("NODE_FAIL", "BOOT_FAIL", "TIMEOUT")
_GOING_ON = ("SUSPENDED", "CONFIGURING", "RESIZING", "SIGNALING", "STAGE_OUT", "REQUEUE_HOLD", "REQUEUE_FED")
#: Setup lines that hold a secret go by the environment. Slurm passes on `SLURM_*` even under `--export=NONE`.
_SETUP = "SLURM_RUNNER_SETUP"


class SlurmLauncher(runner.Launcher):
    """Submits job arrays. Before its time limit, or when preempted, a job saves and goes back into the queue."""

    @dataclass
    class Settings(runner.Launcher.Settings):
        jobs: int = setting(256, "Jobs that are in Slurm's queue or running, at most.", low=1)
        time: Interval = setting("1h", "The time limit of one allocation.")
        warning: Interval = setting("120s", "How long before the limit a job saves and is requeued.")
        requeues: int = setting(20, "How often a job may reach the time limit.", low=0)
        cpus: int | None = setting(None, "CPUs for each job. By default its threads and workers.", low=1)
        gpus: int | None = setting(None, "GPUs for each job. By default one with device=cuda, else none.", low=0)
        memory_gb: float | None = setting(None, "Memory for each job. By default the cluster's.", low=0.001)
        partition: str | None = setting(None, "The partition.")
        account: str | None = setting(None, "The account.")
        setup: list[str] = setting([], "Shell lines that run before each job, such as 'module load cuda'.")
        sbatch: dict[str, Any] = setting({}, "Further options of sbatch, such as {qos: long}.")
        executor: Literal["slurm", "local"] = setting("slurm", "local tries it all on this machine, without Slurm.")

    settings: Settings

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        for name in ("time", "warning"):
            if getattr(settings, name).unit != "seconds":
                raise InputError(f"launcher.{name} must be clock time, such as 90s, 30min or 12h.")
        if settings.warning.amount >= settings.time.amount:
            raise InputError("launcher.warning must be shorter than launcher.time, or no job would ever train.")
        for option, value in settings.sbatch.items():
            if provisional.redact(str(value)) != str(value):
                raise InputError(
                    f"launcher.sbatch.{option} holds a secret, which would be written into the job's script.\n"
                    "Set it in the environment, which the jobs inherit, or export it in launcher.setup."
                )

    def __init__(self, settings: Settings, root: Path, processes: provisional.JobProcesses) -> None:
        super().__init__(settings, root, processes)
        self.submitit = runner.require("submitit", "slurm")
        if settings.executor == "slurm" and not (shutil.which("sbatch") and shutil.which("srun")):
            raise InputError(
                "launcher=slurm needs sbatch and srun, which this machine lacks.\n"
                "Run it on the cluster's login node, or try it here with launcher.executor=local"
            )
        self.submitted: dict[Path, tuple[Any, Path]] = {}
        self.numbers = itertools.count()

    def slots(self, job: Job) -> int:
        return self.settings.jobs

    def start(self, jobs: Sequence[Job]) -> int:
        self.processes.close()
        # The jobs of one array ask for the same resources.
        room = jobs[: self.settings.jobs - len(self.submitted)]
        array = list(itertools.takewhile(lambda job: self._resources(job) == self._resources(jobs[0]), room))
        if array:
            self.scratch.chmod(0o700)
            sealed = [provisional.Sealed(job) for job in array]
            variables = {_SETUP: "\n".join(self.settings.setup)}
            files = [self.scratch / f"{next(self.numbers)}.json" for _ in array]
            try:
                with self.submitit.core.utils.environment_variables(**variables):
                    handles = self._executor(array[0]).map_array(SlurmJob(self.stop_file), sealed, files)
            except self.submitit.core.utils.FailedJobError as error:
                raise InputError(f"Slurm refused the jobs. Check the launcher's settings.\n{error}") from None
            self.submitted |= {job.dir: (it, file) for job, it, file in zip(array, handles, files, strict=True)}
        return len(array)

    def ended(self, seconds: float) -> Sequence[Ending]:
        # A shared disk should not be asked about every job several times a second.
        time.sleep(seconds + len(self.submitted) / 100)
        over = [path for path, (it, _) in self.submitted.items() if it.done() and it.state not in _GOING_ON]
        return [_ending(path, *self.submitted.pop(path)) for path in over]

    def close(self) -> None:
        for handle, _ in self.submitted.values():
            handle.cancel(check=False)
        super().close()

    def _resources(self, job: Job) -> tuple[int, int]:
        gpus = int(job.settings["device"].startswith("cuda")) if self.settings.gpus is None else self.settings.gpus
        return self.settings.cpus or job.cpus, gpus

    def _executor(self, job: Job) -> Any:
        settings, (cpus, gpus) = self.settings, self._resources(job)
        shared: dict[str, Any] = {"signal_delay_s": math.ceil(settings.warning.amount), "stderr_to_stdout": True}
        secret = any(provisional.redact(line) != line for line in settings.setup)
        shared |= {"setup": [f'eval "${_SETUP}"'] if secret else settings.setup, "gpus_per_node": gpus or None}
        if settings.executor == "local":
            executor = self.submitit.LocalExecutor(self.scratch, settings.requeues)
            own: dict[str, Any] = {"timeout_min": settings.time.amount / 60}
        else:
            executor = self.submitit.SlurmExecutor(self.scratch, settings.requeues)
            own = {
                "job_name": f"runner-{job.settings['study']}",
                "time": math.ceil(settings.time.amount / 60),
                "cpus_per_task": cpus,
                "mem": settings.memory_gb and f"{math.ceil(settings.memory_gb * 1024)}M",
                "partition": settings.partition,
                "account": settings.account,
                "array_parallelism": settings.jobs,
                "additional_parameters": settings.sbatch,
            }
        executor.update_parameters(**{key: value for key, value in (shared | own).items() if value is not None})
        return executor


class SlurmJob:
    """What runs in the allocation. It holds back submitit's requeue until the run has saved."""

    def __init__(self, stop_file: Path) -> None:
        self.stop_file = stop_file

    def __call__(self, job: provisional.Sealed[Job], ending_file: Path) -> None:
        import submitit

        number, heard = submitit.JobEnvironment._usr_sig(), list[int]()
        requeue: Any = signal.signal(number, lambda *_: heard.append(number))
        # Slurm warns every process of the job, and the signal would kill them. Children inherit the block.
        signal.pthread_sigmask(signal.SIG_BLOCK, [number])
        ending = job.open().run(lambda: bool(heard) or number in signal.sigpending() or self.stop_file.exists())
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        if heard and ending.status == "stopped" and not self.stop_file.exists():
            try:
                requeue(number, None)
            except submitit.core.utils.UncompletedJobError:
                fix = "Run the command again to go on, or raise launcher.time."
                ending = Ending(
                    ending.dir, "failed", f"It saved at the time limit, with launcher.requeues used up. {fix}"
                )
        ending.write(ending_file)

    def checkpoint(self, job: provisional.Sealed[Job], ending_file: Path) -> Any:
        """What submitit requeues. The run folder holds all the state."""
        import submitit

        return submitit.helpers.DelayedSubmission(self, job, ending_file)


def _ending(folder: Path, handle: Any, file: Path) -> Ending:
    if file.exists():
        return Ending.read(file)
    state = handle.state
    if state.startswith("CANCELLED"):
        return Ending(folder, "stopped")
    if state in _LOST:
        return Ending(folder, "lost", f"Slurm ended it as {state}.")
    output = (handle.stdout() or "").strip().rpartition("\n")[2]
    return Ending(folder, "failed", f"Slurm ended it as {state}. {output or 'It wrote nothing: is the root shared?'}")
