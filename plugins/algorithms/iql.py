"""Implicit Q-learning (Kostrikov et al. 2022)."""

import math
from dataclasses import dataclass
from typing import Any

import torch

import runner
from runner import provisional, setting
from runner.toolkit import Batch, Sample, detached, policy_gradient, squared_error, td_target

from .actor_critic import for_policy, optimisers

#: The spread of an action that a log never varies would otherwise shrink until it overflowed.
_LOWEST_LOG_STD = -5.0


class IQL(runner.ReplayUpdater[runner.StochasticPolicy]):
    """Values only the actions that were taken, and copies each by how much better than expected it was."""

    @dataclass
    class Settings(runner.CriticSettings, runner.ReplayUpdater.Settings):
        buffer_size: int = setting(2_000_000)
        expectile: float = setting(0.7, "τ: a state's value is this expectile of its actions' values.", low=0.5, high=1)
        beta: float = setting(3.0, "β: an action is copied with the weight exp(β × advantage).", low=0)
        max_weight: float = setting(100.0, "That weight is cut to this.", low=1)

    offline = None
    actions = ("discrete", "continuous")
    takes_tensors = True

    def __init__(self, settings: Settings, agent: runner.StochasticPolicy, context: runner.Context) -> None:
        super().__init__(settings, agent, context)
        self.critics, self.state_critic = self.make_action_critics(2), self.make_value_critic()
        self.critic_optimiser, self.policy_optimiser = optimisers(self, self.critics)
        self.state_optimiser = self.make_optimiser(self.state_critic)
        self.lagging_critics = self.target(self.critics)

    def estimate_values(self, batch: Batch) -> Any:
        return self.state_critic.of(batch)

    def learn(self, sample: Sample, lr: float) -> dict[str, Any]:
        settings, agent, batch = self.settings, self.agent, sample.batch
        features, row_weight = agent.features(batch), 1 if sample.weight is None else sample.weight
        with torch.no_grad():
            action_value = self.lagging_critics.net.lowest(features, batch.action, batch)
            target = td_target(sample.reward, sample.discount, detached(self.state_critic.of(sample.end, True))[:, 0])

        state_value = self.state_critic.given(features.detach(), batch)
        advantage = action_value - detached(state_value)[:, 0]
        asymmetry = abs(settings.expectile - 1.0 * (advantage < 0))
        state_value_loss = squared_error(state_value, action_value, weight=asymmetry * row_weight)
        self.state_optimiser.minimise(state_value_loss, lr)

        values = self.critics(features, batch.action, batch=batch)
        value_loss = sum(squared_error(value, target, weight=sample.weight) for value in values)
        self.critic_optimiser.minimise(value_loss + self.aux(batch, features), lr)
        self.reprioritise(sample, values[0], target)

        exponent = (settings.beta * advantage).clip(max=math.log(settings.max_weight))
        weight = provisional.library(exponent).exp(exponent)
        policy = agent.distribution(for_policy(features, self.critics), batch.mask)
        policy_loss = policy_gradient(policy, batch.action, weight * row_weight)
        self.policy_optimiser.minimise(policy_loss, lr)
        if (log_std := getattr(agent, "log_std", None)) is not None:
            log_std.detach().clamp_(min=_LOWEST_LOG_STD)
        losses = {"value_loss": value_loss, "state_value_loss": state_value_loss, "policy_loss": policy_loss}
        return losses | {"value": target, "weight": weight}
