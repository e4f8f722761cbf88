"""A run that is trained and judged in pieces. It has its whole budget throughout, so schedules are not distorted."""

import math
import statistics
from collections.abc import Sequence

import runner
from runner import Ending, Job, RunFolder, provisional

_WINDOW = 50


def next_launch(job: Job, share: float) -> Job | None:
    """The launch that brings a run nearer to this share of its budget, or None once it is there."""
    record = job.folder.record if job.folder.exists else {}
    if record.get("status") == "finished":
        return None
    if share >= 1:
        return job
    if not record and (parent := job.settings["continue_from"]):
        record = {"steps": RunFolder.find(parent, str(job.root)).record["steps"]}
    left = math.ceil(share * job.settings["steps"]) - record.get("steps", 0)
    return None if left <= 0 and record.get("status") == "stopped" else job.changed({"stop_after": max(1, left)})


def stopped_from_outside(ending: Ending) -> bool:
    folder = RunFolder(ending.dir)
    reason = folder.record.get("stopped_by") if folder.exists else None
    return ending.status == "stopped" and not str(reason).startswith("stop_after=")


def score(jobs: Sequence[Job], share: float) -> float:
    """The mean over the runs of the final evaluation, or before that of the last training episodes. NaN if none."""
    if share >= 1:
        return statistics.fmean(final_return(job.folder) for job in jobs)
    return recent_return(jobs, share)


def recent_return(jobs: Sequence[Job], share: float) -> float:
    until = [share * job.settings["steps"] if share < 1 else math.inf for job in jobs]
    return statistics.fmean(_mean(_history(job, step)[0][-_WINDOW:]) for job, step in zip(jobs, until, strict=True))


def lessons_left(job: Job) -> int:
    return _history(job, math.inf)[1]


def capped(jobs: Sequence[Job]) -> int:
    """How many episodes of the runs' final evaluations were cut short."""
    return sum(job.folder.record["eval"].get("capped", 0) for job in jobs)


def cuts(jobs: Sequence[Job]) -> str:
    """What stands after their score."""
    return f" ({count} cut short)" if (count := capped(jobs)) else ""


def final_return(folder: RunFolder) -> float:
    if (mean := folder.record["eval"]["mean"]) is None:
        raise runner.InputError("A search compares returns, and this evaluator gives none. Use evaluator=episodes.")
    return float(mean)


def training_return(jobs: Sequence[Job]) -> float:
    """Over the whole of training. It decides between trials with one score, as on a task with a highest return."""
    mean = statistics.fmean(_mean(_history(job, math.inf)[0]) for job in jobs)
    return 0.0 if math.isnan(mean) else mean


def _history(job: Job, until: float) -> tuple[list[float], int]:
    """The training returns, and the lessons still to come. Only the last lesson's returns compare between runs."""
    lessons = job.settings.get("coach", {}).get("curriculum", {}).get("lessons") or [None]
    returns, left = [], len(lessons) - 1
    for row, _ in job.folder.metrics():
        if row["step"] <= until and row.get("stage") == "train":
            if "curriculum/lesson" in row:
                left = len(lessons) - 1 - int(row["curriculum/lesson"])
            if "episode/return" in row and not left:
                returns += [row["episode/return"]] * int(provisional.weight_of(row, "episode/return"))
    return returns, left


def _mean(values: Sequence[float]) -> float:
    return statistics.fmean(values) if values else math.nan
