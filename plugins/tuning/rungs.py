"""A run that is trained and judged in pieces. It has its whole budget throughout, so schedules are not distorted."""

import math
import statistics
from collections.abc import Sequence

import runner
from runner import Ending, Job, RunFolder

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
    return statistics.fmean(_mean(_returns(job.folder, share * job.settings["steps"])[-_WINDOW:]) for job in jobs)


def final_return(folder: RunFolder) -> float:
    if (mean := folder.record["eval"]["mean"]) is None:
        raise runner.InputError("A search compares returns, and this evaluator gives none. Use evaluator=episodes.")
    return float(mean)


def training_return(jobs: Sequence[Job]) -> float:
    """Over the whole of training. It decides between trials with one score, as on a task with a highest return."""
    mean = statistics.fmean(_mean(_returns(job.folder, math.inf)) for job in jobs)
    return 0.0 if math.isnan(mean) else mean


def _returns(folder: RunFolder, until: float) -> list[float]:
    rows = (row for row, _ in folder.metrics() if row["step"] <= until and row.get("stage") == "train")
    return [row["episode/return"] for row in rows if "episode/return" in row]


def _mean(values: Sequence[float]) -> float:
    return statistics.fmean(values) if values else math.nan
