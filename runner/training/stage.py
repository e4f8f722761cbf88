"""A stage is a trainer with a budget and counters. It is also all that a trainer sees of the run."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING

from runner.envs.game import DEFAULT
from runner.errors import RunError
from runner.events import Update
from runner.intervals import Budget, Cadence, Counters
from runner.steps import Steps
from runner.storage.state import Stateful
from runner.streams import seed_globals
from runner.training.behaviour import Behaviour
from runner.training.collector import Collector, Tally

if TYPE_CHECKING:
    from runner.parts.agent import Agent
    from runner.parts.env import Env
    from runner.parts.trainer import Trainer
    from runner.training.run import Run

#: The stage that trains the agents. It is the last.
TRAIN = "train"


@dataclass(frozen=True)
class StagePlan:
    name: str
    budget: Budget
    make_trainer: Callable[[Stage], Trainer]


def metric_key(behaviour: str, key: str) -> str:
    return key if behaviour == DEFAULT else f"{behaviour}/{key}"


class Stage(Stateful):
    transient = ("run", "name", "budget", "timers", "context")

    def __init__(self, run: Run, plan: StagePlan) -> None:
        self.run, self.name, self.budget, self.timers = run, plan.name, plan.budget, run.timers
        self.context = run.context.child(plan.name)
        self.counters = Counters()
        self.advances = 0
        self.log_cadence = Cadence(run.config.log_every)
        #: The sum and the count of each metric since it was last written.
        self.unwritten: dict[str, list[float]] = {}
        self.trainer = plan.make_trainer(self)

    @property
    def progress(self) -> float:
        return self.budget.spent(self.counters)

    def advance(self) -> None:
        seed_globals(self.context.streams.seed("advance", self.advances))
        self.trainer.advance()
        self.advances += 1
        self.counters.seconds = self.run.seconds
        if self.log_cadence.due(self.counters) or self.progress >= 1:
            self.write_means()

    def open_env(self, copies: int | None = None, workers: int | None = None) -> Env:
        """The run's env. It is closed with the run."""
        env = self.context.build(self.context.config.part("env"), copies=copies, workers=workers)
        self.run.exits.callback(env.close)
        return env

    def collector(self, env: Env, agent_for: Callable[[str], Agent] | None = None) -> Collector:
        """The behaviours' agents, exploring in `env`. A behaviour gets its learner when it is first seen."""

        def own_agent(name: str) -> Agent:
            return self.behaviour(name, env).agent

        return Collector(env, agent_for or own_agent, self.context.streams.generator("explore"), self.timers)

    def behaviour(self, name: str, env: Env | None = None) -> Behaviour:
        """The behaviour with this name. A new one takes its spaces from `env`."""
        if name not in self.run.behaviours and env is not None:
            self.run.add_behaviour(name, env.spaces(name)).agent.progress = self.progress
            self.run.behaviours[name].check_room(env.copies)
        return self.run.behaviours[name]

    def count(self, tally: Tally) -> None:
        """Add collected steps to the counters, and announce the episodes that they ended."""
        start = self.counters.steps
        self.counters.steps += tally.total
        for name, steps in tally.steps.items():
            self.run.behaviours[name].counters.steps += steps
        for relative in tally.episodes:
            episode = dataclasses.replace(relative, step=start + relative.step)
            self.counters.episodes += 1
            self.run.behaviours[episode.behaviour].counters.episodes += 1
            values = {"episode/return": episode.total_reward, "episode/length": episode.length}
            self.run.log({metric_key(episode.behaviour, key): value for key, value in values.items()}, episode.step)
            self.run.recent_returns.append(episode.total_reward)
            self.run.bus.on_episode_end(run=self.run.view, episode=episode)
        if tally.episodes:
            # Whatever the callbacks drew must not reach the parts that observe next.
            seed_globals(self.context.streams.seed("episodes", self.counters.episodes))
        for behaviour in self.run.behaviours.values():
            behaviour.agent.progress = self.progress

    def learn(self, name: str, steps: Steps) -> None:
        """Hand steps to a behaviour, and run the updates that fall due."""
        behaviour = self.run.behaviours[name]
        with self.timers["train/observe"]:
            behaviour.observe(steps)
        while behaviour.ready():
            self.before_update(name)
            with self.timers["train/update"]:
                metrics = behaviour.update()
            self.after_update(name, metrics)

    def before_update(self, behaviour: str) -> None:
        self.run.bus.before_update(run=self.run.view, update=Update(behaviour, self.counters.updates + 1))

    def after_update(self, behaviour: str, metrics: Mapping[str, float]) -> None:
        """Count an update and announce it. A trainer that does not call `learn` calls this itself."""
        self.counters.updates += 1
        for key, value in metrics.items():
            if "loss" in key and not math.isfinite(value):
                raise RunError(f"{key} is {value}. Lower updater.lr, or scale the env's rewards and observations.")
        self.average({metric_key(behaviour, key): value for key, value in metrics.items()})
        self.run.bus.after_update(
            run=self.run.view, update=Update(behaviour, self.counters.updates, MappingProxyType(metrics))
        )

    def average(self, metrics: Mapping[str, float]) -> None:
        """Log metrics as their mean over each `log_every`."""
        for key, value in metrics.items():
            total = self.unwritten.setdefault(key, [0.0, 0])
            total[0] += value
            total[1] += 1

    def log(self, metrics: Mapping[str, float]) -> None:
        """Write a row of metrics now."""
        self.run.log(metrics)

    def write_means(self) -> None:
        if self.unwritten:
            self.log({key: total / count for key, (total, count) in self.unwritten.items()})
            self.unwritten = {}
