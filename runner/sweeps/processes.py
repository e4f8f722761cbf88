"""Jobs as processes on this host. A crash in one harms no other, and none outlives the process that started it."""

import contextlib
import math
import os
import signal
from pathlib import Path
from typing import Any, Protocol

from runner.core.errors import InputError
from runner.storage.archive import write_json
from runner.storage.folder import RunFolder
from runner.sweeps.ending import Ending
from runner.system.workers import Worker, WorkerLostError


def usable_cores() -> int:
    """The cores that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


class Runnable(Protocol):
    """What is read here of a `Job`, whose `run` uses this module."""

    @property
    def dir(self) -> Path: ...

    @property
    def cpus(self) -> int: ...


class JobProcesses:
    """Each job is forked from a server that has imported torch, and has run no tensor code and none of the user's."""

    def __init__(self) -> None:
        self.cores = usable_cores()
        self.running: dict[int, Runnable] = {}
        self._server: Worker | None = None
        self._greeted = False
        self._signalled: set[int] = set()
        self._rehearsing: dict[int, bool] = {}
        self._endings: list[Ending] = []

    def warm_up(self) -> None:
        """Start the server, without waiting for its imports."""
        if self._server is None:
            self._server, self._greeted = Worker("runner.sweeps.fork_server:ForkServer"), False

    def start(self, job: Runnable, gpus: str | None = None, rehearsal: bool = False) -> None:
        """`gpus` is the job's `CUDA_VISIBLE_DEVICES`. A rehearsal builds the run and writes nothing."""
        try:
            pid = self._ask("start", job, gpus, rehearsal)
            self.running[pid], self._rehearsing[pid] = job, rehearsal
        except WorkerLostError as error:
            self._endings.append(Ending(job.dir, "lost", str(error)))

    def ended(self, seconds: float) -> list[Ending]:
        """The jobs that have ended since the last call. Waits up to `seconds` for one."""
        with contextlib.suppress(WorkerLostError):
            for pid, status, error in self._ask("reap", seconds) if self.running else ():
                self._signalled.discard(pid)
                self._endings.append(_ending(self.running.pop(pid), status, error, self._rehearsing.pop(pid)))
        endings, self._endings = self._endings, []
        return endings

    def stop(self) -> None:
        """Ask each job to save and stop."""
        for pid in self.running.keys() - self._signalled:
            self._signalled.add(pid)
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGINT)

    def close(self) -> None:
        """End the server and every job at once. A later `start` makes a new server."""
        if self._server is not None:
            self._server.close(grace=0)
        self._server, self.running, self._signalled = None, {}, set()

    def _ask(self, method: str, *arguments: Any) -> Any:
        self.warm_up()
        assert self._server is not None
        try:
            if not self._greeted:
                self._greeted = True
                self._server.receive()
            self._server.send(method, *arguments)
            return self._server.receive()
        except WorkerLostError as error:
            self._endings += [Ending(job.dir, "lost", str(error)) for job in self.running.values()]
            self.close()
            raise


def _ending(job: Runnable, status: int, error: str, rehearsal: bool) -> Ending:
    # The status 0 alone proves nothing: an env may have called `os._exit`.
    folder = RunFolder(job.dir)
    state = folder.state if status == 0 and folder.exists else None
    if state == "finished":
        return Ending(job.dir, "finished")
    if status == 128 + signal.SIGTERM:
        return Ending(job.dir, "stopped", "It was stopped by SIGTERM.")
    if state == "stopped" or status == 128 + signal.SIGINT:
        return Ending(job.dir, "stopped")
    if not error:
        error = (
            f"It was killed by {signal.Signals(-status).name}." if status < 0 else f"It exited with status {status}."
        )
    if not rehearsal and status != 2:
        record_failure(folder, error)
    return Ending(job.dir, "failed", error, refused=status == 2)


def record_failure(folder: RunFolder, error: str) -> None:
    """A process that was killed cannot say so itself."""
    with contextlib.suppress(InputError, OSError):
        if folder.exists and folder.state == "dead":
            with folder.locked():
                write_json(folder.dir / "run.json", folder.record | {"status": "failed", "error": error})
