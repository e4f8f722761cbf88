"""CrossQ (Bhatt et al. 2024): SAC with batch renormalisation in place of target networks."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

import runner
from runner import Schedule, setting
from runner.toolkit import Batch, RenormMLP, Sample, eval_mode, squared_error, td_target

from .actor_critic import for_policy, optimisers, with_temperature_loss
from .agents import bounded
from .sac import SAC


class Renormalised(bounded.Squashed):
    """SAC's policy, with batch renormalisation on its inputs and after each activation."""

    @dataclass
    class Settings(bounded.Settings):
        renorm_momentum: float = setting(0.01, "How far a batch moves the running statistics.", low=1e-9, high=1)
        renorm_warmup: int = setting(100_000, "Batches of plain batch normalisation, before they correct it.", low=0)

    def make_head(self, context: runner.Context, outputs: int, gain: float | None = None) -> nn.Module:
        own = self.settings
        if own.network is not None:
            return super().make_head(context, outputs, gain)
        return _layers(self)(self.encoder.size, own.hidden, outputs, own.activation, gain, own.layer_norm)


def _layers(agent: Any) -> Any:
    """The critics take after the agent."""
    if not isinstance(agent, Renormalised):
        return RenormMLP
    return functools.partial(RenormMLP, momentum=agent.settings.renorm_momentum, warmup=agent.settings.renorm_warmup)


class CrossQ(runner.ReplayUpdater[runner.ReparameterisedPolicy]):
    """SAC without target networks. Its critics value this step and the next in one batch-normalised pass."""

    @dataclass
    class Settings(SAC.Settings):
        lr: Schedule = setting(1e-3)
        critic_hidden: list[int] | None = setting([1024, 1024])
        target_entropy: float | None = setting(None, "That target; minus the number of actions if null.")
        policy_delay: int = setting(3, "Steps of the critics for each step of the policy.", low=1)

    actions = ("continuous",)
    takes_tensors = recurrent = True

    @classmethod
    def check(cls, settings: Settings, config: runner.Config) -> None:
        SAC.check(settings, config)
        config.refuse_unused("updater.tau", "updater.target_every", because="CrossQ has no target networks")

    def __init__(self, settings: Settings, agent: runner.ReparameterisedPolicy, context: runner.Context) -> None:
        super().__init__(settings, agent, context)
        self.critics = self.make_action_critics(2, layers=_layers(agent))
        self.log_temperature = torch.nn.Parameter(torch.tensor([math.log(settings.temperature)]))
        made = optimisers(self, self.critics, self.log_temperature, betas=(0.5, 0.999))
        self.critic_optimiser, self.policy_optimiser = made

    def estimate_values(self, batch: Batch) -> Any:
        return self.critics.lowest(self.agent.features(batch), batch.action, batch)

    def learn(self, sample: Sample, lr: float) -> dict[str, Any]:
        settings, agent, batch = self.settings, self.agent, sample.batch
        with torch.no_grad(), eval_mode():
            temperature = self.log_temperature.exp()[0] if settings.learn_temperature else settings.temperature
            following = agent.features(sample.end, following=True)
            action, log_prob = agent.sample(following, self.rng)

        # The next actions are the policy's, and unlike those in replay. Statistics of either alone would not fit both.
        features = agent.features(batch)
        values, (first, second) = self.critics.jointly(features, following, action, sample)
        target = td_target(sample.reward, sample.discount, first.minimum(second)[:, 0] - temperature * log_prob)
        value_loss = sum(squared_error(value, target, weight=sample.weight) for value in values)
        self.critic_optimiser.minimise(0.5 * value_loss + self.aux(batch, features), lr)
        self.reprioritise(sample, values[0], target)
        metrics = {"value_loss": value_loss, "value": target, "temperature": temperature}

        if self.critic_optimiser.steps % settings.policy_delay:
            return metrics
        features = for_policy(features, self.critics)
        action, log_prob = agent.sample(features, self.rng)
        with eval_mode():
            first, second = self.critics(features, action, batch=batch)
        entropy = -log_prob.mean()
        policy_loss = -first.minimum(second).mean() - temperature * entropy
        self.policy_optimiser.minimise(with_temperature_loss(self, policy_loss, entropy), lr)
        return metrics | {"policy_loss": policy_loss, "entropy": entropy}
