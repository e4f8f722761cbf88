"""Soft actor-critic, with a learned temperature (Haarnoja et al. 2018)."""

import math
from dataclasses import dataclass
from typing import Any

import torch

import runner
from runner import setting
from runner.toolkit import Batch, Sample, squared_error, td_target

from .actor_critic import for_policy, optimisers


class SAC(runner.ReplayUpdater[runner.ReparameterisedPolicy]):
    """Maximises reward plus entropy, judged by the lower of two critics."""

    @dataclass
    class Settings(runner.CriticSettings, runner.ReplayUpdater.Settings):
        warmup: int = setting(100)
        temperature: float = setting(1.0, "The first weight of the entropy.", low=1e-12, initial=True)
        learn_temperature: bool = setting(True, "Move it so that the entropy meets its target.")
        target_entropy: float | None = setting(None, "That target; minus the number of actions if null.")

    takes_tensors = True

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        super().check(settings, config)
        if not settings.learn_temperature:
            config.refuse_unused("updater.target_entropy", because="updater.learn_temperature is false")

    def __init__(self, settings: Settings, agent: runner.ReparameterisedPolicy, context: runner.Context) -> None:
        super().__init__(settings, agent, context)
        self.critics = self.make_action_critics(2)
        self.log_temperature = torch.nn.Parameter(torch.tensor([math.log(settings.temperature)]))
        self.critic_optimiser, self.policy_optimiser = optimisers(self, self.critics, self.log_temperature)
        self.lagging_critics = self.target(self.critics)

    def estimate_values(self, batch: Batch) -> Any:
        return self.critics.lowest(self.agent.features(batch), batch.action, batch)

    def learn(self, sample: Sample, lr: float) -> dict[str, Any]:
        settings, agent, batch = self.settings, self.agent, sample.batch
        with torch.no_grad():
            temperature = self.log_temperature.exp()[0] if settings.learn_temperature else settings.temperature
            following = agent.features(sample.end, following=True)
            action, log_prob = agent.sample(following, self.rng)
            first, second = self.lagging_critics.net(following, action, batch=sample.end, following=True)
            target = td_target(sample.reward, sample.discount, first.minimum(second)[:, 0] - temperature * log_prob)

        features = agent.features(batch)
        values = self.critics(features, batch.action, batch=batch)
        value_loss = sum(squared_error(value, target, weight=sample.weight) for value in values)
        self.critic_optimiser.minimise(0.5 * value_loss + self.aux(batch, features), lr)
        self.reprioritise(sample, values[0], target)

        features = for_policy(features, self.critics)
        action, log_prob = agent.sample(features, self.rng)
        first, second = self.critics(features, action, batch=batch)
        entropy = -log_prob.mean()
        loss = policy_loss = -first.minimum(second).mean() - temperature * entropy
        if settings.learn_temperature:
            wanted = -action.shape[1] if settings.target_entropy is None else settings.target_entropy
            loss = policy_loss + (entropy.detach() - wanted) * self.log_temperature
        self.policy_optimiser.minimise(loss, lr)
        metrics = {"value_loss": value_loss, "policy_loss": policy_loss, "value": target}
        return metrics | {"entropy": entropy, "temperature": temperature}
