"""What a search makes as high or as low as it can, read from its runs' metrics."""

import math
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import runner
from runner import InputError, Job, RunFolder, provisional

RETURN = "final/return"
_WINDOW = 50


@dataclass(frozen=True)
class Objective:
    """Each score is a mean over runs, one a seed. It is NaN if a run has logged nothing to give one."""

    metric: str = RETURN
    #: 1 if higher is better, and -1 if lower is.
    sign: int = 1

    @property
    def name(self) -> str:
        return self.metric.removeprefix("final/")

    def score(self, jobs: Sequence[Job], share: float) -> float:
        """At this share of their budget."""
        return statistics.fmean(self.final(job.folder) for job in jobs) if share >= 1 else self.recent(jobs, share)

    def final(self, run: RunFolder) -> float:
        if self.metric == RETURN:
            if (mean := run.record["eval"]["mean"]) is None:
                raise InputError("This evaluator gives no return. Use evaluator=episodes, or give tune.metric=NAME")
            return float(mean)
        if not (values := _history(run, self.metric)[0]):
            logged = sorted({key for row, _ in run.metrics() for key in row if "/" in key})
            hint = runner.suggest(self.metric, logged, "tune.metric=") or f" They log: {', '.join(logged)}"
            raise InputError(f"The search's runs do not log {self.metric}.{hint}")
        return _latest(self.metric, values)

    def recent(self, jobs: Sequence[Job], share: float) -> float:
        """As training shows it. The last training episodes stand for an evaluation that is yet to come."""
        until = [share * job.settings["steps"] if share < 1 else math.inf for job in jobs]
        histories = (_history(job.folder, self._in_training, step)[0] for job, step in zip(jobs, until, strict=True))
        return statistics.fmean(_latest(self._in_training, it) for it in histories)

    def overall(self, jobs: Sequence[Job]) -> float:
        """Over the whole of training. It decides between trials with one score, as on a task with a highest return."""
        mean = statistics.fmean(_mean(_history(job.folder, self._in_training)[0]) for job in jobs)
        return 0.0 if math.isnan(mean) else mean

    @property
    def _in_training(self) -> str:
        return re.sub(r"(^|/)final/", r"\1episode/", self.metric)


def lessons_left(job: Job) -> int:
    return _history(job.folder, "episode/return")[1]


def _history(run: RunFolder, metric: str, until: float = math.inf) -> tuple[list[float], int]:
    """A metric's values, and the lessons still to come. Only the last lesson's episodes compare between runs."""
    lessons = run.config.get("coach", {}).get("curriculum", {}).get("lessons") or [None]
    values, left, stage = list[float](), len(lessons) - 1, None
    # The evaluation at step 0 is of a policy that no setting has trained yet.
    untrained = "/eval/" in f"/{metric}"
    for row, _ in run.metrics():
        if row["step"] > until:
            continue
        if "curriculum/lesson" in row:
            left = len(lessons) - 1 - int(row["curriculum/lesson"])
        if metric in row and untrained and not row["step"]:
            untrained = False
        elif metric in row and not (left and "episode/" in metric):
            if stage != row.get("stage"):
                values, stage = [], row.get("stage")
            values += [math.nan if row[metric] is None else row[metric]] * int(provisional.weight_of(row, metric))
    return values, left


def _latest(metric: str, values: Sequence[float]) -> float:
    return _mean(values[-_WINDOW if "episode/" in metric else -1 :])


def _mean(values: Sequence[float]) -> float:
    return statistics.fmean(values) if values else math.nan
