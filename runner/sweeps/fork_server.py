"""The process that jobs are forked from, and what a job does once it is forked.

Forking is safe here because the server only imports: it starts no thread pool, touches no GPU, and loads no user code.
"""

import atexit
import faulthandler
import gc
import os
import signal
import sys
import tempfile
import time
from typing import IO, NoReturn

from runner.core.errors import InputError, redact
from runner.identity.hashing import identify
from runner.parts.registry import KINDS, SEVERAL, load_registry
from runner.runs.launch import launch, rehearse
from runner.sweeps.job import Job
from runner.system.failures import cause_of, report
from runner.system.signals import interrupt
from runner.system.workers import die_with

_STOPPING = (signal.SIGINT, signal.SIGTERM)


class ForkServer:
    def __init__(self) -> None:
        #: For each child, the file in which it leaves its error, and whether it only rehearses.
        self.children: dict[int, tuple[IO[bytes], bool]] = {}
        self.registry = load_registry()

    def start(self, job: Job, gpus: str | None, rehearsal: bool) -> int:
        self._import_built_in_parts(job)
        # A child's collector would otherwise walk, and so copy, every page that it shares with this process.
        gc.freeze()
        error_file, server = tempfile.TemporaryFile(), os.getpid()  # noqa: SIM115
        # A signal that comes before the child has its handlers must wait for them.
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOPPING)
        try:
            if (pid := os.fork()) == 0:
                _be_job(job, gpus, rehearsal, server, error_file)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPPING)
        self.children[pid] = (error_file, rehearsal)
        return pid

    def reap(self, seconds: float) -> list[tuple[int, int, str, bool]]:
        """Each ended child's id, exit status and error, and whether it only rehearsed."""
        deadline = time.monotonic() + seconds
        while True:
            statuses = [os.waitpid(pid, os.WNOHANG) for pid in self.children]
            if ended := [self._result(pid, status) for pid, status in statuses if pid]:
                return ended
            if time.monotonic() >= deadline:
                return []
            time.sleep(0.02)

    def close(self) -> None:
        pass

    def _result(self, pid: int, status: int) -> tuple[int, int, str, bool]:
        error_file, rehearsal = self.children.pop(pid)
        with error_file:
            error_file.seek(0)
            return pid, os.waitstatus_to_exitcode(status), error_file.read().decode(errors="replace"), rehearsal

    def _import_built_in_parts(self, job: Job) -> None:
        for key in KINDS.keys() & job.settings.keys():
            node = job.settings[key]
            for name in node["name"] if key in SEVERAL else [node.get("part", node["name"])]:
                entry = self.registry.entries.get((KINDS[key], name))
                if entry is not None and entry.package == "rl-runner":
                    _ = entry.cls


def _be_job(job: Job, gpus: str | None, rehearsal: bool, server: int, error_file: IO[bytes]) -> NoReturn:
    status = 1
    try:
        status, error = _launch(job, gpus, rehearsal, server)
        for number in _STOPPING:
            signal.signal(number, signal.SIG_IGN)
        os.write(error_file.fileno(), redact(error).encode(errors="replace"))
        atexit._run_exitfuncs()
        sys.stdout.flush()
    finally:
        os._exit(status)


def _launch(job: Job, gpus: str | None, rehearsal: bool, server: int) -> tuple[int, str]:
    try:
        die_with(server)
        for number in _STOPPING:
            signal.signal(number, interrupt)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPPING)
        _write_output_to(None if rehearsal else job)
        if gpus is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = gpus
        job.code.unpack()
        config = job.config()
        if rehearsal:
            rehearse(config)
        elif not config.run_dir and identify(config).hash != job.hash:
            raise InputError("A package or an input file of this job differs from the one that the sweep checked.")
        else:
            launch(config, folder=job.folder)
        return 0, ""
    except BaseException as error:
        return report(error), cause_of(error)


def _write_output_to(job: Job | None) -> None:
    if job is not None:
        job.dir.mkdir(parents=True, exist_ok=True)
    with open(job.log if job else os.devnull, "ab") as log:
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
    sys.stdout, sys.stderr = (open(it, "w", 1, "utf-8", "backslashreplace", closefd=False) for it in (1, 2))  # noqa: SIM115
    faulthandler.enable()
