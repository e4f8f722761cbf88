"""Dropout Q-functions, DroQ (Hiraoka et al. 2022, algorithm 2)."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import torch

import runner
from runner import setting
from runner.toolkit import MLP, Batch, Sample, detached, squared_error, td_target

from .actor_critic import for_policy, optimisers, with_temperature_loss
from .sac import SAC


class DroQ(runner.ReplayUpdater[runner.ReparameterisedPolicy]):
    """SAC with many steps of the critics for each step of the env. Dropout and layer norm keep those stable."""

    @dataclass
    class Settings(SAC.Settings):
        warmup: int = setting(1000)
        gradient_steps: int = setting(20)
        target_entropy: float | None = setting(None, "That target; minus the number of actions if null.")
        critic_count: int = setting(2, "The number of critics.", low=1, high=100)
        dropout: float = setting(0.01, "The share of a critic's hidden units that each pass drops.", low=0, high=0.99)
        policy_delay: int | None = setting(
            None, "Steps of the critics for each of the policy; an update's if null.", low=1
        )

    actions = ("continuous",)
    takes_tensors = recurrent = True

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        SAC.check(settings, config)
        if settings.critic is not None:
            config.refuse_unused("updater.dropout", because="updater.critic replaces those layers")

    def __init__(self, settings: Settings, agent: runner.ReparameterisedPolicy, context: runner.Context) -> None:
        super().__init__(settings, agent, context)
        layers = functools.partial(MLP, dropout=settings.dropout)
        self.critics = self.make_action_critics(settings.critic_count, layers=layers, layer_norm=True)
        self.log_temperature = torch.nn.Parameter(torch.tensor([math.log(settings.temperature)]))
        self.critic_optimiser, self.policy_optimiser = optimisers(self, self.critics, self.log_temperature)
        self.lagging_critics = self.target(self.critics)
        # The targets drop units too. Their lowest value is then that of a larger ensemble.
        self.lagging_critics.net.nets.train()

    def estimate_values(self, batch: Batch) -> Any:
        return self.critics.lowest(self.agent.features(batch), batch.action, batch)

    def learn(self, sample: Sample, lr: float) -> dict[str, Any]:
        settings, agent, batch = self.settings, self.agent, sample.batch
        with torch.no_grad():
            temperature = self.log_temperature.exp()[0] if settings.learn_temperature else settings.temperature
            following = agent.features(sample.end, following=True)
            action, log_prob = agent.sample(following, self.rng)
            value = self.lagging_critics.net.lowest(following, action, sample.end, following=True)
            target = td_target(sample.reward, sample.discount, value - detached(temperature * log_prob))

        features = agent.features(batch)
        values = self.critics(features, batch.action, batch=batch)
        value_loss = sum(squared_error(value, target, weight=sample.weight) for value in values)
        self.critic_optimiser.minimise(0.5 * value_loss + self.aux(batch, features), lr)
        self.reprioritise(sample, values[0], target)
        metrics = {"value_loss": value_loss, "value": target, "temperature": temperature}

        if self.critic_optimiser.steps % (settings.policy_delay or settings.gradient_steps):
            return metrics
        features = for_policy(features, self.critics)
        action, log_prob = agent.sample(features, self.rng)
        # The policy is judged by the critics' mean, not by the lowest.
        expected = sum(it.mean() for it in self.critics(features, action, batch=batch)) / settings.critic_count
        entropy = -log_prob.mean()
        policy_loss = -expected - temperature * entropy
        self.policy_optimiser.minimise(with_temperature_loss(self, policy_loss, entropy), lr)
        return metrics | {"policy_loss": policy_loss, "entropy": entropy}
