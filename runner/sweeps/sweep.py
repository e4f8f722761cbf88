"""Seeing jobs to their ends under any launcher. The run folders are its only state, so a sweep can be killed."""

import contextlib
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import pluggy

from runner.core.errors import InputError, tell
from runner.identity.hashing import identify
from runner.parts.config import Config
from runner.runs.labels import settle_label
from runner.storage.checkpoints import list_checkpoints
from runner.storage.requests import STOP_ALL, StopMarks
from runner.sweeps import checks
from runner.sweeps.ending import Ending
from runner.sweeps.hydra_launcher import HydraLauncher
from runner.sweeps.job import Job
from runner.sweeps.launcher import Launcher
from runner.sweeps.processes import JobProcesses, record_failure
from runner.sweeps.progress import JobProgress
from runner.system.signals import Control, Interrupted
from runner.training.events import callback_manager

_TICK = 0.25
#: How often one job is started again after losing its host, with no new checkpoint in between.
_MOST_LOSSES = 3
#: Seconds that stopped jobs are given to save.
_SAVING_PATIENCE = 300


class Sweep:
    """Inside `with`, `add` jobs and `wait` for them. Leaving the block saves and stops any that still run."""

    launcher: Launcher

    def __init__(self, hydra_launcher: dict[str, Any] | None = None, line_per_job: bool = True) -> None:
        self.progress = JobProgress(line_per_job)
        #: The jobs that have not ended, wherever they are.
        self.pending: dict[Path, Job] = {}
        self._queued: list[Job] = []
        #: Jobs whose folders another process holds. They are queued if it lets go before they have finished.
        self._elsewhere: list[Job] = []
        self._started: set[Path] = set()
        self._losses: Counter[Path] = Counter()
        self._checkpoints_at_loss: dict[Path, list[Path]] = {}
        self._hydra_launcher = hydra_launcher
        self._stop_marks, self._stopped = StopMarks(), False
        #: The hooks of each callback that listens to the sweep, by its settings.
        self._callbacks: dict[str, pluggy.HookRelay] = {}
        self._processes, self._control, self._exits = JobProcesses(), Control(), contextlib.ExitStack()

    def __enter__(self) -> Self:
        self._processes.warm_up()
        self._exits.callback(self._processes.close)
        self._exits.callback(self._end_callbacks)
        return self

    def __exit__(self, *error: object) -> None:
        self._exits.close()

    @property
    def interrupted(self) -> bool:
        """Whether SIGINT or SIGTERM has come. The next `wait` raises it."""
        self._control.reached_boundary()
        return self._control.signal is not None

    @property
    def stopped(self) -> bool:
        """Whether `runner stop --all` has reached the sweep. From then on `wait` ends every job as stopped."""
        return self._stopped or self._stop_marks.asked

    def check(self, jobs: Sequence[Job]) -> None:
        """Refuse, with nothing written, jobs that cannot work. Only before any is added."""
        from runner.runs.origins import refuse_other_run

        self._watch(jobs)
        checks.refuse_shared_folders(jobs)
        missing: dict[str, Job] = {}
        for job in jobs:
            config = job.config()
            done = not config.fresh and _is_done(job, config)
            # A finished run is this job's if its folder was chosen for what it holds, and not by run_dir.
            if not config.fresh and (config.run_dir or not done):
                refuse_other_run(job.folder, config, identify(config))
            if not done:
                checks.check_folder(job, config)
                missing.setdefault(repr(job.settings | {"seed": 0, "run_dir": None}), job)
        if missing and getattr(config.part("launcher").settings, "rehearse", True):
            checks.rehearse_all(list(missing.values()), self._processes)

    def open(self, job: Job) -> Launcher:
        """The launcher. The first call makes the one that this job selects."""
        if not hasattr(self, "launcher"):
            selection = job.config().part("launcher")
            if self._hydra_launcher is not None and selection.name != "local":
                raise InputError(f"Both launcher={selection.name} and a hydra/launcher are given. Remove one.")
            cls = HydraLauncher if self._hydra_launcher else selection.cls
            self.launcher = cls(self._hydra_launcher or selection.settings, job.root, self._processes)
            self._exits.callback(self.launcher.close)
            # Only now, because a launcher's library may install handlers of its own as it starts.
            self._exits.enter_context(self._control.hearing_signals())
            self._exits.callback(self.halt)
        return self.launcher

    def add(self, jobs: Sequence[Job]) -> None:
        """Queue the jobs that are neither finished nor pending."""
        from runner.runs.launch import move_aside

        self._watch(jobs)
        new = {job.dir: job for job in jobs if job.dir not in self.pending}
        missing = {path: job for path, job in new.items() if job.settings["fresh"] or not _is_done(job)}
        if missing:
            self.open(jobs[0]).admit(list(missing.values()))
        for path, job in new.items():
            if job.settings["fresh"]:
                # Here, once: a job that is requeued or loses its host must resume, and not start afresh again.
                job = job.changed({"fresh": False})
                if job.folder.exists:
                    move_aside(job.folder)
            if job.settings["label"] is not None:
                settle_label(job.folder, job.config())
            self.announce(job)
            if path in missing:
                self._queue(job)
            else:
                self.progress.set(job, "finished")

    def announce(self, job: Job) -> None:
        """Tell the callbacks of a job. `add` does; call it for a job that is run by other means."""
        from runner.training.run import make_callback

        config = job.config()
        for selection in config.parts("callbacks"):
            if any(hasattr(selection.cls, hook) for hook in ("on_sweep_job", "on_sweep_end")):
                if (key := repr((selection.name, selection.plain()))) not in self._callbacks:
                    manager = callback_manager({selection.name: make_callback(selection)}, config.registry)
                    self._callbacks[key] = manager.hook
                self._callbacks[key].on_sweep_job(folder=job.folder, config=config)

    def wait(self) -> list[Ending]:
        """Go on until some jobs have ended, and return how. Returns nothing if none is pending."""
        endings: list[Ending] = []
        while not self.interrupted:
            if endings or not self.pending:
                return endings
            if self.stopped:
                return self._stop_all()
            endings = self._look_elsewhere()
            self._start_queued()
            self.progress.refresh()
            endings += self._take_endings()
        raise Interrupted(self._control.signal or 0)

    def halt(self) -> None:
        """Save and stop the jobs that run, start no more, and take the live table down."""
        try:
            self._stop_started()
        finally:
            self._started.clear()
            self.progress.hide()

    def _watch(self, jobs: Sequence[Job]) -> None:
        """Their studies. The groups below those can be thousands."""
        self._stop_marks.watch(job.dir.parent if job.settings["run_dir"] else job.dir.parents[1] for job in jobs)

    def _queue(self, job: Job) -> None:
        self.pending[job.dir] = job
        held = job.folder.alive
        (self._elsewhere if held else self._queued).append(job)
        self.progress.set(job, "elsewhere" if held else "queued")

    def _look_elsewhere(self) -> list[Ending]:
        endings = []
        for job in [job for job in self._elsewhere if not job.folder.alive]:
            self._elsewhere.remove(job)
            if _is_done(job):
                endings.append(self._end(Ending(job.dir, "finished")))
            else:
                self._queue(job)
        return endings

    def _start_queued(self) -> None:
        count = self.launcher.start(self._queued) if self._queued else 0
        for job in self._queued[:count]:
            self._started.add(job.dir)
            self.progress.set(job, "submitted")
        del self._queued[:count]

    def _take_endings(self) -> list[Ending]:
        if not self._started:
            time.sleep(_TICK)
            return []
        endings = []
        for ending in self.launcher.ended(_TICK):
            job = self.pending[ending.dir]
            self._started.remove(job.dir)
            if ending.status == "lost":
                checkpoints = list_checkpoints(job.folder.checkpoints)
                if self._checkpoints_at_loss.setdefault(job.dir, checkpoints) != checkpoints:
                    self._checkpoints_at_loss[job.dir], self._losses[job.dir] = checkpoints, 0
            self._losses[job.dir] += ending.status == "lost" or ending.refused
            # A refused job whose folder is held was started by another sweep in the meantime.
            again = ending.status == "lost" or (ending.refused and job.folder.alive)
            if again and self._losses[job.dir] <= _MOST_LOSSES:
                if ending.status == "lost":
                    tell(f"{job.label} will resume from its last checkpoint. {ending.error}", "warning")
                self._queue(job)
                continue
            if ending.status == "lost":
                ending = Ending(job.dir, "failed", f"It lost its host {_MOST_LOSSES + 1} times. {ending.error}")
            if ending.status == "failed":
                record_failure(job.folder, ending.error)
            endings.append(self._end(ending))
            if ending.status == "stopped" and job.folder.exists and job.folder.record.get("stopped_by") == STOP_ALL:
                self._stopped = True
        return endings

    def _stop_all(self) -> list[Ending]:
        """Jobs that are queued, here or in a cluster, or still starting, hold no folder that a request could reach."""
        endings = self._stop_started()
        self._queued, self._elsewhere, self._started = [], [], set()
        return endings + [self._end(Ending(path, "stopped")) for path in list(self.pending)]

    def _end(self, ending: Ending) -> Ending:
        self.progress.set(self.pending.pop(ending.dir), ending.status)
        return ending

    def _stop_started(self) -> list[Ending]:
        """Wait for the jobs that hold a folder. Those still in a cluster's queue have nothing to save."""
        endings: list[Ending] = []
        if not self._started:
            return endings
        self._control.reached_boundary()
        self.launcher.stop()
        began = time.monotonic()
        while self._started and (waited := time.monotonic() - began) < _SAVING_PATIENCE:
            if waited > 3 and not any(self.pending[path].folder.alive for path in self._started):
                break
            endings += self._take_endings()
            self.progress.refresh()
        for path in self._started:
            self.progress.set(self.pending[path], "stopped")
        return endings

    def _end_callbacks(self) -> None:
        for hooks in self._callbacks.values():
            hooks.on_sweep_end()


def _is_done(job: Job, config: Config | None = None) -> bool:
    from runner.runs.launch import is_done

    return job.folder.exists and is_done(job.folder, config or job.config())
