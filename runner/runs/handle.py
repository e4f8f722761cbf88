"""Steering a run from outside, and starting one in the background. This loads neither torch nor Hydra."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, Self

from runner.core.errors import InputError, RunError
from runner.storage.folder import RunFolder, State
from runner.storage.requests import STOP_ALL, Action, Request, leave_request, mark_stop_all
from runner.system import live_objects

#: What a background process writes over the first byte of its early output when it begins to train.
BEGUN = b"+"
#: It reads its job before the slow imports, so that the writer does not wait for them.
_BOOT = (
    "import sys; sys.path[:] = sys.argv[1:]; job = sys.stdin.buffer.read(); "
    "from runner.runs.background import main; main(job)"
)


class RunHandle(RunFolder):
    """A run that can be steered, whichever process trains it. `runner.start` and `RunHandle.find` return one.

    Each method returns once the run has obeyed. After `timeout` seconds it raises TimeoutError; the request stands.
    """

    #: Who the run's record says has stopped it.
    by = "Python"
    _process: "subprocess.Popen[bytes] | None" = None
    _early_output: IO[bytes]

    @property
    def starting(self) -> bool:
        """Whether a process that this handle started is yet to begin training."""
        if self._process is None or self._process.poll() is not None:
            return False
        return not self._has_begun()

    @property
    def state(self) -> State:
        if self.starting:
            return "running"
        return "failed" if self._refusal() else super().state

    @property
    def training(self) -> bool:
        return self.state == "running"

    def pause(self, timeout: float | None = None) -> None:
        """Save at the next boundary, and wait there."""
        self._obeyed("pause", timeout)

    def resume(self, timeout: float | None = None, accept_code: bool = False) -> None:
        """Let a paused run go on, or start a stopped, failed or dead one again in the background."""
        self.wait_for_start(timeout)
        if self.state in ("running", "paused"):
            self._obeyed("resume", timeout)
        elif self.state != "finished":
            self.restart(accept_code).wait_for_start(timeout)

    def stop(self, timeout: float | None = None) -> None:
        """Save at the next boundary, and exit. A run that has ended is left as it is."""
        self.wait_for_start(timeout)
        if self.alive:
            self.ask("stop")
        self._until(self._ended, timeout)

    def save(self, timeout: float | None = None) -> None:
        """Write a checkpoint and the policy."""
        self._obeyed("save", timeout)

    def evaluate(self, timeout: float | None = None) -> dict[str, Any]:
        """Score a live run's present policy, which does not change the run. Gives `step`, `mean` and `returns`."""
        if not self._obeyed("eval", timeout):
            raise RunError(f"{self.dir} ended before it was evaluated. Score it with runner eval.")
        verdict: dict[str, Any] = self.record["eval_on_request"]
        if "error" in verdict:
            raise RunError(f"The evaluation failed, and the run goes on: {verdict['error']}")
        return verdict

    def wait(self, timeout: float | None = None) -> Self:
        """Return when the run has finished or stopped. Raises a RunError if it failed or died."""
        self.wait_for_start(timeout)
        self._until(self._ended, timeout)
        if self.state in ("failed", "dead"):
            raise RunError(f"{self.dir} is {self.state}: {self.record['error'] or 'its process was killed.'}")
        return self

    def wait_for_start(self, timeout: float | None = None) -> Self:
        """Return when training has begun. Raises the error that kept it from beginning."""
        self._until(lambda: not self.starting, timeout)
        if refusal := self._refusal():
            self._process = None if self.exists else self._process
            raise refusal
        return self

    def ask(self, action: Action) -> Request:
        """Leave a request for a live run, and return at once."""
        if not self.alive:
            raise InputError(f"{os.path.relpath(self.dir)} is {self.state}, so it cannot {action}.")
        return leave_request(self.dir, action, self.by)

    @classmethod
    def ask_all_to_stop(cls, root: str | os.PathLike[str]) -> None:
        """Leave a stop for every live run under `root`, and return at once. A sweep there starts no more jobs."""
        for run in cls.under(root):
            if run.alive:
                leave_request(run.dir, "stop", STOP_ALL)
        mark_stop_all(Path(root).expanduser())

    def restart(self, accept_code: bool = False) -> Self:
        """Start the run again from its folder, in the background, and return at once."""
        objects = live_objects.pack(self.config)
        return self._spawn({"dir": str(self.dir), "accept_code": accept_code, "objects": objects})

    def _spawn(self, job: dict[str, Any]) -> Self:
        """The process has a session of its own, so it outlives this one and its terminal."""
        pickled = pickle.dumps(job)
        self._early_output = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._early_output.write(b" ")
        self._process = subprocess.Popen(
            [sys.executable, "-c", _BOOT, *map(os.path.abspath, sys.path)],
            stdin=subprocess.PIPE,
            stdout=self._early_output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        # The job may hold secrets, which other users could read in the process's arguments.
        assert self._process.stdin is not None
        with self._process.stdin as pipe:
            pipe.write(pickled)
        return self

    def _has_begun(self) -> bool:
        return os.pread(self._early_output.fileno(), 1, 0) == BEGUN

    def _refusal(self) -> Exception | None:
        """Why the process ended before it began to train, if it did."""
        if self._process is None or not self._process.poll() or self._has_begun():
            return None
        output = os.pread(self._early_output.fileno(), 1 << 16, 0).decode(errors="replace")
        status = self._process.returncode
        message = output.strip().removeprefix("error: ").replace("\n       ", "\n")
        return (InputError if status == 2 else RunError)(message or f"The run exited with status {status}.")

    def _obeyed(self, action: Action, timeout: float | None) -> bool:
        """False if the run ended first."""
        self.wait_for_start(timeout)
        request = self.ask(action)
        self._until(lambda: not request.waiting or not self.alive, timeout)
        obeyed = not request.waiting
        request.remove()
        return obeyed

    def _ended(self) -> bool:
        return not self.alive and (self._process is None or self._process.poll() is not None)

    def _until(self, condition: Callable[[], bool], timeout: float | None) -> None:
        start = time.monotonic()
        while not condition():
            if timeout is not None and time.monotonic() - start > timeout:
                raise TimeoutError(f"{self.dir} is still {self.state} after {timeout:g} s.")
            time.sleep(0.05)


def start(*arguments: str, **settings: Any) -> RunHandle:
    """Do what `train` does in a process of its own, and return at once. Bad input is refused here."""
    from runner.config.keywords import compose
    from runner.runs.finding import find_run

    config = compose(arguments, **settings)
    config.refuse_launcher()
    run = RunHandle(find_run(config).folder.dir)
    if run.alive:
        raise InputError(f"{run.dir} is being trained by another process. Wait for it, or stop it.")
    return run._spawn({"config": config})
