"""A curriculum (Bengio et al. 2009): lessons that set the env's parameters, each begun when the last is passed."""

import math
import statistics
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

import runner
from runner import InputError, setting

from .samplers import Sampler, sampler

_LESSONS = "coach.curriculum.lessons"


@dataclass
class LessonSettings:
    name: str = setting("", "What messages and evaluations call it; its number, from 0, if empty.")
    parameters: dict[str, Any] = setting({}, "Constants and samplers. Those left out stay as in the lesson before.")
    until_return: float | None = setting(None, "It is passed when the smoothed return reaches this.")
    until_progress: float | None = setting(None, "Or when this share of the budget is spent.", low=0, high=1)
    min_episodes: int = setting(20, "Episodes that it lasts at least, and over which returns are averaged.", low=1)


@dataclass(frozen=True)
class Lesson:
    name: str
    samplers: dict[str, Sampler]

    def draw(self, rng: np.random.Generator) -> dict[str, Any]:
        return {name: draw(rng) for name, draw in sorted(self.samplers.items())}


class Curriculum(runner.Coach):
    """Gives the env parameters, constant or drawn for each episode, in lessons that advance on return or progress."""

    @dataclass
    class Settings:
        lessons: list[LessonSettings] = setting(
            [], "In order, each with: name, parameters, until_return, until_progress, min_episodes."
        )
        smoothing: float = setting(0.25, "The old value's share in the smoothed return.", low=0, high=0.999)
        behaviour: str | None = setting(None, "The behaviour whose episodes count; every learner's if null.")

    settings: Settings

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        if not settings.lessons:
            raise InputError(f"{_LESSONS} is empty. Give at least one, such as [{{parameters: {{size: 5}}}}]")
        *earlier, last = settings.lessons
        for index, lesson in enumerate(earlier):
            if lesson.until_return is None and lesson.until_progress is None:
                raise InputError(f"{_LESSONS}.{index} would never end. Give it until_return or until_progress.")
        if last.until_return is not None or last.until_progress is not None:
            raise InputError(
                f"{_LESSONS}.{len(earlier)} is the last lesson, and lasts until the run ends. Remove its until_ key. "
                "To finish at a return, use stop_at_return."
            )
        lessons = cls.lessons(settings)
        names = [lesson.name for lesson in lessons]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"{_LESSONS} has two named {twice[0]}. Rename one.")
        # An env keeps what it was given, so one that came from a later lesson would differ from a new one.
        if late := sorted(lessons[-1].samplers.keys() - lessons[0].samplers.keys()):
            raise InputError(f"{_LESSONS}.0.parameters lacks {late[0]}, which a later lesson sets. Give it there too.")
        super().check(settings, config)

    @classmethod
    def lessons(cls, settings: Settings) -> list[Any]:
        lessons: list[Lesson] = []
        for index, given in enumerate(settings.lessons):
            own = {key: sampler(it, f"{_LESSONS}.{index}.parameters.{key}") for key, it in given.parameters.items()}
            lessons.append(Lesson(given.name or str(index), (lessons[-1].samplers if lessons else {}) | own))
        return lessons

    def __init__(self, settings: Settings, stage: runner.Stage, context: runner.Context) -> None:
        super().__init__(settings, stage, context)
        self.names = [lesson.name for lesson in self.lessons(settings)]
        self._begin(0)

    def observe(self, episode: runner.Episode, stood_in: bool) -> None:
        if episode.lesson != self.lesson:
            return
        latest = self.by_copy.setdefault(episode.copy, [])
        if stood_in:
            return
        wanted = self.settings.behaviour
        counts = episode.behaviour == wanted if wanted else self.stage.behaviour(episode.behaviour).updater is not None
        if counts:
            self.returns.append(episode.total_reward)
            self.has_news = True
            latest.append((episode.number, episode.total_reward))
            games = math.ceil(self.settings.lessons[self.lesson].min_episodes / self._copies)
            while len({number for number, _ in latest}) > games:
                del latest[0]
        elif not wanted and not self.returns:
            # A learner may outlast the others. Only a game that is over shows that it had none.
            number, returns = self.open_games.get(episode.copy, (episode.number, []))
            if number != episode.number:
                self.unlearned.extend(returns)
                self.has_news, returns = True, []
            self.open_games[episode.copy] = (episode.number, [*returns, episode.total_reward])

    def advance(self) -> None:
        stage, moved = self.stage, False
        if self._passed():
            self._begin(self.lesson + 1)
            stage.set_lesson(self.lesson)
            self.context.note("lessons", name=self.names[self.lesson], step=stage.counters.steps)
            runner.tell(f"The lesson {self.names[self.lesson]} begins at step {stage.counters.steps:,}.")
            moved = True
        ended = stage.progress >= 1
        if moved or ended or not stage.advances:
            stage.log({"curriculum/lesson": self.lesson})
        if ended and self.lesson < len(self.names) - 1:
            wanted = self.settings.behaviour
            cause = f" No behaviour named {wanted} played in it." if wanted and not self.returns else ""
            runner.tell(
                f"The budget ran out in the lesson {self.names[self.lesson]}, before the last.{cause}", "warning"
            )

    def _begin(self, lesson: int) -> None:
        self.lesson, self.smoothed, self.has_news = lesson, 0.0, False
        self.returns: deque[float] = deque(maxlen=self.settings.lessons[lesson].min_episodes)
        #: The returns of games without a learner, which count until one has played, and of each copy's latest game.
        self.unlearned: deque[float] = deque(maxlen=self.returns.maxlen)
        self.open_games: dict[int, tuple[int, list[float]]] = {}
        #: For each copy that has ended an episode of the lesson, the numbers and returns of its latest that count.
        self.by_copy: dict[int, list[tuple[int, float]]] = {}

    @property
    def _copies(self) -> int:
        """How many copies can have an episode under way when a lesson is judged."""
        if self.stage.trainer.whole_episodes:
            return 1
        return max(env.copies for env in self.stage.envs) * self.context.ranks

    def _measure(self) -> float | None:
        """Short episodes end first, and most often. So the measure waits for every copy, and weighs each the same."""
        if len(self.by_copy) < self._copies:
            return None
        means = [statistics.fmean(it for _, it in latest) for latest in self.by_copy.values() if latest]
        return statistics.fmean(means if means and self._copies > 1 else self.returns or self.unlearned)

    def _passed(self) -> bool:
        rule, returns = self.settings.lessons[self.lesson], self.returns or self.unlearned
        if len(returns) < rule.min_episodes:
            return False
        if self.has_news and (measure := self._measure()) is not None:
            share, self.has_news = self.settings.smoothing, False
            self.smoothed = share * self.smoothed + (1 - share) * measure
            self.stage.average({"curriculum/smoothed_return": self.smoothed})
            # The smoothed value starts from 0, which flatters negative returns. So the measure must pass too.
            if rule.until_return is not None and min(self.smoothed, measure) >= rule.until_return:
                return True
        return rule.until_progress is not None and self.stage.progress >= rule.until_progress
