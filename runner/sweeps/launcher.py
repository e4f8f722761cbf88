"""A launcher decides where and when the jobs of a sweep run."""

from __future__ import annotations

import functools
import shutil
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runner.core.errors import InputError
from runner.core.settings import setting
from runner.parts.base import Declared

if TYPE_CHECKING:
    from runner.sweeps.ending import Ending
    from runner.sweeps.job import Job
    from runner.sweeps.processes import JobProcesses


class Launcher(Declared):
    """A subclass implements `start` and `ended`. Elsewhere, it runs a job with `job.run(stop_file.exists)`.

    The sweep keeps the queue, skips what is done and starts lost jobs again. `processes` runs jobs on this host.
    """

    @dataclass
    class Settings:
        rehearse: bool = setting(True, "Build each job's env and parts on this machine first, to find mistakes.")

    def __init__(self, settings: Any, root: Path, processes: JobProcesses) -> None:
        self.settings, self.root, self.processes = settings, root, processes

    def admit(self, jobs: Sequence[Job]) -> None:
        """Raise an InputError if one of these jobs could never run. None of them has been started."""

    def slots(self, job: Job) -> int:
        """About how many such jobs can run at once."""
        return 1

    def start(self, jobs: Sequence[Job]) -> int:
        """Start as many of the first jobs as there is room for, and return how many."""
        raise NotImplementedError

    def ended(self, seconds: float) -> Sequence[Ending]:
        """The jobs that have ended since the last call. Wait up to `seconds` for one."""
        raise NotImplementedError

    def stop(self) -> None:
        """Ask every started job to save and stop."""
        self.stop_file.touch()

    def close(self) -> None:
        """Drop the jobs that have not ended. Called once, however the sweep ends."""
        if "scratch" in vars(self):
            shutil.rmtree(self.scratch, ignore_errors=True)

    @functools.cached_property
    def scratch(self) -> Path:
        """A folder under the root, which every host sees. It lasts as long as the sweep."""
        folder = self.root / f".sweep-{uuid.uuid4().hex[:12]}"
        try:
            folder.mkdir(parents=True)
        except OSError as error:
            raise InputError(f"{self.root} cannot be written: {error.strerror}. Choose another with root=DIR") from None
        return folder

    @property
    def stop_file(self) -> Path:
        return self.scratch / "stop"
