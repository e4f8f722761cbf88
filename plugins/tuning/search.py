"""What every search method shares: its settings, its folder, and the way from sampled values to jobs."""

import contextlib
import glob
import hashlib
import json
import math
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import runner
from runner import InputError, Job, provisional, setting
from runner.provisional import Axis

from . import rates, rungs
from .conditions import MOST_CHECKED_CHOICES, Conditions, is_numeric
from .objective import RETURN, Objective
from .stored import read_search

Values = Mapping[str, Any]

MOST_TRIALS = 10_000
#: Settings that tell one search from another only if they are not as here.
_USUAL = {"metric": RETURN, "direction": "maximize", "sampler": "tpe", "pruner": "median", "when": {}}
_COLUMNS = "{:9}  {:13}  {:>8}  {:>10}  {}"


@dataclass
class TuneSettings:
    method: Literal["optuna", "asha", "pbt"] = setting("optuna", "asha and pbt run on Ray Tune.")
    trials: int = setting(20, "Trials in all; with pbt, members of the population.", low=1, high=MOST_TRIALS)
    timeout: runner.Interval | None = setting(None, "A time, such as 2h, after which the best so far wins.")
    metric: str = setting(RETURN, "What trials are scored by. A bare name, such as success, means final/NAME.")
    direction: Literal["maximize", "minimize"] = setting("maximize", "Whether a high score or a low one is good.")
    sampler: Any = setting("tpe", "Optuna's, by name. Its arguments are tune.sampler.NAME.")
    pruner: Any = setting("median", "Optuna's, by name, or none. Its arguments are tune.pruner.NAME.")
    ready: bool | None = setting(None, "Search the algorithm's ready space too. By default, if no key is searched.")
    when: dict[str, Any] = setting({}, "For a searched key, the choice of another that it needs, as KEY=VALUE.")
    seeds: int = setting(3, "Seeds that each trial is scored on. A member of a population has one.", low=1, high=100)
    rungs: int = setting(4, "Equal parts of the budget. Between them trials are pruned or replaced.", low=1, high=1000)
    confirm: int = setting(5, "New seeds on which the winner is scored again.", low=1, high=100)
    seed: int = setting(0, "The seed of the sampling.", low=0, high=2**31)
    parallel: int | None = setting(None, "Trials at once. By default enough to fill the launcher.", low=1)


class HaltedError(Exception):
    """One of the search's runs was stopped from outside, which stops the search."""


@dataclass
class Winner:
    name: str
    score: float
    jobs: Sequence[Job]
    #: The sampled values in force until each share of the budget. Only a population's winner has more than one.
    schedule: list[tuple[float, Values]] = field(default_factory=list)


@dataclass
class Result:
    """How far a trial, or a member of a population, has come."""

    number: int
    outcome: str
    values: Values
    jobs: Sequence[Job] = ()
    share: float = 0


class Search:
    """A search is a study: its runs and its own files lie in `ROOT/STUDY`."""

    def __init__(self, space: provisional.Space, settings: TuneSettings, command: str) -> None:
        self.space, self.axes, self.command, self.began = space, space.axes, command, time.monotonic()
        if "/" not in settings.metric and settings.metric not in ("step", "seconds"):
            settings = replace(settings, metric=f"final/{settings.metric}")
        self.settings = settings
        self.objective = Objective(settings.metric, 1 if settings.direction == "maximize" else -1)
        #: By number.
        self.results: dict[int, Result] = {}
        self._plain: dict[tuple[str, ...], Values] = {}
        self.conditions = Conditions(
            self.axes, settings.when, lambda key, word: _value_at(self._unsearched(word), key) is not ...
        )
        self.lowest = {axis.key: axis.choices[0] if axis.choices else axis.low for axis in self.axes}
        self.config = config = space.config(*words_of(self.conditions.active(self.lowest)))
        self._refuse_unsearchable()
        first = Job.of(config, "")
        #: What makes it this search. More trials, or other seeds for the winner, go on with it.
        self.fingerprint: dict[str, Any] = {
            "run": first.dir.parent.stem,
            "space": [vars(axis) | {"choices": list(axis.choices)} for axis in self.axes],
            "evaluator": provisional.conceal(config.part("evaluator").plain()),
            "first_seed": config.seed,
            **{key: getattr(settings, key) for key in ("method", "seeds", "rungs", "seed")},
            **({"members": settings.trials} if settings.method == "pbt" else {}),
            **{key: getattr(settings, key) for key, usual in _USUAL.items() if getattr(settings, key) != usual},
        }
        self.keeps_schedules = True
        shapes = {key: rates.with_peak(it, 1) for key, it in self.schedules(self.lowest).items()}
        stored = read_search(first.root / self._name(first, {}))
        #: The keys whose schedules this search replaces with constants, as it did when it began.
        self.flattened: list[str] = []
        if stored and not stored["keeps_schedules"]:
            self.keeps_schedules, self.flattened, shapes = False, list(shapes), {}
        self.study = self._with_same_inputs(first, self._name(first, shapes))
        self.fingerprint["schedules"] = shapes
        self.dir = first.root / self.study
        self.shares = [(rung + 1) / settings.rungs for rung in range(settings.rungs)]
        self.seeds = range(config.seed, config.seed + settings.seeds)
        first_new = config.seed + max(1000, settings.trials if settings.method == "pbt" else 0)
        self.new_seeds = range(first_new, first_new + settings.confirm)

    def _name(self, first: Job, shapes: Values) -> str:
        named_by = self.fingerprint | {"evaluator": self.config.part("evaluator").changes()}
        named_by |= {"schedules": shapes} if shapes else {}
        digest = hashlib.sha256(json.dumps(named_by, sort_keys=True).encode()).hexdigest()[:8]
        named = self.config.study != "default"
        return self.config.study if named else f"tune-{first.dir.parent.name.rpartition('-')[0]}-{digest}"

    def _with_same_inputs(self, first: Job, name: str) -> str:
        """Scores on other data, code or libraries are another search's."""
        numbered = [it.suffix[1:] for it in first.root.glob(f"{glob.escape(name)}.*")]
        numbers = sorted(int(it) for it in numbered if it.isdecimal())
        for study in (name, *(f"{name}.{it}" for it in numbers)):
            if not (changed := provisional.changed_inputs(first.root / study)):
                return study
            if self.config.study != "default":
                raise InputError(f"{changed[0]} has changed since the search {name} began. Choose another study=NAME")
        return f"{name}.{max(numbers, default=1) + 1}"

    def jobs(self, name: str, values: Values, seeds: Sequence[int]) -> list[Job]:
        values = self.settings_at(values)
        points = [(*words_of(values), f"study={self.study}", f"seed={seed}") for seed in seeds]
        label = f"{name}  {describe(values)}"
        jobs = (Job.of(config, f"{label} seed={config.seed}") for config in self.space.configs(points))
        return [replace(job, owner=self.command) for job in jobs]

    def corners(self) -> list[Job]:
        """Jobs at both ends of each interval and at each choice, to be checked before the first trial."""
        points = [self.lowest]
        for axis in self.axes:
            ends = axis.choices[:MOST_CHECKED_CHOICES] or (axis.low, axis.high)
            found = (self.lowest | self.conditions.meeting(axis.key) | {axis.key: it} for it in ends)
            points += [it for it in found if it not in points]
        return list({job.dir: job for it in points for job in self.jobs("at", it, self.seeds[:1])}.values())

    def schedules(self, values: Values) -> dict[str, runner.Schedule]:
        """The schedule that each searched number would replace. A choice, as of the agent, may bring other ones."""
        if not self.keeps_schedules:
            return {}
        values = self.conditions.active(values)
        numeric = [it.key for it in self.axes if is_numeric(it) and ".kwargs." not in it.key]
        chosen = {it.key: values[it.key] for it in self.axes if it.key in values and not is_numeric(it)}
        plain = self._unsearched(*words_of(chosen))
        return {key: found for key in numeric if (found := rates.schedule_in(_value_at(plain, key)))}

    def settings_at(self, values: Values) -> dict[str, Any]:
        """What sampled values set."""
        return rates.shaped(self.conditions.active(values), self.schedules(values))

    def start(self) -> dict[str, Any]:
        """The values that the run would have without the search, where they lie in the space."""
        plain, found = self._unsearched(), {}
        for axis in self.axes:
            value = _value_at(plain, axis.key)
            if self.keeps_schedules and is_numeric(axis) and (schedule := rates.schedule_in(value)):
                value = rates.peak(schedule)
            found[axis.key] = _within(axis, value)
        return self.conditions.active({key: value for key, value in found.items() if value is not None})

    @property
    def is_late(self) -> bool:
        limit = self.settings.timeout
        return limit is not None and time.monotonic() - self.began > limit.amount

    def report(self, name: str, result: Result) -> None:
        """Keep a result, and tell the user. Only at the end of their budget do its runs have a final score."""
        self.results[result.number], jobs, share = result, result.jobs, result.share
        training = self.objective.recent(jobs, share) if share else math.nan
        final = f"{self.objective.score(jobs, share):.4g}{rungs.cuts(jobs)}" if share >= 1 else "-"
        recent = "-" if math.isnan(training) else f"{training:.4g}"
        runner.tell(_COLUMNS.format(name, result.outcome, recent, final, describe(self.settings_at(result.values))))

    def _unsearched(self, *words: str) -> Values:
        if words not in self._plain:
            try:
                self._plain[words] = provisional.flatten(self.space.config(*words).plain())
            except InputError:
                self._plain[words] = {}
        return self._plain[words]

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Hold the search's folder, which must not hold another search."""
        shown = os.path.relpath(self.dir)
        self.dir.mkdir(parents=True, exist_ok=True)
        lock = contextlib.ExitStack()
        try:
            lock.enter_context(provisional.locked(self.dir / ".search.lock", timeout=0))
        except provisional.LockHeldError:
            raise InputError(f"Another process is running the search in {shown}. Wait for it, or stop it.") from None
        with lock:
            if (stored := read_search(self.dir)) is None:
                self.record()
            elif changed := [key for key, it in (_USUAL | stored["search"]).items() if not self._still(key, it)]:
                raise InputError(f"{shown} holds a search with another {', '.join(changed)}. Choose another study=NAME")
            yield

    def record(self, **facts: Any) -> None:
        stored = {"format": provisional.FORMAT, "keeps_schedules": self.keeps_schedules, "search": self.fingerprint}
        provisional.write_json(self.dir / "search.json", stored | facts)

    def _still(self, key: str, stored: Any) -> bool:
        """The evaluator may have gained settings since the search began. At their defaults they are no change."""
        now = (_USUAL | self.fingerprint).get(key)
        if key == "evaluator" and isinstance(now, dict) and isinstance(stored, dict):
            counted = stored.keys() | self.config.part("evaluator").changes().keys()
            now = {name: value for name, value in now.items() if name in counted}
        return bool(now == stored)

    def _refuse_unsearchable(self) -> None:
        config, settings = self.config, self.settings
        for key in ("run_dir", "stop_after", "fresh"):
            if getattr(config, key):
                raise InputError(
                    f"A search places and stops its own runs, so it takes no {key}. For a new one: study=X"
                )
        if settings.timeout and settings.timeout.unit != "seconds":
            raise InputError(f"tune.timeout={settings.timeout.plain()} needs a unit of time, as in 90s, 10min or 3h.")
        own = {"sampler": "tpe", "pruner": "median", "timeout": None} if settings.method != "optuna" else {}
        for key in (key for key, usual in own.items() if getattr(settings, key) != usual):
            raise InputError(f"tune.{key} is for tune.method=optuna, and {settings.method} has no use for it.")
        if settings.rungs > 1 and config.steps is None:
            raise InputError("Rungs divide a budget of steps. Give steps=N, or tune.rungs=1 to prune nothing.")
        if settings.method == "pbt" and min(settings.rungs, settings.trials) < 2:
            raise InputError("Population-based training needs tune.trials and tune.rungs of 2 or more.")
        if settings.method == "pbt" and (settings.parallel or settings.trials) < settings.trials:
            # Ray Tune counts the members that wait at a rung, so the others would begin only when those had finished.
            raise InputError(
                f"tune.parallel={settings.parallel} would split the population of {settings.trials}, whose members "
                "must all meet at each rung. Leave it out. To train fewer at once, raise launcher.cpus."
            )
        for axis in self.axes if settings.method == "pbt" else ():
            where, _, name = axis.key.rpartition(".")
            owner = next((it.settings for it in config.selections() if it.where == where), None)
            if axis.choices or not isinstance(getattr(owner, name, None), float | runner.Schedule):
                raise InputError(
                    f"{axis.key}: members of a population go on from each other's state, so they can differ only in "
                    "rates, such as updater.lr, each given as an interval. For other settings use tune.method=asha."
                )


def describe(values: Values) -> str:
    def short(value: Any) -> str:
        if schedule := rates.schedule_in(value):
            return str(schedule.with_levels(lambda it: float(f"{it:.3g}")).plain())
        return f"{value:.3g}" if isinstance(value, float) else re.sub(r"\\(.)", r"\1", str(value))

    return " ".join(f"{key}={short(value)}" for key, value in values.items())


def tell_columns() -> None:
    runner.tell(_COLUMNS.format("trial", "outcome", "training", "evaluation", "settings"))


def words_of(values: Values) -> list[str]:
    return [f"{key}={value}" for key, value in values.items()]


def _value_at(plain: Values, key: str) -> Any:
    """A behaviour has the run's setting unless it has its own."""
    keys = (key, f"{key}.name", re.sub(r"^behaviours\.[^.]+\.", "", key))
    return next((plain[it] for it in keys if it in plain), ...)


def _within(axis: Axis, value: Any) -> Any:
    def read(choice: str) -> Any:
        found = provisional.parse_value(axis.key, choice)
        return rates.schedule_in(found) or found

    if axis.choices:
        return next((it for it in axis.choices if read(it) == (rates.schedule_in(value) or value)), None)
    return type(axis.low)(value) if isinstance(value, int | float) and axis.low <= value <= axis.high else None
