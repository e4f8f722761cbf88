"""Several curricula side by side, each with its own parameters and its own behaviour to judge by, as in ML-Agents."""

import itertools
import math
import statistics
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

import runner
from runner import InputError, setting

from .coach import Lesson
from .samplers import sampler

_TRACKS = "coach.curricula.tracks"
#: Each combination of the tracks' lessons is a lesson of the run.
_MOST_LESSONS = 20_000


@dataclass
class TrackLesson:
    name: str = setting("", "What messages call it; its number, from 0, if empty.")
    parameters: dict[str, Any] = setting({}, "Constants and samplers, for all of the track's parameters.")
    behaviour: str | None = setting(None, "The behaviour that it is judged by; every learner if null.")
    until_return: float | None = setting(None, "It is passed when the smoothed return is above this.")
    until_progress: float | None = setting(None, "Or when this share of that budget is spent.", low=0, high=1)
    min_episodes: int = setting(20, "Episodes that it lasts at least, and over which returns are averaged.", low=0)
    smoothing: float = setting(0.25, "The old value's share in the smoothed return.", low=0, high=0.999)


class Curricula(runner.Coach):
    """Tracks of lessons that advance independently of each other."""

    @dataclass
    class Settings:
        tracks: dict[str, list[TrackLesson]] = setting(
            {}, "By name, lessons as in coach=curriculum, each with its own behaviour and smoothing."
        )

    settings: Settings

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        if not (settings.tracks and all(settings.tracks.values())):
            raise InputError(
                f"{_TRACKS} needs a track, and each track a lesson, as in {{a: [{{parameters: {{a: 1}}}}]}}"
            )
        if (count := math.prod(map(len, settings.tracks.values()))) > _MOST_LESSONS:
            raise InputError(
                f"{_TRACKS} combine in {count:,} ways, and the limit is {_MOST_LESSONS:,}. Let some advance together."
            )
        taken: set[str] = set()
        for name, lessons in settings.tracks.items():
            own = lessons[0].parameters.keys()
            if taken & own or any(it.parameters.keys() != own for it in lessons):
                raise InputError(
                    f"{_TRACKS}.{name} must give the same parameters in each lesson, and no other track's."
                )
            taken |= own
            for index, lesson in enumerate(lessons, 1):
                if (lesson.until_return is None and lesson.until_progress is None) != (index == len(lessons)):
                    raise InputError(f"{_TRACKS}.{name} needs an until_ key in each lesson but the last.")
        cls.lessons(settings)
        super().check(settings, config)

    @classmethod
    def lessons(cls, settings: Settings) -> list[Any]:
        tracks = [[_lesson(name, *it) for it in enumerate(lessons)] for name, lessons in settings.tracks.items()]
        named = [len(it) > 1 for it in tracks]
        return [
            Lesson(
                "+".join(it.name for it in itertools.compress(together, named)) or "0",
                {key: draw for it in together for key, draw in it.samplers.items()},
            )
            for together in itertools.product(*tracks)
        ]

    def __init__(self, settings: Settings, stage: runner.Stage, context: runner.Context) -> None:
        super().__init__(settings, stage, context)
        #: For each track: its lesson, the returns in that, their smoothed mean, and whether there are new ones.
        self.at = dict.fromkeys(settings.tracks, 0)
        self.returns = {name: self._window(name) for name in self.at}
        self.smoothed, self.has_news = dict.fromkeys(self.at, 0.0), dict.fromkeys(self.at, False)

    def observe(self, episode: runner.Episode, stood_in: bool) -> None:
        if stood_in:
            return
        for (name, lessons), began in zip(
            self.settings.tracks.items(), np.unravel_index(episode.lesson, self._shape), strict=True
        ):
            wanted = lessons[began].behaviour
            counts = (
                episode.behaviour == wanted if wanted else self.stage.behaviour(episode.behaviour).updater is not None
            )
            if counts and began == self.at[name]:
                self.returns[name].append(episode.total_reward)
                self.has_news[name] = True

    def advance(self) -> None:
        stage, passed = self.stage, [name for name in self.at if self._passed(name)]
        for name in passed:
            self.at[name] += 1
            self.returns[name], self.smoothed[name] = self._window(name), 0.0
            lesson = self._lesson(name).name or str(self.at[name])
            self.context.note("lessons", name=lesson, track=name, step=stage.counters.steps)
            runner.tell(f"The lesson {lesson} of {name} begins at step {stage.counters.steps:,}.")
        if passed:
            stage.set_lesson(int(np.ravel_multi_index([self.at[it] for it in self.settings.tracks], self._shape)))
        tracks = {name: lessons for name, lessons in self.settings.tracks.items() if len(lessons) > 1}
        if passed or stage.progress >= 1 or not stage.advances:
            keys = {name: f"curriculum/{name}/lesson" if len(tracks) > 1 else "curriculum/lesson" for name in tracks}
            stage.log({key: self.at[name] for name, key in keys.items()})
        for name in (it for it in tracks if stage.progress >= 1 and self.at[it] < len(tracks[it]) - 1):
            wanted = self._lesson(name).behaviour
            cause = f" No behaviour named {wanted} played." if wanted and wanted not in stage.behaviours else ""
            runner.tell(f"The budget ran out before the last lesson of {name}.{cause}", "warning")

    @property
    def _shape(self) -> list[int]:
        return list(map(len, self.settings.tracks.values()))

    def _lesson(self, name: str) -> TrackLesson:
        return self.settings.tracks[name][self.at[name]]

    def _window(self, name: str) -> deque[float]:
        return deque(maxlen=max(self._lesson(name).min_episodes, 1))

    def _passed(self, name: str) -> bool:
        rule, returns, stage = self._lesson(name), self.returns[name], self.stage
        if len(returns) < rule.min_episodes:
            return False
        if rule.until_return is not None and self.has_news[name] and returns:
            measure, self.has_news[name] = statistics.fmean(returns), False
            self.smoothed[name] = rule.smoothing * self.smoothed[name] + (1 - rule.smoothing) * measure
            # The smoothed value starts from 0, which flatters negative returns.
            if min(self.smoothed[name], measure) > rule.until_return:
                return True
        judge = stage.behaviours.get(rule.behaviour or "")
        progress = judge.spent if judge and judge.updater else 0 if rule.behaviour and not judge else stage.progress
        return rule.until_progress is not None and progress >= rule.until_progress


def _lesson(track: str, index: int, given: TrackLesson) -> Lesson:
    where = f"{_TRACKS}.{track}.{index}.parameters"
    return Lesson(
        given.name or str(index), {key: sampler(it, f"{where}.{key}") for key, it in given.parameters.items()}
    )
