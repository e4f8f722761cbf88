"""What the runs under a folder show: scores by task and group, and the estimates that are made from them."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import runner

from .curves import Band, Series, band
from .entries import OF_EPISODES, Entry, grouped
from .estimates import ENOUGH_SEEDS, Estimate, Sample, improvement, iqm, iqm_estimate, profile
from .names import LEFT_OUT
from .rules import Rules
from .searches import SELECTION

#: Besides baselines and the groups that rules name, figures show so many on a task, and say how many more there are.
MOST_DRAWN = 16
#: With more groups than this, only the best is compared with the others.
MOST_PAIRED = 6
RANGE = "range of seeds"


class Scale(NamedTuple):
    """The scores on a task that count as 0 and as 1."""

    zero: float
    one: float
    source: str

    def apply(self, scores: np.ndarray) -> np.ndarray:
        return (scores - self.zero) / (self.one - self.zero) if self.one != self.zero else np.ones_like(scores)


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


class Panel(NamedTuple):
    """The curves on one task, and the level lines of its baselines, by group."""

    bands: dict[str, Band]
    levels: dict[str, float]


class Comparison:
    """Only runs with a final score count, and each seed of a group counts once on a task.

    A run that failed may have failed for its settings or by accident. So estimates leave it out, and their intervals
    also hold what they would be if it had the worst score.
    """

    def __init__(
        self, entries: Sequence[Entry], metric: str, rules: Rules, read: Callable[[Entry, str], Series], live: bool
    ) -> None:
        """The curves of a `live` one also have unfinished runs, and the trials that a search has passed over."""
        self.every, self.metric, self.rules, self._read, self.live = entries, metric, rules, read, live
        #: The metric that runs are scored by, and 1 if more of it is better or else -1.
        self.score, self.sign = rules.options.score or metric, -1 if rules.options.lower_is_better else 1
        self.entries = [it for it in entries if not it.role]
        for entry in (it for it in entries if it.score is not None):
            entry.score = self._score_of(entry)
        scored = grouped((it for it in self.entries if it.score is not None), _seat)
        self.counted = [scored[key][0] for key in sorted(scored)]
        self.repeated = [it for same in scored.values() for it in same[1:]]
        self.cells: dict[tuple[str, str], list[Entry]] = grouped(self.counted, lambda it: (it.task, it.group))
        broken = {_seat(it) for it in self.entries if it.state in ("failed", "dead")} - scored.keys()
        self.failures = Counter((task, group) for task, group, _ in broken)
        self._gather_curves()
        self.tasks = [task for task in self.panels if any(it[0] == task for it in self.cells)]
        self._estimate()
        #: As they are shown: in the order of the rules, and then by rank.
        self.listed = sorted([*self.groups, *sorted(self.members.keys() - set(self.groups))], key=self.place)
        self._panels: dict[tuple[str, str], Panel] = {}

    @property
    def measure(self) -> str:
        kind, _, name = self.score.partition("/")
        return name if kind in OF_EPISODES else self.score

    @property
    def unit(self) -> str:
        return "normalised score" if self.scales else self.measure

    @property
    def pooled_sign(self) -> int:
        """A normalised score is 1 at the better end."""
        return 1 if self.scales else self.sign

    @functools.cached_property
    def drawn(self) -> list[str]:
        """Baselines, the groups that rules name, and on each task some others: labelled ones, and then the best."""
        named = {rule.name for rule in self.rules.groups}
        kept = {it for it in self.members if it in named or self.is_baseline(it)}
        others = sorted((it for it in self.listed if it not in kept), key=lambda it: not self.members[it][0].label)
        for task in self.panels:
            kept.update([it for it in others if (task, it) in self.plotted][:MOST_DRAWN])
        return [it for it in self.listed if it in kept]

    @functools.cached_property
    def undrawn(self) -> list[str]:
        return [it for it in self.listed if it not in self.drawn]

    @functools.cached_property
    def drawn_from_another_env(self) -> list[str]:
        """The groups whose curves show a training env, though their task is the env that they were scored on."""
        learners = (it for it in self.counted if it.trained_elsewhere and not it.is_baseline)
        return sorted({it.group for it in learners}) if self.metric.startswith("episode/") else []

    @functools.cached_property
    def shading(self) -> str:
        """What the curves' bands are. The interval of a few seeds allows for unseen failures, and fills the panel."""
        counts = [len(self.curves(*it)) for it in self.plotted if it[1] in self.drawn and self.level(*it) is None]
        enough = min(filter(None, counts), default=0) >= ENOUGH_SEEDS
        return RANGE if (self.rules.options.band or ("interval" if enough else "range")) == "range" else "95% interval"

    def place(self, group: str) -> int:
        """That of its rule. Groups without one come last."""
        names = [rule.name for rule in self.rules.groups]
        return min((names.index(it.label) for it in self.members[group] if it.label in names), default=len(names))

    def is_baseline(self, group: str) -> bool:
        return all(entry.is_baseline for entry in self.members[group])

    def returns(self, task: str, group: str, with_failed: bool = False) -> np.ndarray:
        worst = [np.nextafter(self._seen[task].zero, -self.sign * math.inf)] * self.failures[task, group] * with_failed
        return np.array([*(entry.score for entry in self.cells[task, group]), *worst], float)

    def capped(self, group: str, tasks: Sequence[str]) -> int:
        return sum(entry.capped for task in tasks for entry in self.cells[task, group])

    def pooled(self, group: str, with_failed: bool = False) -> Sample:
        """The group's scores on the shared tasks, normalised unless there is only one task."""
        return [self._normalised(task, self.returns(task, group, with_failed)) for task in self.shared]

    def best(self, task: str) -> Entry:
        """The run with the best score, in the group with the best IQM on the task."""
        cell = max((it for it in self.cells if it[0] == task), key=lambda it: self.sign * self.by_task[it].value)
        return self.cells[cell][(self.sign * self.returns(*cell)).argmax()]

    def curves(self, task: str, group: str) -> dict[int, Series]:
        """By seed."""
        found = {it.seed: self.series[it.path] for it in self.plotted.get((task, group), [])}
        return {seed: it for seed, it in found.items() if len(it.values)}

    def finals(self, task: str, group: str, metric: str) -> list[float]:
        """The metric in each run's final evaluation, where it has it."""
        return [value for it in self.cells.get((task, group), ()) if (value := it.final(metric)) is not None]

    def level(self, task: str, group: str) -> float | None:
        """For a baseline that learns nothing: the IQM of the metric in its final evaluations."""
        is_level = (task, group) in self.cells and self.cells[task, group][0].is_baseline
        values = self.finals(task, group, self.metric) if is_level else []
        return iqm([np.array(values)]) if values else None

    def panel(self, task: str, axis: str) -> Panel:
        if (task, axis) not in self._panels:
            levels = {group: it for group in self.drawn if (it := self.level(task, group)) is not None}
            curves = {it: list(self.curves(task, it).values()) for it in self.drawn if it not in levels}
            smooth, as_range = self.rules.options.smooth, self.shading == RANGE
            bands = {group: band(it, axis, smooth, as_range) for group, it in curves.items() if it}
            self._panels[task, axis] = Panel(bands, levels)
        return self._panels[task, axis]

    def profiles(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Rising thresholds, and for each group the share of runs that are as good as each, with its interval."""
        groups, sign = [it for it in self.drawn if it in self.overall], self.pooled_sign
        scores = np.concatenate([stratum for group in groups for stratum in self.pooled(group)])
        low, high = scores.min(), scores.max()
        margin = 0.04 * (high - low or 1)
        thresholds, found = np.unique([low - margin, *scores, high + margin]), {}
        for group in groups:
            own, worst = (
                profile([sign * it for it in self.pooled(group, failed)], sign * thresholds) for failed in (False, True)
            )
            found[group] = np.array([own[0], np.minimum(own[1], worst[1]), own[2]])
        return thresholds, found

    def presets(self, group: str) -> list[str]:
        return sorted({entry.preset for entry in self.members[group]} - {"none"})

    def metrics(self) -> list[str]:
        """Every metric that some run has."""
        return sorted({key for it in self.every if it.role != LEFT_OUT for key in self._read(it, self.metric).metrics})

    def _score_of(self, entry: Entry) -> float | None:
        if (final := entry.final(self.score)) is not None:
            return final if math.isfinite(final) else None
        return series.last if len((series := self._read(entry, self.score)).values) else None

    def _gather_curves(self) -> None:
        seats = {_seat(it): it for it in self.counted}
        for entry in self.every if self.live else ():
            if not entry.role or (entry.role == SELECTION and (entry.task, entry.group) not in self.cells):
                seats.setdefault(_seat(entry), entry)
        #: The runs that have a curve, by task and group, and by group alone.
        self.plotted: dict[tuple[str, str], list[Entry]] = grouped(seats.values(), lambda it: (it.task, it.group))
        self.members: dict[str, list[Entry]] = grouped(seats.values(), lambda it: it.group)
        self.series = {it.path: self._read(it, self.metric) for it in seats.values()}
        tasks = {task for task, _ in self.plotted}
        named = [rule.name for rule in self.rules.tasks if rule.name in tasks]
        self.panels = [*named, *sorted(tasks - set(named))]

    def _estimate(self) -> None:
        ranges = self.rules.ranges
        for task in ranges.keys() - set(self.tasks) if self.tasks else ():
            hint = runner.suggest(task, self.tasks) or f" The tasks are {', '.join(self.tasks)}."
            raise runner.InputError(f"A range is given for {task}, and no finished run is on that task.{hint}")
        #: The worst and the best score that each task is known to give.
        self._seen = {task: self._scale(task) for task in self.tasks}
        given = {
            task: Scale(ends[self.sign < 0], ends[self.sign > 0], "given with --range") for task, ends in ranges.items()
        }
        self.scales = self._seen | given if len(self.tasks) > 1 or ranges else {}
        self.by_task = {
            cell: self._iqm(cell[1], [self.returns(*cell)], [self.returns(*cell, True)], [self._seen[cell[0]][:2]])
            for cell in self.cells
        }
        groups = sorted({group for _, group in self.cells})
        #: The tasks that every group has. Pooling over any others would compare groups on different ground.
        self.shared = [task for task in self.tasks if all((task, group) in self.cells for group in groups)]
        ends = [tuple(self._normalised(task, np.array(self._seen[task][:2]))) for task in self.shared]
        self.overall = {
            group: self._iqm(group, self.pooled(group), self.pooled(group, with_failed=True), ends)
            for group in groups
            if self.shared
        }
        #: By rank. Without a shared task, that is by the mean of each group's normalised IQMs.
        self.groups = sorted(groups, key=lambda it: -self.pooled_sign * self._standing(it))
        pairs = itertools.combinations(self.groups, 2)
        wanted = [pair for pair in pairs if len(groups) <= MOST_PAIRED or pair[0] == self.groups[0]]
        #: All pairs count, also where only the best group's are shown: the scores decided which those are.
        #: A group of one seed is never tested.
        self.comparisons = max(math.comb(len({group for (_, group), it in self.cells.items() if it[1:]}), 2), 1)
        self.pairs = [pair for first, second in wanted if (pair := self._pair(first, second))]

    def _iqm(self, group: str, finished: Sample, with_failed: Sample, ends: Sequence[tuple[float, float]]) -> Estimate:
        # A baseline is the same policy on every seed, so no seed of it can learn or fail to.
        ends = [] if self.is_baseline(group) else [(min(it), max(it)) for it in ends]
        estimate, none_failed = iqm_estimate(finished, ends), list(map(len, finished)) == list(map(len, with_failed))
        return estimate if none_failed else estimate.joined(iqm_estimate(with_failed, ends))

    def _standing(self, group: str) -> float:
        if self.shared:
            return self.overall[group].value
        own = [task for task in self.tasks if (task, group) in self.cells]
        return float(np.mean([self._normalised(task, np.array(self.by_task[task, group].value)) for task in own]))

    def _normalised(self, task: str, returns: np.ndarray) -> np.ndarray:
        return self.scales[task].apply(returns) if self.scales else returns

    def _scale(self, task: str) -> Scale:
        entries = [entry for entry in self.counted if entry.task == task]
        worst, *_, best = sorted([entry.score or 0.0 for entry in entries] * 2, reverse=self.sign < 0)
        key = self.score if self.measure == self.score else f"episode/{self.measure}"
        training = [self._read(it, key) for it in entries if not it.trained_elsewhere]
        # From the worst run alone, a task that every run solves would have its noise stretched from 0 to 1.
        starts = [float(series.values[:10].mean()) for series in training if len(series.values)]
        if starts and self.sign * (start := float(np.median(starts))) < self.sign * worst:
            return Scale(start, best, "the start of training, and the best run")
        return Scale(worst, best, "the worst run, and the best run")

    def _pair(self, first: str, second: str) -> Pair | None:
        tasks = [task for task in self.tasks if (task, first) in self.cells and (task, second) in self.cells]
        if not tasks:
            return None

        def chance(with_failed: bool) -> Estimate:
            ours, theirs = (
                [self.sign * self.returns(task, it, with_failed) for task in tasks] for it in (first, second)
            )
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


def _seat(entry: Entry) -> tuple[str, str, int]:
    return entry.task, entry.group, entry.seed


def _steps(entries: Sequence[Entry]) -> float:
    return float(np.median([entry.record["steps"] for entry in entries]))


def _is_tuned(entries: Sequence[Entry]) -> bool:
    return any(entry.preset != "none" or entry.searched for entry in entries)
