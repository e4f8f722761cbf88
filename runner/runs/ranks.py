"""The processes of a distributed run: starting them, giving each a device, and ending them together."""

import contextlib
import dataclasses
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from runner.config.chdir import working_in
from runner.core.errors import Hushed, InputError, RunError, redact
from runner.core.streams import OwnGlobals
from runner.identity.hashing import identify
from runner.parts.config import Config
from runner.runs.rendezvous import JOINING, Meeting, Task, store_at
from runner.storage.folder import RunFolder
from runner.storage.provenance import provenance
from runner.system.failures import cause_of, traceback_of
from runner.system.group import Group
from runner.system.process_settings import limited_threads, reuse_freed_memory
from runner.system.signals import Control
from runner.system.workers import Worker, WorkerLostError
from runner.training.ranks import ORDER, Follower, rank_plan

_START, _END = "start", "end"


class Ranks:
    """A launch's ranks. Those that torchrun or srun have started meet at once, so that all hear of a refusal."""

    def __init__(self, config: Config) -> None:
        self.config, self.plan = config, rank_plan(config)
        # A sweep may itself run in a task of Slurm. A launcher says so if it has started a task for each rank.
        as_tasks = not config.in_sweep or "RUNNER_JOB_TASKS" in os.environ
        self.task = Task.of_this_process() if self.plan and as_tasks else None
        self.group: Group | None = None
        self.folder: RunFolder | None = None

    @contextlib.contextmanager
    def met(self) -> Iterator[None]:
        """Around the whole launch."""
        if task := self.task:
            assert self.plan is not None
            if task.ranks != self.plan.ranks:
                raise InputError(
                    f"{task.starter} has started {task.ranks} processes, and trainer.ranks is {self.plan.ranks}. "
                    f"Give trainer.ranks={task.ranks}"
                )
            if self.plan.cluster:
                raise InputError(f"{task.starter} has started the ranks already. Leave out trainer.placement.")
            self.group = task.join(self.plan.timeout)
        with self._ending():
            yield

    def follow(self) -> RunFolder | None:
        """If this process is not the first of those, do as that one says. Returns the run once it has ended."""
        if not (self.task and self.task.rank and self.group):
            return None
        return _follow(self.group, self.config, self.task.local_rank, own_command=True)

    @contextlib.contextmanager
    def started(self, folder: RunFolder, device: str) -> Iterator[str]:
        """Start the others, unless they are there, and have them take their devices. Gives this rank's."""
        if self.plan is None or self.plan.ranks == 1:
            yield device
            return
        with contextlib.ExitStack() as exits:
            exits.enter_context(private := tempfile.TemporaryDirectory(prefix="runner-ranks-"))
            group = self.group = self.group or self._start_others(Path(private.name), device != "cpu", exits)
            exits.enter_context(self._ending())
            group.gather(ORDER, (_START, (str(folder.dir), device)))
            device = _take_place(group, self.config, device, self.task.local_rank if self.task else 0, self.task)
            # So that a kill leaves nothing. NCCL goes on reading the store, and would wait minutes for a missing file.
            if device == "cpu":
                private.cleanup()
            yield device

    def _start_others(self, private: Path, gpus: bool, exits: contextlib.ExitStack) -> Group:
        plan, workers, store = self.plan, list[Any](), None
        assert plan is not None
        cluster = exits.enter_context(contextlib.closing(plan.cluster(gpus))) if plan.cluster else None
        if gpus and not cluster:
            os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
        for rank in range(1, plan.ranks):
            workers.append((cluster.start if cluster else Worker)(f"{__name__}:StartedRank", self.config, rank))
            exits.callback(workers[-1].close, 10.0)
        for worker in workers:
            worker.receive(JOINING)
        meeting = Meeting(plan.ranks, plan.timeout, str(private / "store"))
        if cluster:
            store = store_at(host := cluster.address())
            meeting = dataclasses.replace(meeting, file="", host=host, port=store.port)
        for worker in workers:
            worker.send("follow", meeting)
        try:
            group = meeting.join(0, store)
        except RuntimeError as error:
            raise RunError(f"The {plan.ranks} ranks did not meet: {str(error).splitlines()[0]}") from None
        group.explain = lambda: "" if cluster else _cause_of_death(workers)
        return group

    @contextlib.contextmanager
    def _ending(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            if self.group:
                self.group.close(_last_words(error))
            raise
        if self.group and not self.group.closed:
            # The run has ended as it ended, whatever has become of the others since its last checkpoint.
            with contextlib.suppress(RunError):
                self.group.gather(ORDER, (_END, (str(self.folder and self.folder.dir),)))
            self.group.close()


class StartedRank:
    """A rank in a worker."""

    def __init__(self, config: Config, rank: int) -> None:
        self.config, self.rank = config, rank

    def follow(self, meeting: Meeting) -> None:
        # A worker gives way to its parent, but the other ranks wait for this one.
        with contextlib.suppress(AttributeError, OSError):
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
        # A cluster shows each worker only its own GPU.
        _follow(meeting.join(self.rank), self.config, self.rank if meeting.file else 0, own_command=False)


def _follow(group: Group, config: Config, local_rank: int, own_command: bool) -> RunFolder:
    signals: list[int] = []
    run = None
    with contextlib.ExitStack() as exits:
        exits.enter_context(_leaving_notes_to_the_first())
        exits.enter_context(OwnGlobals(0, with_torch=True))
        exits.enter_context(limited_threads(config.threads))
        if own_command:
            exits.enter_context(_noting(signals))
        try:
            while (order := group.gather(ORDER, next(iter(signals), None))[0])[0] != _END:
                name, arguments = order
                if name != _START:
                    getattr(run, name)(*arguments)
                    continue
                folder, device = Path(arguments[0]), _take_place(group, config, arguments[1], local_rank, own_command)
                reuse_freed_memory()
                if config.chdir and own_command:
                    exits.enter_context(working_in(folder, config))
                run = Follower(group, config, folder, device, exits)
        except BaseException as error:
            group.close(_last_words(error))
            raise
        group.close()
    return RunFolder(order[1][0])


def _take_place(group: Group, config: Config, device: str, local_rank: int, own_command: Any) -> str:
    """Check that the ranks can stay equal, and give each its GPU. `device` is the first rank's."""
    launch = provenance((), "cpu", config.threads)
    facts = launch["versions"] | {"Runner's code": launch["runner_sha256"][:8], "threads": config.threads}
    facts |= {"the CPU's instructions": f"{launch['hardware']['kernels']} {torch.backends.cpu.get_cpu_capability()}"}
    if own_command:
        identity = identify(config)
        facts |= {key: repr(it) for key, it in (identity.values | identity.code).items()}
    gpu = ""
    if device != "cpu" and (count := torch.cuda.device_count()):
        device = f"cuda:{(int(device.partition(':')[2] or 0) + local_rank) % count}"
        properties = torch.cuda.get_device_properties(device)
        # Two models of GPU sum in different orders, so their weights would part.
        gpu, facts["the model of GPU"] = str(properties.uuid), properties.name
    every, gpus = zip(*group.gather("devices", (facts, gpu)), strict=True)
    if device != "cpu" and (found := len(set(filter(None, gpus)))) < group.size:
        raise InputError(
            f"Each of the {group.size} ranks needs a GPU of its own, and they have {found} between them. "
            "Lower trainer.ranks, or give device=cpu"
        )
    for rank, other in enumerate(every):
        for key in (it for it in every[0] | other if every[0].get(it) != other.get(it)):
            raise InputError(
                f"The ranks differ in {key}: rank 0 has {every[0].get(key)}, and rank {rank} has {other.get(key)}.\n"
                "Give every rank the same command, code and libraries, on the same kind of machine."
            )
    if device != "cpu":
        with torch.cuda.device(device):
            group.use_gpus()
    return device


def _last_words(error: BaseException) -> str:
    stated = isinstance(error, InputError | RunError | SystemExit | KeyboardInterrupt)
    return redact(cause_of(error) if stated else f"{cause_of(error)}\n{traceback_of(error)}")


def _cause_of_death(workers: Sequence[Worker]) -> str:
    """With its last stack, if it crashed."""
    # Its connections close a moment before it ends.
    with contextlib.suppress(subprocess.TimeoutExpired):
        workers[0].process.wait(0.5)
    for rank, worker in enumerate(workers, 1):
        if worker.process.poll() is not None:
            try:
                worker.receive()
            except WorkerLostError as error:
                return str(error).replace("A worker", f"Rank {rank}", 1)
    return ""


@contextlib.contextmanager
def _leaving_notes_to_the_first() -> Iterator[None]:
    Hushed.labels = ("", "note")
    try:
        yield
    finally:
        Hushed.labels = ()


@contextlib.contextmanager
def _noting(signals: list[int]) -> Iterator[None]:
    """The first rank needs this one to save. So a signal only asks it for a stop, and a second exits at once."""

    def note(number: int, frame: Any) -> None:
        if signals and not Control.job_patience:
            os._exit(128 + number)
        signals.append(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = [signal.signal(number, note) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
