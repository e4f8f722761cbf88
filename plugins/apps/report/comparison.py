"""What the runs under a folder show: scores by task and group, and the estimates that are made from them."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import runner

from .curves import TRAINING_RETURN, Series, read_series
from .entries import Entry, grouped
from .estimates import Estimate, Sample, improvement, iqm_estimate

#: Figures show this many groups, the best. Tables show all.
MOST_DRAWN = 8
#: With more groups than this, only the best is compared with the others.
MOST_PAIRED = 6


class Scale(NamedTuple):
    """The returns on a task that count as 0 and as 1."""

    zero: float
    one: float
    source: str

    def apply(self, scores: np.ndarray) -> np.ndarray:
        return (scores - self.zero) / (self.one - self.zero) if self.one > self.zero else np.ones_like(scores)


@dataclass(frozen=True)
class Pair:
    first: str
    second: str
    tasks: list[str]
    chance: Estimate
    #: What the group that is ahead had and the other had not, such as more steps.
    advantages: list[str]

    @property
    def verdict(self) -> str:
        if math.isnan(self.chance.low):
            return "too few seeds to tell"
        if self.chance.low <= 0.5 <= self.chance.high:
            return "no detectable difference"
        given = f", given {' and '.join(self.advantages)}" if self.advantages else ""
        return f"{self.first if self.chance.value > 0.5 else self.second} is better{given}"


class Comparison:
    """Only runs with a final score count, and each seed of a group counts once on a task.

    A run that failed may have failed for its settings or by accident. So estimates leave it out, and their intervals
    also hold what they would be if it had the lowest score.
    """

    def __init__(self, entries: Sequence[Entry], metric: str, ranges: Mapping[str, tuple[float, float]]) -> None:
        self.every, self.metric = entries, metric
        self.entries = entries = [it for it in entries if not it.role]
        scored = grouped((it for it in entries if it.score is not None), lambda it: (it.task, it.group, it.seed))
        self.counted = [scored[key][0] for key in sorted(scored)]
        self.repeated = [it for same in scored.values() for it in same[1:]]
        self.cells: dict[tuple[str, str], list[Entry]] = grouped(self.counted, lambda it: (it.task, it.group))
        self.tasks = sorted({task for task, _ in self.cells})
        for task in ranges.keys() - set(self.tasks):
            hint = runner.suggest(task, self.tasks) or f" The tasks are {', '.join(self.tasks)}."
            raise runner.InputError(f"--range names {task}, and no finished run is on that task.{hint}")
        self.series = {it.path: read_series(it.folder, metric) for it in self.counted}
        broken = {(it.task, it.group, it.seed) for it in entries if it.state in ("failed", "dead")} - scored.keys()
        self.failures = Counter((task, group) for task, group, _ in broken)
        #: The lowest and the highest return that each task is known to give.
        self._seen = {task: self._scale(task) for task in self.tasks}
        given = {task: Scale(*ends, "given with --range") for task, ends in ranges.items()}
        self.scales = self._seen | given if len(self.tasks) > 1 or ranges else {}
        self.by_task = {
            cell: _iqm([self.returns(*cell)], [self.returns(*cell, with_failed=True)], [self._seen[cell[0]][:2]])
            for cell in self.cells
        }
        groups = sorted({group for _, group in self.cells})
        #: The tasks that every group has. Pooling over any others would compare groups on different ground.
        self.shared = [task for task in self.tasks if all((task, group) in self.cells for group in groups)]
        ends = [tuple(self._normalised(task, np.array(self._seen[task][:2]))) for task in self.shared]
        self.overall = {
            group: _iqm(self.pooled(group), self.pooled(group, with_failed=True), ends)
            for group in groups
            if self.shared
        }
        self.groups = sorted(groups, key=lambda it: -self.overall[it].value) if self.shared else groups
        pairs = itertools.combinations(self.groups, 2)
        wanted = [pair for pair in pairs if len(groups) <= MOST_PAIRED or pair[0] == self.groups[0]]
        #: All pairs count, also where only the best group's are shown: the scores decided which those are.
        self.comparisons = math.comb(len(groups), 2)
        self.pairs = [pair for first, second in wanted if (pair := self._pair(first, second))]

    @property
    def unit(self) -> str:
        return "normalised score" if self.scales else "return"

    def returns(self, task: str, group: str, with_failed: bool = False) -> np.ndarray:
        lowest = [np.nextafter(self._seen[task].zero, -math.inf)] * self.failures[task, group] * with_failed
        return np.array([*(entry.score for entry in self.cells[task, group]), *lowest], float)

    def capped(self, group: str, tasks: Sequence[str]) -> int:
        return sum(entry.capped for task in tasks for entry in self.cells[task, group])

    def pooled(self, group: str, with_failed: bool = False) -> Sample:
        """The group's scores on the shared tasks, normalised unless there is only one task."""
        return [self._normalised(task, self.returns(task, group, with_failed)) for task in self.shared]

    def best(self, task: str) -> Entry:
        """The run with the highest score, in the group with the highest IQM on the task."""
        cell = max((it for it in self.cells if it[0] == task), key=lambda it: self.by_task[it].value)
        return self.cells[cell][self.returns(*cell).argmax()]

    def curves(self, task: str, group: str) -> list[Series]:
        return [self.series[it.path] for it in self.cells.get((task, group), []) if len(self.series[it.path].values)]

    def finals(self, task: str, group: str, metric: str) -> list[float]:
        """The metric in each run's final evaluation, where it has it."""
        return [value for it in self.cells[task, group] if (value := it.final(metric)) is not None]

    def level(self, task: str, group: str) -> float | None:
        """For a baseline that learns nothing: the IQM of the metric in its final evaluations."""
        values = self.finals(task, group, self.metric) if self.cells[task, group][0].is_baseline else []
        return iqm_estimate([np.array(values)], [(min(values), max(values))]).value if values else None

    def drawn_from_another_env(self) -> list[str]:
        """The groups whose curves show a training env, though their task is the env that they were scored on."""
        learners = (it for it in self.counted if it.trained_elsewhere and not it.is_baseline)
        return sorted({it.group for it in learners}) if self.metric.startswith("episode/") else []

    def presets(self, group: str) -> list[str]:
        return sorted({entry.preset for entry in self.counted if entry.group == group} - {"none"})

    def _normalised(self, task: str, returns: np.ndarray) -> np.ndarray:
        return self.scales[task].apply(returns) if self.scales else returns

    def _scale(self, task: str) -> Scale:
        entries = [entry for entry in self.counted if entry.task == task]
        scores = [entry.score or 0.0 for entry in entries]
        training = [
            self.series[it.path] if self.metric == TRAINING_RETURN else read_series(it.folder, TRAINING_RETURN)
            for it in entries
            if not it.trained_elsewhere
        ]
        # From the worst run alone, a task that every run solves would have its noise stretched from 0 to 1.
        starts = [float(series.values[:10].mean()) for series in training if len(series.values)]
        if starts and (start := float(np.median(starts))) < min(scores):
            return Scale(start, max(scores), "the start of training, and the best run")
        return Scale(min(scores), max(scores), "the worst run, and the best run")

    def _pair(self, first: str, second: str) -> Pair | None:
        tasks = [task for task in self.tasks if (task, first) in self.cells and (task, second) in self.cells]
        if not tasks:
            return None

        def chance(with_failed: bool) -> Estimate:
            ours, theirs = ([self.returns(task, group, with_failed) for task in tasks] for group in (first, second))
            return improvement(ours, theirs, self.comparisons)

        found = chance(False).joined(chance(True)) if self.failures else chance(False)
        ahead, behind = (first, second) if found.value > 0.5 else (second, first)
        cells = [(self.cells[task, ahead], self.cells[task, behind]) for task in tasks]
        cells = [(ours, theirs) for ours, theirs in cells if not theirs[0].is_baseline]
        advantages = {
            # A budget is overrun by up to one rollout.
            "more steps": any(_steps(ours) > 1.1 * _steps(theirs) for ours, theirs in cells),
            "tuned settings": any(_is_tuned(ours) > _is_tuned(theirs) for ours, theirs in cells),
        }
        return Pair(first, second, tasks, found, [name for name, had in advantages.items() if had])


def _iqm(finished: Sample, with_failed: Sample, ends: Sequence[tuple[float, float]]) -> Estimate:
    estimate, none_failed = iqm_estimate(finished, ends), list(map(len, finished)) == list(map(len, with_failed))
    return estimate if none_failed else estimate.joined(iqm_estimate(with_failed, ends))


def _steps(entries: Sequence[Entry]) -> float:
    return float(np.median([entry.record["steps"] for entry in entries]))


def _is_tuned(entries: Sequence[Entry]) -> bool:
    return any(entry.preset != "none" or entry.searched for entry in entries)
