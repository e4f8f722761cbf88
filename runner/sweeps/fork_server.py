"""The process that jobs are forked from, and what a job does once it is forked.

Forking is safe here because the server only imports: it starts no thread pool, touches no GPU, and loads no user code.
It is not `multiprocessing`'s own fork server, whose children import `__main__` again, and so would repeat a script that
calls `runner.sweep` without a guard. Those children also outlive a parent that is killed.
"""

import atexit
import faulthandler
import gc
import multiprocessing.connection
import os
import signal
import sys
import tempfile
from multiprocessing.process import BaseProcess
from typing import IO, NoReturn

from runner.core.credentials import redact
from runner.core.errors import InputError
from runner.identity.hashing import identify
from runner.parts.registry import load_registry
from runner.runs.launch import launch, rehearse
from runner.sweeps.job import Job
from runner.system.failures import cause_of, report
from runner.system.signals import Control, interrupt
from runner.system.workers import die_with

_STOPPING = (signal.SIGINT, signal.SIGTERM)


class ForkServer:
    def __init__(self) -> None:
        #: For each child process, the file in which it leaves its error.
        self.children: dict[BaseProcess, IO[bytes]] = {}
        self.registry = load_registry()

    def start(self, job: Job, gpus: str | None, rehearsal: bool) -> int | None:
        self._import_built_in_parts(job)
        # A child's collector would otherwise walk, and so copy, every page that it shares with this process.
        gc.freeze()
        error_file = tempfile.TemporaryFile()  # noqa: SIM115
        arguments = (job, gpus, rehearsal, os.getpid(), error_file)
        child = multiprocessing.get_context("fork").Process(target=_run_job, args=arguments)
        # A signal that comes before the child has its handlers must wait for them.
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOPPING)
        try:
            child.start()
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPPING)
        self.children[child] = error_file
        return child.pid

    def reap(self, seconds: float) -> list[tuple[int | None, int | None, str]]:
        """Each ended child's id, exit status and error. Waits up to `seconds` for one."""
        multiprocessing.connection.wait([child.sentinel for child in self.children], seconds)
        ended = []
        for child in [it for it in self.children if not it.is_alive()]:
            with self.children.pop(child) as error_file:
                error_file.seek(0)
                ended.append((child.pid, child.exitcode, error_file.read().decode(errors="replace")))
        return ended

    def close(self) -> None:
        pass

    def _import_built_in_parts(self, job: Job) -> None:
        for key in self.registry.keys.keys() & job.settings.keys():
            node = job.settings[key]
            for name in node["name"] if key in self.registry.several else [node.get("part", node["name"])]:
                entry = self.registry.entries.get((self.registry.keys[key], name))
                if entry is not None and entry.package == "rl-runner":
                    _ = entry.cls


def _run_job(job: Job, gpus: str | None, rehearsal: bool, server: int, error_file: IO[bytes]) -> NoReturn:
    """Ends with `os._exit`, so that a thread which the env leaves behind cannot hold up the sweep."""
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
        # The user's code is still free to choose one.
        multiprocessing.set_start_method(None, force=True)
        Control.job_patience = job.patience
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
