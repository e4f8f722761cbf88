"""Training for an agent that is only demons."""

from dataclasses import dataclass
from typing import Any

import runner
from runner import InputError, Schedule, setting
from runner.toolkit import Loss, Rollout

from .agent import Horde as HordeAgent
from .training import DemonTraining


class Horde(runner.Updater[HordeAgent]):
    """Moves every demon towards its return on each rollout."""

    @dataclass
    class Settings(runner.Updater.Settings):
        gamma: float = setting(0.99, "Not used: each demon has its own continuation.", low=0, high=1)
        lr: Schedule = setting("linear:3e-3:0")
        horizon: int = setting(32, "Steps from each copy in a rollout.", low=1)
        batch_size: int = setting(64, "Rows in a gradient step.", low=1)
        epochs: int = setting(1, "Passes over each rollout.", low=1)
        max_grad_norm: float | None = setting(None, "The gradient's norm is cut to this.", low=0)
        sequence: int = setting(16, "Steps that a recurrent encoder's gradient reaches back.", low=1)

    needs = "demons"
    max_lag = 1
    recurrent = True
    seeks_reward = False
    settings: Settings

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        if "gamma" in config.part("updater").changes():
            raise InputError("updater.gamma does nothing in a horde. Set agent.demons.NAME.continuation instead.")
        if any(it.part != "env" or it.settings != type(it.settings)() for it in config.parts("reward")):
            raise InputError("reward does nothing in a horde, as each demon has its own cumulant. Leave it out.")

    def __init__(self, settings: Settings, agent: HordeAgent, context: runner.Context) -> None:
        super().__init__(settings, agent, context)
        if not agent.memory_size:
            context.config.refuse_unused("updater.sequence", because="the encoder has no memory")
        self.demon_training = DemonTraining(agent.heads, agent, context, agent.settings.correction)
        self.optimiser = self.make_optimiser(agent, self.aux, max_norm=settings.max_grad_norm)

    def update(self) -> dict[str, Any]:
        settings, agent, heads = self.settings, self.agent, self.agent.heads
        lr, losses = settings.lr(self.progress), []
        rollout = Rollout(self.steps)
        rollout.add(targets=self.demon_training.rollout_targets(rollout))
        sequence = settings.sequence if agent.memory_size else 1
        for _ in range(settings.epochs):
            for batch in rollout.minibatches(settings.batch_size, self.rng, sequence):
                features = agent.features(batch)
                loss = sum((heads.loss(group, features, batch, batch.targets) for group in heads.nets), Loss())
                self.optimiser.minimise(loss + self.aux(batch, features), lr)
                losses.append(float(loss))
        return {"loss": sum(losses) / len(losses), **self.demon_training.metrics, "lr": lr}
