"""`runner -m`: every combination of the values given, and nothing that is already done."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from runner.config.space import Space
from runner.core.errors import RunError, tell
from runner.storage.folder import RunFolder
from runner.sweeps.ending import Ending
from runner.sweeps.job import Job
from runner.sweeps.sweep import Sweep

_MOST_LISTED = 100


def run_grid(words: Sequence[str], folders: Sequence[Path] = ()) -> list[RunFolder]:
    space = Space(words, folders)
    points = space.grid()
    failures: list[Ending] = []
    with Sweep(space.stock_launcher) as sweep:
        tell(f"Checking {_jobs(len(points))}")
        pairs = zip(space.configs(points), points, strict=True)
        jobs = [Job.of(config, " ".join(point) or f"seed={config.seed}") for config, point in pairs]
        sweep.check(jobs)
        sweep.add(jobs)
        if sweep.pending:
            tell(_plan(jobs, list(sweep.pending.values())))
        try:
            while sweep.pending:
                failures += [ending for ending in sweep.wait() if ending.status == "failed"]
        finally:
            sweep.halt()
            tell(sweep.progress.summary())
            tell(_next_steps(jobs, all(row.state == "finished" for row in sweep.progress.rows.values())))
    if failures:
        raise RunError(describe_failures(failures, jobs))
    return [job.folder for job in jobs]


def describe_failures(failures: Sequence[Ending], jobs: Sequence[Job]) -> str:
    by_dir = {job.dir: job for job in jobs}
    lines = [f"{len(failures):,} of {_jobs(len(jobs))} failed."]
    for ending in failures[:_MOST_LISTED]:
        job = by_dir[ending.dir]
        lines += [job.label, *(f"  {line}" for line in ending.error.splitlines()[:3])]
        lines += [f"  See {os.path.relpath(job.log)}"] if job.log.exists() else []
    return "\n".join(lines + (["For the rest: runner status"] if len(failures) > _MOST_LISTED else []))


def _plan(jobs: Sequence[Job], pending: Sequence[Job]) -> str:
    held = sum(job.folder.alive for job in pending)
    begun = sum(job.folder.exists for job in pending) - held
    counts = {
        "already finished": len(jobs) - len(pending),
        "held by another process": held,
        "to resume": begun,
        "to start": len(pending) - begun - held,
    }
    return f"{_jobs(len(jobs))}: " + ", ".join(f"{count:,} {what}" for what, count in counts.items() if count > 0)


def _next_steps(jobs: Sequence[Job], complete: bool) -> str:
    if complete:
        return f"  report  runner report {shlex.quote(os.path.relpath(os.path.commonpath([job.dir for job in jobs])))}"
    return f"  resume  run the same command{' without fresh=true' if jobs[0].settings['fresh'] else ''}"


def _jobs(count: int) -> str:
    return f"{count:,} job{'s' * (count != 1)}"
