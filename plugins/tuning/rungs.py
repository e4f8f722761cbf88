"""A run that is trained and judged in pieces. It has its whole budget throughout, so schedules are not distorted."""

import math
from collections.abc import Sequence

from runner import Ending, Job, RunFolder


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


def capped(jobs: Sequence[Job]) -> int:
    """How many episodes of the runs' final evaluations were cut short."""
    return sum(job.folder.record["eval"].get("capped", 0) for job in jobs)


def cuts(jobs: Sequence[Job]) -> str:
    """What stands after their score."""
    return f" ({count} cut short)" if (count := capped(jobs)) else ""
