"""Deep Q-learning (Mnih et al. 2015)."""

from dataclasses import dataclass
from typing import Any

import torch

import runner
from runner import Interval, Schedule, setting
from runner.toolkit import Batch, Sample, best_value, huber, td_target


class DQN(runner.ReplayUpdater[runner.QFunction]):
    """Moves each action's value towards the reward plus the target network's value of the best next action."""

    @dataclass
    class Settings(runner.ReplayUpdater.Settings):
        lr: Schedule = setting(5e-4)
        buffer_size: int = setting(100_000)
        batch_size: int = setting(64)
        update_every: Interval = setting(4)
        target_every: Interval | None = setting(500)
        tau: float = setting(1.0)
        double: bool = setting(True, "The online network picks the next action (van Hasselt et al. 2016).")
        max_grad_norm: float | None = setting(10, "The gradient's norm is cut to this.", low=0)

    takes_tensors = recurrent = True

    def __init__(self, settings: Settings, agent: runner.QFunction, context: runner.Context) -> None:
        super().__init__(settings, agent, context)
        self.optimiser = self.make_optimiser(agent, self.aux, max_norm=settings.max_grad_norm)
        self.lagging = self.target(agent)

    def estimate_values(self, batch: Batch) -> Any:
        return self.agent.values(self.agent.features(batch)).amax(1)

    def bootstrap(self, sample: Sample) -> Any:
        lagging = self.lagging.net
        return lagging.values(lagging.features(sample.end, following=True))

    def learn(self, sample: Sample, lr: float) -> dict[str, Any]:
        agent, batch, end, picking = self.agent, sample.batch, sample.end, sample.bootstrap
        if self.settings.double:
            with torch.no_grad():
                picking = agent.values(agent.features(end, following=True))
        target = td_target(sample.reward, sample.discount, best_value(sample.bootstrap, picking, end.next_mask))

        features = agent.features(batch)
        values = agent.values(features)
        loss = huber(values, target, column=batch.action, weight=sample.weight)
        self.optimiser.minimise(loss + self.aux(batch, features), lr)
        self.reprioritise(sample, values, target, column=batch.action)
        return {"value_loss": loss, "value": target}
