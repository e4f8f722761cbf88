"""A stage is a trainer with a budget and counters. It is also all that a trainer sees of the run."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, ClassVar, Protocol

import numpy as np

from runner.core.errors import RunError
from runner.core.game import DEFAULT
from runner.core.intervals import Cadence, Counters
from runner.core.records import Episode, Update
from runner.core.spaces import Spaces
from runner.core.stateful import Stateful
from runner.core.steps import Steps
from runner.core.streams import seed_globals
from runner.envs.env import Env
from runner.envs.episode_metrics import counts_as_zero, warn_of_unreported
from runner.envs.episodes import Tally
from runner.parts.agent import Agent
from runner.parts.rule import is_only_scored
from runner.parts.stages import TRAIN, Advancing, StagePlan
from runner.storage.metrics import as_float
from runner.training.behaviour import Behaviour
from runner.training.budgets import joint_progress, refuse_absent
from runner.training.collector import Collector, StandIns
from runner.training.episode_log import LENGTH, RETURN, EpisodeLog, Rows
from runner.training.state import RunState
from runner.training.view import RunView

_ONE_PLAYER = {DEFAULT}
#: A key of `env.log` that has not appeared in so many episodes is likely misspelt.
_UNREPORTED_EPISODES = 100


def metric_key(behaviour: str, key: str) -> str:
    return key if behaviour == DEFAULT else f"{behaviour}/{key}"


def _row(columns: Mapping[str, np.ndarray], index: int) -> dict[str, float]:
    return {key: float(column[index]) for key, column in columns.items() if math.isfinite(column[index])}


class Coaching(Advancing, StandIns, Protocol):
    """What a stage asks of a coach."""

    casts: ClassVar[bool]

    def observe(self, episode: Episode, stood_in: bool) -> None: ...


class Stage(Stateful):
    transient = ("run", "view", "name", "trains", "budget", "timers", "context", "envs", "only_scored")

    def __init__(self, run: RunState, view: RunView, plan: StagePlan, name: str) -> None:
        self.view = view
        self.run, self.name, self.budget, self.timers = run, name, plan.budget, run.timers
        #: False for a stage that a part has asked for.
        self.trains = plan.name == TRAIN
        context = run.training_context
        self.context = dataclasses.replace(context, streams=context.own_streams).child(plan.name)
        config = self.context.config
        self.only_scored = is_only_scored(config)
        self.counters = Counters()
        self.advances = 0
        self.log_cadence = Cadence(config.log_every)
        #: The sum and the count of each metric since it was last written.
        self.unwritten: dict[str, list[float]] = {}
        self.episode_logs: dict[str, EpisodeLog] = {}
        #: The step at which a behaviour that is still learning last acted.
        self.last_acted = 0
        self.envs: list[Env] = []
        coaches = config.parts("coach") if self.trains else ()
        self.coaches: dict[str, Coaching] = {it.name: self.context.build(it, self) for it in coaches}
        for coach in self.coaches.values():
            run.stage_exits.callback(coach.close)
        self.trainer = plan.make_trainer(self)

    @property
    def behaviours(self) -> Mapping[str, Behaviour]:
        """Those that have been seen so far."""
        return self.run.behaviours

    @property
    def by_behaviour(self) -> bool:
        """Whether each behaviour spends a budget of its own. The one player of a plain task spends the stage's."""
        return self.trains and not self.run.behaviours.keys() <= _ONE_PLAYER

    @property
    def progress(self) -> float:
        if self.only_scored:
            return 1.0
        if self.by_behaviour:
            return joint_progress(self.run.behaviours.values(), self.budget, self.counters, self.last_acted)
        return self.budget.spent(self.counters)

    def advance(self) -> None:
        seed_globals(self.context.streams.seed("advance", self.advances))
        self.trainer.advance()
        for coach in self.coaches.values():
            coach.advance()
        self.advances += 1
        self.counters.seconds = self.run.seconds
        if self.log_cadence.due(self.counters) or self.progress >= 1:
            self.write_means()

    def open_env(self, copies: int | None = None, workers: int | None = None) -> Env:
        """The run's env. It is closed with the stage."""
        env = self.context.build(self.context.config.part("env"), copies=copies, workers=workers)
        self.run.stage_exits.callback(env.close)
        self.envs.append(env)
        if self.coaches and env.lessons:
            env.set_lesson(0)
        return env

    def set_lesson(self, lesson: int) -> None:
        """Episodes that begin from now on are of the lesson with this index."""
        for env in self.envs:
            env.set_lesson(lesson)

    def collector(self, env: Env, agent_for: Callable[[str], Agent] | None = None) -> Collector:
        """The behaviours' agents, exploring in `env`. A behaviour gets its learner when it is first seen."""

        def own_agent(name: str) -> Agent:
            return self.behaviour(name, env).agent

        rng, stand_ins = self.context.streams.generator("explore"), (it for it in self.coaches.values() if it.casts)
        collector = Collector(env, agent_for or own_agent, rng, self.timers, stand_ins=next(stand_ins, None))
        # No step will show the behaviours that do not act first.
        for name in sorted(env.known_behaviours()) if self.only_scored else ():
            self.behaviour(name, env)
        # A run that has begun can always go on.
        config = self.context.config
        if config.behaviours and (config.fresh or not self.run.folder.exists):
            refuse_absent(config, env.possible_behaviours(), self.behaviours)
        return collector

    def behaviour(self, name: str, env: Env | None = None) -> Behaviour:
        """The behaviour with this name. A new one takes its spaces from `env`."""
        if name not in self.run.behaviours and env is not None:
            self.add_behaviour(name, env.spaces(name)).check_room(env.copies)
        return self.run.behaviours[name]

    def add_behaviour(self, name: str, spaces: Spaces) -> Behaviour:
        behaviour = self.run.add_behaviour(name, spaces)
        self.share_progress()
        return behaviour

    def share_progress(self) -> None:
        """Tell each agent how far its schedules have come. Those of one that never learns are at their end."""
        own = self.by_behaviour
        for behaviour in self.run.behaviours.values():
            spent = behaviour.context.config.budget.spent(behaviour.counters) if own else self.progress
            behaviour.agent.progress = 1.0 if behaviour.updater is None else spent

    def gather(self, topic: str, value: Any) -> list[Any]:
        """In a distributed stage, this plain data from every rank. `topic` names the exchange."""
        return self.run.gather(topic, value)

    def count(self, tally: Tally, own: Tally | None = None) -> None:
        """Add collected steps to the counters, and announce the episodes that they ended.

        Where `tally` covers all ranks, `own` is this one's part, whose games a coach that casts has set up.
        """
        start = self.counters.steps
        self.counters.steps += tally.total
        for name, steps in tally.steps.items():
            self.run.behaviours[name].counters.steps += steps
            if steps and self.run.behaviours[name].learning:
                self.last_acted = self.counters.steps
        for key, value, how in tally.measured:
            total, count = self.unwritten.get(key, (0.0, 0))
            self.unwritten[key] = [value if how == "last" else total + value, count + 1 if how == "mean" else 1]
        if tally.episodes:
            self._count_episodes(tally, start)
        for coach in self.coaches.values():
            heard = own if own is not None and coach.casts else tally
            for stood_in, episodes in ((False, heard.episodes), (True, heard.stood_in)):
                for episode in episodes:
                    coach.observe(episode, stood_in)
        self.share_progress()

    def learn(self, name: str, steps: Steps) -> None:
        """Hand steps to a behaviour, and run the updates that fall due."""
        behaviour = self.run.behaviours[name]
        # A batched env's step may have done nothing but reset every copy.
        if not (behaviour.learning and len(steps.valid)):
            return
        with self.timers["train/observe"]:
            behaviour.observe(steps)
        while behaviour.ready():
            self.before_update(name)
            with self.timers["train/update"]:
                metrics = behaviour.update()
            self.after_update(name, metrics)
        self._has_learned(behaviour)

    def learn_offline(self, name: str, update: Callable[[], Mapping[str, float]]) -> None:
        """Run one update that follows no env step. It counts as the stage's step."""
        self.before_update(name)
        with self.timers["train/update"]:
            metrics = update()
        self.count(Tally(1, {name: 1} if self.by_behaviour else {}))
        self.after_update(name, metrics)
        self._has_learned(self.run.behaviours[name])

    def before_update(self, behaviour: str) -> None:
        self.run.bus.before_update(run=self.view, update=Update(behaviour, self.counters.updates + 1))

    def after_update(self, behaviour: str, metrics: Mapping[str, float]) -> None:
        """Count an update and announce it. A trainer that does not call `learn` calls this itself."""
        self.counters.updates += 1
        for key, value in metrics.items():
            if "loss" in key and not math.isfinite(as_float(value)):
                raise RunError(f"{key} is {value}. Lower updater.lr, or scale the env's rewards and observations.")
        self.average({metric_key(behaviour, key): value for key, value in metrics.items()})
        self.run.bus.after_update(
            run=self.view, update=Update(behaviour, self.counters.updates, MappingProxyType(metrics))
        )

    def average(self, metrics: Mapping[str, float]) -> None:
        """Log metrics as their mean over each `log_every`."""
        for key, value in metrics.items():
            total = self.unwritten.setdefault(key, [0.0, 0])
            total[0] += value if type(value) is float else as_float(value)
            total[1] += 1

    def log(self, metrics: Mapping[str, float]) -> None:
        """Write a row of metrics now."""
        self.run.log(metrics)

    def write_means(self) -> None:
        if self.unwritten:
            self.log({key: total / count for key, (total, count) in self.unwritten.items()})
            self.unwritten = {}

    def write_episodes(self) -> None:
        """When it ends: the row of the episodes that were waiting for more."""
        for name, log in self.episode_logs.items():
            self._write_episodes(name, log.flush())
        if 0 < self.counters.episodes < _UNREPORTED_EPISODES:
            self._warn_of_unreported()

    def _count_episodes(self, counts: Tally, start: int) -> None:
        """They become objects only for a callback that listens, which finds the counters as they were at each."""
        logged = {name: it.counters.episodes for name, it in self.run.behaviours.items()}
        heard = bool(self.run.bus.on_episode_end.get_hookimpls())
        earlier, each = self.counters.episodes, list[dict[str, float]]()
        for name, steps, returns, lengths, metrics in counts.columns():
            log, columns = self.episode_logs.setdefault(name, EpisodeLog()), {RETURN: returns, LENGTH: lengths}
            metrics = self._completed(name, metrics, len(steps))
            columns |= {f"episode/{key}": column for key, column in metrics.items()}
            self._write_episodes(name, log.add(logged[name], start + steps, columns))
            logged[name] += len(steps)
            if heard:
                each += (_row(metrics, index) for index in range(len(steps)))
            else:
                self._add_returns(name, returns.tolist())
        for episode, row in zip(counts.episodes, each, strict=True) if heard else ():
            self._add_returns(episode.behaviour, [episode.total_reward])
            episode = dataclasses.replace(episode, step=start + episode.step, metrics=row)
            self.run.bus.on_episode_end(run=self.view, episode=episode)
        if earlier < _UNREPORTED_EPISODES <= self.counters.episodes:
            self._warn_of_unreported()
        # Whatever the callbacks drew must not reach the parts that observe next.
        seed_globals(self.context.streams.seed("episodes", self.counters.episodes))

    def _completed(self, name: str, metrics: dict[str, np.ndarray], count: int) -> dict[str, np.ndarray]:
        """A column for each metric that the behaviour has had. So no zero is filled in for a misspelt key."""
        reported, log = self.run.behaviours[name].reported, self.context.config.part("env").settings.log
        reported += sorted(key for key, it in metrics.items() if key not in reported and not np.isnan(it).all())
        columns = {key: metrics[key] if key in metrics else np.full(count, np.nan) for key in reported}
        return {key: np.where(np.isnan(it), 0.0, it) if counts_as_zero(key, log) else it for key, it in columns.items()}

    def _warn_of_unreported(self) -> None:
        reported = {key for it in self.run.behaviours.values() for key in it.reported}
        warn_of_unreported(self.context.config.part("env").settings.log, reported, self.counters.episodes)

    def _add_returns(self, name: str, returns: list[float]) -> None:
        behaviour = self.run.behaviours[name]
        self.counters.episodes += len(returns)
        behaviour.counters.episodes += len(returns)
        behaviour.recent_returns.extend(returns)
        self.run.recent_returns.extend(returns)

    def _write_episodes(self, name: str, rows: list[Rows]) -> None:
        for steps, columns in rows:
            named = {metric_key(name, key): column for key, column in columns.items()}
            self.run.writer.metrics.write_many(steps, self.name, self.run.seconds, columns | named)

    def _has_learned(self, behaviour: Behaviour) -> None:
        if self.by_behaviour:
            behaviour.mark_learned()
