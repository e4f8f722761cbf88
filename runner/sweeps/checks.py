"""Refusing a sweep before any of its jobs has started."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from runner.core.errors import InputError
from runner.parts.config import Config
from runner.sweeps.job import Job
from runner.sweeps.processes import JobProcesses

#: Seconds after which rehearsals that hang are given up. Their jobs then get their own chance.
_PATIENCE = 120


def refuse_shared_folders(jobs: Sequence[Job]) -> None:
    first: dict[Path, Job] = {}
    for job in jobs:
        if first.setdefault(job.dir, job) is not job:
            fix = (
                "Leave out run_dir, or make it differ, as in run_dir='out/${seed}'."
                if job.settings["run_dir"]
                else "They differ in nothing that decides the weights, so remove one."
            )
            raise InputError(
                f"The jobs {first[job.dir].label} and {job.label} share the folder {os.path.relpath(job.dir)}.\n{fix}"
            )


def check_folder(job: Job, config: Config) -> None:
    """For a job that is yet to be trained."""
    if config.fresh and job.folder.alive:
        raise InputError(f"{os.path.relpath(job.dir)} is being trained, so fresh=true cannot move it. Stop it first.")
    nearest = next(path for path in (job.dir, *job.dir.parents) if os.path.exists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"{nearest} is not a folder that can be written. Choose another with root=DIR")


def rehearse_all(jobs: Sequence[Job], processes: JobProcesses) -> None:
    """Build each job's env and parts in a process of its own. Some mistakes, such as an env's id, show only then.

    A crash is no mistake in the input: that job will fail alone.
    """
    waiting, labels, last = list(reversed(jobs)), {job.dir: job.label for job in jobs}, time.monotonic()
    try:
        while (waiting or processes.running) and time.monotonic() - last < _PATIENCE:
            while waiting and len(processes.running) < processes.cores:
                processes.start(waiting.pop(), rehearsal=True)
            for ending in processes.ended(0.2):
                last = time.monotonic()
                if ending.refused:
                    raise InputError(f"{ending.error}\nIn the job: {labels[ending.dir]}")
    finally:
        if processes.running:
            processes.close()
