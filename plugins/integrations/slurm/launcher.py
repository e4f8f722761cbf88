"""Jobs on Slurm, through submitit."""

import contextlib
import dataclasses
import io
import itertools
import math
import os
import re
import shlex
import shutil
import sys
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import runner
from runner import Ending, InputError, Interval, Job, provisional, setting

from . import queue
from .allocation import REQUEUES_USED_UP, SlurmJob

#: Setup lines that hold a secret go by the environment. Slurm passes on `SLURM_*` even under `--export=NONE`.
_SETUP = "SLURM_RUNNER_SETUP"
#: The batch script must outlive SIGTERM while the run saves. In Slurm 22.05, srun does not inherit the CPUs.
_BEFORE_SRUN = ["trap : TERM", 'export SRUN_CPUS_PER_TASK="$SLURM_CPUS_PER_TASK"']
#: A signal that comes while Python starts would end the job as failed.
_PYTHON = shlex.join(["sh", "-c", 'trap "" TERM USR1 USR2; exec "$@"', "sh", sys.executable])
#: Refusals that fewer jobs at once may get past, and those that only need time.
_TOO_MANY = re.compile(r"Submit\w*Limit|job array|temporarily", re.IGNORECASE)
_PASSING = re.compile(r"Submit\w*Limit|temporarily|timed out|unable to contact|zero bytes", re.IGNORECASE)
#: Why Slurm may hold a job that waiting alone will never start.
_STUCK = re.compile(r"Partition(?!Down)|Invalid|BadConstraints|NeverSatisfied|PerJob|NotAllowed|Held|HoldMax")
#: Seconds between two questions to Slurm's controller, and that a shared disk may take to show a new file.
_ASK_EVERY, _DISK_LAG = 10, 90


class _Request(NamedTuple):
    """What a job asks Slurm for. The jobs of one array ask for the same."""

    nodes: int
    tasks_per_node: int
    cpus_per_task: int
    gpus_per_node: int


@dataclass
class _Submitted:
    handle: Any
    ending_file: Path
    #: When Slurm first said that it had completed.
    completed: float | None = None


class SlurmLauncher(runner.Launcher):
    """Submits job arrays. Before its time limit, or when preempted, a job saves and goes back into the queue."""

    @dataclass
    class Settings(runner.Launcher.Settings):
        jobs: int = setting(256, "Jobs that are in Slurm's queue or running, at most.", low=1)
        time: Interval = setting("1h", "The time limit of one allocation.")
        warning: Interval = setting("120s", "How long before the limit a job saves and is requeued.")
        requeues: int = setting(20, "How often a job may reach the time limit.", low=0)
        nodes: int = setting(1, "Machines for each job, which share the ranks of a distributed run.", low=1)
        cpus: int | None = setting(None, "CPUs for each job. By default its threads and workers.", low=1)
        gpus: int | None = setting(None, "GPUs on each node. By default one for each rank, with device=cuda.", low=0)
        memory_gb: float | None = setting(None, "Memory on each node. By default the cluster's.", low=0.001)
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
        self.submitted: dict[Path, _Submitted] = {}
        self.numbers = itertools.count()
        self.timeouts: Counter[Path] = Counter()
        #: The endings of jobs that Slurm would not take.
        self.refused: list[Ending] = []
        self.accepted: set[_Request] = set()
        self.largest_array, self.refusals = settings.jobs, 0
        self.next_try = self.next_question = 0.0
        self.said: set[str] = set()

    def admit(self, jobs: Sequence[Job]) -> None:
        nodes = self.settings.nodes
        if nodes > 1 and self.settings.executor == "local":
            raise InputError(f"launcher.executor=local has one machine. Leave out launcher.nodes={nodes}")
        if uneven := next((job for job in jobs if job.ranks % nodes), None):
            raise InputError(
                f"launcher.nodes={nodes} shares a run's ranks evenly, and {uneven.label} has {uneven.ranks}. "
                f"Give trainer=distributed trainer.ranks={nodes}, or a multiple."
            )

    def slots(self, job: Job) -> int:
        return self.settings.jobs

    def start(self, jobs: Sequence[Job]) -> int:
        self.processes.close()
        request, room = self._request(jobs[0]), self.settings.jobs - len(self.submitted)
        alike = list(itertools.takewhile(lambda job: self._request(job) == request, jobs))
        if not (array := alike[: min(room, self.largest_array)]) or time.monotonic() < self.next_try:
            return 0
        try:
            self._submit(array, request)
        except (self.submitit.core.utils.FailedJobError, self.submitit.core.utils.FailedSubmissionError) as error:
            said = [line for line in str(error).splitlines() if line.startswith("sbatch:")] or [str(error)]
            return self._after_refusal("\n".join(said), alike, len(array), len(alike) == len(jobs))
        self.accepted.add(request)
        self.refusals = 0
        return len(array)

    def ended(self, seconds: float) -> Sequence[Ending]:
        # A shared disk should not be asked about every job several times a second.
        time.sleep(seconds + len(self.submitted) / 100)
        # Before the files are looked for, since a job writes its file and then ends.
        entries = self._entries()
        endings, self.refused = self.refused, []
        for path, it in list(self.submitted.items()):
            if it.ending_file.exists():
                ending: Ending | None = Ending.read(it.ending_file)
            else:
                ending = None if entries is None else self._judge(path, it, entries.get(it.handle.job_id))
            if ending is not None:
                del self.submitted[path]
                endings.append(ending)
        return endings

    def close(self) -> None:
        for it in self.submitted.values():
            it.handle.cancel(check=False)
        super().close()

    def _submit(self, array: Sequence[Job], request: _Request) -> None:
        self.scratch.chmod(0o700)
        # The rest of the warning is for saving.
        patience = math.ceil(0.75 * self.settings.warning.amount)
        sealed = [provisional.Sealed(dataclasses.replace(job, patience=max(job.patience, patience))) for job in array]
        files = [self.scratch / f"{next(self.numbers)}.json" for _ in array]
        variables = {name: it for name, it in os.environ.items() if name.startswith("SLURM_RUNNER_")}
        variables[_SETUP] = "\n".join(self.settings.setup)
        # A sweep may itself be a job, whose CPUs and memory must not pass for those of the jobs that it submits.
        outer = self.submitit.helpers.clean_env() if "SLURM_JOB_ID" in os.environ else contextlib.nullcontext()
        # submitit prints each refusal, also of an array that is then split.
        quiet = contextlib.redirect_stderr(io.StringIO())
        with outer, quiet, self.submitit.core.utils.environment_variables(**variables):
            handles = self._executor(array[0], request).map_array(SlurmJob(self.stop_file), sealed, files)
        self.submitted |= {job.dir: _Submitted(it, file) for job, it, file in zip(array, handles, files, strict=True)}

    def _after_refusal(self, message: str, alike: Sequence[Job], size: int, are_all: bool) -> int:
        """The jobs in Slurm go on in any case. Returns how many of `alike`, which ask for the same, are given up."""
        if size > 1 and _TOO_MANY.search(message):
            self.largest_array = size // 2
            return 0
        passing, known = _PASSING.search(message), self._request(alike[0]) in self.accepted
        self.refusals += not passing
        if passing or self.refusals < (10 if known else 2):
            if passing or known:
                self._warn(f"Slurm refused a submission, which will be tried again.\n{message}")
                self.next_try = time.monotonic() + _ASK_EVERY
            return 0
        if are_all and not self.accepted:
            raise InputError(f"Slurm refused the jobs. Check the launcher's settings.\n{message}")
        self.refusals = 0
        self.refused += [Ending(job.dir, "failed", f"Slurm refused it.\n{message}") for job in alike]
        return len(alike)

    def _entries(self) -> dict[str, queue.Entry] | None:
        """None unless Slurm has just been asked."""
        if self.settings.executor == "local":
            handles = (it.handle for it in self.submitted.values())
            return {it.job_id: queue.Entry("FAILED" if it.done() else "RUNNING") for it in handles}
        if not self.submitted or time.monotonic() < self.next_question:
            return None
        self.next_question = time.monotonic() + _ASK_EVERY
        try:
            return queue.entries(*(f"--clusters={it}" for key, it in self.settings.sbatch.items() if key == "clusters"))
        except queue.NoAnswerError as error:
            self._warn(f"Slurm does not answer. The jobs go on, and it will be asked again.\n{error}")
            return None

    def _judge(self, path: Path, job: _Submitted, entry: queue.Entry | None) -> Ending | None:
        """For a job that has left no ending. None while it goes on."""
        # An array keeps no record of a job that is cancelled before it has started.
        state, reason = entry or queue.Entry("UNKNOWN" if job.handle.stdout() is not None else "CANCELLED")
        if state == "PENDING" and "requeued held" in reason.replace("_", " "):
            job.handle.cancel(check=False)
            return Ending(path, "lost", "Slurm could not start it on its node.")
        if state == "PENDING" and _STUCK.search(reason):
            self._warn(f"Slurm may never start some jobs, for the reason {reason}. Check the launcher's settings.")
        if state not in queue.ENDED and entry is not None:
            return None
        if state in ("COMPLETED", "UNKNOWN"):
            job.completed = job.completed or time.monotonic()
            if time.monotonic() < job.completed + _DISK_LAG:
                return None
        if state == "CANCELLED":
            return Ending(path, "stopped", "It was cancelled in Slurm.")
        self.timeouts[path] += state == "TIMEOUT"
        if self.timeouts[path] > self.settings.requeues:
            return Ending(path, "failed", REQUEUES_USED_UP)
        if state in (*queue.INTERRUPTED, "UNKNOWN"):
            return Ending(path, "lost", f"Slurm ended it as {state}.")
        output = [it for it in (job.handle.stdout() or "").splitlines() if it.strip() and not it.startswith("srun:")]
        cause = "Raise launcher.memory_gb." if state == "OUT_OF_MEMORY" else "".join(output[-1:])
        return Ending(path, "failed", f"Slurm ended it as {state}. {cause or 'It wrote nothing: is the root shared?'}")

    def _warn(self, message: str) -> None:
        if message not in self.said:
            self.said.add(message)
            runner.tell(message, "warning")

    def _request(self, job: Job) -> _Request:
        """On one node, a run starts its own ranks. On several, each rank is a task."""
        settings, ranks_per_node = self.settings, job.ranks // self.settings.nodes
        tasks = job.ranks if settings.nodes > 1 else 1
        gpus = ranks_per_node * job.settings["device"].startswith("cuda") if settings.gpus is None else settings.gpus
        return _Request(settings.nodes, tasks // settings.nodes, math.ceil((settings.cpus or job.cpus) / tasks), gpus)

    def _executor(self, job: Job, request: _Request) -> Any:
        settings = self.settings
        secret = any(provisional.redact(line) != line for line in settings.setup)
        setup = [f'eval "${_SETUP}"'] if secret else settings.setup
        shared: dict[str, Any] = {"signal_delay_s": math.ceil(settings.warning.amount), "stderr_to_stdout": True}
        shared["gpus_per_node"] = request.gpus_per_node or None
        if settings.executor == "local":
            executor = self.submitit.LocalExecutor(self.scratch, settings.requeues)
            own: dict[str, Any] = {"timeout_min": settings.time.amount / 60, "setup": setup}
        else:
            executor = self.submitit.SlurmExecutor(self.scratch, settings.requeues, python=_PYTHON)
            unasked = {"no-requeue", "no_requeue"}.isdisjoint(settings.sbatch)
            own = {
                "job_name": f"runner-{job.settings['study']}",
                "time": math.ceil(settings.time.amount / 60),
                "nodes": request.nodes,
                "ntasks_per_node": request.tasks_per_node,
                "cpus_per_task": request.cpus_per_task,
                "mem": settings.memory_gb and f"{math.ceil(settings.memory_gb * 1024)}M",
                "partition": settings.partition,
                "account": settings.account,
                "array_parallelism": settings.jobs,
                "setup": [*setup, *_BEFORE_SRUN],
                "additional_parameters": ({"requeue": True} if unasked else {}) | settings.sbatch,
            }
        executor.update_parameters(**{key: value for key, value in (shared | own).items() if value is not None})
        return executor
