"""Playing a fixed number of games for an evaluator. A game is one episode of the env, with all of its players."""

import contextlib
import statistics
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import runner
from runner import InputError, provisional, setting
from runner_plugins.algorithms.agents.random import Random

#: Where an episode is cut if its task has no limit, and how far one is followed to see whether it has one after all.
_CAP, _FOLLOWED = 10_000, 30_000


@dataclass
class GameSettings(runner.Evaluator.Settings):
    episodes: int = setting(10, "Episodes in each evaluation.", low=1)
    copies: int = setting(10, "Copies of the env that share them.", low=1)
    max_steps: int | None = setting(None, "Episodes are cut here; if null, 10,000 unless the task has a limit.", low=1)
    explore: bool = setting(False, "Act as in training, and not greedily.")
    lesson: str | None = setting(None, "The lesson of a curriculum that is played; the last if null.")


@dataclass
class GameResult:
    """The episodes of the policy's players and of the stand-ins, and whether it was cut short."""

    own: list[runner.Episode]
    others: list[runner.Episode]
    capped: bool


def check_lesson(settings: GameSettings, config: runner.Config) -> None:
    names = [lesson.name for lesson in config.lessons]
    if settings.lesson is not None and settings.lesson not in names:
        known = f"The lessons are: {', '.join(names)}" if names else "The run has no curriculum."
        raise InputError(f"evaluator.lesson={settings.lesson} is no lesson. {known}")


def unmet_agent(context: runner.Context, known: Collection[str]) -> runner.Agent:
    """Who plays the context's behaviour, which is not among the policy's."""
    name = context.behaviour
    if provisional.DEFAULT in (name, *known):
        raise InputError(f"The policy has the behaviours {', '.join(known)}, and this env has {name}.")
    runner.tell(f"The behaviour {name} has not appeared in training, so it is evaluated at random.", "warning")
    return Random(Random.Settings(), context)


class EvaluationGames:
    """An evaluator's own env, and the agents that play in it."""

    def __init__(
        self, evaluator: runner.Evaluator, env: runner.Env, behaviours: Mapping[str, runner.Behaviour]
    ) -> None:
        self.settings, self.context, self.env = evaluator.settings, evaluator.context, env
        self.behaviours = behaviours
        env.expect(behaviours)
        self.max_steps = self.settings.max_steps or max(env.time_limit, _CAP)
        self._may_end_later = self.settings.max_steps is None and self.max_steps < _FOLLOWED
        names = [lesson.name for lesson in env.lessons]
        self.lesson = self.settings.lesson or (names[-1] if names else None)
        if self.lesson is not None:
            env.set_lesson(names.index(self.lesson))

    @classmethod
    @contextlib.contextmanager
    def open(cls, evaluator: runner.Evaluator, behaviours: Mapping[str, runner.Behaviour]) -> Iterator[Self]:
        context, settings, task = evaluator.context, evaluator.settings, evaluator.context.config.part("env")
        copies = min(task.settings.copies if "copies" in settings.env else settings.copies, settings.episodes)
        workers = task.settings.workers if "workers" in settings.env else 0
        if workers:
            env = context.child(resumable=False).build(task, copies=copies, workers=workers)
        else:
            env = provisional.spare_env(context, copies)
        with contextlib.closing(env):
            yield cls(evaluator, env, behaviours)

    def context_of(self, behaviour: str) -> runner.Context:
        return self.context.child(behaviour, behaviour=behaviour, spaces=self.env.spaces(behaviour))

    def random_agent(self, behaviour: str) -> runner.Agent:
        return Random(Random.Settings(), self.context_of(behaviour))

    def agent(self, name: str) -> runner.Agent:
        if name not in self.behaviours:
            return unmet_agent(self.context_of(name), self.behaviours)
        agent = self.behaviours[name].agent
        if self.env.spaces(name) != agent.spaces:
            raise InputError(f"The policy has {agent.spaces}, and this env has {self.env.spaces(name)}.")
        return agent

    def play(self, count: int, stand_ins: Any = None) -> list[GameResult]:
        """The same seeded games each time. Each copy plays a fixed number, so short ones are not favoured."""
        rng = self.context.streams.generator("explore") if self.settings.explore else None
        collector = runner.Collector(self.env, self.agent, rng, record=False, stand_ins=stand_ins)
        games: list[GameResult] = []
        while len(games) < count:
            games += self._play_round(collector, min(self.env.copies, count - len(games)))
        return games

    def result(self, games: Sequence[GameResult], metrics: Mapping[str, float] | None = None) -> runner.Evaluation:
        """A game's return is the mean of its players', and so is each behaviour's."""
        if capped := sum(game.capped for game in games):
            limit = self.max_steps
            runner.tell(f"{capped} of {len(games)} episodes were cut at evaluator.max_steps={limit}.", "warning")
        names = {episode.behaviour for game in games for episode in game.own} - {provisional.DEFAULT}
        each = {name: runner.Evaluation(*_scores(games, name), self._means(games, name)) for name in sorted(names)}
        means = self._means(games)
        # Where training has played, it says so itself.
        if not any(it.counters.episodes for it in self.behaviours.values()):
            provisional.warn_of_unreported(self.env.settings.log, means, len(games))
        return runner.Evaluation(*_scores(games), means | dict(metrics or {}), each, self.lesson)

    def _means(self, games: Sequence[GameResult], behaviour: str | None = None) -> dict[str, float]:
        """Each episode metric over the games. A game's value is the mean of its players'."""
        log = self.env.settings.log
        played = [[it for it in game.own if behaviour in (None, it.behaviour)] for game in games]
        known = {(name, key) for name, it in self.behaviours.items() for key in it.reported}
        known |= {(it.behaviour, key) for game in played for it in game for key in it.metrics}
        zeros = {(name, key) for name, key in known if provisional.counts_as_zero(key, log)}
        means = {}
        for key in sorted({key for _, key in known}):
            each = [
                [it.metrics.get(key, 0.0) for it in game if key in it.metrics or (it.behaviour, key) in zeros]
                for game in played
            ]
            if any(each):
                means[key] = statistics.fmean(statistics.fmean(values) for values in each if values)
        return means

    def _play_round(self, collector: runner.Collector, count: int) -> list[GameResult]:
        playing = _play_on(collector, set(range(count)), self.max_steps)
        drained, running = [collector.drain()], [collector.simulator.running(copy) for copy in sorted(playing)]
        if playing and self._may_end_later:
            # A task may count its steps without saying so. One copy finds out, unless all are stepped anyway.
            self._may_end_later, more = False, _FOLLOWED - self.max_steps
            followed = {min(playing)} if self.env.steps_subsets else playing
            if (left := _play_on(collector, followed, more)) != followed:
                self.max_steps, playing = _FOLLOWED, left | _play_on(collector, playing - followed, more)
                drained.append(collector.drain())
                running = [collector.simulator.running(copy) for copy in sorted(playing)]
        # A batch begins each round with a reset, as its copies have gone on for different times.
        for copy in sorted(playing) if self.env.steps_subsets else range(count):
            collector.cut(copy)
        collector.drain()
        games = [GameResult([], [], copy in playing) for copy in range(count)]
        for counts in drained + running:
            for episode in counts.episodes:
                games[episode.copy].own.append(episode)
            for episode in counts.stood_in:
                games[episode.copy].others.append(episode)
        return games


def _play_on(collector: runner.Collector, playing: set[int], steps: int) -> set[int]:
    """Step these copies until their episodes end. Returns those that are still playing after so many steps."""
    numbers = list(collector.episodes)
    for _ in range(steps):
        if not playing:
            break
        collector.tick(playing)
        latest = collector.episodes
        playing = {copy for copy in playing if latest[copy] == numbers[copy]}
    return playing


def _scores(
    games: Sequence[GameResult], behaviour: str | None = None
) -> tuple[tuple[float, ...], tuple[int, ...], int]:
    returns, lengths, capped = [], [], 0
    for game in games:
        if episodes := [it for it in game.own if behaviour in (None, it.behaviour)]:
            returns.append(statistics.fmean(it.total_reward for it in episodes))
            lengths.append(max(it.length for it in episodes))
            capped += game.capped
    return tuple(returns), tuple(lengths), capped
