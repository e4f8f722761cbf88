"""Twin delayed deep deterministic policy gradient (Fujimoto et al. 2018)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

import runner
from runner import Schedule, setting
from runner.toolkit import Batch, Sample, squared_error, td_target

from .actor_critic import for_policy, optimisers


class TD3(runner.ReplayUpdater[runner.DeterministicPolicy]):
    """DDPG with the lower of two critics, noise on the target's action, and a policy that learns less often."""

    @dataclass
    class Settings(runner.CriticSettings, runner.ReplayUpdater.Settings):
        lr: Schedule = setting(1e-3)
        policy_delay: int = setting(2, "Steps of the critics for each step of the policy.", low=1)
        target_noise: float = setting(0.2, "The standard deviation of the noise on the target's action.", low=0)
        target_noise_clip: float = setting(0.5, "That noise is cut to ± this.", low=0)

    takes_tensors = recurrent = True

    def __init__(self, settings: Settings, agent: runner.DeterministicPolicy, context: runner.Context) -> None:
        super().__init__(settings, agent, context)
        self.critics = self.make_action_critics(2)
        self.critic_optimiser, self.policy_optimiser = optimisers(self, self.critics)
        self.lagging_agent, self.lagging_critics = self.target(agent), self.target(self.critics)

    def estimate_values(self, batch: Batch) -> Any:
        return self.critics.lowest(self.agent.features(batch), batch.action, batch)

    def learn(self, sample: Sample, lr: float) -> dict[str, Any]:
        settings, agent, lagging, batch = self.settings, self.agent, self.lagging_agent.net, sample.batch
        noise = settings.target_noise * self.rng.standard_normal(batch.action.shape, np.float32)
        noise = noise.clip(-settings.target_noise_clip, settings.target_noise_clip)
        with torch.no_grad():
            following = lagging.features(sample.end, following=True)
            action = (lagging.greedy(following) + self.context.tensor(noise)).clamp(-1, 1)
            next_value = self.lagging_critics.net.lowest(following, action, sample.end, following=True)
            target = td_target(sample.reward, sample.discount, next_value)

        features = agent.features(batch)
        values = self.critics(features, batch.action, batch=batch)
        value_loss = sum(squared_error(value, target, weight=sample.weight) for value in values)
        self.critic_optimiser.minimise(value_loss + self.aux(batch, features), lr)
        self.reprioritise(sample, values[0], target)
        metrics = {"value_loss": value_loss, "value": target}

        if not self.policy_is_due():
            return metrics
        policy_loss = self.policy_loss(for_policy(features, self.critics), batch)
        self.policy_optimiser.minimise(policy_loss, lr)
        return metrics | {"policy_loss": policy_loss}

    def policy_loss(self, features: Tensor, batch: Batch) -> Tensor:
        return -self.critics(features, self.agent.greedy(features), count=1, batch=batch)[0].mean()

    def policy_is_due(self) -> bool:
        return self.critic_optimiser.steps % self.settings.policy_delay == 0

    def targets_are_due(self) -> bool:
        return self.policy_is_due()
