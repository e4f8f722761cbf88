"""`runner -m`: every combination of the values given, and nothing that is already done."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from runner.config.space import Space
from runner.core.errors import RunError, tell
from runner.storage.folder import RunFolder
from runner.sweeps.checks import refuse_shared_folders
from runner.sweeps.ending import Ending
from runner.sweeps.hydra_sweeper import search
from runner.sweeps.job import Job
from runner.sweeps.sweep import Sweep

_MOST_LISTED = 100


def run_grid(words: Sequence[str], multirun: bool = True) -> list[RunFolder]:
    space = Space(words, multirun=multirun)
    if space.has_sweeper:
        return _run_sweeper(space)
    points = space.grid()
    failures: list[Ending] = []
    with Sweep(space.hydra_launcher) as sweep:
        tell(f"Checking {_jobs(len(points))}")
        pairs = zip(space.configs(points), points, strict=True)
        jobs = [Job.of(config, " ".join(point) or f"seed={config.seed}") for config, point in pairs]
        sweep.check(jobs)
        sweep.add(jobs)
        if sweep.pending:
            tell(_plan(jobs, list(sweep.pending.values())))
        try:
            while sweep.pending:
                failures += [ending for ending in sweep.wait() if ending.status == "failed" or ending.error]
        finally:
            sweep.halt()
            tell(sweep.progress.summary())
            tell(_next_steps(jobs, all(row.state == "finished" for row in sweep.progress.rows.values())))
    if failures:
        raise RunError(describe_failures(failures, jobs))
    return [job.folder for job in jobs]


def _run_sweeper(space: Space) -> list[RunFolder]:
    """A `hydra/sweeper` plugin chooses the jobs, batch by batch. Each job's score is its mean return in evaluation."""
    jobs: dict[Path, Job] = {}
    scores: dict[Path, float | Exception] = {}

    def score(points: Sequence[Sequence[str]], number: int) -> list[float | Exception]:
        pairs = zip(space.configs(points, number), points, strict=True)
        batch = [Job.of(config, " ".join(point)) for config, point in pairs]
        # A point that is proposed again is not trained again. Two points in one folder are refused.
        new = list({(job.dir, job.hash, job.settings["seed"]): job for job in (*batch, *jobs.values())}.values())
        refuse_shared_folders(new)
        new = [job for job in new if job.dir not in jobs]
        sweep.check(new)
        sweep.add(new)
        jobs.update({job.dir: job for job in new})
        while sweep.pending:
            for ending in sweep.wait():
                if ending.status == "stopped":
                    raise RunError("A run was stopped, and the sweeper with it.")
                if ending.status == "failed":
                    scores[ending.dir] = RunError(describe_failures([ending], list(jobs.values())))
        for job in (job for job in new if job.dir not in scores):
            mean = (job.folder.record["eval"] or {}).get("mean")
            scores[job.dir] = RunError(f"{job.label} has no mean return to be scored by.") if mean is None else mean
        return [scores[job.dir] for job in batch]

    with Sweep(space.hydra_launcher) as sweep:
        try:
            search(space, score)
        finally:
            sweep.halt()
    tell(sweep.progress.summary())
    if means := {path: it for path, it in scores.items() if not isinstance(it, Exception)}:
        best = max(means, key=means.__getitem__)
        tell(f"  highest return {means[best]:.4g}: {jobs[best].label}\n{_next_steps(list(jobs.values()), True)}")
    return [job.folder for job in jobs.values()]


def describe_failures(failures: Sequence[Ending], jobs: Sequence[Job]) -> str:
    by_dir = {job.dir: job for job in jobs}
    how = "failed" if all(it.status == "failed" for it in failures) else "did not finish"
    lines = [f"{len(failures):,} of {_jobs(len(jobs))} {how}."]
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
    timed = "".join(f" with {word}" for word in jobs[0].arguments if word.startswith("--now="))
    return f"  resume  run the same command{timed}{' without fresh=true' if jobs[0].settings['fresh'] else ''}"


def _jobs(count: int) -> str:
    return f"{count:,} job{'s' * (count != 1)}"
